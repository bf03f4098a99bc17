"""Compatibility checks and the union of two definitions."""

import itertools
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from sbou_dist.cube.code_changes import make_mixing_error
from sbou_dist.cube.definition import ESTIMATOR, SCENARIO, Definition, list_row_keys
from sbou_dist.cube.parameter_values import encode_coordinate, serialize_canonical_value
from sbou_dist.cube.schema import check_names
from sbou_dist.errors import InputError
from sbou_dist.messages import format_command, format_option


def _iterate_invariants(old: Definition, new: Definition) -> Iterator[tuple[str, Any, Any]]:
    """Yield the name, old value and new value of each setting that must be equal."""
    if old.study != new.study and not (old.is_user_study and new.is_user_study):
        yield "study", old.study, new.study
        return
    yield "seed", old.seed, new.seed
    yield "having estimators", ESTIMATOR in old.axes, ESTIMATOR in new.axes
    yield "having scenarios", bool(old.scenarios), bool(new.scenarios)
    if bool(old.scenarios) != bool(new.scenarios):
        return
    for name in sorted(old.matrices.keys() & new.matrices.keys()):
        yield f"matrices.{name}", old.matrices[name], new.matrices[name]
    for name in sorted(
        {*old.fixed, *old.axes, *old.scenarios} & {*new.fixed, *new.axes, *new.scenarios}
    ):
        yield f"whether {name} is shared", name in old.shared, name in new.shared
        yield f"the default of {name}", old.defaults.get(name), new.defaults.get(name)
    columns = {**old.scenarios, **new.scenarios}
    for name in columns.keys() & {*old.axes, *new.axes}:
        yield f"whether {name} is a scenario column", name in old.scenarios, name in new.scenarios
    for name in {**old.fixed, **new.fixed, **new.axes}:
        if name not in old.axes and name not in columns and name != ESTIMATOR:
            old_value = old.resolve_entry(old.get_axis(name, new)[0])
            new_values = [new.resolve_entry(entry) for entry in new.get_axis(name, old)]
            yield name, old_value, new_values[0] if len(new_values) == 1 else new_values


def _is_equal(first: Any, second: Any) -> bool:
    """Compare by serialization, so that 1 equals 1.0 but not True, and a list equals a tuple."""
    return serialize_canonical_value(first) == serialize_canonical_value(second)


def _format_value(value: Any) -> str:
    text = encode_coordinate(value)
    return text if len(text) <= 70 else f"{text[:67]}..."


def _check_compatibility(old: Definition, new: Definition, names: tuple[str, str]) -> None:
    conflicts = [item for item in _iterate_invariants(old, new) if not _is_equal(*item[1:])]
    if not conflicts:
        return
    remedy = "Undo the change, or use another store."
    settings = [setting for setting, _, _ in conflicts]
    if set(settings) <= {*old.fixed, *new.fixed, *new.axes}:
        command = f"{format_command('merge')} and {format_option('axes', settings)}"
        remedy += f" To hold both in one cube, copy {names[0]} into a new store with {command}"
    reasons = [
        f"{setting} is {_format_value(a)} in {names[0]} and {_format_value(b)} in {names[1]}"
        for setting, a, b in conflicts
    ]
    raise make_mixing_error(names, reasons, remedy)


def _merge_scenarios(
    old: Definition, new: Definition, names: tuple[str, str]
) -> tuple[list[Any], dict[str, list[Any]]]:
    """Return the labels and the columns of the scenarios of `old`, and then the others of `new`.

    A new scenario whose number is in use gets the next free number.
    """
    column_names = list({**old.scenarios, **new.scenarios})
    columns = [list(column) for column in old.list_columns(column_names, new)]
    new_columns, labels = new.list_columns(column_names, old), list(old.axes[SCENARIO])
    keys, used = set(list_row_keys(columns)), set(map(encode_coordinate, labels))
    free_numbers = itertools.count(max((n for n in labels if type(n) is int), default=-1) + 1)
    for row, key in enumerate(list_row_keys(new_columns)):
        if key in keys:
            continue
        label = new.axes[SCENARIO][row]
        if encode_coordinate(label) in used and type(label) is not int:
            reason = f"the scenario {label} has other values in {names[0]} than in {names[1]}"
            raise make_mixing_error(names, [reason], "Give the changed scenario a new name.")
        while encode_coordinate(label) in used:
            label = next(free_numbers)
        labels.append(label)
        used.add(encode_coordinate(label))
        for column, new_column in zip(columns, new_columns, strict=True):
            column.append(new_column[row])
    return labels, dict(zip(column_names, columns, strict=True))


def _merge_outputs(merged: Definition, old: Definition, new: Definition) -> Definition:
    """Return `merged` with the outputs of both. An array or text retains its type in `old`."""
    metrics = {**old.metrics, **new.metrics}
    metrics = {n: merged.describe_metric(n, a) for n, a in metrics.items() if n not in old.arrays}
    arrays = {n: s for n, s in new.arrays.items() if old.arrays.get(n, s).kind == s.kind}
    return replace(merged, metrics=metrics, arrays=old.arrays).add_arrays(arrays)


def merge_definitions(old: Definition, new: Definition, names: tuple[str, str]) -> Definition:
    """Return `old` extended by the cells of `new`, with the components of `new`.

    Raise InputError if their settings are incompatible. `names` identifies the two in the message.
    The caller must handle the changes that `find_code_changes` reports.
    """
    _check_compatibility(old, new, names)
    axes: dict[str, list[Any]] = {}
    scenarios: dict[str, list[Any]] = {}
    for name, entries in old.axes.items():
        if name == SCENARIO and old.scenarios:
            axes[name], scenarios = _merge_scenarios(old, new, names)
            continue
        existing = set(map(serialize_canonical_value, entries))
        extra = [e for e in new.get_axis(name, old) if serialize_canonical_value(e) not in existing]
        axes[name] = [*entries, *extra]
        if len(set(map(encode_coordinate, axes[name]))) < len(axes[name]):
            stores = " and ".join(names)
            raise InputError(f"{name} has a value that is a string in only one of {stores}")
    added = {name: new.resolve_entry(axis[0]) for name, axis in new.axes.items()} | dict(new.fixed)
    merged = replace(
        new,
        replications=max(old.replications, new.replications),
        axes=axes,
        fixed={n: v for n, v in {**added, **old.fixed}.items() if n not in {**axes, **scenarios}},
        defaults={**old.defaults, **new.defaults},
        matrices={**old.matrices, **new.matrices},
        descriptions={**old.descriptions, **new.descriptions},
        shared=tuple(dict.fromkeys(old.shared + new.shared)),
        code={**old.code, **new.code},
        scenarios=scenarios,
        variants={**new.variants, **old.variants},
        declarations={**old.declarations, **new.declarations},
    )
    merged = _merge_outputs(merged, old, new)
    merged.check_size()
    check_names(merged)
    # An old exclusion rule is retained unless it matches a cell that `new` requests.
    requested_cells = new.map_included_cells(merged)
    retained_rules = [
        rule
        for rule in old.exclude
        if not merged.match_rule(rule)[requested_cells].any()
        and not any(_is_equal(sorted(rule.items()), sorted(r.items())) for r in new.exclude)
    ]
    return replace(merged, exclude=(*retained_rules, *new.exclude))
