import ctypes
import json
import os
import warnings

import numpy as np
import pytest

from sbou_dist import RunStopped, open_cube, replay, run, status
from tests.engine.toy_study import assert_cubes_equal, compute_cube, make_experiment, run_quietly


def draw_uniform(rng, n, estimator="a"):
    return {"u": rng.random(), "zero": 0}


def draw_or_fail(rng, n, estimator="a"):
    u = rng.random()
    if u < 0.2 and "DISABLE_FAILURE" not in os.environ:
        raise ArithmeticError("too small")
    if u > 0.8:
        warnings.warn("rather large", stacklevel=1)
    return {"u": u, "zero": 0}


def test_exception_fails_only_its_result_and_can_be_retried(tmp_path, monkeypatch):
    expected = compute_cube(make_experiment(draw_uniform, replications=40), tmp_path / "expected")
    store, failed_mask = tmp_path / "s", expected["u"] < 0.2
    with pytest.warns(UserWarning, match="ArithmeticError: too small"):
        cube = run(make_experiment(draw_or_fail, replications=40), store, serial=True)
    np.testing.assert_array_equal(cube["status"], 1 + failed_mask)
    np.testing.assert_array_equal(cube["zero"], np.where(failed_mask, np.nan, 0))
    store_status = status(store)
    (failure,), (warning,) = store_status.failures, store_status.warnings
    assert (failure.count, warning.count) == (failed_mask.sum(), (expected["u"] > 0.8).sum())
    assert failed_mask.sel(**failure.cell, replication=failure.replication)
    assert "in draw_or_fail" in failure.text and "sbou_dist" not in failure.text

    where, experiment = (failure.cell, failure.replication), make_experiment(draw_or_fail)
    assert "too small" in replay(store, *where, experiment=experiment).attrs["failure"]
    with pytest.raises(ArithmeticError):
        replay(store, *where, experiment=experiment, debug=True)

    monkeypatch.setenv("DISABLE_FAILURE", "1")
    assert run_quietly(make_experiment(draw_or_fail, replications=40), store).computed == 0
    report = run_quietly(make_experiment(draw_or_fail, replications=40), store, retry_failed=True)
    assert report.computed == failed_mask.sum()
    assert_cubes_equal(expected, store)
    assert status(store).failures == []


def test_segfault_fails_only_its_result(tmp_path):
    fields = {"replications": 30, "estimators": ["a", "b"]}
    expected = compute_cube(make_experiment(draw_uniform, **fields), tmp_path / "expected")
    max_value = float(expected["u"].max())

    def draw_or_crash(rng, n, estimator):
        u = rng.random()
        if u == max_value and estimator == "a":
            ctypes.string_at(0)
        return {"u": u, "zero": 0}

    cube = compute_cube(make_experiment(draw_or_crash, **fields), tmp_path / "s", workers=2)
    failed_mask = (expected["u"] == max_value) & (expected["estimator"] == "a")
    np.testing.assert_array_equal(cube["status"], 1 + failed_mask)
    np.testing.assert_array_equal(cube["u"], expected["u"].where(~failed_mask))
    (failure,) = status(tmp_path / "s").failures
    assert "Segmentation fault" in failure.message and "in draw_or_crash" in failure.text


def test_run_stops_if_all_fail_and_resumes_after_code_fix(sbou, tmp_path):
    (tmp_path / "e.toml").write_text('study = "study.py:f"\nreplications = 100_000')
    (tmp_path / "study.py").write_text("def f(rng):\n    return {'u': rng.randon()}\n")
    process = sbou("run", "e.toml", "--workers", 1)
    assert process.returncode == 1
    assert "all failed" in process.stderr and "rng.randon()" in process.stderr
    store_status = json.loads(sbou("status", "e.zarr", "--format", "json").stdout)
    assert 20 <= store_status["failed"] < 200 and not store_status["complete"]
    (tmp_path / "study.py").write_text("def f(rng):\n    return {'u': rng.random()}\n")
    assert run_quietly(tmp_path / "e.toml", tmp_path / "e.zarr").computed == 100_000


def test_failing_cells_do_not_stop_other_cells(tmp_path):
    def divide_by_quotient(rng, n):
        return {"u": 1 / (n // 30)}

    report = run_quietly(
        make_experiment(divide_by_quotient, grid={"n": range(32)}, replications=3), tmp_path
    )
    assert (report.failed, report.remaining) == (90, 0)


def test_run_stops_if_new_estimator_always_fails(tmp_path):
    def look_up_estimator(rng, n, estimator):
        return {"u": {"a": 1}[estimator]}

    run_quietly(make_experiment(look_up_estimator, estimators=["a"], replications=5000), tmp_path)
    with pytest.raises(RunStopped, match="KeyError: 'b'"):
        run_quietly(
            make_experiment(look_up_estimator, estimators=["a", "b"], replications=5000), tmp_path
        )


def test_keep_going_runs_all_failing_replications(tmp_path):
    failing_experiment = make_experiment(lambda rng, n: {"u": 1 / 0}, replications=3000)
    with pytest.raises(RunStopped, match="ZeroDivisionError"):
        run_quietly(failing_experiment, tmp_path)
    assert run_quietly(failing_experiment, tmp_path, keep_going=True).failed == 6000
    assert (open_cube(tmp_path)["status"] == 2).all()
    assert status(tmp_path).failures[0].count == 6000
