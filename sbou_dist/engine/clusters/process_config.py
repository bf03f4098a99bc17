"""The environment and the Dask configuration of every process that this package starts."""

from sbou_dist.engine.thread_limits import SINGLE_THREAD_ENVIRONMENT

# These override inherited values, such as those that a Dask nanny gives its worker.
PROCESS_ENVIRONMENT = {
    **SINGLE_THREAD_ENVIRONMENT,
    "MALLOC_TRIM_THRESHOLD_": str(2**27),  # retains freed memory for the next replication
    "MALLOC_MMAP_THRESHOLD_": str(2**25),
    "PYTHONHASHSEED": "0",  # determines the iteration order of a set of strings
}

DASK_CONFIG: dict[str, object] = {
    # Dask's timers and monitors would otherwise use several percent of each core.
    "distributed.admin.tick.interval": "5s",
    "distributed.admin.tick.cycle": "30s",
    "distributed.admin.tick.limit": "1000h",
    "distributed.admin.system-monitor.interval": "10s",
    "distributed.admin.system-monitor.disk": False,
    "distributed.admin.system-monitor.gil.enabled": False,
    "distributed.client.scheduler-info-interval": "1h",
    "distributed.comm.compression": False,
    "distributed.scheduler.active-memory-manager.start": False,
    "distributed.worker.profile.enabled": False,
    # The driver determines whether a lost task caused the loss.
    "distributed.scheduler.allowed-failures": 0,
    # A worker stores no data to spill, so it would never resume after a pause.
    "distributed.worker.memory.target": False,
    "distributed.worker.memory.spill": False,
    "distributed.worker.memory.pause": False,
    "distributed.worker.memory.terminate": False,
    # All users of a machine can reach its loopback.
    "distributed.worker.http.routes": [],
}


def build_scheduler_config(has_dashboard: bool) -> dict[str, object]:
    return DASK_CONFIG | ({} if has_dashboard else {"distributed.scheduler.http.routes": []})
