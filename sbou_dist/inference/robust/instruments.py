"""Huber's estimator of the transition with a lagged state as instrument, and the choice of lag.

Averaging and measurement noise correlate a step's noise with its starting state, but not with an
earlier one. Jumps are clipped in the residuals: clipping increments would also remove the mean
reversion that follows a large jump.
"""

from dataclasses import dataclass

import numpy as np

from sbou_dist.errors import InputError
from sbou_dist.inference.robust.covariance import sum_lagged_products
from sbou_dist.inference.robust.regression import Regression
from sbou_dist.inference.robust.volatility import Volatility

_MAX_LAG, _MAX_GROUPING_LAG = 10, 4
_MAX_ITERATIONS = 40
_TOLERANCE_IN_ERRORS = 0.02
# All series share one Jacobian, that of complete data. The iteration is stable for steps below 2.
_MAX_STEP_SIZE = 1.8
_MIN_LAG_STATISTIC = 3.0
_MIN_CHANGE_IN_ERRORS = 0.2
_MIN_AUTOCORRELATION = 0.03
_MIN_F_STATISTIC = 10


@dataclass(frozen=True)
class InstrumentFit:
    """The error of `transition` is about `scores.T @ influences`."""

    lag: int
    coefficients: np.ndarray
    """(d, d + 1): A − I, then the intercept."""
    residuals: np.ndarray
    scores: np.ndarray
    """The clipped residuals, over the fraction of each series' steps that `is_active`."""
    is_active: np.ndarray
    """Whether an increment is observed and not clipped."""
    influences: np.ndarray
    inverse_moment: np.ndarray
    weights: np.ndarray

    @property
    def transition(self) -> np.ndarray:
        return self.coefficients[:, :-1] + np.eye(len(self.coefficients))


def fit_instrument(
    regression: Regression,
    lag: int,
    volatility: Volatility | None = None,
    limits: np.ndarray | float = np.inf,
    start: np.ndarray | None = None,
) -> InstrumentFit:
    """Solve Σ clip(residual) × weight × (the state `lag` rows earlier) = 0 for every series."""
    row_count, is_observed = len(regression.states), regression.is_observed
    weights, instruments = np.zeros(row_count), np.zeros_like(regression.states)
    weights[lag:] = 1 / volatility.variances[: row_count - lag] if volatility else 1
    weights *= is_observed.any(axis=1)
    instruments[lag:] = regression.states[: row_count - lag] * weights[lag:, None]
    try:
        inverse_moment = np.linalg.inv(regression.regressors.T @ instruments)
    except np.linalg.LinAlgError:
        raise InputError("the drift cannot be estimated: some series are collinear") from None
    influences = instruments @ inverse_moment
    del instruments
    influence_norms = np.linalg.norm(influences, axis=0)
    coefficients = regression.increments.T @ influences if start is None else start
    previous_change = np.inf
    for _ in range(_MAX_ITERATIONS):
        residuals = regression.increments - regression.regressors @ coefficients.T
        residuals *= is_observed
        scores = np.clip(residuals, -limits, limits)
        is_active = is_observed & (scores == residuals)
        fractions = np.maximum(weights @ is_active / weights.sum(), 1 / row_count)
        update = scores.T @ influences * np.minimum(1 / fractions, _MAX_STEP_SIZE)[:, None]
        errors = np.outer(np.sqrt(np.mean(scores**2, axis=0)) / fractions, influence_norms)
        change = np.sqrt(np.mean((update / errors) ** 2))
        if not _TOLERANCE_IN_ERRORS < change < 2 * previous_change:
            break
        coefficients, previous_change = coefficients + update, min(change, previous_change)
    scores /= fractions
    return InstrumentFit(
        lag,
        coefficients,
        residuals,
        scores,
        is_active,
        influences[:, :-1],
        inverse_moment[:-1, :-1],
        weights,
    )


@dataclass(frozen=True)
class LagSelection:
    fit: InstrumentFit
    grouping_fit: InstrumentFit
    """`fit`, unless its lag is so long that it costs the groups more precision than it gains."""
    is_sufficient: bool
    """False if the scores are still correlated beyond the lag."""
    bandwidth: int


def select_lag(
    regression: Regression, volatility: Volatility, limits: np.ndarray | float, start: np.ndarray
) -> LagSelection:
    """Raise the lag until the next one changes nothing, or is too weak an instrument."""
    fit = grouping_fit = fit_instrument(regression, 0, volatility, limits, start)
    whitened = _whiten(regression.states[:, :-1] / np.sqrt(volatility.variances)[:, None])
    while fit.lag < _MAX_LAG and _is_strong_instrument(whitened, fit.lag + 1):
        candidate = fit_instrument(regression, fit.lag + 1, volatility, limits, fit.coefficients)
        if not _is_different(fit, candidate):
            return LagSelection(fit, grouping_fit, True, fit.lag)
        fit = candidate
        if fit.lag <= _MAX_GROUPING_LAG:
            grouping_fit = fit
    bandwidth = fit.lag
    while bandwidth <= _MAX_LAG and _is_autocorrelated(fit.scores, bandwidth + 1):
        bandwidth += 1
    return LagSelection(fit, grouping_fit, bandwidth == fit.lag, bandwidth)


def _whiten(states: np.ndarray) -> np.ndarray:
    states = states - states.mean(axis=0)
    variances, vectors = np.linalg.eigh(states.T @ states)
    return states @ (vectors / np.sqrt(np.maximum(variances, 1e-14 * variances[-1])))


def _is_strong_instrument(whitened: np.ndarray, lag: int) -> bool:
    """Whether every canonical correlation at `lag` explains more than d noise regressors would."""
    row_count, d = whitened.shape
    correlations = np.linalg.svdvals(whitened[lag:].T @ whitened[:-lag])
    return bool(row_count * correlations[-1] ** 2 >= d + _MIN_F_STATISTIC)


def _is_different(fit: InstrumentFit, candidate: InstrumentFit) -> bool:
    """Hausman's test on the diagonal, with a lower bound on the size of the difference."""
    differences = np.diag(fit.coefficients - candidate.coefficients)
    terms = fit.scores * fit.influences
    errors = np.sqrt(_compute_sum_variances(terms, fit.lag))
    if np.sqrt(np.mean((differences / errors) ** 2)) < _MIN_CHANGE_IN_ERRORS:
        return False
    terms -= candidate.scores * candidate.influences
    return _is_significant(differences, terms, candidate.lag)


def _is_autocorrelated(scores: np.ndarray, lag: int) -> bool:
    terms, (row_count, d) = scores[lag:] * scores[:-lag], scores.shape
    correlations = terms.sum(axis=0) / np.sum(scores**2, axis=0)
    # Fitting d coefficients alone correlates the residuals by up to d / n.
    minimum = max(_MIN_AUTOCORRELATION, 1.5 * d / row_count)
    if np.mean(correlations**2) < minimum**2 + 1 / row_count:
        return False
    return _is_significant(terms.sum(axis=0), terms - terms.mean(axis=0), lag - 1)


def _is_significant(sums: np.ndarray, terms: np.ndarray, bandwidth: int) -> bool:
    """Test the (d,) `sums`, whose errors are the column sums of `terms`, by mean and by square."""
    deviations, d = np.sqrt(_compute_sum_variances(terms, bandwidth)), len(sums)
    z_scores = sums / deviations
    total_variance = _compute_sum_variances((terms @ (1 / deviations))[:, None], bandwidth)[0]
    mean_statistic = abs(z_scores.sum()) / np.sqrt(total_variance)
    square_statistic = (z_scores @ z_scores - d) / (1.5 * np.sqrt(2 * d))
    return bool(max(mean_statistic, square_statistic) >= _MIN_LAG_STATISTIC)


def _compute_sum_variances(terms: np.ndarray, bandwidth: int) -> np.ndarray:
    return sum_lagged_products(
        lambda late, early: np.einsum("ti,ti->i", terms[late], terms[early]), bandwidth
    )
