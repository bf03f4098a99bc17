"""The port forward, against a loopback server with the API server's WebSocket protocol."""

import socket

import pytest
from tornado import netutil, web, websocket
from tornado.httpserver import HTTPServer

from tests.engine.clusters.hosts import require_programs
from tests.engine.clusters.services import write_kubeconfig

pytestmark = [
    pytest.mark.infrastructure,
    pytest.mark.filterwarnings("ignore:'asyncio.iscoroutinefunction' is deprecated"),  # in kr8s
]


class EchoPod(websocket.WebSocketHandler):
    def prepare(self):
        self.settings["requests"].append(self.request.headers["Authorization"])
        if self.settings["requests"][-1] != f"Bearer {self.settings['token']}":
            raise web.HTTPError(401)

    def open(self):
        for channel in (0, 1):
            port = int(self.get_argument("ports")).to_bytes(2, "little")
            self.write_message(bytes([channel]) + port, binary=True)

    def on_message(self, message):
        for start in range(1, len(message), 2**15):  # the kubelet's frame size
            self.write_message(message[:1] + message[start : start + 2**15], binary=True)


class Version(web.RequestHandler):
    def get(self):
        self.write({"major": "1", "minor": "34", "gitVersion": "v1.34.0"})


@pytest.fixture
def api_server(tmp_path, monkeypatch):
    """Return the server's mutable settings. KUBECONFIG points to it."""
    require_programs(modules=["kr8s"])
    from anyio.from_thread import start_blocking_portal

    routes = [("/api/v1/namespaces/ns/pods/pod/portforward", EchoPod), ("/version/?", Version)]
    application = web.Application(routes, token="first", requests=[])
    server, sockets = HTTPServer(application), netutil.bind_sockets(0, "127.0.0.1")
    url = f"http://127.0.0.1:{sockets[0].getsockname()[1]}"
    monkeypatch.setenv("KUBECONFIG", write_kubeconfig(tmp_path / "config", "first", url))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with start_blocking_portal() as portal:
        portal.call(server.add_sockets, sockets)
        yield application.settings
        portal.call(server.stop)


def request_echo(port, data):
    with socket.create_connection(("127.0.0.1", port), timeout=60) as connection:
        connection.sendall(data)
        with connection.makefile("rb") as reader:
            return reader.read(len(data))


def test_forward_copies_data_and_renews_expired_token(api_server, tmp_path, caplog):
    from sbou_dist.engine.clusters.port_forward import open_port_forward

    data = bytes(range(256)) * 1000
    with open_port_forward(None, "ns", "pod", 8786) as port:
        assert request_echo(port, data) == data

        api_server["token"] = "second"
        with socket.create_connection(("127.0.0.1", port), timeout=60) as connection:
            assert connection.recv(1) == b""
        assert "HTTP 401 Unauthorized" in caplog.text
        assert len(api_server["requests"]) <= 4

        config = tmp_path / "config"
        config.write_text(config.read_text().replace("first", "second"))
        assert request_echo(port, data) == data


def test_error_without_message_is_described_by_its_type():
    require_programs(modules=["kr8s"])
    from sbou_dist.engine.clusters.port_forward import describe_error

    assert describe_error(ExceptionGroup("", [TimeoutError()])) == "TimeoutError"
