"""The public functions that take an experiment: `run`, `plan` and `lazy_cube`."""

import signal
import warnings
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

lazy import xarray as xr
lazy from distributed import Client

from sbou_dist.api.study_loading import ExperimentSource, build_design, read_experiment
from sbou_dist.cube.components import TIMING_METRIC
from sbou_dist.cube.definition import Definition
from sbou_dist.cube.store import StoredCube
from sbou_dist.engine.scheduling.design import Design
from sbou_dist.engine.scheduling.options import PathLike, PlanOptions, RunOptions, Selection, Shard
from sbou_dist.engine.scheduling.preflight import check_draws, sample_outputs
from sbou_dist.engine.scheduling.progress import ProgressCallback
from sbou_dist.engine.scheduling.runner import RunReport, execute_run
from sbou_dist.engine.scheduling.signals import Interrupted
from sbou_dist.errors import InputError, require_integer
from sbou_dist.messages import format_suggestion
from sbou_dist.storage.base import Location
from sbou_dist.storage.factory import resolve_location
lazy from sbou_dist.cube.xarray_backend import open_cube
lazy from sbou_dist.engine.scheduling.cost_estimation import Plan, make_plan
lazy from sbou_dist.engine.scheduling.lazy_dataset import build_lazy_dataset


def _load_experiment(source: ExperimentSource, options: PlanOptions) -> tuple[Design, Location]:
    experiment, default_store = read_experiment(source, options.replications, options.code_from)
    number, count = options.parsed_shard
    if count > 1:  # Concurrent shards need separate stores.
        stem = default_store.rstrip("/").removesuffix(".zarr")
        default_store = f"{stem}.shard-{number}-of-{count}.zarr"
    location = resolve_location(default_store if options.store is None else options.store)
    stored = None if location.is_empty() else StoredCube(location).definition
    return build_design(experiment, stored), location


def run_experiment(experiment: ExperimentSource, options: RunOptions) -> RunReport:
    """Run like `run`, but return result counts instead of the cube."""
    return execute_run(*_load_experiment(experiment, options), options)


def plan_experiment(experiment: ExperimentSource, options: PlanOptions, seconds: float) -> Plan:
    design, location = _load_experiment(experiment, options)
    cube = None if location.is_empty() else StoredCube(location)
    return make_plan(design, cube, options, seconds)


def run(
    experiment: ExperimentSource,
    store: PathLike | None = RunOptions.store,
    *,
    replications: int | None = RunOptions.replications,
    workers: int | None = RunOptions.workers,
    serial: bool = RunOptions.serial,
    dashboard: bool = RunOptions.dashboard,
    client: Client | None = RunOptions.client,
    scheduler: str | Path | None = RunOptions.scheduler,
    cluster: str | Path | None = RunOptions.cluster,
    tls_ca_file: str | Path | None = RunOptions.tls_ca_file,
    tls_cert: str | Path | None = RunOptions.tls_cert,
    tls_key: str | Path | None = RunOptions.tls_key,
    shard: Shard | None = RunOptions.shard,
    time_limit: float | str | None = RunOptions.time_limit,
    replication_timeout: float | str | None = RunOptions.replication_timeout,
    retry_failed: bool = RunOptions.retry_failed,
    keep_going: bool = RunOptions.keep_going,
    accept_code_change: bool = RunOptions.accept_code_change,
    recompute: Selection | None = RunOptions.recompute,
    code_from: ExperimentSource | None = RunOptions.code_from,
    progress: bool | ProgressCallback = RunOptions.progress,
) -> xr.Dataset:
    """Compute the results that the store lacks, and return its cube.

    Parameters
    ----------
    experiment : Experiment, mapping, str or path-like
        An experiment or its fields, a TOML file, the name of a bundled experiment, or a store to
        extend.
    store : str or path-like, optional
        Directory or ``s3://`` URL. The default is ``<file stem or study name>.zarr``, with
        ``.shard-I-of-N`` before the suffix for a shard.
    replications : int, optional
        Overrides the experiment's replication count.
    workers : int, optional
        Number of local worker processes. The default is one per core.
    serial : bool
        Run in this process, so that debuggers and profilers work.
    dashboard : bool
        Serve the Dask dashboard of the local workers on loopback. Requires bokeh.
    client : distributed.Client, optional
        An existing client to run on. It stays open.
    scheduler : str or path-like, optional
        Address or scheduler file of a running Dask scheduler.
    cluster : str or path-like, optional
        TOML file that describes a cluster to start.
    tls_ca_file, tls_cert, tls_key : str or path-like, optional
        CA certificate, client certificate and client key for `scheduler`.
    shard : str or tuple of int, optional
        ``"I/N"`` or ``(I, N)``: compute only replications I - 1, I - 1 + N, and so on.
    time_limit : float or str, optional
        Save and stop after this many seconds, or after a duration such as ``"45m"``.
    replication_timeout : float or str, optional
        Fail a replication that takes longer than this duration, in the format of `time_limit`.
    retry_failed : bool
        Compute failed results again.
    keep_going : bool
        Continue even if the first replications all fail.
    accept_code_change : bool
        Keep the results of edited user code if a recomputed sample equals them. The store records
        this.
    recompute : mapping, str or sequence of str, optional
        Stored results to discard and compute again: ``"all"``, or a selection such as
        ``{"estimator": "bayes"}`` or ``"T>=1096"``.
    code_from : Experiment, str or path-like, optional
        If `experiment` is a store with user code: an experiment that names this code. It is
        needed unless you have run that code before, unchanged and beside the store.
    progress : bool or callable
        Whether to show progress on standard error, or a function that receives each `Progress`.

    Returns
    -------
    xarray.Dataset
        The store, as `open_cube` returns it.

    Raises
    ------
    InputError
        If the input is invalid, the code or its results differ from the store's, the code does not
        draw from its `rng`, or the store is locked.
    RunStopped
        If the run cannot continue. Completed results are in the store.

    Warns
    -----
    UserWarning
        If results failed or are unfinished. The cube's `status` identifies them.
    """
    options = RunOptions(
        store=store,
        replications=replications,
        workers=workers,
        serial=serial,
        dashboard=dashboard,
        client=client,
        scheduler=scheduler,
        cluster=cluster,
        tls_ca_file=tls_ca_file,
        tls_cert=tls_cert,
        tls_key=tls_key,
        shard=shard,
        time_limit=time_limit,
        replication_timeout=replication_timeout,
        retry_failed=retry_failed,
        keep_going=keep_going,
        accept_code_change=accept_code_change,
        recompute=recompute,
        code_from=code_from,
        progress=progress,
    )
    try:
        report = run_experiment(experiment, options)
    except Interrupted as error:
        if error.signal_number != signal.SIGINT:
            signal.raise_signal(error.signal_number)  # Results are saved: run the caller's handler.
        raise KeyboardInterrupt from None
    if report.failed or report.remaining:
        warnings.warn("\n".join(filter(None, [str(report), report.first_failure])), stacklevel=2)
    return open_cube(report.store)


def plan(
    experiment: ExperimentSource,
    store: PathLike | None = PlanOptions.store,
    *,
    replications: int | None = PlanOptions.replications,
    shard: Shard | None = PlanOptions.shard,
    pilot_seconds: float = PlanOptions.PILOT_SECONDS,
    accept_code_change: bool = PlanOptions.accept_code_change,
    recompute: Selection | None = PlanOptions.recompute,
    code_from: ExperimentSource | None = PlanOptions.code_from,
) -> Plan:
    """Check an experiment as `run` would, and estimate the cost of its missing results.

    Nothing is written.

    Parameters
    ----------
    experiment, store, replications, shard, accept_code_change, recompute, code_from
        As for `run`.
    pilot_seconds : float
        Approximate duration of the pilot, which times simulations on one local worker.

    Returns
    -------
    Plan
        Counts of cells and results, core-hours, worker memory and disk space.

    Raises
    ------
    InputError
        If the input is invalid or incompatible with the store.
    RunStopped
        If the pilot's worker is lost repeatedly.
    """
    options = PlanOptions(
        store=store,
        replications=replications,
        shard=shard,
        accept_code_change=accept_code_change,
        recompute=recompute,
        code_from=code_from,
    )
    return plan_experiment(experiment, options, pilot_seconds)


def lazy_cube(
    experiment: ExperimentSource,
    *,
    replications: int | None = None,
    metrics: str | Sequence[str] | None = None,
    batch_size: int = 100,
    code_from: ExperimentSource | None = None,
) -> xr.Dataset:
    """Return the cube that `run` would store, as Dask arrays. Nothing is written.

    Parameters
    ----------
    experiment, replications, code_from
        As for `run`.
    metrics : str or sequence of str, optional
        Metrics and arrays to include; by default all outputs. Without it, the first replications
        of a user function run immediately in this process, to find its outputs.
    batch_size : int
        Replications of one simulation per task.

    Returns
    -------
    xarray.Dataset
        Any Dask scheduler can compute it. A selection computes only the tasks that it needs.

    Raises
    ------
    InputError
        If the input is invalid or the experiment has `target_mcse`.
    """
    design = build_design(read_experiment(experiment, replications, code_from)[0])
    if design.definition.target_mcse is not None:
        raise InputError("a lazy cube has a fixed size: remove target_mcse, or use run")
    require_integer("batch_size", batch_size, 1)
    check_draws(design)
    names = [metrics] if isinstance(metrics, str) else list(metrics or ())
    return build_lazy_dataset(design, _select_outputs(design, names), batch_size)


def _select_outputs(design: Design, names: list[str]) -> Definition:
    """Return the definition of `design` with the outputs `names`, or else with all outputs."""
    definition = design.definition.add_metrics([TIMING_METRIC] * design.definition.timing)
    is_open = definition.has_user_code or not design.definition.metrics
    unknown_arrays = set(names) & set(definition.array_names) - definition.arrays.keys()
    if is_open and (unknown_arrays or not names):
        definition = sample_outputs(design)
    for name in names:
        if not is_open and name not in definition.outputs:
            remedy = format_suggestion(name, definition.outputs)
            raise InputError(f"metrics: there is no {name}: {remedy}")
    if not names:
        return definition
    definition = definition.add_metrics(names)
    metrics = {name: definition.metrics[name] for name in names if name in definition.metrics}
    arrays = {name: definition.arrays[name] for name in names if name in definition.arrays}
    return replace(definition, metrics=metrics, arrays=arrays)
