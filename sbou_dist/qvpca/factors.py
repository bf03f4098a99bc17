"""Variance factors of curves and their number (sections 6.2 and 6.3 of the paper).

The paper takes eigenvectors of the n × n matrix XXᵀ. The triangular factor R of X = QR has the
same singular values and loadings as X, and is built one block of rows at a time.
"""

import math
from dataclasses import dataclass

import numpy as np
lazy from scipy.linalg import eigh
lazy from scipy.linalg.lapack import dgeqrt, dtpqrt

from sbou_dist.qvpca.chunking import split_rows

_MIN_PARTIAL_DIMENSION = 100
# Relative to the largest eigenvalue of RᵀR. Forming that product makes smaller ones inaccurate.
_MIN_RELATIVE_EIGENVALUE = 1e-10


@dataclass(frozen=True)
class IncrementalQR:
    """The factor R of the curves appended so far.

    To centre the curves, a column of ones precedes them: `offset` is then 1, and otherwise 0.
    """

    matrix: np.ndarray
    offset: int

    @classmethod
    def from_curves(cls, curves: np.ndarray, center: bool) -> IncrementalQR:
        return cls(np.empty((0, curves.shape[1] + center)), int(center)).append_rows(curves)

    def append_rows(self, curves: np.ndarray) -> IncrementalQR:
        """Return the factorisation with the rows of `curves` appended."""
        matrix, offset, width = self.matrix, self.offset, self.matrix.shape[1]
        for rows in split_rows(curves):
            block, height = curves[rows], len(matrix)
            stack = np.empty((height + len(block), width), order="F")
            stack[:height], stack[height:, :offset], stack[height:, offset:] = matrix, 1.0, block
            if len(block) < height == width:  # for few rows, an update is cheaper than a new QR
                matrix = dtpqrt(0, min(32, width), matrix, stack[height:])[0]
            else:
                matrix = np.triu(dgeqrt(min(32, *stack.shape), stack, overwrite_a=True)[0][:width])
        return IncrementalQR(matrix, offset)

    @property
    def mean(self) -> np.ndarray:
        """The curve that is subtracted: the mean if centred, else zero."""
        matrix = self.matrix
        return matrix[0, 1:] / matrix[0, 0] if self.offset else np.zeros(matrix.shape[1])

    @property
    def norm(self) -> float:
        """The Frobenius norm of the uncentred curves."""
        return float(np.linalg.norm(self.matrix[:, self.offset :]))

    def compute_svd(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the singular values, descending, and the right singular vectors as rows."""
        return np.linalg.svd(self.matrix[self.offset :, self.offset :], full_matrices=False)[1:]

    def compute_leading_vectors(self, count: int) -> np.ndarray:
        """Return the first `count` right singular vectors, accurate to about 10⁻⁶."""
        matrix = self.matrix[self.offset :, self.offset :]
        if (width := matrix.shape[1]) >= max(_MIN_PARTIAL_DIMENSION, 4 * count):
            values, vectors = eigh(matrix.T @ matrix, subset_by_index=(width - count, width - 1))
            if values[0] > _MIN_RELATIVE_EIGENVALUE * values[-1]:
                return vectors.T[::-1]
        return self.compute_svd()[1][:count].copy()


def compute_bai_ng_criterion(
    singular_values: np.ndarray, shape: tuple[int, ...], criterion: str, max_factors: int
) -> np.ndarray:
    """Return the criterion for 0 to `max_factors` factors of data of `shape`. Lower is better."""
    size, shape_sum, min_dimension = math.prod(shape), sum(shape), min(shape)
    tail_sums = np.cumsum(np.append(singular_values**2, 0.0)[::-1])[::-1]
    residual = tail_sums[: max_factors + 1] / size
    penalty = {
        "1": shape_sum / size * math.log(size / shape_sum),
        "2": shape_sum / size * math.log(min_dimension),
        "3": math.log(min_dimension) / min_dimension,
    }[criterion[-1]] * np.arange(max_factors + 1)
    if criterion.startswith("pc"):
        return residual + residual[-1] * penalty
    with np.errstate(divide="ignore"):  # an exact fit scores −∞, and argmin selects the first
        return np.log(residual) + penalty
