"""A selection from a cube, read one block at a time."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np

from sbou_dist.cube.array_outputs import ArraySpec, get_fill_value
from sbou_dist.cube.definition import REPLICATION
from sbou_dist.cube.labels import make_unknown_name_error
from sbou_dist.cube.schema import STALE, STATUS, Status
from sbou_dist.cube.store import StoredCube
from sbou_dist.query.selection import Where, find_indices, find_matches, parse_where

BlockSelection = dict[str, slice]
"""A slice of each dimension except `replication`, which is always read in full."""

type Reader = Callable[[str, tuple[Sequence[int], ...]], np.ndarray]

BLOCK_ELEMENTS = 2**21
_DERIVED_METRIC = re.compile(r"([^\[=]+)((?:\[\d+\])+|=.+)", re.DOTALL)


@dataclass(frozen=True)
class MetricInfo:
    description: str
    is_proportion: bool
    best: str | None

    @classmethod
    def from_attributes(cls, attributes: Mapping[str, Any]) -> MetricInfo:
        is_proportion, best = bool(attributes.get("share")), attributes.get("best") or None
        return cls(attributes.get("long_name", ""), is_proportion, best)


def split_metric_name(name: str) -> tuple[str, str]:
    """Split "drift[0][1]" or "reason=diverged" into the output and its selector."""
    match = _DERIVED_METRIC.fullmatch(name)
    return (match[1], match[2]) if match else (name, "")


@dataclass(frozen=True)
class Split:
    """The dimensions `names` in place of `dimension` of `parent`.

    `table` has an axis for each, and holds the index along `dimension`, or -1 for no entry.
    """

    parent: CubeView
    dimension: str
    names: tuple[str, ...]
    table: np.ndarray

    def read_values(self, variable: str, key: Mapping[str, Sequence[int]]) -> np.ndarray:
        table = self.table[np.ix_(*(key[name] for name in self.names))]
        indices, inverse = np.unique(table.clip(0), return_inverse=True)
        parent_key = {name: key.get(name, ()) for name in self.parent.dimensions}
        values = self.parent.read_indices(variable, parent_key | {self.dimension: indices.tolist()})
        axis = self.parent.dimensions.index(self.dimension)
        values = values.take(inverse.reshape(table.shape), axis)
        fill_value = {STATUS: Status.EXCLUDED.value, STALE: False}.get(
            variable, get_fill_value(values)
        )
        return np.where(
            np.expand_dims(table < 0, tuple(range(table.ndim, values.ndim - axis))),
            fill_value,
            values,
        )


@dataclass(frozen=True)
class CubeView:
    name: str
    attributes: Mapping[str, Any]
    metrics: dict[str, MetricInfo]
    coords: dict[str, Any]
    """The selected values of each dimension, with `replication` last."""
    source_indices: Mapping[str, Sequence[int]]
    """The index in the source of each selected value."""
    read_source: Reader
    stored_cube: StoredCube | None = None
    unselected_view: CubeView | None = None
    """The view of the entire source, if this one is a selection from it."""
    arrays: Mapping[str, ArraySpec] = field(default_factory=dict)
    auxiliary: Mapping[str, tuple[str, list[Any]]] = field(default_factory=dict)
    """The dimension of each scenario column and option, and its value at each selected index."""
    split: Split | None = None
    """If set, it replaces `read_source`."""

    @property
    def dimensions(self) -> list[str]:
        return list(self.coords)[:-1]

    @cached_property
    def sizes(self) -> dict[str, int]:
        """The length of each dimension except `replication`."""
        return {name: len(self.coords[name]) for name in self.dimensions}

    @property
    def varying_dimensions(self) -> list[str]:
        return [name for name, size in self.sizes.items() if size > 1]

    @property
    def experiment(self) -> Mapping[str, Any]:
        return self.attributes.get("experiment", {})

    @property
    def fixed_values(self) -> Mapping[str, Any]:
        return self.experiment.get("fixed", {})

    def require_dimension(self, name: str) -> None:
        if name not in self.dimensions:
            raise make_unknown_name_error("a dimension", name, [*self.dimensions, *self.auxiliary])

    def get_auxiliary(self, dimension: str) -> dict[str, list[Any]]:
        return {n: values for n, (axis, values) in self.auxiliary.items() if axis == dimension}

    def find_split(self, name: str) -> Split | None:
        """Return the split that has made the scenario column or option `name` a dimension."""
        if self.split is None or name in self.split.parent.get_auxiliary(self.split.dimension):
            return self.split
        return self.split.parent.find_split(name)

    def get_metric(self, name: Any) -> MetricInfo | None:
        """Look up a metric, an element such as "drift[0][1]", or an indicator "text=value"."""
        if name in self.metrics or not isinstance(name, str):
            return self.metrics.get(name)
        output, selector = split_metric_name(name)
        if not selector or not (spec := self.arrays.get(output)):
            return None
        if spec.is_text or selector.startswith("="):
            is_valid = spec.is_text and selector.startswith("=")
        else:
            index = parse_element(selector)
            is_valid = len(index) == len(spec.shape) and bool(np.less(index, spec.shape).all())
        return MetricInfo(spec.description, spec.is_text, None) if is_valid else None

    def find_indices(self, name: str, condition: Any) -> tuple[str, list[int]]:
        """Return the dimension of the coordinate `name`, and the indices that match."""
        if name in self.auxiliary:
            dimension, values = self.auxiliary[name]
            return dimension, find_matches(name, values, condition)
        if name not in self.coords:
            raise make_unknown_name_error("a dimension", name, [*self.coords, *self.auxiliary])
        return name, find_indices(name, self.coords[name], condition)

    def select_indices(self, dimension: str, indices: Sequence[int]) -> CubeView:
        coords = self.coords | {dimension: [self.coords[dimension][i] for i in indices]}
        selected = {dimension: tuple(self.source_indices[dimension][i] for i in indices)}
        return replace(
            self,
            coords=coords,
            source_indices={**self.source_indices, **selected},
            unselected_view=self.unselected_view or self,
            auxiliary={
                name: (axis, [values[i] for i in indices] if axis == dimension else values)
                for name, (axis, values) in self.auxiliary.items()
            },
        )

    def repeat_source_index(self, dimension: str, source_index: int) -> CubeView:
        """Return a view of the same shape that reads one value of `dimension` at every index."""
        if self.split:
            parent = self.split.parent.repeat_source_index(dimension, source_index)
            return replace(self, split=replace(self.split, parent=parent))
        repeated = {dimension: (source_index,) * self.sizes[dimension]}
        return replace(self, source_indices={**self.source_indices, **repeated})

    def select_where(self, where: Where) -> CubeView:
        view = self
        for name, condition in parse_where(where).items():
            view = view.select_indices(*view.find_indices(name, condition))
        return view

    def iter_blocks(
        self, dimensions: Sequence[str] | None = None, variable_count: int = 1
    ) -> Iterator[BlockSelection]:
        """Tile `dimensions` so that `variable_count` arrays of a block fit in `BLOCK_ELEMENTS`."""
        max_cells = BLOCK_ELEMENTS // variable_count // len(self.coords[REPLICATION])
        slices = {}
        for name, size in reversed(self.sizes.items()):  # chunks also fill the last axes first
            step = min(max(max_cells, 1), size)
            max_cells //= step
            slices[name] = [slice(i, min(i + step, size)) for i in range(0, size, step)]
        names = self.dimensions if dimensions is None else dimensions
        for tile in product(*(slices[name] for name in names)):
            yield dict(zip(names, tile, strict=True))

    def find_default_metric(self) -> str:
        """Return the first metric that has a result in the selection, or else the first metric."""
        for name in self.metrics:
            for block in self.iter_blocks():
                is_done = self.read_block(STATUS, block) == Status.DONE.value
                if is_done.any() and not np.isnan(self.read_block(name, block)[is_done]).all():
                    return name
        return next(iter({**self.metrics, **self.arrays}))

    def get_block_shape(self, block: BlockSelection) -> tuple[int, ...]:
        return tuple(len(self.coords[name][block[name]]) for name in self.dimensions)

    def read_block(self, variable: str, block: BlockSelection) -> np.ndarray:
        """Read raw values, which are valid only where the status, read before them, is DONE."""
        key = {name: self.source_indices[name][block[name]] for name in self.dimensions}
        return self._read_key(variable, key)

    def read_indices(self, variable: str, indices: Mapping[str, Sequence[int]]) -> np.ndarray:
        """Like `read_block`, for any `indices` along each of `dimensions`."""
        key = {n: tuple(self.source_indices[n][i] for i in indices[n]) for n in self.dimensions}
        return self._read_key(variable, key)

    def _read_key(self, variable: str, key: Mapping[str, Sequence[int]]) -> np.ndarray:
        if self.split:
            return self.split.read_values(variable, key)
        source_key = (*key.values(), self.source_indices[REPLICATION])
        return self.read_source(variable, source_key)


def parse_element(selector: str) -> list[int]:
    return list(map(int, re.findall(r"\d+", selector)))
