import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize
from sklearn.decomposition import FactorAnalysis
from sklearn.metrics import adjusted_rand_score

from sbou_dist.inference.filters import JumpFilter
from sbou_dist.inference.innovations.clustering import cluster_innovations, cluster_scores
from sbou_dist.inference.innovations.correlation import (
    compute_pairwise_correlation,
    compute_pairwise_covariance,
)
from sbou_dist.inference.innovations.factor_models import (
    compute_bifactor_likelihood,
    fit_single_factor,
)
from sbou_dist.inference.innovations.testing import run_factor_test
from sbou_dist.inference.moments import moments_of
from tests.panel.panels import draw_block_noise


def test_pairwise_moments_match_pandas():
    values, _ = draw_block_noise([3, 3], 2000)
    np.testing.assert_allclose(compute_pairwise_covariance(values), np.cov(values.T))
    np.testing.assert_allclose(compute_pairwise_correlation(values), np.corrcoef(values.T))
    values[np.random.default_rng(0).random(values.shape) < 0.3] = np.nan
    values[:1000, 0] = values[1000:, 1] = np.nan
    # pandas centres each pair on its shared rows, which differs by O(1/n).
    frame = pd.DataFrame(values)
    np.testing.assert_allclose(compute_pairwise_covariance(values), frame.cov(), atol=0.02)
    np.testing.assert_allclose(
        compute_pairwise_correlation(values), frame.corr().fillna(0), atol=0.01
    )


def test_single_factor_matches_scikit_learn():
    values, _ = draw_block_noise([8], 1000, specific=0)
    values = (values - values.mean(axis=0)) / values.std(axis=0)
    loadings, uniquenesses = fit_single_factor(values, np.ones_like(values))
    expected = FactorAnalysis(1, tol=1e-8, svd_method="lapack").fit(values)
    np.testing.assert_allclose(np.abs(loadings), np.abs(expected.components_[0]), atol=1e-3)
    np.testing.assert_allclose(uniquenesses, expected.noise_variance_, atol=1e-3)


def test_bifactor_likelihood_matches_direct_optimization():
    values, labels = draw_block_noise([4, 4, 4], 1000)
    correlation, is_same_group = np.corrcoef(values.T), labels[:, None] == labels

    def compute_loss(parameters):
        common, specific, deviations = parameters.reshape(3, -1)
        covariance = np.outer(common, common) + is_same_group * np.outer(specific, specific)
        covariance += np.diag(deviations**2)
        return np.linalg.slogdet(covariance)[1] + np.trace(np.linalg.solve(covariance, correlation))

    expected = -minimize(compute_loss, np.full(36, 0.5)).fun
    assert compute_bifactor_likelihood(correlation, labels) == pytest.approx(expected, abs=0.002)


@pytest.mark.parametrize(
    ("sizes", "row_count"), [([8, 8, 8], 600), ([30, 10, 5, 3], 1500), ([220] * 3, 150)]
)
def test_groups_are_recovered_under_common_factor(sizes, row_count):
    values, truth = draw_block_noise(sizes, row_count)
    labels = cluster_scores(values.astype(np.float32), len(sizes), np.random.default_rng(0))
    assert adjusted_rand_score(truth, labels) > 0.95


def test_series_are_not_grouped_by_when_they_were_observed():
    values, truth = draw_block_noise([12, 12], 3000, common=1.5)
    values[:1500, 0::3] = values[1500:, 1::3] = np.nan
    assert adjusted_rand_score(truth, cluster_scores(values, 2, np.random.default_rng(0))) == 1


@pytest.mark.parametrize("seed", range(10))
def test_any_k_gives_that_many_groups(seed):
    rng = np.random.default_rng(seed)
    d = rng.integers(4, 12)
    values = rng.integers(3, size=(30, d)) * np.where(rng.random((30, d)) < 0.3, np.nan, 1)
    k = int(rng.integers(1, d + 1))
    assert set(cluster_scores(values, k, rng)) == set(range(k))


def test_moments_give_groups_of_noise():
    noise, truth = draw_block_noise([5, 5, 5], 1000)
    moments = moments_of(noise.cumsum(axis=0)[:-1], noise[1:], np.ones(999), JumpFilter(15))
    assert (
        adjusted_rand_score(truth, cluster_innovations(moments, 3, np.random.default_rng(0))) == 1
    )


@pytest.mark.parametrize("common", [0, 1])
def test_factor_test_holds_its_level_and_detects_groups(common):
    def count_rejections(specific, count):
        samples = (draw_block_noise([6, 6], 200, common, specific, seed) for seed in range(count))
        rng = np.random.default_rng(0)
        return sum(run_factor_test(values, 3, rng).p_value <= 0.05 for values, _ in samples)

    assert count_rejections(0, 40) <= 5  # exceeded with probability 0.014 at a level of 5%
    assert count_rejections(0.8, 4) == 4
