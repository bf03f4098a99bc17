from dataclasses import replace

import numpy as np
import pytest
from scipy.linalg import logm

from benchmarks.drift_scenarios import (
    SCENARIOS,
    Scenario,
    discretise_model,
    draw_model,
    simulate_panel,
)
from sbou_dist import InputError
from sbou_dist.inference.drift import estimate_drift
from sbou_dist.inference.robust.estimation import estimate_robust_drift


def estimate(values, times=None, **keywords):
    return estimate_robust_drift(
        values, np.arange(len(values)) if times is None else times, **keywords
    )


def assert_calibrated(z_scores):
    """Check the (replications, d, d) z-scores within four standard errors, for n_eff = n / 2."""
    diagonal = np.diagonal(z_scores, axis1=1, axis2=2)
    assert abs(diagonal.mean()) < 4 * np.sqrt(2 / diagonal.size)
    assert np.sqrt(np.mean(np.square(z_scores))) == pytest.approx(1, abs=4 / np.sqrt(z_scores.size))


def compute_z_scores(result, drift):
    return (result.drift - drift) / result.standard_errors


@pytest.mark.parametrize(
    ("name", "lags"),
    [
        ("model", {0}),
        ("decay 1", {0}),
        ("averaged, noise", {1}),
        ("noise 0.3", {1}),
        ("common volatility", {0}),
        ("own volatility", {0}),
        ("CAR(2)", set(range(3, 11))),
        ("unequal speeds", {0}),
    ],
)
def test_intervals_are_calibrated_with_jumps_and_missing_values(name, lags):
    scenario = replace(SCENARIOS[name], series_count=12, row_count=3000, is_contaminated=True)
    samples = [simulate_panel(scenario, "groups", g) for g in np.random.default_rng(0).spawn(4)]
    results = [estimate(sample.values) for sample in samples]
    assert {result.adjustments.lag for result in results} <= lags
    pairs = zip(results, samples, strict=True)
    assert_calibrated(np.array([compute_z_scores(result, s.drift) for result, s in pairs]))


def test_long_clean_path_gives_logarithm_of_least_squares():
    values = simulate_panel(Scenario(40_000, 6, decay=0.8), "groups", np.random.default_rng(0))[0]
    design = np.c_[values[:-1], np.ones(len(values) - 1)]
    transition = np.linalg.lstsq(design, values[1:])[0][:-1].T
    result = estimate(values, np.arange(len(values)) / 4, clip_jumps=False)
    np.testing.assert_allclose(result.transition, transition, atol=1e-10)
    assert np.abs(compute_z_scores(result, -4 * logm(transition))).max() < 0.5


@pytest.mark.parametrize("decay", [0.1, 0.6])
def test_intervals_are_calibrated_at_irregular_times(decay):
    rng, z_scores = np.random.default_rng(0), []
    for _ in range(3):
        drift, covariance, _ = draw_model(Scenario(series_count=12, decay=decay), "groups", rng)
        laws = {
            step: discretise_model(drift * step, covariance * step) for step in (0.2, 1, 1.4, 3)
        }
        roots = {step: np.linalg.cholesky(law[1]) for step, law in laws.items()}
        steps = rng.choice(list(laws), 5000, p=[0.25, 0.35, 0.25, 0.15])
        values = rng.standard_normal((5001, 12))
        for row, step in enumerate(steps):
            values[row + 1] = laws[step][0] @ values[row] + roots[step] @ values[row + 1]
        z_scores.append(compute_z_scores(estimate(values, np.append(0, steps.cumsum())), drift))
    assert_calibrated(np.array(z_scores))


def test_late_starts_under_correlated_noise_keep_every_increment():
    z_scores = []
    for rng in np.random.default_rng(0).spawn(6):
        values, drift, _ = simulate_panel(Scenario(4000, 12, decay=0.2), "noise_groups", rng)
        values[:3000, ::3] = values[2500:, 1] = np.nan
        result = estimate(values)
        assert result.adjustments.increment_count == np.isfinite(np.diff(values, axis=0)).sum()
        z_scores.append(compute_z_scores(result, drift))
    assert_calibrated(np.array(z_scores))


def test_bias_of_removed_sinusoids_is_corrected():
    times, frequencies, z_scores = np.arange(1000), np.arange(1, 7) / 500, []
    angles = 2 * np.pi * np.outer(times, frequencies)
    design = np.c_[np.ones(1000), np.cos(angles), np.sin(angles)]
    for rng in np.random.default_rng(0).spawn(20):
        values, drift, _ = simulate_panel(Scenario(1000, 6, decay=0.1), "diagonal", rng)
        values -= design @ np.linalg.lstsq(design, values)[0]
        z_scores.append(compute_z_scores(estimate(values, removed_frequencies=frequencies), drift))
    assert abs(np.diagonal(z_scores, axis1=1, axis2=2).mean()) < 4 / np.sqrt(120)


def test_estimate_is_equivariant_to_units_offsets_and_order():
    rng = np.random.default_rng(0)
    scenario = Scenario(1500, 9, is_averaged=True, volatility="common", is_contaminated=True)
    values, scales = simulate_panel(scenario, "groups", rng).values, 10 ** rng.uniform(-6, 6, 9)
    order, expected = rng.permutation(9), estimate(values)
    result = estimate(((values + 1000) * scales)[:, order], 7 + np.arange(1500) * 60.0)
    for name in ("drift", "standard_errors"):
        matrix = getattr(expected, name) * scales[:, None] / scales / 60
        np.testing.assert_allclose(getattr(result, name), matrix[np.ix_(order, order)], rtol=1e-5)


def test_halves_of_the_blocks_average_to_the_whole_with_twice_the_variance():
    values = simulate_panel(Scenario(4001, 20), "groups", np.random.default_rng(0)).values
    result = estimate(values, blocks=np.split(np.arange(4000), 4))
    first, second = (estimate_drift(result.compute_moments(half)) for half in ([0, 2], [1, 3]))
    np.testing.assert_allclose((first + second) / 2, estimate_drift(result.moments), atol=1e-8)
    assert np.std(first - second) == pytest.approx(2, rel=4 / np.sqrt(800))


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda values, times: (values[:, 0], times), "shape"),
        (lambda values, times: (values, times[::-1]), "ascending"),
        (lambda values, times: (values[:8], times[:8]), "more than 8 observed increments"),
        (lambda values, times: (values * [1, 1, 0, 1], times), "series 2 is constant"),
        (lambda values, times: (values[:, [0, 1, 2, 2]], times), "collinear"),
    ],
)
def test_unusable_path_is_refused_with_its_cause(edit, message):
    values = np.random.default_rng(0).standard_normal((100, 4))
    with pytest.raises(InputError, match=message):
        estimate_robust_drift(*edit(values, np.arange(100)))


def test_unusual_series_give_finite_estimates():
    for rng in np.random.default_rng(0).spawn(30):
        row_count, d = rng.integers(60, 400), rng.integers(2, 9)
        shocks = rng.standard_t(rng.choice([1, 3, 30]), (row_count, d))
        shocks *= rng.random(shocks.shape) < rng.choice([0.2, 1], d)
        values, coefficients = shocks.round(rng.choice([0, 6])), rng.choice([-0.9, 0, 0.9, 1.01], d)
        for row in range(1, row_count):
            values[row] += coefficients * values[row - 1]
        values[rng.random(values.shape) < rng.choice([0, 0.2])] = np.nan
        result = estimate(values, rng.choice([1, 1, 1, 2, 30], row_count).cumsum())
        assert np.isfinite(result.drift).all()
        assert (result.standard_errors > 0).all()
        assert np.linalg.eigvalsh(result.moments.gram).min() > 0


def test_only_true_autocorrelation_is_reported_without_a_strong_instrument():
    noise = np.random.default_rng(0).standard_normal((600, 100))
    assert estimate(noise).adjustments.is_lag_sufficient
    moving_average = noise[3:, :10] + noise[:-3, :10]
    moving_average[:, 1:] += noise[2:-1, 1:10]
    assert not estimate(moving_average).adjustments.is_lag_sufficient
