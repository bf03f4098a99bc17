"""k-means with several random initialisations, each refined by Hartigan's method."""

import numpy as np

from sbou_dist.errors import InputError
from sbou_dist.kernels.kmeans import find_best_partition


def fit_kmeans(
    points: np.ndarray, k: int, rng: np.random.Generator, start_count: int = 10
) -> np.ndarray:
    """Return labels from 0 to k − 1 for the rows of `points`. No cluster is empty."""
    if not 1 <= k <= len(points):
        raise InputError(f"k = {k} groups cannot be formed from {len(points)} series")
    centred = points - points.mean(axis=0, dtype=np.float64)
    gram = centred @ centred.T
    sum_of_squares = np.trace(gram)
    if not np.isfinite(sum_of_squares):
        raise ValueError("the points to cluster are not all finite")
    return find_best_partition(gram, rng.random((start_count, k)), 1e-12 * sum_of_squares)
