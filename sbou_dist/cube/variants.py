"""Variants of an estimator: entries of the estimator dimension that differ in their options."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from sbou_dist.cube.labels import format_coordinate
from sbou_dist.cube.parameter_values import build_coordinate, encode_coordinate


@dataclass(frozen=True)
class Variant:
    estimator: str
    options: Mapping[str, Any] = field(default_factory=dict)

    @property
    def label(self) -> str:
        """The entry on the estimator dimension, such as "lasso(penalty=0.1)"."""
        pairs = [f"{name}={_format_value(value)}" for name, value in sorted(self.options.items())]
        return f"{self.estimator}({', '.join(pairs)})" if pairs else self.estimator


def _format_value(value: Any) -> str:
    return encode_coordinate(value) if isinstance(value, list | tuple) else format_coordinate(value)


def build_option_coordinates(variants: Sequence[Variant]) -> dict[str, np.ndarray]:
    """Return each option's value in each of `variants`, with NaN or "" where it is not set."""
    coordinates = {}
    for name in dict.fromkeys(name for variant in variants for name in variant.options):
        is_set = np.array([name in variant.options for variant in variants])
        values = build_coordinate([v.options[name] for v in variants if name in v.options])
        if is_set.all():
            coordinates[name] = values
        elif values.dtype.kind in "if":
            coordinates[name] = np.full(len(variants), np.nan)
            coordinates[name][is_set] = values
        else:
            coordinates[name] = np.full(len(variants), "", dtype=object)
            coordinates[name][is_set] = list(map(encode_coordinate, values.tolist()))
    return coordinates
