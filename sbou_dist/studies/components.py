"""The user's functions of an experiment, and the binding of their arguments by name."""

import annotationlib
import contextlib
import inspect
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from sbou_dist.cube.definition import ESTIMATOR, REPLICATION
from sbou_dist.cube.parameter_values import canonicalize_value
from sbou_dist.engine.study import Cell, Parameter, Streams, get_options
from sbou_dist.errors import InputError
from sbou_dist.studies.outputs import OutputParser

type Function = Callable[..., Any]

RNG = "rng"
SUPPLIED_NAMES = (RNG, REPLICATION, ESTIMATOR)
"""The arguments that any component may declare, besides parameters and options."""

_Kind = inspect.Parameter


def _coerce_number(number_type: Any, value: Any) -> Any:
    """Convert between 274 and 274.0 if the signature declares int or float."""
    if number_type in (int, "int") and isinstance(value, float) and value.is_integer():
        return int(value)
    return float(value) if number_type in (float, "float") and type(value) is int else value


def build_parameter(declared: inspect.Parameter, shared: bool) -> Parameter:
    required, default = declared.default is declared.empty, None
    with contextlib.suppress(ValueError):  # the function itself supplies any other default
        default = canonicalize_value(declared.default)
    annotation = type(default) if declared.annotation is declared.empty else declared.annotation
    number_type = annotation if annotation in (int, "int", float, "float") else None
    parse_value = partial(_coerce_number, number_type)
    return Parameter(declared.name, "", parse_value, default, required, shared)


def convert_argument(value: Any) -> Any:
    """Convert a tuple of numbers to a new array, whose mutation affects no other call."""
    if type(value) is tuple:
        with contextlib.suppress(ValueError):
            if (array := np.array(value)).dtype.kind in "bif":
                return array
    return value


def remove_own_frames(error: BaseException) -> Exception:
    """Return `error` with a traceback that starts in the user's function."""
    frames = error.__traceback__
    while frames and frames.tb_frame.f_globals.get("__package__") == __package__:
        frames = frames.tb_next
    return error.with_traceback(frames)  # type: ignore[return-value]


def _list_parameters(function: Function) -> list[inspect.Parameter]:
    # Annotations may name what only a type checker imports.
    signature = inspect.signature(function, annotation_format=annotationlib.Format.FORWARDREF)
    return list(signature.parameters.values())


def get_first_parameter(function: Function) -> str | None:
    return next((parameter.name for parameter in _list_parameters(function)), None)


def inspect_keywords(
    function: Function, label: str, leading_count: int, extra_names: Iterable[str]
) -> dict[str, inspect.Parameter] | None:
    """Return the parameters after `leading_count` positional ones, or None if it takes fewer.

    `**keywords` stands for all of `extra_names`.
    """
    parameters = _list_parameters(function)
    positional = [p for p in parameters if p.kind <= _Kind.POSITIONAL_OR_KEYWORD]
    kinds = {parameter.kind for parameter in parameters}
    if len(positional) < leading_count and _Kind.VAR_POSITIONAL not in kinds:
        return None
    others = parameters[min(leading_count, len(positional)) :]
    if any(p.kind is _Kind.POSITIONAL_ONLY and p.default is p.empty for p in others):
        return None
    named = (p for p in others if p.kind in (_Kind.POSITIONAL_OR_KEYWORD, _Kind.KEYWORD_ONLY))
    keywords = {parameter.name: parameter for parameter in named}
    for name in extra_names if _Kind.VAR_KEYWORD in kinds else ():
        if not name.isidentifier():
            raise InputError(f"{name!r} cannot be an argument of {label}: rename it")
        keywords.setdefault(name, inspect.Parameter(name, _Kind.KEYWORD_ONLY))
    return keywords


@dataclass(frozen=True)
class BoundFunction:
    """A user's function. `keywords` are the parameters that it declares after the leading ones.

    `cell_names` are the keywords that a cell supplies, unless an option does.
    """

    function: Function
    label: str
    keywords: Mapping[str, Parameter]
    cell_names: Sequence[str]

    def list_options(self) -> list[Parameter]:
        return [
            replace(parameter, required=parameter.required and name not in self.cell_names)
            for name, parameter in self.keywords.items()
            if name not in SUPPLIED_NAMES
        ]

    def get_arguments(
        self, cell: Cell, streams: Streams, rng: np.random.Generator | None, **extra: Any
    ) -> dict[str, Any]:
        """Return the keyword arguments of a call. `extra` has values that no cell has."""
        values = {name: cell[name] for name in self.cell_names if name in cell}
        values |= {RNG: rng, **extra, **get_options(cell)}
        if REPLICATION in self.keywords:
            values[REPLICATION] = streams.replication
        return {n: convert_argument(value) for n, value in values.items() if n in self.keywords}

    def call(
        self,
        *leading: Any,
        cell: Cell,
        streams: Streams,
        rng: np.random.Generator | None = None,
        **extra: Any,
    ) -> Any:
        return self.function(*leading, **self.get_arguments(cell, streams, rng, **extra))


@dataclass(frozen=True)
class ComponentRequest:
    """What an experiment asks of its study besides parameter values. Functions are by label.

    Attributes
    ----------
    estimators, scores : mapping
        The user's functions.
    parameter_functions : mapping
        For each of `Study.function_parameters`, the functions among its values.
    estimator_names : sequence of str
        The labels of all estimators that the experiment lists.
    parameter_names : sequence of str
        The parameters that the experiment sets.
    coordinate_names : sequence of str
        The dimensions and coordinates of the cube, which no output may be named.
    option_names : mapping
        For every estimator, the names of its options.
    """

    estimators: Mapping[str, Function] = field(default_factory=dict)
    scores: Mapping[str, Function] = field(default_factory=dict)
    parameter_functions: Mapping[str, Mapping[str, Function]] = field(default_factory=dict)
    estimator_names: Sequence[str] = ()
    parameter_names: Sequence[str] = ()
    coordinate_names: Sequence[str] = ()
    option_names: Mapping[str, Sequence[str]] = field(default_factory=dict)
    arrays: Sequence[str] = ()
    timing: bool = False

    def bind_function(
        self,
        role: str,
        label: str,
        function: Function,
        leading: Sequence[str],
        parameter_names: Collection[str],
        option_names: Collection[str] = (),
    ) -> BoundFunction:
        """Check that `function` takes `leading` by position, and that its other arguments exist.

        `role`, such as "estimator", is for messages. `parameter_names` are those of the study.
        """
        keywords = inspect_keywords(function, label, len(leading), option_names)
        if keywords is None:
            raise InputError(
                f"the {role} {label} must take {', '.join(leading)} first, and its other arguments "
                f"by name: def {label.rpartition(':')[2]}({', '.join(leading)}, ...)"
            )
        available = {*parameter_names, *self.parameter_names, *SUPPLIED_NAMES}
        for name, declared in keywords.items():
            if declared.default is declared.empty and name not in (*available, *option_names):
                table = f"[options.{label.rpartition(':')[2]}], " if role == ESTIMATOR else ""
                raise InputError(
                    f"the {role} {label} has the argument {name}, which nothing supplies: give it "
                    f"a default, or set it in {table}[grid] or [fixed]"
                )
        parameters = {name: build_parameter(p, shared=True) for name, p in keywords.items()}
        return BoundFunction(function, label, parameters, [n for n in keywords if n in available])

    def bind_estimator(
        self, label: str, leading: Sequence[str], parameter_names: Collection[str]
    ) -> BoundFunction:
        function, options = self.estimators[label], self.option_names.get(label, ())
        return self.bind_function(ESTIMATOR, label, function, leading, parameter_names, options)

    def bind_scores(
        self, leading: Sequence[str], parameter_names: Collection[str]
    ) -> list[BoundFunction]:
        """Bind each score. It may require an option only if every estimator has that option."""
        options = list(map(set, self.option_names.values())) or [set()]
        common = sorted(set.intersection(*options))
        return [
            self.bind_function("score", label, function, leading, parameter_names, common)
            for label, function in self.scores.items()
        ]

    def list_extra_parameters(
        self,
        known: Iterable[Parameter],
        data_functions: Iterable[BoundFunction],
        other_functions: Iterable[BoundFunction],
    ) -> list[Parameter]:
        """Return the parameters that the experiment sets and only these functions declare.

        Those of `data_functions` are part of the seed, and the others are shared.
        """
        names = set(self.parameter_names) - {p.name for p in known} - set(SUPPLIED_NAMES)
        parameters: dict[str, Parameter] = {}
        for functions, shared in ((data_functions, False), (other_functions, True)):
            for parameter in (p for f in functions for p in f.keywords.values() if p.name in names):
                # Each function may have another default, so the parameter has none.
                extra = replace(parameter, default=None, required=True, shared=shared)
                parameters.setdefault(parameter.name, extra)
        return list(parameters.values())

    def reject_user_code(self, study_name: str) -> None:
        """Raise InputError if the experiment has functions or arrays, which the study lacks."""
        for key in ("estimators", "scores"):
            if functions := getattr(self, key):
                raise InputError(f"{key}: {study_name} takes no functions such as {min(functions)}")
        if self.arrays:
            raise InputError(f"arrays: {study_name} has no array outputs")

    def create_output_parser(self, axes: Iterable[str] = ()) -> OutputParser:
        return OutputParser(self.arrays, [*axes, *self.coordinate_names], self.timing)
