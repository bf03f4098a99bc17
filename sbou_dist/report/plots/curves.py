"""Figures of a quadratic-variation PCA."""

import math

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from sbou_dist.panel.curves.pipeline import CurveAnalysis
from sbou_dist.qvpca.dynamics import compute_running_components
from sbou_dist.report.plots.downsampling import downsample_indices
from sbou_dist.report.plots.style import (
    COLOURS,
    MARKERS,
    create_figure,
    set_time_ticks,
    use_plot_style,
)

_MAX_SUBPLOTS = 12
_MAX_BINS = 4000
_ROLE_COLOURS = {"volatile": COLOURS[0], "drift": COLOURS[1], "noise": COLOURS[7]}


def list_panels(analysis: CurveAnalysis) -> list[tuple[int, str, str]]:
    """Return the index, title and colour of each factor that gets a panel.

    If there are more than `_MAX_SUBPLOTS` factors, list the leading ones and the first few drifts.
    """
    result, all_factors = analysis.decomposition, range(analysis.decomposition.dimension)
    drifts = all_factors[result.drift_slice][: _MAX_SUBPLOTS // 3]
    shares = result.share if analysis.maturities is None else result.share_in_data
    panels = []
    for factor in sorted(list(dict.fromkeys([*drifts, *all_factors]))[:_MAX_SUBPLOTS]):
        name, role = analysis.factor_names[factor], result.roles[factor]
        title = f"{name}, {role}: {shares[factor]:.2%} of the data's QV"
        panels.append((factor, title, _ROLE_COLOURS[role]))
    return panels


def list_cumulative_shares(analysis: CurveAnalysis) -> dict[str, np.ndarray]:
    """Return the cumulative proportions, under labels that name the total and the components."""
    result = analysis.decomposition
    if analysis.maturities is None:
        shares = {"of the data's QV, in QV factors": result.cumulative_share}
    else:
        shares = {
            "of scaled QV, in QV factors": result.cumulative_share,
            "of scaled QV, in PCA factors": result.cumulative_share_by_variance,
            "of the data's QV, in QV factors": np.cumsum(result.share_in_data),
        }
    return shares | {"of the data's variance, in centred PCs": analysis.variance_explained}


def compute_running_eigenvalues(analysis: CurveAnalysis) -> pd.DataFrame:
    """Return the eigenvalues of the leading factors' realised variation up to each time."""
    result = analysis.decomposition
    leading_factors = analysis.factors.to_numpy()[:, np.argsort(-result.variation)[: len(COLOURS)]]
    components = compute_running_components(leading_factors, 300, result.step_mask)
    table = pd.DataFrame(components.eigenvalues, analysis.panel.index[components.rows])
    return table.rename(columns=lambda index: f"λ{index + 1}")


def compute_distance_limit(distance: pd.Series) -> float:
    """Return the top of the axis of `distance`, high enough not to magnify rounding error."""
    return max(1.08 * float(distance.max()), 0.001)


@use_plot_style()
def plot_factors(analysis: CurveAnalysis) -> Figure:
    figure, subplots = _create_subplots(analysis, max_columns=2, row_height=1.35)
    for factor, axes, colour in subplots:
        series = analysis.factors.iloc[:, factor]
        series = series.iloc[downsample_indices(series.to_numpy(), _MAX_BINS)]
        axes.plot(series.index.to_numpy(), series.to_numpy(), color=colour, linewidth=0.7)
        set_time_ticks(axes.xaxis, series.index)
    return figure


@use_plot_style()
def plot_loadings(analysis: CurveAnalysis) -> Figure:
    maturities, names = analysis.maturities, analysis.panel.columns
    figure, subplots = _create_subplots(analysis, max_columns=3, row_height=1.6)
    for factor, axes, colour in subplots:
        loading = analysis.decomposition.basis.loadings[factor]
        axes.axhline(0, color="0.8", linewidth=0.8)
        if maturities is not None:
            order = np.argsort(maturities)
            marker = "o" if len(order) <= 15 else ""
            axes.plot(maturities[order], loading[order], color=colour, marker=marker)
        elif len(names) <= 16:
            axes.bar(range(len(names)), loading, color=colour)
            axes.set_xticks(range(len(names)), [name[:14] for name in names], rotation=90)
        else:
            axes.vlines(np.arange(1, len(names) + 1), 0, loading, color=colour)
    figure.supxlabel("column" if maturities is None else "maturity", fontsize="medium")
    return figure


@use_plot_style()
def plot_shares(analysis: CurveAnalysis) -> Figure:
    """Plot the cumulative shares, and the eigenvalues of the running variation against time."""
    result, figure = analysis.decomposition, create_figure(8, 3.6)
    share_axes, time_axes = figure.subplots(1, 2)
    ranks = np.arange(1, result.dimension + 1)
    for index, (label, shares) in enumerate(list_cumulative_shares(analysis).items()):
        share_axes.plot(ranks, shares, marker=MARKERS[index], label=label)
    share_axes.legend(loc="lower left", bbox_to_anchor=(0, 1), title="QV: quadratic variation")
    share_axes.set(xlabel="factors or components", ylabel="cumulative proportion", ylim=(0, 1.04))
    share_axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    share_axes.yaxis.set_major_formatter(PercentFormatter(1))

    running = compute_running_eigenvalues(analysis)
    lines = time_axes.plot(running.index.to_numpy(), running.to_numpy())
    time_axes.legend(lines, running.columns, ncols=2)
    time_axes.set(ylabel="eigenvalue of the variation so far")
    set_time_ticks(time_axes.xaxis, running.index)
    return figure


@use_plot_style()
def plot_dynamic_distance(distance: pd.Series) -> Figure:
    figure = create_figure(6, 2.8)
    axes = figure.subplots()
    axes.plot(distance.index, distance.to_numpy(), marker="o", markersize=3, clip_on=False)
    axes.set(xlabel="curves left out at the end", ylabel="distance between manifolds")
    axes.set_ylim(0, compute_distance_limit(distance))
    return figure


def _create_subplots(
    analysis: CurveAnalysis, max_columns: int, row_height: float
) -> tuple[Figure, list[tuple[int, Axes, str]]]:
    """Return a figure, and the factor index, axes and colour of each subplot."""
    panels = list_panels(analysis)
    column_count = 2 if len(panels) == 4 else min(max_columns, len(panels))
    row_count = math.ceil(len(panels) / column_count)
    figure, subplots = create_figure(8, 0.8 + row_height * row_count), []
    figure.suptitle("QV: quadratic variation", x=0.99, ha="right", fontsize="small")
    for index, (factor, title, colour) in enumerate(panels):
        axes = figure.add_subplot(row_count, column_count, index + 1)
        axes.set_title(title, loc="left", fontsize="small")
        axes.tick_params(labelbottom=index + column_count >= len(panels))
        subplots.append((factor, axes, colour))
    return figure, subplots
