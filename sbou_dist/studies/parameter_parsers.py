"""Parsers for the parameters of the built-in studies."""

import math
from collections.abc import Callable
from fractions import Fraction
from numbers import Real
from typing import Any

import numpy as np

# Lazy, because workers import this module and do not need the experiment's validation.
lazy from sbou_dist.engine.validation import NumericValueError

Parser = Callable[[Any], Any]


def _to_float(raw_value: Any) -> float:
    """Convert a real number or a string such as "1/24". Return NaN for any other value."""
    if isinstance(raw_value, bool) or not isinstance(raw_value, Real | str):
        return math.nan
    try:
        return float(Fraction(raw_value) if isinstance(raw_value, str) else raw_value)
    except ValueError, ArithmeticError:
        return math.nan


def make_number_parser(
    minimum: float = -math.inf, maximum: float = math.inf, *, open_min: bool = False
) -> Parser:
    """Return a parser of finite numbers in [minimum, maximum]. `open_min` excludes `minimum`."""
    limits = [f"{'above' if open_min else 'at least'} {minimum:g}"] if minimum > -math.inf else []
    limits += [f"at most {maximum:g}"] if maximum < math.inf else []

    def parse_number(raw_value: Any) -> float:
        value = _to_float(raw_value)
        is_in_range = math.isfinite(value) and minimum <= value <= maximum
        if not is_in_range or (open_min and value == minimum):
            raise NumericValueError(f"must be a number {' and '.join(limits)}".rstrip())
        return value

    return parse_number


def make_integer_parser(minimum: int, maximum: int) -> Parser:
    def parse_integer(raw_value: Any) -> int:
        value = _to_float(raw_value)
        if not (value.is_integer() and minimum <= value <= maximum):
            raise NumericValueError(f"must be an integer from {minimum} to {maximum:,}")
        return int(value)

    return parse_integer


def make_choice_parser(*choices: str) -> Parser:
    def parse_choice(raw_value: Any) -> str:
        if not isinstance(raw_value, str) or raw_value not in choices:
            raise ValueError(f"must be one of {', '.join(choices)}")
        return raw_value

    return parse_choice


def parse_boolean(raw_value: Any) -> bool:
    if not isinstance(raw_value, bool | np.bool_):
        raise ValueError("must be true or false")
    return bool(raw_value)


def _is_list(raw_value: Any) -> bool:
    return isinstance(raw_value, list | tuple) or np.ndim(raw_value) > 0


def make_vector_parser(parse_entry: Parser) -> Parser:
    def parse_vector(raw_value: Any) -> tuple[Any, ...]:
        if not _is_list(raw_value) or len(raw_value) == 0:
            raise NumericValueError("must be a list of numbers")
        try:
            return tuple(map(parse_entry, raw_value))
        except ValueError as error:
            raise NumericValueError(f"has an entry that {error}") from None

    return parse_vector


def make_matrix_parser(parse_entry: Parser) -> Parser:
    def parse_matrix(raw_value: Any) -> tuple[Any, ...]:
        if not _is_list(raw_value) or len(raw_value) == 0:
            raise NumericValueError("must be a square matrix, or the name of one in [matrices]")
        if not all(_is_list(row) and len(row) == len(raw_value) for row in raw_value):
            raise NumericValueError(f"must be a square matrix, with rows of size {len(raw_value)}")
        return tuple(map(make_vector_parser(parse_entry), raw_value))

    return parse_matrix


def allow_array(parse_entry: Parser, make_array_parser: Callable[[Parser], Parser]) -> Parser:
    """Return a parser of either one entry or a vector or matrix of entries."""
    parse_array = make_array_parser(parse_entry)
    return lambda value: parse_array(value) if _is_list(value) else parse_entry(value)


def allow_none(parse_value: Parser) -> Parser:
    return lambda value: None if value is None else parse_value(value)
