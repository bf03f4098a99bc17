"""The only module that uses private APIs of s3fs. tests/storage/test_adapters.py checks them."""

from collections.abc import Awaitable, Callable
from typing import Any

from aiohttp import ClientError
from botocore.exceptions import BotoCoreError
from botocore.parsers import ResponseParserError
from s3fs import S3FileSystem
from s3fs.core import _error_wrapper

from sbou_dist.storage.zarr_adapter import run_coroutine


def _translate_errors[**P, R](function: Callable[P, Awaitable[R]]) -> Callable[P, Awaitable[R]]:
    async def call_function(*arguments: P.args, **parameters: P.kwargs) -> R:
        try:
            return await function(*arguments, **parameters)
        except (BotoCoreError, ClientError, ResponseParserError) as error:
            raise OSError(str(error)) from error

    return call_function


class AsyncS3FileSystem(S3FileSystem):
    """Raises OSError, like a disk, also for network errors and missing credentials."""

    _call_s3 = _translate_errors(S3FileSystem._call_s3)
    # These two receive responses outside `_call_s3`.
    _cat_file = _translate_errors(S3FileSystem._cat_file)
    _ls = _translate_errors(S3FileSystem._ls)

    async def call_api(self, operation: str, **parameters: Any) -> Any:
        """Call a botocore operation, such as "put_object"."""
        return await self._call_s3(operation, **parameters)

    @_translate_errors
    async def fetch_object(self, bucket: str, key: str) -> tuple[bytes, str]:
        """Return an object's content and ETag. A truncated response is retried."""

        async def send_request() -> tuple[bytes, str]:
            response = await self._call_s3("get_object", Bucket=bucket, Key=key)
            async with response["Body"] as body:
                return await body.read(), response["ETag"]

        return await _error_wrapper(send_request, retries=self.retries)

    def close_client(self) -> None:
        if self._s3:
            run_coroutine(self._s3.close())
