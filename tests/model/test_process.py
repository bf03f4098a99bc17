from itertools import islice

import numpy as np
import pytest
from scipy import linalg

from sbou_dist.errors import InputError
from sbou_dist.model import transition
from sbou_dist.model.levy import LevyNoise
from sbou_dist.model.process import Process
from sbou_dist.model.sampling import Sampling
from tests.model.reference import record_noise, simulate_reference_path


def draw_drift(d, seed=0, density=0.3):
    rng = np.random.default_rng(seed)
    return 2 * np.eye(d) + rng.normal(size=(d, d)) * (rng.random((d, d)) < density) / np.sqrt(d)


def make_process(drift, sampling=None, seed=0, **noise):
    levy = LevyNoise(len(drift), **noise)
    return Process(drift, levy, sampling or Sampling(), np.random.default_rng(seed), True)


@pytest.fixture
def recorded_noise(monkeypatch):
    return record_noise(monkeypatch)


@pytest.mark.parametrize(
    ("d", "steps", "density"),
    [(2, 1, 1), (3, 9001, 0), (13, 4097, 1), (25, 1024, 0.3), (37, 2500, 0.1), (131, 1111, 0.2)],
)
def test_path_matches_reference_recursion(recorded_noise, d, steps, density):
    drift = draw_drift(d, density=density)
    process = make_process(drift)
    recorded_noise.clear()
    times, path = process.simulate_path(steps)
    noise = np.concatenate(recorded_noise, axis=1)[0, :steps]
    assert np.allclose(times, np.arange(steps + 1) / 24)
    assert np.allclose(
        path, simulate_reference_path(drift, 1 / 24, path[0], noise), rtol=0, atol=1e-5
    )


def draw_large_drift(rate, network_scale, d=310):
    """Use non-negative weights, for which the expansion converges most slowly at a given norm."""
    rng = np.random.default_rng(d)
    network = (rng.random((d, d)) < 0.1) / (0.1 * d)
    return np.diag(rate * rng.uniform(0.95, 1.05, d)) + network_scale * network


@pytest.mark.parametrize(
    ("rate", "network_scale"), [(2, 0), (2, 0.7), (2, -0.7), (0.6, -0.1), (24, 8), (36, 3)]
)
def test_binomial_expansion_matches_reference_recursion(recorded_noise, rate, network_scale):
    drift = draw_large_drift(rate, network_scale)
    assert isinstance(Sampling().build_transition(drift).powers, transition.BinomialExpansion)
    process = make_process(drift, correlation=0.9)
    recorded_noise.clear()
    _, path = process.simulate_path(2100)
    expected = simulate_reference_path(
        drift, 1 / 24, path[0], np.concatenate(recorded_noise, axis=1)[0, :2100]
    )
    assert np.allclose(path, expected, rtol=0, atol=1e-5)


@pytest.mark.parametrize(
    ("rate", "network_scale"), [(2, 0.7), (0.3, 0.01), (2, -1.5), (0.05, 0.01)]
)
def test_binomial_expansion_matches_dense_powers(monkeypatch, rate, network_scale):
    drift = draw_large_drift(rate, network_scale)
    _, by_expansion = make_process(drift).simulate_path(100)
    monkeypatch.setattr(transition, "_EXPANSION_MIN_DIMENSION", np.inf)
    assert np.allclose(by_expansion, make_process(drift).simulate_path(100)[1], rtol=0, atol=1e-4)


def test_binomial_expansion_matches_dense_powers_on_star_graph(monkeypatch):
    # Row and column sums differ greatly here, and so do the norm bounds derived from them.
    drift = 0.33 * np.eye(310)
    drift[1:, 0] = 0.002
    _, by_expansion = make_process(drift).simulate_path(100)
    monkeypatch.setattr(transition, "_EXPANSION_MIN_DIMENSION", np.inf)
    assert np.allclose(by_expansion, make_process(drift).simulate_path(100)[1], rtol=0, atol=1e-4)


def test_segments_chain_exactly_under_slow_decay(recorded_noise):
    drift = draw_drift(30) / 500
    process = make_process(drift)
    recorded_noise.clear()
    _, path = process.simulate_path(3000)
    expected = simulate_reference_path(
        drift, 1 / 24, path[0], np.concatenate(recorded_noise, axis=1)[0, :3000]
    )
    assert np.allclose(path, expected, rtol=0, atol=1e-5 * np.abs(expected).max())


@pytest.mark.parametrize(
    ("substeps", "irregular"), [(3, False), (1500, False), (4, True), (900, True)]
)
def test_observed_steps_subsample_the_fine_path(recorded_noise, substeps, irregular):
    drift, sampling = draw_drift(26), Sampling(0.01 * substeps, substeps, irregular)
    process = make_process(drift, sampling)
    recorded_noise.clear()
    start, observations = process.state.astype(float), []
    for block in islice(process.generate_blocks(), 6):
        observations += [
            (
                block.first_step + block.ends[n],
                block.spacings[n],
                *(array[:26, n].copy() for array in arrays),
            )
            for arrays in [(block.states, block.increments, block.jumps)]
            for n in np.flatnonzero(block.spacings)
        ]
    ends, spacings, states, increments, jumps = map(np.array, zip(*observations, strict=True))
    noise, fine_jumps = np.concatenate(recorded_noise, axis=1)
    points = np.r_[0, ends]
    expected = simulate_reference_path(drift, 0.01, start, noise)[points]
    assert np.allclose(spacings, 0.01 * np.diff(points))
    assert np.allclose(states, expected[:-1], atol=1e-5)
    assert np.allclose(increments, np.diff(expected, axis=0), atol=1e-5)
    assert np.allclose(jumps.cumsum(0), fine_jumps.cumsum(0)[ends - 1], atol=1e-4)
    assert abs(len(ends) - len(noise) / substeps) < 4 * np.sqrt(len(noise) / substeps)
    assert (np.diff(points) == substeps).all() != irregular


def compute_covariance_z_score(path, lag, expected, batches=100):
    """Return the largest z-score of the lagged covariance, with errors from batch means."""
    size = (len(path) - lag) // batches
    leading, lagged = (
        array[: batches * size].reshape(batches, size, -1) for array in (path[lag:], path)
    )
    means = leading.transpose(0, 2, 1) @ lagged / size
    return np.abs((means.mean(0) - expected) / means.std(0)).max() * np.sqrt(batches)


@pytest.mark.parametrize("jumps", ["common", "independent", "gamma", "nig"])
def test_euler_covariance_solves_the_discrete_lyapunov_equation(jumps):
    drift, dt = draw_drift(4, density=1), 0.2
    _, path = make_process(drift, Sampling(dt), jumps=jumps, correlation=0.5).simulate_path(300_000)
    noise = 0.5 + 1.5 * np.eye(4)
    expected = linalg.solve_discrete_lyapunov(np.eye(4) - dt * drift, dt * noise)
    assert compute_covariance_z_score(path, 0, expected) < 4.5
    assert compute_covariance_z_score(path, 0, linalg.solve_continuous_lyapunov(drift, noise)) > 4.5


@pytest.mark.parametrize("jumps", ["common", "independent"])
def test_exact_steps_have_the_covariances_of_the_continuous_make_process(jumps):
    drift, dt = draw_drift(4, density=1), 0.9
    sampling = Sampling(dt, exact=True)
    _, path = make_process(drift, sampling, jumps=jumps, correlation=0.5).simulate_path(200_000)
    expected = linalg.solve_continuous_lyapunov(drift, 0.5 + 1.5 * np.eye(4))
    assert compute_covariance_z_score(path, 0, expected) < 4.5
    assert compute_covariance_z_score(path, 1, linalg.expm(-dt * drift) @ expected) < 4.5
    assert compute_covariance_z_score(path, 1, linalg.expm(-dt * drift.T) @ expected) > 4.5


def test_slow_process_starts_from_stationary_law():
    rate, dt = 0.002, 1 / 24
    starts = np.array([make_process(rate * np.eye(30), seed=seed).state for seed in range(12)])
    variance = 2 * dt / (1 - (1 - rate * dt) ** 2)
    assert np.mean(starts**2) / variance == pytest.approx(1, abs=4 * np.sqrt(2 / starts.size))


@pytest.mark.parametrize(
    ("drift", "sampling", "message"),
    [
        ([[1, 3], [3, 1]], Sampling(), "real part -2"),
        ([[0, 0], [0, 1]], Sampling(), "real part 0"),
        ([[60, 0], [0, 1]], Sampling(), "must be below 0.0333"),
        ([[1, 9], [-9, 1]], Sampling(), "Euler steps"),
        ([[1e-7, 0], [0, 1]], Sampling(), "to become stationary"),
        ([[50, 0], [0, 1]], Sampling(1.0, exact=True), "multiply substeps by 7"),
    ],
)
def test_unsimulable_drift_raises_error_with_cause(drift, sampling, message):
    with pytest.raises(InputError, match=message):
        sampling.build_transition(np.array(drift, float))


def test_stability_agrees_with_the_spectral_radius():
    rng = np.random.default_rng(0)
    is_stable = []
    for _ in range(200):
        drift = rng.normal(size=(6, 6)) + rng.uniform(0, 4) * np.eye(6)
        radius = np.abs(np.linalg.eigvals(np.eye(6) - drift / 24)).max()
        try:
            burn_in = Sampling().build_transition(drift).burn_in_steps
        except InputError:
            assert radius > 1 - 1e-5
            is_stable.append(False)
        else:
            assert np.linalg.norm(np.linalg.matrix_power(np.eye(6) - drift / 24, burn_in), 2) < 2e-4
            is_stable.append(True)
    assert 40 < sum(is_stable) < 160
