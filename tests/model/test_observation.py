from itertools import islice

import numpy as np
import pytest

from sbou_dist.model.levy import LevyNoise
from sbou_dist.model.process import Process
from sbou_dist.model.sampling import Sampling
from tests.model.reference import record_noise, simulate_reference_path

D = 25
DRIFT = 2 * np.eye(D) + np.eye(D, k=1)


def make_process(sampling, **options):
    return Process(DRIFT, LevyNoise(D), sampling, np.random.default_rng(0), True, **options)


def average_intervals(fine_path, ends):
    return np.array([part.mean(axis=0) for part in np.split(fine_path, ends + 1)[1:-1]])


@pytest.mark.parametrize(
    ("substeps", "irregular"), [(2, False), (7, False), (5, True), (700, True)]
)
def test_averaged_observations_are_means_of_the_fine_path(monkeypatch, substeps, irregular):
    noise_blocks = record_noise(monkeypatch)
    sampling = Sampling(0.01 * substeps, substeps, irregular, averaged=True)
    process = make_process(sampling)
    del noise_blocks[:-3]  # the reference forgets its initial state within these blocks
    start = len(noise_blocks) * process.block_length
    times, path = process.simulate_path(4200)
    noise = np.concatenate(noise_blocks, axis=1)[0]
    fine_path = simulate_reference_path(DRIFT, 0.01, np.zeros(D), noise)
    ends = start + np.r_[-substeps, np.round(times / 0.01).astype(int)]
    assert len(times) > 2
    assert path == pytest.approx(average_intervals(fine_path, ends), abs=2e-5)


def test_jump_part_is_averaged_like_the_path(monkeypatch):
    noise_blocks = record_noise(monkeypatch)
    process = make_process(Sampling(0.07, 7, averaged=True))
    del noise_blocks[:-1]
    blocks = islice(process.generate_blocks(), 3)
    actual = np.hstack([block.jumps[:D, : len(block.ends)].copy() for block in blocks]).T
    jump_path = np.r_[np.zeros((1, D)), np.concatenate(noise_blocks, axis=1)[1].cumsum(axis=0)]
    ends = process.block_length + 7 * np.arange(-1, len(actual) + 1)
    assert actual == pytest.approx(np.diff(average_intervals(jump_path, ends), axis=0), abs=2e-5)


def test_measurement_noise_is_white_and_leaves_the_process_unchanged(monkeypatch):
    noise_blocks, noise_sd = record_noise(monkeypatch), np.linspace(0.1, 2, D)
    _, path = make_process(Sampling(), measurement_sd=noise_sd).simulate_path(8192)
    noise = np.concatenate(noise_blocks, axis=1)[0]
    errors = (path - simulate_reference_path(DRIFT, 1 / 24, np.zeros(D), noise)[-8193:]) / noise_sd
    covariance = np.cov(np.c_[errors[1:], errors[:-1]].T)
    assert covariance == pytest.approx(np.eye(2 * D), abs=4.5 * np.sqrt(2 / 8192))


def test_steps_of_a_noisy_path_are_contiguous():
    process = make_process(Sampling(substeps=3, averaged=True), measurement_sd=np.ones(D))
    previous = process.get_first_observation()
    for block in islice(process.generate_blocks(), 3):
        states, increments = (a[:D, : len(block.ends)].T for a in (block.states, block.increments))
        assert states == pytest.approx(np.r_[[previous], (states + increments)[:-1]], abs=1e-5)
        previous = states[-1] + increments[-1]
