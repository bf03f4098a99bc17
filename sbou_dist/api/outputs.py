"""Figures, reports and exports of a cube."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np
lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure

from sbou_dist.cube.definition import ESTIMATOR
from sbou_dist.errors import InputError, require_choice
from sbou_dist.io.atomic_write import open_atomic_path, write_text
from sbou_dist.messages import format_option
from sbou_dist.query.measures import resolve_measures, resolve_outputs
from sbou_dist.query.options import MeasureInputs, Names, Query
from sbou_dist.query.selection import Where, parse_where
from sbou_dist.query.sources import CubeSource, open_view
from sbou_dist.query.splitting import split_view
from sbou_dist.report.display_names import resolve_display_names
from sbou_dist.report.options import Labelling, NameMap, PlotOptions
lazy from sbou_dist.query.writers import WRITERS
lazy from sbou_dist.report.html.study import render_study_report
lazy from sbou_dist.report.plots.facets import PlotContext, PlotMapping, draw_notes
lazy from sbou_dist.report.plots.notes import check_notes_path, log_notes, write_notes
lazy from sbou_dist.report.plots.samples import plot_distribution, plot_zip
lazy from sbou_dist.report.plots.style import infer_figure_format, save_figure, use_plot_style
lazy from sbou_dist.report.plots.summaries import plot_heatmap, plot_lines, plot_nested_loop


def plot(
    cube: CubeSource,
    metric: Names = None,
    *,
    kind: str = PlotOptions.kind,
    where: Where = None,
    x: Names = None,
    y: Names = None,
    hue: Names = None,
    rows: Names = None,
    columns: Names = None,
    statistic: Names = "mean",
    out: str | Path | None = None,
    ax: Axes | Iterable[Axes] | None = None,
    contour: float | None = None,
    notes: bool = PlotOptions.notes,
    notes_out: str | Path | None = None,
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
) -> Figure:
    """Plot one statistic of one metric, or the metric's replications.

    Dimensions that are in none of `x`, `y`, `hue`, `rows` and `columns` are averaged, as the
    figure's notes state. A zip plot gives them panels instead.

    Parameters
    ----------
    cube, metric, where, statistic
        As in `summarize`, with one metric and one statistic.
    kind : {"lines", "heatmap", "loop", "distribution", "zip"}, default "lines"
        The type of plot.
    x : str or sequence of str, optional
        The dimension on the x axis. A loop plot takes several, outermost first. Against an
        option, the estimators that lack it are horizontal lines.
    y : str, optional
        The dimension on the y axis of a heat map.
    hue : str or sequence of str, optional
        The dimensions whose values each get a curve. The default is "estimator".
    rows, columns : str or sequence of str, optional
        The dimensions of the grid of panels.
    out : str or path, optional
        A .png, .pdf or .svg file in which to save the figure.
    ax : matplotlib.axes.Axes or iterable of those, optional
        Existing axes to draw in, one for each panel. The notes are then not drawn.
    contour : float, optional
        The value at which a heat map gets a contour line. A proportion is from 0 to 1.
    notes : bool, default True
        Whether to draw the notes in the image. Notes that are neither drawn nor written to
        `notes_out` are logged.
    notes_out : str or path, optional
        A .txt, .md or .tex file that gets the notes instead of the image. The .tex file is a
        figure environment that includes `out`.
    caption : str, optional
        Plain text that precedes the notes.
    label : str, optional
        The LaTeX label in `notes_out`.
    display_names : mapping, optional
        As in `table`.
    truth, se, lower, upper, df, null_value, level, baseline
        As in `summarize`.

    Returns
    -------
    matplotlib.figure.Figure
        The figure of `ax`, or else a new one that is not registered with pyplot.

    Raises
    ------
    InputError
        As in `summarize`, if an option does not apply to `kind`, if the selection has no result,
        or if the figure would have too many panels or curves.
    """
    inputs = MeasureInputs(
        truth=truth, se=se, lower=lower, upper=upper, df=df, null_value=null_value, level=level
    )
    query = Query(metric, where, statistic, inputs, baseline)
    labelling = Labelling(caption=caption, label=label, display_names=display_names)
    options = PlotOptions(
        kind=kind,
        x=x,
        y=y,
        hue=hue,
        rows=rows,
        columns=columns,
        contour=contour,
        notes=notes,
        notes_out=notes_out,
    )
    axes = None if ax is None else np.ravel(np.array(ax, dtype=object)).tolist()
    if axes is not None and not all(isinstance(item, Axes) for item in axes):
        raise InputError(f"{format_option('ax')} must be one or more Matplotlib Axes; got {ax!r}")
    return plot_query(cube, query, options, labelling, out, axes)


def plot_query(
    cube: CubeSource,
    query: Query,
    options: PlotOptions,
    labelling: Labelling,
    out: str | Path | None,
    axes: list[Axes] | None = None,
) -> Figure:
    plotters = {
        "lines": plot_lines,
        "heatmap": plot_heatmap,
        "loop": plot_nested_loop,
        "distribution": plot_distribution,
        "zip": plot_zip,
    }
    require_choice("kind", options.kind, plotters)
    if options.contour is not None and options.kind != "heatmap":
        raise InputError(f"{format_option('contour')} requires {format_option('kind', 'heatmap')}")
    if out is not None:
        infer_figure_format(out)
    check_notes_path(options.notes_out, out, labelling.label)
    mapping, view, conditions = (
        PlotMapping.from_options(options),
        open_view(cube),
        parse_where(query.where),
    )
    # Selecting values of a plotted option must not remove the estimators that lack it.
    plotted_options = view.get_auxiliary(ESTIMATOR).keys() & mapping.dimensions & conditions.keys()
    deferred = {name: conditions.pop(name) for name in plotted_options}
    view = view.select_where(conditions)
    measures = resolve_measures(view, query)
    if len(measures) > 1:
        labels = ", ".join(measure.label for measure in measures)
        raise InputError(f"a plot shows one metric and one statistic; got {labels}")
    names = resolve_display_names(labelling.display_names, view, measures)
    context = PlotContext(names, axes, options.contour)
    view = split_view(view, mapping.dimensions).select_where(deferred)
    with use_plot_style():
        drawing = plotters[options.kind](view, measures[0], mapping, context)
        notes = [labelling.caption, *drawing.notes] if labelling.caption else drawing.notes
        if options.notes_out is not None:
            write_notes(notes, options.notes_out, out, labelling.label)
        elif options.notes and axes is None:
            draw_notes(drawing.figure, notes)
        else:
            log_notes(notes)
    if out is not None:
        save_figure(drawing.figure, out)
    return drawing.figure


def write_report(
    cube: CubeSource,
    out: str | Path,
    *,
    metric: Names = None,
    where: Where = None,
    statistic: Names = None,
    title: str | None = None,
    truth: float | str | None = None,
    se: str | None = None,
    lower: str | None = None,
    upper: str | None = None,
    df: float | str | None = None,
    null_value: float | str | None = None,
    level: float = MeasureInputs.level,
    baseline: Where = None,
) -> None:
    """Write a self-contained HTML page with the results, failures and provenance of `cube`.

    Parameters
    ----------
    cube, where
        As in `summarize`.
    out : str or path
        The .html file to write.
    metric : str or sequence of str, optional
        Metric names. The default is every metric.
    statistic : str or sequence of str, optional
        As in `summarize`. The default is mean, sd and median.
    title : str, optional
        The page's title. The default is the store's name.
    truth, se, lower, upper, df, null_value, level, baseline
        As in `summarize`.

    Raises
    ------
    InputError
        As in `summarize`, if the report would exceed 1,000,000 entries, or if `out` has another
        extension or cannot be written.
    """
    inputs = MeasureInputs(
        truth=truth, se=se, lower=lower, upper=upper, df=df, null_value=null_value, level=level
    )
    write_query_report(cube, Query(metric, where, statistic, inputs, baseline), title, out)


def write_query_report(cube: CubeSource, query: Query, title: str | None, out: str | Path) -> None:
    # A name without an extension is accepted, because it may be a device such as /dev/stdout.
    if Path(out).suffix.lower() not in (".html", ".htm", ""):
        requirement = "must end in .html, because a report is a web page"
        raise InputError(f"{format_option('out')} {requirement}; got {str(out)!r}")
    view = open_view(cube, query.where)
    statistic = query.statistic or "mean,sd,median"
    query = replace(query, metric=query.metric or "all", statistic=statistic)
    measures = resolve_measures(view, query) if view.metrics else []
    title = title or (Path(view.name).stem if view.stored_cube else "Monte Carlo study")
    write_text(render_study_report(cube, view, measures, title), out)


def export(cube: CubeSource, out: str | Path, *, metric: Names = None, where: Where = None) -> None:
    """Write the raw replications of `cube` to a file.

    Parameters
    ----------
    cube, where
        As in `summarize`.
    out : str or path
        A .parquet or .csv file, which gets one row for each done or failed replication, or a .nc
        (NetCDF) file, which keeps the cube's shape.
    metric : str or sequence of str, optional
        Names of metrics, arrays and texts. The default is all of them. An array is a column of
        lists in Parquet, and one column for each element in CSV.

    Raises
    ------
    InputError
        If the store cannot be read, a name is unknown, or `out` has another extension or cannot be
        written.
    """
    suffix = Path(out).suffix.lower()
    if suffix not in WRITERS:
        requirement = f"must end in one of {', '.join(WRITERS)}"
        raise InputError(f"{format_option('out')} {requirement}; got {str(out)!r}")
    view = open_view(cube, where)
    metrics = resolve_outputs(view, metric or "all", with_arrays=True)
    with open_atomic_path(out) as temporary_path:
        WRITERS[suffix](view, metrics, temporary_path)
