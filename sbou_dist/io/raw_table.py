"""Raw tables: named columns of unconverted cells, indexed by line or row number."""

import re
from dataclasses import dataclass
from typing import Any

import pandas as pd

from sbou_dist.errors import InputError
from sbou_dist.io.cell_parsing import CellKind, infer_column_kind, infer_kind
from sbou_dist.io.header_detection import SAMPLE_ROWS

MAX_VALUES = 150_000_000
_TOTAL_LABEL = re.compile(r"\s*(grand |sub)?(totals?|sum|mean|average|count|min|max)\b", re.I)


@dataclass(frozen=True)
class RawTable:
    """Cells and their decimal mark. Each step appends what it omits or infers to `notes`."""

    cells: pd.DataFrame
    decimal: str | None
    notes: list[str]


def check_size(value_count: float) -> None:
    if value_count > MAX_VALUES:
        raise InputError(
            f"the table has about {value_count:,.0f} values, and the limit is {MAX_VALUES:,}. "
            "Save fewer series, a shorter time range or coarser steps."
        )


def build_raw_table(cells: pd.DataFrame, decimal: str | None, notes: list[str]) -> RawTable:
    """Drop footer rows, and headers that are repeated where files were concatenated."""
    kinds = [infer_column_kind(column) for _, column in cells.iloc[:SAMPLE_ROWS, :20].items()]
    while len(cells) > 1 and (footer := _find_footer_text(list(cells.iloc[-1, :20]), kinds)):
        notes.append(f"Left out {cells.index.name} {cells.index[-1]} below the data: {footer!r}.")
        cells = cells.iloc[:-1]
    if cells.columns[0] and cells.dtypes.iloc[0].kind not in "iufM":
        cells = cells[cells.iloc[:, 0] != cells.columns[0]]
    return RawTable(cells, decimal, notes)


def _find_footer_text(row: list[Any], expected: list[CellKind]) -> str | None:
    """Return the text of a total or footnote, which occupies a column of another kind, or None."""
    kinds = [infer_kind(cell) for cell in row]
    if ("date", "date") in zip(kinds, expected, strict=True):
        return None
    first_kind = next(
        (kind for kind, other in zip(kinds, expected, strict=True) if other != "empty"), None
    )
    is_footnote = first_kind == "text" and kinds.count("number") < min(2, expected.count("number"))
    for cell, kind, expected_kind in zip(row, kinds, expected, strict=True):
        if kind == "text" and expected_kind != "text":
            return cell if is_footnote or _TOTAL_LABEL.match(str(cell)) else None
    return None
