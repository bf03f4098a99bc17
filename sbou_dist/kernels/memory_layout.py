"""Allocation and layout of blocks, which have one row per coordinate and one column per step."""

import numpy as np
from numpy.typing import DTypeLike

LANES = 32
"""Number of time segments that the recursion advances in parallel."""
COLUMN_MULTIPLE = 16
_ROW_MULTIPLE = 12
_CACHE_LINE_BYTES = 64


def allocate_aligned(rows: int, columns: int, dtype: DTypeLike = np.float32) -> np.ndarray:
    """Return zeros aligned to a cache line, so that no vector load spans two lines."""
    size = rows * columns * np.dtype(dtype).itemsize
    buffer = np.zeros(size + _CACHE_LINE_BYTES, np.uint8)
    start = -buffer.ctypes.data % _CACHE_LINE_BYTES
    return buffer[start : start + size].view(dtype).reshape(rows, columns)


def allocate_padded_block(rows: int, length: int, dtype: DTypeLike = np.float32) -> np.ndarray:
    """Return a block for `rows` × `length` values, padded to a multiple of the kernels' tiles.

    The extra columns prevent cache set conflicts between rows if `length` is a power of two.
    """
    return allocate_aligned(rows + -rows % _ROW_MULTIPLE, length + COLUMN_MULTIPLE, dtype)


def pad_matrix(matrix: np.ndarray) -> np.ndarray:
    """Return a float32 copy of a square matrix, zero-padded to complete tiles and vectors."""
    d = len(matrix)
    padded = allocate_aligned(d + -d % 4, d + -d % COLUMN_MULTIPLE)
    padded[:d, :d] = matrix
    return padded


def map_columns_to_steps(length: int) -> np.ndarray:
    """Return the time index of each column of a simulated block. The lane varies fastest."""
    return np.arange(length).reshape(LANES, -1).T.ravel()
