"""Reference-counted context managers for process-wide settings that several threads need."""

import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager


def share_across_threads(
    generator: Callable[[], Iterator[None]],
) -> Callable[[], AbstractContextManager[None]]:
    """Like `contextmanager`, but only the first thread enters and only the last thread exits."""
    lock, stack, reference_count = threading.Lock(), ExitStack(), 0

    @contextmanager
    def acquire_context() -> Iterator[None]:
        nonlocal reference_count
        with lock:
            if not reference_count:
                stack.enter_context(contextmanager(generator)())
            reference_count += 1
        try:
            yield
        finally:
            with lock:
                reference_count -= 1
                if not reference_count:
                    stack.close()

    return acquire_context
