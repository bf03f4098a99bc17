"""The handle of a child process that holds a study and runs one batch at a time."""

import mmap
import os
import pickle
import signal
import subprocess
import tempfile
import threading
import time
from contextlib import suppress
from itertools import takewhile
from multiprocessing import Pipe
from pathlib import Path

import psutil

from sbou_dist.engine.execution.batch import Batch, BatchMonitor, BatchResult
from sbou_dist.engine.execution.process_scope import ProcessScope
from sbou_dist.engine.execution.subprocesses import kill_child, start_child

# Relative, because faulthandler escapes non-ASCII characters in the installation's path.
_PACKAGE_PATH = str(Path(*__name__.split(".")).parent)
_MIN_GROWTH_BYTES = 2**28
_EXIT_TIMEOUT_SECONDS = 2.0


class ProcessCrashError(Exception):
    """The process died. The message holds the study's stack frames and the cause."""


class StudyProcess:
    """A process with its own global generators, settings and signal handlers.

    `is_cold` holds until it completes a replication, which may include imports and compilation.
    `is_exhausted` is set when it has leaked memory and must be replaced.
    """

    def __init__(self, payload: bytes) -> None:
        self._payload: bytes | None = payload
        self._connection, child_connection = Pipe()
        self._stack_file = tempfile.TemporaryFile()  # noqa: SIM115
        self._scope, self._close_lock = ProcessScope(has_watchdog=True), threading.Lock()
        with child_connection, tempfile.TemporaryFile() as state_file:
            state_file.truncate(16)
            self._state = memoryview(mmap.mmap(state_file.fileno(), 0)).cast("q")
            descriptors = [
                file.fileno() for file in (child_connection, state_file, self._stack_file)
            ]
            self._child = start_child(
                f"{__package__}.study_main",
                *map(str, descriptors),
                environment=self._scope.environment,
                pass_fds=descriptors,
            )
        self.process_id = self._child.pid
        self._process = psutil.Process(self.process_id)
        self.is_cold, self.is_exhausted, self._is_busy = True, False, False
        self._baseline_bytes, self._has_grown = 0, False

    @property
    def replication_index(self) -> int:
        """The index in its batch of the running replication, or -1 if there is none."""
        return self._state[BatchMonitor.INDEX]

    @property
    def is_alive(self) -> bool:
        return self._child.poll() is None

    def submit(self, batch: Batch) -> None:
        self._state[BatchMonitor.INDEX], self._state[BatchMonitor.STOP_FLAG] = -1, False
        self._is_busy = True
        with suppress(OSError):  # `poll_result` reports the crash
            if self._payload is not None:
                self._connection.send_bytes(self._payload)
                self._payload = None
            self._connection.send_bytes(pickle.dumps(batch))

    def request_stop(self) -> None:
        """End the batch after the running replication."""
        self._state[BatchMonitor.STOP_FLAG] = True

    def poll_result(self, timeout: float) -> BatchResult | None:
        """Return the result, or None after `timeout` seconds. Raise the error of the process."""
        try:
            is_alive = self.is_alive  # a forked descendant can keep the connection open
            if not self._connection.poll(timeout):
                if not is_alive:
                    raise EOFError
                if self.replication_index >= 0 and self._exceeds_baseline():
                    self.request_stop()
                return None
            reply, self.is_exhausted = pickle.loads(self._connection.recv_bytes())
        except EOFError, OSError:
            raise ProcessCrashError(self._describe_crash()) from None
        if isinstance(reply, Exception):
            raise reply
        self.is_cold = self._is_busy = False
        if self._exceeds_baseline():
            # The first growth may be libraries or a table, which a new process would load again.
            self.is_exhausted |= self._has_grown
            self._baseline_bytes, self._has_grown = self.measure_memory(), True
        return reply

    def measure_memory(self) -> int:
        """Return the resident set size in bytes."""
        with suppress(psutil.Error):
            return self._process.memory_info().rss
        return 0

    def dump_stack(self) -> list[str]:
        """Return the study's frames of the running replication."""
        self._child.send_signal(signal.SIGUSR1)
        for _ in range(50):
            time.sleep(0.01)
            if _PACKAGE_PATH in self._read_stack_file():
                break
        return self._read_study_frames()

    def close(self) -> None:
        """End the process and all its descendants."""
        with self._close_lock:
            if self._stack_file.closed:
                return
            with suppress(OSError, psutil.Error, subprocess.TimeoutExpired):
                if not self._is_busy and self._process.children():
                    # A regular exit lets the study's pools release their shared memory.
                    self._connection.send_bytes(pickle.dumps(None))
                    self._child.wait(_EXIT_TIMEOUT_SECONDS)
            self._scope.close()
            kill_child(self._child)
            self._connection.close()
            self._stack_file.close()

    def _exceeds_baseline(self) -> bool:
        memory = self.measure_memory()
        self._baseline_bytes = self._baseline_bytes or memory
        return memory - self._baseline_bytes > max(_MIN_GROWTH_BYTES, self._baseline_bytes / 2)

    def _describe_crash(self) -> str:
        with suppress(subprocess.TimeoutExpired):
            self._child.wait(_EXIT_TIMEOUT_SECONDS)
        code = self._child.returncode
        cause = f"exit code {code}"
        if code is not None and code < 0:
            cause = f"{signal.strsignal(-code)} (signal {-code})"
        return "\n".join([*self._read_study_frames(), f"Crash: the process ended with {cause}"])

    def _read_stack_file(self) -> str:
        with suppress(ValueError, OSError):  # closed by another thread
            return os.pread(self._stack_file.fileno(), 2**20, 0).decode(errors="replace")
        return ""

    def _read_study_frames(self) -> list[str]:
        lines = self._read_stack_file().splitlines()
        frames = (line for line in lines if line.startswith(("Stack (", "  File ")))
        return list(takewhile(lambda line: _PACKAGE_PATH not in line, frames))
