"""Averages over sampled partitions, corrected for label switching."""

import numpy as np

from sbou_dist.kernels.jit import Array, compile_kernel


@compile_kernel
def _solve_assignment(overlap: Array, matches: Array) -> None:
    """Match rows to columns greedily, then swap pairs while the total `overlap` increases."""
    k = len(matches)
    is_assigned = np.zeros(k, np.bool_)
    matches[:] = -1
    for _ in range(k):
        max_overlap, row, column = -1.0, 0, 0
        for a in range(k):
            for b in range(k):
                if matches[a] < 0 and not is_assigned[b] and overlap[a, b] > max_overlap:
                    max_overlap, row, column = overlap[a, b], a, b
        matches[row], is_assigned[column] = column, True
    has_improved = True
    while has_improved:
        has_improved = False
        for a in range(k):
            for b in range(a):
                swapped = overlap[a, matches[b]] + overlap[b, matches[a]]
                if swapped > overlap[a, matches[a]] + overlap[b, matches[b]] + 1e-6:
                    matches[a], matches[b] = matches[b], matches[a]
                    has_improved = True


@compile_kernel
def compute_aligned_mean(values: Array, conditionals: Array, labels: Array) -> Array:
    """Average `values` (draws, d, k), permuting each draw so its `conditionals` match `labels`."""
    draw_count, d, k = conditionals.shape
    mean, overlap, matches = np.zeros((d, k)), np.empty((k, k)), np.empty(k, np.int64)
    for draw in range(draw_count):
        overlap[:] = 0
        for i in range(d):
            for b in range(k):
                overlap[labels[i], b] += conditionals[draw, i, b]
        _solve_assignment(overlap, matches)
        for i in range(d):
            for a in range(k):
                mean[i, a] += values[draw, i, matches[a]] / draw_count
    return mean
