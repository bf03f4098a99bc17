"""Test of the null hypothesis that the innovations have at most one common factor.

Groups add an outlying eigenvalue to the correlations that the best single factor leaves. Flipping
the signs of the factor model's residuals gives the null distribution of that eigenvalue, and keeps
their tails, volatility and missing values (sign-flip parallel analysis; Hong, Sheng and Dobriban).
Signs are flipped in blocks of rows, which also keeps any autocorrelation.
"""

from dataclasses import dataclass

import numpy as np
from scipy.sparse.linalg import LinearOperator, eigsh

from sbou_dist.inference.innovations.eigenpairs import MIN_LANCZOS_DIMENSION, compute_top_eigenpairs
from sbou_dist.inference.innovations.factor_models import fit_single_factor
from sbou_dist.inference.sequential_test import run_sequential_test

_MIN_EIGENVALUE_RATIO = 1.1
_FACTOR_LAGS = 3


@dataclass(frozen=True)
class FactorTest:
    """`eigenvalues` are the largest of the correlations that one factor leaves, descending."""

    p_value: float
    eigenvalues: np.ndarray
    noise_edge: float
    """The mean of the largest eigenvalue under the null hypothesis."""

    def count_factors(self) -> int:
        """Count the eigenvalues that are over a tenth above the noise.

        A long panel makes any trace of structure significant, also one that is of no use.
        """
        return int(np.count_nonzero(self.eigenvalues > _MIN_EIGENVALUE_RATIO * self.noise_edge))


def _compute_spectrum(data: np.ndarray, count: int) -> np.ndarray:
    """Return the largest eigenvalues of the correlation matrix of the centred columns of `data`."""
    data = data / np.maximum(np.sqrt(np.einsum("ij,ij->j", data, data)), 1e-12)
    data = data if len(data) >= data.shape[1] else data.T
    if (size := data.shape[1]) < 2 * MIN_LANCZOS_DIMENSION or count > 1:
        return compute_top_eigenpairs(data.T @ data, min(count, size))[0]
    gram = LinearOperator((size, size), lambda vector: data @ vector @ data, dtype=data.dtype)
    return eigsh(gram, 1, v0=np.ones(size, data.dtype), tol=1e-3, return_eigenvectors=False)


def _remove_lagged_factor(data: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Regress out the factor's past, which smoothed series carry in unequal amounts."""
    loadings = fit_single_factor(data, mask)[0]
    factor = data @ loadings / np.maximum(mask @ loadings**2, 1e-12)
    lags = np.lib.stride_tricks.sliding_window_view(
        np.pad(factor[:-1], (_FACTOR_LAGS, 0)), _FACTOR_LAGS
    )
    grams = np.tensordot(mask, lags[:, :, None] * lags[:, None, :], (0, 0))
    slopes = np.matvec(np.linalg.pinv(grams), data.T @ lags)
    return data - mask * (lags @ slopes.T)


def _estimate_effective_fraction(noise: np.ndarray, block_length: int) -> float:
    """Return the variance of a correlation after sign flips, relative to its true variance.

    Both are proportional to Σ ρ(h)², but the flips break the pairs of rows that straddle blocks.
    The draws also lack the fits of the mean, the autoregression, the factor and its lags.
    """
    lags = np.arange(1, min(2 * block_length, len(noise)))
    squares = np.square(
        [np.vdot(noise[lag:], noise[:-lag]) / np.vdot(noise, noise) for lag in lags]
    )
    inflation = 1 + 2 * squares.sum()
    retained = 1 + 2 * squares @ np.maximum(1 - lags / block_length, 0)
    return float(retained / inflation * max(1 - (3 + _FACTOR_LAGS) * inflation / len(noise), 0.25))


def run_factor_test(
    residuals: np.ndarray, count: int, rng: np.random.Generator, effective_fraction: float = 1.0
) -> FactorTest:
    """Test `residuals` (n, d), which may hold NaN, and return up to `count` eigenvalues.

    Regressors that all series share leave `effective_fraction` of the rows' degrees of freedom.
    """
    residuals = residuals[np.count_nonzero(~np.isnan(residuals), axis=1) > 1]
    mask = (~np.isnan(residuals)).astype(np.float32, order="C")
    standardized = (residuals - np.nanmean(residuals, axis=0)) / np.nanstd(residuals, axis=0)
    data = np.nan_to_num(standardized).astype(np.float32, order="C")
    data = _remove_lagged_factor(data, mask)
    loadings, uniquenesses = fit_single_factor(data, mask)
    # In units of the unique noise, removing the factor is an orthogonal projection of each row.
    directions = mask * (loadings / np.sqrt(uniquenesses))
    directions /= np.maximum(np.linalg.norm(directions, axis=1, keepdims=True), 1e-12)

    def remove_factor(rows: np.ndarray) -> np.ndarray:
        return rows - np.einsum("ij,ij->i", rows, directions)[:, None] * directions

    remainder = remove_factor(data / np.sqrt(uniquenesses))
    eigenvalues = _compute_spectrum(remainder, count)
    noise = remainder / np.sqrt(np.maximum(1 - directions**2, 1e-4))
    block_length = max(round(len(noise) ** (1 / 3)), 1)
    blocks = np.arange(len(noise)) // block_length
    effective_fraction *= _estimate_effective_fraction(noise, block_length)

    def draw_null_statistic() -> float:
        signs = 2 * rng.integers(2, size=(blocks[-1] + 1, noise.shape[1]), dtype=np.int8) - 1
        eigenvalue = _compute_spectrum(remove_factor(noise * signs[blocks]), 1)[0]
        # The noise's largest eigenvalue is (1 + √(d/n))².
        return float(1 + (np.sqrt(eigenvalue) - 1) / np.sqrt(effective_fraction)) ** 2

    p_value, draws = run_sequential_test(eigenvalues[0], draw_null_statistic)
    return FactorTest(p_value, eigenvalues.astype(float), float(np.mean(draws)))
