"""Conversion of SIGINT, SIGTERM and SIGHUP to an exception that is deferred during writes."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self


class Interrupted(KeyboardInterrupt):
    def __init__(self, signal_number: int) -> None:
        super().__init__(signal.Signals(signal_number).name)
        self.signal_number = signal_number


class SignalHandler:
    """Context manager that installs the handlers, if it is entered in the main thread."""

    def __init__(self) -> None:
        self._received_signal: int | None = None
        self._is_deferring = False
        self._previous_handlers: dict[int, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            for name in ("SIGINT", "SIGTERM", "SIGHUP"):
                number = getattr(signal, name, None)
                # Under nohup, SIGHUP stays ignored.
                if number and (name != "SIGHUP" or signal.getsignal(number) != signal.SIG_IGN):
                    self._previous_handlers[number] = signal.signal(number, self._handle_signal)
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._previous_handlers.items():
            signal.signal(number, handler or signal.SIG_DFL)

    def _handle_signal(self, signal_number: int, _frame: object) -> None:
        self._received_signal = signal_number
        if not self._is_deferring:
            self.raise_if_signalled()

    def raise_if_signalled(self) -> None:
        """Raise for a signal that was deferred, or whose exception other code suppressed."""
        if self._received_signal is not None:
            raise Interrupted(self._received_signal)

    @contextmanager
    def defer_signals(self) -> Iterator[None]:
        self._is_deferring = True
        try:
            yield
        finally:
            self._is_deferring = False
