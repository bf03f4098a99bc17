"""Resolution of the values in an experiment's tables, by the parameters of its study."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from sbou_dist.cube.definition import ESTIMATOR, SCENARIO, Definition
from sbou_dist.cube.parameter_values import (
    canonicalize_value,
    encode_coordinate,
    make_value_key,
    serialize_canonical_value,
)
from sbou_dist.engine.experiment import Experiment
from sbou_dist.engine.study import Parameter
from sbou_dist.errors import InputError
from sbou_dist.messages import format_suggestion


class NumericValueError(ValueError):
    """A value is not the required number, vector or matrix, or has an unsupported type.

    For a list in [fixed], the error message then suggests [grid].
    """


def list_scenario_columns(experiment: Experiment) -> list[str]:
    """Return the parameters that the scenarios set. A file of scenarios must have been read."""
    names = (name for row in experiment.scenarios or () for name in row)
    return [name for name in dict.fromkeys(names) if name != SCENARIO]


def _canonicalize_input(raw_value: Any) -> Any:
    """Canonicalize `raw_value`. An unsupported type raises NumericValueError; NaN, ValueError."""
    try:
        return canonicalize_value(raw_value)
    except ValueError as error:
        value = raw_value.tolist() if isinstance(raw_value, np.generic | np.ndarray) else raw_value
        if isinstance(value, list | tuple):
            return tuple(map(_canonicalize_input, value))  # raises for the first invalid entry
        raise (error if isinstance(value, float) else NumericValueError(error)) from None


def _parse_value(parameter: Parameter, raw_value: Any) -> Any:
    """Return the value that a study receives, or raise ValueError with the requirement."""
    value = _canonicalize_input(raw_value)
    if not parameter.required:
        default = canonicalize_value(parameter.default)
        if make_value_key(value) == make_value_key(default):
            return default
    return canonicalize_value(parameter.parse(value))


class Resolver:
    """Resolves an experiment's values. With `name_tables`, messages say "fixed.d", not "d"."""

    def __init__(
        self, experiment: Experiment, parameters: Sequence[Parameter], name_tables: bool = True
    ) -> None:
        self.experiment = experiment
        self.parameters = {parameter.name: parameter for parameter in parameters}
        self.name_tables = name_tables
        self.columns = list_scenario_columns(experiment)
        self.used_matrices: dict[str, Any] = {}

    def format_key(self, table: str, name: str) -> str:
        return f"{table}.{name}" if self.name_tables else name

    def check_names(self, study_name: str) -> None:
        grid, fixed = self.experiment.grid, self.experiment.fixed
        for table, names in (("grid", grid), ("fixed", fixed), ("scenarios", self.columns)):
            for name in names:
                key = self.format_key(table, name)
                if name in Experiment.model_fields and name not in self.parameters:
                    raise InputError(f"{key}: move {name} above the first [table]")
                if name == ESTIMATOR:
                    raise InputError(f"{key}: list them in `estimators`, above the tables")
                if name not in self.parameters:
                    remedy = format_suggestion(name, self.parameters)
                    raise InputError(f"{key} is not a parameter of {study_name}: {remedy}")
        for name, parameter in self.parameters.items():
            if name in grid and name in fixed:
                raise InputError(f"{name} is in both [grid] and [fixed]: keep one of them")
            if name in self.columns and (name in grid or name in fixed):
                table = "[grid]" if name in grid else "[fixed]"
                raise InputError(f"{name} is in both the scenarios and {table}: keep one of them")
            if parameter.required and name not in (*grid, *fixed, *self.columns):
                description = f" ({parameter.description})" if parameter.description else ""
                raise InputError(f"{name}{description} is missing: add it to [grid] or [fixed]")

    def resolve_value(
        self, table: str, name: str, raw_value: Any, parameter: Parameter | None = None
    ) -> Any:
        matrices = self.experiment.matrices
        is_matrix = isinstance(raw_value, str) and raw_value in matrices
        try:
            value = _parse_value(
                parameter or self.parameters[name], matrices[raw_value] if is_matrix else raw_value
            )
        except ValueError as error:
            message = f"{self.format_key(table, name)} = {raw_value!r:.60} {error}"
            is_fixed_list = table == "fixed" and isinstance(raw_value, list)
            if is_fixed_list and isinstance(error, NumericValueError):
                message += ". To run several values, move it to [grid]"
            elif isinstance(raw_value, str) and not is_matrix and matrices:
                message += f". [matrices] has {', '.join(matrices)}"
            raise InputError(message) from None
        if is_matrix:
            self.used_matrices[raw_value] = value
        return value

    def get_fixed_input(self, name: str) -> Any:
        return self.experiment.fixed.get(name, self.parameters[name].default)

    def resolve_fixed(self, axes: Collection[str]) -> dict[str, Any]:
        """Return the value of each parameter that is not in `axes` or the scenarios."""
        names = [name for name in self.parameters if name not in (*axes, *self.columns)]
        return {
            name: self.resolve_value("fixed", name, self.get_fixed_input(name)) for name in names
        }

    def resolve_entry(self, table: str, name: str, raw_value: Any) -> Any:
        """Return an axis entry: the name of a matrix, or else the resolved value."""
        value = self.resolve_value(table, name, raw_value)
        is_matrix = isinstance(raw_value, str) and raw_value in self.used_matrices
        return raw_value if is_matrix else value

    def resolve_axis(self, name: str) -> list[Any]:
        if name not in self.experiment.grid:
            return [self.resolve_entry("fixed", name, self.get_fixed_input(name))]
        entries = [self.resolve_entry("grid", name, value) for value in self.experiment.grid[name]]
        distinct = list({serialize_canonical_value(entry): entry for entry in entries}.values())
        if len(set(map(encode_coordinate, distinct))) < len(distinct):
            raise InputError(f"grid.{name} has one value both with and without quotes: remove one")
        return distinct

    def _resolve_scenario(self, index: int, row: Mapping[str, Any]) -> list[Any]:
        table, entries = f"scenarios[{index}]", []
        for name in self.columns:
            if name not in row and self.parameters[name].required:
                raise InputError(f"{table} has no value of {name}, which has no default: add one")
            raw_value = row.get(name, self.parameters[name].default)
            entries.append(self.resolve_entry(table, name, raw_value))
        return entries

    def resolve_scenarios(self) -> tuple[list[Any], dict[str, list[Any]]]:
        """Return the label of each distinct scenario, by default its index, and the columns."""
        if not self.columns:
            raise InputError("the scenarios set no parameter: add a column for each")
        labels: dict[str, Any] = {}
        rows: dict[Any, tuple[Any, list[Any]]] = {}
        for index, row in enumerate(self.experiment.scenarios):
            label, entries = row.get(SCENARIO, index), self._resolve_scenario(index, row)
            label = label.item() if isinstance(label, np.generic) else label
            label, key = (
                label if type(label) is int else str(label),
                tuple(map(make_value_key, entries)),
            )
            if key in rows and SCENARIO not in row:
                continue
            if key in rows:
                raise InputError(f"the scenarios {rows[key][0]} and {label} are equal: remove one")
            if str(label) in labels:
                raise InputError(f"two scenarios are named {label}: rename one")
            labels[str(label)], rows[key] = label, (label, entries)
        columns = zip(*(entries for _, entries in rows.values()), strict=True)
        return list(labels.values()), dict(zip(self.columns, map(list, columns), strict=True))

    def _resolve_rule_entries(
        self, name: str, entries: list[Any], definition: Definition
    ) -> list[Any]:
        """Resolve the `entries` of `name` in an `exclude` rule, each of which must match a cell."""
        variants = definition.list_variants()
        if options := [v.options[name] for v in variants if name in v.options]:
            axis, entries = options, list(map(_canonicalize_input, entries))
        elif name not in (*definition.axes, *definition.fixed, *definition.scenarios):
            remedy = format_suggestion(name, [*definition.axes, *definition.scenarios])
            raise InputError(f"exclude.{name} is not an axis: {remedy}")
        else:
            axis = definition.get_axis(name, definition)
            if name == ESTIMATOR:
                axis = [*(variant.estimator for variant in variants), *axis]
            elif name in self.parameters:
                entries = [self.resolve_entry("exclude", name, value) for value in entries]
        axis_keys = set(map(make_value_key, axis))
        for entry in entries:
            if make_value_key(entry) not in axis_keys:
                label = encode_coordinate(entry)
                remedy = format_suggestion(label, dict.fromkeys(map(encode_coordinate, axis)))
                raise InputError(f"exclude.{name} = {label} matches no cell: {remedy}")
        return list(entries)

    def resolve_rules(
        self, rule: Mapping[str, list[Any]], definition: Definition
    ) -> list[dict[str, Any]]:
        """Resolve one `exclude` rule into rules that name only parameters and the estimator."""
        resolved = {n: self._resolve_rule_entries(n, v, definition) for n, v in rule.items()}
        variants = list(definition.variants.values())
        if option_names := [n for n in rule if any(n in variant.options for variant in variants)]:
            for name in option_names:
                keys = set(map(make_value_key, resolved.pop(name)))
                variants = [
                    v
                    for v in variants
                    if name in v.options and make_value_key(v.options[name]) in keys
                ]
            listed = resolved.get(ESTIMATOR)
            resolved[ESTIMATOR] = [
                v.label for v in variants if not listed or {v.label, v.estimator} & set(listed)
            ]
            if not resolved[ESTIMATOR]:
                raise InputError(f"no estimator has the options of the exclude rule {dict(rule)}")
        if not definition.scenarios or SCENARIO not in resolved:
            return [resolved]
        # A store may give a scenario another number, so a rule names its values.
        indices = map(definition.axes[SCENARIO].index, resolved.pop(SCENARIO))
        rows = [{name: column[i] for name, column in definition.scenarios.items()} for i in indices]
        return [
            resolved | {name: [entry] for name, entry in row.items()}
            for row in rows
            if all(entry in resolved.get(name, [entry]) for name, entry in row.items())
        ]
