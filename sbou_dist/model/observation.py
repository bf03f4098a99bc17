"""Differences between the observations and the process: time averaging and measurement noise."""

import numpy as np

from sbou_dist.kernels.memory_layout import map_columns_to_steps
from sbou_dist.kernels.subsampling import sum_intervals
from sbou_dist.model.random_variates import VariateGenerator


class AveragingErrors:
    """The mean of a series over the fine points of an interval, less its value at the end.

    For the increments Δ₁, ..., Δₘ of an interval, that is −Σ (j − 1)Δⱼ / m.
    """

    def __init__(self, d: int, length: int) -> None:
        self._steps = map_columns_to_steps(length)
        self._order = np.argsort(self._steps)
        self._carry, self._carried_steps = np.zeros(d), 0

    def compute_errors(self, increments: np.ndarray, ends: np.ndarray) -> np.ndarray:
        """Return a column for each of `ends`, for the next block of fine `increments`."""
        d, length = len(self._carry), len(self._steps)
        starts = np.r_[-self._carried_steps, ends]
        offsets = self._steps - starts[np.searchsorted(ends, self._steps, side="right")]
        sums = np.empty((d, len(ends)), np.float32)
        weighted = increments[:d, :length] * offsets.astype(np.float32)
        sum_intervals(weighted, self._order, ends, self._carry, sums)
        self._carried_steps = length - starts[-1]
        return sums / -np.diff(starts).astype(np.float32)


class ObservationErrors:
    """Tracks the errors of consecutive observations of one path. `last` is the most recent one.

    `previous_increments` is the fine block before the first observation, whose last `window` steps
    that observation averages. With `window` = 1 nothing is averaged. `noise` holds the standard
    deviations (d,) of the white measurement noise, and its generator.
    """

    def __init__(
        self,
        d: int,
        length: int,
        previous_increments: np.ndarray,
        window: int,
        noise: tuple[np.ndarray, VariateGenerator] | None = None,
    ) -> None:
        self._d, self._noise = d, noise
        self._averaging = AveragingErrors(d, length) if window > 1 else None
        ends = np.array([length - window, length] if window < length else [length])
        self.last = self._compute_errors(previous_increments, ends)[:, -1]

    def _compute_errors(self, increments: np.ndarray, ends: np.ndarray) -> np.ndarray:
        errors = np.zeros((self._d, len(ends)), np.float32)
        if self._averaging:
            errors += self._averaging.compute_errors(increments, ends)
        if self._noise:
            noise_sd, variates = self._noise
            errors += noise_sd[:, None] * variates.draw_normal(errors.size).reshape(errors.shape)
        return errors

    def add_to_steps(
        self, fine_increments: np.ndarray, ends: np.ndarray, increments: np.ndarray
    ) -> np.ndarray:
        """Add the errors' changes to `increments`, and return the error at each step's start."""
        errors = np.column_stack([self.last, self._compute_errors(fine_increments, ends)])
        self.last = errors[:, -1]
        increments[: self._d, : len(ends)] += np.diff(errors)
        return errors[:, :-1]
