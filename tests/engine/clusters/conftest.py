import subprocess
from contextlib import ExitStack

import pytest

from sbou_dist.engine.clusters.config import read_cluster_file
from tests.engine.clusters.hosts import Host, require_programs
from tests.engine.clusters.study import SBOU_EXPERIMENT, BlockingRun, ReferenceRun


@pytest.fixture
def read_settings(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write_and_read(text):
        (tmp_path / "cluster.toml").write_text(text, encoding="utf-8")
        return read_cluster_file(tmp_path / "cluster.toml")

    return write_and_read


@pytest.fixture
def create_launcher(read_settings):
    require_programs(modules=["dask_jobqueue"])
    from sbou_dist.engine.clusters.job_queue import QueueLauncher

    return lambda text: QueueLauncher(read_settings(text))


@pytest.fixture
def create_host(tmp_path_factory):
    with ExitStack() as stack:
        yield lambda: stack.enter_context(Host(tmp_path_factory.mktemp("host")))


@pytest.fixture
def host(create_host):
    return create_host()


def _compute_local_cube(run):
    if not run.local_store.exists():
        command = [*run.command, "--workers", "1", "--store", run.local_store]
        result = subprocess.run(command, capture_output=True, text=True)
        assert result.returncode == 0, result.stderr
    return run


@pytest.fixture(scope="session")
def _reference_runs(tmp_path_factory):
    blocking_run = BlockingRun(tmp_path_factory.mktemp("blocking"))
    return ReferenceRun(tmp_path_factory.mktemp("sbou"), SBOU_EXPERIMENT), blocking_run


@pytest.fixture
def reference_run(host, _reference_runs):
    """The built-in study. Requests `host` first, so that a skipped test computes nothing."""
    return _compute_local_cube(_reference_runs[0])


@pytest.fixture
def blocking_run(host, _reference_runs):
    """A study whose workers block midway until `unblock_workers` is called."""
    _compute_local_cube(_reference_runs[1]).block_workers()
    yield _reference_runs[1]
    _reference_runs[1].unblock_workers()
