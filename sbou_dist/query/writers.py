"""Export of raw replications to Parquet, CSV or NetCDF, block by block."""

import json
import math
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, cast

import numpy as np
lazy import netCDF4
lazy import pyarrow as pa
lazy from pyarrow.csv import CSVWriter
lazy from pyarrow.parquet import ParquetWriter

from sbou_dist.cube.schema import (
    AUXILIARY_COORDINATES,
    FLAG_MEANINGS,
    STATUS,
    Status,
    mask_incomplete,
)
from sbou_dist.errors import InputError
from sbou_dist.io.escaping import escape_spreadsheet_cell
from sbou_dist.messages import format_option
from sbou_dist.query.selection import is_unset
from sbou_dist.query.view import CubeView, MetricInfo

_MAX_CSV_COLUMNS = 16_000  # about as many as a spreadsheet has
_COMPRESSION: dict[str, Any] = {"compression": "zlib", "complevel": 1}
_to_json = partial(json.dumps, default=str)


def _count_values(view: CubeView, outputs: Sequence[str]) -> int:
    return sum(math.prod(view.arrays[name].shape) if name in view.arrays else 1 for name in outputs)


def _convert_labels(values: Sequence[Any], encode: Any, has_gaps: bool) -> pa.Array:
    labels = (None if has_gaps and is_unset(value) else value for value in values)
    return pa.array([encode(label) if isinstance(label, str) else label for label in labels])


def _convert_output(
    name: str, values: np.ndarray, encode: Any, is_flat: bool
) -> dict[str, pa.Array]:
    """Return the columns of `values`: nested lists for an array, or one column for each element."""
    if values.dtype.kind in "OUT":
        return {name: pa.array([encode(t) if t else None for t in values.tolist()], pa.string())}
    if is_flat:
        return {
            name + "".join(f"[{i}]" for i in index): pa.array(values[:, *index], from_pandas=True)
            for index in np.ndindex(values.shape[1:])
        }
    column = pa.array(values.ravel(), from_pandas=True)
    for size in reversed(values.shape[1:]):
        column = pa.FixedSizeListArray.from_arrays(column, size)
    return {name: column}


def _iter_tables(
    view: CubeView, outputs: Sequence[str], encode: Any = str, is_flat: bool = False
) -> Iterator[pa.Table]:
    """Yield one row per done or failed replication, with `encode` applied to names and labels."""
    labels = {
        name: (dimension, _convert_labels(values, encode, name != dimension))
        for dimension, axis in view.coords.items()
        for name, values in ({dimension: axis} | view.get_auxiliary(dimension)).items()
    }
    status_names = pa.array([status.name.lower() for status in Status])
    for block in view.iter_blocks(variable_count=_count_values(view, outputs) + len(labels)):
        status = view.read_block(STATUS, block)
        row_mask = (status == Status.DONE) | (status == Status.FAILED)
        indices = dict(zip(view.coords, np.nonzero(row_mask), strict=True))
        columns = {
            name: values[block.get(dimension, slice(None))].take(indices[dimension])
            for name, (dimension, values) in labels.items()
        }
        columns[STATUS] = status_names.take(status[row_mask])
        for name in outputs:
            values = mask_incomplete(view.read_block(name, block), status)
            columns |= _convert_output(name, values[row_mask], encode, is_flat)
        yield pa.table({encode(name): column for name, column in columns.items()})


def _write_arrow(writer_type: Any, path: Path, tables: Iterator[pa.Table], **metadata: str) -> None:
    first_table = next(tables)
    with writer_type(str(path), first_table.schema.with_metadata(metadata)) as writer:
        writer.write_table(first_table)
        for table in tables:
            writer.write_table(table)


def write_parquet(view: CubeView, metrics: Sequence[str], path: Path) -> None:
    attributes = _to_json(dict(view.attributes))
    _write_arrow(ParquetWriter, path, _iter_tables(view, metrics), sbou=attributes)


def write_csv(view: CubeView, metrics: Sequence[str], path: Path) -> None:
    if (count := _count_values(view, metrics)) > _MAX_CSV_COLUMNS:
        raise InputError(
            f"the arrays need {count:,} columns, and a CSV file gets at most {_MAX_CSV_COLUMNS:,}: "
            f"write .parquet or .nc, or choose outputs with {format_option('metric')}"
        )
    _write_arrow(CSVWriter, path, _iter_tables(view, metrics, escape_spreadsheet_cell, True))


def _add_coordinate(file: Any, name: str, dimension: str, coordinate: Sequence[Any]) -> None:
    values = np.asarray(coordinate)
    dtype: Any = {"U": str, "b": np.int8}.get(values.dtype.kind, values.dtype)
    variable = file.createVariable(name, dtype, (dimension,))
    variable[:] = values.astype(dtype)
    if values.dtype == bool:
        variable.setncattr("dtype", "bool")  # xarray's convention for booleans in NetCDF


def _add_output(file: Any, view: CubeView, name: str) -> None:
    spec, info = view.arrays.get(name), view.get_metric(name)
    trailing = dict(zip(spec.dimensions, spec.shape, strict=True)) if spec else {}
    for dimension in trailing.keys() - file.dimensions.keys():
        file.createDimension(dimension, trailing[dimension])
    axes = (*view.coords, *trailing)
    if spec and spec.is_text:
        variable = file.createVariable(name, str, axes)
    else:
        variable = file.createVariable(name, np.float64, axes, fill_value=np.nan, **_COMPRESSION)
    variable.long_name = spec.description if spec else cast(MetricInfo, info).description
    if info:
        variable.share = int(info.is_proportion)


def write_netcdf(view: CubeView, metrics: Sequence[str], path: Path) -> None:
    """Write arrays of the cube's shape. Attributes that are lists or mappings become JSON text."""
    with netCDF4.Dataset(path, "w") as file:
        for name, value in view.attributes.items():
            file.setncattr(name, value if type(value) in (str, int, float) else _to_json(value))
        for name, coordinate in view.coords.items():
            file.createDimension(name, len(coordinate))
            _add_coordinate(file, name, name, coordinate)
        for name, (dimension, coordinate) in view.auxiliary.items():
            _add_coordinate(file, name, dimension, coordinate)
        axes = tuple(view.coords)
        status_array = file.createVariable(STATUS, np.uint8, axes, **_COMPRESSION)
        status_array.flag_values = np.array(list(Status), np.uint8)
        status_array.flag_meanings = FLAG_MEANINGS
        if view.auxiliary:
            status_array.setncattr(AUXILIARY_COORDINATES, " ".join(view.auxiliary))
        for name in metrics:
            _add_output(file, view, name)
        largest = max(_count_values(view, [name]) for name in metrics)
        for block in view.iter_blocks(variable_count=largest):
            region = tuple(block.get(name, slice(None)) for name in axes)
            status_array[region] = status = view.read_block(STATUS, block)
            for name in metrics:
                values = mask_incomplete(view.read_block(name, block), status)
                file[name][region] = values.astype(object) if values.dtype.kind in "UT" else values


WRITERS = {".parquet": write_parquet, ".csv": write_csv, ".nc": write_netcdf}
