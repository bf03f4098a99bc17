"""The location of a store in a directory."""

import os
import shutil
import uuid
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path

from zarr.abc.store import Store
from zarr.storage import LocalStore

from sbou_dist.errors import InputError
from sbou_dist.storage.base import Location
from sbou_dist.storage.directory_lock import lock_directory, sync_directory
from sbou_dist.storage.fencing import FencedStore, FencedWrite


class LocalLocation(Location):
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.name = os.fspath(path)
        self._path = Path(path).expanduser().resolve()

    def open_store(self) -> Store:
        return LocalStore(self._path, read_only=True)

    def _has_prefix(self, prefix: str) -> bool:
        if self._path.is_file():
            raise InputError(f"{self.name} is a file; a store is a directory such as results.zarr")
        directory, _, name = prefix.rpartition("/")
        parent = self._path / directory
        return parent.is_dir() and any(entry.name.startswith(name) for entry in parent.iterdir())

    def _acquire_lock(self) -> AbstractContextManager[FencedWrite]:
        return lock_directory(self._path, self.name)

    def create(self, initialize_store: Callable[[Store], None]) -> None:
        if self._path.exists():
            # An empty directory may be a mount point, which a rename cannot replace.
            super().create(initialize_store)
            return
        staging = self._path.with_name(f".{self._path.name}.{uuid.uuid4().hex[:8]}")
        try:
            staging.mkdir(parents=True)
            with lock_directory(staging, self.name) as write_key:
                initialize_store(FencedStore(LocalStore(staging, read_only=True), write_key))
            staging.rename(self._path)
            sync_directory(self._path.parent)
        except OSError:
            if self.is_empty():  # otherwise a concurrent run created it, and the lock arbitrates
                raise
        finally:
            shutil.rmtree(staging, ignore_errors=True)
