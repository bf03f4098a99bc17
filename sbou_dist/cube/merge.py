"""Merging of several stores into one."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from sbou_dist.cube import schema
from sbou_dist.cube.code_changes import find_code_changes
from sbou_dist.cube.compatibility import merge_definitions
from sbou_dist.cube.components import SIMULATOR
from sbou_dist.cube.definition import ESTIMATOR, Definition
from sbou_dist.cube.labels import make_unknown_name_error
from sbou_dist.cube.log import read_current_records, write_log_records
from sbou_dist.cube.merge_checks import MergedCode, MergeInput, check_merge
from sbou_dist.cube.provenance import create_run_record
from sbou_dist.cube.reconciliation import reconcile_status
from sbou_dist.cube.result_block import ResultBlock
from sbou_dist.cube.schema import STALE, Status
from sbou_dist.cube.store import StoredCube
from sbou_dist.cube.writer import CubeWriter, lock_store, open_writer
from sbou_dist.errors import InputError
from sbou_dist.messages import format_option
from sbou_dist.storage.base import Location

# Indexed by Status. A result replaces another only if its status has a higher priority.
_STATUS_PRIORITY = np.array([0, 3, 2, 0, 1], dtype=np.uint8)


def _align_axes(definitions: Sequence[Definition], axes: Sequence[str]) -> Sequence[Definition]:
    """Give every definition the union of their axes, and the parameters `axes`, as axes."""
    by_parameter = {name: d for d in definitions for name in (*d.fixed, *d.axes)}
    metrics = [metric for definition in definitions for metric in definition.outputs]
    names = list(dict.fromkeys(n for d in definitions for n in d.axes if n != ESTIMATOR))
    for name in axes:
        if name not in by_parameter:
            raise make_unknown_name_error("a parameter of these stores", name, by_parameter)
        if name not in (*names, ESTIMATOR):
            if conflict := schema.find_name_conflict(name, [*names, *metrics], axis=True):
                raise InputError(f"{format_option('axes', [name])}: the name {conflict}")
            names.append(name)
    for name in names:
        # A definition that cannot have the axis stays as it is, and `merge_definitions` refuses it.
        source = by_parameter[name]
        definitions = [
            d if name in d.scenarios else d.add_axes([name], source) for d in definitions
        ]
    return definitions


def _iterate_regions(source: StoredCube) -> Iterator[tuple[tuple[int, ...], tuple[slice, ...]]]:
    """Yield the index of each status chunk with its region, in parts if it has large arrays."""
    specs, shape = source.definition.arrays.values(), source.definition.shape
    layouts = [schema.choose_array_chunks(source.chunks, spec)[: len(shape)] for spec in specs]
    steps = min([source.chunks, *layouts], key=math.prod)
    for index in source.list_chunks(schema.STATUS):
        bounds = zip(schema.get_chunk_region(index, source.chunks), shape, steps, strict=True)
        parts = [
            [slice(i, i + step) for i in range(span.start, min(span.stop, size), step)]
            for span, size, step in bounds
        ]
        yield from ((index, region) for region in itertools.product(*parts))


def _copy_results(source: StoredCube, writer: CubeWriter, outdated_cells: np.ndarray) -> None:
    """Copy results. Those in `outdated_cells`, a mask of the target's cells, become stale."""
    definition, target = source.definition, writer.definition
    rows = definition.map_cell_indices(target)
    records = [replace(r, cells=rows[list(r.cells)].tolist()) for r in read_current_records(source)]
    if records:
        write_log_records(writer.cube.store, target, records)
    chunks = {name: set(source.list_chunks(name)) for name in (STALE, *definition.metrics)}
    specs = {name: spec for name, spec in definition.arrays.items() if source.list_chunks(name)}
    for index, region in _iterate_regions(source):
        cells = np.ravel(rows.reshape(definition.grid_shape)[region[:-1]])
        replications = np.arange(*region[-1].indices(definition.replications))
        shape, selection = (len(cells), len(replications)), np.ix_(cells, replications)
        status = source.status[region].reshape(shape)
        done = status == Status.DONE
        arrays = {n: source.read(n, region).reshape(shape) for n in chunks if index in chunks[n]}
        for name, spec in specs.items():
            array = source.read(name, region).reshape(*shape, *spec.shape)
            arrays[name] = array.astype(object) if spec.is_text else array
        stale = done & (arrays.pop(STALE, False) | outdated_cells[cells, None])
        copy_mask = _STATUS_PRIORITY[status] > _STATUS_PRIORITY[writer.status[selection]]
        if writer.stale is not None:
            copy_mask |= writer.stale[selection] & done & ~stale
        status = np.where(copy_mask, status, Status.PENDING.value)
        values = {name: schema.mask_incomplete(array, status) for name, array in arrays.items()}
        writer.add_block(ResultBlock(cells, replications, status, values))
        if (stale & copy_mask).any():
            writer.mark_stale(cells, replications, stale & copy_mask)
        if writer.is_full:
            writer.flush()
    writer.flush()


def _check_output_types(stores: Sequence[StoredCube]) -> None:
    holders: dict[str, StoredCube] = {}
    for store in stores:
        for name in filter(store.list_chunks, store.definition.outputs):
            first = holders.setdefault(name, store)
            if (kind := first.definition.get_kind(name)) != store.definition.get_kind(name):
                raise InputError(
                    f"the output {name} is {kind} in {first.location.name}, but "
                    f"{store.definition.get_kind(name)} in {store.location.name}"
                )


def _check_stores(
    stores: Sequence[StoredCube], axes: Sequence[str], has_target: bool, accept_code_change: bool
) -> tuple[Definition, MergedCode]:
    """Return the merged definition. With `has_target`, the first store is the one to extend."""
    merged, *definitions = _align_axes([store.definition for store in stores], axes)
    if has_target:
        merged = stores[0].definition  # An existing store cannot gain a dimension.
    for definition, store in zip(definitions, stores[1:], strict=True):
        merged = merge_definitions(
            merged, definition, (stores[0].location.name, store.location.name)
        )
    inputs = [store.definition for store in stores]
    merged = replace(
        merged,
        scores=tuple(dict.fromkeys(label for d in inputs for label in d.scores)),
        array_names=tuple(dict.fromkeys(name for d in inputs for name in d.array_names)),
        timing=any(d.timing for d in inputs),
    )
    _check_output_types(stores)
    code = check_merge([MergeInput(store, merged) for store in stores], accept_code_change)
    simulator = code.components.get(SIMULATOR)
    version = simulator.numerics_version if simulator else merged.numerics_version
    return replace(merged, code=code.components, numerics_version=version), code


def _mark_outdated(cube: StoredCube, merged: Definition, outdated_cells: np.ndarray) -> StoredCube:
    """Mark the results of the locked `cube` that lack a metric, before it gains that metric."""
    cells = np.flatnonzero(outdated_cells[cube.definition.map_cell_indices(merged)])
    if not len(cells):
        return cube
    writer = open_writer(cube, cube.definition, create_run_record(merged=0))
    replications = np.arange(cube.definition.replications)
    writer.mark_stale(cells, replications, writer.status[cells] == Status.DONE)
    writer.flush()
    return cube.reopen()


def merge_stores(
    target: Location, sources: Sequence[StoredCube], axes: Sequence[str], accept_code_change: bool
) -> None:
    """Add the results of `sources` to `target`, which may exist. The first of equal status wins."""
    for source in sources:
        source.raise_if_corrupt(source.find_all_corrupt_chunks())
        source.freeze_status()
    existing = [] if target.is_empty() else [StoredCube(target)]
    merged, code = _check_stores([*existing, *sources], axes, bool(existing), accept_code_change)
    with lock_store(target, merged) as cube:
        if cube.attributes["runs"] != [run for s in existing for run in s.attributes["runs"]]:
            existing = [cube]  # Another run has written to the target since it was checked.
            merged, code = _check_stores([cube, *sources], axes, True, accept_code_change)
        outdated = list(code.outdated_cells.values())
        if existing:
            cube = _mark_outdated(cube, merged, outdated.pop(0))
        record = create_run_record(merged=len(sources))
        if accepted := [change.description for change in code.changes if change.is_certain]:
            record["accepted_code_changes"] = list(dict.fromkeys(accepted))
        writer = open_writer(cube, merged, record)
        writer.add_runs([run for source in sources for run in source.attributes["runs"]])
        for source, outdated_cells in zip(sources, outdated, strict=True):
            _copy_results(source, writer, outdated_cells)
        definitions = (store.definition for store in (*existing, *sources))
        edited = {c.key for d in definitions for c in find_code_changes(d, merged) if c.is_certain}
        writer.update_status(reconcile_status(writer.status, merged, changed_code=edited))
        writer.flush()
