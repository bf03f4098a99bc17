"""The HTML report of a quadratic-variation PCA, and the files written with it."""

import json
from collections.abc import Iterator
from pathlib import Path

from markupsafe import Markup

from sbou_dist.io.atomic_write import OutputFiles, write_text
from sbou_dist.io.escaping import write_csv
from sbou_dist.panel.curves.diagnostics import describe_factor_choice
from sbou_dist.panel.curves.pipeline import CurveAnalysis
from sbou_dist.qvpca.decomposition import EigenvalueEvidence
from sbou_dist.report.html import page
from sbou_dist.report.tables.curves import define_share_columns, format_headline, format_share_table
lazy from sbou_dist.report.html import curves_charts
lazy from sbou_dist.report.plots import curves
lazy from sbou_dist.report.plots.style import save_figure

_CAPTIONS = {
    "shares": "The table's proportions, summed over the first factors, and the eigenvalues of the "
    "leading factors' realised variation from the start to each time. QV is quadratic variation. "
    "QV factors are Z1, Z2, ...; PCA factors and centred PCs are those of ordinary PCA.",
    "factors": "The factors over time, each with its role and its proportion of the data's "
    "quadratic variation (QV).",
    "loadings": "How each column moves with each factor. The volatile factors' loadings span the "
    "volatility space.",
    "dynamic_distance": "How far the span of the loadings moves, from 0 to 1, when the last curves "
    "are left out. It stays near 0 if the curves keep to one finite-dimensional manifold.",
}
_FILE_NAMES = tuple(f"{name}.{extension}" for name in _CAPTIONS for extension in ("csv", "png"))
OUTPUT_FILES = OutputFiles(command="qvpca", summary_key="cumulative_share", files=_FILE_NAMES)


def write_report(analysis: CurveAnalysis, directory: Path, title: str) -> None:
    """Write `OUTPUT_FILES`. Without a dynamic distance, delete that of an earlier analysis."""
    summary = json.dumps(analysis.summary, indent=2, ensure_ascii=False, default=lambda x: x.item())
    write_text(summary + "\n", directory / "summary.json")
    outputs = {
        "shares": (analysis.shares, curves.plot_shares(analysis)),
        "factors": (analysis.factors, curves.plot_factors(analysis)),
        "loadings": (analysis.loadings, curves.plot_loadings(analysis)),
    }
    if (distance := analysis.dynamic_distance) is None:
        for extension in ("csv", "png"):
            (directory / f"dynamic_distance.{extension}").unlink(missing_ok=True)
    else:
        outputs["dynamic_distance"] = distance.to_frame(), curves.plot_dynamic_distance(distance)
    for name, (table, figure) in outputs.items():
        write_csv(table, directory / f"{name}.csv", index=True)
        save_figure(figure, directory / f"{name}.png")
    write_text(page.render_page(title, _render_blocks(analysis)), directory / "report.html")


def _render_charts(analysis: CurveAnalysis) -> Iterator[Markup]:
    charts = {
        "shares": curves_charts.build_shares(analysis),
        "factors": curves_charts.build_factors(analysis),
        "loadings": curves_charts.build_loadings(analysis),
    }
    if analysis.dynamic_distance is not None:
        charts["dynamic_distance"] = curves_charts.build_dynamic_distance(analysis.dynamic_distance)
    for name, panels in charts.items():
        yield page.render_heading(name.replace("_", " ").capitalize())
        yield page.render_charts(panels, _CAPTIONS[name])


def _describe_variance(analysis: CurveAnalysis) -> str:
    first, *others = analysis.variance_explained
    total = f", and the first {len(others) + 1} have {others[-1]:.2%}" if others else ""
    return (
        f"Variance explained: the first ordinary principal component has {first:.1%} of the data's "
        f"variance about its mean{total}."
    )


def _render_blocks(analysis: CurveAnalysis) -> list[Markup]:
    summary, headline = analysis.summary, format_headline(analysis)
    explanations = {"Factors": _explain_factor_count(analysis), "Roles": _explain_roles(analysis)}
    return [
        page.render_paragraph(f"{headline}, from {summary['start']} to {summary['end']}."),
        page.render_paragraph(_describe_variance(analysis)),
        *map(page.render_warning, analysis.warnings),
        page.render_table(*format_share_table(analysis)),
        page.render_definitions(define_share_columns(analysis)),
        *_render_charts(analysis),
        page.render_heading("How the dimensions were found"),
        page.render_definitions(explanations),
        page.render_heading("Data"),
        page.render_list(analysis.notes),
        page.render_details("Options", json.dumps(summary["options"], indent=2, default=str)),
    ]


def _explain_factor_count(analysis: CurveAnalysis) -> str:
    reduction, criterion = analysis.decomposition.reduction, analysis.options.criterion
    if analysis.maturities is None:
        return "A path has one factor for each series."
    source = describe_factor_choice(reduction, criterion)
    return f"{source} The root mean square error is {reduction.residual:.2g}."


def _explain_roles(analysis: CurveAnalysis) -> str:
    evidence, limit = analysis.decomposition.evidence, min(analysis.decomposition.dimension + 1, 12)
    is_estimated = analysis.options.n_volatile is None
    text = "" if is_estimated else "The number of volatile factors was given. "
    if isinstance(evidence, EigenvalueEvidence):
        values = ", ".join(f"{value:.3g}" for value in evidence.eigenvalues[:limit])
        return (
            f"{text}The paper counts the eigenvalues of the Fourier estimate that reach "
            f"{evidence.threshold:.3g}. The largest are {values}."
        )
    values = ", ".join(f"{value:.3f}" for value in evidence.roughness[:limit])
    text += (
        "A combination of the factors is a pure drift if its roughness is below "
        f"{evidence.cut:.3f}; a Brownian motion has 0.75 to 1. The smoothest have {values}."
    )
    if (block_length := evidence.block_length) > 1:
        text += f" Against noise, the factors were first averaged over {block_length} times."
    return text
