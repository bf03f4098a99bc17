"""The innovations of a panel: the part of each observation that its past does not predict."""

import numpy as np
from scipy.special import ndtri
from scipy.stats import rankdata

_MAX_COEFFICIENT = 1 - 1e-9
_MAX_REGRESSORS = 1000
_MIN_ROWS_PER_REGRESSOR = 2
_RIDGE_PENALTIES = np.logspace(-5, 4, 19)
_WINSORIZED_QUANTILES = (0.005, 0.995)


def fit_autoregression(series: np.ndarray, times: np.ndarray) -> float:
    """Return the AR(1) coefficient per unit of `times`, from the intervals of typical length."""
    is_observed = ~np.isnan(series)
    series, intervals = series[is_observed], np.diff(times[is_observed])
    is_typical = intervals <= 1.5 * np.quantile(intervals, 0.5, method="lower")
    previous, following = series[:-1][is_typical], series[1:][is_typical]
    previous = previous - previous.mean()
    slope = previous @ following / (previous @ previous or 1)
    slope, interval = (
        np.clip(slope, -_MAX_COEFFICIENT, _MAX_COEFFICIENT),
        intervals[is_typical].mean(),
    )
    if slope < 0:
        return float(slope) if interval < 1.5 else 0.0
    return float(slope ** (1 / interval))


def raise_coefficient(coefficient: float | np.ndarray, intervals: np.ndarray) -> np.ndarray:
    """Return the AR(1) coefficient over `intervals`. A negative one alternates with each unit."""
    signs = np.where(np.less(coefficient, 0) & (np.round(intervals) % 2 == 1), -1, 1)
    return signs * np.abs(coefficient) ** intervals


def compute_own_residuals(values: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Return the residuals (n, d) of each series' own AR(1), with `times` in nominal steps.

    Every observation but a series' first has one, from the previous observation however distant.
    It is scaled to the variance of one step, which is exact for an Ornstein-Uhlenbeck process.
    """
    residuals = np.full(values.shape, np.nan, order="F")
    for series, column in zip(values.T, residuals.T, strict=True):
        rows, coefficient = np.flatnonzero(~np.isnan(series)), fit_autoregression(series, times)
        factors = raise_coefficient(coefficient, np.diff(times[rows]))
        deviations = np.sqrt((1 - factors**2) / (1 - coefficient**2))
        errors = (series[rows[1:]] - factors * series[rows[:-1]]) / deviations
        intercept_weights = (1 - factors) / deviations
        intercept = intercept_weights @ errors / (intercept_weights @ intercept_weights)
        column[rows[1:]] = errors - intercept * intercept_weights
    return residuals


def remove_cross_effects(residuals: np.ndarray, values: np.ndarray) -> float:
    """Subtract from `residuals`, in place, their ridge regression on the previous row of `values`.

    Generalized cross-validation selects the penalty, so that nothing is removed from series that
    do not predict each other. Return the fraction of the degrees of freedom that remains.
    """
    row_count, d = len(values) - 1, values.shape[1]
    if d > min(_MAX_REGRESSORS, row_count / _MIN_ROWS_PER_REGRESSOR):
        return 1.0
    states = (values[:-1] - np.nanmean(values, axis=0)) / np.nanstd(values, axis=0)
    states = np.nan_to_num(states, copy=False)
    targets = residuals[1:].clip(*np.nanquantile(residuals, _WINSORIZED_QUANTILES, axis=0))
    scales = np.maximum(np.nanstd(targets, axis=0), np.finfo(float).tiny)
    targets = np.nan_to_num((targets - np.nanmean(targets, axis=0)) / scales, copy=False)
    eigenvalues, vectors = np.linalg.eigh(states.T @ states)
    cross = vectors.T @ (states.T @ targets)
    inverses = 1 / (eigenvalues + row_count * _RIDGE_PENALTIES[:, None])
    leverages = eigenvalues * inverses
    explained = (2 - leverages) * inverses @ np.sum(cross**2, axis=1)
    errors = (np.sum(targets**2) - explained) / (row_count - leverages.sum(axis=1)) ** 2
    best = np.argmin(errors)
    residuals[1:] -= states @ (vectors * inverses[best] @ cross * scales)
    squares = (1 - leverages[best]) ** 2
    return (row_count - d + squares.sum()) ** 2 / (row_count - d + squares @ squares) / row_count


def compute_normal_scores(residuals: np.ndarray) -> np.ndarray:
    """Replace each column by the normal quantiles of its ranks, so that no jump dominates it."""
    scores = np.full(residuals.shape, np.nan, np.float32, order="F")
    for series, column in zip(residuals.T, scores.T, strict=True):
        is_observed = ~np.isnan(series)
        column[is_observed] = ndtri(rankdata(series[is_observed]) / (is_observed.sum() + 1))
    return scores
