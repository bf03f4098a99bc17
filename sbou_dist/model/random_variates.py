"""Vectorised float32 variates of the distributions that the noise uses."""

import math

import numpy as np

# Lazy, because the driver imports this module through `jump_laws`.
lazy from sbou_dist.kernels.rng import GENERATORS, WORDS, fill_normal, fill_uniform

_WARMUP_ROUNDS = 12


class VariateGenerator:
    """Parallel SFC64 generators seeded from `rng`, which remains available for small draws."""

    def __init__(self, rng: np.random.Generator) -> None:
        self.rng = rng
        self._state = np.ones(4 * GENERATORS, np.uint64)
        self._state[: 3 * GENERATORS] = rng.integers(2**64, size=3 * GENERATORS, dtype=np.uint64)
        self.draw_uniform(_WARMUP_ROUNDS * 2 * GENERATORS)

    def fill_normal(self, block: np.ndarray, rows: int, length: int, scale: float) -> None:
        fill_normal(self._state, np.float32(scale), block, rows, length)

    def draw_normal(self, count: int, scale: float = 1.0) -> np.ndarray:
        out = np.empty((1, count + -count % (2 * WORDS)), np.float32)
        self.fill_normal(out, 1, out.shape[1], scale)
        return out[0, :count]

    def draw_uniform(self, count: int) -> np.ndarray:
        """Draw from the uniform distribution on (0, 1]."""
        out = np.empty(count + -count % (2 * WORDS), np.float32)
        fill_uniform(self._state, out)
        return out[:count]

    def draw_sqrt_gamma(self, count: int, shape: float) -> np.ndarray:
        """Draw square roots of Gamma(shape, 1) variates, as Gamma(shape + 1) × U^(1/shape)."""
        # The lower bound avoids slow subnormals. Added to Brownian noise, e⁻⁴⁰ rounds to nothing.
        log_factor = np.maximum(np.log(self.draw_uniform(count)) * (0.5 / shape), -40)
        return np.sqrt(self._draw_gamma(count, shape + 1)) * np.exp(log_factor)

    def _draw_gamma(self, count: int, shape: float) -> np.ndarray:
        """Draw by Marsaglia and Tsang's rejection method, which requires `shape` ≥ 1."""
        mode = shape - 1 / 3
        normal = self.draw_normal(count)
        proposal = np.maximum(1 + normal / math.sqrt(9 * mode), 1e-10)
        proposal *= proposal * proposal
        bound = 0.5 * normal * normal + mode * (1 - proposal + np.log(proposal))
        rejected = np.flatnonzero(np.log(self.draw_uniform(count)) > bound)
        proposal *= mode
        if rejected.size:
            proposal[rejected] = self._draw_gamma(rejected.size, shape)
        return proposal

    def draw_sqrt_inverse_gaussian(self, count: int, mean: float) -> np.ndarray:
        """Draw square roots of inverse Gaussian variates whose variance equals their `mean`.

        This is the method of Michael, Schucany and Haas, rearranged to avoid cancellation.
        """
        chi_square = np.square(self.draw_normal(count, math.sqrt(0.5 / mean)))
        ratio = 1 + chi_square + np.sqrt(chi_square * (chi_square + 2))
        is_smaller_root = self.draw_uniform(count) * (1 + ratio) <= ratio
        # A branch-free selection between 1 / ratio and ratio.
        return np.sqrt(mean * (is_smaller_root / ratio + ~is_smaller_root * ratio))
