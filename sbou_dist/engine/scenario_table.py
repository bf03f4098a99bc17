"""Reading of a table of scenarios into rows of parameter values, each as it is written."""

import json
import re
import unicodedata
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import pandas as pd

from sbou_dist.cube.definition import SCENARIO
from sbou_dist.errors import InputError
from sbou_dist.io import cell_parsing
from sbou_dist.io.cell_parsing import format_name, infer_kind
from sbou_dist.io.delimited_text import detect_separator, open_text, split_fields
from sbou_dist.io.escaping import unescape_spreadsheet_cell
from sbou_dist.io.sources import READ_ERRORS
from sbou_dist.io.spreadsheets import WORKBOOK_SUFFIXES, read_sheet_rows

type Row = dict[str, Any]

# Not "none" or "missing", which are common values of a parameter.
_MISSING = frozenset(["", "NA", "N/A", "n/a", "NaN", "nan", "#N/A", "<NA>"])
_INDEX_NAME = re.compile(r"(Unnamed: 0|\.\.\.1)?")  # row numbers, as R and pandas save them
_NAME_OR_FRACTION = re.compile(r"[^\W\d][\w.-]*|-?\d+/\d+")
_INFINITY = re.compile(r"[-+]?inf(inity)?", re.IGNORECASE)


def convert_frame(frame: pd.DataFrame) -> list[Row]:
    """Return the rows of `frame` without their missing values. A named index is a column."""
    frame = frame.reset_index(drop=not all(frame.index.names))
    names = list(map(str, frame.columns))
    _require_unique_names(names)
    rows: list[Row] = [{} for _ in range(len(frame))]
    for name, (_, column) in zip(names, frame.items(), strict=True):
        values = column.dropna()
        # pandas converts integers to floats where a column has a missing value.
        if len(values) < len(column) and values.dtype.kind == "f" and (values % 1 == 0).all():
            values = values.map(int)
        for index, value in () if _INDEX_NAME.fullmatch(name) else values.items():
            rows[index][name] = value
    return rows


def _require_unique_names(names: Sequence[str]) -> None:
    for name in names:
        if name and names.count(name) > 1:
            raise InputError(f"the scenarios have two columns named {name}")


def _read_lines(path: Path) -> list[str]:
    with open_text(path, "utf-8-sig") as file:
        try:
            return [unicodedata.normalize("NFC", line) for line in file]
        except UnicodeError:
            raise InputError('it is not UTF-8 text: save it as "CSV UTF-8"') from None


def _read_cells(path: Path) -> tuple[list[list[Any]], str]:
    """Return the rows of unconverted cells, and their separator."""
    if path.suffix.lower() in WORKBOOK_SUFFIXES:
        return read_sheet_rows(path, lambda workbook: workbook.sheet_names[0]), ""
    lines = [line.strip(" ") for line in _read_lines(path)]
    lines = ["\n" if line.startswith(("#", "sep=")) else line for line in lines]
    separator = detect_separator(lines)
    return split_fields(lines, separator), separator


def _find_header(rows: list[list[Any]]) -> tuple[int, list[str]]:
    """Return the index and the names of the first row that names all columns. Titles precede it."""
    widths = [max((i for i, c in enumerate(row, 1) if format_name(c)), default=0) for row in rows]
    for index, (row, width) in enumerate(zip(rows, widths, strict=True)):
        names = [format_name(cell).replace("\ufeff", "") for cell in row[:width]]
        names = ["" if _INDEX_NAME.fullmatch(name) else name for name in names]
        data_widths = set(filter(None, widths[index + 1 :]))
        if any(names) and all(name.isidentifier() for name in names if name):
            if width > 1 and data_widths == {width + 1}:  # R's write.table omits the first name
                return index, ["", *names]
            if width > 1 or max(data_widths, default=0) <= 1:
                return index, names
    raise InputError(
        "no row names the parameters. The header needs one name for each column, of letters, "
        "digits and _ only"
    )


def _choose_decimal_mark(cells: list[Any], separator: str) -> str:
    mark = cell_parsing.detect_decimal_mark(cells[:2000]) or cell_parsing.detect_decimal_mark(cells)
    example = None if mark else cell_parsing.find_ambiguous_number(cells, separator)
    if example and separator != "," and not (separator == ";" and "," in example):
        raise InputError(
            f"{example!r} may have a decimal mark or a thousands separator: write it with another "
            "number of decimals, or without the separator"
        )
    return mark or ("," if example and separator == ";" else ".")


def _parse_number(text: str, decimal: str) -> int | float:
    if re.fullmatch(r"[-+]?\d+", text):
        return int(text)
    with suppress(ValueError):  # Unlike the parser of pandas, `float` restores every digit.
        if decimal == "." or "." not in text or _INFINITY.fullmatch(text):
            number = float(text.replace(decimal, "."))
            return int(number) if decimal not in text and _is_integer(number) else number
    try:
        number = cell_parsing.parse_numbers(pd.Series([text]), decimal).item()
    except InputError:
        raise InputError(f"{text!r} is not a number with the decimal mark {decimal!r}") from None
    if "%" in text:
        return number / 100
    return int(number) if decimal not in text and _is_integer(number) else number


def _is_integer(number: float) -> bool:
    return number.is_integer() and abs(number) < 2**53


def _parse_cell(cell: Any, decimal: str) -> Any:
    if not isinstance(cell, str):  # A workbook has only floats.
        return int(cell) if isinstance(cell, float) and _is_integer(cell) else cell
    text = cell.strip()
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    if text.startswith("["):
        with suppress(ValueError):
            return json.loads(text)
    if infer_kind(text) == "number":
        return _parse_number(text, decimal)
    return unescape_spreadsheet_cell(text)


def _check_numeric_column(name: str, values: dict[int, Any]) -> None:
    """Reject units, notes and error codes among numbers. `values` are by row number."""
    if name == SCENARIO or 2 * sum(type(v) in (int, float) for v in values.values()) <= len(values):
        return
    for number, value in values.items():
        if isinstance(value, str) and not _NAME_OR_FRACTION.fullmatch(value):
            raise InputError(
                f"row {number} has {value!r} in the column {name}, whose other values are numbers: "
                "correct it, or leave the cell empty for the default"
            )


def _parse_rows(rows: list[list[Any]], separator: str) -> list[Row]:
    start, names = _find_header(rows)
    _require_unique_names(names)
    decimal = _choose_decimal_mark([cell for row in rows[start + 1 :] for cell in row], separator)
    scenarios: dict[int, Row] = {}
    for number, row in enumerate(rows[start + 1 :], start + 2):
        cells = {i: cell for i, cell in enumerate(row) if format_name(cell) not in _MISSING}
        try:
            if any(i >= len(names) or (i > 0 and not names[i]) for i in cells):
                raise InputError("a value is in a column without a name")
            scenario = {names[i]: _parse_cell(c, decimal) for i, c in cells.items() if names[i]}
        except InputError as error:
            raise InputError(f"in row {number}, {error}") from None
        if any(map(format_name, row)):
            scenarios[number] = scenario
    for name in names:
        _check_numeric_column(name, {n: row[name] for n, row in scenarios.items() if name in row})
    return list(scenarios.values())


def read_scenarios(path: Path) -> list[Row]:
    """Read a delimited text file, the first sheet of a workbook, or a Parquet file."""
    try:
        if not path.is_file():
            raise InputError("there is no such file. Paths are relative to the experiment file")
        if path.suffix.lower() in (".parquet", ".pq"):
            rows = convert_frame(pd.read_parquet(path))
        else:
            rows = _parse_rows(*_read_cells(path))
        if not rows:
            raise InputError("it has no row below its header")
    except READ_ERRORS as error:
        raise InputError(f"scenarios: cannot read {path}: {error}") from None
    return rows
