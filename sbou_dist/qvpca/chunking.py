"""Iteration over the rows of a long path in cache-sized blocks."""

from collections.abc import Iterator

import numpy as np

_VALUES_PER_BLOCK = 1 << 17


def split_rows(array: np.ndarray, overlap: int = 0) -> Iterator[slice]:
    """Yield slices such that each window of `overlap + 1` consecutive rows lies in exactly one."""
    row_count, column_count = array.shape
    block_length = max(_VALUES_PER_BLOCK // column_count, 8 * column_count)
    for start in range(0, row_count - overlap, block_length):
        yield slice(start, min(start + block_length + overlap, row_count))
