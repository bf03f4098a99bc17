from collections.abc import Sequence
from dataclasses import dataclass

import pytest
import typer
from typer.testing import CliRunner

from sbou_dist.cli.option_groups import expand_option_groups
from sbou_dist.cli.syntax import CommandLineSyntax
from sbou_dist.messages import format_option, use_call_syntax
from sbou_dist.options import declare_option


@dataclass(frozen=True)
class ExampleOptions:
    max_k: int | None = declare_option(None, "Largest k.")
    scale: bool = declare_option(True, "Scale the series.")
    serial: bool = declare_option(False, "Run in this process.")
    names: str | Sequence[str] | None = declare_option(None, "Names.")
    python_only: int = 7


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("", ExampleOptions()),
        (
            "--max-k 3 --no-scale --serial --names a --names b",
            ExampleOptions(3, False, True, ["a", "b"]),
        ),
    ],
)
def test_flags_build_the_dataclass(arguments, expected):
    app, calls = typer.Typer(), []

    @app.command()
    @expand_option_groups
    def record_call(file: str, options: ExampleOptions):
        calls.append((file, options))

    assert CliRunner().invoke(app, f"x.csv {arguments}").exit_code == 0
    assert CliRunner().invoke(app, "x.csv --python-only 1").exit_code == 2
    assert calls == [("x.csv", expected)]


@pytest.mark.parametrize(
    ("arguments", "in_python", "in_shell"),
    [
        (["time_zone"], "`time_zone`", "--time-zone"),
        (["day_first", True], "day_first=True", "--day-first"),
        (["day_first", False], "day_first=False", "--month-first"),
        (["missing", "n a"], "missing='n a'", "--missing 'n a'"),
        (["axes", ["a", "b"]], "axes=['a', 'b']", "--axis a --axis b"),
        (["baseline", {"d": 50}], "baseline={'d': 50}", "--baseline d=50"),
    ],
)
def test_option_is_spelt_for_its_caller(arguments, in_python, in_shell):
    with use_call_syntax(CommandLineSyntax()):
        assert format_option(*arguments) == in_shell
    assert format_option(*arguments) == in_python
