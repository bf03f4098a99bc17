"""Conversion of a panel's index to numeric times, and detection of a regular grid."""

import re
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from sbou_dist.errors import InputError
from sbou_dist.io.model_calendars import DAYS_PER_YEAR, count_elapsed_days, get_days_per_year
from sbou_dist.messages import format_option

DAYS_PER_UNIT = {"second": 1 / 86400, "minute": 1 / 1440, "hour": 1 / 24, "day": 1.0, "week": 7.0}
DAYS_PER_UNIT |= {"month": DAYS_PER_YEAR / 12, "year": DAYS_PER_YEAR}
_MAX_GRID_POINTS_PER_ROW = 3


@dataclass(frozen=True)
class TimeAxis:
    """Ascending `times` in `unit`, which is a key of DAYS_PER_UNIT if the panel names one."""

    times: np.ndarray
    unit: str
    days_per_year: float = DAYS_PER_YEAR

    def get_length(self, period: str) -> float:
        """Return the length in `unit`s of a `period`, which is a key of DAYS_PER_UNIT."""
        days = DAYS_PER_UNIT | {"month": self.days_per_year / 12, "year": self.days_per_year}
        return days[period] / days[self.unit]

    @cached_property
    def step(self) -> float:
        """The nominal step: the mean of the steps near the median, which cancels rounding."""
        steps = np.diff(self.times)
        median = np.quantile(steps, 0.5, method="lower")
        return float(steps[np.abs(steps - median) < 0.3 * median].mean())

    @property
    def span(self) -> float:
        return float(self.times[-1] - self.times[0] + self.step)

    @cached_property
    def grid(self) -> np.ndarray | None:
        """Each row's index on a regular grid, or None if the times are irregular or too sparse."""
        ratios = np.diff(self.times) / self.step
        multiples = np.round(ratios)
        if multiples.min() < 1 or (np.abs(ratios - multiples) > 0.02 * multiples).any():
            return None
        indices = np.append(0, np.cumsum(multiples)).astype(int)
        return indices if indices[-1] < _MAX_GRID_POINTS_PER_ROW * len(indices) else None

    def format_duration(self, length: float) -> str:
        """Format `length` in the largest of second, minute, hour, day and year that fits it."""
        if self.unit not in DAYS_PER_UNIT:
            return f"{length:.5g} {self.unit}{'' if length == 1 else 's'}"
        days = length * DAYS_PER_UNIT[self.unit]
        units = [unit for unit in ("minute", "hour", "day") if days >= 0.999 * DAYS_PER_UNIT[unit]]
        unit = "year" if days > self.days_per_year - 0.25 else units[-1] if units else "second"
        count = f"{length / self.get_length(unit):.3g}"
        return f"{count} {unit}{'' if count == '1' else 's'}"


def build_time_axis(index: pd.Index, dt: float | None = None) -> TimeAxis:
    """Convert dates to days, as in the paper. Multiply a numeric index by `dt` if that is set."""
    if isinstance(index, pd.DatetimeIndex):
        if dt is not None:
            raise InputError(f"omit {format_option('dt', dt)}: the panel's dates set the times.")
        return TimeAxis(count_elapsed_days(index), "day")
    times = index.to_numpy(float)
    if dt is not None:
        return TimeAxis(times * dt, "time unit")
    match = re.match("|".join(DAYS_PER_UNIT), str(index.name).lower())
    return TimeAxis(times, match[0] if match else "time unit", get_days_per_year(index))
