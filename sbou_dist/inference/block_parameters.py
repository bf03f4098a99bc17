"""Plug-in estimates of θ, B and the edge probabilities (Lemma C.4)."""

from dataclasses import dataclass

import numpy as np

from sbou_dist.errors import InputError
from sbou_dist.inference.adjacency import build_adjacency


@dataclass(frozen=True)
class BlockEstimate:
    """Estimated parameters of a degree-corrected block model.

    Attributes
    ----------
    theta : ndarray of shape (d,)
        Degree corrections. Only `edge_probability` is identified, so `theta` is normalised to
        mean 1 in each group.
    connectivity : ndarray of shape (k, k)
        Entry [l, m] is for edges from `groups[l]` to `groups[m]`, as in the model's B.
    edge_probability : ndarray of shape (d, d)
        Entry [i, j] is for the edge from i to j, so it has the layout of Qᵀ.
    groups : ndarray of shape (k,)
        The distinct labels, sorted.
    """

    theta: np.ndarray
    connectivity: np.ndarray
    edge_probability: np.ndarray
    groups: np.ndarray


def estimate_block_model(support: np.ndarray, labels: np.ndarray) -> BlockEstimate:
    """Estimate the block model from the support of a drift matrix and the group labels.

    θ̂ᵢ is the out-degree of node i divided by the mean in its group, or 1 if that mean is 0. B̂ₗₘ
    is the number of edges from l to m divided by nₗ nₘ. The edge probability is the product
    θ̂ᵢ θ̂ⱼ B̂ of Lemma C.4, capped at 1.

    Parameters
    ----------
    support : ndarray of bool, shape (d, d)
        Non-zero pattern of Q: entry [i, j] marks an edge from j to i.
    labels : ndarray of shape (d,)
        The group of each series.

    Returns
    -------
    BlockEstimate

    Raises
    ------
    InputError
        If `support` is not a square boolean matrix, or `labels` does not have shape (d,).
    """
    edges = build_adjacency(support).astype(float)
    if np.shape(labels) != (len(edges),):
        raise InputError(
            f"labels must contain one group for each of the {len(edges)} series; "
            f"got shape {np.shape(labels)}"
        )
    groups, index, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    membership = np.eye(len(groups))[index]
    degrees = edges.sum(axis=1)
    mean_degrees = (degrees @ membership / sizes)[index]
    theta = np.divide(degrees, mean_degrees, out=np.ones(len(edges)), where=mean_degrees > 0)
    connectivity = membership.T @ edges @ membership / np.outer(sizes, sizes)
    probability = np.minimum(np.outer(theta, theta) * connectivity[index][:, index], 1)
    np.fill_diagonal(probability, 0)
    return BlockEstimate(theta, connectivity, probability, groups)
