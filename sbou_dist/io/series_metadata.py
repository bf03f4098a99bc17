"""Reading of per-series metadata: reference labels and map coordinates."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from sbou_dist.errors import InputError
from sbou_dist.io.cell_parsing import (
    CellError,
    format_name,
    infer_kind,
    normalize_name,
    parse_numbers,
)
from sbou_dist.io.delimited_text import detect_separator, open_text, split_fields
from sbou_dist.io.header_detection import build_metadata_table
from sbou_dist.io.sources import READ_ERRORS
from sbou_dist.io.spreadsheets import WORKBOOK_SUFFIXES, read_sheet_rows
from sbou_dist.messages import format_name_list, format_option

_LABEL_NAMES = ("group", "label", "cluster", "class", "community", "country", "region", "state")
_AXIS_NAMES = {"longitude": ("lon", "long", "lng", "longitude"), "latitude": ("lat", "latitude")}
_PART = r"\d+(?:[.,]\d+)?"
_ANGLE = re.compile(
    rf"(?P<sign>[-+NSEW])? ?(?P<degrees>{_PART})(?:[°ºd: ]+(?:(?P<minutes>{_PART})"
    rf"""(?:['′’m: ]+(?:(?P<seconds>{_PART})["″”'′ ]*)?)?)?)?(?P<hemisphere>[NSEW])?"""
)


def read_series_metadata(source: Any, names: pd.Index, encoding: str = "utf-8-sig") -> pd.DataFrame:
    """Return one row per name, joined on the column of `source` that contains most of `names`.

    `source` is a text file or workbook, a DataFrame, or a Series or mapping from name to label.
    """
    is_file = isinstance(source, str | os.PathLike)
    names_by_key = {_to_join_key(name): name for name in names}
    try:
        if is_file:
            rows = _read_rows(Path(source).expanduser(), encoding)
            table = build_metadata_table(rows, lambda cell: _to_join_key(cell) in names_by_key)
        else:
            table = _to_frame(source)
        keys = table.map(lambda cell: names_by_key.get(_to_join_key(cell)))
        match_counts = keys.nunique().to_numpy()
        if not match_counts.any():
            examples = format_name_list(names, 3)
            raise InputError(f"no column holds the panel's series, such as {examples}.")
        # In a tie, a column named series or id is the key.
        key_index = (match_counts + table.columns.str.lower().isin(["series", "id"]) / 2).argmax()
        table = table.drop(columns=table.columns[key_index]).set_axis(keys.iloc[:, key_index])
        table = table[table.index.notna() & ~table.reset_index().duplicated().to_numpy()]
        if len(duplicates := table.index[table.index.duplicated()]):
            raise InputError(f"the table has several rows for {format_name_list(duplicates)}.")
    except READ_ERRORS as error:
        raise InputError(f"Cannot read {source if is_file else 'the labels'}: {error}") from None
    return table.reindex(names).rename_axis("series")


def _to_join_key(cell: Any) -> str:
    # `escape_spreadsheet_cell` prefixes an apostrophe to a name such as =A1.
    return normalize_name(format_name(cell)).removeprefix("'")


def _to_frame(source: Any) -> pd.DataFrame:
    if isinstance(source, Mapping | pd.Series):
        source = pd.Series(source).rename("group").to_frame()
    if not isinstance(source, pd.DataFrame):
        raise InputError("pass a file, a DataFrame, or a Series or dict from series to label.")
    drop_index = isinstance(source.index, pd.RangeIndex) and source.shape[1] > 1
    return source.reset_index(drop=drop_index).rename(columns=format_name)


def _read_rows(path: Path, encoding: str) -> list[list[Any]]:
    if path.suffix.lower() in WORKBOOK_SUFFIXES:
        return read_sheet_rows(path, lambda workbook: workbook.sheet_names[0])
    with open_text(path, encoding, "label_encoding") as file:
        lines = file.readlines()
    return split_fields(lines, detect_separator(lines))


def extract_labels(table: pd.DataFrame, column: str | None) -> pd.Series:
    """Return the labels as text, with NaN for series that have none.

    `column` defaults to one with a conventional name, or to the only one that is no coordinate.
    """
    candidates = [n for n in table if not any(n.lower() in axis for axis in _AXIS_NAMES.values())]
    preferred = [name for word in _LABEL_NAMES for name in candidates if name.lower() == word]
    if column is None and (preferred or len(candidates) == 1):
        column = (preferred or candidates)[0]
    if column not in table:
        option, choices = format_option("label_column"), format_name_list(table.columns)
        raise InputError(f"choose the label column among {choices} with {option}.")
    labels = table[column].map(format_name)
    labels = labels.mask(table[column].isna() | (labels == ""))
    if labels.count() < 2:
        raise InputError(f"the labels in {column!r} cover fewer than two of the panel's series.")
    return labels


def extract_coordinates(table: pd.DataFrame) -> pd.DataFrame | None:
    """Return longitude and latitude, or else x and y, or None if the table has neither pair.

    Raise InputError for a value that is neither a number nor an angle such as 47°22'N.
    """
    columns = {name.lower(): name for name in table}
    for axes in (_AXIS_NAMES, {"x": ("x",), "y": ("y",)}):
        matches = {axis: columns[name] for axis in axes for name in axes[axis] if name in columns}
        if len(matches) == 2:
            try:
                values = {a: parse_numbers(table[matches[a]].map(_parse_angle), None) for a in axes}
            except CellError as error:
                raise InputError(error.problem) from None
            return pd.DataFrame(values, table.index)
    return None


def _parse_angle(cell: Any) -> Any:
    """Convert degrees, minutes and seconds with a hemisphere to degrees. Keep other cells."""
    match = (
        isinstance(cell, str) and infer_kind(cell) != "number" and _ANGLE.fullmatch(cell.strip())
    )
    if not match:
        return cell
    parts = [
        float((part or "0").replace(",", "."))
        for part in match.group("degrees", "minutes", "seconds")
    ]
    degrees = parts[0] + parts[1] / 60 + parts[2] / 3600
    return -degrees if {match["sign"], match["hemisphere"]} & {"-", "S", "W"} else degrees
