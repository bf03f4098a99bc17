"""Algorithm 1 of the SBOU paper, and its correlation baseline."""

import numpy as np

from sbou_dist.inference.eigenvectors import approximate_leading_eigenvectors
from sbou_dist.inference.kmeans import fit_kmeans
from sbou_dist.inference.moments import Moments


def normalise_rows(matrix: np.ndarray) -> np.ndarray:
    """Scale each non-zero row to norm 1."""
    norms = np.sqrt(np.einsum("ij,ij->i", matrix, matrix))[:, None]
    return matrix / np.where(norms > 0, norms, 1)


def spectral_embedding(drift: np.ndarray, k: int) -> np.ndarray:
    """Return X̂*, the row-normalised leading eigenvectors of Ψ̂ + Ψ̂ᵀ; Ψ̂ is Q̂ off the diagonal."""
    network = drift + drift.T
    np.fill_diagonal(network, 0)
    return normalise_rows(approximate_leading_eigenvectors(network, k))


def spectral_labels(drift: np.ndarray, k: int, rng: np.random.Generator) -> np.ndarray:
    """Cluster the series by k-means on the spectral embedding of the drift (Algorithm 1).

    Parameters
    ----------
    drift : ndarray of shape (d, d)
        An estimate of Q. Its diagonal is ignored.
    k : int
        The number of groups.
    rng : numpy.random.Generator
        Source of the k-means initialisations.

    Returns
    -------
    ndarray of int, shape (d,)
        Labels from 0 to k − 1. No group is empty.

    Raises
    ------
    InputError
        If `k` exceeds d.
    """
    return fit_kmeans(spectral_embedding(drift, k), k, rng)


def cluster_correlations(
    moments: Moments, k: int, rng: np.random.Generator, start_count: int = 10
) -> np.ndarray:
    """Apply k-means to the rows of the absolute correlation matrix of the levels."""
    covariance = moments.compute_centred_gram()
    scales = np.sqrt(np.diag(covariance))
    return fit_kmeans(np.abs(covariance) / np.outer(scales, scales), k, rng, start_count)
