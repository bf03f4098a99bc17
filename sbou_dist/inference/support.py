"""Support recovery (Appendix D): rank the entries of Q̂ and select how many to retain."""

import math

import numpy as np
lazy from scipy.optimize import minimize_scalar

from sbou_dist.errors import InputError
from sbou_dist.inference.deviance import Covariance, Deviance, Penalty, SparseDrift, resolve_penalty
from sbou_dist.inference.moments import Moments
from sbou_dist.inference.nested_fits import CoupledSolver, compute_row_gains, fit_rows

MAX_GENERAL_DIMENSION = 400
"""General Σ needs O(d³) memory and O(d⁴) time."""

# Limits on the gap between the bounds on the deviance: during the search, and in the final fit.
_SEARCH_TOLERANCE = 1e-6
_FIT_TOLERANCE = 1e-14


def recover_support(
    moments: Moments,
    penalty: Penalty = "aic",
    covariance: Covariance = "diagonal",
    *,
    standardise: bool = True,
) -> SparseDrift:
    """Fit the drift by maximum likelihood on the n largest entries of Q̂, for the best n.

    n minimises −2 log-likelihood + n · penalty over all values from 0 to d².

    Parameters
    ----------
    moments : Moments
        Moments that include `variation`.
    penalty : {"aic", "bic"} or float, default "aic"
        The penalty per non-zero entry: 2, ln N, or the value.
    covariance : {"diagonal", "general"}, default "diagonal"
        Whether the likelihood uses the diagonal of the estimated Σ or the full matrix.
    standardise : bool, default True
        Rank the entries by |Q̂ᵢⱼ| √(Σⱼⱼ/Σᵢᵢ), which is scale-invariant. If false, rank them by
        |Q̂ᵢⱼ|, as the paper does.

    Returns
    -------
    SparseDrift

    Raises
    ------
    InputError
        If an argument is invalid or the series are collinear. With "general", also if Σ is
        singular or d exceeds `MAX_GENERAL_DIMENSION`.
    """
    if covariance == "general" and moments.dimension > MAX_GENERAL_DIMENSION:
        raise InputError(
            f"covariance='general' takes at most {MAX_GENERAL_DIMENSION} series, not "
            f"{moments.dimension}; use covariance='diagonal'"
        )
    deviance = Deviance.from_moments(moments, covariance)
    penalty = resolve_penalty(penalty, moments.steps)
    ranking = deviance.estimate if standardise else deviance.to_original_units(deviance.estimate)
    entries = np.argsort(-np.abs(ranking), axis=None, kind="stable")

    if penalty == 0:
        size, drift = len(entries), deviance.estimate
    else:
        select_size = _select_diagonal_size if covariance == "diagonal" else _select_general_size
        max_size = _compute_max_size(deviance, entries, penalty)
        size, drift = select_size(deviance, entries[:max_size], penalty)
    support = np.zeros(drift.shape, dtype=bool)
    support.flat[entries[:size]] = True
    criterion = deviance(drift) + penalty * size
    return SparseDrift(deviance.to_original_units(drift), support, penalty, criterion)


def _compute_max_size(deviance: Deviance, entries: np.ndarray, penalty: float) -> int:
    """Bound the optimal n, using that n · penalty is at most the criterion of any candidate."""
    is_significant = deviance.estimate**2 * np.diag(deviance.gram) > penalty
    indices = entries[: np.count_nonzero(is_significant)]
    candidate = np.zeros_like(deviance.estimate)
    candidate.flat[indices] = deviance.estimate.flat[indices]
    return int(min(len(entries), len(indices) + deviance(candidate) / penalty))


def _select_diagonal_size(
    deviance: Deviance, entries: np.ndarray, penalty: float
) -> tuple[int, np.ndarray]:
    """Return the optimal n and its fit, for diagonal Σ."""
    criterion_changes = np.concatenate([[0.0], penalty - compute_row_gains(deviance, entries)])
    size = int(np.argmin(np.cumsum(criterion_changes)))
    return size, fit_rows(deviance, entries[:size])


def _select_general_size(
    deviance: Deviance, entries: np.ndarray, penalty: float
) -> tuple[int, np.ndarray]:
    """Return the optimal n and its fit, for general Σ.

    A scalar search finds a good n; every other n is then pruned or evaluated, in descending order.
    The deviance increases as n decreases, so a criterion that exceeds the best by x prunes the next
    x / penalty values, and its fit can stop as soon as x is known approximately.
    """
    solver = CoupledSolver(deviance, entries)
    best_criterion, best_size = math.inf, 0

    def bound_criterion(size: int) -> float:
        """Update the best fit with `size` entries, and return a lower bound on their criterion."""
        nonlocal best_criterion, best_size

        def has_converged(lower: float, upper: float) -> bool:
            excess = upper + penalty * size - best_criterion
            return upper - lower <= max(_SEARCH_TOLERANCE, 0.25 * excess)

        lower, upper = solver.fit_drift(size, has_converged)
        best_criterion, best_size = min((best_criterion, best_size), (upper + penalty * size, size))
        return lower + penalty * size

    size = len(entries)
    minimize_scalar(lambda x: bound_criterion(round(x)), bounds=(0, size), options={"xatol": 1})
    while size >= 0:
        excess = bound_criterion(size) - best_criterion
        size -= max(1, math.ceil(min(excess / penalty, size + 1)))
    solver.fit_drift(best_size, lambda lower, upper: upper - lower <= _FIT_TOLERANCE)
    return best_size, solver.drift
