"""The adaptive lasso estimate of the drift, from the moments."""

import math

import numpy as np

from sbou_dist.errors import InputError
from sbou_dist.inference.deviance import Covariance, Deviance, Penalty, SparseDrift, resolve_penalty
from sbou_dist.inference.moments import Moments

_PATH_RATIO = 2**-0.5
_MIN_STRENGTH = 1e-4

# Limits on the squared primal residual, in standard errors: along the path, and in the final fit.
_PATH_TOLERANCE = 1e-4
_FIT_TOLERANCE = 1e-12
_MAX_ITERATIONS = 100_000
_RELAXATION = 1.8


def adaptive_lasso(
    moments: Moments,
    penalty: Penalty = "aic",
    covariance: Covariance = "diagonal",
    *,
    strength: float | None = None,
) -> SparseDrift:
    """Minimise −log-likelihood + λ Σ_{i≠j} |Qᵢⱼ| / |Q̂ᵢⱼ|, which is scale-invariant.

    With uncorrelated series, an entry is non-zero if its squared t-statistic exceeds λ.

    Parameters
    ----------
    moments : Moments
        Moments that include `variation`.
    penalty : {"aic", "bic"} or float, default "aic"
        The information criterion's penalty per non-zero entry: 2, ln N, or the value.
    covariance : {"diagonal", "general"}, default "diagonal"
        Whether the likelihood uses the diagonal of the estimated Σ or the full matrix.
    strength : float, optional
        λ. By default, the value on a geometric path that minimises the information criterion.

    Returns
    -------
    SparseDrift

    Raises
    ------
    InputError
        If an argument is invalid, the series are nearly collinear, or Σ is singular.
    """
    if strength is not None and not 0 <= strength < math.inf:
        raise InputError(f"strength must be finite and non-negative; got {strength!r}")
    deviance = Deviance.from_moments(moments, covariance)
    solver, penalty = _LassoSolver(deviance), resolve_penalty(penalty, moments.steps)
    initial_drift = deviance.estimate
    if strength is None:
        strength, initial_drift = _select_strength(solver, penalty)
    drift = solver.fit_drift(strength, initial_drift, _FIT_TOLERANCE)
    criterion = solver.compute_criterion(strength, drift, penalty)
    return SparseDrift(deviance.to_original_units(drift), drift != 0, penalty, criterion)


class _LassoSolver:
    """ADMM with penalty parameter ρ, and each entry in units of its conditional standard error.

    The quadratic step is diagonal in the eigenvectors of Σ⁻¹ and C, so it costs a few matrix
    products. Coordinate descent converges slowly when the series share a strong factor.
    """

    def __init__(self, deviance: Deviance) -> None:
        self.deviance, precision, gram = deviance, deviance.precision, deviance.gram
        self.weights = 1 / np.maximum(np.abs(deviance.estimate), 1e-100)
        np.fill_diagonal(self.weights, 0)
        row_scales, column_scales = np.sqrt(np.diag(precision)), np.sqrt(np.diag(gram))
        self._scales = np.outer(row_scales, column_scales)
        row_values, self._u = np.linalg.eigh(precision / np.outer(row_scales, row_scales))
        column_values, self._v = np.linalg.eigh(gram / np.outer(column_scales, column_scales))
        curvatures = np.outer(row_values, column_values).clip(min=1e-16)
        # The logarithmic midpoint of the curvatures' geometric mean and their arithmetic mean, 1.
        self._rho = math.exp(np.log(curvatures).mean() / 2)
        self._shrinkage = self._rho / (curvatures + self._rho)
        self._row_operator = (self._v * self._shrinkage[0]) @ self._v.T

    def fit_drift(self, strength: float, initial_drift: np.ndarray, tolerance: float) -> np.ndarray:
        target, dual_scales = self.deviance.estimate * self._scales, self._scales * self._rho
        upper = strength * self.weights / dual_scales
        lower = -upper
        dual = (self.deviance.compute_gradient(initial_drift) / dual_scales).clip(lower, upper)
        state = initial_drift * self._scales + dual
        for _ in range(_MAX_ITERATIONS):
            dual = np.minimum(np.maximum(state, lower), upper)
            primal = state - dual
            error = primal - target
            residual = self._solve_quadratic_step(error - dual) - error
            if self._rho * np.abs(residual).max() ** 2 < tolerance:
                return primal / self._scales
            state += _RELAXATION * residual
        raise InputError("the lasso did not converge: the series are nearly collinear")

    def _solve_quadratic_step(self, error: np.ndarray) -> np.ndarray:
        if self.deviance.has_identity_precision:
            return error @ self._row_operator
        return self._u @ ((self._u.T @ error @ self._v) * self._shrinkage) @ self._v.T

    def compute_criterion(self, strength: float, drift: np.ndarray, penalty: float) -> float:
        """Return the criterion: Stein's unbiased risk estimate for penalty 2, uncorrelated series.

        An entry has 1 + λ/t² degrees of freedom, because its weight depends on the same data. The
        excess is weighted by 2, not by `penalty`: BIC would otherwise prefer the empty graph to
        strong edges.
        """
        active_mask = drift != 0
        inverse_t = self.weights * active_mask / self._scales
        excess = strength * float(np.vdot(inverse_t, inverse_t))
        return self.deviance(drift) + penalty * np.count_nonzero(active_mask) + 2 * excess


def _select_strength(solver: _LassoSolver, penalty: float) -> tuple[float, np.ndarray]:
    """Return the best λ and its fit, descending from the λ that zeroes all off-diagonal entries."""
    estimate = solver.deviance.estimate
    drift = solver.fit_drift(1e100, np.zeros_like(estimate), _PATH_TOLERANCE)
    breakpoints = np.abs(solver.deviance.compute_gradient(drift) * estimate)[solver.weights > 0]
    strength = 1.01 * float(breakpoints.max(initial=_MIN_STRENGTH))
    best_criterion, best_fit = math.inf, (strength, drift)
    while strength >= _MIN_STRENGTH:
        drift = solver.fit_drift(strength, drift, _PATH_TOLERANCE)
        if penalty * np.count_nonzero(drift) > best_criterion:  # the support grows as λ decreases
            break
        if (criterion := solver.compute_criterion(strength, drift, penalty)) < best_criterion:
            best_criterion, best_fit = criterion, (strength, drift)
        strength *= _PATH_RATIO
    return best_fit
