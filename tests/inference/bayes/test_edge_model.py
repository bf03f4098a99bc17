"""Decorrelated estimates of the drift's entries, and the edge model fitted to them."""

import numpy as np
import pytest
from scipy.stats import norm

from sbou_dist.inference.bayes.decorrelation import (
    DecorrelatedEstimates,
    build_drift_likelihood,
    decorrelate_entries,
)
from sbou_dist.inference.bayes.edge_model import fit_edges, to_probability
from sbou_dist.kernels.spike_slab import update_slab
from tests.studies.sbou.replications import simulate_replication


@pytest.mark.parametrize(
    "parameters", [{"T": 274}, {"T": 2192}, {"T": 548, "noise_correlation": 0.7}]
)
def test_decorrelated_errors_match_reported_variances(parameters):
    truth, moments = simulate_replication(0, d=60, k=3, theta=0.7, **parameters)
    likelihood = build_drift_likelihood(moments)
    estimates = decorrelate_entries(likelihood)
    drift = truth.drift[np.ix_(likelihood.order, likelihood.order)]
    errors = (estimates.values + estimates.excess - drift) / np.sqrt(estimates.variances)
    # With 3,540 entries, the standard error of the variance is 2.4%.
    assert errors[~np.eye(60, dtype=bool)].var() == pytest.approx(1, abs=0.1)


def test_decorrelation_removes_common_noise():
    _, moments = simulate_replication(0, d=60, k=3, T=548, noise_correlation=0.7)
    likelihood = build_drift_likelihood(moments)
    variances = decorrelate_entries(likelihood).variances
    assert variances.mean() < 0.35 * np.diag(likelihood.inverse_gram).mean()


@pytest.mark.parametrize("p_positive", [0.0, 0.3, 1.0])
def test_slab_ratios_and_means_match_quadrature(p_positive):
    values, grid = np.linspace(-3, 3, 13), np.linspace(-8, 8, 4001)
    ones, ratios, means = np.ones(13), np.empty(13), np.empty(13)
    update_slab(values, 0.49 * ones, ones, ones, np.array([1.5, 0.4, p_positive]), ratios, means)
    slab_density = p_positive * norm.pdf(grid, 1.5, 0.4) + (1 - p_positive) * norm.pdf(
        grid, -1.5, 0.4
    )
    joint = norm.pdf(values[:, None], grid, 0.7) * slab_density
    np.testing.assert_allclose(ratios, np.trapezoid(joint, grid) / norm.pdf(values, 0, 0.7))
    np.testing.assert_allclose(means, joint @ grid / joint.sum(1), atol=1e-9)


def draw_estimates(theta, p_positive):
    rng, d = np.random.default_rng(0), len(theta)
    edge_mask = (rng.random((d, d)) < 0.2 * np.outer(theta, theta)) & ~np.eye(d, dtype=bool)
    signs = np.where(rng.random((d, d)) < p_positive, 1, -1)
    values = 4.0 * edge_mask * signs + rng.standard_normal((d, d))
    return edge_mask, DecorrelatedEstimates(values, np.ones((d, d)), np.zeros((d, d)))


@pytest.mark.parametrize("p_positive", [0.0, 0.5, 1.0])
def test_fit_edges_recovers_signed_edges_and_constant_theta(p_positive):
    edge_mask, estimates = draw_estimates(np.ones(100), p_positive)
    edges = fit_edges(estimates)
    posterior = to_probability(edges.compute_prior_odds() * edges.ratios)
    assert posterior.mean() == pytest.approx(edge_mask.mean(), abs=0.01)
    assert np.mean((posterior > 0.5) == edge_mask) > 0.96
    assert edges.log_theta.std() < 0.06


def test_fit_edges_recovers_heterogeneous_theta():
    theta = np.linspace(0.3, 1.7, 100)
    edges = fit_edges(draw_estimates(theta, 1.0)[1])
    assert np.corrcoef(np.exp(edges.log_theta), theta)[0, 1] > 0.85
