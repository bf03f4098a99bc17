"""Discarding, repair and migration, each interrupted after every write."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
import zarr

from sbou_dist import InputError, open_cube
from sbou_dist.api.stores import status
from sbou_dist.cube.recovery import recover_store
from sbou_dist.cube.result_block import LogRecord
from sbou_dist.cube.schema import STALE, Status
from sbou_dist.cube.store import StoredCube
from sbou_dist.cube.writer import discard_results, lock_store
from sbou_dist.storage.factory import resolve_location
from tests.cube.store_helpers import (
    add_results,
    make_definition,
    open_test_writer,
    read_files,
    record_states,
    write_files,
)
from tests.engine.toy_study import assert_cubes_equal

FORMAT_1_STORE = Path(__file__).with_name("stores") / "format-1"
pytestmark = pytest.mark.usefixtures("small_chunks")


def discard_from_store(store, mask):
    with lock_store(resolve_location(store), None) as cube:
        return discard_results(cube, mask)


def recover_directory(store):
    with lock_store(resolve_location(store), None) as cube:
        return recover_store(cube)[0]


def test_discard_leaves_each_result_intact_or_without_trace_after_any_write(tmp_path):
    warning = LogRecord("warning", "old warning", [0, 1], range(7))
    failure = LogRecord("failure", "old failure", [0, 1], [7])
    with open_test_writer(tmp_path, make_definition(metrics="x")) as writer:
        for cell in (0, 1):
            writer.set_status(cell, np.arange(8) == 7, Status.FAILED)
        add_results(writer, range(7), [warning, failure])
    with open_test_writer(tmp_path, make_definition(metrics="xy")):
        original = open_cube(tmp_path).load()
    mask = np.array([[True] * 8, [True] * 5 + [False] * 3])
    with record_states(tmp_path) as states:
        assert np.array_equal(discard_from_store(tmp_path, mask).status == Status.PENDING, mask)
    pending_counts = set()
    for files in states:
        assert not status(write_files(tmp_path, files)).damaged
        cube = open_cube(tmp_path).load()
        is_pending = cube["status"].values == Status.PENDING
        pending_counts.add(int(is_pending.sum()))
        assert not (is_pending & ~mask).any()
        np.testing.assert_array_equal(cube["x"], original["x"].where(~is_pending))
        with open_test_writer(tmp_path) as writer:
            np.testing.assert_array_equal(writer.cube.read("x"), cube["x"])
            assert np.array_equal(writer.cube.read(STALE), cube["status"] == Status.DONE)
            for cell in (0, 1):  # which makes any remaining record of these results current
                writer.set_status(cell, is_pending[cell], Status.FAILED)
            writer.flush()
        store_status = status(tmp_path)
        counts = {p.message: p.count for p in (*store_status.failures, *store_status.warnings)}
        assert counts["old warning"] == (~is_pending[:, :7]).sum()
        assert counts["old failure"] == (~is_pending[:, 7]).sum()
    assert len(pending_counts) == 3


def test_discard_keeps_excluded_results_and_repairs_corrupt_chunks(tmp_path):
    with open_test_writer(tmp_path, make_definition()) as writer:
        writer.set_status(0, np.arange(8) == 3, Status.EXCLUDED)
        add_results(writer, [0, 1, 2, 4])
    (tmp_path / "x" / "c.0.1").write_bytes(b"")
    cube = discard_from_store(tmp_path, np.broadcast_to([[True], [False]], (2, 8)))
    assert cube.status.tolist() == [[0, 0, 0, 3, 0, 0, 0, 0], [1, 1, 1, 0, 0, 0, 0, 0]]
    assert not status(tmp_path).damaged


@pytest.mark.parametrize("version", [1, 2])
def test_reader_is_told_when_its_results_were_discarded(tmp_path, version):
    store = shutil.copytree(FORMAT_1_STORE, tmp_path / "s")
    if version == 2:
        recover_directory(store)
    cube = open_cube(store)
    mask = np.zeros((8, 6), bool)
    mask[:, 0] = True
    discard_from_store(store, mask)
    with pytest.raises(InputError, match="open the store again"):
        cube.load()


def test_repair_is_completed_after_any_write(tmp_path):
    with open_test_writer(tmp_path, make_definition()) as writer:
        add_results(writer, range(8))
    expected = open_cube(tmp_path).load().isel(replication=range(4))
    write_files(tmp_path, read_files(tmp_path) | {"x/c.0.1": None, "zarr.json": b"", "n/c.0": b"?"})
    with record_states(tmp_path) as states:
        recover_directory(tmp_path)
    for files in states:
        assert status(write_files(tmp_path, files)).done == 8
        recover_directory(tmp_path)
        assert not status(tmp_path).damaged
        raw_dataset = xr.open_zarr(tmp_path, chunks=None)
        xr.testing.assert_equal(expected, raw_dataset.isel(replication=range(4)))
        assert raw_dataset["y"][:, 4:].isnull().all()


def test_migration_keeps_results_and_stale_flags_after_any_write(tmp_path):
    write_files(tmp_path, read_files(FORMAT_1_STORE))
    expected = open_cube(tmp_path).load()
    zarr.open_array(tmp_path / "log" / "stale")[..., 0] = True
    outdated = status(tmp_path).outdated
    with record_states(tmp_path) as states:
        recover_directory(tmp_path)
    versions = []
    for files in states:
        store_status = status(write_files(tmp_path, files))
        assert (store_status.damaged, store_status.outdated) == ([], outdated)
        assert_cubes_equal(expected, tmp_path)
        versions.append(StoredCube(tmp_path).attributes["format_version"])
        assert recover_directory(tmp_path).attributes == expected.attrs | {"format_version": 2}
        shutil.rmtree(tmp_path / "log")
        store_status = status(tmp_path)
        assert (store_status.damaged, store_status.outdated) == ([], outdated)
    assert outdated > 0 and versions == sorted(versions) and set(versions) == {1, 2}
    assert_cubes_equal(expected, xr.open_zarr(tmp_path))

    write_files(tmp_path, states[-1] | {"zarr.json": states[0]["zarr.json"]})
    assert [item.file for item in status(tmp_path).damaged] == ["zarr.json"]


def test_migration_discards_corrupt_chunks(tmp_path):
    write_files(tmp_path, read_files(FORMAT_1_STORE) | {"u/c.0.0.0.0": None})
    assert [item.file for item in status(tmp_path).damaged] == ["u/c.0.0.0.0"]
    assert not recover_directory(tmp_path).status.any()
    assert not status(tmp_path).damaged


def test_migration_marks_results_without_any_value_stale(tmp_path):
    lost_files = dict.fromkeys(["u/c.0.0.0.0", "zero/c.0.0.0.0", "log/chunks.json"])
    recover_directory(write_files(tmp_path, read_files(FORMAT_1_STORE) | lost_files))
    assert status(tmp_path).outdated == 12


def test_format_1_with_bare_infinity_opens_and_becomes_strict_json(tmp_path):
    files = read_files(FORMAT_1_STORE)
    root = files["zarr.json"].replace(b'"scale": 1.0', b'"scale": Infinity')
    write_files(tmp_path, files | {"zarr.json": root})
    assert open_cube(tmp_path).attrs["defaults"]["scale"] == np.inf
    assert recover_directory(tmp_path).definition.defaults["scale"] == np.inf
    json.loads((tmp_path / "zarr.json").read_text(), parse_constant=pytest.fail)
