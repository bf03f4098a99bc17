"""Batched Cholesky solves, one per row of a sparse drift matrix."""

import numpy as np

from sbou_dist.kernels.jit import Array, compile_kernel


@compile_kernel
def solve_rows(factors: Array, columns: Array, counts: Array, rhs: Array) -> Array:
    """With L = factors[i], solve L Lᵀ x = rhs[i] on the first counts[i] entries of columns[i]."""
    solution = np.zeros(rhs.shape)
    x = np.empty(columns.shape[1])
    for i in range(len(counts)):
        for a in range(counts[i]):
            total = rhs[i, columns[i, a]]
            for b in range(a):
                total -= factors[i, a, b] * x[b]
            x[a] = total / factors[i, a, a]
        for a in range(counts[i] - 1, -1, -1):
            value = x[a] / factors[i, a, a]
            solution[i, columns[i, a]] = value
            for b in range(a):
                x[b] -= factors[i, a, b] * value
    return solution
