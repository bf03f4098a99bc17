"""The error covariance of an estimate, allowing for changing variance and serial correlation.

The error is Σ uₜpₜᵀ for scores u and influences p, with terms correlated up to a known bandwidth.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

_MIN_VARIANCE_FRACTION = 0.05
_MIN_EIGENVALUE_FRACTION = 1e-3


@dataclass(frozen=True)
class KroneckerCovariance:
    """Entries (i, j) and (k, l) have the covariance `rows[i, k] * columns[j, l]`."""

    rows: np.ndarray
    columns: np.ndarray

    def compute_variances(self) -> np.ndarray:
        return np.outer(np.diag(self.rows), np.diag(self.columns))

    def scale_entries(self, rows: np.ndarray, columns: np.ndarray) -> KroneckerCovariance:
        """Return the covariance after entry (i, j) is multiplied by `rows[i] * columns[j]`."""
        return KroneckerCovariance(
            self.rows * np.outer(rows, rows), self.columns * np.outer(columns, columns)
        )

    def match_variances(self, variances: np.ndarray) -> KroneckerCovariance:
        """Rescale rows and columns to fit the logarithms of the off-diagonal `variances`."""
        d = len(variances)
        logs = np.log(variances / self.compute_variances())
        np.fill_diagonal(logs, 0)
        mean = logs.sum() / (d * (d - 1))
        rows, columns = (logs.sum(axis) / (d - 1) - mean / 2 for axis in (1, 0))
        return self.scale_entries(np.exp(rows / 2), np.exp(columns / 2))


def sum_lagged_products(
    multiply_rows: Callable[[slice, slice], np.ndarray], bandwidth: int
) -> np.ndarray:
    """Return variances from `multiply_rows(late, early)`, summed over lags of either sign."""
    total = square = multiply_rows(slice(None), slice(None))
    for lag in range(1, bandwidth + 1):
        total = total + 2 * multiply_rows(slice(lag, None), slice(None, -lag))
    # The truncated kernel is unbiased for a moving average, but need not be positive.
    return np.maximum(total, _MIN_VARIANCE_FRACTION * square)


def compute_entry_variances(
    scores: np.ndarray, influences: np.ndarray, bandwidth: int
) -> np.ndarray:
    def multiply_rows(late: slice, early: slice) -> np.ndarray:
        return (scores[late] * scores[early]).T @ (influences[late] * influences[early])

    return sum_lagged_products(multiply_rows, bandwidth)


def estimate_kronecker_covariance(
    scores: np.ndarray, influences: np.ndarray, bandwidth: int
) -> KroneckerCovariance:
    """Return the Kronecker product that has the mean covariance within rows and within columns."""
    norms = [np.linalg.norm(terms, axis=0) for terms in (scores, influences)]
    row_count, d = scores.shape
    rows, columns = np.zeros((d, d)), np.zeros((d, d))
    for lag in range(bandwidth + 1):
        row_product, column_product = (
            terms[lag:].T @ terms[: row_count - lag] / np.outer(norm, norm)
            for terms, norm in zip((scores, influences), norms, strict=True)
        )
        weight = (1 if lag else 0.5) / d
        rows += weight * np.trace(column_product) * (row_product + row_product.T)
        columns += weight * np.trace(row_product) * (column_product + column_product.T)
    if bandwidth:
        rows, columns = _raise_eigenvalues(rows), _raise_eigenvalues(columns)
    covariance = KroneckerCovariance(rows, columns * d / np.trace(rows) / row_count)
    return covariance.scale_entries(*norms)


def _raise_eigenvalues(matrix: np.ndarray) -> np.ndarray:
    values, vectors = np.linalg.eigh(matrix)
    floor = _MIN_EIGENVALUE_FRACTION * np.abs(values).mean()
    return vectors * np.maximum(values, floor) @ vectors.T
