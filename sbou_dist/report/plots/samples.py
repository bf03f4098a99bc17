"""Plots of individual replications: distributions and zip plots."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from sbou_dist.errors import InputError
from sbou_dist.query.aggregation import summarize_view
from sbou_dist.query.measures import Measure, load_sample
from sbou_dist.query.statistics import STATISTICS, Sample
from sbou_dist.query.view import CubeView
from sbou_dist.report.captions import describe_figure
from sbou_dist.report.plots.facets import (
    Drawing,
    FacetGrid,
    PlotContext,
    PlotMapping,
    Position,
    iter_curves,
)
from sbou_dist.report.plots.style import COLOURS

_BIN_COUNT = 40
_MAX_INTERVALS = 1000


def _iter_samples(view: CubeView, measure: Measure, position: Position) -> Iterator[Sample]:
    for name, index in position.items():
        view = view.select_indices(name, [index])
    return (load_sample(view, measure, block)[0] for block in view.iter_blocks())


def _compute_bin_edges(view: CubeView, measure: Measure) -> np.ndarray:
    """Return equal-width bins. On a lattice, such as counts, all span equally many points."""
    lower, upper, points = np.inf, -np.inf, np.empty(0)
    for sample in _iter_samples(view, measure, {}):
        finite_values = sample.values[np.isfinite(sample.values)]
        lower, upper = finite_values.min(initial=lower), finite_values.max(initial=upper)
        if points.size <= 10 * _BIN_COUNT:
            points = np.union1d(points, finite_values.round(12))
    if lower > upper:
        raise InputError(f"nothing to plot: {measure.metric} has no result in the selection")
    if points.size == 1:
        return lower + np.array([-0.5, 0.5]) * (abs(lower) / 10 or 1)
    step = np.diff(points).min()
    offsets = (points - lower) / step
    if offsets[-1] > 10 * _BIN_COUNT or not np.allclose(offsets, offsets.round(), atol=1e-3):
        return np.linspace(lower, upper, _BIN_COUNT + 1)
    width = step * np.ceil(offsets[-1].round() / _BIN_COUNT)
    return lower - step / 2 + width * np.arange(np.ceil((upper - lower + step / 2) / width) + 1)


def _compute_histogram(samples: Iterator[Sample], edges: np.ndarray) -> np.ndarray:
    """Return the proportion of results in each bin, averaged with equal weight over cells."""
    total, cell_count = np.zeros(edges.size - 1), 0
    for sample in samples:
        weights = np.broadcast_to(1 / np.maximum(sample.n, 1), sample.values.shape)
        is_finite = np.isfinite(sample.values)
        total += np.histogram(sample.values[is_finite], edges, weights=weights[is_finite])[0]
        cell_count += int(np.count_nonzero(sample.n))
    return total / (cell_count or np.nan)


def plot_distribution(
    view: CubeView, measure: Measure, mapping: PlotMapping, context: PlotContext
) -> Drawing:
    mapping.validate_roles(view, "distribution", unsupported=["x", "y"])
    is_automatic = not mapping.dimensions
    mapping = mapping.assign_estimator(view, "hue")
    mapping = mapping.assign_panels(view) if is_automatic else mapping
    facets = FacetGrid(view, mapping, context)
    curves = list(iter_curves(view, mapping.hue, context.names))
    measure = replace(measure, statistic=STATISTICS["mean"], baseline=None)
    summary = summarize_view(view, measure, mapping.dimensions)
    edges = _compute_bin_edges(view, measure)
    scaled_edges = edges * summary.display_scale
    handles = {}
    for axes, panel in facets:
        for index, (curve, style) in enumerate(curves):
            position = panel | curve
            if not summary.n[tuple(position.get(name, 0) for name in summary.coords)]:
                continue
            heights = 100 * _compute_histogram(_iter_samples(view, measure, position), edges)
            line_style = {name: value for name, value in style.items() if name != "marker"}
            handles[index] = axes.stairs(heights, scaled_edges, linewidth=1.2, **line_style)
            axes.stairs(heights, scaled_edges, fill=True, color=style["color"], alpha=0.15)
    x_label = context.names.format_name(measure.metric) + (" (%)" if summary.is_proportion else "")
    caption = describe_figure(summary, mapping.dimensions, context.names)
    return facets.label_figure(
        x_label, "replications (%)", caption, [handles[index] for index in sorted(handles)]
    )


def _draw_intervals(axes: Axes, sample: Sample) -> None:
    is_covered = sample.compute_coverage_mask()[sample.valid_mask]
    arrays = (sample.values, *sample.compute_interval())
    error, lower, upper = ((values - sample.truth)[sample.valid_mask] for values in arrays)
    # The distance to the truth relative to that to the bound: |z| over its critical value.
    with np.errstate(all="ignore"):
        distance = np.abs(error / np.where(error > 0, error - lower, upper - error))
    order = np.lexsort((distance, ~is_covered))
    ranks = np.unique(np.linspace(0, order.size - 1, _MAX_INTERVALS).round().astype(int))
    indices = order[ranks]
    colours = np.where(is_covered[indices], COLOURS[5], COLOURS[1]).tolist()
    centiles = 100 * (ranks + 0.5) / order.size
    axes.hlines(centiles, lower[indices], upper[indices], colors=colours, linewidth=0.6)
    rate = is_covered.mean()
    text = f"{100 * rate:.1f}% ({100 * np.sqrt(rate * (1 - rate) / is_covered.size):.1f})"
    axes.text(0.98, 0.02, text, transform=axes.transAxes, ha="right", va="bottom", size=7)


def plot_zip(
    view: CubeView, measure: Measure, mapping: PlotMapping, context: PlotContext
) -> Drawing:
    """Plot each replication's interval, ranked by |z| (Morris et al., 2019)."""
    mapping.validate_roles(view, "zip", unsupported=["x", "y", "hue"])
    measure = replace(measure, statistic=STATISTICS["coverage"], baseline=None)
    summary = summarize_view(view, measure)
    if not summary.n.any():
        raise InputError(f"nothing to plot: {measure.metric} has no result in the selection")
    mapping = mapping.assign_estimator(view, "columns")
    role = "rows" if mapping.columns else "columns"
    mapping = mapping.assign_dimensions(role, mapping.list_unassigned(view))
    facets = FacetGrid(view, mapping, context)
    for axes, panel in facets:
        (sample,) = _iter_samples(view, measure, panel)
        if sample.valid_mask.any():
            _draw_intervals(axes, sample)
        axes.axvline(0, color="k", linewidth=0.6)
        axes.axhline(100 * measure.inputs.level, color="k", linewidth=0.6, linestyle="--")
    handles = [
        Line2D([], [], color=COLOURS[5], label="covers the truth"),
        Line2D([], [], color=COLOURS[1], label="misses it"),
    ]
    caption = [
        "The dashed line is the nominal level. Each panel gives its coverage and standard error.",
        *describe_figure(summary, mapping.dimensions, context.names),
    ]
    x_label = f"{context.names.format_name(measure.metric)} − truth"
    return facets.label_figure(x_label, "centile of |z|", caption, handles)
