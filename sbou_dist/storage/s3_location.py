"""The location of a store on S3. Credentials and endpoint come from AWS settings, not the URL."""

import re

from zarr.abc.store import Store
from zarr.storage import FsspecStore

from sbou_dist.errors import InputError
from sbou_dist.storage.base import Location
from sbou_dist.storage.zarr_adapter import run_coroutine
lazy from sbou_dist.storage.s3_lease import Lease

_URL = re.compile(r"s3://(?P<bucket>[\w.-]+)/(?P<prefix>[^?#]*[^?#/])/*")


class S3Location(Location):
    def __init__(self, url: str) -> None:
        match = _URL.fullmatch(url)
        if match is None:  # the message omits the URL, which may hold a password or a signature
            raise InputError(
                "a store's URL must have the form s3://BUCKET/PATH; set credentials and the "
                "endpoint in AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and AWS_ENDPOINT_URL"
            )
        try:  # imported here to report a missing optional dependency
            from sbou_dist.storage.s3_client import Bucket
        except ModuleNotFoundError as error:
            raise InputError(f"a store on S3 needs {error.name}: install sbou-dist[s3]") from error
        self._bucket, self._prefix = Bucket(match["bucket"]), match["prefix"]
        self._path = f"{match['bucket']}/{self._prefix}"
        self.name = f"s3://{self._path}"

    def open_store(self) -> Store:
        return FsspecStore(self._bucket.file_system, path=self._path, read_only=True)

    def _has_prefix(self, prefix: str) -> bool:
        try:
            return run_coroutine(self._bucket.has_prefix(f"{self._prefix}/{prefix}"))
        except OSError as error:
            raise InputError(f"cannot reach {self.name}: {error}") from error

    def _acquire_lock(self) -> Lease:
        return Lease(self._bucket, self._prefix, self.name)
