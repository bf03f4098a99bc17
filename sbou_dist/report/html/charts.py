"""Parts of Plotly figures, as the JSON that `page.render_charts` embeds."""

import html
import math
from typing import Any

import numpy as np
import pandas as pd

from sbou_dist.report.plots.downsampling import downsample_indices
from sbou_dist.report.plots.style import COLOURS

type Chart = dict[str, Any]

_SYMBOLS = ("circle", "square", "triangle-up", "diamond", "triangle-down", "cross", "x")
_MAX_BINS = 1000


def escape_markup(text: Any) -> str:
    """Escape `text` for Plotly, which interprets HTML tags and entities in every label."""
    return html.escape(str(text), quote=False)


def serialize_values(values: Any, digits: int = 12) -> list[Any]:
    """Convert datetimes to local ISO text, and numbers to `digits` digits or, if NaN, to None."""
    if isinstance(values, pd.DatetimeIndex):
        return np.datetime_as_string(values.tz_localize(None).to_numpy(), "auto").tolist()
    numbers = np.asarray(values, float).tolist()
    return [float(f"{x:.{digits}g}") if math.isfinite(x) else None for x in numbers]


def get_group_marker(index: int) -> dict[str, Any]:
    return {"color": COLOURS[index % len(COLOURS)], "symbol": _SYMBOLS[index % len(_SYMBOLS)]}


def build_trace(x: Any, y: Any, mode: str = "lines", **attributes: Any) -> dict[str, Any]:
    return {"x": serialize_values(x), "y": serialize_values(y), "mode": mode, **attributes}


def build_path_trace(series: pd.Series, colour: str) -> dict[str, Any]:
    """Draw `series` as a line, or only its envelope if it is long."""
    series = series.iloc[downsample_indices(series.to_numpy(), _MAX_BINS)]
    return build_trace(series.index, series, line={"color": colour, "width": 1})


def build_chart(
    traces: list[dict[str, Any]], x_title: str, y_title: str, height: int = 280, **layout: Any
) -> Chart:
    for key, title in (("xaxis", x_title), ("yaxis", y_title)):
        layout[key] = {"title": {"text": escape_markup(title)}, **layout.get(key, {})}
    return {"data": traces, "layout": {"height": height, "showlegend": False, **layout}}


def build_integer_axis(count: int) -> dict[str, Any]:
    """Return an axis with whole-number ticks, for `count` consecutive integers."""
    return {"dtick": 1 if count <= 12 else 5 * math.ceil(count / 50), "zeroline": False}
