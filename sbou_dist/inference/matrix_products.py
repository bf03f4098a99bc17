"""Products of the rows of two blocks, by the SIMD kernel or by BLAS, whichever is faster."""

import numpy as np

from sbou_dist.kernels.products import add_products

_MIN_BLAS_DIMENSION = 300


def add_row_products(
    left: np.ndarray,
    right: np.ndarray,
    d: int,
    length: int,
    weight: float,
    is_symmetric: bool,
    total: np.ndarray,
) -> None:
    """Add `weight` · left rightᵀ, over d rows and `length` columns, to `total`.

    If `is_symmetric`, only the lower triangle of `total` is valid; see `mirror_triangle`.
    """
    if left.dtype == np.float32 and (d < _MIN_BLAS_DIMENSION or is_symmetric):
        add_products(left, right, d, length, weight, is_symmetric, total)
    else:
        total[:d, :d] += weight * (left[:d, :length] @ right[:d, :length].T)


def mirror_triangle(lower: np.ndarray) -> np.ndarray:
    """Return the symmetric matrix with the lower triangle of `lower`."""
    return np.where(np.tri(len(lower), dtype=bool), lower, lower.T)
