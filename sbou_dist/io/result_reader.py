"""Reading of raw simulation results: one row for each replication of each cell."""

import os
import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from sbou_dist.errors import InputError
from sbou_dist.io import cell_parsing
from sbou_dist.io.cell_parsing import format_cell_location, format_name, infer_kind
from sbou_dist.io.columns import normalize_columns, resolve_column
from sbou_dist.io.escaping import unescape_spreadsheet_cell
from sbou_dist.io.options import ReadOptions
from sbou_dist.io.raw_table import RawTable
from sbou_dist.io.result_options import ImportOptions
from sbou_dist.io.sources import convert_to_table, read_table
from sbou_dist.messages import format_name_list, format_option

_BOOLEANS = {"true": True, "false": False}
_INFINITY = re.compile(r"\s*([-−+]?)inf(inity)?\s*", re.IGNORECASE)
_MAX_HEADER_ROW = 8
_LABEL_WORDS = ("none", "null", "nil", "missing")
_INDEX_NAME = re.compile(r"(Unnamed: 0|\.\.\.1)?")  # row numbers, as R and pandas save them


class _LabelReadOptions(ReadOptions):
    """Leaves words such as "none" unparsed, because they are common labels of a design."""

    @property
    def na_markers(self) -> frozenset[str]:
        return frozenset(m for m in super().na_markers if m.lower() not in _LABEL_WORDS)


@dataclass(frozen=True)
class Factor:
    """A column as its distinct `levels`, and each row's index into them."""

    column: str
    levels: list[Any]
    codes: np.ndarray


@dataclass(frozen=True)
class ResultTable:
    dimensions: list[Factor]
    estimator: Factor | None
    replication: Factor
    metrics: dict[str, np.ndarray]
    indicators: list[str]
    """The metrics that were read from true and false."""
    notes: list[str]


def _resolve_columns(names: Any, columns: Collection[str], keyword: str) -> list[str]:
    texts = [names] if isinstance(names, str) else map(format_name, names or ())
    parts = [part for text in texts for part in ([text] if text in columns else text.split(","))]
    return list(dict.fromkeys(resolve_column(part, columns, keyword) for part in parts))


def _parse_booleans(cells: Sequence[Any]) -> list[bool] | None:
    values = [_BOOLEANS.get(str(cell).strip().lower()) for cell in cells]
    return None if not values or None in values else list(map(bool, values))


def _parse_numbers(
    column: pd.Series, decimal: str | None, na_markers: frozenset[str]
) -> np.ndarray:
    """Parse numbers, including the infinities that `parse_numbers` rejects in a panel."""
    if column.dtype.kind in "iuf":
        signs = np.sign(column.to_numpy(float, na_value=np.nan))
        is_infinite = np.isinf(column.to_numpy(float, na_value=np.nan))
    else:
        codes, cells = pd.factorize(column)
        matches = [_INFINITY.fullmatch(str(cell)) for cell in cells]
        signs = np.array([*(0 if not m else -1 if m[1] in ("-", "−") else 1 for m in matches), 0])[
            codes
        ]
        is_infinite = signs != 0
    values = cell_parsing.parse_numbers(column.mask(is_infinite), decimal, na_markers)
    values[is_infinite] = np.inf * signs[is_infinite]
    return values


def _parse_factor(column: pd.Series, decimal: str | None, is_text: bool = False) -> Factor:
    """Parse numbers, which are sorted, booleans, or text, which keeps its order of appearance."""
    codes, cells = pd.factorize(column)
    labels: list[Any] = [unescape_spreadsheet_cell(format_name(cell)) for cell in cells]
    if (is_blank := np.array([*(label == "" for label in labels), True])[codes]).any():
        raise InputError(
            f"{format_cell_location(column, is_blank)} has no value, but the column identifies "
            "results. Fill it in, or remove the row."
        )
    if not is_text and all(infer_kind(cell) == "number" for cell in cells):
        if column.dtype.kind not in "iu":
            numbers = _parse_numbers(column, decimal, frozenset())
            is_integer = ((numbers == numbers.round()) & (np.abs(numbers) < 2**53)).all()
            rounded = [float(f"{number:.15g}") for number in numbers]  # 3 * 0.1 is 0.3
            column = pd.Series(numbers.astype(int) if is_integer else rounded, name=column.name)
        codes, levels = pd.factorize(column, sort=True)
        return Factor(str(column.name), levels.tolist(), codes)
    spellings: dict[str, str] = {}  # labels that look alike take the first spelling
    labels = [spellings.setdefault(cell_parsing.normalize_name(text), text) for text in labels]
    if not is_text:
        labels = _parse_booleans(labels) or labels
    label_codes, levels = pd.factorize(pd.Series(labels, dtype=object))
    return Factor(str(column.name), levels.tolist(), label_codes[codes])


def _parse_metrics(
    table: RawTable, names: list[str], na_markers: frozenset[str], is_explicit: bool
) -> tuple[dict[str, np.ndarray], list[str]]:
    """Return the numeric and boolean columns among `names`, and the names of the latter."""
    metrics, indicators, text_columns = {}, [], []
    for name in names:
        column = table.cells[name]
        codes, cells = pd.factorize(column.mask(column.isin(na_markers)))
        if column.dtype.kind not in "iuf" and (booleans := _parse_booleans(list(cells))):
            metrics[name] = np.array([*booleans, np.nan], float)[codes]
            indicators.append(name)
        elif is_explicit or cell_parsing.infer_column_kind(column, na_markers) == "number":
            metrics[name] = _parse_numbers(column, table.decimal, na_markers)
        else:
            text_columns.append(name)
    if text_columns:
        table.notes.append(
            f"Left out {format_name_list(text_columns)}: not numbers. A column that identifies a "
            f"scenario belongs in {format_option('dimensions')}."
        )
    if not metrics:
        raise InputError("no column of numbers remains to import as a metric.")
    return metrics, indicators


def _require_unique_rows(cells: pd.DataFrame, factors: list[Factor]) -> None:
    """Reject rows with the same cell and replication, and suggest columns that separate them."""
    keys = pd.DataFrame({i: factor.codes for i, factor in enumerate(factors)}, cells.index)
    if not (is_duplicate := keys.duplicated()).any():
        return
    second = int(is_duplicate.argmax())
    rows = cells[(keys == keys.iloc[second]).all(axis=1)]
    key = ", ".join(f"{f.column} = {f.levels[f.codes[second]]}" for f in factors)
    # A column of the design has about as many distinct values as the rows that share one key.
    candidates = [name for name in cells if 1 < rows[name].nunique() >= cells[name].nunique() / 2]
    options = f"{format_option('dimensions')} or {format_option('estimator')}"
    remedy = f"Remove the repeated rows, or name the column that distinguishes them in {options}."
    if candidates:
        remedy = f"If {format_name_list(candidates)} distinguishes them, name it in {options}."
    raise InputError(
        f"{rows.index.name}s {rows.index[0]} and {rows.index[1]} both have {key} "
        f"(repeated rows in all: {is_duplicate.sum():,}). {remedy}"
    )


def _read_file(path: Path, replication: str, options: ReadOptions) -> RawTable:
    """Read a table whose header names the `replication` column.

    Header detection expects one kind of value in a column, which labels such as none and 0.1 break.
    """

    def has_column(table: RawTable) -> bool:
        return replication.strip().casefold() in map(str.casefold, table.cells.columns)

    detected = read_table(path, options)
    if not has_column(detected) and options.header_row is None:
        for row in range(1, _MAX_HEADER_ROW + 1):
            with suppress(InputError):
                if has_column(table := read_table(path, replace(options, header_row=row))):
                    return table
    return detected


def _read_source(
    source: Any, replication: str, options: ImportOptions
) -> tuple[RawTable, frozenset[str]]:
    """Return the table with uniquely named columns, and its missing-value markers."""
    if options.decimal not in (None, ".", ","):
        raise InputError(f"{format_option('decimal')} must be '.' or ','; got {options.decimal!r}")
    missing = [options.missing] if isinstance(options.missing, str) else options.missing or ()
    read_options = _LabelReadOptions(
        sheet=options.sheet,
        missing=list(map(format_name, missing)),
        header_row=options.header_row,
        separator=options.separator,
        decimal=options.decimal,
        encoding=options.encoding,
    )
    if isinstance(source, pd.DataFrame):
        table = convert_to_table(source, None)
    elif isinstance(source, str | os.PathLike):
        table = _read_file(Path(source).expanduser(), replication, read_options)
    else:
        raise InputError(f"pass a file's path or a DataFrame; got a {type(source).__name__}.")
    cells = normalize_columns(table.cells).rename(columns=unescape_spreadsheet_cell)
    if cells.empty:
        raise InputError("the table has no rows.")
    markers = cell_parsing.NA_MARKERS | read_options.na_markers
    return RawTable(cells, table.decimal or options.decimal, table.notes), markers


def read_results(source: Any, replication: str, options: ImportOptions) -> ResultTable:
    table, na_markers = _read_source(source, replication, options)
    cells, columns = table.cells, list(table.cells.columns)
    replication = resolve_column(replication, columns, "replication")
    estimator = options.estimator and resolve_column(options.estimator, columns, "estimator")
    dimensions = _resolve_columns(options.dimensions, columns, "dimensions")
    if not estimator and "estimator" in columns and replication != "estimator":
        estimator, dimensions = "estimator", [name for name in dimensions if name != "estimator"]
    metrics = _resolve_columns(options.metrics, columns, "metrics")
    roles = [replication, *filter(None, [estimator]), *dimensions, *metrics]
    if repeated := {name for name in roles if roles.count(name) > 1}:
        raise InputError(f"the column {format_name_list(repeated)} is given two roles.")
    factors = [_parse_factor(cells[name], table.decimal) for name in dimensions]
    estimators = _parse_factor(cells[estimator], table.decimal, is_text=True) if estimator else None
    replications = _parse_factor(cells[replication], table.decimal)
    _require_unique_rows(cells, [*factors, *filter(None, [estimators]), replications])
    others = [name for name in columns if name not in roles and not _INDEX_NAME.fullmatch(name)]
    if "status" in others and cells["status"].isin(["done", "failed"]).all():
        others.remove("status")  # from `export`, whose failed rows have no values
    values, indicators = _parse_metrics(table, metrics or others, na_markers, bool(metrics))
    return ResultTable(factors, estimators, replications, values, indicators, table.notes)
