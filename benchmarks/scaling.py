"""How a run scales: from one worker to two, over 256 slots, and to the limit of one driver."""

import argparse
import itertools
import json
import logging
import os
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import dask
from distributed import Client, LocalCluster, Security

import sbou_dist
from sbou_dist.engine.clusters.process_config import DASK_CONFIG
from sbou_dist.engine.clusters.tls import LOOPBACK_HTTP_ADDRESS, export_pem, open_private_file

SLOTS = 256
SLEEP_SECONDS = 0.1


def measure_run(experiment, **options):
    """The wall seconds of a whole run, and the CPU seconds of this process."""
    with tempfile.TemporaryDirectory() as directory:
        started, cpu = time.perf_counter(), time.process_time()
        sbou_dist.run(experiment, Path(directory, "cube.zarr"), progress=False, **options)
        return time.perf_counter() - started, time.process_time() - cpu


def measure_two_worker_speedup(seconds):
    def measure_wall(replications, **options):
        fixed = {"d": 75, "T": 1096, "theta": 0.8, "B": 0.05, "k": 3}
        experiment = sbou_dist.Experiment("sbou", replications=replications, fixed=fixed)
        return measure_run(experiment, **options)[0]

    measure_wall(1, serial=True)  # compiles
    replications = round(seconds * 30 / measure_wall(30, serial=True))
    startup_one, startup_two = measure_wall(1, workers=1), measure_wall(2, workers=2)
    one_worker_seconds, two_worker_seconds = (
        measure_wall(replications, workers=1),
        measure_wall(replications, workers=2),
    )
    yield (
        f"2 workers against 1, whole runs ({one_worker_seconds:.0f} s on one)",
        f"{one_worker_seconds / two_worker_seconds:.2f}×",
    )
    net_speedup = (one_worker_seconds - startup_one) / (two_worker_seconds - startup_two)
    yield (
        f"The same, less start-up ({startup_one:.1f} and {startup_two:.1f} s)",
        f"{net_speedup:.2f}×",
    )


@contextmanager
def start_test_cluster(threads):
    """A scheduler in this process, as `--cluster` starts it, and 256 slots over TLS.

    The workers share two processes, and their monitors are slowed, to fit on a small machine.
    """
    security = Security.temporary()
    with ExitStack() as stack:
        pem = stack.enter_context(open_private_file(export_pem(security)))
        addresses = {"host": "127.0.0.1", "dashboard_address": LOOPBACK_HTTP_ADDRESS}
        log_options = {"silence_logs": logging.CRITICAL}
        cluster = LocalCluster(n_workers=0, security=security, **addresses, **log_options)
        stack.enter_context(cluster)
        client = stack.enter_context(Client(cluster, set_as_default=False))
        config = DASK_CONFIG | {"logging.distributed": "critical"}
        config |= {
            f"distributed.comm.tls.{key}": pem for key in ("ca-file", "worker.cert", "worker.key")
        }
        nested = {}
        dask.config.set(config, config=nested)
        environment = os.environ | {"DASK_INTERNAL_INHERIT_CONFIG": dask.config.serialize(nested)}
        options = {"nthreads": threads, "memory_limit": 0, **addresses}
        spec = {
            n: {"cls": "distributed.Worker", "opts": options} for n in range(SLOTS // threads // 2)
        }
        command = [sys.executable, "-m", "distributed.cli.dask_spec", cluster.scheduler_address]
        for _ in range(2):
            host = subprocess.Popen([*command, "--spec", json.dumps(spec)], env=environment)
            stack.enter_context(host)
            stack.callback(host.kill)
        client.wait_for_workers(SLOTS // threads, timeout=120)
        yield client


def measure_slot_utilization(seconds, threads):
    def sleep_briefly(rng):
        time.sleep(SLEEP_SECONDS)
        return {"value": 0.0}

    replications = round(SLOTS * seconds / SLEEP_SECONDS)
    with start_test_cluster(threads) as client:
        experiment = sbou_dist.Experiment(sleep_briefly, replications=replications)
        wall, cpu = measure_run(experiment, client=client)
        per_task = cpu / client.cluster.scheduler.n_tasks
    slots = f"{SLOTS} slots on {SLOTS // threads} workers"
    yield f"Use of {slots}, over a whole run of {wall:.0f} s", f"{seconds / wall:.1%}"
    yield "CPU of the driver and its scheduler for each task", f"{1000 * per_task:.1f} ms"
    yield "Tasks a second at which the driver's core is full", f"{1 / per_task:,.0f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies each run's length")
    parser.add_argument("--threads", type=int, default=16, choices=[1, 2, 4, 8, 16, 32, 64, 128])
    arguments = parser.parse_args()
    print("| Measure | Result |\n|---|---|")
    for quantity, result in itertools.chain(
        measure_two_worker_speedup(10 * arguments.scale),
        measure_slot_utilization(40 * arguments.scale, arguments.threads),
    ):
        print(f"| {quantity} | {result} |", flush=True)


if __name__ == "__main__":
    main()
