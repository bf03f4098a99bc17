"""A loopback port that forwards to a pod through the Kubernetes API server.

kr8s's PortForward retries a rejected connection without limit or delay, and hides the cause.
"""

import asyncio
import logging
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, suppress
from typing import Any

import kr8s.asyncio
from anyio.from_thread import start_blocking_portal
from httpx_ws import WebSocketUpgradeError

from sbou_dist.errors import InputError

_DATA_CHANNEL = b"\x00"  # the first byte of each frame; the other channel carries errors

logger = logging.getLogger(__name__)


def describe_error(error: BaseException) -> str:
    """Return the message of the root cause. Timeouts and connection errors may have none."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, WebSocketUpgradeError):
        return f"HTTP {error.response.status_code} {error.response.reason_phrase}"
    if not str(error) and (cause := error.__cause__ or error.__context__):
        return f"{type(error).__name__}: {describe_error(cause)}"
    return str(error) or type(error).__name__


class _PortForward:
    def __init__(self, api: Any, namespace: str, pod_name: str, port: int) -> None:
        self._api = api
        url = f"pods/{pod_name}/portforward"
        self._request = {"namespace": namespace, "url": url, "params": {"ports": str(port)}}
        self._last_error = ""

    def _request_websocket(self) -> Any:
        # The session's own header keeps the first token.
        headers = {"Authorization": f"Bearer {token}"} if (token := self._api.auth.token) else {}
        return self._api.open_websocket(**self._request, headers=headers)

    async def open_websocket(self, stack: AsyncExitStack) -> Any:
        try:
            websocket = await stack.enter_async_context(self._request_websocket())
        except WebSocketUpgradeError as error:
            if error.response.status_code != 401:
                raise
            await self._api.reauthenticate()  # the token has expired
            websocket = await stack.enter_async_context(self._request_websocket())
        for _ in range(2):  # each channel starts with a frame that holds the port number
            await websocket.receive_bytes()
        return websocket

    async def forward_connection(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        """A failure closes the connection, which Dask retries with back-off until its timeout."""
        websocket = None
        try:
            async with AsyncExitStack() as stack:
                websocket = await self.open_websocket(stack)
                download = asyncio.create_task(_copy_from_pod(websocket, writer))
                stack.callback(download.cancel)
                while data := await reader.read(2**20):
                    await websocket.send_bytes(_DATA_CHANNEL + data)
        except Exception as error:
            if websocket is None and (message := describe_error(error)) != self._last_error:
                self._last_error = message
                logger.warning("The port forward to the scheduler's pod failed: %s", message)
        finally:
            writer.close()


async def _copy_from_pod(websocket: Any, writer: asyncio.StreamWriter) -> None:
    with suppress(Exception):  # either side has disconnected
        while (frame := await websocket.receive_bytes()).startswith(_DATA_CHANNEL):
            writer.write(frame[1:])
            await writer.drain()
        logger.warning("The port forward reports: %s", frame[1:].decode(errors="replace"))
    writer.close()


@asynccontextmanager
async def _serve_port(
    context: str | None, namespace: str, pod_name: str, port: int
) -> AsyncIterator[int]:
    forward = _PortForward(await kr8s.asyncio.api(context=context), namespace, pod_name, port)
    try:
        async with AsyncExitStack() as stack:
            await forward.open_websocket(stack)
    except Exception as error:
        raise InputError(
            f"cannot forward a port to pod {pod_name}: {describe_error(error)}. From outside the "
            f"cluster, the driver needs get and create on pods/portforward in namespace {namespace}"
        ) from error
    async with await asyncio.start_server(forward.forward_connection, "127.0.0.1") as server:
        try:
            yield server.sockets[0].getsockname()[1]
        finally:
            server.abort_clients()


@contextmanager
def open_port_forward(
    context: str | None, namespace: str, pod_name: str, port: int
) -> Iterator[int]:
    """Yield a local port that reaches `port` of the pod. Raise InputError if that is denied."""
    with (
        start_blocking_portal() as portal,
        portal.wrap_async_context_manager(_serve_port(context, namespace, pod_name, port)) as local,
    ):
        yield local
