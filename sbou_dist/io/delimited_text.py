"""Reading of delimited text files into raw tables."""

import csv
import io
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import IO
from zipfile import ZipFile

import pandas as pd
lazy import fsspec

from sbou_dist.errors import InputError
from sbou_dist.io import cell_parsing
from sbou_dist.io.cell_parsing import infer_kind
from sbou_dist.io.header_detection import SAMPLE_ROWS, detect_header
from sbou_dist.io.options import ReadOptions
from sbou_dist.io.raw_table import MAX_VALUES, RawTable, build_raw_table, check_size
from sbou_dist.io.stacked_tables import TableRange, begins_with_time, find_tables, select_table
from sbou_dist.messages import format_name_list, format_option

_NON_DATA_MEMBER = re.compile(r"(^|/)(__MACOSX/|\.|(readme|licen[cs]e)(\.(txt|md))?$)|/$", re.I)


@contextmanager
def open_text(path: Path, encoding: str, keyword: str = "encoding") -> Iterator[IO[str]]:
    """Open a text file, decompressed by its suffix. `keyword` is the option for `encoding`."""
    try:
        with _open_binary(path) as file:
            yield io.TextIOWrapper(file, encoding)
    except (UnicodeError, LookupError) as error:
        raise InputError(
            f"the file is not {encoding.removesuffix('-sig')} text ({error}). Specify its "
            f"encoding with {format_option(keyword)}, such as cp1252 or utf-16."
        ) from None


def _open_binary(path: Path) -> IO[bytes]:
    if re.search(r"\.(tgz|tar(\.\w+)?)$", path.name, re.I):
        raise InputError("the file is a tar archive. Extract the file to read.")
    if path.suffix.lower() != ".zip":
        return fsspec.filesystem("file").open(str(path), compression="infer")
    with ZipFile(path) as archive:  # an open member keeps the archive's file open
        names = [name for name in archive.namelist() if not _NON_DATA_MEMBER.search(name)]
        if len(names) != 1:
            listing = f": {format_name_list(names)}. Extract the one to read" if names else ""
            raise InputError(f"the archive holds {len(names)} data files{listing}.")
        try:
            return archive.open(names[0])
        except RuntimeError as error:  # encrypted, or an unsupported compression method
            raise InputError(f"{error}. Extract the file to read.") from None


def detect_separator(lines: list[str]) -> str:
    """Return the first candidate that splits at least half of the lines in the file's second half.

    The comma is tried last, because it may be a decimal mark. The fallback is a space.
    """
    body = [line for line in lines if line.strip()]
    body = body[len(body) // 2 :]
    for separator in "\t;|,":
        if 2 * sum(len(row) > 1 for row in csv.reader(body, delimiter=separator)) >= len(body):
            return separator
    return " "


def split_fields(lines: list[str], separator: str) -> list[list[str]]:
    return list(csv.reader(lines, delimiter=separator, skipinitialspace=True))


def _read_sample(path: Path, encoding: str, table: TableRange) -> list[str]:
    with open_text(path, encoding) as file:
        lines = islice(islice(file, table.start, table.stop), SAMPLE_ROWS)
        return [line.removeprefix("# ") for line in lines]


def _find_text_tables(path: Path, encoding: str, separator: str) -> list[TableRange]:
    mark = re.escape(separator)
    match_common_row = re.compile(rf' *"?\d[-\d/.:TZ+ ]*"?{mark} *"?-?\d').match

    def is_data_row(line: str) -> bool:
        if match_common_row(line):  # several times faster than the general test
            return True
        first, _, rest = line.lstrip(" ").partition(separator)
        return begins_with_time([first.strip('"'), rest.lstrip(f'{separator}" ')[:1]])

    def get_cells(line: str) -> list[str]:
        return split_fields([line.strip() if separator == " " else line], separator)[0]

    with open_text(path, encoding) as file:
        return find_tables(file, is_data_row, get_cells)


def read_text_table(path: Path, options: ReadOptions, splits_tables: bool) -> RawTable:
    table = TableRange()
    lines = _read_sample(path, options.encoding, table)
    separator = (options.separator or detect_separator(lines)).replace("\\t", "\t")
    if len(separator) != 1:
        raise InputError(f"{format_option('separator')} must be one character; got {separator!r}.")
    if splits_tables:
        table = select_table(_find_text_tables(path, options.encoding, separator), options)
        lines = _read_sample(path, options.encoding, table)
    if separator == " ":
        lines = [line.strip() for line in lines]
    rows = split_fields(lines, separator)
    notes: list[str] = []
    names, data_start = detect_header(rows, options, notes, table.start)
    rows = rows[data_start - table.start :]
    width = len(names)
    check_size(width * len(lines) * path.stat().st_size / sum(map(len, lines)))
    sample = [cell for row in rows[:: width // 20 + 1] for cell in row][:5000]
    decimal = options.decimal or cell_parsing.detect_decimal_mark(sample)
    is_ambiguous = decimal is None and cell_parsing.find_ambiguous_number(sample, separator)
    # Text columns stay unparsed: a series named NA or 007 is neither missing nor a number.
    unparsed = range(width) if is_ambiguous else _find_text_columns(rows, width)
    na_markers = list(options.na_markers)

    with open_text(path, options.encoding) as file, warnings.catch_warnings():
        warnings.simplefilter("ignore", pd.errors.DtypeWarning)
        cells = pd.read_csv(
            file,
            sep=r"\s+" if separator == " " else separator,
            names=range(width),
            skiprows=data_start,
            nrows=MAX_VALUES // width + 1 if table.stop is None else table.stop - data_start,
            decimal=decimal or ".",
            na_values={i: na_markers for i in range(width) if i not in unparsed},
            keep_default_na=False,
            skipinitialspace=True,
            skip_blank_lines=False,
            dtype=dict.fromkeys(unparsed, object),
        )
    check_size(cells.size)
    cells.index = pd.RangeIndex(data_start + 1, data_start + 1 + len(cells), name="line")
    cells = cells.drop(index=_find_blank_lines(cells, path, options.encoding, separator))
    if is_ambiguous:
        unique_cells = list(pd.unique(cells.to_numpy().ravel()))
        decimal = cell_parsing.resolve_decimal_mark(unique_cells, separator, notes)
    if decimal == ",":  # numeric names, such as maturities, use the decimal comma too
        names = [name.replace(",", ".") if infer_kind(name) == "number" else name for name in names]
    return build_raw_table(cells.set_axis(names, axis=1), decimal, notes)


def _find_blank_lines(cells: pd.DataFrame, path: Path, encoding: str, separator: str) -> list[int]:
    """Return the numbers of blank lines. A line of missing-value markers is a time step instead."""
    first_column = cells.iloc[:, 0]
    candidates = set(cells.index[first_column.isna() | first_column.eq("")])
    if not candidates:
        return []
    with open_text(path, encoding) as file:
        lines = enumerate(file, 1)
        return [n for n, line in lines if n in candidates and not line.strip(f'{separator}" \t\n')]


def _find_text_columns(rows: list[list[str]], width: int) -> list[int]:
    """Return the indices of the columns in which the majority of the first 20 rows are text."""
    kinds = [list(map(infer_kind, row)) for row in rows[:20] if len(row) == width]
    return [i for i in range(width) if 2 * sum(row[i] == "text" for row in kinds) > len(kinds)]
