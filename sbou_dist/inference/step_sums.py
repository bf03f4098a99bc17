"""Blocks of steps, and the running sums to which a jump filter and its output are reduced."""

import copy
from typing import NamedTuple

import numpy as np

from sbou_dist.inference.matrix_products import add_row_products
from sbou_dist.kernels.filtering import add_row_sums, summarize_weights, weight_columns
from sbou_dist.kernels.memory_layout import COLUMN_MULTIPLE, allocate_padded_block


class StepBlock(NamedTuple):
    """Steps as columns, in any order, in the first `dimension` rows of two arrays.

    Arrays of float32 come from `allocate_padded_block`. `ends` are distinct integers that order the
    steps in time. Columns beyond `len(ends)` are padding, with spacing 0.
    """

    dimension: int
    states: np.ndarray
    increments: np.ndarray
    spacings: np.ndarray
    ends: np.ndarray

    def take_first_columns(self, count: int) -> StepBlock:
        """Return a view of at most `count` steps, a multiple of `COLUMN_MULTIPLE`."""
        return self._replace(spacings=self.spacings[:count], ends=self.ends[:count])


def build_step_block(states: np.ndarray, increments: np.ndarray, spacings: np.ndarray) -> StepBlock:
    """Return the float64 block of the steps in the rows of `states` and `increments`."""
    arrays = states, increments, spacings
    states, increments, spacings = (np.array(array.T, np.float64, order="C") for array in arrays)
    return StepBlock(len(states), states, increments, spacings, np.arange(len(spacings)))


class StepSums:
    """Running sums in float64, and the buffers for blocks of up to `width` columns.

    The matrices are padded, and only the lower triangles of `gram` and `variation` are valid. A
    filter writes its output to `filtered`, and adds to `change` and `cut_time`.
    """

    def __init__(self, dimension: int, width: int, dtype: type, with_variation: bool) -> None:
        length = width - COLUMN_MULTIPLE
        self.filtered = allocate_padded_block(dimension, length, dtype)
        self.scratch = allocate_padded_block(dimension, length, dtype)
        self._dimension, self._with_variation = dimension, with_variation
        self.clear()

    def clear(self) -> None:
        d, shape = self._dimension, (len(self.filtered),) * 2
        self.gram, self.cross = np.zeros(shape), np.zeros(shape)
        self.variation = np.zeros(shape) if self._with_variation else None
        self.level, self.change, self.cut_time = np.zeros(d), np.zeros(d), np.zeros(d)
        self.steps, self.duration = 0, 0.0

    @property
    def squares(self) -> np.ndarray:
        """The diagonal of the Gram matrix."""
        return self.gram.diagonal()[: self._dimension]

    def copy(self) -> StepSums:
        """Return independent sums, which share the buffers."""
        return copy.deepcopy(self, {id(buffer): buffer for buffer in (self.filtered, self.scratch)})

    def add_steps(self, states: np.ndarray, weights: np.ndarray) -> None:
        """Add the products of `states` and `filtered`. `weights` is Δ, or 0 for a dropped step."""
        states, weights = (np.asarray(array, self.filtered.dtype) for array in (states, weights))
        steps, duration, is_uniform = summarize_weights(weights)
        if steps == 0:
            return
        self.steps, self.duration = self.steps + steps, self.duration + duration
        d, length, filtered, weighted = len(self.level), len(weights), self.filtered, self.scratch
        add_row_products(filtered, states, d, length, 1.0, False, self.cross)
        if is_uniform:
            add_row_sums(states, length, duration / steps, self.level)
            add_row_products(states, states, d, length, duration / steps, True, self.gram)
        else:
            weight_columns(states, weights, weighted, self.level)
            add_row_products(weighted, states, d, length, 1.0, True, self.gram)
        if self.variation is not None:
            weight_columns(filtered, 1 / np.where(weights > 0, weights, 1), weighted, np.zeros(d))
            add_row_products(weighted, filtered, d, length, 1.0, True, self.variation)
