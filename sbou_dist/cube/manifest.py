"""The manifest, which lists the digest of every file of a store outside its log.

A transaction writes the manifest twice: to the first key with the new digests as `pending`, before
it changes any file, and to the second key afterwards. The higher generation is current. Either
file alone thus verifies a store at rest, and one of them describes every intermediate state.
"""

import json
import zlib
from collections.abc import Buffer
from dataclasses import dataclass, field, replace

from zarr.abc.store import Store

from sbou_dist.cube.schema import STALE, STATUS
from sbou_dist.storage.keys import ROOT
from sbou_dist.storage.objects import fetch_bytes

MANIFEST_KEYS = (f"{STATUS}/manifest-0.json", f"{STATUS}/manifest-1.json")
LOST = "lost"
"""A digest that no content has."""


def compute_digest(key: str, content: Buffer | None) -> str | None:
    """Return the length and checksum of a file, or None for one that does not exist."""
    if content is None:
        return None
    view = memoryview(content)
    if not key.endswith(".json"):
        # A chunk ends in its CRC-32C, which Zarr verifies when it decodes the chunk.
        return f"{len(view)}:{view[-4:].hex()}"
    try:
        return _compute_json_digest(json.loads(bytes(view)))
    except ValueError:
        return "invalid"


def _compute_json_digest(content: object) -> str:
    text = json.dumps(content).encode()  # so that reformatting a file does not damage it
    return f"{len(text)}:{zlib.crc32(text):08x}"


def get_chunk_id(key: str) -> str:
    """Return the part of `key`, such as "c.0.1", that the arrays of one region share."""
    return key.rpartition("/")[2]


def is_array_chunk(key: str) -> bool:
    """Return whether `key` is a chunk whose ID, such as "0.1.0", is not that of a status chunk."""
    return get_chunk_id(key)[:1].isdecimal()


@dataclass(frozen=True)
class Manifest:
    """`files` and `pending` map keys to digests, where None or no entry stands for no file.

    `discarding` has the IDs of chunks whose discarded results may still have values or records.
    `discard_counts` tells a reader that values no longer match a status that it read earlier.
    """

    generation: int = 0
    files: dict[str, str | None] = field(default_factory=dict)
    pending: dict[str, str | None] = field(default_factory=dict)
    discarding: list[str] = field(default_factory=list)
    discard_counts: dict[str, int] = field(default_factory=dict)

    def accepts_digest(self, key: str, digest: str | None) -> bool:
        return digest == self.files.get(key) or digest == self.pending.get(key, LOST)

    def update_files(self, digests: dict[str, str | None]) -> Manifest:
        """Return a manifest in which `digests` are the only valid ones for their keys."""
        files: dict[str, str | None] = {k: d for k, d in (self.files | digests).items() if d}
        pending = {key: digest for key, digest in self.pending.items() if key not in digests}
        return replace(self, files=files, pending=pending)

    def encode(self) -> bytes:
        return json.dumps({**vars(self), "digest": _compute_json_digest(vars(self))}).encode()


def decode_manifest(content: bytes | None) -> Manifest | None:
    """Return None if the file is missing or damaged."""
    try:
        fields = json.loads(content or b"")
        return Manifest(**fields) if fields.pop("digest") == _compute_json_digest(fields) else None
    except ValueError, LookupError, TypeError, AttributeError:
        return None


async def fetch_manifest_files(store: Store) -> list[bytes | None]:
    return [await fetch_bytes(store, key) for key in MANIFEST_KEYS]


async def resolve_manifest(store: Store, contents: list[bytes | None]) -> Manifest:
    """Return the current one of the manifest files `contents`, or an empty one if neither is valid.

    A transaction writes values, stale flags, the status and the root, in that order. Where a file
    is new, those before it must be new too, which a copy of a changing store does not ensure.
    """
    manifests = filter(None, map(decode_manifest, contents))
    manifest = max(manifests, key=lambda item: item.generation, default=Manifest())

    async def is_written(key: str) -> bool:
        return compute_digest(key, await fetch_bytes(store, key)) == manifest.pending[key]

    if ROOT in manifest.pending and await is_written(ROOT):
        return manifest.update_files(manifest.pending)
    for name in (STATUS, STALE):
        keys = [key for key in manifest.pending if key.startswith(f"{name}/c.")]
        written_ids = {get_chunk_id(key) for key in keys if await is_written(key)}
        written = {
            key: digest
            for key, digest in manifest.pending.items()
            if (get_chunk_id(key) in written_ids or (written_ids and is_array_chunk(key)))
            and (name == STATUS or not key.startswith(f"{STATUS}/c."))
        }
        manifest = manifest.update_files(written) if written else manifest
    return manifest
