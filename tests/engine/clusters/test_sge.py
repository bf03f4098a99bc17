"""Runs through a real single-node Grid Engine cluster."""

import re

import pytest

from tests.engine.clusters.hosts import Host, wait_until
from tests.engine.clusters.services import start_sge

pytestmark = pytest.mark.infrastructure


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    with Host(tmp_path_factory.mktemp("sge")) as host:
        start_sge(host)
        yield host


def start_driver(host, run, directory, options):
    file = directory / "cluster.toml"
    file.write_text(f'kind = "sge"\njobs = 1\nmemory = "1GiB"\ninterface = "lo"\n{options}')
    return host.start(*run.command, "--cluster", file, cwd=directory)


def wait_until_released(host):
    wait_until(lambda: not host.run("qstat").stdout, "an empty queue")


def test_job_reserves_its_resources_and_matches_local_run(host, blocking_run, tmp_path):
    options = (
        'cores = 2\njob_extra_directives = ["-pe smp 2"]\naccount = "stats"\n'
        'walltime = "1-02:00:00"\njob_script_prologue = ["[[ $BASH ]] || exit"]'
    )
    driver = start_driver(host, blocking_run, tmp_path, options)
    blocking_run.wait_until_blocked(2, driver)
    description = host.run("qstat", "-j", "sbou").stdout
    for field in (r"project: +stats", "h_rt=93600", "mem_free=512M", "smp range: 2"):
        assert re.search(field, description), description
    blocking_run.unblock_workers()
    driver.expect_exit(0)
    blocking_run.assert_same_cube(tmp_path / "experiment.zarr")
    wait_until_released(host)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ('cores = 1\njob_extra_directives = ["-i /no/input"]', "state Eqw; error .*/no/input"),
        ('cores = 1\nqueue = "gpu"', 'unknown queue "gpu"'),
    ],
)
def test_job_start_failure_stops_run_with_cause(host, blocking_run, tmp_path, options, cause):
    output = start_driver(host, blocking_run, tmp_path, options).expect_exit(2)
    assert re.search(cause, output), output
    wait_until_released(host)
