"""Conversion of files, by format, and of pandas, xarray and NumPy objects to raw tables."""

import csv
import lzma
import zlib
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
import pandas as pd
lazy import pyarrow.dataset
lazy import xarray as xr

from sbou_dist.errors import InputError
from sbou_dist.io.cell_parsing import format_name
from sbou_dist.io.delimited_text import read_text_table
from sbou_dist.io.header_detection import TIME_NAME
from sbou_dist.io.model_calendars import has_model_dates
from sbou_dist.io.options import ReadOptions
from sbou_dist.io.raw_table import RawTable, check_size
from sbou_dist.io.spreadsheets import WORKBOOK_SUFFIXES, read_workbook
from sbou_dist.messages import format_option

READ_ERRORS = (OSError, ValueError, EOFError, csv.Error, BadZipFile, zlib.error, lzma.LZMAError)


def read_table(path: Path, options: ReadOptions, splits_tables: bool = False) -> RawTable:
    """Read a file. With `splits_tables`, `options.table` must select among stacked tables."""
    suffix = path.suffix.lower()
    try:
        if not path.exists():
            raise InputError("there is no such file.")
        if suffix in WORKBOOK_SUFFIXES:
            return read_workbook(path, options, splits_tables)
        if suffix in (".parquet", ".pq"):
            dataset = pyarrow.dataset.dataset(path)
            check_size(dataset.count_rows() * len(dataset.schema))
            return convert_to_table(pd.read_parquet(path), options.variable)
        if suffix == ".npy":
            return convert_to_table(np.load(path, mmap_mode="r"), options.variable)
        if suffix in (".nc", ".nc4", ".cdf", ".netcdf", ".zarr") or path.is_dir():
            backend_options = {"engine": "zarr", "consolidated": False} if path.is_dir() else {}
            with xr.open_dataset(path, **backend_options) as dataset:  # type: ignore[arg-type]
                return convert_to_table(dataset, options.variable)
        return read_text_table(path, options, splits_tables)
    except READ_ERRORS as error:
        raise InputError(str(error).strip()) from None


def convert_to_table(data: Any, variable: str | None) -> RawTable:
    """Convert a pandas, xarray or NumPy object. A non-default index becomes a column."""
    if hasattr(data, "dims"):
        data = convert_xarray_to_frame(data, variable)
    if not isinstance(data, pd.DataFrame):
        array = np.asarray(data)
        if array.ndim != 2:
            raise InputError(f"the array must have the shape (time, series); got {array.shape}.")
        check_size(array.size)
        data = pd.DataFrame(array, columns=[f"x{i}" for i in range(array.shape[1])], copy=False)
    names = [format_name(name) for name in data.columns]
    if data.index.name or not data.index.equals(pd.RangeIndex(len(data))):
        names = [*map(format_name, data.index.names), *names]
        data = data.set_axis(range(data.shape[1]), axis=1).reset_index(allow_duplicates=True)
    row_numbers = pd.RangeIndex(1, len(data) + 1, name="row")
    return RawTable(data.set_axis(names, axis=1).set_axis(row_numbers), None, [])


def _is_time_name(dimension: object) -> bool:
    return bool(TIME_NAME.fullmatch(str(dimension)))


def convert_xarray_to_frame(data: Any, variable: str | None) -> pd.DataFrame:
    """Convert a DataArray, or `variable` of a Dataset, to a frame with one row per time.

    In a Dataset of one-dimensional variables, each variable is a series.
    """
    if hasattr(data, "data_vars"):
        names = [str(name) for name, array in data.data_vars.items() if array.ndim > 1]
        names = [name for name in names if not name.endswith(("_bnds", "_bounds"))]
        if not variable:
            names = [name for name in names if any(map(_is_time_name, data[name].dims))] or names
        if variable is None and not names:
            return data.reset_coords(drop=True).to_dataframe()
        if variable not in names and (variable is not None or len(names) > 1):
            option = format_option("variable")
            raise InputError(f"choose one of the variables {names} with {option}.")
        data = data[variable or names[0]]
    data = data.squeeze(drop=True)
    if data.ndim != 2:
        raise InputError(f"the array must have two dimensions, time and series; got {data.dims}.")
    check_size(data.size)

    def score_dimension(dimension: str) -> tuple[bool, bool]:
        axis = data[dimension]
        return axis.dtype.kind in "Mm" or has_model_dates(axis.to_index()), _is_time_name(dimension)

    time_dimension = max(data.dims, key=score_dimension)
    frame = data.transpose(time_dimension, ...).to_pandas()
    return frame if _is_time_name(time_dimension) else frame.rename_axis(index="time")
