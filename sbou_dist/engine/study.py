"""The interface that a study implements for the engine."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

Cell = Mapping[str, Any]
"""Every parameter's parsed value, and the estimator's name, without options, under "estimator"."""

OPTIONS = "estimator options"
"""The key of a cell's options, if it has any. It is no identifier, so no parameter has it."""

Output = float | str | np.ndarray
Outcome = Mapping[str, Output] | Exception
"""The outputs of one cell in one replication (omitted ones are missing), or its exception."""

Arrays = Mapping[str, tuple[tuple[str, ...], np.ndarray]]
"""Named arrays, each with the names of its dimensions."""


def get_options(cell: Cell) -> Mapping[str, Any]:
    """Return the values that `[options.NAME]` sets for the estimator of `cell`."""
    return cell.get(OPTIONS, {})


@dataclass(frozen=True)
class Parameter:
    """One input of a study.

    `parse` converts the user's value to a canonical, hashable one (vectors and matrices are
    tuples), or raises ValueError with the requirement, such as "must be between 0 and 1".
    A `shared` parameter is not part of the seed, and one call of `Study.replicate` evaluates all
    its values on the same data.
    """

    name: str
    description: str
    parse: Callable[[Any], Any]
    default: Any = None
    required: bool = False
    shared: bool = False


@dataclass(frozen=True)
class Metric:
    """One output of a study. If `is_proportion`, it lies in [0, 1] and is displayed in percent.

    `best` is "max" or "min" if larger or smaller values are better.
    """

    name: str
    description: str
    is_proportion: bool = False
    best: str = ""


@dataclass(frozen=True)
class ArrayOutput:
    """An array that a study stores. `dimensions` maps each to the parameter that is its size."""

    name: str
    description: str
    dimensions: Mapping[str, str]


@dataclass(frozen=True)
class BuiltInComponent:
    """Code that runs only in the cells where `parameter` has `value`, such as one estimator.

    Increment `numerics_version` when its outputs change beyond rounding. A name that is added to
    `metrics` makes only the results of these cells stale.
    """

    parameter: str
    value: str
    numerics_version: int = 1
    metrics: Sequence[str] = ()


class Streams(Protocol):
    """The random streams of one replication of one set of data-generating parameters.

    A protocol, so that a study can be called with other generators than the engine's hashed ones.
    """

    @property
    def replication(self) -> int:
        """The index of the replication."""

    def create_generator(self, name: str) -> np.random.Generator:
        """Return a generator at the start of the stream `name`. Streams are independent."""


class Study(ABC):
    """The computation of one replication. Instances are pickled and sent to the workers."""

    name: str
    numerics_version: int
    """The version of the code that every cell runs."""
    components: Sequence[BuiltInComponent] = ()
    parameters: Sequence[Parameter]
    metrics: Sequence[Metric]
    arrays: Sequence[ArrayOutput] = ()
    function_parameters: Sequence[str] = ()
    """Parameters whose value may be a user's function. A cell then has the function's label."""
    axes: Sequence[str] = ()
    """Parameters that are dimensions of the cube even when fixed, in their order."""
    estimators: Sequence[str] = ()
    """The valid entries of `Experiment.estimators`."""
    default_estimators: Sequence[str] = ()

    def list_options(self, estimator: str) -> Sequence[Parameter]:
        """Return the parameters that `[options.NAME]` may set for `estimator`."""
        return [p for p in self.parameters if p.shared and p.name not in self.axes]

    def check_cell(self, cell: Cell) -> None:  # noqa: B027
        """Raise InputError if the values are inconsistent. Runs on every cell, so keep it fast."""

    def check_draw(self, cell: Cell, streams: Streams) -> None:  # noqa: B027
        """Raise InputError if the model drawn for this replication makes `cell` infeasible.

        Called before the run, on the first few replications of each set of unshared values.
        """

    def estimate_cost(self, cells: Sequence[Cell]) -> float:
        """Estimate the relative cost of one `replicate` call, to schedule long tasks first."""
        return 1.0

    def estimate_memory(self, cells: Sequence[Cell]) -> int:
        """Estimate the bytes of data that one `replicate` call holds, to find the largest call."""
        return 0

    @abstractmethod
    def replicate(self, cells: Sequence[Cell], streams: Streams) -> Sequence[Outcome]:
        """Return one outcome per cell. `cells` differ only in shared parameters and estimator.

        A cell's outcome must not depend on the other cells in the call. An uncaught exception
        fails all of them.
        """

    def replay(self, cell: Cell, streams: Streams) -> Arrays:
        """Recompute the simulated data and the estimates of one outcome."""
        return {}
