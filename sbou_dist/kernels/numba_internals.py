"""Adapter for every private or undocumented API of numba that the kernels use.

`tests/kernels/test_numba_internals.py` fails if a numba release changes one of them.
"""

import contextlib
import hashlib
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import FunctionCache, IndexDataCacheFile

# numba creates its settings at run time, so type checkers do not see them.
_config: Any = numba.config


class KeyedCacheFile(IndexDataCacheFile):
    """Cache that names each data file by a hash of its key.

    numba numbers the files, so processes that compile concurrently could load each other's code.
    """

    def save(self, key: Any, data: Any) -> None:
        # A full disk, or a numba release that renames a method, loses only the cache.
        with contextlib.suppress(OSError, AttributeError):
            name = self._data_name(int(hashlib.sha256(repr(key).encode()).hexdigest()[:12], 16))
            self._save_data(name, data)
            self._save_index({**self._load_index(), key: name})


def enable_disk_cache(dispatcher: Any, directory: Path) -> None:
    """Cache the machine code of `dispatcher` under `directory`, without affecting other code."""
    previous, _config.CACHE_DIR = _config.CACHE_DIR, str(directory)
    try:
        with contextlib.suppress(AttributeError):  # the kernel then compiles in memory
            cache: Any = FunctionCache(dispatcher.py_func)
            cache._cache_file.__class__ = KeyedCacheFile
            dispatcher._cache = cache
    finally:
        _config.CACHE_DIR = previous


def get_cpu_features_override() -> str | None:
    """Return the CPU features that numba is configured to target, or None for the host's."""
    return _config.CPU_FEATURES


def emit_data_pointer(context: Any, builder: Any, array_type: Any, array: Any) -> Any:
    """Emit the LLVM pointer to the first element of `array`, inside an intrinsic."""
    return context.make_array(array_type)(context, builder, array).data
