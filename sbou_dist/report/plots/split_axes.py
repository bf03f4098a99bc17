"""The parts of a line plot whose x axis is a scenario column or an option."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from sbou_dist.cube.definition import ESTIMATOR, SCENARIO
from sbou_dist.query.selection import is_unset
from sbou_dist.query.view import CubeView
from sbou_dist.report.plots.facets import PlotMapping


def is_scenario_label(view: CubeView, name: str) -> bool:
    return name == SCENARIO and bool(view.get_auxiliary(SCENARIO))


def list_confounded_columns(view: CubeView, mapping: PlotMapping) -> list[str]:
    """List the scenario columns that change from point to point, unseen, beside the x axis."""
    split = view.find_split(mapping.x[0])
    if split is None or split.dimension != SCENARIO or SCENARIO in split.names:
        return []
    columns = split.parent.get_auxiliary(SCENARIO)
    return [n for n, values in columns.items() if n not in split.names and len(set(values)) > 1]


def is_reference(view: CubeView, x_name: str, position: dict[str, int]) -> bool:
    """Return whether the estimator at `position` lacks the option `x_name`."""
    split = view.find_split(x_name)
    if split is None or split.dimension != ESTIMATOR:
        return False
    entries = split.table[..., position.get(ESTIMATOR, 0)]
    options = split.parent.auxiliary[x_name][1]
    return all(is_unset(options[index]) for index in entries[entries >= 0].tolist())


def draw_reference(axes: Axes, arrays: Sequence[np.ndarray], style: dict) -> tuple[Any, set[str]]:
    """Draw a constant estimate and its bounds across the panel."""
    y, lower, upper = (float(array[0]) for array in arrays)
    line = axes.axhline(y, **style)
    line.set_marker("none")
    if math.isnan(upper - lower):
        return line, set()
    axes.axhspan(lower, upper, color=style["color"], alpha=0.2, lw=0)
    return line, {"bands"}
