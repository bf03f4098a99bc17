"""A panel as the regression of its increments on its states.

With A the transition over the nominal step and r a step's length in nominal steps,
ΔY = (A − I)(rY + (r − 1)ΔY/2) + rb + noise. This is exact for r = 1, and otherwise up to the third
order in the decay over the step.
"""

from dataclasses import dataclass

import numpy as np

from sbou_dist.inference.robust.imputation import impute_states

_MAX_DECAY_PER_STEP = 0.75
_MIN_GAP_LENGTH, _MAX_STEP_LENGTH = 1.5, 10.0


@dataclass(frozen=True)
class Regression:
    """One row per step, with each series centred and divided by its entry of `scales`."""

    increments: np.ndarray
    is_observed: np.ndarray
    """False for an increment that has a missing end or spans a gap."""
    states: np.ndarray
    """The state at the start of each step, then a column of ones."""
    regressors: np.ndarray
    spacings: np.ndarray
    """The length of each step in nominal steps."""
    nominal_step: float
    scales: np.ndarray

    @property
    def dimension(self) -> int:
        return len(self.scales)


def find_observed_increments(
    values: np.ndarray, times: np.ndarray, max_decay: float = _MAX_DECAY_PER_STEP
) -> np.ndarray:
    """Mark the increments (n, d) that have both ends and span no gap.

    A gap is a step well over the nominal one in which the faster series decay by over `max_decay`.
    """
    spacings = np.diff(times) / _compute_nominal_step(times)
    squares = np.diff(values, axis=0) ** 2
    is_nominal = ~np.isnan(squares) & (spacings <= _MIN_GAP_LENGTH)[:, None]
    variations = 2 * np.nanvar(values, axis=0) * (spacings @ is_nominal)
    rates = np.sum(squares, axis=0, where=is_nominal) / np.maximum(variations, 1e-300)
    max_length = max_decay / max(np.quantile(rates, 0.9), 1e-9)
    is_short = spacings <= 1.0001 * np.clip(max_length, _MIN_GAP_LENGTH, _MAX_STEP_LENGTH)
    return ~np.isnan(squares) & is_short[:, None]


def build_regression(values: np.ndarray, times: np.ndarray) -> Regression:
    nominal_step = _compute_nominal_step(times)
    spacings = np.diff(times) / nominal_step
    is_observed = find_observed_increments(values, times)
    scales = np.sqrt(np.mean(np.diff(values, axis=0) ** 2, axis=0, where=is_observed))
    path = impute_states((values - np.nanmean(values, axis=0)) / scales, spacings)
    increments = np.diff(path, axis=0)
    states = regressors = np.column_stack([path[:-1], np.ones(len(spacings))])
    is_used = is_observed.any(axis=1)
    if not (is_used.all() and np.allclose(spacings, 1, rtol=0, atol=1e-6)):
        regressors = states * (spacings * is_used)[:, None]
        regressors[:, :-1] += increments * ((spacings - 1) / 2 * is_used)[:, None]
    return Regression(increments, is_observed, states, regressors, spacings, nominal_step, scales)


def _compute_nominal_step(times: np.ndarray) -> float:
    return float(np.quantile(np.diff(times), 0.5, method="lower"))
