"""The `sbou simulate` command."""

import sys
import tomllib
from pathlib import Path
from typing import Annotated, Any

import typer

from sbou_dist.errors import InputError
lazy from sbou_dist.api import simulation

commands = typer.Typer()


def _parse_assignment(text: str) -> tuple[str, Any]:
    """Parse NAME=VALUE. VALUE is read as TOML, or else as an unquoted string."""
    name, separator, value = (token.strip() for token in text.partition("="))
    if not (name and separator and value):
        raise InputError(f"--set {text} must have the form NAME=VALUE, such as d=50")
    if name in {"seed", "replication", "out"}:
        raise InputError(f"{name} is not a parameter of the model: use --{name}")
    try:
        return name, tomllib.loads(f"value = {value}")["value"]
    except tomllib.TOMLDecodeError:
        return name, value


@commands.command()
def simulate(
    out: Annotated[Path, typer.Option(help="A .csv, .parquet or .nc file for the path.")],
    assignments: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="NAME=VALUE", help="A model parameter. Repeatable."),
    ] = None,
    seed: int = 0,
    replication: Annotated[int, typer.Option(help="The replication index.")] = 0,
) -> None:
    """Write one SBOU path, and its true groups in <name>.labels.csv."""
    parameters = dict(map(_parse_assignment, assignments or ()))
    sizes = simulation.simulate(seed=seed, replication=replication, out=out, **parameters).sizes
    print(f"Wrote {sizes['time']:,} times of {sizes['series']} series to {out}.", file=sys.stderr)
