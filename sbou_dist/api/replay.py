"""Recomputation of one stored result, with its intermediate arrays."""

import json
import os
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from sbou_dist.api import study_loading
from sbou_dist.api.study_loading import ExperimentSource
from sbou_dist.cube.array_outputs import NUMBER, TEXT, ArraySpec
from sbou_dist.cube.code_changes import find_code_changes
from sbou_dist.cube.definition import ESTIMATOR, Definition
from sbou_dist.cube.labels import format_coordinate_list, make_unknown_name_error
from sbou_dist.cube.parameter_values import build_coordinate
from sbou_dist.cube.schema import Status
from sbou_dist.cube.store import StoredCube
from sbou_dist.engine.execution.batch import enter_study_context, format_failure
from sbou_dist.engine.scheduling.design import Design
from sbou_dist.engine.thread_limits import limit_threads
from sbou_dist.errors import InputError
from sbou_dist.io.atomic_write import open_atomic_path
from sbou_dist.messages import format_option
from sbou_dist.query.cell_selection import match_conditions
from sbou_dist.query.selection import Where, parse_where


def _select_cell(definition: Definition, where: Where) -> tuple[int, ...]:
    """Return the position along each axis of the single cell that `where` selects."""
    conditions = parse_where(where)
    names = [*definition.axes, *definition.build_auxiliary_coordinates()]
    for name in conditions.keys() - names:
        raise make_unknown_name_error("a dimension", name, names)
    mask = np.ones((*definition.grid_shape, 1), dtype=bool)
    for axis_mask in match_conditions(definition, conditions):
        mask &= axis_mask
    if not mask.any():
        raise InputError(f"no cell matches all clauses of {format_option('where')}")
    axis_indices, ambiguous = [np.unique(indices).tolist() for indices in np.nonzero(mask)[:-1]], []
    for (name, entries), indices in zip(definition.axes.items(), axis_indices, strict=True):
        if len(indices) > 1:
            values = build_coordinate(entries).tolist()
            ambiguous.append(f"{name} ({format_coordinate_list(values[i] for i in indices)})")
    if ambiguous:
        remedy = f"give one value of {'; '.join(ambiguous)}"
        raise InputError(f"{format_option('where')} must select one cell: {remedy}")
    return tuple(indices[0] for indices in axis_indices)


def _load_cell(cube: StoredCube, cell: int, source: ExperimentSource | None) -> Design:
    """Build the design of one cell, with any user code from `source`."""
    stored = cube.definition
    values, scenario = stored.get_values(cell), stored.get_scenario(cell)
    grid = {n: [entry] for n, entry in values.items() if n != ESTIMATOR and n not in scenario}
    fields: dict = {"grid": grid, "scenarios": [scenario] if scenario else None, "options": {}}
    fields |= {"exclude": [], "target_mcse": None}
    if ESTIMATOR in values:
        variant = stored.get_variant(values[ESTIMATOR])
        table = {name: [value] for name, value in variant.options.items()}
        fields |= {"estimators": variant.estimator, "options": {variant.estimator: table}}
    experiment = study_loading.load_stored_experiment(cube, source, "experiment", **fields)
    return study_loading.build_design(experiment, stored, is_subset=True)


def _build_output(
    cube: StoredCube, design: Design, name: str, value: Any, index: tuple[int, ...]
) -> tuple[Any, ...]:
    """Return the variable of an output. A number or a text has its stored value as an attribute."""
    stored, spec = cube.definition, design.definition.arrays.get(name)
    if np.ndim(value):
        return (spec or ArraySpec.create(name, name, value.shape)).dimensions, value
    is_text = isinstance(value, str)
    is_stored = cube.status[index] == Status.DONE and stored.get_kind(name) == (
        TEXT if is_text else NUMBER
    )
    stored_value = cube.read(name, index).item() if is_stored else np.nan
    attributes = {**design.definition.metrics.get(name, {}), "stored": stored_value}
    return (), value if is_text else float(value), attributes


def _write_netcdf(dataset: xr.Dataset, path: Path) -> None:
    """Write `dataset`, with the text of any object of a generator that is no array."""
    objects = {
        n: v.astype(str) if v.ndim else repr(v.item())
        for n, v in dataset.data_vars.items()
        if v.dtype == object
    }
    with open_atomic_path(path) as temporary_path:
        dataset.assign(objects).to_netcdf(temporary_path, engine="netcdf4", auto_complex=True)


def _run_replication(design: Design, replication: int, debug: bool) -> tuple[dict, dict, str]:
    """Return the metrics, the study's arrays and the traceback, each of which may be empty."""
    cell, arrays = design.get_cell(0), {}
    try:
        with limit_threads(), enter_study_context(design.study) as seeder:
            streams = seeder.wrap_streams(design.create_streams(0, replication))
            arrays = dict(design.study.replay(cell, streams))
            (outcome,) = design.study.replicate([cell], streams)
        if isinstance(outcome, BaseException):
            raise outcome
    except (Exception, SystemExit) as error:
        if debug:
            raise
        return {}, arrays, format_failure(error)
    return dict(outcome), arrays, ""


def replay(
    store: str | os.PathLike[str],
    where: Where = None,
    replication: int = 0,
    *,
    experiment: ExperimentSource | None = None,
    out: str | os.PathLike[str] | None = None,
    debug: bool = False,
) -> xr.Dataset:
    """Run one replication of one cell again in this process.

    Parameters
    ----------
    store : str or path-like
        Directory or ``s3://`` URL.
    where : mapping, str or sequence of str, optional
        One value for each axis that has several, such as ``{"d": 50}`` or ``"d=50"``.
    replication : int
        Index of the replication, from 0.
    experiment : Experiment, str or path-like, optional
        An experiment that names the user code of the store. It is needed unless you have run
        that code before, unchanged and beside the store.
    out : str or path-like, optional
        NetCDF file to which the result is written.
    debug : bool
        Raise the replication's exception, for a post-mortem debugger, instead of recording it.

    Returns
    -------
    xarray.Dataset
        The study's data and estimates, and each metric with its stored value as the attribute
        `stored`. The Dataset's attributes are `cell` (JSON), `replication`, `stored_status`,
        `failure` (a traceback or empty) and `changes` (of code or numerics since the run).

    Raises
    ------
    InputError
        If `where` does not select exactly one cell, `replication` is out of range, or the user
        code cannot be loaded.
    """
    cube = StoredCube(store)
    stored = cube.definition
    if not 0 <= replication < stored.replications:
        option = format_option("replication", replication)
        raise InputError(f"{option} must be from 0 to {stored.replications - 1}")
    position = _select_cell(stored, where)
    cell = int(stored.build_index_grid()[position])
    design = _load_cell(cube, cell, experiment)
    changes = [
        change.description
        for change in find_code_changes(stored, design.definition)
        if change.is_certain and design.definition.get_cells_using_code(change.key).any()
    ]
    metrics, arrays, failure = _run_replication(design, replication, debug)
    state = Status(cube.status[(*position, replication)])
    for name, value in metrics.items():
        variable = _build_output(cube, design, name, value, (*position, replication))
        if not np.ndim(value):
            arrays[f"{name}_metric" if name in arrays else name] = variable
        else:  # The study's arrays have the estimates under other names.
            arrays.setdefault(name, variable)
    attributes = {
        "cell": json.dumps(stored.get_entries(cell) | stored.get_scenario(cell)),
        "replication": replication,
        "stored_status": state.name.lower(),
        "failure": failure,
        "changes": "; ".join(changes),
    }
    dataset = xr.Dataset(arrays, attrs=attributes)
    if out is not None:
        _write_netcdf(dataset, Path(out))
    return dataset
