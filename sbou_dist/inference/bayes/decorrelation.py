"""Estimates of the drift's entries with approximately independent errors.

The error of Q̂ has covariance C⁻¹ ⊗ Σ, so each entry's error is partly predictable from the other
entries, most of which are near zero. Subtracting that prediction removes noise common to many
series, and part of the variance that comes from estimating d² coefficients jointly.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack

from sbou_dist.errors import InputError
from sbou_dist.inference.drift import (
    estimate_drift,
    invert_from_cholesky,
    invert_gram,
    residual_covariance,
)
from sbou_dist.inference.moments import Moments

# C depends on the same noise as Q̂, which skews the spectrum of the estimates as groups would. The
# skew vanishes in the filter for a signal-to-noise ratio (SNR) of 1.
_MIN_SNR = 1.0
# An entry this many standard errors from zero is certainly an edge. It bypasses the filter and is
# clipped. Otherwise one series that drives all others would dominate every variance estimate.
_MAX_Z_SCORE = 8.0
_SINGULAR_NOISE_MESSAGE = (
    "the bayes estimator needs a positive definite noise covariance, but some series are"
    " determined exactly by the others: exclude those series"
)


@dataclass(frozen=True)
class DriftLikelihood:
    """Q̂ and its error covariance `inverse_gram` ⊗ `noise`, invariant to series order and units.

    Series i here is series `order[i]` of the data, divided by `scales[i]`, the standard deviation
    of its noise.
    """

    order: np.ndarray
    scales: np.ndarray
    estimate: np.ndarray
    gram: np.ndarray
    inverse_gram: np.ndarray
    noise: np.ndarray
    noise_precision: np.ndarray

    def to_data_order(self, matrix: np.ndarray) -> np.ndarray:
        indices = np.argsort(self.order)
        return matrix[indices][:, indices]


@dataclass(frozen=True)
class DecorrelatedEstimates:
    """Off the diagonal, `values` + `excess` ≈ Q + independent N(0, `variances`).

    `excess` is zero except where `values` is clipped at `_MAX_Z_SCORE` standard errors.
    """

    values: np.ndarray
    variances: np.ndarray
    excess: np.ndarray


def build_drift_likelihood(moments: Moments) -> DriftLikelihood:
    if moments.dimension < 2 or moments.steps <= 2 * moments.dimension:
        raise InputError(
            "the bayes estimator needs at least 2 series and more than twice as many steps as"
            f" series; got {moments.dimension} series and {moments.steps} steps"
        )
    drift, inverse = estimate_drift(moments), invert_gram(moments)
    noise = residual_covariance(moments, drift)
    if not np.all(np.diag(noise) > 0):
        raise InputError(_SINGULAR_NOISE_MESSAGE)
    order = np.argsort(np.diag(moments.gram) / np.diag(noise), kind="stable")
    scales = np.sqrt(np.diag(noise))[order]
    drift, gram, inverse, noise = (
        x[order][:, order] for x in (drift, moments.gram, inverse, noise)
    )
    products = np.outer(scales, scales)
    gram, inverse, noise = gram / products, inverse * products, noise / products
    estimate = drift * scales / scales[:, None]
    return DriftLikelihood(order, scales, estimate, gram, inverse, noise, _invert_covariance(noise))


def decorrelate_entries(likelihood: DriftLikelihood) -> DecorrelatedEstimates:
    network = likelihood.estimate - np.diag(np.diag(likelihood.estimate))
    limit = _MAX_Z_SCORE * np.sqrt(np.diag(likelihood.inverse_gram))
    inliers = np.where(np.abs(network) < limit, network, 0)
    values, variances, snr = _apply_filter(likelihood, inliers, _MIN_SNR)
    if snr > _MIN_SNR:
        values, variances, _ = _apply_filter(likelihood, inliers, snr)
    values += network - inliers
    limit = _MAX_Z_SCORE * np.sqrt(variances)
    clipped = np.clip(values, -limit, limit)
    return DecorrelatedEstimates(clipped, variances, values - clipped)


def _apply_filter(
    likelihood: DriftLikelihood, network: np.ndarray, snr: float
) -> tuple[np.ndarray, np.ndarray, float]:
    """Return values, variances and a new estimate of `snr`, the entries' over the errors' variance.

    The optimal linear filter has the weights (variance + C⁻¹ ⊗ Σ)⁻¹. The Kronecker product used
    here equals it, up to a factor, wherever C or Σ is typical, and needs no eigenvectors.
    """
    d = len(likelihood.order)
    row_error = np.median(1 / np.diag(likelihood.noise_precision))
    column_error = np.median(np.diag(likelihood.inverse_gram))
    left = _invert_covariance(likelihood.noise + snr * row_error * np.eye(d))
    right = _invert_covariance(likelihood.inverse_gram + snr * column_error * np.eye(d))

    # Generalised least squares for the entries' mean and for the bias common to Q̂'s diagonal.
    # `constant` and `diagonal` are the filter's responses to the all-ones and identity matrices.
    filtered = left @ network @ right
    constant, diagonal = np.outer(left.sum(1), right.sum(0)), left @ right
    normal_matrix = [[constant.sum(), diagonal.sum()], [diagonal.sum(), np.trace(diagonal)]]
    mean, bias = np.linalg.solve(normal_matrix, [filtered.sum(), np.trace(filtered)])
    gain = np.outer(np.diag(left), np.diag(right))
    deviations = (filtered - mean * constant - bias * diagonal) / gain

    # `power_gain` is the output variance for independent entries of variance 1.
    row_power, column_power = (left**2).sum(1), (right**2).sum(0)
    power_gain = np.outer(row_power, column_power) / gain**2
    row_noise = np.diag(left) - snr * row_error * row_power
    column_noise = np.diag(right) - snr * column_error * column_power
    errors = np.outer(row_noise, column_noise) / gain**2
    weights = 1 / (errors + snr * row_error * column_error * power_gain) ** 2
    np.fill_diagonal(weights, 0)
    variance = max(np.vdot(weights, deviations**2 - errors) / np.vdot(weights, power_gain), 0.0)
    variances = errors + variance * (power_gain - 1)
    return mean + deviations, variances, variance / (row_error * column_error)


def _invert_covariance(matrix: np.ndarray) -> np.ndarray:
    factor, error_code = lapack.dpotrf(matrix, lower=True)
    if error_code:
        raise InputError(_SINGULAR_NOISE_MESSAGE)
    return invert_from_cholesky(factor)
