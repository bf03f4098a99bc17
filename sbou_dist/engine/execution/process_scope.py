"""Termination of all descendants of a process, including those that have left its session.

Descendants inherit an environment variable with a unique name. This file also runs as a script,
the watchdog, which kills them if the owner of the scope is killed.
"""

import os
import select
import subprocess
import sys
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress

lazy import psutil

VARIABLE_PREFIX = "SBOU_PROCESS_SCOPE_"
_KILL_TIMEOUT_SECONDS = 5.0


def _find_processes(variable: str) -> set[psutil.Process]:
    processes = set()
    for process_id in set(psutil.pids()) - {os.getpid()}:
        with suppress(psutil.Error, OSError):
            if variable in (process := psutil.Process(process_id)).environ():
                processes |= {process, *process.children(recursive=True)}
    return processes


def _kill_processes(variable: str) -> None:
    """Kill until none is left, because a process can start another before it dies."""
    deadline, has_killed = time.monotonic() + _KILL_TIMEOUT_SECONDS, True
    while has_killed and time.monotonic() < deadline:
        has_killed = False
        for process in _find_processes(variable):
            with suppress(psutil.Error):
                # A resource tracker deletes the shared memory of the others and then exits.
                if "resource_tracker" not in " ".join(process.cmdline()):
                    has_killed |= process.status() != psutil.STATUS_ZOMBIE
                    process.kill()
        time.sleep(0.005 * has_killed)


class ProcessScope:
    """The processes that were started with `environment`, and their descendants."""

    def __init__(self, has_watchdog: bool = False) -> None:
        self._variable = VARIABLE_PREFIX + uuid.uuid4().hex
        self.environment = {self._variable: "1"}
        self._watchdog = None
        if has_watchdog:
            command = [sys.executable, "-P", __file__, self._variable, str(os.getpid())]
            self._watchdog = subprocess.Popen(command, stdin=subprocess.PIPE, process_group=0)

    @contextmanager
    def include_new_children(self) -> Iterator[None]:
        """Add the processes that the calling process starts inside the context."""
        os.environ.update(self.environment)
        try:
            yield
        finally:
            os.environ.pop(self._variable, None)

    def close(self) -> None:
        _kill_processes(self._variable)
        if (watchdog := self._watchdog) is not None:
            self._watchdog = None
            watchdog.kill()
            watchdog.communicate()


if __name__ == "__main__":
    # The parent's id is checked too, because a forked child keeps the pipe open.
    while os.getppid() == int(sys.argv[2]) and not select.select([0], [], [], 1.0)[0]:
        pass
    _kill_processes(sys.argv[1])
