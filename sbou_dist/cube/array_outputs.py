"""Outputs that are not one number: arrays, which have trailing dimensions, and texts.

Values have the results' axes first. An array is float64 and padded with NaN, and a text is an
object that is "" where it is missing.
"""

import math
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

TEXT = "a text"
NUMBER = "a number"

_MIN_CHUNK_LENGTH = 8  # An array that grows later must not be split into tiny chunks.
_MAX_TRAILING_CHUNK_ELEMENTS = 2**17


@dataclass(frozen=True)
class ArraySpec:
    """The trailing dimensions of an output, with their sizes and chunk lengths. A text has none."""

    description: str
    dimensions: tuple[str, ...] = ()
    shape: tuple[int, ...] = ()
    chunks: tuple[int, ...] = ()

    @classmethod
    def create(
        cls, name: str, description: str, shape: Sequence[int], dimensions: Sequence[str] = ()
    ) -> ArraySpec:
        chunks = [max(size, _MIN_CHUNK_LENGTH) for size in shape]
        while math.prod(chunks) > _MAX_TRAILING_CHUNK_ELEMENTS:
            chunks[chunks.index(max(chunks))] = math.ceil(max(chunks) / 2)
        names = tuple(dimensions) or tuple(f"{name}_dim_{i}" for i in range(len(shape)))
        return cls(description, names, tuple(max(size, 1) for size in shape), tuple(chunks))

    @classmethod
    def from_attributes(cls, entry: Mapping[str, Any]) -> ArraySpec:
        lists = (tuple(entry[key]) for key in ("dimensions", "shape", "chunks"))
        return cls(entry["description"], *lists)

    @property
    def is_text(self) -> bool:
        return not self.shape

    @property
    def kind(self) -> str:
        return TEXT if self.is_text else describe_rank(len(self.shape))

    def extend_shape(self, shape: Sequence[int]) -> ArraySpec:
        return replace(self, shape=tuple(map(max, self.shape, shape, strict=True)))


def describe_rank(rank: int) -> str:
    return f"a {rank}-dimensional array" if rank else NUMBER


def get_kind(values: np.ndarray) -> str:
    """Describe the type of one result in `values`, whose first axes are cell and replication."""
    return TEXT if values.dtype == object else describe_rank(values.ndim - 2)


def is_placeholder(values: np.ndarray) -> bool:
    """Return whether `values` are only NaN numbers, as from None, which fits any type of output."""
    return get_kind(values) == NUMBER and bool(np.isnan(values).all())


def align_dimensions(arrays: Mapping[str, ArraySpec]) -> dict[str, ArraySpec]:
    """Extend the arrays that share a dimension to its largest size."""
    sizes: dict[str, int] = {}
    for spec in arrays.values():
        for dimension, size in zip(spec.dimensions, spec.shape, strict=True):
            sizes[dimension] = max(size, sizes.get(dimension, 0))
    return {n: s.extend_shape([sizes[d] for d in s.dimensions]) for n, s in arrays.items()}


def get_fill_value(values: np.ndarray) -> Any:
    return np.nan if values.dtype.kind in "biuf" else ""


def pad_values(values: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    """Return `values` with their last axes extended to `shape`."""
    padded_shape = (*values.shape[: values.ndim - len(shape)], *shape)
    if padded_shape == values.shape:
        return values
    padded = np.full(padded_shape, np.nan)
    padded[tuple(map(slice, values.shape))] = values
    return padded


def compute_checksums(values: np.ndarray, leading_rank: int) -> np.ndarray:
    """Reduce each result's output to one number, or to NaN if it is missing.

    An array gives a weighted sum, which ignores padding and changes little under rounding. Its
    weights are integers, so that an array of labels gives an integer.
    """
    if values.dtype.kind in "OT":
        codes = [zlib.crc32(text.encode()) if text else np.nan for text in values.flat]
        return np.reshape(np.array(codes, float), values.shape)
    if values.ndim == leading_rank:
        return values
    trailing_axes = tuple(range(leading_rank, values.ndim))
    sums = np.nan_to_num(values, posinf=1.0, neginf=-1.0)
    with np.errstate(all="ignore"):
        for axis in reversed(trailing_axes):
            indices = np.arange(values.shape[axis]) + 3 * (axis - leading_rank)
            sums = sums @ (1.0 + indices * 617 % 1009)
    return np.where(np.isnan(values).all(axis=trailing_axes), np.nan, sums)
