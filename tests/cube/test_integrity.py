"""Detection of missing, torn and rolled-back files, and the absence of false reports."""

import json
import pickle
import random
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import pytest
import xarray as xr
from typer.testing import CliRunner

import sbou_dist
from sbou_dist import InputError, open_cube
from sbou_dist.api.stores import merge, status
from sbou_dist.cli.experiments import commands
from sbou_dist.cube.manifest import MANIFEST_KEYS
from sbou_dist.cube.result_block import LogRecord
from sbou_dist.cube.schema import STALE, Status
from sbou_dist.cube.store import StoredCube
from sbou_dist.storage.keys import ROOT_KEYS
from tests.cube.store_helpers import (
    add_results,
    compute_values,
    make_definition,
    open_test_writer,
    read_files,
    record_states,
    write_files,
)
from tests.engine.toy_study import assert_cubes_equal, compute_cube, make_experiment, run_quietly

pytestmark = pytest.mark.usefixtures("small_chunks")


def draw_or_fail(rng, n):
    u = rng.random()
    if u < 0.2:
        raise ValueError("u is below 0.2")
    return {"u": u if u < 0.7 else np.nan}


def assert_done_results_have_values(cube):
    """Assert it for the results of `add_results`, and return how many are done."""
    is_done, is_stale = cube.status == Status.DONE, cube.read(STALE)
    for name in cube.definition.metrics:
        mask = is_done & ~is_stale if name == "z" else is_done
        expected = compute_values(name, *map(range, cube.definition.shape))
        np.testing.assert_array_equal(cube.read(name)[mask], expected[mask])
    return int(is_done.sum())


def record_growing_store(store):
    """Return each state of a store that gains results, then cells and a metric, then backfills."""
    with open_test_writer(store, make_definition(metrics="x")):
        pass
    with record_states(store) as states:
        with open_test_writer(store) as writer:
            add_results(writer, [0, 1, 4])
            add_results(writer, [2, 5])
        with open_test_writer(store, make_definition(3, 9, "xz")) as writer:
            add_results(writer, [0, 1, 3, 8])
    return states


def iterate_damaged_versions(key, states, include_all_versions):
    content, versions = states[-1][key], list(dict.fromkeys(state.get(key) for state in states))
    previous = [version for version in versions if version not in (None, content)]
    yield from (None, content[: len(content) // 2], *previous[-1:])
    if include_all_versions:
        yield from (b"", *previous[:-1])


@pytest.mark.parametrize("has_log", [True, False])
@pytest.mark.parametrize("is_long", [False, pytest.param(True, marks=pytest.mark.slow)])
@pytest.mark.extended
def test_damage_to_any_file_is_reported_or_harmless_and_run_restores_cube(
    tmp_path, has_log, is_long
):
    store, grid = tmp_path / "s", {"n": [3, 8, 0.5] if is_long else [3, 8]}
    experiment = make_experiment(draw_or_fail, grid=grid, replications=7)
    run_quietly(make_experiment(draw_or_fail, grid={"n": [3]}, replications=2), store)
    with record_states(store) as states:
        for shard in ("1/2", "2/2"):
            run_quietly(experiment, store, shard=shard)
    expected, expected_status = open_cube(store).load(), status(store)
    assert expected_status.failed and (expected["u"].isnull() & (expected["status"] == 1)).any()
    files = {k: content for k, content in states[-1].items() if has_log or not k.startswith("log/")}

    def assert_store_is_intact():
        assert_cubes_equal(expected, store)
        assert_cubes_equal(expected, xr.open_zarr(store, chunks=None))

    for key in files:
        for content in iterate_damaged_versions(key, states, is_long):
            store_status = status(write_files(store, files | {key: content}))
            if store_status.damaged:
                assert [item.file for item in store_status.damaged] == [key]
                assert not store_status.complete
                with suppress(InputError):
                    assert_cubes_equal(expected, open_cube(store).load())
            else:
                is_unused = is_long and key == "n/c.0"  # the labels from before n had a float
                assert key.startswith("log/") or key in MANIFEST_KEYS or is_unused
                assert sum(item.count for item in store_status.failures) == expected_status.failed
                assert_store_is_intact()
            computed = run_quietly(experiment, store).computed
            assert bool(computed) == key.startswith(("u/c.", "status/c.")), key
            assert_store_is_intact()
            assert not status(store).damaged


def test_damage_to_stale_flags_is_reported_without_log(tmp_path):
    states = record_growing_store(tmp_path)
    files = {key: content for key, content in states[-1].items() if not key.startswith("log/")}
    assert status(write_files(tmp_path, files)).outdated == 6
    for content in iterate_damaged_versions(key := f"{STALE}/c.0.0", states, True):
        store_status = status(write_files(tmp_path, files | {key: content}))
        assert [item.file for item in store_status.damaged] == [key]
        with pytest.raises(InputError, match="stale"):
            sbou_dist.summarize(tmp_path, "z")


@pytest.mark.extended
def test_kill_after_any_write_leaves_undamaged_store_that_resumes(tmp_path):
    done_counts = []
    for files in record_growing_store(tmp_path):
        assert not status(write_files(tmp_path, files)).damaged
        done_counts.append(assert_done_results_have_values(StoredCube(tmp_path)))
        with open_test_writer(tmp_path, make_definition(3, 9, "xz")) as writer:
            assert not writer.discarded_chunks
            assert assert_done_results_have_values(writer.cube) == done_counts[-1]
    assert done_counts == sorted(done_counts) and done_counts[-1] == 18


@pytest.mark.extended
def test_copy_of_changing_store_never_has_done_result_without_values(tmp_path):
    states, rng = record_growing_store(tmp_path), random.Random(1)
    damaged_count = 0
    for _ in range(40):
        start = rng.randrange(len(states))
        window = states[start : start + rng.choice([4, 10, 40])]
        write_files(tmp_path, {key: rng.choice(window).get(key) for key in states[-1]})
        if status(tmp_path).damaged:
            damaged_count += 1
        else:
            assert_done_results_have_values(StoredCube(tmp_path))
        with open_test_writer(tmp_path, make_definition(3, 9, "xz")) as writer:
            assert_done_results_have_values(writer.cube)
        assert not status(tmp_path).damaged
    assert 0 < damaged_count < 40


@pytest.mark.parametrize("old_key", ["x/c.0.0", f"{STALE}/c.0.0"])
def test_new_status_with_old_file_is_damage_during_transaction(tmp_path, old_key):
    *_, before_commit, _ = states = record_growing_store(tmp_path)
    old = next(s[old_key] for s in reversed(states) if s[old_key] != before_commit[old_key])
    damaged = status(write_files(tmp_path, before_commit | {old_key: old})).damaged
    assert [item.file for item in damaged] == [old_key]


def test_reader_beside_writer_sees_no_damage(tmp_path):
    def write_results():
        for count in range(2, 26, 2):
            with open_test_writer(tmp_path, make_definition(replications=count)) as writer:
                add_results(writer, [count - 2])
                add_results(writer, [count - 1])

    with open_test_writer(tmp_path, make_definition(replications=1)):
        pass
    with ThreadPoolExecutor(1) as executor:
        future = executor.submit(write_results)
        while not future.done():
            assert not status(tmp_path).damaged
            assert_done_results_have_values(StoredCube(tmp_path))
        future.result()
    assert assert_done_results_have_values(StoredCube(tmp_path)) == 48


def test_value_of_interrupted_flush_does_not_replace_later_nan(tmp_path):
    with open_test_writer(tmp_path, make_definition()) as writer, record_states(tmp_path) as states:
        add_results(writer, [0])
    write_files(tmp_path, next(files for files in states if "y/c.0.0" in files))
    with open_test_writer(tmp_path) as writer:
        add_results(writer, [0], x=np.ones((2, 1)))
    assert open_cube(tmp_path)["y"].isnull().all()


def test_flush_is_split_into_transactions_of_bounded_size(tmp_path, monkeypatch):
    monkeypatch.setattr("sbou_dist.cube.store._MAX_TRANSACTION_BYTES", 1)
    with open_test_writer(tmp_path, make_definition(3)) as writer:
        generation = writer.cube.files.manifest.generation
        add_results(writer, range(8))
    cube = StoredCube(tmp_path)
    assert assert_done_results_have_values(cube) == 24
    assert cube.files.manifest.generation == generation + 2 * 4


@pytest.mark.parametrize("is_rolled_back", [True, False])
def test_lost_values_are_never_presented_and_are_recomputed(tmp_path, caplog, is_rolled_back):
    experiment, store, intact = make_experiment(replications=4), tmp_path / "s", tmp_path / "intact"
    run_quietly(experiment, intact, replications=1)
    old_chunk = read_files(intact)["average/c.0.0"] if is_rolled_back else None
    expected = compute_cube(experiment, intact)
    files = read_files(intact) | {"average/c.0.0": old_chunk, "log/chunks.json": b""}
    write_files(store, files)
    assert CliRunner().invoke(commands, ["status", str(store)]).exit_code == 1
    for read_store in (
        lambda: open_cube(store).load(),
        lambda: sbou_dist.table(store, "average"),
        lambda: sbou_dist.export(store, tmp_path / "out.csv"),
        lambda: merge(tmp_path / "merged", [store, intact]),
    ):
        with pytest.raises(InputError, match=r"average/c\.0\.0"):
            read_store()
    assert run_quietly(experiment, store).computed == 8
    assert_cubes_equal(expected, store)

    caplog.clear()
    assert merge(write_files(store, files), intact).complete
    assert "pending again: average/c.0.0" in caplog.text
    assert_cubes_equal(expected, store)


@pytest.mark.parametrize("content", [b"", None])
def test_store_without_root_opens_merges_and_resumes_by_its_path(tmp_path, content):
    (tmp_path / "study.py").write_text("def f(rng, n):\n    return {'u': rng.normal()}")
    store = tmp_path / "s"
    experiment = make_experiment("study.py:f", folder=tmp_path)
    expected = compute_cube(experiment, store)
    write_files(store, read_files(store) | {"zarr.json": content})
    assert merge(tmp_path / "merged", store).complete
    assert "zarr.json: metadata only" in CliRunner().invoke(commands, ["status", str(store)]).output
    assert run_quietly(store, None, code_from=experiment).computed == 0
    assert_cubes_equal(expected, xr.open_zarr(store))


def test_results_without_any_manifest_are_recomputed(tmp_path):
    expected = compute_cube(make_experiment(), tmp_path)
    write_files(tmp_path, read_files(tmp_path) | dict.fromkeys(MANIFEST_KEYS))
    assert status(tmp_path).done == 0
    assert run_quietly(make_experiment(), tmp_path).computed == 24
    assert_cubes_equal(expected, tmp_path)


def test_store_without_any_root_is_rejected_with_remedy(tmp_path):
    run_quietly(make_experiment(), tmp_path)
    files = read_files(tmp_path) | dict.fromkeys(ROOT_KEYS, b"")
    with pytest.raises(InputError, match=r"restore zarr\.json from a backup"):
        run_quietly(make_experiment(), write_files(tmp_path, files))
    assert read_files(tmp_path) == files


def test_reformatted_json_is_not_damage(tmp_path):
    run_quietly(make_experiment(), tmp_path)
    for path in tmp_path.rglob("*.json"):
        path.write_text(json.dumps(json.loads(path.read_text()), indent=2))
    assert status(tmp_path).complete


def test_metadata_is_strict_json(tmp_path):
    def draw_with_bounds(rng, n, lower=-np.inf, upper=1.0):
        return {"u": rng.random()}

    grid, fixed = {"n": [np.inf, "Infinity!"]}, {"upper": [1, np.inf]}
    experiment = make_experiment(draw_with_bounds, grid=grid, fixed=fixed, replications=2)
    attributes = compute_cube(experiment, tmp_path).attrs
    for path in tmp_path.rglob("*.json"):
        json.loads(path.read_text(), parse_constant=pytest.fail)
    assert attributes["defaults"]["lower"] == -np.inf
    assert (attributes["experiment"]["grid"], attributes["experiment"]["fixed"]["upper"]) == (
        grid,
        fixed["upper"],
    )
    assert run_quietly(experiment, tmp_path).computed == 0


def test_merge_source_that_gains_metric_while_being_read_is_rejected(tmp_path):
    with open_test_writer(tmp_path, make_definition(metrics="")) as writer:
        source = StoredCube(tmp_path)
        add_results(writer, [0], x=np.ones((2, 1)))
    with pytest.raises(InputError, match="added a metric"):
        source.freeze_status()


def test_lazy_cube_is_verified_after_pickling(tmp_path):
    expected = compute_cube(make_experiment(), tmp_path)
    pickled = pickle.dumps(open_cube(tmp_path, chunks={}))
    xr.testing.assert_equal(expected, pickle.loads(pickled).compute())
    shutil.rmtree(tmp_path / "std")
    with pytest.raises(InputError, match="std/c"):
        pickle.loads(pickled).compute()


def test_status_html_escapes_text(tmp_path):
    with open_test_writer(tmp_path / "<b>", make_definition()) as writer:
        add_results(writer, [0], [LogRecord("warning", "<script>&", [0, 1], [0])])
    text = status(tmp_path / "<b>")._repr_html_()
    assert "2 × &lt;script&gt;&amp;" in text and "2 done, 14 pending" in text
    assert "<script>" not in text and "<b>" not in text
