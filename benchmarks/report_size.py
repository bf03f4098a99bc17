"""The size of the study report of a store like `tables_2_4` at 1,000 replications."""

import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.synthetic_store import PAPER_GRID, write_store
from sbou_dist import write_report

METRIC_COUNT, REPLICATION_COUNT = 24, 1000


def main() -> None:
    axes, rng = PAPER_GRID | {"estimator": ["spectral", "correlation"]}, np.random.default_rng(0)
    shape = (*map(len, axes.values()), REPLICATION_COUNT)
    metrics = {f"metric_{index}": rng.random(shape) for index in range(METRIC_COUNT)}
    with tempfile.TemporaryDirectory() as directory:
        store = write_store(Path(directory, "store.zarr"), axes, metrics)
        path, start = Path(directory, "report.html"), time.perf_counter()
        write_report(store, path)
        print(f"{path.stat().st_size / 1e6:.2f} MB in {time.perf_counter() - start:.1f} s")


if __name__ == "__main__":
    main()
