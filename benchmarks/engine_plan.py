"""`sbou plan` against the CPU time that Table 2 then takes, driver and workers together.

The run's start-up, measured on a run of a single replication of the cheapest cell, is left out.
"""

import argparse
import tempfile
from pathlib import Path

from benchmarks.commands import measure_command
from sbou_dist import plan

TABLE = "tables_2_4"
STARTUP_EXPERIMENT = 'study = "sbou"\nreplications = 2\nfixed = {d = 10, T = 10}\n'


def measure_cpu_seconds(directory: str, *arguments: str) -> float:
    return measure_command(
        "run", *arguments, "--workers", 2, "--quiet", directory=directory
    ).cpu_seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replications", type=int, default=10)
    count = parser.parse_args().replications
    with tempfile.TemporaryDirectory() as directory:
        planned_seconds = 3600 * plan(TABLE, Path(directory, "none"), replications=count).core_hours
        Path(directory, "start.toml").write_text(STARTUP_EXPERIMENT)
        startup_seconds = measure_cpu_seconds(directory, "start.toml")
        measured_seconds = (
            measure_cpu_seconds(directory, TABLE, "--replications", str(count)) - startup_seconds
        )
    print("| Replications | Planned (core-s) | Measured (core-s) | Error | Start-up (core-s) |")
    print("|--:|--:|--:|--:|--:|")
    error = planned_seconds / measured_seconds - 1
    print(
        f"| {count} | {planned_seconds:.1f} | {measured_seconds:.1f} "
        f"| {error:+.0%} | {startup_seconds:.1f} |"
    )


if __name__ == "__main__":
    main()
