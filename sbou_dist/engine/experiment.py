"""The user's definition of an experiment, from a TOML file or from Python keywords."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

import numpy as np
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, StrictBool, ValidationError

from sbou_dist.engine.config_files import format_field_error, read_toml, select_field_error
from sbou_dist.engine.study import Study
from sbou_dist.errors import InputError
lazy from sbou_dist.engine.scenario_table import convert_frame

# The SBOU study's parameters that name functions. Like `estimators`, they may precede the tables.
_TOP_LEVEL_PARAMETERS = ("graph", "jumps", "labels")


def _to_list(value: Any) -> list[Any]:
    if isinstance(value, range):
        # A truncated range still exceeds the cell limit, and is rejected without being expanded.
        return list(value[:1_000_000])
    return list(value) if isinstance(value, list | tuple) or np.ndim(value) > 0 else [value]


def _reject_bool(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("should be a number")
    return value


def _to_scenarios(value: Any) -> Any:
    """Convert a DataFrame or a mapping of columns to rows. A path stays as it is."""
    if value is None or isinstance(value, str | os.PathLike):
        return value
    if hasattr(value, "reset_index") and hasattr(value, "columns"):
        value = convert_frame(value)
    elif isinstance(value, Mapping):
        columns = list(map(_to_list, value.values()))
        if len(set(map(len, columns))) > 1:
            raise ValueError("should have columns of equal length")
        value = [dict(zip(value, row, strict=True)) for row in zip(*columns, strict=True)]
    rows = list(value) if isinstance(value, list | tuple) else None
    if not rows or not all(isinstance(row, Mapping) for row in rows):
        raise ValueError("should be a file, a DataFrame or a list of rows such as { n = 50 }")
    return list(map(dict, rows))


def _to_tables(value: Any) -> Any:
    return [value] if isinstance(value, Mapping) else value


# Validation converts the argument of a `_Coerced[T]` field to T, so type checkers accept any.
if TYPE_CHECKING:
    type _Coerced[T] = T | Any
else:
    type _Coerced[T] = T
type _NonEmptyList[T] = Annotated[list[T], BeforeValidator(_to_list), Field(min_length=1)]
_ValueTable = dict[str, _NonEmptyList[Any]]
_OptionTables = Annotated[list[_ValueTable], BeforeValidator(_to_tables), Field(min_length=1)]
type _List[T] = Annotated[list[T], BeforeValidator(_to_list)]
_Integer = Annotated[int, BeforeValidator(_reject_bool)]
_MODEL_CONFIG = ConfigDict(extra="forbid", frozen=True, arbitrary_types_allowed=True)


class Target(BaseModel):
    """Early stopping rule: the standard error of the mean of `metric` is at most `value`.

    It is first evaluated after `minimum` replications.
    """

    model_config = _MODEL_CONFIG
    metric: str
    value: float = Field(gt=0, allow_inf_nan=False)
    minimum: _Integer = Field(default=100, ge=2)


class Declaration(BaseModel):
    """The meaning of an output. `shape` is the largest shape of an array."""

    model_config = _MODEL_CONFIG
    description: str | None = None
    best: Literal["max", "min", "zero", ""] | None = None
    proportion: StrictBool | None = None
    shape: _NonEmptyList[Annotated[_Integer, Field(ge=1)]] | None = None


class Experiment(BaseModel):
    """Immutable definition of a study, its parameter values and its number of replications.

    The parameters are the keys of an experiment file, and each is also an attribute. All but
    `study` are keyword-only. A single value is accepted in place of a list of one value.

    Parameters
    ----------
    study : str or callable
        "sbou", "qvpca", "file.py:function", or a function ``(rng, **parameters) -> dict`` that
        returns the metrics of one replication. If `estimators` are functions, it is the generator
        and returns the data, which may be any object.
    seed : int, default 0
        Non-negative seed from which every random stream is derived.
    replications : int, default 100
        Replications per cell. With `target_mcse`, the maximum.
    estimators : list of str or callable, optional
        Estimator names, "file.py:function" or functions ``(data, ...) -> dict``. Defaults to the
        study's estimators.
    scores : list of str or callable, optional
        Functions ``(data, estimate, ...) -> dict`` that compute further metrics of each estimate.
    options : dict, optional
        Values of each option by estimator, such as ``{"lasso": {"penalty": [0, 0.1]}}``. Each
        combination is one entry of the estimator dimension. A list of such tables joins theirs.
    scenarios : str, path-like, DataFrame or list of dict, optional
        One row of parameter values for each entry of the dimension "scenario".
    grid : dict of str to list, optional
        Values of each parameter that is an axis of the cube.
    fixed : dict, optional
        One value per parameter. A parameter in neither `grid` nor `fixed` has its default.
    matrices : dict of str to array_like, optional
        Named matrices and vectors. A name can replace the value anywhere, and is its label in the
        cube.
    exclude : list of dict, optional
        Exclusion rules, such as ``{"d": 50, "k": [3, 5]}``. A cell is excluded if it has a listed
        value of every parameter in one rule.
    shared : list of str, optional
        Parameters of a user function whose values are all evaluated on the same random data.
    target_mcse : dict, optional
        Early stopping rule, such as ``{"metric": "accuracy", "value": 0.005}``. A simulation stops
        once the Monte Carlo standard error of the mean of "metric" is at most "value" in all its
        cells, and not before "minimum" replications (default 100).
    arrays : list of str, optional
        The array outputs to store.
    timing : bool, default False
        Whether to store each estimator's CPU time as the metric "cpu_seconds".
    metrics : dict, optional
        The meaning of outputs by name, with the keys "description", "best" ("max", "min" or
        "zero"), "proportion" (true or false) and, for an array, "shape".
    folder : str or path-like, default "."
        Directory relative to which "file.py" and a file of scenarios are resolved.

    Raises
    ------
    InputError
        If a key is unknown or missing, or its value has the wrong type or range. The names and
        values of the study's parameters are validated when the experiment is planned or run.

    Examples
    --------
    >>> experiment = Experiment("sbou", replications=5, grid={"d": [20, 30]}, fixed={"T": 100})
    >>> experiment.replace(seed=1).seed
    1
    """

    model_config = _MODEL_CONFIG
    study: str | Study | Callable[..., Any] = Field(kw_only=False)
    seed: _Coerced[_Integer] = Field(default=0, ge=0)
    replications: _Coerced[_Integer] = Field(default=100, ge=1)
    estimators: _Coerced[_NonEmptyList[str | Callable[..., Any]] | None] = None
    scores: _Coerced[_List[str | Callable[..., Any]]] = []
    options: _Coerced[dict[str, _OptionTables]] = {}
    scenarios: Annotated[Any, BeforeValidator(_to_scenarios)] = None
    grid: _Coerced[_ValueTable] = {}
    fixed: dict[str, Any] = {}
    matrices: _Coerced[_ValueTable] = {}
    exclude: _Coerced[list[Annotated[_ValueTable, Field(min_length=1)]]] = []
    shared: _Coerced[_List[str]] = []
    target_mcse: _Coerced[Target | None] = None
    arrays: _Coerced[_List[str]] = []
    timing: StrictBool = False
    metrics: _Coerced[dict[str, Declaration]] = {}
    folder: _Coerced[Path] = Path()

    # Hidden from type checkers, which then derive the keywords from the fields.
    if not TYPE_CHECKING:

        def __init__(self, /, study: Any = None, **fields: Any) -> None:
            for name in _TOP_LEVEL_PARAMETERS if study == "sbou" else ():
                if name in fields and isinstance(fixed := fields.get("fixed", {}), Mapping):
                    fields["fixed"] = {**fixed, name: fields.pop(name)}
            try:
                super().__init__(**({} if study is None else {"study": study}), **fields)
            except ValidationError as error:
                raise InputError(_format_validation_error(error)) from None

    @classmethod
    def from_file(cls, path: str | os.PathLike[str]) -> Self:
        """Read an experiment from a TOML file.

        Parameters
        ----------
        path : str or path-like
            UTF-8 file whose keys are the parameters of `Experiment`.

        Returns
        -------
        Experiment
            The experiment, with `folder` resolved relative to the file's directory.

        Raises
        ------
        InputError
            If the file is unreadable, is not valid TOML or has an invalid key or value.
        """
        fields = read_toml(path, "experiment")
        return cls(**{**fields, "folder": Path(path).parent / str(fields.get("folder", ""))})

    def replace(self, **changes: Any) -> Self:
        """Return a validated copy in which some fields have new values.

        Parameters
        ----------
        **changes
            Parameters of `Experiment`. Each replaces the entire field; tables are not merged.

        Returns
        -------
        Experiment

        Raises
        ------
        InputError
            If a key is unknown or a value is invalid.
        """
        return type(self)(**{**dict(self), **changes})


def _format_validation_error(error: ValidationError) -> str:
    details, hint = select_field_error(error), ""
    match details["type"], details["loc"]:
        case "extra_forbidden", (_,):
            hint = ". A parameter belongs under [grid] or [fixed]"
        case "missing", ("study",):
            hint = ', such as study = "sbou"'
        case "model_type", ("metrics", *_):
            details["msg"] = 'should be a table, such as { best = "min", proportion = false }'
        case "model_type", _:
            details["msg"] = 'should be a table, such as { metric = "accuracy", value = 0.005 }'
        case "list_type" | "dict_type", ("options", name, *_):
            details["loc"] = ("options", name)
            details["msg"] = "should be a table under [options.ESTIMATOR], such as penalty = [0, 1]"
        case _, ("options", name, int(), *others):
            details["loc"] = ("options", name, *others)
        case _, ("study" | "estimators" | "scores" as key, *_):
            details["loc"] = (key,)  # the other entries name the members of a union
    nested = Declaration if details["loc"][0] == "metrics" else Target
    model = nested if len(details["loc"]) > 1 else Experiment
    return format_field_error(details, model.model_fields) + hint
