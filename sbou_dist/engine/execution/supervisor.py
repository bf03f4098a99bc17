"""Execution of batches in study processes, which are replaced after a crash, a timeout or a leak.

A dead process does not imply a faulty replication: it may have been killed from outside, or for
the memory that earlier replications leaked. A result fails only if it also crashes a new process.
"""

import math
import threading
import time
from collections.abc import Callable
from concurrent.futures import CancelledError
from dataclasses import dataclass, replace

import numpy as np
import psutil

from sbou_dist.cube.result_block import LogRecord, ResultBlock, merge_values
from sbou_dist.cube.schema import Status
from sbou_dist.engine.execution.batch import (
    Batch,
    BatchResult,
    ReplicationSlice,
    SliceResult,
    Straggler,
    split_slices,
)
from sbou_dist.engine.execution.study_process import ProcessCrashError, StudyProcess

_POLL_SECONDS = 0.05
# A new process's first replication may import and compile, so it gets additional time.
_DEFAULT_WARMUP_SECONDS, _MAX_WARMUP_SECONDS, _WARMUP_FACTOR = 10.0, 60.0, 3
_MAX_STRAGGLERS = 2
_MAX_START_ATTEMPTS = 3


@dataclass
class _Interruption(Exception):
    """The replication at `index` has crashed or timed out, as `message` describes."""

    index: int
    message: str
    is_timeout: bool = False


def _create_failure(slice_: ReplicationSlice, message: str) -> SliceResult:
    """Return a failed result for the requested cells of a slice of one replication."""
    rows = _list_requested_rows(slice_)
    status = np.full((len(slice_.cells), 1), Status.PENDING, dtype=np.uint8)
    status[rows] = Status.FAILED
    cells, replications = slice_.cell_indices[rows].tolist(), slice_.replications.tolist()
    records = [LogRecord("failure", message, cells, replications)]
    block = ResultBlock(slice_.cell_indices, slice_.replications, status, {}, records)
    return SliceResult(slice_.simulation, block, 0.0, is_cold_start=True)


def _list_requested_rows(slice_: ReplicationSlice) -> list[int]:
    if slice_.requested_mask is None:
        return list(range(len(slice_.cells)))
    return np.flatnonzero(slice_.requested_mask[:, 0]).tolist()


def _merge_cells(results: list[SliceResult], seconds: float) -> SliceResult:
    """Combine results of the same slice, each of which has computed other cells."""
    blocks = [result.block for result in results]
    status = np.max([block.status for block in blocks], axis=0)
    records = [record for block in blocks for record in block.records]
    merged = replace(blocks[0], status=status, values=merge_values(blocks), records=records)
    return SliceResult(results[0].simulation, merged, seconds, is_cold_start=True)


def _select_last_replication(result: SliceResult, seconds: float) -> SliceResult:
    block, last = result.block, int(result.block.replications[-1])
    values = {name: array[:, -1:] for name, array in block.values.items()}
    records = [replace(r, replications=[last]) for r in block.records if last in r.replications]
    block = ResultBlock(block.cells, block.replications[-1:], block.status[:, -1:], values, records)
    return SliceResult(result.simulation, block, seconds)


class Supervisor:
    """Runs batches of the study in `payload`, with one process for each calling thread.

    `is_cancelled` is polled in the calling thread, and ends its batch with CancelledError.
    """

    def __init__(self, payload: bytes, is_cancelled: Callable[[], bool] = lambda: False) -> None:
        self._payload, self._is_cancelled = payload, is_cancelled
        self._lock = threading.Lock()
        self._idle: list[StudyProcess] = []
        self._busy: set[StudyProcess] = set()
        self._stragglers: dict[int, tuple[StudyProcess, float]] = {}
        self._warmup_seconds: float | None = None
        self._is_closed = False
        self.last_use_time = time.monotonic()

    @property
    def is_busy(self) -> bool:
        return bool(self._busy)

    def run_batch(self, batch: Batch) -> BatchResult:
        """Run `batch` until it is complete, `batch.seconds` have passed or a straggler is found.

        A slice has several results if its process was replaced.
        """
        deadline = time.monotonic() + batch.seconds
        results: list[SliceResult] = []
        while True:
            result = self._run_with_recovery(batch)
            results += result.results
            seconds = deadline - time.monotonic()
            if result.straggler or not result.remaining_slices or (results and seconds <= 0):
                return replace(result, results=results)
            batch = replace(batch, slices=result.remaining_slices, seconds=seconds)

    def poll_straggler(self, straggler: Straggler) -> BatchResult | None:
        """Return None while `straggler` runs, then its result, or itself as stopped on a crash."""
        self.last_use_time = time.monotonic()
        assert straggler.process_id is not None
        process, start_time = self._stragglers[straggler.process_id]
        try:
            if (result := process.poll_result(0)) is None:
                return None
        except ProcessCrashError:
            result, process.is_exhausted = BatchResult([], []), True
        del self._stragglers[straggler.process_id]
        self._release_process(process)
        seconds, slice_ = time.monotonic() - start_time, straggler.slice_
        # The replications before it were returned for requeueing.
        for last in result.results[-1:]:
            is_same = last.block.replications[-1] == slice_.replications[0]
            if is_same and last.simulation == slice_.simulation:
                return BatchResult([_select_last_replication(last, seconds)], [])
        return BatchResult([], [], Straggler(slice_, seconds))

    def close(self) -> None:
        with self._lock:
            self._is_closed, self._payload = True, b""
            processes = [*self._idle, *self._busy, *(p for p, _ in self._stragglers.values())]
        for process in processes:
            process.close()

    def _run_with_recovery(self, batch: Batch) -> BatchResult:
        try:
            return self._run_in_process(batch)
        except _Interruption as error:
            interruption = error
        before, others = split_slices(batch.slices, interruption.index)
        (current,), after = split_slices(others, 1)
        if interruption.is_timeout and len(_list_requested_rows(current)) == 1:
            return BatchResult([_create_failure(current, interruption.message)], before + after)
        # Requeued unchanged, the replications before a crash could exhaust the memory again.
        prefix = BatchResult([], [])
        if before:
            prefix = self.run_batch(replace(batch, slices=before, straggler_limits=None))
        result = self._run_each_cell(current, batch.timeout_seconds)
        return BatchResult([*prefix.results, result], prefix.remaining_slices + after)

    def _run_each_cell(self, slice_: ReplicationSlice, timeout_seconds: float) -> SliceResult:
        """Run one replication cell by cell, so that a crash or a timeout fails only its cell."""
        start_time = time.monotonic()
        results: list[SliceResult] = []
        for row in _list_requested_rows(slice_):
            single = replace(slice_, requested_mask=np.arange(len(slice_.cells))[:, None] == row)
            batch, needs_new_process = Batch([single], timeout_seconds=timeout_seconds), not results
            try:
                while not (done := self._run_in_process(batch, needs_new_process).results):
                    needs_new_process = True
                results += done
            except _Interruption as interruption:
                results.append(_create_failure(single, interruption.message))
        return _merge_cells(results, time.monotonic() - start_time)

    def _run_in_process(self, batch: Batch, needs_new_process: bool = False) -> BatchResult:
        for _ in range(_MAX_START_ATTEMPTS):
            process = self._acquire_process(needs_new_process)
            try:
                if process.is_cold and batch.timeout_seconds < math.inf:
                    result = self._warm_up_process(process, batch)
                else:
                    result = self._wait_for_result(process, batch)
            except BaseException as error:
                process.is_exhausted = True
                self._release_process(process)
                if not isinstance(error, ProcessCrashError):
                    raise
                self._raise_if_cancelled()
                if process.replication_index >= 0:
                    raise _Interruption(process.replication_index, str(error)) from None
                message = str(error)
            else:
                if result.straggler is None or result.straggler.process_id is None:
                    self._release_process(process)
                return result
        raise RuntimeError(f"{_MAX_START_ATTEMPTS} processes died outside a replication. {message}")

    def _warm_up_process(self, process: StudyProcess, batch: Batch) -> BatchResult:
        """Run one replication. If it needs the allowance for compilation, time it again without."""
        first, others = split_slices(batch.slices, 1)
        result = self._wait_for_result(process, replace(batch, slices=first))
        if result.results[0].seconds > batch.timeout_seconds:
            result = self._wait_for_result(process, replace(batch, slices=first))
        return BatchResult(result.results, result.remaining_slices + others)

    def _wait_for_result(self, process: StudyProcess, batch: Batch) -> BatchResult:
        is_cold, index, start_time = process.is_cold, -1, time.monotonic()
        allowance = min(self._warmup_seconds or _DEFAULT_WARMUP_SECONDS, _MAX_WARMUP_SECONDS)
        limits, batch_start_time = batch.straggler_limits, start_time
        process.submit(batch)
        while True:
            result, now = process.poll_result(_POLL_SECONDS), time.monotonic()
            if result is not None or process.replication_index != index:
                if is_cold and (result is not None or process.replication_index > 0):
                    seconds = _WARMUP_FACTOR * max(now - start_time, _POLL_SECONDS)
                    self._warmup_seconds, is_cold = max(self._warmup_seconds or 0, seconds), False
                index, start_time = process.replication_index, now
            if result is not None:
                return result
            self._raise_if_cancelled()
            seconds = 0 if index < 0 else now - start_time - allowance * is_cold
            if seconds > batch.timeout_seconds:
                cause = f"Timeout: the replication took longer than {batch.timeout_seconds:g} s"
                raise _Interruption(index, "\n".join([*process.dump_stack(), cause]), True)
            if limits is not None and seconds > limits.min_seconds:
                before, others = split_slices(batch.slices, index)
                (current,), after = split_slices(others, 1)
                simulation = current.simulation
                count = sum(len(s.replications) for s in before if s.simulation == simulation)
                observed = (start_time - batch_start_time) / count if count else None
                is_late = seconds > limits.compute_limit(simulation, observed)
                is_measured = count > 0 or simulation in limits.mean_seconds
                if is_late and self._can_add_process(process, is_measured):
                    straggler = self._detach_process(process, current, start_time)
                    return BatchResult([], before + after, straggler)

    def _can_add_process(self, process: StudyProcess, is_measured: bool) -> bool:
        # An unmeasured simulation or compilation may make a straggler of each new process.
        if self._stragglers and (self._warmup_seconds is None or not is_measured):
            return False
        return psutil.virtual_memory().available > 2 * process.measure_memory()

    def _detach_process(
        self, process: StudyProcess, slice_: ReplicationSlice, start_time: float
    ) -> Straggler:
        """Let `process` finish `slice_` in the background, or discard it if too many others do."""
        seconds = time.monotonic() - start_time
        with self._lock:
            if len(self._stragglers) >= _MAX_STRAGGLERS:
                process.is_exhausted = True
                return Straggler(slice_, seconds)
            process.request_stop()
            self._busy.discard(process)
            self._stragglers[process.process_id] = process, start_time
            self.last_use_time = time.monotonic()
        return Straggler(slice_, seconds, process.process_id)

    def _acquire_process(self, needs_new_process: bool) -> StudyProcess:
        with self._lock:
            self._raise_if_cancelled()
            process = self._idle.pop() if self._idle else None
            if process is None or needs_new_process or not process.is_alive:
                if process is not None:
                    process.close()
                process = StudyProcess(self._payload)
            self._busy.add(process)
            return process

    def _release_process(self, process: StudyProcess) -> None:
        with self._lock:
            self.last_use_time = time.monotonic()
            self._busy.discard(process)
            if is_reusable := not (process.is_exhausted or self._is_closed):
                self._idle.append(process)
        if not is_reusable:
            process.close()

    def _raise_if_cancelled(self) -> None:
        if self._is_closed or self._is_cancelled():
            raise CancelledError
