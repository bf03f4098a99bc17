"""The `adaptive` filter of a path: thresholds on the residuals of a pilot estimate of the drift.

A threshold on raw increments also removes the mean reversion that follows a large jump. Here a
thresholded increment is replaced by its prediction, and the prediction is refitted as moments
accumulate. The filtered increments are the pseudo-observations of a one-step M-estimator.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from sbou_dist.inference.filters import (
    AdaptiveFilter,
    JumpFilter,
    calibrate,
    calibrate_adaptive_filter,
)
from sbou_dist.inference.step_sums import StepBlock, StepSums, build_step_block
from sbou_dist.kernels.drift_pilot import (
    Pilot,
    compute_peak_squares,
    compute_residuals,
    fit_diagonal_pilot,
    fit_sparse_pilot,
)
from sbou_dist.kernels.memory_layout import LANES
from sbou_dist.kernels.residual_filtering import assign_slots, filter_residuals

_MIN_RETAINED_FRACTION = 0.5
_MAX_SAMPLE_STEPS = 32_768
_MAX_CALIBRATION_ROUNDS = 8
# A smaller root mean square change of the pilot, in standard deviations of the noise, changes the
# scales by at most a fifth.
_PILOT_TOLERANCE = 0.6
# The drift of the steps with the most leverage, in standard deviations of the noise.
_MAX_SMALL_DRIFT = 1.5
# An off-diagonal entry of the pilot costs a pass over a series, so small ones are left out.
_MIN_EFFECT = 0.8
# The pilot is refitted when the sum of squares of any series has grown by this factor.
_REFIT_GROWTH = 3.0


@dataclass(frozen=True)
class ResidualFilter(JumpFilter):
    """Applies `thresholds`, widened by the local volatility, to the residuals of `pilot`.

    Attributes
    ----------
    thresholds : AdaptiveFilter
        Calibrated on the residuals.
    pilot : tuple of ndarray
        See `kernels.drift_pilot`.
    gains : ndarray of shape (d,)
        The factor on retained residuals that restores the drift which thresholding removes.
    peak_squares : ndarray of shape (d,)
        The maximum of `compute_peak_squares` over the blocks that ended with a fit of the pilot.
    refit_squares : ndarray of shape (d,)
        The pilot is refitted when a diagonal entry of the Gram matrix exceeds its entry here.
    """

    thresholds: AdaptiveFilter
    pilot: Pilot
    gains: np.ndarray
    peak_squares: np.ndarray
    refit_squares: np.ndarray

    def prepare_steps(self, block: StepBlock) -> tuple[np.ndarray, ...]:
        spacings = block.spacings
        inverse_roots = 1 / np.sqrt(np.where(spacings > 0, spacings, np.inf))
        return spacings, inverse_roots, assign_slots(block.ends, len(spacings))

    def filter_block(
        self, block: StepBlock, steps: tuple[np.ndarray, ...], total_steps: int, sums: StepSums
    ) -> np.ndarray:
        thresholds = self.thresholds
        cutoff, max_energy = thresholds.compute_cutoffs(total_steps)
        # Windows below this mean energy, as most with a few jumps are, keep the calibrated limit.
        typical_energy = (thresholds.energy_centre + 1.5 * thresholds.energy_spread) ** 3
        return filter_residuals(
            (block.states, block.increments, sums.filtered, sums.scratch.view(np.float32)),
            steps,
            self.pilot,
            (thresholds.inverse_scales, self.gains, thresholds.factors),
            (cutoff, typical_energy, max_energy),
            sums.change,
            sums.cut_time,
        )

    def refit_pilot(self, block: StepBlock, sums: StepSums) -> ResidualFilter:
        is_due = np.count_nonzero(sums.squares > self.refit_squares)
        has_enough_steps = 2 * sums.steps >= self.thresholds.calibration_steps
        return self.fit_pilot(block, sums, _MIN_EFFECT) if is_due and has_enough_steps else self

    def fit_pilot(self, block: StepBlock, sums: StepSums, min_effect: float) -> ResidualFilter:
        """Return the filter with its pilot and gains fitted to `sums`, which end with `block`."""
        d, thresholds = self.dimension, self.thresholds
        peaks = np.maximum(self.peak_squares, compute_peak_squares(block.states, block.spacings, d))
        moments = sums.gram, sums.cross, sums.level, sums.change, sums.steps, sums.duration
        pilot = fit_sparse_pilot(moments, thresholds.inverse_scales, peaks, min_effect)
        gains = _compute_gains(sums.cut_time, sums.duration)
        return ResidualFilter(d, thresholds, pilot, gains, peaks, _REFIT_GROWTH * sums.squares)


def _compute_gains(cut_time: np.ndarray, duration: float) -> np.ndarray:
    return 1 / np.maximum(1 - cut_time / duration, _MIN_RETAINED_FRACTION)


def _filter_sample(jump_filter: ResidualFilter, sample: StepBlock, sums: StepSums) -> np.ndarray:
    return jump_filter.filter_block(sample, jump_filter.prepare_steps(sample), 0, sums)


def calibrate_residual_filter(sample: StepBlock, is_stream: bool = False) -> ResidualFilter:
    """Alternate between the thresholds and the pilot, from an unfiltered diagonal pilot.

    A first pilot from thresholded raw increments could miss all the mean reversion after rare,
    large jumps, and would then reproduce itself. A stream refits the pilot after its first block,
    so if `is_stream` and the drift is small beside the noise, the diagonal pilot is returned.
    """
    d, spacings = sample.dimension, sample.spacings[: len(sample.ends)]
    arrays = sample.states, sample.increments, spacings
    pilot = fit_diagonal_pilot(*arrays, d)
    residuals = compute_residuals(*arrays, pilot)
    thresholds = calibrate_adaptive_filter(residuals.T, spacings)
    peaks = compute_peak_squares(sample.states, spacings, d)
    jump_filter = ResidualFilter(d, thresholds, pilot, np.ones(d), peaks, np.zeros(d))
    sums = StepSums(d, sample.states.shape[1], spacings.dtype.type, with_variation=False)
    weights = _filter_sample(jump_filter, sample, sums)
    peak_drifts = pilot[3] * thresholds.inverse_scales * np.sqrt(peaks * spacings.mean())
    if is_stream and np.abs(peak_drifts).max() <= _MAX_SMALL_DRIFT:
        return replace(jump_filter, gains=_compute_gains(sums.cut_time, weights.sum()))
    for round_index in range(_MAX_CALIBRATION_ROUNDS):
        sums.add_steps(sample.states, weights)
        # The first scales include the off-diagonal drift, beside which every entry may be small.
        min_effect = _MIN_EFFECT / 4 if round_index == 0 else _MIN_EFFECT
        jump_filter = jump_filter.fit_pilot(sample, sums, min_effect)
        previous, residuals = residuals, compute_residuals(*arrays, jump_filter.pilot)
        changes = np.sqrt(((residuals - previous) ** 2).sum(axis=1) / spacings.sum())
        if (changes * thresholds.inverse_scales).max() <= _PILOT_TOLERANCE:
            break
        thresholds = calibrate_adaptive_filter(residuals.T, spacings)
        jump_filter = replace(jump_filter, thresholds=thresholds)
        sums.clear()
        weights = _filter_sample(jump_filter, sample, sums)
    return jump_filter


def calibrate_on_steps(
    kind: str, states: np.ndarray, increments: np.ndarray, spacings: np.ndarray
) -> JumpFilter:
    """Like `calibrate`, for a filter that `moments_of` applies to several parts of these steps."""
    if kind != "adaptive":
        return calibrate(kind, increments, spacings)
    # Evenly spaced windows of consecutive steps bound the time and the memory.
    stride = math.ceil(len(spacings) / _MAX_SAMPLE_STEPS)
    mask = np.arange(len(spacings)) // LANES % stride == 0
    sample = build_step_block(states[mask], increments[mask], spacings[mask])
    return calibrate_residual_filter(sample)
