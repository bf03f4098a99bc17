"""Detection of the header among the first rows of a sheet or text file.

A panel's header is the row above the numbers. A metadata table may hold only text, so its header
is detected by the number of non-empty cells instead.
"""

import re
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np
import pandas as pd

from sbou_dist.errors import InputError
from sbou_dist.io.cell_parsing import CellKind, format_name, infer_kind, infer_modal_kind
from sbou_dist.io.options import ReadOptions
from sbou_dist.messages import format_option

Rows = Sequence[Sequence[Any]]

SAMPLE_ROWS = 200
_MAX_HEADER_LEVELS = 4
TIME_NAME = re.compile(
    r"(\w+[ _])?(date|time|datetime|timestamp|datum|zeit)s?([ _(\[].*)?"
    r"|(t|ts|second|minute|hour|day|week|month|year|step|period|index)s?( ?[(\[].*)?",
    re.I,
)


def format_default_name(column_index: int) -> str:
    return f"column {column_index + 1}"


def _has_content(cells: Sequence[Any]) -> bool:
    return any(map(format_name, cells))


def _pad_rows(rows: Rows) -> Rows:
    """Pad the rows to equal length with empty cells. Reject a table without content."""
    if not any(map(_has_content, rows)):
        raise InputError("the table is empty.")
    width = max(map(len, rows))
    return [[*row, *[""] * (width - len(row))] for row in rows]


def build_metadata_table(rows: Rows, is_series_name: Callable[[str], bool]) -> pd.DataFrame:
    """Return the rows as text, without titles and empty columns, and named by their header.

    The header is the first nearly full row, unless that contains a series name.
    """
    table = pd.DataFrame(_pad_rows(rows), dtype=object).map(format_name)
    counts = (table != "").sum(axis=1)
    table = table[counts >= min(2, counts.max())].loc[:, (table != "").any()]
    header_index = int((counts[table.index] >= counts[table.index].median() - 1).argmax())
    header, default_names = table.iloc[header_index], list(map(format_default_name, table))
    if any(map(is_series_name, header)):
        return table.set_axis(default_names, axis=1)
    header = header.where((header != "") & ~header.duplicated(), default_names)
    return table.iloc[header_index + 1 :].set_axis(list(header), axis=1)


def detect_header(
    rows: Rows, options: ReadOptions, notes: list[str], offset: int = 0
) -> tuple[list[str], int]:
    """Return a panel's column names and the index of its first data row.

    Titles, the header and rows of units differ from the data in the kinds of their cells.
    `offset` is the index in the file of `rows[0]`, and is included in the result.
    """
    grid, na_markers = _pad_rows(rows), options.na_markers
    body = list(filter(_has_content, grid))
    body = body[len(body) // 2 :]
    body = body[:: len(body) // 15 + 1]
    kinds = [infer_modal_kind(cells, na_markers) for cells in zip(*body, strict=True)]
    first_data = next((i for i, row in enumerate(grid) if _is_data(row, kinds, na_markers)), None)
    if first_data is None:
        raise InputError("the table has no rows of numbers.")

    if options.header_row is None:
        header = _find_best_header(grid[:first_data], len(kinds) - kinds.count("empty"))
        if header is None and "date" not in kinds and _has_numeric_header(grid[first_data:]):
            header = first_data
    elif options.header_row == 0:
        header = None
    elif not 0 <= (header := options.header_row - 1 - offset) < len(grid) - 1:
        requirement = f"must be 0 (no header), or from {offset + 1} to {offset + len(grid) - 1}"
        raise InputError(f"{format_option('header_row')} {requirement}; got {options.header_row}.")

    header_rows = [] if header is None else [header]
    if options.header_row != 0:
        header_rows = _find_header_levels(grid[:first_data], header, kinds) or header_rows
    if not header_rows:
        names = [f"x{i}" for i in range(len(kinds))]
        return (["time", *names[:-1]] if kinds[0] == "date" else names), offset + first_data
    start = header_rows[-1] + 1
    # Without a date column, a row that contains a number is data, whatever its other cells are.
    while start < first_data and ("date" in kinds or "number" not in map(infer_kind, grid[start])):
        if _has_content(grid[start][_find_first_column(kinds) + 1 :]):
            label = next(filter(None, map(format_name, grid[start])))
            notes.append(
                f"Skipped row {offset + start + 1} below the header, which begins with {label!r}. "
                "It was not applied to the values."
            )
        start += 1
    if len(header_rows) > 1:
        first, last = offset + header_rows[0] + 1, offset + header_rows[-1] + 1
        notes.append(f"Joined rows {first} to {last} into the series' names.")
        names = _join_levels([grid[i] for i in header_rows])
        # pandas writes the name of the index in a row of its own.
        column = _find_first_column(kinds)
        labels = [format_name(row[column]) for row in grid[header_rows[0] : start]]
        names[column] = next(filter(TIME_NAME.fullmatch, reversed(labels)), names[column])
        return names, offset + start
    return _extract_names(rows, header_rows[0], start, kinds, offset), offset + start


def _find_first_column(kinds: list[CellKind]) -> int:
    return next((i for i, kind in enumerate(kinds) if kind != "empty"), 0)


def _find_header_levels(rows: Rows, header: int | None, kinds: list[CellKind]) -> list[int]:
    """Return adjacent rows that together name each series, if row `header` alone does not."""
    first_column = _find_first_column(kinds)
    series_indices = [i for i, kind in enumerate(kinds) if i > first_column and kind == "number"]

    def list_names(row: Sequence[Any]) -> list[str]:
        return [format_name(row[i]) for i in series_indices]

    def has_unique_names(row: Sequence[Any]) -> bool:
        return len(set(list_names(row)) - {""}) == len(series_indices)

    if header is not None and (header >= len(rows) or has_unique_names(rows[header])):
        return []
    levels = [i for i, row in enumerate(rows) if any(list_names(row))]  # which excludes titles
    for count in range(2, _MAX_HEADER_LEVELS + 1):
        for first in range(len(levels) - count + 1):
            indices = levels[first : first + count]
            if (
                (header is None or header in indices)
                and all(list_names(rows[indices[-1]]))
                and has_unique_names(_join_levels([rows[i] for i in indices]))
            ):
                return indices
    return []


def _join_levels(levels: Rows) -> list[str]:
    """Join the cells of each column. A merged cell, stored in its first column, covers the rest."""
    *upper_levels, last_level = ([format_name(cell) for cell in row] for row in levels)
    for row in upper_levels:
        for i in range(1, len(row)):
            if last_level[i] and not row[i] and not TIME_NAME.fullmatch(row[i - 1]):
                row[i] = row[i - 1]
    return list(map(format_name, zip(*upper_levels, last_level, strict=True)))


def _extract_names(
    rows: Rows, header: int, start: int, kinds: list[CellKind], offset: int
) -> list[str]:
    """Return one name per column from row `header`. The data begin at row `start`."""
    names = [format_name(cell) for cell in rows[header]]
    data_rows = [i for i in range(start, len(rows)) if _has_content(rows[i])]
    long_rows = [i for i in data_rows if _has_content(rows[i][len(names) :])]
    if 2 * len(long_rows) > len(data_rows) and len(rows[long_rows[0]]) == len(names) + 1:
        if kinds[:2] == ["date", "time_of_day"]:
            names.insert(1, "time of day")  # a space separator splits each timestamp in two
        else:
            names.insert(0, "")  # R writes no header field for the row names
    elif long_rows and "number" in map(infer_kind, rows[long_rows[0]][: len(names)]):
        line, header_line = offset + long_rows[0] + 1, offset + header + 1
        raise InputError(f"line {line} has more fields than the header on line {header_line}.")
    return names + [""] * (len(kinds) - len(names))


def _is_data(row: Sequence[Any], expected: list[CellKind], na_markers: Collection[str]) -> bool:
    """Return whether `row` agrees with the `expected` kind of each column."""
    kinds = [infer_kind(cell, na_markers) for cell in row]
    if len(kinds) - kinds.count("empty") < min(2, len(expected) - expected.count("empty")):
        return False
    if "date" in expected:
        return kinds[expected.index("date")] == "date"
    value_kinds = {kind for i, kind in enumerate(kinds) if expected[i] == "number"}
    return value_kinds - {"empty"} == {"number"}


def _find_best_header(rows: Rows, column_count: int) -> int | None:
    """Return the index of the row with most distinct names, if it names half of the columns.

    Titles, group names and units have fewer distinct values than the header.
    """

    def score_row(index: int) -> tuple[int, bool, int, int]:
        names = set(map(format_name, rows[index])) - {""}
        text_count = sum(infer_kind(name) == "text" for name in names)
        return len(names), any(map(TIME_NAME.fullmatch, names)), text_count, index

    best = max(range(len(rows)), key=score_row, default=None)
    return best if best is not None and 2 * score_row(best)[0] >= column_count else None


def _has_numeric_header(rows: Rows) -> bool:
    """Return whether a first row of numbers is a header, such as node numbers or maturities."""
    if len(rows) < 3:
        return False
    if not format_name(rows[0][0]) and all(format_name(row[0]) for row in rows[1:3]):
        return True
    try:
        values = np.array([list(filter(format_name, row)) for row in rows[:10]], dtype=float)
    except ValueError:
        return False
    is_integer = (values == values.round()).all(axis=1)
    steps = np.abs(np.diff(values, axis=0)).sum(axis=1)
    is_outlier = (is_integer[0] and not is_integer[1:].any()) or steps[0] > 10 * steps[1:].max()
    return bool(is_outlier and (np.diff(values[0]) > 0).all())
