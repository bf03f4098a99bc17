"""The default number of factors, where Bai and Ng's criterion runs to its limit."""

import numpy as np
import pytest

from sbou_dist import read_panel
from sbou_dist.qvpca.options import DecompositionOptions
from sbou_dist.qvpca.reduction import reduce_curves


def reduce_with_default(curves, **options):
    return reduce_curves(curves, DecompositionOptions(criterion="auto", **options))


def simulate_factor_model(seed, scales, column_count, noise):
    rng = np.random.default_rng(seed)
    walks = rng.standard_normal((500, len(scales))).cumsum(axis=0)
    factors = np.sqrt(500) * np.linalg.qr(walks).Q * scales
    loadings = np.linalg.qr(rng.standard_normal((column_count, len(scales)))).Q
    return factors @ loadings.T + noise * rng.standard_normal((500, column_count))


@pytest.mark.parametrize(
    ("scales", "column_count", "noise"),
    [
        ([5, 3, 2], 6, 0.5),
        ([5, 3, 2], 4, 0.1),
        ([5, 1, 0.02], 6, 0.001),
        ([5, 4, 3, 2, 1], 8, 0.2),
        (np.linspace(5, 1, 8), 40, 0.2),
        (0.5 ** np.arange(8), 40, 1e-4),
    ],
)
def test_factor_model_keeps_its_true_count(scales, column_count, noise):
    for seed in range(10):
        reduction = reduce_with_default(simulate_factor_model(seed, scales, column_count, noise))
        assert (len(reduction.basis.loadings), reduction.is_at_limit) == (len(scales), False)


def test_more_strong_factors_than_the_limit_are_reported():
    curves = simulate_factor_model(0, np.ones(10), 40, 0.05)
    assert reduce_with_default(curves).is_at_limit
    assert len(reduce_with_default(curves, max_factors=12).basis.loadings) == 10


@pytest.mark.parametrize("unit", [1e-4, 1, 1e4])
def test_decaying_spectrum_is_cut_at_the_variance_proportion(unit):
    curves = unit * simulate_factor_model(0, 0.3 ** np.arange(15), 30, 0)
    assert reduce_curves(curves, DecompositionOptions(criterion="ic2", center=True)).is_at_limit
    variances = np.linalg.eigvalsh(np.cov(curves.T))[::-1]
    expected = np.argmax(variances.cumsum() >= 0.998 * variances.sum()) + 1
    reduction = reduce_with_default(curves, center=True)
    assert (len(reduction.basis.loadings), reduction.is_at_limit) == (expected, False)


@pytest.mark.parametrize(
    "name",
    [
        "boe_spot/uknom05_mdaily.csv",
        "ecb_spot/panel.csv",
        "us_treasury/yield-curve-rates-1990-2023.csv",
    ],
)
def test_windows_and_subsets_of_yield_curves_stay_below_the_limit(real_data, name):
    panel, rng = read_panel(real_data / name), np.random.default_rng(0)
    for _ in range(30):
        start = rng.integers(len(panel) - 250)
        window = panel.iloc[start : start + rng.integers(250, 2000)].dropna(axis=1, thresh=240)
        window = window.sample(rng.integers(6, window.shape[1] + 1), axis=1, random_state=rng)
        reduction = reduce_with_default(window.dropna().to_numpy())
        assert 2 <= len(reduction.basis.loadings) <= 7
        assert not reduction.is_at_limit
