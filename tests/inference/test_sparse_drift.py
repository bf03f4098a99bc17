"""Support recovery and the adaptive lasso, against fits on the raw observations."""

from types import SimpleNamespace

import numpy as np
import pytest
from sklearn.linear_model import Lasso

from sbou_dist.errors import InputError
from sbou_dist.inference.drift import estimate_drift, residual_covariance
from sbou_dist.inference.filters import calibrate
from sbou_dist.inference.lasso import adaptive_lasso
from sbou_dist.inference.moments import moments_of
from sbou_dist.inference.support import MAX_GENERAL_DIMENSION, recover_support

DT = 0.1
COVARIANCES = ["diagonal", "general"]
ESTIMATORS = [recover_support, adaptive_lasso]


def simulate_data(seed, d=5, step_count=400, correlation=0.6):
    """Simulate an Euler path with a sparse drift and correlated noise of unequal variances."""
    rng = np.random.default_rng(seed)
    signs = rng.choice([-1, 0, 1], size=(d, d), p=[0.15, 0.7, 0.15])
    drift = np.where(np.eye(d), 2.0, signs * 1.5 / np.sqrt(d))
    mixing = np.linalg.cholesky(correlation + (1 - correlation) * np.eye(d))
    noise = rng.normal(size=(step_count, d)) @ mixing.T * rng.uniform(0.7, 1.4, d) * np.sqrt(DT)
    path = np.zeros((step_count + 1, d))
    for n in range(step_count):
        path[n + 1] = path[n] - DT * drift @ path[n] + noise[n]
    states, increments, spacings = path[:-1], np.diff(path, axis=0), np.full(step_count, DT)
    moments = moments_of(states, increments, spacings, calibrate("none", increments, spacings))
    return SimpleNamespace(drift=drift, states=states, increments=increments, moments=moments)


def build_regression(data, covariance):
    """Return (X, y), a row per step and series, such that −2 log L = |y − X vec(Q)|² + const."""
    noise = residual_covariance(data.moments)
    noise = np.diag(np.diag(noise)) if covariance == "diagonal" else noise
    whitening = np.linalg.inv(np.linalg.cholesky(noise * DT))
    return -DT * np.kron(whitening, data.states), (whitening @ data.increments.T).ravel()


def search_exhaustively(data, covariance, penalty_value, ranking):
    """Fit every support size; return the minimum criterion, relative to Q̂, and its fit."""
    design, response = build_regression(data, covariance)
    order = np.argsort(-np.abs(ranking).ravel())
    losses, fits = [], []
    for size in range(len(order) + 1):
        fit = np.zeros(len(order))
        fit[order[:size]] = np.linalg.lstsq(design[:, order[:size]], response)[0]
        losses.append(np.sum((response - design @ fit) ** 2))
        fits.append(fit.reshape(ranking.shape))
    criteria = np.array(losses) - losses[-1] + penalty_value * np.arange(len(losses))
    return criteria.min(), fits[criteria.argmin()]


@pytest.mark.parametrize("covariance", COVARIANCES)
@pytest.mark.parametrize(
    ("penalty", "penalty_value"), [("aic", 2), ("bic", np.log(400)), (0.3, 0.3)]
)
@pytest.mark.parametrize("seed", range(8))
def test_support_matches_exhaustive_search(seed, penalty, penalty_value, covariance):
    data = simulate_data(seed, d=1 + seed % 6, correlation=[0.3, 0.9][seed % 2])
    estimate = estimate_drift(data.moments)
    scale = np.sqrt(np.diag(residual_covariance(data.moments)))
    for standardise, ranking in [(False, estimate), (True, estimate * scale / scale[:, None])]:
        criterion, drift = search_exhaustively(data, covariance, penalty_value, ranking)
        result = recover_support(data.moments, penalty, covariance, standardise=standardise)
        np.testing.assert_array_equal(result.support, drift != 0)
        np.testing.assert_allclose(result.drift, drift, atol=1e-6)
        assert result.criterion == pytest.approx(criterion, abs=1e-6)


@pytest.mark.parametrize("seed", range(3))
def test_pruned_search_finds_optimal_support_size(seed):
    moments = simulate_data(seed, d=18, step_count=1500).moments
    estimate = estimate_drift(moments).ravel()
    order = np.argsort(-np.abs(estimate))
    information = np.kron(np.linalg.inv(residual_covariance(moments)), moments.gram)
    factor = np.linalg.cholesky(information[np.ix_(order, order)])
    gains = np.linalg.solve(factor, (information @ estimate)[order]) ** 2
    size = np.argmin(np.cumsum(2 - gains)) + 1
    result = recover_support(moments, "aic", "general", standardise=False)
    np.testing.assert_array_equal(np.flatnonzero(result.support), np.sort(order[:size]))


def test_aic_and_bic_have_theoretical_false_positive_rates():
    """AIC selects a true zero when its χ²₁ statistic exceeds 2, which has probability 15.7%."""
    data = simulate_data(0, d=40, step_count=20_000, correlation=0)
    zero_mask = data.drift == 0
    aic, bic = (recover_support(data.moments, penalty).support for penalty in ("aic", "bic"))
    assert aic[zero_mask].mean() == pytest.approx(0.157, abs=0.06)
    assert bic[zero_mask].mean() < 0.01
    assert aic[~zero_mask].mean() > 0.99


@pytest.mark.parametrize("covariance", COVARIANCES)
@pytest.mark.parametrize("strength", [0.3, 2.0, 20.0])
def test_lasso_matches_scikit_learn(strength, covariance):
    data = simulate_data(1, d=6)
    design, response = build_regression(data, covariance)
    magnitudes = np.abs(estimate_drift(data.moments)).ravel()
    diagonal = np.eye(6, dtype=bool).ravel()
    # The diagonal has no penalty, so it is projected out; the weights become column scales.
    basis = np.linalg.qr(design[:, diagonal])[0]
    projected = (design - basis @ (basis.T @ design))[:, ~diagonal] * magnitudes[~diagonal]
    reference = Lasso(strength / len(response), fit_intercept=False, tol=1e-13, max_iter=100_000)
    drift = np.zeros(36)
    drift[~diagonal] = reference.fit(projected, response).coef_ * magnitudes[~diagonal]
    drift[diagonal] = np.linalg.lstsq(design[:, diagonal], response - design @ drift)[0]

    result = adaptive_lasso(data.moments, covariance=covariance, strength=strength)
    np.testing.assert_array_equal(result.support.ravel(), drift != 0)
    np.testing.assert_allclose(result.drift.ravel(), drift, atol=1e-5)


@pytest.mark.parametrize("correlation", [0, 0.5])
def test_lasso_error_is_close_to_oracle_strength(correlation):
    data = simulate_data(2, d=40, step_count=8000, correlation=correlation)

    def compute_error(**options):
        return np.linalg.norm(adaptive_lasso(data.moments, **options).drift - data.drift)

    oracle_error = min(compute_error(strength=strength) for strength in np.geomspace(0.1, 10, 11))
    assert compute_error() < 1.05 * oracle_error < compute_error(strength=0)


@pytest.mark.parametrize("covariance", COVARIANCES)
@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_sparse_estimators_are_equivariant_to_scale_and_order(estimator, covariance):
    moments = simulate_data(3, d=8).moments
    rng = np.random.default_rng(0)
    order, scales = rng.permutation(8), 10 ** rng.uniform(-4, 4, 8)
    original = estimator(moments, "aic", covariance)
    transformed = estimator(moments.select_series(order).scale_series(scales), "aic", covariance)
    np.testing.assert_array_equal(transformed.support, original.support[np.ix_(order, order)])
    restored = transformed.drift * scales / scales[:, None]
    np.testing.assert_allclose(restored, original.drift[np.ix_(order, order)], atol=1e-4)


@pytest.mark.parametrize("covariance", COVARIANCES)
def test_extreme_penalties_give_full_or_empty_support(covariance):
    moments = simulate_data(4).moments
    dense = recover_support(moments, 0, covariance)
    assert dense.support.all()
    np.testing.assert_allclose(dense.drift, estimate_drift(moments))
    assert recover_support(moments, 1e-300, covariance).support.all()
    empty = recover_support(moments, 1e12, covariance)
    assert not empty.support.any()
    assert not empty.drift.any()
    np.testing.assert_array_equal(adaptive_lasso(moments, 1e12, covariance).support, np.eye(5))


def test_univariate_lasso_matches_unrestricted_estimate():
    moments = simulate_data(5, d=1).moments
    np.testing.assert_allclose(adaptive_lasso(moments).drift, estimate_drift(moments))


@pytest.mark.parametrize("estimator", ESTIMATORS)
@pytest.mark.parametrize(
    "options",
    [{"penalty": "cv"}, {"penalty": -1}, {"penalty": np.nan}, {"covariance": "full"}],
    ids=str,
)
def test_sparse_estimator_errors_name_invalid_option(estimator, options):
    with pytest.raises(InputError, match=next(iter(options))):
        estimator(simulate_data(0).moments, **options)


def test_general_covariance_is_rejected_when_singular_or_too_large():
    with pytest.raises(InputError, match="singular"):
        recover_support(simulate_data(0, d=6, step_count=9).moments, covariance="general")
    with pytest.raises(InputError, match="at most"):
        recover_support(SimpleNamespace(dimension=MAX_GENERAL_DIMENSION + 1), covariance="general")
