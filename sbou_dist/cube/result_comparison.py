"""The test of whether two computations of a result agree, up to rounding."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from sbou_dist.cube.array_outputs import compute_checksums
from sbou_dist.cube.components import Component
from sbou_dist.cube.definition import Definition
from sbou_dist.cube.schema import STALE, get_chunk_region
from sbou_dist.cube.store import StoredCube

REMOTE_PROCESSOR = "remote"
"""The `processor` of a run on a cluster, whose workers may have several types."""

_RELATIVE_FLOOR, _ABSOLUTE_FLOOR = 1e-9, 1e-12
_ROUNDING_TOLERANCE = 1e-5
_MAX_SD_FRACTION = 0.01


@dataclass(frozen=True)
class Tolerance:
    """The differences that rounding explains.

    `relative` bounds a rounding error. Such an error can also flip a label or redirect a Markov
    chain, so up to `outlier_fraction` of the results may differ by any amount.
    """

    relative: float
    outlier_fraction: float

    def count_allowed_outliers(self, result_count: int) -> int:
        return int(self.outlier_fraction * result_count)

    def find_mismatches(self, expected: np.ndarray, actual: np.ndarray) -> np.ndarray:
        """Compare values of one metric in one cell. NaN equals only NaN."""
        finite = expected[np.isfinite(expected)]
        with np.errstate(invalid="ignore", over="ignore"):
            scale = np.maximum(np.abs(expected), np.median(np.abs(finite)) if len(finite) else 0)
            bound = self.relative * scale
            # A large offset must not hide a difference that matters at the metric's own spread.
            if not self.outlier_fraction and len(finite) > 2 and (deviation := finite.std()) > 0:
                bound = np.minimum(bound, _MAX_SD_FRACTION * deviation)
            bound = np.maximum(bound, _RELATIVE_FLOOR * scale + _ABSOLUTE_FLOOR)
            is_close = np.isfinite(expected) & (np.abs(actual - expected) <= bound)
        return ~(is_close | (expected == actual) | (np.isnan(expected) & np.isnan(actual)))


def read_results(
    cube: StoredCube, name: str, cells: np.ndarray, replications: np.ndarray
) -> np.ndarray:
    """Read single results of the variable `name`, whose chunks are known to be valid.

    An array or a text is reduced to its checksum.
    """
    shape, array = cube.definition.grid_shape, cube.open_array(name)
    indices = (*(np.unravel_index(cells, shape) if shape else ()), replications)
    if name not in cube.definition.arrays:
        return np.asarray(array.get_coordinate_selection(indices))
    checksums, chunks = np.empty(len(cells)), array.chunks[: len(indices)]
    chunk_indices, offsets = np.divmod(indices, np.array(chunks)[:, None])
    order = np.lexsort(chunk_indices)
    for group in np.split(order, np.flatnonzero(np.diff(chunk_indices[:, order]).any(axis=0)) + 1):
        for index in chunk_indices[:, group[:1]].T.tolist():
            values = np.asarray(array[get_chunk_region(index, chunks)])[tuple(offsets[:, group])]
            checksums[group] = compute_checksums(values, 1)
    return checksums


def describe_output(definition: Definition, name: str) -> str:
    """Name the number that `read_results` returns for the output `name`."""
    is_array = name in definition.arrays or name in definition.array_names
    return f"the checksum of {name}" if is_array else name


def find_incomplete_results(
    cube: StoredCube, cells: np.ndarray, replications: np.ndarray
) -> np.ndarray:
    """Return the mask of the done results whose NaN may stand for a missing value."""
    mask = read_results(cube, STALE, cells, replications)
    if cube.attributes["format_version"] > 1:
        return mask
    # Format 1 cannot tell lost values from NaN.
    values = (read_results(cube, name, cells, replications) for name in cube.definition.metrics)
    return mask | np.all([np.isnan(array) for array in values], axis=0)


def choose_tolerance(
    component: Component, is_user_study: bool, runs: Iterable[Mapping[str, Any]], is_edited: bool
) -> Tolerance:
    """Return the tolerance between results of `component` that the `runs` computed."""
    if not component.is_user_code:  # The numerics version guards built-in code, which uses float32.
        return Tolerance(1e-3, 0.75)
    processors = {run.get("processor") for run in runs if "shard" in run}
    if is_user_study:  # Without evidence of another processor, a difference is due to the code.
        processors.discard(None)
    if len(processors) > 1 or processors & {None, REMOTE_PROCESSOR}:
        return Tolerance(1e-3, 0.0 if is_edited else 0.15)
    return Tolerance(_ROUNDING_TOLERANCE, 0.0)


def find_volatile_metrics(
    component: Component, first: Mapping[str, float], second: Mapping[str, float]
) -> set[str]:
    """Return the metrics that differ between two fresh computations of one result."""
    # Two readings of a clock can be as close as the rounding errors of two workers.
    tolerance = _RELATIVE_FLOOR if component.reads_clock else _ROUNDING_TOLERANCE
    names = list(first.keys() | second.keys())
    a, b = ([metrics.get(name, np.nan) for name in names] for metrics in (first, second))
    is_close = np.isclose(a, b, rtol=tolerance, atol=_ABSOLUTE_FLOOR, equal_nan=True)
    return {name for name, close in zip(names, is_close, strict=True) if not close}


def list_recorded_volatile_metrics(runs: Sequence[Mapping[str, Any]], key: str) -> set[str]:
    """Return the metrics of the component `key` that one of `runs` found to be volatile."""
    return {name for run in runs for name in run.get("volatile_metrics", {}).get(key, ())}
