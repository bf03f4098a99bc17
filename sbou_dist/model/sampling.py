"""The simulation grid of a path, and the selection of its observed points."""

from dataclasses import dataclass

import numpy as np

from sbou_dist.model.transition import Transition, compute_transition


@dataclass(frozen=True)
class Sampling:
    """Fine steps of dt/substeps. One point in `substeps` is observed, at random if `irregular`.

    If `averaged`, an observation is the mean of the fine points since the previous one.
    """

    dt: float = 1 / 24
    substeps: int = 1
    irregular: bool = False
    exact: bool = False
    averaged: bool = False

    @property
    def fine_step(self) -> float:
        return self.dt / self.substeps

    def count_fine_steps(self, horizon: float) -> int:
        return round(horizon / self.dt) * self.substeps

    def build_transition(self, drift: np.ndarray) -> Transition:
        # Long enough to amortise Python's overhead, short enough for a block to stay in cache.
        # Changing it changes the noise that a seed gives.
        segment_length = 128 if len(drift) <= 24 else 32
        return compute_transition(drift, self.fine_step, self.exact, segment_length)

    def select_observed_points(
        self, start: int, length: int, rng: np.random.Generator
    ) -> np.ndarray:
        """Return the offsets in 1, ..., `length` of the observed fine points after `start`."""
        if self.irregular:
            return np.flatnonzero(rng.random(length) < 1 / self.substeps) + 1
        return np.arange(self.substeps - start % self.substeps, length + 1, self.substeps)
