"""Wall time of whole commands, cold and warm, and a worker's memory as T grows."""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil


def measure_tree_memory(process):
    """Resident bytes of `process` and its descendants, where a worker's replications run."""
    return sum(member.memory_info().rss for member in (process, *process.children(recursive=True)))


def measure_command(arguments, directory):
    """Seconds of a command or of Python code, and the peak megabytes of its largest worker."""
    environment = {**os.environ, "NUMBA_CACHE_DIR": str(Path(directory, "cache"))}
    redirections = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    python_arguments = (
        ["-c", arguments] if "(" in arguments else ["-m", "sbou_dist", *arguments.split()]
    )
    command = [sys.executable, *python_arguments]
    start, peak = time.perf_counter(), 0
    process = psutil.Popen(command, cwd=directory, env=environment, **redirections)
    while process.poll() is None:
        with suppress(psutil.Error):
            peak = max([peak, *map(measure_tree_memory, process.children())])
        time.sleep(0.05)
    if process.returncode:
        sys.exit(f"sbou {arguments} failed")
    return time.perf_counter() - start, peak / 1e6


def main():
    commands = {
        "Quickstart, with compilation": "run quickstart --store cold.zarr",
        "Quickstart, into a new store": "run quickstart --store warm.zarr",
        "Quickstart, from Python": "import sbou_dist; sbou_dist.run('quickstart', 'python.zarr')",
        "Quickstart, with nothing left": "run quickstart --store warm.zarr",
        "d = 100, T = 4,384, 20 replications": "run 4384.toml --workers 1",
        "d = 100, T = 43,840, 2 replications": "run 43840.toml --workers 1 --replications 2",
        "`simulate`, 100 × 26,305 to CSV": "simulate --set d=100 --out path.csv",
        "The same from Python, in memory": "import sbou_dist; sbou_dist.simulate(d=100)",
        "`fit` of that file, with compilation": "fit path.csv --out groups",
        "`fit` again": "fit path.csv --out groups",
        "The same from Python, no report": "import sbou_dist; sbou_dist.fit_panel('path.csv')",
        "`qvpca` of that file": "qvpca path.csv --out factors",
        "`simulate`, 1000 × 7,201 to Parquet": "simulate --set d=1000 --set T=300 --out w.parquet",
        "`fit` of that file": "fit w.parquet --out groups",
        "`qvpca` of that file, as curves": "qvpca w.parquet --kind curves --out factors",
        "`merge` of two quickstart stores": "merge both.zarr cold.zarr warm.zarr",
    }
    print("| Command | Seconds | A worker's peak, MB |\n|---|--:|--:|")
    with tempfile.TemporaryDirectory() as directory:
        for horizon in (4384, 43840):
            text = f'study = "sbou"\nreplications = 20\nfixed = {{d = 100, T = {horizon}}}'
            Path(directory, f"{horizon}.toml").write_text(text)
        for name, arguments in commands.items():
            seconds, peak = measure_command(arguments, directory)
            memory = f"{peak:.0f}" if peak and "run" in arguments else ""
            print(f"| {name} | {seconds:.1f} | {memory} |", flush=True)


if __name__ == "__main__":
    main()
