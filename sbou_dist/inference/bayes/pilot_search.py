"""Search for the starting point of the sampler, by comparing short pilot chains."""

from operator import attrgetter

import numpy as np

from sbou_dist.inference.bayes.edge_model import EdgeModel, to_probability
from sbou_dist.inference.bayes.mcmc import Chain, sample_chain
from sbou_dist.inference.eigenvectors import compute_leading_eigenvectors
from sbou_dist.inference.kmeans import fit_kmeans
from sbou_dist.inference.spectral import normalise_rows

_RANDOM_STARTS = 2
_PILOT_LENGTH = 8
_WARMUP_LENGTH = 3
# Spectral initialization overfits, which inflates its score after `_PILOT_LENGTH` draws. This
# penalty is subtracted before the chains are compared.
_SPECTRAL_PENALTY = 6.0
_SPLIT_CANDIDATES = 2
_MIN_IMPROVEMENT = 3.0
_get_score = attrgetter("log_mass_lower_bound")


def find_best_pilot(
    edges: EdgeModel, table: np.ndarray, k: int, searches: int, rng: np.random.Generator
) -> Chain:
    return max((_run_search(edges, table, k, rng) for _ in range(searches)), key=_get_score)


def _run_search(edges: EdgeModel, table: np.ndarray, k: int, rng: np.random.Generator) -> Chain:
    """Return the best pilot chain from spectral, random and merge-split initializations."""

    def run_pilot(labels: np.ndarray, warmup_count: int = _WARMUP_LENGTH) -> Chain:
        return sample_chain(table, labels, k, _PILOT_LENGTH, rng, warmup_count)

    chains = [run_pilot(_compute_spectral_labels(edges, k, rng), warmup_count=0)]
    chains += [run_pilot(rng.permutation(len(table)) % k) for _ in range(_RANDOM_STARTS)]
    scores = np.array([chain.log_mass_lower_bound for chain in chains])
    scores[0] -= _SPECTRAL_PENALTY
    best = chains[scores.argmax()]
    # Single-label moves cannot leave a mode that splits one group and merges two others.
    while best.is_concentrated:
        proposals = _propose_merge_splits(edges, best.labels[-1], k, rng)
        candidate = max(map(run_pilot, proposals), key=_get_score)
        if candidate.log_mass_lower_bound < best.log_mass_lower_bound + _MIN_IMPROVEMENT:
            break
        best = candidate
    return best


def find_directed_pilot(
    edges: EdgeModel, table: np.ndarray, k: int, symmetric: Chain | None, rng: np.random.Generator
) -> Chain:
    """Return the best pilot chain from the `symmetric` fit and the residuals' singular vectors.

    Weak groups may be visible only in the net degrees, or in the residuals' antisymmetric part.
    """
    residuals = edges.compute_residuals()
    antisymmetric = residuals - residuals.T
    embeddings = (
        _embed_rows_and_columns(residuals, k - 1, rng),
        _embed_rows_and_columns(residuals, k, rng),
        _embed_rows_and_columns(antisymmetric, 2, rng),
        antisymmetric.sum(1, keepdims=True),
    )
    starts = [fit_kmeans(points, k, rng, start_count=k) for points in embeddings]
    starts += [symmetric.labels[-1]] if symmetric else []
    return max((sample_chain(table, s, k, _PILOT_LENGTH, rng) for s in starts), key=_get_score)


def _embed_rows_and_columns(matrix: np.ndarray, rank: int, rng: np.random.Generator) -> np.ndarray:
    """Return the leading left and right singular vectors side by side, scaled by their values."""
    right = _approximate_leading_eigenvectors(matrix.T @ matrix, rank, rng)
    left = matrix @ right
    return np.hstack([left, right * np.linalg.norm(left, axis=0)])


def _approximate_leading_eigenvectors(
    matrix: np.ndarray, count: int, rng: np.random.Generator
) -> np.ndarray:
    """Run a few subspace iterations, which suffice for an initialization."""
    basis = rng.standard_normal((len(matrix), min(count + 3, len(matrix))))
    for _ in range(3):
        basis = np.linalg.qr(matrix @ (matrix @ (matrix @ (matrix @ basis))))[0]
    return basis @ compute_leading_eigenvectors(basis.T @ matrix @ basis, count)


def _propose_merge_splits(
    edges: EdgeModel, labels: np.ndarray, k: int, rng: np.random.Generator
) -> list[np.ndarray]:
    """Merge the two most similar groups, and give the free label to half of a sparse group."""
    one_hot = np.eye(k)[labels]
    sizes = np.maximum(one_hot.sum(0), 1)
    density = one_hot.T @ _compute_mean_adjacency(edges) @ one_hot / np.outer(sizes, sizes)
    distances = ((density[:, None] - density) ** 2) @ sizes + np.where(np.tri(k), np.inf, 0)
    target_label, free_label = np.unravel_index(distances.argmin(), distances.shape)
    merged = np.where(labels == free_label, target_label, labels)
    groups = [a for a in np.argsort(np.diag(density)) if a != free_label][:_SPLIT_CANDIDATES]
    split_mask = rng.random(len(labels)) < 0.5
    return [np.where((merged == group) & split_mask, free_label, merged) for group in groups]


def _compute_mean_adjacency(edges: EdgeModel) -> np.ndarray:
    """Return the posterior mean number of edges between i and j, in both directions."""
    posterior = to_probability(edges.compute_prior_odds() * edges.ratios)
    return posterior + posterior.T


def _compute_spectral_labels(edges: EdgeModel, k: int, rng: np.random.Generator) -> np.ndarray:
    matrix = _compute_mean_adjacency(edges)
    degrees = matrix.sum(0)
    scale = 1 / np.sqrt(degrees + degrees.mean())
    matrix *= np.outer(scale, scale)
    points = normalise_rows(_approximate_leading_eigenvectors(matrix, k, rng))
    return fit_kmeans(points, k, rng, start_count=k)
