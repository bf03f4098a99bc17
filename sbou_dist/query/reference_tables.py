"""Reading of reference tables: those of the SBOU paper, or a user's CSV file."""

import csv
import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sbou_dist.cube.labels import (
    format_coordinate,
    format_coordinate_list,
    make_unknown_name_error,
    parse_number,
)
from sbou_dist.errors import InputError
from sbou_dist.io.escaping import unescape_spreadsheet_cell
from sbou_dist.query.selection import CoordinateLookup
from sbou_dist.query.view import CubeView

_TABLE_DIRECTORY = Path(__file__).with_name("reference")
_CLUSTERING_SETTINGS = {"threshold": "power", "dt": 1 / 24, "b_within": 0.5, "jump_rate": 1}

# The parameter values of each table that are not among its columns.
PAPER_TABLES: dict[str, dict[str, Any]] = {
    "table2": {"estimator": "spectral", "noise_correlation": 0, **_CLUSTERING_SETTINGS},
    "table3": {"noise_correlation": 0, "jump_rate": 0},
    "table4": {"estimator": "correlation", "noise_correlation": 0, **_CLUSTERING_SETTINGS},
    "table5": {"estimator": "correlation", "noise_correlation": 0.5, **_CLUSTERING_SETTINGS},
    "table6": {"estimator": "spectral", "noise_correlation": 0.5, **_CLUSTERING_SETTINGS},
}
_COLUMN_ALIASES = {"b_between": "B", "k2_correct": "k_correct"}
_LONG_FORM_COLUMNS = ("metric", "mean", "mcse", "n", "failed")


@dataclass(frozen=True)
class ReferenceTable:
    name: str
    key_columns: dict[str, list[str]]
    """The columns that identify the cell of each row."""
    metric_columns: dict[str, list[float]]
    settings: Mapping[str, Any]

    def select_settings(self, view: CubeView) -> tuple[CubeView, list[str]]:
        """Select `settings` in `view`, and return a message for each setting that it lacks."""
        messages = []
        for name, value in self.settings.items():
            values = view.coords.get(name, [view.fixed_values.get(name, value)])
            index = CoordinateLookup(name, values).find_index(value)
            if index is None:
                messages.append(
                    f"{self.name} is for {name} = {format_coordinate(value)}, "
                    f"but these results are for {name} = {format_coordinate_list(values)}."
                )
            elif name in view.coords:
                view = view.select_indices(name, [index])
        return view, messages


def _read_columns(path: Path) -> dict[str, list[str]]:
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            reader = csv.reader(file)
            rows = [[unescape_spreadsheet_cell(text.strip()) for text in row] for row in reader]
    except (OSError, UnicodeError, csv.Error) as error:
        raise InputError(f"cannot read {path} as a UTF-8 CSV file: {error}") from None
    header, *body = [row for row in rows if any(row)] or [[]]
    if not body:
        raise InputError(f"{path} must have a header row and at least one data row")
    if len(set(header)) < len(header):
        raise InputError(f"{path} has duplicate column names: {format_coordinate_list(header)}")
    for row in body:
        if len(row) != len(header):
            raise InputError(
                f"{path} has {len(header)} comma-separated column name(s), but {len(row)} "
                f"field(s) in the line {','.join(row)}"
            )
    return {name: [row[i] for row in body] for i, name in enumerate(header)}


def _parse_value(text: str, metric: str, is_proportion: bool, table_name: str) -> float:
    if text.casefold() in ("", "na", "nan"):
        return math.nan
    number = parse_number(text.removesuffix("%"))
    if number is None:
        raise InputError(f"{table_name} has {text!r} for {metric}, which is not a number")
    number = number / 100 if text.endswith("%") else number
    if is_proportion and number > 1:
        remedy = "write a value from 0 to 1, or add a % sign"
        raise InputError(f"{table_name} has {text} for the proportion {metric}: {remedy}")
    return number


def read_reference(reference: str | Path, view: CubeView) -> ReferenceTable:
    """Read one of `PAPER_TABLES` or a CSV file, and check its columns against `view`.

    A file has one column for each dimension and metric, or the long form that `table` writes.
    """
    name = str(reference)
    path = _TABLE_DIRECTORY / f"{name}.csv" if name in PAPER_TABLES else Path(reference)
    if not path.exists():
        raise make_unknown_name_error("a file or a table of the paper", name, PAPER_TABLES)
    valid_names = [*view.dimensions, *view.auxiliary, *view.fixed_values, *view.metrics]
    columns = {
        column if column in valid_names else _COLUMN_ALIASES.get(column, column): texts
        for column, texts in _read_columns(path).items()
    }
    if {"metric", "mean", "mcse"} <= set(columns):
        columns = _pivot_long_form(columns, valid_names)
    for column in columns:
        if column not in valid_names:
            kind = f"a parameter or metric of {view.name}, but it is a column of {name}"
            raise make_unknown_name_error(kind, column, valid_names)
    values = {
        key: [_parse_value(text, key, view.metrics[key].is_proportion, name) for text in texts]
        for key, texts in columns.items()
        if key in view.metrics
    }
    if not values:
        metrics = format_coordinate_list(view.metrics)
        raise InputError(f"{name} has none of the metrics of {view.name}: {metrics}")
    keys = {column: texts for column, texts in columns.items() if column not in values}
    return ReferenceTable(name, keys, values, PAPER_TABLES.get(name, {}))


def _pivot_long_form(columns: dict[str, list[str]], names: Collection[str]) -> dict[str, list[str]]:
    """Give each metric in `names` a column, which is blank in the rows of other metrics."""
    wide_columns = {
        column if column in names else column.removesuffix("_"): texts
        for column, texts in columns.items()
        if column not in _LONG_FORM_COLUMNS
    }
    rows = list(zip(columns["metric"], columns["mean"], strict=True))
    for metric in dict.fromkeys(columns["metric"]):
        if metric in names:
            wide_columns[metric] = [mean if name == metric else "" for name, mean in rows]
    return wide_columns
