"""Runs through a real single-node Slurm cluster."""

import shutil
import signal

import psutil
import pytest

from sbou_dist import open_cube
from tests.engine.clusters.hosts import DEPLOY_DIRECTORY, Host, wait_until, write_program
from tests.engine.clusters.services import start_slurm
from tests.engine.clusters.study import ReferenceRun

pytestmark = pytest.mark.infrastructure

DEMANDING_STUDY = """\
import os
from concurrent.futures import ProcessPoolExecutor
from functools import cache

import numpy as np
import psutil

NAMES = set("abcdefghijklmnop")


@cache
def allocate_table():
    return np.ones(900_000_000 - psutil.Process().memory_info().rss, np.uint8)


def replicate(rng):
    draws = {name: rng.normal() for name in NAMES}
    with ProcessPoolExecutor(1) as pool:
        value = pool.submit(abs, draws["a"] - 2 * draws["h"]).result()
    threshold = int(os.environ["MALLOC_TRIM_THRESHOLD_"])
    return {"value": value * allocate_table()[-1], "trim_threshold": threshold}
"""

# Each replication blocks until all workers have started one.
BARRIER_STUDY = """\
import os
import time
from pathlib import Path


def replicate(rng):
    markers = Path({directory!r})
    (markers / f"worker-{{os.getppid()}}").touch()
    while len(list(markers.glob("worker-*"))) < {worker_count}:
        time.sleep(0.2)
    return {{"value": rng.normal()}}
"""


@pytest.fixture(scope="module")
def slurm(tmp_path_factory):
    with Host(tmp_path_factory.mktemp("slurm")) as host:
        start_slurm(host)
        yield host


@pytest.fixture
def host(slurm):
    yield slurm
    slurm.run("scancel", "--me")
    wait_until_released(slurm)


@pytest.fixture
def directory(tmp_path):
    directory = tmp_path / "my study's $HOME"
    directory.mkdir()
    return directory


def write_cluster_file(directory, extra_options="", jobs=2, cores=1):
    path = directory / "cluster.toml"
    options = f'kind = "slurm"\njobs = {jobs}\ncores = {cores}\nmemory = "2GB"\ninterface = "lo"\n'
    path.write_text(options + extra_options)
    return path


def add_sbatch_banner(directory):
    banner = "echo 'Welcome to Cluster3'; echo '--> Checking allocation 2027...OK'"
    script = f'{banner}; {shutil.which("sbatch")} "$@" && echo "Balance: 500 hours"'
    return write_program(directory, "sbatch", script)


def list_job_ids(host):
    return set(host.run("squeue", "--noheader", "--format=%i").stdout.split())


def wait_until_released(host):
    wait_until(
        lambda: not list_job_ids(host) and not host.list_python_processes(), "an empty queue"
    )


def test_cancelled_and_timed_out_jobs_are_replaced(host, blocking_run, directory):
    driver = host.start(
        *blocking_run.command, "--cluster", write_cluster_file(directory), cwd=directory
    )
    initial_pids = blocking_run.wait_until_blocked(2, driver)
    cancelled_id, expiring_id = (
        psutil.Process(pid).environ()["SLURM_JOB_ID"] for pid in initial_pids
    )
    [key_file] = directory.glob(".sbou-*.pem")
    secret = key_file.read_text().splitlines()[1]
    assert key_file.stat().st_mode & 0o077 == 0
    assert secret not in host.run("scontrol", "write", "batch_script", cancelled_id, "-").stdout

    host.run("scontrol", "update", f"JobId={expiring_id}", "EndTime=now+2")
    host.run("scancel", cancelled_id)
    blocking_run.wait_until_blocked(4, driver)
    assert "JobState=TIMEOUT" in host.run("scontrol", "show", "job", expiring_id).stdout
    blocking_run.unblock_workers()
    assert secret not in driver.expect_exit(0)
    blocking_run.assert_same_cube(directory / "experiment.zarr")
    wait_until_released(host)
    assert not any(secret.encode() in f.read_bytes() for f in directory.rglob("*") if f.is_file())


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_queued_jobs_are_cancelled_on_signal(host, blocking_run, directory, signal_number):
    file = write_cluster_file(directory, 'job_extra_directives = ["--hold"]')
    default_signals = ("env", "--default-signal")
    driver = host.start(*default_signals, *blocking_run.command, "--cluster", file, cwd=directory)
    wait_until(lambda: list_job_ids(host), "a job is submitted", driver)
    driver.send_signal(signal_number)
    assert "Traceback" not in driver.expect_exit(1)
    assert not list_job_ids(host)
    assert not list(directory.glob(".sbou-*"))


def test_banner_and_filter_variables_do_not_hide_jobs(host, blocking_run, directory, tmp_path):
    file = write_cluster_file(directory, 'job_extra_directives = ["--hold"]', jobs=1)
    variables = {"SQUEUE_STATES": "RUNNING", "SCANCEL_STATE": "RUNNING"}
    variables["PATH"] = add_sbatch_banner(tmp_path / "bin")
    driver = host.start(*blocking_run.command, "--cluster", file, cwd=directory, **variables)
    wait_until(lambda: "JobHeldUser" in driver.output, "the warning of a held job", driver)
    assert len(list_job_ids(host)) == 1
    driver.terminate()
    driver.expect_exit(1)
    assert not list_job_ids(host)


def test_study_with_set_pool_and_full_memory_matches_local_run(host, directory):
    (directory / "study.py").write_text(DEMANDING_STUDY)
    run = ReferenceRun(directory, 'study = "study.py:replicate"\nseed = 1\nreplications = 4')
    host.run(*run.command, "--workers", 1, "--store", run.local_store)
    file = write_cluster_file(directory, jobs=1, cores=2)
    host.run("prlimit", "--nofile=24:", *run.command, "--cluster", file, cwd=directory)
    run.assert_same_cube(directory / "experiment.zarr")


@pytest.mark.slow
@pytest.mark.parametrize("is_local", [True, False])
def test_32_workers_run_with_soft_limit_of_64_files(host, directory, is_local):
    study = BARRIER_STUDY.format(directory=str(directory), worker_count=32)
    (directory / "study.py").write_text(study)
    run = ReferenceRun(directory, 'study = "study.py:replicate"\nreplications = 200')
    file = write_cluster_file(directory, "job_cpu = 1\ndeath_timeout = 240", jobs=4, cores=8)
    target = ("--workers", 32) if is_local else ("--cluster", file)
    host.run("prlimit", "--nofile=64:", *run.command, *target, cwd=directory)
    assert (open_cube(directory / "experiment.zarr")["status"] == 1).all()


def test_running_jobs_end_when_driver_is_killed(host, blocking_run, directory):
    driver = host.start(
        *blocking_run.command, "--cluster", write_cluster_file(directory, jobs=1), cwd=directory
    )
    blocking_run.wait_until_blocked(1, driver)
    driver.kill()
    blocking_run.unblock_workers()
    wait_until_released(host)


@pytest.mark.parametrize(
    ("invalid_option", "cause"),
    [
        ('queue = "gpu"', "invalid partition"),
        ('python = "/no/python"', "/no/python: No such file"),
        ('queue = "short"\nwalltime = "1-00:00:00"', "reason PartitionTimeLimit"),
    ],
)
def test_job_start_failure_stops_run_with_cause(
    host, blocking_run, directory, invalid_option, cause
):
    file = write_cluster_file(directory, invalid_option, jobs=1)
    output = host.start(*blocking_run.command, "--cluster", file, cwd=directory).expect_exit(2)
    assert cause in output
    assert "Traceback" not in output
    wait_until_released(host)


def test_driver_job_matches_local_run(host, reference_run, directory):
    script = DEPLOY_DIRECTORY / "slurm" / "driver.sbatch"
    host.run(
        "sbatch",
        script,
        reference_run.file,
        write_cluster_file(directory, jobs=1, cores=2),
        cwd=directory,
    )
    wait_until_released(host)
    reference_run.assert_same_cube(directory / "experiment.zarr")


def test_merged_array_job_matches_local_run(host, reference_run, directory, tmp_path):
    host.run(
        DEPLOY_DIRECTORY / "slurm" / "array.sh",
        reference_run.file,
        3,
        "--cpus-per-task=1",
        cwd=directory,
        PATH=add_sbatch_banner(tmp_path / "bin"),
    )
    wait_until_released(host)
    assert len(list(directory.glob("experiment.shards/*.zarr"))) == 3
    reference_run.assert_same_cube(directory / "experiment.zarr")
