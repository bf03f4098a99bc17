import numpy as np
import pytest

from sbou_dist.errors import InputError
from sbou_dist.inference.filters import calibrate

N, DT = 20_000, 1 / 24


def simulate_noise(d, correlation=0.0, seed=0):
    rng = np.random.default_rng(seed)
    idiosyncratic, common = rng.normal(size=(N, d)), rng.normal(size=(N, 1))
    return rng, np.sqrt(DT) * (
        np.sqrt(1 - correlation) * idiosyncratic + np.sqrt(correlation) * common
    )


def apply_adaptive_filter(increments, spacings=None):
    spacings = np.full(len(increments), DT) if spacings is None else spacings
    return calibrate("adaptive", increments, spacings).apply(increments, spacings)


@pytest.mark.parametrize("d", [1, 2, 10, 100])
@pytest.mark.parametrize("correlation", [0, 0.5, 0.95])
def test_adaptive_filter_retains_brownian_increments(d, correlation):
    assert np.mean(apply_adaptive_filter(simulate_noise(d, correlation)[1]).increments == 0) < 1e-3


@pytest.mark.parametrize("correlation", [0, 0.5])
def test_adaptive_filter_drops_steps_with_subthreshold_common_jump(correlation):
    rng, increments = simulate_noise(100, correlation)
    jump_mask = rng.random(N) < 0.04
    increments[jump_mask] += 1.5 * np.sqrt(DT) * rng.normal(size=(jump_mask.sum(), 100))
    step_mask = apply_adaptive_filter(increments).step_mask
    assert step_mask[jump_mask].mean() < 0.01
    assert step_mask[~jump_mask].mean() > 0.999


def test_adaptive_filter_zeroes_independent_jumps_and_retains_steps():
    rng, increments = simulate_noise(100)
    jump_mask = rng.random(increments.shape) < 0.04
    result = apply_adaptive_filter(increments + 20 * jump_mask)
    assert result.step_mask.mean() > 0.999
    assert not result.increments[jump_mask].any()
    assert result.cut_time / (N * DT) == pytest.approx(jump_mask.mean(0), abs=0.002)


def test_adaptive_filter_is_invariant_to_scale_order_and_time_unit():
    rng, increments = simulate_noise(20, 0.4)
    increments += rng.normal(size=increments.shape) * (rng.random((N, 1)) < 0.05)
    spacings = rng.uniform(0.5, 2, N)
    increments *= np.sqrt(spacings)[:, None]
    scales, order = 10 ** rng.uniform(-8, 8, 20) * rng.choice([-1, 1], 20), rng.permutation(20)
    original = apply_adaptive_filter(increments, spacings)
    transformed = apply_adaptive_filter((increments * scales)[:, order], 3600 * spacings)
    assert 0.9 < original.step_mask.mean() < 0.97
    assert np.array_equal((original.increments == 0)[:, order], transformed.increments == 0)


def test_adaptive_filter_retains_increments_of_sparse_series():
    rng, increments = simulate_noise(3)
    increments[:, 0] *= rng.random(N) < 0.05
    increments[:, 1] = 0
    assert np.mean(apply_adaptive_filter(increments).increments[increments != 0] == 0) < 0.01


@pytest.mark.parametrize(
    ("kind", "exponent", "message"),
    [
        ("huber", 0.25, "`kind` must be one of"),
        ("power", [0.2, 0.2], "threshold exponent"),
        ("power", 0, "threshold exponent"),
    ],
)
def test_calibrate_rejects_invalid_kind_or_exponent(kind, exponent, message):
    with pytest.raises(InputError, match=message):
        calibrate(kind, np.ones((5, 3)), np.ones(5), exponent)
