"""Reads, writes and listings of the keys of a Zarr store, as bytes."""

import asyncio
from collections.abc import Mapping

from zarr.abc.store import Store
from zarr.buffer import default_buffer_prototype

from sbou_dist.storage.zarr_adapter import run_coroutine

_MAX_CONCURRENT_WRITES = 16


async def fetch_bytes(store: Store, key: str) -> bytes | None:
    buffer = await store.get(key, default_buffer_prototype())
    return None if buffer is None else buffer.to_bytes()


def read_bytes(store: Store, key: str) -> bytes | None:
    """Return the content of `key`, or None if it does not exist."""
    return run_coroutine(fetch_bytes(store, key))


def write_keys(store: Store, contents: Mapping[str, bytes | None]) -> None:
    """Write the keys concurrently, deleting for None. No write is in progress after an error."""
    items = iter(contents.items())

    async def write_remaining() -> None:
        for key, content in items:
            if content is None:
                await store.delete(key)
            else:
                await store.set(key, default_buffer_prototype().buffer.from_bytes(content))

    async def write_all() -> list[BaseException | None]:
        tasks = [write_remaining() for _ in range(min(len(contents), _MAX_CONCURRENT_WRITES))]
        return await asyncio.gather(*tasks, return_exceptions=True)

    for error in run_coroutine(write_all()):
        if error is not None:
            raise error


def list_keys(store: Store, prefix: str) -> list[str]:
    async def collect_keys() -> list[str]:
        return sorted([f"{prefix}/{name}" async for name in store.list_dir(prefix)])

    return run_coroutine(collect_keys())
