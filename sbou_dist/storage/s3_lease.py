"""The single-writer lease of a store in an S3 bucket."""

import logging
import threading
import time
import uuid
from contextlib import suppress

from sbou_dist.errors import InputError
from sbou_dist.storage.fencing import FencedWrite, make_lock_held_error, make_lock_lost_error
from sbou_dist.storage.keys import LOCK
from sbou_dist.storage.s3_client import NO_ETAG, Bucket
from sbou_dist.storage.zarr_adapter import run_coroutine

RENEWAL_SECONDS = 2.0
LEASE_SECONDS = 30.0
# The holder's write fails its precondition if it is resent after a lost response, or if the
# previous holder's last write arrives late.
_MAX_WRITE_ATTEMPTS = 3
_STALE_ETAG = f'"{"0" * 32}"'

logger = logging.getLogger(__name__)


class Lease:
    """A lock object that its holder rewrites every RENEWAL_SECONDS and empties on release.

    A lease that is unchanged for LEASE_SECONDS has expired. No clocks are compared between hosts.
    """

    def __init__(self, bucket: Bucket, prefix: str, store_name: str) -> None:
        self._bucket, self._prefix, self._store_name = bucket, prefix, store_name
        self._lock_key = f"{prefix}/{LOCK}"
        self._holder_id = uuid.uuid4().hex.encode()
        self._etags: dict[str, str] = {}
        self._released = threading.Event()

    def __enter__(self) -> FencedWrite:
        try:
            self._acquire_lock(self._wait_for_expiry())
            self._check_preconditions()
        except OSError as error:
            raise InputError(f"cannot write to {self._store_name}: {error}") from error
        threading.Thread(target=self._renew_until_released, daemon=True).start()
        return self._write_key

    def __exit__(self, *_: object) -> None:
        self._released.set()
        with suppress(OSError, InputError):  # the lease then expires, or has another holder
            run_coroutine(self._write_key(LOCK, b""))

    async def _write_key(self, name: str, content: bytes | None) -> None:
        key = f"{self._prefix}/{name}"
        for _ in range(_MAX_WRITE_ATTEMPTS):
            # The ETag is read before the holder check, so it predates the next holder's writes.
            etag = self._etags.pop(key, None) or (await self._bucket.read_object(key))[1]
            if not (await self._bucket.read_object(self._lock_key))[0].startswith(self._holder_id):
                raise make_lock_lost_error(self._store_name)
            if new_etag := await self._bucket.replace_object(key, etag, content):
                self._etags[key] = new_etag
                return
        raise OSError(f"another program changed {name} during {_MAX_WRITE_ATTEMPTS} write attempts")

    def _read_lock(self) -> tuple[bytes, str]:
        return run_coroutine(self._bucket.read_object(self._lock_key))

    def _replace_lock(self, etag: str, content: bytes) -> str | None:
        return run_coroutine(self._bucket.replace_object(self._lock_key, etag, content))

    def _wait_for_expiry(self) -> str:
        """Return the ETag of the released or expired lock. Raise InputError if it is renewed."""
        if self._read_lock()[1] == NO_ETAG:
            self._replace_lock(NO_ETAG, b"")  # so that every acquisition exercises If-Match
        content, etag = self._read_lock()
        first_etag, expiry = etag, time.monotonic() + LEASE_SECONDS
        if content:
            logger.warning("%s is locked; waiting to see if its writer is alive", self._store_name)
        while content and time.monotonic() < expiry:
            time.sleep(RENEWAL_SECONDS / 4)
            content, etag = self._read_lock()
            if content and etag != first_etag:
                raise make_lock_held_error(self._store_name)
        return etag

    def _acquire_lock(self, etag: str) -> None:
        for quotes_etags in (True, False):  # Ceph RGW compares If-Match with the unquoted ETag
            self._bucket.quotes_etags = quotes_etags
            self._replace_lock(etag, self._generate_token())
            # The response is inconclusive: a write that is resent fails its own precondition.
            content, current_etag = self._read_lock()
            if content.startswith(self._holder_id):
                return
            if current_etag != etag:
                raise make_lock_held_error(self._store_name)
        raise self._make_server_error("rejects writes with a correct If-Match header")

    def _check_preconditions(self) -> None:
        # A server that accepts one of these writes also releases the lock.
        if self._replace_lock(_STALE_ETAG, b"") or self._replace_lock(NO_ETAG, b""):
            raise self._make_server_error("ignores conditional writes")

    def _make_server_error(self, fault: str) -> InputError:
        return InputError(
            f"the server of {self._store_name} {fault}, so it cannot exclude a second writer; "
            "write to a directory and copy that afterwards"
        )

    def _generate_token(self) -> bytes:
        # An ETag is a hash of the content, so each renewal needs different content.
        return self._holder_id + b" " + uuid.uuid4().hex.encode()

    def _renew_until_released(self) -> None:
        while not self._released.wait(RENEWAL_SECONDS):
            with suppress(OSError, InputError):  # the writer's next write reports the error
                run_coroutine(self._write_key(LOCK, self._generate_token()))
