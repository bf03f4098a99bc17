"""Posterior summaries of a chain: membership probabilities and the evidence for its k."""

import numpy as np

from sbou_dist.inference.bayes.mcmc import Chain, build_interpolation_matrix
from sbou_dist.inference.bayes.priors import build_partition_prior
from sbou_dist.inference.kmeans import fit_kmeans
from sbou_dist.kernels.label_alignment import compute_aligned_mean


def compute_membership(chain: Chain, rng: np.random.Generator) -> np.ndarray:
    """Return the (d, k) group probabilities, with every draw aligned to one consensus partition.

    Accuracy aligns labels to the truth in the same way, so these are the probabilities that a label
    is scored as correct.
    """
    conditionals = chain.conditionals
    d, k = conditionals.shape[1:]
    traces = conditionals.transpose(1, 0, 2).reshape(d, -1)
    similarity = traces @ (traces - traces.mean(0)).T
    consensus = fit_kmeans(similarity.astype(float), k, rng, start_count=3)
    membership = compute_aligned_mean(conditionals, conditionals, consensus.astype(np.int64))
    size_order = np.argsort(-np.bincount(membership.argmax(1), minlength=k), kind="stable")
    return membership[:, size_order] / membership.sum(1, keepdims=True)


def compute_log_bayes_factor(table: np.ndarray, chain: Chain, membership: np.ndarray) -> float:
    """Return log p(data | k) − log p(data | 1), by log p(data) = E log p(data, labels) + H.

    H, the posterior entropy of the labels, is Bethe's approximation: the marginal entropies minus
    the mutual information of pairs. For weak interactions, that information is a quarter of the
    symmetric divergence of each conditional from its mean.
    """
    d, consensus = len(table), membership.argmax(1)
    means = compute_aligned_mean(chain.conditionals, chain.conditionals, consensus)
    mean_logs = compute_aligned_mean(chain.log_conditionals, chain.conditionals, consensus)
    divergence = -chain.entropies.mean() - np.vdot(means, mean_logs)
    entropy = -np.vdot(means, np.log(means)) - divergence / 4
    basis = build_interpolation_matrix(d)
    by_level = table.sum((0, 2), dtype=float).reshape(-1, len(basis)).sum(0) @ basis / 2
    null_evidence = np.logaddexp.reduce(by_level + build_partition_prior(d, 1).by_level[0, 0])
    return float(chain.scores.mean() + entropy - null_evidence)
