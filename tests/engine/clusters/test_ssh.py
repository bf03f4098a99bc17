"""Runs through a real sshd on a second host."""

import json
import sys

import psutil
import pytest

from tests.engine.clusters.hosts import require_programs, wait_until, write_program
from tests.engine.clusters.services import start_sshd
from tests.engine.clusters.study import ReferenceRun, kill_processes

pytestmark = pytest.mark.infrastructure

DRIVER_IP, NODE_IP = "10.99.0.1", "10.99.0.2"

# Prints a port's response to a client without a certificate, in plain HTTP and over TLS.
CONNECT_WITHOUT_CERTIFICATE = """
import socket, ssl, sys
context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
for wrap_connection in (lambda connection: connection, context.wrap_socket):
    connection = socket.create_connection((sys.argv[1], int(sys.argv[2])), timeout=60)
    try:
        connection = wrap_connection(connection)
        connection.sendall(b"GET / HTTP/1.0\\r\\n\\r\\n")
        response = connection.recv(100)
    except (ssl.SSLError, ConnectionError):
        response = b""
    print("refused" if response[:1] in (b"", b"\\x15") else response)  # 0x15 starts a TLS alert
"""


@pytest.fixture
def node(host, create_host):
    node = create_host()
    host.link_to(node, "veth", DRIVER_IP, NODE_IP)
    node.ssh_options = start_sshd(node, NODE_IP)
    return node


def write_cluster_file(host, node, **changes):
    settings = {"kind": "ssh", "hosts": [NODE_IP], "cores": 1, "host": DRIVER_IP}
    settings |= {"ssh_options": node.ssh_options, **changes}
    path = host.directory / "cluster.toml"
    path.write_text("".join(f"{key} = {json.dumps(value)}\n" for key, value in settings.items()))
    return path


def assert_released(node):
    wait_until(lambda: not node.list_python_processes(), "the workers have ended")
    assert not list(node.directory.glob(".sbou-*"))


def test_run_matches_local_run_and_all_ports_require_certificate(host, node, blocking_run):
    node.hide_directory(blocking_run.directory)
    driver = host.start(*blocking_run.command, "--cluster", write_cluster_file(host, node, cores=2))
    study_pids = blocking_run.wait_until_blocked(2, driver)

    exposed_ports = {
        (address, port)
        for address, machine in ((DRIVER_IP, host), (NODE_IP, node))
        for bind_address, port in machine.list_listeners()
        if bind_address != "127.0.0.1" and port != 2222
    }
    assert {address for address, _ in exposed_ports} == {DRIVER_IP, NODE_IP}
    for address, port in exposed_ports:
        responses = host.run(
            sys.executable, "-c", CONNECT_WITHOUT_CERTIFICATE, address, port
        ).stdout.split()
        assert responses == ["refused", "refused"]
    [key_file] = node.directory.glob(".sbou-*.pem")
    secret = key_file.read_text().splitlines()[1]
    assert secret not in str([p.cmdline() for p in host.list_processes() + node.list_processes()])

    kill_processes([psutil.Process(min(study_pids)).ppid()])
    blocking_run.unblock_workers()
    assert secret not in driver.expect_exit(0)
    blocking_run.assert_same_cube(host.directory / "experiment.zarr")
    assert_released(node)
    assert not any(
        secret.encode() in f.read_bytes() for f in host.directory.rglob("*") if f.is_file()
    )


def test_unreachable_host_is_skipped_and_workers_exit_with_killed_driver(host, node, blocking_run):
    # No sshd listens on the driver.
    file = write_cluster_file(host, node, hosts=[NODE_IP, DRIVER_IP])
    driver = host.start(*blocking_run.command, "--cluster", file)
    blocking_run.wait_until_blocked(1, driver)
    wait_until(lambda: f"Continuing without {DRIVER_IP}" in driver.output, "the warning", driver)
    assert "Connection refused" in driver.output
    driver.kill()
    assert_released(node)


def test_run_works_outside_main_thread(host, node, blocking_run):
    blocking_run.unblock_workers()
    file = write_cluster_file(host, node, dashboard=True)
    arguments = f"{str(blocking_run.file)!r}, cluster={str(file)!r}"
    script = (
        "import concurrent.futures, sbou_dist\n"
        "with concurrent.futures.ThreadPoolExecutor() as threads:\n"
        f"    threads.submit(sbou_dist.run, {arguments}).result()"
    )
    assert "Dashboard: http://127.0.0.1:" in host.run(sys.executable, "-c", script).stderr
    blocking_run.assert_same_cube(host.directory / "experiment.zarr")
    assert_released(node)


def test_node_with_slow_clock_accepts_certificate(host, node):
    require_programs("faketime")
    (host.directory / "study.py").write_text("def replicate(rng): return {'value': rng.normal()}")
    run = ReferenceRun(host.directory, 'study = "study.py:replicate"\nreplications = 2')
    script = f'exec faketime --exclude-monotonic -f -2h {sys.executable} "$@"'
    write_program(node.directory, "python", script)
    file = write_cluster_file(host, node, python=str(node.directory / "python"))
    assert "2 new results" in host.start(*run.command, "--cluster", file).expect_exit(0)


def test_logins_stay_below_default_max_startups(host, node, blocking_run):
    write_program(node.directory, "python", f"touch {node.directory}/login-$$; exec cat >/dev/null")
    # The proxy completes the TCP connection at once, but delays the authentication.
    proxy = "ProxyCommand=bash -c 'exec 3<>/dev/tcp/%h/%p; sleep 1; cat <&3 & exec cat >&3'"
    options = {"python": str(node.directory / "python"), "hosts": [NODE_IP] * 24}
    file = write_cluster_file(host, node, ssh_options=[*node.ssh_options, "-o", proxy], **options)
    driver = host.start(*blocking_run.command, "--cluster", file)
    wait_until(lambda: len(list(node.directory.glob("login-*"))) == 24, "all logins", driver)
    assert len(list(host.directory.glob("sbou-logs/*"))) == 24


def test_invalid_python_path_stops_run_with_cause(host, node, blocking_run):
    file = write_cluster_file(host, node, python="/no/such python")
    output = host.start(*blocking_run.command, "--cluster", file).expect_exit(2)
    assert "/no/such python: No such file" in output
    assert "Traceback" not in output
