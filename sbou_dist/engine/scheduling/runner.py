"""Execution of one run: check the design, lock the store and compute the missing results."""

import logging
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import cached_property
from importlib.util import find_spec
from typing import cast

import numpy as np

from sbou_dist.cube.definition import Definition
from sbou_dist.cube.provenance import create_run_record, get_processor_id
from sbou_dist.cube.result_comparison import REMOTE_PROCESSOR
from sbou_dist.cube.schema import Status
from sbou_dist.cube.store import StoredCube
from sbou_dist.cube.writer import CubeWriter, discard_results, lock_store
from sbou_dist.engine.execution.executors import DaskPool, Pool, SerialPool
from sbou_dist.engine.execution.local_cluster import open_local_pool, start_local_workers
from sbou_dist.engine.scheduling.design import Design
from sbou_dist.engine.scheduling.driver_loop import DriverLoop, guard_writes
from sbou_dist.engine.scheduling.early_stopping import EarlyStoppingRule
from sbou_dist.engine.scheduling.options import RunOptions, parse_time_limit
from sbou_dist.engine.scheduling.pending_results import PendingResults
from sbou_dist.engine.scheduling.preflight import check_draws, check_imports, check_target
from sbou_dist.engine.scheduling.progress import format_duration, open_progress_display
from sbou_dist.engine.scheduling.reproducibility import MonitoredPool, RandomnessError
from sbou_dist.engine.scheduling.signals import SignalHandler
from sbou_dist.engine.scheduling.store_update import (
    StoreUpdate,
    apply_update,
    count_missing_results,
    inspect_store,
    select_results,
)
from sbou_dist.engine.scheduling.verification import needs_verification, verify_store
from sbou_dist.engine.scheduling.work_queue import WorkQueue
from sbou_dist.engine.thread_limits import limit_threads
from sbou_dist.errors import InputError, RunStopped
from sbou_dist.messages import format_command, format_option
from sbou_dist.storage.base import Location
lazy from sbou_dist.engine.clusters.client import connect_client

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class RunReport:
    """Result counts. `failed` and `remaining` cover the experiment or shard, earlier runs included.

    `first_failure` has the cell, replication and traceback of this run's first failure.
    """

    store: str
    computed: int
    failed: int
    remaining: int
    warning_count: int
    seconds: float
    first_failure: str | None

    def __str__(self) -> str:
        text, command = f"{self.store} already had every result.", format_command("status")
        if self.computed or self.remaining or self.failed:
            duration = format_duration(self.seconds)
            text = f"{self.computed:,} new results in {self.store} after {duration}."
        if self.remaining:
            text += f" {self.remaining:,} are left: run again to resume."
        if self.failed:
            option = format_option("retry_failed", True)
            text += f" {self.failed:,} have failed: see {command}, or pass {option}."
        if self.warning_count:
            text += f" Warnings recorded: {self.warning_count:,}; see {command}."
        return text


def _create_loop(
    design: Design, writer: CubeWriter, options: RunOptions, signals: SignalHandler, deadline: float
) -> DriverLoop:
    """Enqueue the first replications of each simulation, and return the loop that runs them."""
    definition, status, count = writer.definition, writer.status, design.definition.replications
    shard, retry, keep_going = options.parsed_shard, options.retry_failed, options.keep_going
    pending = PendingResults(design, definition, status, writer.stale, shard, retry, keep_going)
    queue = WorkQueue(pending)
    rule = EarlyStoppingRule(pending, writer.cube.read) if definition.target_mcse else None
    for simulation in range(len(design.simulations)):
        if rule is None:
            queue.enqueue_range(simulation, range(count))
        else:
            rule.schedule_simulation(simulation, queue, writer)
    # A done result in an unfinished cell shows that the remaining work can succeed.
    is_partial = (status == Status.DONE).any(1) & (status[:, :count] == Status.PENDING).any(1)
    rows = design.definition.map_included_cells(definition)
    fail_fast = not (keep_going or retry or is_partial[rows].any())
    timeout = parse_time_limit(options.replication_timeout)
    return DriverLoop(queue, writer, signals, rule, fail_fast, deadline, timeout)


def _start_workers(design: Design, options: RunOptions, stack: ExitStack) -> Callable[[], Pool]:
    """Start the workers or connect to the cluster, and return a factory that creates the `Pool`."""
    if options.serial:
        stack.enter_context(limit_threads())
        return lambda: stack.enter_context(closing(SerialPool(design.study)))
    payload = design.payload
    if not options.is_remote:
        workers = stack.enter_context(start_local_workers(options.workers))
        return lambda: stack.enter_context(open_local_pool(workers, payload, options.dashboard))
    connection = connect_client(
        client=options.client,
        scheduler=options.scheduler,
        cluster=options.cluster,
        tls_ca_file=options.tls_ca_file,
        tls_cert=options.tls_cert,
        tls_key=options.tls_key,
    )
    remote = stack.enter_context(connection)
    return lambda: stack.enter_context(closing(DaskPool(remote.client, payload, remote)))


class _Run:
    """The resources of one run. Workers are started only once they are needed."""

    def __init__(
        self,
        design: Design,
        options: RunOptions,
        signals: SignalHandler,
        stack: ExitStack,
        deadline: float,
    ) -> None:
        self._design, self._options, self._signals = design, options, signals
        self._stack, self._deadline = stack, deadline
        processor = REMOTE_PROCESSOR if options.is_remote else get_processor_id()
        shard = "/".join(map(str, options.parsed_shard))
        self._record = create_run_record(shard=shard, processor=processor)
        self._create_pool: Callable[[], Pool] | None = None
        self._volatile_metrics: dict[str, set[str]] = {}

    def start_workers(self) -> Callable[[], Pool]:
        if self._create_pool is None:
            self._create_pool = _start_workers(self._design, self._options, self._stack)
        return self._create_pool

    @cached_property
    def _pool(self) -> Pool:
        return self.start_workers()()

    def _verify_update(self, update: StoreUpdate) -> StoreUpdate:
        if not update.retained.any():
            return update
        shard, retry_failed = self._options.parsed_shard, self._options.retry_failed
        *_, count = count_missing_results(update, self._design, shard, retry_failed)
        if not needs_verification(update, count):
            return update
        verified = verify_store(
            update, count, self._record, self._pool, self._signals, self._deadline
        )
        self._volatile_metrics = verified.volatile_metrics
        return verified.update

    def open_store(self, location: Location, update: StoreUpdate | None) -> CubeWriter:
        """Verify and lock the store, apply `update` and return the writer."""
        # Locking touches the store, so it follows verification, unless that would queue jobs.
        verified = self._verify_update(update) if update and not self._options.cluster else None
        cube = self._stack.enter_context(lock_store(location, self._design.definition))
        if verified is None or not _is_unchanged(verified, cube):
            verified = self._verify_update(inspect_store(self._design, cube, self._options))
        with guard_writes(location.name, self._signals):
            return apply_update(verified, cube, self._record)

    def run_loop(self, loop: DriverLoop, writer: CubeWriter) -> None:
        pool = MonitoredPool(self._pool, self._design, writer.definition, self._volatile_metrics)
        was_done, name = writer.status == Status.DONE, writer.cube.location.name
        try:
            with open_progress_display(self._options.progress) as report_progress:
                loop.run_batches(cast(Pool, pool), report_progress)
            pool.finish_checks(self._deadline)
        except RandomnessError as error:
            cells = writer.definition.get_cells_using_code(error.key)[:, None]
            with guard_writes(name, self._signals):
                cube = StoredCube(writer.cube.location, locked_store=writer.cube.store)
                discard_results(cube, cells & (writer.status == Status.DONE) & ~was_done)
            raise
        except RunStopped as error:
            if failure := loop.describe_first_failure():
                error.args = (f"{error}\n{failure}",)
            raise
        volatile = {**self._volatile_metrics, **pool.volatile_metrics}
        if metrics := {key: sorted(names) for key, names in volatile.items() if names}:
            # A merge cannot recompute, so it needs the record of the metrics that never agree.
            writer.cube.attributes["runs"][-1]["volatile_metrics"] = metrics
            with guard_writes(name, self._signals):
                writer.add_runs([])


def _is_unchanged(update: StoreUpdate, locked_cube: StoredCube) -> bool:
    """Return whether no other run has written to the store since it was inspected."""
    if locked_cube.attributes != update.cube.attributes:
        return False
    return update.has_corrupt_chunks or np.array_equal(
        locked_cube.status.ravel(), update.status.ravel()
    )


def _warn_of_missing_outputs(requested: Definition, stored: Definition) -> None:
    """Report the names in `arrays` and `metrics` that no result has, which are often misspelt."""
    for key, names in (("arrays", requested.array_names), ("metrics", requested.declarations)):
        for name in (name for name in names if name not in stored.outputs):
            logger.warning("No result has the output %s, which `%s` names", name, key)


def execute_run(design: Design, location: Location, options: RunOptions) -> RunReport:
    """Run `design` into `location`. Raise InputError, RunStopped, or Interrupted on a signal."""
    if options.dashboard and find_spec("bokeh") is None:
        raise InputError(f"{format_option('dashboard')} needs bokeh: install sbou-dist[dashboard]")
    start_time, shard = time.monotonic(), options.parsed_shard
    deadline = start_time + parse_time_limit(options.time_limit)
    update = None if location.is_empty() else inspect_store(design, StoredCube(location), options)
    if update is None:
        select_results(design.definition, options.recompute)  # Rejects it before a store exists.
    check_imports(design)
    check_target(update.definition if update else design.definition, shard)
    with SignalHandler() as signals, ExitStack() as stack:
        run = _Run(design, options, signals, stack, deadline)
        # Local workers import while draws are checked, but cluster jobs are requested only after.
        if update is None and not options.is_remote:
            run.start_workers()
        if update is None or not update.definition.has_same_cells(update.cube.definition):
            check_draws(design)
        if update is None:  # No store is created if the workers cannot be started.
            run.start_workers()
        writer = run.open_store(location, update)
        loop = _create_loop(design, writer, options, signals, deadline)
        loop.flush_writer()
        if loop.queue.result_count:
            run.run_loop(loop, writer)
    if loop.finished_count > loop.failed_count:
        _warn_of_missing_outputs(design.definition, writer.definition)
    rows = design.definition.map_included_cells(writer.definition)
    status = writer.status[rows, shard[0] - 1 : design.definition.replications : shard[1]]
    failed, pending = (int(np.sum(status == state)) for state in (Status.FAILED, Status.PENDING))
    remaining = max(pending, loop.queue.result_count - loop.finished_count)
    counts = (loop.finished_count, failed, remaining, loop.warning_count)
    seconds = time.monotonic() - start_time
    return RunReport(location.name, *counts, seconds, loop.describe_first_failure())
