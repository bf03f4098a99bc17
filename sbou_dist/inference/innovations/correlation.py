"""Second moments of columns with missing values, from the rows that each pair shares."""

import numpy as np

from sbou_dist.inference.innovations.eigenpairs import compute_top_eigenpairs

_MIN_OVERLAP = 5
_MIN_UNCORRECTED_WEIGHT = 0.5
_MAX_COMPLETION_RANK = 8
_ITERATIONS_PER_RANK = 5


def count_overlaps(values: np.ndarray) -> np.ndarray:
    """Return the number of rows in which both columns are observed, broadcastable to (d, d)."""
    is_observed = ~np.isnan(values)
    is_observed = is_observed[is_observed.any(axis=1)]
    if is_observed.all():
        return np.full((1, 1), float(len(is_observed)), values.dtype)
    indicators = is_observed.astype(values.dtype)
    return indicators.T @ indicators


def compute_pairwise_covariance(values: np.ndarray) -> np.ndarray:
    """Return the covariance about each column's own mean; NaN for a pair with too few rows."""
    centred, counts = np.nan_to_num(values - np.nanmean(values, axis=0)), count_overlaps(values)
    return centred.T @ centred / np.where(counts < _MIN_OVERLAP, np.nan, counts - 1)


def compute_pairwise_correlation(values: np.ndarray) -> np.ndarray:
    """Return the correlation about each column's own mean; 0 for a pair with too few rows."""
    centred, counts = np.nan_to_num(values - np.nanmean(values, axis=0)), count_overlaps(values)
    centred /= np.linalg.norm(centred, axis=0)
    correlation = centred.T @ centred
    if counts.size > 1:
        squares = np.square(centred).T @ (~np.isnan(values)).astype(values.dtype)
        norms = np.sqrt(squares * squares.T)
        correlation /= np.where((counts < _MIN_OVERLAP) | (norms == 0), np.inf, norms)
    return correlation


def estimate_correlation(values: np.ndarray) -> tuple[np.ndarray, float]:
    """Return a positive semi-definite correlation matrix, and the typical overlap of a pair.

    A pair is shrunk to a low-rank fit by the rows that it lacks. Taking it for uncorrelated would
    group the series by when they were observed.
    """
    correlation, counts = compute_pairwise_correlation(values), count_overlaps(values)
    if counts.size == 1:
        return correlation, counts.item()
    weights = np.minimum(counts / max(np.quantile(counts, 0.75), _MIN_OVERLAP), 1)
    weights[counts < _MIN_OVERLAP] = 0
    if weights.min() < _MIN_UNCORRECTED_WEIGHT:
        correlation = _complete_correlation(correlation, weights)
    diagonal = np.eye(len(correlation), dtype=correlation.dtype)
    shift = max(compute_top_eigenpairs(diagonal - correlation, 1)[0][0] - 1, 0)
    return (correlation + shift * diagonal) / (1 + shift), float(np.median(counts[counts > 0]))


def _complete_correlation(correlation: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Blend `correlation` by `weights` with a low-rank fit, whose rank is raised step by step."""
    np.fill_diagonal(weights, 0)  # the diagonal holds noise that no factor explains
    observed, complements = weights * correlation, 1 - weights
    completed = observed + complements * (observed.sum() / (weights.sum() or 1))
    max_rank = np.clip(len(correlation) // 5, 1, _MAX_COMPLETION_RANK)
    for rank in np.arange(1, max_rank + 1).repeat(_ITERATIONS_PER_RANK):
        values, vectors = compute_top_eigenpairs(completed, rank)
        completed = observed + complements * (vectors * values.clip(0) @ vectors.T).clip(-1, 1)
    np.fill_diagonal(completed, 1)
    return completed
