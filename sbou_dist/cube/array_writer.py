"""Writing and clearing of array and text outputs, one chunk at a time."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from sbou_dist.cube import schema
from sbou_dist.cube.array_outputs import get_fill_value
from sbou_dist.cube.store import StoredCube


@dataclass(frozen=True)
class OutputUpdate:
    """Results at `indices` (axis × result) and their `values`, or None to clear them."""

    indices: np.ndarray
    values: np.ndarray | None

    def select_results(self, mask: np.ndarray) -> OutputUpdate:
        values = None if self.values is None else self.values[mask]
        return OutputUpdate(self.indices[:, mask], values)


def _split_by_chunk(
    update: OutputUpdate, chunks: np.ndarray
) -> Iterator[tuple[tuple[int, ...], OutputUpdate]]:
    """Yield the index of each chunk along the results' axes, and the results within that chunk."""
    chunk_indices, offsets = np.divmod(update.indices, chunks[:, None])
    relative = OutputUpdate(offsets, update.values)
    distinct, inverse = np.unique(chunk_indices, axis=1, return_inverse=True)
    for number, index in enumerate(distinct.T.tolist()):
        yield tuple(index), relative.select_results(inverse.ravel() == number)


def stage_outputs(cube: StoredCube, name: str, updates: Iterable[OutputUpdate]) -> None:
    """Add `updates` of the array or text `name` to the open transaction of `cube`."""
    array, rank = cube.open_array(name), len(cube.chunks)
    groups = defaultdict(list)
    for update in updates:
        for index, part in _split_by_chunk(update, np.array(array.chunks[:rank])):
            groups[index].append(part)
    trailing_counts = schema.count_chunks(array.shape, array.chunks)[rank:]
    for leading_index, parts in groups.items():
        for trailing_index in np.ndindex(*trailing_counts):
            index = (*leading_index, *trailing_index)
            region = schema.get_chunk_region(index, array.chunks)
            pieces = [
                (tuple(part.indices), part.values[:, *region[rank:]])
                for part in parts
                if part.values is not None
            ]
            pieces = [(offsets, values) for offsets, values in pieces if values.size]
            if not pieces and cube.get_chunk_key(name, index) not in cube.files.manifest.files:
                continue
            chunk = np.array(array[region])
            for part in parts:  # An interrupted flush may have left a larger array.
                chunk[tuple(part.indices)] = get_fill_value(chunk)
            for offsets, values in pieces:
                chunk[(*offsets, *map(slice, values.shape[1:]))] = values
            array[region] = chunk


def clear_outputs(
    cube: StoredCube, name: str, status_index: tuple[int, ...], is_done: np.ndarray
) -> None:
    """Stage the removal of `name` where `is_done`, which covers one status chunk, is false."""
    array, rank = cube.open_array(name), len(cube.chunks)
    ratios = [outer // inner for outer, inner in zip(cube.chunks, array.chunks, strict=False)]
    trailing_counts = schema.count_chunks(array.shape, array.chunks)[rank:]
    counts = [*schema.count_chunks(is_done.shape, array.chunks[:rank]), *trailing_counts]
    for offset in np.ndindex(*counts):
        leading_index = np.multiply(status_index, ratios) + offset[:rank]
        index = (*leading_index.tolist(), *offset[rank:])
        key = cube.get_chunk_key(name, index)
        is_retained = is_done[schema.get_chunk_region(offset[:rank], array.chunks[:rank])]
        if key not in cube.files.manifest.files or is_retained.all():
            continue
        if is_retained.any():
            region = schema.get_chunk_region(index, array.chunks)
            chunk = np.array(array[region])
            chunk[~is_retained] = get_fill_value(chunk)
            array[region] = chunk
        else:  # The file may be corrupt, so it is not read.
            cube.files.stage_file(key, None)
