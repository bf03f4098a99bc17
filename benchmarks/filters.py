"""CPU time of a replication with the `adaptive` filter, beside one with the `power` filter."""

import time

import numpy as np
from threadpoolctl import threadpool_limits

from sbou_dist.studies.sbou.study import SbouStudy
from tests.studies.sbou.replications import Streams, make_cell

REPLICATION_COUNT = 40


def measure_milliseconds(d, jump_scale):
    """Return each filter's median. The two alternate, so that both see the same machine load."""
    study, seconds = SbouStudy(), {"power": [], "adaptive": []}
    for seed in range(REPLICATION_COUNT):
        for threshold, times in seconds.items():
            cell = make_cell(d=d, jump_scale=jump_scale, threshold=threshold)
            start = time.process_time()
            study.replicate([cell], Streams(seed))
            times.append(time.process_time() - start)
    return [1000 * np.median(times) for times in seconds.values()]


def main():
    print("| d | `jump_scale` | `power`, ms | `adaptive`, ms | Ratio |\n|---|---|---|---|---|")
    with threadpool_limits(1):
        for d in (20, 50, 100):
            for jump_scale in (1, 10, 30):
                power, adaptive = measure_milliseconds(d, jump_scale)
                row = f"{d} | {jump_scale} | {power:.1f} | {adaptive:.1f} | {adaptive / power:.2f}"
                print(f"| {row} |", flush=True)


if __name__ == "__main__":
    main()
