import errno
import itertools
import shutil
import warnings
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

from sbou_dist import InputError, open_cube
from sbou_dist.api.stores import merge, status
from sbou_dist.errors import RunStopped
from tests.engine.toy_study import (
    assert_cubes_equal,
    assert_partial_cube_matches,
    compute_cube,
    make_experiment,
    run_quietly,
)


def draw_uniform(rng, n, estimator):
    return {"u": rng.random(), "zero": 0}


def load_with_xarray(store):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        return xr.open_zarr(store, chunks=None).load()


def inject_write_failures(patch, failure_index):
    write_counter, original_replace = itertools.count(), Path.replace

    def replace_or_fail(path, target):
        if next(write_counter) >= failure_index:
            raise OSError(errno.ENOSPC, "No space left on device")
        return original_replace(path, target)

    patch.setattr(Path, "replace", replace_or_fail)


@pytest.mark.extended
def test_store_stays_valid_after_failure_at_each_write_of_growth(tmp_path):
    small = make_experiment(draw_uniform, estimators=["a"], replications=3)
    large = small.replace(grid={"n": [3, 0.5, 8]}, estimators=["a", "b"], replications=1030)
    old, expected = (
        compute_cube(small, tmp_path / "old"),
        compute_cube(large, tmp_path / "expected"),
    )
    for failure_index in itertools.count():
        store = shutil.copytree(tmp_path / "old", tmp_path / str(failure_index))
        with pytest.MonkeyPatch.context() as patch:
            inject_write_failures(patch, failure_index)
            try:
                run_quietly(large, store)
                break
            except RunStopped as error:
                assert "No space left" in str(error)
        assert assert_partial_cube_matches(store, expected) >= 6
        assert_cubes_equal(
            old, load_with_xarray(store).sel(n=[3, 8], estimator=["a"], replication=[0, 1, 2])
        )
        if failure_index % 4 == 0:
            assert_cubes_equal(expected, compute_cube(large, store))
    assert failure_index > 15


def test_failed_creation_leaves_no_files(tmp_path, monkeypatch):
    inject_write_failures(monkeypatch, 3)
    with pytest.raises(InputError, match="No space left"):
        run_quietly(make_experiment(), tmp_path / "s")
    assert not list(tmp_path.iterdir())


def test_interrupted_creation_in_empty_directory_is_repeated(tmp_path):
    with pytest.MonkeyPatch.context() as patch:
        inject_write_failures(patch, 3)
        with pytest.raises(InputError, match="No space left"):
            run_quietly(make_experiment(), tmp_path)
    assert (compute_cube(make_experiment(), tmp_path)["status"] == 1).all()


def test_xarray_opens_store_directly(tmp_path):
    def draw_for_mixed_axes(rng, flag, name, size):
        return {"u": rng.random()}

    grid = {"flag": [False, True], "name": ["θ", ""], "size": [0, float("inf")]}
    cube = compute_cube(make_experiment(draw_for_mixed_axes, grid=grid), tmp_path)
    raw_dataset = load_with_xarray(tmp_path)
    assert raw_dataset.attrs["experiment"]["grid"]["size"] == [0, {"$float": "Infinity"}]
    raw_dataset.attrs["experiment"]["grid"]["size"][1] = float("inf")
    xr.testing.assert_identical(cube, raw_dataset)
    assert set(xr.open_zarr(tmp_path, consolidated=False).variables) == set(cube.variables)
    assert (raw_dataset["status"].dtype, raw_dataset["flag"].dtype) == (np.uint8, bool)
    xr.testing.assert_equal(cube, open_cube(tmp_path, chunks={}).compute())


def test_reader_keeps_status_from_time_of_opening(tmp_path):
    run_quietly(make_experiment(), tmp_path, shard="1/2")
    snapshot = open_cube(tmp_path)
    run_quietly(make_experiment(grid={"n": [1, 3, 8]}, replications=2000), tmp_path)
    np.testing.assert_array_equal(snapshot["zero"], np.where(snapshot["status"] == 1, 0, np.nan))
    assert snapshot["status"].values.tolist() == [[1, 0] * 6] * 2


def test_all_nan_metric_has_no_chunks(tmp_path):
    run_quietly(make_experiment(lambda rng, n: {"u": 1, "unused": np.nan}), tmp_path)
    assert [path.name for path in (tmp_path / "unused").iterdir()] == ["zarr.json"]


def flip_bit(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


@pytest.mark.parametrize(
    ("variable", "corrupt_file"),
    [
        ("average", flip_bit),
        ("average", lambda path: path.write_bytes(b"")),
        ("average", lambda path: path.unlink()),
        ("status", flip_bit),
    ],
    ids=["flipped", "emptied", "deleted", "status"],
)
def test_corrupt_chunk_is_reported_by_cell_and_recomputed(tmp_path, caplog, variable, corrupt_file):
    experiment, store = make_experiment(grid={"n": range(1, 35)}, replications=5), tmp_path / "s"
    expected = compute_cube(experiment, store)
    corrupt_file(store / variable / "c.1.0")
    with pytest.raises(InputError, match="replications 0 to 4 of n=33; n=34"):
        open_cube(store).load()
    with pytest.raises(InputError, match="n=33"):
        merge(tmp_path / "out", store)
    store_status = status(store)
    assert (store_status.damaged[0].cells, store_status.pending) == (["n=33", "n=34"], 10)
    assert run_quietly(experiment, store).computed == 10
    assert f"pending again: {variable}/c.1.0: replications 0 to 4 of n=33; n=34" in caplog.text
    assert_cubes_equal(expected, store)
