"""The charts of the fit report that show the innovations."""

import math

import numpy as np

from sbou_dist.inference.innovations.correlation import compute_pairwise_correlation
from sbou_dist.panel.clustering.innovations import InnovationFit
from sbou_dist.report.html import charts
from sbou_dist.report.html.charts import Chart, build_chart, build_trace, escape_markup
from sbou_dist.report.html.clustering_charts import highlight_markers

_MAX_MAP_SERIES = 150


def build_spectrum(fit: InnovationFit) -> Chart:
    eigenvalues, edge = fit.test.eigenvalues, fit.test.noise_edge
    ranks = np.arange(len(eigenvalues)) + 1
    marker = highlight_markers(fit.has_evidence & (ranks <= fit.test.count_factors()))
    traces = [
        build_trace(ranks, eigenvalues, "markers", marker=marker),
        build_trace(ranks[[0, -1]], [edge, edge], line={"color": "grey", "dash": "dot"}),
    ]
    return build_chart(traces, "rank", "eigenvalue", xaxis=charts.build_integer_axis(len(ranks)))


def build_modularities(fit: InnovationFit) -> Chart:
    counts, scores = list(fit.modularities), list(fit.modularities.values())
    marker = highlight_markers(np.equal(counts, fit.k))
    trace = build_trace(counts, scores, "lines+markers", marker=marker)
    return build_chart([trace], "k", "modularity", xaxis=charts.build_integer_axis(len(counts)))


def build_correlation_map(fit: InnovationFit) -> Chart:
    groups = fit.labels[fit.labels.index.isin(fit.scores.columns)].sort_values(kind="stable")
    groups = groups.iloc[:: math.ceil(len(groups) / _MAX_MAP_SERIES)]
    correlation = compute_pairwise_correlation(fit.scores[groups.index].to_numpy())
    np.fill_diagonal(correlation, np.nan)
    limit = float(np.nanquantile(np.abs(correlation), 0.99))
    names = list(map(escape_markup, groups.index))
    trace = {
        "type": "heatmap",
        "x": names,
        "y": names,
        "z": [charts.serialize_values(row, 2) for row in correlation],
        "zmin": -limit,
        "zmax": limit,
        "colorscale": "RdBu",
        "colorbar": {"thickness": 12},
        "hovertemplate": "%{x}<br>%{y}<br>%{z}<extra></extra>",
    }
    centres = groups.reset_index(drop=True).index.to_series().groupby(groups.to_numpy()).mean()
    axis = {"type": "category", "showgrid": False, "constrain": "domain"}
    axis |= {"tickvals": centres.tolist(), "ticktext": list(map(str, centres.index))}
    y_axis = axis | {"autorange": "reversed", "scaleanchor": "x"}
    return build_chart([trace], "group", "group", 460, xaxis=axis, yaxis=y_axis)
