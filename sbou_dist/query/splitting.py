"""Use of scenario columns and options as dimensions, and matching of scenarios by their values."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from sbou_dist.cube.definition import ESTIMATOR, SCENARIO
from sbou_dist.cube.variants import Variant
from sbou_dist.errors import InputError
from sbou_dist.messages import format_option
from sbou_dist.query.selection import is_unset, normalize_value, split_variant_label
from sbou_dist.query.view import CubeView, Split

_MAX_CELLS = 2_000_000


def _list_levels(values: Sequence[Any]) -> list[Any]:
    levels = list(dict.fromkeys(value for value in values if not is_unset(value)))
    return levels if any(isinstance(level, str) for level in levels) else sorted(levels)


def _remove_options(view: CubeView, names: Sequence[str]) -> list[str]:
    """Return the label of each entry of the estimator dimension without the options `names`."""
    options, labels, is_reduced = view.get_auxiliary(ESTIMATOR), [], []
    for index, label in enumerate(view.coords[ESTIMATOR]):
        values = {n: column[index] for n, column in options.items() if not is_unset(column[index])}
        retained = {name: value for name, value in values.items() if name not in names}
        is_reduced.append(len(retained) < len(values))
        labels.append(Variant(split_variant_label(label)[0], retained).label if values else label)
    reduced = {label for label, flag in zip(labels, is_reduced, strict=True) if flag}
    pairs = zip(labels, is_reduced, strict=True)
    return [f"{n} (default)" if n in reduced and not flag else n for n, flag in pairs]


def _split_dimension(view: CubeView, dimension: str, names: list[str], is_named: bool) -> CubeView:
    columns = [view.auxiliary[name][1] for name in names]
    levels = {name: _list_levels(column) for name, column in zip(names, columns, strict=True)}
    for name in (name for name in names if not levels[name]):
        raise InputError(f"no selected estimator has the option {name}")
    rows = list(zip(*columns, strict=True))
    labels = _remove_options(view, names) if dimension == ESTIMATOR else view.coords[dimension]
    has_remainder = dimension == ESTIMATOR or is_named or len(set(rows)) < len(rows)
    new_coords = levels | ({dimension: list(dict.fromkeys(labels))} if has_remainder else {})
    shape = list(map(len, new_coords.values()))
    if math.prod([*shape, *view.sizes.values()]) > _MAX_CELLS * view.sizes[dimension]:
        raise InputError(
            f"the values of {', '.join(new_coords)} have more than {_MAX_CELLS:,} combinations: "
            f"use fewer of them, or select some with {format_option('where')}"
        )
    lookups = [{value: i for i, value in enumerate(values)} for values in new_coords.values()]
    table = np.full(shape, -1)
    for index, (row, label) in enumerate(zip(rows, labels, strict=True)):
        # An estimator without an option has the same results for all its values.
        pairs = zip(lookups, (*row, label), strict=False)
        table[tuple(lookup.get(value, slice(None)) for lookup, value in pairs)] = index
    coords: dict[str, Any] = {}
    for name, values in view.coords.items():
        coords |= new_coords if name == dimension else {name: values}
    auxiliary = {n: item for n, item in view.auxiliary.items() if n not in names}
    for name, column in view.get_auxiliary(dimension).items():
        # A column stays available if one of the new dimensions determines it.
        auxiliary.pop(name, None)
        for axis, keys in reversed(list(zip(new_coords, [*columns, labels], strict=False))):
            mapping = dict(zip(keys, column, strict=True))
            pairs = zip([mapping[key] for key in keys], column, strict=True)
            if name not in names and all(a == b or (is_unset(a) and is_unset(b)) for a, b in pairs):
                auxiliary.setdefault(name, (axis, [mapping[key] for key in new_coords[axis]]))
    return replace(
        view,
        coords=coords,
        source_indices={name: range(len(values)) for name, values in coords.items()},
        auxiliary=auxiliary,
        unselected_view=view.unselected_view or view,
        split=Split(view, dimension, tuple(new_coords), table),
    )


def split_view(view: CubeView, names: Iterable[str] | None) -> CubeView:
    """Return `view` with each scenario column and option among `names` as a dimension.

    A combination of values that no entry has is an excluded cell.
    """
    names = list(dict.fromkeys(names or ()))
    for dimension in (SCENARIO, ESTIMATOR):
        if selected := [name for name in names if name in view.get_auxiliary(dimension)]:
            view = _split_dimension(view, dimension, selected, dimension in names)
    return view


def split_like(other: CubeView | np.ndarray, view: CubeView) -> Any:
    """Apply the splits of `view` to `other`, a view or an array of the original cells."""
    if (split := view.split) is None:
        return other
    other = split_like(other, split.parent)
    if isinstance(other, CubeView):
        return replace(view, split=replace(split, parent=other), stored_cube=other.stored_cube)
    padding = [(0, name == split.dimension) for name in split.parent.dimensions]
    padded = np.pad(other, np.array(padding, int), constant_values=np.nan)  # for the index -1
    return padded.take(split.table, split.parent.dimensions.index(split.dimension))


def match_scenarios(
    view: CubeView, columns: Mapping[str, Sequence[Any]], fixed: Mapping[str, Any], other_name: str
) -> list[int | None]:
    """Return for each row of `columns` the index of the scenario of `view` with equal values.

    `fixed` has values that all rows share. A parameter that only one side has is ignored.
    """
    own, row_count = view.get_auxiliary(SCENARIO), len(next(iter(columns.values())))
    own_columns = {n: [v] * view.sizes[SCENARIO] for n, v in view.fixed_values.items()} | own
    other_columns = {name: [value] * row_count for name, value in fixed.items()} | dict(columns)
    names = [n for n in {**own, **columns} if n in own_columns and n in other_columns]
    own_keys, other_keys = (
        list(zip(*(map(normalize_value, table[name]) for name in names), strict=True))
        for table in (own_columns, other_columns)
    )
    indices = {key: index for index, key in enumerate(own_keys)}
    if len(indices) < view.sizes[SCENARIO]:
        raise InputError(
            f"{other_name} lacks a parameter that distinguishes the scenarios of {view.name}: "
            f"select one of its values with {format_option('where')}"
        )
    return list(map(indices.get, other_keys))
