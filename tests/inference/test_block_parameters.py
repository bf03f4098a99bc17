import numpy as np
import pytest

from sbou_dist.errors import InputError
from sbou_dist.inference.block_parameters import estimate_block_model


def test_edge_probabilities_match_lemma_c_4():
    rng = np.random.default_rng(0)
    labels = rng.choice(["north", "south", "west"], 40)
    edges = (rng.random((40, 40)) < 0.2) & ~np.eye(40, dtype=bool)
    estimate = estimate_block_model(edges.T | np.eye(40, dtype=bool), labels)
    theta = [edges[i].sum() / edges[labels == labels[i]].sum() for i in range(40)]
    for i, j in np.ndindex(40, 40):
        edge_count = edges[np.ix_(labels == labels[i], labels == labels[j])].sum()
        expected = 0 if i == j else min(1, theta[i] * theta[j] * edge_count)
        assert estimate.edge_probability[i, j] == pytest.approx(expected)
    assert list(estimate.groups) == ["north", "south", "west"]


def test_block_model_recovers_asymmetric_unequal_groups():
    rng = np.random.default_rng(1)
    labels = np.repeat([0, 1], [400, 800])
    theta = rng.uniform(0.5, 1, 1200)
    connectivity = np.array([[0.6, 0.3], [0.05, 0.5]])
    probabilities = np.outer(theta, theta) * connectivity[np.ix_(labels, labels)]
    estimate = estimate_block_model((rng.random(probabilities.shape) < probabilities).T, labels)
    theta_means = np.array([theta[labels == group].mean() for group in (0, 1)])
    np.testing.assert_allclose(
        estimate.connectivity, connectivity * np.outer(theta_means, theta_means), atol=0.005
    )
    # A degree is a sum of about 250 edges, so its relative error is about 5%.
    assert np.std(estimate.theta * theta_means[labels] / theta) < 0.07


def test_block_model_of_empty_support_has_no_edges():
    estimate = estimate_block_model(np.eye(4), [0, 0, 1, 1])
    assert (estimate.theta == 1).all()
    assert not estimate.connectivity.any()
    assert not estimate.edge_probability.any()


def test_block_model_rejects_labels_of_wrong_length():
    with pytest.raises(InputError, match="each of the 4 series"):
        estimate_block_model(np.eye(4), [0, 1])
