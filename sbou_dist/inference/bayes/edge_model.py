"""The spike-and-slab model of the edges: likelihood ratios, the law of edge values, and θ.

An edge between i and j has prior odds θᵢθⱼ × affinity, a factor that depends on their two groups.
"""

from dataclasses import dataclass, replace

import numpy as np

from sbou_dist.inference.bayes.decorrelation import DecorrelatedEstimates
from sbou_dist.kernels.spike_slab import fit_histogram, update_slab

# Very noisy estimates identify only density × size. The fit then stays near this density.
_INITIAL_DENSITY = 0.15
_HISTOGRAM_STEPS = 60
_MAX_FULL_STEPS = 8
_NET_EFFECT_STEPS = 8
# The log prior odds that all edges have one sign, against mixed signs.
_MIXED_SIGN_PENALTY = 3.0


@dataclass(frozen=True)
class EdgeModel:
    """`ratios` holds the likelihood ratios of edge to zero, and `means` the means given an edge.

    `net_effects` δ multiply the odds of entry (i, j) by exp(δᵢ − δⱼ), so that a series' in-degree
    and out-degree differ. Only the rival model of `compute_net_degree_evidence` has them.
    """

    ratios: np.ndarray
    means: np.ndarray
    log_theta: np.ndarray
    net_effects: np.ndarray | float = 0.0

    def compute_prior_odds(self) -> np.ndarray:
        """Return the odds of each edge without the affinity of its groups."""
        log_theta, effects = self.log_theta, self.net_effects
        odds = np.outer(np.exp(log_theta + effects), np.exp(log_theta - effects))
        np.fill_diagonal(odds, 0)
        return odds

    def compute_residuals(self) -> np.ndarray:
        """Return each entry's posterior less prior probability of an edge, without groups."""
        return _compute_scores(self, 1.0)[0]


def to_probability(odds: np.ndarray) -> np.ndarray:
    return odds / (1 + odds)


def fit_edges(estimates: DecorrelatedEstimates) -> EdgeModel:
    """Fit the model without groups."""
    d = len(estimates.values)
    slab, density = _fit_initial_slab(estimates)
    log_theta = np.full(d, np.log(density / (1 - density)) / 2)
    edges = EdgeModel(np.empty((d, d)), np.empty((d, d)), log_theta)
    # The histogram fit assumes equal variances and equal θ. If that holds, one step converges.
    for _ in range(_MAX_FULL_STEPS):
        old_slab, old_log_theta = slab.copy(), edges.log_theta
        inputs = estimates.values, estimates.variances, edges.compute_prior_odds(), np.ones((d, d))
        update_slab(*map(np.ravel, inputs), slab, edges.ratios.ravel(), edges.means.ravel())
        edges = refit_theta(edges, 1.0, np.zeros(d, np.intp))
        has_slab_converged = np.abs(slab - old_slab)[:2].max() < 0.05 * slab[:2].sum()
        if has_slab_converged and np.std(edges.log_theta - old_log_theta) < 0.05:
            break
    return edges


def refit_theta(edges: EdgeModel, affinity: np.ndarray | float, labels: np.ndarray) -> EdgeModel:
    """Take one Fisher scoring step for log θ, given the `affinity` of the groups in `labels`.

    log θ is centred within each group, since the affinity absorbs group means. It is then shrunk by
    the fraction of its variance that is sampling error, so that equal θ stay equal.
    """
    residual, information = _compute_scores(edges, affinity)
    response = edges.log_theta + (residual.sum(0) + residual.sum(1)) / information
    group_sums = np.bincount(labels, information * response)[labels]
    response -= group_sums / np.bincount(labels, information)[labels]
    null_level = 1 + np.sqrt(2 / len(labels))
    prior_variance = max(np.mean(information * response**2) - null_level, 0) / information.mean()
    log_theta = response * prior_variance / (prior_variance + 1 / information)
    # The step is linear in θ, so in log θ it would overshoot for a node of high degree.
    log_theta = np.minimum(log_theta, edges.log_theta - edges.log_theta.mean() + 1)
    offset = np.log(np.exp(edges.log_theta).mean() / np.exp(log_theta).mean())
    return replace(edges, log_theta=log_theta + offset)


def _compute_scores(
    edges: EdgeModel, affinity: np.ndarray | float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the score of each entry's log-odds, and the information in each series' entries."""
    odds = edges.compute_prior_odds() * affinity
    prior = to_probability(odds)
    residual, variance = to_probability(odds * edges.ratios) - prior, prior * (1 - prior)
    # The information in a noisy estimate, relative to that in a directly observed edge.
    information_fraction = max(np.vdot(residual, residual) / variance.sum(), 1e-9)
    return residual, information_fraction * (variance.sum(0) + variance.sum(1))


def compute_net_degree_evidence(edges: EdgeModel) -> float:
    """Return the log Bayes factor, at least 0, of normal `net_effects`, by Laplace's method."""
    d = len(edges.ratios)
    null_likelihood, complexity = _compute_log_likelihood(edges), 0.0
    for _ in range(_NET_EFFECT_STEPS):
        residual, information = _compute_scores(edges, 1.0)
        step = (residual.sum(1) - residual.sum(0)) / information
        response = edges.net_effects + np.clip(step, -1, 1)
        response -= np.average(response, weights=information)
        variance = (np.mean(information * response**2) - 1) / information.mean()
        if variance <= 0:
            break
        effects = response * variance / (variance + 1 / information)
        complexity = (effects @ effects / variance + np.log1p(variance * information).sum()) / 2
        edges = refit_theta(replace(edges, net_effects=effects), 1.0, np.zeros(d, np.intp))
        edges = _refit_density(edges)
    return max(_compute_log_likelihood(edges) - null_likelihood - complexity, 0.0)


def _refit_density(edges: EdgeModel) -> EdgeModel:
    residual, information = _compute_scores(edges, 1.0)
    step = np.clip(residual.sum() / information.sum(), -0.25, 0.25)
    return replace(edges, log_theta=edges.log_theta + step)


def _compute_log_likelihood(edges: EdgeModel) -> float:
    odds = edges.compute_prior_odds()
    return float(np.log((1 + odds * edges.ratios) / (1 + odds)).sum())


def _fit_initial_slab(estimates: DecorrelatedEstimates) -> tuple[np.ndarray, float]:
    """Fit the slab and density to the histogram of z-scores, with one sign or with mixed signs."""
    off_diagonal = ~np.eye(len(estimates.values), dtype=bool)
    errors = np.sqrt(estimates.variances[off_diagonal])
    scores = estimates.values[off_diagonal] / errors
    # Bins are an eighth of a standard error wide near zero, and wider in the tails.
    bins = np.rint(40 * np.arcsinh(scores / 5)).astype(np.intp)
    bins -= bins.min()
    counts = np.bincount(bins).astype(float)
    centres = np.bincount(bins, scores)[counts > 0] / counts[counts > 0]
    counts = counts[counts > 0]

    mean, resolution = scores.mean(), 1 / np.sqrt(len(scores))
    single_sign_size = max(abs(mean), resolution) / _INITIAL_DENSITY
    mixed_sign_size = np.sqrt(max(np.mean(scores**2) - 1, resolution) / _INITIAL_DENSITY)
    starts = (single_sign_size, float(mean > 0), 0.0), (mixed_sign_size, 0.5, _MIXED_SIGN_PENALTY)
    fits = []
    for size, p_positive, penalty in starts:
        slab = np.array([size, size / 4, p_positive])
        density, score = fit_histogram(centres, counts, slab, _INITIAL_DENSITY, _HISTOGRAM_STEPS)
        fits.append((score - penalty, slab, density))
    _, slab, density = max(fits, key=lambda fit: fit[0])
    slab[:2] /= np.mean(1 / errors)
    return slab, density
