"""The `bayes` estimator of the groups, their number, the edges and a denoised drift."""

from dataclasses import dataclass

import numpy as np

from sbou_dist.errors import InputError, require_integer
from sbou_dist.inference.bayes.decorrelation import build_drift_likelihood, decorrelate_entries
from sbou_dist.inference.bayes.denoising import compute_denoised_drift, compute_edge_posterior
from sbou_dist.inference.bayes.edge_model import fit_edges, refit_theta
from sbou_dist.inference.bayes.mcmc import build_pair_table, continue_chain
from sbou_dist.inference.bayes.posterior import compute_membership
from sbou_dist.inference.bayes.selection import select_block_family, select_group_count
from sbou_dist.inference.moments import Moments

_DEFAULT_MAX_GROUPS = 10


@dataclass(frozen=True)
class BayesFit:
    """Posterior of the block model, in the series order and the units of the data.

    Attributes
    ----------
    labels : ndarray of shape (d,)
        The most probable group of each series. Groups are numbered by descending size, and the
        last may be empty if `k` exceeds the number of groups in the data.
    k : int
        Number of groups.
    membership : ndarray of shape (d, k)
        Probability that series i is in group a.
    edge_probability : ndarray of shape (d, d)
        Probability that `drift[i, j]` is not zero. The diagonal is 0.
    drift : ndarray of shape (d, d)
        Denoised estimate of Q.
    evidence : dict of int to float
        Log Bayes factor against k = 1 of each k evaluated: the greater of that for a symmetric
        block matrix and the penalised one for a directed matrix. Empty if the caller fixed `k`.
    is_directed : bool
        Whether the fitted block matrix is not symmetric.
    """

    labels: np.ndarray
    k: int
    membership: np.ndarray
    edge_probability: np.ndarray
    drift: np.ndarray
    evidence: dict[int, float]
    is_directed: bool = False


def fit_bayes(
    moments: Moments,
    k: int | None,
    rng: np.random.Generator,
    *,
    max_groups: int | None = None,
    searches: int = 1,
) -> BayesFit:
    """Estimate groups, edges and drift from the posterior of the block model.

    Parameters
    ----------
    moments : Moments
        Sufficient statistics of a path of d series.
    k : int or None
        Number of groups, from 1 to d. None selects it by posterior probability.
    rng : numpy.random.Generator
        Source of randomness for the Markov chains.
    max_groups : int, optional
        Largest number of groups evaluated if `k` is None. The default is 10, and d // 2 is an
        upper bound.
    searches : int, default 1
        Number of independent searches for a starting point, of which each k keeps the best. One
        is sufficient if the data follow the model.

    Returns
    -------
    BayesFit
        Labels, membership and edge probabilities, the denoised drift, and the evidence for each k.

    Raises
    ------
    InputError
        If `k`, `max_groups` or `searches` is not an integer in its range, if d < 2, if there are at
        most 2d steps, or if the Gram matrix or the noise covariance is singular.
    """
    d = moments.dimension
    if k is not None:
        require_integer("k", k, 1)
        if k > d:
            raise InputError(f"k = {k} groups cannot be formed from {d} series: use 1 to {d}")
    if max_groups is not None:
        require_integer("max_groups", max_groups, 1)
    require_integer("searches", searches, 1)
    likelihood = build_drift_likelihood(moments)
    estimates = decorrelate_entries(likelihood)
    edges = fit_edges(estimates)
    table, speeds = build_pair_table(edges), np.diag(likelihood.estimate)
    evidence: dict[int, float] = {}
    if k is None:
        max_k = min(max_groups or _DEFAULT_MAX_GROUPS, d // 2)
        pilot, evidence = select_group_count(edges, table, speeds, max_k, searches, rng)
    else:
        pilot = select_block_family(edges, table, speeds, int(k), searches, rng) if k > 1 else None
    if pilot is None:
        membership, affinities = np.ones((d, 1)), [np.ones((d, d))]
    else:
        if has_unequal_theta := np.ptp(edges.log_theta) > 0:
            # The fit without groups may have attributed differences between groups to θ.
            edges = refit_theta(edges, sum(pilot.compute_affinities(4)) / 4, pilot.labels[-1])
        if has_unequal_theta or pilot.is_directed:
            table = build_pair_table(edges, pilot.is_directed)
        chain = continue_chain(pilot, table, rng)
        membership, affinities = compute_membership(chain, rng), chain.compute_affinities(6)

    edge_probability, network = compute_edge_posterior(estimates, edges, affinities)
    membership = membership[np.argsort(likelihood.order)]
    edge_probability = likelihood.to_data_order(edge_probability)
    drift = likelihood.to_data_order(compute_denoised_drift(likelihood, network))
    labels, is_directed = membership.argmax(1), pilot is not None and pilot.is_directed
    k = membership.shape[1]
    return BayesFit(labels, k, membership, edge_probability, drift, evidence, is_directed)
