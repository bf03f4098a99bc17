"""Generation of the noise of a block of steps: Brownian motion plus the jumps of one law."""

import math

import numpy as np

from sbou_dist.kernels.memory_layout import allocate_padded_block
from sbou_dist.kernels.noise_updates import add_column_totals
from sbou_dist.model.jump_laws import JumpContext
from sbou_dist.model.levy import LevyNoise
from sbou_dist.model.random_variates import VariateGenerator
from sbou_dist.model.schemes import EulerScheme, ExactScheme, Scheme
from sbou_dist.model.volatility import VolatilityGenerator


class NoiseGenerator:
    """Writes the noise of `length` steps of duration `step` into blocks, under `scheme`."""

    def __init__(
        self, levy: LevyNoise, scheme: Scheme, step: float, length: int, rng: np.random.Generator
    ) -> None:
        d = levy.dimension
        self._levy, self._scheme, self._step, self._length, self._d = levy, scheme, step, length, d
        self._variates = VariateGenerator(rng)
        rate_per_step = levy.jump_rate * step
        self._context = JumpContext(d, length, rate_per_step, levy.jump_scale, self._variates)
        # None selects equal correlations, which need no matrix product.
        covariance = None if levy.covariance is None else step * levy.covariance
        if isinstance(scheme, ExactScheme):
            covariance = scheme.integrate_covariance(levy.get_brownian_covariance())
        self._cholesky = None if covariance is None else np.linalg.cholesky(covariance).astype("f4")
        self._white_noise = np.empty(0) if covariance is None else allocate_padded_block(d, length)
        self._volatility = levy.volatility and VolatilityGenerator(
            levy.volatility, d, step, length, self._variates
        )

    def fill_block(self, noise: np.ndarray, jumps: np.ndarray | None = None) -> None:
        """Overwrite `noise`, and `jumps` with the increments of the jump part of L."""
        self._fill_brownian(noise)
        if self._volatility:
            self._volatility.scale_block(noise)
        outputs = [(self._scheme, noise)]
        if jumps is not None:
            jumps.fill(0)
            outputs.append((EulerScheme(), jumps))
        if self._levy.jump_rate > 0:
            self._levy.get_jump_law().add_jumps(self._context, outputs)

    def _fill_brownian(self, noise: np.ndarray) -> None:
        d, length, correlation = self._d, self._length, self._levy.correlation
        if self._cholesky is not None:
            self._variates.fill_normal(self._white_noise, d, length, 1.0)
            np.matmul(self._cholesky, self._white_noise[:d, :length], out=noise[:d, :length])
            return
        self._variates.fill_normal(noise, d, length, math.sqrt(self._step * (1 - correlation)))
        if correlation:
            weight = (math.sqrt(1 + d * correlation / (1 - correlation)) - 1) / d
            add_column_totals(noise, d, length, np.float32(weight))
