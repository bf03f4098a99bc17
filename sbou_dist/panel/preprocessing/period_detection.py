"""Selection of the seasonal periods to remove: parsed from `periods`, or detected in the data."""

import re
from collections.abc import Sequence

import numpy as np

from sbou_dist.errors import InputError
from sbou_dist.messages import format_option
from sbou_dist.panel.preprocessing.time_axis import DAYS_PER_UNIT, TimeAxis

_CALENDAR_PERIODS = ("day", "week", "year")
_MIN_CYCLES = 1.95
_MIN_STEPS_PER_PERIOD = 3.5
_NEIGHBOUR_COUNT = 40
_CHUNK_ROWS = 4096


def select_periods(
    periods: str | Sequence[str | float], values: np.ndarray, time_axis: TimeAxis
) -> list[float]:
    """Return the periods in `time_axis.unit`, in ascending order."""
    if periods == "auto":
        candidates = list_candidate_periods(time_axis)
        residuals = _prewhiten_series(values) if candidates else values
        return [period for period in candidates if _has_spectral_peak(period, residuals, time_axis)]
    if periods == "none":
        return []
    if isinstance(periods, str):
        periods = periods.split(",")
    entries = np.atleast_1d(np.array(periods, object))
    return sorted({_parse_period(str(entry), time_axis) for entry in entries})


def list_candidate_periods(time_axis: TimeAxis) -> list[float]:
    if time_axis.unit not in DAYS_PER_UNIT:
        return []
    min_period, max_period = _MIN_STEPS_PER_PERIOD * time_axis.step, time_axis.span / _MIN_CYCLES
    periods = map(time_axis.get_length, _CALENDAR_PERIODS)
    return [period for period in periods if min_period <= period <= max_period]


def _parse_period(entry: str, time_axis: TimeAxis) -> float:
    match = re.fullmatch(r"(\d+\.?\d*)? ?([a-z]*?)s?", entry.strip().lower())
    units = [unit for unit in DAYS_PER_UNIT if match and unit.startswith(match[2])]
    option = format_option("periods")
    if not match or (len(units) != 1 if match[2] else not match[1]):
        raise InputError(
            f"{option} must be auto, none, or a list such as day,week,year or 12h or 24 (steps); "
            f"got {entry!r}."
        )
    if match[2] and time_axis.unit not in DAYS_PER_UNIT:
        raise InputError(f"the times have no unit, so {option} must count steps; got {entry!r}.")
    unit_length = time_axis.get_length(units[0]) if match[2] else time_axis.step
    period = float(match[1] or 1) * unit_length
    if not 1.999 * time_axis.step <= period <= time_axis.span / _MIN_CYCLES:
        raise InputError(
            f"the period {entry!r} must be at least two steps and at most half of the panel's "
            f"span of {time_axis.format_duration(time_axis.span)}."
        )
    return period


def _prewhiten_series(values: np.ndarray) -> np.ndarray:
    """Return each series' AR(1) residuals, whose spectrum is approximately flat."""
    residuals = np.empty((values.shape[1], len(values) - 1))
    for row, series in zip(residuals, values.T, strict=True):
        centred = series - np.nanmean(series)
        lagged = np.where(np.isnan(centred[1:]), np.nan, centred[:-1])
        slope = np.nansum(centred[1:] * lagged) / (np.nansum(lagged**2) or 1)
        row[:] = np.nan_to_num(centred[1:] - slope * lagged)
    return residuals.T


def _has_spectral_peak(period: float, residuals: np.ndarray, time_axis: TimeAxis) -> bool:
    """Test the power of the first and second harmonic against the neighbouring frequencies.

    A peak needs p < 0.002 / d in one series, or p < 0.01 in over a third of the d series.
    """
    cycle_count, median_rank = time_axis.span / period, _NEIGHBOUR_COUNT // 2
    offsets = np.arange(1, _NEIGHBOUR_COUNT + 1).repeat(2) * np.tile([1, -1], _NEIGHBOUR_COUNT)
    for harmonic in (1, 2):
        neighbours = harmonic * cycle_count + offsets
        counts = np.append(harmonic * cycle_count, neighbours[neighbours > 0.9][:_NEIGHBOUR_COUNT])
        power = _compute_periodogram(residuals, time_axis.times[1:], counts / time_axis.span)
        ratios = power[0] / np.maximum(np.sort(power[1:], axis=0)[median_rank - 1], 1e-300)
        # The exact distribution of one exponential variable over an order statistic of others.
        ranks = np.arange(_NEIGHBOUR_COUNT, _NEIGHBOUR_COUNT - median_rank, -1)[:, None]
        p_values = np.prod(ranks / (ranks + ratios), axis=0)
        if p_values.min() < 0.002 / len(p_values) or np.mean(p_values < 0.01) > 1 / 3:
            return True
    return False


def _compute_periodogram(
    data: np.ndarray, times: np.ndarray, frequencies: np.ndarray
) -> np.ndarray:
    sums = np.zeros((2, len(frequencies), data.shape[1]))
    for start in range(0, len(times), _CHUNK_ROWS):
        angles = 2 * np.pi * np.outer(frequencies, times[start : start + _CHUNK_ROWS] - times[0])
        sums += np.stack([np.cos(angles), np.sin(angles)]) @ data[start : start + _CHUNK_ROWS]
    return (sums**2).sum(axis=0)
