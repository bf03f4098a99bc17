"""Random streams determined by the seed, the data-generating parameters and the replication index.

Every stored result depends on these hashes, so they must never change.
"""

import json
from collections.abc import Mapping
from functools import cached_property
from hashlib import blake2b
from typing import Any

import numpy as np
from numpy.random import PCG64, Generator, SeedSequence
from numpy.random.bit_generator import ISpawnableSeedSequence

_WORD_DTYPE = np.dtype("<u8")


def compute_simulation_key(seed: int, serialized_values: Mapping[str, str]) -> bytes:
    """Hash `seed` and the data-generating parameters, which must omit those at their default."""
    content = json.dumps([seed, sorted(serialized_values.items())])
    return blake2b(content.encode(), digest_size=32).digest()


class _DigestSeedSequence(ISpawnableSeedSequence):
    """Seeds PCG64 directly from a hash, skipping the mixing that dominates SeedSequence's cost."""

    def __init__(self, digest: bytes) -> None:
        self._digest = digest

    def generate_state(self, n_words: int, dtype: Any = np.uint32) -> np.ndarray:
        if n_words == 4 and dtype is np.uint64:
            return np.frombuffer(self._digest, _WORD_DTYPE)
        return self._seed_sequence.generate_state(n_words, dtype)

    def spawn(self, n_children: int) -> list[Any]:
        return self._seed_sequence.spawn(n_children)

    @cached_property
    def _seed_sequence(self) -> SeedSequence:
        return SeedSequence(int.from_bytes(self._digest, "little"))


class ReplicationStreams:
    """The `Streams` of one replication of the simulation whose key is `key`."""

    __slots__ = ("_prefix", "replication")

    def __init__(self, key: bytes, replication: int) -> None:
        self._prefix = key + replication.to_bytes(8, "little")
        self.replication = replication

    def compute_global_seed(self, name: str) -> bytes:
        """Return 64 bytes for the global generators, independent of the stream `name` itself."""
        return blake2b(self._prefix + name.encode(), person=b"global").digest()

    def create_generator(self, name: str) -> Generator:
        digest = blake2b(self._prefix + name.encode(), digest_size=32).digest()
        return Generator(PCG64(_DigestSeedSequence(digest)))  # type: ignore[arg-type]
