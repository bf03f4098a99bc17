"""The charts of the qvpca report: the panels of its PNG figures, each on its own."""

import numpy as np
import pandas as pd

from sbou_dist.panel.curves.pipeline import CurveAnalysis
from sbou_dist.report.html import charts
from sbou_dist.report.html.charts import Chart, build_chart, build_trace, escape_markup
from sbou_dist.report.plots import curves

_MAX_TICK_LABELS = 16


def build_shares(analysis: CurveAnalysis) -> dict[str, Chart]:
    ranks = np.arange(1, analysis.decomposition.dimension + 1)
    traces = [
        build_trace(ranks, values, "lines+markers", name=name, marker=charts.get_group_marker(i))
        for i, (name, values) in enumerate(curves.list_cumulative_shares(analysis).items())
    ]
    axes = {
        "xaxis": charts.build_integer_axis(len(ranks)),
        "yaxis": {"tickformat": ".0%", "hoverformat": ".2%", "range": [0, 1.03]},
    }
    running = curves.compute_running_eigenvalues(analysis)
    lines = [build_trace(running.index, values, name=name) for name, values in running.items()]
    return {
        "Cumulative proportions": build_chart(
            traces, "number of factors or components", "", 380, showlegend=True, **axes
        ),
        "Quadratic variation over time": build_chart(
            lines, "", "eigenvalue of the variation so far", 380, showlegend=True
        ),
    }


def build_factors(analysis: CurveAnalysis) -> dict[str, Chart]:
    panels = {}
    for factor, title, colour in curves.list_panels(analysis):
        trace = charts.build_path_trace(analysis.factors.iloc[:, factor], colour)
        panels[title] = build_chart([trace], "", "", 180)
    return panels


def build_loadings(analysis: CurveAnalysis) -> dict[str, Chart]:
    maturities, panels = analysis.maturities, {}
    names = list(map(escape_markup, analysis.panel.columns))
    for factor, title, colour in curves.list_panels(analysis):
        loading, marker = analysis.decomposition.basis.loadings[factor], {"color": colour}
        if maturities is not None:
            order = np.argsort(maturities)
            mode = "lines+markers" if len(order) <= _MAX_TICK_LABELS else "lines"
            trace = build_trace(maturities[order], loading[order], mode, marker=marker)
            panels[title] = build_chart([trace], "maturity", "", 200)
            continue
        numbers = list(range(1, len(names) + 1))
        bars = {"type": "bar", "x": numbers, "y": charts.serialize_values(loading)}
        labels = [escape_markup(name[:14]) for name in analysis.panel.columns]
        ticks = {"tickvals": numbers, "ticktext": labels} if len(names) <= _MAX_TICK_LABELS else {}
        trace = bars | {"hovertext": names, "hoverinfo": "y+text", "marker": marker}
        panels[title] = build_chart([trace], "column", "", 240, xaxis=ticks)
    return panels


def build_dynamic_distance(distance: pd.Series) -> dict[str, Chart]:
    trace = build_trace(distance.index, distance, "lines+markers", cliponaxis=False)
    y_axis = {"range": [0, curves.compute_distance_limit(distance)]}
    chart = build_chart([trace], "curves left out at the end", "distance", yaxis=y_axis)
    return {"Distance between manifolds": chart}
