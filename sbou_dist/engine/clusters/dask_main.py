"""`dask scheduler` and `dask worker` with this package's configuration.

Usage: python -m sbou_dist.engine.clusters.dask_main {scheduler,worker} [options of that command]
"""

import os
import sys
from importlib import import_module

import dask.config

from sbou_dist.engine.clusters import openssl_workaround
from sbou_dist.engine.clusters.file_limit import raise_file_limit
from sbou_dist.engine.clusters.process_config import PROCESS_ENVIRONMENT, build_scheduler_config


def _run_dask_command(role: str, *arguments: str) -> None:
    os.environ.update(PROCESS_ENVIRONMENT)
    raise_file_limit()
    command = import_module(f"distributed.cli.dask_{role}").main
    # A nanny passes its configuration on to its worker.
    dask.config.set(build_scheduler_config(has_dashboard=False))
    dask.config.set({"distributed.nanny.pre-spawn-environ": PROCESS_ENVIRONMENT})
    openssl_workaround.patch_tls_streams()  # for the nannies, which run in this process
    command([*arguments, "--preload", openssl_workaround.__name__])


if __name__ == "__main__":
    _run_dask_command(*sys.argv[1:])
