"""The likelihood of a sparse drift matrix, shared by support recovery and the adaptive lasso."""

import math
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import Literal

import numpy as np

from sbou_dist.errors import InputError, require_choice
from sbou_dist.inference.drift import estimate_drift, residual_covariance
from sbou_dist.inference.moments import Moments

Penalty = Literal["aic", "bic"] | float
Covariance = Literal["diagonal", "general"]

# A noise correlation matrix with a smaller eigenvalue is numerically singular.
_MIN_EIGENVALUE = 1e-10


@dataclass(frozen=True)
class SparseDrift:
    """A drift estimate with exact zeros.

    Attributes
    ----------
    drift : ndarray of shape (d, d)
        The estimate of Q, in the units of the data.
    support : ndarray of bool, shape (d, d)
        Entry [i, j] marks an edge from j to i.
    penalty : float
        The penalty per non-zero entry.
    criterion : float
        The minimised information criterion, minus the −2 log-likelihood of the unrestricted
        estimate.
    """

    drift: np.ndarray
    support: np.ndarray
    penalty: float
    criterion: float


@dataclass(frozen=True)
class Deviance:
    """Twice the log-likelihood ratio of Q̂ to Q: tr(Σ⁻¹ (Q − Q̂) C (Q − Q̂)ᵀ).

    This is (A.5) without the division by T. Each series is divided by its `noise_scale`, so
    `precision` is the inverse of the noise correlation matrix, or I for diagonal Σ.
    """

    estimate: np.ndarray
    gram: np.ndarray
    precision: np.ndarray
    noise_scale: np.ndarray

    @classmethod
    def from_moments(cls, moments: Moments, covariance: Covariance) -> Deviance:
        """Build the deviance, with Σ estimated from the residuals of the unrestricted fit."""
        require_choice("covariance", covariance, ("diagonal", "general"))
        estimate = estimate_drift(moments)
        noise = residual_covariance(moments, estimate)
        degenerate_columns = np.flatnonzero(~(np.diag(noise) > 0))
        if degenerate_columns.size:
            raise InputError(
                f"the series in column {degenerate_columns[0]} (from 0) has no residual variance, "
                "so the likelihood is undefined; drop it or use more observations"
            )
        scale = np.sqrt(np.diag(noise))
        scales = np.outer(scale, scale)
        is_diagonal = covariance == "diagonal"
        precision = np.eye(len(scale)) if is_diagonal else _invert_correlation(noise / scales)
        estimate = np.ascontiguousarray(estimate * scale / scale[:, None])
        return cls(estimate, np.ascontiguousarray(moments.gram / scales), precision, scale)

    @cached_property
    def has_identity_precision(self) -> bool:
        return bool(np.array_equal(self.precision, np.eye(len(self.precision))))

    def compute_gradient(self, drift: np.ndarray) -> np.ndarray:
        """Return the gradient of the log-likelihood: Σ⁻¹ (Q̂ − Q) C."""
        error = self.estimate - drift
        return (error if self.has_identity_precision else self.precision @ error) @ self.gram

    def __call__(self, drift: np.ndarray) -> float:
        return float(np.vdot(self.estimate - drift, self.compute_gradient(drift)))

    def to_original_units(self, drift: np.ndarray) -> np.ndarray:
        return drift * self.noise_scale[:, None] / self.noise_scale


def resolve_penalty(penalty: Penalty, step_count: float) -> float:
    """Return the penalty per non-zero entry: 2 for "aic", ln N for "bic", else `penalty`."""
    if penalty == "aic":
        return 2.0
    if penalty == "bic":
        return math.log(step_count)
    if isinstance(penalty, Real) and 0 <= float(penalty) < math.inf:
        return float(penalty)
    raise InputError(f"penalty must be 'aic', 'bic' or finite and non-negative; got {penalty!r}")


def _invert_correlation(correlation: np.ndarray) -> np.ndarray:
    values, vectors = np.linalg.eigh(correlation)
    if values[0] < _MIN_EIGENVALUE:
        raise InputError(
            "the noise covariance is singular; use covariance='diagonal' or more observations"
        )
    return (vectors / values) @ vectors.T
