"""Selected eigenvalues of a symmetric tridiagonal matrix, by bisection on Sturm counts.

LAPACK bisects for one eigenvalue at a time, limited by division latency. This loop is vectorised
over the eigenvalues.
"""

import numpy as np

from sbou_dist.kernels.jit import Array, compile_kernel

_MIN_PIVOT = 1e-100


@compile_kernel
def bisect_eigenvalues(diagonal: Array, subdiagonal: Array, ranks: Array, bits: int) -> Array:
    """Return the eigenvalues at the ascending `ranks`, to 2^−bits of a bound on the matrix norm."""
    bound = np.abs(diagonal).max() + 2 * np.abs(subdiagonal).max() + 1e-300
    midpoints, pivots, counts = np.zeros(len(ranks)), np.empty(len(ranks)), np.empty(len(ranks))
    for bit in range(1, bits + 1):
        pivots[:], counts[:] = 1, 0
        for i in range(len(diagonal)):
            entry, coupling = diagonal[i] / bound, (subdiagonal[i - 1] / bound) ** 2 if i else 0.0
            for n in range(len(ranks)):
                pivot = entry - midpoints[n] - coupling / pivots[n]
                pivots[n] = pivot if abs(pivot) > _MIN_PIVOT else -_MIN_PIVOT
                counts[n] += pivot <= _MIN_PIVOT
        for n in range(len(ranks)):
            midpoints[n] += 0.5**bit if counts[n] <= ranks[n] else -(0.5**bit)
    return bound * midpoints
