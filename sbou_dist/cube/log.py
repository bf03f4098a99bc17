"""Reading and writing of the tracebacks and warnings in the log of a store."""

import time
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

import numpy as np
from zarr.abc.store import Store

from sbou_dist.cube.definition import Definition
from sbou_dist.cube.result_block import LogRecord
from sbou_dist.cube.schema import LOG_RECORDS, STATUS, Status
from sbou_dist.cube.store import StoredCube, read_json, write_json
from sbou_dist.storage.objects import list_keys, write_keys


def write_log_records(store: Store, definition: Definition, records: Sequence[LogRecord]) -> None:
    # A cell's index changes when an axis grows, but its position along each axis does not.
    shape = definition.grid_shape
    content = [
        {
            "kind": record.kind,
            "text": record.text,
            "cells": [list(map(int, np.unravel_index(cell, shape))) for cell in record.cells],
            "replications": list(record.replications),
        }
        for record in records
    ]
    write_json(store, f"{LOG_RECORDS}/{time.time_ns()}.json", content)


def _read_record_files(store: Store) -> Iterator[tuple[str, list[dict[str, Any]]]]:
    """Yield the key and the records of each file, newest first."""
    for key in reversed(list_keys(store, LOG_RECORDS)):
        try:
            records = read_json(store, key) if key.endswith(".json") else None
        except ValueError:
            continue  # A corrupt file loses its messages, but not the status of its results.
        if records:
            yield key, records


def remove_pending_records(cube: StoredCube) -> None:
    """Remove the records of pending results, which would otherwise apply to their new values."""
    *grid_shape, count = cube.definition.shape

    @cache
    def read_pending_bits(position: tuple[int, ...]) -> np.ndarray:
        return np.packbits(cube.read(STATUS, (*position, slice(None))) == Status.PENDING)

    def filter_record(record: dict[str, Any]) -> Iterator[dict[str, Any]]:
        replications = np.array([r for r in record["replications"] if r < count], dtype=np.intp)
        cells_by_replications: dict[tuple[int, ...], list[list[int]]] = {}
        for position in (p for p in record["cells"] if np.less(p, grid_shape).all()):
            bits = read_pending_bits(tuple(position))
            is_pending = bits[replications // 8] >> (7 - replications % 8) & 1
            if retained := tuple(replications[is_pending == 0].tolist()):
                cells_by_replications.setdefault(retained, []).append(position)
        for retained, cells in cells_by_replications.items():
            yield {**record, "cells": cells, "replications": list(retained)}

    for key, records in _read_record_files(cube.store):
        filtered = [part for record in records for part in filter_record(record)]
        if not filtered:
            write_keys(cube.store, {key: None})
        elif filtered != records:
            write_json(cube.store, key, filtered)


def _read_all_records(cube: StoredCube) -> Iterator[LogRecord]:
    """Yield all records, newest file first, including those of results that were recomputed."""
    definition, index_grid = cube.definition, cube.definition.build_index_grid()
    for _, records in _read_record_files(cube.store):
        for record in records:
            positions = (p for p in record["cells"] if np.less(p, definition.grid_shape).all())
            cells = [int(index_grid[tuple(position)]) for position in positions]
            replications = [r for r in record["replications"] if r < definition.replications]
            yield LogRecord(record["kind"], record["text"], cells, replications)


def read_current_records(cube: StoredCube, status: np.ndarray | None = None) -> Iterator[LogRecord]:
    """Yield single-cell records: each failed result's newest traceback, and each warning once.

    `status` replaces `cube.status`, which cannot be read if one of its chunks is corrupt.
    """
    status = (cube.status if status is None else status).reshape(-1, cube.definition.replications)
    visited_by_key: dict[tuple[str | None, int], set[int]] = {}
    for record in _read_all_records(cube):
        is_failure = record.kind == "failure"
        states = [Status.FAILED] if is_failure else [Status.FAILED, Status.DONE]
        for cell in record.cells:
            visited = visited_by_key.setdefault((None if is_failure else record.text, cell), set())
            new = [r for r in record.replications if r not in visited and status[cell, r] in states]
            visited.update(new)
            if new:
                yield LogRecord(record.kind, record.text, [cell], new)
