"""Loading of an experiment and its study, and construction of the validated `Design`."""

import os
from collections.abc import Callable, Collection, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from sbou_dist.api.user_code import (
    Source,
    UserCode,
    get_source_name,
    is_function_source,
    map_parameter,
    read_scenario_file,
)
from sbou_dist.cube.components import (
    ESTIMATOR,
    STUDY,
    Component,
    make_component_key,
    remove_directory,
)
from sbou_dist.cube.definition import Definition
from sbou_dist.cube.parameter_values import canonicalize_value
from sbou_dist.engine.experiment import Experiment
from sbou_dist.engine.scheduling.design import Design
from sbou_dist.engine.scheduling.preflight import check_cells
from sbou_dist.engine.study import Parameter, Study
from sbou_dist.engine.validation import build_definition
from sbou_dist.errors import InputError
from sbou_dist.messages import format_option, format_suggestion
from sbou_dist.storage.keys import ROOT_KEYS
from sbou_dist.studies.component_study import ComponentStudy
from sbou_dist.studies.components import ComponentRequest
from sbou_dist.studies.fingerprint.user_function import UserFunction
from sbou_dist.studies.function_study import FunctionStudy
from sbou_dist.studies.module_loader import ModuleLoader, is_reference
lazy from sbou_dist.cube.imported import refuse_imported_store
lazy from sbou_dist.cube.store import StoredCube
lazy from sbou_dist.studies.qvpca_study import QvpcaStudy
lazy from sbou_dist.studies.sbou.study import SbouStudy

ExperimentSource = Experiment | Mapping[str, Any] | str | os.PathLike[str]

# The lambdas defer each lazy import until its study is requested.
_STUDY_CLASSES: dict[str, Callable[[], Any]] = {
    "sbou": lambda: SbouStudy,
    "qvpca": lambda: QvpcaStudy,
}


def _get_study_class(source: Any) -> Any:
    """Return the class of the built-in study that `source` names, or None."""
    is_built_in = isinstance(source, str) and source in _STUDY_CLASSES
    return _STUDY_CLASSES[source]() if is_built_in else None


def _list_function_parameters(source: Any) -> Collection[str]:
    return (_get_study_class(source) or Study).function_parameters


def _find_experiment_file(source: str) -> Path:
    """Return the path `source`, or the bundled experiment if `source` is a bare name."""
    if (path := Path(source)).is_file():
        return path
    package = Path(__file__).parents[1]
    if not (directory := package / "bundled_experiments").is_dir():
        directory = package.parent / "experiments"  # in a source checkout
    bundled = {file.stem: file for file in sorted(directory.glob("*.toml"))}
    if source in bundled:
        return bundled[source]
    if path.stem == source:
        remedy = format_suggestion(source, bundled)
        raise InputError(f"{source} is neither a file nor a bundled experiment: {remedy}")
    if path.stem in bundled:
        raise InputError(f"there is no file {path}; the bundled experiment's name is {path.stem}")
    return path


def _make_untrusted_code_error(cube: StoredCube, function: str, keyword: str) -> InputError:
    return InputError(
        f"{cube.location.name} was computed with the user function {function}, which you have not "
        f"run as it is now. If you trust it, pass an experiment that names it as "
        f"{format_option(keyword)}"
    )


def load_stored_experiment(
    cube: StoredCube, code_source: ExperimentSource | None, keyword: str, **changes: Any
) -> Experiment:
    """Return the experiment that a store records, with user code from `code_source`.

    A store may come from anyone, so a file that only it names is loaded only if it is trusted.
    `keyword` is the option that supplies `code_source`.
    """
    refuse_imported_store(cube)
    definition, fields = cube.definition, {**cube.attributes["experiment"], **changes}
    named = None if code_source is None else read_experiment(code_source)[0]
    store = cube.location.name
    fields["folder"] = named.folder if named else Path("" if "://" in store else store).parent
    is_trusted = ModuleLoader(fields["folder"]).is_trusted
    if definition.is_user_study or fields["study"] not in _STUDY_CLASSES:
        if named is not None:
            fields["study"] = named.study
        elif not is_trusted(fields["study"]):
            raise _make_untrusted_code_error(cube, definition.study, keyword)
    sources = _collect_sources(named) if named else {}
    # In a study function, an estimator's component is that function, and its label only a name.
    has_plain_names = definition.is_user_study and not definition.code[STUDY].is_user_code

    def find_source(role: str, label: Any) -> Any:
        if not isinstance(label, str):
            return label
        component = definition.code.get(make_component_key(role, label), Component())
        is_function = role == "score" or (component.is_user_code and not has_plain_names)
        if (
            (is_function or is_reference(label))
            and (role, label) not in sources
            and not is_trusted(label)
        ):
            raise _make_untrusted_code_error(cube, label, keyword)
        return sources.get((role, label), label)

    experiment = Experiment(**fields)
    for name in _list_function_parameters(experiment.study):
        experiment = map_parameter(experiment, name, partial(find_source, name))
    return experiment.replace(
        estimators=[find_source(ESTIMATOR, label) for label in experiment.estimators or ()] or None,
        scores=[find_source("score", label) for label in experiment.scores],
    )


def _collect_sources(experiment: Experiment) -> dict[tuple[str, str], Source]:
    """Return the functions and references that `experiment` names, by role and label."""
    sources: dict[tuple[str, str], Source] = {}

    def add_source(role: str, source: Any) -> None:
        if is_function_source(source):
            name = get_source_name(source)
            sources[role, name] = sources[role, remove_directory(name)] = source

    for role, items in ((ESTIMATOR, experiment.estimators or ()), ("score", experiment.scores)):
        for item in items:
            add_source(role, item)
    for name in _list_function_parameters(experiment.study):
        map_parameter(read_scenario_file(experiment), name, partial(add_source, name))
    return sources


def _is_store(source: ExperimentSource) -> bool:
    if isinstance(source, Experiment | Mapping):
        return False
    return "://" in os.fspath(source) or any(Path(source, key).is_file() for key in ROOT_KEYS)


def read_experiment(
    source: ExperimentSource,
    replications: int | None = None,
    code_from: ExperimentSource | None = None,
) -> tuple[Experiment, str]:
    """Return the experiment and the path of its default store.

    `source` is an Experiment or its fields, a TOML file, a store, or a bundled experiment's name.
    `code_from` names the user code of a store.
    """
    if code_from is not None and not _is_store(source):
        raise InputError(
            f"{format_option('code_from')} applies only if the first argument is a store"
        )
    if isinstance(source, Experiment | Mapping):
        experiment = source if isinstance(source, Experiment) else Experiment(**source)
        study = experiment.study
        name = study.name if isinstance(study, Study) else get_source_name(study)
        store = f"{name.rpartition(':')[2]}.zarr"
    elif _is_store(store := os.fspath(source)):
        experiment = load_stored_experiment(StoredCube(store), code_from, "code_from")
    else:
        path = _find_experiment_file(store)
        experiment, store = Experiment.from_file(path), f"{path.stem}.zarr"
    if replications is not None:
        experiment = experiment.replace(replications=replications)
    return experiment, store


def _build_user_study(
    function: UserFunction, name: str, request: ComponentRequest, shared: Collection[str]
) -> tuple[Study, dict[str, Component]]:
    """Return the study of a user's function, and the components of that function."""
    if request.estimators:
        for label in request.estimator_names:
            if label not in request.estimators:
                raise InputError(
                    f"estimators: {label} is a plain name, but {min(request.estimators)} is a "
                    f'function. With a generator, write each as "file.py:function"'
                )
        study = ComponentStudy(function.function, name, request, shared)
        return study, {STUDY: function.build_component(takes_rng=True)}
    if request.scores:
        raise InputError(f"scores: {min(request.scores)} needs functions as `estimators`")
    function_study = FunctionStudy(function.function, name, request, shared)
    build_component = partial(function.build_component, takes_rng=True, has_outputs=True)
    if not function_study.estimators:
        return function_study, {STUDY: build_component()}
    code = {make_component_key(ESTIMATOR, n): build_component(n) for n in function_study.estimators}
    return function_study, {STUDY: Component()} | code


def _build_study(code: UserCode) -> tuple[Study, dict[str, Component]]:
    experiment, request, source = code.experiment, code.build_request(), code.experiment.study
    if isinstance(source, Study):
        request.reject_user_code(source.name)
        study = source
    elif study_class := _get_study_class(source):
        study = study_class(request)
    elif isinstance(source, str) and not is_reference(source):
        remedy = format_suggestion(source, [*_STUDY_CLASSES, "file.py:function"])
        raise InputError(f'study = "{source}" is unknown: {remedy}')
    else:
        function, name = (
            code.load_function("study", source),
            remove_directory(get_source_name(source)),
        )
        return _build_user_study(function, name, request, experiment.shared)
    if experiment.shared:
        raise InputError(f"shared is for your own function; {study.name} pairs its cells itself")
    return study, {}


def load_study(experiment: Experiment) -> tuple[Experiment, Study]:
    """Return `experiment` with labels in place of functions, and its study. No cell is checked."""
    code = UserCode(experiment, _list_function_parameters(experiment.study), ())
    return code.experiment, _build_study(code)[0]


def _add_stored_parameters(study: Study, experiment: Experiment, stored: Definition) -> None:
    """Accept the parameters of the store that only the functions of its other cells declare."""
    known = {parameter.name for parameter in study.parameters}
    names = (n for n in (*experiment.grid, *experiment.fixed, *stored.scenarios) if n not in known)
    study.parameters = [
        *study.parameters,
        *(
            Parameter(n, "", canonicalize_value, required=True, shared=n in stored.shared)
            for n in names
        ),
    ]


def build_design(
    experiment: Experiment, stored: Definition | None = None, *, is_subset: bool = False
) -> Design:
    """Load the study and validate every cell. Raise InputError for the first invalid setting.

    `stored` defines the store that the design extends, or with `is_subset` takes its cells from.
    """
    labels = [variant.estimator for variant in stored.list_variants()] if stored else []
    code = UserCode(experiment, _list_function_parameters(experiment.study), labels)
    study, components = _build_study(code)
    if stored and is_subset and stored.has_user_code and not isinstance(study, FunctionStudy):
        _add_stored_parameters(study, code.experiment, stored)
    definition = build_definition(code.experiment, study, components | code.build_components())
    design = Design(study, definition)
    check_cells(design)
    return design
