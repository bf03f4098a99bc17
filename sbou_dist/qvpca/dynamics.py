"""Dynamic distance, running principal components, and regression on the factors."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sbou_dist.errors import InputError, require_integer
from sbou_dist.messages import format_option
from sbou_dist.qvpca.decomposition import Decomposition
from sbou_dist.qvpca.factors import IncrementalQR
from sbou_dist.qvpca.subspaces import compute_eigenpairs, subspace_distance
from sbou_dist.qvpca.variation import compute_realised_variation


def get_default_lags(row_count: int, dimension: int) -> list[int]:
    """Return the paper's 5, 10, ..., 250, scaled up past 2,000 rows and capped at half the rows."""
    step = max(5, row_count // 400) if row_count >= 100 else 1
    return list(range(step, min(50 * step, row_count // 2, row_count - dimension - 1) + 1, step))


def compute_dynamic_distance(
    curves: np.ndarray, maturities: np.ndarray, dimension: int, lags: Sequence[int], center: bool
) -> np.ndarray:
    """Return (7.2) for each lag: the distance of the manifolds with and without the last curves."""
    max_lag = len(curves) - dimension - center
    for lag in lags:
        require_integer("lags", lag, 0)
        if lag > max_lag:
            option = format_option("lags")
            raise InputError(f"a lag of {lag} leaves too few curves; {option} must be ≤ {max_lag}")
    qr, end, manifolds = IncrementalQR.from_curves(curves[:0], center), 0, {}
    for lag in sorted({0, *lags}, reverse=True):
        qr, end = qr.append_rows(curves[end : len(curves) - lag]), len(curves) - lag
        manifolds[lag] = qr.compute_leading_vectors(dimension)
    return np.array([subspace_distance(manifolds[0], manifolds[lag], maturities) for lag in lags])


@dataclass(frozen=True)
class RunningComponents:
    """The principal components of a path M up to each of several times t (Proposition 3.1).

    Attributes
    ----------
    rows : ndarray of int, shape (points,)
        The row index of each time t.
    eigenvalues : ndarray of shape (points, dimension)
        The eigenvalues λ_t of [M]_t, in descending order.
    directions : ndarray of shape (points, dimension, dimension)
        The eigenvectors v_t; `directions[t, i]` is the i-th.
    components : ndarray of shape (points, dimension)
        v_tᵀ M_t.
    """

    rows: np.ndarray
    eigenvalues: np.ndarray
    directions: np.ndarray
    components: np.ndarray


def compute_running_components(
    path: np.ndarray, point_count: int, step_mask: np.ndarray | None = None
) -> RunningComponents:
    """Compute the running principal components at up to `point_count` evenly spaced rows."""
    require_integer("points", point_count, 1)
    step_count, d = len(path) - 1, path.shape[1]
    point_count = min(point_count, step_count)
    rows = np.arange(1, point_count + 1) * step_count // point_count
    eigenvalues, directions = np.empty((point_count, d)), np.empty((point_count, d, d))
    variation = np.zeros((d, d))
    for index, (start, stop) in enumerate(zip([0, *rows[:-1]], rows, strict=True)):
        if step_mask is None:
            variation += compute_realised_variation(path[start : stop + 1])
        else:
            increments = np.diff(path[start : stop + 1], axis=0)[step_mask[start:stop]]
            variation += increments.T @ increments
        eigenvalues[index], directions[index] = compute_eigenpairs(variation)
    # The sign of an eigenvector is arbitrary: fix it at the last time, and keep it continuous.
    reference = np.eye(d)[np.abs(directions[-1]).argmax(axis=1)]
    for vectors in directions[::-1]:
        vectors[np.sum(vectors * reference, axis=1) < 0] *= -1
        reference = vectors
    components = np.einsum("tij,tj->ti", directions, path[rows])
    return RunningComponents(rows, eigenvalues, directions, components)


@dataclass(frozen=True)
class Regression:
    """The least-squares split of a series into `volatile + drift + residual` (Corollary 5.1).

    Attributes
    ----------
    coefficients : ndarray
        One row for each factor.
    volatile : ndarray
        The contribution of the volatile factors.
    drift : ndarray
        The contribution of the drift factors and of the intercept.
    residual : ndarray
        The remainder, which includes the contribution of the noise factors.
    """

    coefficients: np.ndarray
    volatile: np.ndarray
    drift: np.ndarray
    residual: np.ndarray


def regress_series(
    series: np.ndarray, factors: np.ndarray, decomposition: Decomposition, intercept: bool
) -> Regression:
    """Regress `series` on `factors`, whose roles are those in `decomposition`."""
    series_mean = series.mean(axis=0) if intercept else 0.0
    factor_mean = factors.mean(axis=0) if intercept else np.zeros(factors.shape[1])
    coefficients = np.linalg.lstsq(factors - factor_mean, series - series_mean)[0]
    volatile_count, drift_slice = decomposition.volatile_count, decomposition.drift_slice
    volatile = factors[:, :volatile_count] @ coefficients[:volatile_count]
    offset = series_mean - factor_mean @ coefficients
    drift = factors[:, drift_slice] @ coefficients[drift_slice] + offset
    return Regression(coefficients, volatile, drift, series - volatile - drift)
