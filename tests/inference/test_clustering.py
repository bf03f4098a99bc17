from itertools import permutations, product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.linalg import eigvalsh_tridiagonal
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score

from sbou_dist.inference import eigenvectors
from sbou_dist.inference.eigenvectors import compute_leading_eigenvectors
from sbou_dist.inference.kmeans import fit_kmeans
from sbou_dist.inference.scores import (
    accuracy,
    compute_adjusted_rand_index,
    compute_misclustered_proportion,
)
from sbou_dist.inference.spectral import spectral_embedding, spectral_labels
from sbou_dist.kernels.tridiagonal import bisect_eigenvalues
from sbou_dist.model.graph import BlockModel

label_pairs = st.lists(st.tuples(st.integers(0, 3), st.integers(0, 3)), min_size=1, max_size=25)


def compute_inertia(points, labels):
    return sum(points[labels == k].var(axis=0).sum() * np.sum(labels == k) for k in set(labels))


def test_kmeans_finds_global_minimum_of_small_problems():
    rng = np.random.default_rng(0)
    partitions = np.array([(0, *suffix) for suffix in product(range(3), repeat=6)])
    for _ in range(8):
        points = rng.normal(size=(7, 2))
        optimum = min(compute_inertia(points, labels) for labels in partitions)
        assert compute_inertia(points, fit_kmeans(points, 3, rng)) == pytest.approx(optimum)


def test_kmeans_mean_inertia_does_not_exceed_scikit_learn():
    rng, ratios = np.random.default_rng(1), []
    for seed in range(10):
        points = rng.normal(size=(80, 6))
        reference_inertia = KMeans(5, n_init=10, random_state=seed).fit(points).inertia_
        ratios.append(compute_inertia(points, fit_kmeans(points, 5, rng)) / reference_inertia)
    assert np.mean(ratios) <= 1


@pytest.mark.parametrize("k", [1, 2, 5, 6])
@pytest.mark.parametrize("points", [np.zeros((6, 2)), np.repeat(np.eye(2), 3, axis=0)])
def test_kmeans_has_no_empty_cluster_with_duplicate_points(points, k):
    assert set(fit_kmeans(points, k, np.random.default_rng(0))) == set(range(k))


@settings(derandomize=True, deadline=None)
@given(label_pairs)
def test_scores_match_brute_force_and_scikit_learn(pairs):
    truth, labels = np.array(pairs).T
    optimum = max(np.mean(np.array(order)[labels] == truth) for order in permutations(range(4)))
    assert accuracy(truth, labels) == pytest.approx(optimum)
    assert compute_adjusted_rand_index(truth, labels) == pytest.approx(
        adjusted_rand_score(truth, labels)
    )


@pytest.mark.parametrize(
    ("d", "k"), [(2, 1), (2, 2), (9, 3), (90, 5), (90, 90), (150, 2), (330, 5)]
)
def test_leading_eigenvectors_are_ordered_by_absolute_eigenvalue(d, k):
    rng = np.random.default_rng(d)
    basis = np.linalg.qr(rng.normal(size=(d, d)))[0]
    values = np.linspace(3, 1, d) * rng.choice([-1, 1], d)
    actual = compute_leading_eigenvectors((basis * values) @ basis.T, k)
    assert np.allclose(np.abs(actual.T @ basis[:, :k]), np.eye(k), atol=1e-7)


@settings(derandomize=True, deadline=None)
@given(
    st.lists(st.tuples(st.integers(-3, 3), st.integers(-3, 3)), min_size=2, max_size=40),
    st.sampled_from([1e-200, 1.0, 1e200]),
)
def test_bisection_matches_lapack_eigenvalues(rows, scale):
    # Small integers produce zero pivots, split matrices and repeated eigenvalues.
    diagonal, subdiagonal = np.array(rows, float).T
    actual = bisect_eigenvalues(scale * diagonal, scale * subdiagonal[1:], np.arange(len(rows)), 54)
    assert np.allclose(actual / scale, eigvalsh_tridiagonal(diagonal, subdiagonal[1:]), 0, 1e-13)


@pytest.mark.parametrize("size", [20, 70])
@pytest.mark.parametrize(("diagonal", "off_diagonal"), [(0, 0), (1, 0), (0, 1)])
def test_repeated_eigenvalues_give_orthonormal_eigenvectors(size, diagonal, off_diagonal):
    block = np.where(np.eye(size), diagonal, off_diagonal).astype(float)
    matrix = np.kron(np.eye(4), block)
    actual, spectral_norm = compute_leading_eigenvectors(matrix, 4), np.linalg.norm(block, 2)
    assert np.allclose(actual.T @ actual, np.eye(4))
    assert np.allclose(matrix @ actual, spectral_norm * actual)


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("between_probability", [0.0, 0.1])
def test_spectral_labels_recover_groups_of_population_matrix(sign, between_probability):
    rng, truth = np.random.default_rng(0), np.repeat([0, 1, 2], [20, 40, 60])
    model = BlockModel(
        truth, np.where(np.eye(3), 0.6, between_probability), rng.uniform(0.2, 1, 120)
    )
    drift = 2 * np.eye(120) + model.compute_population_network(sign)
    assert accuracy(truth, spectral_labels(drift, 3, rng)) == 1


@pytest.mark.parametrize(("d", "k", "scale"), [(140, 4, 1e-60), (400, 4, 1e60), (400, 8, 1)])
@pytest.mark.parametrize("noise", [0, 1])
def test_high_dimensional_embedding_matches_full_decomposition(d, k, scale, noise):
    truth = np.arange(d) % k
    drift = 0.2 * (truth[:, None] == truth) + noise * np.random.default_rng(0).normal(size=(d, d))
    np.fill_diagonal(drift, 0)
    values, vectors = np.linalg.eigh(drift + drift.T)
    expected = vectors[:, np.argsort(-np.abs(values))[:k]]
    expected /= np.linalg.norm(expected, axis=1, keepdims=True)
    actual = spectral_embedding(scale * drift, k)
    assert np.allclose(actual @ actual.T, expected @ expected.T, rtol=0, atol=1e-3)


def test_eigenvectors_fall_back_when_lanczos_skips_an_eigenvalue(monkeypatch):
    matrix, eigsh = np.diag(np.r_[5, 5, 4, np.linspace(-1, 1, 397)]), eigenvectors.eigsh

    def skip_first_eigenpair(array, k, **options):
        return (np.diag(array)[1:3], np.eye(400)[:, 1:3]) if k == 2 else eigsh(array, k, **options)

    monkeypatch.setattr(eigenvectors, "eigsh", skip_first_eigenpair)
    actual = eigenvectors.approximate_leading_eigenvectors(matrix, 2)
    assert np.allclose(matrix @ actual, 5 * actual, atol=1e-5)


def test_embedding_of_large_diagonal_drift_is_finite():
    assert np.isfinite(spectral_embedding(np.eye(400), 2)).all()


def test_misclustered_proportion_matches_definition_5():
    rng, truth = np.random.default_rng(0), np.repeat([0, 1, 2], 10)
    rotation = np.linalg.qr(rng.normal(size=(3, 3)))[0]
    for noise_scale in (0.1, 0.6, 2):
        embedding = rotation[truth] + noise_scale * rng.normal(size=(30, 3))
        labels = fit_kmeans(embedding, 3, rng)
        u, _, vt = np.linalg.svd(np.eye(3)[truth].T @ embedding)
        error_count = 0
        for true_label, label in zip(truth, labels, strict=True):
            distances = np.linalg.norm(embedding[labels == label].mean(0) - u @ vt, axis=1)
            error_count += distances[true_label] >= np.delete(distances, true_label).min()
        assert compute_misclustered_proportion(truth, labels, embedding) == pytest.approx(
            error_count / 30
        )
    assert compute_misclustered_proportion(truth, labels, np.zeros((30, 3))) == 1
