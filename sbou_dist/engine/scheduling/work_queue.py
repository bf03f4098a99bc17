"""The queue of pending replications, divided into batches of about equal duration."""

import math
from collections import deque
from dataclasses import replace

import numpy as np

from sbou_dist.engine.execution.batch import Batch, ReplicationSlice, SliceResult
from sbou_dist.engine.scheduling.cost_model import CostModel, estimate_relative_costs
from sbou_dist.engine.scheduling.pending_results import PendingResults

_MIN_BATCH_SECONDS, _DEFAULT_BATCH_SECONDS, _MAX_BATCH_SECONDS = 0.1, 1.5, 60.0
_SECONDS_PER_SLOT = 0.01  # Limits a large cluster to about 100 tasks per second.
_TASK_OVERHEAD_SECONDS = 0.005  # The driver's time per task.
_SLICE_OVERHEAD_SECONDS = 2e-4
_PROBE_SECONDS = 0.02
_MAX_BATCH_RESULTS = 200_000
_MAX_BATCH_VALUES = 2**22  # bounds the memory of a batch whose results have arrays


class WorkQueue:
    """Probes each simulation briefly, for its cost and failures, then schedules by descending cost.

    `unfinished_counts` has each simulation's queued or running replications, and `result_count`
    is the number of results that were ever enqueued.
    """

    def __init__(self, pending: PendingResults) -> None:
        self.pending = pending
        self.costs = CostModel(estimate_relative_costs(pending.design))
        self.unfinished_counts = np.zeros(len(pending.design.simulations), dtype=np.int64)
        self.result_count = self._next_sort_count = self._completed_slice_count = 0
        self._values_per_result = max(1, pending.definition.array_value_count)
        self._queued: dict[int, np.ndarray] = {}
        self._queued_counts = np.zeros_like(self.unfinished_counts)
        self._retry_batches: deque[Batch] = deque()
        self._unprobed = deque(np.argsort(-self.costs.relative_costs, kind="stable").tolist())
        self._order: deque[int] = deque()

    def enqueue_range(self, simulation: int, indices: range) -> None:
        """Enqueue the missing replications in `indices`, for a simulation with none unfinished."""
        replications, result_count = self.pending.find_missing(simulation, indices)
        if result_count:
            self._queued[simulation] = replications
            self._queued_counts[simulation] = self.unfinished_counts[simulation] = len(replications)
            self._order.append(simulation)
            self.result_count += result_count

    def record_result(self, result: SliceResult) -> None:
        self.costs.record_result(result)
        self.unfinished_counts[result.simulation] -= len(result.block.replications)
        self._completed_slice_count += 1
        sizes = (math.prod(values.shape[2:]) for values in result.block.values.values())
        self._values_per_result = max(self._values_per_result, sum(n for n in sizes if n > 1))

    def requeue_batch(self, batch: Batch) -> None:
        """Requeue unprocessed slices. A batch that lost a worker stays intact with its count."""
        if batch.worker_loss_count:
            self._retry_batches.append(batch)
            return
        for item in batch.slices:
            queued = self._queued.get(item.simulation, item.replications[:0])
            self._queued[item.simulation] = np.concatenate([item.replications, queued])
            self._queued_counts[item.simulation] += len(item.replications)
            self._order.appendleft(item.simulation)

    def pop_batch(self, slot_count: int, max_results: int | None = None) -> Batch | None:
        """Remove and return the next batch, or None if nothing is queued."""
        max_seconds = max(slot_count * _SECONDS_PER_SLOT, _DEFAULT_BATCH_SECONDS)
        max_seconds = min(max_seconds, _MAX_BATCH_SECONDS)
        if self._retry_batches:
            return replace(self._retry_batches.popleft(), seconds=max_seconds)
        if not self._queued:
            return None
        costs = self.costs.estimate_seconds()
        if self._completed_slice_count >= self._next_sort_count and not self._unprobed:
            priorities = costs if self.costs.rate else self.costs.relative_costs
            self._order = deque(sorted(self._queued, key=lambda i: -priorities[i]))
            self._next_sort_count = 2 * (self._completed_slice_count + 1)
        # Batches shrink towards the end, so that all workers finish together. The lower bound
        # keeps the scheduling overhead below the run time.
        queued_seconds = costs @ self._queued_counts
        min_seconds = max(_MIN_BATCH_SECONDS, np.sqrt(_TASK_OVERHEAD_SECONDS * queued_seconds))
        seconds = float(np.clip(queued_seconds / (2 * slot_count), min_seconds, max_seconds))
        slices: list[ReplicationSlice] = []
        capacity = min(
            max_results or _MAX_BATCH_RESULTS, 1 + _MAX_BATCH_VALUES // self._values_per_result
        )
        while self._queued and capacity > 0 and (not slices or seconds > _PROBE_SECONDS):
            simulation, is_probe = self._peek_simulation()
            cost = float(costs[simulation])
            if slices and not 0 < cost <= seconds:
                break
            duration = min(seconds, _PROBE_SECONDS) if is_probe else seconds
            max_count = capacity // len(self.pending.design.simulations[simulation])
            count = max(1, min(max_count, int(duration / cost) if cost else 1))
            slices.append(item := self._pop_slice(simulation, count, is_probe))
            if is_probe:
                self._unprobed.popleft()
            seconds -= _SLICE_OVERHEAD_SECONDS + cost * len(item.replications)
            capacity -= len(item.cells) * len(item.replications)
        return Batch(slices, 1.5 * max_seconds)

    def _peek_simulation(self) -> tuple[int, bool]:
        """Return the next simulation with queued work, and whether it is still unprobed."""
        for queue in (self._unprobed, self._order):
            while queue and queue[0] not in self._queued:
                queue.popleft()
        return (self._unprobed[0], True) if self._unprobed else (self._order[0], False)

    def _pop_slice(self, simulation: int, count: int, is_probe: bool) -> ReplicationSlice:
        queued = self._queued.pop(simulation)
        if is_probe and queued[0] >= self.pending.shard[1] and len(queued) > count:
            # The first missing replication may be a straggler that an earlier run has left.
            queued = np.roll(queued, count)
        if len(queued) > count:
            self._queued[simulation] = queued[count:]
        self._queued_counts[simulation] -= min(count, len(queued))
        return self.pending.create_slice(simulation, queued[:count])
