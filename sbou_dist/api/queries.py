"""Summaries of a cube, as DataFrames and as formatted tables."""

import math
import shutil

lazy import pandas as pd

from sbou_dist.messages import format_command
from sbou_dist.query.aggregation import summarize_view
from sbou_dist.query.measures import resolve_measures
from sbou_dist.query.options import MeasureInputs, Names, Query, split_names
from sbou_dist.query.selection import Where
from sbou_dist.query.sources import CubeSource, open_view
from sbou_dist.query.splitting import split_view
from sbou_dist.report.captions import describe_records
from sbou_dist.report.display_names import resolve_display_names
from sbou_dist.report.options import EntryOptions, Labelling, NameMap, TableLayout
from sbou_dist.report.tables.pivot import build_table, resolve_dimensions
from sbou_dist.report.tables.records import build_records
from sbou_dist.report.tables.rendering import render_table, require_format
from sbou_dist.report.tables.text import render_text

_MAX_OVERVIEW_LINES = 45
_MAX_OVERVIEW_METRICS = 4


def summarize(
    cube: CubeSource,
    metric: Names = None,
    *,
    where: Where = None,
    by: Names = None,
    statistic: Names = "mean",
    truth: float | str | None = None,
    se: str | None = None,
    lower: str | None = None,
    upper: str | None = None,
    df: float | str | None = None,
    null_value: float | str | None = None,
    level: float = MeasureInputs.level,
    baseline: Where = None,
) -> pd.DataFrame:
    """Compute statistics of each cell, with Monte Carlo standard errors.

    Parameters
    ----------
    cube : str, path, xarray.Dataset or xarray.DataArray
        A store's path, or data with a `replication` dimension.
    metric : str or sequence of str, optional
        Metric names, or "all". The default is the first metric that has results. Here and in
        other lists of names, one string may hold several, separated by commas. An array stands
        for its elements, such as "beta[0]", and a text for the proportion of each of its values.
    where : mapping, str or sequence of str, optional
        A selection such as ``{"d": 50, "k": [2, 3], "T": slice(274, 1096)}`` or ``"T>=1096"``.
    by : str or sequence of str, optional
        The dimensions to keep. The others are averaged with equal weight per cell. By default,
        none is averaged. Here and in `where`, a scenario column or an option is a dimension too.
    statistic : str or sequence of str, default "mean"
        Any of mean, sd, median, bias, relative_bias, mse, rmse, relative_precision, model_se,
        relative_se_error, coverage, bias_eliminated_coverage, power and rejection, or a percentile
        such as q05. relative_precision and relative_se_error are in percent.
    truth : float or str, optional
        The true value: a number, or the name of a parameter or metric.
    se : str, optional
        The metric that holds the estimate's standard error.
    lower, upper : str, optional
        The metrics that hold the bounds of the estimate's interval. They override `se`.
    df : float or str, optional
        Degrees of freedom, given like `truth`. The interval from `se` is then t, not normal.
    null_value : float or str, optional
        The value that a test rejects if it is outside the interval, given like `truth`. The
        default is 0 for power and `truth` for rejection.
    level : float, default 0.95
        The confidence level of intervals. Tests have significance level ``1 - level``.
    baseline : mapping or str, optional
        For relative_precision, an estimator's name or one value of one dimension. The default is
        the first estimator.

    Returns
    -------
    pandas.DataFrame
        One row for each cell and measure: the dimensions, then `metric, mean, mcse, n, failed`.
        With a statistic other than the mean, `statistic, estimate` replace `mean`.
        ``attrs["notes"]`` states the truth, the level and any averaging.

    Raises
    ------
    InputError
        If the store cannot be read, a name is unknown, `where` matches nothing, or a statistic
        lacks an input that it requires.
    """
    view = open_view(cube, where)
    inputs = MeasureInputs(
        truth=truth, se=se, lower=lower, upper=upper, df=df, null_value=null_value, level=level
    )
    dimensions = None if by is None else split_names(by)
    measures = resolve_measures(view, Query(metric, where, statistic, inputs, baseline))
    view = split_view(view, dimensions)
    summaries = [summarize_view(view, measure, dimensions) for measure in measures]
    frame = build_records(summaries).to_frame()
    frame.attrs["notes"] = describe_records(summaries)
    return frame


def table(
    cube: CubeSource,
    metric: Names = None,
    *,
    where: Where = None,
    rows: Names = None,
    columns: Names = None,
    panels: Names = None,
    format: str = "text",
    statistic: Names = "mean",
    best: str | None = None,
    best_over: str | None = None,
    decimals: int | None = None,
    mcse: bool = EntryOptions.mcse,
    across: int = TableLayout.across,
    standalone: bool = TableLayout.standalone,
    caption: str | None = None,
    label: str | None = None,
    display_names: NameMap = None,
    truth: float | str | None = None,
    se: str | None = None,
    lower: str | None = None,
    upper: str | None = None,
    df: float | str | None = None,
    null_value: float | str | None = None,
    level: float = MeasureInputs.level,
    baseline: Where = None,
) -> str:
    """Format the statistics of `summarize` as a table.

    Parameters
    ----------
    cube, metric, where, statistic
        As in `summarize`.
    rows, columns, panels : str or sequence of str, optional
        The dimensions on each axis of the table; "metric" and "statistic" are also accepted. If
        `rows` or `columns` names a dimension, the dimensions in none of the three are averaged.
    format : {"text", "markdown", "latex", "csv", "json"}, default "text"
        CSV and JSON have one record for each cell and measure, at full precision.
    best : {"max", "min", "zero", "none"}, optional
        The criterion for the entry to mark. The default comes from the statistic or the metric.
    best_over : str, optional
        The dimension along which the best entry is marked. The default is "estimator".
    decimals : int, optional
        The number of decimal places, from 0 to 17. The default follows the standard errors.
    mcse : bool, default True
        Whether each entry shows its Monte Carlo standard error.
    across : int, default 1
        The number of panels side by side in LaTeX.
    standalone : bool, default False
        Whether LaTeX output is a complete document.
    caption : str, optional
        Plain text that replaces the title. The generated title becomes the first note.
    label : str, optional
        The LaTeX label, such as "tab:accuracy".
    display_names : mapping, optional
        Texts to show for dimensions, values, metrics and statistics, such as
        ``{"T": "Horizon", "bayes": "Bayesian", "k=2": "two"}``. CSV and JSON keep the names.
    truth, se, lower, upper, df, null_value, level, baseline
        As in `summarize`.

    Returns
    -------
    str
        The formatted table. A notebook displays text and Markdown as an HTML table.

    Raises
    ------
    InputError
        As in `summarize`, or if a layout option is invalid.
    """
    inputs = MeasureInputs(
        truth=truth, se=se, lower=lower, upper=upper, df=df, null_value=null_value, level=level
    )
    query = Query(metric, where, statistic, inputs, baseline)
    labelling = Labelling(caption=caption, label=label, display_names=display_names)
    layout = TableLayout(
        rows=rows,
        columns=columns,
        panels=panels,
        decimals=decimals,
        across=across,
        standalone=standalone,
    )
    entry_options = EntryOptions(best=best, best_over=best_over, mcse=mcse)
    return render_summary(cube, query, layout, entry_options, format, labelling)


def render_summary(
    cube: CubeSource,
    query: Query,
    layout: TableLayout,
    entry_options: EntryOptions,
    format: str,
    labelling: Labelling,
) -> str:
    require_format(format)
    view = open_view(cube, query.where)
    measures = resolve_measures(view, query)
    names = resolve_display_names(labelling.display_names, view, measures)
    view = split_view(view, layout.list_names())
    dimensions = resolve_dimensions(layout, view)
    summaries = [summarize_view(view, measure, dimensions) for measure in measures]
    return render_table(summaries, layout, entry_options, format, labelling, names)


def render_overview(cube: CubeSource, width: int | None = None) -> str:
    """Render the table that ends a run, averaging dimensions until it fits on about one screen."""
    view = open_view(cube)
    if not view.metrics:
        return f"The store has {', '.join(view.arrays)}.\n" if view.arrays else "No results yet.\n"
    width = width or shutil.get_terminal_size().columns
    metrics = list(view.metrics) if len(view.metrics) <= _MAX_OVERVIEW_METRICS else None
    measures = resolve_measures(view, Query(metrics, None, "mean", MeasureInputs()))
    dimensions = view.varying_dimensions
    while True:
        # A larger grid fits in no layout, so it is not computed.
        if math.prod(view.sizes[name] for name in dimensions) <= 8 * _MAX_OVERVIEW_LINES:
            summaries = [summarize_view(view, measure, dimensions) for measure in measures]
            text = render_text(build_table(summaries, TableLayout(), EntryOptions()), width)
            if not dimensions or text.count("\n") <= _MAX_OVERVIEW_LINES:
                break
        dimensions.remove(max(reversed(dimensions), key=lambda name: name != "estimator"))
    if summaries[0].averaged_coords:
        text += f"{format_command('table')} shows every cell.\n"
    return text
