"""The driver's record of replications that take far longer than the others of their simulation."""

import time
from collections import deque
from collections.abc import Sequence
from dataclasses import replace

from sbou_dist.cube.definition import Definition
from sbou_dist.engine.execution.batch import Batch, ReplicationSlice, StragglerLimits
from sbou_dist.engine.execution.executors import CompletedBatch
from sbou_dist.engine.scheduling.progress import format_duration
from sbou_dist.engine.scheduling.work_queue import WorkQueue

_MIN_STRAGGLER_SECONDS = 5.0
_MAX_START_SECONDS = 15.0  # Allowance for a first batch, whose worker imports and compiles.


def _get_key(slice_: ReplicationSlice) -> tuple[int, int]:
    return slice_.simulation, int(slice_.replications[0])


class StragglerTracker:
    """Sets the straggler limits of batches, and defers the stragglers that workers have stopped."""

    def __init__(self, queue: WorkQueue, definition: Definition) -> None:
        self._queue, self._definition = queue, definition
        # Both map a simulation and a replication to its slice and start time.
        self._reported: dict[tuple[int, int], tuple[ReplicationSlice, float]] = {}
        self._unlimited: dict[tuple[int, int], tuple[ReplicationSlice, float]] = {}
        self._deferred: deque[ReplicationSlice] = deque()
        self._resubmitted: set[tuple[int, int]] = set()
        # Unlike the cost model, these include cold starts and never predict another simulation.
        self._totals: dict[int, tuple[float, int]] = {}
        self._max_mean_seconds = 0.0

    def track_batch(self, batch: Batch) -> Batch:
        """Return `batch` with straggler limits, if any duration has been measured."""
        if not self._queue.costs.rate:  # the batch is one replication
            self._unlimited[_get_key(batch.slices[0])] = batch.slices[0], time.monotonic()
            return batch
        return replace(batch, straggler_limits=self._create_limits(batch.slices))

    def record_completion(self, completed: CompletedBatch) -> None:
        key = _get_key(completed.batch.slices[0])
        self._resubmitted.discard(key)
        self._reported.pop(key, None)
        self._unlimited.pop(key, None)
        for result in completed.result.results if completed.result else ():
            seconds, count = self._totals.get(result.simulation, (0.0, 0))
            seconds, count = seconds + result.seconds, count + len(result.block.replications)
            self._totals[result.simulation] = seconds, count
            self._max_mean_seconds = max(self._max_mean_seconds, seconds / count)
        if straggler := completed.result and completed.result.straggler:
            start_time = time.monotonic() - straggler.seconds
            self._reported[_get_key(straggler.slice_)] = straggler.slice_, start_time
            if straggler.process_id is None:
                self._deferred.append(straggler.slice_)

    def pop_deferred(self, in_flight_count: int) -> Batch | None:
        """Return a stopped straggler without a limit, once no other batch can queue behind it."""
        if not self._deferred or in_flight_count > len(self._resubmitted) + len(self._unlimited):
            return None
        self._resubmitted.add(_get_key(slice_ := self._deferred.popleft()))
        return Batch([slice_])

    def describe_stragglers(self) -> tuple[str, ...]:
        now, stragglers = time.monotonic(), list(self._reported.values())
        for slice_, start_time in self._unlimited.values():
            limit = self._create_limits([slice_]).compute_limit(slice_.simulation)
            # A resumed run may have nothing left but the straggler, and thus no measurement.
            is_last = self._queue.unfinished_counts.sum() == 1
            if now - start_time > _MAX_START_SECONDS + (0 if is_last else limit):
                stragglers.append((slice_, start_time))
        return tuple(
            f"replication {slice_.replications[0]} of "
            f"{self._definition.describe_cell(slice_.cell_indices[0])} "
            f"after {format_duration(now - start_time)}"
            for slice_, start_time in stragglers
        )

    def _create_limits(self, slices: Sequence[ReplicationSlice]) -> StragglerLimits:
        measured = {s.simulation for s in slices if s.simulation in self._totals}
        means = {i: self._totals[i][0] / self._totals[i][1] for i in measured}
        return StragglerLimits(means, self._max_mean_seconds, _MIN_STRAGGLER_SECONDS)
