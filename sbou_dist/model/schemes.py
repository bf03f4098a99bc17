"""Discretisation schemes: how noise that arrives within a step enters that step's increment.

Jump `times` are in steps from the start of the block. The kernels are imported lazily, because the
driver imports this module through `jump_laws`.
"""

import numpy as np
lazy from scipy.linalg import expm

from sbou_dist.model.transition import compute_norm_bound
lazy from sbou_dist.kernels.noise_updates import add_columns, add_entries, add_responses

type Scheme = EulerScheme | ExactScheme


class EulerScheme:
    """A step's noise is the increment of L."""

    def add_common_jumps(self, block: np.ndarray, times: np.ndarray, heights: np.ndarray) -> None:
        """Add jumps of all coordinates, with `heights` of shape (d, len(times))."""
        add_columns(block, times.astype(np.intp), heights)

    def add_single_jumps(
        self, block: np.ndarray, rows: np.ndarray, times: np.ndarray, heights: np.ndarray
    ) -> None:
        """Add jumps of one coordinate each, whose indices are `rows`."""
        add_entries(block, rows, times.astype(np.intp), heights)


class ExactScheme:
    """A step's noise is ∫ exp(−Q(Δ − u)) dL(u), for Brownian motion plus Poisson jumps."""

    def __init__(self, drift: np.ndarray, step: float, length: int) -> None:
        self._d, self._step, self._length = len(drift), step, length
        # Matrices Cₚ with exp(−Qu) = Σ Cₚ xᵖ to float32 accuracy, for u = step (1 + x)/2.
        exponent = -step / 2 * drift
        terms = [expm(exponent)]
        while compute_norm_bound(next_term := terms[-1] @ exponent / len(terms)) > 1e-8:
            terms.append(next_term)
        self._coefficients = np.array(terms)
        # Row p × d + i is the coefficient of xᵖ in the response to a unit jump of coordinate i.
        self._responses = self._coefficients.transpose(0, 2, 1).reshape(-1, self._d).astype("f4")

    def integrate_covariance(self, covariance: np.ndarray) -> np.ndarray:
        """Return ∫ exp(−Qu) Σ exp(−Qᵀu) du over one step, for Σ = `covariance`."""
        degrees = np.arange(len(self._coefficients))
        orders = np.add.outer(degrees, degrees)
        monomial_means = (orders % 2 == 0) / (orders + 1)
        right_factors = np.tensordot(monomial_means, self._coefficients, axes=1).transpose(0, 2, 1)
        return self._step * (self._coefficients @ covariance @ right_factors).sum(axis=0)

    def add_common_jumps(self, block: np.ndarray, times: np.ndarray, heights: np.ndarray) -> None:
        terms = self._compute_monomials(times).T[:, None] * heights
        propagated = self._responses.T @ terms.reshape(len(self._responses), -1)
        add_columns(block, times.astype(np.intp), propagated)

    def add_single_jumps(
        self, block: np.ndarray, rows: np.ndarray, times: np.ndarray, heights: np.ndarray
    ) -> None:
        weights = self._compute_monomials(times) * heights[:, None]
        by_step = np.zeros((self._length, self._d), np.float32)
        add_responses(by_step, self._responses, rows, times.astype(np.intp), weights)
        block[: self._d, : self._length] += by_step.T

    def _compute_monomials(self, times: np.ndarray) -> np.ndarray:
        """Return xᵖ for each jump, where u is the time from the jump to the end of its step."""
        return np.vander(1 - 2 * (times % 1), len(self._coefficients), increasing=True).astype("f4")
