"""The choice of the stored results that verification recomputes."""

import itertools
import math
from collections.abc import Iterable

import numpy as np

from sbou_dist.cube.components import ESTIMATOR, get_component_rule
from sbou_dist.engine.scheduling.recomputation import Sample, StoredCells
from sbou_dist.engine.scheduling.store_update import StoreUpdate

_COST_CANDIDATES = 32
_MAX_SAMPLED_RESULTS = 20_000


class SampleSelector:
    """Draws from the retained results that the run's study can compute."""

    def __init__(self, update: StoreUpdate, cells: StoredCells) -> None:
        stored, requested = update.cube.definition, update.design.definition
        self._update, self._cells, self._retained = update, cells, update.retained
        # Each run draws another sample, and `plan` draws that of the next run.
        self._rng = np.random.default_rng(len(update.cube.attributes["runs"]))
        self.available = self._retained.any(axis=1)
        if ESTIMATOR in stored.axes:
            self.available &= stored.match_rule({ESTIMATOR: list(update.design.study.estimators)})
        for key, component in requested.code.items():
            if update.definition.code[key] != component:
                self.available &= ~stored.get_cells_using_code(key)
        for key in stored.code.keys() - requested.code.keys():
            if stored.code[key].is_user_code and get_component_rule(key):  # It is not loaded.
                self.available &= ~stored.get_cells_using_code(key)
        # The code may no longer support the cells that the experiment has dropped.
        rows = stored.map_cell_indices(update.definition)
        is_requested = np.isin(rows, requested.map_included_cells(update.definition))
        if (self.available & is_requested).any():
            changed = [stored.get_cells_using_code(c.key) for c in update.unverified_changes]
            self.available &= np.any([is_requested, *changed], axis=0)

    def _draw_replications(self, cells: np.ndarray, count: int) -> list[Sample]:
        retained = self._retained[cells]
        candidates = np.flatnonzero(retained.any(axis=0))
        chosen = self._rng.choice(candidates, min(count, len(candidates)), replace=False)
        return [Sample(tuple(cells[retained[:, r]].tolist()), r) for r in chosen.tolist()]

    def _list_simulations(self, mask: np.ndarray) -> list[np.ndarray]:
        groups = (cells[mask[cells]] for cells in self._cells.simulations)
        return [cells for cells in groups if len(cells)]

    def cover_cells(self, mask: np.ndarray) -> list[Sample]:
        """Return one replication of each cell in `mask`."""
        samples = []
        for cells in self._list_simulations(mask & self.available) if mask.any() else ():
            while len(cells):
                samples += self._draw_replications(cells, 1)
                cells = np.setdiff1d(cells, samples[-1].cells)
        return samples

    def cover_components(self, keys: Iterable[str], samples: list[Sample]) -> list[Sample]:
        """Extend `samples` by one cheap result of each component that it lacks."""
        stored, study = self._update.cube.definition, self._update.design.study
        masks = [stored.get_cells_using_code(key) & self.available for key in keys]
        covered = [cell for sample in samples for cell in sample.cells]
        for mask in sorted(masks, key=np.count_nonzero):
            if mask.any() and not mask[covered].any():
                candidates = self._rng.permutation(np.flatnonzero(mask))[:_COST_CANDIDATES].tolist()
                cell = min(candidates, key=lambda c: study.estimate_cost([self._cells.get_cell(c)]))
                samples = [*samples, *self._draw_replications(np.array([cell]), 1)]
                covered.append(cell)
        return samples

    def draw_samples(self, mask: np.ndarray, count: int) -> list[Sample]:
        """Return up to `count` samples, ordered so that any prefix is spread over the grid."""
        simulations = self._list_simulations(mask & self.available)
        if not simulations:
            return []
        count = max(1, min(count, _MAX_SAMPLED_RESULTS // max(map(len, simulations))))
        order, depth = self._rng.permutation(len(simulations))[:count], count / len(simulations)
        columns = [self._draw_replications(simulations[i], math.ceil(depth)) for i in order]
        return [s for row in itertools.zip_longest(*columns) for s in row if s is not None][:count]

    def draw_results(self, cell: int, fallback_mask: np.ndarray, count: int) -> list[Sample]:
        """Return `count` results of `cell`, completed by those of the cells in `fallback_mask`."""
        samples = self._draw_replications(np.array([cell]), count)
        others = np.flatnonzero(fallback_mask & self.available)
        for other in self._rng.permutation(others[others != cell])[:count]:
            samples += self._draw_replications(np.array([other]), count - len(samples))
        return samples
