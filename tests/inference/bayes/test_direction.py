"""Directed groups: block matrices that are not symmetric."""

import numpy as np
import pytest

from sbou_dist.inference.bayes.fit import fit_bayes
from sbou_dist.inference.scores import accuracy
from tests.studies.sbou.replications import compute_outcomes, simulate_replication


def make_cycle(k):
    return np.roll(np.eye(k), 1, axis=1)


SENDERS_AND_RECEIVERS = np.array([[0.26, 0.5], [0.02, 0.26]])
CYCLE_OF_THREE = 0.26 * np.eye(3) + 0.5 * make_cycle(3) + 0.02 * make_cycle(3).T
CYCLE_OF_FOUR = 0.03 + 0.47 * make_cycle(4)
FEED_FORWARD = 0.03 + 0.47 * np.eye(3, k=1)


def build_parameters(connectivity):
    return {"d": 60, "theta": 0.8, "k": len(connectivity), "B": connectivity.tolist()}


@pytest.mark.parametrize(
    ("connectivity", "min_accuracy"),
    [(SENDERS_AND_RECEIVERS, 0.9), (CYCLE_OF_THREE, 0.85), (CYCLE_OF_FOUR, 0.97)],
)
@pytest.mark.parametrize("replication_count", [12, pytest.param(200, marks=pytest.mark.slow)])
def test_bayes_recovers_directed_groups(connectivity, min_accuracy, replication_count):
    parameters = build_parameters(connectivity)
    scores = compute_outcomes(range(replication_count), estimator="bayes", **parameters)
    assert scores["accuracy"].mean() >= min_accuracy
    assert scores["confidence"].mean() == pytest.approx(scores["accuracy"].mean(), abs=0.04)


@pytest.mark.parametrize("connectivity", [CYCLE_OF_FOUR, FEED_FORWARD])
def test_selection_finds_directed_groups_in_any_order_and_units(connectivity):
    truth, moments = simulate_replication(0, **build_parameters(connectivity))
    rng = np.random.default_rng(0)
    order, scales = rng.permutation(60), 10 ** rng.uniform(-6, 6, 60)
    expected = fit_bayes(moments, None, np.random.default_rng(0))
    assert (expected.k, expected.is_directed) == (len(connectivity), True)
    assert accuracy(truth.labels, expected.labels) > 0.95
    transformed = moments.select_series(order).scale_series(scales)
    actual = fit_bayes(transformed, None, np.random.default_rng(0))
    np.testing.assert_array_equal(actual.labels, expected.labels[order])


def test_edge_probabilities_follow_the_direction_of_the_blocks():
    truth, moments = simulate_replication(0, T=548, **build_parameters(CYCLE_OF_FOUR))
    probabilities = fit_bayes(moments, 4, np.random.default_rng(0)).edge_probability
    # Entry (i, j) is the edge from j to i.
    is_dense = CYCLE_OF_FOUR.T[truth.labels][:, truth.labels] > 0.1
    assert probabilities[is_dense].mean() == pytest.approx(0.5 * 0.64, abs=0.06)
    assert probabilities[is_dense.T].mean() == pytest.approx(0.03 * 0.64, abs=0.02)


@pytest.mark.parametrize("k", [1, 3])
def test_unequal_noise_levels_are_not_directed_groups(k):
    covariance = np.diag(np.tile([0.1, 0.3, 1.0, 3.0], 12)).tolist()
    for seed in range(3):
        truth, moments = simulate_replication(seed, d=48, k=k, noise_covariance=covariance)
        for given_k in (None, k):
            fit = fit_bayes(moments, given_k, np.random.default_rng(0))
            assert (fit.k, fit.is_directed) == (k, False)
            assert accuracy(truth.labels, fit.labels) > 0.9


def test_unequal_speeds_are_not_directed_groups():
    group_counts = []
    for seed in range(12):
        rng = np.random.default_rng(seed)
        adjacency = (rng.random((30, 30)) < 0.18) & ~np.eye(30, dtype=bool)
        speeds = np.exp(rng.uniform(np.log(0.1), np.log(10), (30, 1)))
        drift = speeds * (np.eye(30) - 0.1 * adjacency)
        _, moments = simulate_replication(seed, d=30, T=400, drift_matrix=drift.tolist())
        group_counts.append(fit_bayes(moments, None, rng).k)
    assert group_counts.count(1) >= 11
