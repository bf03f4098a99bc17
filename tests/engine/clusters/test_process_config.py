import os
import subprocess
import sys

import pytest

from sbou_dist.engine.clusters.tls import DASK_MODULE
from sbou_dist.engine.execution.subprocesses import start_child
from tests.engine.clusters.hosts import wait_until
from tests.engine.clusters.services import make_certificate

SET_FILE_LIMIT = "import resource; resource.setrlimit(resource.RLIMIT_NOFILE, (64, 300))\n"

INSPECT_WORKER = """
import sys
from distributed import Client, Security
ca, cert, key = sys.argv[2::2]
security = Security(tls_ca_file=ca, tls_client_cert=cert, tls_client_key=key)
with Client("tls://127.0.0.1:8786", security=security) as client:
    assert client.submit(abs, -1).result(60) == 1
    query = '__import__("tornado.iostream").iostream.SSLIOStream.close_fd.__name__'
    for nanny in (True, False):
        assert [*client.run(eval, query, nanny=nanny).values()] == ["clear_errors_and_close"]
    assert client.run_on_scheduler(eval, query) == "clear_errors_and_close"
"""


def test_child_does_not_inherit_allocator_and_hash_seed_of_nanny(tmp_path, monkeypatch):
    (tmp_path / "probe.py").write_text(
        "import os; print(os.environ['MALLOC_TRIM_THRESHOLD_'], hash('a'))"
    )
    monkeypatch.syspath_prepend(tmp_path)

    def run_probe():
        return start_child("probe", environment={}, stdout=subprocess.PIPE).communicate()[0]

    expected = run_probe()
    monkeypatch.setenv("MALLOC_TRIM_THRESHOLD_", "65536")
    monkeypatch.setenv("PYTHONHASHSEED", "6640")
    assert run_probe() == expected


def test_command_loads_study_with_hash_seed_of_workers(sbou, tmp_path):
    (tmp_path / "study.py").write_text(
        "import os, sys; print(sys.flags.hash_randomization, flush=True); os._exit(0)"
    )
    (tmp_path / "study.toml").write_text('study = "study.py:replicate"')
    result = sbou("run", "study.toml", env=os.environ | {"PYTHONHASHSEED": "1"})
    assert (result.stdout + result.stderr).strip() == "0"


def test_soft_file_limit_is_raised_and_hard_limit_rejects_too_many_workers():
    script = SET_FILE_LIMIT + (
        "from sbou_dist.engine.clusters.file_limit import raise_file_limit\n"
        "raise_file_limit(32)\n"
        "files = [open('/dev/null') for _ in range(4 * 32)]\n"
        "print('opened'); raise_file_limit(100)"
    )
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.stdout == "opened\n"
    assert "InputError: a run on 100 workers needs" in result.stderr
    assert "(ulimit -Hn) is 300" in result.stderr


@pytest.mark.infrastructure
def test_worker_ignores_memory_limit_and_all_processes_have_openssl_workaround(host):
    tls_options = make_certificate(host, host.directory)
    command, options = (sys.executable, "-m", DASK_MODULE), ("--host", "127.0.0.1", *tls_options)
    host.wait_for_port(8786, host.start(*command, "scheduler", "--no-dashboard", *options))
    worker = host.start(*command, "worker", "tls://127.0.0.1:8786", "--memory-limit=10MB", *options)
    wait_until(lambda: "Registered to" in worker.output, "the worker has joined", worker)
    host.run(sys.executable, "-c", INSPECT_WORKER, *tls_options)
