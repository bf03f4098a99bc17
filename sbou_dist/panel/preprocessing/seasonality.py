"""Seasonal adjustment by harmonic regression, and by MSTL for cycles whose shape changes.

MSTL also removes noise. A daily fit shrinks the drift by a tenth. A yearly fit to three years
regresses on three values per hour and retains a third of the information. So by default MSTL is
used only for a period that has many cycles and that harmonic regression does not remove.
"""

from dataclasses import dataclass, replace

import numpy as np

from sbou_dist.errors import InputError
from sbou_dist.messages import format_option
from sbou_dist.panel.preprocessing.mstl import compute_mstl_seasonal
from sbou_dist.panel.preprocessing.time_axis import TimeAxis

_MIN_RELIABLE_CYCLES = 20
_MIN_RETAINED_VARIANCE = 0.1
_MIN_SIGN_CORRELATION = 0.03


@dataclass(frozen=True)
class Harmonics:
    """Sinusoids: `weights` (2 m, d) multiply the cosines, then the sines, of m `frequencies`."""

    frequencies: np.ndarray
    weights: np.ndarray


@dataclass(frozen=True)
class Seasonality:
    """The result of seasonal adjustment. `methods` maps each period to "harmonic" or "mstl".

    MSTL over few cycles makes the residuals of different cycles dependent. `dependence_period` is
    then the length of that cycle, and `retained_variance_fraction` the fraction that remains of
    the low-frequency variance, and so of the information.
    """

    methods: dict[float, str]
    dependence_period: float | None = None
    retained_variance_fraction: float = 1.0
    harmonics: Harmonics | None = None
    last_cycle: np.ndarray | None = None
    """The MSTL component over its last cycle on the grid, which a forecast repeats."""

    def extrapolate(self, time_axis: TimeAxis, times: np.ndarray) -> np.ndarray:
        """Return the removed cycles at `times`, which lie after those of `time_axis`."""
        total = np.zeros((len(times), 1))
        if self.harmonics is not None:
            basis = _build_sinusoids(times - time_axis.times[0], self.harmonics.frequencies)
            total = total + basis @ self.harmonics.weights
        if self.last_cycle is not None:
            offsets = np.round((times - time_axis.times[-1]) / time_axis.step).astype(int)
            total = total + self.last_cycle[(offsets - 1) % len(self.last_cycle)]
        return total


def remove_seasonality(
    values: np.ndarray, time_axis: TimeAxis, periods: list[float], method: str
) -> Seasonality:
    """Subtract the cycles from `values` (n, d) in place. Trends and missing values remain."""
    methods = dict.fromkeys(periods, "mstl" if method == "mstl" else "harmonic")
    harmonics = None
    if method == "mstl":
        _check_mstl_periods(periods, time_axis)
    elif periods:
        harmonics = _remove_harmonics(values, time_axis, periods)
    if method == "auto":
        methods |= {p: "mstl" for p in periods if _has_residual_seasonality(p, values, time_axis)}
    lags = [round(period / time_axis.step) for period in periods if methods[period] == "mstl"]
    if not lags:
        return Seasonality(methods, harmonics=harmonics)
    grid = time_axis.grid
    assert grid is not None
    grid_size = grid[-1] + 1
    seasonal = compute_mstl_seasonal(_fill_grid(values, grid, lags), lags)
    values -= seasonal if grid_size == len(values) else seasonal[grid]
    cycle_length = min(lags) * round(max(lags) / min(lags))
    result = Seasonality(methods, harmonics=harmonics, last_cycle=seasonal[-cycle_length:].copy())
    long_lags = [lag for lag in lags if grid_size < _MIN_RELIABLE_CYCLES * lag]
    if not long_lags:
        return result
    period = max(long_lags) * time_axis.step
    fraction = _estimate_retained_variance(grid_size, long_lags)
    if fraction < _MIN_RETAINED_VARIANCE:
        cycle = time_axis.format_duration(period)
        raise _make_mstl_error(f"removes nearly all of the variance over so few cycles of {cycle}")
    return replace(result, dependence_period=period, retained_variance_fraction=fraction)


def _make_mstl_error(reason: str) -> InputError:
    return InputError(f"MSTL {reason}: use {format_option('seasonal', 'auto')}.")


def _check_mstl_periods(periods: list[float], time_axis: TimeAxis) -> None:
    for period in periods:
        if time_axis.grid is None:
            raise _make_mstl_error("needs times on a regular grid")
        if 2 * round(period / time_axis.step) > time_axis.grid[-1]:
            raise _make_mstl_error(f"needs over two cycles of {time_axis.format_duration(period)}")


def _has_residual_seasonality(period: float, values: np.ndarray, time_axis: TimeAxis) -> bool:
    """Test whether the signs of any series' increments are correlated at the lag `period`.

    Return False if MSTL is unsuitable: without a grid, an integer lag or enough cycles.
    """
    grid, lag = time_axis.grid, round(period / time_axis.step)
    is_integer_lag = abs(period / time_axis.step - lag) <= 0.01
    if grid is None or not is_integer_lag or grid[-1] < _MIN_RELIABLE_CYCLES * lag:
        return False
    gridded = np.full(grid[-1] + 1, np.nan)
    for series in values.T:
        gridded[grid] = series
        signs = np.sign(np.nan_to_num(np.diff(gridded)))
        products = signs[lag:] * signs[:-lag]
        pair_count = np.count_nonzero(products)
        if products.sum() > max(4.5 * np.sqrt(pair_count), _MIN_SIGN_CORRELATION * pair_count):
            return True
    return False


def _build_sinusoids(elapsed_times: np.ndarray, frequencies: np.ndarray) -> np.ndarray:
    angles = 2 * np.pi * np.outer(elapsed_times, frequencies)
    return np.column_stack([np.cos(angles), np.sin(angles)])


def _remove_harmonics(values: np.ndarray, time_axis: TimeAxis, periods: list[float]) -> Harmonics:
    """Subtract sinusoids fitted by least squares to the observed values at their actual times."""
    cycle_counts: set[float] = set()
    for period in periods:
        max_harmonic = 12 if time_axis.span >= _MIN_RELIABLE_CYCLES * period else 4
        harmonics = np.arange(1, min(max_harmonic, round(period / time_axis.step) // 2) + 1)
        cycle_counts.update(np.round(harmonics * time_axis.span / period, 6))
    frequencies = np.array(sorted(cycle_counts)) / time_axis.span
    elapsed = time_axis.times - time_axis.times[0]
    design = np.column_stack(
        [np.ones(len(elapsed)), elapsed / time_axis.span, _build_sinusoids(elapsed, frequencies)]
    )
    gram, weights = design.T @ design, np.empty((design.shape[1], values.shape[1]))
    for series, column in zip(values.T, weights.T, strict=True):
        is_missing = np.isnan(series)
        observed_gram = gram - design[is_missing].T @ design[is_missing]
        column[:] = np.linalg.lstsq(observed_gram, np.nan_to_num(series) @ design, rcond=1e-8)[0]
        series -= design[:, 2:] @ column[2:]
    return Harmonics(frequencies, weights[2:])


def _fill_grid(values: np.ndarray, grid: np.ndarray, lags: list[int]) -> np.ndarray:
    """Fill the gaps, which STL cannot handle, with the mean cycle plus a linear interpolation."""
    indices = np.arange(grid[-1] + 1)
    if len(indices) == len(values) and not np.isnan(values).any():
        return values
    filled = np.zeros((values.shape[1], len(indices)))
    for row, series in zip(filled, values.T, strict=True):
        observed, residuals = grid[~np.isnan(series)], series[~np.isnan(series)]
        for lag in lags:
            counts = np.maximum(np.bincount(observed % lag, minlength=lag), 1)
            cycle = np.bincount(observed % lag, residuals, lag) / counts
            row += cycle[indices % lag]
            residuals = residuals - cycle[observed % lag]
        row += np.interp(indices, observed, residuals)
    return filled.T


def _estimate_retained_variance(grid_size: int, lags: list[int]) -> float:
    """Return the fraction of white noise's variance that remains after MSTL."""
    noise = np.random.default_rng(0).standard_normal((grid_size, 8))
    return float(np.var(noise - compute_mstl_seasonal(noise, lags)) / np.var(noise))
