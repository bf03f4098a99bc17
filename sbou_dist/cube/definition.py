"""Resolved experiment definition: axes, fixed parameters, metrics and code hashes."""

import math
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from sbou_dist.cube.array_outputs import NUMBER, ArraySpec, align_dimensions, get_kind
from sbou_dist.cube.components import ESTIMATOR as ESTIMATOR
from sbou_dist.cube.components import (
    SCORE_PREFIX,
    SIMULATOR,
    STUDY,
    TIMING_METRIC,
    Component,
    combine_components,
    get_component_rule,
    make_component_key,
)
from sbou_dist.cube.parameter_values import (
    build_coordinate,
    encode_coordinate,
    make_value_key,
    serialize_canonical_value,
)
from sbou_dist.cube.variants import Variant, build_option_coordinates
from sbou_dist.errors import InputError

REPLICATION = "replication"
SCENARIO = "scenario"
MAX_CELLS = 200_000
MAX_REPLICATIONS = 20_000_000
MAX_RESULTS = 200_000_000
MAX_ARRAY_VALUES = 2_000_000_000

_TIMING_ATTRIBUTES = {"long_name": "CPU time of the estimator in seconds", "best": "min"}


@dataclass(frozen=True)
class Definition:
    """A resolved experiment, in JSON-serializable values.

    An axis entry is a parameter value or a key of `matrices`. Axes grow only by appending, so a
    cell's position along each axis is stable. Cell indices are row-major over `grid_shape`.

    Attributes
    ----------
    code : mapping
        The identity of the code of each component.
    metrics, arrays : mapping
        The attributes of each output that is a number, and the layout of each array and text.
    scenarios : mapping
        The columns of the scenario axis. They identify a scenario, and its entry only labels it.
    variants : mapping
        The entries of the estimator axis that have options.
    scores, array_names, timing, declarations
        The experiment's `scores`, `arrays`, `timing` and `metrics`.
    """

    study: str
    numerics_version: int
    seed: int
    replications: int
    axes: Mapping[str, list[Any]]
    fixed: Mapping[str, Any] = field(default_factory=dict)
    defaults: Mapping[str, Any] = field(default_factory=dict)
    matrices: Mapping[str, Any] = field(default_factory=dict)
    descriptions: Mapping[str, str] = field(default_factory=dict)
    shared: tuple[str, ...] = ()
    metrics: Mapping[str, dict[str, Any]] = field(default_factory=dict)
    code: Mapping[str, Component] = field(default_factory=dict)
    exclude: tuple[Mapping[str, list[Any]], ...] = ()
    target_mcse: Mapping[str, Any] | None = None
    scenarios: Mapping[str, list[Any]] = field(default_factory=dict)
    variants: Mapping[str, Variant] = field(default_factory=dict)
    scores: tuple[str, ...] = ()
    array_names: tuple[str, ...] = ()
    timing: bool = False
    declarations: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    arrays: Mapping[str, ArraySpec] = field(default_factory=dict)

    @property
    def grid_shape(self) -> tuple[int, ...]:
        return tuple(map(len, self.axes.values()))

    @property
    def shape(self) -> tuple[int, ...]:
        return (*self.grid_shape, self.replications)

    @property
    def cell_count(self) -> int:
        return math.prod(self.grid_shape)

    @property
    def is_user_study(self) -> bool:
        return STUDY in self.code

    @property
    def has_user_code(self) -> bool:
        return any(component.is_user_code for component in self.code.values())

    @property
    def outputs(self) -> list[str]:
        return [*self.metrics, *self.arrays]

    @property
    def optional_outputs(self) -> set[tuple[str, str]]:
        """What a result has only on request. A done result that lacks one of them is stale."""
        requests = {"scores": self.scores, "arrays": self.array_names, "timing": [""] * self.timing}
        return {(key, name) for key, names in requests.items() for name in names}

    @property
    def array_value_count(self) -> int:
        """The number of values that the arrays and texts of one result have, with padding."""
        return sum(math.prod(spec.shape) for spec in self.arrays.values())

    def check_size(self) -> None:
        shapes = (f"{n}: {' × '.join(map(str, s.shape)) or 1}" for n, s in self.arrays.items())
        array_quantity = f"values in arrays (for each result, {'; '.join(shapes)})"
        for quantity, size, limit in [
            ("cells", self.cell_count, MAX_CELLS),
            ("replications", self.replications, MAX_REPLICATIONS),
            ("results (cells × replications)", math.prod(self.shape), MAX_RESULTS),
            (array_quantity, math.prod(self.shape) * self.array_value_count, MAX_ARRAY_VALUES),
        ]:
            if size > limit:
                raise InputError(
                    f"{size:,} {quantity} are more than one store holds ({limit:,}); "
                    "make the experiment smaller or split it over several stores"
                )

    @cached_property
    def _axes_with_strides(self) -> list[tuple[str, list[Any], int]]:
        shape = self.grid_shape
        return [(*axis, math.prod(shape[i:])) for i, axis in enumerate(self.axes.items(), start=1)]

    def get_entries(self, cell: int) -> dict[str, Any]:
        """Return the axis entries of the cell with index `cell`."""
        axes = self._axes_with_strides
        return {name: entries[cell // stride % len(entries)] for name, entries, stride in axes}

    def get_scenario(self, cell: int) -> dict[str, Any]:
        """Return the entry of the cell with index `cell` in each column of `scenarios`."""
        if not self.scenarios:
            return {}
        entries, stride = next(axis for n, *axis in self._axes_with_strides if n == SCENARIO)
        row = cell // stride % len(entries)  # type: ignore[operator, arg-type]
        return {name: column[row] for name, column in self.scenarios.items()}

    def get_values(self, cell: int) -> dict[str, Any]:
        """Return the entries of the cell, with the columns of its scenario instead of its label."""
        entries = self.get_entries(cell)
        if self.scenarios:
            del entries[SCENARIO]
        return entries | self.get_scenario(cell)

    def describe_cell(self, cell: int) -> str:
        return format_cell(self.get_entries(cell) | self.get_scenario(cell))

    def get_variant(self, label: str) -> Variant:
        return self.variants.get(label) or Variant(label)

    def list_variants(self) -> list[Variant]:
        return list(map(self.get_variant, self.axes.get(ESTIMATOR, ())))

    def build_auxiliary_coordinates(self) -> dict[str, tuple[str, np.ndarray]]:
        """Return the dimension and the values of each scenario column and each option."""
        columns = {n: (SCENARIO, build_coordinate(column)) for n, column in self.scenarios.items()}
        options = build_option_coordinates(self.list_variants())
        return columns | {name: (ESTIMATOR, values) for name, values in options.items()}

    def build_index_grid(self) -> np.ndarray:
        """Return the cell indices as an array of shape `grid_shape`."""
        return np.arange(self.cell_count).reshape(self.grid_shape)

    def resolve_entry(self, entry: Any) -> Any:
        return self.matrices.get(entry, entry) if isinstance(entry, str) else entry

    def get_axis(self, name: str, other: Definition) -> list[Any]:
        """Return the entries of `name`: its axis or column, fixed value, or default in `other`."""
        if entries := self.axes.get(name) or self.scenarios.get(name):
            return entries
        value = self.fixed.get(name, other.defaults.get(name))
        for key, matrix in self.matrices.items():
            if serialize_canonical_value(matrix) == serialize_canonical_value(value):
                return [key]
        return [value]

    def list_columns(self, names: Iterable[str], other: Definition) -> list[list[Any]]:
        """Return each scenario's entry of each of `names`, as `get_axis` finds it."""
        count = len(self.axes[SCENARIO])
        return [self.scenarios.get(name) or self.get_axis(name, other) * count for name in names]

    def _list_keys(self, name: str, superset: Definition) -> Iterable[Hashable]:
        """Return what identifies each entry of `name` on that axis of `superset`."""
        if name == SCENARIO and superset.scenarios:
            return list_row_keys(self.list_columns(superset.scenarios, superset))
        return map(make_value_key, self.get_axis(name, superset))

    def map_cell_indices(self, superset: Definition) -> np.ndarray:
        """Return the index in `superset` of each cell."""
        cells = np.zeros(self.grid_shape, dtype=np.intp)
        for name, entries in superset.axes.items():
            indices = {key: i for i, key in enumerate(superset._list_keys(name, superset))}
            keys = self._list_keys(name, superset)
            cells = cells * len(entries) + self._align_with_axis(name, [indices[k] for k in keys])
        return cells.ravel()

    def map_included_cells(self, superset: Definition) -> np.ndarray:
        """Return the index in `superset` of each cell that is not excluded."""
        return self.map_cell_indices(superset)[~self.compute_excluded_mask()]

    def match_rule(self, rule: Mapping[str, list[Any]]) -> np.ndarray:
        """Return the mask of cells that have a listed entry for every parameter of `rule`.

        An estimator's name matches all its variants.
        """
        mask = np.ones(self.grid_shape, dtype=bool)
        for name, entries in rule.items():
            rule_keys, axis = set(map(make_value_key, entries)), self.get_axis(name, self)
            if name == ESTIMATOR:
                rule_keys |= {k for k, v in self.variants.items() if v.estimator in rule_keys}
            matches = [make_value_key(entry) in rule_keys for entry in axis]
            mask &= self._align_with_axis(SCENARIO if name in self.scenarios else name, matches)
        return mask.ravel()

    def _align_with_axis(self, name: str, values: list[Any]) -> np.ndarray:
        """Reshape `values` so that they broadcast over the grid and vary along `name`."""
        return np.reshape(values, [-1 if axis == name else 1 for axis in self.axes])

    def compute_excluded_mask(self) -> np.ndarray:
        empty_mask = np.zeros(self.cell_count, dtype=bool)
        return np.any([empty_mask, *map(self.match_rule, self.exclude)], axis=0)

    def get_cells_using_code(self, key: str) -> np.ndarray:
        """Return the mask of cells that run the component `key`. An option may select it too."""
        mask = self.match_rule(rule := get_component_rule(key))
        for name, (value,) in rule.items():
            for label, variant in self.variants.items():
                if name not in variant.options:
                    continue
                cells = self.match_rule({ESTIMATOR: [label]})
                estimator = self.code.get(make_component_key(ESTIMATOR, variant.estimator))
                if variant.options[name] == value:
                    mask |= cells
                elif not (estimator and estimator.is_user_code):  # whose option may be its own
                    mask &= ~cells
        return mask

    @cached_property
    def _estimator_keys(self) -> list[str]:
        keys = [make_component_key(ESTIMATOR, v.estimator) for v in self.list_variants()]
        return keys or [STUDY if self.is_user_study else SIMULATOR]

    def list_estimator_keys(self) -> list[str]:
        """Return the key of each estimator's component, or without estimators that of the study."""
        return list(dict.fromkeys(self._estimator_keys))

    def get_estimator_key(self, cell: int) -> str:
        return self._estimator_keys[cell % len(self._estimator_keys)]  # It is the last axis.

    def list_supporting_keys(self, key: str) -> list[str]:
        """Return the keys of the other user code that runs with the estimator `key`."""
        scores = {SCORE_PREFIX + label for label in self.scores}
        return [
            other
            for other, component in sorted(self.code.items())
            if component.is_user_code and other != key
            if ESTIMATOR not in get_component_rule(other)
            if other in scores or not other.startswith(SCORE_PREFIX)
        ]

    def get_combined_component(self, key: str) -> Component:
        """Return the estimator `key` together with the generator, scores and other user code."""
        others = [self.code[other] for other in self.list_supporting_keys(key)]
        return combine_components(self.code.get(key, Component()), others)

    def add_axes(self, names: Iterable[str], other: Definition) -> Definition:
        """Return a definition of the same cells in which the parameters `names` are axes."""
        axes = {name: self.get_axis(name, other) for name in (*self.axes, *names)}
        if ESTIMATOR in axes:
            axes[ESTIMATOR] = axes.pop(ESTIMATOR)
        fixed = {name: value for name, value in self.fixed.items() if name not in axes}
        return replace(self, axes=axes, fixed=fixed)

    def describe_metric(self, name: str, attributes: Mapping[str, Any]) -> dict[str, Any]:
        """Return the `attributes` of the metric `name`, overridden by its declaration."""
        keys = {"description": "long_name", "proportion": "share", "best": "best"}
        declared = {keys[k]: v for k, v in self.declarations.get(name, {}).items() if k in keys}
        merged = {"long_name": name, "share": 0, "best": "", **attributes, **declared}
        return merged | {"share": int(merged["share"])}

    def add_metrics(self, names: Iterable[str]) -> Definition:
        """Add the undeclared metrics of a user function. Return `self` if none is new."""
        new = {
            name: self.describe_metric(name, _TIMING_ATTRIBUTES if name == TIMING_METRIC else {})
            for name in names
            if name not in self.metrics and name not in self.arrays
        }
        if not new:
            return self
        # The first metric is the default of a table, which the timing should not be.
        metrics = sorted({**self.metrics, **new}.items(), key=lambda item: item[0] == TIMING_METRIC)
        return replace(self, metrics=dict(metrics))

    def add_arrays(self, specs: Mapping[str, ArraySpec]) -> Definition:
        """Add or extend arrays and texts. Each replaces an output of its name and another type."""
        arrays = dict(self.arrays)
        for name, spec in specs.items():
            if self.get_kind(name) == spec.kind:
                spec = replace(arrays[name].extend_shape(spec.shape), description=spec.description)
            arrays[name] = spec
        if arrays == self.arrays:
            return self
        metrics = {name: item for name, item in self.metrics.items() if name not in arrays}
        return replace(self, metrics=metrics, arrays=align_dimensions(arrays))

    def add_outputs(self, values: Mapping[str, np.ndarray]) -> Definition:
        """Add the outputs in the `values` of a result block. Return `self` if they fit already."""
        specs = {}
        for name, array in values.items():
            if get_kind(array) != NUMBER:
                default = self.arrays[name].description if name in self.arrays else name
                description = self.declarations.get(name, {}).get("description", default)
                specs[name] = ArraySpec.create(name, description, array.shape[2:])
        extended = self.add_arrays(specs) if specs else self
        return extended.add_metrics(values)

    def get_kind(self, name: str) -> str | None:
        """Describe the type of the output `name`, or return None if there is none."""
        if name in self.arrays:
            return self.arrays[name].kind
        return NUMBER if name in self.metrics else None

    def has_all_outputs(self, other: Definition) -> bool:
        has_arrays = self.add_arrays(other.arrays) is self
        return has_arrays and self.metrics.keys() >= other.metrics.keys()

    def has_same_cells(self, original: Definition) -> bool:
        """Return whether this extension of `original` includes no additional cell."""
        if self.grid_shape != original.grid_shape:
            return False
        return bool((self.compute_excluded_mask() >= original.compute_excluded_mask()).all())


def list_row_keys(columns: Iterable[list[Any]]) -> list[Hashable]:
    return list(zip(*(map(make_value_key, column) for column in columns), strict=True))


def format_cell(entries: Mapping[str, Any]) -> str:
    pairs = (f"{name}={encode_coordinate(entry)}" for name, entry in entries.items())
    return " ".join(pairs) or "the only cell"
