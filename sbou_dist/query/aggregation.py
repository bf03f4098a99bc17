"""Statistics of a cube's cells, their averages and differences, computed block by block."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any

import numpy as np
lazy from scipy.special import stdtrit

from sbou_dist.cube.schema import Status
from sbou_dist.query.baselines import Baseline
from sbou_dist.query.measures import Measure, load_sample
from sbou_dist.query.statistics import Sample
from sbou_dist.query.view import BlockSelection, CubeView

# NumPy would upcast a uint8 array to compare it with an enum member.
_PENDING, _DONE, _FAILED = Status.PENDING.value, Status.DONE.value, Status.FAILED.value


@dataclass(frozen=True)
class Summary:
    """The estimates of one measure. Every array has one axis for each dimension in `coords`."""

    measure: Measure
    is_proportion: bool
    best: str | None
    coords: dict[str, list[Any]]
    averaged_coords: dict[str, list[Any]]
    estimate: np.ndarray
    mcse: np.ndarray
    n: np.ndarray
    """The number of results in the cell; for an average, the minimum over its cells."""
    max_n: np.ndarray
    failed_count: np.ndarray
    pending_count: np.ndarray
    cell_count: np.ndarray
    """The number of cells in the entry, without those that are excluded or lack the metric."""
    baseline: np.ndarray | None
    """In a comparison, the value that was subtracted to give `estimate`."""
    unmatched_count: np.ndarray | int = 0
    """In a comparison, the number of cells that are omitted because the baseline lacks them."""
    auxiliary: dict[str, tuple[str, list[Any]]] = field(default_factory=dict)
    """The scenario columns and options of the dimensions in `coords`."""
    is_sparse: bool = False
    """Whether scenario columns or options are dimensions, so that some entries do not exist."""

    @property
    def display_scale(self) -> float:
        """The factor for display, where proportions are in percent."""
        return 100.0 if self.is_proportion else 1.0

    def compute_interval(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the bounds of Student's t interval for the estimate, at the measure's level."""
        critical_value = stdtrit(np.maximum(self.n - 1, 1), (1 + self.measure.inputs.level) / 2)
        half_width = critical_value * self.mcse
        return self.estimate - half_width, self.estimate + half_width

    @np.errstate(all="ignore")
    def compute_rms(self) -> float:
        """Return the root mean square of the estimates that are not NaN."""
        values = self.estimate[~np.isnan(self.estimate)]
        return float(np.sqrt(np.mean(values**2))) if values.size else np.nan


@dataclass(frozen=True)
class _Totals:
    """Sums over the cells of each average, except for the extrema `min_n` and `max_n`."""

    estimate: np.ndarray
    baseline: np.ndarray
    deviations: np.ndarray
    """Has a trailing axis of replications."""
    min_n: np.ndarray
    max_n: np.ndarray
    failed_count: np.ndarray
    pending_count: np.ndarray
    cell_count: np.ndarray
    unmatched_count: np.ndarray

    def merge_totals(self, other: _Totals) -> _Totals:
        return _Totals(
            self.estimate + other.estimate,
            self.baseline + other.baseline,
            self.deviations + other.deviations,
            np.minimum(self.min_n, other.min_n),
            np.maximum(self.max_n, other.max_n),
            self.failed_count + other.failed_count,
            self.pending_count + other.pending_count,
            self.cell_count + other.cell_count,
            self.unmatched_count + other.unmatched_count,
        )


def _split_dimensions(view: CubeView, by: Sequence[str] | None) -> tuple[list[str], list[str]]:
    """Return the dimensions that are kept, and those that are averaged."""
    for name in by or ():
        view.require_dimension(name)
    averaged = [name for name in view.varying_dimensions if by is not None and name not in by]
    return [name for name in view.dimensions if name not in averaged], averaged


def _iter_totals(
    view: CubeView, measure: Measure, by: Sequence[str] | None, baseline: Baseline | None = None
) -> Iterator[tuple[tuple[slice, ...], _Totals]]:
    """Yield each region of the kept dimensions with its sums over the averaged ones."""
    grouped, averaged = _split_dimensions(view, by)
    for outer_block in view.iter_blocks(grouped):
        blocks = (outer_block | inner_block for inner_block in view.iter_blocks(averaged))
        subtotals = (_sum_block(view, measure, baseline, block, averaged) for block in blocks)
        yield tuple(outer_block.values()), reduce(_Totals.merge_totals, subtotals)


@np.errstate(all="ignore")
def compute_covariance(
    view: CubeView, other: CubeView, measure: Measure, by: Sequence[str] | None
) -> np.ndarray:
    """Return the Monte Carlo covariance of the estimates of two equally shaped, paired views."""
    covariance = np.empty([view.sizes[name] for name in _split_dimensions(view, by)[0]])
    pairs = zip(_iter_totals(view, measure, by), _iter_totals(other, measure, by), strict=True)
    for (region, first), (_, second) in pairs:
        products = np.vecdot(first.deviations, second.deviations)
        covariance[region] = products / (first.cell_count * second.cell_count)
    return covariance


@np.errstate(all="ignore")
def summarize_view(
    view: CubeView,
    measure: Measure,
    by: Sequence[str] | None = None,
    baseline: Baseline | None = None,
) -> Summary:
    """Compute `measure` in each cell, and average over the dimensions that are not in `by`.

    Cells have equal weight regardless of their n. An average is NaN while one of its cells has no
    result, because omitting that cell would bias it.
    """
    grouped, averaged = _split_dimensions(view, by)
    coords = {name: view.coords[name] for name in grouped}
    shape = [view.sizes[name] for name in coords]
    estimate, subtrahend, norm = (np.empty(shape) for _ in range(3))
    n, max_n, failed_count, pending_count, cell_count = (np.empty(shape, int) for _ in range(5))
    unmatched_count = np.empty(shape, int)
    for region, totals in _iter_totals(view, measure, by, baseline):
        estimate[region], subtrahend[region] = totals.estimate, totals.baseline
        norm[region] = np.sqrt(np.vecdot(totals.deviations, totals.deviations))
        n[region], max_n[region] = np.where(totals.cell_count > 0, totals.min_n, 0), totals.max_n
        failed_count[region], pending_count[region] = totals.failed_count, totals.pending_count
        cell_count[region], unmatched_count[region] = totals.cell_count, totals.unmatched_count
    estimate = np.where(n > 0, estimate / cell_count, np.nan)
    metric, unit = view.get_metric(measure.metric), measure.statistic.unit
    assert metric is not None
    return Summary(
        measure,
        is_proportion=unit == "proportion" or (unit == "metric" and metric.is_proportion),
        best=measure.statistic.best or (metric.best if unit == "metric" else None),
        coords=coords,
        averaged_coords={name: view.coords[name] for name in averaged},
        estimate=estimate,
        mcse=np.where((n > 1) & np.isfinite(estimate), norm / cell_count, np.nan),
        n=n,
        max_n=max_n,
        failed_count=failed_count,
        pending_count=pending_count,
        cell_count=cell_count,
        baseline=np.where(n > 0, subtrahend / cell_count, np.nan) if baseline else None,
        unmatched_count=unmatched_count,
        auxiliary={name: item for name, item in view.auxiliary.items() if item[0] in coords},
        is_sparse=view.split is not None,
    )


def _compute_cell_mask(sample: Sample, status: np.ndarray) -> np.ndarray:
    """Flag the cells that have or await results. A done cell without a result lacks the metric."""
    is_incomplete = ((status == _PENDING) | (status == _FAILED)).any(axis=1)
    return (sample.n[:, 0] > 0) | (is_incomplete & ~(status == _DONE).any(axis=1))


def _count_status(statuses: Sequence[np.ndarray], code: int, is_paired: bool) -> np.ndarray:
    """Count the replications with status `code` in each cell. A pair counts once."""
    masks = [status == code for status in statuses]
    if is_paired:
        return (masks[0] | masks[1]).sum(axis=1)
    return np.sum([mask.sum(axis=1) for mask in masks], axis=0)


def _sum_block(
    view: CubeView,
    measure: Measure,
    baseline: Baseline | None,
    block: BlockSelection,
    averaged: list[str],
) -> _Totals:
    """Compute `measure` in each cell of `block`, and sum over the `averaged` dimensions."""
    source, is_paired = (baseline.source, baseline.is_paired) if baseline else (None, False)
    views = [view, source] if isinstance(source, CubeView) else [view]
    samples, statuses = zip(*(load_sample(side, measure, block) for side in views), strict=True)
    cell_masks = list(map(_compute_cell_mask, samples, statuses, strict=True))
    cell_mask = np.all(cell_masks, axis=0)
    if is_paired:
        pair_mask = samples[0].valid_mask & samples[1].valid_mask
        samples = tuple(replace(s, values=np.where(pair_mask, s.values, np.nan)) for s in samples)
    estimate, deviations = measure.statistic.compute_result(samples[0])
    subtrahend = np.zeros_like(estimate)
    if isinstance(source, np.ndarray):
        subtrahend = source[tuple(block[name] for name in view.dimensions)].reshape(-1, 1)
        cell_mask &= ~np.isnan(subtrahend[:, 0])
    elif source is not None:
        subtrahend, baseline_deviations = measure.statistic.compute_result(samples[1])
        if is_paired:
            deviations = deviations - baseline_deviations
        else:
            deviations = np.hstack([deviations, baseline_deviations])
    n = np.min([sample.n[:, 0] for sample in samples], axis=0)
    shape = view.get_block_shape(block)
    axes = tuple(view.dimensions.index(name) for name in averaged)

    def reduce_cells(values: np.ndarray, ufunc: np.ufunc = np.add, initial: int = 0) -> np.ndarray:
        mask = cell_mask.reshape(shape + (1,) * (values.ndim - 1))
        values = values.reshape(shape + values.shape[1:])
        return ufunc.reduce(values, axis=axes, where=mask, initial=initial)

    return _Totals(
        estimate=reduce_cells((estimate - subtrahend)[:, 0]),
        baseline=reduce_cells(subtrahend[:, 0]),
        deviations=reduce_cells(deviations),
        min_n=reduce_cells(n, np.minimum, np.iinfo(np.int64).max),
        max_n=reduce_cells(n, np.maximum),
        failed_count=reduce_cells(_count_status(statuses, _FAILED, is_paired)),
        pending_count=reduce_cells(_count_status(statuses, _PENDING, is_paired)),
        cell_count=reduce_cells(cell_mask.astype(int)),
        unmatched_count=(cell_masks[0] & ~cell_mask).reshape(shape).sum(axis=axes),
    )
