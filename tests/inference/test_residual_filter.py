"""The `adaptive` filter of a path, against the oracle filter, least squares and its definition."""

import numpy as np
import pytest
from scipy.signal import lfilter

from sbou_dist.inference.drift import estimate_drift
from sbou_dist.inference.filters import calibrate
from sbou_dist.inference.moments import moments_of
from sbou_dist.inference.residual_filter import calibrate_on_steps
from sbou_dist.inference.step_sums import StepBlock, StepSums, build_step_block
from sbou_dist.kernels.drift_pilot import compute_peak_squares, fit_sparse_pilot
from sbou_dist.kernels.memory_layout import map_columns_to_steps
from sbou_dist.studies.sbou.simulation import get_moment_settings, simulate_data
from sbou_dist.studies.sbou.truth import draw_truth
from tests.studies.sbou.replications import (
    Streams,
    compute_outcomes,
    make_cell,
    simulate_replication,
)


def simulate_steps(innovations, drift):
    """Return the states, increments and unit spacings of Y ← Y − `drift` Y + innovation."""
    roots, vectors = np.linalg.eig(np.eye(len(drift)) - drift)
    modes = np.linalg.solve(vectors, innovations.T)
    path = (vectors @ [lfilter([1], [1, -root], x) for root, x in zip(roots, modes, strict=True)]).T
    return path.real[:-1], np.diff(path.real, axis=0), np.ones(len(path) - 1)


def simulate_jump_steps(step_count=6000, jump_size=100):
    rng = np.random.default_rng(0)
    drift = np.diag([0.1, 0.08, 0.06, 0.12, 0.05])
    drift[1, 0], drift[3, 4] = 0.05, -0.04
    jumps = jump_size * rng.normal(size=(step_count, 5)) * (rng.random((step_count, 5)) < 0.02)
    return drift, jumps[1:], simulate_steps(rng.normal(size=jumps.shape) + jumps, drift)


def compute_moments(kind, states, increments, spacings):
    return moments_of(states, increments, spacings, calibrate(kind, increments, spacings))


def filter_block(jump_filter, block):
    sums = StepSums(block.dimension, len(block.spacings) + 16, np.float64, False)
    weights = jump_filter.filter_block(block, jump_filter.prepare_steps(block), 0, sums)
    return sums.filtered[: block.dimension, : len(weights)], weights


@pytest.mark.parametrize(
    "parameters",
    [
        *({"jump_scale": scale} for scale in (1, 2, 3, 5, 10, 30, 1000)),
        {"jump_scale": 30, "jumps": "independent"},
        {"jump_scale": 30, "jumps": "independent", "theta": 0.35},
        {"jump_scale": 30, "jump_rate": 0.02},
        {"jump_scale": 30, "jump_rate": 4},
        {"jump_scale": 30, "noise_correlation": 0.7},
        {"jump_scale": 30, "d": 40, "T": 274},
    ],
    ids=str,
)
@pytest.mark.parametrize("replication_count", [8, pytest.param(100, marks=pytest.mark.slow)])
def test_intervals_cover_and_error_is_near_oracle_after_large_jumps(parameters, replication_count):
    parameters = {"estimator": "mle", "d": 20} | parameters
    adaptive, oracle = (
        compute_outcomes(range(replication_count), threshold=threshold, **parameters)
        for threshold in ("adaptive", "oracle")
    )
    standard_error = np.sqrt(0.95 * 0.05 / (replication_count * parameters["d"]))
    tolerance = max(0.03, 3 * standard_error)
    assert adaptive["coverage_diagonal"].mean() == pytest.approx(0.95, abs=tolerance)
    assert adaptive["coverage_off_diagonal"].mean() == pytest.approx(0.95, abs=0.03)
    assert adaptive["drift_error"].mean() < 1.5 * oracle["drift_error"].mean()


def test_moments_of_matches_oracle_after_large_jumps():
    drift, jumps, (states, increments, spacings) = simulate_jump_steps()
    adaptive, unfiltered, oracle = (
        np.linalg.norm(estimate_drift(compute_moments(kind, states, values, spacings)) - drift)
        for kind, values in [
            ("adaptive", increments),
            ("none", increments),
            ("none", increments - jumps),
        ]
    )
    assert adaptive < 1.2 * oracle < 0.2 * unfiltered


@pytest.mark.parametrize("volatility_count", [1, 20])
@pytest.mark.parametrize(("persistence", "log_sd"), [(0.99, 0.6), (0.999, 1.0)])
def test_drift_is_not_shrunk_under_stochastic_volatility(volatility_count, persistence, log_sd):
    rng, step_count = np.random.default_rng(0), 20_000
    shocks = log_sd * np.sqrt(1 - persistence**2) * rng.normal(size=(step_count, volatility_count))
    volatility = np.exp(lfilter([1], [1, -persistence], shocks, axis=0))
    drift = 0.05 * np.eye(20) - 0.015 * np.roll(np.eye(20), 1, axis=1)
    steps = simulate_steps(volatility * rng.normal(size=(step_count, 20)), drift)
    adaptive, unfiltered = (
        estimate_drift(compute_moments(k, *steps)) for k in ("adaptive", "none")
    )
    assert np.trace(adaptive) == pytest.approx(np.trace(unfiltered), rel=0.015)
    assert adaptive[drift < 0].sum() == pytest.approx(unfiltered[drift < 0].sum(), rel=0.03)
    # Negative control: thresholds on the raw increments shrink the diagonal.
    states, increments, spacings = steps
    raw = calibrate("adaptive", increments, spacings).apply(increments, spacings)
    mask = raw.step_mask
    shrunk = estimate_drift(
        compute_moments("none", states[mask], raw.increments[mask], spacings[mask])
    )
    assert np.trace(shrunk) < 0.95 * np.trace(unfiltered)


def test_thresholds_follow_volatility_that_rises_after_calibration():
    innovations = np.random.default_rng(0).normal(size=(2049, 200))
    innovations[1024:] *= 8
    steps = simulate_steps(innovations, 0.1 * np.eye(200))
    jump_filter = calibrate_on_steps("adaptive", *(array[:1000] for array in steps))
    block = build_step_block(*(array[1024:] for array in steps))
    filtered, weights = filter_block(jump_filter, block)
    assert weights.mean() > 0.99
    assert filtered.var() == pytest.approx(block.increments.var(), rel=0.1)


def test_filter_is_equivariant_to_order_units_and_offsets():
    _, _, (states, increments, spacings) = simulate_jump_steps()
    order, scales = [3, 0, 4, 2, 1], np.array([1e-8, 1, -30, 1e8, 0.2])
    expected = compute_moments("adaptive", states, increments, spacings).centred()
    actual = compute_moments(
        "adaptive",
        ((states + 1e3) * scales)[:, order],
        (increments * scales)[:, order],
        60 * spacings,
    )
    restored = actual.centred().select_series(np.argsort(order)).scale_series(1 / scales)
    assert restored.steps == expected.steps
    np.testing.assert_allclose(60 * estimate_drift(restored), estimate_drift(expected), atol=1e-8)


@pytest.mark.parametrize("step_count", [700, 1024, 2048])
def test_filtered_block_does_not_depend_on_column_order(step_count):
    _, _, steps = simulate_jump_steps(step_count + 1)
    block, jump_filter = build_step_block(*steps), calibrate_on_steps("adaptive", *steps)
    order = np.random.default_rng(0).permutation(700)
    order = order if step_count == 700 else map_columns_to_steps(step_count)
    permuted = StepBlock(5, *(np.ascontiguousarray(array[..., order]) for array in block[1:]))
    expected, actual = filter_block(jump_filter, block), filter_block(jump_filter, permuted)
    for expected_array, actual_array in zip(expected, actual, strict=True):
        np.testing.assert_allclose(actual_array, expected_array[..., order], atol=1e-9)


@pytest.mark.parametrize("sampling", [{}, {"substeps": 3, "sampling": "irregular"}], ids=str)
def test_shared_horizons_equal_separate_runs_while_pilot_is_refitted(sampling):
    parameters, horizons = {"d": 30, "jump_scale": 30, **sampling}, (20, 100, 128, 500)
    cells = [make_cell(T=horizon, **parameters) for horizon in horizons]
    truth, settings = draw_truth(cells[0], Streams(0)), list(map(get_moment_settings, cells))
    data = simulate_data(cells[0], settings, truth, Streams(0))
    for horizon, (_, get_moments) in zip(horizons, data, strict=True):
        shared, separate = get_moments(), simulate_replication(0, T=horizon, **parameters)[1]
        np.testing.assert_array_equal(shared.cross, separate.cross)
        np.testing.assert_array_equal(shared.gram, separate.gram)


def test_pilot_is_least_squares_on_the_relevant_regressors():
    drift, jumps, (states, increments, spacings) = simulate_jump_steps()
    # The last series duplicates the first, and must not be selected with it.
    states, increments = states[:, [0, 1, 2, 3, 4, 0]] + 50, (increments - jumps)[:, [*range(5), 0]]
    sums = states.T @ states, increments.T @ states, states.sum(0), increments.sum(0)
    peaks = compute_peak_squares(np.ascontiguousarray(states.T), spacings, 6)
    moments = (*sums, len(spacings), spacings.sum())
    intercepts, row_starts, columns, coefficients = fit_sparse_pilot(
        moments, np.ones(6), peaks, 1.0
    )
    for i in range(5):
        entries = slice(row_starts[i], row_starts[i + 1])
        assert sorted(columns[entries] % 5) == list(np.flatnonzero(drift[i]))
        expected = np.linalg.lstsq(np.c_[states[:, columns[entries]], spacings], increments[:, i])[
            0
        ]
        np.testing.assert_allclose([*coefficients[entries], intercepts[i]], expected, rtol=1e-6)


@pytest.mark.parametrize("step_count", [1, 2, 5, 500])
def test_moments_are_finite_for_short_constant_and_sparse_series(step_count):
    rng = np.random.default_rng(0)
    increments = rng.normal(size=(step_count, 3)) * [1, 0, 1]
    increments[:, 2] *= rng.random(step_count) < 0.05
    states = increments.cumsum(0) - increments + 7
    moments = compute_moments("adaptive", states, increments, np.ones(step_count))
    assert all(np.isfinite(matrix).all() for matrix in (moments.cross, moments.variation))
    assert moments.variation[1, 1] == 0
    assert moments.variation[2, 2] == pytest.approx((increments[:, 2] ** 2).sum(), rel=0.1)
