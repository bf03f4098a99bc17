"""Single-threaded BLAS, OpenMP and numba, because the thread count changes rounding.

A child process starts with `SINGLE_THREAD_ENVIRONMENT`, and the caller's process uses
`limit_threads` temporarily.
"""

from collections.abc import Iterator

lazy from threadpoolctl import ThreadpoolController

from sbou_dist.engine.shared_context import share_across_threads

_LIBRARIES = ("OMP", "OPENBLAS", "MKL", "BLIS", "NUMBA", "NUMEXPR")
_VARIABLES = (*(f"{library}_NUM_THREADS" for library in _LIBRARIES), "VECLIB_MAXIMUM_THREADS")
SINGLE_THREAD_ENVIRONMENT = dict.fromkeys(_VARIABLES, "1")


@share_across_threads
def limit_threads() -> Iterator[None]:
    """Limit the BLAS and OpenMP thread pools to one thread inside the context."""
    import scipy.linalg  # noqa: F401  (for its side effect: only a loaded library can be limited)

    with ThreadpoolController().limit(limits=1):
        yield
