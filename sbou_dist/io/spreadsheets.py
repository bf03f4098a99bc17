"""Reading of spreadsheet workbooks into raw tables."""

import io
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pandas as pd
lazy from python_calamine import CalamineError, CalamineWorkbook

from sbou_dist.errors import InputError
from sbou_dist.io.cell_parsing import format_name, infer_kind, resolve_decimal_mark
from sbou_dist.io.header_detection import SAMPLE_ROWS, detect_header
from sbou_dist.io.options import ReadOptions
from sbou_dist.io.raw_table import RawTable, build_raw_table
from sbou_dist.io.stacked_tables import TableRange, begins_with_time, find_tables, select_table
from sbou_dist.messages import format_option

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")


def read_sheet_rows(path: Path, select_sheet: Callable[[Any], str]) -> list[list[Any]]:
    """Return the rows of the sheet whose name `select_sheet(workbook)` returns."""
    try:
        workbook = CalamineWorkbook.from_filelike(io.BytesIO(path.read_bytes()))
        sheet = workbook.get_sheet_by_name(select_sheet(workbook), load_merged_cells=False)
        return sheet.to_python(skip_empty_area=False)
    except CalamineError as error:
        raise InputError(f"the file is not a readable workbook ({error}).") from None


def read_workbook(path: Path, options: ReadOptions, splits_tables: bool) -> RawTable:
    rows = read_sheet_rows(path, lambda workbook: _select_sheet(workbook, options.sheet))
    table = TableRange()
    if splits_tables:
        columns = enumerate(zip(*rows[:SAMPLE_ROWS], strict=True))
        margin = next((i for i, cells in columns if any(map(format_name, cells))), 0)
        tables = find_tables((row[margin:] for row in rows), begins_with_time, list)
        table = select_table(tables, options)
    rows = rows[: table.stop]
    notes: list[str] = []
    names, data_start = detect_header(
        rows[table.start :][:SAMPLE_ROWS], options, notes, table.start
    )
    row_numbers = pd.RangeIndex(data_start + 1, len(rows) + 1, name="row")
    cells = pd.DataFrame(rows[data_start:], index=row_numbers, dtype=object)
    cells = cells.mask(cells.eq("")).dropna(how="all").infer_objects()
    strings = [cell for row in rows[data_start:] for cell in row if cell and isinstance(cell, str)]
    decimal = options.decimal or resolve_decimal_mark(strings, "", notes)
    return build_raw_table(cells.set_axis(names, axis=1), decimal, notes)


def _select_sheet(workbook: Any, sheet: str | int | None) -> str:
    """Resolve `sheet` as a name or else a number from 1. None selects the only numeric sheet."""
    names = workbook.sheet_names
    if sheet is not None:
        for name in names:
            if name.strip().casefold() == str(sheet).strip().casefold():
                return name
        if str(sheet).isdigit() and 1 <= int(sheet) <= len(names):
            return names[int(sheet) - 1]
        raise InputError(f"the workbook has no sheet {sheet!r}. Its sheets are {names}.")

    def has_numeric_rows(name: str) -> bool:
        candidate = workbook.get_sheet_by_name(name, load_merged_cells=False)
        kinds = [set(map(infer_kind, row[:20])) for row in candidate.to_python(nrows=SAMPLE_ROWS)]
        return sum("number" in row and "text" not in row for row in kinds) > 2

    matches = list(filter(has_numeric_rows, names)) if len(names) > 1 else names
    if len(matches) != 1:
        option = format_option("sheet")
        raise InputError(f"choose one of the sheets {matches or names} with {option}.")
    return matches[0]
