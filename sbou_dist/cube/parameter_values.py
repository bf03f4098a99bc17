"""Canonical form, serialization and coordinate encoding of parameter values."""

import json
import math
from collections.abc import Hashable, Sequence
from fractions import Fraction
from functools import lru_cache
from typing import Any

import numpy as np

_RELATIVE_TOLERANCE = 1e-14


@lru_cache(maxsize=4096)
def _remove_rounding_error(number: float) -> float:
    """Round to a 12-digit decimal or a simple fraction, if one is within the tolerance."""
    if not math.isfinite(number) or number.is_integer():
        return number + 0.0  # Converts -0.0 to 0.0.
    decimal = float(f"{number:.12g}")
    if math.isclose(decimal, number, rel_tol=_RELATIVE_TOLERANCE):
        return decimal
    fraction = float(Fraction(number).limit_denominator(10_000))
    return fraction if math.isclose(fraction, number, rel_tol=_RELATIVE_TOLERANCE) else number


def canonicalize_value(value: Any) -> Any:
    """Convert to Python scalars and tuples. 0.1 + 0.2 becomes 0.3 and 1 - 2/3 becomes 1/3."""
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    if isinstance(value, list | tuple | range):
        return tuple(map(canonicalize_value, value))
    if isinstance(value, float):
        if math.isnan(value):
            raise ValueError("must not be NaN")
        return _remove_rounding_error(value)
    if value is None or isinstance(value, int | str):
        return value
    raise ValueError("must be a number, a string, true or false, or a list of those")


def _to_json_value(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_to_json_value(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value


def serialize_canonical_value(value: Any) -> str:
    """Return JSON that is equal for equal values. Seeds derive from it, so it must not change."""
    return json.dumps(_to_json_value(value))


def make_value_key(value: Any) -> Hashable:
    """Return a key that is equal where the serialization is, and faster to compute."""
    return value if type(value) in (int, float, str) else (serialize_canonical_value(value),)


def encode_coordinate(value: Any) -> str:
    """Return the label that a store holds for `value` on a string axis."""
    if isinstance(value, str):
        return value
    return "none" if value is None else serialize_canonical_value(value)


def build_coordinate(entries: Sequence[Any]) -> np.ndarray:
    """Return the labels of an axis: bool, int64 or float64 if lossless, else strings."""
    entry_types = set(map(type, entries))
    if entry_types == {bool}:
        return np.array(entries, dtype=bool)
    if entry_types == {int} and all(abs(entry) < 2**63 for entry in entries):
        return np.array(entries, dtype=np.int64)
    if entry_types <= {int, float} and all(float(entry) == entry for entry in entries):
        return np.array(entries, dtype=np.float64)
    return np.array([encode_coordinate(entry) for entry in entries], dtype=object)
