"""The number of groups by the pseudo likelihood ratio of Ma, Su and Zhang (JMLR 22, 2021)."""

import math
from dataclasses import dataclass

import numpy as np

from sbou_dist.errors import require_integer
from sbou_dist.inference.adjacency import build_adjacency
from sbou_dist.inference.eigenvectors import compute_leading_eigenvectors
from sbou_dist.inference.kmeans import fit_kmeans
from sbou_dist.inference.spectral import normalise_rows

# The constant in their R(1) = Lₙ(1) / (0.05 n²).
_SINGLE_GROUP_SCALE = 0.05
_ZERO_TOLERANCE = 1e-10


@dataclass(frozen=True)
class GroupCount:
    """The result of `count_groups`.

    Attributes
    ----------
    k1 : int
        K̂₁, which minimises `ratios`.
    k2 : int
        K̂₂: the minimum of K̂₁ and the first K whose ratio is at most `threshold`.
    ratios : ndarray of shape (max_groups,)
        Entry K − 1 is R(K), or infinity if K is not a candidate.
    smallest_group : ndarray of int, shape (max_groups,)
        Entry K − 1 is the minimum group size of the partition into K groups, or 0 if there is none.
    threshold : float
        The reciprocal square root of the mean degree.
    """

    k1: int
    k2: int
    ratios: np.ndarray
    smallest_group: np.ndarray
    threshold: float


def count_groups(support: np.ndarray, rng: np.random.Generator, max_groups: int = 10) -> GroupCount:
    """Estimate the number of groups in the support of a drift matrix.

    The graph is symmetrised, and isolated nodes are excluded. A support without edges has one
    group.

    Parameters
    ----------
    support : ndarray of bool, shape (d, d)
        Non-zero pattern of Q.
    rng : numpy.random.Generator
        Source of the k-means initialisations.
    max_groups : int, default 10
        The candidates are 1 to `max_groups`.

    Returns
    -------
    GroupCount

    Raises
    ------
    InputError
        If `support` is not a square boolean matrix, or `max_groups` is not a positive integer.
    """
    require_integer("max_groups", max_groups, 1)
    edges = build_adjacency(support)
    adjacency = edges | edges.T
    has_edges = adjacency.any(axis=0)
    adjacency = adjacency[has_edges][:, has_edges].astype(float)
    n = len(adjacency)

    ratios, min_sizes = np.full(max_groups, np.inf), np.zeros(max_groups, dtype=int)
    if n == 0:
        return GroupCount(1, 1, ratios, min_sizes, math.inf)
    vectors = _compute_laplacian_eigenvectors(adjacency, max_groups + 1)
    previous_statistic = _SINGLE_GROUP_SCALE * n**2
    for k in range(1, min(max_groups, n - 1) + 1):
        labels = fit_kmeans(normalise_rows(vectors[:, :k]), k, rng) if k > 1 else np.zeros(n, int)
        min_sizes[k - 1] = np.bincount(labels, minlength=k).min()
        refined_labels = _refine_partition(normalise_rows(vectors[:, : k + 1]), labels, rng)
        statistic = compute_pseudo_likelihood_ratio(adjacency, labels, refined_labels)
        if previous_statistic > 0:
            ratios[k - 1] = statistic / previous_statistic
        previous_statistic = statistic

    threshold = math.sqrt(n / adjacency.sum())
    k1 = int(np.argmin(ratios)) + 1
    k2 = int(np.flatnonzero(ratios <= threshold).min(initial=k1 - 1)) + 1
    return GroupCount(k1, k2, ratios, min_sizes, threshold)


def compute_pseudo_likelihood_ratio(
    adjacency: np.ndarray, labels: np.ndarray, refined_labels: np.ndarray
) -> float:
    """Return Lₙ = ½ Σ_{i≠j} (P̂ᵢⱼ(refined_labels) / P̂ᵢⱼ(labels) − 1)².

    The degrees in P̂ cancel, so the sum runs over pairs of groups. Where the coarse fit is 0, so is
    the refined one, and 0/0 contributes 0.
    """
    parent = np.zeros(refined_labels.max() + 1, dtype=int)
    parent[refined_labels] = labels
    coarse = _compute_edge_rates(adjacency, labels)[parent][:, parent]
    refined = _compute_edge_rates(adjacency, refined_labels)
    change = np.divide(refined - coarse, coarse, out=np.zeros_like(coarse), where=coarse > 0)
    change[np.abs(change) < _ZERO_TOLERANCE] = 0
    sizes = np.bincount(refined_labels)
    return float(np.vdot(np.outer(sizes, sizes) - np.diag(sizes), change**2)) / 2


def _compute_edge_rates(adjacency: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return P̂ᵢⱼ / (dᵢ dⱼ) for each pair of groups: Σ Aᵢⱼ / Σ dᵢ dⱼ, both over pairs i ≠ j."""
    membership = np.eye(labels.max() + 1)[labels]
    neighbour_counts = adjacency @ membership
    degrees = neighbour_counts.sum(axis=1)
    group_degrees = degrees @ membership
    degree_products = np.outer(group_degrees, group_degrees) - np.diag(degrees**2 @ membership)
    return (membership.T @ neighbour_counts) / np.maximum(degree_products, 1)


def _compute_laplacian_eigenvectors(adjacency: np.ndarray, k: int) -> np.ndarray:
    degrees = adjacency.sum(axis=1)
    scale = 1 / np.sqrt(degrees + degrees.mean())
    vectors = compute_leading_eigenvectors(adjacency * np.outer(scale, scale), k)
    # On a component where all leading eigenvectors vanish, normalising would amplify rounding.
    return np.where(np.abs(vectors) > _ZERO_TOLERANCE, vectors, 0)


def _refine_partition(rows: np.ndarray, labels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Bisect the group whose 2-means split of `rows` reduces the sum of squares most per member."""
    best_gain, new_group = 0.0, np.empty(0, dtype=int)
    for group in np.flatnonzero(np.bincount(labels) > 1):
        members = np.flatnonzero(labels == group)
        centred = rows[members] - rows[members].mean(axis=0)
        if np.vdot(centred, centred) <= best_gain * len(members):  # an upper bound on the gain
            continue
        split_mask = fit_kmeans(centred, 2, rng) == 1
        size, total = np.count_nonzero(split_mask), split_mask @ centred
        gain = total @ total / max(1, size * (len(members) - size))
        if gain > best_gain:
            best_gain, new_group = gain, members[split_mask]
    refined_labels = labels.copy()
    refined_labels[new_group] = labels.max() + 1
    return refined_labels
