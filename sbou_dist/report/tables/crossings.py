"""Crossings as records and as a table."""

import math

import numpy as np

from sbou_dist.cube.labels import format_coordinate
from sbou_dist.query.crossing import Crossing, CrossingSet
from sbou_dist.report import captions
from sbou_dist.report.display_names import ORIGINAL_NAMES, DisplayNames
from sbou_dist.report.tables.model import Entry, Key, Panel, Table
from sbou_dist.report.tables.records import Records, build_header

_COLUMNS = [
    "metric",
    "statistic",
    "target",
    "crossing",
    "lower",
    "upper",
    "outcome",
    "direction",
    "scale",
    "n",
]


def build_crossing_records(result: CrossingSet) -> Records:
    measure = result.summary.measure
    labels = measure.metric, measure.statistic.name, result.target
    rows = [
        (
            *c.cell.values(),
            *labels,
            c.estimate,
            c.lower,
            c.upper,
            c.outcome,
            c.direction,
            c.scale,
            c.n,
        )
        for c in result.crossings
    ]
    return Records(build_header(result.crossings[0].cell, _COLUMNS), rows)


def describe_crossings(result: CrossingSet, names: DisplayNames = ORIGINAL_NAMES) -> list[str]:
    summary, axis = result.summary, names.format_name(result.axis)
    level = f"{100 * summary.measure.inputs.level:g}%"
    sentences = [f"{level} Monte Carlo intervals, which exclude the error of interpolation."]
    if scales := sorted({c.scale for c in result.crossings if c.outcome == "crossed"}):
        quantity = "The probit of the rate" if result.is_probit else "The statistic"
        sentences.append(
            f"{quantity} is interpolated on the {' or '.join(scales)} scale of {axis}."
        )
        if len(summary.coords[result.axis]) == 2:
            sentences.append("Two points show no curvature, so that error may be large.")
    if count := sum(crossing.is_reversed for crossing in result.crossings):
        sentences.append(f"Curves that leave the target again after first reaching it: {count}.")
    if count := int(np.sum((summary.cell_count > 0) & ~np.isfinite(summary.estimate))):
        sentences.append(f"Points that are skipped because they have no estimate: {count}.")
    return [
        *sentences,
        *captions.describe_inputs([summary], names),
        captions.describe_counts([summary]),
        *captions.describe_averaging([summary], names),
    ]


def _format_crossing(crossing: Crossing) -> tuple[str, str]:
    """Return the estimate or the outcome, and the interval unless it adds nothing."""
    if crossing.outcome == "too_few_results":
        return "fewer than 2 points", ""
    start, stop = map(format_coordinate, crossing.axis_range)
    # Show two significant digits of the interval's width, or else three of the value.
    width = crossing.upper - crossing.lower
    values = [abs(v) for v in (crossing.estimate, *crossing.axis_range) if abs(v) > 0]
    step = max(width, values[0] / 1e4) if 0 < width < math.inf else values[0] / 10
    decimals = max(0, 1 - math.floor(math.log10(step)))

    def format_bound(value: float) -> str:
        outside = {-math.inf: f"≤ {start}", math.inf: f"> {stop}"}
        return outside.get(value, f"{value:z.{decimals}f}")

    interval = f"{format_bound(crossing.lower)} to {format_bound(crossing.upper)}"
    if crossing.outcome == "never_reached":
        return f"not reached by {stop}", interval if crossing.lower < crossing.axis_range[1] else ""
    if crossing.outcome == "reached_at_start":
        is_uncertain = crossing.upper > crossing.axis_range[0]
        return f"already reached at {start}", interval if is_uncertain else ""
    return format_bound(crossing.estimate), "" if math.isnan(crossing.lower) else interval


def build_crossing_table(result: CrossingSet, names: DisplayNames) -> Table:
    summary, axis = result.summary, names.format_name(result.axis)
    varying = [name for name in result.crossings[0].cell if len(summary.coords[name]) > 1]
    rows = [tuple(names.format_value(n, c.cell[n]) for n in varying) for c in result.crossings]
    panel = Panel("", rows, [list(map(Entry, _format_crossing(c))) for c in result.crossings])
    columns: list[Key] = [(axis,), ("interval",)]
    quantity = captions.format_quantity(summary, names)
    title = f"{axis} at which {quantity} reaches {result.target * summary.display_scale:g}"
    if constants := captions.format_constants(summary.coords, names=names):
        title += f", at {constants}"
    row_names, notes = list(map(names.format_name, varying)), describe_crossings(result, names)
    return Table(title, row_names, ["statistic"], columns, [panel], notes)
