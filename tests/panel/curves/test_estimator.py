import tracemalloc

import numpy as np
import pandas as pd
import pytest
from sklearn.utils.estimator_checks import check_estimator
from statsmodels.multivariate.pca import PCA

from sbou_dist import QVPCA, InputError
from sbou_dist.qvpca.examples import simulate_example
from sbou_dist.qvpca.subspaces import subspace_distance


def get_role_counts(fit):
    return fit.n_volatile_, fit.n_drift_, fit.n_noise_


def simulate_factor_panel(seed, n, d, k=3):
    rng = np.random.default_rng(seed)
    factors = rng.standard_normal((n, k)).cumsum(axis=0)
    return factors @ rng.standard_normal((k, d)) + rng.standard_normal((n, d))


@pytest.mark.filterwarnings("ignore")
def test_estimator_passes_scikit_learn_checks():
    check_estimator(QVPCA())


@pytest.mark.parametrize("shape", [(300, 40), (60, 90), (9000, 20)])
@pytest.mark.parametrize("center", [False, True])
def test_ic_criteria_match_statsmodels(shape, center):
    curves = 5 + simulate_factor_panel(0, *shape)
    expected = PCA(curves, 8, standardize=False, demean=center).ic - np.log(curves.size)
    for column, criterion in enumerate(["ic1", "ic2", "ic3"]):
        fit = QVPCA(criterion=criterion, center=center).fit(curves)
        np.testing.assert_allclose(
            fit.decomposition_.reduction.criterion, expected[:, column], 1e-6
        )
        assert fit.n_factors_ == expected[:, column].argmin()


def test_pc_criterion_matches_definition():
    curves = simulate_factor_panel(1, 200, 50)
    u, s, vt = np.linalg.svd(curves, full_matrices=False)
    errors = np.array([np.mean((curves - u[:, :k] * s[:k] @ vt[:k]) ** 2) for k in range(9)])
    fit = QVPCA(criterion="pc1").fit(curves)
    expected = errors + np.arange(9) * errors[8] * 250 / 10_000 * np.log(10_000 / 250)
    np.testing.assert_allclose(fit.decomposition_.reduction.criterion, expected)
    assert fit.n_factors_ == 3


@pytest.mark.filterwarnings("ignore:.*reach the paper's threshold")
def test_paper_rule_matches_n_by_n_eigenproblem():
    curves = simulate_example("curves", 300, noise=0.05, seed=2).values
    unrotated = np.sqrt(300) * np.linalg.eigh(curves @ curves.T)[1][:, :-5:-1]
    matrix = np.diff(unrotated, axis=0).T @ np.diff(unrotated, axis=0)
    values, vectors = np.linalg.eigh(matrix)
    fit = QVPCA(4, rule="paper").fit(curves)
    np.testing.assert_allclose(fit.quadratic_variation_, values[::-1])
    expected = np.abs(unrotated @ vectors[:, ::-1])
    np.testing.assert_allclose(np.abs(fit.transform(curves)), expected, atol=1e-7)
    by_variance = np.diag(matrix).cumsum() / matrix.trace()
    np.testing.assert_allclose(fit.cumulative_share_by_variance_, by_variance)
    reconstructions = (
        fit.transform(curves)[:, :1] @ fit.components_[:1],
        fit.inverse_transform(fit.transform(curves)),
    )
    first_variation, total_variation = (
        np.sum(np.diff(path, axis=0) ** 2) for path in reconstructions
    )
    assert fit.share_in_data_[0] == pytest.approx(first_variation / total_variation)


@pytest.mark.parametrize("name", ["diffusion", "fast_drift", "curves", "hjm"])
@pytest.mark.parametrize("center", [False, True])
def test_inverse_transform_restores_input(name, center):
    example = simulate_example(name, seed=3)
    fit = QVPCA(kind="path" if name == "diffusion" else "curves", center=center)
    factors = fit.fit_transform(example.values, phi=example.phi)
    assert get_role_counts(fit) == (example.volatile, 1, 0)
    np.testing.assert_allclose(
        fit.inverse_transform(factors, phi=example.phi), example.values, atol=1e-9
    )
    np.testing.assert_allclose(fit.quadratic_variation_, np.sum(np.diff(factors, axis=0) ** 2, 0))
    with pytest.raises(InputError, match="pass phi"):
        fit.transform(example.values)


@pytest.mark.parametrize("noise", [0, 0.01])
def test_dimensions_are_scale_invariant(noise):
    example = simulate_example("curves", noise=noise, seed=4)
    fit = QVPCA().fit(example.values)
    for scale in (100, 1e-30, 1e30):
        scaled = QVPCA().fit(scale * example.values, times=example.times / scale)
        assert get_role_counts(scaled) == get_role_counts(fit) == (3, 1, 0)
        np.testing.assert_allclose(scaled.share_, fit.share_, rtol=1e-6)
    path = simulate_example("diffusion", noise=noise, seed=4).values
    assert get_role_counts(QVPCA(kind="path").fit(path * [1e4, 1, 1e-4, 1e2])) == (3, 1, 0)


@pytest.mark.parametrize(
    ("noise", "shape", "expected"), [(0.03, "white", (3, 1, 0)), (0.47, "sine", (3, 1, 1))]
)
def test_noise_is_not_classified_as_volatile(noise, shape, expected):
    examples = (simulate_example("hjm", noise=noise, noise_shape=shape, seed=s) for s in range(40))
    assert (
        sum(get_role_counts(QVPCA().fit(e.values, phi=e.phi)) == expected for e in examples) >= 38
    )


@pytest.mark.parametrize(("n", "d"), [(60, 3), (200, 30), (3000, 10)])
@pytest.mark.parametrize("noise", [0, 1])
def test_brownian_motions_have_no_drift(n, d, noise):
    rng = np.random.default_rng(5)
    for _ in range(30):
        increments, errors = rng.standard_normal((2, n, d))
        assert QVPCA(kind="path").fit(increments.cumsum(axis=0) + noise * errors).n_drift_ == 0


@pytest.mark.parametrize("noise", [0, 0.01])
@pytest.mark.parametrize("variation", ["realised", "fourier"])
def test_fit_recovers_roles_on_uneven_times(noise, variation):
    example = simulate_example("curves", 16_000, noise=noise, seed=6)
    indices = np.sort(np.random.default_rng(7).choice(16_000, 2000, replace=False))
    frame = pd.DataFrame(example.values[indices], example.times[indices], example.maturities)
    fit = QVPCA(variation=variation).fit(frame)
    assert get_role_counts(fit) == (3, 1, 0)
    assert subspace_distance(fit.volatility_space_, example.loadings[:3]) < 0.02


def test_filtered_variation_removes_jumps_and_preserves_drift():
    example, rng = simulate_example("hjm", seed=8), np.random.default_rng(9)
    jumps = np.zeros((2000, 4))
    jumps[rng.choice(2000, 10)] = 2 * rng.standard_normal((10, 4))
    path = example.factors + jumps.cumsum(axis=0)
    assert QVPCA(kind="path").fit(path).n_volatile_ == 4
    fit = QVPCA(kind="path", variation="filtered").fit(path)
    assert get_role_counts(fit) == (3, 1, 0)
    expected = QVPCA(kind="path").fit(example.factors).quadratic_variation_
    np.testing.assert_allclose(fit.quadratic_variation_, expected, rtol=0.03)
    final_eigenvalues = fit.running_components(path).eigenvalues[-1]
    assert final_eigenvalues.sum() == pytest.approx(fit.quadratic_variation_.sum())


def test_constant_combinations_are_drift_and_warn():
    walks = np.random.default_rng(10).standard_normal((500, 2)).cumsum(axis=0)
    path = np.column_stack([walks, walks.sum(axis=1), np.full(500, 0.1), np.zeros(500)])
    with pytest.warns(UserWarning, match="3 never moved"):
        assert get_role_counts(QVPCA(kind="path").fit(path)) == (2, 3, 0)
    example = simulate_example("curves", seed=10)
    with pytest.warns(UserWarning, match="1 never moved"):
        assert get_role_counts(QVPCA().fit(example.values + 50)) == (3, 2, 0)
    assert get_role_counts(QVPCA(center=True).fit(example.values + 50)) == (3, 1, 0)


def test_single_precision_rounding_is_not_a_volatile_factor():
    for seed in range(5):
        curves = simulate_example("curves", seed=seed).values.astype(np.float32)
        assert get_role_counts(QVPCA().fit(curves)) == (3, 1, 0)


@pytest.mark.parametrize(
    ("volatile_count", "expected"), [(0, (0, 4, 1)), (2, (2, 2, 1)), (5, (5, 0, 0))]
)
def test_n_volatile_overrides_rule(volatile_count, expected):
    curves = simulate_example("curves", noise=0.4, noise_shape="sine", seed=11).values
    assert get_role_counts(QVPCA(n_volatile=volatile_count).fit(curves)) == expected


def test_unreliable_dimensions_warn():
    walks = np.random.default_rng(12).standard_normal((12, 10)).cumsum(axis=0)
    with pytest.warns(UserWarning, match="too few times"):
        QVPCA(kind="path").fit(walks)
    with pytest.warns(UserWarning, match="no common factor"):
        QVPCA().fit(np.random.default_rng(12).standard_normal((300, 40)))
    with pytest.warns(UserWarning, match="limit and not an estimate"):
        QVPCA(max_factors=3).fit(simulate_example("curves", seed=12).values)


@pytest.mark.parametrize("center", [False, True])
def test_dynamic_distance_matches_refitting(center):
    example = simulate_example("curves", 400, noise=0.2, seed=13)
    fit = QVPCA(4, maturities=example.maturities, center=center).fit(example.values)
    for lag, distance in fit.dynamic_distance(example.values, [100, 5, 250]).items():
        truncated = example.values[:-lag]
        truncated = truncated - truncated.mean(axis=0) if center else truncated
        manifold = np.linalg.svd(truncated, full_matrices=False).Vh[:4]
        expected = subspace_distance(fit.components_, manifold, example.maturities)
        assert distance == pytest.approx(expected)
    with pytest.raises(InputError, match="lag of 399"):
        fit.dynamic_distance(example.values, [399])


def test_hjm_dynamic_distance_is_zero_only_with_phi():
    example = simulate_example("hjm", seed=14)
    fit = QVPCA(4, maturities=example.maturities)
    distances = fit.fit(example.values, phi=example.phi).dynamic_distance(
        example.values, phi=example.phi
    )
    assert list(distances.index) == list(range(5, 251, 5))
    assert distances.max() < 1e-6
    assert fit.fit(example.values).dynamic_distance(example.values).max() > 1e-3


def test_running_components_match_proposition_3_1():
    path = simulate_example("diffusion", seed=15).values
    running = QVPCA(kind="path").fit(path).running_components(path, 40)
    assert running.rows[-1] == 1999
    for row, values, vectors, components in zip(*vars(running).values(), strict=True):
        increments = np.diff(path[: row + 1], axis=0) @ vectors.T
        np.testing.assert_allclose(increments.T @ increments, np.diag(values), atol=1e-9)
        np.testing.assert_allclose(components, vectors @ path[row])
    assert (np.sum(running.directions[1:] * running.directions[:-1], axis=2) >= 0).all()


@pytest.mark.parametrize("level", [0, 7])
def test_regress_recovers_volatile_and_drift_parts(level):
    path = simulate_example("diffusion", seed=16).values
    volatile, drift = path @ [1, -2, 0.5, 0.5], level + 3 * (path[:, 2] - path[:, 3])
    regression = QVPCA(kind="path").fit(path).regress(path, volatile + drift, intercept=level != 0)
    np.testing.assert_allclose(regression.residual, 0, atol=1e-9)
    assert np.std(regression.volatile - volatile) < 0.02 * np.std(volatile)
    assert np.abs(regression.drift - drift).mean() < 0.02 * np.std(drift)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_fit_peak_memory_is_below_half_of_input(dtype):
    curves = simulate_example("slow_drift", 40_000, 100, seed=17).values.astype(dtype)
    QVPCA().fit(curves[:2000])
    tracemalloc.start()
    QVPCA().fit(curves)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < curves.nbytes / 2


@pytest.mark.parametrize(
    ("parameters", "fit_arguments", "message"),
    [
        ({"n_factors": 5}, {}, "n_factors=5 exceeds the curves' rank, 4"),
        ({"n_factors": 0}, {}, "`n_factors` must be an integer of at least 1"),
        ({"n_factors": 2, "kind": "path"}, {}, "n_factors=2, but a path .* use kind='curves'"),
        ({"n_volatile": 5}, {}, "n_volatile=5 exceeds the number of factors, 4"),
        ({"rule": "best"}, {}, "one of two_frequency, paper"),
        ({"frequencies": 5}, {}, "no effect"),
        ({"maturities": [1, 2]}, {}, "31 finite numbers"),
        ({"maturities": np.ones(31)}, {}, "same maturity"),
        ({}, {"times": -np.arange(500)}, "oldest first"),
        ({}, {"phi": np.ones(500)}, "phi has the shape"),
    ],
)
def test_fit_rejects_invalid_arguments(parameters, fit_arguments, message):
    with pytest.raises(InputError, match=message):
        QVPCA(**parameters).fit(simulate_example("curves", 500, seed=18).values, **fit_arguments)


def test_fit_rejects_invalid_data():
    with pytest.raises(InputError, match="never change"):
        QVPCA().fit(np.ones((50, 6)))
    with pytest.raises(InputError, match="rows must be times"):
        QVPCA().fit(np.eye(4, 6000))
    for magnitude in (1e200, 1e-200):
        with pytest.raises(InputError, match="rescale"):
            QVPCA().fit(magnitude * np.eye(6))
