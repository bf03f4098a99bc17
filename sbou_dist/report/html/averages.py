"""The averages of a measure over every subset of the dimensions, computed in few passes.

Cells are paired by replication, so the standard error of an average does not follow from those of
its cells. A page without the replications must therefore hold every average that it can show.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from sbou_dist.query.aggregation import Summary, summarize_view
from sbou_dist.query.measures import Measure, load_sample
from sbou_dist.query.view import BlockSelection, CubeView

# The work grows with 2 to the power of this number.
_MAX_AVERAGED_DIMENSIONS = 10


@dataclass(frozen=True)
class Averages:
    """The arrays of a `Summary`. Each averaged dimension has one more index, for its average."""

    cells: Summary
    estimate: np.ndarray
    mcse: np.ndarray
    n: np.ndarray
    failed_count: np.ndarray
    cell_count: np.ndarray


def choose_averaged_dimensions(view: CubeView, max_entries: int) -> list[str]:
    """Return the dimensions whose averages fit, with the cells, in `max_entries` entries.

    Long dimensions come first, because they add the smallest proportion of entries.
    """
    entry_count, chosen = math.prod(view.sizes.values()), set()
    candidates = sorted(view.varying_dimensions, key=lambda name: -view.sizes[name])
    for name in candidates[:_MAX_AVERAGED_DIMENSIONS]:
        entry_count += entry_count // view.sizes[name]
        if entry_count <= max_entries:
            chosen.add(name)
    return [name for name in view.dimensions if name in chosen]


@np.errstate(all="ignore")
def compute_averages(view: CubeView, measure: Measure, averaged: Sequence[str]) -> Averages:
    """Return what `summarize_view` gives for each subset of the dimensions `averaged`."""
    cells = summarize_view(view, measure)
    cell_mask, max_count = cells.cell_count > 0, np.iinfo(np.int64).max

    def append_totals(values: np.ndarray, ufunc: np.ufunc = np.add, initial: int = 0) -> np.ndarray:
        values = np.where(cell_mask, values, initial)
        for axis in map(view.dimensions.index, averaged):
            values = np.concatenate([values, ufunc.reduce(values, axis, keepdims=True)], axis)
        return values

    cell_count = append_totals(cells.cell_count)
    n = np.where(cell_count > 0, append_totals(cells.n, np.minimum, max_count), 0)
    estimate = np.where(n > 0, append_totals(cells.estimate) / cell_count, np.nan)
    norm = np.zeros(n.shape)
    if cells.n.any():
        _fill_norms(norm, view, measure, averaged, cell_mask)
    mcse = np.where((n > 1) & np.isfinite(estimate), norm / cell_count, np.nan)
    return Averages(cells, estimate, mcse, n, append_totals(cells.failed_count), cell_count)


def _fill_norms(
    norm: np.ndarray,
    view: CubeView,
    measure: Measure,
    averaged: Sequence[str],
    cell_mask: np.ndarray,
) -> None:
    """Set each entry of `norm` to the norm of the summed deviations of its cells.

    A dimension that lies within one block is summed in memory. Each subset of the others takes a
    pass over the blocks, so that memory stays bounded.
    """
    first_shape = view.get_block_shape(next(view.iter_blocks()))
    block_sizes = dict(zip(view.dimensions, first_shape, strict=True))
    split = [name for name in averaged if block_sizes[name] < view.sizes[name]]
    unsplit = [name for name in averaged if name not in split]

    def sum_block(block: BlockSelection, summed: Sequence[str]) -> np.ndarray:
        deviations = measure.statistic.compute_result(load_sample(view, measure, block)[0])[1]
        mask = cell_mask[tuple(block[name] for name in view.dimensions)]
        deviations = np.where(mask[..., None], deviations.reshape(*mask.shape, -1), 0)
        return deviations.sum(tuple(map(view.dimensions.index, summed)), keepdims=True)

    def fill_region(deviations: np.ndarray, region: BlockSelection, names: Sequence[str]) -> None:
        key = tuple(region[name] for name in view.dimensions)
        norm[key] = np.sqrt(np.vecdot(deviations, deviations))
        for index, name in enumerate(names):
            total = deviations.sum(view.dimensions.index(name), keepdims=True)
            fill_region(total, region | {name: slice(-1, None)}, names[index + 1 :])

    for summed in _iter_subsets(split):
        for outer in view.iter_blocks([name for name in view.dimensions if name not in summed]):
            blocks = (sum_block(outer | inner, summed) for inner in view.iter_blocks(summed))
            region = outer | dict.fromkeys(summed, slice(-1, None))
            fill_region(sum(blocks, start=np.zeros(())), region, unsplit)


def _iter_subsets(names: Sequence[str]) -> Iterator[tuple[str, ...]]:
    for size in range(len(names) + 1):
        yield from combinations(names, size)
