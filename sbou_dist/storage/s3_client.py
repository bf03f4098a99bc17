"""Reads and conditional (compare-and-swap) writes of the objects in an S3 bucket."""

import asyncio
import atexit
from functools import cache, partial

from botocore.exceptions import ClientError

from sbou_dist.storage.s3fs_adapter import AsyncS3FileSystem

NO_ETAG = "absent"  # stands for the ETag of an object that does not exist
# Delays between the attempts of a write that races with another (HTTP 409).
CONFLICT_DELAYS_SECONDS = (0.1, 0.3, 1.0, 3.0)


@cache
def _get_file_system() -> AsyncS3FileSystem:
    # A cached listing would hide the writes of other processes.
    file_system = AsyncS3FileSystem(asynchronous=True, use_listings_cache=False)
    atexit.register(file_system.close_client)  # aiohttp warns about a session that is still open
    return file_system


def _get_error_code(error: OSError) -> str | None:
    cause = error.__cause__
    return cause.response["Error"]["Code"] if isinstance(cause, ClientError) else None


class Bucket:
    def __init__(self, name: str) -> None:
        self.file_system = _get_file_system()
        self.quotes_etags = True  # in If-Match, as HTTP requires
        self._name = name
        self._call_api = partial(self.file_system.call_api, Bucket=name)

    async def has_prefix(self, prefix: str) -> bool:
        """Return whether a key starts with `prefix`, ignoring a console's directory marker."""
        parameters = {"Prefix": prefix, "MaxKeys": 2}
        while True:
            page = await self._call_api("list_objects_v2", **parameters)
            keys = [entry["Key"] for entry in page.get("Contents", ())]
            if any(key != prefix or not key.endswith("/") for key in keys):
                return True
            if not page.get("IsTruncated"):  # a page may be empty without being the last
                return False
            parameters["ContinuationToken"] = page["NextContinuationToken"]

    async def read_object(self, key: str) -> tuple[bytes, str]:
        """Return an object's content and ETag. A missing object has empty content."""
        try:
            return await self.file_system.fetch_object(self._name, key)
        except FileNotFoundError:
            return b"", NO_ETAG

    async def replace_object(self, key: str, etag: str, content: bytes | None) -> str | None:
        """Write `content`, or delete for None. Return the new ETag, or None if `etag` is stale.

        botocore resends a request whose response is lost, so None can follow a successful write.
        """
        delays = list(CONFLICT_DELAYS_SECONDS)
        while True:
            try:
                return await self._send_conditional_write(key, etag, content)
            except OSError as error:
                code = _get_error_code(error)
                if code in ("PreconditionFailed", "NoSuchKey"):
                    return None
                if code != "ConditionalRequestConflict" or not delays:
                    raise
            await asyncio.sleep(delays.pop(0))

    async def _send_conditional_write(self, key: str, etag: str, content: bytes | None) -> str:
        if_match = {"IfMatch": etag if self.quotes_etags else etag.strip('"')}
        if content is not None:
            condition = {"IfNoneMatch": "*"} if etag == NO_ETAG else if_match
            response = await self._call_api("put_object", Key=key, Body=content, **condition)
            return str(response["ETag"])
        if etag != NO_ETAG:
            await self._call_api("delete_object", Key=key, **if_match)
        return NO_ETAG
