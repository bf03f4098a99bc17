"""The century of two-digit years."""

import numpy as np
import pandas as pd

_LAST_YEAR = 2049


def expand_year(year: int) -> int:
    """Map a two-digit year to 1950, ..., 2049. Other years are unchanged."""
    return year if year > 99 else _LAST_YEAR - (_LAST_YEAR - year) % 100


def expand_years(years: pd.Series) -> pd.Series:
    """Give the last two digits of `years` the centuries that keep them contiguous.

    The latest year is in 1950, ..., 2049. Consecutive years in row order may span over 100 years.
    """
    digits = years.dropna().to_numpy(int) % 100
    if not len(digits):
        return years
    unwrapped = np.unwrap(digits, period=100)
    # A larger step may be the start of the next series of a long table.
    if not any(np.isin(np.diff(unwrapped), (0, step)).all() for step in (1, -1)):
        distinct = np.unique([expand_year(year) for year in np.unique(digits)])[::-1]
        # The latest year precedes the longest gap. A tie keeps 1950 to 2049.
        latest = distinct[np.argmax((np.roll(distinct, 1) - distinct) % 100)]
        unwrapped = latest - (latest - digits) % 100
    shift = expand_year(unwrapped.max() % 100) - unwrapped.max()
    return pd.Series(unwrapped + shift, years.dropna().index).reindex(years.index)


def assign_centuries(dates: pd.Series, notes: list[str]) -> pd.Series:
    """Move `dates` that were parsed from two-digit years to the years of `expand_years`."""
    years = expand_years(dates.dt.year)
    shifts, dates = years - dates.dt.year, dates.dt.as_unit("us")
    for shift in shifts.dropna().unique():
        dates[shifts == shift] += pd.DateOffset(years=int(shift))
    notes.append(describe_years(years))
    return dates


def describe_years(years: pd.Series) -> str:
    bounds = dict.fromkeys(f"{year:.0f}" for year in (years.min(), years.max()))
    return f"Read the two-digit years as {' to '.join(bounds)}."
