"""The priors on the edge log-odds of the blocks and on the group sizes."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

# A block's level is its log-odds of an edge, relative to that of the entire graph.
LEVEL_RANGE = (-5.0, 3.5)

# Families of block matrices: assortative (denser within groups), disassortative, and any symmetric.
LOG_FAMILY_WEIGHTS = np.log([0.94, 0.02, 0.04])
# Families of directed block matrices: with one level within all groups, and any.
LOG_DIRECTED_FAMILY_WEIGHTS = np.log([0.7, 0.3])

# A partition's prior is proportional to Π (nₐ!)^γ. γ = 1 makes all sizes equally likely, γ = 0
# draws each label uniformly, and γ < 0 favours equal sizes. The widest prior comes first.
_SIZE_EXPONENT_WEIGHTS = {0.85: 0.15, 0.0: 0.15, -6.0: 0.7}


@dataclass(frozen=True)
class PartitionPrior:
    """Log-probabilities for k groups of d series.

    `by_level[family, kind]` is over `levels`, for blocks within groups (kind 0) and between them.
    `by_directed_level` is the same for the families of directed block matrices.
    `by_size[component, n]`, summed over the sizes n of a partition's groups, is its log prior.
    """

    levels: np.ndarray
    by_level: np.ndarray
    by_directed_level: np.ndarray
    by_size: np.ndarray


@lru_cache(maxsize=64)
def build_partition_prior(d: int, k: int) -> PartitionPrior:
    # More series determine a level more precisely, so the grid is refined with d.
    levels = np.linspace(*LEVEL_RANGE, max(52, d // 2))

    def discretise_normal(mean: float, std: float, support: np.ndarray | bool = True) -> np.ndarray:
        log_weights = np.where(support, -0.5 * ((levels - mean) / std) ** 2, -np.inf)
        return log_weights - np.logaddexp.reduce(log_weights)

    if k == 1:
        by_level = [[discretise_normal(0.0, 0.7)]]
    else:
        # The dense blocks are centred on the level at which they would contain every edge.
        sparse = discretise_normal(-1.5, 1.5, levels < -0.1)
        by_level = [
            [discretise_normal(np.log(k), 0.7, levels > 0.1), sparse],
            [sparse, discretise_normal(np.log(k / (k - 1)), 0.7, levels > 0)],
            [discretise_normal(0.7, 1.2), discretise_normal(-1.0, 1.5)],
        ]
    # A directed block between two groups is either dense or sparse.
    dense_or_sparse = np.logaddexp(discretise_normal(0.9, 0.7), discretise_normal(-1.8, 1.1))
    by_directed_level = [[discretise_normal(0.0, 1.4), dense_or_sparse - np.log(2)]] * 2
    by_size = [
        _compute_size_prior(d, k, exponent) + np.log(weight) / k
        for exponent, weight in _SIZE_EXPONENT_WEIGHTS.items()
    ]
    return PartitionPrior(levels, *map(np.array, (by_level, by_directed_level, by_size)))


def _compute_size_prior(d: int, k: int, exponent: float) -> np.ndarray:
    sizes = np.arange(d + 1)
    log_factorial = np.concatenate([[0.0], np.cumsum(np.log(sizes[1:]))])
    # The sum over all partitions is a k-fold convolution. Exponential tilting avoids underflow.
    tilt = (1 - exponent) * np.log(d / k)
    terms = (exponent - 1) * log_factorial + tilt * sizes
    shift = np.logaddexp.reduce(terms)
    total = weights = np.exp(terms - shift)
    for _ in range(k - 1):
        total = np.convolve(total, weights)[: d + 1]
    normaliser = log_factorial[d] + np.log(total[d]) + k * shift - tilt * d
    return exponent * log_factorial - normaliser / k
