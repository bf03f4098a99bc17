"""Crashes, timeouts, leaks, stragglers and descendants of study processes."""

import contextlib
import ctypes
import os
import resource
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import pytest

from sbou_dist import Experiment, InputError, open_cube, run, status
from sbou_dist.engine.execution import study_process
from sbou_dist.engine.scheduling import stragglers
from tests.engine.clusters.hosts import wait_until
from tests.engine.execution.studies import (
    collect_records,
    collect_values,
    run_supervised,
    write_experiment,
)
from tests.engine.toy_study import assert_cubes_equal, compute_cube, run_quietly

DESCENDANT_STUDY = """
    import subprocess, time
    def replicate(rng, seconds):
        # The shell exits, so that `sleep` has neither this parent nor this session.
        command = f"sleep 600 > /dev/null 2>&1 & echo $! >> {__file__}.pids"
        subprocess.run(command, shell=True, start_new_session=True)
        time.sleep(seconds)
        return {}
"""


def draw_uniform(rng, estimator="a"):
    return {"u": rng.random()}


def is_running(process_id):
    with contextlib.suppress(psutil.NoSuchProcess):
        return psutil.Process(process_id).status() != psutil.STATUS_ZOMBIE
    return False


def read_process_ids(directory):
    file = directory / "study.py.pids"
    return list(map(int, file.read_text().split())) if file.exists() else []


@pytest.mark.parametrize(
    ("fail", "cause"),
    [
        (lambda: os.abort(), "Crash: the process ended with Aborted"),
        (lambda: ctypes.PyDLL(None).system(b"sleep 600"), "Timeout: the replication took longer"),
    ],
)
def test_crash_or_timeout_in_compiled_code_fails_only_its_result(tmp_path, fail, cause):
    experiment = Experiment(draw_uniform, replications=6, estimators=["a", "b"])
    expected = compute_cube(experiment, tmp_path)["u"].values
    failing_value = expected[0, 3]

    def draw_or_fail(rng, estimator):
        if (value := rng.random()) == failing_value and estimator == "b":
            fail()
        return {"u": value}

    result = run_supervised(experiment.replace(study=draw_or_fail), timeout_seconds=0.5)
    expected[1, 3] = np.nan
    np.testing.assert_array_equal(collect_values(result, "u"), expected)
    np.testing.assert_array_equal(collect_values(result, "status"), 1 + np.isnan(expected))
    (record,) = collect_records(result)
    assert record.summary_line.startswith(cause)
    assert 'File "test_supervisor.py"' in record.text and "in draw_or_fail" in record.text
    assert "batch.py" not in record.text


def test_timeout_excludes_compilation_but_not_a_slow_first_replication(tmp_path):
    source = """
        import functools, time
        @functools.cache
        def compile_kernel():
            time.sleep(0.6)
        def replicate(rng, estimator):
            compile_kernel() if estimator == "compiled" else time.sleep(0.6)
            return {}
    """
    for estimator, expected in (("compiled", 1), ("slow", 2)):
        experiment = write_experiment(tmp_path, source, replications=1, estimators=[estimator])
        assert collect_values(run_supervised(experiment, timeout_seconds=0.3), "status") == expected


def test_replication_timeout_option_records_failure_in_serial_run(tmp_path):
    expected = compute_cube(Experiment(draw_uniform, replications=9), tmp_path / "expected")["u"]
    blocking_value = expected.values.flat[4]

    def draw_or_block(rng):
        if (value := rng.random()) == blocking_value:
            signal.pause()
        return {"u": value}

    experiment = Experiment(draw_or_block, replications=9)
    with pytest.raises(InputError, match="replication_timeout='soon' must be a duration"):
        run(experiment, tmp_path / "store", replication_timeout="soon")
    report = run_quietly(experiment, tmp_path / "store", replication_timeout="0.5s")
    assert (report.computed, report.failed) == (9, 1)
    assert status(tmp_path / "store").failures[0].replication == 4


def test_signal_handlers_work_in_study_process():
    def time_out(rng):
        signal.signal(signal.SIGALRM, lambda *_: 1 / 0)
        signal.raise_signal(signal.SIGALRM)

    (record,) = collect_records(run_supervised(Experiment(time_out, replications=1)))
    assert record.summary_line.startswith("ZeroDivisionError")


@pytest.mark.skipif(sys.platform != "linux", reason="needs an enforced address-space limit")
@pytest.mark.parametrize("is_killed", [False, True], ids=["MemoryError", "OOM killer"])
def test_leaking_process_is_replaced_without_failures(is_killed):
    retained = []

    def leak_memory(rng):
        if not retained:
            limit = psutil.Process().memory_info().vms + 200 * 2**20
            resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
        if is_killed and len(retained) == 20:
            signal.raise_signal(signal.SIGKILL)
        retained.append(np.empty(2**20))
        return {"process": os.getpid()}

    result = run_supervised(Experiment(leak_memory, replications=35))
    assert collect_values(result, "status").tolist() == [[1] * 35]
    assert len(np.unique(collect_values(result, "process"))) > 1


def test_growing_process_is_replaced_before_memory_is_exhausted(monkeypatch):
    monkeypatch.setattr(study_process, "_MIN_GROWTH_BYTES", 2**20)
    retained = []

    def leak_memory(rng):
        retained.append(np.ones(2**20))
        time.sleep(0.02)
        return {"retained_count": len(retained)}

    result = run_supervised(Experiment(leak_memory, replications=45))
    assert collect_values(result, "retained_count").max() < 45


def test_allocation_that_never_fits_is_a_failure():
    result = run_supervised(Experiment(lambda rng: np.empty(2**50), replications=3))
    assert collect_values(result, "status").tolist() == [[2, 2, 2]]


@pytest.mark.parametrize("straggler_count", [1, pytest.param(4, marks=pytest.mark.slow)])
def test_stragglers_are_named_while_the_others_complete(tmp_path, monkeypatch, straggler_count):
    monkeypatch.setattr(stragglers, "_MIN_STRAGGLER_SECONDS", 0.3)
    expected = compute_cube(Experiment(draw_uniform, replications=200), tmp_path / "expected")
    indices = range(50, 50 + 30 * straggler_count, 30)
    blocking_values, release_file = expected["u"].values.ravel()[indices], tmp_path / "release"

    def draw_or_block(rng, estimator="a"):
        value = rng.random()
        while value in blocking_values and not Path(release_file).exists():
            time.sleep(0.05)
        return {"u": value}

    def release_when_named(progress):
        is_named = all(f"replication {i} of" in "".join(progress.stragglers) for i in indices)
        if is_named and progress.finished == 200 - straggler_count:
            assert "still waiting for replication" in str(progress)
            release_file.touch()

    experiment = Experiment(draw_or_block, replications=200)
    run(experiment, tmp_path / "store", workers=1, progress=release_when_named, time_limit=120)
    assert_cubes_equal(expected, open_cube(tmp_path / "store"))


@pytest.mark.parametrize("is_serial", [True, False])
def test_descendants_end_with_run(tmp_path, is_serial):
    experiment = write_experiment(tmp_path, DESCENDANT_STUDY, replications=2, fixed={"seconds": 0})
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as unrelated_child:
        run_quietly(experiment, tmp_path / "store") if is_serial else run_supervised(experiment)
        assert unrelated_child.poll() is None
    process_ids = read_process_ids(tmp_path)
    # A run also repeats replications, to check that they are reproducible.
    assert len(process_ids) >= 2 and not any(map(is_running, process_ids))


@pytest.mark.parametrize(
    "options", [["--serial"], pytest.param(["--workers", "1"], marks=pytest.mark.slow)]
)
def test_descendants_end_after_driver_is_killed(tmp_path, options):
    write_experiment(tmp_path, DESCENDANT_STUDY)
    (tmp_path / "study.toml").write_text('study = "study.py:replicate"\nfixed.seconds = 600')
    command = [sys.executable, "-m", "sbou_dist", "run", "study.toml", *options]
    with psutil.Popen(command, cwd=tmp_path) as driver:
        try:
            wait_until(lambda: read_process_ids(tmp_path), "the replication has started")
            process_ids = [child.pid for child in driver.children(recursive=True)]
        finally:
            driver.kill()
    process_ids += read_process_ids(tmp_path)
    wait_until(lambda: not any(map(is_running, process_ids)), "all descendants have ended")
