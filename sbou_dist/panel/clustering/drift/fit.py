"""The fit of a panel's drift: its estimate, groups, test and diagnostics."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd

from sbou_dist.errors import InputError
from sbou_dist.inference.bayes.testing import SIGNIFICANCE_LEVEL
from sbou_dist.inference.robust.continuum import is_continuum
from sbou_dist.inference.robust.verdict import screen_edges
from sbou_dist.panel.clustering.diagnostics import mask_returns
from sbou_dist.panel.clustering.drift import partitions
from sbou_dist.panel.clustering.drift.data import (
    DriftData,
    DriftUnavailableError,
    prepare_drift_data,
)
from sbou_dist.panel.clustering.drift.diagnostics import collect_warnings, compute_diagnostics
from sbou_dist.panel.clustering.drift.estimates import DriftEstimate, estimate_panel_drift
from sbou_dist.panel.clustering.drift.steps import describe_steps
from sbou_dist.panel.clustering.grouping import (
    Grouping,
    expand_labels,
    measure_stability,
)
from sbou_dist.panel.fit_options import FitOptions
from sbou_dist.panel.preprocessing.pipeline import PreprocessedPanel
from sbou_dist.studies.sbou.estimator import Partition


@dataclass(frozen=True)
class DriftFit(Grouping):
    """The drift of a panel and the groups in its network. Tables are indexed by series.

    Attributes
    ----------
    options : FitOptions
        The options of the fit.
    data : DriftData
        The series and steps that were used.
    estimate : DriftEstimate
        The numerical estimate, with what it detected in the data.
    partition : Partition
        The estimator's result for the fitted series, with the evidence for each k.
    is_continuum : bool
        Whether the groups only approximate a smoother network. Their probabilities are then NaN.
    p_value : float
        The p-value of the test that the drift's network has no groups.
    drift, standard_errors : pandas.DataFrame
        Q in dY = −QY dt + dL, in the data's units and corrected for first-order bias, and the
        standard errors of its entries.
    diagnostics : pandas.DataFrame
        The model diagnostics of each fitted series.
    warnings : list of str
        The departures from the model.
    """

    options: FitOptions
    data: DriftData
    estimate: DriftEstimate
    partition: Partition
    is_continuum: bool
    p_value: float
    drift: pd.DataFrame
    standard_errors: pd.DataFrame
    diagnostics: pd.DataFrame
    warnings: list[str]

    @property
    def names(self) -> pd.Index:
        """The names of the fitted series."""
        return self.drift.columns

    @property
    def has_evidence(self) -> bool:
        return self.p_value <= SIGNIFICANCE_LEVEL

    @property
    def is_k_given(self) -> bool:
        return self.options.k is not None

    @property
    def dropped_series(self) -> dict[str, str]:
        """The reason for each series that the preprocessed panel has and the drift lacks."""
        return self.data.dropped_series

    @property
    def notes(self) -> list[str]:
        return self.data.notes + describe_steps(self.estimate.is_observed, self.data.time_axis)

    @property
    def increment_count(self) -> int:
        """The number of increments, over all series, that were passed to the estimator."""
        return int(np.count_nonzero(self.estimate.is_observed))

    def fit_labels(self, k: int) -> pd.Series:
        moments, k = self.estimate.moments, min(k, len(self.names))
        labels = partitions.fit_labels(moments, self.estimator, k, self.options.seed)
        return pd.Series(labels, self.names)

    def compute_transition(self) -> np.ndarray:
        """Return A in E[Y(t + Δ) | Y(t)] = A Y(t) + constant, for the nominal step Δ."""
        return self.estimate.transition

    def mask_edges(self) -> np.ndarray:
        """Mark the off-diagonal entries whose probability exceeds 0.5."""
        return (self.partition.edges > 0.5) & ~np.eye(len(self.names), dtype=bool)

    def build_edge_table(self) -> pd.DataFrame:
        """Return a row for each edge, by descending |z-score|."""
        is_edge = self.mask_edges()
        targets, sources = np.nonzero(is_edge)
        drift, errors = self.drift.to_numpy()[is_edge], self.standard_errors.to_numpy()[is_edge]
        table = pd.DataFrame({"source": self.names[sources], "target": self.names[targets]})
        table = table.assign(drift=drift, standard_error=errors)
        if self.partition.has_edge_probabilities:
            table["probability"] = self.partition.edges[is_edge]
        return table.iloc[np.argsort(-np.abs(drift / errors))].reset_index(drop=True)


def fit_drift(panel: PreprocessedPanel, options: FitOptions) -> DriftFit:
    """Fit with `options.estimator`. Raise `DriftUnavailableError` if `panel` is unsuitable."""
    data, estimator, seed = prepare_drift_data(panel, options), options.estimator, options.seed
    names = data.values.columns
    if options.k is not None and options.k > len(names):
        raise DriftUnavailableError(
            f"its {len(names)} usable series are fewer than k = {options.k}"
        )
    try:
        estimate = estimate_panel_drift(panel, data, options)
        partition, has_continuum = _partition_series(estimate, options)
    except InputError as error:
        raise DriftUnavailableError(str(error)) from None
    assert partition.p_value is not None
    labels = pd.Series(partition.labels, names)
    fit_blocks = partial(
        partitions.fit_block_labels,
        estimate.compute_block_moments,
        estimator,
        labels.nunique(),
        seed,
    )
    diagnostics = compute_diagnostics(data, estimate)
    return DriftFit(
        estimator=estimator,
        labels=expand_labels(labels, panel, data.duplicate_series),
        stability=measure_stability(labels, fit_blocks, options),
        options=options,
        data=data,
        estimate=estimate,
        partition=partition,
        is_continuum=has_continuum,
        p_value=float(partition.p_value),
        drift=pd.DataFrame(estimate.drift, names, names),
        standard_errors=pd.DataFrame(estimate.standard_errors, names, names),
        diagnostics=diagnostics,
        warnings=collect_warnings(diagnostics, estimate, any(mask_returns(panel))),
    )


def _partition_series(estimate: DriftEstimate, options: FitOptions) -> tuple[Partition, bool]:
    """Return the partition less what cannot be trusted, and whether the network is a continuum."""
    d, seed = len(estimate.drift), options.seed
    max_k = options.max_k and min(options.max_k, d)
    partition = partitions.fit_partition(
        estimate.moments, options.estimator, options.k, max_k, seed
    )
    if estimate.robust and partition.p_value is not None:
        has_groups = partition.p_value <= SIGNIFICANCE_LEVEL
        edges = screen_edges(estimate.robust, partition.edges, has_groups)
        partition = replace(partition, edges=edges)
    if options.k is None and partition.k > 1 and partition.membership is not None:
        moments, inverse = partitions.sort_series_canonically(estimate.moments)
        if is_continuum(
            moments, partition.labels[np.argsort(inverse)], np.random.default_rng(seed)
        ):
            return replace(partition, membership=np.full(d, np.nan)), True
    return partition, False
