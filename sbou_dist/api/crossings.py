"""The value of a dimension at which a statistic reaches a target."""

lazy import pandas as pd

from sbou_dist.errors import InputError
from sbou_dist.query.crossing import compute_crossings
from sbou_dist.query.measures import Measure, resolve_measures
from sbou_dist.query.options import CrossingOptions, MeasureInputs, Names, Query, split_names
from sbou_dist.query.selection import Where
from sbou_dist.query.sources import CubeSource, open_view
from sbou_dist.query.splitting import split_view
from sbou_dist.query.view import CubeView
from sbou_dist.report.display_names import resolve_display_names
from sbou_dist.report.options import Labelling, TableLayout
from sbou_dist.report.tables.crossings import (
    build_crossing_records,
    build_crossing_table,
    describe_crossings,
)
from sbou_dist.report.tables.rendering import (
    RECORD_FORMATS,
    render_layout,
    render_records,
    require_format,
)


def _resolve_query(cube: CubeSource, query: Query, names: list[str]) -> tuple[CubeView, Measure]:
    view = open_view(cube, query.where)
    measures = resolve_measures(view, query)
    if len(measures) > 1:
        labels = ", ".join(measure.label for measure in measures)
        raise InputError(f"a crossing is of one metric and one statistic; got {labels}")
    return split_view(view, names), measures[0]


def find_crossing(
    cube: CubeSource,
    metric: Names = None,
    *,
    axis: str,
    target: float,
    where: Where = None,
    by: Names = None,
    statistic: Names = "mean",
    direction: str | None = None,
    scale: str | None = None,
    truth: float | str | None = None,
    se: str | None = None,
    lower: str | None = None,
    upper: str | None = None,
    df: float | str | None = None,
    null_value: float | str | None = None,
    level: float = MeasureInputs.level,
    baseline: Where = None,
) -> pd.DataFrame:
    """Find where a statistic first reaches `target` along `axis`, with a Monte Carlo interval.

    The interval accounts for cells that share their replications' random numbers.

    Parameters
    ----------
    cube, metric, where, statistic
        As in `summarize`, with one metric and one statistic.
    axis : str
        A numeric dimension, such as a sample size.
    target : float
        The value to reach. A proportion is from 0 to 1.
    by : str or sequence of str, optional
        The dimensions to keep besides `axis`. The statistic is averaged over the others first.
    direction : {"rising", "falling"}, optional
        Whether the target is reached from below or from above. The default follows the ends of
        each curve, or else the better direction of the statistic or metric.
    scale : {"linear", "sqrt", "log", "inverse_sqrt", "inverse"}, optional
        The scale of `axis` on which to interpolate. The default is the one on which the curve is
        straightest near the crossing.
    truth, se, lower, upper, df, null_value, level, baseline
        As in `summarize`. `level` is also that of the crossing's interval.

    Returns
    -------
    pandas.DataFrame
        One row for each curve: the other dimensions, then `metric, statistic, target, crossing,
        lower, upper, outcome, direction, scale, n`. `outcome` is "crossed", "reached_at_start",
        "never_reached" or "too_few_results", and `crossing` is NaN unless it is "crossed". A bound
        beyond the grid is infinite. ``attrs["notes"]`` describes the method.

    Raises
    ------
    InputError
        As in `summarize`, if `axis` has fewer than 2 values or is not numeric, or if `target` is
        out of range.
    """
    inputs = MeasureInputs(
        truth=truth, se=se, lower=lower, upper=upper, df=df, null_value=null_value, level=level
    )
    options = CrossingOptions(direction=direction, scale=scale)
    view, measure = _resolve_query(
        cube, Query(metric, where, statistic, inputs, baseline), [axis, *split_names(by)]
    )
    dimensions = None if by is None else split_names(by)
    result = compute_crossings(view, measure, axis, target, dimensions, options)
    frame = build_crossing_records(result).to_frame()
    frame.attrs["notes"] = describe_crossings(result)
    return frame


def render_crossings(
    cube: CubeSource,
    query: Query,
    axis: str,
    target: float,
    by: Names,
    options: CrossingOptions,
    format: str,
    labelling: Labelling,
) -> str:
    require_format(format)
    view, measure = _resolve_query(cube, query, [axis, *split_names(by)])
    names = resolve_display_names(labelling.display_names, view, [measure])
    dimensions = None if by is None else split_names(by)
    result = compute_crossings(view, measure, axis, target, dimensions, options)
    if format in RECORD_FORMATS:
        return render_records(build_crossing_records(result), format, describe_crossings(result))
    return render_layout(build_crossing_table(result, names), format, TableLayout(), labelling)
