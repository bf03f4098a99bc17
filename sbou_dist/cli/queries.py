"""Commands that analyse results: table, compare, crossing, plot, report, export and import."""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from sbou_dist.cli.option_groups import expand_option_groups
from sbou_dist.io.result_options import ImportOptions
from sbou_dist.query.options import CrossingOptions, MeasureInputs, Query
from sbou_dist.report.options import EntryOptions, Labelling, PlotOptions, TableLayout
lazy from sbou_dist.api import outputs
lazy from sbou_dist.api.comparisons import build_contrast, render_comparison
lazy from sbou_dist.api.crossings import render_crossings
lazy from sbou_dist.api.imports import import_source
lazy from sbou_dist.api.queries import render_summary
lazy from sbou_dist.io.atomic_write import write_text
lazy from sbou_dist.io.escaping import strip_control_characters
lazy from sbou_dist.report.tables.rendering import infer_format

commands = typer.Typer()


def _make_option(metavar: str, help: str) -> Any:
    return typer.Option(metavar=metavar, help=help)


Store = Annotated[
    str, typer.Argument(metavar="STORE", help="A store from `sbou run` or `sbou import`.")
]
Metrics = Annotated[
    list[str] | None,
    _make_option("NAMES", "Comma-separated metrics, or 'all'. Default: the first with results."),
]
AllMetrics = Annotated[list[str] | None, _make_option("NAMES", "Default: every metric.")]
Clauses = Annotated[
    list[str] | None,
    _make_option("CLAUSE", "Select: d=50, d=50,75, T=274..1096, 'T>=1096' or 'k!=5'. Repeatable."),
]
_STATISTIC_HELP = (
    "mean (the default), sd, median, q05 or another percentile, bias, relative_bias, mse, rmse, "
    "relative_precision, model_se, relative_se_error, coverage, bias_eliminated_coverage, power "
    "or rejection."
)
Statistics = Annotated[list[str] | None, _make_option("NAMES", _STATISTIC_HELP)]
SingleMetric = Annotated[str | None, _make_option("NAME", "Default: the first with results.")]
PrecisionBaseline = Annotated[
    list[str] | None,
    _make_option("DIM=VALUE", "The baseline of relative_precision. Default: the first estimator."),
]
TableFormat = Annotated[
    str | None,
    _make_option("NAME", "text, markdown, latex, csv or json. Default: from --out, or text."),
]
TableFile = Annotated[Path | None, _make_option("FILE", "Write to this file instead of stdout.")]


def _write_output(text: str, out: Path | None) -> None:
    if out:
        write_text(text, out)
    else:
        sys.stdout.write(text)


@commands.command()
@expand_option_groups
def table(
    *,
    store: Store,
    metric: Metrics = None,
    where: Clauses = None,
    layout: TableLayout,
    format: TableFormat = None,
    out: TableFile = None,
    statistic: Statistics = None,
    inputs: MeasureInputs,
    baseline: PrecisionBaseline = None,
    entry_options: EntryOptions,
    labelling: Labelling,
) -> None:
    """Summarise a store, with Monte Carlo standard errors."""
    query, format = Query(metric, where, statistic, inputs, baseline), format or infer_format(out)
    _write_output(render_summary(store, query, layout, entry_options, format, labelling), out)


@commands.command()
@expand_option_groups
def compare(
    *,
    store: Store,
    other: Annotated[
        str | None, typer.Argument(metavar="[OTHER]", help="A second store to subtract.")
    ] = None,
    baseline: Annotated[
        list[str] | None,
        _make_option("DIM=VALUE", "Subtract this value's results. Default: the first estimator."),
    ] = None,
    reference: Annotated[
        str | None, _make_option("TABLE", "Subtract the SBOU paper's table2 to table6, or a CSV.")
    ] = None,
    metric: Metrics = None,
    where: Clauses = None,
    layout: TableLayout,
    format: TableFormat = None,
    out: TableFile = None,
    statistic: Statistics = None,
    inputs: MeasureInputs,
    labelling: Labelling,
) -> None:
    """Compute differences between estimators or stores, or from a table."""
    query, format = Query(metric, where, statistic, inputs), format or infer_format(out)
    contrast = build_contrast(store, other, where, baseline, reference)
    _write_output(render_comparison(contrast, query, layout, format, labelling), out)


@commands.command()
@expand_option_groups
def crossing(
    *,
    store: Store,
    axis: Annotated[str, _make_option("DIM", "The numeric dimension to search along.")],
    target: Annotated[float, _make_option("VALUE", "The value to reach, such as 0.9 for 90%.")],
    metric: SingleMetric = None,
    where: Clauses = None,
    by: Annotated[
        list[str] | None, _make_option("DIMS", "Dimensions to keep; the others are averaged.")
    ] = None,
    options: CrossingOptions,
    format: TableFormat = None,
    out: TableFile = None,
    statistic: Statistics = None,
    inputs: MeasureInputs,
    baseline: PrecisionBaseline = None,
    labelling: Labelling,
) -> None:
    """Find where a statistic reaches a target along an axis, with an interval."""
    query, format = Query(metric, where, statistic, inputs, baseline), format or infer_format(out)
    _write_output(render_crossings(store, query, axis, target, by, options, format, labelling), out)


@commands.command()
@expand_option_groups
def plot(
    *,
    store: Store,
    out: Annotated[Path, _make_option("FILE", "A .png, .pdf or .svg file.")],
    metric: SingleMetric = None,
    where: Clauses = None,
    options: PlotOptions,
    statistic: Statistics = None,
    inputs: MeasureInputs,
    baseline: PrecisionBaseline = None,
    labelling: Labelling,
) -> None:
    """Draw a figure. Unassigned dimensions are averaged."""
    query = Query(metric, where, statistic, inputs, baseline)
    outputs.plot_query(store, query, options, labelling, out)


@commands.command()
@expand_option_groups
def report(
    *,
    store: Store,
    out: Annotated[Path, _make_option("FILE", "The HTML file to write.")],
    metric: AllMetrics = None,
    where: Clauses = None,
    title: Annotated[str | None, _make_option("TEXT", "Default: the store's name.")] = None,
    statistic: Annotated[
        list[str] | None, _make_option("NAMES", "As in `sbou table`. Default: mean,sd,median.")
    ] = None,
    inputs: MeasureInputs,
    baseline: PrecisionBaseline = None,
) -> None:
    """Write one HTML file in which to explore the results offline."""
    outputs.write_query_report(store, Query(metric, where, statistic, inputs, baseline), title, out)


@commands.command()
def export(
    store: Store,
    out: Annotated[Path, _make_option("FILE", "A .parquet, .csv or .nc (NetCDF) file.")],
    metric: AllMetrics = None,
    where: Clauses = None,
) -> None:
    """Write the raw replications for other programs."""
    outputs.export(store, out, metric=metric, where=where)


@commands.command("import")
@expand_option_groups
def import_file(
    *,
    file: Annotated[
        Path, typer.Argument(metavar="FILE", help="A text, workbook or Parquet table of results.")
    ],
    replication: Annotated[str, _make_option("COLUMN", "The column that numbers replications.")],
    out: Annotated[str, _make_option("STORE", "The store to create.")],
    options: ImportOptions,
) -> None:
    """Create a store from raw results, with one row per replication of each cell."""
    results = import_source(file, replication, options, out)
    for line in (f"Imported {results.describe_size()} into {out}.", *results.notes):
        print(strip_control_characters(line))
