"""The robust estimate of the drift, its standard errors, and moments for the group estimators."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sbou_dist.errors import InputError
from sbou_dist.inference.moments import Moments
from sbou_dist.inference.robust.continuous import convert_to_drift
from sbou_dist.inference.robust.covariance import KroneckerCovariance
from sbou_dist.inference.robust.instruments import fit_instrument, select_lag
from sbou_dist.inference.robust.regression import Regression, build_regression
from sbou_dist.inference.robust.volatility import estimate_volatility

# About the 1% critical value of the rate times the duration, for a random walk.
_MIN_REVERSION_COUNT = 20


@dataclass(frozen=True)
class Adjustments:
    """What `estimate_robust_drift` detected in the data.

    Attributes
    ----------
    lag : int
        The lag of the instrument, in rows. It is 0 if the noise is serially uncorrelated.
    grouping_lag : int
        The lag behind the groups and edges: `lag`, but at most 4.
    is_lag_sufficient : bool
        False if serial correlation remains at the longest usable lag.
    volatility_ratio : float
        The common volatility's 95th percentile over its 5th: 1 if the steps were not weighted.
    clipped_fraction : float
        The fraction of the increments whose residual was clipped.
    increment_count : int
        The number of increments used, over all series.
    factor_count : int
        The number of latent factors whose effect was removed from the drift.
    has_network : bool
        Whether the off-diagonal entries exceed what noise and factors could have produced.
    is_persistent : ndarray of bool
        The series that revert too slowly to be told from random walks.
    is_unresolved : ndarray of bool
        The series whose rates are not identified, because they revert within one step or
        nearly follow from the others.
    """

    lag: int
    grouping_lag: int
    is_lag_sufficient: bool
    volatility_ratio: float
    clipped_fraction: float
    increment_count: int
    factor_count: int
    has_network: bool
    is_persistent: np.ndarray
    is_unresolved: np.ndarray


@dataclass(frozen=True)
class RobustDrift:
    """The result of `estimate_robust_drift`.

    Attributes
    ----------
    drift, standard_errors : ndarray of shape (d, d)
        The continuous-time Q in the units of the data, corrected for first-order bias, and the
        standard errors of its entries.
    transition : ndarray of shape (d, d)
        The least-squares predictor of the state after the median step, for forecasts.
    adjustments : Adjustments
        What was detected in the data.
    moments : Moments
        Input for `fit_bayes` and `group_test`. Their drift has the zeros and signs of Q, with rows
        and columns scaled to equal standard errors, so that fast and slow series are comparable.
    """

    drift: np.ndarray
    standard_errors: np.ndarray
    transition: np.ndarray
    adjustments: Adjustments
    network: np.ndarray
    network_covariance: KroneckerCovariance
    block_errors: np.ndarray
    step_count: int

    @property
    def moments(self) -> Moments:
        return build_moments(self.network, self.network_covariance, self.step_count)

    def compute_moments(self, block_indices: Sequence[int] | np.ndarray) -> Moments:
        """Return `moments` for a subset of the time blocks, to first order."""
        fraction, ones = len(block_indices) / len(self.block_errors), np.ones(len(self.network))
        network = self.network + self.block_errors[block_indices].sum(axis=0) / fraction
        covariance = self.network_covariance.scale_entries(ones, ones / np.sqrt(fraction))
        return build_moments(network, covariance, round(fraction * self.step_count))


def build_moments(drift: np.ndarray, covariance: KroneckerCovariance, step_count: int) -> Moments:
    """Return the centred moments whose likelihood has the maximum `drift` and this `covariance`."""
    gram, zeros = np.linalg.inv(covariance.columns), np.zeros(len(drift))
    cross = -drift @ gram
    variation = max(step_count - len(drift) - 1, 1) * covariance.rows - cross @ drift.T
    return Moments(gram, cross, variation, zeros, zeros, step_count, 1.0, is_centred=True)


def estimate_robust_drift(
    values: np.ndarray,
    times: np.ndarray,
    *,
    clip_jumps: bool = True,
    removed_frequencies: Sequence[float] = (),
    information_fraction: float = 1.0,
    blocks: Sequence[np.ndarray] | None = None,
) -> RobustDrift:
    """Estimate the drift from a path that may depart from the model.

    The estimate allows for jumps, missing values, irregular or coarse times, time averaging,
    measurement noise, changing volatility and latent factors. See docs/drift-inference.md.

    Parameters
    ----------
    values : ndarray of shape (n + 1, d)
        The path, with NaN for a missing value.
    times : ndarray of shape (n + 1,)
        The ascending times of the rows.
    clip_jumps : bool, default True
        Whether to clip residuals at three local standard deviations.
    removed_frequencies : sequence of float, optional
        The frequencies, in cycles per time unit, of sinusoids that were regressed out of `values`.
        They add to the bias that is corrected.
    information_fraction : float, default 1
        The fraction of the low-frequency variance that an earlier smoothing has left.
    blocks : sequence of ndarray, optional
        The steps of each block for `compute_moments`. The default is one block.

    Returns
    -------
    RobustDrift

    Raises
    ------
    InputError
        If a series has at most 2d observed increments, or the series are collinear.
    """
    values, times = np.asarray(values, float), np.asarray(times, float)
    _check_path(values, times)
    regression = build_regression(values, times)
    pilot = fit_instrument(regression, 0)
    volatility, start = estimate_volatility(regression, pilot.residuals), pilot.coefficients
    transition = pilot.transition
    del pilot
    limits = volatility.compute_limits(regression.spacings) if clip_jumps else np.inf
    selection = select_lag(regression, volatility, limits, start)
    del limits

    fit, grouping_fit = selection.fit, selection.grouping_fit
    angles = 2 * np.pi * regression.nominal_step * np.asarray(removed_frequencies)
    settings = selection.bandwidth, angles, information_fraction
    result = grouping = convert_to_drift(regression, fit, *settings)
    if grouping_fit is not fit:
        grouping = convert_to_drift(regression, grouping_fit, *settings)

    rows = 1 / np.sqrt(np.diag(grouping.covariance.rows))
    columns = 1 / np.sqrt(np.diag(grouping.covariance.columns))
    standardisation = np.outer(rows, columns)
    # The samplers allow for the bias themselves. They keep the mean of the factors' term, which is
    # the part least distinguishable from a network, and which does not affect groups.
    network = grouping.uncorrected * standardisation
    network += np.mean(grouping.factors.term * standardisation)
    blocks = blocks or [np.arange(len(times) - 1)]
    sums = [grouping_fit.scores[block].T @ grouping_fit.influences[block] for block in blocks]
    block_errors = grouping.half_inverse @ (np.mean(sums, axis=0) - sums) @ grouping.half_inverse

    units = np.outer(regression.scales, 1 / regression.scales)
    increment_count = np.count_nonzero(regression.is_observed)
    low, high = np.quantile(volatility.variances, [0.05, 0.95])
    adjustments = Adjustments(
        lag=fit.lag,
        grouping_lag=grouping_fit.lag,
        is_lag_sufficient=selection.is_sufficient,
        volatility_ratio=float(np.sqrt(high / low)),
        clipped_fraction=float(1 - np.count_nonzero(fit.is_active) / increment_count),
        increment_count=int(increment_count),
        factor_count=grouping.factors.effects.shape[1],
        has_network=grouping.factors.has_network,
        is_persistent=_find_persistent_series(regression),
        is_unresolved=result.is_unresolved,
    )
    return RobustDrift(
        drift=result.drift * units / regression.nominal_step,
        standard_errors=np.sqrt(result.variances) * units / regression.nominal_step,
        transition=transition * units,
        adjustments=adjustments,
        network=network,
        network_covariance=grouping.covariance.scale_entries(rows, columns),
        block_errors=block_errors * standardisation,
        step_count=int(np.count_nonzero(regression.is_observed.any(axis=1))),
    )


def _find_persistent_series(regression: Regression) -> np.ndarray:
    """Sargan and Bhargava's statistic: the sum of squared increments over twice the variance."""
    squares = np.sum(regression.increments**2, axis=0, where=regression.is_observed)
    variances = np.var(regression.states[:, :-1], axis=0, where=regression.is_observed)
    return squares < 2 * variances * _MIN_REVERSION_COUNT


def _check_path(values: np.ndarray, times: np.ndarray) -> None:
    if values.ndim != 2 or values.shape[1] < 2 or times.shape != values.shape[:1]:
        raise InputError(
            "values must have the shape (rows, series) with at least 2 series, and times the shape "
            f"(rows,); got {values.shape} and {times.shape}"
        )
    if np.isinf(values).any() or not (np.diff(times) > 0).all():
        raise InputError("values must be finite or NaN, and times must be strictly ascending")
    increments, d = np.diff(values, axis=0), values.shape[1]
    counts = np.count_nonzero(~np.isnan(increments), axis=0)
    if counts.min() <= 2 * d:
        raise InputError(
            f"the drift of {d} series needs more than {2 * d} observed increments of each, and "
            f"series {counts.argmin()} has {counts.min()}"
        )
    if not (is_varying := (np.abs(increments) > 0).any(axis=0)).all():
        raise InputError(f"series {is_varying.argmin()} is constant")
