"""The values of a numeric dimension at which a statistic reaches a target."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from scipy.special import ndtri, stdtrit

from sbou_dist.cube.labels import format_coordinate_list
from sbou_dist.errors import InputError
from sbou_dist.messages import format_option
from sbou_dist.query.aggregation import Summary, compute_covariance, summarize_view
from sbou_dist.query.interpolation import Curve, choose_scale, interpolate_crossing
from sbou_dist.query.measures import Measure, load_sample
from sbou_dist.query.options import CrossingOptions
from sbou_dist.query.view import CubeView


@dataclass(frozen=True)
class Crossing:
    """The result for one curve. A bound is infinite if the grid does not enclose it."""

    cell: dict[str, Any]
    outcome: str
    """One of "crossed", "reached_at_start", "never_reached" and "too_few_results"."""
    estimate: float = math.nan
    lower: float = math.nan
    upper: float = math.nan
    direction: str = ""
    scale: str = ""
    n: int = 0
    axis_range: tuple[float, float] = (math.nan, math.nan)
    """The first and last value of the axis that has a result."""
    is_reversed: bool = False
    """Whether the curve leaves the target again after reaching it."""


@dataclass(frozen=True)
class CrossingSet:
    summary: Summary
    axis: str
    target: float
    is_probit: bool
    crossings: list[Crossing]


def require_valid_target(summary: Summary, target: float, keyword: str) -> None:
    option = format_option(keyword)
    if not math.isfinite(target):
        raise InputError(f"{option} must be a finite number; got {target}")
    if summary.is_proportion and not 0 <= target <= 1:
        raise InputError(
            f"{summary.measure.label} is a proportion, so {option} must be from 0 to 1, "
            f"such as 0.9 for 90%; got {target:g}"
        )


def _sort_axis(view: CubeView, axis: str, scale: str | None) -> CubeView:
    view.require_dimension(axis)
    values = view.coords[axis]
    if len(values) < 2 or not all(type(v) in (int, float) and math.isfinite(v) for v in values):
        raise InputError(
            f"{format_option('axis')} must have at least 2 values, all finite numbers; "
            f"{axis} has {format_coordinate_list(values)}"
        )
    if scale not in (None, "linear") and min(values) <= 0:
        option = format_option("scale", scale)
        raise InputError(f"{option} requires positive values, but {axis} has {min(values)}")
    return view.select_indices(axis, np.argsort(values).tolist())


def _is_rate(view: CubeView, measure: Measure) -> bool:
    """Return whether the statistic is a proportion of events, such as the mean of an indicator."""
    if measure.statistic.name != "mean":
        return measure.statistic.unit == "proportion"
    samples = (load_sample(view, measure, block)[0] for block in view.iter_blocks())
    return all(np.isin(sample.values[sample.valid_mask], (0, 1)).all() for sample in samples)


def _infer_rising(curve: Curve, best: str | None, is_rate: bool) -> bool:
    """Return whether the target is reached from below."""
    first, last = curve.y[[0, -1]] - curve.target
    if first * last < 0 or (last == 0 and first != 0):
        return bool(first < 0)
    if best == "zero":
        return curve.target < 0
    if best or is_rate:
        return best != "min"
    return not first - last > 2 * np.sqrt(np.nansum(curve.variance[[0, -1]]))


def _cross_curve(
    cell: dict[str, Any],
    curve: Curve,
    n: np.ndarray,
    summary: Summary,
    options: CrossingOptions,
    is_probit: bool,
) -> Crossing:
    is_rising = _infer_rising(curve, summary.best, is_probit)
    direction = options.direction or ("rising" if is_rising else "falling")
    curve = curve.to_probit(n) if is_probit else curve
    curve = curve if direction == "rising" else curve.negate_values()
    # The probit of a test's power is linear in the square root of the sample size.
    scale = options.scale or choose_scale(curve, "sqrt" if is_probit else "linear")
    p = (1 + summary.measure.inputs.level) / 2
    critical_value = ndtri(p) if is_probit else stdtrit(max(n.min() - 1, 1), p)
    estimate, lower, upper = interpolate_crossing(curve, scale, critical_value)
    start, stop = curve.x[[0, -1]].tolist()
    return Crossing(
        cell,
        outcome={-math.inf: "reached_at_start", math.inf: "never_reached"}.get(estimate, "crossed"),
        estimate=estimate if math.isfinite(estimate) else math.nan,
        lower=stop if lower == math.inf else lower,
        upper=start if upper == -math.inf else upper,
        direction=direction,
        scale=scale,
        n=int(n.min()),
        axis_range=(start, stop),
        is_reversed=bool((np.diff((curve.y >= curve.target).astype(int)) < 0).any()),
    )


def _make_covariance_reader(
    view: CubeView, measure: Measure, by: Sequence[str] | None, axis: str, position: int
) -> Callable[[int], np.ndarray]:
    """Return a function from a lag along `axis` to its covariances, with `axis` last."""

    @cache
    def read_covariance(lag: int) -> np.ndarray:
        size = view.sizes[axis]
        views = (
            view.select_indices(axis, range(size - lag)),
            view.select_indices(axis, range(lag, size)),
        )
        return np.moveaxis(compute_covariance(*views, measure, by), position, -1)

    return read_covariance


def compute_crossings(
    view: CubeView,
    measure: Measure,
    axis: str,
    target: float,
    by: Sequence[str] | None,
    options: CrossingOptions,
) -> CrossingSet:
    """Find the first crossing along `axis` for each combination of the other kept dimensions."""
    view, by = _sort_axis(view, axis, options.scale), None if by is None else [*by, axis]
    summary = summarize_view(view, measure, by)
    require_valid_target(summary, target, "target")
    is_probit = 0 < target < 1 and _is_rate(view, measure)
    position, x = list(summary.coords).index(axis), np.array(view.coords[axis], float)
    arrays = summary.estimate, summary.mcse, summary.n, summary.cell_count
    y, mcse, n, cell_count = (np.moveaxis(array, position, -1) for array in arrays)
    read_covariance = _make_covariance_reader(view, measure, by, axis, position)
    coords = {name: values for name, values in summary.coords.items() if name != axis}
    crossings = []
    for index in np.ndindex(y.shape[:-1]):
        cell = {name: coords[name][i] for name, i in zip(coords, index, strict=True)}
        points = np.flatnonzero(np.isfinite(y[index]))
        if points.size >= 2:
            pairs = zip(points[:-1].tolist(), np.diff(points).tolist(), strict=True)
            covariance = np.array([read_covariance(lag)[index][i] for i, lag in pairs])
            curve = Curve(x[points], y[index][points], mcse[index][points] ** 2, covariance, target)
            crossings.append(
                _cross_curve(cell, curve, n[index][points], summary, options, is_probit)
            )
        elif cell_count[index].any():
            crossings.append(Crossing(cell, "too_few_results"))
    if not crossings:
        raise InputError(f"{measure.metric} has no result in the selection")
    return CrossingSet(summary, axis, target, is_probit, crossings)
