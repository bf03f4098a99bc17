"""The layout options of tables and plots, shared by functions and commands."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from sbou_dist.errors import InputError, require_choice
from sbou_dist.messages import format_option
from sbou_dist.options import declare_option
from sbou_dist.query.options import Names, split_names

NameMap = Mapping[str, str] | Sequence[str] | str | None
"""{"T": "Horizon", "k=2": "Two groups"}, or assignments such as "T=Horizon"."""


@dataclass(frozen=True, kw_only=True)
class Labelling:
    """The texts that a caller supplies for a table or figure."""

    caption: str | None = declare_option(None, "The caption, as plain text.", metavar="TEXT")
    label: str | None = declare_option(None, "LaTeX: the key for \\ref.", metavar="KEY")
    display_names: NameMap = declare_option(
        None,
        "Show a dimension, value, metric or statistic under another name. Repeatable.",
        cli_type=list[str] | None,
        flag="--display-name",
        metavar="NAME=TEXT",
    )

    def __post_init__(self) -> None:
        if self.label is not None and not re.fullmatch(r"[\w:./+-]+", self.label):
            requirement = "must consist of letters, digits and _ : . / + -"
            raise InputError(f"{format_option('label')} {requirement}; got {self.label!r}")


@dataclass(frozen=True, kw_only=True)
class TableLayout:
    """The dimensions on each axis of a table, where `metric` and `statistic` are also valid."""

    rows: Names = declare_option(
        None, "Row dimensions; unassigned ones are averaged.", metavar="DIMS"
    )
    columns: Names = declare_option(None, "Column dimensions.", metavar="DIMS")
    panels: Names = declare_option(None, "Dimensions with one panel per value.", metavar="DIMS")
    decimals: int | None = declare_option(None, "Decimal places. Default: from standard errors.")
    across: int = declare_option(1, "LaTeX: the number of panels side by side.")
    standalone: bool = declare_option(False, "LaTeX: write a complete document.")

    def __post_init__(self) -> None:
        if self.decimals is not None and not 0 <= self.decimals <= 17:
            option = format_option("decimals")
            raise InputError(f"{option} must be from 0 to 17; got {self.decimals}")
        if self.across < 1:
            raise InputError(f"{format_option('across')} must be at least 1; got {self.across}")

    def split_dimensions(self) -> tuple[list[str], list[str], list[str]]:
        """Return the names in `panels`, `rows` and `columns`."""
        return split_names(self.panels), split_names(self.rows), split_names(self.columns)

    def list_names(self) -> list[str]:
        return [name for names in self.split_dimensions() for name in names]


@dataclass(frozen=True, kw_only=True)
class EntryOptions:
    """The annotations of a summary table's entries."""

    best: str | None = declare_option(None, "Mark the max, min, zero or none.", metavar="RULE")
    best_over: str | None = declare_option(
        None, "Mark the best entry along this dimension. Default: estimator.", metavar="DIM"
    )
    mcse: bool = declare_option(True, "Show each entry's standard error.")

    def __post_init__(self) -> None:
        if self.best is not None:
            require_choice("best", self.best, ("max", "min", "zero", "none"))


@dataclass(frozen=True, kw_only=True)
class PlotOptions:
    kind: str = declare_option("lines", "lines, heatmap, loop, distribution, zip.", metavar="NAME")
    x: Names = declare_option(None, "The x axis; for loop, several dimensions.", metavar="DIM")
    y: Names = declare_option(None, "The y axis of a heat map.", cli_type=str | None, metavar="DIM")
    hue: Names = declare_option(None, "One curve per value. Default: estimator.", metavar="DIMS")
    rows: Names = declare_option(None, "One row of panels per value.", metavar="DIMS")
    columns: Names = declare_option(None, "One column of panels per value.", metavar="DIMS")
    contour: float | None = declare_option(
        None, "Heat map: draw the contour at this value, such as 0.9.", metavar="VALUE"
    )
    notes: bool = declare_option(True, "Draw the notes in the image, or else log them to stderr.")
    notes_out: str | Path | None = declare_option(
        None,
        "Write the caption and notes to this .txt, .md or .tex file, not into the image.",
        cli_type=Path | None,
        metavar="FILE",
    )
