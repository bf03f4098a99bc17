"""Time and peak memory of the commands that read a store. Needs 2 GB of temporary disk."""

from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

lazy import numpy as np

from benchmarks.commands import measure_command
lazy from benchmarks.synthetic_store import PAPER_GRID, write_store

PAPER_LAYOUT = "--rows theta,d --columns k,T --panels B"
SMALL_STORE_COMMANDS = [
    "table {store}",
    "table {store} " + PAPER_LAYOUT + " --format latex",
    "compare {store} --reference table2",
    "plot {store} --out {store}.png",
    "report {store} --out {store}.html",
    "export {store} --out {store}.parquet",
]
LARGE_STORE_COMMANDS = ["table {store} --metric all", "table {store} --rows d"]


def _write_store(path: Path, replications: int) -> str:

    values = np.broadcast_to(
        np.random.default_rng(0).random((3, 4, 3, replications)), (3, 3, 3, 4, 3, replications)
    )
    return write_store(path, PAPER_GRID, {"accuracy": values, "ari": values})


def _print_row(command: str, size: str, store: str, repeats: int) -> None:
    arguments = [word.format(store=store) for word in command.split()]
    seconds, _, memory = min(measure_command(*arguments) for _ in range(repeats))
    command_text = command.format(store="S")
    print(f"| `sbou {command_text}` | {size} | {seconds:.2f} | {memory:.0f} |", flush=True)


def main() -> None:
    print("| Command | Store | Seconds | Peak MB |\n|---|---|--:|--:|")
    _print_row("--help", "none", "", repeats=5)
    # Written elsewhere, because a child's peak memory starts from that of this process.
    with TemporaryDirectory() as directory, ProcessPoolExecutor(1) as writer:
        for replications, commands, repeats in (
            (1000, SMALL_STORE_COMMANDS, 2),
            (420_000, LARGE_STORE_COMMANDS, 1),
        ):
            path = Path(directory) / f"{replications}.zarr"
            store = writer.submit(_write_store, path, replications).result()
            disk = sum(file.stat().st_size for file in path.rglob("*")) / 1e6
            size = f"324 cells × {replications:,} × 2 metrics, {disk:,.0f} MB on disk"
            for command in commands:
                _print_row(command, size, store, repeats)


if __name__ == "__main__":
    main()
