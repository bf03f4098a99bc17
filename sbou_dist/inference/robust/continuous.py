"""From the fit of a transition to the continuous-time drift, with its bias and errors."""

from dataclasses import dataclass

import numpy as np

from sbou_dist.inference.drift import compute_bias_kernel
from sbou_dist.inference.robust.covariance import (
    KroneckerCovariance,
    compute_entry_variances,
    estimate_kronecker_covariance,
)
from sbou_dist.inference.robust.factors import FactorAdjustment, separate_factors
from sbou_dist.inference.robust.instruments import InstrumentFit
from sbou_dist.inference.robust.logarithm import find_unresolved_series, linearise_logarithm
from sbou_dist.inference.robust.regression import Regression

_BIAS_ITERATIONS = 2


@dataclass(frozen=True)
class ContinuousDrift:
    """Q per nominal step, in the regression's units and without the factors' term."""

    drift: np.ndarray
    uncorrected: np.ndarray
    variances: np.ndarray
    covariance: KroneckerCovariance
    factors: FactorAdjustment
    half_inverse: np.ndarray
    is_unresolved: np.ndarray


def convert_to_drift(
    regression: Regression,
    fit: InstrumentFit,
    bandwidth: int,
    angles: np.ndarray,
    information_fraction: float,
) -> ContinuousDrift:
    """`angles` are the angular frequencies, per nominal step, of the removed sinusoids."""
    covariance = estimate_kronecker_covariance(fit.scores, fit.influences, bandwidth)
    transition = fit.transition - _estimate_bias(regression, fit, angles)
    logarithm = linearise_logarithm(transition, covariance)
    scores = fit.scores @ logarithm.half_inverse.T
    variances = compute_entry_variances(scores, fit.influences @ logarithm.half_inverse, bandwidth)
    variances *= _compute_variance_corrections(regression, fit) / information_fraction
    drift = logarithm.compute_drift(transition)
    drift_covariance = logarithm.transform_covariance(covariance).match_variances(variances)
    scores *= np.sqrt(fit.weights)[:, None]
    factors = separate_factors(drift, drift_covariance, regression.states[:, :-1], scores)
    return ContinuousDrift(
        drift=drift - factors.term,
        uncorrected=logarithm.compute_drift(fit.transition) - factors.term,
        variances=variances,
        covariance=factors.widen_covariance(drift_covariance),
        factors=factors,
        half_inverse=logarithm.half_inverse,
        is_unresolved=find_unresolved_series(transition, covariance),
    )


def _estimate_bias(regression: Regression, fit: InstrumentFit, angles: np.ndarray) -> np.ndarray:
    """Return the first-order bias of the transition, −Ω K M⁻¹, for the long-run covariance Ω."""
    root_weights = np.sqrt(fit.weights)[:, None]
    scores, residuals = fit.scores * root_weights, fit.residuals * root_weights
    window_sums = residuals.copy()
    for lag in range(1, fit.lag + 1):
        window_sums[lag:] += residuals[:-lag]
        window_sums[:-lag] += residuals[lag:]
    duration = regression.spacings @ (fit.weights > 0)
    covariance, angles = scores.T @ window_sums / duration, np.append(0, [angles, -angles])
    bias = np.zeros_like(covariance)
    # The bias makes the series look faster, and so understates itself in short panels.
    for _ in range(_BIAS_ITERATIONS):
        kernel = compute_bias_kernel(fit.transition - bias, duration, angles)
        bias = -covariance @ kernel @ fit.inverse_moment
    return bias


def _compute_variance_corrections(regression: Regression, fit: InstrumentFit) -> np.ndarray:
    """Allow for the fitted coefficients, and for inactive steps being those of most influence."""
    counts, squares = regression.is_observed.sum(axis=0), fit.influences**2
    fractions = fit.weights @ fit.is_active / fit.weights.sum()
    # A squared influence times the weight's inverse is the step's share in the Jacobian.
    squares /= np.where(fit.weights > 0, fit.weights, 1)[:, None]
    entry_fractions = np.maximum(fit.is_active.T @ squares / squares.sum(axis=0), 1 / len(squares))
    degrees_of_freedom = np.maximum(counts - regression.dimension - 1, 1)
    return (counts / degrees_of_freedom * fractions**2)[:, None] / entry_fractions**2
