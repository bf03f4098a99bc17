"""Classification of linear combinations of a path's coordinates as volatile, drift or noise.

The sum and the difference of two consecutive increments have equal variance for a Brownian motion,
whereas for a drift the difference vanishes. The roughness of a combination is

    2 Σ difference² / (Σ difference² + Σ sum²),

which is 1 if it is volatile and 0 if it is a drift, in any units. It equals 2 minus the ratio of
the realised variations at two steps and at one. Observation noise is also rough, so the path is
averaged over 2, 4, 8, ... times until noise no longer explains the remaining roughness.
"""

import math
from dataclasses import dataclass

import numpy as np

from sbou_dist.qvpca.chunking import split_rows
from sbou_dist.qvpca.variation import compute_realised_variation

# A combination is noise if the lag-1 autocorrelation of its level is below this value.
MAX_NOISE_CORRELATION = 0.3


@dataclass(frozen=True)
class RoughnessEvidence:
    """The evidence of the rule "two_frequency".

    Attributes
    ----------
    combinations : ndarray of shape (dimension, dimension)
        Linear combinations as rows, by ascending roughness.
    roughness : ndarray of shape (dimension,)
        Their roughness, after averaging over `block_length` times.
    cut : float
        The roughness below which a combination is a drift; 0 if the path is too short to decide.
    block_length : int
    drift_count : int
        The number of leading `combinations` that are pure drift.
    constant_count : int
        The number of those that are constant.
    noise_combinations : ndarray
        Rows whose combinations have almost no autocorrelation.
    """

    combinations: np.ndarray
    roughness: np.ndarray
    cut: float
    block_length: int
    drift_count: int
    constant_count: int
    noise_combinations: np.ndarray


def find_drift(path: np.ndarray, times: np.ndarray, noise: np.ndarray) -> RoughnessEvidence:
    """Find the drift combinations. `noise` is the result of `find_noise_combinations`."""
    dimension, noise_covariance = path.shape[1], _estimate_noise_covariance(path)
    tolerance = 1e-22 * np.einsum("ij,ij->j", path, path)
    # A bound on the sampling error of the noise estimate, relative to the Brownian roughness.
    sampling_error = 2.5 * _bound_autocorrelation(*path.shape)
    block_length = 1
    while True:
        differences, sums, noise_gain = _compute_pair_moments(path, times)
        total = differences + sums
        ratios, combinations = _solve_generalised_eigenproblem(differences, total, tolerance)
        roughness, cut = 2 * ratios, _compute_cutoff(len(path), dimension, block_length)
        drift_count = min(int(np.sum(roughness < cut)), dimension - len(noise))
        rough_rows = combinations[drift_count:]
        noise_ratios, _ = _solve_generalised_eigenproblem(
            rough_rows @ noise_covariance @ rough_rows.T * noise_gain / block_length,
            rough_rows @ differences @ rough_rows.T,
        )
        noisy_count = np.sum(noise_ratios > max(0.5, sampling_error / block_length**2))
        next_cutoff = _compute_cutoff(len(path) // 2, dimension, 2 * block_length)
        if noisy_count <= len(noise) or next_cutoff == 0:
            break
        path, times, block_length = _average_pairs(path), _average_pairs(times), 2 * block_length
    # These eigenvalues are 1, except for combinations that vary only by rounding.
    variances = np.linalg.eigvalsh(combinations @ total @ combinations.T)
    counts = drift_count, min(drift_count, int(np.sum(variances < 0.5)))
    return RoughnessEvidence(combinations, roughness, cut, block_length, *counts, noise)


def find_noise_combinations(path: np.ndarray) -> np.ndarray:
    """Return as rows the combinations of coordinates that have almost no autocorrelation."""
    if _compute_cutoff(len(path), path.shape[1], block_length=1) == 0:
        return np.empty((0, path.shape[1]))
    mean, scatter = path.mean(axis=0), np.zeros((path.shape[1], path.shape[1]))
    for rows in split_rows(path):
        centred = path[rows] - mean
        scatter += centred.T @ centred
    variation, tolerance = compute_realised_variation(path), 1e-22 * len(path) * mean**2
    ratios, combinations = _solve_generalised_eigenproblem(variation, 2 * scatter, tolerance)
    return combinations[1 - ratios < MAX_NOISE_CORRELATION]


def _compute_cutoff(n: int, dimension: int, block_length: int) -> float:
    """Return the roughness below which a combination of n block means counts as a drift."""
    # Averaging also lowers the roughness of a Brownian motion.
    brownian = 1 - (block_length**2 - 1) / (4 * block_length**2 + 2)
    return max(0.0, min(brownian * n ** (-1 / 3), brownian - _bound_autocorrelation(n, dimension)))


def _bound_autocorrelation(n: int, dimension: int) -> float:
    """Bound the sample autocorrelation of white noise by Wachter's edge, with a margin."""
    aspect_ratio = min(1.0, (math.sqrt(dimension) + 2) ** 2 / n)
    return math.sqrt(aspect_ratio * (2 - aspect_ratio))


def _compute_pair_moments(
    path: np.ndarray, times: np.ndarray
) -> tuple[np.ndarray, np.ndarray, float]:
    """Return the second moments of the differences and of the sums, and the noise gain.

    The gain is the contribution of unit white noise to the first matrix. On uneven times the
    weights cancel a constant drift from the difference, and equalise the Brownian variances.
    """
    differences, sums = np.zeros((2, path.shape[1], path.shape[1]))
    weights = ((times[1:-1] - times[:-2]) / (times[2:] - times[:-2]))[:, None]
    for rows in split_rows(path, overlap=2):
        increments, weight = np.diff(path[rows], axis=0), weights[rows.start : rows.stop - 2]
        pair_sum = increments[:-1] + increments[1:]
        difference = increments[:-1] - weight * pair_sum
        pair_sum *= np.sqrt(weight * (1 - weight))
        differences += difference.T @ difference
        sums += pair_sum.T @ pair_sum
    return differences, sums, float(np.sum(1 + weights**2 + (1 - weights) ** 2))


def _estimate_noise_covariance(path: np.ndarray) -> np.ndarray:
    """Return the increments' autocovariance at lag 2 minus that at lag 1, where drift cancels."""
    total = np.zeros((path.shape[1], path.shape[1]))
    for rows in split_rows(path, overlap=3):
        increments = np.diff(path[rows], axis=0)
        total += increments[:-2].T @ (increments[2:] - increments[1:-1])
    return (total + total.T) / (2 * max(len(path) - 3, 1))


def _solve_generalised_eigenproblem(
    numerator: np.ndarray, denominator: np.ndarray, tolerance: np.ndarray | float = 0.0
) -> tuple[np.ndarray, np.ndarray]:
    """Return the stationary values of wᵀ numerator w / wᵀ denominator w, ascending, and the rows w.

    A combination that varies by less than `tolerance` has the value 0.
    """
    ridge = 1e-12 * np.diag(denominator) + tolerance
    denominator = denominator + np.diag(np.where(ridge > 0, ridge, 1.0))
    whitening = np.linalg.inv(np.linalg.cholesky(denominator))
    values, vectors = np.linalg.eigh(whitening @ numerator @ whitening.T)
    return np.maximum(values, 0.0), vectors.T @ whitening


def _average_pairs(series: np.ndarray) -> np.ndarray:
    means = series[:-1:2] + series[1::2]
    means /= 2
    return means
