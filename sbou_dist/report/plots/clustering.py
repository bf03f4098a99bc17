"""Figures of a panel's groups and drift."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from sbou_dist.panel.clustering.drift.fit import DriftFit
from sbou_dist.panel.clustering.grouping import NO_GROUP
from sbou_dist.report.plots.style import (
    COLOURS,
    DIVERGING_COLORMAP,
    MARKERS,
    create_figure,
    use_plot_style,
)

_MAX_TICK_LABELS = 70


def _truncate_name(name: str) -> str:
    return name if len(name) <= 24 else name[:23] + "…"


def compute_network(fit: DriftFit) -> np.ndarray:
    """Return the off-diagonal drift of the scaled series."""
    network = fit.drift.to_numpy() / fit.data.scales[:, None] * fit.data.scales
    np.fill_diagonal(network, 0)
    return network


@use_plot_style()
def plot_drift(fit: DriftFit, labels: pd.Series | None = None) -> Figure:
    """Plot the drift as a heat map, sorted by `labels` or else by the fitted groups."""
    codes, groups = pd.factorize((fit.labels if labels is None else labels)[fit.names], sort=True)
    order = np.argsort(codes, kind="stable")
    network = compute_network(fit)[np.ix_(order, order)]
    limit = np.quantile(np.abs(network), 0.99)
    figure = create_figure(7.4, 6.6)
    axes = figure.subplots()
    image = axes.imshow(
        network, cmap=DIVERGING_COLORMAP, vmin=-limit, vmax=limit, interpolation="nearest"
    )
    figure.colorbar(image, shrink=0.7, extend="both", label=f"drift per {fit.data.time_axis.unit}")
    for boundary in np.flatnonzero(np.diff(codes[order])) + 0.5:
        axes.axhline(boundary, color="black", linewidth=0.7)
        axes.axvline(boundary, color="black", linewidth=0.7)
    if len(order) <= _MAX_TICK_LABELS:
        names = [_truncate_name(name) for name in fit.names[order]]
        font_size = min(8, 340 / len(order))
        axes.set_xticks(range(len(order)), names, rotation=90, fontsize=font_size)
        axes.set_yticks(range(len(order)), names, fontsize=font_size)
    else:
        centres = [np.flatnonzero(codes[order] == code).mean() for code in range(len(groups))]
        axes.set_xticks(centres, list(map(str, groups)))
        axes.set_yticks(centres, list(map(str, groups)))
    axes.tick_params(length=0)
    axes.spines[:].set_visible(True)
    axes.set(xlabel="source", ylabel="target")
    return figure


def compute_map_aspect(points: pd.DataFrame) -> float:
    """Return the length of a unit of y relative to one of x, which is 1 unless they are degrees."""
    if "latitude" not in points or points.empty:
        return 1.0
    return 1 / max(float(np.cos(np.radians(points["latitude"].mean()))), 0.1)


def draw_map(axes: Axes, labels: pd.Series, coordinates: pd.DataFrame, legend: bool = True) -> None:
    points = coordinates.reindex(labels.index).dropna()
    labels = labels[points.index].dropna()
    labels = labels[labels != NO_GROUP]
    groups, handles = sorted(labels.unique()), []
    for i, group in enumerate(groups):
        x, y = points.loc[labels.index[labels == group]].to_numpy().T
        colour, marker = COLOURS[i % len(COLOURS)], MARKERS[i % len(MARKERS)]
        handles += axes.plot(x, y, color=colour, marker=marker, ls="", markersize=5, alpha=0.8)
    if legend and len(groups) <= 15:
        names = [_truncate_name(str(group)) for group in groups]
        column_count = max(1, 36 // (6 + max(map(len, names), default=0)))
        axes.legend(
            handles,
            names,
            loc="upper center",
            bbox_to_anchor=(0.5, -0.16),
            ncols=column_count,
            columnspacing=0.6,
            fontsize="small",
        )
    axes.set_aspect(compute_map_aspect(points), adjustable="datalim")


@use_plot_style()
def plot_maps(partitions: dict[str, pd.Series], coordinates: pd.DataFrame) -> Figure:
    figure = create_figure(max(5, 3.2 * len(partitions)), 4.2)
    panels = figure.subplots(1, len(partitions), squeeze=False)[0]
    for axes, (title, labels) in zip(panels, partitions.items(), strict=True):
        draw_map(axes, labels, coordinates)
        axes.set(title=title, xlabel=coordinates.columns[0])
    panels[0].set_ylabel(coordinates.columns[1])
    return figure
