"""Adapter from a user's function to the interface that the study uses for every estimator."""

import copy
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from sbou_dist.engine.study import Cell, Parameter, Streams
from sbou_dist.studies.components import RNG, BoundFunction, ComponentRequest, get_first_parameter
from sbou_dist.studies.sbou.estimator import (
    MOMENT_OPTION_NAMES,
    Estimate,
    EstimatorData,
    ObservedPath,
)
from sbou_dist.studies.sbou.parameters import MODEL_PARAMETERS
from sbou_dist.studies.sbou.truth import Truth

MODEL_NAMES = tuple(parameter.name for parameter in MODEL_PARAMETERS)


@dataclass(frozen=True)
class UserEstimator:
    """`function(moments, k, rng, ...)`, or `function(path, ...)` if `reads_path`."""

    function: BoundFunction
    reads_path: bool
    returns_labels = True

    @property
    def needs_variation(self) -> bool:
        return not self.reads_path

    def list_options(self, parameters: Mapping[str, Parameter]) -> Sequence[Parameter]:
        names = () if self.reads_path else MOMENT_OPTION_NAMES
        private = (p for p in self.function.list_options() if p.name != "times")
        return [*private, *(parameters[name] for name in names if name not in self.private_options)]

    @property
    def private_options(self) -> Collection[str]:
        return self.function.keywords.keys()

    def prepare_fit(
        self, data: EstimatorData, cell: Cell, streams: Streams, rng: np.random.Generator
    ) -> Callable[[], Any]:
        leading: list[Any]
        if isinstance(data, ObservedPath):
            leading, extra = [data.values], {"times": data.times}
        else:
            leading, extra = [copy.deepcopy(data), cell["k"], rng], {}
        arguments = self.function.get_arguments(cell, streams, rng, **extra)
        return partial(self.function.function, *leading, **arguments)

    def parse_result(self, result: Any, d: int) -> Estimate:
        """Convert labels, or a dict whose keys are fields of `Estimate` or further outputs."""
        details = dict(result) if isinstance(result, Mapping) else {"labels": result}
        shapes = {"labels": (d,), "drift": (d, d), "support": (d, d), "k": ()}
        fields = {name: details.pop(name) for name in shapes if name in details}
        for name, value in fields.items():
            if value is None or np.shape(value) != shapes[name]:
                actual = "None" if value is None else f"shape {np.shape(value)}"
                raise ValueError(
                    f"the estimator {self.function.label} returned an invalid result: its {name} "
                    f"must have shape {shapes[name]}, not {actual}"
                )
        return Estimate(
            labels=np.array(fields["labels"]) if "labels" in fields else None,
            drift=np.array(fields["drift"], float) if "drift" in fields else None,
            support=np.array(fields["support"], bool) if "support" in fields else None,
            k=int(fields["k"]) if "k" in fields else None,
            details=details,
        )

    def compute_outputs(self, estimate: Estimate, truth: Truth) -> Mapping[str, Any]:
        return estimate.details


def bind_user_estimator(request: ComponentRequest, label: str) -> UserEstimator:
    if get_first_parameter(request.estimators[label]) == "path":
        return UserEstimator(request.bind_estimator(label, ["path"], [*MODEL_NAMES, "times"]), True)
    return UserEstimator(request.bind_estimator(label, ["moments", "k", RNG], MODEL_NAMES), False)
