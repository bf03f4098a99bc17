"""Detection and parsing of the time columns of a raw table."""

import numpy as np
import pandas as pd

from sbou_dist.errors import InputError
from sbou_dist.io.cell_parsing import (
    CellError,
    CellKind,
    format_cell_location,
    format_name,
    parse_numbers,
)
from sbou_dist.io.columns import resolve_column
from sbou_dist.io.date_parsing import decode_numeric_dates, is_date_only, parse_dates
from sbou_dist.io.header_detection import TIME_NAME
from sbou_dist.io.options import ReadOptions
from sbou_dist.io.raw_table import RawTable
from sbou_dist.io.two_digit_years import describe_years, expand_years
from sbou_dist.messages import format_option

ColumnKinds = dict[str, CellKind]

_CALENDAR_FIELDS = ("year", "month", "day", "hour", "minute", "second")
# Names that may also be series, such as mm for rainfall, so their values must not exceed a maximum.
_CALENDAR_ALIASES = {
    "year": (("yr", "yy", "yyyy"), 9999),
    "quarter": (("quarter", "qtr"), 4),
    "month": (("mo", "mon", "mm"), 12),
    "day": (("dy", "dd"), 31),
    "hour": (("hr", "hh"), 24),
    "minute": (("mm", "mn"), 59),
}


def filter_columns(kinds: ColumnKinds, kind: CellKind) -> list[str]:
    return [name for name in kinds if kinds[name] == kind]


def extract_times(
    table: RawTable, kinds: ColumnKinds, options: ReadOptions
) -> tuple[pd.Series, ColumnKinds]:
    """Return the times of the rows that have one, and the kinds of the remaining columns.

    Without a time column, the times are the steps 0, 1, 2, ...
    """
    cells, notes = table.cells, table.notes
    steps = pd.Series(np.arange(len(cells), dtype=float), cells.index, name="step")
    if options.time == "none" and "none" not in kinds:
        return steps, kinds
    times, time_columns = _parse_times(table, kinds, options)
    if times is None:
        notes.append("Found no time column, so took the rows for equal steps.")
        return steps, kinds
    kinds = {name: kind for name, kind in kinds.items() if name and name not in time_columns}
    for name in filter_columns(kinds, "number"):
        if _is_counter(cells[name]):
            del kinds[name]
            notes.append(f"Left out {name!r}, which counts rows or time.")
    if times.isna().any():
        lacks_time = times.isna() & cells[filter_columns(kinds, "number")].notna().any(axis=1)
        is_interior = lacks_time & times.bfill().notna()
        if is_interior.any() or lacks_time.sum() > 3:
            mask = is_interior if is_interior.any() else lacks_time
            location = format_cell_location(cells[time_columns[0]], mask)
            raise InputError(f"{location} has values but no valid time.")
        if lacks_time.any():
            notes.append(f"Left out {lacks_time.sum()} rows with no time below the data.")
    return times.dropna(), kinds


def _parse_times(
    table: RawTable, kinds: ColumnKinds, options: ReadOptions
) -> tuple[pd.Series | None, list[str]]:
    """Return each row's time, or None if there is no time column, and the columns used."""
    cells, notes = table.cells, table.notes
    name = None if options.time is None else resolve_column(options.time, kinds, "time")
    numeric = filter_columns(kinds, "number")
    counters = [n for n in numeric if TIME_NAME.fullmatch(n) and _is_integer(cells[n])]
    calendar = _find_calendar_columns(cells, numeric)
    if name is None and "date" not in kinds.values() and _has_calendar_dates(calendar):
        fields = {field: _parse_numeric_times(table, n) for field, n in calendar.items()}
        return _combine_calendar_fields(fields, notes), list(calendar.values())
    if name is None and (name := _find_time_column(table, kinds, counters, options)) is None:
        return None, []

    column, time_columns = cells[name], [name]
    if kinds[name] == "time_of_day":
        text = column.astype(str).str.replace(r"^(\d+:\d\d)$", r"\1:00", regex=True)
        times = pd.to_timedelta(text, errors="coerce") / pd.Timedelta(hours=1)
        return times.rename("hour"), time_columns
    if kinds[name] != "number":
        times = parse_dates(column, options, notes)
    elif options.date_format:
        times = parse_dates(column.map(format_name), options, notes)
    else:
        times = decode_numeric_dates(_parse_numeric_times(table, name), name, notes)
        if name == calendar.get("year") and _wraps_at_century(times):
            times = expand_years(times).astype(float)
            notes.append(describe_years(times))
    if times.dtype.kind == "M" and is_date_only(times):
        if "time_of_day" in kinds.values():
            time_columns.append(filter_columns(kinds, "time_of_day")[0])
            text = times.dt.strftime("%Y-%m-%d ") + cells[time_columns[1]].astype(str)
            times = parse_dates(text.rename(time_columns[1]), ReadOptions(), notes)
        elif calendar.get("hour", "").lower() == "hour":
            hours = _parse_numeric_times(table, calendar["hour"])
            times = times + pd.to_timedelta(hours, unit="h")
            time_columns.append(calendar["hour"])
    return times.rename(name or "time"), time_columns


def _parse_numeric_times(table: RawTable, name: str) -> pd.Series:
    try:
        return pd.Series(parse_numbers(table.cells[name], table.decimal), table.cells.index)
    except CellError as error:
        raise InputError(f"{error.problem} This column holds the time: correct the row.") from None


def _find_calendar_columns(cells: pd.DataFrame, numeric_names: list[str]) -> dict[str, str]:
    """Return the first column of integers for each calendar field."""
    columns: dict[str, str] = {}
    for name in numeric_names:
        key = name.lower().removeprefix("#")
        fields = [field for field in _CALENDAR_FIELDS if field == key] + [
            field
            for field, (aliases, maximum) in _CALENDAR_ALIASES.items()
            if key in aliases and field not in columns
            if _coerce_to_floats(cells[name]).max() <= maximum
        ]
        if fields and _is_integer(cells[name]):
            columns[fields[0]] = name
    return columns


def _has_calendar_dates(calendar: dict[str, str]) -> bool:
    return "year" in calendar and ("month" in calendar or "quarter" in calendar)


def _combine_calendar_fields(fields: dict[str, pd.Series], notes: list[str]) -> pd.Series:
    frame = pd.DataFrame(fields)
    if "month" not in frame:
        frame["month"] = 3 * frame["quarter"] - 2
    if frame["year"].dropna().between(0, 99).all():
        frame["year"] = expand_years(frame["year"])
        notes.append(describe_years(frame["year"]))
    frame = frame.assign(day=frame.get("day", 1)).drop(columns="quarter", errors="ignore")
    return pd.to_datetime(frame, errors="coerce").rename("time")


def _wraps_at_century(years: pd.Series) -> bool:
    """Return whether `years` have two digits and pass from 99 to 0, unlike a count from 0 to 99."""
    if years.dtype.kind != "f" or (years.min(), years.max()) != (0, 99):
        return False
    return years.nunique() < 100 or years.iloc[0] not in (0, 99)


def _find_time_column(
    table: RawTable, kinds: ColumnKinds, counters: list[str], options: ReadOptions
) -> str | None:
    """Prefer a column of dates, then a time-like name, a time of day, and an index column."""
    cells = table.cells
    if date_columns := filter_columns(kinds, "date"):
        # A constant date column is usually the export date, so any other is preferred.
        return min(date_columns, key=lambda name: cells[name].iloc[:1000].nunique() == 1)
    for name in filter(TIME_NAME.fullmatch, kinds):
        # A series may be named T or "lead time", but then it is neither integer nor monotonic.
        is_time = name.lower() in ("time", "date") or name in counters
        if kinds[name] not in ("empty", "time_of_day") and (is_time or _is_monotonic(cells[name])):
            return name
    if time_of_day_columns := filter_columns(kinds, "time_of_day"):
        return time_of_day_columns[0]
    name = cells.columns[0]
    if kinds[name] != "number" or not _is_index(table, name, options):
        return None
    if name:
        option = format_option("time", "none")
        table.notes.append(f"Took the first column for the time. If it is a series, pass {option}.")
    return name


def _coerce_to_floats(column: pd.Series) -> pd.Series:
    # As text, an integer beyond the range of float64 does not overflow.
    column = column.astype(str) if column.dtype == object else column
    return pd.to_numeric(column, errors="coerce").astype(float)


def _is_integer(column: pd.Series) -> bool:
    return bool((_coerce_to_floats(column).dropna() % 1 == 0).all())


def _is_monotonic(column: pd.Series) -> bool:
    """Return whether at most 10% of the steps oppose the main direction."""
    steps = _coerce_to_floats(column).diff()
    return min((steps > 0).sum(), (steps < 0).sum()) <= 0.1 * len(steps)


def _is_counter(column: pd.Series) -> bool:
    """Return whether a column holds row numbers, or a calendar field such as the year."""
    if column.dtype.kind not in "iuf" or len(column) < 10:
        return False
    name = str(column.name)
    has_unit_steps = column.iloc[:2].diff().iloc[1] in (1, -1) and column.diff().nunique() == 1
    is_time_name = bool(TIME_NAME.fullmatch(name)) and len(name) > 2
    return has_unit_steps or (is_time_name and _is_integer(column))


def _is_index(table: RawTable, name: str, options: ReadOptions) -> bool:
    """Return whether a column is unnamed, or strictly monotonic with mostly equal steps."""
    if name == "":
        return True
    values = parse_numbers(table.cells[name], table.decimal, options.na_markers)
    steps = np.diff(values[~np.isnan(values)])
    if len(steps) < 5 or not ((steps > 0).all() or (steps < 0).all()):
        return False
    return bool(np.isclose(steps, np.median(steps), rtol=0.02, atol=0).mean() > 0.75)
