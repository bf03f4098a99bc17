"""A study of separate user functions: a generator, estimators and scores."""

from collections.abc import Collection, Hashable, Mapping, Sequence
from contextlib import suppress
from copy import deepcopy
from functools import partial
from typing import Any

from sbou_dist.cube.components import TIMING_METRIC
from sbou_dist.cube.definition import ESTIMATOR, REPLICATION
from sbou_dist.engine.study import Arrays, Cell, Outcome, Output, Parameter, Streams, Study
from sbou_dist.errors import InputError
from sbou_dist.studies.components import (
    RNG,
    BoundFunction,
    ComponentRequest,
    Function,
    build_parameter,
    convert_argument,
    remove_own_frames,
)
from sbou_dist.studies.function_study import check_shared_names, inspect_study_function
from sbou_dist.studies.outputs import CallTimer, convert_to_array
lazy from sbou_dist.studies.replay_data import convert_data


def _copy_value(value: Any, source: str) -> Any:
    """Return a deep copy, so that a function that changes its argument affects no other."""
    try:
        return deepcopy(value)
    except TypeError as error:
        raise TypeError(
            f"the result of {source} cannot be copied for the next function ({error}): return no "
            "iterator, open file or lock"
        ) from None


class ComponentStudy(Study):
    """Calls `generator` once for each replication, and each estimator on a copy of its data."""

    numerics_version = 1
    metrics = ()

    def __init__(
        self, generator: Function, name: str, request: ComponentRequest, shared: Collection[str]
    ) -> None:
        self.name, self._generator = name, generator
        declared = inspect_study_function(generator, name, request.parameter_names)
        if (unused := declared.pop(ESTIMATOR, None)) and unused.default is unused.empty:
            raise InputError(
                f"{name} generates the data of all estimators, so it cannot take an estimator: "
                "remove that argument, or list plain names in `estimators`"
            )
        self._takes_replication = declared.pop(REPLICATION, None) is not None
        own = [build_parameter(parameter, n in shared) for n, parameter in declared.items()]
        # A cell has None in place of a default that is any other object.
        names = [p.name for p in own if p.default is not None or declared[p.name].default is None]
        self._estimators = {
            label: request.bind_estimator(label, ["data"], names) for label in request.estimators
        }
        self._scores = request.bind_scores(["data", "estimate"], names)
        others = request.list_extra_parameters(own, (), [*self._estimators.values(), *self._scores])
        self.parameters, self.estimators = [*own, *others], list(self._estimators)
        check_shared_names(name, shared, [*declared, *request.parameter_names])
        self._own_parameters = own
        self._shared_names = [parameter.name for parameter in own if parameter.shared]
        self._parser, self._timer = request.create_output_parser(), CallTimer(request.timing)

    def list_options(self, estimator: str) -> Sequence[Parameter]:
        return self._estimators[estimator].list_options()

    def _generate_data(self, cell: Cell, streams: Streams) -> Any:
        arguments = {
            p.name: convert_argument(cell[p.name])
            for p in self._own_parameters
            if p.required or cell[p.name] != p.default
        }
        if self._takes_replication:
            arguments[REPLICATION] = streams.replication
        data = self._generator(streams.create_generator(RNG), **arguments)
        if data is None:
            raise TypeError(f"the generator {self.name} must return the data, but returned None")
        return data

    def replicate(self, cells: Sequence[Cell], streams: Streams) -> Sequence[Outcome]:
        groups: dict[Hashable, list[int]] = {}
        for index, cell in enumerate(cells):
            groups.setdefault(repr([cell[name] for name in self._shared_names]), []).append(index)
        outcomes: dict[int, Outcome] = {}
        for indices in groups.values():
            try:
                data = self._generate_data(cells[indices[0]], streams)
            except (Exception, SystemExit) as error:
                outcomes |= dict.fromkeys(indices, remove_own_frames(error))
                continue
            for index in indices:
                try:
                    outcomes[index] = self._compute_outputs(data, cells[index], streams)
                except (Exception, SystemExit) as error:
                    outcomes[index] = remove_own_frames(error)
        return [outcomes[index] for index in range(len(cells))]

    def _prepare_fit(self, data: Any, cell: Cell, streams: Streams) -> Function:
        estimator = self._estimators[cell[ESTIMATOR]]
        rng = streams.create_generator(f"estimator:{estimator.label}")
        arguments = estimator.get_arguments(cell, streams, rng)
        return partial(estimator.function, _copy_value(data, self.name), **arguments)

    def _call_score(
        self, score: BoundFunction, data: Any, estimate: Any, cell: Cell, streams: Streams
    ) -> Any:
        copies = _copy_value(data, self.name), _copy_value(estimate, cell[ESTIMATOR])
        rng = streams.create_generator(f"score:{score.label}")
        return score.call(*copies, cell=cell, streams=streams, rng=rng)

    def _compute_outputs(self, data: Any, cell: Cell, streams: Streams) -> dict[str, Output]:
        label, outputs = cell[ESTIMATOR], dict[str, Output]()
        prepare = partial(self._prepare_fit, data, cell, streams)
        estimate, seconds = self._timer.time_call(label, prepare)
        self._parser.parse_outputs(label, estimate, outputs, ignore_objects=bool(self._scores))
        for score in self._scores:
            result = self._call_score(score, data, estimate, cell, streams)
            self._parser.parse_outputs(score.label, result, outputs)
        if seconds is not None:
            outputs[TIMING_METRIC] = seconds
        if estimate and not outputs and not self._scores:
            raise ValueError(
                f"{label} returns only arrays that are not stored ({', '.join(map(str, estimate))})"
                ": list them in `arrays`, or add a function to `scores`"
            )
        return outputs

    def replay(self, cell: Cell, streams: Streams) -> Arrays:
        data, estimate = self._generate_data(cell, streams), None
        with suppress(Exception, SystemExit):  # `replicate` reports it, beside the data.
            estimate = self._prepare_fit(data, cell, streams)()
        items = estimate.items() if isinstance(estimate, Mapping) else ()
        arrays = {f"estimated_{name}": convert_to_array(value) for name, value in items}
        estimates = {n: array for n, array in arrays.items() if array is not None and array.ndim}
        return convert_data(estimates) | convert_data(data)
