"""CPU time for each replication through a cluster file and on a local worker, run side by side.

It counts the driver and all its descendants, without their start-up. A script replaces `ssh`, so
that the cluster's nanny and worker, which are those of a queue's job, are among the descendants.
"""

import os
import tempfile
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil

import sbou_dist

CLUSTER_FILE = 'kind = "ssh"\nhosts = ["localhost"]\ncores = 1\ninterface = "lo"\n'
WARMUP_SAMPLES, SAMPLE_COUNT = 3, 18


class MeasurementComplete(Exception):
    pass


def allocate_arrays(rng):
    values = rng.normal(size=100_000)
    return {"value": sum(float((values * k + values**2).sum()) for k in range(20))}


def measure_cpu_seconds(experiment, store, options):
    """The slope of the CPU time against the number of results."""
    driver, samples = psutil.Process(), {}

    def record_sample(progress):
        processes = [driver, *driver.children(recursive=True)]
        samples.setdefault(progress.finished, sum(sum(p.cpu_times()[:2]) for p in processes))
        if len(samples) == SAMPLE_COUNT:
            raise MeasurementComplete

    with suppress(MeasurementComplete):
        sbou_dist.run(experiment, store, progress=record_sample, **options)
    counts, seconds = np.array(sorted(samples.items())[WARMUP_SAMPLES:]).T
    return np.polyfit(counts, seconds, 1)[0]


def main():
    fixed = {"d": 100, "T": 274, "theta": 0.8, "B": 0.05, "k": 3}
    experiments = {
        "SBOU, d = 100, T = 274": sbou_dist.Experiment("sbou", replications=10**5, fixed=fixed),
        "NumPy temporaries": sbou_dist.Experiment(allocate_arrays, replications=10**5),
    }
    print("| Study | Local (ms) | Cluster (ms) | Ratio |\n|---|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as directory:
        file, ssh = Path(directory, "cluster.toml"), Path(directory, "ssh")
        file.write_text(f'{CLUSTER_FILE}log_directory = "{directory}/logs"')
        ssh.write_text('#!/usr/bin/env bash\neval "${@: -1}"\n')
        ssh.chmod(0o755)
        os.environ["PATH"] = f"{directory}{os.pathsep}{os.environ['PATH']}"
        with ProcessPoolExecutor(2) as pool:
            for index, (name, experiment) in enumerate(experiments.items()):
                stores = [Path(directory, f"{index}-{side}.zarr") for side in range(2)]
                options = [{"workers": 1}, {"cluster": file}]
                local, cluster = pool.map(measure_cpu_seconds, [experiment] * 2, stores, options)
                print(
                    f"| {name} | {1e3 * local:.1f} | {1e3 * cluster:.1f} | {cluster / local:.2f} |"
                )


if __name__ == "__main__":
    main()
