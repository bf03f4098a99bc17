import numpy as np
import pytest

from sbou_dist.errors import InputError
from sbou_dist.qvpca.subspaces import compute_operator_eigenpairs, subspace_distance
from sbou_dist.qvpca.variation import compute_fourier_variation, compute_realised_variation


def simulate_walk(seed, n, d):
    return np.random.default_rng(seed).standard_normal((n, d)).cumsum(axis=0)


def to_angles(times):
    return 2 * np.pi * (times[:-1] - times[0]) / (times[-1] - times[0])


def compute_sobolev(f, g, x):
    return f[0] * g[0] + np.sum(np.diff(f) * np.diff(g) / np.diff(x))


def test_realised_variation_includes_block_boundaries():
    path = simulate_walk(0, 70_001, 5)
    increments = np.diff(path, axis=0)
    np.testing.assert_allclose(
        compute_realised_variation(path), increments.T @ increments, atol=1e-7
    )


@pytest.mark.parametrize("grid", ["even", "jittered", "poisson", "gap"])
@pytest.mark.parametrize(
    ("n", "max_frequency"), [(120, 59), (121, 59), (121, 60), (121, 7), (5, 1)]
)
def test_fourier_variation_matches_dirichlet_double_sum(grid, n, max_frequency):
    rng, path = np.random.default_rng(1), simulate_walk(2, n, 6)
    spacings = {
        "even": np.full(n, 0.1),
        "jittered": 1 + 1e-5 * rng.random(n),
        "poisson": rng.exponential(size=n),
        "gap": np.where(np.arange(n) == 3, 500.0, 1.0),
    }[grid]
    times = 40 + spacings.cumsum()
    differences = np.subtract.outer(to_angles(times), to_angles(times)) + np.eye(n - 1)
    kernel = (
        np.sin((max_frequency + 0.5) * differences)
        / np.sin(differences / 2)
        / (2 * max_frequency + 1)
    )
    np.fill_diagonal(kernel, 1)
    increments = np.diff(path, axis=0)
    estimate = compute_fourier_variation(path, times, max_frequency)
    np.testing.assert_allclose(estimate, increments.T @ kernel @ increments, atol=1e-9)


def test_fourier_variation_at_all_frequencies_matches_realised():
    path = simulate_walk(3, 400, 3)
    np.testing.assert_allclose(
        compute_fourier_variation(path, np.arange(400.0)), compute_realised_variation(path)
    )
    with pytest.raises(InputError, match="at most 199"):
        compute_fourier_variation(path, np.arange(400.0), 200)


def test_fourier_variation_at_low_frequencies_attenuates_noise():
    n = 20_000
    path = simulate_walk(4, n, 1) + 3 * np.random.default_rng(5).standard_normal((n, 1))
    assert compute_realised_variation(path).item() > 15 * n
    estimate = compute_fourier_variation(path, np.arange(float(n)), 200).item()
    assert estimate / n == pytest.approx(1, abs=4 * np.sqrt(2 / 401))


def test_operator_eigenpairs_match_lemma_8_1():
    rng, max_frequency = np.random.default_rng(6), 9
    curves, times = simulate_walk(7, 60, 5), np.sort(rng.random(60))
    x = np.array([0.25, 0.5, 2, 3, 10])
    exponentials = np.exp(
        1j * np.outer(np.arange(-max_frequency, max_frequency + 1), to_angles(times))
    )
    transforms = exponentials @ np.diff(curves, axis=0)
    gram = np.array([[compute_sobolev(f.conj(), g, x) for g in transforms] for f in transforms])
    expected, gamma = np.linalg.eigh(gram / (2 * max_frequency + 1))

    values, functions = compute_operator_eigenpairs(
        compute_fourier_variation(curves, times, max_frequency), x
    )
    np.testing.assert_allclose(values, expected[::-1][:5])
    for function, expected_function in zip(functions, gamma.T[::-1][:5] @ transforms, strict=True):
        assert compute_sobolev(function, function, x) == pytest.approx(1)
        norm = np.sqrt(compute_sobolev(expected_function.conj(), expected_function, x).real)
        assert abs(compute_sobolev(function, expected_function, x)) == pytest.approx(norm)


@pytest.mark.parametrize(("a_rank", "b_rank"), [(1, 1), (2, 4), (3, 3), (4, 1)])
def test_subspace_distance_matches_equation_5_4(a_rank, b_rank):
    rng = np.random.default_rng(8)
    x = rng.exponential(size=7).cumsum()
    a, b = rng.standard_normal((a_rank, 7)), rng.standard_normal((b_rank, 7))

    def orthonormalise(vectors):
        basis = []
        for row in vectors:
            row = row - sum(compute_sobolev(row, vector, x) * vector for vector in basis)
            basis.append(row / np.sqrt(compute_sobolev(row, row, x)))
        return basis

    overlap = sum(
        compute_sobolev(f, g, x) ** 2 for f in orthonormalise(a) for g in orthonormalise(b)
    )
    expected = np.sqrt(1 - overlap / max(a_rank, b_rank))
    order = rng.permutation(7)
    assert subspace_distance(a, b, x) == pytest.approx(expected)
    assert subspace_distance(b[:, order], a[:, order], x[order]) == pytest.approx(expected)


def test_subspace_distance_handles_boundary_cases():
    assert subspace_distance([[1, 0]], [[1, 1e-12]]) == pytest.approx(1e-12, rel=1e-3, abs=0)
    assert subspace_distance([[1, 0]], [[0, 3]]) == 1
    assert subspace_distance(np.empty((0, 2)), [[0, 3]]) == 1
    assert subspace_distance(np.empty((0, 2)), np.empty((0, 2))) == 0
