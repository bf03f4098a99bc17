"""The identity of the code that computed a store's results, one entry for each component."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from pathlib import PurePosixPath, PureWindowsPath
from typing import Any

ESTIMATOR = "estimator"
STUDY = "study"
"""The key of a user's study function or generator."""
SIMULATOR = "simulator"
"""The key of the code that every cell of a built-in study runs."""
SCORE_PREFIX = "score:"
"""The start of the key of a user's score, which every cell runs."""
LEGACY_SCHEME = "0.2.0"
TIMING_METRIC = "cpu_seconds"

_TIMING_NAME = re.compile(
    r"time|timing|elapsed|duration|seconds|cpu|wall|clock|(^|_)(secs?|[mnu]s)$", re.IGNORECASE
)


@dataclass(frozen=True)
class Component:
    """One entry of the `code` attribute.

    Attributes
    ----------
    numerics_version : int
        The version of built-in code.
    source : mapping of str to str
        The hash of each definition of user code that the component can reach.
    scheme : str
        How `source` was computed. Hashes of different schemes are not comparable.
    state : str
        Digest of the data in the user's variables. A cache also changes it, so a difference
        triggers verification and is no reason for a refusal.
    outputs : tuple of str
        The declared metrics of built-in code, or the dict keys that user code returns.
    reads_clock : bool
        Whether user code calls a clock, and so may return a timing metric.
    unseeded_call, seeded_call : str
        The text of a call that creates a generator without a seed, and of one that seeds a
        generator in a function that ignores its `rng`. They are for messages, and are not stored.
    outdated_files : tuple of str
        The files that were edited after this process imported them. They are not stored either.
    """

    numerics_version: int = 1
    source: Mapping[str, str] = field(default_factory=dict)
    scheme: str = ""
    state: str = ""
    outputs: tuple[str, ...] = ()
    reads_clock: bool = False
    unseeded_call: str = field(default="", compare=False)
    seeded_call: str = field(default="", compare=False)
    outdated_files: tuple[str, ...] = field(default=(), compare=False)

    @property
    def is_user_code(self) -> bool:
        return bool(self.scheme)

    def is_timing_metric(self, name: str) -> bool:
        return name == TIMING_METRIC or (self.reads_clock and bool(_TIMING_NAME.search(name)))

    def to_attributes(self) -> dict[str, Any]:
        values = {item.name: getattr(self, item.name) for item in fields(self) if item.compare}
        return {
            name: value for name, value in values.items() if value or name == "numerics_version"
        }


def combine_components(component: Component, others: Sequence[Component]) -> Component:
    """Return `component` with the properties of the user code `others`, which runs with it."""
    parts = [component, *others]
    return replace(
        component,
        scheme=next(filter(None, (part.scheme for part in parts)), ""),
        source={f"{i}:{k}": v for i, part in enumerate(parts) for k, v in part.source.items()},
        reads_clock=any(part.reads_clock for part in parts),
        unseeded_call=next(filter(None, (part.unseeded_call for part in parts)), ""),
        seeded_call=next(filter(None, (part.seeded_call for part in parts)), ""),
    )


def make_component_key(parameter: str, value: str) -> str:
    """Return the key of the component that runs in the cells where `parameter` has `value`."""
    return f"{parameter}={value}"


def get_component_rule(key: str) -> dict[str, list[str]]:
    """Return the rule that matches the cells of the component `key`."""
    parameter, separator, value = key.partition("=")
    return {parameter: [value]} if separator and not key.startswith(SCORE_PREFIX) else {}


def read_components(attributes: Mapping[str, Any]) -> dict[str, Component]:
    """Return the components in the root `attributes` of a store of any release."""
    table = attributes["code"]
    if table and all(isinstance(entry.get("numerics_version"), int) for entry in table.values()):
        return {
            key: Component(**{**entry, "outputs": tuple(entry.get("outputs", ()))})
            for key, entry in table.items()
        }
    # Up to 0.2.0, the table has only user functions, and each value is a hash.
    version, metrics = attributes["numerics_version"], tuple(attributes["metrics"])
    is_user_study = STUDY in table

    def convert_entry(name: str) -> Component:
        if hashes := table.get(STUDY if is_user_study else name):
            return Component(source=hashes, scheme=LEGACY_SCHEME, reads_clock=True)
        return Component(outputs=metrics)

    names = attributes["experiment"]["estimators"] or ()
    estimators = {make_component_key(ESTIMATOR, name): convert_entry(name) for name in names}
    if not is_user_study:
        return {SIMULATOR: Component(version, outputs=metrics), **estimators}
    return {STUDY: Component() if estimators else convert_entry(STUDY), **estimators}


def remove_directory(reference: str) -> str:
    """Reduce an absolute "/path/file.py:function" to "file.py:function"."""
    file, _, function = reference.rpartition(":")
    for path in (PurePosixPath(file), PureWindowsPath(file)):
        if path.is_absolute():
            return f"{path.name}:{function}"
    return reference
