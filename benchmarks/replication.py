"""CPU time of one replication through `sbou run`, beside the peers doing the same work.

Start-up is left out on both sides: ours is the difference between a long run and a short one,
counting driver, scheduler and worker.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.commands import measure_command
from benchmarks.synthetic_store import PAPER_GRID

PEERS = ("numpy", "numba", "jax", "diffrax")
PEERS_CELL = {"theta": [0.8], "B": [0.05], "k": [3]}
SIZES = {
    "table": [(d, horizon) for d in PAPER_GRID["d"] for horizon in PAPER_GRID["T"]],
    "ends": [(50, 274), (75, 1096), (100, 4384)],
    "wide": [
        *[(10, 20), (10, 50_000), (37, 700), (250, 100), (250, 2000)],
        *[(500, 100), (1000, 100), (1000, 300)],
    ],
}


def measure_run(grid, threshold, replications):
    """The CPU seconds of a whole run."""
    lines = ['study = "sbou"', "seed = 1", f"replications = {replications}", "[grid]"]
    lines += [f"{name} = {values}" for name, values in grid.items()]
    lines += ["[fixed]", f'threshold = "{threshold}"']
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "speed.toml").write_text("\n".join(lines))
        return measure_command("run", "speed.toml", "--workers", 1, directory=directory).cpu_seconds


def measure_replication(grid, threshold, extra_replications):
    return (
        measure_run(grid, threshold, 1 + extra_replications) - measure_run(grid, threshold, 1)
    ) / extra_replications


def measure_peer(peer, d, horizon, seconds):
    arguments = [peer, str(d), str(horizon), f"--seconds={seconds}"]
    command = [sys.executable, "-m", "benchmarks.peers", *arguments]
    process = subprocess.run(command, check=True, capture_output=True)
    return json.loads(process.stdout)["seconds_per_replication"]


def measure_peak_rate(size=1536):
    """Per second, in a large float32 matrix product."""
    matrix, times = np.ones((size, size), np.float32), []
    other = matrix.copy()
    with threadpool_limits(1):
        for _ in range(5):
            start = time.process_time()
            matrix @ other
            times.append(time.process_time() - start)
    return size**3 / min(times)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", choices=SIZES, default="table")
    parser.add_argument("--peers", choices=PEERS, nargs="+", default=PEERS)
    parser.add_argument("--seconds", type=float, default=6, help="work for each figure")
    arguments = parser.parse_args()
    peak, fastest_total = measure_peak_rate(), 0.0
    measure_run({"d": [10]}, "adaptive", 1)  # compiles the kernels
    print(f"Peak: {peak / 1e9:.0f} G multiply-adds a second. Times in ms.\n")
    header = ["d", "T", *arguments.peers, "ours", "ratio", "`adaptive`", "× `power`", "× floor"]
    print(f"| {' | '.join(header)} |\n{'|---' * len(header)}|")
    for d, horizon in SIZES[arguments.sizes]:
        peers = [measure_peer(peer, d, horizon, arguments.seconds / 3) for peer in arguments.peers]
        fastest_total += min(peers)
        grid = {"d": [d], "T": [horizon], **PEERS_CELL}
        extra_replications = max(round(3 * arguments.seconds / min(peers)), 3)
        power, adaptive = (
            measure_replication(grid, threshold, extra_replications)
            for threshold in ("power", "adaptive")
        )
        floor = 1.5 * d * d * 24 * horizon / peak
        row = [d, horizon, *(f"{1e3 * cost:.1f}" for cost in (*peers, power))]
        row += [f"**{min(peers) / power:.1f}**", f"{1e3 * adaptive:.1f}"]
        row += [f"{adaptive / power:.2f}", f"{power / floor:.1f}"]
        print(f"| {' | '.join(map(str, row))} |", flush=True)
    if arguments.sizes == "table":
        peer_seconds, sbou_seconds = 36 * fastest_total, measure_replication(PAPER_GRID, "power", 2)
        print(
            f"\nAll 324 cells once: {sbou_seconds:.2f} s against {peer_seconds:.2f} s, "
            f"**{peer_seconds / sbou_seconds:.1f}×**."
        )


if __name__ == "__main__":
    main()
