"""Conversion between a definition and the root attributes of its store."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from sbou_dist.cube.array_outputs import ArraySpec
from sbou_dist.cube.components import read_components, remove_directory
from sbou_dist.cube.definition import ESTIMATOR, SCENARIO, Definition
from sbou_dist.cube.variants import Variant


def _drop_unused(entries: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in entries.items() if value}


def _build_experiment(definition: Definition) -> dict[str, Any]:
    """Return the keys of the experiment that requests every cell of `definition`."""
    grid = {name: axis for name, axis in definition.axes.items() if name != ESTIMATOR}
    scenarios = definition.scenarios and {SCENARIO: grid.pop(SCENARIO), **definition.scenarios}
    options: dict[str, list[Any]] = {}
    for variant in definition.list_variants():
        table = {name: [value] for name, value in variant.options.items()}
        options.setdefault(variant.estimator, []).append(table)
    return {
        "study": definition.study,
        "seed": definition.seed,
        "replications": definition.replications,
        "estimators": list(options) or None,
        "grid": grid,
        "fixed": definition.fixed,
        "matrices": definition.matrices,
        "exclude": definition.exclude,
        "shared": [n for n in definition.shared if n != ESTIMATOR and definition.is_user_study],
        "target_mcse": definition.target_mcse,
    } | _drop_unused(
        {
            "scenarios": scenarios,
            "options": {name: tables for name, tables in options.items() if any(tables)},
            "scores": definition.scores,
            "arrays": definition.array_names,
            "timing": definition.timing,
            "metrics": definition.declarations,
        }
    )


def build_attributes(definition: Definition) -> dict[str, Any]:
    variants = definition.list_variants() if definition.variants else []
    return {
        "study": definition.study,
        "numerics_version": definition.numerics_version,
        "experiment": _build_experiment(definition),
        "dimensions": list(definition.axes),
        "metrics": list(definition.metrics),
        "shared": definition.shared,
        "defaults": definition.defaults,
        "meanings": definition.descriptions,
        "code": {key: component.to_attributes() for key, component in definition.code.items()},
    } | _drop_unused(
        {
            "variants": list(map(asdict, variants)),
            "arrays": {name: asdict(spec) for name, spec in definition.arrays.items()},
        }
    )


def read_variants(attributes: Mapping[str, Any]) -> dict[str, Variant]:
    """Return each entry of the estimator dimension by label, or none if no entry has options."""
    variants = (Variant(**entry) for entry in attributes.get("variants", ()))
    return {variant.label: variant for variant in variants}


def read_definition(
    attributes: Mapping[str, Any], variables: Mapping[str, dict[str, Any]]
) -> Definition:
    """Invert `build_attributes`. `variables` has the attributes of each array of the store."""
    experiment, variants = attributes["experiment"], read_variants(attributes)
    axes = {**experiment["grid"], ESTIMATOR: list(variants) or experiment["estimators"]}
    if scenarios := dict(experiment.get("scenarios", {})):
        axes[SCENARIO] = scenarios.pop(SCENARIO)
    return Definition(
        study=remove_directory(attributes["study"]),
        numerics_version=attributes["numerics_version"],
        seed=experiment["seed"],
        replications=experiment["replications"],
        axes={name: axes[name] for name in attributes["dimensions"]},
        fixed=experiment["fixed"],
        defaults=attributes["defaults"],
        matrices=experiment["matrices"],
        descriptions=attributes["meanings"],
        shared=tuple(attributes["shared"]),
        metrics={name: variables[name] for name in attributes["metrics"]},
        code=read_components(attributes),
        exclude=tuple(experiment["exclude"]),
        target_mcse=experiment["target_mcse"],
        scenarios=scenarios,
        variants={label: variant for label, variant in variants.items() if variant.options},
        scores=tuple(experiment.get("scores", ())),
        array_names=tuple(experiment.get("arrays", ())),
        timing=experiment.get("timing", False),
        declarations=experiment.get("metrics", {}),
        arrays={n: ArraySpec.from_attributes(e) for n, e in attributes.get("arrays", {}).items()},
    )
