"""Expectation-maximisation of a spike-and-slab model: each noisy estimate is zero or an edge.

An edge's value is N(+size, width²) with probability `p_positive` and N(−size, width²) otherwise.
`slab` is the array (size, width, p_positive).
"""

import numpy as np

from sbou_dist.kernels.jit import Array, compile_kernel

# Beyond a likelihood ratio of e^±40 the posterior probability of an edge is 0 or 1 in practice.
_MAX_LOG_RATIO = 40.0
# A weak prior shrinks width / size towards this value, for estimates too noisy to determine it.
_PRIOR_RELATIVE_WIDTH = 0.25
_WIDTH_PRIOR_WEIGHT = 50.0
_MIN_RELATIVE_WIDTH = 0.1


@compile_kernel
def update_slab(
    values: Array,
    variances: Array,
    odds: Array,
    counts: Array,
    slab: Array,
    ratios: Array,
    means: Array,
) -> float:
    """Update `slab` in place by one EM step, and return the expected number of edges.

    Estimate n has multiplicity `counts[n]` and prior odds `odds[n]` of an edge. Under the input
    slab, `ratios` receives the likelihood ratio of edge to zero, `means` the mean given an edge.
    """
    size, width2, p_positive = slab[0], slab[1] ** 2, slab[2]
    has_mixed_signs = 0.0 < p_positive < 1.0
    edge_count = sign_sum = size_sum = weight_sum = width_score = width_information = 0.0
    for n in range(len(values)):
        x, precision = values[n], 1 / (variances[n] + width2)
        # `sign` is an edge's expected sign. `aligned` is x times the sign of the nearer component.
        sign, mixture, aligned = 2 * p_positive - 1, 1.0, (2 * p_positive - 1) * x
        if has_mixed_signs:
            component_ratio = np.exp(-2 * abs(x) * size * precision)
            plus = p_positive * (1.0 if x > 0 else component_ratio)
            minus = (1 - p_positive) * (component_ratio if x > 0 else 1.0)
            sign, mixture, aligned = (plus - minus) / (plus + minus), plus + minus, abs(x)
        exponent = 0.5 * (x * x / variances[n] - (aligned - size) ** 2 * precision)
        exponent = max(min(exponent, _MAX_LOG_RATIO), -_MAX_LOG_RATIO)
        ratios[n] = mixture * np.sqrt(variances[n] * precision) * np.exp(exponent)
        means[n] = x + (sign * size - x) * variances[n] * precision

        responsibility = counts[n] * odds[n] * ratios[n] / (1 + odds[n] * ratios[n])
        edge_count += responsibility
        sign_sum += responsibility * sign
        size_sum += responsibility * sign * x * precision
        weight_sum += responsibility * precision
        squared_error = x * x - 2 * sign * x * size + size * size
        width_score += responsibility * precision * (squared_error * precision - 1)
        width_information += responsibility * precision * precision

    # The previous size counts as one more edge, so that the slab is defined without any edges.
    size = max((size_sum / weight_sum * edge_count + size) / (edge_count + 1), 0.5 * size)
    prior_information = _WIDTH_PRIOR_WEIGHT / (size * size + width2) ** 2
    width_score += prior_information * ((_PRIOR_RELATIVE_WIDTH * size) ** 2 - width2)
    width2 += width_score / (width_information + prior_information)
    slab[0], slab[1] = size, np.sqrt(max(width2, (_MIN_RELATIVE_WIDTH * size) ** 2))
    if has_mixed_signs:
        slab[2] = 0.5 + 0.5 * sign_sum / (edge_count + 1)
    return edge_count


@compile_kernel
def fit_histogram(
    values: Array, counts: Array, slab: Array, density: float, steps: int
) -> tuple[float, float]:
    """Fit `slab` in place to binned `values` of variance 1; return density and log-likelihood."""
    ones = np.ones(len(values))
    odds, ratios, means = ones.copy(), ones.copy(), ones.copy()
    total = counts.sum()
    for _ in range(steps):
        odds[:] = density / (1 - density)
        density = (update_slab(values, ones, odds, counts, slab, ratios, means) + 0.5) / (total + 2)
    log_likelihood = 0.0
    for n in range(len(values)):
        log_likelihood += counts[n] * np.log(1 - density + density * ratios[n])
    return density, log_likelihood
