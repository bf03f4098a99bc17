"""Small stores written without the engine, and a record of their state after each write."""

import shutil
import threading
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

from sbou_dist.cube import schema
from sbou_dist.cube.definition import Definition
from sbou_dist.cube.result_block import ResultBlock
from sbou_dist.cube.schema import Status
from sbou_dist.cube.writer import lock_store, open_writer
from sbou_dist.storage import directory_lock
from sbou_dist.storage.factory import resolve_location

RUN_RECORD = {"started": "2027-01-01T00:00:00+00:00"}


@pytest.fixture
def small_chunks(monkeypatch):
    """Chunks of two cells and four replications, written without waiting for the disk."""
    monkeypatch.setattr(schema, "choose_chunk_shape", lambda definition: (2, 4))
    monkeypatch.setattr(directory_lock, "_sync_descriptor", lambda descriptor: None)


def make_definition(cell_count=2, replications=8, metrics=("x", "y")):
    axes = {"n": list(range(1, cell_count + 1))}
    return Definition("synthetic", 1, 1, replications, axes).add_metrics(metrics)


def compute_values(name, cells, replications):
    """Return the value of each result. Replication 1 is NaN in every metric."""
    values = 1000.0 * ord(name) + 100 * np.array(cells)[:, None] + np.array(replications)
    return np.where(np.array(replications) == 1, np.nan, values)


def add_results(writer, replications, records=(), **values):
    cells, replications = np.arange(writer.definition.cell_count), np.array(replications)
    values = values or {
        n: compute_values(n, cells, replications) for n in writer.definition.metrics
    }
    status = np.full((len(cells), len(replications)), Status.DONE, np.uint8)
    writer.add_block(ResultBlock(cells, replications, status, values, records))
    writer.flush()


@contextmanager
def open_test_writer(store, definition=None):
    """Yield a writer that extends `store` to `definition`, by default its own."""
    with lock_store(resolve_location(store), definition) as cube:
        if definition and not cube.definition.has_all_outputs(definition):
            writer = open_writer(cube, cube.definition, RUN_RECORD)
            writer.mark_stale(*map(np.arange, writer.status.shape), writer.status == Status.DONE)
            writer.flush()
            cube = writer.cube
        yield open_writer(cube, definition or cube.definition, RUN_RECORD)


def read_files(store):
    """Return the content of each file, except the lock and the writer's staging files."""
    paths = {path.relative_to(store).as_posix(): path for path in store.rglob("*")}
    return {
        key: path.read_bytes()
        for key, path in sorted(paths.items())
        if not key.startswith(("log/lock", "log/writer-")) and path.is_file()
    }


def write_files(store, files):
    """Replace `store` with a directory of `files`, omitting those whose content is None."""
    shutil.rmtree(store, ignore_errors=True)
    for key, content in files.items():
        if content is not None:
            Path(store, key).parent.mkdir(parents=True, exist_ok=True)
            Path(store, key).write_bytes(content)
    return store


@contextmanager
def record_states(store):
    """Yield a list that receives the files of `store` now and after each write, as a kill would."""
    states, lock, replace_file = [read_files(store)], threading.Lock(), directory_lock._replace_file

    def replace_and_record(*arguments):
        with lock:
            replace_file(*arguments)
            states.append(read_files(store))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(directory_lock, "_replace_file", replace_and_record)
        yield states
