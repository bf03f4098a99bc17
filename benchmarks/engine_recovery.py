"""How long a finished replication waits before it is in the store: what a kill can cost."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from sbou_dist import InputError, open_cube

STUDY = """
import time
def replicate(rng, seconds):
    time.sleep(seconds)
    return {"finished": time.time()}
"""
EXPERIMENT = 'study = "slow.py:replicate"\nreplications = 500\ngrid.seconds = [0.002, 0.02, 0.1]'


def main() -> None:
    latencies: dict[float, float] = {}
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "slow.py").write_text(STUDY)
        Path(directory, "slow.toml").write_text(EXPERIMENT)
        command = [sys.executable, "-m", "sbou_dist", "run", "slow.toml", "--workers=2", "--quiet"]
        with subprocess.Popen(command, cwd=directory, stderr=subprocess.DEVNULL) as driver:
            running = True
            while running:
                running = driver.poll() is None
                time.sleep(0.2)
                try:
                    finish_times = open_cube(Path(directory, "slow.zarr"))["finished"].values
                except InputError, KeyError:
                    continue
                for finish_time in finish_times[~np.isnan(finish_times)].tolist():
                    latencies.setdefault(finish_time, time.time() - finish_time)
    print("| Results | Median wait (s) | Longest wait (s) |\n|--:|--:|--:|")
    print(
        f"| {len(latencies):,} | {np.median(list(latencies.values())):.1f} "
        f"| {max(latencies.values()):.1f} |"
    )


if __name__ == "__main__":
    main()
