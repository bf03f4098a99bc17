"""Adapters from the user's `graph` and `jumps` functions to `GraphModel` and `JumpLaw`."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from sbou_dist.engine.study import Cell, Streams
from sbou_dist.errors import InputError
from sbou_dist.kernels.memory_layout import map_columns_to_steps
from sbou_dist.model.jump_laws import JumpContext, Outputs
from sbou_dist.studies.components import RNG, BoundFunction, ComponentRequest
from sbou_dist.studies.outputs import convert_to_array
from sbou_dist.studies.sbou.graphs import GRAPH_STREAM, Graph
from sbou_dist.studies.sbou.parameters import (
    BLOCK_GRAPH_NAMES,
    DEFAULTS,
    PARAMETERS,
)
from sbou_dist.studies.sbou.truth import Truth, draw_truth

_REPLACED_NAMES = {
    "graph": (*BLOCK_GRAPH_NAMES, "imbalance", "group_shares", "labels"),
    "jumps": ("jump_rate", "jump_scale"),
}
_MAX_JUMP = 1e12  # keeps the squares of the states within the range of float32


def _convert_matrix(
    value: Any, subject: str, shape_name: str, shape: tuple[int, int]
) -> np.ndarray:
    matrix = convert_to_array(value.toarray() if hasattr(value, "toarray") else value)
    if matrix is None or matrix.shape != shape:
        actual = type(value).__name__ if matrix is None else f"shape {matrix.shape}"
        raise InputError(
            f"{subject} must be a real array of shape {shape_name} = {shape}; got {actual}"
        )
    if not np.isfinite(matrix).all():
        raise InputError(f"{subject} must be finite; got NaN or infinity")
    return matrix


@dataclass(frozen=True)
class _FunctionGraph:
    function: BoundFunction

    def __call__(self, cell: Cell, streams: Streams) -> Graph:
        rng, name, d = streams.create_generator(GRAPH_STREAM), self.function.label, cell["d"]
        result = self.function.call(rng, cell=cell, streams=streams)
        if not isinstance(result, tuple | list) or len(result) != 2:
            raise InputError(
                f"the graph {name} must return (adjacency, labels); got {type(result).__name__}"
            )
        adjacency = _convert_matrix(result[0], f"the adjacency of {name}", "(d, d)", (d, d))
        np.fill_diagonal(adjacency, 0)
        if (shape := np.shape(result[1])) != (d,):
            raise InputError(f"the labels of {name} must have shape (d,) = {(d,)}; got {shape}")
        groups, labels = np.unique_inverse(result[1])
        if len(groups) > cell["k"]:
            raise InputError(
                f"the labels of {name} have {len(groups)} groups, but the estimators would look "
                f"for k = {cell['k']}: set k = {len(groups)}"
            )
        return Graph(adjacency, labels)


@dataclass
class FunctionJumps:
    """The jumps that `function` draws in one replication of `cell`."""

    function: BoundFunction
    cell: Cell
    streams: Streams
    has_exact_scheme = False

    def __deepcopy__(self, memo: Any) -> Self:
        return self  # `streams` references the whole study

    def draw_increments(self, step_count: int, stream_index: int) -> np.ndarray:
        """Return the increments of `step_count` simulation steps, as rows in time order."""
        # A stream for each block: estimators run between blocks, and reseed the global generators.
        rng, cell = self.streams.create_generator(f"jumps:{stream_index}"), self.cell
        step, subject = cell["dt"] / cell["substeps"], f"the jumps of {self.function.label}"
        result = self.function.call(rng, cell=cell, streams=self.streams, steps=step_count, dt=step)
        increments = _convert_matrix(result, subject, "(steps, d)", (step_count, cell["d"]))
        if (size := np.abs(increments).max()) > _MAX_JUMP:
            raise InputError(f"{subject} must be at most {_MAX_JUMP:g} in size; got {size:.3g}")
        return increments

    def add_jumps(self, context: JumpContext, outputs: Outputs) -> None:
        stream_index = int(context.variates.rng.integers(2**63))
        increments = self.draw_increments(context.length, stream_index)
        columns = increments.astype(np.float32)[map_columns_to_steps(context.length)].T
        for _, block in outputs:
            block[: context.dimension, : context.length] += columns


@dataclass(frozen=True)
class UserModels:
    """The user's functions among the values of `graph` and of `jumps`, by parameter and label."""

    functions: Mapping[str, Mapping[str, BoundFunction]] = field(default_factory=dict)

    def list_functions(self) -> list[BoundFunction]:
        return [function for table in self.functions.values() for function in table.values()]

    def _get_function(self, parameter: str, cell: Cell) -> BoundFunction | None:
        return self.functions.get(parameter, {}).get(cell[parameter])

    def draw_truth(self, cell: Cell, streams: Streams) -> Truth:
        graph, jumps = self._get_function("graph", cell), self._get_function("jumps", cell)
        jump_law = FunctionJumps(jumps, cell, streams) if jumps else None
        return draw_truth(cell, streams, _FunctionGraph(graph) if graph else None, jump_law)

    def find_ignored_parameters(self, cell: Cell) -> Iterator[str]:
        """Yield a message for each parameter of a built-in model that its replacement ignores."""
        for parameter, names in _REPLACED_NAMES.items():
            function = self._get_function(parameter, cell)
            if function is None or (parameter == "jumps" and cell["jump_rate"] == 0):
                continue
            for name in names:
                if cell[name] != DEFAULTS[name] and name not in function.keywords:
                    yield (
                        f"{name} would have no effect, since {function.label} does not take it: "
                        f"remove {name}, or add it to the function's arguments"
                    )


def bind_user_models(request: ComponentRequest) -> UserModels:
    functions: dict[str, dict[str, BoundFunction]] = {}
    shared_names = {"estimator", *(parameter.name for parameter in PARAMETERS if parameter.shared)}
    for parameter, table in request.parameter_functions.items():
        names = (*(p.name for p in PARAMETERS), *(["steps"] if parameter == "jumps" else []))
        for label, function in table.items():
            bound = request.bind_function(f"{parameter} function", label, function, [RNG], names)
            for name in sorted(shared_names.intersection(bound.keywords)):
                raise InputError(
                    f"the {parameter} function {label} cannot take {name}, because one path serves "
                    "all its values: rename or remove the argument"
                )
            functions.setdefault(parameter, {})[label] = bound
    return UserModels(functions)
