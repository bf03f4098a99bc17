"""Assembles the commands and maps `InputError` to exit code 2."""

import io
import sys
import warnings
from typing import Annotated

import typer

from sbou_dist.cli import clustering, curves, experiments, queries, simulation
from sbou_dist.cli.syntax import CommandLineSyntax
from sbou_dist.errors import InputError
from sbou_dist.messages import use_call_syntax
from sbou_dist.version import __version__

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for module in (experiments, queries, simulation, clustering, curves):
    app.add_typer(module.commands)


def _print_version(requested: bool) -> None:
    if requested:
        print(__version__)
        raise typer.Exit


@app.callback()
def _configure_command(
    context: typer.Context,
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Monte Carlo studies of stochastic block Ornstein-Uhlenbeck processes."""
    context.with_resource(use_call_syntax(CommandLineSyntax()))


def _format_warning(message: Warning | str, *_: object) -> str:
    return f"warning: {message}\n"


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # The locale may not encode a user's text.
        sys.stdout.reconfigure(errors="backslashreplace")
    warnings.formatwarning = _format_warning  # type: ignore[assignment]
    try:
        app(prog_name="sbou")
    except InputError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
