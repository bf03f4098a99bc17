"""Jump filtering of the residuals of a pilot drift, with limits that follow the local volatility.

The volatility is estimated in windows of `LANES` consecutive steps. In a buffer, each chunk of
`LANES` × `LANES` values holds `LANES` windows, and the window varies fastest, as in a simulated
block. `slots` gives the buffer index of each column, and is empty if that is the column's own.
"""

import numpy as np

from sbou_dist.kernels.drift_pilot import Pilot, subtract_off_diagonal
from sbou_dist.kernels.filtering import compute_cut_time
from sbou_dist.kernels.jit import Array, compile_kernel
from sbou_dist.kernels.memory_layout import LANES
from sbou_dist.kernels.simd import (
    add_vectors,
    broadcast_scalar,
    clip_magnitude,
    load_vector,
    multiply_add,
    store_vector,
)

_CHUNK_LENGTH = LANES * LANES
# A bound on the iterations bounds the level of a window that holds many jumps by chance.
_MAX_LEVEL_ITERATIONS = 3


@compile_kernel
def assign_slots(ends: Array, length: int) -> Array:
    """Return `slots` for `length` columns, of which the first end at the distinct times `ends`."""
    segment_length = (length + -length % _CHUNK_LENGTH) // LANES
    first, last = ends.min(), ends.max()
    columns, slots = np.full(last - first + 1, -1, np.int32), np.empty(length, np.uint32)
    for n in range(len(ends)):
        columns[ends[n] - first] = n
    position, lane, is_identity = 0, 0, length % _CHUNK_LENGTH == 0
    for index in range(len(columns) + length - len(ends)):
        column = columns[index] if index < len(columns) else index - len(columns) + len(ends)
        if column >= 0:
            slots[column] = position * LANES + lane
            is_identity &= slots[column] == column
            position, lane = (
                (0, lane + 1) if position + 1 == segment_length else (position + 1, lane)
            )
    return slots[: 0 if is_identity else length]


@compile_kernel
def _divide_by_window_levels(buffer: Array, cutoff: float, levels: Array) -> None:
    """Divide each window by its level m = max(1, mean of min(|value|, `cutoff` × m))."""
    zero, one = broadcast_scalar(0.0, LANES), np.float32(1)
    min_growth = np.float32(1 + (cutoff - 1) / 4)
    for start in range(0, len(buffer), _CHUNK_LENGTH):
        store_vector(levels, 0, broadcast_scalar(1.0, LANES))
        for _ in range(_MAX_LEVEL_ITERATIONS):
            limit = multiply_add(
                load_vector(levels, 0, LANES), broadcast_scalar(cutoff, LANES), zero
            )
            total, growing_count = zero, 0
            for step in range(LANES):
                values = load_vector(buffer, start + step * LANES, LANES)
                total = add_vectors(total, clip_magnitude(values, limit))
            store_vector(levels, LANES, total)
            for lane in range(LANES):
                level = levels[LANES + lane] * np.float32(1 / LANES)
                growing_count += level > min_growth * levels[lane]
                levels[lane] = level if level > one else one
            if growing_count == 0:
                break
        for lane in range(LANES):
            levels[lane] = one / levels[lane]
        inverse = load_vector(levels, 0, LANES)
        for step in range(LANES):
            values = load_vector(buffer, start + step * LANES, LANES)
            store_vector(buffer, start + step * LANES, multiply_add(values, inverse, zero))


@compile_kernel
def _normalise_locally(values: Array, cutoff: float, slots: Array, buffer: Array) -> None:
    """Divide `values` by their windows' levels. `buffer` has 2 × `LANES` values of extra space."""
    levels, windows = buffer[: 2 * LANES], buffer[2 * LANES :]
    if len(slots) == 0:
        _divide_by_window_levels(values, cutoff, levels)
        return
    windows[:] = 1
    for n in range(len(values)):
        windows[slots[n]] = values[n]
    _divide_by_window_levels(windows, cutoff, levels)
    for n in range(len(values)):
        values[n] = windows[slots[n]]


@compile_kernel
def _truncate_score(score: np.float32, cutoff: np.float32) -> np.float32:
    return score if abs(score) <= cutoff else np.float32(0)


@compile_kernel
def _threshold_row(
    increment: Array, scores: Array, cutoff: float, gain: float, out: Array, energies: Array
) -> float:
    """Replace the residuals in `out` by the filtered increments, and return their sum.

    The squares of the `scores` within `cutoff` are added to `energies`.
    """
    real = out.dtype.type
    excess_gain, change = real(gain - 1), real(0)
    for n in range(len(scores)):
        score = scores[n]
        value = increment[n] + out[n] * (excess_gain if abs(score) <= cutoff else real(-1))
        out[n] = value
        change += value
        energies[n] += _truncate_score(score, cutoff) ** 2
    return change


@compile_kernel
def _mask_common_jumps(
    energies: Array, loadings: Array, slots: Array, typical: float, maximum: float, buffer: Array
) -> Array:
    """Return the mask of the steps whose energy, less the factors', is no outlier in its window."""
    for factor in range(len(loadings)):
        for n in range(len(energies)):
            energies[n] -= loadings[factor, n] ** 2
    scale, cutoff = np.float32(1 / typical), np.float32(maximum / typical)
    for n in range(len(energies)):
        energies[n] *= scale
    _normalise_locally(energies, cutoff, slots, buffer)
    return energies <= cutoff


@compile_kernel
def _zero_columns(columns: Array, block: Array, row_sums: Array) -> None:
    for i in range(len(row_sums)):
        row, total = block[i], block.dtype.type(0)
        for column in columns:
            total += row[column]
            row[column] = 0
        row_sums[i] -= total


@compile_kernel
def _add_cut_times(scores: Array, weights: Array, length: int, cutoff: float, sums: Array) -> None:
    """Add the cut time of each row of `scores`, extrapolated from its first `length` columns."""
    sample = weights[:length].astype(np.float32)
    scale = weights.sum() / sample.sum() if sample.any() else 0.0
    for i in range(len(sums)):
        row, total = scores[i], np.float32(0)
        for n in range(length):
            total += compute_cut_time(abs(row[n]) - cutoff, cutoff, sample[n])
        sums[i] += scale * total


@compile_kernel
def filter_residuals(
    blocks: tuple[Array, Array, Array, Array],
    steps: tuple[Array, Array, Array],
    pilot: Pilot,
    noise: tuple[Array, Array, Array],
    cutoffs: tuple[float, float, float],
    change: Array,
    cut_time: Array,
) -> Array:
    """Filter a block, and return its spacings with 0 for the steps that have a common jump.

    - `blocks`: states, increments, output and float32 scratch space. The output is the pilot's
      prediction, plus the residual times its series' gain if that is within the cutoff.
    - `steps`: the spacings, their inverse square roots, and `slots`.
    - `noise`: the series' inverse scales and gains, and the common factors as rows.
    - `cutoffs`: that of a standardised residual, the typical energy of a step, and its maximum.
    - `change` and `cut_time` are incremented as in `threshold_increments`.
    """
    states, increments, out, all_scores = blocks
    spacings, inverse_roots, slots = steps
    intercepts, row_starts, _, coefficients = pilot
    inverse_scales, gains, factors = noise
    real, length, cutoff = states.dtype.type, len(spacings), np.float32(cutoffs[0])
    energies, loadings = np.zeros(length, np.float32), np.zeros((len(factors), length), np.float32)
    buffer = np.empty(2 * LANES + length + -length % _CHUNK_LENGTH, np.float32)
    row_buffer = np.empty_like(spacings)
    for i in range(len(gains)):
        state, row, scores = states[i], out[i], all_scores[i, :length]
        partial = subtract_off_diagonal(states, increments, spacings, pilot, i, row_buffer)
        intercept, slope = real(intercepts[i]), real(coefficients[row_starts[i]])
        inverse_scale = real(inverse_scales[i])
        for n in range(length):
            residual = partial[n] - (intercept + slope * state[n]) * spacings[n]
            row[n], scores[n] = residual, residual * inverse_scale * inverse_roots[n]
        _normalise_locally(scores, cutoff, slots, buffer)
        change[i] += _threshold_row(increments[i], scores, cutoff, gains[i], row, energies)
        for factor in range(len(factors)):
            weight, loading = np.float32(factors[factor, i]), loadings[factor]
            for n in range(length):
                loading[n] += weight * _truncate_score(scores[n], cutoff)
    weights = spacings * _mask_common_jumps(energies, loadings, slots, *cutoffs[1:], buffer)
    _zero_columns(np.flatnonzero(weights == 0).astype(np.uint32), out, change)
    # Without `slots`, the first columns are spread evenly over the block's time.
    _add_cut_times(all_scores, weights, length if len(slots) else length // 4, cutoff, cut_time)
    return weights
