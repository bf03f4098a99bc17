"""Single-threaded child processes that ignore terminal signals and exit with their parent."""

import os
import subprocess
import sys
import threading
from collections.abc import Mapping
from typing import Any
lazy import fcntl

from sbou_dist.engine.clusters.process_config import PROCESS_ENVIRONMENT


def start_child(
    module: str, *arguments: str, environment: Mapping[str, str], **options: Any
) -> subprocess.Popen[bytes]:
    """Run `python -m module`. Unlike multiprocessing, this never reruns the user's script."""
    env = {
        **os.environ,
        **environment,
        **PROCESS_ENVIRONMENT,
        "PYTHONPATH": os.pathsep.join(directory or os.curdir for directory in sys.path),
    }
    command = [sys.executable, "-P", "-m", module, *arguments]
    return subprocess.Popen(command, stdin=subprocess.PIPE, env=env, process_group=0, **options)


def kill_child(child: subprocess.Popen[bytes]) -> None:
    child.kill()
    child.communicate()


def exit_with_parent() -> None:
    """Make this child exit when standard input closes, which happens however the parent ends."""
    parent_pipe = os.dup(0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)

    def exit_on_eof() -> None:
        os.read(parent_pipe, 1)
        os._exit(1)

    threading.Thread(target=exit_on_eof, daemon=True).start()
    if sys.platform == "linux":
        # The thread needs the GIL, which compiled code may never release. SIGIO does not: the
        # kernel sends it when the pipe closes, and its default action terminates the process.
        flags = fcntl.fcntl(parent_pipe, fcntl.F_GETFL)
        fcntl.fcntl(parent_pipe, fcntl.F_SETOWN, os.getpid())
        fcntl.fcntl(parent_pipe, fcntl.F_SETFL, flags | os.O_ASYNC)
