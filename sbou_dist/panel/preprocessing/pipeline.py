"""Preprocessing of a panel into cleaned values and a time axis, with a note for each change."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from sbou_dist.errors import InputError
from sbou_dist.messages import format_count, format_name_list, format_option
from sbou_dist.panel.fit_options import FitOptions
from sbou_dist.panel.preprocessing import messages, screening
from sbou_dist.panel.preprocessing.clock import describe_clock, select_clock
from sbou_dist.panel.preprocessing.period_detection import select_periods
from sbou_dist.panel.preprocessing.seasonality import Seasonality, remove_seasonality
from sbou_dist.panel.preprocessing.selection import MIN_SERIES, SeriesSelection
from sbou_dist.panel.preprocessing.time_axis import TimeAxis, build_time_axis
from sbou_dist.panel.preprocessing.transforms import apply_transform, describe_transform

MAX_SERIES = 5000
MIN_OBSERVATIONS = 20
BLOCK_COUNT = 16


@dataclass(frozen=True)
class PreprocessedPanel:
    """The usable series at every row of the panel, in its order."""

    values: pd.DataFrame
    """The transformed, centred and seasonally adjusted series, with NaN for a missing value."""
    time_axis: TimeAxis
    """The clock of the dynamics: `calendar_axis`, or a count of trading days or rows."""
    calendar_axis: TimeAxis
    """The times of the index, to which `seasonality` refers."""
    seasonality: Seasonality
    means: pd.Series
    """The mean that was subtracted from each series that entered the seasonal adjustment."""
    last_values: pd.Series
    """The last observed value of every series of the input, before the transform."""
    dropped_series: dict[str, str]
    """The reason for which each series was dropped."""
    notes: list[str]

    @property
    def input_names(self) -> pd.Index:
        """The names of all series, the dropped ones included."""
        return self.last_values.index

    def split_rows(self, rows: np.ndarray) -> list[np.ndarray]:
        """Split the indices of `rows` into BLOCK_COUNT equal, nearly independent time blocks.

        If the cycles depend on each other, each block holds one phase of every cycle.
        """
        period, times = self.seasonality.dependence_period, self.calendar_axis.times[rows]
        order = np.argsort(times % period) if period else np.arange(len(rows))
        return np.array_split(order, BLOCK_COUNT)

    def truncate_rows(self, row_count: int) -> Self:
        """Return the first `row_count` rows, of the series that have enough values in them."""
        values = self.values.iloc[:row_count]
        return replace(
            self,
            values=values.loc[:, (values.count() >= MIN_OBSERVATIONS) & (values.std() > 0)],
            time_axis=replace(self.time_axis, times=self.time_axis.times[:row_count]),
            calendar_axis=replace(self.calendar_axis, times=self.calendar_axis.times[:row_count]),
        )


def preprocess_panel(panel: pd.DataFrame, options: FitOptions) -> PreprocessedPanel:
    """Preprocess a copy of `panel`, which is a result of `read_panel`."""
    notes = [*panel.attrs.get("notes", []), *describe_transform(options.transform)]
    _check_shape(panel)
    last_values = panel.ffill().iloc[-1].copy()
    panel = apply_transform(panel, options.transform)
    calendar_axis = build_time_axis(panel.index, None if options.clock == "rows" else options.dt)
    selection = SeriesSelection(np.array(panel.to_numpy(float), order="F"), panel.columns, notes)
    _screen_series(selection, options.keep_spikes)
    means = pd.Series([np.nanmean(series) for series in selection.values.T], selection.names)
    selection.values -= means.to_numpy()

    deviations = np.array([np.nanstd(series) for series in selection.values.T])
    periods = select_periods(options.periods, selection.values, calendar_axis)
    seasonality = remove_seasonality(selection.values, calendar_axis, periods, options.seasonal)
    notes += messages.describe_seasonality(seasonality, calendar_axis, options.periods == "auto")
    noise = np.array([np.diff(series[~np.isnan(series)]).std() for series in selection.values.T])
    selection.drop_series(noise < 1e-7 * deviations, "a fixed trend or cycle with no noise")

    values = pd.DataFrame(selection.values, panel.index, selection.names, copy=False)
    time_axis = select_clock(values, calendar_axis, options.clock, options.dt)
    notes += [*describe_clock(time_axis), *messages.describe_late_starts(values)]
    return PreprocessedPanel(
        values=values,
        time_axis=time_axis,
        calendar_axis=calendar_axis,
        seasonality=seasonality,
        means=means,
        last_values=last_values,
        dropped_series=selection.dropped_series,
        notes=notes,
    )


def _screen_series(selection: SeriesSelection, keep_spikes: bool) -> None:
    """Remove spikes, and drop the series that are constant or have too few values."""
    counts = np.count_nonzero(~np.isnan(selection.values), axis=0)
    selection.drop_series(counts < MIN_OBSERVATIONS, f"fewer than {MIN_OBSERVATIONS} values")
    if not keep_spikes and any(spikes := list(map(screening.remove_spikes, selection.values.T))):
        selection.notes.append(
            f"Took {format_count(sum(spikes), 'isolated spike')} for missing values, in "
            f"{format_name_list(selection.names[np.flatnonzero(spikes)], 4)}."
        )
    selection.drop_series(list(map(screening.is_constant, selection.values.T)), "constant")
    is_nearly_constant = list(map(screening.is_nearly_constant, selection.values.T))
    selection.drop_series(is_nearly_constant, "constant but for a few jumps")


def _check_shape(panel: pd.DataFrame) -> None:
    row_count, d = panel.shape
    if not MIN_SERIES <= d <= MAX_SERIES:
        raise InputError(
            f"the panel has {d:,} series, and a fit takes {MIN_SERIES} to {MAX_SERIES:,}. Series "
            f"are columns and times are rows; select series with {format_option('columns')}."
        )
    if row_count < MIN_OBSERVATIONS:
        raise InputError(
            f"too few rows: the panel has {row_count}, and a fit needs at least {MIN_OBSERVATIONS}."
        )
