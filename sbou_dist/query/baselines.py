"""Alignment of a view with its baseline: one value of a dimension, another cube, or a table."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sbou_dist.cube.definition import ESTIMATOR, REPLICATION, SCENARIO
from sbou_dist.cube.labels import format_coordinate, format_coordinate_list
from sbou_dist.errors import InputError
from sbou_dist.messages import format_option
from sbou_dist.query.reference_tables import ReferenceTable
from sbou_dist.query.selection import CoordinateLookup, Where, parse_where
from sbou_dist.query.splitting import match_scenarios
from sbou_dist.query.view import CubeView


@dataclass(frozen=True)
class Baseline:
    """The subtrahend of a comparison: a view with the same cells, or an exact value per cell."""

    source: CubeView | np.ndarray
    is_paired: bool = False
    """Whether to use only the replications that both sides have, and their covariance."""


def require_single_baseline(view: CubeView, dimension: str) -> None:
    if view.sizes[dimension] > 1:
        requirement = f"must select one value of {dimension}"
        values = format_coordinate_list(view.coords[dimension])
        raise InputError(f"{format_option('baseline')} {requirement}; got {values}")


@dataclass(frozen=True)
class BaselineValue:
    """One value of one dimension, with its index in the view's source."""

    dimension: str
    value: Any
    source_index: int


def parse_baseline(view: CubeView, baseline: Where) -> dict[str, Any]:
    """Parse `baseline` as a selection, in which an estimator's name may stand alone."""
    texts = [baseline] if isinstance(baseline, str) else baseline
    estimators = (view.unselected_view or view).coords.get(ESTIMATOR)
    text = texts[0] if isinstance(texts, Sequence) and len(texts) == 1 else None
    if estimators and text and (text in estimators or "=" not in text.partition("(")[0]):
        return {ESTIMATOR: text}
    return parse_where(baseline)


def resolve_baseline_value(
    view: CubeView, baseline: Where, alternatives: str = ""
) -> BaselineValue:
    """Resolve `baseline`, which may be outside the selection, by default the first estimator."""
    full_view, conditions = view.unselected_view or view, parse_baseline(view, baseline)
    if not conditions and ESTIMATOR in view.coords:
        candidates = view if view.sizes[ESTIMATOR] > 1 else full_view
        conditions = {ESTIMATOR: candidates.coords[ESTIMATOR][0]}
    if len(conditions) != 1:
        example = format_option("baseline", {"d": 50})
        raise InputError(
            f"a comparison requires one value of one dimension (such as {example}){alternatives}"
        )
    (name,) = conditions
    selection, condition = full_view.select_where(conditions), conditions[name]
    name = full_view.auxiliary[name][0] if name in full_view.auxiliary else name
    full_view.require_dimension(name)
    if isinstance(condition, str) and condition in selection.coords[name]:  # not its variants
        selection = selection.select_indices(name, [selection.coords[name].index(condition)])
    require_single_baseline(selection, name)
    return BaselineValue(name, selection.coords[name][0], selection.source_indices[name][0])


def align_with_value(view: CubeView, baseline: BaselineValue) -> tuple[CubeView, Baseline]:
    """Pair the other values of the baseline's dimension in `view` with `baseline`."""
    dimension, source_index = baseline.dimension, baseline.source_index
    indices = [i for i, index in enumerate(view.source_indices[dimension]) if index != source_index]
    if not indices:
        label = format_coordinate(baseline.value)
        raise InputError(f"there is no other value of {dimension} to compare with {label}")
    view = view.select_indices(dimension, indices)
    return view, Baseline(view.repeat_source_index(dimension, source_index), is_paired=True)


def _match_values(view: CubeView, name: str, values: list[Any], other_name: str) -> dict[int, int]:
    """Map each index of dimension `name` in `view` to the index of its match in `values`."""
    indices = map(CoordinateLookup(name, values).find_index, view.coords[name])
    matches = {i: index for i, index in enumerate(indices) if index is not None}
    if not matches:
        labels, other_labels = map(format_coordinate_list, (view.coords[name], values))
        raise InputError(
            f"no value of {name} is in both: {view.name} has {labels}, "
            f"and {other_name} has {other_labels}"
        )
    return matches


def _require_single_value(view: CubeView, name: str, other_name: str) -> None:
    if view.sizes[name] > 1:
        labels = format_coordinate_list(view.coords[name])
        raise InputError(
            f"{view.name} has several values of {name} ({labels}) and {other_name} has none: "
            f"select one with {format_option('where', f'{name}=VALUE')}"
        )


def align_with_cube(
    view: CubeView, other: CubeView, baseline_dimensions: Collection[str]
) -> tuple[CubeView, Baseline]:
    """Restrict both views to their common cells.

    Stores with the same seed share their random numbers, so they are paired. `other` must have one
    value of each of `baseline_dimensions`, which is compared with every value in `view`.
    """
    for name in other.dimensions:
        if name in baseline_dimensions:
            require_single_baseline(other, name)
        elif name not in view.dimensions:
            _require_single_value(other, name, view.name)
        elif name == SCENARIO and view.get_auxiliary(name) and other.get_auxiliary(name):
            rows = match_scenarios(view, other.get_auxiliary(name), other.fixed_values, other.name)
            pairs = sorted((i, j) for j, i in enumerate(rows) if i is not None)
            if not pairs or len(dict(pairs)) < len(pairs):
                problem = "several matches" if pairs else "no match"
                raise InputError(f"the scenarios of {view.name} have {problem} in {other.name}")
            view = view.select_indices(name, [i for i, _ in pairs])
            other = other.select_indices(name, [j for _, j in pairs])
        elif view.sizes[name] > 1 or other.sizes[name] > 1:
            matches = _match_values(view, name, other.coords[name], other.name)
            view = view.select_indices(name, list(matches))
            other = other.select_indices(name, list(matches.values()))
    seed = view.experiment.get("seed")
    is_paired = seed is not None and seed == other.experiment.get("seed")
    replications = view.coords[REPLICATION], other.coords[REPLICATION]
    if is_paired and replications[0] != replications[1]:
        _, indices, other_indices = np.intersect1d(*replications, return_indices=True)
        if not indices.size:
            raise InputError(f"{view.name} and {other.name} have no replication in common")
        view = view.select_indices(REPLICATION, indices.tolist())
        other = other.select_indices(REPLICATION, other_indices.tolist())
    return view, Baseline(_broadcast_view(other, view), is_paired)


def _broadcast_view(source: CubeView, target: CubeView) -> CubeView:
    """Give `source` the dimensions of `target`, repeating it along those where it is constant."""
    coords = target.coords | {REPLICATION: source.coords[REPLICATION]}
    varying = [name for name, values in source.coords.items() if len(values) > 1]

    def read_source(variable: str, key: tuple[Sequence[int], ...]) -> np.ndarray:
        ranges = dict(zip(coords, key, strict=True))
        indices = {name: ranges[name] if name in varying else [0] for name in source.dimensions}
        axes = [list(source.coords).index(name) for name in coords if name in varying]
        values = np.moveaxis(source.read_indices(variable, indices), axes, range(len(axes)))
        shape = [len(ranges[name]) if name in varying else 1 for name in coords]
        return np.broadcast_to(values.reshape(shape), list(map(len, key)))

    indices = {name: range(len(values)) for name, values in coords.items()}
    return replace(
        source,
        coords=coords,
        source_indices=indices,
        read_source=read_source,
        auxiliary=target.auxiliary,
    )


def align_with_table(view: CubeView, table: ReferenceTable) -> tuple[CubeView, dict[str, Baseline]]:
    """Restrict `view` to the cells of `table`, and return a baseline for each metric of `table`."""
    keys = {
        name: column for name, column in table.key_columns.items() if name not in view.auxiliary
    }
    if columns := {n: c for n, c in table.key_columns.items() if n in view.get_auxiliary(SCENARIO)}:
        rows = match_scenarios(view, columns, {}, table.name)
        keys[SCENARIO] = ["" if i is None else view.coords[SCENARIO][i] for i in rows]
    for name in view.dimensions:
        if name in keys:
            matches = _match_values(view, name, list(dict.fromkeys(keys[name])), table.name)
            view = view.select_indices(name, list(matches))
        else:
            _require_single_value(view, name, table.name)
    coords = {name: view.coords.get(name, [view.fixed_values.get(name)]) for name in keys}
    lookups = {name: CoordinateLookup(name, values) for name, values in coords.items()}
    arrays = {metric: np.full([*view.sizes.values()], np.nan) for metric in table.metric_columns}
    for metric, column in table.metric_columns.items():
        for row in np.flatnonzero(~np.isnan(column)).tolist():
            cell = {name: lookups[name].find_index(keys[name][row]) for name in keys}
            if None in cell.values():
                continue
            index = tuple(cell.get(name) or 0 for name in view.dimensions)
            if not np.isnan(arrays[metric][index]):
                label = " ".join(f"{name}={keys[name][row]}" for name in keys)
                raise InputError(f"{table.name} has more than one row for {label or 'the cell'}")
            arrays[metric][index] = column[row]
    if np.isnan(list(arrays.values())).all():
        raise InputError(f"{table.name} has no value for any selected cell of {view.name}")
    return view, {metric: Baseline(array) for metric, array in arrays.items()}
