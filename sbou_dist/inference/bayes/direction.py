"""When to fit a directed block matrix, and how much evidence it needs to replace a symmetric one.

A directed chain costs several symmetric ones, so it runs only if the residuals, each entry's
posterior less prior probability of an edge, have an antisymmetric part that is more than noise.
"""

import numpy as np
from scipy.special import chdtrc

from sbou_dist.inference.bayes.edge_model import EdgeModel, compute_net_degree_evidence
from sbou_dist.inference.bayes.mcmc import Chain

_LOG_PRIOR_ODDS = np.log(0.2)
# Each of the three screens passes 1 to 3% of graphs whose block matrix is symmetric.
_MIN_DEGREE_Z_SCORE = 2.4
_MAX_BLOCK_P_VALUE = 0.02
_SCREEN_DRAWS = 5
_SINGULAR_VALUE_MARGIN = 1.1
_POWER_ITERATIONS = 12
_MAX_EXTRA_MARGIN = 4.0


def is_asymmetric(edges: EdgeModel, chains: list[Chain]) -> bool:
    """Return whether the antisymmetric residuals have large row sums, block sums or spectral norm.

    The blocks are those of `chains`, which are symmetric and so cannot have overfitted that part.
    """
    residuals = edges.compute_residuals()
    matrix, d = residuals - residuals.T, len(residuals)
    squares = matrix**2
    variances = squares.sum(0) + 1e-300
    if np.mean(matrix.sum(0) ** 2 / variances) > 1 + _MIN_DEGREE_Z_SCORE * np.sqrt(2 / d):
        return True
    for chain in chains:
        basis = np.linalg.qr(chain.conditionals[-_SCREEN_DRAWS:].mean(0))[0]
        block_variances = (basis**2).T @ squares @ basis**2 + 1e-300
        statistic, k = np.sum((basis.T @ matrix @ basis) ** 2 / block_variances) / 2, basis.shape[1]
        if chdtrc(k * (k - 1) / 2, statistic) * len(chains) < _MAX_BLOCK_P_VALUE:
            return True
    # With rows of unit norm the largest singular value is below 2 by a multiple of d^(−2/3).
    scale = variances**-0.25
    matrix = (matrix * scale * scale[:, None]).astype(np.float32)
    square = matrix.T @ matrix
    basis = square[:, np.argsort((square**2).sum(0))[-4:]]
    for _ in range(_POWER_ITERATIONS):
        basis = square @ basis / 4
    norm = np.sqrt(np.linalg.norm(square @ basis) / max(np.linalg.norm(basis), 1e-30))
    return bool(norm > 2 - _SINGULAR_VALUE_MARGIN * d ** (-2 / 3))


def compute_directed_penalty(edges: EdgeModel, speeds: np.ndarray, requires_groups: bool) -> float:
    """Return the amount to subtract from the log Bayes factor of a directed block matrix.

    Directed blocks also fit differences between in-degrees and out-degrees, which unequal `speeds`
    (Q's diagonal) or noise levels produce without any groups. So they must exceed the evidence for
    those differences alone, by a margin because neither rival model of them is exact. This is
    waived if the caller `requires_groups`, and has found no others.
    """
    if requires_groups:
        return -_LOG_PRIOR_ODDS
    rival_evidence = max(compute_net_degree_evidence(edges), _compute_speed_evidence(edges, speeds))
    return 2 * rival_evidence + min(rival_evidence, _MAX_EXTRA_MARGIN) - _LOG_PRIOR_ODDS


def _compute_speed_evidence(edges: EdgeModel, speeds: np.ndarray) -> float:
    """Return the log Bayes factor, by BIC, of net degrees that are linear in the speeds' ranks."""
    ranks, residuals = speeds.argsort().argsort(), edges.compute_residuals()
    terms = (ranks[:, None] - ranks) * (residuals - residuals.T)
    chi_square = terms.sum() ** 2 / (2 * np.sum(terms**2) + 1e-300)
    return (chi_square - np.log(len(speeds))) / 2
