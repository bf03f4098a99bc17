"""The departures from the model, and the estimators that are meant for them."""

import numpy as np
import pytest

from sbou_dist import InputError, simulate
from tests.studies.sbou.replications import compute_outcomes


@pytest.mark.parametrize(
    ("model", "expected_lag"),
    [
        ({"psi1": 8, "jump_rate": 0}, 0),
        ({"time_averaging": True, "substeps": 8}, 1),
        ({"measurement_noise": 0.3}, 1),
    ],
)
def test_robust_intervals_cover_the_drift_of_the_scheme(model, expected_lag):
    """The 60 diagonal intervals give a standard error of 0.028."""
    scores = compute_outcomes(range(4), estimator="robust", d=15, T=300, **model)
    assert scores["coverage_diagonal"].mean() > 0.95 - 4 * 0.028
    assert 0.92 < scores["coverage_off_diagonal"].mean() < 0.98
    assert np.median(scores["instrument_lag"]) == expected_lag
    if expected_lag:
        mle_scores = compute_outcomes([0], estimator="mle", d=15, T=300, **model)
        assert mle_scores["coverage_diagonal"] < 0.2


def test_robust_select_finds_groups_only_where_they_exist():
    model = {"estimator": "robust_select", "d": 20, "T": 600, "volatility": 0.6, "B": 0.02}
    scores, null_scores = compute_outcomes([0], **model), compute_outcomes([0], psi2=0, **model)
    assert scores["rejected"] == scores["k_correct"] == null_scores["one_group"] == 1
    assert null_scores["false_edges"] == pytest.approx(380 * (1 - null_scores["zeros_rr"]))


def test_measurement_noise_is_relative_to_each_series():
    covariance = np.diag([0.1, 9])
    model = {"d": 2, "T": 4000, "dt": 0.01, "psi2": 0, "noise_covariance": covariance, "k": 1}
    path = simulate(measurement_noise=0.5, **model)["path"].values
    first, second = (np.mean(path[lag:] * path[:-lag], axis=0) for lag in (1, 2))
    signal_variance = first**2 / second
    assert np.sqrt(path.var(axis=0) / signal_variance - 1) == pytest.approx([0.5, 0.5], abs=0.025)


def test_innovations_finds_the_groups_of_the_noise_and_spectral_does_not():
    model = {"d": 18, "k": 3, "T": 100, "psi2": 0, "noise_within": 0.3, "noise_correlation": 0.1}
    assert (compute_outcomes(range(3), estimator="innovations", **model)["ari"] == 1).all()
    assert compute_outcomes(range(3), estimator="spectral", **model)["ari"].mean() < 0.5
    with pytest.raises(InputError, match="singular or indefinite"):
        compute_outcomes([0], **model | {"noise_correlation": 0.9})
