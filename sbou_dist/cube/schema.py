"""The Zarr v3 layout of a cube: its arrays, their chunks and their metadata."""

import math
import re
from collections.abc import Iterable, Sequence
from enum import IntEnum
from typing import Any

import numpy as np

from sbou_dist.cube.array_outputs import ArraySpec, get_fill_value
from sbou_dist.cube.definition import ESTIMATOR, REPLICATION, Definition
from sbou_dist.cube.parameter_values import build_coordinate
from sbou_dist.errors import InputError
from sbou_dist.storage.keys import LOG, STATUS

FORMAT_VERSION = 2
STALE = f"{STATUS}/stale"
LOG_RECORDS = f"{LOG}/notes"
AUXILIARY_COORDINATES = "coordinates"
"""The attribute by which xarray recognizes the columns of scenarios and the options."""

type Coordinates = dict[str, tuple[str, np.ndarray]]
"""The dimension and the values of each coordinate."""

_CHUNK_ELEMENTS = 2**15
_RESERVED_NAMES = {STATUS, LOG, REPLICATION, ESTIMATOR}
_DEFAULT_KEY_ENCODING = ("default", ".")
# Keys without "c." tell the manifest that a chunk covers another region than a chunk of `status`.
_ARRAY_KEY_ENCODING = ("v2", ".")
_XARRAY_KEYWORDS = {"method", "tolerance", "drop", "indexers", "missing_dims"}


class Status(IntEnum):
    PENDING = 0
    DONE = 1
    FAILED = 2
    EXCLUDED = 3
    NOT_NEEDED = 4


FLAG_MEANINGS = " ".join(status.name.lower() for status in Status)


def mask_incomplete(values: np.ndarray, status: np.ndarray) -> np.ndarray:
    """Return `values` as missing where `status` is not DONE: a write may have stopped midway."""
    is_done = np.reshape(
        status == Status.DONE.value, np.shape(status) + (1,) * (values.ndim - np.ndim(status))
    )
    return np.where(is_done, values, get_fill_value(values))


def find_name_conflict(
    name: object, existing: Iterable[str] = (), *, axis: bool = False
) -> str | None:
    """Return the reason why `name` is invalid for an array of a cube, or None if it is valid."""
    if not isinstance(name, str) or not re.fullmatch(r"(?!__|zarr\.json$)\w[\w.%+ -]{0,99}", name):
        return "must be up to 100 letters, digits, spaces and _ . % + -"
    if axis and name in _XARRAY_KEYWORDS:
        return "is a keyword of xarray's sel and isel"
    # Each array is a directory, and some file systems are case-insensitive.
    matches = [n for n in (*_RESERVED_NAMES, *existing) if n.casefold() == name.casefold()]
    return f"clashes with {matches[0]!r} in the cube" if matches else None


def check_names(definition: Definition) -> None:
    """Raise InputError if two arrays or dimensions of the cube would have the same name."""
    options = (name for variant in definition.variants.values() for name in variant.options)
    trailing = (name for spec in definition.arrays.values() for name in spec.dimensions)
    roles = {
        "an axis": definition.axes,
        "a column of the scenarios": definition.scenarios,
        "an option": dict.fromkeys(options),
        "an output": definition.outputs,
        "a dimension of an array": dict.fromkeys(trailing),
    }
    seen: dict[str, str] = {}
    for role, name in ((role, name) for role, names in roles.items() for name in names):
        if (key := name.casefold()) in seen:
            raise InputError(
                f"{name} is both {seen[key]} and {role}, but each name of a cube must be unique, "
                "whatever its case: rename or remove one"
            )
        seen[key] = role


def choose_chunk_shape(definition: Definition) -> tuple[int, ...]:
    """Balance the file count against the cost of a rewrite, and allow for more replications."""
    min_length = min(1024, max(16, 2**22 // definition.cell_count))
    length = 2 ** math.ceil(math.log2(max(min_length, definition.replications)))
    chunks = [min(2 * _CHUNK_ELEMENTS, length)]
    for size in reversed(definition.grid_shape):
        chunks.insert(0, min(size, max(1, _CHUNK_ELEMENTS // math.prod(chunks))))
    return tuple(chunks)


def choose_array_chunks(chunks: Sequence[int], spec: ArraySpec) -> tuple[int, ...]:
    """Return a chunk shape for an array output that divides `chunks`, the shape for `status`."""
    array_chunks = list(spec.chunks)
    for size in reversed(chunks):
        limit = min(size, max(1, _CHUNK_ELEMENTS // math.prod(array_chunks)))
        array_chunks.insert(0, next(n for n in range(limit, 0, -1) if size % n == 0))
    return tuple(array_chunks)


def get_chunk_key(variable: str, index: Sequence[int]) -> str:
    return ".".join([f"{variable}/c", *map(str, index)])


def count_chunks(shape: Sequence[int], chunks: Sequence[int]) -> list[int]:
    return [math.ceil(size / length) for size, length in zip(shape, chunks, strict=True)]


def get_chunk_region(index: Sequence[int], chunks: Sequence[int]) -> tuple[slice, ...]:
    return tuple(slice(i * size, (i + 1) * size) for i, size in zip(index, chunks, strict=True))


def build_coordinates(definition: Definition) -> Coordinates:
    axes = {name: (name, build_coordinate(entries)) for name, entries in definition.axes.items()}
    replications = {REPLICATION: (REPLICATION, np.arange(definition.replications))}
    return axes | replications | definition.build_auxiliary_coordinates()


def _describe_array(
    data_type: str,
    dimensions: Sequence[str],
    shape: Sequence[int],
    chunks: Sequence[int],
    attributes: dict[str, Any],
    key_encoding: tuple[str, str] = _DEFAULT_KEY_ENCODING,
) -> dict[str, Any]:
    encoding, separator = key_encoding
    bytes_codec = {"name": "bytes", "configuration": {"endian": "little"}}
    string_codec = {"name": "vlen-utf8", "configuration": {}}
    return {
        "zarr_format": 3,
        "node_type": "array",
        "data_type": data_type,
        "shape": list(shape),
        "dimension_names": list(dimensions),
        "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": list(chunks)}},
        "chunk_key_encoding": {"name": encoding, "configuration": {"separator": separator}},
        "fill_value": {"float64": "NaN", "string": "", "bool": False}.get(data_type, 0),
        "codecs": [
            string_codec if data_type == "string" else bytes_codec,
            {"name": "zstd", "configuration": {"level": 1, "checksum": False}},
            {"name": "crc32c"},
        ],
        "attributes": attributes,
    }


def _describe_coordinate(
    dimension: str, labels: np.ndarray, long_name: str | None
) -> dict[str, Any]:
    # A growing axis can change from int64 to float64 to string. Each type has distinct chunk keys,
    # so that the old metadata refers to the old labels until the new metadata is committed.
    data_type = "string" if labels.dtype == object else labels.dtype.name
    encodings = {"float64": ("default", "/"), "string": ("v2", ".")}
    key_encoding = encodings.get(data_type, _DEFAULT_KEY_ENCODING)
    chunks = [2**16 if dimension == REPLICATION else 2**10]
    attributes = {"long_name": long_name} if long_name else {}
    return _describe_array(data_type, [dimension], labels.shape, chunks, attributes, key_encoding)


def _describe_output(
    spec: ArraySpec, dimensions: Sequence[str], shape: Sequence[int], chunks: Sequence[int]
) -> dict[str, Any]:
    return _describe_array(
        "string" if spec.is_text else "float64",
        [*dimensions, *spec.dimensions],
        [*shape, *spec.shape],
        choose_array_chunks(chunks, spec),
        {"long_name": spec.description},
        _ARRAY_KEY_ENCODING,
    )


def build_array_metadata(
    definition: Definition, coordinates: Coordinates, chunks: Sequence[int]
) -> dict[str, dict[str, Any]]:
    """Return the content of each array's zarr.json, by array name."""
    dimensions = [*definition.axes, REPLICATION]
    layout, descriptions = (dimensions, definition.shape, chunks), definition.descriptions
    status_attributes = {
        "long_name": "state of the result",
        "flag_values": [status.value for status in Status],
        "flag_meanings": FLAG_MEANINGS,
    }
    if auxiliary := [name for name in coordinates if name not in dimensions]:
        status_attributes[AUXILIARY_COORDINATES] = " ".join(auxiliary)
    return {
        **{n: _describe_coordinate(*c, descriptions.get(n)) for n, c in coordinates.items()},
        **{n: _describe_array("float64", *layout, a) for n, a in definition.metrics.items()},
        **{n: _describe_output(spec, *layout) for n, spec in definition.arrays.items()},
        STATUS: _describe_array("uint8", *layout, status_attributes),
    }


def build_root_metadata(
    attributes: dict[str, Any], arrays: dict[str, dict[str, Any]]
) -> dict[str, Any]:
    """Return the root zarr.json. It holds attributes and shapes, so they change atomically."""
    return {
        "zarr_format": 3,
        "node_type": "group",
        "attributes": {**attributes, "format_version": FORMAT_VERSION},
        "consolidated_metadata": {"kind": "inline", "must_understand": False, "metadata": arrays},
    }
