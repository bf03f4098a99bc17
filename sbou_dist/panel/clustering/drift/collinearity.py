"""Detection of collinear series, whose drift is not identified."""

import numpy as np

from sbou_dist.inference.moments import Moments

_COLLINEARITY_TOLERANCE = 1e-8
_NEAR_COLLINEARITY_TOLERANCE = 1e-3


def _count_null_directions(eigenvalues: np.ndarray) -> int:
    """Count the zero eigenvalues or, if there are none, the small ones below a tenfold gap.

    The second case detects a rounded sum of other series, which would mask every group.
    """
    if zero_count := np.count_nonzero(eigenvalues < _COLLINEARITY_TOLERANCE):
        return int(zero_count)
    smallest = eigenvalues[: len(eigenvalues) // 4 + 1]
    is_gap = (smallest[:-1] < _NEAR_COLLINEARITY_TOLERANCE) & (smallest[1:] > 10 * smallest[:-1])
    return int(np.flatnonzero(is_gap).max(initial=-1)) + 1


def find_collinear_series(moments: Moments) -> dict[int, np.ndarray]:
    """Map the index of each series to drop to the indices of the series that it depends on.

    The remaining series are linearly independent. Of a sum and its terms, the sum is dropped.
    """
    deviations = np.sqrt(np.diag(moments.gram))
    correlation = moments.gram / np.outer(deviations, deviations)
    eigenvalues, eigenvectors = np.linalg.eigh(correlation)
    null_basis = eigenvectors[:, : _count_null_directions(eigenvalues)]
    dependent = []
    for _ in range(null_basis.shape[1]):
        weights = np.einsum("ij,ij->i", null_basis, null_basis)
        index = int(np.flatnonzero(weights > 0.999 * weights.max())[-1])
        dependent.append(index)
        direction = null_basis[index]
        null_basis = null_basis - np.outer(null_basis @ direction, direction) / weights[index]
    if not dependent:
        return {}
    basis = np.setdiff1d(np.arange(len(correlation)), dependent)
    slopes = np.linalg.lstsq(correlation[np.ix_(basis, basis)], correlation[basis][:, dependent])[0]
    regressors = {}
    for index, column in zip(dependent, np.abs(slopes.T), strict=True):
        originals = basis[1 - np.abs(correlation[index, basis]) < _NEAR_COLLINEARITY_TOLERANCE]
        regressors[index] = originals[:1] if len(originals) else basis[column > 0.02 * column.max()]
    return regressors
