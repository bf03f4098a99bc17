"""Wall time, CPU time and peak memory of one `sbou` command and its child processes."""

import os
import subprocess
import sys
import time
from typing import NamedTuple


class Usage(NamedTuple):
    wall_seconds: float
    cpu_seconds: float
    megabytes: float
    """Peak memory of the largest process. A child inherits the peak of its parent."""


def measure_command(*arguments, directory=None):
    command = [sys.executable, "-m", "sbou_dist", *map(str, arguments)]
    redirections = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    start = time.perf_counter()
    with subprocess.Popen(command, cwd=directory, **redirections) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{' '.join(command)} failed")
    return Usage(
        time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1e3
    )
