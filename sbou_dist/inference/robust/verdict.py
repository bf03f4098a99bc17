"""One decision on groups, from which both the p-value and k follow.

The permutation test holds for any law of the edges, but misses some clear groups. The Bayes factor
is more powerful, but trusts the model. Groups need the support of both, or a large Bayes factor
that vanishes when the edges are permuted between the pairs of series.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp, ndtr

from sbou_dist.inference.bayes.decorrelation import build_drift_likelihood, decorrelate_entries
from sbou_dist.inference.bayes.fit import BayesFit, fit_bayes
from sbou_dist.inference.bayes.testing import SIGNIFICANCE_LEVEL, group_test
from sbou_dist.inference.moments import Moments
from sbou_dist.inference.robust.covariance import KroneckerCovariance
from sbou_dist.inference.robust.estimation import RobustDrift, build_moments
from sbou_dist.inference.sequential_test import MIN_P_VALUE

_MIN_P_VALUE_OF_ONE_GROUP = 0.1
_PERMUTED_FIT_COUNT, _MAX_NULL_BAYES_FACTOR = 5, 3.0


class GroupVerdict(NamedTuple):
    """Unless k was given, `fit.k` exceeds 1 exactly if `p_value` is at most 0.05."""

    fit: BayesFit
    p_value: float


def decide_groups(
    moments: Moments,
    k: int | None,
    rng: np.random.Generator,
    *,
    max_groups: int | None = None,
    searches: int = 1,
) -> GroupVerdict:
    """Test for groups and fit them. The parameters are those of `fit_bayes`."""
    fit = fit_bayes(moments, None, rng, max_groups=max_groups, searches=searches)
    p_value = _compute_p_value(moments, fit, rng)
    if k is not None:
        fit = fit_bayes(moments, k, rng, searches=searches)
    elif fit.k > 1 and p_value > SIGNIFICANCE_LEVEL:
        fit = replace(fit_bayes(moments, 1, rng), evidence=fit.evidence)
    return GroupVerdict(fit, p_value)


def screen_edges(
    estimate: RobustDrift, edge_probability: np.ndarray, has_groups: bool = False
) -> np.ndarray:
    """Return `edge_probability`, with 0 where it is untrustworthy and the entry is insignificant.

    It is untrustworthy between random walks, whose errors are not normal; without evidence of a
    network or of groups, where it reflects the prior; and if no lag gave a valid instrument.
    Significance is at a false discovery rate of 5%.
    """
    adjustments = estimate.adjustments
    is_trusted = ~np.outer(adjustments.is_persistent, adjustments.is_persistent)
    is_trusted &= adjustments.has_network or has_groups
    is_trusted &= adjustments.is_lag_sufficient
    np.fill_diagonal(is_trusted, True)
    p_values = 2 * ndtr(-np.abs(estimate.drift / estimate.standard_errors))
    ascending = np.sort(p_values[~is_trusted])
    limits = SIGNIFICANCE_LEVEL * np.arange(1, len(ascending) + 1) / max(len(ascending), 1)
    return edge_probability * (
        is_trusted | (p_values <= limits[ascending <= limits].max(initial=0))
    )


def _compute_p_value(moments: Moments, fit: BayesFit, rng: np.random.Generator) -> float:
    p_value = group_test(moments, rng).p_value
    if fit.k == 1:
        # A p-value stays valid when raised. With no larger k to compare, there is no reason to.
        is_compared = len(fit.evidence) > 1
        return min(max(p_value, is_compared * _MIN_P_VALUE_OF_ONE_GROUP), 1.0)
    # The inverse of a Bayes factor is a p-value by Markov's inequality, if the model holds.
    bayes_p_value = np.exp(-_average_log_factors([fit]))
    is_decisive = bayes_p_value <= SIGNIFICANCE_LEVEL < p_value
    if is_decisive and _is_bayes_factor_calibrated(moments, fit.k, rng):
        p_value = bayes_p_value
    return float(max(p_value, MIN_P_VALUE))


def _average_log_factors(fits: list[BayesFit]) -> float:
    """Return the logarithm of the mean Bayes factor, over `fits` and over their k above 1."""
    log_factors = [value for fit in fits for k, value in fit.evidence.items() if k > 1]
    return float(logsumexp(log_factors) - np.log(len(log_factors)))


def _is_bayes_factor_calibrated(moments: Moments, k: int, rng: np.random.Generator) -> bool:
    """Whether it stays near its null mean of 1 with the pairs permuted. Mutual edges inflate it."""
    entries = decorrelate_entries(build_drift_likelihood(moments))
    z_scores, d = entries.values / np.sqrt(entries.variances), moments.dimension
    rows, columns = np.triu_indices(d, 1)
    pairs = np.column_stack([z_scores[rows, columns], z_scores[columns, rows]])
    covariance, fits = KroneckerCovariance(np.eye(d), np.eye(d)), []
    for _ in range(_PERMUTED_FIT_COUNT):
        network = np.zeros((d, d))
        permuted_pairs = rng.permuted(rng.permutation(pairs), axis=1)
        network[rows, columns], network[columns, rows] = permuted_pairs.T
        permuted = build_moments(network, covariance, moments.steps)
        fits.append(fit_bayes(permuted, None, rng, max_groups=k))
    return bool(_average_log_factors(fits) < np.log(_MAX_NULL_BAYES_FACTOR))
