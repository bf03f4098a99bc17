"""A store for the holder of a lock, which rejects writes once the lock is lost.

A check before each write is insufficient: the writer can be suspended between the two, and resume
after another run has finished. The file system or the server must reject the write itself.
"""

from collections.abc import Awaitable, Callable

from zarr.abc.buffer import Buffer
from zarr.abc.store import Store

from sbou_dist.errors import InputError
from sbou_dist.messages import format_command
from sbou_dist.storage.zarr_adapter import AsyncOnlyStore

# Sets a key's content, or deletes the key for None. Raises InputError if the lock is lost.
FencedWrite = Callable[[str, bytes | None], Awaitable[None]]


def make_lock_held_error(store_name: str) -> InputError:
    return InputError(
        f"another run is writing to {store_name}; wait for it, or use a separate store for each "
        f"run and combine them with {format_command('merge')}"
    )


def make_lock_lost_error(store_name: str) -> InputError:
    return InputError(f"another run has taken over {store_name}, or it was moved or deleted")


class FencedStore(AsyncOnlyStore):
    """Wraps a read-only store, so that every change goes through `write_key`."""

    def __init__(self, store: Store, write_key: FencedWrite) -> None:
        super().__init__(store)
        self._write_key = write_key

    @property
    def read_only(self) -> bool:
        return False

    async def set(self, key: str, value: Buffer) -> None:
        await self._write_key(key, value.to_bytes())

    async def delete(self, key: str) -> None:
        await self._write_key(key, None)
