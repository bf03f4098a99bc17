"""The options of `read_panel`, which every command that reads a panel shares."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypedDict

from sbou_dist.errors import InputError, require_choice, require_integer
from sbou_dist.messages import format_option
from sbou_dist.options import declare_option
lazy from sbou_dist.io.cell_parsing import NA_MARKERS, format_names


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    sheet: str | int | None = declare_option(
        None, "A workbook's sheet, by name or number from 1.", cli_type=str | None
    )
    table: int | None = declare_option(None, "One of several stacked tables, by number from 1.")
    variable: str | None = declare_option(
        None, "The values: a NetCDF or Zarr variable, or a long table's column."
    )
    time: str | None = declare_option(None, "The time column, or 'none' for equal steps.")
    series: str | None = declare_option(None, "The column that names the series in a long table.")
    columns: Sequence[str] | None = declare_option(
        None, "Series to keep: names or patterns such as 'DE*', comma-separated."
    )
    exclude: Sequence[str] | None = declare_option(None, "Series to omit, as for --columns.")
    start: str | float | None = declare_option(
        None, "The first time to keep, such as 2024-01-31.", cli_type=str | None
    )
    end: str | float | None = declare_option(
        None, "The last time to keep. A day, month or year is inclusive.", cli_type=str | None
    )
    day_first: bool | None = declare_option(
        None, "The field order in dates such as 01/02/2024.", flag="--day-first/--month-first"
    )
    date_format: str | None = declare_option(None, "A strptime format, such as '%d/%m/%Y %H:%M'.")
    time_zone: str | None = declare_option(None, "The zone of local times, such as Europe/Berlin.")
    repeated: str | None = declare_option(None, "For rows that share a time: first, last or mean.")
    missing: Sequence[str | float] | float | None = declare_option(
        None, "A missing-value marker. Repeatable.", cli_type=list[str] | None
    )
    header_row: int | None = declare_option(None, "The header's row, from 1, or 0 for none.")
    separator: str | None = declare_option(None, "The character between fields.")
    decimal: str | None = declare_option(None, "The decimal mark: . or ,")
    encoding: str = declare_option("utf-8-sig", "The text encoding.")

    def validate(self) -> None:
        """Raise InputError for a value that is invalid for every file."""
        for name in ("date_format", "time_zone", "separator", "encoding"):
            value = getattr(self, name)
            if not isinstance(value, str) and (value is not None or name == "encoding"):
                raise InputError(f"{format_option(name)} must be a string; got {value!r}")
        for name, minimum in (("table", 1), ("header_row", 0)):
            if getattr(self, name) is not None:
                require_integer(name, getattr(self, name), minimum)
        if self.day_first not in (None, True, False):
            option = format_option("day_first")
            raise InputError(f"{option} must be True or False; got {self.day_first!r}")
        if self.decimal not in (None, ".", ","):
            option = format_option("decimal")
            raise InputError(f"{option} must be '.' or ','; got {self.decimal!r}")
        if self.repeated is not None:
            require_choice("repeated", self.repeated, ("first", "last", "mean"))

    @property
    def na_markers(self) -> frozenset[str]:
        """The default missing-value markers and those in `missing`."""
        return NA_MARKERS.union(format_names(self.missing))


class ReadKeywords(TypedDict, total=False):
    """The fields of `ReadOptions`, for type checkers of functions that pass them on."""

    sheet: str | int | None
    table: int | None
    variable: str | None
    time: str | None
    series: str | None
    columns: Sequence[str] | None
    exclude: Sequence[str] | None
    start: str | float | None
    end: str | float | None
    day_first: bool | None
    date_format: str | None
    time_zone: str | None
    repeated: str | None
    missing: Sequence[str | float] | float | None
    header_row: int | None
    separator: str | None
    decimal: str | None
    encoding: str
