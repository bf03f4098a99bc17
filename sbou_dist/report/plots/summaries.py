"""Plots of a statistic over the grid: lines, heat maps and nested loops."""

import math
import textwrap
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import CenteredNorm, Normalize
from matplotlib.patheffects import withStroke

from sbou_dist.errors import InputError
from sbou_dist.messages import format_option
from sbou_dist.query.aggregation import Summary, summarize_view
from sbou_dist.query.measures import Measure
from sbou_dist.query.view import CubeView
from sbou_dist.report.captions import describe_figure, format_quantity
from sbou_dist.report.display_names import DisplayNames
from sbou_dist.report.plots.facets import (
    Drawing,
    FacetGrid,
    PlotContext,
    PlotMapping,
    format_labels,
    iter_curves,
)
from sbou_dist.report.plots.split_axes import (
    draw_reference,
    is_reference,
    is_scenario_label,
    list_confounded_columns,
)
from sbou_dist.report.plots.style import DIVERGING_COLORMAP, SEQUENTIAL_COLORMAP, set_plain_ticks
from sbou_dist.report.rounding import NumberFormat
lazy from sbou_dist.query.crossing import require_valid_target

_MAX_TICKS = 10


def _is_numeric(values: Sequence[Any]) -> bool:
    return all(type(value) in (int, float) and math.isfinite(value) for value in values)


def _make_no_dimension_error(role: str) -> InputError:
    option = format_option("kind", "distribution")
    return InputError(f"no unassigned dimension remains for the {role} axis; try {option}")


def _assign_axis(view: CubeView, mapping: PlotMapping, role: str) -> PlotMapping:
    """Ensure one dimension on axis `role`: by default, the numeric one with the widest range."""
    if len(names := getattr(mapping, role)) > 1:
        remedy = f"Assign the others to {format_option('rows')} or {format_option('columns')}"
        if role == "x":
            remedy = f"{format_option('kind', 'loop')} takes several"
        raise InputError(f"{format_option(role)} takes one dimension; got {len(names)}. {remedy}")
    if names:
        return mapping
    names = [name for name in view.dimensions if name not in mapping.dimensions]
    if not (candidates := mapping.list_unassigned(view) or names):
        raise _make_no_dimension_error(role)

    def score_dimension(name: str) -> tuple[bool, int, float]:
        values = view.coords[name]
        is_numeric = _is_numeric(values) and not is_scenario_label(view, name)
        tiebreaker = np.ptp(values) if is_numeric else name != "estimator"
        return is_numeric, min(len(values), 3), tiebreaker

    return mapping.assign_dimensions(role, [max(candidates, key=score_dimension)])


def _compute_summary(
    view: CubeView, measure: Measure, mapping: PlotMapping, names: DisplayNames
) -> tuple[Summary, list[str]]:
    """Return the summary over the dimensions of `mapping`, and its caption."""
    summary = summarize_view(view, measure, mapping.dimensions)
    caption = describe_figure(summary, mapping.dimensions, names)
    if not np.isfinite(summary.estimate).any():
        raise InputError(f"nothing to plot: no estimate is finite. {' '.join(caption)}")
    return summary, caption


def _slice_values(
    summary: Summary, values: np.ndarray, position: dict[str, int], names: Sequence[str]
) -> np.ndarray:
    """Return `values` at `position` in display units, with one axis for each of `names`."""
    index = [slice(None) if name in names else position.get(name, 0) for name in summary.coords]
    order = [name for name in summary.coords if name in names]
    subset = np.transpose(np.asarray(values)[tuple(index)], [order.index(name) for name in names])
    return np.where(np.isfinite(subset), subset * summary.display_scale, np.nan)


def _set_ticks(
    axis: Any, locations: Sequence[float], values: Sequence[Any], labels: list[str]
) -> None:
    step = math.ceil(len(values) / _MAX_TICKS) if _is_numeric(values) else 1
    labels = labels[::step]
    may_overlap = axis.axis_name == "x" and len(labels) * max(map(len, labels)) > 26
    rotation = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"} if may_overlap else {}
    axis.set_ticks(locations[::step], labels, parse_math=False, **rotation)


def _configure_x_axis(axes: Axes, values: Sequence[Any], labels: list[str]) -> np.ndarray:
    """Return the x coordinates of `values`, on a log scale if that spaces them more evenly."""
    if not _is_numeric(values):
        _set_ticks(axes.xaxis, range(len(values)), values, labels)
        axes.set_xlim(-0.5, len(values) - 0.5)
        return np.arange(len(values), dtype=float)
    x = np.array(values, dtype=float)
    scaled_x = np.sort(x)
    if len(values) > 2 and x.min() > 0 and x.max() >= 8 * x.min():
        log_x = np.log(scaled_x)
        if np.diff(log_x).max() / np.ptp(log_x) < np.diff(scaled_x).max() / np.ptp(scaled_x):
            scaled_x = log_x
            axes.set_xscale("log")
            set_plain_ticks(axes.xaxis)
    if len(values) == 1 or np.diff(scaled_x).min() >= np.ptp(scaled_x) / _MAX_TICKS:
        _set_ticks(axes.xaxis, x.tolist(), values, labels)
    return x


def _get_target(summary: Summary) -> float | None:
    """Return the statistic's nominal value in display units, if it has one."""
    return {"zero": 0, "level": 100 * summary.measure.inputs.level}.get(str(summary.best))


def _draw_target_line(axes: Axes, summary: Summary) -> None:
    if (target := _get_target(summary)) is not None:
        axes.axhline(target, color="0.6", linewidth=0.8, zorder=0)


def _draw_curve(
    axes: Axes, x: np.ndarray, arrays: Sequence[np.ndarray], style: dict, is_connected: bool
) -> tuple[Any, set[str]]:
    """Draw the estimates and bounds in `arrays`. Return the line and the kinds of interval."""
    y, lower, upper = arrays
    has_interval = ~np.isnan(upper - lower)
    padded = np.pad(has_interval, 1)
    # A band has no width at a point without a neighbour, so that point gets a bar.
    is_in_band = has_interval & (padded[:-2] | padded[2:]) & is_connected
    is_bar = has_interval & ~is_in_band
    (line,) = axes.plot(x, y, **(style if is_connected else style | {"linestyle": "none"}))
    if is_in_band.any():
        axes.fill_between(x, lower, upper, color=style["color"], alpha=0.2, lw=0)
    if is_bar.any():
        axes.vlines(x[is_bar], lower[is_bar], upper[is_bar], color=style["color"])
    return line, {kind for kind, mask in (("bands", is_in_band), ("bars", is_bar)) if mask.any()}


def plot_lines(
    view: CubeView, measure: Measure, mapping: PlotMapping, context: PlotContext
) -> Drawing:
    mapping.validate_roles(view, "lines", unsupported=["y"])
    is_automatic = not mapping.dimensions
    mapping = _assign_axis(view, mapping, "x").assign_estimator(view, "hue")
    mapping = mapping.assign_panels(view) if is_automatic else mapping
    facets = FacetGrid(view, mapping, context)
    curves = list(iter_curves(view, mapping.hue, context.names))
    summary, caption = _compute_summary(view, measure, mapping, context.names)
    (x_name,), confounded = mapping.x, list_confounded_columns(view, mapping)
    values, arrays = view.coords[x_name], (summary.estimate, *summary.compute_interval())
    is_numeric = _is_numeric(values)
    is_connected = is_numeric and len(values) > 1
    is_connected &= not confounded and not is_scenario_label(view, x_name)
    labels = format_labels(view, x_name, context.names)
    handles, interval_kinds = {}, set()
    for axes, panel in facets:
        x = _configure_x_axis(axes, values, labels)
        for index, (curve, style) in enumerate(curves):
            order, position = np.argsort(x), panel | curve
            if view.find_split(x_name):  # Each curve has its own values of a column or an option.
                order = order[
                    _slice_values(summary, summary.cell_count, position, mapping.x)[order] > 0
                ]
            slices = [_slice_values(summary, a, position, mapping.x)[order] for a in arrays]
            if np.isnan(slices[0]).all():
                continue
            if is_reference(view, x_name, position):
                handles[index], kinds = draw_reference(axes, slices, style)
            else:
                offset = 0 if is_numeric else 0.5 * ((index + 0.5) / len(curves) - 0.5)
                handles[index], kinds = _draw_curve(
                    axes, x[order] + offset, slices, style, is_connected
                )
            interval_kinds |= kinds
        _draw_target_line(axes, summary)
    if confounded:
        listing = ", ".join(map(context.names.format_name, confounded))
        caption.append(f"Each point is one scenario, and they also differ in {listing}.")
    if noun := " and ".join(sorted(interval_kinds)).capitalize():
        caption.insert(0, f"{noun} are {100 * measure.inputs.level:g}% Monte Carlo intervals.")
    axis_labels = context.names.format_name(mapping.x[0]), format_quantity(summary, context.names)
    return facets.label_figure(*axis_labels, caption, [handles[index] for index in sorted(handles)])


def _draw_contours(facets: FacetGrid, grids: list[np.ndarray], value: float) -> str:
    """Draw the contour at `value` in each panel that crosses it, and return a note."""
    if min(grids[0].shape) < 2:
        raise InputError(f"{format_option('contour')} requires at least 2 values on each axis")
    count = 0
    for axes, grid in zip(facets.axes, grids, strict=True):
        if (grid < value).any() and (grid >= value).any():
            lines = axes.contour(grid, [value], colors="k", linewidths=1.2, linestyles="solid")
            lines.set_path_effects([withStroke(linewidth=3, foreground="w")])
            count += 1
    if not count:
        return f"No contour is drawn, because the estimates do not cross {value:g}."
    suffix = "; panels without one do not cross that value" if count < len(grids) else ""
    return f"The line is the contour at {value:g}, interpolated between cells{suffix}."


def plot_heatmap(
    view: CubeView, measure: Measure, mapping: PlotMapping, context: PlotContext
) -> Drawing:
    mapping.validate_roles(view, "heatmap", unsupported=["hue"])
    is_automatic = not mapping.dimensions
    mapping = _assign_axis(view, _assign_axis(view, mapping, "x"), "y")
    mapping = mapping.assign_estimator(view, "columns")
    mapping = mapping.assign_panels(view) if is_automatic else mapping
    facets = FacetGrid(view, mapping, context)
    summary, caption = _compute_summary(view, measure, mapping, context.names)
    (x_name,), (y_name,) = mapping.x, mapping.y
    grids = [_slice_values(summary, summary.estimate, p, [y_name, x_name]) for _, p in facets]
    centre = _get_target(summary)
    norm = Normalize() if centre is None else CenteredNorm(centre)
    norm.autoscale(np.ma.masked_invalid(grids))
    colormap = SEQUENTIAL_COLORMAP if centre is None else DIVERGING_COLORMAP
    number_format = NumberFormat.from_summary(summary)
    format_cell = replace(number_format, scale=1.0).format_value  # the grids are already scaled
    for axes, grid in zip(facets.axes, grids, strict=True):
        image = axes.imshow(grid, cmap=colormap, norm=norm, origin="lower", aspect="auto")
        for axis, name in ((axes.xaxis, x_name), (axes.yaxis, y_name)):
            labels = format_labels(view, name, context.names)
            _set_ticks(axis, range(view.sizes[name]), view.coords[name], labels)
        texts = {index: format_cell(v) for index, v in np.ndenumerate(grid) if not np.isnan(v)}
        if len(grid) <= 12 and grid.shape[1] * max(map(len, texts.values()), default=0) <= 32:
            for (i, j), text in texts.items():
                is_light = np.dot(image.to_rgba(grid[i, j])[:3], [0.3, 0.6, 0.1]) > 0.5
                axes.text(j, i, text, ha="center", va="center", size=7, c="k" if is_light else "w")
    quantity = textwrap.fill(format_quantity(summary, context.names), 50)
    colorbar = facets.axes[0].figure.colorbar(image, ax=facets.axes, label=quantity, aspect=30)
    if context.contour is not None:
        require_valid_target(summary, context.contour, "contour")
        value = context.contour * summary.display_scale
        caption.insert(0, _draw_contours(facets, grids, value))
        colorbar.ax.hlines(value, 0, 1, color="k", linewidth=1.2)
    if np.isfinite(summary.mcse).any():
        max_error = number_format.format_value(np.nanmax(summary.mcse))
        caption.insert(0, f"The largest Monte Carlo standard error is {max_error}.")
    return facets.label_figure(
        context.names.format_name(x_name), context.names.format_name(y_name), caption
    )


def plot_nested_loop(
    view: CubeView, measure: Measure, mapping: PlotMapping, context: PlotContext
) -> Drawing:
    """Plot all scenarios along one axis in lexicographic order (Rücker and Schwarzer, 2014)."""
    mapping.validate_roles(view, "loop", unsupported=["y", "rows", "columns"])
    if not mapping.hue and (mapping.x or len(mapping.list_unassigned(view)) > 1):
        mapping = mapping.assign_estimator(view, "hue")
    mapping = replace(mapping, x=mapping.x or mapping.list_unassigned(view))
    if not mapping.x:
        raise _make_no_dimension_error("x")
    curves = list(iter_curves(view, mapping.hue, context.names))
    summary, caption = _compute_summary(view, measure, mapping, context.names)
    sizes = [view.sizes[name] for name in mapping.x]
    edges = np.arange(math.prod(sizes) + 1)
    facets = FacetGrid(view, mapping, context, panel_size=(8.5, 3.4 + 0.4 * len(sizes)))
    (axes,) = facets.axes
    handles = []
    for curve, style in curves:
        heights = _slice_values(summary, summary.estimate, curve, mapping.x).ravel()
        del style["marker"]
        if not np.isnan(heights).all():
            handles.append(axes.stairs(heights, edges, baseline=None, linewidth=1.1, **style))
    _draw_target_line(axes, summary)

    # Each dimension's step function is drawn below the results, where the y axis has no ticks.
    y_min, y_max = axes.get_ylim()
    ticks = [tick for tick in axes.get_yticks() if y_min <= tick <= y_max]
    spacing = (y_max - y_min) * 0.13
    for depth, (name, indices) in enumerate(zip(mapping.x, np.indices(sizes), strict=True)):
        y = y_min - spacing * (depth + 1)
        heights = y + 0.45 * spacing * indices.ravel() / max(sizes[depth] - 1, 1)
        axes.stairs(heights, edges, baseline=None, color="0.35", linewidth=0.7)
        labels = format_labels(view, name, context.names)
        text = f"{context.names.format_name(name)}: {', '.join(labels)}"
        axes.text(0.003 * edges[-1], y + 0.55 * spacing, text[:150], size=7, in_layout=False)
    axes.set(yticks=ticks, ylim=(y - 0.2 * spacing, y_max), xlim=(0, edges[-1]), xticks=[])
    x_label = f"{' × '.join(map(str, sizes))} scenarios"
    return facets.label_figure(x_label, format_quantity(summary, context.names), caption, handles)
