"""The interface of a store's location, which hides whether it is a directory or an S3 prefix."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

from zarr.abc.store import Store

from sbou_dist.storage.fencing import FencedStore, FencedWrite
from sbou_dist.storage.keys import LOCK, ROOT_KEYS, STATUS


class Location(ABC):
    name: str

    @abstractmethod
    def open_store(self) -> Store:
        """Open the store read-only."""

    @abstractmethod
    def _has_prefix(self, prefix: str) -> bool:
        """Return whether any key starts with `prefix`."""

    @abstractmethod
    def _acquire_lock(self) -> AbstractContextManager[FencedWrite]: ...

    def is_empty(self) -> bool:
        """Return whether the location holds neither a store nor unrelated files."""
        if any(map(self._has_prefix, ROOT_KEYS)):
            return False
        # A lock with neither root metadata nor a status chunk is an interrupted creation.
        return not self._has_prefix(f"{STATUS}/c" if self._has_prefix(LOCK) else "")

    def create(self, initialize_store: Callable[[Store], None]) -> None:
        """Create a store unless a concurrent run has. It exists once its root metadata does."""
        with self.lock() as store:
            if self.is_empty():
                initialize_store(store)

    @contextmanager
    def lock(self) -> Iterator[Store]:
        """Yield the store for writing. Raise InputError if another writer holds the lock."""
        with self._acquire_lock() as write_key:
            yield FencedStore(self.open_store(), write_key)
