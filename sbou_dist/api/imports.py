"""Import of raw results that other programs computed."""

import logging
import os
from collections.abc import Sequence

lazy import pandas as pd
lazy import xarray as xr

from sbou_dist.cube.attributes import build_attributes
from sbou_dist.cube.imported import ImportedResults, arrange_results, write_results
from sbou_dist.cube.schema import FLAG_MEANINGS, STATUS, Status, build_coordinates
from sbou_dist.errors import InputError
from sbou_dist.io.escaping import strip_control_characters
from sbou_dist.io.result_options import ImportOptions
from sbou_dist.io.result_reader import read_results
from sbou_dist.storage.factory import resolve_location

type ResultSource = str | os.PathLike[str] | pd.DataFrame


def import_results(
    frame: ResultSource,
    *,
    replication: str,
    estimator: str | None = None,
    dimensions: str | Sequence[str] | None = None,
    metrics: str | Sequence[str] | None = None,
    out: str | os.PathLike[str] | None = None,
    sheet: str | int | None = None,
    missing: str | Sequence[str] | None = None,
    header_row: int | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    encoding: str = ImportOptions.encoding,
) -> xr.Dataset:
    """Arrange a table of raw results as a cube, which every query accepts.

    Parameters
    ----------
    frame : pandas.DataFrame, str or path
        One row for each replication of each cell, in memory or in a delimited text, workbook or
        Parquet file.
    replication : str
        The column that identifies the replication. Rows with equal values are paired. The values
        are renumbered from 0.
    estimator : str, optional
        The column that names the method. It becomes the dimension `estimator`, and the default is
        a column of that name.
    dimensions : str or sequence of str, optional
        The columns that identify a scenario.
    metrics : str or sequence of str, optional
        The columns of results. The default is every other numeric or boolean column.
    out : str or path, optional
        A new store to which the cube is also written.
    sheet, missing, header_row, separator, decimal, encoding
        As in `read_panel`.

    Returns
    -------
    xarray.Dataset
        The cube. ``attrs["notes"]`` lists omitted and renamed columns and missing results, which
        are also logged.

    Raises
    ------
    InputError
        If the table is unreadable, a column is unknown, two rows have the same cell and
        replication, or `out` exists.
    """
    options = ImportOptions(
        estimator=estimator,
        dimensions=dimensions,
        metrics=metrics,
        sheet=sheet,
        missing=missing,
        header_row=header_row,
        separator=separator,
        decimal=decimal,
        encoding=encoding,
    )
    results = import_source(frame, replication, options, out)
    for note in results.notes:
        logging.getLogger(__name__).warning(strip_control_characters(note))
    return _build_dataset(results)


def import_source(
    source: ResultSource,
    replication: str,
    options: ImportOptions,
    out: str | os.PathLike[str] | None,
) -> ImportedResults:
    try:
        results = arrange_results(read_results(source, replication, options))
    except InputError as error:
        name = source if isinstance(source, str | os.PathLike) else "the results"
        raise InputError(f"Cannot import {name}: {error}") from None
    if out is not None:
        try:
            write_results(results, resolve_location(out))
        except OSError as error:
            raise InputError(f"cannot write {out}: {error}. Importing again resumes") from error
    return results


def _build_dataset(results: ImportedResults) -> xr.Dataset:
    definition = results.definition
    coords = build_coordinates(definition)
    flags = {"flag_values": [status.value for status in Status], "flag_meanings": FLAG_MEANINGS}
    attributes = {**definition.metrics, STATUS: flags}
    variables = {
        name: (tuple(coords), values.reshape(definition.shape), attributes[name])
        for name, values in (results.values | {STATUS: results.status}).items()
    }
    return xr.Dataset(variables, coords, {**build_attributes(definition), "notes": results.notes})
