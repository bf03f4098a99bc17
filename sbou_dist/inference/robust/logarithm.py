"""The continuous-time drift from the transition over one step.

The matrix logarithm of a noisy transition amplifies the noise, and may be complex. So it is
linearised about a sparse pilot Q₀: with H = exp(Q₀/2), Q ≈ Q₀ + I − HAH.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import expm

from sbou_dist.inference.robust.covariance import KroneckerCovariance

_ITERATIONS = 4
_MIN_DIAGONAL_IN_ERRORS = 2.0
_MAX_VARIANCE_INFLATION = 16.0
_MAX_PILOT_NORM = 50.0


@dataclass(frozen=True)
class Logarithm:
    pilot: np.ndarray
    half_inverse: np.ndarray
    """H = exp(`pilot` / 2). An error E of the transition becomes the error −HEH of the drift."""

    def compute_drift(self, transition: np.ndarray) -> np.ndarray:
        product = self.half_inverse @ transition @ self.half_inverse
        return self.pilot + np.eye(len(transition)) - product

    def transform_covariance(self, covariance: KroneckerCovariance) -> KroneckerCovariance:
        root = self.half_inverse
        return KroneckerCovariance(
            root @ covariance.rows @ root.T, root.T @ covariance.columns @ root
        )


def find_unresolved_series(transition: np.ndarray, covariance: KroneckerCovariance) -> np.ndarray:
    """Mark the series whose dependence on their last value is not significantly positive."""
    return np.diag(transition) < _compute_diagonal_floor(covariance)


def linearise_logarithm(transition: np.ndarray, covariance: KroneckerCovariance) -> Logarithm:
    """Refine a diagonal pilot by adding the significant entries, unless that iteration diverges."""
    rates = -np.log(np.maximum(np.diag(transition), _compute_diagonal_floor(covariance)))
    logarithm = diagonal = Logarithm(np.diag(rates), np.diag(np.exp(rates / 2)))
    is_unresolved = find_unresolved_series(transition, covariance)
    variances = initial_variances = diagonal.transform_covariance(covariance).compute_variances()
    for _ in range(_ITERATIONS):
        drift = logarithm.compute_drift(transition)
        pilot = drift * drift**4 / (drift**4 + 16 * variances**2)
        np.fill_diagonal(pilot, np.where(is_unresolved, rates, np.diag(drift)))
        if not np.linalg.norm(pilot, 1) < _MAX_PILOT_NORM:
            return diagonal
        logarithm = Logarithm(pilot, expm(pilot / 2))
        variances = logarithm.transform_covariance(covariance).compute_variances()
    is_bounded = np.median(variances / initial_variances) < _MAX_VARIANCE_INFLATION
    return logarithm if is_bounded else diagonal


def _compute_diagonal_floor(covariance: KroneckerCovariance) -> np.ndarray:
    errors = np.sqrt(np.diag(covariance.rows) * np.diag(covariance.columns))
    return np.minimum(_MIN_DIAGONAL_IN_ERRORS * errors, 0.5)
