"""Translation of keywords and functions in messages into flags and commands."""

import shlex
from typing import Any

from sbou_dist.messages import CallSyntax

_FLAGS = {"axes": "--axis", "code_from": "--experiment", "display_names": "--display-name"}
_NEGATIVE_FLAGS = {"day_first": "--month-first"}


def _join_entries(entry: Any) -> str:
    return ",".join(map(str, entry)) if isinstance(entry, list) else str(entry)


class CommandLineSyntax(CallSyntax):
    def format_option(self, keyword: str, value: Any) -> str:
        flag = _FLAGS.get(keyword, f"--{keyword.replace('_', '-')}")
        if value is ... or value is True:
            return flag
        if value is False:
            return _NEGATIVE_FLAGS.get(keyword, f"--no-{flag[2:]}")
        if isinstance(value, dict):
            value = [f"{name}={_join_entries(entry)}" for name, entry in value.items()]
        values = value if isinstance(value, list) else [value]
        return " ".join(f"{flag} {shlex.quote(str(entry))}" for entry in values)

    def format_command(self, name: str) -> str:
        return f"`sbou {name}`"
