"""The common volatility that weights the steps, and the limits at which residuals are clipped."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import solve_banded

from sbou_dist.inference.robust.regression import Regression

_CLIP_IN_DEVIATIONS = 3.0
# Wider than the clip, so that high volatility is followed while a single jump is not.
_MAX_SQUARE = 25.0
_SMOOTHING_RATES = (0.01, 0.03, 0.1, 0.2, 0.4)
_MIN_VARIANCE = 0.05
_MIN_LOG_LIKELIHOOD_GAIN = 10.0


@dataclass(frozen=True)
class Volatility:
    variances: np.ndarray
    """(n,): each step's relative variance, predicted from the earlier steps."""
    deviations: np.ndarray
    """(d,): each series' noise at a relative variance of 1, with jumps clipped."""

    def compute_limits(self, spacings: np.ndarray) -> np.ndarray:
        return np.outer(_CLIP_IN_DEVIATIONS * np.sqrt(self.variances * spacings), self.deviations)


def estimate_volatility(regression: Regression, residuals: np.ndarray) -> Volatility:
    """Estimate from `residuals`, which are 0 where the increment is not observed."""
    squares = residuals**2 / regression.spacings[:, None]
    counts = regression.is_observed.sum(axis=0)
    relative = np.minimum(squares / _estimate_clipped_variances(squares, counts), _MAX_SQUARE)
    row_counts = regression.is_observed.sum(axis=1)
    is_used = row_counts > 0
    energies = relative.sum(axis=1)[is_used] / row_counts[is_used]
    variances = np.ones(len(squares))
    variances[is_used] = _predict_variances(energies / energies.mean())
    squares /= variances[:, None]
    return Volatility(variances, np.sqrt(_estimate_clipped_variances(squares, counts)))


def _estimate_clipped_variances(squares: np.ndarray, counts: np.ndarray) -> np.ndarray:
    # A fixed number of iterations, because the limit is 0 for a series that moves only by jumps.
    variances = squares.sum(axis=0) / counts
    for _ in range(4):
        variances = np.minimum(squares, _CLIP_IN_DEVIATIONS**2 * variances).sum(axis=0) / counts
    return variances


def _predict_variances(energies: np.ndarray) -> np.ndarray:
    """Return the exponential average that predicts `energies` best, or ones if none is better."""
    best, best_gain = np.ones(len(energies)), _MIN_LOG_LIKELIHOOD_GAIN
    for rate in _SMOOTHING_RATES:
        bands = np.outer([1, rate - 1], np.ones(len(energies)))
        variances = solve_banded((1, 0), bands, np.append(1, rate * energies[:-1]))
        variances = np.maximum(variances, _MIN_VARIANCE)
        # The gamma quasi-likelihood, with the dispersion of the prediction errors.
        ratios = energies / variances
        gain = np.sum(energies - ratios - np.log(variances)) / max(ratios.var(), 1e-12)
        if gain > best_gain:
            best, best_gain = variances, gain
    return best
