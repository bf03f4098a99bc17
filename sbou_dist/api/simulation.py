"""Simulation of one path of an SBOU process."""

import json
import os
import warnings
from pathlib import Path
from typing import Any

import pandas as pd
import xarray as xr
lazy import pyarrow.csv
lazy import pyarrow.parquet

from sbou_dist.api.study_loading import load_study
from sbou_dist.engine.execution.batch import enter_study_context
from sbou_dist.engine.experiment import Experiment
from sbou_dist.engine.scheduling.design import Design
from sbou_dist.engine.thread_limits import limit_threads
from sbou_dist.engine.validation import build_definition, resolve_parameters
from sbou_dist.errors import InputError
from sbou_dist.io.atomic_write import open_atomic_path
from sbou_dist.io.escaping import write_csv
from sbou_dist.messages import format_option
from sbou_dist.studies.sbou.label_check import check_default_labels
from sbou_dist.studies.sbou.study import SbouStudy
lazy from sbou_dist.studies.sbou.simulation import simulate_path_arrays

_SUFFIXES = (".csv", ".parquet", ".nc")


def simulate(
    *,
    seed: int = 0,
    replication: int = 0,
    out: str | os.PathLike[str] | None = None,
    **parameters: Any,
) -> xr.Dataset:
    """Simulate one stationary SBOU path.

    The path equals that of the same replication of an experiment with this seed and parameters.

    Parameters
    ----------
    seed : int, default 0
        The experiment's seed.
    replication : int, default 0
        The index of the replication.
    out : path, optional
        A .csv, .parquet or .nc file to write. The true groups go to <name>.labels.csv.
    **parameters
        Model parameters of the SBOU study, such as `d`, `T`, `k`, `theta` and `B`, with the names
        and defaults that they have in an experiment (docs/sbou.md). `graph` and `jumps` may be
        functions, whose own parameters are then accepted too.

    Returns
    -------
    xarray.Dataset
        `path` (time, series), and the true `labels` (series), `drift` (series, source) and
        `adjacency` (source, series).

    Raises
    ------
    InputError
        If a parameter is unknown or invalid, the drift is unstable, the path exceeds the memory
        limit, or `out` cannot be written.
    """
    if out is not None and Path(out).suffix.lower() not in _SUFFIXES:
        raise InputError(f"cannot write {out}: its name must end in one of {', '.join(_SUFFIXES)}")
    if not 0 <= replication < 2**63:
        raise InputError(f"{format_option('replication', replication)} must be from 0 to 2^63 - 1")
    experiment, study = load_study(Experiment("sbou", seed=seed, fixed=parameters))
    assert isinstance(study, SbouStudy)
    cell = resolve_parameters(experiment, study.list_model_parameters())
    study.check_model(cell)
    try:
        check_default_labels(cell)
    except InputError as error:  # the path is valid whatever its groups are
        warnings.warn(str(error), stacklevel=2)

    design = Design(study, build_definition(experiment, study, {}))
    with limit_threads(), enter_study_context(study) as seeder:
        streams = seeder.wrap_streams(design.create_streams(0, replication))
        arrays = simulate_path_arrays(cell, study.models.draw_truth(cell, streams), streams)
    names = [f"y{i}" for i in range(cell["d"])]
    attributes = {"seed": str(seed), "replication": replication, "parameters": json.dumps(cell)}
    simulation = xr.Dataset(arrays, {"series": names, "source": names}, attributes)
    if out is not None:
        _write_simulation(simulation, Path(out))
    return simulation


def _write_simulation(simulation: xr.Dataset, out: Path) -> None:
    path, names = simulation["path"].values, simulation["series"].values.tolist()
    with open_atomic_path(out) as temporary_path:
        if (suffix := out.suffix.lower()) == ".nc":
            simulation.to_netcdf(temporary_path, engine="netcdf4")
        else:
            table = pyarrow.table([simulation["time"].values, *path.T], ["time", *names])
            write_table = pyarrow.csv.write_csv if suffix == ".csv" else pyarrow.parquet.write_table
            write_table(table, temporary_path)
    labels = pd.DataFrame({"series": names, "group": simulation["labels"].values})
    write_csv(labels, out.with_suffix(".labels.csv"))
