"""Tests of `plan`, `replay` and `lazy_cube`."""

import json
import time

import dask
import numpy as np
import pytest
import xarray as xr
from distributed import Client, LocalCluster
from sklearn.metrics import adjusted_rand_score

from sbou_dist import Experiment, InputError, lazy_cube, plan, replay
from tests.engine.toy_study import (
    assert_cubes_equal,
    compute_cube,
    make_experiment,
    run_quietly,
    snapshot_directory,
)

SMALL_EXPERIMENT = Experiment(
    "sbou",
    replications=3,
    estimators=["spectral", "correlation"],
    grid={"T": [40, 20], "B": [0.05, 0.2]},
    fixed={"d": 12},
)


def test_plan_counts_missing_results_without_writing(sbou, tmp_path):
    source = "import time\ndef f(rng, n):\n    time.sleep(n / 100)\n    return {'u': rng.random()}"
    (tmp_path / "study.py").write_text(source)
    file = tmp_path / "e.toml"
    file.write_text(
        'study = "study.py:f"\nreplications = 2\nexclude = [{n = 2}]\ngrid.n = [1, 2, 3]'
    )
    run_quietly(file, tmp_path / "e.zarr")
    assert plan(file, tmp_path / "e.zarr").results_left == 0
    before = snapshot_directory(tmp_path)
    process = sbou("plan", file, "--replications", 902, "--pilot-seconds", 0.5, "--format", "json")
    result = json.loads(process.stdout)
    assert (result["cells"], result["excluded_cells"], result["results_left"]) == (2, 1, 1800)
    # A sleep never ends early, so this holds however busy the machine is.
    assert result["core_hours"] >= 900 * 0.04 / 3600 or result["sampled_simulations"] == 1
    assert result["worker_memory"] > 10**7 and result["disk"] >= 8 * 1804
    assert snapshot_directory(tmp_path) == before


def draw_normal(rng, n, estimator):
    return {"x": len(estimator) * rng.normal()}


def fail_if_small(rng, n):
    return {"x": 1 / (n > 3)}


def make_target_experiment(value, estimators):
    target = {"metric": "x", "value": value, "minimum": 20}
    return make_experiment(draw_normal, estimators=estimators, replications=60, target_mcse=target)


@pytest.mark.parametrize(
    ("first", "second", "expected_count"),
    [
        (make_experiment(fail_if_small), make_experiment(fail_if_small), 0),
        (make_experiment(fail_if_small), make_experiment(lambda rng, n: {"x": 1}), 12),
        (make_experiment(fail_if_small, grid={"n": [3]}), make_experiment(fail_if_small), 24),
        (make_target_experiment(0.5, ["a"]), make_target_experiment(0.5, ["a"]), 0),
        (make_target_experiment(0.5, ["a"]), make_target_experiment(0.9, ["a"]), 0),
        (make_target_experiment(0.5, ["a"]), make_target_experiment(0.5, ["a", "b" * 99]), 200),
    ],
    ids=["failed", "changed code", "none done", "same target", "looser target", "new estimator"],
)
def test_plan_counts_the_results_that_run_computes(tmp_path, first, second, expected_count):
    run_quietly(first, tmp_path)
    options = {"accept_code_change": True}
    assert plan(second, tmp_path, pilot_seconds=0, **options).results_left == expected_count
    assert run_quietly(second, tmp_path, **options).computed == expected_count


def test_replay_returns_data_of_stored_result(sbou, tmp_path):
    cube = compute_cube(SMALL_EXPERIMENT, tmp_path / "s")
    where = {"T": 20, "B": 0.2, "estimator": "spectral"}
    result = replay(tmp_path / "s", where, 2)
    stored = cube.sel(**where, replication=2)
    assert result["path"].shape == (20 * 24 + 1, 12)
    assert result["ari"] == stored["ari"].item() == result["ari"].attrs["stored"]
    assert result["ari"] == pytest.approx(
        adjusted_rand_score(result.labels, result.estimated_labels)
    )
    options = [text for name, value in where.items() for text in ("--where", f"{name}={value}")]
    process = sbou("replay", "s", *options, "--replication", 2, "--out", "r.nc")
    assert (
        process.returncode == 0
        and "(as stored)" in process.stdout
        and "stored:" not in process.stdout
    )
    xr.testing.assert_equal(xr.load_dataset(tmp_path / "r.nc"), result)
    with pytest.raises(InputError, match=r"one value of B \(0.05, 0.2\)"):
        replay(tmp_path / "s", {"T": 20, "estimator": "spectral"})
    with pytest.raises(InputError, match="from 0 to 2"):
        replay(tmp_path / "s", where, 3)


def test_lazy_cube_equals_stored_cube(tmp_path):
    experiment = SMALL_EXPERIMENT.replace(exclude=[{"T": 40, "B": 0.2}])
    lazy = lazy_cube(experiment, batch_size=2)
    assert dask.is_dask_collection(lazy)
    assert_cubes_equal(compute_cube(experiment, tmp_path), lazy.compute(scheduler="threads"))


def test_lazy_selection_computes_only_selected_batches(tmp_path):
    def draw_and_log(rng, n):
        (tmp_path / f"{n}-{time.monotonic_ns()}").touch()
        return {"u": rng.random(), "v": 1}

    lazy = lazy_cube(make_experiment(draw_and_log), metrics=["u", "v"], batch_size=4)
    assert not list(tmp_path.iterdir())
    selection = lazy.sel(n=8, replication=[5, 6])
    assert 1 < (selection["u"] + selection["v"]).mean().compute(scheduler="synchronous") < 2
    assert [path.name[0] for path in tmp_path.iterdir()] == ["8"] * 4


def test_user_client_executes_runs_and_lazy_cubes(tmp_path):
    serial = compute_cube(make_experiment(), tmp_path / "serial")
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(n_workers=1, threads_per_worker=2, **loopback) as cluster,
        Client(cluster) as client,
    ):
        assert_cubes_equal(
            serial, compute_cube(make_experiment(), tmp_path / "client", client=client)
        )
        assert_cubes_equal(serial, lazy_cube(make_experiment(), batch_size=5).compute())
        assert client.submit(np.add, 1, 1).result() == 2
