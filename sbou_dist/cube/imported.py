"""Cubes of results that were computed elsewhere."""

import hashlib
import json
import re
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from sbou_dist.cube.definition import ESTIMATOR, Definition
from sbou_dist.cube.provenance import create_run_record
from sbou_dist.cube.result_block import LogRecord, ResultBlock
from sbou_dist.cube.schema import Status, find_name_conflict
from sbou_dist.cube.store import StoredCube
from sbou_dist.cube.writer import lock_store, open_writer
from sbou_dist.errors import InputError
from sbou_dist.messages import format_command, format_count, format_option
from sbou_dist.storage.base import Location
lazy from sbou_dist.io.result_reader import Factor, ResultTable

IMPORTED_STUDY = "imported results"
_FAILURE_MESSAGE = "The imported row has no value in any metric."


@dataclass(frozen=True)
class ImportedResults:
    """`status` and each array in `values` are cells × replications."""

    definition: Definition
    status: np.ndarray
    values: dict[str, np.ndarray]
    notes: list[str]

    def describe_size(self) -> str:
        cells = format_count(self.definition.cell_count, "cell")
        replications = format_count(self.definition.replications, "replication")
        return f"{', '.join(self.values)} for {cells} × {replications}"


def refuse_imported_store(cube: StoredCube) -> None:
    if cube.definition.study == IMPORTED_STUDY:
        raise InputError(
            f"{cube.location.name} holds imported results and no code, so they cannot be run or "
            f"replayed. {format_command('table')} summarizes them; to add results, import the "
            "extended file into a new store"
        )


def _choose_names(columns: Iterable[str], axis_count: int, notes: list[str]) -> list[str]:
    """Return a valid array name for each column. The first `axis_count` are dimensions."""
    names: list[str] = []
    for index, column in enumerate(columns):
        name = column
        if conflict := find_name_conflict(name, names, axis=index < axis_count):
            name = re.sub(r"[\W_]+", "_", name).strip("_")[:80] or "column"
            while find_name_conflict(name, names, axis=index < axis_count):
                name += "_"
            notes.append(f"Renamed {column!r} to {name}, because the name {conflict}.")
        names.append(name)
    return names


def _describe_gaps(definition: Definition, status: np.ndarray, replication: Factor) -> list[str]:
    notes = []
    for state, subject in (
        (Status.FAILED, "Rows without any value, which count as failed"),
        (Status.NOT_NEEDED, "Replications that a cell lacks and another has, which reduce its n"),
    ):
        if count := np.count_nonzero(status == state):
            cell, index = divmod(int((status == state).argmax()), definition.replications)
            example = f"{replication.column} = {replication.levels[index]}"
            notes.append(
                f"{subject}: {count:,}. The first is {example} in {definition.describe_cell(cell)}."
            )
    if (cells := np.flatnonzero(status[:, 0] == Status.EXCLUDED)).size:
        example = definition.describe_cell(int(cells[0]))
        notes.append(
            f"Cells without a row, which are excluded: {cells.size:,}. The first is {example}."
        )
    return notes


def arrange_results(table: ResultTable) -> ImportedResults:
    """Arrange the rows of `table` on the grid of its factors."""
    notes, axis_count = list(table.notes), len(table.dimensions)
    names = _choose_names(
        [*(f.column for f in table.dimensions), *table.metrics], axis_count, notes
    )
    factors = dict(zip(names[:axis_count], table.dimensions, strict=True))
    factors |= {ESTIMATOR: table.estimator} if table.estimator else {}
    columns = dict(zip(names[axis_count:], table.metrics, strict=True))
    definition = Definition(
        study=IMPORTED_STUDY,
        numerics_version=1,
        seed=0,
        replications=len(table.replication.levels),
        axes={name: factor.levels for name, factor in factors.items()},
        metrics={
            name: {"long_name": column, "share": int(column in table.indicators), "best": ""}
            for name, column in columns.items()
        },
    )
    definition.check_size()
    codes = [factor.codes for factor in (*factors.values(), table.replication)]
    indices = np.ravel_multi_index(codes, definition.shape)
    shape = definition.cell_count, definition.replications
    status = np.full(shape, Status.NOT_NEEDED.value, np.uint8)
    has_value = np.any([~np.isnan(column) for column in table.metrics.values()], axis=0)
    status.flat[indices] = np.where(has_value, Status.DONE.value, Status.FAILED.value)
    status[(status == Status.NOT_NEEDED).all(axis=1)] = Status.EXCLUDED
    values = {name: np.full(shape, np.nan) for name in columns}
    digest = hashlib.sha256(json.dumps([definition.axes, names]).encode() + status.tobytes())
    for name, column in columns.items():
        values[name].flat[indices] = table.metrics[column]
        digest.update(values[name].tobytes())
    # Equal seeds mean paired replications to `compare` and `merge`, so only equal data share one.
    definition = replace(definition, seed=int.from_bytes(digest.digest()[:6]))
    notes += _describe_gaps(definition, status, table.replication)
    return ImportedResults(definition, status, values, notes)


def _require_new_store(cube: StoredCube, definition: Definition) -> None:
    """Accept only an incomplete import of the same data, which includes a store just created."""
    is_same = (cube.definition.study, cube.definition.seed) == (definition.study, definition.seed)
    if not (is_same and (cube.status == Status.PENDING).any()):
        content = "these results" if is_same else "other results"
        raise InputError(
            f"{cube.location.name} already holds {content}, and an import never changes a store: "
            f"pass a new path as {format_option('out')}, or delete that store first"
        )


def write_results(results: ImportedResults, location: Location) -> None:
    definition = results.definition
    cells, replications = np.arange(definition.cell_count), np.arange(definition.replications)
    records = [
        LogRecord("failure", _FAILURE_MESSAGE, [cell], np.flatnonzero(is_failed).tolist())
        for cell, is_failed in enumerate(results.status == Status.FAILED)
        if is_failed.any()
    ]
    with lock_store(location, definition) as cube:
        _require_new_store(cube, definition)
        writer = open_writer(cube, definition, create_run_record(imported=True))
        writer.add_block(ResultBlock(cells, replications, results.status, results.values, records))
        writer.flush()
