"""Summary of a store: result counts, failures, warnings and corrupt chunks."""

import html
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from sbou_dist.cube.log import read_current_records
from sbou_dist.cube.result_block import LogRecord, RecordKind
from sbou_dist.cube.schema import STALE, STATUS, Status
from sbou_dist.cube.store import StoredCube

_MISSING_TRACEBACK = "The traceback is not in the log of the store"
_MAX_HTML_ROWS = 10


@dataclass(frozen=True)
class Problem:
    """The failures or warnings that have the same message.

    Attributes
    ----------
    message : str
        The line that names the exception or warning.
    count : int
        Number of results with this message.
    cell : dict
        Axis values of the first such result.
    replication : int
        Replication index of that result.
    text : str
        Its full traceback or warning.
    """

    message: str
    count: int
    cell: dict[str, Any]
    replication: int
    text: str


@dataclass(frozen=True)
class CorruptChunkSummary:
    """A file that is missing, fails its checksum, or is not the version last written.

    Attributes
    ----------
    file : str
        Path of the file inside the store.
    variable : str
        Name of its array, or empty for the root metadata.
    cells : list of str
        Descriptions of the cells that it covers. Empty for metadata and coordinates, whose damage
        loses no result.
    first_replication, last_replication : int
        Inclusive range of the replications that it covers.
    """

    file: str
    variable: str
    cells: list[str]
    first_replication: int
    last_replication: int


@dataclass(frozen=True)
class StoreStatus:
    """The state of a store. A result is one replication of one cell.

    Attributes
    ----------
    store, study : str
        Location of the store and name of its study.
    cells, replications : int
        Size of the cube.
    complete : bool
        Whether no result is pending, failed or outdated, and no file is damaged.
    done, failed, pending, excluded, not_needed : int
        Number of results with each status. Results in a corrupt chunk count as pending.
    outdated : int
        Number of results that are done but lack a metric that was added later.
    least_n, most_n : int
        Minimum and maximum number of done results in a cell that is not excluded.
    failures, warnings : list of Problem
        Messages in descending order of frequency.
    damaged : list of CorruptChunkSummary
        Files that are missing, torn or rolled back.
    runs : list of dict
        Provenance record of each run and merge.
    """

    store: str
    study: str
    cells: int
    replications: int
    complete: bool
    done: int
    failed: int
    pending: int
    excluded: int
    not_needed: int
    outdated: int
    least_n: int
    most_n: int
    failures: list[Problem]
    warnings: list[Problem]
    damaged: list[CorruptChunkSummary]
    runs: list[dict[str, Any]]

    def _repr_html_(self) -> str:
        states = ("done", "failed", "pending", "excluded", "not_needed", "outdated")
        counts = {name.replace("_", " "): getattr(self, name) for name in states}
        rows = [
            ("Store", f"{self.store} ({'complete' if self.complete else 'not complete'})"),
            ("Study", self.study),
            ("Cells × replications", f"{self.cells:,} × {self.replications:,}"),
            ("Results", ", ".join(f"{n:,} {s}" for s, n in counts.items() if n or s == "done")),
            ("Done per cell", " to ".join(f"{n:,}" for n in sorted({self.least_n, self.most_n}))),
        ]
        for label, texts in [
            ("Failure", [f"{item.count:,} × {item.message}" for item in self.failures]),
            ("Warning", [f"{item.count:,} × {item.message}" for item in self.warnings]),
            ("Damaged", [item.file for item in self.damaged]),
        ]:
            rows += [(label, text) for text in texts[:_MAX_HTML_ROWS]]
            if len(texts) > _MAX_HTML_ROWS:
                rows.append((label, f"and {len(texts) - _MAX_HTML_ROWS:,} more"))
        row = '<tr><th>{}</th><td style="text-align: left">{}</td></tr>'
        body = "".join(row.format(label, html.escape(text)) for label, text in rows)
        # The classes keep MathJax from typesetting text between dollar signs.
        return f'<table class="tex2jax_ignore mathjax_ignore">{body}</table>'


def _iterate_records(cube: StoredCube, status: np.ndarray) -> Iterator[LogRecord]:
    """Yield the current records, and a placeholder for the failures that have none."""
    lacks_record = (status == Status.FAILED).reshape(-1, cube.definition.replications)
    for record in read_current_records(cube, status):
        if record.kind == "failure":
            lacks_record[record.cells[0], record.replications] = False
        yield record
    for cell in np.flatnonzero(lacks_record.any(axis=1)).tolist():
        replications = np.flatnonzero(lacks_record[cell]).tolist()
        yield LogRecord("failure", _MISSING_TRACEBACK, [cell], replications)


def _group_problems(cube: StoredCube, status: np.ndarray) -> dict[RecordKind, list[Problem]]:
    counts: Counter[tuple[RecordKind, str]] = Counter()
    examples: dict[tuple[RecordKind, str], tuple[int, int, str]] = {}
    for record in _iterate_records(cube, status):
        key = (record.kind, record.summary_line)
        counts[key] += len(record.replications)
        example = (record.cells[0], min(record.replications), record.text)
        examples[key] = min(examples.get(key, example), example)
    problems: dict[RecordKind, list[Problem]] = {"failure": [], "warning": []}
    for kind, message in sorted(counts, key=lambda key: (-counts[key], examples[key])):
        cell, replication, text = examples[kind, message]
        entries = cube.definition.get_entries(cell)
        problems[kind].append(Problem(message, counts[kind, message], entries, replication, text))
    return problems


def compute_store_status(cube: StoredCube) -> StoreStatus:
    """Summarize `cube`. Every file outside its log is read and verified."""
    definition, corrupt_chunks = cube.definition, cube.find_all_corrupt_chunks()
    status = cube.read_valid_chunks(STATUS, corrupt_chunks)
    counts = {state: int(np.count_nonzero(status == state)) for state in Status}
    done = status == Status.DONE
    outdated = int(np.count_nonzero(cube.read_valid_chunks(STALE, corrupt_chunks) & done))
    sample_sizes = np.ravel(done.sum(axis=-1))[~definition.compute_excluded_mask()]
    problems, last_replication = _group_problems(cube, status), definition.replications - 1
    damaged = [
        CorruptChunkSummary(c.key, c.variable, c.cells, c.replications[0], c.replications[-1])
        for c in corrupt_chunks
    ] + [
        CorruptChunkSummary(key, key.rpartition("/")[0].partition("/")[0], [], 0, last_replication)
        for key in cube.find_damaged_metadata()
    ]
    return StoreStatus(
        store=cube.location.name,
        study=definition.study,
        cells=definition.cell_count,
        replications=definition.replications,
        complete=not (counts[Status.PENDING] or counts[Status.FAILED] or outdated or damaged),
        **{state.name.lower(): count for state, count in counts.items()},  # type: ignore[arg-type]
        outdated=outdated,
        least_n=int(sample_sizes.min(initial=definition.replications)),
        most_n=int(sample_sizes.max(initial=0)),
        failures=problems["failure"],
        warnings=problems["warning"],
        damaged=damaged,
        runs=cube.attributes["runs"],
    )
