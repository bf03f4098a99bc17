import numpy as np
import pytest
from scipy.integrate import cumulative_simpson

from sbou_dist.errors import InputError
from sbou_dist.qvpca.examples import simulate_example


def compute_volatilities(x):
    return np.array([x * np.cos(x), np.cos(x) - x * np.sin(x), -2 * np.sin(x) - x * np.cos(x)])


def compute_pde_residual(curves, example):
    """Return the relative size of r_t − ∫ (∂r/∂x + α) ds − Σ λᵢ Bⁱ, computed numerically."""
    x, volatilities = example.maturities, compute_volatilities(example.maturities)
    alpha = np.sum(volatilities * cumulative_simpson(volatilities, x=x, initial=0), axis=0)
    drift = np.gradient(curves, x, axis=1, edge_order=2) + alpha
    integral = cumulative_simpson(drift, x=example.times, axis=0, initial=0)
    return np.abs(curves - integral - example.brownian @ volatilities).max() / np.abs(curves).max()


def test_hjm_example_solves_pde_and_published_factors_do_not():
    example = simulate_example("hjm", 2000, 501, seed=0)
    assert compute_pde_residual(example.values, example) < 2e-3

    published_drift = np.array([[0, -1, 0, 0], [-2, 0, 1, 0], [-1, 0, 0, 1], [-1, 0, 0, 0]])
    factors = np.zeros((2000, 4))
    for n, shock in enumerate(np.diff(example.brownian, axis=0)):
        factors[n + 1] = factors[n] + published_drift @ factors[n] * example.times[1] + [*shock, 0]
    assert compute_pde_residual(example.phi + factors @ example.loadings, example) > 0.2


@pytest.mark.parametrize("name", ["diffusion", "curves"])
def test_diffusions_match_published_vector_fields(name):
    example = simulate_example(name, 16_000, seed=1)
    path = example.values if name == "diffusion" else example.factors
    x1, x2, _, _ = path[:-1].T
    b1, b2, b3 = np.diff(example.brownian, axis=0).T

    def compute_drift(states):
        x1, x2, x3, x4 = states.T
        return np.column_stack([x2, -2 * x1 + x3, x4, -x1]) * example.times[1]

    shocks = {
        "diffusion": [b1 + x2 * b3, b2, x2 * b3, x2 * b3],
        "curves": [b1, x2 * b2, x1 * b3, 0 * b1],
    }[name]
    euler = path[:-1] + compute_drift(path[:-1]) + np.column_stack(shocks)
    expected = (compute_drift(path[:-1]) + compute_drift(euler)) / 2 + np.column_stack(shocks)
    np.testing.assert_allclose(np.diff(path, axis=0), expected, atol=1e-11)


@pytest.mark.parametrize("name", ["fast_drift", "curves"])
def test_brownian_drivers_have_unit_variance(name):
    increments = np.diff(simulate_example(name, 4001, seed=2).brownian, axis=0)
    identity = np.eye(increments.shape[1])
    np.testing.assert_allclose(
        increments.T @ increments / (2 * np.pi), identity, atol=4 * np.sqrt(2 / 4000)
    )


@pytest.mark.parametrize(("name", "frequency"), [("fast_drift", 15), ("slow_drift", 3)])
def test_drift_examples_match_section_7_2(name, frequency):
    example = simulate_example(name, seed=3)
    lambda_1, lambda_2, _ = compute_volatilities(np.linspace(0, 5, 31))
    gamma = np.sin(frequency * np.linspace(0, 2 * np.pi, 2000))[:, None]
    expected = example.brownian * lambda_1 + (gamma - example.brownian) * lambda_2
    np.testing.assert_allclose(example.values, expected, atol=1e-12)


@pytest.mark.parametrize("shape", ["white", "sine"])
def test_observation_noise_has_requested_scale_and_shape(shape):
    example = simulate_example("hjm", noise=0.5, noise_shape=shape, seed=4)
    noise = example.values - simulate_example("hjm", seed=4).values
    expected_std = 0.5 * np.abs(np.sin(np.pi * example.maturities)) if shape == "sine" else 0.5
    np.testing.assert_allclose(noise.std(axis=0), expected_std, rtol=4 / np.sqrt(4000), atol=1e-12)


def test_simulate_example_rejects_unknown_name():
    with pytest.raises(InputError, match="one of diffusion"):
        simulate_example("7.1")
