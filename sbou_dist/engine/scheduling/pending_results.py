"""The results that a design requests and a store lacks."""

from dataclasses import dataclass, replace

import numpy as np

from sbou_dist.cube.definition import Definition
from sbou_dist.cube.schema import Status
from sbou_dist.engine.execution.batch import ReplicationSlice
from sbou_dist.engine.scheduling.design import Design


@dataclass
class PendingResults:
    """A live view of `status` and `stale`, whose rows are the cells of the store's `definition`.

    A result is missing if it is pending or stale. A failed one is missing with `retry_failed`, or
    if the store has no done result and `keep_going` is false. `shard` = (i, n) selects the
    replications i - 1, i - 1 + n, and so on.
    """

    design: Design
    definition: Definition
    status: np.ndarray
    stale: np.ndarray | None = None
    shard: tuple[int, int] = (1, 1)
    retry_failed: bool = False
    keep_going: bool = False

    def __post_init__(self) -> None:
        self._rows = self.design.definition.map_cell_indices(self.definition)
        has_results = Status.DONE.value in self.status
        self._includes_failed = self.retry_failed or not (self.keep_going or has_results)

    def get_rows(self, simulation: int) -> np.ndarray:
        """Return the store's indices of the cells of `simulation`."""
        return self._rows[self.design.simulations[simulation]]

    def find_missing(self, simulation: int, indices: range) -> tuple[np.ndarray, int]:
        """Return the replications in `indices` that any cell lacks, and their result count."""
        number, step = self.shard
        start, stop = indices.start + (number - 1 - indices.start) % step, indices.stop
        mask = self._compute_mask((self.get_rows(simulation), slice(start, stop, step)))
        replications = np.arange(start, stop, step, dtype=np.int32)[mask.any(axis=0)]
        return replications, int(np.count_nonzero(mask))

    def create_slice(self, simulation: int, replications: np.ndarray) -> ReplicationSlice:
        """Return a slice that requests only the missing results among `replications`."""
        rows = self.get_rows(simulation)
        mask = self._compute_mask((rows[:, None], replications))
        row_mask = mask.any(axis=1)
        base = self.design.create_slice(self.design.simulations[simulation][row_mask], replications)
        rows, requested = rows[row_mask], None if mask[row_mask].all() else mask[row_mask]
        return replace(base, simulation=simulation, cell_indices=rows, requested_mask=requested)

    def _compute_mask(self, selection: tuple[np.ndarray, slice | np.ndarray]) -> np.ndarray:
        status = self.status[selection]
        mask = status == Status.PENDING
        if self._includes_failed:
            mask |= status == Status.FAILED
        if self.stale is not None:
            mask |= self.stale[selection] & (status == Status.DONE)
        return mask
