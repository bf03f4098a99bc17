"""Selection of the number of groups, and of a symmetric or a directed block matrix."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from sbou_dist.inference.bayes.direction import compute_directed_penalty, is_asymmetric
from sbou_dist.inference.bayes.edge_model import EdgeModel
from sbou_dist.inference.bayes.mcmc import Chain, build_pair_table, continue_chain
from sbou_dist.inference.bayes.pilot_search import find_best_pilot, find_directed_pilot
from sbou_dist.inference.bayes.posterior import compute_log_bayes_factor, compute_membership

# The search over k stops this many values after the best one.
_EARLY_STOPPING_ROUNDS = 3
# k = 1 has the prior weight of ten larger k together. Without signal every Bayes factor is near 1,
# and a flat prior would select groups at random.
_LOG_PRIOR_OF_ONE_GROUP = np.log(10)


class _Candidate(NamedTuple):
    chain: Chain
    evidence: float
    has_empty_group: bool


def select_block_family(
    edges: EdgeModel,
    table: np.ndarray,
    speeds: np.ndarray,
    k: int,
    searches: int,
    rng: np.random.Generator,
) -> Chain:
    """Return a chain of `k` groups, with the more probable kind of block matrix."""
    pilot = find_best_pilot(edges, table, k, searches, rng)
    if not is_asymmetric(edges, [pilot]):
        return pilot
    directed_table = build_pair_table(edges, is_directed=True)
    directed_pilot = find_directed_pilot(edges, directed_table, k, pilot, rng)
    if directed_pilot.log_mass_lower_bound < pilot.log_mass_lower_bound:
        return pilot
    symmetric = _evaluate_pilot(pilot, table, rng)
    directed = _evaluate_pilot(directed_pilot, directed_table, rng)
    penalty = compute_directed_penalty(edges, speeds, requires_groups=symmetric.evidence < 0)
    return directed.chain if directed.evidence - penalty > symmetric.evidence else symmetric.chain


def select_group_count(
    edges: EdgeModel,
    table: np.ndarray,
    speeds: np.ndarray,
    max_groups: int,
    searches: int,
    rng: np.random.Generator,
) -> tuple[Chain | None, dict[int, float]]:
    """Return a chain for the most probable k, or None if that is 1, and the evidence for each k."""
    candidates = _search_group_counts(
        lambda k: find_best_pilot(edges, table, k, searches, rng), table, max_groups, rng
    )
    chains = {k: candidate.chain for k, candidate in candidates.items()}
    if chains and is_asymmetric(edges, list(chains.values())):
        directed_table = build_pair_table(edges, is_directed=True)
        penalty = compute_directed_penalty(edges, speeds, requires_groups=False)

        def find_pilot(k: int) -> Chain:
            return find_directed_pilot(edges, directed_table, k, chains.get(k), rng)

        for k, directed in _search_group_counts(
            find_pilot, directed_table, max_groups, rng
        ).items():
            if k not in candidates or directed.evidence - penalty > candidates[k].evidence:
                candidates[k] = directed._replace(evidence=directed.evidence - penalty)
    best_chain, best_evidence = None, _LOG_PRIOR_OF_ONE_GROUP
    for candidate in candidates.values():
        if candidate.evidence > best_evidence and not candidate.has_empty_group:
            best_chain, best_evidence = candidate.chain, candidate.evidence
    return best_chain, {1: 0.0} | {k: candidate.evidence for k, candidate in candidates.items()}


def _search_group_counts(
    find_pilot: Callable[[int], Chain], table: np.ndarray, max_groups: int, rng: np.random.Generator
) -> dict[int, _Candidate]:
    candidates, best_k, best_evidence = {}, 1, 0.0
    for k in range(2, max_groups + 1):
        candidates[k] = _evaluate_pilot(find_pilot(k), table, rng)
        if candidates[k].evidence > best_evidence:
            best_k, best_evidence = k, candidates[k].evidence
        if k - best_k >= _EARLY_STOPPING_ROUNDS:
            break
    return candidates


def _evaluate_pilot(pilot: Chain, table: np.ndarray, rng: np.random.Generator) -> _Candidate:
    chain = continue_chain(pilot, table, rng)
    membership = compute_membership(chain, rng)
    has_empty_group = len(np.unique(membership.argmax(1))) < membership.shape[1]
    return _Candidate(chain, compute_log_bayes_factor(table, chain, membership), has_empty_group)
