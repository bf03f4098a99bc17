"""Remote entry point of an ssh session: runs workers until they exit or standard input closes."""

import json
import os
import signal
import subprocess
import sys
import threading
from contextlib import suppress

from dask.system import CPU_COUNT

from sbou_dist.engine.clusters.tls import build_worker_arguments, open_private_file


def run_workers(address: str, pem: str, name: str, cores: int | None, interface: str | None) -> int:
    with open_private_file(pem) as pem_file:
        command = [sys.executable, *build_worker_arguments(address, pem_file, cores or CPU_COUNT)]
        command += ["--name", name]
        if interface:
            command += ["--interface", interface]
        workers = subprocess.Popen(command, stdin=subprocess.DEVNULL, start_new_session=True)
        threading.Thread(target=_stop_workers_on_eof, args=(workers,), daemon=True).start()
        return workers.wait()


def _stop_workers_on_eof(workers: subprocess.Popen[bytes]) -> None:
    os.read(sys.stdin.fileno(), 1)
    for signal_number in (signal.SIGTERM, signal.SIGKILL):
        with suppress(ProcessLookupError):
            os.killpg(workers.pid, signal_number)
        with suppress(subprocess.TimeoutExpired):
            workers.wait(timeout=3)


if __name__ == "__main__":
    sys.exit(run_workers(**json.loads(sys.stdin.readline())))
