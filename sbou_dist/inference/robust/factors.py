"""Separation of latent factors from the network.

A factor with loadings λ and rate q adds about −(diag(Q) − q)λcᵀ to the drift, where cᵀY estimates
the factor. A network can add a similar term, but differs in two ways: it leaves the noise
uncorrelated along λ, and most of its entries are zero.
"""

from dataclasses import dataclass

import numpy as np

from sbou_dist.inference.robust.covariance import KroneckerCovariance

_MAX_FACTORS = 5
_MIN_NOISE_Z_SCORE, _MIN_NOISE_EXCESS = 5.0, 0.2
_MIN_RATE_Z_SCORE = 4.0
_MULTIPLIERS = np.linspace(0, 1.4, 15)
# A high bar, because removing a group as a factor loses it, while a missed factor adds little.
_MIN_FACTOR_GAIN = 8.0
_MIN_EDGE_Z_SCORE, _MIN_EDGE_EXCESS = 3.0, 0.1
# Z-scores are a mixture of N(0, 1) for zeros, and these normal laws for edges.
_EDGE_MEANS = np.array([-4.5, -3, -2, -1.25, 1.25, 2, 3, 4.5, 0])
_EDGE_DEVIATIONS = np.array([1.3, 1.1, 1, 1, 1, 1, 1.1, 1.3, 8])
_MAX_DENSITY, _STRATUM_COUNT = 0.7, 6
_MAX_Z_SCORE, _BINS_PER_UNIT = 12, 8
_EM_ITERATIONS = 60


@dataclass(frozen=True)
class FactorAdjustment:
    """The drift's part `effects @ weights.T` is attributed to factors, one for each column."""

    effects: np.ndarray
    weights: np.ndarray
    has_network: bool
    """Whether the off-diagonal entries exceed what noise and factors could have produced."""

    @property
    def term(self) -> np.ndarray:
        return self.effects @ self.weights.T

    def widen_covariance(self, covariance: KroneckerCovariance) -> KroneckerCovariance:
        """Add an error of the term's own size, since a factor hides the network's effect on λ."""
        sizes = np.mean(self.effects**2 / np.diag(covariance.rows)[:, None], axis=0)
        columns = covariance.columns + self.weights * sizes @ self.weights.T
        return KroneckerCovariance(covariance.rows, columns)


def separate_factors(
    drift: np.ndarray, covariance: KroneckerCovariance, states: np.ndarray, noise: np.ndarray
) -> FactorAdjustment:
    """Attribute to factors as much as makes the rest of `drift` most probably sparse."""
    loadings, weights = _find_candidates(states, noise)
    rates = np.einsum("ik,ij,jk->k", weights, drift, loadings)
    effects = (rates - np.diag(drift)[:, None]) * loadings
    has_network = _has_other_edges(drift, covariance, weights)
    is_factor = _has_own_rate(effects, loadings, weights, covariance)
    effects, weights = effects[:, is_factor], weights[:, is_factor]
    if not has_network:
        # Under correlated noise, c differs from the component's weights. With no network to
        # confound it, c can be estimated from the drift.
        network = drift - np.diag(np.diag(drift - effects @ weights.T))
        filters = np.linalg.solve(covariance.rows, effects)
        weights = np.linalg.solve(filters.T @ effects, filters.T @ network).T
        return FactorAdjustment(effects, weights, has_network)
    is_off_diagonal, errors = ~np.eye(len(drift), dtype=bool), covariance.compute_variances() ** 0.5
    z_scores = (drift / errors)[is_off_diagonal]
    for effect, weight in zip(effects.T, weights.T, strict=True):
        shifts = (np.outer(effect, weight) / errors)[is_off_diagonal]
        multiplier = _select_multiplier(z_scores, shifts)
        z_scores -= multiplier * shifts
        effect *= multiplier
    is_factor = effects.any(axis=0)
    return FactorAdjustment(effects[:, is_factor], weights[:, is_factor], has_network)


def _find_candidates(states: np.ndarray, noise: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return λ and c of the principal components of `states` along which `noise` is correlated."""
    covariance = np.cov(states, rowvar=False)
    deviations = np.sqrt(np.diag(covariance))[:, None]
    variances, vectors = np.linalg.eigh(covariance / deviations / deviations.T)
    vectors = vectors[:, variances > 1][:, ::-1][:, : min(_MAX_FACTORS, len(vectors) // 3)]
    loadings, weights = vectors * deviations, vectors / deviations
    squares = noise**2 @ weights**2
    products = (noise @ weights) ** 2 - squares
    errors = np.linalg.norm(products - products.mean(axis=0), axis=0)
    minimum = np.maximum(_MIN_NOISE_Z_SCORE * errors, _MIN_NOISE_EXCESS * squares.sum(axis=0))
    is_candidate = products.sum(axis=0) > minimum
    return loadings[:, is_candidate], weights[:, is_candidate]


def _has_own_rate(
    effects: np.ndarray, loadings: np.ndarray, weights: np.ndarray, covariance: KroneckerCovariance
) -> np.ndarray:
    """Mark the components that revert significantly faster or slower than their series."""
    variances = np.sum(weights * (covariance.rows @ weights), axis=0)
    variances *= np.sum(loadings * (covariance.columns @ loadings), axis=0)
    variances += np.diag(covariance.compute_variances()) @ (weights * loadings) ** 2
    return np.sum(weights * effects, axis=0) ** 2 > _MIN_RATE_Z_SCORE**2 * variances


def _has_other_edges(
    drift: np.ndarray, covariance: KroneckerCovariance, weights: np.ndarray
) -> bool:
    """Wald's test that `drift` is a diagonal matrix plus any matrix times `weights.T`."""
    precision, gram = np.linalg.inv(covariance.rows), np.linalg.inv(covariance.columns)
    projection = gram @ weights
    gram -= projection @ np.linalg.solve(weights.T @ projection, projection.T)
    score = precision @ drift @ gram
    diagonal = np.linalg.lstsq(precision * gram, np.diag(score))[0]
    d, factor_count = weights.shape
    degrees_of_freedom = d * (d - 1 - factor_count)
    excess = (np.vdot(drift, score) - diagonal @ np.diag(score)) / degrees_of_freedom - 1
    return bool(excess > max(_MIN_EDGE_Z_SCORE * np.sqrt(2 / degrees_of_freedom), _MIN_EDGE_EXCESS))


def _select_multiplier(z_scores: np.ndarray, shifts: np.ndarray) -> float:
    """Return the multiple of `shifts` without which `z_scores` fit the mixture best.

    The density of edges may vary with `shifts`, as it does if the component is a group.
    """
    centres = np.linspace(-_MAX_Z_SCORE, _MAX_Z_SCORE, 2 * _MAX_Z_SCORE * _BINS_PER_UNIT + 1)
    strata = np.array_split(np.argsort(shifts), _STRATUM_COUNT)
    counts = np.array(
        [[_count_bins(z_scores[s] - m * shifts[s], centres) for s in strata] for m in _MULTIPLIERS]
    )
    zero_law = np.exp(-(centres**2) / 2)
    deviations = _EDGE_DEVIATIONS[:, None]
    edge_laws = np.exp(-(((centres - _EDGE_MEANS[:, None]) / deviations) ** 2) / 2) / deviations
    weights = np.full((len(counts), len(edge_laws)), 1 / len(edge_laws))
    densities, sizes = np.full((*counts.shape[:2], 1), 0.2), counts.sum(axis=2, keepdims=True)
    for _ in range(_EM_ITERATIONS):
        edge_law = (weights @ edge_laws)[:, None]
        mixture = (1 - densities) * zero_law + densities * edge_law
        ratios = counts * densities / mixture
        densities = np.minimum((ratios * edge_law).sum(axis=2, keepdims=True) / sizes, _MAX_DENSITY)
        weights *= ratios.sum(axis=1) @ edge_laws.T
        weights /= weights.sum(axis=1, keepdims=True)
    log_likelihoods = (counts * np.log(mixture)).sum(axis=(1, 2))
    log_likelihoods[0] += _MIN_FACTOR_GAIN
    return float(_MULTIPLIERS[log_likelihoods.argmax()])


def _count_bins(z_scores: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """Share each score between its two nearest `centres`, so that the counts change smoothly."""
    positions = (z_scores.clip(centres[0], centres[-1] - 1e-9) - centres[0]) * _BINS_PER_UNIT
    fractions, indices = positions % 1, positions.astype(np.intp)
    lower = np.bincount(indices, 1 - fractions, len(centres))
    return lower + np.bincount(indices + 1, fractions, len(centres))
