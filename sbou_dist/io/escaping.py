"""Escaping of user-supplied names for spreadsheets, LaTeX, Markdown and terminals."""

import csv
import math
import re
import unicodedata
from collections.abc import Iterable
from io import StringIO
from pathlib import Path
from typing import Any

lazy import pandas as pd

from sbou_dist.io.atomic_write import write_text

_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")
_MARKDOWN_SYNTAX = re.compile(r"[\\`*\[\]<>|&$~#]|(?<![^\W_])_|_(?![^\W_])")

_GREEK_LETTERS = {
    unicodedata.lookup(f"GREEK {case} LETTER {name.upper().replace('LAMBDA', 'LAMDA')}"): name
    for case, names in {
        "SMALL": "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho "
        "sigma tau upsilon phi chi psi omega",
        "CAPITAL": "Gamma Delta Theta Lambda Xi Pi Sigma Upsilon Phi Psi Omega",
    }.items()
    for name in names.split()
}
GREEK_NAMES = frozenset(_GREEK_LETTERS.values())
_LATEX_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {letter: f"$\\{name}$" for letter, name in _GREEK_LETTERS.items()}
    # At the start of a row, LaTeX parses [ and * as arguments of the preceding line break.
    | {"[": "{[}", "*": "{*}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", '"': r'\texttt{"}'}
    | {"`": r"\textasciigrave{}", "−": "$-$", "≤": r"$\le$", "≥": r"$\ge$", "∞": r"$\infty$"}
)


def strip_control_characters(text: str) -> str:
    """Replace line breaks and terminal control codes with spaces."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", text)


def escape_latex(text: str) -> str:
    return re.sub(r"-(?=-)", "-{}", strip_control_characters(text).translate(_LATEX_ESCAPES))


def escape_markdown(text: str) -> str:
    return _MARKDOWN_SYNTAX.sub(r"\\\g<0>", strip_control_characters(text))


def escape_spreadsheet_cell(value: Any) -> Any:
    """Prefix an apostrophe to text that a spreadsheet would evaluate as a formula."""
    if isinstance(value, str) and _FORMULA.match(value) and not _NUMBER.fullmatch(value):
        return f"'{value}"
    return value


def unescape_spreadsheet_cell(text: str) -> str:
    """Invert `escape_spreadsheet_cell`."""
    return text[1:] if escape_spreadsheet_cell(text[1:]) == text else text


def format_csv(rows: Iterable[Iterable[Any]]) -> str:
    """Format rows as CSV, with numbers at full precision and NaN as an empty field."""
    text = StringIO()
    csv.writer(text, lineterminator="\n").writerows(
        ["" if isinstance(v, float) and math.isnan(v) else escape_spreadsheet_cell(v) for v in row]
        for row in rows
    )
    return text.getvalue()


def write_csv(frame: pd.DataFrame, path: str | Path, *, index: bool = False) -> None:
    """Write `frame` as UTF-8 CSV, escaping text that a spreadsheet would evaluate."""
    index_names = [escape_spreadsheet_cell(name) for name in frame.index.names]
    escaped = frame.rename(columns=escape_spreadsheet_cell).rename_axis(index=index_names)
    if index:
        escaped = escaped.rename(index=escape_spreadsheet_cell)
    for position, dtype in enumerate(escaped.dtypes):
        if dtype.kind == "O":
            escaped.isetitem(position, escaped.iloc[:, position].map(escape_spreadsheet_cell))
    write_text(escaped.to_csv(index=index, lineterminator="\n"), path)
