"""The SBOU paper's baseline: k-means on the absolute correlations of the levels."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from sbou_dist.inference.innovations.correlation import compute_pairwise_correlation
from sbou_dist.inference.kmeans import fit_kmeans
from sbou_dist.panel.clustering.column_clustering import (
    cluster_columns,
    measure_column_stability,
    order_columns,
)
from sbou_dist.panel.clustering.grouping import Grouping, expand_labels
from sbou_dist.panel.fit_options import BASELINE, FitOptions
from sbou_dist.panel.preprocessing.pipeline import PreprocessedPanel


@dataclass(frozen=True)
class BaselineFit(Grouping):
    """The groups by the correlations of `values`."""

    values: pd.DataFrame
    seed: int

    def fit_labels(self, k: int) -> pd.Series:
        return cluster_columns(self.values, _cluster_levels, k, self.seed)


def fit_baseline(panel: PreprocessedPanel, k: int, options: FitOptions) -> BaselineFit:
    values = panel.values.iloc[:, order_columns(panel.values.to_numpy())]
    labels = cluster_columns(values, _cluster_levels, k, options.seed)
    stability = measure_column_stability(panel, values, _cluster_levels, labels, options)
    labels = expand_labels(labels, panel, {})
    return BaselineFit(BASELINE, labels, stability, values, options.seed)


def _cluster_levels(values: np.ndarray, k: int, rng: np.random.Generator) -> np.ndarray:
    return fit_kmeans(np.abs(compute_pairwise_correlation(values)), k, rng)
