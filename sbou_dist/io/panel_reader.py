"""Reading of a file or in-memory object as a panel: one row per time, one column per series."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
lazy import xarray as xr

from sbou_dist.errors import InputError
from sbou_dist.io import cell_parsing
from sbou_dist.io.cell_parsing import (
    format_cell_location,
    format_name,
    format_names,
    infer_column_kind,
)
from sbou_dist.io.columns import normalize_columns, resolve_column, select_columns
from sbou_dist.io.date_parsing import convert_to_utc, expand_quarter
from sbou_dist.io.missing_codes import find_missing_codes, mask_codes
from sbou_dist.io.model_calendars import convert_model_dates, has_model_dates
from sbou_dist.io.options import ReadOptions
from sbou_dist.io.raw_table import RawTable
from sbou_dist.io.sources import convert_to_table, read_table
from sbou_dist.io.time_detection import ColumnKinds, extract_times, filter_columns
from sbou_dist.messages import format_name_list, format_option

_SERIES_NAMES = ("series", "id", "name", "node", "variable", "station", "site", "maturity", "tenor")


def read_panel(
    source: Any,
    *,
    sheet: str | int | None = None,
    table: int | None = None,
    variable: str | None = None,
    time: str | None = None,
    series: str | None = None,
    columns: Sequence[str] | None = None,
    exclude: Sequence[str] | None = None,
    start: str | float | None = None,
    end: str | float | None = None,
    day_first: bool | None = None,
    date_format: str | None = None,
    time_zone: str | None = None,
    repeated: str | None = None,
    missing: Sequence[str | float] | float | None = None,
    header_row: int | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    encoding: str = ReadOptions.encoding,
) -> pd.DataFrame:
    """Read a file, or a pandas, xarray or NumPy object, as a table of float64 series.

    The layout and the formats of numbers and dates are detected unless a keyword sets them.
    docs/files.md lists what is accepted.

    Parameters
    ----------
    source : path, DataFrame, DataArray, Dataset or array
        A delimited text (optionally compressed), workbook, Parquet, NetCDF, Zarr or .npy file, or
        an object in memory, which is not modified.
    sheet : str or int, optional
        A workbook's sheet, by name or by number from 1.
    table : int, optional
        One of several tables that lie below each other, by number from 1.
    variable : str, optional
        The NetCDF or Zarr variable, or the column of values in a long table.
    time : str, optional
        The time column, or "none" to treat the rows as equal steps.
    series : str, optional
        The column that names the series in a long table.
    columns, exclude : sequence of str, optional
        The series to keep and to omit: names or patterns such as "DE*", optionally comma-separated.
    start, end : str or float, optional
        The first and last time to keep, year first. A day, month, quarter or year is inclusive.
    day_first : bool, optional
        Whether 01/02/2024 is 1 February (True) or 2 January (False).
    date_format : str, optional
        A `strptime` format, such as "%d/%m/%Y %H:%M".
    time_zone : str, optional
        The zone of local times, such as "Europe/Berlin". They are converted to UTC.
    repeated : {"first", "last", "mean"}, optional
        How to combine rows that have the same time and different values.
    missing : str, float or sequence of them, optional
        Additional missing-value markers.
    header_row : int, optional
        The header's row number from 1, or 0 if there is no header.
    separator : str, optional
        The character between fields.
    decimal : {".", ","}, optional
        The decimal mark.
    encoding : str, default "utf-8-sig"
        The encoding of a text file.

    Returns
    -------
    pandas.DataFrame
        One column per series, with string names. The index holds unique ascending times: naive
        dates or numbers. Missing values are NaN and are not imputed. Rows and columns without any
        value are dropped. `attrs["notes"]` lists what was omitted or inferred.

    Raises
    ------
    InputError
        If the source is unreadable, too large or ambiguous, or a keyword is invalid.
    """
    variable, time, series = (n if n is None else format_name(n) for n in (variable, time, series))
    options = ReadOptions(
        sheet=sheet, table=table, variable=variable, time=time, series=series,
        columns=format_names(columns), exclude=format_names(exclude), start=start, end=end,
        day_first=day_first, date_format=date_format, time_zone=time_zone, repeated=repeated,
        missing=format_names(missing), header_row=header_row, separator=separator, decimal=decimal,
        encoding=encoding,
    )  # fmt: skip
    options.validate()
    is_file = isinstance(source, str | os.PathLike)
    try:
        if is_file:
            raw_table = read_table(Path(source).expanduser(), options, splits_tables=True)
        else:
            raw_table = convert_to_table(source, variable)
        panel = _crop_times(_build_panel(raw_table, options), options, raw_table.notes)
        return _drop_empty(panel, raw_table.notes)
    except InputError as error:
        raise InputError(f"Cannot read {source if is_file else 'the panel'}: {error}") from None


def _build_panel(table: RawTable, options: ReadOptions) -> pd.DataFrame:
    """Convert a wide or long table to one numeric column per series, sorted by time."""
    cells, notes, na_markers = normalize_columns(table.cells), table.notes, options.na_markers
    if cells.empty:
        raise InputError("the table has no rows of numbers.")
    kinds = {name: infer_column_kind(column, na_markers) for name, column in cells.items()}
    times, kinds = extract_times(replace(table, cells=cells), kinds, options)
    if len(times) < len(cells):
        cells = cells.loc[times.index]
    series_column = _find_series_column(cells, kinds, times, options)
    if series_column is None:
        selected = select_columns(list(kinds), options)
        if non_numeric := [name for name in selected if kinds[name] not in ("number", "empty")]:
            notes.append(f"Left out {format_name_list(non_numeric)}: not numbers.")
        names, keys = [name for name in selected if name not in non_numeric], [times]
    else:
        names = [_find_value_column(kinds, series_column, options.variable)]
        keys = [times, _parse_series_names(cells[series_column])]
    values = np.empty((len(names), len(cells)))
    for row, name in zip(values, names, strict=True):
        row[:] = cell_parsing.parse_numbers(cells[name], table.decimal, na_markers)
    all_series: Iterable[np.ndarray]
    if series_column is None:
        # The selection of columns must not decide whether a number is a code.
        others = [n for n in kinds.keys() - names if cells[n].dtype.kind in "iuf"]
        all_series = chain(values, (cells[n].to_numpy(float, na_value=np.nan) for n in others))
    else:
        all_series = (values[0, rows] for rows in keys[1].groupby(keys[1]).indices.values())
    codes = find_missing_codes(all_series)
    mask_codes(values, codes)
    notes += [f"Read {format_name(code)} as a missing value in every series." for code in codes]
    if options.time_zone and times.dtype.kind == "M":
        is_descending = times.iloc[0] > times.iloc[-1]
        is_repeat = pd.MultiIndex.from_arrays(keys).duplicated("last" if is_descending else "first")
        keys[0] = convert_to_utc(times, options.time_zone, is_repeat)
    index = pd.MultiIndex.from_arrays(keys) if len(keys) > 1 else pd.Index(keys[0])
    panel = pd.DataFrame(values.T, index, names, copy=False)
    panel = _merge_duplicates(panel, cells.index, options.repeated, notes)
    if series_column is not None:
        selected = select_columns(list(keys[1].unique()), options)
        panel = panel[names[0]].unstack().reindex(columns=selected)
    return panel.sort_index()


def _find_series_column(
    cells: pd.DataFrame, kinds: ColumnKinds, times: pd.Series, options: ReadOptions
) -> str | None:
    """Return the column that names the series of a long table, or None for a wide table.

    A table is long if at least 30% of its times are duplicates and a column repeats names.
    """
    if options.series is not None:
        return resolve_column(options.series, kinds, "series")
    if times.duplicated().mean() < 0.3:
        return None
    candidates = filter_columns(kinds, "text") + [n for n in kinds if n.lower() in _SERIES_NAMES]
    name = max(candidates, key=lambda name: cells[name].nunique(), default=None)
    return None if name is None or cells[name].nunique() == len(cells) else name


def _find_value_column(kinds: ColumnKinds, series_column: str, variable: str | None) -> str:
    candidates = [name for name in filter_columns(kinds, "number") if name != series_column]
    if variable is None and len(candidates) != 1:
        option, choices = format_option("variable"), format_name_list(candidates)
        raise InputError(f"choose the value column among {choices} with {option}.")
    return resolve_column(variable or candidates[0], kinds, "variable")


def _parse_series_names(column: pd.Series) -> pd.Series:
    """Return each row's series name. Names that normalize equally take the first spelling."""
    codes, cells = pd.factorize(column, use_na_sentinel=False)
    by_key: dict[str, str] = {}
    names = [by_key.setdefault(cell_parsing.normalize_name(n), n) for n in map(format_name, cells)]
    series = pd.Series(np.array(names, object)[codes], column.index)
    if (is_unnamed := series == "").any():
        raise InputError(f"{format_cell_location(column, is_unnamed)} names no series.")
    return series


def _merge_duplicates(
    panel: pd.DataFrame, row_numbers: pd.Index, method: str | None, notes: list[str]
) -> pd.DataFrame:
    """Aggregate rows with equal index by `method`. Without one, their values must agree."""
    is_duplicate = panel.index.duplicated(keep=False)
    if not is_duplicate.any():
        return panel
    groups = panel[is_duplicate].groupby(level=list(range(panel.index.nlevels)))
    conflicts = (groups.max() > groups.min()).any(axis=1)
    if method is None and conflicts.any():
        key = conflicts.idxmax()
        rows = row_numbers[panel.index.isin([key])]
        raise InputError(
            f"{rows.name}s {rows[0]} and {rows[1]} have different values for {format_name(key)}. "
            f"If daylight saving time ended, pass {format_option('time_zone')} (such as "
            f"Europe/Berlin). If a column names the series, pass {format_option('series')}. "
            f"Otherwise set {format_option('repeated')} to first, last or mean."
        )
    notes.append(f"Merged the rows of {groups.ngroups} repeated times.")
    return pd.concat([panel[~is_duplicate], groups.agg(method or "first")])


def _parse_bound(index: pd.Index, bound: str | float | None, keyword: str) -> str | float | None:
    """Convert `start` or `end` to a slice label. pandas includes all of a day, month or year."""
    has_dates = isinstance(index, pd.DatetimeIndex) or has_model_dates(index)
    try:
        if bound is None or not has_dates:
            return None if bound is None else float(bound)
        label = expand_quarter(str(bound), last_month=keyword == "end")
        if not label[:4].isdigit():
            raise ValueError
        index.slice_indexer(label)  # raises for an invalid date
        return label
    except ValueError, TypeError, KeyError:
        option, example = format_option(keyword), "2024-01-31" if has_dates else f"{index[0]:g}"
        raise InputError(f"{option} must be a time like {example}; got {bound!r}.") from None


def _crop_times(panel: pd.DataFrame, options: ReadOptions, notes: list[str]) -> pd.DataFrame:
    """Keep the rows from `start` to `end` inclusive, and convert model dates to elapsed days."""
    if isinstance(panel.index, pd.DatetimeIndex):
        panel.index = panel.index.as_unit("us" if not panel.index.nanosecond.any() else "ns")
    elif has_model_dates(panel.index):
        panel.index = xr.CFTimeIndex(panel.index)
    index = panel.index
    bounds = _parse_bound(index, options.start, "start"), _parse_bound(index, options.end, "end")
    panel = panel.iloc[index.slice_indexer(*bounds)]
    if len(index) and not len(panel):
        raise InputError(
            f"no time lies between {format_option('start')} and {format_option('end')}. "
            f"The times range from {index[0]} to {index[-1]}."
        )
    if has_model_dates(panel.index):
        notes.append(f"Read the {panel.index[0].calendar} calendar as days since {panel.index[0]}.")
        panel = panel.set_axis(convert_model_dates(panel.index))
    return panel


def _drop_empty(panel: pd.DataFrame, notes: list[str]) -> pd.DataFrame:
    """Drop rows and series without a value, and attach `notes`."""
    values = panel.to_numpy().T
    is_valid = ~np.isnan(values)
    row_mask, column_mask = is_valid.any(axis=0), is_valid.any(axis=1)
    if not column_mask.any():
        raise InputError("the table has no series of numbers.")
    if not column_mask.all():
        notes.append(f"Left out {format_name_list(panel.columns[~column_mask])}: no values.")
    panel = pd.DataFrame(values.T, panel.index, list(panel.columns), copy=False)
    if not (row_mask.all() and column_mask.all()):
        panel = panel.loc[row_mask, column_mask]
    panel.attrs["notes"] = notes
    return panel
