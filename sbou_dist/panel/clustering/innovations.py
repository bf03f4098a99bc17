"""The groups in a panel's innovations, with their number, test and stability."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from sbou_dist.inference.bayes.testing import SIGNIFICANCE_LEVEL
from sbou_dist.inference.innovations.clustering import cluster_scores, compute_modularities
from sbou_dist.inference.innovations.correlation import (
    compute_pairwise_correlation,
    compute_pairwise_covariance,
)
from sbou_dist.inference.innovations.residuals import (
    compute_normal_scores,
    compute_own_residuals,
    remove_cross_effects,
)
from sbou_dist.inference.innovations.testing import FactorTest, run_factor_test
from sbou_dist.panel.clustering.column_clustering import (
    cluster_columns,
    measure_column_stability,
    order_columns,
)
from sbou_dist.panel.clustering.grouping import Grouping, expand_labels
from sbou_dist.panel.fit_options import INNOVATIONS, FitOptions
from sbou_dist.panel.preprocessing.pipeline import PreprocessedPanel
from sbou_dist.panel.preprocessing.selection import MIN_SERIES

_DEFAULT_MAX_K = 20
_MIN_COPY_CORRELATION = 1 - 1e-5
# A clustering costs O(d²). Above this d, k comes from a sample of the series, and splits are fewer.
_WIDE_SERIES_COUNT, _WIDE_SPLIT_COUNT = 1000, 2


@dataclass(frozen=True)
class InnovationFit(Grouping):
    """The innovations of a panel and the groups in their correlation.

    Attributes
    ----------
    options : FitOptions
        The options of the fit.
    residuals : pandas.DataFrame
        The innovation of each series at each time, in its units and scaled to one nominal step.
    step : float
        The length of the nominal step.
    scores : pandas.DataFrame
        The normal scores of the residuals, without copies of other series.
    test : FactorTest
        The test that the innovations have at most one common factor.
    max_k : int
        The upper bound on the selected k.
    modularities : dict
        The score of each k that was tried; empty if k was given or the test found no groups.
    """

    options: FitOptions
    residuals: pd.DataFrame
    step: float
    scores: pd.DataFrame
    test: FactorTest
    max_k: int
    modularities: dict[int, float]

    @property
    def p_value(self) -> float:
        return self.test.p_value

    @property
    def has_evidence(self) -> bool:
        return self.p_value <= SIGNIFICANCE_LEVEL

    @property
    def increment_count(self) -> int:
        """The number of increments, over all series, that were used."""
        return int(self.residuals.count().sum())

    def fit_labels(self, k: int) -> pd.Series:
        return cluster_columns(self.scores, cluster_scores, k, self.options.seed)

    def compute_covariance(self) -> pd.DataFrame:
        """Return the covariance of the innovations per unit time."""
        covariance, names = (
            compute_pairwise_covariance(self.residuals.to_numpy()),
            self.residuals.columns,
        )
        return pd.DataFrame(covariance / self.step, names, names)


def fit_innovations(panel: PreprocessedPanel, options: FitOptions) -> InnovationFit:
    axis, values, seed = panel.time_axis, panel.values.to_numpy(), options.seed
    residuals = compute_own_residuals(values, axis.times / axis.step)
    order = order_columns(residuals)
    # The groups use each series' own residuals, which keep what a group predicts of itself. The
    # test uses those of the whole panel, so that a network in the drift cannot make it reject.
    scores = pd.DataFrame(compute_normal_scores(residuals), columns=panel.values.columns)
    scores = scores.iloc[:, order]
    effective_fraction = remove_cross_effects(residuals, values)
    effective_fraction *= panel.seasonality.retained_variance_fraction
    copies = _find_copies(scores)
    scores = scores.drop(columns=list(copies))
    d = scores.shape[1]
    max_k = min(options.max_k or min(_DEFAULT_MAX_K, d // 2), d, _WIDE_SERIES_COUNT)
    test_scores = compute_normal_scores(
        residuals[:, panel.values.columns.get_indexer(scores.columns)]
    )
    test = run_factor_test(test_scores, max_k, np.random.default_rng(seed), effective_fraction)

    modularities = {}
    factor_count = test.count_factors() if test.p_value <= SIGNIFICANCE_LEVEL else 0
    if options.k is None and max_k > 1 and factor_count:
        # k groups leave k − 1 factors, of which the weaker may lie below the noise.
        counts = range(2, min(max_k, 2 * (factor_count + 1)) + 1)
        sample = np.linspace(0, d - 1, min(d, _WIDE_SERIES_COUNT)).round().astype(int)
        modularities = compute_modularities(scores.to_numpy()[:, sample], counts, seed)
    k = options.k or max(modularities, key=modularities.__getitem__, default=1)
    labels, resamples = cluster_columns(scores, cluster_scores, k, seed), options.resamples
    if d > _WIDE_SERIES_COUNT:
        resamples = min(resamples, _WIDE_SPLIT_COUNT)
    stability = measure_column_stability(
        panel, scores, cluster_scores, labels, replace(options, resamples=resamples)
    )
    return InnovationFit(
        estimator=INNOVATIONS,
        labels=expand_labels(labels, panel, copies),
        stability=stability,
        options=options,
        residuals=pd.DataFrame(residuals, panel.values.index, panel.values.columns, copy=False),
        step=axis.step,
        scores=scores,
        test=test,
        max_k=max_k,
        modularities=modularities,
    )


def _find_copies(scores: pd.DataFrame) -> dict[str, str]:
    """Map each rescaled copy of a series to that series, since a pair would pass for a group."""
    is_copy = np.tril(
        np.abs(compute_pairwise_correlation(scores.to_numpy())) > _MIN_COPY_CORRELATION, -1
    )
    rows, names = np.flatnonzero(is_copy.any(axis=1)), scores.columns
    if len(names) - len(rows) < MIN_SERIES:
        return {}
    return dict(zip(names[rows[::-1]], names[is_copy[rows[::-1]].argmax(axis=1)], strict=True))
