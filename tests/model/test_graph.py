import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sbou_dist.model.graph import (
    BlockModel,
    compute_group_sizes,
    compute_theta_scale,
    normalise_network,
)
from sbou_dist.studies.sbou.truth import draw_truth
from tests.studies.sbou.replications import Streams, make_cell


def make_truth(seed=0, **parameters):
    return draw_truth(make_cell(**parameters), Streams(seed))


@settings(derandomize=True, deadline=None)
@given(st.integers(1, 500), st.lists(st.floats(0.01, 100), min_size=1, max_size=9))
def test_group_sizes_sum_to_d_and_are_within_one_of_quotas(d, proportions):
    sizes = compute_group_sizes(d, np.array(proportions))
    assert sizes.sum() == d
    assert np.abs(sizes - d * np.array(proportions) / sum(proportions)).max() < 1


def test_group_sizes_are_balanced_by_default_and_configurable():
    assert np.bincount(make_truth(d=50, k=3).labels).tolist() == [17, 17, 16]
    assert np.bincount(make_truth(d=60, k=3, imbalance=3).labels).tolist() == [30, 20, 10]
    assert np.bincount(make_truth(d=10, k=2, group_shares=[1, 4]).labels).tolist() == [2, 8]


def test_edge_frequencies_match_asymmetric_block_matrix_and_theta():
    theta, matrix, replication_count = [1, 0.5, 0.8, 0.9], [[0.9, 0.6], [0.1, 0.4]], 1500
    edges = np.mean(
        [
            make_truth(seed, d=4, theta=theta, B=matrix).adjacency
            for seed in range(replication_count)
        ],
        0,
    )
    expected = np.outer(theta, theta) * np.kron(matrix, np.ones((2, 2))) * (1 - np.eye(4))
    assert (
        np.abs(edges - expected) <= 4 * np.sqrt(expected * (1 - expected) / replication_count)
    ).all()


def test_drift_matches_equation_2_3():
    actual = make_truth(
        d=12, k=1, theta=[1e-9] + [1] * 11, weight_low=-2, weight_high=1, psi1=3, psi2=0.7
    )
    edges = actual.adjacency
    degree = [np.abs(edges[i]).sum() + np.abs(edges[:, i]).sum() for i in range(12)]
    assert edges.min() < 0 < edges.max()
    assert min(degree) == 0
    for i, j in np.ndindex(12, 12):
        entry = 0.7 * edges[j, i] / np.sqrt(degree[i] * degree[j]) if edges[j, i] else 0
        assert actual.drift[i, j] == pytest.approx(3 if i == j else entry)


def test_psi_is_derived_from_median_entry_and_theorem_2_1():
    for seed in range(20):
        actual = make_truth(seed, d=30, median_entry=0.3, psi1_margin=1.01)
        network = actual.drift - np.diag(np.diag(actual.drift))
        tau = np.min(actual.adjacency.sum(1) / actual.adjacency.sum(0))
        assert np.median(network[network != 0]) == pytest.approx(0.3)
        assert actual.drift[0, 0] == pytest.approx(1.01 * actual.psi2 / (1 + tau))
        assert np.linalg.eigvals(actual.drift).real.min() > 0


def test_theta_scale_is_one_at_d_100_and_theta_is_capped():
    assert compute_theta_scale(100) == pytest.approx(1)
    expected = 0.5 * (50 * np.log(50)) ** 0.51 / 50 / ((100 * np.log(100)) ** 0.51 / 100)
    assert make_truth(d=50, theta=0.5, theta_scaling=True).block_model.theta == pytest.approx(
        expected
    )
    assert make_truth(d=50, theta=0.8, theta_scaling=True).block_model.theta == pytest.approx(1)


def test_population_matrix_matches_lemma_4_1_and_large_sample():
    labels, theta = np.repeat([0, 1], 200), np.tile([0.6, 1.0], 200)
    matrix = np.array([[0.9, 0.3], [0.1, 0.5]])
    model = BlockModel(labels, matrix, theta, weight_low=-1, weight_high=3)
    symmetrised = matrix + matrix.T
    factor = np.sqrt(theta / theta[:200].sum())[:, None] * np.eye(2)[labels]
    expected = (
        1.5
        * (1 / 1.25)
        * factor
        @ (symmetrised / np.sqrt(np.outer(symmetrised.sum(0), symmetrised.sum(0))))
        @ factor.T
    )
    assert np.allclose(model.compute_population_network(1.5), expected)
    actual = 1.5 * normalise_network(model.draw_adjacency(np.random.default_rng(0)))
    assert np.linalg.norm(actual + actual.T - expected, 2) < 0.25 * np.linalg.norm(expected, 2)
