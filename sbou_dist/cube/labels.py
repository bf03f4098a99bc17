"""Formatting and parsing of coordinates in user input and output."""

import math
from collections.abc import Iterable
from fractions import Fraction
from typing import Any

from sbou_dist.errors import InputError
from sbou_dist.messages import format_choices, format_suggestion


def format_coordinate(value: Any) -> str:
    """Format a coordinate for display, such as `1/24` or `true`."""
    if value is None or isinstance(value, bool):
        return str(value).lower()
    if not isinstance(value, float):
        return str(value)
    text = f"{value:.12g}"
    if math.isfinite(value) and float(text) != value:
        fraction = Fraction(value).limit_denominator(10_000)
        return str(fraction) if float(fraction) == value else repr(value)
    return text


def make_unknown_name_error(kind: str, name: Any, choices: Iterable[Any]) -> InputError:
    """Return the error for a `name` that is not a valid `kind`, such as "a metric"."""
    text = format_coordinate(name)
    suggestion = format_suggestion(text, map(format_coordinate, choices))
    return InputError(f"{text!r} is not {kind}: {suggestion}")


def format_coordinate_list(values: Iterable[Any]) -> str:
    return format_choices(map(format_coordinate, values))


def parse_number(value: Any) -> float | None:
    """Parse a number or a fraction such as "1/24". Return None for anything else, or for NaN."""
    if isinstance(value, int):
        return None if isinstance(value, bool) else value
    try:
        number = float(Fraction(value) if isinstance(value, str) and "/" in value else value)
    except TypeError, ValueError, ArithmeticError:
        return None
    return None if math.isnan(number) else number
