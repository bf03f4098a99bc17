"""Validation of an experiment against its study, and construction of its definition."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from sbou_dist.cube.array_outputs import ArraySpec
from sbou_dist.cube.components import SIMULATOR, STUDY, TIMING_METRIC, Component, make_component_key
from sbou_dist.cube.definition import ESTIMATOR, MAX_CELLS, SCENARIO, Definition
from sbou_dist.cube.parameter_values import canonicalize_value, serialize_canonical_value
from sbou_dist.cube.schema import check_names, find_name_conflict
from sbou_dist.cube.variants import Variant
from sbou_dist.engine.experiment import Experiment
from sbou_dist.engine.resolver import NumericValueError as NumericValueError
from sbou_dist.engine.resolver import Resolver
from sbou_dist.engine.study import Parameter, Study
from sbou_dist.errors import InputError
from sbou_dist.messages import format_suggestion


def _resolve_estimators(experiment: Experiment, study: Study) -> list[str]:
    names = [str(name) for name in experiment.estimators or study.default_estimators]
    for name in names:
        if name not in study.estimators:
            remedy = format_suggestion(name, study.estimators)
            raise InputError(f"estimators: {study.name} has no estimator {name}: {remedy}")
    for name in experiment.options:
        if name not in names:
            remedy = format_suggestion(name, (label.rpartition(":")[2] for label in names))
            raise InputError(f"options.{name} is not among the estimators: {remedy}")
    return list(dict.fromkeys(names))


def _iterate_variants(resolver: Resolver, study: Study, estimator: str) -> Iterator[Variant]:
    """Yield each combination of the options in each table of `estimator`."""
    parameters = {parameter.name: parameter for parameter in study.list_options(estimator)}
    key = f"options.{estimator.rpartition(':')[2]}"
    for table in resolver.experiment.options.get(estimator, [{}]):
        for name in table:
            if name not in parameters:
                remedy = format_suggestion(name, parameters)
                raise InputError(f"{key}.{name} is not an option of {estimator}: {remedy}")
            if conflict := find_name_conflict(name):
                raise InputError(f"{key}.{name} cannot be an option: its name {conflict}")
        for name, parameter in parameters.items():
            if parameter.required and name not in table and name not in resolver.parameters:
                raise InputError(f"{estimator} requires {name}: add it to every table of [{key}]")
        if (count := math.prod(map(len, table.values()))) > MAX_CELLS:
            raise InputError(f"{key} has {count:,} combinations; the limit is {MAX_CELLS:,} cells")
        axes = [
            [resolver.resolve_value(key, name, value, parameters[name]) for value in values]
            for name, values in table.items()
        ]
        for values in itertools.product(*axes):
            yield Variant(estimator, dict(zip(table, values, strict=True)))


def _resolve_variants(resolver: Resolver, study: Study) -> dict[str, Variant]:
    variants: dict[str, Variant] = {}
    for estimator in _resolve_estimators(resolver.experiment, study):
        for variant in _iterate_variants(resolver, study, estimator):
            pair = (variants.setdefault(variant.label, variant), variant)
            if len({serialize_canonical_value(sorted(v.options.items())) for v in pair}) > 1:
                raise InputError(f"{variant.label} has a value both with and without quotes")
    return variants


def resolve_parameters(experiment: Experiment, parameters: Sequence[Parameter]) -> dict[str, Any]:
    """Return the value of each of `parameters`, from `experiment.fixed` or its default.

    For values that were passed as keywords: an InputError names the parameter without its table.
    """
    resolver = Resolver(experiment, parameters, name_tables=False)
    resolver.check_names(str(experiment.study))
    return resolver.resolve_fixed(axes={})


def _list_built_in_components(study: Study) -> dict[str, Component]:
    """Return all components, so that a store learns of a change even in cells that are not run."""
    specific = {name for component in study.components for name in component.metrics}
    common = tuple(metric.name for metric in study.metrics if metric.name not in specific)
    return {SIMULATOR: Component(study.numerics_version, outputs=common)} | {
        make_component_key(c.parameter, c.value): Component(
            c.numerics_version, outputs=tuple(c.metrics)
        )
        for c in study.components
    }


def _resolve_axes(
    resolver: Resolver, study: Study
) -> tuple[dict[str, list[Any]], dict[str, list[Any]]]:
    """Return the axes other than the estimator's, and the columns of the scenarios."""
    experiment, metric_names = resolver.experiment, [metric.name for metric in study.metrics]
    # Reject an oversized grid before parsing its values.
    unparsed = {**experiment.grid, "": experiment.scenarios or [None]}
    Definition(study.name, 0, 0, experiment.replications, unparsed).check_size()
    axes: dict[str, list[Any]] = {}
    scenarios: dict[str, list[Any]] = {}
    if experiment.scenarios:
        if SCENARIO in resolver.parameters:
            raise InputError(f"with scenarios, no parameter may be named {SCENARIO}: rename it")
        axes[SCENARIO], scenarios = resolver.resolve_scenarios()
    for name in scenarios:
        if conflict := find_name_conflict(name, metric_names):
            raise InputError(f"scenarios.{name} cannot be a column: its name {conflict}. Rename it")
    for name in dict.fromkeys([*study.axes, *experiment.grid]):
        if conflict := find_name_conflict(name, [*axes, *metric_names], axis=True):
            raise InputError(f"grid.{name} cannot be an axis: its name {conflict}. Rename it")
        if name not in scenarios:
            axes[name] = resolver.resolve_axis(name)
    return axes, scenarios


def _declare_outputs(definition: Definition, study: Study) -> Definition:
    """Add the outputs that are known before the run, and check the names that refer to outputs."""
    metrics = {
        m.name: {"long_name": m.description, "share": m.is_proportion, "best": m.best}
        for m in study.metrics
    }
    specs = {}
    for array in study.arrays:
        shape = [max(definition.get_axis(name, definition)) for name in array.dimensions.values()]
        specs[array.name] = ArraySpec.create(
            array.name, array.description, shape, list(array.dimensions)
        )
    for name in definition.array_names:
        if name not in specs and (conflict := find_name_conflict(name, metrics)):
            raise InputError(f"arrays: the name {name!r} {conflict}")
    known = [*metrics, *specs, *[TIMING_METRIC] * definition.timing]
    is_closed = bool(metrics) and not definition.has_user_code
    for name, declaration in definition.declarations.items():
        if is_closed and name not in known:
            raise InputError(f"metrics.{name} is not a metric: {format_suggestion(name, known)}")
        if "shape" in declaration and name in definition.array_names and name not in specs:
            specs[name] = ArraySpec.create(name, name, declaration["shape"])
        if name in specs and "description" in declaration:
            specs[name] = replace(specs[name], description=declaration["description"])
    if is_closed and (target := definition.target_mcse) and target["metric"] not in known:
        remedy = format_suggestion(target["metric"], known)
        raise InputError(f"target_mcse.metric = {target['metric']!r} is not a metric: {remedy}")
    metrics = {name: definition.describe_metric(name, item) for name, item in metrics.items()}
    return replace(definition, metrics=metrics).add_arrays(specs)


def build_definition(
    experiment: Experiment, study: Study, user_code: Mapping[str, Component]
) -> Definition:
    """Return the definition of the experiment's cube, or raise InputError for the first error.

    `experiment` has labels in place of functions, and rows in place of a file of scenarios.
    """
    resolver = Resolver(experiment, study.parameters)
    resolver.check_names(study.name)
    axes, scenarios = _resolve_axes(resolver, study)
    shared_names = [parameter.name for parameter in study.parameters if parameter.shared]
    if variants := _resolve_variants(resolver, study):
        axes[ESTIMATOR] = list(variants)
        shared_names.append(ESTIMATOR)
    target = experiment.target_mcse
    definition = Definition(
        study=study.name,
        numerics_version=study.numerics_version,
        seed=experiment.seed,
        replications=experiment.replications,
        axes=axes,
        fixed=resolver.resolve_fixed(axes),
        defaults={
            p.name: canonicalize_value(p.default) for p in study.parameters if not p.required
        },
        matrices=resolver.used_matrices,
        descriptions={p.name: p.description for p in study.parameters if p.description},
        shared=tuple(shared_names),
        code=user_code if STUDY in user_code else {**_list_built_in_components(study), **user_code},
        target_mcse=target.model_dump() if target else None,
        scenarios=scenarios,
        variants={label: variant for label, variant in variants.items() if variant.options},
        scores=tuple(map(str, experiment.scores)),
        array_names=tuple(dict.fromkeys(experiment.arrays)),
        timing=experiment.timing,
        declarations={n: d.model_dump(exclude_none=True) for n, d in experiment.metrics.items()},
    )
    definition = _declare_outputs(definition, study)
    definition.check_size()
    check_names(definition)
    rules = (r for rule in experiment.exclude for r in resolver.resolve_rules(rule, definition))
    definition = replace(definition, exclude=tuple(rules))
    if definition.compute_excluded_mask().all():
        raise InputError("exclude leaves no cell: remove or narrow a rule")
    return definition
