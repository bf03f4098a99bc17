"""Estimates of the duration of one replication of each simulation."""

import numpy as np

from sbou_dist.engine.execution.batch import SliceResult
from sbou_dist.engine.scheduling.design import Design


def estimate_relative_costs(design: Design) -> np.ndarray:
    """Return `Study.estimate_cost` for each simulation, bounded away from zero."""
    cells = (list(map(design.get_cell, indices.tolist())) for indices in design.simulations)
    return np.maximum(list(map(design.study.estimate_cost, cells)), 1e-300)


class CostModel:
    """Seconds per replication: the measured mean, or else the relative cost times `rate`."""

    def __init__(self, relative_costs: np.ndarray) -> None:
        self.relative_costs = relative_costs
        self._seconds, self._counts = np.zeros((2, len(relative_costs)))
        self._total_seconds = self._total_cost = self.rate = 0.0

    @property
    def has_measurements(self) -> bool:
        return self._total_cost > 0

    def record_result(self, result: SliceResult) -> None:
        """Update the model. A cold start only sets `rate`, and only until a measurement exists."""
        simulation, count = result.simulation, len(result.block.replications)
        cost = count * self.relative_costs[simulation]
        if not result.is_cold_start:
            self._seconds[simulation] += result.seconds
            self._counts[simulation] += count
            self._total_seconds += result.seconds
            self._total_cost += cost
        total = self._total_cost
        self.rate = self._total_seconds / total if total else result.seconds / cost

    def estimate_seconds(self) -> np.ndarray:
        predicted = self.rate * self.relative_costs
        return np.divide(self._seconds, self._counts, out=predicted, where=self._counts > 0)
