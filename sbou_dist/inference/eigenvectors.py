"""The eigenvectors of a symmetric matrix whose eigenvalues are largest in absolute value."""

import numpy as np
from scipy.linalg import lapack
from scipy.sparse.linalg import ArpackError, eigsh

from sbou_dist.kernels.tridiagonal import bisect_eigenvalues

_MIN_PARTIAL_DIMENSION = 30
_MIN_FLOAT32_DIMENSION = 128
_MIN_LANCZOS_DIMENSION = 400
_MIN_ROWS_PER_VECTOR = 50  # below this ratio of d to k, Lanczos iteration is slower


def compute_leading_eigenvectors(matrix: np.ndarray, k: int) -> np.ndarray:
    """Return the k leading eigenvectors as columns, by descending absolute eigenvalue.

    For large d only these k are computed, by inverse iteration on the tridiagonal form.
    """
    d = len(matrix)
    if d >= max(_MIN_PARTIAL_DIMENSION, 4 * k):
        sytrd, ormqr = lapack.get_lapack_funcs(("sytrd", "ormqr"), [matrix])
        reflectors, diagonal, subdiagonal, tau, _ = sytrd(matrix.T, lower=1, lwork=8 * d)
        bit_count = np.finfo(diagonal.dtype).nmant + 2
        diagonal, subdiagonal = diagonal.astype(float), subdiagonal.astype(float)
        values = bisect_eigenvalues(diagonal, subdiagonal, np.sort(np.arange(-k, k) % d), bit_count)
        indices = _find_leading_indices(values, k)
        single_block, ascending = (np.ones(d, np.int32), np.full(d, d, np.int32)), np.sort(indices)
        vectors, error_code = lapack.dstein(diagonal, subdiagonal, values[ascending], *single_block)
        if not error_code and np.isfinite(vectors).all():
            vectors[1:] = ormqr("L", "N", reflectors[1:, :-1], tau, vectors[1:], k)[0]
            return vectors[:, np.searchsorted(ascending, indices)]
    values, vectors = np.linalg.eigh(matrix)
    return vectors[:, _find_leading_indices(values, k)]


def approximate_leading_eigenvectors(matrix: np.ndarray, k: int) -> np.ndarray:
    """Compute the k leading eigenvectors of an estimated matrix, in float32 for large d.

    The rounding error is negligible relative to the estimation error.
    """
    d = len(matrix)
    if d < _MIN_FLOAT32_DIMENSION:
        return compute_leading_eigenvectors(matrix, k)
    scale = 1 / (np.linalg.norm(matrix) or 1)
    scaled = np.multiply(matrix, scale, out=np.empty((d, d), np.float32))
    use_lanczos = d >= max(_MIN_LANCZOS_DIMENSION, _MIN_ROWS_PER_VECTOR * k)
    vectors = _run_lanczos(scaled, k) if use_lanczos else None
    return (compute_leading_eigenvectors(scaled, k) if vectors is None else vectors).astype(float)


def _run_lanczos(matrix: np.ndarray, k: int) -> np.ndarray | None:
    """Return the k leading eigenvectors, or None on failure.

    Lanczos iteration can miss a repeated eigenvalue, which then dominates the deflated matrix.
    """
    initial_vectors = np.random.default_rng(0).standard_normal((2, len(matrix)), matrix.dtype)
    try:
        values, vectors = eigsh(matrix, k, v0=initial_vectors[0], maxiter=50)
        deflated = matrix - vectors * values @ vectors.T
        (next_value,), _ = eigsh(deflated, 1, v0=initial_vectors[1], tol=0.01, maxiter=50)
    except ArpackError:
        return None
    is_complete = abs(next_value) <= np.abs(values).min()
    return vectors[:, _find_leading_indices(values, k)] if is_complete else None


def _find_leading_indices(values: np.ndarray, k: int) -> np.ndarray:
    return np.argsort(-np.abs(values), kind="stable")[:k]
