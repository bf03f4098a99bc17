"""The steps of the paper's likelihood, allowing for gaps and missing values."""

from dataclasses import dataclass

import numpy as np

from sbou_dist.inference.robust.imputation import impute_states
from sbou_dist.inference.robust.regression import find_observed_increments
from sbou_dist.messages import format_count
from sbou_dist.panel.preprocessing.time_axis import TimeAxis

# The likelihood treats the drift as constant over a step, which needs a small rate × spacing.
_MAX_DECAY_PER_STEP = 0.25


@dataclass(frozen=True)
class Steps:
    """One row per step. An unobserved increment is 0 and is marked in `missing_mask`."""

    states: np.ndarray
    increments: np.ndarray
    spacings: np.ndarray
    missing_mask: np.ndarray
    start_rows: np.ndarray
    """The row of the panel at which each step begins."""


def extract_steps(values: np.ndarray, time_axis: TimeAxis) -> Steps:
    """Return every step with an observed increment, with its actual spacing."""
    is_observed = find_observed_increments(values, time_axis.times, _MAX_DECAY_PER_STEP)
    start_rows, grid = np.flatnonzero(is_observed.any(axis=1)), time_axis.grid
    spacings = np.diff(time_axis.times) if grid is None else np.diff(grid) * time_axis.step
    path = impute_states(values, spacings / time_axis.step)
    states, increments = path[start_rows], path[start_rows + 1]
    increments -= states
    missing_mask = ~is_observed[start_rows]
    increments[missing_mask] = 0
    return Steps(states, increments, spacings[start_rows], missing_mask, start_rows)


def describe_steps(is_observed: np.ndarray, time_axis: TimeAxis) -> list[str]:
    """Describe the steps and increments that the (n, d) mask `is_observed` omits."""
    notes, is_used = [], is_observed.any(axis=1)
    if gap_count := int(np.count_nonzero(~is_used)):
        notes.append(f"The drift omits {format_count(gap_count, 'step')} across gaps.")
    spacings = np.diff(time_axis.times)[is_used]
    if spacings.max() > 1.05 * spacings.min():
        limits = map(time_axis.format_duration, (spacings.min(), spacings.max()))
        notes.append(f"Steps last from {' to '.join(limits)}. Each enters with its own length.")
    if missing_count := int(np.count_nonzero(~is_observed[is_used])):
        notes.append(
            f"The drift omits {format_count(missing_count, 'increment')} next to missing values. "
            "In those steps the other series are regressed on a prediction of the missing value."
        )
    return notes
