import numpy as np
import pytest

from sbou_dist.kernels.memory_layout import allocate_padded_block
from sbou_dist.model.jump_laws import JUMP_LAWS
from sbou_dist.model.levy import LevyNoise
from sbou_dist.model.noise import NoiseGenerator
from sbou_dist.model.schemes import EulerScheme

STEP, LENGTH, RATE, SCALE = 0.25, 4096, 1.5, 0.8
COVARIANCE = np.array([[1.0, 0.3, -0.4], [0.3, 2.0, 0.1], [-0.4, 0.1, 0.5]])
FREQUENCIES = np.array(
    [[0.5, 0, 0], [0, 0, 1.5], [0, 0, 3], [1, 1, 0], [1, -1, 0], [1, 0, 2], [1, 1, 1], [2, -1, 2]]
)

JUMP_EXPONENTS = {
    "common": lambda x: 1 - np.exp(-x.sum(1)),
    "independent": lambda x: (1 - np.exp(-x)).sum(1),
    "gamma": lambda x: np.log1p(x).sum(1),
    "nig": lambda x: (np.sqrt(1 + 2 * x) - 1).sum(1),
}


def draw_noise(levy, block_count=100):
    generator = NoiseGenerator(levy, EulerScheme(), STEP, LENGTH, np.random.default_rng(0))
    noise, jumps = allocate_padded_block(3, LENGTH), allocate_padded_block(3, LENGTH)
    blocks = []
    for _ in range(block_count):
        generator.fill_block(noise, jumps)
        blocks.append([noise[:3, :LENGTH].copy(), jumps[:3, :LENGTH].copy()])
    return np.concatenate(blocks, axis=-1).astype(float)


def compute_max_z_score(increments, covariance, jumps):
    """Return the largest z-score against the Lévy-Khintchine characteristic function."""
    exponent = np.einsum("ui,ij,uj->u", FREQUENCIES, covariance, FREQUENCIES) / 2
    if jumps:
        exponent += RATE * JUMP_EXPONENTS[jumps]((SCALE * FREQUENCIES) ** 2 / 2)
    phases = FREQUENCIES @ increments
    errors = np.r_[np.cos(phases) - np.exp(-STEP * exponent)[:, None], np.sin(phases)]
    return np.abs(errors.mean(1) / errors.std(1)).max() * np.sqrt(errors.shape[1])


@pytest.mark.parametrize("jumps", JUMP_LAWS)
def test_jump_law_matches_only_its_characteristic_function(jumps):
    noise, jump_part = draw_noise(LevyNoise(3, 0.0, COVARIANCE, jumps, RATE, SCALE))
    assert compute_max_z_score(noise, COVARIANCE, jumps) < 4.5
    assert compute_max_z_score(noise - jump_part, COVARIANCE, None) < 4.5
    assert compute_max_z_score(jump_part, 0 * COVARIANCE, jumps) < 4.5
    for other_law in JUMP_EXPONENTS.keys() - {jumps}:
        assert compute_max_z_score(jump_part, 0 * COVARIANCE, other_law) > 4.5


@pytest.mark.parametrize("correlation", [-0.4, 0.0, 0.5])
def test_correlation_applies_only_to_brownian_part(correlation):
    noise, _ = draw_noise(LevyNoise(3, correlation, None, "common", RATE, SCALE))
    covariance = np.where(np.eye(3), 1, correlation)
    assert compute_max_z_score(noise, covariance, "common") < 4.5
    assert compute_max_z_score(noise, np.where(np.eye(3), 1, correlation + 0.05), "common") > 4.5
