"""The analysis of a panel: preprocessing, then the groups in its drift and in its innovations."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from sbou_dist.errors import InputError, require_integer
from sbou_dist.inference.scores import accuracy, compute_adjusted_rand_index
from sbou_dist.messages import format_option
from sbou_dist.panel.clustering.baseline import BaselineFit, fit_baseline
from sbou_dist.panel.clustering.diagnostics import (
    collect_warnings,
    compute_diagnostics,
    describe_collinearity,
)
from sbou_dist.panel.clustering.drift.data import MAX_SERIES, DriftUnavailableError
from sbou_dist.panel.clustering.drift.fit import DriftFit, fit_drift
from sbou_dist.panel.clustering.forecasting import (
    ForecastErrors,
    forecast_values,
    measure_forecast_errors,
)
from sbou_dist.panel.clustering.grouping import NO_GROUP, Grouping, Stability
from sbou_dist.panel.clustering.innovations import InnovationFit, fit_innovations
from sbou_dist.panel.fit_options import BASELINE, INNOVATIONS, FitOptions
from sbou_dist.panel.preprocessing.pipeline import PreprocessedPanel, preprocess_panel
from sbou_dist.panel.preprocessing.restoration import restore_forecast


@dataclass(frozen=True)
class GroupFit:
    """The groups of a panel. `labels`, `k` and `stability` are those of `selected_fit`.

    Attributes
    ----------
    options : FitOptions
        The options of the fit.
    panel : PreprocessedPanel
        The preprocessed data.
    drift_fit : DriftFit or None
        The drift and the groups in its network; None if the panel does not identify the drift.
    innovation_fit : InnovationFit
        The innovations and the groups in their correlation.
    baseline_fit : BaselineFit or None
        The groups by k-means on the absolute correlations, at the same k. Above 1,000 series it is
        fitted only as the selected estimator.
    diagnostics : pandas.DataFrame
        The diagnostics of each usable series.
    panel_warnings : list of str
        What does not apply to the panel as a whole, such as the drift if the rows are too few.
    model_warnings : list of str
        The departures from the drift's model.
    """

    options: FitOptions
    panel: PreprocessedPanel
    drift_fit: DriftFit | None
    innovation_fit: InnovationFit
    baseline_fit: BaselineFit | None
    diagnostics: pd.DataFrame
    panel_warnings: list[str]
    model_warnings: list[str]

    @property
    def warnings(self) -> list[str]:
        return self.panel_warnings + self.model_warnings

    @property
    def groupings(self) -> dict[str, Grouping]:
        """The fit of each estimator that was run, by name."""
        fits = (self.drift_fit, self.innovation_fit, self.baseline_fit)
        return {fit.estimator: fit for fit in fits if fit is not None}

    @property
    def selected_fit(self) -> Grouping:
        """The fit of `options.estimator`, or `innovation_fit` if that needs the missing drift."""
        return self.groupings.get(self.options.estimator, self.innovation_fit)

    @property
    def labels(self) -> pd.Series:
        """The group of every series of the panel, from 0; NO_GROUP for a dropped series."""
        return self.selected_fit.labels

    @property
    def k(self) -> int:
        """The number of non-empty groups."""
        return self.selected_fit.k

    @property
    def stability(self) -> Stability | None:
        return self.selected_fit.stability

    @property
    def p_value(self) -> float:
        """The p-value of the test of no groups, in the structure that gave `k`."""
        if self.drift_fit is None or self.selected_fit is self.innovation_fit:
            return self.innovation_fit.p_value
        return self.drift_fit.p_value

    @property
    def dropped_series(self) -> dict[str, str]:
        """The reason for each series that the selected estimator did not fit."""
        is_drift_selected = self.selected_fit is self.drift_fit
        reasons = self.drift_fit.dropped_series if self.drift_fit and is_drift_selected else {}
        return self.panel.dropped_series | reasons

    @property
    def notes(self) -> list[str]:
        """A note for each change to the data."""
        return self.panel.notes + (self.drift_fit.notes if self.drift_fit else [])

    @cached_property
    def forecast_errors(self) -> ForecastErrors | None:
        """The hold-out errors, which refit the drift on first use; None if the rows are too few."""
        if self.drift_fit is None:
            return None
        return measure_forecast_errors(self.panel, self.drift_fit)

    def forecast(self, steps: int = 1) -> pd.DataFrame:
        """Return the expected values of the usable series at the next `steps` times."""
        require_integer("steps", steps, 1)
        values = forecast_values(self.panel, self.drift_fit, steps)
        return restore_forecast(self.panel, values, self.options.transform)

    def compare_labels(self, user_labels: pd.Series) -> pd.DataFrame:
        """Score each estimator against `user_labels`, at its own k and at their count."""
        user_labels, rows = user_labels.reindex(self.panel.values.columns).dropna(), []
        for grouping in sorted(self.groupings.values(), key=lambda g: g is not self.selected_fit):
            for k in dict.fromkeys([grouping.k, max(user_labels.nunique(), 1)]):
                labels = grouping.labels if k == grouping.k else grouping.fit_labels(k)
                if (pair := _align_labels(user_labels, labels)).shape[1] > 1:
                    ari = compute_adjusted_rand_index(*pair)
                    rows.append((grouping.estimator, k, ari, accuracy(*pair)))
        return pd.DataFrame(rows, columns=["estimator", "k", "ari", "accuracy"])


def compute_agreement(first: Grouping, second: Grouping) -> float:
    """Return the adjusted Rand index over the series that both have fitted."""
    labels = first.labels[first.labels != NO_GROUP]
    return compute_adjusted_rand_index(*_align_labels(labels, second.labels))


def _align_labels(reference: pd.Series, labels: pd.Series) -> np.ndarray:
    """Return the codes (2, d) of the series of `reference` that have a group in `labels`."""
    labels = labels.reindex(reference.index, fill_value=NO_GROUP).to_numpy()
    return np.array([pd.factorize(reference)[0], labels])[:, labels != NO_GROUP]


def find_groups(raw_panel: pd.DataFrame, options: FitOptions) -> GroupFit:
    """Analyse `raw_panel`, which is a result of `read_panel`."""
    _check_group_counts(options, raw_panel.shape[1])
    panel = preprocess_panel(raw_panel, options)
    d, diagnostics = panel.values.shape[1], compute_diagnostics(panel)
    _check_group_counts(options, d)
    drift_fit: DriftFit | None = None
    panel_warnings, model_warnings = describe_collinearity(panel), []
    try:
        drift_fit = fit_drift(panel, _select_drift_options(options))
    except DriftUnavailableError as error:
        panel_warnings.append(_describe_missing_drift(str(error), options))
    else:
        model_warnings = [*collect_warnings(panel, diagnostics), *drift_fit.warnings]
        diagnostics = diagnostics.join(drift_fit.diagnostics)

    # A given k belongs to the selected estimator. Otherwise the innovations select their own.
    source_of_k = None if options.estimator == INNOVATIONS else drift_fit
    is_selected = source_of_k is None and options.estimator != BASELINE
    innovation_fit = fit_innovations(panel, options if is_selected else replace(options, k=None))
    baseline_fit = None
    if d <= MAX_SERIES or options.estimator == BASELINE:
        baseline_fit = fit_baseline(panel, options.k or (source_of_k or innovation_fit).k, options)
    return GroupFit(
        options,
        panel,
        drift_fit,
        innovation_fit,
        baseline_fit,
        diagnostics,
        panel_warnings,
        model_warnings,
    )


def _select_drift_options(options: FitOptions) -> FitOptions:
    if options.estimator not in (INNOVATIONS, BASELINE):
        return options
    k = None if options.estimator == INNOVATIONS else options.k
    return replace(options, estimator=FitOptions.estimator, k=k)


def _describe_missing_drift(cause: str, options: FitOptions) -> str:
    message = f"The drift was not estimated: {cause}."
    if options.estimator in (INNOVATIONS, BASELINE):
        return message
    return f"{message} The labels and k are therefore those of the innovations."


def _check_group_counts(options: FitOptions, d: int) -> None:
    for keyword, value in (("k", options.k), ("max_k", options.max_k)):
        if value is not None and value > d:
            raise InputError(f"{format_option(keyword, value)} exceeds the {d} usable series.")
