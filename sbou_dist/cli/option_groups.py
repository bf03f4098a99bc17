"""Adapter between Typer, which reads flags from a signature, and option dataclasses."""

import functools
import inspect
from collections.abc import Callable, Sequence
from dataclasses import Field, fields, is_dataclass
from typing import Annotated, Any

import typer

_CLI_TYPES: dict[Any, Any] = {
    Sequence[str] | None: list[str] | None,
    str | Sequence[str] | None: list[str] | None,
}


def _build_parameter(field: Field[Any]) -> inspect.Parameter:
    settings = field.metadata
    flag = settings["flag"] or f"--{field.name.replace('_', '-')}"
    if field.default is True and not settings["flag"]:
        flag = f"{flag}/--no-{flag[2:]}"
    option = typer.Option(flag, help=settings["help"], metavar=settings["metavar"])
    value_type = settings["cli_type"] or _CLI_TYPES.get(field.type, field.type)
    annotation = Annotated[value_type, option]  # type: ignore[valid-type]
    kind = inspect.Parameter.KEYWORD_ONLY
    return inspect.Parameter(field.name, kind, default=field.default, annotation=annotation)


def expand_option_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Replace each dataclass parameter of `command` by the flags of its declared options."""
    groups: dict[str, tuple[Any, list[str]]] = {}
    parameters: list[inspect.Parameter] = []
    for name, parameter in inspect.signature(command).parameters.items():
        if is_dataclass(parameter.annotation):
            declared = [field for field in fields(parameter.annotation) if field.metadata]
            groups[name] = parameter.annotation, [field.name for field in declared]
            parameters += map(_build_parameter, declared)
        else:
            parameters.append(parameter.replace(kind=inspect.Parameter.KEYWORD_ONLY))

    @functools.wraps(command)
    def call_with_groups(**arguments: Any) -> None:
        for name, (group_type, keywords) in groups.items():
            arguments[name] = group_type(**{key: arguments.pop(key) for key in keywords})
        command(**arguments)

    call_with_groups.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    call_with_groups.__annotations__ = {p.name: p.annotation for p in parameters}
    return call_with_groups
