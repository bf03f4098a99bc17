"""Orientation, naming and selection of the columns of a raw table."""

from collections.abc import Iterable
from fnmatch import fnmatchcase

import numpy as np
import pandas as pd

from sbou_dist.errors import InputError
from sbou_dist.io.cell_parsing import format_name, infer_column_kind, infer_kind
from sbou_dist.io.header_detection import format_default_name
from sbou_dist.io.options import ReadOptions
from sbou_dist.messages import format_name_list, format_option


def _transpose_if_date_header(cells: pd.DataFrame) -> pd.DataFrame:
    """Transpose a table that has one row per series and dates as column names."""
    is_date = np.array([infer_kind(name) == "date" for name in cells.columns])
    if len(is_date) < 3 or is_date[0] or is_date.mean() < 0.6:
        return cells
    transposed = cells.loc[:, is_date].T.infer_objects().reset_index(allow_duplicates=True)
    transposed.columns = ["time", *map(format_name, cells.iloc[:, 0])]
    return transposed.set_axis(pd.Index(np.flatnonzero(is_date) + 1, name="field"))


def normalize_columns(cells: pd.DataFrame) -> pd.DataFrame:
    """Orient the table with one row per time, and give its columns unique names.

    Columns with neither name nor value are dropped. Only the first, an index, may stay unnamed.
    """
    cells = _transpose_if_date_header(cells)
    names_by_index: dict[int, str] = {}
    for i, name in enumerate(cells.columns):
        if name or infer_column_kind(cells.iloc[:, i]) != "empty":
            names_by_index[i] = name or (format_default_name(i) if names_by_index else "")
    names = pd.Index(list(names_by_index.values()))
    if names.has_duplicates:
        raise InputError(
            f"several columns are named {format_name_list(names[names.duplicated()].unique())}. "
            "Rename them."
        )
    return cells.iloc[:, list(names_by_index)].set_axis(names, axis=1)


def resolve_column(query: str, columns: Iterable[str], keyword: str) -> str:
    """Return the column named `query`, or else its only case-insensitive match.

    `keyword` is the option that supplied `query`.
    """
    names = list(columns)
    matches = [name for name in names if name.casefold() == query.strip().casefold()]
    if query not in names and len(matches) != 1:
        option, choices = format_option(keyword), format_name_list(names)
        raise InputError(f"{option} must name one of the columns {choices}; got {query!r}.")
    return query if query in names else matches[0]


def select_columns(names: list[str], options: ReadOptions) -> list[str]:
    """Return the names that match `options.columns`, in its order, without `options.exclude`."""
    name_set = set(names)

    def match_pattern(pattern: str, keyword: str) -> list[str]:
        if pattern in name_set:
            return [pattern]
        matches = [name for name in names if fnmatchcase(name, pattern)]
        if not matches and "," in pattern:
            return [n for part in pattern.split(",") for n in match_pattern(part.strip(), keyword)]
        return matches or [resolve_column(pattern, names, keyword)]

    included = [n for pattern in options.columns or () for n in match_pattern(pattern, "columns")]
    excluded = {n for pattern in options.exclude or () for n in match_pattern(pattern, "exclude")}
    return [name for name in dict.fromkeys(included or names) if name not in excluded]
