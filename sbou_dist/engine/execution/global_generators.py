"""Seeding of the global generators of NumPy, `random` and numba from a replication's streams.

Seeding costs more than a trivial replication. Fast replications therefore run unseeded for as long
as the global states show no draw, and their batch is computed again, seeded, if they show one.
"""

import pickle
import random
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from sbou_dist.engine.random_streams import ReplicationStreams
from sbou_dist.engine.study import Streams, Study

_MIN_SECONDS_PER_SEEDING = 1e-3  # At this interval, seeding costs about 2%.
_MIN_UNSEEDED_REPLICATIONS = 8  # Fewer cost less to seed than to check.

_lock = threading.RLock()  # The global generators are shared by all threads.
_studies_with_draws: WeakValueDictionary[int, Study] = WeakValueDictionary()


def _get_numba_generators() -> list[tuple[Any, int]]:
    """Return numba's private helper module with the address of each state, if it is loaded.

    numba's public API can seed only from compiled code, with 32 bits, and cannot save a state.
    """
    helper: Any = sys.modules.get("numba._helperlib")
    if helper is None:
        return []
    return [(helper, helper.rnd_get_np_state_ptr()), (helper, helper.rnd_get_py_state_ptr())]


def _capture_states() -> tuple[Any, ...]:
    numba_states = [helper.rnd_get_state(address) for helper, address in _get_numba_generators()]
    numpy_state = pickle.dumps(np.random.get_state(legacy=False))  # noqa: NPY002
    return numpy_state, random.getstate(), numba_states


def _restore_states(numpy_state: bytes, python_state: Any, numba_states: list[Any]) -> None:
    np.random.set_state(pickle.loads(numpy_state))  # noqa: NPY002
    random.setstate(python_state)
    for (helper, address), state in zip(_get_numba_generators(), numba_states, strict=False):
        helper.rnd_set_state(address, state)


@dataclass(frozen=True)
class _SeedingStreams:
    """Streams whose every `create_generator` also seeds the global generators.

    A study creates a generator immediately before each call of user code. The global states
    therefore follow the stream's name, and pair or separate cells exactly as `rng` does.
    """

    streams: ReplicationStreams
    seeder: GlobalSeeder

    @property
    def replication(self) -> int:
        return self.streams.replication

    def create_generator(self, name: str) -> np.random.Generator:
        self.seeder.seed_generators(self.streams.compute_global_seed(name))
        return self.streams.create_generator(name)


class GlobalSeeder:
    """Seeds the global generators for `study`, and detects whether it draws from them."""

    def __init__(self, study: Study) -> None:
        self._study = study
        self._checked_states: tuple[Any, ...] | None = None
        self._pending_numba_seed: bytes | None = None
        self._is_skipping, self._is_probing = False, True
        self._seeding_count = 0
        self._start_time = time.perf_counter()

    def wrap_streams(self, streams: ReplicationStreams) -> Streams:
        return _SeedingStreams(streams, self)

    def seed_generators(self, seed: bytes) -> None:
        """Seed each generator with its own 128 of the 512 bits in `seed`."""
        has_draws = self._detect_draws()
        np.random.seed(np.frombuffer(seed[:16], "<u4"))  # noqa: NPY002
        random.seed(int.from_bytes(seed[16:32], "little"))
        self._pending_numba_seed = seed[32:]
        self._seed_numba()
        self._seeding_count += 1
        # The first replication of a batch reveals most draws, which avoids a second pass.
        if self._is_probing and not has_draws:
            self._checked_states = _capture_states()

    def create_streams(self, key: bytes, replication: int) -> Streams:
        return self.wrap_streams(ReplicationStreams(key, replication))

    def try_skip_seeding(self, replication_count: int) -> bool:
        """Return whether the batch's remaining `replication_count` may run unseeded."""
        now = time.perf_counter()
        is_fast = now - self._start_time < _MIN_SECONDS_PER_SEEDING * self._seeding_count
        self._start_time, self._seeding_count, self._is_probing = now, 0, False
        if not self._detect_draws() and is_fast and replication_count > _MIN_UNSEEDED_REPLICATIONS:
            self._checked_states, self._is_skipping = _capture_states(), True
        return self._is_skipping

    def has_unseeded_draws(self) -> bool:
        """After a batch, return whether it must be computed again."""
        was_skipping, self._is_skipping, self._is_probing = self._is_skipping, False, False
        return self._detect_draws() and was_skipping

    def find_spec(self, *_: object) -> None:
        """Act as an import hook that seeds numba when a replication is the first to import it."""
        self._seed_numba()

    def _seed_numba(self) -> None:
        if (seed := self._pending_numba_seed) and (generators := _get_numba_generators()):
            self._pending_numba_seed = None
            for (helper, address), key in zip(generators, (seed[:16], seed[16:]), strict=True):
                helper.rnd_seed(address, key)
            if self._checked_states and not self._is_skipping:  # the import itself is no draw
                self._checked_states = (*self._checked_states[:2], _capture_states()[2])

    def _detect_draws(self) -> bool:
        """Return whether the study has ever changed a global state between two checks."""
        states, self._checked_states = self._checked_states, None
        if states is not None and states != _capture_states():
            _studies_with_draws[id(self._study)] = self._study
        return id(self._study) in _studies_with_draws


@contextmanager
def preserve_global_generators() -> Iterator[None]:
    """Reserve the global generators for the calling thread, and restore their states on exit."""
    with _lock:
        bit_generator, states = np.random.get_bit_generator(), _capture_states()
        try:
            yield
        finally:
            np.random.set_bit_generator(bit_generator)
            _restore_states(*states)


@contextmanager
def open_global_seeder(study: Study) -> Iterator[GlobalSeeder]:
    seeder: Any = GlobalSeeder(study)
    with preserve_global_generators():
        sys.meta_path.insert(0, seeder)
        try:
            yield seeder
        finally:
            sys.meta_path.remove(seeder)
