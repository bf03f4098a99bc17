"""Clustering of the columns of a table that has a row for each row of the panel."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from sbou_dist.panel.clustering.grouping import NO_GROUP, Stability, measure_stability
from sbou_dist.panel.fit_options import FitOptions
from sbou_dist.panel.preprocessing.pipeline import PreprocessedPanel

type ClusterFunction = Callable[[np.ndarray, int, np.random.Generator], np.ndarray]

_MIN_VALUES = 5


def order_columns(values: np.ndarray) -> np.ndarray:
    """Order the columns by a unit-free statistic, so that column order affects no result."""
    deviations = np.abs(values - np.nanmean(values, axis=0))
    return np.argsort(np.nanmean(deviations, axis=0) / np.nanstd(values, axis=0), kind="stable")


def cluster_columns(table: pd.DataFrame, cluster: ClusterFunction, k: int, seed: int) -> pd.Series:
    """Apply `cluster(values, k, rng)`. A column that is constant or nearly empty gets NO_GROUP."""
    columns = np.flatnonzero((table.count() >= _MIN_VALUES) & (table.max() > table.min()))
    labels, values = np.full(table.shape[1], NO_GROUP), table.to_numpy()
    if (k := min(k, len(columns))) > 1:
        labels[columns] = cluster(values[:, columns], k, np.random.default_rng(seed))
    else:
        labels[columns] = 0
    return pd.Series(labels, table.columns)


def measure_column_stability(
    panel: PreprocessedPanel,
    table: pd.DataFrame,
    cluster: ClusterFunction,
    labels: pd.Series,
    options: FitOptions,
) -> Stability | None:
    """Measure the stability of `labels`, which are the result of `cluster_columns` for `table`."""
    blocks, k = panel.split_rows(np.arange(len(table))), int(labels.max()) + 1

    def fit_blocks(block_indices: np.ndarray) -> np.ndarray:
        rows = np.sort(np.concatenate([blocks[index] for index in block_indices]))
        return cluster_columns(table.iloc[rows], cluster, k, options.seed).to_numpy()

    return measure_stability(labels, fit_blocks, options)
