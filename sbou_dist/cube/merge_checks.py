"""Checks that the stores of a merge hold results of the same code and inputs."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from sbou_dist.cube.code_changes import (
    ChangeKind,
    CodeChange,
    compare_components,
    format_recompute_option,
    make_mixing_error,
)
from sbou_dist.cube.components import SCORE_PREFIX, Component
from sbou_dist.cube.definition import Definition
from sbou_dist.cube.result_comparison import (
    choose_tolerance,
    describe_output,
    find_incomplete_results,
    list_recorded_volatile_metrics,
    read_results,
)
from sbou_dist.cube.schema import STATUS, Status
from sbou_dist.cube.store import StoredCube
from sbou_dist.messages import format_command, format_option


@dataclass(frozen=True, eq=False)
class MergeInput:
    """A store, and the index in `merged` of each of its cells."""

    cube: StoredCube
    merged: Definition

    @cached_property
    def rows(self) -> np.ndarray:
        return self.cube.definition.map_cell_indices(self.merged)

    @cached_property
    def done(self) -> np.ndarray:
        """The mask of done results, as the store's cells × replications."""
        status = self.cube.read_valid_chunks(STATUS, self.cube.find_all_corrupt_chunks())
        return status.reshape(len(self.rows), -1) == Status.DONE

    def get_component(self, key: str) -> Component:
        return self.cube.definition.code.get(key, Component())

    def find_done_cells(self, key: str) -> np.ndarray:
        """Return the mask of the store's cells that have a result of the component `key`."""
        return self.merged.get_cells_using_code(key)[self.rows] & self.done.any(axis=1)

    def map_cells(self, cells: np.ndarray) -> np.ndarray:
        """Convert cell indices of `merged` to those of the store."""
        order = np.argsort(self.rows)
        return order[np.searchsorted(self.rows, cells, sorter=order)]

    def read_metric(self, name: str, cells: np.ndarray, replications: np.ndarray) -> np.ndarray:
        if name not in self.cube.definition.outputs:
            return np.full(len(cells), np.nan)
        return read_results(self.cube, name, self.map_cells(cells), replications)


def _find_shared_results(
    inputs: Sequence[MergeInput],
) -> Iterator[tuple[MergeInput, MergeInput, np.ndarray, np.ndarray]]:
    """Yield two stores with the cells and replications that both have, first holder first."""
    merged = inputs[0].merged
    holders = np.zeros((merged.cell_count, merged.replications), np.min_scalar_type(len(inputs)))
    for number, store in enumerate(inputs, start=1):
        cells, replications = np.nonzero(store.done)
        cells = store.rows[cells]
        previous = holders[cells, replications]
        for holder in np.unique(previous[previous > 0]).tolist():
            mask = previous == holder
            yield inputs[holder - 1], store, cells[mask], replications[mask]
        holders[cells, replications] = np.where(previous, previous, number)


def _compare_results(
    pair: tuple[MergeInput, MergeInput], key: str, cells: np.ndarray, replications: np.ndarray
) -> list[MergeInput]:
    """Raise InputError if the results differ. Return the stores that lack a metric of the other."""
    merged, definitions = pair[0].merged, [store.cube.definition for store in pair]
    components = [definition.get_combined_component(key) for definition in definitions]
    is_same_request = definitions[0].optional_outputs == definitions[1].optional_outputs
    may_lack_outputs = components[0] != components[1] or not is_same_request
    runs = [run for store in pair for run in store.cube.attributes["runs"]]
    is_edited = components[0].source != components[1].source
    tolerance = choose_tolerance(components[0], merged.is_user_study, runs, is_edited)
    volatile = list_recorded_volatile_metrics(runs, key)
    is_stale = [find_incomplete_results(s.cube, s.map_cells(cells), replications) for s in pair]
    groups = np.split(np.arange(len(cells)), np.flatnonzero(np.diff(cells)) + 1)
    differs, examples, outdated = np.zeros(len(cells), dtype=bool), [], []
    for name in merged.outputs:
        if name in volatile or any(component.is_timing_metric(name) for component in components):
            continue
        first, second = (store.read_metric(name, cells, replications) for store in pair)
        if np.isnan(first).all() != np.isnan(second).all() and may_lack_outputs:
            outdated.append(pair[0] if np.isnan(first).all() else pair[1])
        elif not np.array_equal(first, second, equal_nan=True):
            mask = np.concatenate([tolerance.find_mismatches(first[g], second[g]) for g in groups])
            mask &= ~(is_stale[0] & np.isnan(first)) & ~(is_stale[1] & np.isnan(second))
            differs |= mask
            examples += [(name, i, first[i], second[i]) for i in np.flatnonzero(mask)[:1]]
    if differs.sum() > tolerance.count_allowed_outliers(len(cells)):
        names = (pair[0].cube.location.name, pair[1].cube.location.name)
        name, index, first_value, second_value = examples[0]
        reason = (
            f"{describe_output(merged, name)} in replication {replications[index]} of "
            f"{merged.describe_cell(cells[index])} "
            f"is {first_value:.10g} in {names[0]} and {second_value:.10g} in {names[1]} "
            f"({differs.sum():,} of {len(cells):,} shared results differ)"
        )
        remedy = (
            "Their code, input files or libraries differ. Leave out the outdated store, or "
            f"{format_command('run')} it with {format_recompute_option(merged, [key])} first."
        )
        raise make_mixing_error(names, [reason], remedy)
    return outdated


def _check_change(
    change: CodeChange, store: MergeInput, references: Sequence[MergeInput], is_accepted: bool
) -> None:
    """Require that results shared with `references` verify each cell of the changed code."""
    merged, names = store.merged, (store.cube.location.name, references[-1].cube.location.name)
    command, accept = format_command("run"), format_option("accept_code_change", True)
    recompute = format_recompute_option(merged, [change.key])
    remedy = f"Leave out the outdated store, or {command} it with {recompute} first."
    if change.kind is ChangeKind.NUMERICS:
        raise make_mixing_error(names, [change.description], remedy)
    if change.kind is ChangeKind.SOURCE and not is_accepted:
        remedy += f" If the change alters no result, pass {accept}, which verifies that."
        raise make_mixing_error(names, [change.description], remedy)
    covered = np.zeros((merged.cell_count, merged.replications), dtype=bool)
    for reference in references:
        covered[reference.rows, : reference.done.shape[1]] |= reference.done
    is_shared = (covered[store.rows, : store.done.shape[1]] & store.done).any(axis=1)
    if len(cells := store.rows[store.find_done_cells(change.key) & ~is_shared]):
        reason = f"they share no result of {merged.describe_cell(cells[0])} that could verify it"
        options = f" with {accept}" if change.kind is ChangeKind.SOURCE else ""
        remedy = (
            f"First {command} the current code into each store{options}. That verifies the "
            f"store's results and updates its hashes, or {recompute} replaces them."
        )
        raise make_mixing_error(names, [change.description, reason], remedy)


@dataclass(frozen=True)
class MergedCode:
    """The components of the merged store, and the changes that shared results have verified.

    `outdated_cells` has, for each input, the mask of merged cells in which it lacks a metric.
    """

    components: dict[str, Component]
    changes: list[CodeChange]
    outdated_cells: dict[MergeInput, np.ndarray]


def check_merge(inputs: Sequence[MergeInput], accept_code_change: bool) -> MergedCode:
    """Raise InputError unless all results of `inputs` belong together. Nothing is written."""
    merged, components, changes = inputs[0].merged, dict(inputs[0].merged.code), []
    outdated = {
        s: np.full(merged.cell_count, s.cube.definition.optional_outputs < merged.optional_outputs)
        for s in inputs
    }
    for first, second, cells, replications in _find_shared_results(inputs):
        for key in merged.list_estimator_keys():
            if (mask := merged.get_cells_using_code(key)[cells]).any():
                for store in _compare_results(
                    (first, second), key, cells[mask], replications[mask]
                ):
                    outdated[store] |= merged.get_cells_using_code(key)
    for key in merged.code:
        holders = [store for store in inputs if store.find_done_cells(key).any()]
        if key.startswith(SCORE_PREFIX):
            holders = [store for store in holders if key in store.cube.definition.code]
        if not holders:
            continue
        final = holders[-1].get_component(key)
        differences = {
            s: compare_components(merged, key, s.get_component(key), final) for s in holders
        }
        references = [s for s, c in differences.items() if c is None or c.kind is ChangeKind.STATE]
        outputs = tuple(dict.fromkeys(n for s in holders for n in s.get_component(key).outputs))
        if final.is_user_code:
            outputs = final.outputs
        for store, change in differences.items():
            if change and store not in references:
                _check_change(change, store, references, accept_code_change)
                changes.append(change)
            is_comparable = change is None or change.kind is not ChangeKind.SCHEME
            if is_comparable and set(outputs) - set(store.get_component(key).outputs):
                outdated[store] |= merged.get_cells_using_code(key)
        # With different data in the user's variables, the next run must verify the results.
        states = {store.get_component(key).state for store in holders}
        state = final.state if len(states) == 1 else ""
        components[key] = replace(final, outputs=outputs, state=state)
    return MergedCode(components, changes, outdated)
