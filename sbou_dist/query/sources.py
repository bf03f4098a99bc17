"""Opening of a store or an xarray Dataset as a view.

Stores are read without xarray, because importing it takes longer than computing most tables.
"""

import math
import os
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
lazy import xarray as xr

from sbou_dist.cube.array_outputs import ArraySpec
from sbou_dist.cube.definition import ESTIMATOR, REPLICATION, SCENARIO
from sbou_dist.cube.parameter_values import build_coordinate
from sbou_dist.cube.schema import STATUS, Status
from sbou_dist.cube.store import StoredCube
from sbou_dist.errors import InputError
from sbou_dist.query.selection import Where, is_unset
from sbou_dist.query.view import (
    BLOCK_ELEMENTS,
    CubeView,
    MetricInfo,
    Reader,
    parse_element,
    split_metric_name,
)

type CubeSource = str | os.PathLike[str] | xr.Dataset | xr.DataArray


def _support_derived_metrics(read_variable: Reader, arrays: Mapping[str, ArraySpec]) -> Reader:
    """Extend `read_variable`, whose key may cover the dimensions of an array, by `get_metric`."""

    def read_source(variable: str, key: tuple[Sequence[int], ...]) -> np.ndarray:
        output, selector = split_metric_name(variable)
        if not selector or output not in arrays:
            return read_variable(variable, key)
        if arrays[output].is_text:
            texts = read_variable(output, key)
            return np.where(texts == "", np.nan, texts == selector[1:])
        element = tuple(range(i, i + 1) for i in parse_element(selector))
        return read_variable(output, (*key, *element)).reshape(list(map(len, key)))

    return read_source


def _to_indexer(indices: Sequence[int]) -> slice | np.ndarray:
    """Convert consecutive `indices` to a slice, which Zarr reads much faster than an array."""
    if isinstance(indices, range) or (np.diff(indices) == 1).all():
        return slice(indices[0], indices[-1] + 1)
    return np.array(indices)


def _open_store_view(store: str | os.PathLike[str]) -> CubeView:
    cube = StoredCube(store)
    arrays = cube.definition.arrays
    coords: dict[str, Any] = {}
    indices: dict[str, Sequence[int]] = {}
    for name, entries in cube.definition.axes.items():
        values = build_coordinate(entries)
        order = np.arange(values.size) if values.dtype == object else np.argsort(values)
        coords[name], indices[name] = values[order].tolist(), tuple(order.tolist())
    coords[REPLICATION] = indices[REPLICATION] = range(cube.definition.replications)

    def read_uncached(variable: str, key: tuple[Sequence[int], ...]) -> np.ndarray:
        return cube.read(variable, tuple(map(_to_indexer, key)))

    # Several statistics of one metric read the same blocks.
    read_cached = lru_cache(maxsize=4)(read_uncached)

    def read_variable(variable: str, key: tuple[Sequence[int], ...]) -> np.ndarray:
        is_cacheable = math.prod(map(len, key)) <= BLOCK_ELEMENTS and variable not in arrays
        return (read_cached if is_cacheable else read_uncached)(variable, key)

    attributes = cube.definition.metrics
    metrics = {name: MetricInfo.from_attributes(attributes[name]) for name in attributes}
    auxiliary = {
        name: (dimension, values[list(indices[dimension])].tolist())
        for name, (dimension, values) in cube.definition.build_auxiliary_coordinates().items()
    }
    name, reader = cube.location.name, _support_derived_metrics(read_variable, arrays)
    return CubeView(
        name, cube.attributes, metrics, coords, indices, reader, cube, None, arrays, auxiliary
    )


def _list_arrays(dataset: xr.Dataset) -> dict[str, ArraySpec]:
    """Return the texts, and the variables that have dimensions which `status` lacks."""
    entries = dataset.attrs.get("arrays")
    entries = entries.values() if isinstance(entries, Mapping) and STATUS in dataset else ()
    trailing = {dimension for entry in entries for dimension in entry["dimensions"]}
    arrays = {}
    for name, variable in dataset.data_vars.items():
        sizes = {str(n): size for n, size in variable.sizes.items() if n in trailing}
        if sizes or variable.dtype.kind in "OUT":
            description = variable.attrs.get("long_name", "")
            arrays[str(name)] = ArraySpec(description, tuple(sizes), tuple(sizes.values()))
    return arrays


def _open_xarray_view(data: xr.Dataset | xr.DataArray) -> CubeView:
    dataset = data.to_dataset(name=data.name or "value") if isinstance(data, xr.DataArray) else data
    if not isinstance(dataset, xr.Dataset) or REPLICATION not in dataset.dims:
        raise InputError("a cube must be a store's path or a Dataset with dimension `replication`")
    if 0 in dataset.sizes.values():
        raise InputError(f"the Dataset is empty: its sizes are {dict(dataset.sizes)}")
    arrays = _list_arrays(dataset)
    omitted = {REPLICATION, *(name for spec in arrays.values() for name in spec.dimensions)}
    # After `.sel(d=50)`, d is a scalar coordinate, but a table should still name it.
    scalars = [
        n for n, values in dataset.coords.items() if not values.ndim and not is_unset(values.item())
    ]
    order = dict.fromkeys([*dataset.attrs.get("dimensions", ()), *scalars, *dataset.dims])
    names = [name for name in order if name in (*scalars, *dataset.dims) and name not in omitted]
    coords = {str(n): np.atleast_1d(dataset[n].values).tolist() for n in (*names, REPLICATION)}
    auxiliary = {
        str(name): (str(values.dims[0]), values.values.tolist())
        for name, values in dataset.coords.items()
        if values.dims in ((SCENARIO,), (ESTIMATOR,)) and name not in dataset.dims
    }

    def read_variable(variable: str, key: tuple[Sequence[int], ...]) -> np.ndarray:
        if variable not in dataset:
            # Without a status variable, a replication that has no result counts as pending.
            masks = [~np.isnan(read_variable(name, key)) for name in metrics]
            masks += [read_variable(name, key) != "" for name in arrays]
            return np.where(np.any(masks, axis=0), Status.DONE, Status.PENDING)
        spec = arrays.get(variable, ArraySpec(""))
        key = (*key, *map(range, spec.shape))[: len(coords) + len(spec.shape)]
        axes = dict(zip((*coords, *spec.dimensions), key, strict=True))
        subset = dataset[variable].variable.isel(
            {n: _to_indexer(i) for n, i in axes.items()}, "ignore"
        )
        if variable == STATUS:  # `Dataset.where` sets the status of masked cells to NaN
            subset = subset.fillna(Status.EXCLUDED.value).astype(np.uint8)
        elif variable in arrays and spec.is_text:
            subset = subset.fillna("")
        return subset.set_dims({name: len(indices) for name, indices in axes.items()}).values

    metrics = {
        str(name): MetricInfo.from_attributes(dataset[name].attrs)
        for name in (*dataset.attrs.get("metrics", ()), *dataset.data_vars)
        if name != STATUS and name in dataset.data_vars and name not in arrays
    }
    indices = {name: range(len(values)) for name, values in coords.items()}
    reader = _support_derived_metrics(read_variable, arrays)
    return CubeView(
        "the cube", dataset.attrs, metrics, coords, indices, reader, None, None, arrays, auxiliary
    )


def open_view(cube: CubeSource, where: Where = None) -> CubeView:
    if isinstance(cube, str | os.PathLike):
        return _open_store_view(cube).select_where(where)
    return _open_xarray_view(cube).select_where(where)
