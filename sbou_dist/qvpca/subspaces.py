"""The Sobolev inner product of curves, eigenpairs in it, and distances between subspaces."""

import math

import numpy as np


def _to_sobolev_coordinates(curves: np.ndarray, maturities: np.ndarray) -> np.ndarray:
    """Return rows whose dot products are ⟨f, g⟩ = f(a) g(a) + Σ Δf Δg / Δx, with a = min x."""
    order = np.argsort(maturities)
    spacings = np.append(1.0, np.diff(maturities[order]))
    return np.diff(curves[..., order], prepend=0.0) / np.sqrt(spacings)


def subspace_distance(
    first: np.ndarray, second: np.ndarray, maturities: np.ndarray | None = None
) -> float:
    """Compute the distance (5.4) between the spans of two sets of rows.

    Parameters
    ----------
    first, second : array of shape (n_rows, n_columns) or (n_columns,)
        Linearly independent rows. The numbers of rows may differ.
    maturities : array of shape (n_columns,), optional
        The maturities of the Sobolev inner product. By default the product is Euclidean.

    Returns
    -------
    float
        From 0 for equal spans to 1 for orthogonal ones.
    """
    spans = sorted((np.atleast_2d(first), np.atleast_2d(second)), key=len)
    if len(spans[1]) == 0:
        return 0.0
    if maturities is not None:
        spans = [_to_sobolev_coordinates(rows, np.asarray(maturities)) for rows in spans]
    min_basis, max_basis = (np.linalg.qr(rows.T).Q for rows in spans)
    # Sum the squared sines, because 1 − Σ cos² cannot resolve distances below 1e-8.
    squared_sines = np.sum((min_basis - max_basis @ (max_basis.T @ min_basis)) ** 2)
    return math.sqrt((max_basis.shape[1] - min_basis.shape[1] + squared_sines) / max_basis.shape[1])


def compute_eigenpairs(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return a positive semi-definite matrix's eigenvalues, descending, and eigenvector rows."""
    values, vectors = np.linalg.eigh(matrix)
    return np.maximum(values[::-1], 0.0), vectors.T[::-1]


def compute_operator_eigenpairs(
    kernel: np.ndarray, maturities: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """Return the eigenvalues and orthonormal eigenfunctions of f ↦ ⟨Q(u, ·), f⟩ (Lemma 8.1).

    The inner product is Sobolev, or Euclidean if `maturities` is None. The eigenvalues are those
    of the paper's (2M + 1)-square Gram matrix, obtained from an N × N problem.
    """
    if maturities is None:
        return compute_eigenpairs(kernel)
    embedding = _to_sobolev_coordinates(np.eye(len(maturities)), maturities)
    values, vectors = compute_eigenpairs(embedding.T @ kernel @ embedding)
    return values, np.linalg.solve(embedding.T, vectors.T).T
