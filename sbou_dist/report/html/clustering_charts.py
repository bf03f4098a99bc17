"""The charts of the fit report."""

from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from sbou_dist.panel.clustering.diagnostics import compute_autocorrelation, estimate_decay_rates
from sbou_dist.panel.clustering.grouping import NO_GROUP
from sbou_dist.panel.clustering.pipeline import GroupFit
from sbou_dist.report.html import charts
from sbou_dist.report.html.charts import Chart, build_chart, build_trace, escape_markup
from sbou_dist.report.plots.clustering import compute_map_aspect
from sbou_dist.report.plots.style import COLOURS

_MAX_LEGEND_ENTRIES = 15
_MAX_PRINTED_NAMES = 60
_MAX_DRAWN_STEPS = 10
# The size of a character on a map, as a proportion of the points' extent.
_CHARACTER_SIZE = np.array([0.032, 0.06])
_NAME_OFFSETS = {"middle": 0, "top": 1, "bottom": -1}


def _position_labels(points: pd.DataFrame, aspect: float) -> dict[str, str]:
    """Return the text position of each name that fits beside its point without covering others."""
    positions = points.to_numpy(float) * [1, aspect]
    positions = (positions - positions.min(axis=0)) / (np.ptp(positions, axis=0).max() or 1)
    centres, sizes = positions, np.broadcast_to(_CHARACTER_SIZE / 2, positions.shape)
    placements: dict[str, str] = {}
    for name, position in zip(points.index, positions, strict=True):
        size = _CHARACTER_SIZE * [len(str(name)), 1]
        for (row, dy), (side, dx) in product(_NAME_OFFSETS.items(), (("right", 1), ("left", -1))):
            centre = position + np.array([dx, dy]) * (size + _CHARACTER_SIZE * [1, 0.3]) / 2
            is_inside = size[0] / 2 <= centre[0] <= 1 - size[0] / 2
            if is_inside and (np.abs(centres - centre) >= (sizes + size) / 2).any(axis=1).all():
                placements[name] = f"{row} {side}"
                centres, sizes = np.vstack([centres, centre]), np.vstack([sizes, size])
                break
        if len(placements) == _MAX_PRINTED_NAMES:
            break
    return placements


def build_map(labels: pd.Series, coordinates: pd.DataFrame, descriptions: pd.Series) -> Chart:
    labels = labels[labels.notna() & (labels != NO_GROUP)]
    points = coordinates.reindex(labels.index).dropna()
    if points.empty:
        return build_chart([], *coordinates.columns)
    aspect, traces = compute_map_aspect(points), []
    placements = _position_labels(points, aspect)
    for index, (group, members) in enumerate(points.groupby(labels[points.index])):
        x, y = members.to_numpy().T
        attributes: dict[str, Any] = {
            "name": escape_markup(group),
            "marker": charts.get_group_marker(index) | {"size": 9 if len(points) < 200 else 6},
            "text": [escape_markup(name) if name in placements else "" for name in members.index],
            "textposition": [placements.get(name, "top right") for name in members.index],
            "textfont": {"size": 11},
            "hovertext": descriptions[members.index].tolist(),
        }
        traces.append(build_trace(x, y, "markers+text", hoverinfo="text", **attributes))
    x_title, y_title = coordinates.columns
    layout = {"xaxis": {"zeroline": False}, "showlegend": len(traces) <= _MAX_LEGEND_ENTRIES}
    y_axis = {"scaleanchor": "x", "scaleratio": aspect, "zeroline": False}
    return build_chart(traces, x_title, y_title, 420, yaxis=y_axis, **layout)


def highlight_markers(is_highlighted: Any) -> dict[str, Any]:
    return {"color": [COLOURS[int(flag)] for flag in is_highlighted], "size": 8}


def build_median_series(fit: GroupFit) -> dict[str, Chart]:
    """Draw the series with the median decay rate, and its autocorrelation."""
    panel, time_axis = fit.panel, fit.panel.time_axis
    rates = estimate_decay_rates(panel.values.to_numpy(), time_axis)
    median_index = np.argsort(rates)[len(rates) // 2]
    series = panel.values.iloc[:, median_index]
    is_gap = np.append(np.diff(time_axis.times) > _MAX_DRAWN_STEPS * time_axis.step, False)
    path = charts.build_path_trace(series.mask(is_gap), COLOURS[0])
    label = "" if isinstance(series.index, pd.DatetimeIndex) else str(series.index.name or "")
    decay_per_step = max(rates[median_index] * time_axis.step, 1e-9)
    max_lag = int(np.clip(4 / decay_per_step, 10, len(series) // 4))
    correlations = compute_autocorrelation(panel, str(series.name), max_lag)
    lags = np.flatnonzero(~np.isnan(correlations))
    decay = build_trace(lags * time_axis.step, correlations[lags])
    return {
        f"{series.name}, cleaned": build_chart([path], label, ""),
        "Its autocorrelation": build_chart([decay], f"lag ({time_axis.unit}s)", ""),
    }
