import numpy as np
import pytest
from scipy.signal import lfilter
from statsmodels.tsa.ar_model import AutoReg

from sbou_dist.inference.innovations.residuals import compute_own_residuals, remove_cross_effects


@pytest.mark.parametrize("coefficient", [-0.5, 0.0, 0.9])
def test_own_residuals_match_statsmodels(coefficient):
    series = 5 + lfilter([1], [1, -coefficient], np.random.default_rng(0).standard_normal(300))
    residuals = compute_own_residuals(series[:, None], np.arange(300.0))[:, 0]
    assert np.isnan(residuals[0])
    np.testing.assert_allclose(residuals[1:], AutoReg(series, 1).fit().resid, atol=1e-9)


@pytest.mark.parametrize("coefficient", [-0.7, 0.8, 1.0])
def test_residuals_across_gaps_have_variance_of_one_step(coefficient):
    rng = np.random.default_rng(0)
    series = lfilter([1], [1, -coefficient], rng.standard_normal(20_000))
    series[rng.random(len(series)) < 0.3] = np.nan
    residuals = compute_own_residuals(series[:, None], np.arange(20_000.0))[:, 0]
    assert np.count_nonzero(~np.isnan(residuals)) == np.count_nonzero(~np.isnan(series)) - 1
    after_gaps = residuals[1:][np.isnan(series[:-1]) & ~np.isnan(residuals[1:])]
    assert after_gaps.var() == pytest.approx(1, abs=4 * np.sqrt(2 / len(after_gaps)))


def test_cross_effects_are_removed_only_where_they_exist():
    noise = np.random.default_rng(0).standard_normal((3000, 6))
    values = noise.copy()
    values[1:, 1:] += noise[:-1, :1]
    residuals = compute_own_residuals(values, np.arange(3000.0))
    assert np.corrcoef(residuals[1:].T)[1, 2] > 0.4
    remove_cross_effects(residuals, values)
    assert np.std(residuals[1:] - noise[1:], axis=0).max() < 0.1

    residuals = compute_own_residuals(noise, np.arange(3000.0))
    expected = residuals.copy()
    remove_cross_effects(residuals, noise)
    # Least squares would remove a standard deviation of √(6 / 3000) = 0.045.
    assert np.nanstd(residuals - expected) < 0.015
