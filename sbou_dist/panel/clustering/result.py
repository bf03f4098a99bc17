"""The result of `fit_panel`, and its conversion to text, a record and a table."""

import math
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import pandas as pd

from sbou_dist.messages import format_name_list
from sbou_dist.panel.clustering import summary
from sbou_dist.panel.clustering.drift.summary import build_drift_record
from sbou_dist.panel.clustering.grouping import Grouping
from sbou_dist.panel.clustering.pipeline import GroupFit, compute_agreement
from sbou_dist.version import __version__


@dataclass(frozen=True)
class ClusteringResult:
    """A fit with the user's metadata on the series. `print(result)` shows the summary.

    Attributes
    ----------
    fit : GroupFit
        The fits of the drift and the innovations, the diagnostics and the preprocessed panel.
    source : str
        The name of the input file, or "the panel".
    user_labels : pandas.Series or None
        The labels passed to `fit_panel`, indexed by series.
    agreement : pandas.DataFrame or None
        The `ari` and `accuracy` against `user_labels`, for each `estimator` and `k`.
    coordinates : pandas.DataFrame or None
        The longitude and latitude, or x and y, of each series.
    """

    fit: GroupFit
    source: str
    user_labels: pd.Series | None = None
    agreement: pd.DataFrame | None = None
    coordinates: pd.DataFrame | None = None

    @property
    def labels(self) -> pd.Series:
        """The group of each series, from 0; −1 for a dropped series."""
        return self.fit.labels

    @property
    def k(self) -> int:
        """The number of non-empty groups."""
        return self.fit.k

    @property
    def innovation_labels(self) -> pd.Series:
        """The group of each series in the innovations, from 0; −1 for a dropped series."""
        return self.fit.innovation_fit.labels

    def list_groups(self) -> dict[int, list[str]]:
        """Return the names of the series in each group."""
        return self.fit.selected_fit.list_groups()

    def describe_fit(self) -> list[str]:
        """Return sentences on the evidence of groups, their stability and the comparisons."""
        sections = summary.build_sections(self.fit)
        sentences = [sentence for section in sections for sentence in section.sentences]
        return sentences + self.describe_comparisons()

    def describe_comparisons(self) -> list[str]:
        """Return sentences that compare the groups with others, and the network with AR(1)."""
        sentences = summary.describe_comparisons(self.fit)
        if self.agreement is not None and self.user_labels is not None:
            sentences += summary.describe_agreement(self.user_labels, self.agreement)
        return sentences + summary.describe_forecast_errors(self.fit)

    def describe_panel(self) -> str:
        """Return the panel's dimensions, nominal step and time span as text."""
        axis = self.fit.panel.time_axis
        step, span = map(axis.format_duration, (axis.step, axis.span))
        return f"{len(self.labels)} series, {len(axis.times):,} times, every {step} for {span}"

    def __str__(self) -> str:
        paragraphs = [[f"{self.source}: {self.describe_panel()}."]]
        paragraphs.append([f"Warning: {warning}" for warning in self.fit.panel_warnings])
        for section in summary.build_sections(self.fit):
            groups = section.grouping.list_groups() if section.grouping.k > 1 else {}
            lines = section.sentences + [
                f"Group {group} ({len(names)} series): {format_name_list(names, 6)}"
                for group, names in groups.items()
            ]
            paragraphs.append([f"{section.heading}:", *(f"  {line}" for line in lines)])
        paragraphs += [
            self.describe_comparisons(),
            [f"Warning: {warning}" for warning in self.fit.model_warnings],
            [f"Note: {note}" for note in self.fit.notes],
        ]
        return "\n\n".join("\n".join(lines) for lines in paragraphs if lines)

    def to_record(self) -> dict[str, Any]:
        """Return the contents of summary.json, with None for a value that is absent or NaN."""
        fit, panel, baseline = self.fit, self.fit.panel, self.fit.baseline_fit
        drift, innovations = fit.drift_fit, fit.innovation_fit
        periods = panel.seasonality.methods.items()
        is_observed = panel.values.notna().to_numpy()
        record = {
            "k": self.k,
            "estimator": fit.selected_fit.estimator,
            "summary": self.describe_fit(),
            "group_sizes": [len(names) for names in self.list_groups().values()],
            "stability": _get_stability(fit.selected_fit),
            "drift_k": drift and drift.k,
            **build_drift_record(drift),
            "innovation_k": innovations.k,
            "innovation_p_value": innovations.p_value,
            "innovation_group_sizes": [len(names) for names in innovations.list_groups().values()],
            "innovation_stability": _get_stability(innovations),
            "innovation_increments": innovations.increment_count,
            "observed_increments": np.count_nonzero(is_observed[1:] & is_observed[:-1]),
            "baseline_stability": _get_stability(baseline),
            "baseline_agreement": baseline and compute_agreement(fit.selected_fit, baseline),
            "agreement": None if self.agreement is None else self.agreement.to_dict("records"),
            "forecast_errors": fit.forecast_errors and asdict(fit.forecast_errors),
            "series": len(self.labels),
            "times": len(panel.values),
            "time_unit": panel.time_axis.unit,
            "periods": [{"length": period, "method": method} for period, method in periods],
            "left_out": fit.dropped_series,
            "warnings": fit.warnings,
            "notes": fit.notes,
            "source": self.source,
            "options": asdict(fit.options),
            "version": __version__,
        }
        return _convert_to_json_types(record)

    def build_series_table(self) -> pd.DataFrame:
        """Return the contents of series.csv: each series' groups, confidence and diagnostics."""
        fit, table = self.fit, pd.DataFrame({"group": self.labels})
        drift, innovations = fit.drift_fit, fit.innovation_fit
        if drift is fit.selected_fit and drift.partition.membership is not None:
            table["probability"] = pd.Series(drift.partition.membership, drift.names)
        if fit.stability is not None:
            table["stability"] = fit.stability.by_series
        if drift is not None and drift is not fit.selected_fit:
            table["drift_group"] = drift.labels
        table["innovation_group"] = innovations.labels
        if innovations.stability is not None:
            table["innovation_stability"] = innovations.stability.by_series
        if fit.baseline_fit is not None:
            table["baseline_group"] = fit.baseline_fit.labels
        if self.user_labels is not None:
            table["own_label"] = self.user_labels
        table = table.join(fit.diagnostics)
        if fit.dropped_series:
            table["left_out"] = pd.Series(fit.dropped_series)
        return table


def _get_stability(grouping: Grouping | None) -> float | None:
    return grouping.stability.mean_ari if grouping and grouping.stability else None


def _convert_to_json_types(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, dict):
        return {key: _convert_to_json_types(entry) for key, entry in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_convert_to_json_types, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value
