"""The algebraically largest eigenpairs of a symmetric matrix."""

import numpy as np
from scipy.linalg import eigh
from scipy.sparse.linalg import eigsh

MIN_LANCZOS_DIMENSION = 600


def compute_top_eigenpairs(matrix: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the `count` largest eigenvalues, descending, and their eigenvectors as columns."""
    d = len(matrix)
    if d < max(MIN_LANCZOS_DIMENSION, 10 * count):
        values, vectors = eigh(matrix, subset_by_index=(d - count, d - 1), check_finite=False)
    else:
        start = np.random.default_rng(0).standard_normal(d).astype(matrix.dtype)
        values, vectors = eigsh(matrix, count, which="LA", v0=start, tol=1e-3)
    return values[::-1], vectors[:, ::-1]
