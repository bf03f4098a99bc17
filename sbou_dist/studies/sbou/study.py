"""The SBOU implementation of the engine's `Study` interface."""

import copy
import traceback
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from sbou_dist.cube.components import TIMING_METRIC
from sbou_dist.engine.study import (
    Arrays,
    BuiltInComponent,
    Cell,
    Metric,
    Outcome,
    Output,
    Parameter,
    Streams,
    Study,
    get_options,
)
from sbou_dist.errors import InputError
from sbou_dist.messages import format_suggestion
from sbou_dist.studies.components import ComponentRequest
from sbou_dist.studies.outputs import CallTimer
from sbou_dist.studies.sbou.array_outputs import ARRAY_OUTPUTS, collect_arrays, select_array_outputs
from sbou_dist.studies.sbou.estimator import Estimate, EstimatorData, ObservedPath, StudyEstimator
from sbou_dist.studies.sbou.label_check import check_default_labels
from sbou_dist.studies.sbou.metrics import COMMON_METRICS, compute_common_scores
from sbou_dist.studies.sbou.parameter_checks import check_model, check_path_size, check_sample_size
from sbou_dist.studies.sbou.parameters import PARAMETERS, allow_function_labels
from sbou_dist.studies.sbou.registry import ESTIMATORS, FILTER_VERSIONS
from sbou_dist.studies.sbou.truth import Truth, build_sampling
from sbou_dist.studies.sbou.user_estimators import MODEL_NAMES, UserEstimator, bind_user_estimator
from sbou_dist.studies.sbou.user_models import FunctionJumps, bind_user_models
lazy from sbou_dist.inference.drift import estimate_drift
lazy from sbou_dist.studies.sbou.simulation import (
    DataSettings,
    PathSettings,
    get_moment_settings,
    simulate_data,
    simulate_path_arrays,
)

_BYTES_PER_PATH_VALUE = 12  # the record in float32, and one estimator's copy in float64
_CHECKED_JUMP_STEPS = 1024


def _list_metrics() -> tuple[Metric, ...]:
    specific = (metric for estimator in ESTIMATORS.values() for metric in estimator.metrics)
    return (*COMMON_METRICS, *dict.fromkeys(specific))


class SbouStudy(Study):
    name = "sbou"
    numerics_version = 1
    parameters = PARAMETERS
    function_parameters = ("graph", "jumps")
    metrics = _list_metrics()
    axes = ("d", "T", "theta", "B", "k")
    default_estimators = ("spectral",)

    def __init__(self, request: ComponentRequest | None = None) -> None:
        request = request or ComponentRequest()
        user_estimators = {name: bind_user_estimator(request, name) for name in request.estimators}
        self._registry: dict[str, StudyEstimator] = {**ESTIMATORS, **user_estimators}
        self._scores = request.bind_scores(("truth", "estimate"), MODEL_NAMES)
        self.models = bind_user_models(request)
        consumers = [*(estimator.function for estimator in user_estimators.values()), *self._scores]
        self.parameters = (
            *allow_function_labels(PARAMETERS, request.parameter_functions),
            *request.list_extra_parameters(PARAMETERS, self.models.list_functions(), consumers),
        )
        self.estimators, self.metrics = tuple(self._registry), _list_metrics()
        self.arrays = select_array_outputs(request.arrays)
        self.components = [
            BuiltInComponent("estimator", name, e.numerics_version, [m.name for m in e.metrics])
            for name, e in ESTIMATORS.items()
        ] + [BuiltInComponent("threshold", *entry) for entry in FILTER_VERSIONS.items()]
        self._parser = request.create_output_parser(self.axes)
        self._timer = CallTimer(request.timing)
        array_names = [array.name for array in ARRAY_OUTPUTS]
        for name in () if consumers else sorted(set(request.arrays) - set(array_names)):
            remedy = format_suggestion(name, array_names)
            raise InputError(f"arrays: {self.name} has no array {name}: {remedy}")

    def _get_estimator(self, cell: Cell) -> StudyEstimator:
        return self._registry[cell["estimator"]]

    def _apply_options(self, cell: Cell) -> Cell:
        """Return `cell` with the options that stand for study parameters, such as `threshold`."""
        if not (options := get_options(cell)):
            return cell
        private_names = self._get_estimator(cell).private_options
        return {**cell, **{n: value for n, value in options.items() if n not in private_names}}

    def _get_data_settings(self, cell: Cell) -> DataSettings:
        if self._get_estimator(cell).reads_path:
            return PathSettings(build_sampling(cell).count_fine_steps(cell["T"]))
        return get_moment_settings(cell)

    def list_options(self, estimator: str) -> Sequence[Parameter]:
        return self._registry[estimator].list_options({p.name: p for p in PARAMETERS})

    def list_model_parameters(self) -> list[Parameter]:
        return [p for p in self.parameters if p.name in MODEL_NAMES or not p.shared]

    def check_model(self, cell: Cell) -> None:
        """Raise InputError unless `cell` describes a process that can be simulated."""
        check_model(cell)
        for message in self.models.find_ignored_parameters(cell):
            raise InputError(message)

    def check_cell(self, cell: Cell) -> None:
        self.check_model(cell := self._apply_options(cell))
        estimator = self._get_estimator(cell)
        # A user's estimator on the path may be meant for few observations.
        if not (estimator.reads_path and isinstance(estimator, UserEstimator)):
            check_sample_size(cell)
        if estimator.reads_path:
            check_path_size(cell)
        if estimator.returns_labels:
            check_default_labels(cell)

    def check_draw(self, cell: Cell, streams: Streams) -> None:
        try:
            truth = self.models.draw_truth(cell, streams)
            if isinstance(truth.noise.jumps, FunctionJumps) and cell["jump_rate"]:
                truth.noise.jumps.draw_increments(_CHECKED_JUMP_STEPS, 0)
        except InputError:
            raise
        except Exception as error:
            text = "".join(traceback.format_exception(error)).rstrip()
            raise InputError(f"the model fails in its first replications:\n{text}") from None
        build_sampling(cell).build_transition(truth.drift)

    def estimate_cost(self, cells: Sequence[Cell]) -> float:
        d = cells[0]["d"]
        step_count = max(build_sampling(cell).count_fine_steps(cell["T"]) for cell in cells)
        return (step_count + 1000) * d * (d + 50) + len(cells) * 20 * (d + 30) ** 3

    def estimate_memory(self, cells: Sequence[Cell]) -> int:
        horizons = [cell["T"] for cell in cells if self._get_estimator(cell).reads_path]
        row_count = round(max(horizons, default=0) / cells[0]["dt"])
        return _BYTES_PER_PATH_VALUE * row_count * cells[0]["d"]

    def replicate(self, cells: Sequence[Cell], streams: Streams) -> Sequence[Outcome]:
        cells = list(map(self._apply_options, cells))
        truth = self.models.draw_truth(cells[0], streams)
        cell_settings = list(map(self._get_data_settings, cells))
        with_variation = any(e.needs_variation for e in map(self._get_estimator, cells))
        simulation = simulate_data(cells[0], cell_settings, truth, streams, with_variation)
        outcomes: dict[int, Outcome] = {}
        try:
            for settings, get_data in simulation:
                for index, cell in enumerate(cells):
                    if cell_settings[index] == settings:
                        outcomes[index] = self._run_cell(get_data, cell, truth, streams)
        except Exception as error:  # the horizons that the path has reached keep their outcomes
            return [outcomes.get(index, error) for index in range(len(cells))]
        return [outcomes[index] for index in range(len(cells))]

    def _run_cell(
        self, get_data: Callable[[], EstimatorData], cell: Cell, truth: Truth, streams: Streams
    ) -> Outcome:
        try:
            estimate, seconds = self._fit_estimator(get_data, cell, streams)
            outputs = self._score_estimate(estimate, cell, truth, streams)
        except (Exception, SystemExit) as error:
            return error  # type: ignore[return-value]
        return outputs if seconds is None else outputs | {TIMING_METRIC: seconds}

    def _fit_estimator(
        self, get_data: Callable[[], EstimatorData], cell: Cell, streams: Streams
    ) -> tuple[Estimate, float | None]:
        """Return the estimate, and its CPU seconds if the experiment measures them."""
        estimator, name = self._get_estimator(cell), cell["estimator"]

        def prepare_call() -> Callable[[], Any]:
            rng = streams.create_generator(f"estimator:{name}")
            return estimator.prepare_fit(get_data(), cell, streams, rng)

        result, seconds = self._timer.time_call((name, *get_options(cell).items()), prepare_call)
        return estimator.parse_result(result, cell["d"]), seconds

    def _score_estimate(
        self, estimate: Estimate, cell: Cell, truth: Truth, streams: Streams
    ) -> dict[str, Output]:
        outputs: dict[str, Output] = {**compute_common_scores(estimate, truth)}
        # If nothing is scored, an array that is not stored is an error: its key may be misspelt.
        is_scored = bool(outputs or self._scores)
        outputs |= collect_arrays(self.arrays, estimate, truth)
        specific = self._get_estimator(cell).compute_outputs(estimate, truth)
        self._parser.parse_outputs(
            cell["estimator"], specific, outputs, bool(self._scores), is_scored
        )
        for score in self._scores:
            arguments = copy.deepcopy((truth, estimate))
            rng = streams.create_generator(f"score:{score.label}")
            result = score.call(*arguments, cell=cell, streams=streams, rng=rng)
            self._parser.parse_outputs(score.label, result, outputs, ignore_arrays=False)
        return outputs

    def replay(self, cell: Cell, streams: Streams) -> Arrays:
        cell = self._apply_options(cell)
        truth, settings = self.models.draw_truth(cell, streams), self._get_data_settings(cell)
        _, get_data = next(simulate_data(cell, [settings], truth, streams))
        try:
            estimate, _ = self._fit_estimator(get_data, cell, streams)
        except Exception:
            # Return the data for debugging the estimator; `replicate` reports the traceback.
            estimate = Estimate()
        drift: np.ndarray | None = estimate.drift
        if drift is None and not isinstance(data := get_data(), ObservedPath):
            drift = estimate_drift(data)
        arrays = dict(simulate_path_arrays(cell, truth, streams))
        estimates = {"drift": drift, "labels": estimate.labels, "support": estimate.support}
        for name, value in estimates.items():
            if value is not None:
                arrays[f"estimated_{name}"] = (("series", "source")[: value.ndim], value)
        return arrays
