"""In-place additions to a block of noise, `block[:d, :length]`."""

import numpy as np

from sbou_dist.kernels.jit import Array, compile_kernel


@compile_kernel
def add_columns(block: Array, columns: Array, heights: Array) -> None:
    for i in range(len(heights)):
        for jump in range(len(columns)):
            block[i, np.uint64(columns[jump])] += heights[i, jump]


@compile_kernel
def add_entries(block: Array, rows: Array, columns: Array, heights: Array) -> None:
    for jump in range(len(heights)):
        block[rows[jump], columns[jump]] += heights[jump]


@compile_kernel
def add_column_totals(block: Array, d: int, length: int, weight: np.float32) -> None:
    """Add `weight` × each column's sum to the column: the root of an equicorrelation matrix."""
    totals = np.zeros(length, np.float32)
    for i in range(d):
        for n in range(length):
            totals[n] += block[i, n]
    for i in range(d):
        for n in range(length):
            block[i, n] += weight * totals[n]


@compile_kernel
def add_responses(out: Array, responses: Array, rows: Array, steps: Array, weights: Array) -> None:
    """Add Σₚ weights[j, p] × responses[p × d + rows[j]] to out[steps[j]] for each jump j."""
    d = out.shape[1]
    for jump in range(len(rows)):
        total = out[steps[jump]]
        for power in range(weights.shape[1]):
            weight, response = weights[jump, power], responses[power * d + rows[jump]]
            for i in range(d):
                total[i] += weight * response[i]
