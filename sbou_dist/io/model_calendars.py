"""Conversion of climate-model calendars (`noleap`, `360_day` and others) to elapsed days.

Gregorian dates cannot represent them: `360_day` has a 30 February, and `noleap` would have a gap in
each leap year. The name of the resulting index records the length of the calendar's year.
"""

import re

import cftime
import numpy as np
import pandas as pd

DAYS_PER_YEAR = 365.25
_DAYS_PER_MODEL_YEAR = {"360_day": 360, "noleap": 365, "all_leap": 366}


def has_model_dates(times: pd.Series | pd.Index) -> bool:
    return len(times) > 0 and isinstance(times.array[0], cftime.datetime)


def count_elapsed_days(dates: pd.Index, days_per_year: float = DAYS_PER_YEAR) -> np.ndarray:
    """Return the days since the first date. In monthly data all months count as equally long."""
    days = np.asarray((dates - dates[0]) / pd.Timedelta(days=1))
    months = np.asarray(12 * dates.year + dates.month)
    if (np.diff(days) > 26).all() and (np.diff(months) > 0).all():
        return (months - months[0]) * (days_per_year / 12)
    return days


def convert_model_dates(dates: pd.Index) -> pd.Index:
    """Return an index of elapsed days for an `xarray.CFTimeIndex`."""
    days_per_year = _DAYS_PER_MODEL_YEAR.get(dates[0].calendar, DAYS_PER_YEAR)
    name = f"day ({days_per_year:g} per year)"
    return pd.Index(count_elapsed_days(dates, days_per_year), name=name)


def get_days_per_year(index: pd.Index) -> float:
    """Return the year length that `convert_model_dates` recorded, or else `DAYS_PER_YEAR`."""
    match = re.fullmatch(r"day \((\d+) per year\)", str(index.name))
    return float(match[1]) if match else DAYS_PER_YEAR
