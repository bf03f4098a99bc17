import asyncio
import socket
import ssl
from contextlib import ExitStack, suppress

import pytest
from distributed import Security
from tornado.iostream import SSLIOStream, StreamClosedError

from sbou_dist.engine.clusters.openssl_workaround import patch_tls_streams


def create_tls_socket_pair(security, stack):
    context = security.get_listen_args("scheduler")["ssl_context"]
    client_context = security.get_connection_args("client")["ssl_context"]
    server, client = socket.socketpair()
    server = context.wrap_socket(server, server_side=True, do_handshake_on_connect=False)
    client = client_context.wrap_socket(client, do_handshake_on_connect=False)
    for endpoint in (client, server):
        stack.enter_context(endpoint).setblocking(False)
    for endpoint in (client, server) * 3:
        with suppress(ssl.SSLWantReadError):
            endpoint.do_handshake()
    return server, client


def test_broken_tls_stream_does_not_fail_other_connections():
    async def break_connection(server, client):
        stream = SSLIOStream(server)
        await stream.wait_for_handshake()
        client.close()
        with pytest.raises(StreamClosedError) as raised:
            await stream.write(b"x")
        assert isinstance(raised.value.real_error, ConnectionError)

    patch_tls_streams()
    security = Security.temporary()
    with ExitStack() as stack:
        healthy_socket, _ = create_tls_socket_pair(security, stack)
        asyncio.run(break_connection(*create_tls_socket_pair(security, stack)))
        with pytest.raises(ssl.SSLWantReadError):  # BrokenPipeError without the workaround
            healthy_socket.recv(1)
