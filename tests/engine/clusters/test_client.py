"""Runs through a `dask scheduler` and `dask worker` that were started manually."""

import shutil
import sys
from pathlib import Path

import psutil
import pytest

import sbou_dist
from tests.engine.clusters.hosts import SBOU_COMMAND, wait_until
from tests.engine.clusters.services import make_certificate
from tests.engine.toy_study import assert_cubes_equal

pytestmark = pytest.mark.infrastructure

DASK_COMMAND = (sys.executable, "-m", "dask")
NO_DASHBOARD = ("--no-dashboard", "--dashboard-address", "127.0.0.1:0")
ADDRESS = "tcp://127.0.0.1:8786"
SHORT_CONNECT_TIMEOUT = {"DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT": "5s"}

# The scheduler then blocks, so that the reconnection lasts several of the driver's iterations.
DISCONNECT_OTHER_CLIENTS = """
import sys, time
from distributed import Client

def disconnect(own_id, dask_scheduler):
    for client_id, stream in list(dask_scheduler.client_comms.items()):
        if client_id != own_id:
            stream.comm.abort()
    time.sleep(2)

with Client(sys.argv[1]) as client:
    client.run_on_scheduler(disconnect, client.id)
"""


def start_scheduler(host, *options, ip="127.0.0.1", **variables):
    scheduler = host.start(
        *DASK_COMMAND, "scheduler", "--host", ip, *NO_DASHBOARD, *options, **variables
    )
    host.wait_for_port(8786, scheduler)
    return scheduler


def start_worker(host, *options, scheduler=ADDRESS, ip="127.0.0.1", threads=1, **variables):
    defaults = ("--host", ip, "--nthreads", threads, "--no-nanny", *NO_DASHBOARD)
    worker = host.start(*DASK_COMMAND, "worker", scheduler, *defaults, *options, **variables)
    wait_until(lambda: "Registered to" in worker.output, "the worker has joined", worker)
    return worker


def block_package_import(directory):
    (directory / "blocked").mkdir(exist_ok=True)
    (directory / "blocked" / "sitecustomize.py").write_text(
        "import sys; sys.modules['sbou_dist'] = None"
    )
    return {"PYTHONPATH": str(directory / "blocked")}


def fake_numba_version(directory):
    dist_info = directory / "other" / "numba-0.1.dist-info"
    dist_info.mkdir(parents=True)
    (dist_info / "METADATA").write_text("Name: numba\nVersion: 0.1\n")
    return {"PYTHONPATH": f"{dist_info.parent}:{Path(sbou_dist.__file__).parents[1]}"}


def edit_package_sources(directory):
    package = shutil.copytree(Path(sbou_dist.__file__).parent, directory / "edited" / "sbou_dist")
    with (package / "kernels" / "jit.py").open("a") as source:
        source.write("_FAST_MATH = set()\n")
    return {"PYTHONPATH": str(package.parent)}


def test_tls_run_matches_local_run_and_rejects_untrusted_clients(host, reference_run, tmp_path):
    tls_options = make_certificate(host, host.directory / "keys")
    file, store = host.directory / "scheduler.json", tmp_path / "cube.zarr"
    options = (*tls_options, "--scheduler-file", file)
    start_scheduler(host, *options, **block_package_import(host.directory))
    address = "tls://127.0.0.1:8786"
    mounts = [f"mount -t tmpfs none {path}" for path in (tmp_path, reference_run.directory)]
    hide_files = ["unshare", "--mount", "sh", "-c", " && ".join([*mounts, 'exec "$@"']), "sh"]
    options = ("--host", "127.0.0.1", "--nthreads", 2, *NO_DASHBOARD, *tls_options)
    host.start(*hide_files, *DASK_COMMAND, "worker", address, *options)

    untrusted_options = make_certificate(host, host.directory / "other")
    arguments_by_message = {
        "needs --tls-ca-file": [address],
        "trusts this certificate": [address, *tls_options[:2], *untrusted_options[2:]],
        "does not expect TLS": [ADDRESS],
    }
    for message, arguments in arguments_by_message.items():
        command = (*reference_run.command, "--store", store, "--scheduler", *arguments)
        output = host.start(*command, **SHORT_CONNECT_TIMEOUT).expect_exit(2)
        assert message in output
        assert "Traceback" not in output
        assert not store.exists()

    host.run(*reference_run.command, "--store", store, "--scheduler", file, *tls_options)
    reference_run.assert_same_cube(store)
    script = (
        "from distributed import Client, Security; import sys; ca, cert, key = sys.argv[3::2]; "
        "security = Security(tls_ca_file=ca, tls_client_cert=cert, tls_client_key=key); "
        "query = '__import__(\"tornado.iostream\").iostream.SSLIOStream.close_fd.__name__'; "
        "print(Client(sys.argv[1], security=security).run_on_scheduler(eval, query))"
    )
    output = host.run(sys.executable, "-c", script, address, *tls_options).stdout
    assert output.strip() == "clear_errors_and_close"


def test_user_client_stays_open_and_tasks_use_one_thread(host):
    threads = dict.fromkeys(("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "NUMBA_NUM_THREADS"), "2")
    start_scheduler(host)
    start_worker(host, "--preload", "numba", threads=2, **threads)
    (host.directory / "script.py").write_text(f"""\
import sbou_dist
from distributed import Client

TABLE = bytes(300_000)  # a study this large is sent only to workers that request it

def replicate(rng):
    assert len(TABLE) == 300_000
    import numba, scipy.linalg, threadpoolctl
    pools = max(pool["num_threads"] for pool in threadpoolctl.threadpool_info())
    return {{"pools": pools, "numba": numba.get_num_threads()}}

with Client({ADDRESS!r}) as client:
    assert client.submit(lambda: __import__("numba").get_num_threads()).result() == 2
    experiment = sbou_dist.Experiment(study=replicate, seed=1, replications=40)
    sbou_dist.run(experiment, "cube.zarr", client=client)
    assert client.submit(abs, -1).result() == 1
""")
    host.run(sys.executable, "script.py")
    cube = sbou_dist.open_cube(host.directory / "cube.zarr")
    assert (cube["pools"] == 1).all()
    assert (cube["numba"] == 1).all()


def test_threads_of_one_worker_have_separate_global_generators(host):
    start_scheduler(host)
    start_worker(host, threads=2)
    (host.directory / "study.py").write_text(
        "import random, time\nfrom scipy.stats import norm\n"
        "def replicate(rng):\n    time.sleep(0.01)\n"
        "    return {'value': norm.rvs() + random.random()}\n"
    )
    (host.directory / "study.toml").write_text('study = "study.py:replicate"\nreplications = 300')
    command = (*SBOU_COMMAND, "run", "study.toml")
    host.run(*command, "--scheduler", ADDRESS)
    host.run(*command, "--serial", "--store", "serial.zarr")
    assert_cubes_equal(host.directory / "study.zarr", host.directory / "serial.zarr")


def test_study_process_on_surviving_worker_ends_after_driver_is_killed(host, blocking_run):
    start_scheduler(host)
    worker = start_worker(host)
    driver = host.start(*blocking_run.command, "--scheduler", ADDRESS)
    blocking_run.wait_until_blocked(1, driver)
    driver.kill()
    wait_until(lambda: not psutil.Process(worker.pid).children(), "its children have ended", worker)


@pytest.mark.parametrize(
    ("make_incompatible", "message"),
    [(block_package_import, "sbou_dist"), (edit_package_sources, "where the driver has")],
)
def test_incompatible_worker_is_rejected_before_any_task(
    host, blocking_run, make_incompatible, message
):
    start_scheduler(host)
    start_worker(host, **make_incompatible(host.directory))
    output = host.start(*blocking_run.command, "--scheduler", ADDRESS).expect_exit(2)
    assert "cannot use worker tcp://127.0.0.1:" in output
    assert message in output
    assert not blocking_run.get_worker_pids("calls")
    assert not (host.directory / "experiment.zarr").exists()


def test_late_incompatible_worker_computes_nothing_and_run_resumes(host, blocking_run):
    start_scheduler(host)
    compatible_worker = start_worker(host)
    driver = host.start(*blocking_run.command, "--scheduler", ADDRESS)
    study_pids = blocking_run.wait_until_blocked(1, driver)
    assert {psutil.Process(pid).ppid() for pid in study_pids} == {compatible_worker.pid}
    incompatible_worker = start_worker(host, **fake_numba_version(host.directory))
    assert "numba 0.1 where the driver has" in driver.expect_exit(2)
    assert blocking_run.get_worker_pids("calls") == study_pids

    incompatible_worker.kill()
    blocking_run.unblock_workers()
    host.run(*blocking_run.command, "--scheduler", ADDRESS)
    blocking_run.assert_same_cube(host.directory / "experiment.zarr")


def test_module_missing_on_worker_stops_run_without_recording_failures(host):
    start_scheduler(host)
    start_worker(host)
    library = host.directory / "library"
    library.mkdir()
    (library / "only_on_the_driver.py").write_text("VALUE = 1.0\n")
    (host.directory / "importer.py").write_text(
        "def replicate(rng):\n    import only_on_the_driver\n"
        "    return {'value': only_on_the_driver.VALUE}\n"
    )
    (host.directory / "importer.toml").write_text(
        'study = "importer.py:replicate"\nseed = 1\nreplications = 5'
    )
    path = f"{library}:{Path(sbou_dist.__file__).parents[1]}"
    driver = host.start(
        *SBOU_COMMAND, "run", "importer.toml", "--scheduler", ADDRESS, PYTHONPATH=path
    )
    assert "No module named 'only_on_the_driver'" in driver.expect_exit(2)


@pytest.mark.slow
def test_cold_workers_run_with_shared_or_unwritable_compile_cache(host, reference_run):
    start_scheduler(host)
    (host.directory / "a file").touch()
    for cache in ("shared", "shared", "a file/unwritable"):
        start_worker(host, NUMBA_CACHE_DIR=str(host.directory / cache))
    host.run(*reference_run.command, "--scheduler", ADDRESS)
    reference_run.assert_same_cube(host.directory / "experiment.zarr")
    assert list((host.directory / "shared").rglob("*.nbc"))


def test_network_partition_does_not_change_results(host, create_host, blocking_run):
    # Dask's minimum TCP timeout, in place of the default of 30 s.
    host.environment["DASK_DISTRIBUTED__COMM__TIMEOUTS__TCP"] = "11s"
    nodes = [create_host(), create_host()]
    for index, node in enumerate(nodes):
        host.link_to(node, f"veth{index}", f"10.99.{index}.1", f"10.99.{index}.2")
    start_scheduler(host, ip="10.99.0.1")
    nodes[1].run("ip", "route", "add", "10.99.0.1", "via", "10.99.1.1")
    address = "tcp://10.99.0.1:8786"
    for index, node in enumerate(nodes):
        start_worker(node, scheduler=address, ip=f"10.99.{index}.2")
    driver = host.start(*blocking_run.command, "--scheduler", address)
    blocking_run.wait_until_blocked(2, driver)

    # Without its address, the node drops each packet silently.
    nodes[1].run("ip", "address", "flush", "dev", "veth1")
    blocking_run.unblock_workers()
    driver.expect_exit(0)
    blocking_run.assert_same_cube(host.directory / "experiment.zarr")


def test_run_continues_after_client_reconnects(host, blocking_run):
    start_scheduler(host)
    start_worker(host)
    driver = host.start(*blocking_run.command, "--scheduler", ADDRESS)
    blocking_run.wait_until_blocked(1, driver)
    host.run(sys.executable, "-c", DISCONNECT_OTHER_CLIENTS, ADDRESS)
    blocking_run.unblock_workers()
    driver.expect_exit(0)
    blocking_run.assert_same_cube(host.directory / "experiment.zarr")


def test_paused_worker_is_reported_and_stops_run(host, blocking_run):
    start_scheduler(host)
    start_worker(host, "--memory-limit", "10MB")
    script = (
        "from sbou_dist.engine.execution import executors\n"
        "executors._PAUSE_POLL_SECONDS = executors._PAUSE_TIMEOUT_SECONDS = 0.5\n"
        "from sbou_dist.cli.main import main; main()"
    )
    arguments = ("run", blocking_run.file, "--scheduler", ADDRESS)
    output = host.start(sys.executable, "-c", script, *arguments).expect_exit(1)
    assert "Dask has paused worker tcp://127.0.0.1:" in output


def test_run_reports_killed_scheduler_and_resumes(host, blocking_run):
    scheduler = start_scheduler(host)
    worker = start_worker(host)
    driver = host.start(*blocking_run.command, "--scheduler", ADDRESS, **SHORT_CONNECT_TIMEOUT)
    blocking_run.wait_until_blocked(1, driver)
    scheduler.kill()
    output = driver.expect_exit(1)
    assert "scheduler" in output
    assert "Traceback" not in output
    worker.kill()
    blocking_run.unblock_workers()
    status = sbou_dist.open_cube(host.directory / "experiment.zarr")["status"]
    assert set(status.values.flat) == {0, 1}

    start_scheduler(host)
    start_worker(host)
    host.run(*blocking_run.command, "--scheduler", ADDRESS)
    blocking_run.assert_same_cube(host.directory / "experiment.zarr")


def test_local_run_listens_on_loopback_only(host, blocking_run):
    driver = host.start(*blocking_run.command, "--workers", 2)
    blocking_run.wait_until_blocked(2, driver)
    assert {address for address, _ in host.list_listeners()} == {"127.0.0.1"}
    blocking_run.unblock_workers()
    driver.expect_exit(0)
