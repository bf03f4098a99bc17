"""Conversion of a generator's data, which may be any object, to named arrays."""

import dataclasses
from collections.abc import Mapping
from contextlib import suppress
from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

type NamedArrays = dict[str, tuple[tuple[str, ...], np.ndarray]]

_DEFAULT_NAME = "data"


def _list_fields(value: Any) -> Mapping[Any, Any] | None:
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, tuple) and hasattr(value, "_asdict"):
        return value._asdict()
    if isinstance(value, SimpleNamespace):
        return vars(value)
    return value if isinstance(value, Mapping) else None


def convert_data(value: Any, name: str = "") -> NamedArrays:
    """Return an array for each field, column or element. Any other object is a scalar."""
    prefix = f"{name}_" if name else ""
    if isinstance(value, pd.DataFrame):
        return {f"{prefix}{n}": ((f"{prefix}row",), c.to_numpy()) for n, c in value.items()}
    if isinstance(value, xr.DataArray):
        value, prefix = value.to_dataset(name=name or _DEFAULT_NAME), ""
    if isinstance(value, xr.Dataset):
        return {
            f"{prefix}{n}": (tuple(f"{prefix}{d}" for d in variable.dims), variable.values)
            for n, variable in value.variables.items()
        }
    name, fields = name or _DEFAULT_NAME, _list_fields(value)
    if fields is None and isinstance(value, tuple):
        prefix, fields = f"{name}_", dict(enumerate(value))
    if fields is not None:
        parts = (convert_data(item, f"{prefix}{key}") for key, item in fields.items())
        return {key: array for part in parts for key, array in part.items()}
    with suppress(TypeError, ValueError):
        if (array := np.asarray(value)).dtype != object:
            return {name: (tuple(f"{name}_dim_{i}" for i in range(array.ndim)), array)}
    scalar = np.empty((), dtype=object)
    scalar[()] = value
    return {name: ((), scalar)}
