"""Loading of the functions and files that an experiment names, and their replacement by labels."""

import os
from collections.abc import Callable, Collection, Iterable
from functools import partial
from pathlib import Path
from typing import Any

from sbou_dist.cube.components import (
    ESTIMATOR,
    SCORE_PREFIX,
    Component,
    make_component_key,
    remove_directory,
)
from sbou_dist.cube.definition import SCENARIO
from sbou_dist.engine.experiment import Experiment
from sbou_dist.engine.resolver import list_scenario_columns
from sbou_dist.errors import InputError
from sbou_dist.studies.components import ComponentRequest
from sbou_dist.studies.fingerprint.user_function import UserFunction, get_function_name
from sbou_dist.studies.module_loader import ModuleLoader, is_reference
lazy from sbou_dist.engine.scenario_table import read_scenarios

type Source = str | Callable[..., Any]


def get_source_name(source: Source) -> str:
    return source if isinstance(source, str) else get_function_name(source)


def is_function_source(value: Any) -> bool:
    return callable(value) or (isinstance(value, str) and is_reference(value))


def read_scenario_file(experiment: Experiment) -> Experiment:
    if not isinstance(experiment.scenarios, str | os.PathLike):
        return experiment
    path = experiment.folder / Path(experiment.scenarios).expanduser()
    return experiment.replace(scenarios=read_scenarios(path))


def map_parameter(experiment: Experiment, name: str, convert: Callable[[Any], Any]) -> Experiment:
    """Return `experiment` with `convert` applied to each value of the parameter `name`."""

    def convert_table(table: dict[str, Any], has_lists: bool) -> dict[str, Any]:
        if name not in table:
            return table
        return table | {
            name: list(map(convert, table[name])) if has_lists else convert(table[name])
        }

    return experiment.model_copy(
        update={
            "grid": convert_table(experiment.grid, True),
            "fixed": convert_table(experiment.fixed, False),
            "scenarios": experiment.scenarios
            and [convert_table(r, False) for r in experiment.scenarios],
            "exclude": [convert_table(rule, True) for rule in experiment.exclude],
        }
    )


class UserCode:
    """The user's functions in an experiment. `experiment` has their labels, and scenarios as rows.

    `function_parameters` are the study's, and `stored_labels` those of the store to extend.
    """

    def __init__(
        self,
        experiment: Experiment,
        function_parameters: Iterable[str],
        stored_labels: Collection[str],
    ) -> None:
        self._directory, self._stored_labels = experiment.folder, stored_labels
        self._loader = ModuleLoader(experiment.folder)
        self._sources: dict[tuple[str, str], Source] = {}
        self._functions: dict[str, dict[str, UserFunction]] = {"estimators": {}, "scores": {}}
        experiment = read_scenario_file(experiment)
        estimators = [self._add_source("estimators", item) for item in experiment.estimators or ()]
        self._estimators = list(dict.fromkeys(estimators))
        for score in experiment.scores:
            if not is_function_source(score):
                raise InputError(f'scores: "{score}" must have the form "file.py:function"')
            self._add_source("scores", score)
        for name in function_parameters:
            self._functions[name] = {}
            experiment = map_parameter(experiment, name, partial(self._add_value, name))
        options = {self._find_estimator(n): tables for n, tables in experiment.options.items()}
        if len(options) < len(experiment.options):
            raise InputError("options: two tables name the same estimator; keep one of them")
        self.experiment = experiment.model_copy(
            update={
                "estimators": self._estimators or None,
                "scores": list(self._functions["scores"]),
                "options": options,
                "exclude": list(map(self._convert_rule, experiment.exclude)),
            }
        )

    def load_function(self, field: str, source: Source) -> UserFunction:
        if not isinstance(source, str):
            return UserFunction(source, None)
        function = self._loader.load_function(field, source)
        file, _, name = source.rpartition(":")
        return UserFunction(function, ((self._directory / Path(file).expanduser()).resolve(), name))

    def _make_label(self, source: Source) -> str:
        # A label seeds its estimator's stream, so a store that has an absolute path retains it.
        name = get_source_name(source)
        return name if name in self._stored_labels else remove_directory(name)

    def _add_source(self, field: str, source: Source) -> str:
        label = self._make_label(source)
        if self._sources.setdefault((field, label), source) != source:
            raise InputError(f"{field}: two are named {label}; use unique function names")
        if is_function_source(source) and label not in self._functions[field]:
            self._functions[field][label] = self.load_function(field, source)
        return label

    def _add_value(self, parameter: str, value: Any) -> Any:
        is_source = isinstance(value, str) or callable(value)
        return self._add_source(parameter, value) if is_source else value

    def _find_estimator(self, name: Any) -> Any:
        """Return the label of the estimator that has the label or the function's name `name`."""
        if not (isinstance(name, str) or callable(name)):
            return name
        if (label := self._make_label(name)) in self._estimators:
            return label
        matches = [other for other in self._estimators if other.rpartition(":")[2] == label]
        if len(matches) > 1:
            raise InputError(f'{label} may be {" or ".join(matches)}: write "{matches[0]}"')
        return matches[0] if matches else label

    def _convert_rule(self, rule: dict[str, list[Any]]) -> dict[str, list[Any]]:
        return {
            n: list(map(self._find_estimator, v)) if n == ESTIMATOR else v for n, v in rule.items()
        }

    def build_request(self) -> ComponentRequest:
        experiment, columns = self.experiment, list_scenario_columns(self.experiment)
        functions = {
            field: {label: item.function for label, item in items.items()}
            for field, items in self._functions.items()
        }
        option_names = {
            label: list(dict.fromkeys(n for t in experiment.options.get(label, ()) for n in t))
            for label in (*self._estimators, *experiment.options)
        }
        options = [name for names in option_names.values() for name in names]
        return ComponentRequest(
            estimators=functions.pop("estimators"),
            scores=functions.pop("scores"),
            parameter_functions=functions,
            estimator_names=self._estimators,
            parameter_names=[*experiment.grid, *experiment.fixed, *columns],
            coordinate_names=[*experiment.grid, *columns, *options, *[SCENARIO] * bool(columns)],
            option_names=option_names,
            arrays=experiment.arrays,
            timing=experiment.timing,
        )

    def build_components(self) -> dict[str, Component]:
        """Return the identity of each function but the study's."""
        components = {}
        for field, functions in self._functions.items():
            for label, function in functions.items():
                key = make_component_key(ESTIMATOR if field == "estimators" else field, label)
                key = SCORE_PREFIX + label if field == "scores" else key
                components[key] = function.build_component(
                    has_outputs=field in ("estimators", "scores")
                )
        return components
