import socket
import ssl
import stat
import subprocess
import sys
from pathlib import Path

import pytest
from distributed.comm import get_address_host_port

from sbou_dist import InputError, run
from sbou_dist.engine.execution import worker_main
from sbou_dist.engine.execution.local_cluster import open_local_pool, start_local_workers


def read_handshake(address, key_file=None):
    """Return the first bytes that a Dask server sends, or none if it rejects the client."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    if key_file:
        context.load_cert_chain(key_file)
    with socket.create_connection(get_address_host_port(address), timeout=60) as tcp_socket:
        try:
            with context.wrap_socket(tcp_socket) as connection:
                return connection.recv(8)
        except ssl.SSLError, ConnectionError:
            return b""


def test_local_cluster_requires_key_from_private_directory():
    with start_local_workers(1) as workers, open_local_pool(workers, b"") as pool:
        client, directory = pool._client, Path(workers._directory)
        client.wait_for_workers(1)
        assert stat.S_IMODE(directory.stat().st_mode) == 0o700
        for address in (client.scheduler.address, *client.nthreads()):
            assert address.startswith("tls://127.0.0.1:")
            assert read_handshake(address, directory / worker_main.KEY_FILE)
            assert not read_handshake(address)
    assert not directory.exists()


def test_dashboard_without_bokeh_is_rejected(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "bokeh", None)
    with pytest.raises(InputError, match="needs bokeh"):
        run("quickstart", tmp_path / "store", dashboard=True)


def test_dashboard_address_reaches_stderr_without_logging_configuration():
    script = (
        "from sbou_dist.engine.execution.local_cluster import *\n"
        "with start_local_workers(1) as workers, open_local_pool(workers, b'', dashboard=True):\n"
        "    pass"
    )
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (0, ""), result.stderr
    assert "Dashboard: http://127.0.0.1:" in result.stderr
