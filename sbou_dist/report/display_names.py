"""The texts that replace the names of dimensions, values, metrics and statistics in output."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from sbou_dist.cube.definition import ESTIMATOR, SCENARIO
from sbou_dist.cube.labels import format_coordinate, make_unknown_name_error
from sbou_dist.errors import InputError
from sbou_dist.messages import format_option
from sbou_dist.query.measures import Measure
from sbou_dist.query.selection import split_variant_label
from sbou_dist.query.statistics import STATISTICS
from sbou_dist.query.view import CubeView
from sbou_dist.report.options import NameMap


@dataclass(frozen=True)
class DisplayNames:
    """Texts by key. A key is a name, a text value of any dimension, or `dimension=value`."""

    texts: Mapping[str, str] = field(default_factory=dict)

    def format_name(self, name: str) -> str:
        return self.texts.get(name, name)

    def format_value(self, dimension: str, value: Any) -> str:
        label = format_coordinate(value)
        default = self.format_name(label) if isinstance(value, str) else label
        if dimension == ESTIMATOR and label not in self.texts:  # The name applies to its variants.
            name, options = split_variant_label(label)
            default = f"{self.texts[name]} {options}" if name in self.texts else default
        return self.texts.get(f"{dimension}={label}", default)

    def format_pair(self, dimension: str, value: Any) -> str:
        return f"{self.format_name(dimension)} = {self.format_value(dimension, value)}"

    def format_scenarios(
        self, auxiliary: Mapping[str, tuple[str, list[Any]]]
    ) -> dict[str, list[str]]:
        """Format the columns in which scenarios differ. A random design's numbers are shortened."""
        columns = {}
        for name, (dimension, values) in auxiliary.items():
            if dimension == SCENARIO and len(set(values)) > 1:
                columns[name] = texts = [self.format_value(name, value) for value in values]
                if all(type(value) is float for value in values) and max(map(len, texts)) > 10:
                    columns[name] = [f"{float(f'{value:.4g}'):g}" for value in values]
        return columns


ORIGINAL_NAMES = DisplayNames()


def resolve_display_names(
    names: NameMap, view: CubeView, measures: Sequence[Measure]
) -> DisplayNames:
    """Parse `names`. Each key must exist in the cube, though not necessarily in the selection."""
    if not names:
        return ORIGINAL_NAMES
    view = view.unselected_view or view
    keys = [*view.dimensions, *view.metrics, *view.fixed_values, "metric", "statistic", *STATISTICS]
    keys += [name for measure in measures for name in (measure.statistic.name, measure.metric)]
    keys += [split_variant_label(str(label))[0] for label in view.coords.get(ESTIMATOR, ())]
    coordinates = {name: view.coords[name] for name in view.dimensions}
    for name, values in (coordinates | {n: c for n, (_, c) in view.auxiliary.items()}).items():
        keys += [name, *(value for value in values if isinstance(value, str))]
        keys += [f"{name}={format_coordinate(value)}" for value in values]
    if isinstance(names, Mapping):
        texts = {str(key): str(text) for key, text in names.items()}
    else:
        items = [names] if isinstance(names, str) else names
        texts = dict(_split_assignment(item, keys) for item in items)
    for key in texts.keys() - set(keys):
        kind = "a dimension, value, metric or statistic"
        raise make_unknown_name_error(kind, key, dict.fromkeys(keys))
    return DisplayNames(texts)


def _split_assignment(item: str, keys: Sequence[str]) -> tuple[str, str]:
    """Split `KEY=TEXT` after the longest valid key, because both parts may contain "="."""
    if "=" not in item:
        raise InputError(f"{format_option('display_names')} must be NAME=TEXT; got {item!r}")
    matches = [key for key in keys if item.startswith(f"{key}=")]
    key = max(matches, key=len, default=item.partition("=")[0])
    return key, item[len(key) + 1 :]
