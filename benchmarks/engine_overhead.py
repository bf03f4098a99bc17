"""The engine's cost for a replication that does nothing, beside that of xyzpy.

Here each replication gets its own generator and returns a dict. xyzpy does either only on request,
so it is timed with each and with neither. "Each" leaves out the start-up, which is the time of ten
replications. `--full` adds ten million.
"""

import argparse
import contextlib
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import psutil

STUDY = "def replicate(rng, a):\n    return {'value': 0.0}\n"
EXPERIMENT = 'study = "empty.py:replicate"\ngrid.a = [0, 1, 2, 3, 4, 5, 6, 7, 8, 9]\n'
XYZPY = """
import sys, numpy, xyzpy
def seeded(a, replication):
    numpy.random.default_rng([a, replication])
    return 0.0
runner = {
    "dict": xyzpy.Runner(lambda a, replication: {"value": 0.0}, var_names=None),
    "seeded": xyzpy.Runner(seeded, var_names="value"),
    "bare": xyzpy.Runner(lambda a, replication: 0.0, var_names="value"),
}[sys.argv[1]]
combinations = {"a": range(10), "replication": range(int(sys.argv[2]))}
xyzpy.Harvester(runner, "xyzpy.nc", engine="netcdf4").harvest_combos(combinations, verbosity=0)
"""


def measure_process(
    command: list[str], directory: str, has_results: Callable[[], bool]
) -> list[float]:
    """Wall seconds, CPU seconds with children, seconds to first results, and the driver's MB."""
    initial_cpu = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    start, first_result_seconds, memory = time.perf_counter(), None, 0
    process = psutil.Popen([sys.executable, *command], cwd=directory, stderr=subprocess.DEVNULL)
    while process.poll() is None:
        with contextlib.suppress(psutil.NoSuchProcess):
            memory = max(memory, process.memory_info().rss)
        if first_result_seconds is None and has_results():
            first_result_seconds = time.perf_counter() - start
        time.sleep(0.02)
    if process.returncode:
        raise RuntimeError(f"{command} ended with code {process.returncode}")
    wall = time.perf_counter() - start
    cpu = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - initial_cpu
    return [wall, cpu, first_result_seconds or wall, memory / 1e6]


def measure_sbou(workers: int, replication_count: int) -> list[float]:
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "empty.py").write_text(STUDY)
        Path(directory, "empty.toml").write_text(EXPERIMENT)
        options = [
            "--replications",
            str(replication_count // 10),
            "--workers",
            str(workers),
            "--quiet",
        ]
        status = Path(directory, "empty.zarr", "status")
        command = ["-m", "sbou_dist", "run", "empty.toml", *options]
        return measure_process(command, directory, lambda: any(status.glob("c.*")))


def measure_xyzpy(function: str, replication_count: int) -> list[float]:
    with tempfile.TemporaryDirectory() as directory:
        return measure_process(
            ["-c", XYZPY, function, str(replication_count // 10)], directory, lambda: False
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--full", action="store_true")
    sizes = [10**6, 10**7] if parser.parse_args().full else [10**6]
    cases = [
        ("sbou, 2 workers (seeded, dict)", sizes, partial(measure_sbou, 2)),
        ("sbou, 1 worker (seeded, dict)", [10**6], partial(measure_sbou, 1)),
        ("xyzpy (not seeded, dict)", [20_000], partial(measure_xyzpy, "dict")),
        ("xyzpy (seeded, float)", [10**6], partial(measure_xyzpy, "seeded")),
        ("xyzpy (not seeded, float)", [10**6], partial(measure_xyzpy, "bare")),
    ]
    print(
        "| Tool | Replications | Wall (s) | Wall each (µs) | CPU each (µs) "
        "| First results (s) | Driver (MB) |\n|---|--:|--:|--:|--:|--:|--:|"
    )
    for name, replication_counts, case in cases:
        start_wall, start_cpu, *_ = case(10)
        for replication_count in replication_counts:
            wall, cpu, first_result_seconds, memory = case(replication_count)
            scale = 1e6 / replication_count
            unit_costs = f"{scale * (wall - start_wall):.1f} | {scale * (cpu - start_cpu):.1f}"
            print(
                f"| {name} | {replication_count:,} | {wall:.1f} | {unit_costs} "
                f"| {first_result_seconds:.1f} | {memory:.0f} |"
            )


if __name__ == "__main__":
    main()
