"""Workaround for CPython gh-148594, by which one broken TLS connection closes all the others.

After EPIPE or ECONNRESET, `ssl` leaves the error in OpenSSL's per-thread error queue, and the next
read of each healthy socket on that event loop fails with it. This module is also a Dask preload
script (`--preload`). It imports nothing from sbou_dist, so its source runs on any scheduler.
"""

import ssl

from tornado.iostream import SSLIOStream


def patch_tls_streams() -> None:
    """Make each TLS stream of this process clear OpenSSL's error queue when it closes."""
    if SSLIOStream.close_fd.__name__ == "clear_errors_and_close":
        return
    context, original_close_fd = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), SSLIOStream.close_fd

    def clear_errors_and_close(self: SSLIOStream) -> None:
        # `ssl` does not expose ERR_clear_error, but calls it for each new connection object.
        context.wrap_bio(ssl.MemoryBIO(), ssl.MemoryBIO(), server_side=True)
        original_close_fd(self)

    SSLIOStream.close_fd = clear_errors_and_close  # type: ignore[assignment]


def dask_setup(server: object) -> None:
    patch_tls_streams()
