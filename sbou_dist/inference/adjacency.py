"""Conversion of the support of a drift matrix to an adjacency matrix."""

import numpy as np

from sbou_dist.errors import InputError


def build_adjacency(support: np.ndarray) -> np.ndarray:
    """Return A with A[i, j] true for an edge from i to j, that is for Q[j, i] ≠ 0 and i ≠ j."""
    support = np.asarray(support)
    if support.ndim != 2 or support.shape[0] != support.shape[1] or support.size == 0:
        raise InputError(f"support must be a non-empty square matrix; got shape {support.shape}")
    if support.dtype != bool and not np.isin(support, (0, 1)).all():
        raise InputError("support must contain only True and False, or 1 and 0; pass `drift != 0`")
    adjacency = support.T != 0
    np.fill_diagonal(adjacency, False)
    return adjacency
