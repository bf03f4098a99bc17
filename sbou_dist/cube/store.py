"""Access to the arrays and JSON records of a store, with integrity checks and without xarray."""

import math
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from operator import lt
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from zarr.abc.store import Store
from zarr.storage import StorePath

from sbou_dist.cube import schema
from sbou_dist.cube.attributes import read_definition
from sbou_dist.cube.format_1 import Format1Store
from sbou_dist.cube.manifest import Manifest
from sbou_dist.cube.strict_json import decode_json, encode_json
from sbou_dist.cube.verified_store import ResultsDiscardedError, VerifiedStore
from sbou_dist.errors import InputError
from sbou_dist.messages import format_command
from sbou_dist.storage.base import Location
from sbou_dist.storage.factory import resolve_location
from sbou_dist.storage.keys import ROOT, ROOT_COPY, ROOT_KEYS
from sbou_dist.storage.objects import read_bytes, write_keys

# What the codecs and `VerifiedStore` raise on damage. An OSError does not prove it, and propagates.
_DECODING_ERRORS = (ValueError, RuntimeError)
_MAX_TRANSACTION_BYTES = 2**26


def read_json(store: Store, key: str) -> Any:
    """Return the parsed JSON at `key`, or None if the key does not exist."""
    content = read_bytes(store, key)
    return None if content is None else decode_json(content)


def write_json(store: Store, key: str, content: Any) -> None:
    write_keys(store, {key: encode_json(content)})


def _read_root(store: Store, keys: tuple[str, ...]) -> tuple[Any, int]:
    """Return the first of `keys` that holds root metadata, and its format version, or (None, 0)."""
    for key in keys:
        with suppress(ValueError, LookupError, TypeError):
            root = read_json(store, key)
            return root, int(root["attributes"]["format_version"])
    return None, 0


def _open_files(store: Store, store_name: str) -> tuple[VerifiedStore, Any]:
    """Return `store` with verified reads, and its root metadata or None."""
    root, version = _read_root(store, ROOT_KEYS)
    if version > schema.FORMAT_VERSION:
        raise InputError(
            f"{store_name} has the newer format {version}; upgrade sbou-dist to open it"
        )
    files = VerifiedStore(store)
    if version == 1 and ROOT not in files.manifest.files:
        return Format1Store(store), root
    if verified_root := _read_root(files, ROOT_KEYS)[0]:
        return files, verified_root
    # The manifest describes another definition or is lost, so it proves nothing about any chunk.
    files.manifest = Manifest(files.manifest.generation)
    return files, root


@dataclass(frozen=True)
class CorruptChunk:
    """A chunk that is missing, fails its checksum, or is not the version last written.

    `index`, `cells` and `replications` are those of the chunk of `status` that contains it.
    """

    variable: str
    key: str
    index: tuple[int, ...]
    cells: list[str]
    replications: range

    def __str__(self) -> str:
        omitted = f"; and {len(self.cells) - 3} more cells" if len(self.cells) > 3 else ""
        replications = f"replications {self.replications[0]} to {self.replications[-1]}"
        return f"{self.key}: {replications} of {'; '.join(self.cells[:3])}{omitted}"


def _is_readable(array: zarr.Array, index: tuple[int, ...]) -> bool:
    try:
        with suppress(ResultsDiscardedError):  # raised only for a file that matches its digest
            array[schema.get_chunk_region(index, array.chunks)]
    except _DECODING_ERRORS:
        return False
    return True


class StoredCube:
    """A store as of its last commit. Arrays are in stored order, not sorted.

    It is writable only if `locked_store` is the store that `Location.lock` yields.
    """

    def __init__(
        self, store: str | os.PathLike[str] | Location, *, locked_store: Store | None = None
    ) -> None:
        self.location = store if isinstance(store, Location) else resolve_location(store)
        name = self.location.name
        if self.location.is_empty():
            if Path(f"{name}.zarr").is_dir():
                raise InputError(f"there is no store at {name}; did you mean {name}.zarr?")
            raise InputError(f"there is no store at {name}; {format_command('run')} creates one")
        self.store = self.location.open_store() if locked_store is None else locked_store
        self.files, root = _open_files(self.store, name)
        try:
            self.attributes: dict[str, Any] = root["attributes"]
            self.arrays: dict[str, Any] = root["consolidated_metadata"]["metadata"]
            variables = {key: array["attributes"] for key, array in self.arrays.items()}
            self.definition = read_definition(self.attributes, variables)
            chunk_grid = self.arrays[schema.STATUS]["chunk_grid"]
        except ValueError, LookupError, TypeError:
            if b"flag_meanings" in (read_bytes(self.store, f"{schema.STATUS}/{ROOT}") or b""):
                raise InputError(
                    f"{name} has neither a valid {ROOT} nor its copy {ROOT_COPY}, which format 1 "
                    f"does not have; restore {ROOT} from a backup, or use a new store"
                ) from None
            raise InputError(
                f"{name} exists but is not a store that sbou wrote; pass the path of a store, "
                "or a new path to create one"
            ) from None
        self.chunks = tuple(chunk_grid["configuration"]["chunk_shape"])

    def reopen(self) -> StoredCube:
        """Return the store as of its latest commit, with the same lock if any."""
        return StoredCube(self.location, locked_store=self.store)

    @property
    def max_transaction_chunks(self) -> int:
        """The number of chunks of each metric that a transaction may hold in memory."""
        value_count = 1 + len(self.definition.metrics) + self.definition.array_value_count
        chunk_bytes = 8 * math.prod(self.chunks) * value_count
        return max(1, _MAX_TRANSACTION_BYTES // chunk_bytes)

    def open_array(self, name: str, files: VerifiedStore | None = None) -> zarr.Array:
        """Return an array of `files` or `self.files`, writable within their `open_transaction`."""
        # The shape comes from the root, because an array's zarr.json is updated before the commit.
        if name == schema.STALE:
            metadata = {**self.arrays[schema.STATUS], "data_type": "bool", "fill_value": False}
        else:
            metadata = self.arrays[name]
        return zarr.Array.from_dict(StorePath(files or self.files, name), dict(metadata))

    def read(self, name: str, selection: Any = Ellipsis) -> np.ndarray:
        """Read an orthogonal selection. Raise an InputError that names any corrupt chunks."""
        array, files = self.open_array(name), self.files
        try:
            if isinstance(files, Format1Store) and not files.is_migrated:
                values = array.get_orthogonal_selection(selection)
                if not files.detect_migration():  # after which a run may have discarded results
                    return np.asarray(values)
            return np.asarray(array.get_orthogonal_selection(selection))
        except ResultsDiscardedError:
            raise InputError(
                f"a run discarded results of {self.location.name} after their status was read; "
                "open the store again"
            ) from None
        except _DECODING_ERRORS:
            self.raise_if_corrupt(list(self.find_corrupt_chunks(name)))
            raise

    def read_valid_chunks(self, name: str, corrupt_chunks: list[CorruptChunk]) -> np.ndarray:
        """Read all of `status` or `stale`, with zeros where a chunk of any variable is corrupt."""
        array = self.open_array(name)
        values = np.zeros(array.shape, array.dtype)
        for index in set(self.list_chunks(name)) - {chunk.index for chunk in corrupt_chunks}:
            region = schema.get_chunk_region(index, self.chunks)
            with suppress(ResultsDiscardedError):  # The results are pending by now.
                values[region] = array[region]
        return values

    @cached_property
    def status(self) -> np.ndarray:
        """The status array. Read it before any values.

        With a concurrent writer, only that order ensures that each DONE entry has its values.
        """
        return self.read(schema.STATUS)

    def freeze_status(self) -> None:
        """Read `status` now. Raise an InputError if its results have metrics that this view lacks.

        A copy of such results would be done without their values.
        """
        if self.status.any() and not self.definition.has_all_outputs(self.reopen().definition):
            raise InputError(
                f"a run added a metric to {self.location.name} while it was being read; try again"
            )

    def find_corrupt_chunks(self, name: str) -> Iterator[CorruptChunk]:
        """Yield the chunks of a variable that are missing, torn or of another version."""
        array = self.open_array(name)
        for index in self.list_chunks(name):
            if not _is_readable(array, index):
                yield self._describe_chunk(name, index)

    def find_damaged_metadata(self) -> list[str]:
        """Return the keys of damaged metadata and coordinates. They are rebuilt without loss."""
        damaged_keys = []
        if not isinstance(self.files, Format1Store):
            damaged_keys += self.files.find_damaged_manifests()
            for key in (*ROOT_KEYS, *(f"{name}/{ROOT}" for name in self.arrays)):
                try:
                    read_bytes(self.files, key)
                except ValueError:
                    damaged_keys.append(key)
        for name in [n for n in self.arrays if n not in (schema.STATUS, *self.definition.outputs)]:
            array = self.open_array(name)
            damaged_keys += [
                f"{name}/{array.metadata.encode_chunk_key(index)}"
                for index in np.ndindex(*schema.count_chunks(array.shape, array.chunks))
                if not _is_readable(array, index)
            ]
        return damaged_keys

    def find_all_corrupt_chunks(self) -> list[CorruptChunk]:
        names = (schema.STATUS, schema.STALE, *self.definition.outputs)
        return [chunk for name in names for chunk in self.find_corrupt_chunks(name)]

    def get_chunk_key(self, name: str, index: tuple[int, ...]) -> str:
        if name in self.definition.arrays:
            return f"{name}/{'.'.join(map(str, index))}"
        return schema.get_chunk_key(name, index)

    def _get_layout(self, name: str) -> tuple[Sequence[int], Sequence[int]]:
        """Return the shape and the chunk shape of a variable."""
        if name not in self.definition.arrays:
            return self.definition.shape, self.chunks
        metadata = self.arrays[name]
        return metadata["shape"], metadata["chunk_grid"]["configuration"]["chunk_shape"]

    def list_chunks(self, name: str) -> list[tuple[int, ...]]:
        """Return the indices of the chunks of a variable that exist or that should exist."""
        keys = self.files.list_expected_keys(name)
        prefix = self.get_chunk_key(name, (0,)).removesuffix("0")
        key_parts = (key.removeprefix(prefix).split(".") for key in keys)
        indices = (tuple(map(int, parts)) for parts in key_parts if all(map(str.isdecimal, parts)))
        # A writer may have extended the store since this object read its shape.
        counts = schema.count_chunks(*self._get_layout(name))
        return sorted(
            i for i in indices if len(i) == len(counts) and all(map(lt, i, counts, strict=True))
        )

    def _describe_chunk(self, name: str, own_index: tuple[int, ...]) -> CorruptChunk:
        definition, key = self.definition, self.get_chunk_key(name, own_index)
        sizes = zip(own_index, self._get_layout(name)[1], self.chunks, strict=False)
        index = tuple(i * own_size // size for i, own_size, size in sizes)
        *grid_slices, replication_slice = schema.get_chunk_region(index, self.chunks)
        cells = definition.build_index_grid()[tuple(grid_slices)]
        labels = [definition.describe_cell(cell) for cell in np.ravel(cells).tolist()]
        replications = range(definition.replications)[replication_slice]
        return CorruptChunk(name, key, index, labels, replications)

    def raise_if_corrupt(self, chunks: list[CorruptChunk]) -> None:
        if chunks:
            listing = "".join(f"\n  - {chunk}" for chunk in chunks[:5])
            raise InputError(
                f"{self.location.name} has {len(chunks)} damaged or missing chunk(s):{listing}\n"
                f"{format_command('status')} lists them all, and {format_command('run')} "
                "computes those results again."
            ) from None
