import numpy as np
import pytest

from sbou_dist.errors import InputError
from sbou_dist.inference.drift import estimate_drift, estimate_drift_float32, residual_covariance
from sbou_dist.inference.filters import calibrate
from sbou_dist.inference.moments import MomentAccumulator, moments_of
from sbou_dist.inference.step_sums import StepBlock
from sbou_dist.kernels.memory_layout import allocate_padded_block

SUM_FIELDS = ("gram", "cross", "variation", "level", "change", "steps", "duration")


def simulate_steps(n=5000, d=7, seed=0):
    rng = np.random.default_rng(seed)
    spacings, states = rng.uniform(0.01, 0.1, n), rng.normal(1, 1, (n, d))
    return states, (rng.standard_t(4, (n, d)) - 0.3 * states) * np.sqrt(spacings)[:, None], spacings


def compute_moments(states, increments, spacings):
    return moments_of(states, increments, spacings, calibrate("none", increments, spacings))


def assert_moments_close(actual, expected, **tolerance):
    for name in SUM_FIELDS:
        assert np.allclose(getattr(actual, name), getattr(expected, name), **tolerance), name


@pytest.mark.parametrize("exponent", [0.25, np.linspace(0.1, 0.4, 7)])
def test_power_filter_estimate_matches_corollary_a_4(exponent):
    states, increments, spacings = simulate_steps()
    filtered = increments * (np.abs(increments) <= spacings[:, None] ** exponent)
    assert 0.02 < np.mean(filtered == 0) < 0.5
    expected = -filtered.T @ states @ np.linalg.inv((states.T * spacings) @ states)
    jump_filter = calibrate("power", increments, spacings, exponent)
    assert np.allclose(
        estimate_drift(moments_of(states, increments, spacings, jump_filter)), expected
    )
    assert np.array_equal(jump_filter.apply(increments, spacings).increments, filtered)


def test_centred_estimate_matches_weighted_least_squares_with_intercept():
    states, increments, spacings = simulate_steps()
    sqrt_spacings = np.sqrt(spacings)[:, None]
    design = np.c_[states, np.ones(len(states))] * sqrt_spacings
    coefficients = np.linalg.lstsq(design, increments / sqrt_spacings)[0]
    residuals = increments / sqrt_spacings - design @ coefficients
    centred = compute_moments(states, increments, spacings).centred()
    assert np.allclose(estimate_drift(centred), -coefficients[:-1].T)
    assert np.allclose(residual_covariance(centred), residuals.T @ residuals / (len(states) - 8))


def test_moment_transformations_match_transformed_data():
    states, increments, spacings = simulate_steps()
    moments, vector, indices = (
        compute_moments(states, increments, spacings),
        np.arange(1.0, 8),
        [5, 0, 2],
    )
    partial_moments = [
        compute_moments(states[rows], increments[rows], spacings[rows])
        for rows in np.s_[:123, 123:]
    ]
    assert_moments_close(partial_moments[0] + partial_moments[1], moments)
    assert_moments_close(
        moments.shift_series(vector), compute_moments(states + vector, increments, spacings)
    )
    assert_moments_close(
        moments.scale_series(vector),
        compute_moments(states * vector, increments * vector, spacings),
    )
    assert_moments_close(
        moments.select_series(indices),
        compute_moments(states[:, indices], increments[:, indices], spacings),
    )


@pytest.mark.parametrize("d", [1, 2, 3, 4, 5, 11, 12, 13, 47, 49, 50, 98, 301])
@pytest.mark.parametrize("is_uniform", [True, False])
def test_float32_accumulator_matches_matrix_products(d, is_uniform):
    states, increments, spacings = simulate_steps(208, d)
    spacings = np.full(208, 0.05) if is_uniform else spacings * (spacings > 0.02)
    blocks = [allocate_padded_block(d, 512) for _ in range(2)]
    for block, rows in zip(blocks, (states, increments), strict=True):
        block[:d], block[:d, :208] = 1e6, rows.T
    accumulator = MomentAccumulator(calibrate("none", increments, spacings), 512, np.float32)
    accumulator.add_block(StepBlock(d, *blocks, spacings.astype(np.float32), np.arange(208)), 208)
    mask = spacings > 0
    actual, y, dy, h = accumulator.to_moments(), states[mask], increments[mask], spacings[mask]
    expected = [(y.T * h) @ y, dy.T @ y, (dy.T / h) @ dy, h @ y, dy.sum(0), len(h), h.sum()]
    for name, value in zip(SUM_FIELDS, expected, strict=True):
        assert np.allclose(getattr(actual, name), value, atol=1e-5 * np.abs(value).max()), name


@pytest.mark.parametrize("scale", [1e-30, 1, 1e30])
@pytest.mark.parametrize("offset", [0, 3, 100, 1e4])
def test_float32_drift_is_accurate_to_four_digits_under_collinearity(scale, offset):
    states, increments, spacings = simulate_steps(400, 140)
    states = scale * (states + offset)
    sqrt_spacings = np.sqrt(spacings)[:, None]
    expected = -np.linalg.lstsq(states * sqrt_spacings, scale * increments / sqrt_spacings)[0].T
    actual = estimate_drift_float32(compute_moments(states, scale * increments, spacings))
    assert np.linalg.norm(actual - expected) < 1e-4 * np.linalg.norm(expected)


def test_estimate_drift_rejects_too_few_steps():
    with pytest.raises(InputError, match="7 series cannot be estimated from these 5 steps"):
        estimate_drift(compute_moments(*simulate_steps(5)))
