"""Partitioning of a panel's series by a registered estimator."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from sbou_dist.errors import InputError
from sbou_dist.inference.bayes.testing import group_test
from sbou_dist.inference.moments import Moments
from sbou_dist.studies.sbou.estimator import EstimatorOptions, Partition
from sbou_dist.studies.sbou.registry import ESTIMATORS


def sort_series_canonically(moments: Moments) -> tuple[Moments, np.ndarray]:
    """Sort the series by a unit-free statistic, so that column order cannot affect random starts.

    Return the sorted moments and the inverse permutation.
    """
    order = np.argsort(np.diag(moments.variation) / np.diag(moments.gram), kind="stable")
    return moments.select_series(order), np.argsort(order)


def fit_labels(moments: Moments, estimator: str, k: int, seed: int) -> np.ndarray:
    cluster_panel = ESTIMATORS[estimator].cluster_panel
    assert cluster_panel is not None
    moments, inverse = sort_series_canonically(moments)
    return cluster_panel(moments, EstimatorOptions(k=k), np.random.default_rng(seed))[inverse]


def fit_partition(
    moments: Moments, estimator: str, k: int | None, max_k: int | None, seed: int
) -> Partition:
    """Fit labels, edges, the p-value and, if `k` is None, k.

    `bayes` supplies those that `estimator` lacks.
    """
    partition_panel = ESTIMATORS[estimator].partition_panel
    if partition_panel is None:
        partition = fit_partition(moments, "bayes", k, max_k, seed)
        labels = fit_labels(moments, estimator, partition.k, seed)
        return replace(partition, labels=labels, membership=None)
    moments, inverse = sort_series_canonically(moments)
    partition = partition_panel(moments, k, max_k, seed)
    if partition.p_value is None:
        p_value = group_test(moments, np.random.default_rng(seed)).p_value
        partition = replace(partition, p_value=p_value)
    labels, edges = partition.labels[inverse], partition.edges[np.ix_(inverse, inverse)]
    membership = None if partition.membership is None else partition.membership[inverse]
    return replace(partition, labels=labels, edges=edges, membership=membership)


def fit_block_labels(
    compute_moments: Callable[[np.ndarray], Moments],
    estimator: str,
    k: int,
    seed: int,
    block_indices: np.ndarray,
) -> np.ndarray:
    return fit_labels(_require_variation(compute_moments(block_indices)), estimator, k, seed)


def _require_variation(moments: Moments) -> Moments:
    variances = np.diag(moments.gram) / moments.duration
    limits = 1e-9 * moments.steps * variances / moments.duration
    if (variances <= 0).any() or (np.diag(moments.variation) <= limits).any():
        raise InputError("a series is constant in one half of the time blocks")
    return moments
