"""Entry point of a local Dask worker.

Its argument is the private directory of the TLS key. The scheduler's address is on standard input.
"""

import asyncio
import gc
import os
import sys
from pathlib import Path

lazy import dask.config

from sbou_dist.engine.clusters.process_config import DASK_CONFIG
from sbou_dist.engine.execution.subprocesses import exit_with_parent
lazy from sbou_dist.engine.clusters.openssl_workaround import patch_tls_streams

# Processes on one machine cannot lose each other, but they stall under load or when it sleeps.
LOCAL_CONFIG = {
    "distributed.comm.timeouts.connect": "120s",
    "distributed.scheduler.worker-ttl": None,
}
LOOPBACK = "127.0.0.1"
KEY_FILE = "key.pem"
_KEY_OPTIONS = ("tls_ca_file", "tls_worker_cert", "tls_worker_key")


async def _run_worker(directory: str) -> None:
    dask.config.set(DASK_CONFIG | LOCAL_CONFIG | {"logging.distributed": "critical"})
    # Imported here for the order: after the configuration, and while the scheduler starts.
    from distributed import Security, Worker

    patch_tls_streams()
    # Blocks until the driver has started its scheduler.
    address = sys.stdin.buffer.readline().decode().strip()
    if not address:
        return
    exit_with_parent()
    key_file = str(Path(directory, KEY_FILE))
    worker = Worker(
        address,
        security=Security(require_encryption=True, **dict.fromkeys(_KEY_OPTIONS, key_file)),
        nthreads=1,
        host=LOOPBACK,
        dashboard=False,
        dashboard_address=f"{LOOPBACK}:0",
        memory_limit=0,
        heartbeat_interval="5s",
        local_directory=directory,
    )
    async with worker:
        gc.freeze()
        await worker.finished()


if __name__ == "__main__":
    os.dup2(2, 1)  # standard output is for results, so a study's output goes to standard error
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    asyncio.run(_run_worker(sys.argv[1]))
