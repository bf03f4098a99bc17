"""Parsing of textual and numeric dates, and conversion of local times to UTC."""

import re

import numpy as np
import pandas as pd

from sbou_dist.errors import InputError
from sbou_dist.io.cell_parsing import NA_MARKERS, format_cell_location
from sbou_dist.io.model_calendars import has_model_dates
from sbou_dist.io.options import ReadOptions
from sbou_dist.io.two_digit_years import assign_centuries, expand_year, expand_years
from sbou_dist.messages import format_option

_TIME_OF_DAY = (
    r"(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d(?:[.,]\d+)?))? ?(?P<meridiem>[AP]M)?"
    r" ?(?P<zone>[A-Z]{1,4})? ?(?:(?P<sign>[-+])(?P<hours>\d\d?):?(?P<minutes>\d\d)?)?"
)
_TIMESTAMP = re.compile(rf"^(?P<day>[^:]*?)(?:[T_, ]+{_TIME_OF_DAY})?$")
_NUMERIC_DATE = r"^(\d\d?)([-/.])(\d\d?)[-/.](\d{4}|\d\d)$"
_UTC_OFFSET_HOURS = {
    "Z": 0, "UTC": 0, "GMT": 0, "WET": 0, "WEST": 1, "BST": 1, "CET": 1, "CEST": 2, "EET": 2,
    "EEST": 3, "EST": -5, "EDT": -4, "CST": -6, "CDT": -5, "MST": -7, "MDT": -6, "PST": -8,
    "PDT": -7, "JST": 9, "AEST": 10, "AEDT": 11,
}  # fmt: skip


def parse_dates(column: pd.Series, options: ReadOptions, notes: list[str]) -> pd.Series:
    """Convert a column to naive dates, with NaT for empty cells. Times with a zone become UTC."""
    if isinstance(column.dtype, pd.PeriodDtype):
        column = column.dt.to_timestamp()
    if has_model_dates(column):
        return column
    if column.dtype.kind == "M":
        local = column.dt.tz_localize(None)
        return _select_naive_times(local, column.dt.tz_convert(None) if column.dt.tz else local)
    codes, cells = pd.factorize(column.mask(column.isin(NA_MARKERS)))
    text = pd.Series(cells).astype(str).str.strip()
    if options.date_format:
        dates = _parse_with_format(text, options.date_format)
    else:
        dates = _parse_timestamps(text, options.day_first, notes)
    if (is_invalid := dates.isna()).any():
        cell = cells[np.argmax(is_invalid)]
        raise InputError(
            f"{format_cell_location(column, column == cell)} holds {str(cell)!r}, which is not a "
            "date in the column's format. Correct it, or specify the format, as in "
            f"{format_option('date_format', '%d/%m/%Y %H:%M')}."
        )
    step = len(text) // 200 + 1
    pairs = zip(text[::step], dates[::step], strict=True)
    lacks_century = [f"{date.year:04}" not in cell for cell, date in pairs]
    dates = dates.reindex(codes).set_axis(column.index)
    if any(lacks_century) and (
        "%y" in options.date_format if options.date_format else np.mean(lacks_century) > 0.9
    ):
        return assign_centuries(dates, notes)
    return dates


def is_date_only(dates: pd.Series) -> bool:
    """Return whether every time is midnight."""
    return (dates.dropna() == dates.dropna().dt.normalize()).all()


def _select_naive_times(local: pd.Series, utc: pd.Series) -> pd.Series:
    # Calendar days stay local, because daylight saving time would make them uneven in UTC.
    return local if is_date_only(local) else utc


def _parse_with_format(text: pd.Series, date_format: str) -> pd.Series:
    try:
        dates = pd.to_datetime(text, format=date_format, errors="coerce", utc=True)
    except (ValueError, re.PatternError) as error:
        raise InputError(
            f"{format_option('date_format', date_format)} is invalid: {error}"
        ) from None
    return dates.dt.tz_localize(None)


def _parse_timestamps(text: pd.Series, day_first: bool | None, notes: list[str]) -> pd.Series:
    if text.str.fullmatch(r"\d{4}-\d\d-\d\d([ T]([01]\d|2[0-3]):\d\d(:\d\d(\.\d+)?)?)?").all():
        return pd.to_datetime(text, format="ISO8601", errors="coerce")
    starts = text.str.replace(r" - .{8,}", "", regex=True)  # of intervals, as in power market data
    fields = starts.str.upper().str.extract(_TIMESTAMP)
    time_of_day = _parse_time_of_day(fields)
    numbers = fields["day"].str.extract(_NUMERIC_DATE)
    is_numeric = numbers[0].notna()
    local = _parse_unambiguous_days(fields["day"].mask(is_numeric)) + time_of_day
    if is_numeric.any():
        candidates = _parse_field_orders(numbers[is_numeric], time_of_day[is_numeric], day_first)
        local = local.mask(is_numeric, _select_field_order(candidates, text, notes))
    utc_offset = fields["hours"].astype(float) + fields["minutes"].astype(float).fillna(0) / 60
    utc_offset = utc_offset.mask(fields["sign"] == "-", -utc_offset)
    utc_offset = utc_offset.fillna(fields["zone"].fillna("UTC").map(_UTC_OFFSET_HOURS))
    return _select_naive_times(local, local - pd.to_timedelta(utc_offset, unit="h"))


def _parse_time_of_day(fields: pd.DataFrame) -> pd.Series:
    hour = fields["hour"].astype(float).fillna(0)
    hour = hour.mask(fields["meridiem"].notna(), hour % 12 + 12 * (fields["meridiem"] == "PM"))
    minute = fields["minute"].astype(float).fillna(0)
    second = fields["second"].str.replace(",", ".").astype(float).fillna(0)
    seconds = (3600 * hour + 60 * minute + second).where((hour <= 24) & (minute < 60))
    return pd.to_timedelta((1e6 * seconds).round(), unit="us")


def expand_quarter(text: str, last_month: bool = False) -> str:
    """Rewrite a quarter such as 2024Q2 as its first or last month. Other text is unchanged."""
    if quarter := re.fullmatch(r"(\d{4})[- ]?Q([1-4])", text, re.I):
        return f"{quarter[1]}-{3 * int(quarter[2]) - (0 if last_month else 2):02}"
    return text


def _normalize_day(day: str) -> str:
    day = expand_quarter(re.sub(r"^(\d{4})M(\d\d?)$", r"\1-\2", day))
    if re.search(r"\d{4}", day):
        return day
    if re.fullmatch(r"[A-Z]+ \d\d?", day):
        return ""  # a day without a year is invalid
    return re.sub(r"\d\d$", lambda year: str(expand_year(int(year[0]))), day)


def _parse_unambiguous_days(days: pd.Series) -> pd.Series:
    """Parse dates that begin with the year or name the month."""
    codes, unique_days = pd.factorize(days)
    normalized = pd.Series([_normalize_day(day) for day in unique_days], dtype=object)
    dates = _parse_with_format(normalized, "mixed")
    return dates.dt.as_unit("us").reindex(codes).set_axis(days.index)


def _parse_field_orders(
    numbers: pd.DataFrame, time_of_day: pd.Series, day_first: bool | None
) -> dict[str, pd.Series]:
    """Parse the groups of `_NUMERIC_DATE` in each admissible order of day, month and year."""
    first, second, third = (numbers[i].astype(int) for i in (0, 2, 3))
    orders = {"day first": (third, second, first), "month first": (third, first, second)}
    if day_first is None and (numbers[1] == ".").all():
        day_first = True
    if day_first is not None:
        del orders["month first" if day_first else "day first"]
    elif (third < 100).all():
        orders["year first"] = (first, second, third)
    candidates = {}
    for order, (year, month, day) in orders.items():
        year = year.where(year > 99, expand_years(year))
        fields = pd.DataFrame({"year": year, "month": month, "day": day})
        candidates[order] = pd.to_datetime(fields, errors="coerce") + time_of_day
    # With slashes the year is rarely first, so only the order of the rows can show that it is.
    ordered = [order for order, dates in candidates.items() if _is_ordered(dates)]
    if (numbers[1] != "-").any() and ordered != ["year first"]:
        candidates.pop("year first", None)
    return candidates


def _is_ordered(dates: pd.Series) -> bool:
    return dates.is_monotonic_increasing or dates.is_monotonic_decreasing


def _select_field_order(
    candidates: dict[str, pd.Series], text: pd.Series, notes: list[str]
) -> pd.Series:
    """Return the candidate with the fewest invalid dates. In a tie, even spacing must decide."""
    min_invalid = min(dates.isna().sum() for dates in candidates.values())
    orders = [order for order, dates in candidates.items() if dates.isna().sum() == min_invalid]
    orders.sort(key=lambda order: _compute_step_ratio(candidates[order]))
    dates = candidates[orders[0]]
    alternative = next((order for order in orders if not candidates[order].equals(dates)), None)
    if alternative and not min_invalid:
        ratio = _compute_step_ratio(dates)
        if ratio > 4.5 or _compute_step_ratio(candidates[alternative]) < 5 * ratio:
            example = text[(dates != candidates[alternative]).idxmax()]
            raise InputError(
                f"dates such as {example!r} can be read {orders[0]} or {alternative}. Pass "
                f"{format_option('day_first', True)}, {format_option('day_first', False)} or "
                f"{format_option('date_format')}."
            )
        notes.append(f"Read the dates {orders[0]}: only so are they evenly spaced.")
    return dates


def _compute_step_ratio(dates: pd.Series) -> float:
    """Return the maximum step between distinct dates divided by the median step."""
    steps = dates.drop_duplicates().sort_values().diff().dropna()
    return steps.max() / steps.median() if len(steps) else 1.0


def decode_numeric_dates(values: pd.Series, name: str, notes: list[str]) -> pd.Series:
    """Convert 20240131, 240131, Unix time or spreadsheet day numbers to dates. Keep other numbers.

    The last three require a column `name` that suggests a date. Two-digit years that pass from 99
    to 00 do not, because as numbers they would reorder the rows.
    """
    valid = values.dropna()
    low, high = valid.min(), valid.max()
    if (valid == valid.round()).all():
        for digits, pattern in ((6, "%Y%m"), (8, "%Y%m%d"), (10, "%Y%m%d%H"), (12, "%Y%m%d%H%M")):
            if 18 * 10 ** (digits - 2) <= low and high < 21 * 10 ** (digits - 2):
                dates = _parse_with_format(valid.astype(int).astype(str), pattern)
                if dates.notna().all():
                    return dates.reindex(values.index)
        for digits, pattern in ((6, "%y%m%d"), (4, "%y%m")):
            first_year, last_year = (value // 10 ** (digits - 2) for value in (low, high))
            has_date_name = digits == 6 and "dat" in name.lower() and 0 < last_year < 100
            if first_year >= 0 and (has_date_name or (first_year, last_year) == (0, 99)):
                dates = _parse_with_format(valid.astype(int).astype(str).str.zfill(digits), pattern)
                if dates.notna().all():
                    return assign_centuries(dates.reindex(values.index), notes)
    if re.search("dat|time|zeit", name, re.I):
        for unit, per_second in (("s", 1), ("ms", 1e3), ("us", 1e6), ("ns", 1e9)):
            if 3e8 * per_second <= low and high < 2.6e9 * per_second:
                notes.append(f"Read {name!r} as Unix time.")
                return pd.to_datetime(values, unit=unit)
        if low >= 18264 and high < 54789:  # 1950 to 2049
            notes.append(f"Read {name!r} as spreadsheet dates.")
            dates = pd.to_datetime(values, unit="D", origin="1899-12-30")
            return dates.dt.round("s" if dates.dt.round("s").nunique() == valid.nunique() else "ms")
    return values


def convert_to_utc(dates: pd.Series, zone: str, is_repeat: np.ndarray) -> pd.Series:
    """Convert local times to UTC. `is_repeat` marks the second occurrence of an ambiguous time."""
    try:
        local = dates.dt.tz_localize(zone, ambiguous=~is_repeat, nonexistent="raise")
    except (KeyError, ValueError) as error:
        option = format_option("time_zone", zone)
        raise InputError(f"{option} is not valid for these times: {error}") from None
    return _select_naive_times(dates, local.dt.tz_convert(None))
