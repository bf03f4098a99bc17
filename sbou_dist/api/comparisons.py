"""Differences between estimators, values of an axis, two stores, or a store and a table."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
lazy import pandas as pd

from sbou_dist.cube.labels import format_coordinate_list, make_unknown_name_error
from sbou_dist.errors import InputError
from sbou_dist.messages import format_command, format_option
from sbou_dist.query.aggregation import Summary, summarize_view
from sbou_dist.query.baselines import (
    Baseline,
    BaselineValue,
    align_with_cube,
    align_with_table,
    align_with_value,
    parse_baseline,
    resolve_baseline_value,
)
from sbou_dist.query.measures import Measure, resolve_measures
from sbou_dist.query.options import MeasureInputs, Names, Query, split_names
from sbou_dist.query.reference_tables import read_reference
from sbou_dist.query.selection import Where, parse_where
from sbou_dist.query.sources import CubeSource, open_view
from sbou_dist.query.splitting import split_like, split_view
from sbou_dist.query.view import CubeView, split_metric_name
from sbou_dist.report.captions import (
    describe_differences,
    describe_records,
    describe_unmatched,
    format_constants,
)
from sbou_dist.report.display_names import ORIGINAL_NAMES, DisplayNames, resolve_display_names
from sbou_dist.report.options import EntryOptions, Labelling, NameMap, TableLayout
from sbou_dist.report.tables.pivot import resolve_dimensions
from sbou_dist.report.tables.records import build_records
from sbou_dist.report.tables.rendering import RECORD_FORMATS, render_table, require_format


@dataclass(frozen=True)
class Contrast:
    """A view aligned with the values to subtract from it."""

    view: CubeView
    baselines: dict[str, Baseline]
    """One baseline for each metric that both sides have."""
    captions: list[str]
    baseline_value: BaselineValue | None = None

    def split_dimensions(self, names: Iterable[str]) -> Contrast:
        """Return the contrast with the scenario columns and options in `names` as dimensions."""
        view = split_view(self.view, names)
        baselines = {
            n: replace(b, source=split_like(b.source, view)) for n, b in self.baselines.items()
        }
        return replace(self, view=view, baselines=baselines)

    def get_baseline(self, metric: str) -> Baseline | None:
        return self.baselines.get(metric) or self.baselines.get(split_metric_name(metric)[0])

    def describe_baseline(self, names: DisplayNames = ORIGINAL_NAMES) -> list[str]:
        if (baseline := self.baseline_value) is None:
            return self.captions
        pair = names.format_pair(baseline.dimension, baseline.value)
        return [f"Differences are from {pair}, paired by replication."]


def _contrast_values(view: CubeView, baseline: Where) -> Contrast:
    alternatives = f", a second store, or {format_option('reference')}"
    value = resolve_baseline_value(view, baseline, alternatives)
    view, subtrahend = align_with_value(view, value)
    return Contrast(view, dict.fromkeys([*view.metrics, *view.arrays], subtrahend), [], value)


def _describe_dropped_values(view: CubeView, aligned: CubeView, other_name: str) -> list[str]:
    """Name the values of `view` that its alignment with `other_name` has removed."""
    return [
        f"Left out {name} = {format_coordinate_list(values)}, which {other_name} lacks."
        for name in view.dimensions
        if (values := [value for value in view.coords[name] if value not in aligned.coords[name]])
    ]


def _collect_parameters(view: CubeView) -> dict[str, list[Any]]:
    fixed_values = {name: [value] for name, value in view.fixed_values.items()}
    return fixed_values | {name: view.coords[name] for name in view.dimensions}


def _contrast_cubes(view: CubeView, other: CubeView, where: Where, baseline: Where) -> Contrast:
    conditions, overrides = parse_where(where), parse_baseline(other, baseline)
    other_where = {n: conditions[n] for n in conditions if n in (*other.coords, *other.auxiliary)}
    names = [n for n in conditions if n in (*view.coords, *view.auxiliary) or n not in other_where]
    view = view.select_where({name: conditions[name] for name in names})
    other = other.select_where(other_where | overrides)
    for name in other.varying_dimensions:
        # A parameter that is fixed in one store selects that value on the other store's axis.
        if name in view.fixed_values:
            other = other.select_where({name: view.fixed_values[name]})
    aligned, subtrahend = align_with_cube(view, other, overrides)
    omissions, view = _describe_dropped_values(view, aligned, other.name), aligned
    parameters, other_parameters = _collect_parameters(view), _collect_parameters(other)
    differing = {name: v for name, v in other_parameters.items() if v != parameters.get(name, v)}
    suffix = f" at {constants}" if (constants := format_constants(differing)) else ""
    pairing = "paired by replication" if subtrahend.is_paired else "as independent samples"
    baselines = {name: subtrahend for name in view.metrics if name in other.metrics}
    baselines |= {
        n: subtrahend
        for n, s in view.arrays.items()
        if n in other.arrays and s.shape == other.arrays[n].shape
    }
    caption = f"{view.name} minus {other.name}{suffix}, {pairing}."
    return Contrast(view, baselines, [caption, *omissions])


def build_contrast(
    cube: CubeSource,
    other: CubeSource | None,
    where: Where,
    baseline: Where,
    reference: str | Path | None,
) -> Contrast:
    if reference is not None and (other is not None or baseline):
        conflict = f"a second store or {format_option('baseline')}"
        raise InputError(f"{format_option('reference')} cannot be combined with {conflict}")
    view = open_view(cube)
    if other is not None:
        return _contrast_cubes(view, open_view(other), where, baseline)
    if reference is None:
        return _contrast_values(view.select_where(where), baseline)
    table = read_reference(reference, view)
    view, mismatches = table.select_settings(view.select_where(where))
    caption = f"{view.name} minus {table.name}, whose figures are taken as exact."
    aligned, baselines = align_with_table(view, table)
    omissions = _describe_dropped_values(view, aligned, table.name)
    return Contrast(aligned, baselines, [caption, *mismatches, *omissions])


def _resolve_common_measures(contrast: Contrast, query: Query) -> list[Measure]:
    if "relative_precision" in split_names(query.statistic):
        raise InputError(
            "relative_precision already compares with a baseline: "
            f"request it from {format_command('table')} with {format_option('baseline')}"
        )
    view, baselines = contrast.view, contrast.baselines
    if not (metrics := list(baselines)):
        raise InputError("the two sides of the comparison have no metric in common")
    if not split_names(query.metric):
        is_table = isinstance(baselines[metrics[0]].source, np.ndarray)
        query = replace(query, metric=metrics if is_table else metrics[:1])
    elif split_names(query.metric) == ["all"]:
        query = replace(query, metric=[m for m in metrics if m in view.metrics] or metrics)
    measures = resolve_measures(view, query)
    for measure in measures:
        if contrast.get_baseline(measure.metric) is None:
            raise make_unknown_name_error("a metric of both sides", measure.metric, metrics)
    return measures


def _summarize_contrast(
    contrast: Contrast, measures: list[Measure], by: list[str] | None
) -> list[Summary]:
    return [summarize_view(contrast.view, m, by, contrast.get_baseline(m.metric)) for m in measures]


def compare(
    cube: CubeSource,
    other: CubeSource | None = None,
    *,
    baseline: Where = None,
    reference: str | Path | None = None,
    metric: Names = None,
    where: Where = None,
    by: Names = None,
    statistic: Names = "mean",
    truth: float | str | None = None,
    se: str | None = None,
    lower: str | None = None,
    upper: str | None = None,
    df: float | str | None = None,
    null_value: float | str | None = None,
    level: float = MeasureInputs.level,
) -> pd.DataFrame:
    """Subtract a baseline, another cube or a reference table from the statistics of `cube`.

    With none of `other`, `baseline` and `reference`, the baseline is the first estimator.

    Parameters
    ----------
    cube, where, by, statistic
        As in `summarize`.
    other : str, path, xarray.Dataset or xarray.DataArray, optional
        A cube to subtract on the common cells. It is paired by replication if both record the same
        seed.
    baseline : mapping, str or sequence of str, optional
        One value of one dimension, such as ``{"T": 274}``, or an estimator's name, paired by
        replication. With `other`, it selects in `other`.
    reference : str or path, optional
        "table2" to "table6" of the SBOU paper, or a CSV file. Its values are treated as exact.
    metric : str or sequence of str, optional
        Metric names, or "all". The default is the first common metric, or every metric of
        `reference`.
    truth, se, lower, upper, df, null_value, level
        As in `summarize`.

    Returns
    -------
    pandas.DataFrame
        The dimensions, then `metric, estimate, baseline, difference, mcse, lower, upper, n,
        failed`. ``attrs["rms_difference"]`` has one number for each measure, and
        ``attrs["notes"]`` describes the baseline, omitted cells and any averaging.

    Raises
    ------
    InputError
        As in `summarize`, if `baseline` is ambiguous or combined with `reference`, or if the two
        sides have no cell or metric in common.
    """
    inputs = MeasureInputs(
        truth=truth, se=se, lower=lower, upper=upper, df=df, null_value=null_value, level=level
    )
    query = Query(metric, where, statistic, inputs)
    contrast = build_contrast(cube, other, where, baseline, reference)
    measures = _resolve_common_measures(contrast, query)
    contrast = contrast.split_dimensions(split_names(by))
    summaries = _summarize_contrast(contrast, measures, None if by is None else split_names(by))
    frame = build_records(summaries).to_frame()
    frame.attrs["notes"] = [
        *contrast.describe_baseline(),
        *describe_unmatched(summaries),
        *describe_records(summaries),
    ]
    frame.attrs["rms_difference"] = {s.measure.label: s.compute_rms() for s in summaries}
    return frame


def comparison_table(
    cube: CubeSource,
    other: CubeSource | None = None,
    *,
    baseline: Where = None,
    reference: str | Path | None = None,
    metric: Names = None,
    where: Where = None,
    rows: Names = None,
    columns: Names = None,
    panels: Names = None,
    format: str = "text",
    statistic: Names = "mean",
    decimals: int | None = None,
    across: int = TableLayout.across,
    standalone: bool = TableLayout.standalone,
    caption: str | None = None,
    label: str | None = None,
    display_names: NameMap = None,
    truth: float | str | None = None,
    se: str | None = None,
    lower: str | None = None,
    upper: str | None = None,
    df: float | str | None = None,
    null_value: float | str | None = None,
    level: float = MeasureInputs.level,
) -> str:
    """Format the differences of `compare` as a table.

    Parameters
    ----------
    cube, other, baseline, reference, metric, where, statistic
        As in `compare`.
    rows, columns, panels, format, decimals, across, standalone, caption, label, display_names
        As in `table`.
    truth, se, lower, upper, df, null_value, level
        As in `summarize`.

    Returns
    -------
    str
        The differences with their intervals, followed by the RMS difference. For CSV and JSON,
        the RMS difference is logged instead.

    Raises
    ------
    InputError
        As in `compare`, or if a layout option is invalid.
    """
    inputs = MeasureInputs(
        truth=truth, se=se, lower=lower, upper=upper, df=df, null_value=null_value, level=level
    )
    query = Query(metric, where, statistic, inputs)
    contrast = build_contrast(cube, other, where, baseline, reference)
    layout = TableLayout(
        rows=rows,
        columns=columns,
        panels=panels,
        decimals=decimals,
        across=across,
        standalone=standalone,
    )
    labelling = Labelling(caption=caption, label=label, display_names=display_names)
    return render_comparison(contrast, query, layout, format, labelling)


def render_comparison(
    contrast: Contrast, query: Query, layout: TableLayout, format: str, labelling: Labelling
) -> str:
    require_format(format)
    measures = _resolve_common_measures(contrast, query)
    contrast = contrast.split_dimensions(layout.list_names())
    dimensions = resolve_dimensions(layout, contrast.view)
    names = resolve_display_names(labelling.display_names, contrast.view, measures)
    names = ORIGINAL_NAMES if format in RECORD_FORMATS else names
    summaries = _summarize_contrast(contrast, measures, dimensions)
    footer = [*contrast.describe_baseline(names), *describe_unmatched(summaries, names)]
    footer += describe_differences(summaries, names)
    return render_table(summaries, layout, EntryOptions(), format, labelling, names, footer)
