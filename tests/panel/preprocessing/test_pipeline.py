import numpy as np
import pandas as pd
import pytest
from statsmodels.tsa.seasonal import MSTL
from statsmodels.tsa.stattools import acf, adfuller

from sbou_dist import InputError
from sbou_dist.panel.clustering.diagnostics import (
    compute_adf_statistic,
    compute_autocorrelation,
)
from sbou_dist.panel.fit_options import FitOptions
from sbou_dist.panel.preprocessing.mstl import compute_mstl_seasonal
from sbou_dist.panel.preprocessing.pipeline import preprocess_panel
from tests.panel.panels import DAILY, HOURS, YEARLY, make_hourly_panel


def run_preprocessing(panel, **options):
    return preprocess_panel(panel, FitOptions(**options))


@pytest.mark.parametrize(("hours", "periods"), [(1500, [24, 168]), (1100, [7, 365]), (205, [12])])
def test_mstl_matches_statsmodels(hours, periods):
    values = make_hourly_panel().to_numpy()[:hours, :9]
    values = values + sum(np.sin(2 * np.pi * HOURS[:hours] / period) for period in periods)
    expected = MSTL(values[:, 8], periods=periods).fit().seasonal.reshape(hours, -1).sum(axis=1)
    difference = compute_mstl_seasonal(values, periods)[:, 8] - expected
    assert np.abs(difference).max() < 0.02 * (values[:, 8] - expected).std()


def test_only_detected_cycles_are_removed():
    assert run_preprocessing(make_hourly_panel()).seasonality.methods == {}
    result = run_preprocessing(make_hourly_panel() + DAILY + YEARLY)
    assert result.seasonality.methods == {1: "harmonic", 365.25: "harmonic"}
    assert (result.values - make_hourly_panel()).std().max() < 0.3 * result.values.std().min()


@pytest.mark.parametrize("missing_fraction", [0, 0.02])
def test_time_varying_cycle_selects_mstl(missing_fraction):
    panel = make_hourly_panel()
    is_missing = np.random.default_rng(0).random(panel.shape) < missing_fraction
    result = run_preprocessing((panel + 2 * DAILY * (1 + YEARLY)).mask(is_missing))
    assert result.seasonality.methods[1] == "mstl"
    assert (result.values - panel).std().max() < 0.3 * panel.std().min()


def test_mstl_rejects_two_cycles():
    with pytest.raises(InputError, match="removes nearly all"):
        run_preprocessing(make_hourly_panel(340), periods="week", seasonal="mstl")


def test_seasonal_adjustment_uses_irregular_times():
    panel = make_hourly_panel(6000)
    jitter = pd.to_timedelta(np.random.default_rng(0).uniform(0, 600, 6000).round(), "s")
    panel = panel.set_axis(panel.index + jitter)
    days = np.asarray((panel.index - panel.index[0]) / pd.Timedelta("1D"))
    result = run_preprocessing(panel.add(5 * np.sin(2 * np.pi * days), axis=0))
    assert (result.values - panel).std().max() < 0.1 * panel.std().min()
    with pytest.raises(InputError, match="regular grid"):
        run_preprocessing(panel, periods="day", seasonal="mstl")


@pytest.mark.parametrize("periods", ["day", "24", "24h", "1 days", [24], 24, ["d"]])
def test_period_formats_parse_to_same_length(periods):
    (period,) = run_preprocessing(make_hourly_panel(500), periods=periods).seasonality.methods
    assert period == pytest.approx(1)


@pytest.mark.parametrize("periods", ["year", "1", "m", "daily,", "-3", "s"])
def test_invalid_periods_are_rejected(periods):
    with pytest.raises(InputError, match="period"):
        run_preprocessing(make_hourly_panel(500), periods=periods)


@pytest.mark.parametrize(
    ("transform", "message"),
    [
        (lambda panel: panel[:19], "too few rows"),
        (lambda panel: panel.iloc[:, :2], "2 series"),
        (lambda panel: 0 * panel, "constant"),
        (lambda panel: pd.DataFrame(np.zeros((5, 5001))), "5,001 series"),
    ],
)
def test_preprocessing_rejects_unusable_panels(transform, message):
    with pytest.raises(InputError, match=message):
        run_preprocessing(transform(make_hourly_panel(500)))


@pytest.mark.filterwarnings("ignore:adfuller currently returns")
def test_diagnostics_match_statsmodels():
    result = run_preprocessing(make_hourly_panel(3000))
    series = result.values["s0"].to_numpy()
    expected = adfuller(series, maxlag=4, autolag=None)[0]
    assert compute_adf_statistic(series) == pytest.approx(expected)
    np.testing.assert_allclose(
        compute_autocorrelation(result, "s0", 30), acf(series, nlags=30, adjusted=True), atol=1e-9
    )


def test_only_series_without_information_are_dropped():
    panel = make_hourly_panel(3000)
    panel = panel.assign(copy=2 * panel["s3"], truncated=panel["s0"][2900:])
    unusable = {"constant": 3.0, "ramp": np.arange(3000) / 7, "step": np.arange(3000) // 2000}
    result = run_preprocessing(panel.assign(**unusable, short=panel["s1"][:19]))
    assert result.values.isna().equals(panel.isna())
    assert set(result.dropped_series) == {*unusable, "short"}
    assert all(repr(name) in " ".join(result.notes) for name in result.dropped_series)
