"""The notes that report each preprocessing step in the summary."""

import pandas as pd

from sbou_dist.messages import format_name_list, format_option
from sbou_dist.panel.preprocessing.period_detection import list_candidate_periods
from sbou_dist.panel.preprocessing.seasonality import Seasonality
from sbou_dist.panel.preprocessing.time_axis import TimeAxis

_METHOD_NAMES = {"mstl": "MSTL", "harmonic": "harmonic regression"}
_MIN_ROWS_AFTER_START = 50


def describe_seasonality(seasonality: Seasonality, time_axis: TimeAxis, is_auto: bool) -> list[str]:
    notes = [
        f"Removed the cycle of {time_axis.format_duration(period)} by {_METHOD_NAMES[method]}."
        for period, method in seasonality.methods.items()
    ]
    undetected = [p for p in list_candidate_periods(time_axis) if p not in seasonality.methods]
    if is_auto and undetected:
        notes.append(
            f"Found no cycle of {' or '.join(map(time_axis.format_duration, undetected))}."
        )
    if (fraction := seasonality.retained_variance_fraction) < 1:
        notes.append(
            f"With so few cycles MSTL also removes {1 - fraction:.0%} of the random "
            "variation. Standard errors and tests allow for that."
        )
    return notes


def describe_late_starts(values: pd.DataFrame) -> list[str]:
    """Name the series that miss the first tenth of the rows, and a `start` that skips that span."""
    first_rows = values.notna().to_numpy().argmax(axis=0)
    is_late = first_rows > len(values) / 10
    if not is_late.any():
        return []
    note = f"{is_late.sum()} of {len(is_late)} series start late"
    note += f" ({format_name_list(values.columns[is_late], 4)})."
    if values.iloc[first_rows.max() :].count().min() >= _MIN_ROWS_AFTER_START:
        start = values.index.tolist()[first_rows.max()]
        if isinstance(start, pd.Timestamp):
            start = start.isoformat().removesuffix("T00:00:00")
        note += f" With {format_option('start', start)}, every series has begun."
    return [note]
