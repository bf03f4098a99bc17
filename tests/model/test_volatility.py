import numpy as np
import pytest

from sbou_dist.kernels.memory_layout import map_columns_to_steps
from sbou_dist.model.random_variates import VariateGenerator
from sbou_dist.model.volatility import Volatility, VolatilityGenerator


def draw_factors(is_common, d, block_count, length=256):
    variates = VariateGenerator(np.random.default_rng(0))
    generator = VolatilityGenerator(Volatility(0.5, 2.0, is_common), d, 0.05, length, variates)
    blocks = np.ones((block_count, d, length), np.float32)
    for block in blocks:
        generator.scale_block(block)
    return np.hstack(blocks[:, :, np.argsort(map_columns_to_steps(length))]).astype(float)


def test_log_volatility_is_a_stationary_ou_process_across_blocks():
    factors = draw_factors(False, 5000, 2)
    log_factors, standard_error = np.log(factors[:, [0, 1, 250, 255, 256, 262]]), 1 / np.sqrt(5000)
    times = 0.05 * np.array([0, 1, 250, 255, 256, 262])
    expected = np.exp(-2 * np.abs(times[:, None] - times))
    assert np.cov(log_factors.T) / 0.25 == pytest.approx(expected, abs=6 * standard_error)
    assert np.mean(factors**2) == pytest.approx(1, abs=4 * standard_error)


def test_common_volatility_scales_all_series_equally():
    factors = draw_factors(True, 3, 5)
    assert (factors == factors[0]).all()
    assert np.log(factors[0]).std() == pytest.approx(0.5, abs=0.12)
