"""Performance measures of one cell, after Morris, White and Crowther (2019).

Each statistic returns its estimate and one *deviation* for each replication: that replication's
contribution to the estimate's error, scaled so that the squares sum to the Monte Carlo variance.
Deviations are linear like the estimates, so the standard error of an average or a difference of
paired cells is the norm of the same average or difference of their deviations.

Arrays have one row for each cell and one column for each replication; NaN means no result.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from statistics import NormalDist

import numpy as np
lazy from scipy.special import stdtrit

from sbou_dist.errors import InputError
from sbou_dist.messages import format_option


@dataclass(frozen=True)
class Sample:
    """The results of a block of cells. All arrays are NaN at the same indices."""

    values: np.ndarray
    level: float
    truth: np.ndarray | None = None
    se: np.ndarray | None = None
    lower: np.ndarray | None = None
    upper: np.ndarray | None = None
    df: np.ndarray | None = None
    null_value: np.ndarray | None = None
    baseline: np.ndarray | None = None

    @cached_property
    def valid_mask(self) -> np.ndarray:
        return ~np.isnan(self.values)

    @cached_property
    def n(self) -> np.ndarray:
        return self.valid_mask.sum(axis=1, keepdims=True)

    @cached_property
    def sorted_values(self) -> np.ndarray:
        return np.sort(self.values, axis=1)

    def compute_interval(self) -> tuple[np.ndarray, np.ndarray]:
        if self.lower is not None and self.upper is not None:
            return self.lower, self.upper
        assert self.se is not None
        p = (1 + self.level) / 2
        if self.df is None:
            half_width = NormalDist().inv_cdf(p) * self.se
        else:
            # The t quantile is slow, and degrees of freedom often take few values.
            distinct_df, inverse = np.unique(self.df, return_inverse=True)
            half_width = stdtrit(distinct_df, p)[inverse] * self.se
        return self.values - half_width, self.values + half_width

    def compute_coverage_mask(self, value: np.ndarray | None = None) -> np.ndarray:
        """Flag the intervals that contain `value`, by default the truth."""
        lower, upper = self.compute_interval()
        value = self.truth if value is None else value
        return (lower <= value) & (value <= upper)


StatisticResult = tuple[np.ndarray, np.ndarray]
"""Estimates (cells, 1) and deviations (cells, replications), which are 0 without a result."""


def _average_terms(terms: np.ndarray, sample: Sample) -> StatisticResult:
    deviations = np.where(sample.valid_mask, terms, 0.0)
    estimate = deviations.sum(axis=1, keepdims=True) / sample.n
    np.subtract(deviations, estimate, out=deviations, where=sample.valid_mask)
    deviations /= np.sqrt(sample.n * (sample.n - 1.0))
    return estimate, deviations


def _compute_root_mean(squares: np.ndarray, sample: Sample) -> StatisticResult:
    """Return the square root of the mean of `squares`, with delta-method deviations."""
    mean, deviations = _average_terms(squares, sample)
    root = np.sqrt(mean)
    return root, deviations / np.where(root > 0, 2 * root, 1)


def _rescale_deviations(deviations: np.ndarray, mcse: np.ndarray) -> np.ndarray:
    """Scale `deviations` to the norm `mcse`, which keeps their correlation with other cells."""
    norm = np.linalg.norm(deviations, axis=1, keepdims=True)
    return deviations * (mcse / np.where(norm > 0, norm, 1))


def _compute_mean(sample: Sample) -> StatisticResult:
    return _average_terms(sample.values, sample)


def _compute_sd(sample: Sample) -> StatisticResult:
    # The standard error sd / √(2(n − 1)) assumes normal results; this one accounts for kurtosis.
    squares = (sample.values - _compute_mean(sample)[0]) ** 2 * (sample.n / (sample.n - 1))
    return _compute_root_mean(squares, sample)


def _interpolate_quantile(sample: Sample, p: float | np.ndarray) -> np.ndarray:
    rank = p * np.maximum(sample.n - 1, 0)
    lower = np.take_along_axis(sample.sorted_values, np.floor(rank).astype(int), axis=1)
    upper = np.take_along_axis(sample.sorted_values, np.ceil(rank).astype(int), axis=1)
    return np.where(upper == lower, lower, lower + (rank % 1) * (upper - lower))


def _compute_quantile(p: float, sample: Sample) -> StatisticResult:
    """Estimate the `p` quantile. Its error is √(p(1 − p)/n) times the quantile function's slope."""
    estimate = _interpolate_quantile(sample, p)
    binomial_se = np.sqrt(p * (1 - p) / np.maximum(sample.n, 1))
    p_min, p_max = np.maximum(p - 1.96 * binomial_se, 0), np.minimum(p + 1.96 * binomial_se, 1)
    width = _interpolate_quantile(sample, p_max) - _interpolate_quantile(sample, p_min)
    slope = width / (p_max - p_min)
    signs = _average_terms(1.0 * (sample.values > estimate) - (sample.values < estimate), sample)[1]
    return estimate, _rescale_deviations(signs, binomial_se * slope)


def _compute_bias(sample: Sample) -> StatisticResult:
    return _average_terms(sample.values - sample.truth, sample)


def _compute_relative_bias(sample: Sample) -> StatisticResult:
    truth = np.where(sample.truth == 0, np.nan, np.asarray(sample.truth))
    return _average_terms((sample.values - truth) / truth, sample)


def _compute_mse(sample: Sample) -> StatisticResult:
    return _average_terms((sample.values - sample.truth) ** 2, sample)


def _compute_rmse(sample: Sample) -> StatisticResult:
    return _compute_root_mean((sample.values - sample.truth) ** 2, sample)


def _compute_model_se(sample: Sample) -> StatisticResult:
    assert sample.se is not None
    return _compute_root_mean(sample.se**2, sample)


def _compute_relative_precision(sample: Sample) -> StatisticResult:
    """Estimate 100 (Var(baseline) / Var(values) − 1), with its normal-theory standard error."""
    assert sample.baseline is not None
    sides = sample, replace(sample, values=sample.baseline)
    (sd, deviations), (baseline_sd, baseline_deviations) = map(_compute_sd, sides)
    x, y = (_compute_mean(side)[1] for side in sides)
    squared_correlation = np.vecdot(x, y) ** 2 / (np.vecdot(x, x) * np.vecdot(y, y))
    ratio = (baseline_sd / sd) ** 2
    mcse = 200 * ratio * np.sqrt(np.maximum(1 - squared_correlation[:, None], 0) / (sample.n - 1))
    log_deviations = baseline_deviations / baseline_sd - deviations / sd
    return 100 * (ratio - 1), _rescale_deviations(log_deviations, mcse)


def _compute_relative_se_error(sample: Sample) -> StatisticResult:
    """Estimate 100 (model SE / empirical SE − 1), with its normal-theory standard error."""
    (model_se, se_deviations), (sd, sd_deviations) = _compute_model_se(sample), _compute_sd(sample)
    ratio, log_deviations = model_se / sd, se_deviations / model_se
    log_variance = np.vecdot(log_deviations, log_deviations)[:, None] + 1 / (2 * (sample.n - 1))
    mcse = 100 * ratio * np.sqrt(log_variance)
    return 100 * (ratio - 1), _rescale_deviations(log_deviations - sd_deviations / sd, mcse)


def _compute_rate(events: np.ndarray, sample: Sample) -> StatisticResult:
    """Estimate the proportion of `events`, with the binomial standard error √(p(1 − p)/n)."""
    estimate, deviations = _average_terms(events, sample)
    return estimate, deviations * np.sqrt((sample.n - 1) / sample.n)


def _compute_coverage(sample: Sample) -> StatisticResult:
    return _compute_rate(sample.compute_coverage_mask(), sample)


def _compute_bias_eliminated_coverage(sample: Sample) -> StatisticResult:
    return _compute_rate(sample.compute_coverage_mask(_compute_mean(sample)[0]), sample)


def _compute_rejection(sample: Sample) -> StatisticResult:
    if sample.null_value is not None:
        return _compute_rate(~sample.compute_coverage_mask(sample.null_value), sample)
    if ((sample.values < 0) | (sample.values > 1)).any():
        se, lower, upper, null = map(format_option, ("se", "lower", "upper", "null_value"))
        raise InputError(
            "a test without an interval reads the metric as a p-value, but it has values outside "
            f"0 to 1: to test an estimate, pass {se} (or {lower} and {upper}) and {null}"
        )
    return _compute_rate(sample.values <= round(1 - sample.level, 12), sample)


@dataclass(frozen=True)
class Statistic:
    name: str
    title: str
    compute_result: Callable[[Sample], StatisticResult]
    required_inputs: tuple[str, ...] = ()
    """Any of "truth", "se", "interval", "baseline" and "test" (a p-value, or an interval)."""
    unit: str = "metric"
    """One of "metric" (the unit of the metric), "proportion", "percent", "ratio" and "squared"."""
    best: str | None = None
    """The criterion for a table's best entry: "max", "min", "zero" or "level", if there is one."""


STATISTICS = {
    statistic.name: statistic
    for statistic in (
        Statistic("mean", "mean", _compute_mean),
        Statistic("sd", "standard deviation", _compute_sd, best="min"),
        Statistic("median", "median", partial(_compute_quantile, 0.5)),
        Statistic("bias", "bias", _compute_bias, ("truth",), best="zero"),
        Statistic(
            "relative_bias", "relative bias", _compute_relative_bias, ("truth",), "ratio", "zero"
        ),
        Statistic("mse", "mean squared error", _compute_mse, ("truth",), "squared", "min"),
        Statistic("rmse", "RMSE", _compute_rmse, ("truth",), best="min"),
        Statistic(
            "relative_precision",
            "relative gain in precision",
            _compute_relative_precision,
            ("baseline",),
            "percent",
            "max",
        ),
        Statistic("model_se", "model standard error", _compute_model_se, ("se",)),
        Statistic(
            "relative_se_error",
            "relative error in the model standard error",
            _compute_relative_se_error,
            ("se",),
            "percent",
            "zero",
        ),
        Statistic(
            "coverage", "coverage", _compute_coverage, ("interval", "truth"), "proportion", "level"
        ),
        Statistic(
            "bias_eliminated_coverage",
            "bias-eliminated coverage",
            _compute_bias_eliminated_coverage,
            ("interval",),
            "proportion",
            "level",
        ),
        Statistic("power", "power", _compute_rejection, ("test",), "proportion"),
        Statistic("rejection", "rejection rate", _compute_rejection, ("test",), "proportion"),
    )
}


def resolve_statistic(name: str) -> Statistic:
    if name in STATISTICS:
        return STATISTICS[name]
    # Two digits are required, because q5 could mean 5% or 0.5.
    if re.fullmatch(r"q\d\d(\.\d+)?", name) and (percent := float(name[1:])) > 0:
        return Statistic(name, f"{percent:g}% quantile", partial(_compute_quantile, percent / 100))
    raise InputError(
        f"{format_option('statistic')} must be one of {', '.join(STATISTICS)}, "
        f"or a percentile such as q05 or q97.5; got {name!r}"
    )
