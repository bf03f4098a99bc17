"""Detection of a network that varies smoothly, as a ring does, and that blocks only approximate."""

import numpy as np

from sbou_dist.inference.bayes.fit import fit_bayes
from sbou_dist.inference.moments import Moments

_PERMUTATION_COUNT = 30
_MIN_Z_SCORE = 4.0
_MIN_RELATIVE_EXCESS = 0.03


def is_continuum(moments: Moments, labels: np.ndarray, rng: np.random.Generator) -> bool:
    """Whether the network's k leading eigenvalues are larger than its k blocks explain.

    Under a block model, the pairs of series that join the same two groups are exchangeable.
    """
    d, k = len(labels), labels.max() + 1
    probabilities = fit_bayes(moments, 1, rng).edge_probability
    rows, columns = np.triu_indices(d, 1)
    blocks = np.sort([labels[rows], labels[columns]], axis=0).T @ [k, 1]
    order = np.argsort(blocks, kind="stable")
    rows, columns, blocks = rows[order], columns[order], blocks[order]
    weights = probabilities[rows, columns] + probabilities[columns, rows]

    def compute_statistic(weights: np.ndarray) -> float:
        network = np.zeros((d, d))
        network[rows, columns] = network[columns, rows] = weights
        scales = np.sqrt(np.maximum(network.sum(axis=0), 1e-9))
        return float(np.sum(np.linalg.eigvalsh(network / np.outer(scales, scales))[-k:] ** 4))

    null_statistics = [
        compute_statistic(weights[np.argsort(blocks + rng.random(len(blocks)))])
        for _ in range(_PERMUTATION_COUNT)
    ]
    mean, deviation = np.mean(null_statistics), np.std(null_statistics)
    excess = compute_statistic(weights) - mean
    return bool(excess > max(_MIN_Z_SCORE * deviation, _MIN_RELATIVE_EXCESS * mean))
