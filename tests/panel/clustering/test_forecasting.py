import numpy as np
import pandas as pd
import pytest
from statsmodels.tsa.api import VAR, AutoReg

from sbou_dist import InputError, SBOUClustering, fit_panel
from tests.panel.panels import make_daily_panel

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "error::RuntimeWarning")

TRANSITION = 0.6 * np.eye(8) + 0.3 * np.eye(8, k=1)


def draw_noise(row_count, d=8):
    return np.random.default_rng(0).standard_normal((row_count, d))


def make_chain_panel(row_count):
    panel = make_daily_panel(draw_noise(row_count), 0)
    values = panel.to_numpy(copy=True)
    for row in range(1, row_count):
        values[row] += TRANSITION @ values[row - 1]
    return pd.DataFrame(values, panel.index, panel.columns)


def test_forecast_follows_true_transition_in_units_of_data():
    panel, scales = make_chain_panel(4000), 10.0 ** np.arange(8)
    forecast = SBOUClustering().fit((panel + 50) * scales).forecast(3)
    expected = [np.linalg.matrix_power(TRANSITION, h) @ panel.iloc[-1] for h in (1, 2, 3)]
    assert np.abs(expected - 0.75 ** np.c_[1:4] * panel.iloc[-1].to_numpy()).max() > 0.5
    np.testing.assert_allclose(forecast / scales - 50, expected, atol=0.25)
    assert list(forecast.index) == list(pd.date_range(panel.index[-1], periods=4)[1:])


def test_holdout_errors_match_statsmodels_and_favour_true_network():
    panel = make_chain_panel(1000)
    result, values = fit_panel(panel, periods="none", resamples=0), panel.to_numpy()
    intercepts, slopes = np.transpose([AutoReg(x, 1).fit().params for x in values[:800].T])
    var = VAR(values[:800]).fit(1)
    own_errors, var_errors = (
        np.mean((values[800:] - predictions) ** 2, axis=0)
        for predictions in (
            intercepts + slopes * values[799:-1],
            var.intercept + values[799:-1] @ var.coefs[0].T,
        )
    )
    errors = result.fit.forecast_errors
    assert errors.step_count == 200
    assert errors.var == pytest.approx(np.mean(var_errors / own_errors), abs=1e-3)
    assert errors.network < errors.var < 0.95
    assert "better than independent AR(1)" in str(result)


def test_network_of_independent_series_gains_nothing():
    panel = make_daily_panel(draw_noise(500)).mask(draw_noise(500)[::-1] > 1.5)
    result = fit_panel(panel, resamples=0)
    assert result.to_record()["forecast_errors"]["network"] == pytest.approx(1, abs=0.005)
    assert "about as well as independent AR(1)" in str(result)
    assert "too short to check" in str(fit_panel(panel[:60], resamples=0))


@pytest.mark.parametrize("seasonal", ["harmonic", "mstl"])
def test_forecast_restores_cycles(seasonal):
    cycle = 20 * np.sin(2 * np.pi * np.arange(1030)[:, None] / 24 + np.arange(4))
    panel = make_daily_panel(0.3 * draw_noise(1000, 4), 0.5, "h") + cycle[:1000]
    model = SBOUClustering(periods="day", seasonal=seasonal).fit(panel.assign(constant=1.0))
    forecast = model.forecast(30)
    np.testing.assert_allclose(forecast.iloc[:, :4], cycle[1000:], atol=0.8)
    assert forecast["constant"].isna().all()


@pytest.mark.parametrize("transform", ["log", "diff", "logdiff"])
def test_forecast_undoes_transform(transform):
    trend = 100 * 1.01 ** np.arange(202.0) if transform == "logdiff" else 100 + np.arange(202.0)
    values = trend[:200, None] * np.exp(1e-4 * draw_noise(200, 4).cumsum(axis=0))
    forecast = SBOUClustering(transform=transform, dt=0.5).fit(values).forecast(2)
    np.testing.assert_allclose(forecast, np.tile(trend[200:, None], 4), rtol=0.004)
    np.testing.assert_allclose(forecast.index, [200, 201])


@pytest.mark.parametrize("frequency", ["B", "MS", "QE", "15min"])
def test_forecast_continues_dates(frequency):
    panel = make_daily_panel(draw_noise(44, 4), 0.2, frequency)
    model = SBOUClustering().fit(panel[:40])
    assert list(model.forecast(4).index) == list(panel.index[40:])
    with pytest.raises(InputError, match="steps"):
        model.forecast(0)
