"""A study with its definition: the cells, grouped into simulations."""

import itertools
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from sbou_dist.cube.definition import ESTIMATOR, SCENARIO, Definition, list_row_keys
from sbou_dist.engine.execution.batch import ReplicationSlice
from sbou_dist.engine.execution.serialization import serialize_study
from sbou_dist.engine.random_streams import ReplicationStreams
from sbou_dist.engine.scheduling.seeding import SimulationSeeder
from sbou_dist.engine.study import OPTIONS, Cell, Study


class SliceFactory:
    """Builds the cells and seed keys of `definition`, which does not require loading the study."""

    def __init__(self, definition: Definition) -> None:
        axes = dict(definition.axes)
        for name in axes.keys() - {ESTIMATOR}:  # replaces the names of matrices by their values
            axes[name] = list(map(definition.resolve_entry, axes[name]))
        columns = {
            n: list(map(definition.resolve_entry, c)) for n, c in definition.scenarios.items()
        }
        self._resolved = replace(definition, axes=axes, scenarios=columns)

    @cached_property
    def seeder(self) -> SimulationSeeder:
        return SimulationSeeder(self._resolved)

    def get_cell(self, cell_index: int) -> Cell:
        cell = {**self._resolved.fixed, **self._resolved.get_values(cell_index)}
        if variant := self._resolved.variants.get(cell.get(ESTIMATOR, "")):
            cell |= {ESTIMATOR: variant.estimator, OPTIONS: variant.options}
        return cell

    def create_slice(self, cell_indices: np.ndarray, replications: np.ndarray) -> ReplicationSlice:
        indices = cell_indices.tolist()
        key, cells = self.seeder.compute_key(indices[0]), list(map(self.get_cell, indices))
        return ReplicationSlice(0, key, cells, cell_indices, replications)


def _group_entries(definition: Definition, name: str) -> Sequence[int]:
    """Number the entries of the axis `name`, with one number for those that share their data."""
    count = len(definition.axes[name])
    if name != SCENARIO or not definition.scenarios:
        return [0] * count if name in definition.shared else range(count)
    columns = [column for n, column in definition.scenarios.items() if n not in definition.shared]
    numbers: dict[Hashable, int] = {}
    return [numbers.setdefault(key, len(numbers)) for key in list_row_keys([[0] * count, *columns])]


@dataclass(frozen=True)
class Design:
    """Cell indices are those of `definition`."""

    study: Study
    definition: Definition

    @cached_property
    def simulations(self) -> list[np.ndarray]:
        """The indices of the included cells, for each combination of unshared parameter values."""
        definition = self.definition
        numbers = np.zeros(1, np.intp)
        for name, entries in definition.axes.items():
            numbers = np.add.outer(numbers * len(entries), _group_entries(definition, name)).ravel()
        indices = np.flatnonzero(~definition.compute_excluded_mask())
        indices = indices[np.argsort(numbers[indices], kind="stable")]
        offsets = np.flatnonzero(np.diff(numbers[indices], prepend=-1, append=-1)).tolist()
        return [indices[start:stop] for start, stop in itertools.pairwise(offsets)]

    @cached_property
    def payload(self) -> bytes:
        return serialize_study(self.study)

    @cached_property
    def _slice_factory(self) -> SliceFactory:
        return SliceFactory(self.definition)

    def get_cell(self, cell_index: int) -> Cell:
        return self._slice_factory.get_cell(cell_index)

    def create_streams(self, cell_index: int, replication: int) -> ReplicationStreams:
        return ReplicationStreams(self._slice_factory.seeder.compute_key(cell_index), replication)

    def create_slice(self, cell_indices: np.ndarray, replications: np.ndarray) -> ReplicationSlice:
        """Return the slice of all `replications` of cells that belong to one simulation."""
        return self._slice_factory.create_slice(cell_indices, replications)
