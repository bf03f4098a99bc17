"""Per-thread capture of the warnings that replications raise."""

import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from sbou_dist.engine.shared_context import share_across_threads

_MAX_WARNINGS = 1000
_thread_state = threading.local()


@share_across_threads
def _redirect_warnings() -> Iterator[None]:
    previous_handler = warnings.showwarning

    def handle_warning(message: Any, category: Any, filename: str, line: int, *args: Any) -> None:
        messages = getattr(_thread_state, "messages", None)
        if messages is None:
            previous_handler(message, category, filename, line, *args)
        elif len(messages) < _MAX_WARNINGS:
            messages.append(f"{category.__name__}: {message} ({Path(filename).name}:{line})")

    with warnings.catch_warnings():
        # Python's default shows a warning only once. Appended, so the user's filters have priority.
        warnings.simplefilter("always", append=True)
        warnings.showwarning = handle_warning  # type: ignore[assignment]
        yield


@contextmanager
def record_warnings() -> Iterator[list[str]]:
    """Yield a list to which the warnings of the calling thread are appended."""
    _thread_state.messages = []
    try:
        with _redirect_warnings():
            yield _thread_state.messages
    finally:
        _thread_state.messages = None
