"""Selection of coordinates along a cube's dimensions by value, list or range."""

import operator
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from sbou_dist.cube.components import ESTIMATOR
from sbou_dist.cube.labels import (
    format_coordinate,
    format_coordinate_list,
    make_unknown_name_error,
    parse_number,
)
from sbou_dist.errors import InputError
from sbou_dist.messages import format_option

Where = Mapping[str, Any] | Sequence[str] | str | None
"""{"d": 50, "k": [2, 3], "T": slice(274, 1096)}, or clauses such as "d=50" and "T>=1096"."""

_CLAUSE_PATTERN = re.compile(r"\s*(.+?)\s*(!=|<=|>=|==|=|<|>)\s*(.*?)\s*", re.DOTALL)
_VARIANT_PATTERN = re.compile(r"(.+?)(\(\w+ ?=.*\))", re.DOTALL)
_INEQUALITIES = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}


@dataclass(frozen=True)
class Conjunction:
    """The clauses on one dimension, as (operator, operand) pairs that must all hold."""

    clauses: tuple[tuple[str, str], ...]


def parse_where(where: Where) -> dict[str, Any]:
    """Return one condition for each dimension in `where`, as `find_indices` takes it."""
    if isinstance(where, Mapping):
        return dict(where)
    clauses: dict[str, list[tuple[str, str]]] = {}
    for text in [where] if isinstance(where, str) else where or ():
        if not (match := _CLAUSE_PATTERN.fullmatch(text)):
            raise InputError(
                f"cannot parse the selection {text!r}: expected a clause such as d=50, d=50,75, "
                "T=274..1096, T>=1096, k!=5 or estimator=bayes"
            )
        clauses.setdefault(match[1], []).append((match[2], match[3]))
    return {name: Conjunction(tuple(pairs)) for name, pairs in clauses.items()}


def is_unset(value: Any) -> bool:
    """Return whether `value` is the coordinate of an option that an estimator does not have."""
    return value == "" or value != value


def find_matches(name: str, values: Sequence[Any], condition: Any) -> list[int]:
    """Like `find_indices`, for a scenario column or an option, whose values may repeat."""
    distinct = list(dict.fromkeys(value for value in values if not is_unset(value)))
    selected = {distinct[index] for index in find_indices(name, distinct, condition)}
    return [index for index, value in enumerate(values) if value in selected]


def find_indices(dimension: str, values: Sequence[Any], condition: Any) -> list[int]:
    """Return the indices of the `values` that satisfy `condition`.

    A list keeps its order, and a range includes both bounds.
    """
    lookup = CoordinateLookup(dimension, values)
    if isinstance(condition, Conjunction):
        first_matches, *other_matches = (lookup.match_clause(*pair) for pair in condition.clauses)
        intersection = set(first_matches).intersection(*other_matches)
        indices = [index for index in first_matches if index in intersection]
        text = " and ".join(dimension + "".join(pair) for pair in condition.clauses)
    else:
        indices, text = lookup.match_condition(condition), f"{dimension}={condition}"
    if not indices:
        choices = format_coordinate_list(values)
        raise InputError(f"nothing matches {text}; the values of {dimension} are: {choices}")
    return list(dict.fromkeys(indices))


class CoordinateLookup:
    """Index of a dimension's values that accepts equivalent forms, such as 274.0 or "1/24"."""

    def __init__(self, name: str, values: Sequence[Any]) -> None:
        self.name, self.values = name, values
        self._by_label = {format_coordinate(value): i for i, value in enumerate(values)}
        self._by_value = {normalize_value(value): i for i, value in enumerate(values)}

    def find_index(self, value: Any) -> int | None:
        fallback = self._by_value.get(normalize_value(value))
        return self._by_label.get(format_coordinate(value), fallback)

    def match_condition(self, condition: Any) -> list[int]:
        if hasattr(condition, "tolist"):
            condition = condition.tolist()
        if isinstance(condition, slice):
            return self._match_range(condition.start, condition.stop)[:: condition.step]
        if isinstance(condition, Iterable) and not isinstance(condition, str):
            return [index for item in condition for index in self.match_condition(item)]
        if not (indices := self._match_value(condition)):
            raise make_unknown_name_error(f"a value of {self.name}", condition, self.values)
        return indices

    def _match_value(self, value: Any) -> list[int]:
        """Find `value`. An estimator's name, with or without its file, matches all its variants.

        "name()" matches only the variant without options.
        """
        index = self.find_index(value)
        if self.name == ESTIMATOR and isinstance(value, str):
            key = normalize_value(value)
            for has_file in (True, False):
                aliases = (_list_aliases(str(label), has_file) for label in self.values)
                if indices := [i for i, keys in enumerate(aliases) if key in keys]:
                    return indices
        return [] if index is None else [index]

    def match_clause(self, symbol: str, operand: str) -> list[int]:
        if symbol in _INEQUALITIES:
            return self._match_inequality(symbol, operand)
        indices = []
        # A label may contain commas or dots, so the unsplit operand is looked up first.
        for item in [operand] if self._match_value(operand) else _split_items(operand):
            is_coordinate = bool(self._match_value(item))
            if not is_coordinate and "=" in item.partition("(")[0]:
                raise InputError(
                    f"cannot parse {self.name}={operand}: "
                    f"pass one {format_option('where')} clause for each dimension"
                )
            start, separator, stop = item.partition("..")
            is_range = separator and not is_coordinate
            condition = slice(start or None, stop or None) if is_range else item
            indices += self.match_condition(condition)
        return sorted(set(range(len(self.values))) - set(indices)) if symbol == "!=" else indices

    def _match_range(self, start: Any, stop: Any) -> list[int]:
        indices = set(range(len(self.values)))
        for symbol, bound in ((">=", start), ("<=", stop)):
            if bound is not None:
                indices &= set(self._match_inequality(symbol, bound))
        return sorted(indices)

    def _match_inequality(self, symbol: str, bound: Any) -> list[int]:
        limit = normalize_value(bound)
        if isinstance(limit, str):
            raise InputError(f"a bound on {self.name} must be a number; got {bound!r}")
        predicate, values = _INEQUALITIES[symbol], enumerate(map(normalize_value, self.values))
        return [i for i, value in values if not isinstance(value, str) and predicate(value, limit)]


def split_variant_label(label: str) -> tuple[str, str]:
    """Return the estimator's name and its options in parentheses, which may be empty."""
    match = _VARIANT_PATTERN.fullmatch(label)
    return (match[1], match[2]) if match else (label, "()")


def _list_aliases(label: str, has_file: bool) -> set[float | str]:
    name, options = split_variant_label(label)
    name = name if has_file else name.rpartition(".py:")[2]
    return {normalize_value(name), normalize_value(name + options)}


def _split_items(text: str) -> list[str]:
    """Split `text` at the commas outside brackets, because a vector is one value."""
    items = [""]
    for token in text.split(","):
        is_in_brackets = sum(map(items[-1].count, "[(")) > sum(map(items[-1].count, "])"))
        items.append(f"{items.pop()},{token}" if is_in_brackets else token)
    return [item.strip() for item in items[1:]]


def normalize_value(value: Any) -> float | str:
    """Return a key that is equal for all equivalent forms of `value`."""
    number = parse_number(value)
    if number is not None:
        return float(f"{number:.12g}") if isinstance(number, float) else number  # 3 * 0.1 is 0.3
    text = format_coordinate(value)
    if text.lower() in ("true", "false", "none"):
        return text.lower()
    return (
        text.replace(" ", "") if text.startswith("[") or _VARIANT_PATTERN.fullmatch(text) else text
    )
