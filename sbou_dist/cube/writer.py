"""The single writer of a store.

A store is valid after each write. A flush writes log records, and then a transaction with values
first and `status` last, so a result counts only once it is complete. Growth writes the metadata and
coordinates of the arrays, then the root, and only then any result.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
from zarr.abc.store import Store

from sbou_dist.cube import schema
from sbou_dist.cube.array_outputs import NUMBER, get_kind, is_placeholder
from sbou_dist.cube.array_writer import OutputUpdate, stage_outputs
from sbou_dist.cube.attributes import build_attributes
from sbou_dist.cube.definition import Definition
from sbou_dist.cube.log import write_log_records
from sbou_dist.cube.manifest import is_array_chunk
from sbou_dist.cube.metadata import stage_metadata
from sbou_dist.cube.recovery import discard_results, recover_store
from sbou_dist.cube.result_block import ResultBlock
from sbou_dist.cube.schema import STALE, STATUS, Status
from sbou_dist.cube.store import CorruptChunk, StoredCube, write_json
from sbou_dist.cube.verified_store import VerifiedStore
from sbou_dist.errors import InputError
from sbou_dist.storage.base import Location
from sbou_dist.storage.keys import LOG, ROOT

__all__ = ["CubeWriter", "discard_results", "lock_store", "open_writer"]

_MAX_BUFFERED_VALUES = 2_000_000


def _write_log_group(store: Store) -> None:
    write_json(store, f"{LOG}/{ROOT}", {"zarr_format": 3, "node_type": "group"})


def _initialize_store(store: Store, definition: Definition) -> None:
    _write_log_group(store)
    files = VerifiedStore(store)
    files.reset_manifest({})
    with files.open_transaction():
        attributes = {**build_attributes(definition), "runs": []}
        stage_metadata(files, definition, attributes, schema.choose_chunk_shape(definition))


def _commit_definition(cube: StoredCube, definition: Definition, runs: list[Any]) -> StoredCube:
    """Write the metadata of the locked `cube`, and return the cube reopened."""
    files, old = cube.files, cube.definition
    with files.open_transaction():
        if definition.shape != old.shape or not old.has_all_outputs(definition):
            # A copy of a growing store can hold unlisted chunks, which must not enter the cube.
            for name in (*definition.outputs, STALE, STATUS):
                keys = files.list_expected_keys(name) - files.manifest.files.keys()
                unlisted_keys = [k for k in keys if k.startswith(f"{name}/c.") or is_array_chunk(k)]
                files.mark_lost(unlisted_keys)
                for key in unlisted_keys:
                    files.stage_file(key, None)
        stage_metadata(
            files, definition, {**build_attributes(definition), "runs": runs}, cube.chunks
        )
    return cube.reopen()


class _DoneResults:
    """The results that are done in `blocks`, as flat arrays. Each block has its `was_done` mask."""

    def __init__(self, blocks: list[tuple[ResultBlock, np.ndarray]], cube: StoredCube) -> None:
        self._cube = cube
        self._blocks = [(block, block.status == Status.DONE) for block, _ in blocks]
        parts = [(np.empty(0, np.intp), np.empty(0, np.intp), np.empty(0, bool))]
        for (block, is_done), (_, was_done) in zip(self._blocks, blocks, strict=True):
            i, j = np.nonzero(is_done)
            parts.append((block.cells[i], block.replications[j], was_done[is_done]))
        cells, replications, self._was_done = map(np.concatenate, zip(*parts, strict=True))
        self._indices = (*_unravel_cells(cube.definition, cells), replications)
        self._chunk_indices = tuple(i // n for i, n in zip(self._indices, cube.chunks, strict=True))
        self._values = {name: self._gather_values(name) for name in cube.definition.metrics}

    def _gather_values(self, name: str) -> np.ndarray:
        if not any(name in block.values for block, _ in self._blocks):
            return np.broadcast_to(np.nan, self._was_done.shape)
        parts = (
            block.values[name][is_done] if name in block.values else np.full(is_done.sum(), np.nan)
            for block, is_done in self._blocks
        )
        return np.concatenate(list(parts))

    def stage_values(self, chunk_mask: np.ndarray) -> None:
        """Add the values in the chunks that `chunk_mask` selects to the open transaction."""
        in_chunks = chunk_mask[self._chunk_indices]
        listed_keys = self._cube.files.manifest.files
        for name, values in self._values.items():
            # NaN is written too where there is a file: an interrupted flush may have left a value.
            has_file = np.zeros_like(chunk_mask)
            for index in np.argwhere(chunk_mask).tolist():
                has_file[tuple(index)] = schema.get_chunk_key(name, index) in listed_keys
            needs_nan = has_file[self._chunk_indices] & ~self._was_done
            if (mask := in_chunks & (needs_nan | ~np.isnan(values))).any():
                indices = tuple(index[mask] for index in self._indices)
                self._cube.open_array(name).set_coordinate_selection(indices, values[mask])
        for name in self._cube.definition.arrays:
            stage_outputs(self._cube, name, self._iterate_updates(name, in_chunks))

    def _iterate_updates(self, name: str, mask: np.ndarray) -> Iterator[OutputUpdate]:
        """Yield the array or text `name` of each block, for the results that `mask` selects."""
        indices, stop = np.array(self._indices), 0
        for block, is_done in self._blocks:
            span = slice(stop, stop := stop + int(is_done.sum()))
            if not mask[span].any():
                continue
            if name in block.values and not is_placeholder(block.values[name]):
                update = OutputUpdate(indices[:, span], block.values[name][is_done])
                yield update.select_results(mask[span])
            else:
                update = OutputUpdate(indices[:, span], None)
                yield update.select_results(mask[span] & ~self._was_done[span])


def _unravel_cells(definition: Definition, cells: np.ndarray) -> tuple[np.ndarray, ...]:
    return np.unravel_index(cells, definition.grid_shape) if definition.grid_shape else ()


class CubeWriter:
    """Buffers results for a locked cube. `status` and `stale` are cells × replications.

    `stale` is None if no result is stale. `discarded_chunks` were corrupt when it was opened.
    """

    def __init__(self, cube: StoredCube, discarded_chunks: list[CorruptChunk]) -> None:
        self.cube, self.discarded_chunks = cube, discarded_chunks
        shape = (self.definition.cell_count, self.definition.replications)
        self.status = cube.read(STATUS).reshape(shape)
        self.stale = cube.read(STALE).reshape(shape) if cube.list_chunks(STALE) else None
        self.buffered_count = 0
        self._extended = cube.definition  # with the outputs of the buffered blocks
        self._blocks: list[tuple[ResultBlock, np.ndarray]] = []
        counts = schema.count_chunks(self.definition.shape, cube.chunks)
        self._dirty_chunks = np.zeros(counts, dtype=bool)

    @property
    def definition(self) -> Definition:
        return self.cube.definition

    @property
    def is_full(self) -> bool:
        return self.buffered_count > _MAX_BUFFERED_VALUES

    def add_runs(self, runs: Sequence[dict[str, Any]]) -> None:
        """Prepend the provenance records that the store does not have yet."""
        existing = self.cube.attributes["runs"]
        new = [run for run in runs if run not in existing]
        self.cube = _commit_definition(self.cube, self.definition, new + existing)

    def add_block(self, block: ResultBlock) -> None:
        """Buffer results. A failure never replaces a result that is done.

        Raise InputError, and buffer nothing, if an output changes its type or exceeds a limit.
        """
        self._extend_definition(block)
        selection = np.ix_(block.cells, block.replications)
        previous = self.status[selection]
        unchanged = (block.status == Status.PENDING) | (previous == Status.DONE)
        self.status[selection] = np.where(unchanged, previous, block.status)
        if self.stale is not None:
            self.stale[selection] &= block.status == Status.PENDING
        self._blocks.append((block, previous == Status.DONE))
        self.buffered_count += block.status.size + sum(v.size for v in block.values.values())

    def _extend_definition(self, block: ResultBlock) -> None:
        extended = self._extended
        for name, values in block.values.items():
            kind, known_kind = get_kind(values), extended.get_kind(name)
            if known_kind in (None, kind) or is_placeholder(values):
                continue
            if self._has_values(name):
                raise InputError(
                    f"the output {name} is {kind} in {extended.describe_cell(block.cells[0])}, but "
                    f"{known_kind} in other results: return one type, or use another name"
                )
            if kind == NUMBER:
                arrays = {key: spec for key, spec in extended.arrays.items() if key != name}
                extended = replace(extended, arrays=arrays)
        if (extended := extended.add_outputs(block.values)) is not self._extended:
            extended.check_size()
            schema.check_names(extended)
            self._extended = extended

    def _has_values(self, name: str) -> bool:
        buffered = (block.values[name] for block, _ in self._blocks if name in block.values)
        return not all(map(is_placeholder, buffered)) or bool(self.cube.list_chunks(name))

    def set_status(self, cell: int, mask: np.ndarray, status: Status | np.ndarray) -> None:
        """Set the replications of `cell` that `mask` selects to a status other than DONE."""
        if mask.any():
            self.status[cell, : len(mask)][mask] = status
            self._mark_dirty(np.array([cell]), np.flatnonzero(mask))

    def update_status(self, status: np.ndarray) -> None:
        """Adopt the output of `reconcile_status`. Only chunks that differ are rewritten."""
        changed = status != self.status
        for cell in np.flatnonzero(changed.any(axis=1)).tolist():
            self.set_status(cell, changed[cell], status[cell, changed[cell]])

    def mark_stale(self, cells: np.ndarray, replications: np.ndarray, mask: np.ndarray) -> None:
        if self.stale is None:
            self.stale = np.zeros(self.status.shape, dtype=bool)
        self.stale[np.ix_(cells, replications)] |= mask
        self._mark_dirty(cells, replications)

    def flush(self) -> None:
        blocks, self._blocks, self.buffered_count = self._blocks, [], 0
        if not blocks and not self._dirty_chunks.any():
            return
        if self._extended != self.definition:
            self.cube = _commit_definition(self.cube, self._extended, self.cube.attributes["runs"])
            self._extended = self.definition
        if records := [record for block, _ in blocks for record in block.records]:
            write_log_records(self.cube.store, self.definition, records)
        for block, _ in blocks:
            self._mark_dirty(block.cells, block.replications)
        results, dirty_indices = _DoneResults(blocks, self.cube), np.argwhere(self._dirty_chunks)
        for start in range(0, len(dirty_indices), self.cube.max_transaction_chunks):
            indices = dirty_indices[start : start + self.cube.max_transaction_chunks]
            chunk_mask = np.zeros_like(self._dirty_chunks)
            chunk_mask[tuple(indices.T)] = True
            with self.cube.files.open_transaction():
                results.stage_values(chunk_mask)
                self._stage_status(indices.tolist())
        self._dirty_chunks[...] = False

    def _stage_status(self, chunk_indices: list[list[int]]) -> None:
        for name, table in ((STALE, self.stale), (STATUS, self.status)):
            if table is not None:
                array, values = self.cube.open_array(name), table.reshape(self.definition.shape)
                for index in chunk_indices:
                    region = schema.get_chunk_region(index, self.cube.chunks)
                    array[region] = values[region]

    def _mark_dirty(self, cells: np.ndarray, replications: np.ndarray) -> None:
        *sizes, length = self.cube.chunks
        positions = _unravel_cells(self.definition, cells)
        rows = [position[:, None] // size for position, size in zip(positions, sizes, strict=True)]
        self._dirty_chunks[(*rows, np.unique(replications // length))] = True


@contextmanager
def lock_store(location: Location, definition: Definition) -> Iterator[StoredCube]:
    """Lock the store at `location`, after creating it from `definition` if there is none."""
    try:
        if location.is_empty():
            location.create(lambda store: _initialize_store(store, definition))
        StoredCube(location)  # Rejects any other directory before a lock file is created in it.
    except OSError as error:
        raise InputError(f"cannot write a store at {location.name}: {error}") from None
    with location.lock() as store:
        yield StoredCube(location, locked_store=store)


def open_writer(cube: StoredCube, definition: Definition, run_record: dict[str, Any]) -> CubeWriter:
    """Extend `cube`, from `lock_store`, to `definition`, record the run and return its writer.

    A store of format 1 is migrated, damaged metadata is rebuilt, and results in corrupt chunks
    become pending. The caller first marks as stale the results that lack a new metric.
    """
    cube, corrupt_chunks = recover_store(cube)
    _write_log_group(cube.store)
    runs = [*cube.attributes["runs"], run_record]
    return CubeWriter(_commit_definition(cube, definition, runs), corrupt_chunks)
