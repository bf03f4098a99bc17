"""Panels that depart from the Ornstein-Uhlenbeck model, simulated without the package.

Q = diag(decay)(I − 0.7 adjacency / its spectral radius), the time step is 1, and the discretisation
is exact. A `structure` is "groups" (3 equal blocks), "random" (one block of the same density),
"diagonal", "noise_groups" (diagonal, with noise correlated at 0.5 in 3 blocks), "ring" or "torus".
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag, expm
from scipy.signal import lfilter

BURN_IN_STEPS = 1500
JUMP_RATE, JUMP_SCALE, MISSING_FRACTION = 0.01, 8.0, 0.02


@dataclass(frozen=True)
class Scenario:
    row_count: int = 8760
    series_count: int = 30
    decay: float | tuple[float, float] = 0.05
    """The decay per step, or the range from which each series' is drawn log-uniformly."""
    is_averaged: bool = False
    noise_ratio: float | tuple[float, float] = 0.0
    """The measurement noise in standard deviations of the series, or its range."""
    volatility: str = "constant"
    loadings: str = "none"
    forcing_decay: float = 0.0
    """If positive, the series are driven by an unobserved process with this decay: CAR(2)."""
    is_contaminated: bool = False
    """Whether to add Poisson jumps to the driving noise, and missing values."""


SCENARIOS = {
    "model": Scenario(),
    "decay 0.3": Scenario(2000, decay=0.3),
    "decay 1": Scenario(2000, decay=1.0),
    "decay 2": Scenario(2000, decay=2.0),
    "averaged": Scenario(is_averaged=True),
    "noise 0.1": Scenario(noise_ratio=0.1),
    "noise 0.3": Scenario(noise_ratio=0.3),
    "averaged, noise": Scenario(4000, decay=0.15, is_averaged=True, noise_ratio=(0.1, 0.5)),
    "common volatility": Scenario(volatility="common"),
    "own volatility": Scenario(volatility="own"),
    "GARCH": Scenario(volatility="garch"),
    "factor": Scenario(loadings="positive"),
    "signed factor": Scenario(loadings="signed"),
    "CAR(2)": Scenario(forcing_decay=0.7),
    "unequal speeds": Scenario(decay=(0.005, 0.5)),
}


class Sample(NamedTuple):
    values: np.ndarray
    drift: np.ndarray
    labels: np.ndarray


def simulate_panel(scenario, structure, rng):
    d = scenario.series_count
    drift, covariance, labels = draw_model(scenario, structure, rng)
    zeros, identity = np.zeros((d, d)), np.eye(d)
    # The first d coordinates of the state are driven by the noise, and the last d are observed.
    state_drift = drift
    if scenario.is_averaged:
        state_drift = np.block([[drift, zeros], [-identity, zeros]])
    elif scenario.forcing_decay:
        state_drift = np.block([[scenario.forcing_decay * identity, zeros], [-identity, drift]])
    padding = np.zeros((len(state_drift) - d,) * 2)
    transition, step_covariance = discretise_model(state_drift, block_diag(covariance, padding))
    shocks = rng.standard_normal((scenario.row_count + BURN_IN_STEPS, len(transition)))
    shocks = shocks @ np.linalg.cholesky(step_covariance).T
    shocks *= _draw_volatility(scenario.volatility, shocks / shocks.std(axis=0), rng)
    if scenario.is_contaminated:
        jumps = rng.normal(0, JUMP_SCALE, (len(shocks), d))
        jumps *= rng.random(jumps.shape) < JUMP_RATE
        shocks += jumps @ expm(-state_drift / 2)[:, :d].T
    if scenario.is_averaged:
        transition[:, d:] = 0  # the integral restarts at every step
    values = run_recursion(transition, shocks)[BURN_IN_STEPS:, -d:]

    deviations = values.std(axis=0)
    ratios = rng.uniform(*np.broadcast_to(scenario.noise_ratio, 2), d)
    values = values + ratios * deviations * rng.standard_normal(values.shape)
    if scenario.loadings != "none":
        is_signed = scenario.loadings == "signed"
        loadings = rng.standard_normal(d) if is_signed else rng.uniform(0.5, 1.5, d)
        factor = _draw_autoregression(0.995, (len(shocks), 1), rng)[BURN_IN_STEPS:]
        values += factor * loadings * np.sqrt(np.mean(deviations**2))
    if scenario.is_contaminated:
        values[rng.random(values.shape) < MISSING_FRACTION] = np.nan
    return Sample(values, drift, labels)


def draw_model(scenario, structure, rng):
    """Return Q, the noise covariance and the groups of Q."""
    d = scenario.series_count
    labels, is_off_diagonal = np.arange(d) * 3 // d, ~np.eye(d, dtype=bool)
    is_within = (labels[:, None] == labels) & is_off_diagonal
    blocks = np.where(is_within, 0.5, 0.04)
    densities = {"groups": blocks, "random": blocks[is_off_diagonal].mean()}
    adjacency = (rng.random((d, d)) < densities.get(structure, 0)) & is_off_diagonal
    if structure in ("ring", "torus"):
        shape = np.array([d] if structure == "ring" else [5, d // 5])
        coordinates = np.indices(shape).reshape(len(shape), -1).T
        offsets = np.abs(coordinates[:, None] - coordinates)
        distances = np.minimum(offsets, shape - offsets).sum(axis=2)
        adjacency = is_off_diagonal & (distances <= 2 // len(shape))
    radius = max(np.abs(np.linalg.eigvals(adjacency.astype(float))).max(), 1)
    decays = np.exp(rng.uniform(*np.log(np.broadcast_to(scenario.decay, 2)), (d, 1)))
    covariance = np.eye(d) + 0.5 * is_within * (structure == "noise_groups")
    drift = decays * (np.eye(d) - 0.7 * adjacency / radius)
    return drift, covariance, labels * (structure == "groups")


def discretise_model(drift, covariance):
    """Return exp(−drift) and the covariance of one step's noise, by Van Loan's method."""
    size = len(drift)
    exponential = expm(np.block([[drift, covariance], [np.zeros_like(drift), -drift.T]]))
    transition = exponential[size:, size:].T
    return transition, transition @ exponential[:size, size:]


def run_recursion(transition, shocks):
    """Return x[t] = transition @ x[t − 1] + shocks[t], by doubling the number of terms summed."""
    path, power, lag = shocks.copy(), transition.T, 1
    while lag < len(path) and np.abs(power).max() > 1e-12:
        path[lag:] += path[:-lag] @ power
        power, lag = power @ power, 2 * lag
    return path


def _draw_autoregression(coefficient, shape, rng):
    scale = np.sqrt(1 - coefficient**2)
    return lfilter([scale], [1, -coefficient], rng.standard_normal(shape), axis=0)


def _draw_volatility(kind, normals, rng):
    if kind == "constant":
        return 1
    if kind == "garch":
        variances, multipliers = np.ones_like(normals), 0.09 * normals**2 + 0.9
        for row in range(1, len(normals)):
            variances[row] = 0.01 + multipliers[row - 1] * variances[row - 1]
        return np.sqrt(variances)
    shape = (len(normals), 1) if kind == "common" else normals.shape
    return np.exp(0.6 * _draw_autoregression(0.99, shape, rng))
