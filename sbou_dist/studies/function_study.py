"""Adapter from a user's function `replicate(rng, **parameters) -> dict[str, float]` to `Study`."""

import inspect
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from sbou_dist.cube.components import TIMING_METRIC
from sbou_dist.cube.definition import ESTIMATOR, REPLICATION
from sbou_dist.engine.study import OPTIONS, Cell, Outcome, Output, Parameter, Streams, Study
from sbou_dist.errors import InputError
from sbou_dist.messages import format_suggestion
from sbou_dist.studies.components import (
    RNG,
    ComponentRequest,
    Function,
    build_parameter,
    convert_argument,
    get_first_parameter,
    inspect_keywords,
    remove_own_frames,
)
from sbou_dist.studies.outputs import CallTimer


def inspect_study_function(
    function: Function, name: str, keywords: Collection[str]
) -> dict[str, inspect.Parameter]:
    """Return the parameters after the random generator. `**kwargs` accepts all other `keywords`."""
    declared = inspect_keywords(function, name, 1, keywords)
    if declared is None or get_first_parameter(function) in keywords:
        raise InputError(f"{name} must take a random generator first: def replicate(rng, ...)")
    return declared


def check_shared_names(name: str, shared: Collection[str], declared: Collection[str]) -> None:
    for shared_name in shared:
        if shared_name not in declared:
            remedy = format_suggestion(shared_name, declared)
            raise InputError(f"shared: {name} has no parameter {shared_name}: {remedy}")


class FunctionStudy(Study):
    """A study whose parameters are those of `function`, and whose metrics are its result's keys."""

    numerics_version = 1
    metrics = ()

    def __init__(
        self, function: Function, name: str, request: ComponentRequest, shared: Collection[str]
    ) -> None:
        self.function, self.name = function, name
        self.estimators = list(request.estimator_names)
        options = [option for names in request.option_names.values() for option in names]
        keywords = [*request.parameter_names, *([ESTIMATOR] if self.estimators else [])]
        explicit = inspect_study_function(function, name, ())
        declared = inspect_study_function(function, name, [*keywords, *options])
        self._set_estimators(declared.pop(ESTIMATOR, None))
        check_shared_names(name, shared, declared)
        parameters = {n: build_parameter(p, n in shared) for n, p in declared.items()}
        unset = [n for n, p in parameters.items() if p.required and n not in keywords]
        self._takes_replication = REPLICATION in unset
        self._options = [
            replace(parameter, required=parameter.required and n in explicit)
            for n, parameter in parameters.items()
            if n != REPLICATION
        ]
        supplied = set(unset) & {REPLICATION, *options}
        self.parameters = [p for n, p in parameters.items() if n not in supplied]
        self._defaults = {p.name: p.default for p in self.parameters if not p.required}
        self._parser, self._timer = request.create_output_parser(), CallTimer(request.timing)
        self._has_arrays, self._is_timed = bool(request.arrays), request.timing

    def _set_estimators(self, declared: inspect.Parameter | None) -> None:
        if self.estimators and declared is None:
            raise InputError(
                f"estimators: {self.name} needs a parameter called estimator to take them"
            )
        if not self.estimators and declared is not None:
            if declared.default is declared.empty:
                raise InputError(f"{self.name} takes an estimator: list the names in `estimators`")
            if isinstance(declared.default, str):
                self.estimators = self.default_estimators = [declared.default]

    def list_options(self, estimator: str) -> Sequence[Parameter]:
        return self._options

    def replicate(self, cells: Sequence[Cell], streams: Streams) -> Sequence[Outcome]:
        outcomes: list[Outcome] = []
        for cell in cells:
            try:
                if self._is_timed:
                    prepare = partial(self._prepare_call, cell, streams)
                    result, seconds = self._timer.time_call(cell.get(ESTIMATOR), prepare)
                else:  # without the closures, which a trivial replication would notice
                    rng, seconds = streams.create_generator(RNG), None
                    result = self.function(rng, **self._to_arguments(cell, streams))
                outputs: dict[str, Output] = {}
                self._parser.parse_outputs(self.name, result, outputs, False, self._has_arrays)
                if seconds is not None:
                    outputs[TIMING_METRIC] = seconds
                outcomes.append(outputs)
            except (Exception, SystemExit) as error:
                outcomes.append(remove_own_frames(error))
        return outcomes

    def _prepare_call(self, cell: Cell, streams: Streams) -> Function:
        rng = streams.create_generator(RNG)
        return partial(self.function, rng, **self._to_arguments(cell, streams))

    def _to_arguments(self, cell: Cell, streams: Streams) -> dict[str, Any]:
        defaults = self._defaults
        arguments = {
            name: convert_argument(value) if type(value) is tuple else value
            for name, value in cell.items()
            if name not in defaults or value != defaults[name]
        }
        if OPTIONS in arguments:
            arguments |= {n: convert_argument(v) for n, v in arguments.pop(OPTIONS).items()}
        if self._takes_replication:
            arguments[REPLICATION] = streams.replication
        return arguments
