"""The times of a panel of curves, from its index."""

from typing import Any

import numpy as np
import pandas as pd

from sbou_dist.errors import InputError, require_choice
from sbou_dist.messages import format_option

CLOCKS = ("auto", "rows", "times")


def resolve_times(index: pd.Index, clock: str) -> np.ndarray:
    """Return the time of each row. With "auto", distinct dates are one step apart."""
    require_choice("clock", clock, CLOCKS)
    row_numbers = np.arange(len(index), dtype=float)
    if isinstance(index, pd.PeriodIndex):
        index = index.to_timestamp()
    if clock == "rows" or len(index) == 0:
        return row_numbers
    if isinstance(index, pd.DatetimeIndex | pd.TimedeltaIndex):
        days = validate_times((index - index[0]) / pd.Timedelta(days=1), len(index))
        is_daily = isinstance(index, pd.DatetimeIndex) and index.normalize().is_unique
        return row_numbers if is_daily and clock == "auto" else days
    if pd.api.types.is_numeric_dtype(index):
        return validate_times(index, len(index))
    if clock == "times":
        raise InputError(f"the row labels are not times: use {format_option('clock', 'rows')}")
    return row_numbers


def validate_times(times: Any, row_count: int) -> np.ndarray:
    """Return `times` as a strictly increasing float array of length `row_count`."""
    values = to_finite_array("times", times, row_count, "row")
    if len(invalid_steps := np.flatnonzero(np.diff(values) <= 0)):
        raise InputError(
            f"times must increase, but row {invalid_steps[0] + 2} is not later than the previous "
            "row: sort the rows, oldest first, and remove duplicates"
        )
    return values


def to_finite_array(name: str, raw_values: Any, length: int, axis_name: str) -> np.ndarray:
    try:
        values = np.array(raw_values, dtype=float)
    except TypeError, ValueError:
        raise InputError(f"{name} must be numbers") from None
    if values.shape != (length,) or not np.isfinite(values).all():
        raise InputError(f"{name} must be {length} finite numbers, one for each {axis_name}")
    return values
