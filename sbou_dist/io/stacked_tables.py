"""Detection of tables that lie one below another in a text file or sheet."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from sbou_dist.errors import InputError
from sbou_dist.io.cell_parsing import format_name, infer_kind
from sbou_dist.io.header_detection import SAMPLE_ROWS, TIME_NAME
from sbou_dist.io.options import ReadOptions
from sbou_dist.messages import format_name_list, format_option

_MIN_DATA_ROWS = 3


@dataclass
class TableRange:
    """The row indices of a table, with its title and header. The last table has no `stop`."""

    start: int = 0
    stop: int | None = None
    title: str = ""
    data_row_count: int = 0


def begins_with_time(cells: Sequence[Any]) -> bool:
    """Return whether a row is a date or number followed by further cells, as data rows are."""
    return any(map(format_name, cells[1:])) and infer_kind(cells[0]) in ("date", "number")


def find_tables[Row](
    rows: Iterable[Row],
    is_data_row: Callable[[Row], bool],
    get_cells: Callable[[Row], Sequence[Any]],
) -> list[TableRange]:
    """Split `rows` where a title or another header separates data rows."""
    tables = [TableRange()]
    gap: list[list[str]] = []  # the rows since the last data row
    header: list[str] | None = None
    for index, row in enumerate(rows):
        if not is_data_row(row):
            if len(gap) == SAMPLE_ROWS and header is None:
                break  # such as a long table that begins with the series' name
            gap = [*gap[1 - SAMPLE_ROWS :], list(map(format_name, get_cells(row)))]
            continue
        if gap:
            text_rows = [cells for cells in gap if "text" in map(infer_kind, cells)]
            # Concatenated files repeat only their header, and are one table.
            if header is not None and not (text_rows == [header] and header[0]):
                offset = _find_table_start(gap, _count_filled(get_cells(row)))
                if offset is not None:
                    tables.append(TableRange(index - len(gap) + offset))
            if not tables[-1].data_row_count:
                header = text_rows[-1] if text_rows else []
                titles = ["".join(cells) for cells in text_rows if _count_filled(cells) == 1]
                tables[-1].title = titles[-1] if titles else ""
            gap = []
        header = header or []
        tables[-1].data_row_count += 1
    while len(tables) > 1 and tables[0].data_row_count < _MIN_DATA_ROWS:
        del tables[0]  # metadata above the first table
    for table, next_table in pairwise(tables):
        table.stop = next_table.start
    tables[0].start = 0
    return tables


def _count_filled(cells: Sequence[Any]) -> int:
    return sum(map(bool, map(format_name, cells)))


def _find_table_start(gap: list[list[str]], column_count: int) -> int | None:
    """Return the index in `gap` at which a table begins, or None if `gap` holds no header."""
    has_title = False
    for index, cells in enumerate(gap):
        names = {cell for cell in cells if infer_kind(cell) == "text"}
        # The time column may have no name.
        min_count = max(2, column_count - (has_title or not any(cells[:1])))
        if _count_filled(cells) >= min_count and (
            2 * len(names) > _count_filled(cells)
            or TIME_NAME.fullmatch(cells[0])
            or (has_title and not cells[0])  # numeric names, such as maturities
        ):
            # Totals and footnotes above the first blank row belong to the previous table.
            return next((i for i in range(index) if not any(gap[i])), 0)
        has_title |= len(names) == _count_filled(cells) == 1
    return None


def select_table(tables: list[TableRange], options: ReadOptions) -> TableRange:
    """Return table number `options.table`, or else the one that holds `options.header_row`."""
    if options.table is not None and options.table <= len(tables):
        return tables[options.table - 1]
    if options.table is None and (options.header_row or len(tables) == 1):
        return [table for table in tables if table.start < (options.header_row or 1)][-1]
    descriptions = [
        f"{number} ({table.title!r}, {table.data_row_count} rows)"
        if table.title
        else f"{number} ({table.data_row_count} rows)"
        for number, table in enumerate(tables, 1)
    ]
    raise InputError(
        f"choose one of the tables {format_name_list(descriptions, 20, quote=False)} by its "
        f"number, as with {format_option('table', 1)}."
    )
