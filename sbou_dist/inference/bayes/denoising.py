"""The posterior of each edge, and the denoised drift, corrected if the likelihood rejects it."""

import numpy as np

from sbou_dist.inference.bayes.decorrelation import DecorrelatedEstimates, DriftLikelihood
from sbou_dist.inference.bayes.edge_model import EdgeModel, to_probability

# For an estimate of zero, the odds of an outlier: an edge whose value is not drawn from the slab.
_OUTLIER_ODDS = 1e-5


def compute_edge_posterior(
    estimates: DecorrelatedEstimates, edges: EdgeModel, affinities: list[np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """Return each edge's probability and mean value, averaged over the draws in `affinities`.

    The outlier component prevents a strong edge from being shrunk to the size of many weak ones.
    """
    odds = edges.compute_prior_odds() * edges.ratios
    p_slab = sum(to_probability(odds * affinity) for affinity in affinities) / len(affinities)
    outlier_odds = _OUTLIER_ODDS * np.exp(estimates.values**2 / (2 * estimates.variances))
    p_outlier = to_probability(outlier_odds * (1 - p_slab))
    np.fill_diagonal(p_outlier, 0)
    p_slab *= 1 - p_outlier
    p_edge = np.minimum(p_slab + p_outlier, 1)
    return p_edge, p_slab * edges.means + p_outlier * estimates.values + p_edge * estimates.excess


def compute_denoised_drift(likelihood: DriftLikelihood, network: np.ndarray) -> np.ndarray:
    """Return the drift in the units of the data, from the edges' posterior means `network`."""
    precision, gram = likelihood.noise_precision, likelihood.gram
    score = precision @ (likelihood.estimate - network) @ gram
    diagonal = np.linalg.solve(precision * gram, np.diag(score))
    drift = network + np.diag(diagonal)

    # For the true drift, the deviance is χ² with d² degrees of freedom.
    deviance = np.vdot(likelihood.estimate - network, score) - diagonal @ np.diag(score)
    if deviance > drift.size + 3 * np.sqrt(2 * drift.size):
        drift += _compute_ridge_correction(likelihood, likelihood.estimate - drift)
    return drift * likelihood.scales[:, None] / likelihood.scales


def _compute_ridge_correction(likelihood: DriftLikelihood, residual: np.ndarray) -> np.ndarray:
    """Return the posterior mean of an N(0, τ) term in every entry, at the maximum-likelihood τ.

    Nearly collinear series determine some sums of entries far more precisely than any one entry,
    and entrywise shrinkage biases those sums. This term restores them and changes little else.
    """
    row_errors, left = np.linalg.eigh(likelihood.noise)
    column_errors, right = np.linalg.eigh(likelihood.inverse_gram)
    errors = np.abs(np.outer(row_errors, column_errors))
    rotated = left.T @ residual @ right
    variance = min(
        np.geomspace(errors.min(), 10 * np.mean(rotated**2), 30),
        key=lambda tau: np.sum(np.log(errors + tau) + rotated**2 / (errors + tau)),
    )
    return left @ (rotated * variance / (variance + errors)) @ right.T
