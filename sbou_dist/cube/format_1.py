"""Read-only access to a store of format 1, which has no manifest."""

import json

from zarr.abc.buffer import Buffer, BufferPrototype
from zarr.abc.store import ByteRequest, Store

from sbou_dist.cube.manifest import Manifest, get_chunk_id
from sbou_dist.cube.schema import STALE, get_chunk_key
from sbou_dist.cube.verified_store import DigestMismatchError, VerifiedStore
from sbou_dist.storage.keys import LOG, ROOT
from sbou_dist.storage.objects import list_keys, read_bytes
from sbou_dist.storage.zarr_adapter import run_coroutine

FORMAT_1_STALE = f"{LOG}/stale"
FORMAT_1_INVENTORY = f"{LOG}/chunks.json"


class Format1Store(VerifiedStore):
    """Presents the keys of the current format. The inventory lists the chunks of each metric."""

    def __init__(self, store: Store) -> None:
        super().__init__(store)
        try:
            inventory = json.loads(read_bytes(store, FORMAT_1_INVENTORY) or b"{}")
        except ValueError:
            inventory = {}
        self._inventory = {get_chunk_key(n, index) for n in inventory for index in inventory[n]}

    @property
    def is_migrated(self) -> bool:
        """Whether a writer has migrated the store, as of the last `detect_migration`."""
        return ROOT in self.manifest.files

    def detect_migration(self) -> bool:
        run_coroutine(self._refresh_manifest())
        return self.is_migrated

    async def get(
        self, key: str, prototype: BufferPrototype, byte_range: ByteRequest | None = None
    ) -> Buffer | None:
        if self.is_migrated:
            return await super().get(key, prototype)
        stored_key = f"{FORMAT_1_STALE}/{get_chunk_id(key)}" if key.startswith(f"{STALE}/") else key
        buffer = await self._store.get(stored_key, prototype)
        if buffer is None and key in self._inventory:
            await self._refresh_manifest()
            if ROOT in self.manifest.files:
                return await super().get(key, prototype)
            raise DigestMismatchError(key)
        self._check_discard_count(key, Manifest())
        return buffer

    def list_expected_keys(self, prefix: str) -> set[str]:
        if self.is_migrated:
            return super().list_expected_keys(prefix)
        if prefix == STALE:
            return {f"{STALE}/{get_chunk_id(k)}" for k in list_keys(self._store, FORMAT_1_STALE)}
        expected = {key for key in self._inventory if key.startswith(f"{prefix}/")}
        return expected.union(list_keys(self._store, prefix))
