"""Blocks of observed steps, and their assembly into a complete path."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from sbou_dist.kernels.memory_layout import COLUMN_MULTIPLE, allocate_aligned, allocate_padded_block
from sbou_dist.kernels.subsampling import take_columns, write_step_ends


@dataclass(frozen=True)
class PathBlock:
    """Observed steps as columns, in any order. The next block overwrites the arrays.

    A step starts at `states`, changes by `increments`, of which `jumps` is the jump part, and ends
    at the fine step `first_step + ends`. Columns beyond `len(ends)` are padding, with spacing 0.
    """

    states: np.ndarray
    increments: np.ndarray
    jumps: np.ndarray | None
    spacings: np.ndarray
    ends: np.ndarray
    first_step: int

    def truncate_steps(self, fine_steps: int) -> PathBlock:
        """Return a copy with only the steps that end at or before the fine step `fine_steps`."""
        columns = np.flatnonzero(self.ends <= fine_steps - self.first_step)

        def copy_columns(block: np.ndarray) -> np.ndarray:
            # The kernels require all arrays of a block to have the same width.
            out = allocate_aligned(*block.shape)
            take_columns(block, len(block), columns, out, 0)
            return out

        states, increments = copy_columns(self.states), copy_columns(self.increments)
        jumps = None if self.jumps is None else copy_columns(self.jumps)
        spacings = pad_spacings(self.spacings[columns])
        return PathBlock(states, increments, jumps, spacings, self.ends[columns], self.first_step)


def pad_spacings(spacings: np.ndarray) -> np.ndarray:
    padded = np.zeros(len(spacings) + -len(spacings) % COLUMN_MULTIPLE, np.float32)
    padded[: len(spacings)] = spacings
    return padded


def concatenate_blocks(blocks: Iterable[PathBlock], d: int) -> PathBlock:
    """Return the steps of `blocks` in one block, without their jumps."""
    parts = []
    for block in blocks:
        ends = block.first_step + block.ends
        arrays = block.states[:d], block.increments[:d], block.spacings, ends
        parts.append([array[..., : len(ends)].copy() for array in arrays])
    *matrices, spacings, ends = map(np.hstack, zip(*parts, strict=True))
    states, increments = allocate_padded_block(d, len(ends)), allocate_padded_block(d, len(ends))
    states[:d, : len(ends)], increments[:d, : len(ends)] = matrices
    return PathBlock(states, increments, None, pad_spacings(spacings), ends, 0)


class PathRecorder:
    """Keeps the observations of consecutive blocks, in float32 and in time order."""

    def __init__(self, first_observation: np.ndarray, fine_step: float) -> None:
        self._d, self._fine_step = len(first_observation), fine_step
        self._ends, self._values = [np.zeros(1, int)], [first_observation[None]]

    def add_block(self, block: PathBlock) -> None:
        order, values = np.argsort(block.ends), np.empty((len(block.ends), self._d), np.float32)
        write_step_ends(block.states, block.increments, order, values)
        self._ends.append(block.first_step + block.ends[order])
        self._values.append(values)

    def copy_path(self, fine_steps: int) -> tuple[np.ndarray, np.ndarray]:
        """Return new float64 arrays of the times (n + 1,) and values (n + 1, d) to `fine_steps`."""
        ends = [ends[ends <= fine_steps] for ends in self._ends]
        values = [values[: len(e)] for values, e in zip(self._values, ends, strict=True)]
        return np.concatenate(ends) * self._fine_step, np.concatenate(values, dtype=float)
