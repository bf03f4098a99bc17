import re

import numpy as np
import pandas as pd
import pytest

from sbou_dist import InputError, SBOUClustering, fit_panel
from sbou_dist.panel.fit_options import FitOptions
from sbou_dist.panel.preprocessing.pipeline import preprocess_panel
from tests.panel.panels import make_daily_panel

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "error::RuntimeWarning")


def draw_noise(row_count, d):
    return np.random.default_rng(0).standard_normal((row_count, d))


@pytest.mark.parametrize("clock", ["auto", "calendar", "rows"])
def test_unit_root_is_found_on_trading_days(clock):
    panel = make_daily_panel(draw_noise(1000, 8), np.array([0.5] * 7 + [1]), "B")
    panel["short"] = panel["s0"].iloc[::-1].to_numpy() * np.where(np.arange(1000) < 22, 1, np.nan)
    result = fit_panel(panel, clock=clock, resamples=0)
    assert "may have a unit root ('s7')" in str(result)
    flags = result.build_series_table()["may_have_unit_root"]
    assert list(flags[:8]) == [False] * 7 + [True]
    assert flags["short"] is pd.NA
    expected_unit = {"auto": "trading day", "calendar": "day", "rows": "row"}[clock]
    assert result.to_record()["time_unit"] == expected_unit


def test_clock_follows_movement_over_weekends():
    trading = make_daily_panel(draw_noise(700, 6), 0.9, "B")
    trading = trading.drop(trading.index[300:360])
    spacings = np.diff(preprocess_panel(trading, FitOptions()).time_axis.times)
    assert (np.count_nonzero(spacings > 1), spacings.max()) == (1, pytest.approx(61, abs=1))
    weekdays = make_daily_panel(draw_noise(700, 6), 0.9).query("date.dt.day_of_week < 5")
    assert preprocess_panel(weekdays, FitOptions()).time_axis.unit == "day"


def test_python_interfaces_issue_warnings_of_summary():
    panel = make_daily_panel(draw_noise(300, 10), 1)
    for fit in (lambda: SBOUClustering().fit(panel).result_, lambda: fit_panel(panel).fit):
        with pytest.warns(UserWarning, match="may have a unit root") as records:
            expected = fit().warnings
        assert [str(record.message) for record in records] == expected
        assert {record.filename for record in records} == {__file__}


def test_returns_are_recognized():
    warnings = fit_panel(make_daily_panel(draw_noise(300, 8), 0), resamples=0).fit.warnings
    assert len(warnings) == 1
    assert re.search("8 of 8 series look like returns.*fit the undifferenced levels", warnings[0])
    assert not fit_panel(make_daily_panel(draw_noise(300, 8), 0.5), resamples=0).fit.warnings


def test_smooth_curve_is_reported_first():
    factors = make_daily_panel(draw_noise(400, 4), 0.95)
    panel = (factors @ np.cos(np.outer(range(4), np.linspace(0, 3, 20)))).round(3)
    first_paragraph = str(fit_panel(panel, resamples=0)).split("\n\n")[1]
    assert re.match("Warning: 16 of 20 series are collinear.*sbou qvpca", first_paragraph)


@pytest.mark.parametrize("has_dates", [True, False])
def test_start_offered_for_late_series_gives_complete_panel(has_dates):
    panel = make_daily_panel(draw_noise(400, 6))
    panel.iloc[:250, 4], panel.iloc[:200, 5] = np.nan, np.nan
    panel = panel if has_dates else panel.set_axis(pd.RangeIndex(400, name="t"))
    result = fit_panel(panel, resamples=0)
    assert (result.innovation_labels >= 0).all()
    start = re.search(r"2 of 6 series start late.*start='?([\d.-]+)", str(result))[1]
    values = fit_panel(panel, reading={"start": start}, resamples=0).fit.panel.values
    assert values.count().tolist() == [150] * 6


@pytest.mark.parametrize("transform", ["log", "diff", "logdiff"])
def test_transform_equals_transformed_input(transform):
    panel = np.exp(make_daily_panel(0.1 * draw_noise(200, 5)))
    expected = np.log(panel) if "log" in transform else panel
    expected = expected.diff().dropna() if "diff" in transform else expected
    actual = preprocess_panel(panel, FitOptions(transform=transform))
    pd.testing.assert_frame_equal(actual.values, preprocess_panel(expected, FitOptions()).values)


def test_log_transform_names_series_that_are_not_positive():
    panel = np.exp(make_daily_panel(draw_noise(200, 5)))
    panel.iloc[7, 2] = 0
    with pytest.raises(InputError, match="needs positive values, but 's2' reach 0"):
        fit_panel(panel, transform="log")
