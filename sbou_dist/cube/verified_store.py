"""A Zarr store that checks each read against the manifest, and writes in transactions."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from zarr.abc.buffer import Buffer, BufferPrototype
from zarr.abc.store import ByteRequest, Store

from sbou_dist.cube.manifest import (
    LOST,
    MANIFEST_KEYS,
    Manifest,
    compute_digest,
    decode_manifest,
    fetch_manifest_files,
    get_chunk_id,
    is_array_chunk,
    resolve_manifest,
)
from sbou_dist.cube.schema import STALE, STATUS
from sbou_dist.storage.keys import ROOT, ROOT_COPY
from sbou_dist.storage.objects import list_keys, read_bytes, write_keys
from sbou_dist.storage.zarr_adapter import AsyncOnlyStore, run_coroutine


class DigestMismatchError(ValueError):
    """A file is missing, or is not the version that the manifest lists."""


class ResultsDiscardedError(Exception):
    """A writer discarded results of a chunk after this reader had read their status."""


def _get_write_phase(key: str) -> int:
    """Return 0 for values and array metadata, which a transaction writes first, or else 1 to 4."""
    directory = key.rpartition("/c.")[0]
    return {STALE: 1, STATUS: 2}.get(directory) or {ROOT_COPY: 3, ROOT: 4}.get(key, 0)


class VerifiedStore(AsyncOnlyStore):
    def __init__(self, store: Store) -> None:
        super().__init__(store)
        self.manifest = Manifest()
        self._manifest_files: list[bytes | None] = []
        self._staged: dict[str, bytes | None] | None = None
        self._status_discard_counts: dict[str, int] = {}
        run_coroutine(self._refresh_manifest())

    @property
    def read_only(self) -> bool:
        return self._staged is None

    async def _refresh_manifest(self) -> None:
        contents = await fetch_manifest_files(self._store)
        if contents != self._manifest_files:
            manifest = await resolve_manifest(self._store, contents)
            self._manifest_files = contents
            if manifest.generation > self.manifest.generation:
                self.manifest = manifest

    async def get(
        self, key: str, prototype: BufferPrototype, byte_range: ByteRequest | None = None
    ) -> Buffer | None:
        if self._staged and key in self._staged:
            content = self._staged[key]
            return None if content is None else prototype.buffer.from_bytes(content)
        while True:
            manifest = self.manifest
            buffer = await self._store.get(key, prototype)
            digest = compute_digest(key, None if buffer is None else buffer.as_buffer_like())
            if manifest.accepts_digest(key, digest):
                self._check_discard_count(key, manifest)
                return buffer
            # A mismatch proves damage only if no writer changed the manifest during the read.
            await self._refresh_manifest()
            if self.manifest.generation == manifest.generation:
                raise DigestMismatchError(key)

    def _check_discard_count(self, key: str, manifest: Manifest) -> None:
        chunk_id = get_chunk_id(key)
        count = manifest.discard_counts.get(chunk_id, 0)
        if key.startswith(f"{STATUS}/c."):
            self._status_discard_counts.setdefault(chunk_id, count)
        elif self._status_discard_counts.get(chunk_id, count) != count:
            raise ResultsDiscardedError(key)
        elif is_array_chunk(key):
            counts = manifest.discard_counts.items()
            if any(self._status_discard_counts.get(other, n) != n for other, n in counts):
                raise ResultsDiscardedError(key)

    def list_expected_keys(self, prefix: str) -> set[str]:
        """Return the keys in the directory `prefix` that exist or that should exist."""
        start = f"{prefix}/"
        expected = {key for key in self.manifest.files if key.startswith(start)}
        return expected.union(list_keys(self._store, prefix))

    def find_damaged_manifests(self) -> list[str]:
        return [key for key in MANIFEST_KEYS if not decode_manifest(read_bytes(self._store, key))]

    async def set(self, key: str, value: Buffer) -> None:
        self.stage_file(key, value.to_bytes())

    async def delete(self, key: str) -> None:
        self.stage_file(key, None)

    def stage_file(self, key: str, content: bytes | None) -> None:
        if self._staged is None:
            raise RuntimeError(f"{key} cannot be written outside open_transaction")
        self._staged[key] = content

    def mark_lost(self, keys: Iterable[str]) -> None:
        """Reject any content of `keys`, so that a transaction cannot skip them as unchanged."""
        self.manifest = self.manifest.update_files(dict.fromkeys(keys, LOST))

    def reset_manifest(self, files: dict[str, str | None]) -> None:
        """Start a manifest from the digests `files`. Both manifest files exist afterwards."""
        self.manifest = Manifest(self.manifest.generation, files)
        self._write_manifest(MANIFEST_KEYS[1], self.manifest)

    def _write_manifest(self, key: str, manifest: Manifest) -> None:
        manifest = replace(manifest, generation=self.manifest.generation + 1)
        write_keys(self._store, {key: manifest.encode()})
        self.manifest = manifest

    def _settle_pending(self) -> None:
        """Adopt the files of an interrupted transaction, each in its old or its new version."""
        digests = {}
        for key, expected in self.manifest.pending.items():
            digest = compute_digest(key, read_bytes(self._store, key))
            digests[key] = digest if self.manifest.accepts_digest(key, digest) else expected
        if digests:
            self.manifest = self.manifest.update_files(digests)

    @contextmanager
    def open_transaction(self, **manifest_changes: Any) -> Iterator[None]:
        """Hold writes in memory, and commit them on success. The store must be locked.

        A kill may leave any prefix of the write order, so each prefix must be a valid store.
        """
        self._settle_pending()
        staged = self._staged = {}
        try:
            yield
        finally:
            self._staged = None
        digests = {key: compute_digest(key, content) for key, content in staged.items()}
        changed = {key: d for key, d in digests.items() if d != self.manifest.files.get(key)}
        if not changed and not manifest_changes:
            return
        intent = replace(self.manifest, pending=changed, **manifest_changes)
        self._write_manifest(MANIFEST_KEYS[0], intent)
        phases: dict[int, dict[str, bytes | None]] = {}
        for key in changed:
            phases.setdefault(_get_write_phase(key), {})[key] = staged[key]
        for phase in sorted(phases):
            write_keys(self._store, phases[phase])
        self._write_manifest(MANIFEST_KEYS[1], intent.update_files(changed))
