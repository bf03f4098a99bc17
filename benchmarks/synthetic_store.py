"""Stores filled with given numbers, to query without running a study."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from sbou_dist.cube.definition import Definition
from sbou_dist.cube.log import LogRecord, write_log_records
from sbou_dist.cube.schema import STATUS, Status
from sbou_dist.cube.writer import lock_store, open_writer
from sbou_dist.storage.factory import resolve_location

PAPER_GRID = {
    "d": [50, 75, 100],
    "T": [274, 1096, 4384],
    "theta": [0.5, 0.8, 1.0],
    "B": [0.01, 0.05, 0.1, 0.2],
    "k": [2, 3, 5],
}


def write_store(
    path: Path,
    axes: Mapping[str, list[Any]],
    metrics: Mapping[str, np.ndarray],
    status: np.ndarray | Status = Status.DONE,
    *,
    metric_attributes: Mapping[str, dict[str, Any]] | None = None,
    records: Sequence[LogRecord] = (),
    seed: int = 1,
    fixed: Mapping[str, Any] | None = None,
) -> str:
    """Each metric has one axis for each of `axes`, and replications last."""
    definition = Definition(
        study="synthetic",
        numerics_version=1,
        seed=seed,
        replications=next(iter(metrics.values())).shape[-1],
        axes=axes,
        fixed=fixed or {},
        metrics={
            name: {"long_name": name, **(metric_attributes or {}).get(name, {})} for name in metrics
        },
    )
    with lock_store(resolve_location(path), definition) as cube:
        writer = open_writer(
            cube, definition, {"started": "2027-01-01T00:00:00+00:00", "versions": {}}
        )
        write_log_records(writer.cube.store, definition, records)
        for name, values in {**metrics, STATUS: np.asarray(status, np.uint8)}.items():
            with writer.cube.files.open_transaction():
                writer.cube.open_array(name)[...] = values
    return str(path)
