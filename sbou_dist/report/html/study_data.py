"""The data that the study report's scripts read: dimensions, estimates and command arguments."""

import math
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import fields
from pathlib import Path
from typing import Any, cast

import numpy as np

from sbou_dist.cube.labels import format_coordinate, parse_number
from sbou_dist.errors import InputError
from sbou_dist.io.escaping import escape_latex, escape_spreadsheet_cell
from sbou_dist.messages import format_option
from sbou_dist.query.measures import Measure
from sbou_dist.query.sources import CubeSource, open_view
from sbou_dist.query.view import CubeView, MetricInfo
from sbou_dist.report.captions import format_quantity
from sbou_dist.report.html.averages import Averages, choose_averaged_dimensions, compute_averages
from sbou_dist.report.html.page import compress_bytes

MAX_ENTRIES = 1_000_000
_MAX_LISTED_VALUES = 8


def _format_store_path(store: str | os.PathLike[str]) -> str:
    """Return `store` as it was given, or only its name if that would reveal its directories."""
    return Path(store).name if Path(store).is_absolute() else os.fspath(store)


def build_study_data(
    cube: CubeSource, view: CubeView, measures: Sequence[Measure]
) -> dict[str, Any]:
    """Compute the cells and averages of `measures` in `view`, which is a selection from `cube`."""
    if (entry_count := len(measures) * math.prod(view.sizes.values())) > MAX_ENTRIES:
        options = ", ".join(map(format_option, ("where", "metric", "statistic")))
        raise InputError(
            f"the report would have {entry_count:,} entries (limit {MAX_ENTRIES:,}): "
            f"select fewer with any of {options}"
        )
    averaged = choose_averaged_dimensions(view, MAX_ENTRIES // max(len(measures), 1))
    results = (compute_averages(view, measure, averaged) for measure in measures)
    full_view = open_view(cube)
    data = {
        "store": _format_store_path(cube) if isinstance(cube, str | os.PathLike) else None,
        "selection": {
            name: _format_clauses(full_view, name, values)
            for name, values in view.coords.items()
            if list(values) != list(full_view.coords[name])
        },
        "dimensions": [_serialize_dimension(view, name, averaged) for name in view.dimensions],
        "measures": [_serialize_measure(r, view) for r in results if r.cells.n.any()],
    }
    return data | {"escapes": _build_escapes(data)}


def _format_clauses(full_view: CubeView, name: str, values: Sequence[Any]) -> list[str]:
    """Return `where` clauses that select `values` along the dimension `name` of `full_view`."""
    labels = list(map(format_coordinate, values))
    candidates = [f"{name}={','.join(labels)}"]
    if len(labels) > _MAX_LISTED_VALUES:
        candidates.insert(0, f"{name}={labels[0]}..{labels[-1]}")
    for clause in candidates:
        # A range may hold other values, and a label with a comma cannot be listed.
        with suppress(InputError):
            if list(full_view.select_where(clause).coords[name]) == list(values):
                return [clause]
    all_labels, selected = map(format_coordinate, full_view.coords[name]), set(labels)
    return [f"{name}!={label}" for label in all_labels if label not in selected]


def _serialize_dimension(view: CubeView, name: str, averaged: Sequence[str]) -> dict[str, Any]:
    numbers = [parse_number(value) for value in view.coords[name]]
    is_numeric = all(number is not None and math.isfinite(number) for number in numbers)
    return {
        "name": name,
        "labels": list(map(format_coordinate, view.coords[name])),
        "numbers": numbers if is_numeric else None,
        "hasAverage": name in averaged,
    }


def _serialize_measure(averages: Averages, view: CubeView) -> dict[str, Any]:
    summary, measure = averages.cells, averages.cells.measure
    description = cast(MetricInfo, view.get_metric(measure.metric)).description
    counts = averages.n, averages.failed_count, averages.cell_count
    arrays = np.stack([averages.estimate, averages.mcse, *counts], dtype="<f8")
    return {
        "metric": measure.metric,
        "description": "" if description == measure.metric else description,
        "statistic": measure.statistic.name,
        "title": measure.statistic.title,
        "quantity": format_quantity(summary),
        "isProportion": summary.is_proportion,
        "scale": summary.display_scale,
        "inputs": _list_inputs(measure),
        "options": _list_options(measure),
        # Byte planes compress better than whole numbers, whose exponents and mantissas alternate.
        "arrays": compress_bytes(arrays.reshape(-1, 1).view(np.uint8).T.tobytes()),
    }


def _list_inputs(measure: Measure) -> list[tuple[str, str]]:
    """List the name and value of each input on which `measure` depends, for its caption."""
    inputs = {key: source for key, source in measure.resolve_sources().items() if key != "values"}
    if measure.statistic.unit == "proportion":  # the rate of an interval's or a test's outcome
        inputs["level"] = measure.inputs.level
    if baseline := measure.baseline:
        inputs["baseline"] = f"{baseline.dimension} {format_coordinate(baseline.value)}"
    return [(name, format_coordinate(value)) for name, value in inputs.items()]


def _list_options(measure: Measure) -> list[dict[str, Any]]:
    """List the options, other than metric and statistic, with which `table` computes `measure`."""
    options = [
        _serialize_option(field.name, value, field.metadata["flag"])
        for field in fields(measure.inputs)
        if (value := getattr(measure.inputs, field.name)) != field.default
    ]
    # Always explicit, because the default baseline depends on the selection.
    if baseline := measure.baseline:
        label = format_coordinate(baseline.value)
        operator = "==" if label.startswith("=") else "="
        options.append(_serialize_option("baseline", f"{baseline.dimension}{operator}{label}"))
    return options


def _serialize_option(keyword: str, value: Any, flag: str = "") -> dict[str, Any]:
    flag = flag or f"--{keyword.replace('_', '-')}"
    return {"arguments": [flag, format_coordinate(value)], "python": f"{keyword}={value!r}"}


def _build_escapes(data: Mapping[str, Any]) -> dict[str, Any]:
    """Tabulate the package's escaping for the texts of `data`, so that no script repeats it."""
    texts = [clause for clauses in data["selection"].values() for clause in clauses]
    for dimension in data["dimensions"]:
        texts += [dimension["name"], *dimension["labels"]]
    for measure in data["measures"]:
        texts += [measure["metric"], measure["quantity"]]
        texts += [value for _, value in measure["inputs"]]
    characters = sorted({*"".join(texts), *map(chr, range(128))})
    return {
        "latex": [(c, escaped) for c in characters if (escaped := escape_latex(c)) != c],
        "csv": [(t, cell) for t in sorted(set(texts)) if (cell := escape_spreadsheet_cell(t)) != t],
    }
