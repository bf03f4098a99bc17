"""Gibbs sweeps over the labels of a partition, with the edge log-odds of the blocks fixed.

The log-likelihood of a pair of series, as a function of the log-odds of their two groups, is
interpolated from a few nodes: `table[i, node, j]` holds its values, and `weights[a, b]` their
coefficients for groups a and b. `group_sums[a]` sums `table[i]` over the members i of group a.
"""

import numpy as np

from sbou_dist.kernels.jit import Array, compile_kernel


@compile_kernel
def _add_weighted_rows(weights: Array, rows: Array, total: Array) -> None:
    for row in range(len(rows)):
        weight = weights[row]
        for j in range(len(total)):
            total[j] += weight * rows[row, j]


@compile_kernel
def _approximate_exp(x: np.float32) -> np.float32:
    """Return e^x for x ≤ 0, faster than libm. The relative error is 10⁻⁴ unless e^x is tiny."""
    reduced = max(x, np.float32(-30)) * np.float32(1 / 256)
    power = np.float32(1) + reduced * (np.float32(1) + np.float32(0.5) * reduced)
    for _ in range(8):
        power *= power
    return power


@compile_kernel
def _is_planted(weights: Array) -> bool:
    """Return whether all diagonal blocks are equal and all off-diagonal blocks are equal."""
    for a in range(len(weights)):
        for b in range(len(weights)):
            for node in range(weights.shape[2]):
                if weights[a, b, node] != weights[int(a != b), 0, node]:
                    return False
    return True


@compile_kernel
def redraw_labels(
    table: Array,
    group_sums: Array,
    weights: Array,
    size_gain: Array,
    labels: Array,
    sizes: Array,
    row_cache: Array,
    outputs: tuple[Array, Array],
    sweeps: int,
    rng: np.random.Generator,
) -> float:
    """Update `labels` and `sizes`, but not `group_sums`. `row_cache` is d × d scratch space.

    `size_gain[n]` is the log prior of joining a group of size n. `outputs`, both d × k, receive the
    labels' conditional probabilities averaged over the sweeps, and their logarithms in the last
    sweep. Return the summed entropy of the conditionals in the last sweep.
    """
    conditionals, log_conditionals = outputs
    d, k = conditionals.shape
    # In a planted partition only the within-between contrast matters, so a move costs O(d).
    is_planted, contrast = _is_planted(weights), weights[0, 0] - weights[1, 0]
    scores, is_cached = np.zeros((k, d), np.float32), np.zeros(d, np.bool_)
    for a in range(k):
        for b in range(k):
            if not is_planted or a == b:
                coefficients = contrast if is_planted else weights[a, b]
                _add_weighted_rows(coefficients, group_sums[b], scores[a])
    logits, masses = np.empty(k, np.float32), np.empty(k, np.float32)
    change, entropy = np.empty_like(contrast), 0.0
    for sweep in range(sweeps):
        for i in range(d):
            old, max_logit, total = labels[i], np.float32(-1e30), np.float32(0)
            sizes[old] -= 1
            for a in range(k):
                logits[a] = scores[a, i] + size_gain[sizes[a]]
                max_logit = logits[a] if logits[a] > max_logit else max_logit
            for a in range(k):
                masses[a] = _approximate_exp(logits[a] - max_logit)
                total += masses[a]
            new, remaining, scale = 0, np.float32(rng.random()) * total, 1 / (total * sweeps)
            for a in range(k):
                conditionals[i, a] += masses[a] * np.float32(scale)
                remaining -= masses[a]
                new += remaining > 0
            if sweep == sweeps - 1:
                normaliser = max_logit + np.log(total)
                for a in range(k):
                    log_conditionals[i, a] = logits[a] - normaliser
                    entropy -= masses[a] * log_conditionals[i, a] / total
            labels[i] = new = min(new, k - 1)
            sizes[new] += 1
            if new != old and is_planted:
                if not is_cached[i]:
                    row_cache[i], is_cached[i] = 0, True
                    _add_weighted_rows(contrast, table[i], row_cache[i])
                for j in range(d):
                    scores[old, j] -= row_cache[i, j]
                for j in range(d):
                    scores[new, j] += row_cache[i, j]
            elif new != old:
                for a in range(k):
                    for node in range(len(change)):
                        change[node] = weights[a, new, node] - weights[a, old, node]
                    _add_weighted_rows(change, table[i], scores[a])
    return entropy
