import numpy as np
import pytest

from sbou_dist import InputError, simulate
from sbou_dist.inference.drift import drift_intervals
from tests.studies.sbou.replications import make_cell, simulate_replication


@pytest.mark.parametrize(
    "parameters",
    [
        {"jump_scale": 1e4, "threshold": "oracle"},
        {"jump_scale": 1e5, "jump_rate": 0.01, "threshold": "oracle"},
        {"noise_correlation": 1 - 1e-7},
        {"noise_correlation": -1 / 9 + 1e-8},
        {"noise_covariance": np.eye(10) * 1e-6 + 1},
        {"drift_matrix": 2 * np.eye(10) + 6 * np.eye(10, k=1)},
        {"levy_drift": 1e6, "psi1": 0.01, "psi2": 0.01, "T": 20_000},
    ],
)
def test_estimates_stay_calibrated_at_extreme_parameters(parameters):
    jump_rate = 1 if "jump_scale" in parameters else 0
    defaults = {"d": 10, "T": 1000, "threshold": "none", "jump_rate": jump_rate}
    truth, moments = simulate_replication(0, **defaults | parameters)
    intervals = drift_intervals(moments)
    # Whitened, both errors consist of 100 entries that are about N(0, 1), with an RMS near 1.
    whitening = np.linalg.inv(np.linalg.cholesky(truth.noise.get_brownian_covariance()))
    drift_error = whitening @ (intervals.drift - truth.drift) @ np.linalg.cholesky(moments.gram)
    noise_error = whitening @ intervals.noise_covariance @ whitening.T - np.eye(10)
    for error in (drift_error, noise_error * np.sqrt(moments.steps)):
        assert 0.65 < np.sqrt(np.mean(error**2)) < 1.4


@pytest.mark.parametrize(
    "parameters", [{"jump_scale": 1e6}, {"drift_matrix": 2 * np.eye(10) + 20 * np.eye(10, k=1)}]
)
def test_unresolvable_noise_is_refused(parameters):
    with pytest.raises(InputError, match="would round away"):
        simulate_replication(0, d=10, T=100, **parameters)
    with pytest.raises(InputError, match="would round away"):
        simulate(d=10, T=100, k=1, **parameters)


def test_large_mean_without_intercept_is_refused():
    make_cell(levy_drift=1e3, intercept="never")
    with pytest.raises(InputError, match="levy_drift is too large"):
        make_cell(levy_drift=1e6, intercept="never")
