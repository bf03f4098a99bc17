"""Selection of a store's results by its definition, for commands that recompute them."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from sbou_dist.cube.definition import REPLICATION, Definition
from sbou_dist.cube.labels import make_unknown_name_error
from sbou_dist.cube.parameter_values import build_coordinate
from sbou_dist.cube.schema import build_coordinates
from sbou_dist.query.selection import find_indices, find_matches


def match_conditions(definition: Definition, conditions: Mapping[str, Any]) -> Iterator[np.ndarray]:
    """Yield for each condition a mask that broadcasts to `definition.shape`.

    A condition is on a dimension, a column of the scenarios, an option or a fixed parameter.
    """
    dimensions, coordinates = [*definition.axes, REPLICATION], build_coordinates(definition)
    for name, condition in conditions.items():
        if name not in coordinates and name not in definition.fixed:
            raise make_unknown_name_error("a dimension of the store", name, coordinates)
        dimension, values = coordinates.get(name) or (
            "",
            build_coordinate(definition.get_axis(name, definition)),
        )
        indices = (find_indices if name == dimension else find_matches)(
            name, values.tolist(), condition
        )
        mask = np.isin(np.arange(len(values)), indices)
        yield mask.reshape([-1 if axis == dimension else 1 for axis in dimensions])
