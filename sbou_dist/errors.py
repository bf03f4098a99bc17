"""Public exceptions, and checks of keyword arguments that raise them."""

from collections.abc import Collection
from numbers import Integral

from sbou_dist.messages import format_option


class InputError(ValueError):
    """Invalid input or a refused operation.

    The message names the field, the value and the remedy. No stored result is changed.
    """


class RunStopped(RuntimeError):
    """A run cannot continue.

    Completed results are in the store, and running the same experiment again resumes it.
    """


def require_choice(keyword: str, value: object, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise InputError(
            f"{format_option(keyword)} must be one of {', '.join(choices)}; got {value!r}"
        )


def require_integer(keyword: str, value: object, minimum: int) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < minimum:
        raise InputError(
            f"{format_option(keyword)} must be an integer of at least {minimum}; got {value!r}"
        )
