"""The xarray backend that opens a store as a lazily read Dataset."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr
from xarray.backends import BackendArray, BackendEntrypoint
from xarray.core import indexing

from sbou_dist.cube import schema
from sbou_dist.cube.array_outputs import TEXT
from sbou_dist.cube.definition import REPLICATION
from sbou_dist.cube.schema import STATUS
from sbou_dist.cube.store import StoredCube


class _OutputArray(BackendArray):
    """An output that is read on demand. Results not done when the cube was opened are missing."""

    def __init__(self, cube: StoredCube, name: str) -> None:
        self.cube, self.name = cube, name
        self.shape = tuple(cube.arrays[name]["shape"])
        self.dtype = np.dtype(object if cube.definition.get_kind(name) == TEXT else np.float64)

    def __getitem__(self, key: indexing.ExplicitIndexer) -> np.ndarray:
        support = indexing.IndexingSupport.OUTER
        return indexing.explicit_indexing_adapter(key, self.shape, support, self._read_values)

    def _read_values(self, key: tuple[Any, ...]) -> np.ndarray:
        status = self.cube.status
        for axis, selection in reversed(list(enumerate(key[: status.ndim]))):
            status = status[(slice(None),) * axis + (selection,)]
        return schema.mask_incomplete(
            self.cube.read(self.name, key).astype(self.dtype, copy=False), status
        )


class _CubeBackend(BackendEntrypoint):
    def open_dataset(self, filename_or_obj: Any, *, drop_variables: Any = None) -> xr.Dataset:
        cube: StoredCube = filename_or_obj
        data: dict[str, Any] = {
            name: indexing.LazilyIndexedArray(_OutputArray(cube, name))
            for name in cube.definition.outputs
        }
        data[STATUS] = cube.status
        coordinates = schema.build_coordinates(cube.definition)
        dataset = build_dataset(data, coordinates, cube.arrays, cube.attributes)
        for name in data:
            chunks = cube.arrays[name]["chunk_grid"]["configuration"]["chunk_shape"]
            variable = dataset.variables[name]
            variable.encoding["preferred_chunks"] = dict(zip(variable.dims, chunks, strict=True))
        return dataset


def build_dataset(
    data: Mapping[str, Any],
    coordinates: schema.Coordinates,
    metadata: Mapping[str, Any],
    attributes: Mapping[str, Any],
) -> xr.Dataset:
    """Return the variables `data`, with the dimensions and attributes in their Zarr `metadata`."""

    def build_variable(name: str, values: Any) -> tuple[Any, ...]:
        items = metadata[name]["attributes"].items()
        variable_attributes = {k: v for k, v in items if k != schema.AUXILIARY_COORDINATES}
        return metadata[name]["dimension_names"], values, variable_attributes

    return xr.Dataset(
        {name: build_variable(name, values) for name, values in data.items()},
        {name: build_variable(name, values) for name, (_, values) in coordinates.items()},
        attributes,
    )


def sort_axes(dataset: xr.Dataset) -> xr.Dataset:
    """Sort numeric and boolean axes in ascending order. String axes keep their stored order."""
    orders = {
        name: np.argsort(axis.values)
        for name, axis in dataset.drop_vars(REPLICATION).coords.items()
        if name in dataset.dims
        and axis.dtype.kind in "bif"
        and (axis[1:].data < axis[:-1].data).any()
    }
    return dataset.isel(orders)


def open_cube(store: str | os.PathLike[str], chunks: Any = None) -> xr.Dataset:
    """Open a store as a Dataset, even while a run writes to it.

    Parameters
    ----------
    store : str or path-like
        Directory or ``s3://`` URL of the store.
    chunks : optional
        Chunk sizes for Dask arrays, as for `xarray.Dataset.chunk`. ``{}`` selects the stored
        chunk shape. By default no Dask array is created.

    Returns
    -------
    xarray.Dataset
        `status`, which is read at once, and one variable for each output, which is read on first
        use and is NaN (a text is "") where the result is not done. Numeric axes are sorted.

    Raises
    ------
    InputError
        If `store` is not a store, or when a corrupt chunk is read. The message names its cells.
    """
    cube = StoredCube(store)
    dataset = sort_axes(xr.open_dataset(cube, engine=_CubeBackend))  # type: ignore[arg-type]
    if chunks is None:
        return dataset
    return dataset.chunk(chunks or dict(zip(dataset[STATUS].dims, cube.chunks, strict=True)))
