"""Worker processes on this machine, with a scheduler that listens on loopback only.

Every user of a machine can reach its loopback, so each run has a TLS key in a private directory.
"""

import logging
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

lazy import dask.config
lazy from dask.system import CPU_COUNT

from sbou_dist.engine.clusters.file_limit import raise_file_limit
from sbou_dist.engine.clusters.process_config import build_scheduler_config
from sbou_dist.engine.execution import worker_main
from sbou_dist.engine.execution.executors import DaskPool, Pool
from sbou_dist.engine.execution.process_scope import ProcessScope
from sbou_dist.engine.execution.subprocesses import kill_child, start_child
from sbou_dist.errors import RunStopped
lazy from sbou_dist.engine.clusters.openssl_workaround import patch_tls_streams
lazy from sbou_dist.engine.clusters.tls import LOOPBACK_HTTP_ADDRESS, create_security, export_pem

logger = logging.getLogger(__name__)


class LocalWorkers:
    """Worker processes, started before the scheduler so that their imports overlap validation."""

    def __init__(self, count: int, directory: str) -> None:
        self._directory = directory
        self._address = ""
        self._exit_count = 0
        self._scope = ProcessScope()
        self.processes = [self._start_worker() for _ in range(count)]

    def connect(self, address: str, pem: str) -> None:
        Path(self._directory, worker_main.KEY_FILE).write_text(pem, encoding="ascii")
        self._address = address
        for i in range(len(self.processes)):
            self._send_address(i)

    def restart_dead_workers(self, has_progress: bool) -> None:
        """Replace exited workers. Raise RunStopped if too many exit without a completed task."""
        if has_progress:
            self._exit_count = 0
        for i, child in enumerate(self.processes):
            if child.poll() is not None:
                self._exit_count += 1
                if self._exit_count > (max_exits := 5 * len(self.processes) + 5):
                    raise RunStopped(
                        f"local workers exited {self._exit_count} times without completing a task "
                        f"(limit {max_exits}); last exit code: {child.returncode}"
                    )
                kill_child(child)
                self.processes[i] = self._start_worker()
                self._send_address(i)

    def close(self) -> None:
        for child in self.processes:
            child.kill()
        while self.processes:
            kill_child(self.processes.pop())
        self._scope.close()

    def _start_worker(self) -> subprocess.Popen[bytes]:
        module = worker_main.__name__
        return start_child(module, self._directory, environment=self._scope.environment)

    def _send_address(self, index: int) -> None:
        pipe = self.processes[index].stdin
        assert pipe is not None
        with suppress(BrokenPipeError):
            pipe.write(f"{self._address}\n".encode())
            pipe.flush()


@contextmanager
def start_local_workers(count: int | None) -> Iterator[LocalWorkers]:
    """Start `count` worker processes, by default one per core, and kill them on exit."""
    count = count or CPU_COUNT
    raise_file_limit(count)
    with (
        tempfile.TemporaryDirectory(prefix="sbou-", ignore_cleanup_errors=True) as directory,
        closing(LocalWorkers(count, directory)) as workers,
    ):
        yield workers


@contextmanager
def open_local_pool(
    workers: LocalWorkers, payload: bytes, dashboard: bool = False
) -> Iterator[Pool]:
    """Start a scheduler for `workers`, and yield a pool that runs the study in `payload`."""
    # Imported here for the order: distributed installs the configuration and log level that the
    # following lines override.
    from distributed import Client, LocalCluster

    patch_tls_streams()
    with ExitStack() as stack:
        dask_logger = logging.getLogger("distributed")
        stack.callback(dask_logger.setLevel, dask_logger.level)
        dask_logger.setLevel(logging.CRITICAL)
        config = build_scheduler_config(dashboard) | worker_main.LOCAL_CONFIG
        stack.enter_context(dask.config.set(config))
        security = create_security()
        cluster = LocalCluster(
            n_workers=0,
            host=worker_main.LOOPBACK,
            protocol="tls://",
            security=security,
            dashboard_address=LOOPBACK_HTTP_ADDRESS,
            silence_logs=logging.CRITICAL,
            scheduler_kwargs={"dashboard": dashboard},
        )
        stack.enter_context(cluster)
        workers.connect(cluster.scheduler_address, export_pem(security))
        client = stack.enter_context(Client(cluster, security=security, set_as_default=False))
        stack.callback(workers.close)  # runs first, or the scheduler would wait for running tasks
        if dashboard:
            # A warning, the lowest level that reaches stderr when logging is not configured.
            logger.warning("Dashboard: %s", cluster.dashboard_link)
        pool = DaskPool(client, payload, supervise_workers=workers.restart_dead_workers)
        yield stack.enter_context(closing(pool))
