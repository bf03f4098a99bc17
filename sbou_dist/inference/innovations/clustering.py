"""Clustering of a correlation matrix by the consensus of several graphs, and the choice of k.

Each graph fails differently. The correlations blur groups under a strong common factor, the partial
correlations are noisy in short panels, and nearest neighbours fragment large groups. All three miss
a shock that reaches the series at different times, which sums over several rows capture.
"""

from collections.abc import Iterable

import numpy as np
import scipy.linalg
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.ndimage import convolve1d

from sbou_dist.inference.drift import residual_covariance
from sbou_dist.inference.innovations.correlation import estimate_correlation
from sbou_dist.inference.innovations.eigenpairs import compute_top_eigenpairs
from sbou_dist.inference.innovations.factor_models import compute_bifactor_likelihood
from sbou_dist.inference.kmeans import fit_kmeans
from sbou_dist.inference.moments import Moments
from sbou_dist.inference.spectral import normalise_rows

_DEGREE_REGULARIZATION = 0.1
_KMEANS_STARTS = 30
_LONG_RUN_ROWS = 4


class CorrelationGraphs:
    """The graphs of a correlation matrix from `row_count` rows, for up to `max_k` groups.

    `long_run` is the correlation of sums over successive rows, if the rows are at hand.
    """

    def __init__(
        self,
        correlation: np.ndarray,
        row_count: float,
        max_k: int,
        long_run: np.ndarray | None = None,
    ) -> None:
        self._correlation = correlation
        self._marginal = _clip_to_graph(correlation.copy())
        self._partial = _clip_to_graph(compute_partial_correlation(correlation, row_count))
        self._sorted_weights = np.sort(self._marginal, axis=1)
        graphs = [self._marginal, self._partial]
        graphs += [] if long_run is None else [_clip_to_graph(long_run.copy())]
        self._spectra = [_embed_graph(graph, 2 * max_k) for graph in graphs]

    def fit_labels(self, k: int, rng: np.random.Generator) -> np.ndarray:
        """Return labels from 0 to k − 1.

        k-means on the graphs' joint embedding favours groups of equal size, and average linkage
        does not. The likelihood of a factor model decides between the two.
        """
        spectra = [*self._spectra, _embed_graph(self._build_neighbour_graph(k), 2 * k)]
        points = np.hstack([normalise_rows(vectors[:, :k]) for _, vectors in spectra])
        weighted_points = np.hstack(
            [
                normalise_rows((vectors * np.sqrt(values.clip(0)))[:, : 2 * k])
                for values, vectors in spectra
            ]
        )
        tree = linkage(weighted_points, "average", "sqeuclidean")
        tree[:, 2] = np.arange(len(tree))  # without ties in height, the cut gives exactly k groups
        candidates = fit_kmeans(points, k, rng, _KMEANS_STARTS), fcluster(tree, k, "maxclust") - 1
        return max(candidates, key=lambda x: compute_bifactor_likelihood(self._correlation, x))

    def compute_modularity(self, labels: np.ndarray) -> float:
        """Return Newman's modularity in the graph of the positive partial correlations."""
        indicators = np.eye(labels.max() + 1, dtype=self._partial.dtype)[labels]
        weights = indicators.T @ self._partial @ indicators
        weights /= weights.sum() or 1
        return float(np.trace(weights) - np.sum(weights.sum(axis=0) ** 2))

    def _build_neighbour_graph(self, k: int) -> np.ndarray:
        """Keep the d / k largest correlations of each series, which is the mean size of a group."""
        thresholds = self._sorted_weights[:, [-max(len(self._marginal) // k, 1)]]
        directed = self._marginal * (self._marginal >= thresholds)
        return directed + directed.T


def compute_partial_correlation(correlation: np.ndarray, row_count: float) -> np.ndarray:
    """Return the partial correlations, with a ridge at the largest eigenvalue of pure noise."""
    d = len(correlation)
    ridge = float(1 + np.sqrt(d / row_count)) ** 2
    shifted = correlation + np.diag(np.full(d, ridge, correlation.dtype))
    precision = scipy.linalg.inv(shifted, overwrite_a=True, assume_a="pos")
    scales = 1 / np.sqrt(np.diag(precision))
    return precision * -scales * scales[:, None]


def _clip_to_graph(matrix: np.ndarray) -> np.ndarray:
    np.fill_diagonal(matrix, 0)
    return matrix.clip(0, out=matrix)


def _embed_graph(graph: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the leading eigenpairs of the regularized, degree-normalized adjacency matrix."""
    degrees = graph.sum(axis=1)
    scales = 1 / np.sqrt(degrees + _DEGREE_REGULARIZATION * (degrees.mean() or 1))
    return compute_top_eigenpairs(graph * scales * scales[:, None], min(count, len(graph)))


def _build_graphs(scores: np.ndarray, max_k: int) -> CorrelationGraphs:
    sums = convolve1d(np.nan_to_num(scores), np.ones(_LONG_RUN_ROWS), axis=0, mode="constant")
    sums[np.isnan(scores)] = np.nan
    return CorrelationGraphs(*estimate_correlation(scores), max_k, estimate_correlation(sums)[0])


def cluster_scores(scores: np.ndarray, k: int, rng: np.random.Generator) -> np.ndarray:
    """Return `k` groups of the columns of `scores` (n, d), which may hold NaN."""
    return _build_graphs(scores, k).fit_labels(k, rng)


def compute_modularities(scores: np.ndarray, counts: Iterable[int], seed: int) -> dict[int, float]:
    """Return the modularity of the groups for each k in `counts`. The highest selects k."""
    counts = list(counts)
    graphs = _build_graphs(scores, max(counts))
    return {
        k: graphs.compute_modularity(graphs.fit_labels(k, np.random.default_rng(seed)))
        for k in counts
    }


def cluster_innovations(moments: Moments, k: int, rng: np.random.Generator) -> np.ndarray:
    """Return `k` groups in the correlation of the residuals of the drift that `moments` give."""
    covariance = residual_covariance(moments)
    deviations = np.sqrt(np.diag(covariance))
    correlation = covariance / np.outer(deviations, deviations)
    return CorrelationGraphs(correlation, moments.steps - moments.dimension, k).fit_labels(k, rng)
