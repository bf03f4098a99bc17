"""The bayes estimator and `group_test`, on simulated paths."""

from dataclasses import replace

import numpy as np
import pytest

from sbou_dist.errors import InputError
from sbou_dist.inference.bayes.fit import fit_bayes
from sbou_dist.inference.bayes.testing import group_test
from sbou_dist.inference.drift import estimate_drift, residual_covariance
from sbou_dist.inference.filters import calibrate
from sbou_dist.inference.moments import moments_of
from sbou_dist.inference.scores import accuracy
from tests.studies.sbou.replications import compute_outcomes, simulate_replication

SEPARATED_GROUPS = {"d": 45, "k": 3, "T": 1096, "theta": 0.9, "B": 0.03}


def make_rng(seed=0):
    return np.random.default_rng(seed)


def compute_panel_moments(values):
    increments, spacings = np.diff(values, axis=0), np.ones(len(values) - 1)
    no_filter = calibrate("none", increments, spacings)
    return moments_of(values[:-1], increments, spacings, no_filter).centred()


def simulate_euler_path(drift, steps):
    values = make_rng().standard_normal((steps, len(drift)))
    for step in range(1, steps):
        values[step] += values[step - 1] - drift @ values[step - 1]
    return values


@pytest.mark.parametrize(
    "overrides",
    [
        {},
        {"noise_correlation": 0.8},
        {"weight_low": -1, "weight_high": -1},
        {"weight_low": -1, "weight_high": 1, "T": 2192},
        {"imbalance": 3, "theta": 1, "theta_spread": 0.3, "T": 2192},
        {"k": 2, "b_within": 0.02, "B": 0.5, "T": 2192},
    ],
    ids=str,
)
def test_fit_recovers_separated_groups_and_group_count(overrides):
    truth, moments = simulate_replication(0, **SEPARATED_GROUPS | overrides)
    fit = fit_bayes(moments, None, make_rng())
    assert fit.k == truth.labels.max() + 1 == max(fit.evidence, key=fit.evidence.get)
    assert accuracy(truth.labels, fit.labels) > 0.9
    assert group_test(moments, make_rng()).p_value == 0.005


def test_fit_fields_are_consistent():
    fit = fit_bayes(simulate_replication(0, **SEPARATED_GROUPS | {"T": 274})[1], 3, make_rng())
    assert (fit.k, fit.evidence) == (3, {})
    np.testing.assert_allclose(fit.membership.sum(1), 1)
    np.testing.assert_array_equal(fit.labels, fit.membership.argmax(1))
    assert np.all(np.diff(np.bincount(fit.labels)) <= 0)
    assert np.all((fit.edge_probability >= 0) & (fit.edge_probability <= 1))
    assert not np.diag(fit.edge_probability).any()


@pytest.mark.parametrize("k", [3, None])
@pytest.mark.parametrize("seed", range(3))
def test_fit_is_invariant_to_series_order_and_units(seed, k):
    _, moments = simulate_replication(seed, d=30, k=3, T=274, theta=0.8, noise_correlation=0.3)
    order, scales = make_rng(seed).permutation(30), 10 ** make_rng(seed).uniform(-6, 6, 30)
    rescaled = moments.select_series(order).scale_series(scales)
    in_hours = replace(rescaled, gram=24 * rescaled.gram, variation=rescaled.variation / 24)
    expected, actual = fit_bayes(moments, k, make_rng()), fit_bayes(in_hours, k, make_rng())
    indices = np.ix_(order, order)
    np.testing.assert_array_equal(actual.labels, expected.labels[order])
    np.testing.assert_allclose(actual.membership, expected.membership[order], atol=1e-3)
    np.testing.assert_allclose(
        actual.edge_probability, expected.edge_probability[indices], atol=1e-3
    )
    restored = 24 * actual.drift * scales / scales[:, None]
    np.testing.assert_allclose(restored, expected.drift[indices], atol=1e-3)
    assert group_test(in_hours, make_rng()).p_value == group_test(moments, make_rng()).p_value


def test_fit_outperforms_spectral_labels_and_mle_drift():
    parameters = {"d": 50, "k": 3, "T": 548, "theta": 0.7, "noise_correlation": 0.5}
    bayes, spectral = (
        compute_outcomes(range(10), estimator=name, **parameters) for name in ("bayes", "spectral")
    )
    assert bayes["accuracy"].mean() > spectral["accuracy"].mean() + 0.2
    assert np.all(bayes["drift_error"] < 0.5 * spectral["drift_error"])


def test_probabilities_are_calibrated():
    parameters = {"d": 50, "k": 3, "T": 548, "theta": 0.6}
    scores = compute_outcomes(range(100), estimator="bayes", **parameters)
    assert scores["rated_90"].sum() > 200
    assert 0.84 < scores["rated_90_right"].sum() / scores["rated_90"].sum() < 0.96
    truth, moments = simulate_replication(0, **parameters | {"d": 100})
    probabilities, edges = fit_bayes(moments, 3, make_rng()).edge_probability, truth.drift != 0
    for bin_start in (0.2, 0.6):
        bin_mask = (probabilities > bin_start) & (probabilities < bin_start + 0.4)
        assert edges[bin_mask].mean() == pytest.approx(probabilities[bin_mask].mean(), abs=0.1)


@pytest.mark.parametrize(
    "parameters",
    [
        {"d": 45, "T": 1096},
        {"d": 100, "T": 274, "noise_correlation": 0.5},
        {"d": 45, "T": 274, "psi2": 0},
        {"d": 45, "T": 1096, "theta_spread": 0.8},
    ],
    ids=str,
)
@pytest.mark.parametrize("replication_count", [15, pytest.param(200, marks=pytest.mark.slow)])
def test_type_i_error_is_controlled_without_groups(parameters, replication_count):
    scores = compute_outcomes(range(replication_count), estimator="bayes_select", k=1, **parameters)
    assert scores["one_group"].mean() >= 0.9
    assert scores["rejected"].mean() < 0.05 + 3 * np.sqrt(0.05 * 0.95 / replication_count)
    assert scores["p_value"].mean() < 0.8


def test_fit_recovers_groups_with_noisy_sum_series():
    groups = np.arange(18) // 6
    adjacency = (groups[:, None] == groups) & ~np.eye(18, dtype=bool)
    values = simulate_euler_path(0.08 * np.eye(18) - 0.011 * adjacency, 20_000)
    total = values.sum(1) + make_rng(1).standard_normal(len(values))
    fit = fit_bayes(compute_panel_moments(np.column_stack([values, total])), None, make_rng())
    assert accuracy(groups, fit.labels[:18]) == 1


@pytest.mark.parametrize("edge_weight", [-0.1, -0.06, 0.2])
def test_strong_edge_is_not_shrunk_to_weak_edges(edge_weight):
    d = 60
    drift = 0.1 * np.eye(d) + 0.003 * (make_rng(2).random((d, d)) < 0.4)
    drift[5, 9] = edge_weight
    fit = fit_bayes(compute_panel_moments(simulate_euler_path(drift, 3000)), 2, make_rng())
    assert fit.edge_probability[5, 9] > 0.99
    # The entry's standard error is 0.008.
    assert fit.drift[5, 9] == pytest.approx(edge_weight, abs=0.025)


def test_drift_of_nearly_collinear_series_has_small_deviance():
    mixing = np.exp(-(np.abs(np.arange(20)[:, None] - np.arange(20)) ** 2) / 3)
    moments = compute_panel_moments(
        simulate_euler_path(np.diag(np.linspace(0.02, 0.6, 20)), 3000) @ mixing
    )
    difference = fit_bayes(moments, None, make_rng()).drift - estimate_drift(moments)
    deviance = np.trace(
        np.linalg.solve(residual_covariance(moments), difference @ moments.gram @ difference.T)
    )
    assert deviance < 1.5 * difference.size


@pytest.mark.parametrize("d", range(2, 8))
def test_fit_supports_every_k_in_low_dimension(d):
    moments = compute_panel_moments(simulate_euler_path(0.3 * np.eye(d), 60))
    for k in (None, *range(1, d + 1)):
        fit = fit_bayes(moments, k, make_rng())
        assert fit.membership.shape == (d, fit.k)
        assert all(np.isfinite(a).all() for a in (fit.membership, fit.edge_probability, fit.drift))
    assert 0 < group_test(moments, make_rng()).p_value <= 1


def test_max_groups_bounds_the_search():
    _, moments = simulate_replication(0, **SEPARATED_GROUPS)
    assert list(fit_bayes(moments, None, make_rng(), max_groups=2).evidence) == [1, 2]
    assert fit_bayes(moments, None, make_rng(), max_groups=1).k == 1


def test_invalid_input_raises_input_error():
    values = simulate_euler_path(0.3 * np.eye(10), 200)
    with pytest.raises(InputError, match="k = 11"):
        fit_bayes(compute_panel_moments(values), 11, make_rng())
    for k in (2.5, 2.0, 0, True, "2"):
        with pytest.raises(InputError, match="`k` must be an integer"):
            fit_bayes(compute_panel_moments(values), k, make_rng())
    with pytest.raises(InputError, match="max_groups"):
        fit_bayes(compute_panel_moments(values), None, make_rng(), max_groups=0)
    with pytest.raises(InputError, match="at least 2 series"):
        fit_bayes(compute_panel_moments(values[:, :1]), None, make_rng())
    with pytest.raises(InputError, match="twice as many steps"):
        fit_bayes(compute_panel_moments(values[:20]), 2, make_rng())
