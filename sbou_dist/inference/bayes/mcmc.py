"""Markov chains over partitions, with the edges marginalised."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.polynomial import chebyshev

from sbou_dist.inference.bayes.edge_model import EdgeModel, to_probability
from sbou_dist.inference.bayes.priors import (
    LEVEL_RANGE,
    LOG_DIRECTED_FAMILY_WEIGHTS,
    LOG_FAMILY_WEIGHTS,
    build_partition_prior,
)
from sbou_dist.kernels.gibbs import run_chain

# A pair's log-likelihood is smooth in the level, so it is interpolated from a few Chebyshev nodes.
_NODES = chebyshev.chebpts1(8)
_NODE_LEVELS = np.interp(_NODES, [-1, 1], LEVEL_RANGE)
_SWEEPS_PER_DRAW = 3
_MAX_CONCENTRATED_ENTROPY = 0.2


@dataclass(frozen=True)
class Chain:
    """The draws of a chain, along the first axis of each array.

    `levels` are k × k, by the groups of an entry's row and column, and symmetric unless
    `is_directed`. `scores` are log p(data, labels), minus log p(data) with every level 0.
    `conditionals` are the labels' conditional probabilities, averaged over a draw's sweeps.
    `log_conditionals` and their summed `entropies` are those of its last sweep.
    """

    is_directed: bool
    levels: np.ndarray
    labels: np.ndarray
    scores: np.ndarray
    conditionals: np.ndarray
    log_conditionals: np.ndarray
    entropies: np.ndarray

    @property
    def log_mass_lower_bound(self) -> float:
        """A noisy lower bound on the log posterior mass of the mode in which the chain ends."""
        return float((self.scores + self.entropies)[-3:].mean())

    @property
    def is_concentrated(self) -> bool:
        """Whether the labels' mean conditional entropy is near zero in the last draws."""
        return bool(self.entropies[-3:].mean() < _MAX_CONCENTRATED_ENTROPY * self.labels.shape[1])

    def compute_affinities(self, count: int) -> list[np.ndarray]:
        """Return the factors on the edges' odds in `count` evenly spaced draws of the last half."""
        step = max(len(self.labels) // (2 * count), 1)
        samples = zip(self.levels[::-step][:count], self.labels[::-step], strict=False)
        return [np.exp(levels)[labels][:, labels] for levels, labels in samples]


def build_pair_table(edges: EdgeModel, is_directed: bool = False) -> np.ndarray:
    """Return at [i, node, j] the log-likelihood of entries (i, j) and (j, i), 0 at level 0.

    A directed table has twice as many nodes: those of entry (j, i), then those of entry (i, j).
    """
    odds, node_count = edges.compute_prior_odds(), len(_NODES)
    prior = to_probability(odds).astype(np.float32)
    posterior = to_probability(odds * edges.ratios).astype(np.float32)
    table = np.empty((len(odds), node_count * (1 + is_directed), len(odds)), np.float32)
    for node, excess in enumerate(np.expm1(_NODE_LEVELS, dtype=np.float32)):
        entries = np.log((1 + excess * posterior) / (1 + excess * prior))
        if is_directed:
            table[:, node], table[:, node_count + node] = entries.T, entries
        else:
            np.add(entries, entries.T, out=table[:, node])
    return table


@lru_cache(maxsize=64)
def build_interpolation_matrix(d: int) -> np.ndarray:
    """Return the matrix that maps values at the nodes to values on the grid of levels."""
    grid = np.interp(build_partition_prior(d, 1).levels, LEVEL_RANGE, [-1, 1])
    node_basis, grid_basis = (chebyshev.chebvander(x, len(_NODES) - 1) for x in (_NODES, grid))
    return np.linalg.solve(node_basis.T, grid_basis.T)


def sample_chain(
    table: np.ndarray,
    labels: np.ndarray,
    k: int,
    draw_count: int,
    rng: np.random.Generator,
    warmup_count: int = 0,
) -> Chain:
    """Run a chain from the initial `labels`.

    So that groups can form, the first `warmup_count` draws fix the levels at the assortative
    family's prior mode and use the widest size prior.
    """
    prior, basis = build_partition_prior(len(table), k), build_interpolation_matrix(len(table))
    is_directed = table.shape[1] > len(_NODES)
    if is_directed:
        priors = prior.by_directed_level, LOG_DIRECTED_FAMILY_WEIGHTS, prior.by_size
    else:
        priors = prior.by_level, LOG_FAMILY_WEIGHTS, prior.by_size
    state = labels.astype(np.int64), np.where(np.eye(k, dtype=bool), *prior.by_level[0].argmax(1))
    level_indices, *outputs = run_chain(
        table, basis, priors, state, warmup_count, draw_count, _SWEEPS_PER_DRAW, rng
    )
    return Chain(is_directed, prior.levels[level_indices], *outputs)


def continue_chain(pilot: Chain, table: np.ndarray, rng: np.random.Generator) -> Chain:
    """Run a full-length chain from the last labels of `pilot`."""
    # With few series the posterior is more diffuse and each draw is cheaper.
    draw_count = min(max(7000 // len(table), 70), 280) // (2 if pilot.is_concentrated else 1)
    return sample_chain(table, pilot.labels[-1], pilot.levels.shape[1], draw_count, rng)
