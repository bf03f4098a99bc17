"""The decorator that compiles a kernel and caches its machine code.

numba detects changes only in the file that defines a function, and fails if its cache is not
writable. So each module's cache directory is named by a hash of its source and of the kernel
modules that it imports, and without a writable directory the kernel is compiled in memory.
"""

import ast
import contextlib
import hashlib
import os
import tempfile
from collections.abc import Callable, Iterator
from functools import cache
from importlib.util import resolve_name
from pathlib import Path
from typing import Any

import numba
import numpy as np
import platformdirs

from sbou_dist.kernels.numba_internals import enable_disk_cache

type Array = np.ndarray

# Sums may be reordered and fused, but NaN and infinity keep their IEEE semantics.
_FAST_MATH = {"reassoc", "contract", "nsz", "arcp"}


def _find_kernel_imports(source: str) -> Iterator[str]:
    """Yield the modules of this package that `source` imports, in any form of import statement."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.ImportFrom):
            parent = resolve_name("." * node.level + (node.module or ""), __package__)
            names = [f"{parent}.{alias.name}" for alias in node.names]
        else:
            names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
        yield from (name.split(".")[2] for name in names if name.startswith(f"{__package__}."))


@cache
def _hash_source(module: str) -> str:
    source = Path(__file__).with_name(f"{module}.py").read_text(encoding="utf-8")
    imported = sorted(set(_find_kernel_imports(source)))
    return hashlib.sha256("".join([source, *map(_hash_source, imported)]).encode()).hexdigest()


def compile_kernel(function: Callable[..., Any]) -> Any:
    """Compile a function of this package on first call, with no GIL and NumPy's division rules."""
    dispatcher: Any = numba.njit(nogil=True, fastmath=_FAST_MATH, error_model="numpy")(function)
    if dispatcher is function:  # NUMBA_DISABLE_JIT is set
        return function
    root = os.environ.get("NUMBA_CACHE_DIR") or platformdirs.user_cache_dir("sbou_dist")
    directory = Path(root, _hash_source(function.__module__.rpartition(".")[2])[:16])
    with contextlib.suppress(OSError):
        directory.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=directory).close()
        enable_disk_cache(dispatcher, directory)
    return dispatcher
