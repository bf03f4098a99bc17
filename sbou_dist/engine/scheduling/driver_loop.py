"""The scheduling loop, which submits batches to a pool and passes results to the writer."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from sbou_dist.cube.result_block import LogRecord
from sbou_dist.cube.schema import Status
from sbou_dist.cube.writer import CubeWriter
from sbou_dist.engine.execution.batch import Batch, SliceResult
from sbou_dist.engine.execution.executors import CompletedBatch, Pool
from sbou_dist.engine.scheduling.early_stopping import EarlyStoppingRule
from sbou_dist.engine.scheduling.progress import Progress, ProgressCallback
from sbou_dist.engine.scheduling.signals import SignalHandler
from sbou_dist.engine.scheduling.stragglers import StragglerTracker
from sbou_dist.engine.scheduling.work_queue import WorkQueue
from sbou_dist.errors import RunStopped
from sbou_dist.messages import format_option

_FLUSH_SECONDS = 5.0  # With one batch, under ten seconds of work is at risk on up to 300 workers.
_REPORT_SECONDS = 0.5
_BURST_SIZE, _BURST_SECONDS = 32, 0.25
_FAIL_FAST_REPLICATIONS, _FAIL_FAST_SIMULATIONS = 20, 200
_MAX_WORKER_LOSSES = 10


@contextmanager
def guard_writes(store_name: str, signals: SignalHandler) -> Iterator[None]:
    """Defer signals, and convert an OSError to RunStopped."""
    try:
        with signals.defer_signals():
            yield
    except OSError as error:
        raise RunStopped(f"cannot write to {store_name}: {error}") from error


class DriverLoop:
    """Runs `queue` until it is empty or `time.monotonic()` reaches `deadline`.

    With `fail_fast`, the loop raises RunStopped if its first replications all fail. A replication
    fails after `replication_timeout` seconds.
    """

    def __init__(
        self,
        queue: WorkQueue,
        writer: CubeWriter,
        signals: SignalHandler,
        stopping_rule: EarlyStoppingRule | None,
        fail_fast: bool,
        deadline: float,
        replication_timeout: float = math.inf,
    ) -> None:
        self.queue, self._writer, self._signals = queue, writer, signals
        self._stopping_rule, self._fail_fast, self._deadline = stopping_rule, fail_fast, deadline
        self.finished_count = self.failed_count = self.warning_count = 0
        self._first_failure: LogRecord | None = None
        self._failed_replications = self._in_flight_count = 0
        self._failed_simulations: set[int] = set()
        self._simulation_count = int(np.count_nonzero(queue.unfinished_counts))
        self._is_writable = True
        self._replication_timeout = replication_timeout
        self._stragglers = StragglerTracker(queue, writer.definition)

    def run_batches(self, pool: Pool, report_progress: ProgressCallback) -> None:
        start_time = next_flush = next_report = time.monotonic()
        try:
            while self.queue.unfinished_counts.any() and (now := time.monotonic()) < self._deadline:
                timeout = self._submit_batches(pool)
                for completed in pool.collect(min(timeout, self._deadline - now)):
                    with self._signals.defer_signals():
                        self._process_batch(completed)
                self._signals.raise_if_signalled()
                self._raise_if_all_failed()
                now = time.monotonic()
                if self._writer.is_full or (self._writer.buffered_count and now >= next_flush):
                    self._submit_batches(pool)
                    self.flush_writer()
                    next_flush = now + _FLUSH_SECONDS
                if now >= next_report:
                    report_progress(self._compute_progress(pool, now - start_time))
                    next_report = now + _REPORT_SECONDS
        finally:
            self.flush_writer()
        report_progress(self._compute_progress(pool, time.monotonic() - start_time))

    def flush_writer(self) -> None:
        # After a failed flush, the status in memory marks unwritten values as done.
        if self._is_writable:
            with guard_writes(self._writer.cube.location.name, self._signals):
                self._is_writable = False
                self._writer.flush()
                self._is_writable = True

    def describe_first_failure(self) -> str | None:
        if (record := self._first_failure) is None:
            return None
        cell = self._writer.definition.describe_cell(record.cells[0])
        return f"Replication {record.replications[0]} of {cell} failed:\n{record.full_text}"

    def _submit_batches(self, pool: Pool) -> float:
        """Submit up to `_BURST_SIZE` batches, and return the timeout for collecting results."""
        # While every result has failed, small batches let the run stop before thousands more do.
        max_results = _FAIL_FAST_REPLICATIONS if self._fail_fast and self.failed_count else None
        for _ in range(_BURST_SIZE):
            # An unmeasured replication has no straggler limit, so nothing may queue behind it.
            limit = pool.max_in_flight if self.queue.costs.rate else pool.slot_count
            if self._in_flight_count >= limit:
                return _REPORT_SECONDS
            batch = self.queue.pop_batch(pool.slot_count, max_results)
            if batch and self._replication_timeout < math.inf:
                batch = replace(batch, timeout_seconds=self._replication_timeout)
            elif batch:
                batch = self._stragglers.track_batch(batch)
            elif not (batch := self._stragglers.pop_deferred(self._in_flight_count)):
                return _REPORT_SECONDS
            pool.submit(batch)
            self._in_flight_count += 1
        # Until a cost is measured a batch is one replication, and hundreds overload the driver.
        return 0.0 if self.queue.costs.rate else _BURST_SECONDS

    def _process_batch(self, completed: CompletedBatch) -> None:
        self._in_flight_count -= not completed.is_straggler
        self._stragglers.record_completion(completed)
        slices, loss_count = completed.batch.slices, completed.batch.worker_loss_count
        if completed.result is None:
            if loss_count >= _MAX_WORKER_LOSSES:
                cell = self._writer.definition.describe_cell(slices[0].cell_indices[0])
                raise RunStopped(
                    f"{loss_count} consecutive workers were lost while they ran {cell}; "
                    "they may need more memory or a longer wall time"
                )
            self.queue.requeue_batch(Batch(slices, worker_loss_count=loss_count + 1))
            return
        if slices := completed.result.remaining_slices:
            self.queue.requeue_batch(Batch(slices))
        for result in completed.result.results:
            self._record_result(result)

    def _record_result(self, result: SliceResult) -> None:
        block = result.block
        self._writer.add_block(block)
        self.queue.record_result(result)
        self.finished_count += int(np.count_nonzero(block.status))
        self.failed_count += int(np.count_nonzero(block.status == Status.FAILED))
        for record in block.records:
            if record.kind == "failure":
                self._first_failure = self._first_failure or record
            else:
                self.warning_count += len(record.replications)
        self._fail_fast &= self.failed_count == self.finished_count
        if self._fail_fast:
            self._failed_replications += len(block.replications)
            self._failed_simulations.add(result.simulation)
        if self._stopping_rule is not None:
            self._stopping_rule.record_block(block)
            if not self.queue.unfinished_counts[result.simulation]:
                self._stopping_rule.schedule_simulation(result.simulation, self.queue, self._writer)

    def _raise_if_all_failed(self) -> None:
        min_simulations = min(self._simulation_count, _FAIL_FAST_SIMULATIONS)
        has_enough_simulations = len(self._failed_simulations) >= min_simulations
        count = self._failed_replications
        if self._fail_fast and has_enough_simulations and count >= _FAIL_FAST_REPLICATIONS:
            remedy = f"{format_option('keep_going', True)} runs the others regardless"
            raise RunStopped(f"the first {count:,} replications all failed ({remedy})")

    def _compute_progress(self, pool: Pool, seconds: float) -> Progress:
        queue, slots, eta = self.queue, pool.slot_count, None
        if slots and queue.costs.has_measurements:
            eta = float(queue.costs.estimate_seconds() @ queue.unfinished_counts) / slots
        counts = (self.finished_count, queue.result_count, self.failed_count, slots)
        return Progress(*counts, seconds, eta, self._stragglers.describe_stragglers())
