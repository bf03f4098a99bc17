import numpy as np
import pandas as pd
import pytest

from sbou_dist import InputError
from sbou_dist.inference.drift import drift_intervals, estimate_drift
from sbou_dist.panel.clustering.drift.data import prepare_drift_data
from sbou_dist.panel.fit_options import FitOptions
from sbou_dist.panel.preprocessing.pipeline import preprocess_panel
from tests.panel.panels import DAILY, STEP, YEARLY, make_block_drift, make_hourly_panel


def prepare_data(panel, **keywords):
    options = FitOptions(**keywords)
    return prepare_drift_data(preprocess_panel(panel, options), options)


def estimate_unscaled_drift(result):
    return estimate_drift(result.compute_moments()) * result.scales[:, None] / result.scales


def compute_z_scores(result):
    intervals = drift_intervals(result.compute_moments())
    scale_ratios = result.scales[:, None] / result.scales
    return (intervals.drift - make_block_drift()[0] / scale_ratios) / intervals.standard_errors


def assert_calibrated(result):
    z_scores = compute_z_scores(result)
    assert z_scores.std() == pytest.approx(1, abs=4 / np.sqrt(2 * z_scores.size))
    assert abs(np.diag(z_scores).mean()) < 4 / np.sqrt(len(z_scores))


def test_standard_errors_are_calibrated_after_harmonic_regression():
    assert_calibrated(prepare_data(make_hourly_panel() + DAILY + YEARLY))


def test_drift_equals_least_squares_on_steps_between_gaps():
    panel = make_hourly_panel(3000)
    panel.iloc[2000:] += 0.5
    panel = panel.drop(panel.index[1900:2000])
    is_nominal = np.diff(panel.index) == pd.Timedelta("1h")
    design = np.c_[panel.to_numpy()[:-1], np.ones(len(is_nominal))][is_nominal]
    slopes = np.linalg.lstsq(design, np.diff(panel, axis=0)[is_nominal] / STEP)[0]
    result = prepare_data(panel, periods="none", threshold="none")
    np.testing.assert_allclose(estimate_unscaled_drift(result), -slopes[:-1].T, atol=1e-9)


def test_short_gaps_use_their_actual_spacing():
    panel = make_hourly_panel()
    result = prepare_data(panel[np.arange(len(panel)) % 3 != 1])
    assert set(np.round(result.steps.spacings / STEP, 9)) == {1, 2}
    assert_calibrated(result)


def test_random_missing_values_retain_steps_without_bias():
    panel = make_hourly_panel()
    incomplete = panel.mask(np.random.default_rng(0).random(panel.shape) < 0.08)
    result = prepare_data(incomplete)
    assert (
        len(incomplete.dropna())
        < 0.25 * len(panel)
        < 0.8 * len(panel)
        < len(result.steps.start_rows)
    )
    assert result.values.isna().equals(incomplete.isna())
    assert_calibrated(result)


def test_standard_errors_are_calibrated_after_yearly_mstl():
    result = prepare_data(make_hourly_panel() + YEARLY, periods="year", seasonal="mstl")
    assert result.compute_moments().steps < 0.4 * 24_000
    z_scores = compute_z_scores(result)[~np.eye(18, dtype=bool)]
    assert z_scores.std() == pytest.approx(1, abs=4 / np.sqrt(2 * z_scores.size))


def test_unusable_series_are_dropped_and_reported():
    panel = make_hourly_panel(3000)
    result = prepare_data(
        panel.assign(
            copy=5 - 2 * panel["s3"],
            total=panel["s0"] + panel["s1"] + panel["s2"],
            truncated=make_hourly_panel(3000, seed=2)["s0"][2950:],
            lagged=panel["s5"].shift(),
        )
    )
    assert list(result.values.columns) == list(panel.columns)
    assert result.duplicate_series == {"copy": "s3"}
    assert result.dropped_series["total"] == "collinear with 's0', 's1', 's2'"
    assert set(result.dropped_series) == {
        "copy",
        "total",
        "truncated",
        "lagged",
    }
    assert all(repr(name) in " ".join(result.notes) for name in result.dropped_series)


def test_screening_removes_spike_and_retains_jump():
    panel = make_hourly_panel(3000)
    expected = estimate_unscaled_drift(prepare_data(panel))
    spiked_panel = panel.copy()
    spiked_panel.iloc[100:102, 0] = 1e4
    np.testing.assert_allclose(
        estimate_unscaled_drift(prepare_data(spiked_panel)), expected, atol=0.1
    )
    assert not prepare_data(spiked_panel, keep_spikes=True).values.isna().any().any()
    panel.iloc[100:, 0] += 50 * (1 - 2 * STEP) ** np.arange(2900)
    assert not prepare_data(panel).values.isna().any().any()


def test_power_threshold_rejects_large_units():
    with pytest.raises(InputError, match="depends on units"):
        prepare_data(1000 * make_hourly_panel(500), threshold="power")
