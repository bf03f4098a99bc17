"""Runs in subprocesses that end by a signal, a time limit or a full disk."""

import contextlib
import os
import random
import signal
import subprocess
import sys
import time

import psutil
import pytest

from sbou_dist import InputError, open_cube
from tests.engine.toy_study import (
    assert_cubes_equal,
    assert_partial_cube_matches,
    compute_cube,
    run_quietly,
)

STUDY_SOURCE = """
import os, time
def replicate(rng, n):
    time.sleep(float(os.environ.get("SLEEP_SECONDS", 0)))
    return {"u": rng.random(), "v": rng.normal(), "zero": 0}
"""


class RunHarness:
    def __init__(self, directory):
        self.file, self.store, self.drivers = directory / "e.toml", directory / "e.zarr", []
        (directory / "study.py").write_text(STUDY_SOURCE)
        self.file.write_text(
            'study = "study.py:replicate"\nreplications = 3000\ngrid.n = [1, 2, 3]'
        )
        self.expected = compute_cube(self.file, directory / "expected")

    def start_driver(self, *options, sleep_seconds=0.05, flush_seconds=0.2):
        # Short batches keep the driver writing, so that SIGKILL also arrives during writes.
        script = (
            "from sbou_dist.engine.scheduling import driver_loop, work_queue;"
            "from sbou_dist.cli.main import main;"
            f"driver_loop._FLUSH_SECONDS = {flush_seconds};"
            "work_queue._MIN_BATCH_SECONDS = work_queue._DEFAULT_BATCH_SECONDS = 0.03;"
            "main()"
        )
        command = [sys.executable, "-c", script, "run", "e.toml", "--workers", "2", *options]
        environment = {**os.environ, "SLEEP_SECONDS": str(sleep_seconds)}
        driver = psutil.Popen(
            command, cwd=self.file.parent, env=environment, stderr=subprocess.PIPE, text=True
        )
        self.drivers.append(driver)
        return driver

    def count_done_results(self):
        with contextlib.suppress(InputError):
            return assert_partial_cube_matches(self.store, self.expected)
        return 0

    def wait_for_results(self, count):
        """Poll the store, which also tests a reader that is concurrent with the writer."""
        deadline = time.monotonic() + 240
        while self.count_done_results() < count:
            assert time.monotonic() < deadline and self.drivers[-1].poll() is None
            time.sleep(0.2)

    def stop_driver(self, driver, signal_number):
        workers = driver.children(recursive=True)
        driver.send_signal(signal_number)
        # Workers share the driver's standard error, so this returns only when all have exited.
        stderr = driver.communicate(timeout=120)[1]
        for worker in workers:
            with contextlib.suppress(psutil.NoSuchProcess):
                while worker.status() != psutil.STATUS_ZOMBIE:
                    time.sleep(0.01)
        return stderr

    def assert_resumes(self):
        pending_count = self.expected["status"].size - self.count_done_results()
        assert run_quietly(self.file, self.store).computed == pending_count
        assert_cubes_equal(self.expected, self.store)


@pytest.fixture
def harness(tmp_path):
    harness = RunHarness(tmp_path)
    yield harness
    for driver in harness.drivers:
        if driver.poll() is None:
            driver.kill()
            driver.communicate()


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.extended
def test_signal_flushes_buffered_results(harness, signal_number):
    driver = harness.start_driver(flush_seconds=1000)
    harness.wait_for_results(1)
    flushed_count = harness.count_done_results()
    with pytest.raises(InputError, match="another run is writing"):
        run_quietly(harness.file, harness.store)
    next(
        line for line in driver.stderr if "results" in line and int(line.split()[0]) > flushed_count
    )
    stderr = harness.stop_driver(driver, signal_number)
    assert driver.returncode == 1 and signal_number.name in stderr and "Traceback" not in stderr
    assert harness.count_done_results() > flushed_count
    harness.assert_resumes()


@pytest.mark.parametrize("kill_count", [3, pytest.param(30, marks=pytest.mark.slow)])
@pytest.mark.extended
def test_store_stays_valid_after_driver_is_killed(harness, kill_count):
    rng, done_count = random.Random(kill_count), 0
    for attempt in range(kill_count):
        driver = harness.start_driver(sleep_seconds=0.02, flush_seconds=0)
        if attempt % 3:
            harness.wait_for_results(done_count + 1)
        time.sleep(rng.uniform(0, 1 if attempt % 3 else 3))
        harness.stop_driver(driver, signal.SIGKILL)
        previous_count = done_count
        exists = harness.store.exists()
        done_count = assert_partial_cube_matches(harness.store, harness.expected) if exists else 0
        assert done_count >= previous_count
    assert 0 < done_count < 9000
    harness.assert_resumes()


@pytest.mark.extended
def test_worker_holding_gil_exits_with_driver(harness, tmp_path):
    source = "import ctypes\ndef replicate(rng, n):\n    print('in'); ctypes.PyDLL(None).sleep(999)"
    (tmp_path / "study.py").write_text(source)
    driver = harness.start_driver()
    next(line for line in driver.stderr if line.startswith("in"))
    workers = driver.children()
    harness.stop_driver(driver, signal.SIGKILL if sys.platform == "linux" else signal.SIGTERM)
    assert len(workers) == 2


@pytest.mark.extended
def test_killed_workers_are_replaced_without_failures(harness):
    driver = harness.start_driver(sleep_seconds=0.001)
    harness.wait_for_results(1)
    for worker in driver.children():
        worker.kill()
    stderr = driver.communicate(timeout=300)[1]
    assert driver.returncode == 0 and "Traceback" not in stderr, stderr
    assert_cubes_equal(harness.expected, harness.store)


def test_time_limit_leaves_resumable_store(harness):
    driver = harness.start_driver("--time-limit", "4s")
    assert "left: run again" in driver.communicate(timeout=300)[1]
    assert driver.returncode == 1
    assert (open_cube(harness.store)["status"] == 0).any()
    harness.assert_resumes()


@pytest.mark.infrastructure
def test_full_disk_leaves_resumable_store(harness, tmp_path):
    (tmp_path / "disk").mkdir()
    script = 'mount -t tmpfs -o size=128k none disk || exit 77; "$@"; s=$?; cp -r disk/* .; exit $s'
    arguments = ["run", "e.toml", "--serial", "--store", "disk/e.zarr"]
    try:
        subprocess.run(["unshare", "-rm", "true"], check=True, capture_output=True)
    except OSError, subprocess.CalledProcessError:
        pytest.skip("needs a private mount namespace")
    command = ["unshare", "-rm", "sh", "-c", script, "sh", sys.executable, "-m", "sbou_dist"]
    process = subprocess.run(command + arguments, cwd=tmp_path, capture_output=True, text=True)
    if process.returncode == 77:
        pytest.skip("needs to mount a tmpfs")
    assert process.returncode == 1 and "No space left" in process.stderr
    assert "Traceback" not in process.stderr
    assert assert_partial_cube_matches(harness.store, harness.expected) < 9000
    harness.assert_resumes()
