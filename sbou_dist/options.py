"""Declaration of an option once, as a dataclass field that the command line also offers."""

from dataclasses import field
from typing import Any


def declare_option[T](
    default: T, help: str, *, cli_type: Any = None, flag: str = "", metavar: str | None = None
) -> T:
    """Return a dataclass field for which `cli.option_groups` creates a flag.

    `cli_type` replaces an annotation that Typer cannot parse, such as a union. `flag` replaces the
    flag that follows from the field's name. The declaring module must not import NumPy eagerly,
    because `sbou --help` imports it.
    """
    metadata = {"help": help, "cli_type": cli_type, "flag": flag, "metavar": metavar}
    return field(default=default, metadata=metadata)
