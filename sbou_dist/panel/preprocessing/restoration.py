"""Inversion of the preprocessing, which turns forecasts of the cleaned series into the data's."""

import numpy as np
import pandas as pd

from sbou_dist.panel.preprocessing.clock import find_open_weekdays, skips_weekends
from sbou_dist.panel.preprocessing.pipeline import PreprocessedPanel


def restore_forecast(panel: PreprocessedPanel, values: np.ndarray, transform: str) -> pd.DataFrame:
    """Date the rows `values`, which follow the panel. Add means and cycles; undo `transform`."""
    axis, index = panel.calendar_axis, panel.values.index
    offsets = axis.step * np.arange(1, len(values) + 1)
    if isinstance(index, pd.DatetimeIndex):
        frequency = _infer_frequency(panel)
        future = pd.date_range(index[-1], periods=len(values) + 1, freq=frequency)
        future = future[future > index[-1]][: len(values)]
        offsets = ((future - index[-1]) / pd.Timedelta(days=1)).to_numpy()
    else:
        future = index[-1] + offsets * (index[-1] - index[0]) / (axis.times[-1] - axis.times[0])
    cycles = panel.seasonality.extrapolate(axis, axis.times[-1] + offsets)
    index, names = pd.Index(future, name=index.name), panel.values.columns
    table = pd.DataFrame(cycles + panel.means.to_numpy(), index, panel.means.index)[names] + values
    if transform.endswith("diff"):
        last_values = panel.last_values[names]
        table = table.cumsum() + (np.log(last_values) if transform == "logdiff" else last_values)
    return np.exp(table) if transform.startswith("log") else table


def _infer_frequency(panel: PreprocessedPanel) -> pd.offsets.BaseOffset | pd.Timedelta:
    index, axis = panel.values.index, panel.calendar_axis
    if panel.time_axis is not axis and skips_weekends(index, axis):
        return pd.offsets.CustomBusinessDay(weekmask=find_open_weekdays(index).tolist())
    months = axis.step / axis.get_length("month")
    if round(months) and abs(months - round(months)) < 0.05:
        is_month_end = index.is_month_end.all()
        return (
            pd.offsets.MonthEnd(round(months))
            if is_month_end
            else pd.DateOffset(months=round(months))
        )
    return pd.Timedelta(days=axis.step).round("ms")
