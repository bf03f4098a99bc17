from dataclasses import replace

import numpy as np
import pytest

from benchmarks.drift_scenarios import SCENARIOS, Scenario, simulate_panel
from sbou_dist.inference.robust.continuum import is_continuum
from sbou_dist.inference.robust.covariance import KroneckerCovariance
from sbou_dist.inference.robust.estimation import build_moments, estimate_robust_drift
from sbou_dist.inference.robust.verdict import decide_groups, screen_edges
from sbou_dist.inference.scores import compute_adjusted_rand_index


def fit_scenario(scenario, structure, rng):
    sample = simulate_panel(scenario, structure, rng)
    estimate = estimate_robust_drift(sample.values, np.arange(len(sample.values)))
    return sample, estimate, decide_groups(estimate.moments, None, rng)


@pytest.mark.parametrize("name", ["noise 0.3", "common volatility", "factor", "decay 2"])
def test_groups_are_recovered(name):
    rng = np.random.default_rng(0)
    sample, estimate, (fit, p_value) = fit_scenario(SCENARIOS[name], "groups", rng)
    assert p_value <= 0.05
    assert compute_adjusted_rand_index(sample.labels, fit.labels) > 0.7
    assert not is_continuum(estimate.moments, fit.labels, rng)


@pytest.mark.parametrize("name", ["factor", "signed factor"])
def test_latent_factor_gives_no_edges_or_groups(name):
    _, estimate, (fit, _) = fit_scenario(SCENARIOS[name], "diagonal", np.random.default_rng(0))
    assert estimate.adjustments.factor_count == 1
    assert np.count_nonzero(screen_edges(estimate, fit.edge_probability) > 0.5) <= 1
    assert fit.k == 1


def test_strong_edge_is_reported_beside_a_factor():
    scenario = replace(SCENARIOS["factor"], row_count=4000)
    values = simulate_panel(scenario, "diagonal", np.random.default_rng(0)).values
    pull = np.convolve(values[:, 1] - values[:, 2], 0.05 * 0.95 ** np.arange(200))
    values[1:, 0] += pull[:3999]
    estimate = estimate_robust_drift(values, np.arange(4000))
    fit, _ = decide_groups(estimate.moments, 1, np.random.default_rng(0))
    assert (screen_edges(estimate, fit.edge_probability)[0, 1:3] > 0.5).all()


def test_independent_series_of_unequal_speed_have_no_groups():
    scenario, generators = Scenario(1000, 12, (1e-5, 0.7)), np.random.default_rng(0).spawn(20)
    assert sum(fit_scenario(scenario, "diagonal", g)[2].p_value <= 0.05 for g in generators) <= 2


def test_k_exceeds_one_exactly_if_the_test_rejects():
    rng, labels, outcomes = np.random.default_rng(0), np.arange(16) % 2, set()
    covariance = KroneckerCovariance(np.eye(16), np.eye(16))
    for strength in np.linspace(0, 3, 25):
        edges = rng.random((16, 16)) < np.where(labels[:, None] == labels, 0.6, 0.1)
        network = rng.standard_normal((16, 16)) - strength * edges
        fit, p_value = decide_groups(build_moments(network, covariance, 1000), None, rng)
        outcomes.add((fit.k > 1, p_value <= 0.05))
    assert outcomes == {(False, False), (True, True)}


def test_mutual_edges_are_no_evidence_of_groups():
    rng, covariance = np.random.default_rng(0), KroneckerCovariance(np.eye(24), np.eye(24))
    rejection_count = 0
    for _ in range(12):
        edges = np.triu(rng.random((24, 24)) < 0.2, 1)
        network = rng.standard_normal((24, 24)) - 4 * (edges | edges.T)
        rejection_count += (
            decide_groups(build_moments(network, covariance, 1000), None, rng)[0].k > 1
        )
    assert rejection_count <= 2


def test_random_walks_have_almost_no_edges():
    edge_count = 0
    for rng in np.random.default_rng(0).spawn(8):
        _, estimate, (fit, _) = fit_scenario(Scenario(1000, 12, 1e-6), "diagonal", rng)
        edge_count += np.count_nonzero(screen_edges(estimate, fit.edge_probability) > 0.5)
    assert edge_count <= 0.02 * 8 * 12 * 11
