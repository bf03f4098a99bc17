"""Type inference for table cells, and conversion of columns to numbers."""

import datetime
import re
import unicodedata
from collections.abc import Collection, Iterable, Sequence
from typing import Any, Literal

import cftime
import numpy as np
import pandas as pd

from sbou_dist.errors import InputError
from sbou_dist.io.missing_codes import mask_codes
from sbou_dist.messages import format_option

CellKind = Literal["empty", "number", "date", "time_of_day", "text"]

_NA_WORDS = "na n/a n.a. nan -nan null none nil missing nd n.d. n/e"
NA_MARKERS = frozenset(
    ["", "-", "--", "---", "–", "—", ".", "..", "...", ":", "?", "NaN", "NaT", "<NA>", "\\N"]
    + ["#N/A", "#N/A N/A", "#NA", "#DIV/0!", "#VALUE!", "#REF!", "#NUM!", "#NULL!", "#NAME?"]
    + [to_case(word) for word in _NA_WORDS.split() for to_case in (str.lower, str.upper, str.title)]
)

_NUMBER = re.compile(r"[-+]?((\d+([.,]\d{3})*([.,]\d*)?|[.,]\d+)(e[-+]?\d+)?|inf(inity)?)", re.I)
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DATE = re.compile(
    r"(\d{4}([-/.]\d\d?[-/.]\d\d?|[-/M]\d\d?$|[- ]?Q[1-4]$|\d{4}[T ]\d\d:?\d\d)"
    r"|\d\d?[-/.]\d\d?[-/.]\d\d(\d\d)?\b|\d\d?/\d{4}$"
    rf"|([a-z]{{3,9}},? )?(\d{{1,4}}(st|nd|rd|th)?[-/. ]*{_MONTH}[-/., ]*\d|{_MONTH}[-/. ]+\d))",
    re.I,
)
_TIME_OF_DAY = re.compile(r"\d\d?:\d\d(:\d\d(\.\d+)?)?( ?[ap]m)?", re.I)
# For each thousands separator, the pattern of an integer that uses it.
_GROUPED_DIGITS = {mark: re.compile(rf"[-+]?[1-9]\d{{0,2}}(\{mark}\d{{3}})+") for mark in ".,"}


class CellError(InputError):
    """A cell is not a finite number. Callers to which `remedy` does not apply use `problem`."""

    def __init__(self, problem: str, remedy: str = "") -> None:
        super().__init__(f"{problem} {remedy}".strip())
        self.problem = problem


def _normalize_number(text: str) -> str:
    """Remove currency symbols, percent signs and spacing, and rewrite (3) and 3- as -3."""
    text = unicodedata.normalize("NFKC", text).replace("−", "-")
    text = re.sub(r"(?<=\d)[ '’](?=\d{3}\b)|[$€£¥%]", "", text).strip().removeprefix("'")
    return re.sub(r"^\((.+)\)$|^(.+)-$", r"-\1\2", text)


def infer_kind(cell: Any, na_markers: Collection[str] = NA_MARKERS) -> CellKind:
    if isinstance(cell, str):
        text = cell.strip()
        if text in na_markers:
            return "empty"
        if _NUMBER.fullmatch(text):
            return "number"
        if _DATE.match(text):
            return "date"
        if _TIME_OF_DAY.fullmatch(text):
            return "time_of_day"
        return "number" if _NUMBER.fullmatch(_normalize_number(text)) else "text"
    if pd.isna(cell) is True:
        return "empty"
    if isinstance(cell, datetime.date | np.datetime64 | pd.Period | cftime.datetime):
        return "date"
    if isinstance(cell, datetime.time | datetime.timedelta):
        return "time_of_day"
    return "number" if pd.api.types.is_number(cell) and not pd.api.types.is_bool(cell) else "text"


def infer_modal_kind(cells: Iterable[Any], na_markers: Collection[str]) -> CellKind:
    """Return the most frequent kind among the non-empty cells, or "empty" if there are none."""
    kinds: list[CellKind] = [k for cell in cells if (k := infer_kind(cell, na_markers)) != "empty"]
    return max(dict.fromkeys(kinds), key=kinds.count, default="empty")


def infer_column_kind(column: pd.Series, na_markers: Collection[str] = NA_MARKERS) -> CellKind:
    """Return the modal kind of at most 50 evenly spaced non-empty cells."""
    if column.dtype.kind in "iuf":
        return "empty" if pd.isna(column.array).all() else "number"
    nonempty = column[column.notna() & ~column.isin(na_markers)]
    return infer_modal_kind(nonempty.iloc[:: len(nonempty) // 50 + 1], na_markers)


def format_name(cell: Any) -> str:
    """Convert a header cell to text. A spreadsheet's 17.0 becomes "17"."""
    if isinstance(cell, tuple):
        return " ".join(filter(None, map(format_name, cell)))
    if isinstance(cell, float):
        return "" if np.isnan(cell) else f"{cell:.15g}"
    if isinstance(cell, bytes):
        cell = cell.decode()
    return "" if cell is None else str(cell).strip()


def format_names(names: Any) -> list[str]:
    """Convert None, one name or number, or a collection of them to a list of text."""
    if names is None:
        return []
    return list(map(format_name, names if pd.api.types.is_list_like(names) else [names]))


def normalize_name(name: str) -> str:
    """Normalize Unicode, apostrophes and whitespace, so that names that look alike are equal."""
    return " ".join(unicodedata.normalize("NFKC", name).replace("’", "'").split())


def format_cell_location(column: pd.Series, mask: Any) -> str:
    """Return the line or row number and the column name of the first cell where `mask` is true."""
    return f"{column.index.name} {column.index[np.argmax(mask)]}, column {column.name!r}"


def _list_number_strings(cells: Iterable[Any]) -> list[str]:
    return [_normalize_number(c) for c in cells if isinstance(c, str) and infer_kind(c) == "number"]


def detect_decimal_mark(cells: Iterable[Any]) -> str | None:
    """Return the decimal mark of the majority of unambiguous numbers, or None if there are none."""
    counts = {".": 0, ",": 0}
    for text in _list_number_strings(cells):
        if marks := re.findall("[.,]", text):
            if not _GROUPED_DIGITS[marks[-1]].fullmatch(text):
                counts[marks[-1]] += 1
            elif len(marks) > 1:
                counts["," if marks[-1] == "." else "."] += 1
    return max(counts, key=counts.__getitem__) if any(counts.values()) else None


def find_ambiguous_number(cells: Iterable[Any], separator: str) -> str | None:
    """Return the first number such as 1,234, whose mark may be decimal or separate thousands.

    The separator ";" suggests a decimal comma, which makes 1.234 ambiguous too.
    """
    patterns = [_GROUPED_DIGITS[mark] for mark in (".," if separator == ";" else ",")]
    numbers = _list_number_strings(cells)
    return next((text for text in numbers for pattern in patterns if pattern.fullmatch(text)), None)


def resolve_decimal_mark(cells: Sequence[Any], separator: str, notes: list[str]) -> str | None:
    """Return the detected decimal mark, or else the one that is conventional for `separator`."""
    detected = detect_decimal_mark(cells)
    if detected or not (example := find_ambiguous_number(cells, separator)):
        return detected
    if "." in example and any(text.lstrip("-").isdigit() for text in _list_number_strings(cells)):
        raise InputError(
            f"the point in {example!r} may be a decimal mark or a thousands separator. "
            f"Pass {format_option('decimal', '.')} or {format_option('decimal', ',')}"
        )
    mark = "," if separator == ";" and "," in example else "."
    role = "decimal mark" if mark in example else "thousands separator"
    option = format_option("decimal")
    notes.append(f"Read {example!r} as having a {role}. If that is wrong, pass {option}.")
    return mark


def parse_numbers(
    column: pd.Series, decimal: str | None, na_markers: Collection[str] = NA_MARKERS
) -> np.ndarray:
    """Convert a column to float64, with NaN for `na_markers`. Reject other text and infinities."""
    if column.dtype.kind in "iuf":
        values = column.to_numpy(float, na_value=np.nan, copy=True)
    else:
        codes, cells = pd.factorize(column)
        values = np.append(_parse_cells(column, list(cells), decimal, na_markers), np.nan)[codes]
    markers = set(na_markers) - NA_MARKERS
    mask_codes(values, map(float, filter(_is_float, markers)))
    if (is_infinite := np.isinf(values)).any():
        text = str(values[is_infinite][0])
        raise _make_cell_error(column, is_infinite, text, "infinite", na_markers)
    return values


def _make_cell_error(
    column: pd.Series, mask: Any, text: str, problem: str, na_markers: Collection[str]
) -> InputError:
    # The advice repeats the user's markers, so that it can replace them.
    markers = sorted(set(na_markers) - NA_MARKERS)
    option = format_option("missing", [*markers, text] if markers else text)
    remedy = f"Correct it, or pass {option} to read it as a missing value."
    return CellError(
        f"{format_cell_location(column, mask)} holds {text!r}, which is {problem}.", remedy
    )


def _is_float(text: str) -> bool:
    return "," not in text and text.count(".") < 2 and bool(_NUMBER.fullmatch(text))


def _parse_cells(
    column: pd.Series, cells: list[Any], decimal: str | None, na_markers: Collection[str]
) -> list[float]:
    """Convert `cells`, the distinct values of `column`, to floats."""
    decimal = decimal or detect_decimal_mark(cells[:2000]) or "."
    thousands = "," if decimal == "." else "."
    values = []
    for cell in cells:
        kind, value = infer_kind(cell, na_markers), cell
        if kind == "number" and isinstance(cell, str | int):  # float() overflows on a long int
            value = _normalize_number(str(cell))
            integer, mark, fraction = value.partition(decimal)
            if thousands not in value or _GROUPED_DIGITS[thousands].fullmatch(integer):
                value = integer.replace(thousands, "") + (f".{fraction}" if mark else "")
            if not _is_float(value) or (thousands in integer and integer == value):
                kind = "text"
        if kind not in ("number", "empty") and format_name(cell) not in na_markers:
            problem = f"not a number with the decimal mark {decimal!r}"
            raise _make_cell_error(
                column, column.isin([cell]), format_name(cell), problem, na_markers
            )
        values.append(float(value) if kind == "number" else np.nan)
    return values
