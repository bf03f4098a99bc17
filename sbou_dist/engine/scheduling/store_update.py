"""What a run would discard, retain and compute in an existing store, determined without writing."""

import logging
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sbou_dist.cube.code_changes import (
    ChangeKind,
    CodeChange,
    find_code_changes,
    find_new_output_cells,
    format_recompute_option,
    make_mixing_error,
)
from sbou_dist.cube.compatibility import merge_definitions
from sbou_dist.cube.components import Component
from sbou_dist.cube.definition import Definition
from sbou_dist.cube.provenance import create_run_record
from sbou_dist.cube.reconciliation import reconcile_status
from sbou_dist.cube.schema import STALE, STATUS, Status
from sbou_dist.cube.store import StoredCube
from sbou_dist.cube.writer import CubeWriter, discard_results, open_writer
from sbou_dist.engine.scheduling.design import Design
from sbou_dist.engine.scheduling.early_stopping import EarlyStoppingRule
from sbou_dist.engine.scheduling.options import PlanOptions, Selection
from sbou_dist.engine.scheduling.pending_results import PendingResults
from sbou_dist.errors import InputError
from sbou_dist.messages import format_count, format_option
from sbou_dist.query.cell_selection import match_conditions
from sbou_dist.query.selection import parse_where

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class StoreUpdate:
    """The effect of `design` on `cube`. Arrays have the cells and replications of `cube`.

    Attributes
    ----------
    definition : Definition
        The store's definition after the update.
    status, stale : ndarray
        As stored, with PENDING in corrupt chunks.
    discarded : ndarray of bool
        The done and failed results that `recompute` selects.
    outdated_cells : ndarray of bool
        The cells whose code has gained a metric.
    changes : list of CodeChange
        The components whose new identity the store adopts.
    """

    design: Design
    cube: StoredCube
    definition: Definition
    status: np.ndarray
    stale: np.ndarray
    discarded: np.ndarray
    outdated_cells: np.ndarray
    changes: list[CodeChange]
    has_corrupt_chunks: bool

    @property
    def retained(self) -> np.ndarray:
        """The mask of the done results that stay in the store."""
        return (self.status == Status.DONE) & ~self.discarded

    @property
    def unverified_changes(self) -> list[CodeChange]:
        """The changes of components that retain results, which verification must confirm."""
        if not self.changes:
            return []
        stored, has_results = self.cube.definition, self.retained.any(axis=1)
        return [c for c in self.changes if has_results[stored.get_cells_using_code(c.key)].any()]

    @property
    def edited_keys(self) -> list[str]:
        return [change.key for change in self.changes if change.is_certain]

    def _extend_array(self, array: np.ndarray, fill_value: float = 0) -> np.ndarray:
        stored, merged = self.cube.definition, self.definition
        table = np.full((merged.cell_count, merged.replications), fill_value, array.dtype)
        table[stored.map_cell_indices(merged), : stored.replications] = array.reshape(
            self.status.shape
        )
        return table

    def preview_pending(
        self, pending: PendingResults
    ) -> tuple[PendingResults, EarlyStoppingRule | None]:
        """Return `pending` for the updated store, and the rule that would stop simulations."""
        merged, requested = self.definition, self.design.definition
        status = self._extend_array(np.where(self.discarded, Status.PENDING.value, self.status))
        status = reconcile_status(status, merged, requested, self.edited_keys)
        stale = self._extend_array(self.stale | self.outdated_cells[:, None])
        pending = replace(pending, definition=merged, status=status, stale=stale)
        # Without the stored values of the target metric, no simulation is assumed to stop early.
        target, metrics = requested.target_mcse, self.cube.definition.metrics
        if target is None or target["metric"] not in metrics or self.has_corrupt_chunks:
            return pending, None
        rule = EarlyStoppingRule(pending, lambda n: self._extend_array(self.cube.read(n), np.nan))
        return pending, rule


def count_missing_results(
    update: StoreUpdate | None, design: Design, shard: tuple[int, int], retry_failed: bool = False
) -> tuple[PendingResults, np.ndarray, int]:
    """Return what a run starts from, each simulation's missing replications, and their results."""
    definition, rule = design.definition, None
    status = np.zeros((definition.cell_count, definition.replications), np.uint8)
    pending = PendingResults(design, definition, status, None, shard, retry_failed)
    if update is not None:
        pending, rule = update.preview_pending(pending)
    missing_counts, result_count = np.zeros(len(design.simulations)), 0
    for simulation in range(len(design.simulations)):
        if rule is None or rule.advance_checkpoint(simulation):
            missing, count = pending.find_missing(simulation, range(definition.replications))
            missing_counts[simulation] = len(missing)
            result_count += count
    return pending, missing_counts, result_count


def select_results(definition: Definition, selection: Selection | None) -> np.ndarray:
    """Return the mask (cells × replications) of the results that `selection` matches."""
    mask = np.full(definition.shape, selection is not None)
    if selection is not None and selection not in ("all", ["all"], ("all",)):
        try:
            if not (conditions := parse_where(selection)):
                raise InputError('the selection is empty; "all" selects every result')
            for axis_mask in match_conditions(definition, conditions):
                mask &= axis_mask
        except (InputError, TypeError) as error:
            raise InputError(f"{format_option('recompute')}: {error}") from None
    return mask.reshape(definition.cell_count, -1)


def _raise_if_code_differs(update: StoreUpdate, options: PlanOptions) -> None:
    kinds = {ChangeKind.NUMERICS, *(() if options.accept_code_change else [ChangeKind.SOURCE])}
    if not (changes := [c for c in update.unverified_changes if c.kind in kinds]):
        return
    option = format_recompute_option(update.cube.definition, [change.key for change in changes])
    remedy = f"To discard the results of the old code and compute them again, pass {option}."
    if options.recompute is not None:
        remedy = (
            f"{format_option('recompute')} would leave results of the old code, so nothing was "
            f"discarded. To select those results, pass {option}."
        )
    if all(change.kind is ChangeKind.SOURCE for change in changes):
        accept = format_option("accept_code_change", True)
        remedy += f" If the change alters none of them, add {accept}, which verifies that."
    names = (update.cube.location.name, "this experiment")
    reasons = [change.description for change in changes]
    raise make_mixing_error(names, reasons, f"{remedy} Or undo the change, or use another store.")


def inspect_store(design: Design, cube: StoredCube, options: PlanOptions) -> StoreUpdate:
    """Return the update of `cube` by `design`. Raise InputError if settings or hashes conflict."""
    stored, requested = cube.definition, design.definition
    merged = merge_definitions(stored, requested, (cube.location.name, "this experiment"))
    corrupt_chunks, shape = cube.find_all_corrupt_chunks(), (stored.cell_count, -1)
    status, stale = (
        cube.read_valid_chunks(n, corrupt_chunks).reshape(shape) for n in (STATUS, STALE)
    )
    discarded = select_results(stored, options.recompute)
    discarded &= (status == Status.DONE) | (status == Status.FAILED)
    changes, code = [], dict(merged.code)
    for change in find_code_changes(stored, requested):
        if (requested.get_cells_using_code(change.key) & ~requested.compute_excluded_mask()).any():
            changes.append(change)
        else:  # This run adds nothing to these cells, so they retain the identity of their code.
            code[change.key] = stored.code.get(change.key, Component())
    merged = replace(merged, code=code)
    outdated_cells = find_new_output_cells(stored, merged)
    arrays = (status, stale, discarded, outdated_cells)
    update = StoreUpdate(design, cube, merged, *arrays, changes, bool(corrupt_chunks))
    _raise_if_code_differs(update, options)
    return update


def _invalidate_results(update: StoreUpdate, cube: StoredCube) -> StoredCube:
    """Discard results and mark others stale, while the store still has the old hashes."""
    stale = update.retained & update.outdated_cells[:, None]
    if not stale.any() and not update.discarded.any():
        return cube
    record = create_run_record(discarded=int(update.discarded.sum()), outdated=int(stale.sum()))
    writer = open_writer(cube, cube.definition, record)
    if stale.any():
        cells = np.flatnonzero(update.outdated_cells)
        writer.mark_stale(cells, np.arange(stale.shape[1]), stale[cells])
        writer.flush()
    cube = cube.reopen()
    return discard_results(cube, update.discarded) if update.discarded.any() else cube


def _warn_of_unrequested_results(update: StoreUpdate) -> None:
    requested, merged = update.design.definition, update.definition
    rows = update.cube.definition.map_cell_indices(merged)
    is_requested = np.isin(rows, requested.map_included_cells(merged))
    count = update.discarded.sum() - update.discarded[is_requested, : requested.replications].sum()
    if count:
        text = format_count(int(count), "discarded result")
        logger.warning("Pending, because this experiment does not request them: %s", text)


def apply_update(update: StoreUpdate, cube: StoredCube, record: dict[str, Any]) -> CubeWriter:
    """Apply the verified `update` to the locked `cube`, and return its writer.

    The new hashes are committed last, so that no interruption leaves old results under them.
    """
    if accepted := [c.description for c in update.unverified_changes if c.is_certain]:
        record = {**record, "accepted_code_changes": accepted}
    definition, requested = update.definition, update.design.definition
    writer = open_writer(_invalidate_results(update, cube), definition, record)
    _warn_of_unrequested_results(update)
    writer.update_status(reconcile_status(writer.status, definition, requested, update.edited_keys))
    return writer
