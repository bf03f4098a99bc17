"""Reduction of curves to their variance factors."""

import math
from dataclasses import dataclass

import numpy as np

from sbou_dist.errors import InputError
from sbou_dist.qvpca.chunking import split_rows
from sbou_dist.qvpca.factors import IncrementalQR, compute_bai_ng_criterion
from sbou_dist.qvpca.options import DecompositionOptions
from sbou_dist.qvpca.roughness import MAX_NOISE_CORRELATION, find_noise_combinations

# The largest singular values, relative to the norm of the data, that can result from float64
# arithmetic and from the limited number of digits in a file.
_ARITHMETIC_TOLERANCE = 1e-12
_QUANTISATION_TOLERANCE = 1e-4
# The proportion of the variance that the factors explain where Bai and Ng's criterion fails.
VARIANCE_PROPORTION = 0.998
# A factor whose singular value exceeds that of the noise by this ratio is kept, however small.
_MIN_SIGNAL_TO_NOISE = 10


@dataclass(frozen=True)
class Basis:
    """The linear maps factors = (X − mean) @ weights.T and X ≈ mean + factors @ loadings."""

    mean: np.ndarray
    weights: np.ndarray
    loadings: np.ndarray

    def compute_factors(self, values: np.ndarray) -> np.ndarray:
        factors = np.empty((len(values), len(self.weights)))
        for rows in split_rows(values):
            np.matmul(values[rows] - self.mean, self.weights.T, out=factors[rows])
        return factors

    def rotate(self, rotation: np.ndarray) -> Basis:
        """Return the rotated basis, signed so that each loading's largest entry is positive."""
        loadings = rotation @ self.loadings
        signs = np.sign(np.take_along_axis(loadings, np.abs(loadings).argmax(1)[:, None], axis=1))
        return Basis(self.mean, signs * (rotation @ self.weights), signs * loadings)


@dataclass(frozen=True)
class Reduction:
    """The variance factors Ŷ, each of mean square 1. The factors of a path are its columns."""

    basis: Basis
    criterion: np.ndarray | None = None
    """Bai and Ng's criterion for 0, 1, ... factors, or None if it was not used."""
    is_at_limit: bool = False
    """Whether the number of factors is the maximum that was allowed, and not an estimate."""
    residual: float = 0.0
    """The root mean square of the reconstruction error."""
    is_chosen_by_variance: bool = False
    """Whether the criterion "auto" replaced Bai and Ng's choice, which was at the limit."""


def reduce_curves(curves: np.ndarray, options: DecompositionOptions) -> Reduction:
    """Return the `options.n_factors` leading variance factors, or let the criterion select them."""
    qr = IncrementalQR.from_curves(curves, options.center)
    spectrum, vectors = qr.compute_svd()
    spectrum[1:][spectrum[1:] < _ARITHMETIC_TOLERANCE * qr.norm] = 0.0
    rank, k = int(np.count_nonzero(spectrum)), options.n_factors
    criterion, is_at_limit, is_chosen_by_variance = None, False, False
    if k is None:
        # As many factors as singular values would fit any data exactly.
        max_factors = max(1, min(options.max_factors, len(spectrum) - 1))
        name = "ic2" if options.criterion == "auto" else options.criterion
        criterion = compute_bai_ng_criterion(spectrum, curves.shape, name, max_factors)
        k = max(1, int(np.argmin(criterion)))
        while k > 1 and _is_rounding_noise(curves, qr, spectrum[k - 1], vectors[k - 1]):
            k -= 1
        is_at_limit = k == max_factors < rank
        if is_at_limit and options.criterion == "auto":
            count = _count_by_variance(curves, spectrum, vectors[:rank], options.max_factors)
            if 0 < count <= options.max_factors:
                k, is_at_limit, is_chosen_by_variance = count, False, True
    elif k > rank:
        raise InputError(f"{options.format_field('n_factors')} exceeds the curves' rank, {rank}")
    scales = spectrum[:k, None] / math.sqrt(len(curves))
    basis = Basis(qr.mean, vectors[:k] / scales, vectors[:k] * scales)
    residual = math.sqrt(np.sum(spectrum[k:] ** 2) / curves.size)
    return Reduction(
        basis.rotate(np.eye(k)), criterion, is_at_limit, residual, is_chosen_by_variance
    )


def _count_by_variance(
    curves: np.ndarray, spectrum: np.ndarray, vectors: np.ndarray, max_factors: int
) -> int:
    """Return the fewest factors that explain VARIANCE_PROPORTION of the signal, or 0 without one.

    Bai and Ng's criteria need many components of similar noise. Smooth curves have a spectrum that
    keeps decaying, and few columns have too few components. Here the noise is instead the trailing
    components without autocorrelation, and the signal is the rest.
    """
    mean = curves.mean(axis=0, dtype=np.float64)
    scatter, variation = np.zeros((2, len(vectors)))
    for rows in split_rows(curves):
        components = (curves[rows] - mean) @ vectors.T
        scatter += np.sum(components**2, axis=0)
        variation += np.sum(np.diff(components, axis=0) ** 2, axis=0)
    is_persistent = variation <= 2 * (1 - MAX_NOISE_CORRELATION) * scatter
    signal_count = int(np.flatnonzero(is_persistent).max(initial=-1)) + 1
    # A gap after more factors than the default limit is usually that of interpolated columns.
    if signal_count == 0 or (
        signal_count <= min(max(max_factors, DecompositionOptions.max_factors), len(spectrum) - 1)
        and spectrum[signal_count - 1] > _MIN_SIGNAL_TO_NOISE * spectrum[signal_count]
    ):
        return signal_count
    residuals = np.cumsum(spectrum[:signal_count][::-1] ** 2)
    tolerance = (1 - VARIANCE_PROPORTION) * scatter[:signal_count].sum()
    return max(1, int(np.sum(residuals > tolerance)))


def _is_rounding_noise(
    curves: np.ndarray, qr: IncrementalQR, singular_value: float, loading: np.ndarray
) -> bool:
    """Detect rounding to significant digits: heteroscedastic noise that the criteria select."""
    if singular_value > _QUANTISATION_TOLERANCE * qr.norm:
        return False
    factor = Basis(qr.mean, loading[None], loading[None]).compute_factors(curves)
    return len(find_noise_combinations(factor)) > 0
