import errno
import os
from pathlib import Path

import pytest

from sbou_dist import InputError
from sbou_dist.cube.store import write_json
from sbou_dist.storage.factory import resolve_location
from tests.engine.toy_study import (
    assert_cubes_equal,
    compute_cube,
    make_experiment,
    run_quietly,
    snapshot_directory,
)
from tests.storage.takeover import WriteBreakpoint, check_takeover_at_each_write


def read_file_contents(directory):
    return {path: content for path, (content, _) in snapshot_directory(directory).items()}


def test_second_writer_is_rejected(tmp_path):
    run_quietly(make_experiment(), tmp_path)
    with resolve_location(tmp_path).lock() as store:
        expected = read_file_contents(tmp_path)
        with pytest.raises(InputError, match="another run is writing"):
            run_quietly(make_experiment(replications=20), tmp_path)
        assert read_file_contents(tmp_path) == expected
        write_json(store, "log/marker", 1)
    assert (tmp_path / "log" / "marker").read_text() == "1"


def test_suspended_writer_is_fenced_after_takeover(tmp_path, monkeypatch):
    write_breakpoint, original_replace = WriteBreakpoint(), Path.replace

    def intercept_replace(path, target):
        write_breakpoint.intercept_write()
        return original_replace(path, target)

    def remove_lock_file(store):
        """Simulate a second machine, to which the file lock does not apply."""
        Path(store, "log", "lock").unlink()

    monkeypatch.setattr(Path, "replace", intercept_replace)
    assert check_takeover_at_each_write(tmp_path, write_breakpoint, remove_lock_file) > 10
    assert not list(tmp_path.glob("*/log/writer-*"))


def fail_flock(monkeypatch, error_number):
    def raise_error(*_):
        raise OSError(error_number, os.strerror(error_number))

    monkeypatch.setattr("fcntl.flock", raise_error)


@pytest.mark.parametrize("error_number", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, 524])
@pytest.mark.parametrize("lock_content", ["", "4242\nother-node\n"])
def test_without_flock_new_writer_fences_previous_writer(
    tmp_path, monkeypatch, caplog, error_number, lock_content
):
    (tmp_path / "log").mkdir()
    (tmp_path / "log" / "lock").write_text(lock_content)
    fail_flock(monkeypatch, error_number)
    with resolve_location(tmp_path).lock() as first_store:
        write_json(first_store, "key", 1)
        assert not caplog.text
        with resolve_location(tmp_path).lock() as second_store:
            write_json(second_store, "key", 2)
        with pytest.raises(InputError, match="has taken over"):
            write_json(first_store, "key", 3)
    assert (tmp_path / "key").read_text() == "2"
    assert "has no file locks" in caplog.text


def test_without_flock_store_is_created_and_resumed(tmp_path, monkeypatch):
    expected = compute_cube(make_experiment(replications=4), tmp_path / "expected")
    fail_flock(monkeypatch, errno.ENOLCK)
    run_quietly(make_experiment(replications=2), tmp_path / "s")
    assert_cubes_equal(expected, compute_cube(make_experiment(replications=4), tmp_path / "s"))


def test_other_flock_error_is_reported(tmp_path, monkeypatch):
    fail_flock(monkeypatch, errno.EIO)
    with pytest.raises(InputError, match="cannot write"), resolve_location(tmp_path).lock():
        pass


def test_moved_store_stops_writer_and_is_not_recreated(tmp_path):
    run_quietly(make_experiment(), tmp_path / "s")
    with resolve_location(tmp_path / "s").lock() as store:
        (tmp_path / "s").rename(tmp_path / "moved")
        with pytest.raises(InputError, match="moved or deleted"):
            write_json(store, "log/marker", 1)
    assert not (tmp_path / "s").exists()


def test_create_does_not_modify_existing_store(tmp_path):
    run_quietly(make_experiment(), tmp_path)
    root = (tmp_path / "zarr.json").read_bytes()
    resolve_location(tmp_path).create(lambda store: write_json(store, "zarr.json", "late"))
    assert (tmp_path / "zarr.json").read_bytes() == root


def test_file_is_synced_before_its_rename_and_directory_after(tmp_path, monkeypatch):
    events, original_replace = [], Path.replace

    def record_replace(path, target):
        events.append("rename")
        return original_replace(path, target)

    with resolve_location(tmp_path).lock() as store:
        monkeypatch.setattr(os, "fsync", lambda fd: events.append(os.fstat(fd).st_ino))
        monkeypatch.setattr(Path, "replace", record_replace)
        write_json(store, "new/key", 1)
    root, directory, file = (Path(tmp_path, name).stat().st_ino for name in ("", "new", "new/key"))
    assert events == [file, root, "rename", directory]
