"""Gaussian factor models of the innovations, fitted by the EM algorithm."""

import numpy as np

_EM_ITERATIONS = 50
_MIN_UNIQUENESS = 1e-3
# Higher, so that a group of two near copies cannot dominate the comparison of partitions.
_MIN_BIFACTOR_UNIQUENESS = 0.05
_INITIAL_LOADING = 0.4
_TOLERANCE_PER_SERIES = 1e-6


def fit_single_factor(data: np.ndarray, mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the loadings and unique variances of the maximum-likelihood one-factor model, by EM.

    `data` (n, d) has about unit variance, and is 0 where `mask` is.
    """
    counts, squares = mask.sum(axis=0), np.einsum("ij,ij->j", data, data)
    scores = data[:, np.argmax(np.abs(data.sum(axis=1) @ data))]
    for _ in range(_EM_ITERATIONS):  # the first principal component is the starting point
        scores = data @ (scores @ data)
        scores /= scores.std()
    variances = np.zeros_like(scores)
    for _ in range(_EM_ITERATIONS):
        products = scores @ data
        loadings = products / np.maximum((scores**2 + variances) @ mask, 1e-12)
        uniquenesses = np.maximum((squares - loadings * products) / counts, _MIN_UNIQUENESS)
        variances = 1 / (1 + mask @ (loadings**2 / uniquenesses))
        scores = variances * (data @ (loadings / uniquenesses))
    return loadings, uniquenesses


def compute_bifactor_likelihood(correlation: np.ndarray, labels: np.ndarray) -> float:
    """Return the maximum of −log det Σ − tr Σ⁻¹R, for one common factor and one for each group."""
    d, k = len(labels), labels.max() + 1
    rows, columns, indicators = np.arange(d), labels + 1, np.eye(k)[labels]
    common = specific = np.full(d, _INITIAL_LOADING)
    uniquenesses, previous = 1 - common**2 - specific**2, -np.inf
    for _ in range(_EM_ITERATIONS):
        loadings = np.column_stack([common, indicators * specific[:, None]])
        weighted = loadings / uniquenesses[:, None]
        posterior = np.linalg.inv(np.eye(k + 1) + loadings.T @ weighted)
        slopes = weighted @ posterior
        cross = correlation @ slopes.astype(correlation.dtype)
        log_determinant = np.log(uniquenesses).sum() - np.linalg.slogdet(posterior)[1]
        likelihood = np.sum(weighted * cross) - np.sum(1 / uniquenesses) - log_determinant
        if likelihood - previous < _TOLERANCE_PER_SERIES * d:
            break
        previous = likelihood
        # Each series is regressed on two factors, which is a 2 × 2 system.
        gram = posterior + slopes.T @ cross
        g00, g01, g11 = gram[0, 0], gram[0, columns], gram[columns, columns]
        c0, c1, determinants = cross[:, 0], cross[rows, columns], g00 * g11 - g01**2
        common, specific = (
            (g11 * c0 - g01 * c1) / determinants,
            (g00 * c1 - g01 * c0) / determinants,
        )
        uniquenesses = np.maximum(1 - common * c0 - specific * c1, _MIN_BIFACTOR_UNIQUENESS)
    return float(likelihood)
