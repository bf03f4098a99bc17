"""Early stopping of a simulation whose cells have reached a Monte Carlo standard error.

The rule is evaluated on replications 0 to n - 1, for a fixed sequence of checkpoints n, once all
of them are complete. The stopping point is thus independent of timing, workers and interruptions.
"""

import math
from collections.abc import Callable

import numpy as np

from sbou_dist.cube.array_outputs import NUMBER, get_kind
from sbou_dist.cube.result_block import ResultBlock
from sbou_dist.cube.schema import Status
from sbou_dist.cube.writer import CubeWriter
from sbou_dist.engine.scheduling.pending_results import PendingResults
from sbou_dist.engine.scheduling.work_queue import WorkQueue
from sbou_dist.errors import InputError
from sbou_dist.messages import format_suggestion

_CHECKPOINT_GROWTH_FACTOR = 1.25
_Z_SQUARED = 1.96**2


@np.errstate(invalid="ignore")
def bound_standard_error(sample: np.ndarray) -> float:
    """Return the standard error of the mean of `sample`, raised to allow for rare events.

    If most values are tied, the variance rests on the proportion p of the others, of which few or
    none may have occurred. It is then scaled to Wilson's upper 95% bound on p. A sample of only
    zeros or only ones is an indicator whose event has not occurred; other constants have no error.
    """
    if (n := len(sample)) < 2:
        return math.inf
    mode, variance = np.median(sample), sample.var(ddof=1)
    if (count := np.count_nonzero(sample != mode)) < n / 2:
        margin = math.sqrt(_Z_SQUARED * (count * (1 - count / n) + _Z_SQUARED / 4))
        upper = min((count + _Z_SQUARED / 2 + margin) / (n + _Z_SQUARED), 0.5)
        squared_size = variance * n**2 / (count * (n - count)) if count else float(mode in (0, 1))
        variance = squared_size * upper * (1 - upper)
    return math.sqrt(variance / n)


class EarlyStoppingRule:
    """Applies the design's `target_mcse`. `read_metric` returns a stored metric, by name."""

    def __init__(self, pending: PendingResults, read_metric: Callable[[str], np.ndarray]) -> None:
        self._pending, self._metrics = pending, set(pending.definition.metrics)
        self._target = pending.definition.target_mcse or {}
        self._replications = pending.design.definition.replications
        self._checkpoints = [0] * len(pending.design.simulations)
        if self._target["metric"] in self._metrics:
            self._values = read_metric(self._target["metric"]).reshape(pending.status.shape)
            self._values[pending.status != Status.DONE] = np.nan
        else:
            self._values = np.full(pending.status.shape, np.nan)

    def record_block(self, block: ResultBlock) -> None:
        self._metrics.update(block.values)
        if (values := block.values.get(name := self._target["metric"])) is not None:
            if (kind := get_kind(values)) != NUMBER:
                raise InputError(f"target_mcse.metric = {name!r} is {kind}, not a number")
            index = np.ix_(block.cells, block.replications)
            self._values[index] = np.where(block.status == Status.DONE, values, self._values[index])

    def advance_checkpoint(self, simulation: int) -> range:
        """Return the next interval between checkpoints that has missing results.

        The range is empty if the simulation has reached the target or its last replication.
        """
        while (start := self._checkpoints[simulation]) < self._replications:
            if start and self._has_reached_target(simulation, start):
                break
            stop = max(self._target["minimum"], math.ceil(start * _CHECKPOINT_GROWTH_FACTOR))
            self._checkpoints[simulation] = stop = min(self._replications, stop)
            if self._pending.find_missing(simulation, range(start, stop))[1]:
                return range(start, stop)
        return range(0)

    def schedule_simulation(self, simulation: int, queue: WorkQueue, writer: CubeWriter) -> None:
        """Enqueue the next interval of an idle simulation, or mark its remainder NOT_NEEDED."""
        if indices := self.advance_checkpoint(simulation):
            queue.enqueue_range(simulation, indices)
            return
        for row in self._pending.get_rows(simulation):
            mask = writer.status[row, : self._replications] == Status.PENDING
            writer.set_status(row, mask, Status.NOT_NEEDED)

    def _has_reached_target(self, simulation: int, count: int) -> bool:
        """Test the first `count` replications of each cell that has a value of the metric."""
        metric, max_error = self._target["metric"], self._target["value"]
        if self._metrics and metric not in self._metrics:
            remedy = format_suggestion(metric, sorted(self._metrics))
            raise InputError(f"target_mcse.metric = {metric!r} is not among the results: {remedy}")
        rows = self._values[self._pending.get_rows(simulation), :count]
        samples = [sample for row in rows if len(sample := row[~np.isnan(row)])]
        return bool(samples) and all(bound_standard_error(x) <= max_error for x in samples)
