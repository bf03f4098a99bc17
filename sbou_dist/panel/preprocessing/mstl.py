"""MSTL (Bandara, Hyndman and Bergmeir) for many series at once, with statsmodels' defaults.

Without robustness weights every smoother in STL is linear and the same for all series. So each is
built once, as a sparse matrix, and applied to blocks of series in parallel.
"""

import math
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from dask.system import CPU_COUNT
from scipy import sparse

_INNER_PASSES = 5
_OUTER_PASSES = 2
_KNOTS_PER_WINDOW = 15
_SERIES_PER_BLOCK = 8


def _build_loess(n: int, window: int, targets: np.ndarray) -> sparse.csr_array:
    """Return the weights of local linear fits at `targets` to points 0 … n − 1 (Cleveland)."""
    width = min(window, n)
    first_columns = np.clip(targets - window // 2, 0, n - width)
    columns = first_columns[:, None] + np.arange(width)
    offsets = columns - targets[:, None]
    bandwidth = np.abs(offsets).max(axis=1, keepdims=True) + (window - width) // 2
    weights = (1 - (np.abs(offsets) / bandwidth) ** 3) ** 3
    weights /= weights.sum(axis=1, keepdims=True)
    centre = (weights * offsets).sum(axis=1, keepdims=True)
    variance = (weights * (offsets - centre) ** 2).sum(axis=1, keepdims=True)
    # STL fits no slope where the window is under a thousandth of the series.
    has_slope = np.sqrt(variance) > 0.001 * (n - 1)
    weights *= 1 - has_slope * centre * (offsets - centre) / np.where(has_slope, variance, 1)
    row_starts = width * np.arange(len(targets) + 1)
    return sparse.csr_array((weights.ravel(), columns.ravel(), row_starts), (len(targets), n))


class _Smoother:
    """Loess evaluated at _KNOTS_PER_WINDOW knots per window and interpolated linearly."""

    def __init__(self, n: int, window: int) -> None:
        indices = np.arange(n)
        knots = np.append(indices[: n - 1 : max(window // _KNOTS_PER_WINDOW, 1)], n - 1)
        self._loess = _build_loess(n, window, knots)
        lower = np.minimum(np.searchsorted(knots, indices, "right") - 1, len(knots) - 2)
        fraction = (indices - knots[lower]) / np.diff(knots)[lower]
        entries = np.c_[1 - fraction, fraction].ravel(), np.c_[lower, lower + 1].ravel()
        self._interpolation = sparse.csr_array((*entries, 2 * np.arange(n + 1)), (n, len(knots)))

    def __call__(self, values: np.ndarray) -> np.ndarray:
        return self._interpolation @ (self._loess @ values)


def _build_cycle_smoother(n: int, period: int, window: int) -> sparse.csr_array:
    """Build the cycle-subseries smoother, which also extrapolates one cycle at each end."""
    cycle_count, remainder = divmod(n, period)
    matrices = []
    long_phases, short_phases = np.arange(remainder), np.arange(remainder, period)
    for length, phases in ((cycle_count + 1, long_phases), (cycle_count, short_phases)):
        loess = _build_loess(length, window, np.arange(-1, length + 1)).tocoo()
        rows, columns = (np.add.outer(phases, period * i).ravel() for i in (loess.row, loess.col))
        weights = np.tile(loess.data, len(phases))
        matrices.append(sparse.csr_array((weights, (rows, columns)), (n + 2 * period, n)))
    return matrices[0] + matrices[1]


def _compute_moving_average(values: np.ndarray, length: int) -> np.ndarray:
    cumulative = np.cumsum(values, axis=0)
    sums = cumulative[length - 1 :].copy()
    sums[1:] -= cumulative[:-length]
    return sums / length


def _round_up_to_odd(value: float) -> int:
    return math.ceil(value) | 1


class _STL:
    def __init__(self, n: int, period: int, window: int) -> None:
        self._period = period
        self._subseries = _build_cycle_smoother(n, period, window)
        self._low_pass = _Smoother(n, _round_up_to_odd(period + 1))
        self._trend = _Smoother(n, _round_up_to_odd(1.5 * period / (1 - 1.5 / window)))

    def fit_seasonal(self, values: np.ndarray) -> np.ndarray:
        seasonal = self._run_inner_pass(values)
        for _ in range(_INNER_PASSES - 1):
            seasonal = self._run_inner_pass(values - self._trend(values - seasonal))
        return seasonal

    def _run_inner_pass(self, detrended: np.ndarray) -> np.ndarray:
        period = self._period
        smoothed = cycles = self._subseries @ detrended
        for length in (period, period, 3):
            smoothed = _compute_moving_average(smoothed, length)
        return cycles[period:-period] - self._low_pass(smoothed)


def compute_mstl_seasonal(values: np.ndarray, periods: Sequence[int]) -> np.ndarray:
    """Return the summed seasonal components of each column of `values` (n, d; no NaN)."""
    models = [_STL(len(values), period, 11 + 4 * i) for i, period in enumerate(sorted(periods))]
    seasonal = np.empty_like(values)

    def fit_block(start: int) -> None:
        block = np.ascontiguousarray(values[:, start : start + _SERIES_PER_BLOCK])
        remainder, components = block.copy(), np.zeros((len(models), *block.shape))
        for _ in range(_OUTER_PASSES if len(models) > 1 else 1):
            for model, component in zip(models, components, strict=True):
                remainder += component
                component[:] = model.fit_seasonal(remainder)
                remainder -= component
        seasonal[:, start : start + _SERIES_PER_BLOCK] = block - remainder

    with ThreadPoolExecutor(CPU_COUNT) as pool:
        list(pool.map(fit_block, range(0, values.shape[1], _SERIES_PER_BLOCK)))
    return seasonal
