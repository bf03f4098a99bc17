"""Selection of the clock on which the series move: the calendar, trading days or rows."""

import numpy as np
import pandas as pd

from sbou_dist.messages import format_option
from sbou_dist.panel.preprocessing.time_axis import TimeAxis

TRADING_DAY = "trading day"
_MIN_SPAN_DAYS = 21
_MAX_CLOSURE_DAYS = 10
_MIN_CHANGE_RATIO = 1.3
_MAX_CLOSED_WEEKDAY_FREQUENCY = 0.2


def select_clock(
    values: pd.DataFrame, calendar_axis: TimeAxis, clock: str, dt: float | None
) -> TimeAxis:
    """Return the time axis of the dynamics, for a value of `FitOptions.clock`."""
    if clock == "rows":
        return TimeAxis(np.arange(len(values)) * (dt or 1.0), "time unit" if dt else "row")
    if clock == "calendar" or not skips_weekends(values.index, calendar_axis):
        return calendar_axis
    days = np.maximum(np.round(np.diff(calendar_axis.times)), 1)
    if _moves_while_closed(values.to_numpy(), days):
        return calendar_axis
    # A longer interval is a gap in the record, which keeps its length.
    open_fraction = find_open_weekdays(values.index).mean()
    spacings = np.where(days <= _MAX_CLOSURE_DAYS, 1, np.round(days * open_fraction))
    return TimeAxis(np.append(0, np.cumsum(spacings)), TRADING_DAY)


def find_open_weekdays(index: pd.DatetimeIndex) -> np.ndarray:
    """Return, from Monday to Sunday, whether the weekday regularly has rows."""
    counts = np.bincount(index.day_of_week, minlength=7)
    return counts > _MAX_CLOSED_WEEKDAY_FREQUENCY * counts.max()


def describe_clock(time_axis: TimeAxis) -> list[str]:
    if time_axis.unit != TRADING_DAY:
        return []
    return [
        "Counted time in trading days: a weekend or holiday is one step. "
        f"{format_option('clock', 'calendar')} counts every day."
    ]


def skips_weekends(index: pd.Index, calendar_axis: TimeAxis) -> bool:
    return (
        isinstance(index, pd.DatetimeIndex)
        and abs(calendar_axis.step - 1) < 0.05
        and calendar_axis.span >= _MIN_SPAN_DAYS
        and not find_open_weekdays(index).all()
    )


def _moves_while_closed(values: np.ndarray, days: np.ndarray) -> bool:
    """Test whether the change over a weekend is nearer to that over its days than over one day.

    `days` holds the length of each step. With little memory the two are hard to tell apart, and
    the result is False, because the calendar would turn every weekend into a gap.
    """
    closures = days[(days > 1) & (days <= _MAX_CLOSURE_DAYS)].astype(int)
    if not len(closures):
        return False
    length = int(np.bincount(closures).argmax())
    changes = pd.DataFrame(np.abs(np.diff(values, axis=0)))
    daily = changes[days == 1].mean()
    over_closure = (changes[days == length].mean() / daily).median()
    is_open = np.convolve(days, np.ones(length), "valid") == length
    open_changes = pd.DataFrame(np.abs(values[length:] - values[:-length]))[is_open]
    over_open_days = (open_changes.mean() / daily).median()
    return bool(over_open_days > _MIN_CHANGE_RATIO and over_closure > np.sqrt(over_open_days))
