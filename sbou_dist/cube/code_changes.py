"""Differences between the components of two definitions, and the refusals that they cause."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from itertools import compress
from typing import Any

import numpy as np

from sbou_dist.cube.components import (
    ESTIMATOR,
    LEGACY_SCHEME,
    SCORE_PREFIX,
    STUDY,
    Component,
    get_component_rule,
)
from sbou_dist.cube.definition import Definition
from sbou_dist.errors import InputError
from sbou_dist.messages import format_name_list, format_option


class ChangeKind(Enum):
    NUMERICS = auto()
    """Built-in code computes other numbers. Its results must be recomputed."""
    SOURCE = auto()
    """User code was edited. Its results are retained only on request, after verification."""
    SCHEME = auto()
    """The hashes are not comparable, so verification decides."""
    STATE = auto()
    """A variable has other data, which may be only a cache, so verification decides."""


@dataclass(frozen=True)
class CodeChange:
    key: str
    kind: ChangeKind
    description: str

    @property
    def is_certain(self) -> bool:
        return self.kind in (ChangeKind.NUMERICS, ChangeKind.SOURCE)


def describe_component(definition: Definition, key: str) -> str:
    if key.startswith(SCORE_PREFIX):
        return key.removeprefix(SCORE_PREFIX)
    if not (rule := get_component_rule(key)):
        return definition.study
    if definition.is_user_study and not definition.code[STUDY].is_user_code:
        return f"{definition.study} with {key}"
    return rule[ESTIMATOR][0] if ESTIMATOR in rule else key


def compare_components(
    definition: Definition, key: str, old: Component, new: Component
) -> CodeChange | None:
    label = describe_component(definition, key)
    if old.numerics_version != new.numerics_version:
        versions = f"{old.numerics_version} in the first and {new.numerics_version} in the second"
        return CodeChange(
            key, ChangeKind.NUMERICS, f"for {label}, the numerics version is {versions}"
        )
    if old.is_user_code and new.is_user_code and old.scheme != new.scheme:
        is_legacy = LEGACY_SCHEME in (old.scheme, new.scheme)
        origin = f"release {LEGACY_SCHEME} or earlier" if is_legacy else "another Python version"
        return CodeChange(key, ChangeKind.SCHEME, f"the code of {label} was hashed by {origin}")
    if names := sorted({name for name, _ in old.source.items() ^ new.source.items()}):
        listing = format_name_list(names, quote=False)
        return CodeChange(key, ChangeKind.SOURCE, f"the code of {label} has changed (in {listing})")
    if old.state != new.state:
        return CodeChange(key, ChangeKind.STATE, f"a variable of {label} has other contents")
    return None


def find_code_changes(old: Definition, new: Definition) -> list[CodeChange]:
    """Return a change for each component of `new` that differs and has cells in `old`."""
    # Built-in code that a store does not list is at version 1. A new score only adds outputs.
    keys = (key for key in new.code if key in old.code or not key.startswith(SCORE_PREFIX))
    pairs = ((key, old.code.get(key, Component()), new.code[key]) for key in keys)
    changes = filter(None, (compare_components(new, *pair) for pair in pairs))
    return [change for change in changes if old.get_cells_using_code(change.key).any()]


def find_new_output_cells(old: Definition, new: Definition) -> np.ndarray:
    """Return the mask of the cells of `old` for which `new` declares more outputs."""
    mask = np.full(old.cell_count, not old.optional_outputs >= new.optional_outputs)
    for key in old.code.keys() & new.code.keys():
        component = new.code[key]
        if not component.is_user_code and set(component.outputs) - set(old.code[key].outputs):
            mask |= old.get_cells_using_code(key)
    return mask


def format_recompute_option(definition: Definition, keys: Iterable[str]) -> str:
    """Spell the `recompute` option that discards the results of the components `keys`."""
    selection: dict[str, Any] = {}
    option_names = {name for variant in definition.variants.values() for name in variant.options}
    for key in keys:
        if not (rule := get_component_rule(key)):
            return format_option("recompute", "all")
        if option_names & rule.keys():  # Some estimators have the option, and others a fixed value.
            labels = definition.axes[ESTIMATOR]
            mask = definition.get_cells_using_code(key).reshape(-1, len(labels)).any(axis=0)
            rule = {ESTIMATOR: list(compress(labels, mask))}
        for name, entries in rule.items():
            selection[name] = [*selection.get(name, ()), *entries]
    if len(selection) != 1:
        return format_option("recompute", "all")
    ((name, entries),) = selection.items()
    if definition.match_rule({name: entries}).all():
        return format_option("recompute", "all")
    return format_option("recompute", {name: entries[0] if len(entries) == 1 else entries})


def make_mixing_error(names: tuple[str, str], reasons: Sequence[str], remedy: str) -> InputError:
    details = "".join(f"\n  - {reason}" for reason in reasons)
    return InputError(f"{names[0]} and {names[1]} would mix different results:{details}\n{remedy}")
