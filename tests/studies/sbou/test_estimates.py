"""Statistical properties of the drift estimator on simulated paths."""

import numpy as np
import pytest
from scipy.linalg import expm

from sbou_dist.inference.drift import drift_intervals, estimate_drift, residual_covariance
from sbou_dist.inference.filters import calibrate
from sbou_dist.inference.moments import moments_of
from sbou_dist.studies.sbou.simulation import start_process
from tests.model.reference import record_noise, simulate_reference_path
from tests.studies.sbou.replications import (
    Streams,
    compute_outcomes,
    make_cell,
    simulate_replication,
)


@pytest.mark.parametrize(
    "parameters",
    [
        {"d": 100, "T": 4384, "threshold": "none"},
        {"d": 37, "T": 500, "threshold": "none", "noise_correlation": 0.9},
        {"d": 20, "T": 300, "threshold": "none", "levy_drift": 50.0},
        {"d": 30, "T": 300, "threshold": "power", "substeps": 3, "sampling": "irregular"},
    ],
)
def test_float32_moments_change_drift_by_under_one_percent_of_standard_error(parameters):
    truth, actual = simulate_replication(0, **parameters)
    cell = make_cell(**parameters)
    process = start_process(cell, truth, Streams(0))
    times, path = process.simulate_path(round(cell["T"] * 24) * cell["substeps"])
    steps = np.diff(path, axis=0), np.diff(times)
    expected = moments_of(path[:-1] + truth.mean, *steps, calibrate(cell["threshold"], *steps))
    expected = expected.centred() if truth.mean.any() else expected
    assert actual.steps == expected.steps
    error = np.abs(estimate_drift(actual) - estimate_drift(expected))
    assert (error / drift_intervals(expected).standard_errors).max() < 0.01


def test_float32_paths_change_drift_by_under_one_percent_of_standard_error(monkeypatch):
    """Compare with a float64 recursion on the same noise, with the paper's filter."""
    noise_blocks = record_noise(monkeypatch)
    truth, actual = simulate_replication(0, d=50, T=274, threshold="power")
    shocks = np.concatenate(noise_blocks, axis=1)[0]
    path = simulate_reference_path(truth.drift, 1 / 24, np.zeros(50), shocks)[
        1024 : 1025 + 274 * 24
    ]
    steps = np.diff(path, axis=0), np.full(274 * 24, 1 / 24)
    expected = moments_of(path[:-1], *steps, calibrate("power", *steps))
    error = np.abs(estimate_drift(actual) - estimate_drift(expected))
    assert (error / drift_intervals(expected).standard_errors).max() < 0.01


@pytest.mark.parametrize(
    ("parameters", "replication_count"),
    [
        ({"d": 10, "T": 1096, "dt": 0.01}, 200),
        ({"d": 100, "T": 274}, 25),
        ({"d": 40, "T": 2000, "jumps": "independent"}, 50),
        ({"d": 40, "T": 274, "noise_correlation": 0.5, "levy_drift": 3}, 50),
    ],
)
def test_drift_intervals_have_nominal_coverage(parameters, replication_count):
    scores = compute_outcomes(range(replication_count), estimator="mle", **parameters)
    assert 0.93 < scores["coverage_diagonal"].mean() < 0.97
    assert 0.93 < scores["coverage_off_diagonal"].mean() < 0.97


def test_uncorrected_diagonal_has_bias_d_over_t():
    truth, moments = simulate_replication(0, d=100, T=274, jump_rate=0)
    errors = np.diag(estimate_drift(moments) - truth.drift)
    standard_errors = np.diag(drift_intervals(moments).standard_errors)
    assert errors.mean() == pytest.approx(101 / 274, abs=4 * standard_errors.mean() / 10)
    assert np.mean(np.abs(errors) < 1.96 * standard_errors) < 0.4


@pytest.mark.parametrize("jumps", ["common", "independent", "gamma", "nig"])
def test_drift_error_converges_at_root_t_only_with_adaptive_filter(jumps):
    def compute_rmse(horizon, threshold):
        parameters = {"d": 12, "T": horizon, "jumps": jumps, "threshold": threshold}
        return np.sqrt(np.mean(compute_outcomes(range(5), **parameters)["drift_error"] ** 2))

    adaptive_rmse = compute_rmse(32_000, "adaptive")
    slope = np.log(adaptive_rmse / compute_rmse(500, "adaptive")) / np.log(64)
    assert slope == pytest.approx(-0.5, abs=0.05)
    assert compute_rmse(32_000, "power") > 5 * adaptive_rmse


@pytest.mark.parametrize(
    "parameters",
    [
        {"d": 30, "noise_correlation": 0.5},
        {"d": 30, "threshold": "oracle", "jumps": "nig"},
        {
            "d": 30,
            "threshold": "oracle",
            "substeps": 4,
            "sampling": "irregular",
            "dt": 0.004,
            "T": 200,
        },
    ],
)
def test_residual_covariance_matches_brownian_covariance(parameters):
    truth, moments = simulate_replication(1, **{"T": 2000, **parameters})
    expected = truth.noise.get_brownian_covariance()
    errors = np.sqrt((1 + expected**2) / moments.steps)
    assert np.abs((residual_covariance(moments) - expected) / errors).max() < 5.5


def test_substeps_and_exact_scheme_have_same_discretisation_bias():
    for parameters in ({"scheme": "exact"}, {"substeps": 64}):
        truth, moments = simulate_replication(
            2, d=5, T=5000, dt=0.25, threshold="none", **parameters
        )
        intervals = drift_intervals(moments)
        limit = (np.eye(5) - expm(-0.25 * truth.drift)) / 0.25
        assert np.abs((intervals.drift - limit) / intervals.standard_errors).max() < 4
        assert np.abs((intervals.drift - truth.drift) / intervals.standard_errors).max() > 10
