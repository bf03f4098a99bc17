"""The series and steps from which the drift is estimated, and the moments of their time blocks."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import reduce
from operator import add

import numpy as np
import pandas as pd

from sbou_dist.errors import InputError
from sbou_dist.inference.drift import residual_covariance
from sbou_dist.inference.filters import JumpFilter
from sbou_dist.inference.moments import Moments, moments_of
from sbou_dist.inference.residual_filter import calibrate_on_steps
from sbou_dist.inference.robust.regression import find_observed_increments
from sbou_dist.messages import format_name_list, format_option
from sbou_dist.panel.clustering.drift.collinearity import find_collinear_series
from sbou_dist.panel.clustering.drift.steps import Steps, extract_steps
from sbou_dist.panel.fit_options import FitOptions
from sbou_dist.panel.preprocessing.pipeline import BLOCK_COUNT, PreprocessedPanel
from sbou_dist.panel.preprocessing.selection import SeriesSelection, TooFewSeriesError
from sbou_dist.panel.preprocessing.time_axis import TimeAxis

MAX_SERIES = 1000
_MIN_STEPS_PER_SERIES = 3
_MIN_STEPS = 50
_MIN_OBSERVED_FRACTION = 0.1
_MIN_NOISE_FRACTION = 1e-3


class DriftUnavailableError(InputError):
    """The panel does not identify the drift. The message is a clause that gives the cause."""


@dataclass(frozen=True)
class DriftData:
    """`values` and all moments hold the drift's series, in the panel's order."""

    values: pd.DataFrame
    time_axis: TimeAxis
    steps: Steps
    block_moments: list[Moments]
    """The moments of BLOCK_COUNT equal time blocks, in the units of `values`."""
    scales: np.ndarray
    """The divisor of each series before clustering."""
    dropped_series: dict[str, str]
    """The reason for which each series of the preprocessed panel was dropped."""
    duplicate_series: dict[str, str]
    """For each series dropped as a rescaled copy, the original, whose group it receives."""
    notes: list[str]

    def compute_moments(self, block_indices: Iterable[int] = range(BLOCK_COUNT)) -> Moments:
        """Return the centred and scaled moments of the blocks at `block_indices`."""
        moments = reduce(add, [self.block_moments[i] for i in block_indices])
        return moments.centred().scale_series(1 / self.scales)


def prepare_drift_data(panel: PreprocessedPanel, options: FitOptions) -> DriftData:
    """Select the series and steps. Raise `DriftUnavailableError` if too few remain."""
    row_count, d = panel.values.shape
    if d > MAX_SERIES:
        raise DriftUnavailableError(f"it takes at most {MAX_SERIES:,} series")
    _check_step_count(row_count - 1, d, f"the panel has {row_count:,} rows")
    selection = SeriesSelection(panel.values.to_numpy(), panel.values.columns, scope="the drift")
    time_axis = panel.time_axis
    try:
        selection.drop_series(_mask_sparse_series(selection.values, time_axis), "too few values")
        steps, blocks = _compute_full_rank_moments(selection, panel, options.threshold)
    except TooFewSeriesError as error:
        raise DriftUnavailableError(str(error).removesuffix(".")) from None
    blocks = [block.weight_steps(panel.seasonality.retained_variance_fraction) for block in blocks]
    count = sum(block.steps for block in blocks)
    _check_step_count(count, len(selection.names), f"{count:,} steps remain after preprocessing")
    variances = np.diag(residual_covariance(reduce(add, blocks).centred()))
    return DriftData(
        values=pd.DataFrame(selection.values, panel.values.index, selection.names, copy=False),
        time_axis=time_axis,
        steps=steps,
        block_moments=blocks,
        scales=np.sqrt(variances) if options.scale else np.ones(len(variances)),
        dropped_series=selection.dropped_series,
        duplicate_series=selection.duplicate_series,
        notes=selection.notes,
    )


def _get_min_steps(d: int) -> int:
    return max(_MIN_STEPS_PER_SERIES * d, _MIN_STEPS)


def _mask_sparse_series(values: np.ndarray, time_axis: TimeAxis) -> np.ndarray:
    """Mark the series with too few increments for a regression on those that have more."""
    counts = find_observed_increments(values, time_axis.times).sum(axis=0)
    ranks = (counts[:, None] <= counts).sum(axis=1)
    min_counts = np.maximum(_MIN_STEPS_PER_SERIES * ranks, _MIN_STEPS)
    return counts < np.maximum(min_counts, _MIN_OBSERVED_FRACTION * np.median(counts))


def _check_step_count(step_count: int, d: int, cause: str) -> None:
    if step_count < (min_steps := _get_min_steps(d)):
        raise DriftUnavailableError(f"{cause}, and {d:,} series need at least {min_steps:,} steps")


def _compute_full_rank_moments(
    selection: SeriesSelection, panel: PreprocessedPanel, threshold: str
) -> tuple[Steps, list[Moments]]:
    """Drop constant, collinear and noiseless series until none remain; return the block moments."""
    while True:
        steps = extract_steps(selection.values, panel.time_axis)
        count = len(steps.start_rows)
        _check_step_count(count, len(selection.names), f"{count:,} steps remain between the gaps")
        jump_filter = calibrate_on_steps(threshold, steps.states, steps.increments, steps.spacings)
        blocks = _compute_block_moments(steps, panel.split_rows(steps.start_rows), jump_filter)
        total = reduce(add, blocks).centred()
        squares = np.einsum("ni,ni,n->i", steps.states, steps.states, steps.spacings)
        is_constant = (np.diag(total.gram) <= 1e-12 * squares) | (np.diag(total.variation) <= 0)
        if threshold == "power":
            _check_power_threshold(steps, jump_filter, selection.names)
        if is_constant.any():
            selection.drop_series(is_constant, "constant between its jumps and gaps")
        elif regressors := find_collinear_series(total):
            selection.drop_collinear(regressors)
        elif (mask := _compute_noise_fractions(total) < _MIN_NOISE_FRACTION).any():
            selection.drop_series(mask, "its changes follow from the panel's past with no noise")
        else:
            return steps, blocks


def _compute_noise_fractions(moments: Moments) -> np.ndarray:
    return np.diag(residual_covariance(moments)) * moments.steps / np.diag(moments.variation)


def _check_power_threshold(steps: Steps, jump_filter: JumpFilter, names: pd.Index) -> None:
    cut_time = jump_filter.apply(steps.increments, steps.spacings).cut_time
    if len(affected_names := names[cut_time / steps.spacings.sum() > 0.5]):
        raise InputError(
            f"{format_option('threshold', 'power')} depends on units, and cuts most increments of "
            f"{format_name_list(affected_names)}. Use {format_option('threshold', 'adaptive')}."
        )


def _compute_block_moments(
    steps: Steps, blocks: list[np.ndarray], jump_filter: JumpFilter
) -> list[Moments]:
    """Return the moments of each of `blocks`, which hold indices of steps.

    A missing increment, like a filtered one, also removes its part of the drift. The increments
    are rescaled by the inverse of the observed fraction of time to correct for that.
    """
    missing_time = np.einsum("ni,n->i", steps.missing_mask, steps.spacings)
    correction = 1 / np.maximum(1 - missing_time / steps.spacings.sum(), 1e-9)
    moments = (
        moments_of(steps.states[rows], steps.increments[rows], steps.spacings[rows], jump_filter)
        for rows in blocks
    )
    return [block.scale_increments(correction) for block in moments]
