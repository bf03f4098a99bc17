"""The thresholded maximum-likelihood drift (Corollary A.4), noise covariance and intervals."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import get_blas_funcs, lapack

from sbou_dist.errors import InputError
from sbou_dist.inference.moments import Moments

_MIN_FLOAT32_DIMENSION = 128
_FLOAT32_TOLERANCE = 3e-5


@dataclass(frozen=True)
class DriftIntervals:
    """Entrywise confidence intervals: `drift ± 1.96 × standard_errors` has 95% coverage.

    Attributes
    ----------
    drift : ndarray of shape (d, d)
        The estimate of Q with its first-order bias removed.
    standard_errors : ndarray of shape (d, d)
        The asymptotic standard error of each entry.
    uncorrected : ndarray of shape (d, d)
        The result of `estimate_drift`.
    noise_covariance : ndarray of shape (d, d)
        The result of `residual_covariance`.
    """

    drift: np.ndarray
    standard_errors: np.ndarray
    uncorrected: np.ndarray
    noise_covariance: np.ndarray


def _factorise_gram(moments: Moments) -> np.ndarray:
    factor, error_code = lapack.dpotrf(moments.gram.T, lower=True)
    if error_code or moments.steps <= moments.dimension:
        raise InputError(
            f"the drift of {moments.dimension} series cannot be estimated from these"
            f" {moments.steps} steps: there are too few steps, or some series are collinear"
        )
    return factor


def invert_from_cholesky(factor: np.ndarray) -> np.ndarray:
    """Return (LLᵀ)⁻¹ for the lower Cholesky factor L = `factor`, which is overwritten."""
    inverse_factor, _ = lapack.dtrtri(factor, lower=True, overwrite_c=True)
    return inverse_factor.T @ inverse_factor


def invert_gram(moments: Moments) -> np.ndarray:
    return invert_from_cholesky(_factorise_gram(moments))


def _solve_drift(factor: np.ndarray, cross: np.ndarray) -> np.ndarray:
    """Return −cross (LLᵀ)⁻¹ in the dtype of L. In OpenBLAS, `trsm` is faster than `potrs`."""
    trsm = get_blas_funcs("trsm", [factor])
    intermediate = trsm(-1.0, factor, cross, side=1, lower=True, trans_a=True)
    return trsm(1.0, factor, intermediate, side=1, lower=True, overwrite_b=True)


def estimate_drift(moments: Moments) -> np.ndarray:
    """Estimate the drift matrix by maximum likelihood: Q̂ = −cross gram⁻¹.

    Parameters
    ----------
    moments : Moments
        Pass `moments.centred()` to fit an intercept.

    Returns
    -------
    ndarray of shape (d, d)

    Raises
    ------
    InputError
        If `moments.steps` is at most d, or the series are collinear.
    """
    return np.ascontiguousarray(_solve_drift(_factorise_gram(moments), moments.cross))


@np.errstate(all="ignore")
def estimate_drift_float32(moments: Moments) -> np.ndarray:
    """Estimate Q to at least four digits. For large d, float32 takes half the time of float64."""
    if not moments.steps > moments.dimension >= _MIN_FLOAT32_DIMENSION:
        return estimate_drift(moments)
    factor, error_code = lapack.spotrf(moments.gram.T, lower=True, clean=False)
    drift = _solve_drift(factor, moments.cross).astype(float)
    # One step of iterative refinement on a random combination of the rows estimates the error.
    weights = np.random.default_rng(0).standard_normal(len(drift))
    projection = weights @ drift
    error, _ = lapack.spotrs(factor, weights @ moments.cross + projection @ moments.gram, lower=1)
    is_accurate = np.linalg.norm(error) < _FLOAT32_TOLERANCE * np.linalg.norm(projection)
    return drift if is_accurate and not error_code else estimate_drift(moments)


def residual_covariance(moments: Moments, drift: np.ndarray | None = None) -> np.ndarray:
    """Estimate the noise covariance Σ per unit time from the residuals (Remark D.3).

    The error of Q̂, with its columns stacked, has covariance gram⁻¹ ⊗ Σ.

    Parameters
    ----------
    moments : Moments
        Moments that include `variation`.
    drift : ndarray of shape (d, d), optional
        The result of `estimate_drift(moments)`, if already computed.

    Returns
    -------
    ndarray of shape (d, d)

    Raises
    ------
    InputError
        If `drift` is None and `estimate_drift` raises it.
    """
    drift = estimate_drift(moments) if drift is None else drift
    residual = moments.variation + drift @ moments.cross.T
    degrees_of_freedom = max(moments.steps - moments.dimension - moments.is_centred, 1)
    return (residual + residual.T) / (2 * degrees_of_freedom)


def drift_intervals(moments: Moments) -> DriftIntervals:
    """Estimate the drift with a first-order bias correction, and its standard errors.

    Parameters
    ----------
    moments : Moments
        Moments that include `variation`.

    Returns
    -------
    DriftIntervals

    Raises
    ------
    InputError
        If `moments.steps` is at most d, or the series are collinear.
    """
    drift, inverse_gram = estimate_drift(moments), invert_gram(moments)
    covariance = residual_covariance(moments, drift)
    spacing = moments.duration / moments.steps
    # Scaling the series equally keeps the eigenvectors well conditioned.
    scales = np.sqrt(np.diag(moments.gram))
    transition = np.eye(len(drift)) - spacing * drift * scales / scales[:, None]
    kernel = compute_bias_kernel(transition, moments.steps, np.zeros(int(moments.is_centred)))
    bias = covariance @ (spacing * kernel / scales[:, None] * scales) @ inverse_gram
    standard_errors = np.sqrt(np.outer(np.diag(covariance), np.diag(inverse_gram)))
    return DriftIntervals(drift - bias, standard_errors, drift, covariance)


def compute_bias_kernel(
    transition: np.ndarray, step_count: float, angles: np.ndarray
) -> np.ndarray:
    """Return K in the first-order bias −Σ K gram⁻¹ of a vector autoregression's `transition`.

    With A its transpose and λ its eigenvalues, K = A(I − A²)⁻¹ + Σ λ(I − λA)⁻¹ + Σ (I − zA)⁻¹. Each
    z = exp(iω) has one of the `angles` ω: 0 for an intercept, ± the frequency for a sinusoid.
    """
    roots, vectors = np.linalg.eig(transition.T)
    # The expansion diverges at a unit root, so the decay rates are clipped below at 2/T.
    roots = roots / np.maximum(np.abs(roots) / (1 - 2 / max(step_count, 4)), 1)
    weights = roots / (1 - roots**2) + (roots / (1 - np.outer(roots, roots))).sum(axis=1)
    weights = weights + (1 / (1 - np.outer(roots, np.exp(1j * angles)))).sum(axis=1)
    return np.linalg.solve(vectors.T, (vectors * weights).T).T.real
