"""k-means by Hartigan's single-point moves, on the Gram matrix of the points.

A move costs O(n) and its evaluation O(k), independent of the dimension of the points.
"""

import numpy as np

from sbou_dist.kernels.jit import Array, compile_kernel


@compile_kernel
def _initialize_labels(gram: Array, uniforms: Array, labels: Array) -> None:
    """Label each point by its nearest k-means++ seed. No cluster is empty."""
    n = len(gram)
    min_distances, weights = np.full(n, np.inf), np.ones(n)
    for cluster in range(len(uniforms)):
        target, seed = uniforms[cluster] * weights.sum(), 0
        for i in range(n):
            if weights[i] > 0:
                seed, target = i, target - weights[i]
                if target < 0:
                    break
        labels[seed], min_distances[seed], weights[seed] = cluster, -np.inf, 0.0
        for i in range(n):
            distance = gram[i, i] - 2 * gram[seed, i] + gram[seed, seed]
            if distance < min_distances[i]:
                # The lower bound on the weight lets coincident points become seeds.
                labels[i], min_distances[i], weights[i] = cluster, distance, max(distance, 1e-200)


@compile_kernel
def _refine_labels(gram: Array, k: int, labels: Array, tolerance: float) -> float:
    """Move points until no move gains `tolerance`; return the between-cluster sum of squares."""
    n = len(gram)
    # With S the sum of a cluster's points: squares = ‖S‖², and dots[:, i] = S · point i.
    sizes, squares, dots = np.zeros(k), np.zeros(k), np.zeros((k, n))
    for i in range(n):
        sizes[labels[i]] += 1
        row = dots[labels[i]]
        for j in range(n):
            row[j] += gram[i, j]
    for i in range(n):
        squares[labels[i]] += dots[labels[i], i]
    unchanged_count, i = 0, -1
    while unchanged_count < n:
        unchanged_count, i = unchanged_count + 1, i + 1 if i + 1 < n else 0
        old = new = labels[i]
        size, square = sizes[old], gram[i, i]
        if size == 1:
            continue
        min_cost = (size * (size * square - 2 * dots[old, i]) + squares[old]) / (size * (size - 1))
        min_cost -= tolerance
        for a in range(k):
            size = sizes[a]
            cost = (size * (size * square - 2 * dots[a, i]) + squares[a]) / (size * (size + 1))
            if a != old and cost < min_cost:
                new, min_cost = a, cost
        if new != old:
            squares[old] += square - 2 * dots[old, i]
            squares[new] += square + 2 * dots[new, i]
            sizes[old] -= 1
            sizes[new] += 1
            for j in range(n):
                dots[old, j] -= gram[i, j]
            for j in range(n):
                dots[new, j] += gram[i, j]
            labels[i], unchanged_count = new, 0
    score = 0.0
    for cluster in range(k):
        score += squares[cluster] / sizes[cluster]
    return score


@compile_kernel
def find_best_partition(gram: Array, uniforms: Array, tolerance: float) -> Array:
    """Return the best local optimum, with one initialization per row of `uniforms` (starts, k)."""
    labels, best_labels = np.zeros(len(gram), np.int64), np.zeros(len(gram), np.int64)
    best_score = -np.inf
    for start in range(len(uniforms)):
        _initialize_labels(gram, uniforms[start], labels)
        score = _refine_labels(gram, uniforms.shape[1], labels, tolerance)
        if score > best_score + tolerance:
            best_score, best_labels = score, labels.copy()
    return best_labels
