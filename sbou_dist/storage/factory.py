"""Selection of the `Location` class for a path or URL."""

import os

from sbou_dist.storage.base import Location
from sbou_dist.storage.local import LocalLocation
lazy from sbou_dist.storage.s3_location import S3Location


def resolve_location(store: str | os.PathLike[str]) -> Location:
    if isinstance(store, str) and "://" in store:
        return S3Location(store)
    return LocalLocation(store)
