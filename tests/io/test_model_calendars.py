import numpy as np
import pytest
import xarray as xr

from sbou_dist import InputError, SBOUClustering, fit_curves, fit_panel, read_panel

CALENDARS = [("noleap", 365), ("360_day", 360), ("all_leap", 366)]


def make_array(calendar, periods, frequency="D", amplitude=0.0, days_per_year=365):
    times = xr.date_range("1999-01-01", periods=periods, freq=frequency, calendar=calendar)
    values = np.random.default_rng(0).standard_normal((periods, 5))
    for row in range(1, periods):
        values[row] += 0.8 * values[row - 1]
    values += amplitude * np.sin(2 * np.pi * np.arange(periods) / days_per_year)[:, None]
    return xr.DataArray(values, {"valid": times, "site": list("abcde")}, name="level").T


@pytest.mark.parametrize(("calendar", "days_per_year"), CALENDARS)
def test_daily_file_has_no_gaps_and_crops_by_date(tmp_path, calendar, days_per_year):
    array = make_array(calendar, 1200)
    array.to_netcdf(path := tmp_path / "model.nc")
    panel = read_panel(path)
    np.testing.assert_array_equal(panel.index, np.arange(1200))
    np.testing.assert_array_equal(panel, array.T)
    cropped = read_panel(path, start="2000", end="2000Q4")
    np.testing.assert_array_equal(cropped, array.T[days_per_year : 2 * days_per_year])
    with pytest.raises(InputError, match="must be a time like"):
        read_panel(path, end="2000-13-01")


def test_monthly_model_dates_have_equal_steps():
    panel = read_panel(make_array("noleap", 60, "MS"))
    np.testing.assert_allclose(np.diff(panel.index), 365 / 12)


@pytest.mark.parametrize(("calendar", "days_per_year"), CALENDARS[:2])
def test_fit_removes_the_yearly_cycle_of_the_calendar(tmp_path, calendar, days_per_year):
    array = make_array(calendar, 7300, amplitude=20, days_per_year=days_per_year)
    array.to_netcdf(path := tmp_path / "model.nc")
    fit_panel(path, tmp_path / "groups", resamples=0)
    for source in (array, path):
        model = SBOUClustering().fit(source)
        assert list(model.result_.panel.seasonality.methods) == [days_per_year]
        np.testing.assert_allclose(np.diag(model.drift_), 0.2, atol=0.04)


def test_curves_accept_a_model_calendar(tmp_path):
    analysis = fit_curves(make_array("360_day", 400), tmp_path / "factors", kind="path")
    assert len(analysis.factors) == 400
