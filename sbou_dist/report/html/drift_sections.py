"""The sections of the fit report that show the drift, and the data of its network plot."""

import json
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from markupsafe import Markup

from sbou_dist.panel.clustering.drift.fit import DriftFit
from sbou_dist.panel.clustering.drift.summary import describe_group_evidence
from sbou_dist.report.html import charts, page
from sbou_dist.report.html.charts import Chart, build_chart, build_trace
from sbou_dist.report.html.clustering_charts import highlight_markers
from sbou_dist.report.html.page import compress_bytes
from sbou_dist.report.plots.clustering import compute_network

_MAX_EIGENVALUES = 40
# The heading and the definition of each column of `DriftFit.diagnostics`.
CHECK_COLUMNS = {
    "residual_autocorrelation": (
        "residual autocorrelation",
        "The lag-1 autocorrelation of the least-squares residuals, which is 0 under the model.",
    ),
    "decay_per_step": (
        "decay per step",
        "The series' diagonal entry of Q times the step. In one step it keeps exp(−decay) of a "
        "deviation.",
    ),
}
_PLATEAU_DEFINITIONS = {
    "Least group size": "The smallest number of series that a group may have.",
    "K̂₁": "The number of groups that is selected under that constraint.",
}


def render_evidence(fit: DriftFit) -> Iterator[Markup]:
    yield page.render_heading("Number of groups in the drift")
    yield page.render_paragraph(" ".join(describe_group_evidence(fit)))
    panels = {"Spectrum": _build_spectrum(fit)}
    caption = "Eigenvalues of the drift plus its transpose, without the diagonal; k are marked."
    if fit.partition.evidence:
        panels["Ranking of the splits"] = _build_evidence(fit)
        caption += " The ranking selects k if the test finds groups."
    yield page.render_charts(panels, caption)
    if plateau := fit.partition.plateau:
        yield page.render_table(["Least group size", *plateau.sizes], [["K̂₁", *plateau.path]])
        yield page.render_definitions(_PLATEAU_DEFINITIONS)


def render_edges(fit: DriftFit) -> Iterator[Markup]:
    yield page.render_heading("Who drives whom")
    has_probabilities = fit.partition.has_edge_probabilities
    criterion = "is likelier than not to be non-zero" if has_probabilities else "AIC selects"
    definition = f"An edge is an off-diagonal entry of Q in dY = −QY dt + dL that {criterion}."
    if fit.build_edge_table().empty:
        yield page.render_paragraph(f"{definition} There is none.")
        return
    yield page.render_paragraph(
        f"{definition} Because of the minus sign, a negative drift pulls the target up while the "
        "source is above its mean, and a positive drift pushes it down."
    )
    definitions = {
        "source, target": "The source's level moves the target.",
        "drift": f"Q[target, source], in the data's units per {fit.data.time_axis.unit}.",
        "standard error": "That of the drift. Edges are sorted by |drift| / standard error.",
    }
    if has_probabilities:
        definitions["probability"] = "The posterior probability that the entry is non-zero."
    yield page.render_definitions(definitions)
    yield page.render_edge_explorer(
        "The drift of each edge"
        + (", for series scaled to equal noise" if fit.options.scale else "")
        + ", sorted by group. Entries that are no edges are blank; drift.csv has them all."
    )


def serialize_network(fit: DriftFit, descriptions: pd.Series) -> str:
    """Return the series and every row of edges.csv, compressed. `descriptions` are hover texts."""
    edges = fit.build_edge_table()
    sources, targets = (fit.names.get_indexer(edges[key]) for key in ("source", "target"))
    columns = {
        "drift": edges["drift"],
        "standardError": edges["standard_error"],
        "probability": edges.get("probability", np.full(len(edges), np.nan)),
        "scaledDrift": compute_network(fit)[targets, sources],
    }
    network: dict[str, Any] = {
        "names": list(map(str, fit.names)),
        "groups": fit.labels[fit.names].tolist(),
        "descriptions": descriptions[fit.names].tolist(),
        "hasProbabilities": fit.partition.has_edge_probabilities,
        "edges": {name: charts.serialize_values(values, 5) for name, values in columns.items()},
    }
    network["edges"] |= {"source": sources.tolist(), "target": targets.tolist()}
    return compress_bytes(json.dumps(network, separators=(",", ":")).encode())


def _build_spectrum(fit: DriftFit) -> Chart:
    """Draw the eigenvalues that Algorithm 1 uses."""
    network = compute_network(fit)
    eigenvalues = np.linalg.eigvalsh(network + network.T)
    eigenvalues = eigenvalues[np.argsort(-np.abs(eigenvalues))][:_MAX_EIGENVALUES]
    ranks = np.arange(len(eigenvalues)) + 1
    marker = highlight_markers(ranks <= fit.partition.k)
    trace = build_trace(ranks, eigenvalues, "markers", marker=marker)
    x_axis = charts.build_integer_axis(len(ranks))
    return build_chart([trace], "rank by absolute value", "eigenvalue", xaxis=x_axis)


def _build_evidence(fit: DriftFit) -> Chart:
    """Draw the score of each k that was tried."""
    counts, scores = zip(*sorted(fit.partition.evidence.items()), strict=True)
    marker = highlight_markers(np.equal(counts, fit.partition.k))
    trace = build_trace(counts, scores, "lines+markers", marker=marker)
    score = "R(k), least is best" if fit.partition.plateau else "log Bayes factor against k = 1"
    return build_chart([trace], "k", score, xaxis=charts.build_integer_axis(len(counts)))
