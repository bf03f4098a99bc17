"""Gibbs sampler for a partition, the edge log-odds of its blocks, and its group size prior.

A block's log-odds, its level, lies on a grid. `basis[:, level]` interpolates a pair's
log-likelihood at that level from `table`. `gibbs_labels` defines `table` and `group_sums`. If
`table` has twice as many nodes as `basis`, the block matrix is directed: the first half of a pair's
nodes takes the level of block (a, b), and the second half that of block (b, a).
"""

import numpy as np

from sbou_dist.kernels.gibbs_labels import redraw_labels
from sbou_dist.kernels.jit import Array, compile_kernel

# Weights this far below the largest are rounded to 0.
_MIN_LOG_WEIGHT = -16.0


@compile_kernel
def _apply_softmax(weights: Array) -> float:
    """Convert log-weights to probabilities in place, and return their log-sum-exp."""
    maximum = weights[0]
    for n in range(1, len(weights)):
        maximum = max(maximum, weights[n])
    total = 0.0
    for n in range(len(weights)):
        shifted = weights[n] - maximum
        weights[n] = 1.0 if shifted == 0 else np.exp(shifted) if shifted > _MIN_LOG_WEIGHT else 0.0
        total += weights[n]
    for n in range(len(weights)):
        weights[n] /= total
    return maximum + np.log(total)


@compile_kernel
def _draw_category(probabilities: Array, uniform: float) -> int:
    category = 0
    for n in range(len(probabilities)):
        if probabilities[n] > 0:
            category = n
            uniform -= probabilities[n]
            if uniform < 0:
                break
    return category


@compile_kernel
def _compute_block_likelihoods(group_sums: Array, labels: Array, basis: Array) -> Array:
    """Return the log-likelihood of each block at each level, for a ≥ b unless directed."""
    k, node_count, d = len(group_sums), len(basis), len(labels)
    is_directed = group_sums.shape[1] > node_count
    sums, likelihoods = np.zeros((k, k, node_count)), np.zeros((k, k, basis.shape[1]))
    for i in range(d):
        for b in range(k if is_directed else labels[i] + 1):
            for node in range(node_count):
                sums[labels[i], b, node] += group_sums[b, node, i]
    for a in range(k):
        for b in range(k if is_directed else a + 1):
            for node in range(node_count):
                total = sums[a, b, node] / 2 if a == b and not is_directed else sums[a, b, node]
                for level in range(basis.shape[1]):
                    likelihoods[a, b, level] += total * basis[node, level]
    return likelihoods


@compile_kernel
def _update_group_sums(table: Array, old_labels: Array, labels: Array, group_sums: Array) -> None:
    """Update `group_sums` and `old_labels` to `labels`. An old label of −1 means no group."""
    rows, sums = table.reshape(len(table), -1), group_sums.reshape(len(group_sums), -1)
    for i in range(len(table)):
        old, new = old_labels[i], labels[i]
        if new != old:
            for n in range(rows.shape[1]):
                sums[new, n] += rows[i, n]
            for n in range(rows.shape[1] if old >= 0 else 0):
                sums[old, n] -= rows[i, n]
            old_labels[i] = new


@compile_kernel
def _draw_levels(
    blocks: Array,
    level_priors: Array,
    family_priors: Array,
    is_directed: bool,
    out: Array,
    rng: np.random.Generator,
) -> float:
    """Draw a family, and the blocks' levels into `out`; return the marginal log-likelihood.

    `level_priors[family]` has one row for blocks within groups and one for blocks between them. In
    the last family each block has an independent level. In the others, blocks of a kind share one,
    except that directed blocks between groups are as in the last family.
    """
    k, general_family = len(blocks), len(family_priors) - 1
    shared, families, independent = level_priors.copy(), family_priors.copy(), np.zeros(2)
    for a in range(k):
        for b in range(k if is_directed else a + 1):
            kind = int(a != b)
            for level in range(blocks.shape[2]):
                for family in range(general_family):
                    shared[family, kind, level] += blocks[a, b, level]
                blocks[a, b, level] += level_priors[general_family, kind, level]
            independent[kind] += _apply_softmax(blocks[a, b])
    families[general_family] += independent[0] + independent[1]
    for family in range(general_family):
        between_total = independent[1] if is_directed else _apply_softmax(shared[family, 1])
        families[family] += _apply_softmax(shared[family, 0]) + between_total
    total = _apply_softmax(families)

    family = _draw_category(families, rng.random())
    shares_within = family < general_family
    shares_between = shares_within and not is_directed
    within = _draw_category(shared[family, 0], rng.random()) if shares_within else 0
    between = _draw_category(shared[family, 1], rng.random()) if shares_between else 0
    for a in range(k):
        for b in range(k if is_directed else a + 1):
            if shares_within if a == b else shares_between:
                out[a, b] = within if a == b else between
            else:
                out[a, b] = _draw_category(blocks[a, b], rng.random())
            if not is_directed:
                out[b, a] = out[a, b]
    return total


@compile_kernel
def run_chain(
    table: Array,
    basis: Array,
    priors: tuple[Array, Array, Array],
    initial_state: tuple[Array, Array],
    warmup_count: int,
    draw_count: int,
    sweeps: int,
    rng: np.random.Generator,
) -> tuple[Array, ...]:
    """Run the sampler. The first `warmup_count` draws keep the initial levels and size prior 0.

    `priors` are those of levels, families and sizes; `initial_state` holds labels and levels. A
    partition's log prior under size prior s is the sum of `size_priors[s, n]` over its sizes n.
    Return, per draw: levels, labels, log p(data, labels) and the three results of `redraw_labels`.
    """
    level_priors, family_priors, size_priors = priors
    initial_labels, initial_levels = initial_state
    d, k, node_count = len(initial_labels), len(initial_levels), table.shape[1]
    is_directed = node_count > len(basis)
    labels, old_labels, sizes = initial_labels.copy(), np.full(d, -1), np.zeros(k, np.int64)
    for i in range(d):
        sizes[labels[i]] += 1
    group_sums, scratch = np.zeros((k, node_count, d), np.float32), np.empty((d, d), np.float32)
    weights, size_gain = np.empty((k, k, node_count), np.float32), np.empty(d, np.float32)
    all_labels, levels = np.empty((draw_count, d), np.int64), np.empty((draw_count, k, k), np.int64)
    conditionals = np.zeros((draw_count, d, k), np.float32)
    log_conditionals = np.empty((draw_count, d, k), np.float32)
    scores, entropies = np.empty(draw_count), np.empty(draw_count)
    for draw in range(draw_count):
        _update_group_sums(table, old_labels, labels, group_sums)
        blocks = _compute_block_likelihoods(group_sums, labels, basis)
        scores[draw] = _draw_levels(
            blocks, level_priors, family_priors, is_directed, levels[draw], rng
        )
        if draw < warmup_count:
            levels[draw] = initial_levels
        prior_weights = np.zeros(len(size_priors))
        for a in range(k):
            for prior in range(len(prior_weights)):
                prior_weights[prior] += size_priors[prior, sizes[a]]
            for b in range(k):
                for node in range(len(basis)):
                    weights[a, b, node] = basis[node, levels[draw, a, b]]
                for node in range(node_count - len(basis)):
                    weights[a, b, len(basis) + node] = basis[node, levels[draw, b, a]]
        scores[draw] += _apply_softmax(prior_weights)
        prior = 0 if draw < warmup_count else _draw_category(prior_weights, rng.random())
        for i in range(d):
            size_gain[i] = size_priors[prior, i + 1] - size_priors[prior, i]
            all_labels[draw, i] = labels[i]
        outputs = conditionals[draw], log_conditionals[draw]
        entropies[draw] = redraw_labels(
            table, group_sums, weights, size_gain, labels, sizes, scratch, outputs, sweeps, rng
        )
    return levels, all_labels, scores, conditionals, log_conditionals, entropies
