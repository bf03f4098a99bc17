"""Jump filtering of a block that has one row per coordinate and one column per step.

Constants are cast to the dtype of the data, so that float32 loops keep their full vector width.
"""

import numpy as np

from sbou_dist.kernels.jit import Array, compile_kernel

_DENSITY_BANDWIDTH = 0.1
_MIN_RETAINED_FRACTION = 0.8
_SCALE_TOLERANCE = 0.01


@compile_kernel
def _sum_truncated_squares(row: Array, limit: float) -> tuple[float, int]:
    """Return the sum and the count of the non-zero squares of `row` that are at most `limit`."""
    real = row.dtype.type
    total, count = real(0), real(0)
    for n in range(len(row)):
        square = row[n] * row[n]
        square = square if square <= limit else real(0)
        total += square
        count += real(1) if square > real(0) else real(0)
    return total, int(count)


@compile_kernel
def estimate_truncated_scales(standardised: Array, cutoff: float) -> Array:
    """Iterate each row's scale s as the root mean square of its values within `cutoff` × s.

    Zeros are ignored and at most 20% of the other values are truncated. Otherwise the scale of a
    series with many zero increments would converge to 0.
    """
    real = standardised.dtype.type
    scales = np.zeros(len(standardised))
    for i in range(len(standardised)):
        row, limit, nonzero_count = standardised[i], real(np.inf), 0
        while True:
            total, count = _sum_truncated_squares(row, limit)
            nonzero_count = max(nonzero_count, count)
            if count == 0 or count < _MIN_RETAINED_FRACTION * nonzero_count:
                break
            previous, scales[i] = scales[i], np.sqrt(total / count)
            if not abs(scales[i] - previous) > _SCALE_TOLERANCE * scales[i]:
                break
            limit = real((cutoff * scales[i]) ** 2)
    return scales


@compile_kernel
def compute_step_energies(
    increments: Array, inverse_scales: Array, limits: Array, factors: Array
) -> Array:
    """Return each step's squared norm within `limits`, minus that of its `factors` projection."""
    real, length = increments.dtype.type, len(limits)
    energies, truncated = np.zeros(length, real), np.empty(length, real)
    loadings = np.zeros((len(factors), length), real)
    for i in range(len(inverse_scales)):
        row, inverse = increments[i], inverse_scales[i]
        for n in range(length):
            value = row[n] * inverse
            truncated[n] = value if abs(value) <= limits[n] else real(0)
            energies[n] += truncated[n] * truncated[n]
        for factor in range(len(factors)):
            weight = factors[factor, i]
            for n in range(length):
                loadings[factor, n] += weight * truncated[n]
    for factor in range(len(factors)):
        for n in range(length):
            energies[n] -= loadings[factor, n] * loadings[factor, n]
    return energies


@compile_kernel
def mask_common_jump_steps(
    increments: Array,
    inverse_scales: Array,
    limits: Array,
    factors: Array,
    spacings: Array,
    max_energy: float,
) -> Array:
    """Return `spacings`, with 0 for steps whose energy per unit time exceeds `max_energy`."""
    real, weights = increments.dtype.type, np.empty_like(spacings)
    energies = compute_step_energies(increments, inverse_scales, limits, factors)
    for n in range(len(spacings)):
        weights[n] = spacings[n] * real(energies[n] <= real(max_energy) * spacings[n])
    return weights


@compile_kernel
def compute_cut_time(excess: float, limit: float, spacing: np.float32) -> np.float32:
    """Return the duration whose drift is lost by a value that exceeds its `limit` by `excess`.

    A threshold c retains the fraction P(|x| ≤ c) − 2c f(c) of a small drift, where f is the density
    of the values. f(c) is estimated from the values within `_DENSITY_BANDWIDTH` × c of c.
    """
    zero, bandwidth = np.float32(0), np.float32(_DENSITY_BANDWIDTH)
    excluded_time = spacing if excess > zero else zero
    margin_time = spacing if abs(excess) < bandwidth * limit else zero
    return excluded_time + margin_time * np.float32(0.5 / _DENSITY_BANDWIDTH)


@compile_kernel
def threshold_increments(
    increments: Array,
    inverse_scales: Array,
    limits: Array,
    weights: Array,
    out: Array,
    change: Array,
    cut_time: Array,
) -> None:
    """Copy to `out` the increments within `limits` in steps of positive weight; zero the others.

    `limits` has one row, or one per coordinate. The row sums of `out` are added to `change`, and
    those of `compute_cut_time` to `cut_time`.
    """
    real = increments.dtype.type
    for i in range(len(inverse_scales)):
        row, limit, inverse = increments[i], limits[i % len(limits)], inverse_scales[i]
        filtered, total, lost_time = out[i], real(0), real(0)
        for n in range(len(weights)):
            value, weight = row[n], weights[n]
            excess = abs(value) * inverse - limit[n]
            value = value if (excess <= real(0)) & (weight > real(0)) else real(0)
            filtered[n] = value
            total += value
            lost_time += compute_cut_time(excess, limit[n], weight)
        change[i] += total
        cut_time[i] += lost_time


@compile_kernel
def weight_columns(block: Array, weights: Array, out: Array, sums: Array) -> None:
    """Set `out` to `block` × `weights`, and add its row sums to `sums`."""
    for i in range(len(sums)):
        row, weighted, total = block[i], out[i], block.dtype.type(0)
        for n in range(len(weights)):
            value = row[n] * weights[n]
            weighted[n] = value
            total += value
        sums[i] += total


@compile_kernel
def add_row_sums(block: Array, length: int, weight: float, sums: Array) -> None:
    for i in range(len(sums)):
        row, total = block[i], block.dtype.type(0)
        for n in range(length):
            total += row[n]
        sums[i] += weight * total


@compile_kernel
def summarize_weights(weights: Array) -> tuple[int, float, bool]:
    """Return the count of positive `weights`, their sum, and whether all are equal."""
    positive_count, total, equal_count = 0, 0.0, 0
    for n in range(len(weights)):
        positive_count += weights[n] > 0
        total += weights[n]
        equal_count += weights[n] == weights[0]
    return positive_count, total, equal_count == len(weights)
