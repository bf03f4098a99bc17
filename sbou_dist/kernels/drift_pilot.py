"""The pilot: a sparse linear prediction b + PY of the drift, which the jump filter subtracts.

It is the tuple (intercepts, row_starts, columns, coefficients), with P in compressed sparse rows.
Every row starts with its diagonal entry.
"""

import numpy as np

from sbou_dist.kernels.jit import Array, compile_kernel

type Pilot = tuple[Array, Array, Array, Array]

_MIN_T_STATISTIC = 4.0
# A series is collinear with those selected if less than this fraction of its variance remains.
_MIN_PARTIAL_VARIANCE = 1e-5


@compile_kernel
def subtract_off_diagonal(
    states: Array, increments: Array, spacings: Array, pilot: Pilot, i: int, out: Array
) -> Array:
    """Return ΔYᵢ − Σ PᵢⱼYⱼΔ over j ≠ `i`, which is written to `out` unless the sum is empty."""
    _, row_starts, columns, coefficients = pilot
    real, first, stop = states.dtype.type, row_starts[i] + 1, row_starts[i + 1]
    if first == stop:
        return increments[i]
    out[:] = 0
    # Three entries a pass save most of the loads and stores of `out`.
    for a in range(first, stop, 3):
        b, c = min(a + 1, stop - 1), min(a + 2, stop - 1)
        x, y, z = states[columns[a]], states[columns[b]], states[columns[c]]
        p, q, r = (
            real(coefficients[a]),
            real(coefficients[b] * (b > a)),
            real(coefficients[c] * (c > b)),
        )
        for n in range(len(spacings)):
            out[n] += p * x[n] + q * y[n] + r * z[n]
    increment = increments[i]
    for n in range(len(spacings)):
        out[n] = increment[n] - out[n] * spacings[n]
    return out


@compile_kernel
def compute_residuals(states: Array, increments: Array, spacings: Array, pilot: Pilot) -> Array:
    """Return the (d, n) residuals. Zero increments stay 0, as scales are estimated without them."""
    intercepts, row_starts, _, coefficients = pilot
    real = states.dtype.type
    residuals, buffer = np.empty((len(intercepts), len(spacings)), real), np.empty_like(spacings)
    for i in range(len(residuals)):
        row, state, increment = residuals[i], states[i], increments[i]
        partial = subtract_off_diagonal(states, increments, spacings, pilot, i, buffer)
        intercept, slope = real(intercepts[i]), real(coefficients[row_starts[i]])
        for n in range(len(row)):
            residual = partial[n] - (intercept + slope * state[n]) * spacings[n]
            row[n] = residual if increment[n] != 0 else real(0)
    return residuals


@compile_kernel
def _compute_time_average(state: Array, spacings: Array) -> float:
    real = state.dtype.type
    level, duration = real(0), real(0)
    for n in range(len(spacings)):
        level += (state[n] - state[0]) * spacings[n]
        duration += spacings[n]
    return state[0] + level / duration


@compile_kernel
def compute_peak_squares(states: Array, spacings: Array, d: int) -> Array:
    """Return Σy⁴/Σy² of each centred series: the squared size of its states with most leverage."""
    peak_squares = np.zeros(d)
    for i in range(d):
        state, squares, fourth_powers = states[i], 0.0, 0.0
        mean = _compute_time_average(state, spacings)
        for n in range(len(spacings)):
            square = np.float64(state[n] - mean) ** 2
            squares += square * spacings[n]
            fourth_powers += square * (square * spacings[n])
        peak_squares[i] = fourth_powers / squares if squares > 0 else 0.0
    return peak_squares


@compile_kernel
def fit_diagonal_pilot(states: Array, increments: Array, spacings: Array, d: int) -> Pilot:
    """Regress each series' unfiltered increments on its own state."""
    real, duration = states.dtype.type, spacings.sum()
    intercepts, slopes = np.empty(d), np.empty(d)
    for i in range(d):
        state, increment = states[i], increments[i]
        mean = _compute_time_average(state, spacings)
        change = variance = covariance = real(0)
        for n in range(len(spacings)):
            change += increment[n]
            variance += (state[n] - mean) ** 2 * spacings[n]
            covariance += (state[n] - mean) * increment[n]
        slopes[i] = covariance / variance if variance > 0 else 0.0
        intercepts[i] = change / duration - slopes[i] * mean
    return intercepts, np.arange(d + 1), np.arange(d), slopes


@compile_kernel
def _select_regressors(
    gram: Array, min_gains: Array, noise_variance: float, work: Array, selected: Array, out: Array
) -> int:
    """Extend `selected` from its first entry by forward selection, and return its length.

    A regressor must lower the residual sum of squares by `noise_variance` × its `min_gains`. The
    coefficients are written to `out`. The first two rows of `work` hold the covariances of the
    regressors with the response, and their variances; the others receive a Cholesky factor.
    """
    d, count, best = len(gram), 0, selected[0]
    cross, variances, factor = work[0], work[1], work[2:]
    if not variances[best] > 0:
        out[0] = 0
        return 1
    while best >= 0:
        inverse_root = 1 / np.sqrt(variances[best])
        selected[count], out[count] = best, cross[best] * inverse_root
        for j in range(d):
            factor[count, j] = gram[best, j] * inverse_root
        for earlier in range(count):
            weight = factor[earlier, best] * inverse_root
            for j in range(d):
                factor[count, j] -= weight * factor[earlier, j]
        best, best_gain = -1, 0.0
        for j in range(d):
            cross[j] -= out[count] * factor[count, j]
            variances[j] -= factor[count, j] ** 2
            is_better = cross[j] ** 2 > max(noise_variance * min_gains[j], best_gain) * variances[j]
            if is_better and variances[j] > _MIN_PARTIAL_VARIANCE * abs(gram[j, j]):
                best, best_gain = j, cross[j] ** 2 / variances[j]
        count += 1
    for rank in range(count - 1, -1, -1):
        for later in range(rank + 1, count):
            out[rank] -= factor[rank, selected[later]] * out[later]
        out[rank] /= factor[rank, selected[rank]]
    return count


@compile_kernel
def fit_sparse_pilot(
    moments: tuple[Array, Array, Array, Array, int, float],
    inverse_scales: Array,
    peak_squares: Array,
    min_effect: float,
) -> Pilot:
    """Fit the pilot to `moments`: gram (lower triangle), cross, level, change, steps and duration.

    `inverse_scales` are those of the noise, and `peak_squares` is from `compute_peak_squares`. An
    off-diagonal entry must be significant, and move the increments at such a peak by `min_effect`
    standard deviations of the noise.
    """
    gram, cross, level, change, step_count, duration = moments
    d, means = len(level), level / duration
    centred_gram, work, min_gains = np.empty((d, d)), np.empty((d + 2, d)), np.empty(d)
    for i in range(d):
        for j in range(i + 1):
            centred_gram[i, j] = centred_gram[j, i] = gram[i, j] - level[i] * means[j]
        kurtosis = peak_squares[i] * duration / centred_gram[i, i] if peak_squares[i] > 0 else 0.0
        min_gains[i] = max(step_count * min_effect**2 / kurtosis, _MIN_T_STATISTIC**2)
    intercepts, row_starts = change / duration, np.zeros(d + 1, np.int64)
    columns, coefficients = np.empty(d * d, np.int64), np.empty(d * d)
    variances = np.diag(centred_gram).copy()
    for i in range(d):
        for j in range(d):
            work[0, j], work[1, j] = cross[i, j] - change[i] * means[j], variances[j]
        start, noise_variance = row_starts[i], 1 / np.float64(inverse_scales[i]) ** 2
        columns[start] = i
        row_starts[i + 1] = start + _select_regressors(
            centred_gram, min_gains, noise_variance, work, columns[start:], coefficients[start:]
        )
        for entry in range(start, row_starts[i + 1]):
            intercepts[i] -= coefficients[entry] * means[columns[entry]]
    entry_count = row_starts[d]
    return intercepts, row_starts, columns[:entry_count].copy(), coefficients[:entry_count].copy()
