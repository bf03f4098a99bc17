"""Time of a flush, and of reading a metric, for three sizes of store."""

import time
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np

from sbou_dist.cube.definition import Definition
from sbou_dist.cube.result_block import ResultBlock
from sbou_dist.cube.schema import Status
from sbou_dist.cube.store import StoredCube
from sbou_dist.cube.writer import lock_store, open_writer
from sbou_dist.storage.factory import resolve_location

SIZES = [(4, 1000, 2), (324, 1000, 12), (324, 20_000, 2)]  # cells, replications, metrics
FLUSH_COUNT = 10


def _time_flushes(path: Path, definition: Definition) -> list[float]:
    """Fill the store in flushes that each touch every cell."""
    rng, cells, durations = np.random.default_rng(0), np.arange(definition.cell_count), []
    with lock_store(resolve_location(path), definition) as cube:
        writer = open_writer(cube, definition, {})
        for replications in np.array_split(np.arange(definition.replications), FLUSH_COUNT):
            status = np.full((len(cells), len(replications)), Status.DONE, np.uint8)
            values = {name: rng.random(status.shape) for name in definition.metrics}
            start = time.perf_counter()
            writer.add_block(ResultBlock(cells, replications, status, values))
            writer.flush()
            durations.append(time.perf_counter() - start)
    return durations


def main() -> None:
    print("| Cells × replications × metrics | Flush, ms | Read of a metric, ms |\n|---|--:|--:|")
    for cell_count, replications, metric_count in SIZES:
        definition = Definition("synthetic", 1, 1, replications, {"n": list(range(cell_count))})
        definition = definition.add_metrics(f"m{i}" for i in range(metric_count))
        with TemporaryDirectory() as directory:
            flush_seconds = median(_time_flushes(Path(directory, "s.zarr"), definition))
            start = time.perf_counter()
            StoredCube(Path(directory, "s.zarr")).read("m0")
            read_seconds = time.perf_counter() - start
        size = f"{cell_count} × {replications:,} × {metric_count}"
        print(f"| {size} | {1000 * flush_seconds:.0f} | {1000 * read_seconds:.0f} |")


if __name__ == "__main__":
    main()
