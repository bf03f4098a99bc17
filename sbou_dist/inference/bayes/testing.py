"""Permutation test of the null hypothesis of one block, with any θ and any edge weights.

Groups add an outlying eigenvalue to the matrix of residuals, each pair's posterior minus prior
probability of edges. Permuting the pairs gives the null distribution of that eigenvalue.
"""

from dataclasses import dataclass

import numpy as np
import scipy.linalg

from sbou_dist.inference.bayes.decorrelation import build_drift_likelihood, decorrelate_entries
from sbou_dist.inference.bayes.edge_model import fit_edges, to_probability
from sbou_dist.inference.moments import Moments
from sbou_dist.inference.sequential_test import run_sequential_test

MIN_SERIES = 6
SIGNIFICANCE_LEVEL = 0.05


@dataclass(frozen=True)
class GroupTest:
    """Result of `group_test`.

    Attributes
    ----------
    statistic : float
        The most outlying eigenvalue, in standard deviations of the others. It is near 2 under the
        null hypothesis.
    p_value : float
        Permutation p-value, at least 0.005.
    """

    statistic: float
    p_value: float


def group_test(moments: Moments, rng: np.random.Generator) -> GroupTest:
    """Test the null hypothesis that the series form a single group.

    Parameters
    ----------
    moments : Moments
        Sufficient statistics of a path of d series.
    rng : numpy.random.Generator
        Source of randomness for the permutations.

    Returns
    -------
    GroupTest
        The statistic and its p-value. For d < 6, where the test has no power, they are 0 and 1.

    Raises
    ------
    InputError
        If d ≥ 6 and there are at most 2d steps, or the Gram matrix or noise covariance is singular.
    """
    if moments.dimension < MIN_SERIES:
        return GroupTest(0.0, 1.0)
    edges = fit_edges(decorrelate_entries(build_drift_likelihood(moments)))
    odds = edges.compute_prior_odds()
    residual = to_probability(odds * edges.ratios) - to_probability(odds)
    scale = np.exp(edges.log_theta / 2)
    # Single precision halves the cost of each permutation, and only ranks matter.
    matrix = ((residual + residual.T) / np.outer(scale, scale)).astype(np.float32)
    statistic = _compute_statistic(matrix)

    upper_mask = ~np.tri(len(matrix), dtype=bool)
    values = matrix[upper_mask]

    def draw_null_statistic() -> float:
        permuted = np.zeros_like(matrix)
        permuted[upper_mask] = rng.permutation(values)
        return _compute_statistic(permuted + permuted.T)

    return GroupTest(statistic, run_sequential_test(statistic, draw_null_statistic)[0])


def _compute_statistic(matrix: np.ndarray) -> float:
    """Return the most outlying eigenvalue at either end, in standard deviations of the others."""
    # Without scaling and centring, a series of high degree would produce an outlying eigenvalue.
    norms = np.sqrt((matrix**2).sum(0))
    scale = 1 / np.sqrt(norms + norms.mean() / 4)
    matrix = matrix - matrix.mean(0)
    matrix = matrix - matrix.mean(1, keepdims=True)
    matrix *= np.outer(scale, scale)
    values = scipy.linalg.eigvalsh(matrix.T, overwrite_a=True, driver="ev").astype(float)
    # The errors of the estimates are slightly dependent. To first order that skews the spectrum,
    # and shifts both of its ends by its third central moment divided by its second.
    bulk = values[1:-1] - values[1:-1].mean()
    shift = np.sum(bulk**3) / np.sum(bulk**2)
    return float(max(values[-1] - shift, shift - values[0]) / bulk.std())
