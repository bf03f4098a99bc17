"""Formatting of names, counts, options and commands in messages.

Library code names an option by its Python keyword through `format_option`. The command line
installs its own `CallSyntax`, so that the same message shows flags there.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from typing import Any

_MAX_CHOICES = 40


class CallSyntax:
    """Spelling of options and commands for a Python caller."""

    def format_option(self, keyword: str, value: Any) -> str:
        return f"`{keyword}`" if value is ... else f"{keyword}={value!r}"

    def format_command(self, name: str) -> str:
        return f"`sbou_dist.{name}`"


# A module global, not a context variable, because event-loop threads also build messages.
_syntax = CallSyntax()


@contextmanager
def use_call_syntax(syntax: CallSyntax) -> Iterator[None]:
    global _syntax
    previous, _syntax = _syntax, syntax
    try:
        yield
    finally:
        _syntax = previous


def format_option(keyword: str, value: Any = ...) -> str:
    """Spell an option, with `value` if given: `day_first=True` in Python, else `--day-first`."""
    return _syntax.format_option(keyword, value)


def format_command(name: str) -> str:
    """Spell a public function that is also a command: `sbou_dist.status`, or `sbou status`."""
    return _syntax.format_command(name)


def format_name_list(names: Iterable[Any], max_shown: int = 8, quote: bool = True) -> str:
    """Join the first `max_shown` names and append the count of the others."""
    texts = [repr(str(name)) if quote else str(name) for name in names]
    omitted = f" and {len(texts) - max_shown} more" if len(texts) > max_shown else ""
    return ", ".join(texts[:max_shown]) + omitted


def format_choices(names: Iterable[Any]) -> str:
    return format_name_list(names, _MAX_CHOICES, quote=False)


def format_count(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def format_suggestion(name: object, choices: Iterable[str]) -> str:
    """List `choices` for a `name` that is not among them, after the closest match if any.

    A number gets no closest match, because similar digits do not mean a similar value.
    """
    names = list(choices)
    listing = f"choose from {format_choices(names)}" if names else "there are none to choose from"
    by_folded_name = {choice.casefold(): choice for choice in names}
    matches = get_close_matches(str(name).casefold(), by_folded_name, n=1)
    if not matches or not any(map(str.isalpha, str(name))):
        return listing
    return f"did you mean {by_folded_name[matches[0]]}? If not, {listing}"
