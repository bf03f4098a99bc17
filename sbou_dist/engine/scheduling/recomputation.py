"""Recomputation of single stored results on a pool, apart from the run's queue."""

import math
import time
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from sbou_dist.cube.array_outputs import compute_checksums
from sbou_dist.cube.components import TIMING_METRIC
from sbou_dist.cube.definition import ESTIMATOR, Definition
from sbou_dist.cube.parameter_values import canonicalize_value, make_value_key
from sbou_dist.cube.result_block import ResultBlock
from sbou_dist.cube.schema import Status
from sbou_dist.engine.execution.batch import Batch, ReplicationSlice
from sbou_dist.engine.execution.executors import Pool
from sbou_dist.engine.scheduling.design import Design
from sbou_dist.engine.scheduling.signals import SignalHandler
from sbou_dist.engine.study import OPTIONS, Cell
from sbou_dist.errors import RunStopped

type ResultIndex = tuple[int, int]
"""A cell of the store and a replication."""
type Recomputed = dict[str, float] | str
"""The number or checksum of each output but the timing, if not NaN, or a traceback's last line."""

_MAX_WORKER_LOSSES = 10


@dataclass(frozen=True)
class Sample:
    """One replication of some cells of one simulation."""

    cells: tuple[int, ...]
    replication: int


def iterate_results(
    block: ResultBlock, max_columns: int | None = None
) -> Iterator[tuple[ResultIndex, Recomputed]]:
    numbers = {
        name: compute_checksums(values[:, :max_columns], 2)
        for name, values in block.values.items()
        if name != TIMING_METRIC
    }
    for row, column in np.argwhere(block.status[:, :max_columns]).tolist():
        cell, replication = int(block.cells[row]), int(block.replications[column])
        if block.status[row, column] == Status.DONE:
            values = ((name, float(array[row, column])) for name, array in numbers.items())
            yield (cell, replication), {n: value for n, value in values if not math.isnan(value)}
        else:
            failures = (r for r in block.records if r.kind == "failure" and cell in r.cells)
            lines = (r.summary_line for r in failures if replication in r.replications)
            yield (cell, replication), next(lines, "an error")


class StoredCells:
    """The cells of a store's `definition`, in `design` or not, as inputs of its study."""

    def __init__(self, design: Design, definition: Definition) -> None:
        self._design, self._definition = design, definition

    @cached_property
    def _stored_design(self) -> Design:
        # A definition that was read from JSON has lists where a study expects tuples.
        stored = self._definition
        resolved = replace(
            stored,
            axes={name: list(map(canonicalize_value, axis)) for name, axis in stored.axes.items()},
            fixed={name: canonicalize_value(value) for name, value in stored.fixed.items()},
            matrices={name: canonicalize_value(value) for name, value in stored.matrices.items()},
            scenarios={n: list(map(canonicalize_value, c)) for n, c in stored.scenarios.items()},
            variants={
                label: replace(v, options={n: canonicalize_value(x) for n, x in v.options.items()})
                for label, v in stored.variants.items()
            },
            exclude=(),
        )
        return Design(self._design.study, resolved)

    @property
    def simulations(self) -> list[np.ndarray]:
        return self._stored_design.simulations

    @cached_property
    def _requested_values(self) -> dict[str, dict[Hashable, Any]]:
        requested = self._design.definition
        names = self._design.get_cell(0).keys() - {ESTIMATOR, OPTIONS}
        axes = {n: map(requested.resolve_entry, requested.get_axis(n, requested)) for n in names}
        return {name: {make_value_key(v): v for v in values} for name, values in axes.items()}

    def get_cell(self, cell: int) -> Cell:
        """Return the study's input, with each value that the design has in the design's type."""
        stored, values = self._stored_design.get_cell(cell), {**self._design.get_cell(0)}
        values.pop(OPTIONS, None)
        for name in self._requested_values.keys() & stored.keys():
            values[name] = self._requested_values[name].get(
                make_value_key(stored[name]), stored[name]
            )
        return values | {name: stored[name] for name in (ESTIMATOR, OPTIONS) if name in stored}

    def create_slice(self, cells: Sequence[int], replications: Sequence[int]) -> ReplicationSlice:
        base = self._stored_design.create_slice(np.array(cells), np.array(replications))
        return replace(base, cells=list(map(self.get_cell, cells)))


class Recomputer:
    """Runs samples on an idle `pool`. `seconds` is the total time that workers have spent."""

    def __init__(
        self, cells: StoredCells, pool: Pool, signals: SignalHandler, deadline: float
    ) -> None:
        self._cells, self._pool, self._signals, self._deadline = cells, pool, signals, deadline
        self.seconds = 0.0

    def compute_samples(
        self, samples: Sequence[Sample], budget_seconds: float = math.inf
    ) -> dict[ResultIndex, Recomputed]:
        """Compute `samples`, or with a budget as many of the first as one worker completes."""
        slices = [self._cells.create_slice(s.cells, [s.replication]) for s in samples]
        is_optional = budget_seconds < math.inf
        count = min(len(slices), 1 if is_optional else max(self._pool.slot_count, 1))
        for offset in range(count):
            self._pool.submit(Batch(slices[offset::count], budget_seconds))
        results: dict[ResultIndex, Recomputed] = {}
        while count:
            if time.monotonic() > self._deadline:
                raise RunStopped("the time limit was reached while stored results were verified")
            for completed in list(self._pool.collect(0.5)):
                count -= 1
                batch, outcome = completed.batch, completed.result
                for result in outcome.results if outcome else ():
                    results.update(iterate_results(result.block))
                    self.seconds += result.seconds
                if outcome is None and batch.worker_loss_count >= _MAX_WORKER_LOSSES:
                    raise RunStopped("workers were lost repeatedly while they verified the store")
                remaining = outcome.remaining_slices if outcome else batch.slices
                if remaining and not is_optional:
                    loss_count = batch.worker_loss_count + (outcome is None)
                    self._pool.submit(Batch(remaining, worker_loss_count=loss_count))
                    count += 1
            self._signals.raise_if_signalled()
        return results
