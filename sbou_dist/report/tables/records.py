"""Summaries in long form, at full precision: one record for each cell and measure."""

import json
import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import chain, compress, product
from typing import Any

import numpy as np
lazy import pandas as pd

from sbou_dist.io.escaping import format_csv
from sbou_dist.query.aggregation import Summary
from sbou_dist.query.selection import is_unset


@dataclass(frozen=True)
class Records:
    header: list[str]
    rows: list[tuple[Any, ...]]

    def to_csv(self) -> str:
        return format_csv([self.header, *self.rows])

    def to_json(self) -> str:
        rows = (dict(zip(self.header, map(_to_json_value, row), strict=True)) for row in self.rows)
        return "[\n" + ",\n".join(map(json.dumps, rows)) + "\n]\n"

    def to_frame(self) -> pd.DataFrame:
        return pd.DataFrame(self.rows, columns=self.header)


def _to_json_value(value: Any) -> Any:
    """Convert NaN to null and infinity to "inf", because JSON has neither."""
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else str(value)
    return value


@np.errstate(all="ignore")
def _build_columns(summary: Summary, estimate_name: str) -> dict[str, np.ndarray]:
    counts = {"n": summary.n, "failed": summary.failed_count}
    if summary.baseline is None:
        return {estimate_name: summary.estimate, "mcse": summary.mcse, **counts}
    lower, upper = summary.compute_interval()
    operands = {"estimate": summary.estimate + summary.baseline, "baseline": summary.baseline}
    result = {"difference": summary.estimate, "mcse": summary.mcse, "lower": lower, "upper": upper}
    return operands | result | counts


def build_records(summaries: Sequence[Summary]) -> Records:
    has_only_means = all(summary.measure.statistic.name == "mean" for summary in summaries)
    measure_names = ["metric"] if has_only_means else ["metric", "statistic"]
    names, cell_values = _list_cells(summaries[0])
    rows = []
    for summary in summaries:
        columns = _build_columns(summary, "mean" if has_only_means else "estimate")
        labels = (summary.measure.metric, summary.measure.statistic.name)[: len(measure_names)]
        lists = [np.ravel(values).tolist() for values in columns.values()]
        has_row = np.ravel((summary.cell_count > 0) | (not summary.is_sparse))
        cells = compress(zip(cell_values, *lists, strict=True), has_row)
        rows += [(*cell, *labels, *values) for cell, *values in cells]
    return Records(build_header(names, [*measure_names, *columns]), rows)


def _list_cells(summary: Summary) -> tuple[list[str], list[tuple[Any, ...]]]:
    """Return the dimensions, each before its columns or options, and each cell's values of them."""
    names, axes = [], []
    for dimension, values in summary.coords.items():
        columns = {
            n: column for n, (axis, column) in summary.auxiliary.items() if axis == dimension
        }
        names += [dimension, *columns]
        entries = ([None if is_unset(v) else v for v in column] for column in columns.values())
        axes.append(list(zip(values, *entries, strict=True)))
    return names, [tuple(chain.from_iterable(cell)) for cell in product(*axes)]


def build_header(dimensions: Collection[str], reserved_names: list[str]) -> list[str]:
    header: list[str] = []
    for name in dimensions:
        # A dimension whose name is reserved, such as n, gets trailing underscores.
        column = name
        while column in reserved_names + header or (column != name and column in dimensions):
            column += "_"
        header.append(column)
    return header + reserved_names
