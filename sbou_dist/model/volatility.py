"""Stochastic volatility of the Brownian part of the noise."""

import math
from dataclasses import dataclass

import numpy as np

from sbou_dist.kernels.memory_layout import allocate_padded_block, map_columns_to_steps
from sbou_dist.model.random_variates import VariateGenerator
lazy from sbou_dist.kernels.recursion import accumulate_autoregression


@dataclass(frozen=True)
class Volatility:
    """The factor exp(h − log_sd²), whose mean square is 1, for a stationary Gaussian OU process h.

    h has the standard deviation `log_sd` and the autocorrelation exp(−decay × lag). It is one
    process for all series if `is_common`, and else independent across series.
    """

    log_sd: float
    decay: float
    is_common: bool


class VolatilityGenerator:
    """Scales consecutive blocks of `length` steps. The volatility is constant within a step."""

    def __init__(
        self, law: Volatility, d: int, step: float, length: int, variates: VariateGenerator
    ) -> None:
        self._log_sd, self._d, self._length, self._variates = law.log_sd, d, length, variates
        self._persistence = math.exp(-law.decay * step)
        self._shock_sd = law.log_sd * math.sqrt(-math.expm1(-2 * law.decay * step))
        self._state = variates.rng.normal(0, law.log_sd, 1 if law.is_common else d)
        self._block = allocate_padded_block(len(self._state), length)
        self._order = np.argsort(map_columns_to_steps(length))

    def scale_block(self, noise: np.ndarray) -> None:
        rows, length = len(self._state), self._length
        self._variates.fill_normal(self._block, rows, length, self._shock_sd)
        accumulate_autoregression(self._block, self._order, self._persistence, self._state)
        noise[: self._d, :length] *= np.exp(self._block[:rows, :length] - self._log_sd**2)
