"""Entry point of the `sbou` command."""

import os
import sys

from sbou_dist.engine.clusters.process_config import PROCESS_ENVIRONMENT
lazy from sbou_dist.cli.main import main as run_command


def main() -> None:
    """Restart with the workers' hash seed, because it orders the sets in a study's file."""
    seed = PROCESS_ENVIRONMENT["PYTHONHASHSEED"]
    # Under a debugger or a profiler the command line is longer, and a restart would reset it.
    is_direct = sys.orig_argv[1:] in (sys.argv, ["-m", "sbou_dist", *sys.argv[1:]])
    computes_results = sys.argv[1:2] in (["run"], ["replay"])
    if is_direct and computes_results and os.environ.get("PYTHONHASHSEED") != seed:
        command = [sys.executable, *sys.orig_argv[1:]]
        os.execve(sys.executable, command, os.environ | {"PYTHONHASHSEED": seed})
    run_command()


if __name__ == "__main__":
    main()
