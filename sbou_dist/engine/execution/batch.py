"""Batches of replications, and their evaluation into result blocks."""

import math
import time
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import TypeIs

import numpy as np

from sbou_dist.cube.result_block import ResultBlock
from sbou_dist.engine.execution.accumulator import ResultAccumulator
from sbou_dist.engine.execution.global_generators import GlobalSeeder, open_global_seeder
from sbou_dist.engine.execution.module_generators import reject_module_generators
from sbou_dist.engine.execution.nested_pools import share_user_code
from sbou_dist.engine.execution.warning_capture import record_warnings
from sbou_dist.engine.random_streams import ReplicationStreams
from sbou_dist.engine.study import Cell, Streams, Study

_MIN_UNMEASURED_SECONDS, _STRAGGLER_FACTOR = 60.0, 20


@dataclass(frozen=True)
class ReplicationSlice:
    """Replications of one simulation. `requested_mask` is (cell, replication), or None for all."""

    simulation: int
    key: bytes
    cells: Sequence[Cell]
    cell_indices: np.ndarray
    replications: np.ndarray
    requested_mask: np.ndarray | None = None

    def select_range(self, start: int, stop: int | None = None) -> ReplicationSlice:
        mask = None if self.requested_mask is None else self.requested_mask[:, start:stop]
        return replace(self, replications=self.replications[start:stop], requested_mask=mask)


@dataclass(frozen=True)
class StragglerLimits:
    """The mean seconds of a replication: by measured simulation, and the maximum of all means."""

    mean_seconds: Mapping[int, float]
    max_mean_seconds: float
    min_seconds: float

    def compute_limit(self, simulation: int, observed_seconds: float | None = None) -> float:
        """Return the seconds after which a replication is a straggler.

        `observed_seconds` is the mean of the replications before it in its slice, if any.
        """
        seconds = self.mean_seconds.get(simulation, observed_seconds)
        if seconds is None:  # the whole simulation may be slow
            return max(_MIN_UNMEASURED_SECONDS, _STRAGGLER_FACTOR * self.max_mean_seconds)
        return max(self.min_seconds, _STRAGGLER_FACTOR * seconds)


@dataclass(frozen=True)
class Batch:
    """Replications submitted as one task.

    The worker stops after `seconds` and returns the unprocessed slices for requeueing, which
    bounds the effect of a wrong cost estimate. `worker_loss_count` is the number of workers that
    died while the batch was assigned to them. A replication fails after `timeout_seconds`. One
    that exceeds `straggler_limits` is returned as a `Straggler`.
    """

    slices: Sequence[ReplicationSlice]
    seconds: float = math.inf
    worker_loss_count: int = 0
    timeout_seconds: float = math.inf
    straggler_limits: StragglerLimits | None = None


@dataclass(frozen=True)
class SliceResult:
    """Results of one slice. If `is_cold_start`, `seconds` includes imports and compilation."""

    simulation: int
    block: ResultBlock
    seconds: float
    is_cold_start: bool = False


@dataclass(frozen=True)
class Straggler:
    """A slice of one replication that is unfinished after `seconds`.

    It continues in the process `process_id` of `worker`, or was stopped if `process_id` is None.
    """

    slice_: ReplicationSlice
    seconds: float
    process_id: int | None = None
    worker: str = ""


@dataclass(frozen=True)
class BatchResult:
    results: list[SliceResult]
    remaining_slices: list[ReplicationSlice]
    straggler: Straggler | None = None


class BatchMonitor:
    """State that a supervising process can share with `run_slices`, through the buffer `state`."""

    INDEX, STOP_FLAG = range(2)
    """Offsets of the running replication's index in its batch, and of the request to return."""

    def __init__(self, state: memoryview | None = None) -> None:
        self.state = memoryview(bytearray(16)).cast("q") if state is None else state

    def should_retry(self, error: BaseException) -> bool:
        """Return whether the process is at fault for `error`, so that another must retry."""
        return False


def split_slices(
    slices: Sequence[ReplicationSlice], count: int
) -> tuple[list[ReplicationSlice], list[ReplicationSlice]]:
    """Return the slices of the first `count` replications, and those of the others."""
    for i, slice_ in enumerate(slices):
        if count < len(slice_.replications):
            head = [slice_.select_range(0, count)] if count else []
            return [*slices[:i], *head], [slice_.select_range(count), *slices[i + 1 :]]
        count -= len(slice_.replications)
    return list(slices), []


def format_failure(error: BaseException) -> str:
    """Format the traceback of `error` without the frame of this module."""
    frames = error.__traceback__
    if frames is not None and frames.tb_frame.f_globals is globals():
        frames = frames.tb_next
    return "".join(traceback.format_exception(type(error), error, frames)).rstrip()


def _is_array_or_text(value: object) -> TypeIs[str | np.ndarray]:
    return isinstance(value, str) or (isinstance(value, np.ndarray) and value.ndim > 0)


@contextmanager
def enter_study_context(study: Study) -> Iterator[GlobalSeeder]:
    """Prepare this process for calls of `study`, and restore its global generators afterwards.

    Raise InputError on exit if a call has drawn from a generator object that outlives it.
    """
    with (
        open_global_seeder(study) as seeder,
        share_user_code(study),
        reject_module_generators(study),
    ):
        yield seeder


class _BatchRunner:
    """One pass over `batch`."""

    def __init__(
        self,
        study: Study,
        batch: Batch,
        seeder: GlobalSeeder,
        monitor: BatchMonitor,
        warning_messages: list[str],
    ) -> None:
        self.study, self.batch, self.seeder, self.monitor = study, batch, seeder, monitor
        self.warning_messages = warning_messages
        self.deadline = time.perf_counter() + batch.seconds
        self.replication_count = sum(len(slice_.replications) for slice_ in batch.slices)
        self.completed_count, self.check_index, self.is_stopped = 0, 1, False
        self.create_streams: Callable[[bytes, int], Streams] = seeder.create_streams

    def run_batch(self, is_cold_start: bool) -> BatchResult:
        results: list[SliceResult] = []
        now = time.perf_counter()
        for slice_ in self.batch.slices:
            block = self._compute_block(slice_)
            self.completed_count += len(block.replications)
            start_time, now = now, time.perf_counter()
            if len(block.replications):
                is_first = is_cold_start and not results
                results.append(SliceResult(slice_.simulation, block, now - start_time, is_first))
            if self.is_stopped:
                break
        return BatchResult(results, split_slices(self.batch.slices, self.completed_count)[1])

    def _review_seeding(self) -> None:
        if self.seeder.try_skip_seeding(self.replication_count - self.check_index):
            self.create_streams = ReplicationStreams
        else:  # one slow replication must not decide for the whole batch
            self.check_index *= 4

    def _compute_block(self, slice_: ReplicationSlice) -> ResultBlock:
        accumulator = ResultAccumulator(
            slice_.cell_indices, slice_.replications, slice_.requested_mask
        )
        values, key, cells = accumulator.values, slice_.key, slice_.cells
        replicate, state, deadline = self.study.replicate, self.monitor.state, self.deadline
        index, stop_flag, offset = BatchMonitor.INDEX, BatchMonitor.STOP_FLAG, self.completed_count
        rows: Sequence[int] = range(len(cells))
        column = -1
        for column, replication in enumerate(slice_.replications.tolist()):
            state[index] = offset + column
            if offset + column == self.check_index:
                self._review_seeding()
            if slice_.requested_mask is not None:
                rows = np.flatnonzero(slice_.requested_mask[:, column]).tolist()
                cells = [slice_.cells[row] for row in rows]
            try:
                outcomes = replicate(cells, self.create_streams(key, replication))
                for row, outcome in zip(rows, outcomes, strict=True):
                    if type(outcome) is dict or isinstance(outcome, Mapping):
                        for name, value in outcome.items():
                            if type(value) is float or not _is_array_or_text(value):
                                values[name][row, column] = value
                            else:
                                accumulator.add_output(name, value, row, column)
                    elif self.monitor.should_retry(outcome):
                        return self._stop_before(accumulator, column)
                    else:
                        accumulator.add_failure(format_failure(outcome), [row], column)
            except (Exception, SystemExit) as error:
                if self.monitor.should_retry(error):
                    return self._stop_before(accumulator, column)
                accumulator.add_failure(format_failure(error), rows, column)
            if self.warning_messages:
                for text in dict.fromkeys(self.warning_messages):
                    accumulator.add_record("warning", text, rows, column)
                self.warning_messages.clear()
            if state[stop_flag] or time.perf_counter() > deadline:
                return self._stop_before(accumulator, column + 1)
        return accumulator.build_block(column + 1)

    def _stop_before(self, accumulator: ResultAccumulator, column: int) -> ResultBlock:
        self.is_stopped = True
        self.warning_messages.clear()
        return accumulator.build_block(column)


def run_slices(
    study: Study, batch: Batch, is_cold_start: bool = False, monitor: BatchMonitor | None = None
) -> BatchResult:
    """Run replications until `batch` is complete or `batch.seconds` have passed; at least one.

    A `monitor` can end the batch earlier. The timeouts of `batch` need a `Supervisor`.
    """
    monitor = monitor or BatchMonitor()
    with enter_study_context(study) as seeder, record_warnings() as messages:
        result = _BatchRunner(study, batch, seeder, monitor, messages).run_batch(is_cold_start)
        if seeder.has_unseeded_draws():  # the second pass seeds every replication
            result = _BatchRunner(study, batch, seeder, monitor, messages).run_batch(is_cold_start)
    return result
