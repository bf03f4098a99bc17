"""Verification that the current code and its inputs reproduce a sample of a store's results.

This detects what no hash can: other data files, library versions and environment variables.
"""

import logging
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sbou_dist.cube.code_changes import (
    ChangeKind,
    CodeChange,
    format_recompute_option,
    make_mixing_error,
)
from sbou_dist.cube.components import LEGACY_SCHEME, SCORE_PREFIX, Component
from sbou_dist.cube.result_comparison import (
    Tolerance,
    choose_tolerance,
    describe_output,
    find_incomplete_results,
    find_volatile_metrics,
    list_recorded_volatile_metrics,
    read_results,
)
from sbou_dist.engine.execution.executors import Pool
from sbou_dist.engine.scheduling.recomputation import (
    Recomputed,
    Recomputer,
    ResultIndex,
    Sample,
    StoredCells,
)
from sbou_dist.engine.scheduling.reproducibility import check_repeatability
from sbou_dist.engine.scheduling.signals import SignalHandler
from sbou_dist.engine.scheduling.store_update import StoreUpdate
from sbou_dist.engine.scheduling.verification_sample import SampleSelector
from sbou_dist.errors import InputError

logger = logging.getLogger(__name__)

_COST_FRACTION = 0.02
# The minimum time budget and the maximum sample count, without and with a change of the code.
_ROUTINE_LIMITS, _CHANGE_LIMITS = (0.1, 200), (1.0, 2000)
_REPEATED_RESULTS = 4
_EXAMINED_CELLS, _RESULTS_PER_EXAMINED_CELL = 3, 20


@dataclass(frozen=True)
class Verification:
    """`update` with any new metrics, and the volatile metrics of each verified estimator."""

    update: StoreUpdate
    volatile_metrics: dict[str, set[str]]


class _Verifier:
    """Compares results by estimator, whose key is also that of its component."""

    def __init__(
        self,
        update: StoreUpdate,
        recomputer: Recomputer,
        selector: SampleSelector,
        run_record: Mapping[str, Any],
    ) -> None:
        self._update, self._recomputer, self._selector = update, recomputer, selector
        self._stored, self._runs = (
            update.cube.definition,
            [*update.cube.attributes["runs"], run_record],
        )
        self._changes = {change.key: change for change in update.unverified_changes}
        self._fresh: dict[str, dict[ResultIndex, Recomputed]] = defaultdict(dict)
        self.volatile: dict[str, set[str]] = {}
        self.new_metrics: dict[str, set[str]] = defaultdict(set)

    def _add_results(self, results: Mapping[ResultIndex, Recomputed]) -> None:
        for index, result in results.items():
            self._fresh[self._stored.get_estimator_key(index[0])][index] = result

    def recompute_sample(self, new_result_count: int) -> None:
        """Cover each component, and each cell of edited code. Then spend the remaining budget."""
        stored, selector, recomputer = self._stored, self._selector, self._recomputer
        changed, edited = np.zeros((2, stored.cell_count), dtype=bool)
        for key, change in self._changes.items():
            changed |= (mask := stored.get_cells_using_code(key))
            edited |= mask & (change.kind is not ChangeKind.STATE)
        keys = self._update.design.definition.code if new_result_count else self._changes
        samples = selector.cover_components(keys, selector.cover_cells(edited))
        self._add_results(results := recomputer.compute_samples(samples))
        if not results:
            return
        spent_seconds = recomputer.seconds
        changed_count = int(self._update.retained[changed].sum())
        for mask, result_count, (min_seconds, max_samples) in [
            (changed, changed_count, _CHANGE_LIMITS),
            (~changed, new_result_count, _ROUTINE_LIMITS),
        ]:
            proportional = (_COST_FRACTION * result_count / len(results) - 1) * spent_seconds
            budget = max(min_seconds, proportional)
            if result_count and budget > spent_seconds / len(samples):
                extra = selector.draw_samples(mask, max_samples)
                self._add_results(recomputer.compute_samples(extra, budget))

    def _get_component(self, key: str) -> Component:
        return self._update.definition.get_combined_component(key)

    def _find_differences(self, key: str, tolerance: Tolerance) -> dict[ResultIndex, str]:
        """Describe each recomputed result of the estimator `key` that differs from the store."""
        fresh, cube, component = self._fresh[key], self._update.cube, self._get_component(key)
        differences = {
            i: f"is done, but now fails with {r}" for i, r in fresh.items() if isinstance(r, str)
        }
        results = {i: r for i, r in sorted(fresh.items()) if not isinstance(r, str)}
        if not results:
            return differences
        indices, (cells, replications) = list(results), np.array(list(results)).T
        groups = np.split(np.arange(len(cells)), np.flatnonzero(np.diff(cells)) + 1)
        is_incomplete = find_incomplete_results(cube, cells, replications)
        is_incomplete |= self._update.outdated_cells[cells]
        computed_names = set().union(*results.values())
        self.new_metrics[key] |= computed_names.difference(self._stored.outputs)
        for name in self._stored.outputs:
            if name not in computed_names and self._may_be_unrequested(name):
                continue
            actual = np.array([result.get(name, np.nan) for result in results.values()])
            expected = read_results(cube, name, cells, replications)
            is_added = np.isnan(expected) & ~np.isnan(actual)
            is_compared = ~(np.isnan(expected) & is_incomplete)
            for cell in np.unique(cells[is_added & is_compared]).tolist():
                if name in self.new_metrics[key] or not self._has_stored_value(name, cell):
                    self.new_metrics[key].add(name)
                    is_compared &= ~is_added | (cells != cell)
            if (
                name in self.volatile[key]
                or component.is_timing_metric(name)
                or np.array_equal(expected, actual, equal_nan=True)
            ):
                continue
            mask = np.concatenate(
                [tolerance.find_mismatches(expected[g], actual[g]) for g in groups]
            )
            for i in np.flatnonzero(mask & is_compared).tolist():
                label = describe_output(self._stored, name)
                text = f"has {label} = {expected[i]:.10g} in the store, but {actual[i]:.10g} now"
                differences.setdefault(indices[i], text)
        return differences

    def _may_be_unrequested(self, name: str) -> bool:
        """Return whether the output `name` may be of an array or score that this run omits."""
        requested, spec = self._update.design.definition, self._stored.arrays.get(name)
        if spec and not spec.is_text and name not in (*requested.array_names, *requested.arrays):
            return True
        return any(
            k.startswith(SCORE_PREFIX) and k not in requested.code for k in self._stored.code
        )

    def _list_changes(self, key: str) -> list[CodeChange]:
        """Return the changes of the code that runs with the estimator `key`."""
        keys = (key, *self._update.definition.list_supporting_keys(key))
        return [self._changes[other] for other in keys if other in self._changes]

    def _has_stored_value(self, name: str, cell: int) -> bool:
        replications = np.flatnonzero(self._update.retained[cell])
        values = read_results(
            self._update.cube, name, np.full_like(replications, cell), replications
        )
        return not np.isnan(values).all()

    def _repeat_results(self, key: str, indices: Iterable[ResultIndex]) -> None:
        """Compute results once more, to reveal transient failures and metrics such as timings."""
        repeats = self._recomputer.compute_samples([Sample((cell,), r) for cell, r in indices])
        for index, second in repeats.items():
            first = self._fresh[key][index]
            if isinstance(first, str):
                self._fresh[key][index] = second
            elif not isinstance(second, str):
                check_repeatability(
                    self._update.definition,
                    key,
                    self._stored.describe_cell(index[0]),
                    index[1],
                    first,
                    second,
                )
                self.volatile[key] |= find_volatile_metrics(self._get_component(key), first, second)

    def check_estimators(self) -> None:
        """Raise InputError if any estimator's results differ by more than rounding explains."""
        refusals = {}
        for key in list(self._fresh):
            if reason := self._check_estimator(key):
                refusals[key] = reason
        if refusals:
            raise self._make_refusal(refusals)

    def _check_estimator(self, key: str) -> str | None:
        is_edited = any(change.is_certain for change in self._list_changes(key))
        tolerance = choose_tolerance(
            self._get_component(key), self._stored.is_user_study, self._runs, is_edited
        )
        self.volatile[key] = list_recorded_volatile_metrics(self._runs, key)
        differences = self._find_differences(key, tolerance)
        if differences and self._get_component(key).is_user_code:
            self._repeat_results(key, list(differences)[:_REPEATED_RESULTS])
            differences = self._find_differences(key, tolerance)
        compared = list(self._fresh[key])
        if differences and tolerance.outlier_fraction:
            compared = self._examine_cells(key, differences, tolerance)
            differences = self._find_differences(key, tolerance)
        if not (differing := [index for index in compared if index in differences]):
            return None
        cell, replication = differing[0]
        reason = (
            f"replication {replication} of {self._stored.describe_cell(cell)} "
            f"{differences[differing[0]]} "
            f"({len(differing):,} of {len(compared):,} recomputed results differ)"
        )
        if len(differing) > tolerance.count_allowed_outliers(len(compared)):
            return reason
        logger.warning("Attributed to rounding on another processor: %s", reason)
        return None

    def _examine_cells(
        self, key: str, differences: Iterable[ResultIndex], tolerance: Tolerance
    ) -> list[ResultIndex]:
        """Recompute more results of the cells that differ, and return those of the worst cell."""
        cells, counts = np.unique([cell for cell, _ in differences], return_counts=True)
        mask, worst, max_count = self._stored.get_cells_using_code(key), [], -1
        for cell in cells[np.argsort(-counts, kind="stable")][:_EXAMINED_CELLS].tolist():
            samples = self._selector.draw_results(cell, mask, _RESULTS_PER_EXAMINED_CELL)
            indices = [(sample.cells[0], sample.replication) for sample in samples]
            missing = [
                s for s, i in zip(samples, indices, strict=True) if i not in self._fresh[key]
            ]
            self._add_results(self._recomputer.compute_samples(missing))
            count = len(self._find_differences(key, tolerance).keys() & indices)
            if count > max_count:
                worst, max_count = indices, count
            if count > tolerance.count_allowed_outliers(len(indices)):
                break
        return worst

    def _make_refusal(self, refusals: Mapping[str, str]) -> InputError:
        causes = dict.fromkeys(c.description for key in refusals for c in self._list_changes(key))
        remedy = "The code, a file that it reads, a library or the environment has changed."
        if any(self._stored.code.get(key, Component()).scheme == LEGACY_SCHEME for key in refusals):
            remedy += (
                f" Or the code draws from a global generator, which release {LEGACY_SCHEME} did "
                "not seed, so that workers may have repeated each other's draws."
            )
        option = format_recompute_option(self._stored, refusals)
        remedy += (
            f" To discard the stored results and compute them again, pass {option}. "
            "Or undo the change, or use another store."
        )
        names = (self._update.cube.location.name, "this experiment")
        return make_mixing_error(names, [*refusals.values(), *causes], remedy)

    def find_outdated_cells(self) -> np.ndarray:
        """Return the cells with a new metric in the sample, or a new result key in the source."""
        mask, code = self._update.outdated_cells.copy(), self._update.definition.code
        for key, names in self.new_metrics.items():
            mask |= self._stored.get_cells_using_code(key) & bool(names)
        for key, change in self._changes.items():
            if change.kind is ChangeKind.SOURCE and self._stored.is_user_study:
                peers = (k for k in self._fresh if code[k].source == code[key].source)
                results = (r for k in peers for r in self._fresh[k].values())
                existing_keys = set(self._stored.code[key].outputs).union(
                    *(r for r in results if not isinstance(r, str))
                )
                mask |= self._stored.get_cells_using_code(key) & bool(
                    set(code[key].outputs) - existing_keys
                )
        return mask


def needs_verification(update: StoreUpdate, new_result_count: int) -> bool:
    return bool(update.unverified_changes or (new_result_count and update.retained.any()))


def verify_store(
    update: StoreUpdate,
    new_result_count: int,
    run_record: Mapping[str, Any],
    pool: Pool,
    signals: SignalHandler,
    deadline: float,
) -> Verification:
    """Raise InputError, naming a result, unless `pool` reproduces a sample. Nothing is written."""
    cells = StoredCells(update.design, update.cube.definition)
    recomputer = Recomputer(cells, pool, signals, deadline)
    verifier = _Verifier(update, recomputer, SampleSelector(update, cells), run_record)
    verifier.recompute_sample(new_result_count)
    verifier.check_estimators()
    names = set().union(*verifier.new_metrics.values()).difference(update.definition.array_names)
    definition = update.definition.add_metrics(sorted(names))
    update = replace(update, definition=definition, outdated_cells=verifier.find_outdated_cells())
    return Verification(update, verifier.volatile)
