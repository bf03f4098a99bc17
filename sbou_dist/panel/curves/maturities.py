"""The maturities of a panel of curves, in years, from its headers."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np

from sbou_dist.errors import InputError, require_choice
from sbou_dist.messages import format_name_list, format_option
from sbou_dist.panel.curves.axes import to_finite_array

_UNITS = {"years": 1.0, "hundredths": 0.01, "months": 1 / 12, "weeks": 7 / 365, "days": 1 / 365}
_UNIT_BY_WORD = {
    word: unit
    for unit, words in {
        "days": "d day days",
        "weeks": "w wk wks week weeks",
        "months": "m mo mos mth mths month months monat monate mois meses ヶ月",
        "years": "y yr yrs year years j jahr jahre an ans año años 年",
    }.items()
    for word in words.split()
}
_MAX_YEARS = 100

_NUMBER = r"(?<!\d)(?:\d+(?:[.,]\d+)?(?:e[+-]?\d+)?|(?<![^ ])\.\d+)"
_WORD = "|".join(sorted(_UNIT_BY_WORD, key=len, reverse=True))
_TERM = re.compile(rf"({_NUMBER})[\s_-]*({_WORD})(?![^\W\d_])", re.I)
_TERMS = re.compile(rf"{_TERM.pattern}(?:\.?[\s_]*{_TERM.pattern})*", re.I)
_ONLY_NUMBER = re.compile(rf"(\D*?)({_NUMBER})(\D*)", re.I)
# Central banks' series codes that state no unit, or a wrong one.
_SERIES_CODES = {
    re.compile(pattern, re.I): unit
    for pattern, unit in {
        r"(ZC)(\d{3,4})(YR)": "hundredths",  # Bank of Canada
        r"(FZC[A-Z])(\d+)(D)": "hundredths",  # Reserve Bank of Australia; D stands for daily
        r"(FCMYGBAG)(\d+)(D?)": "years",
        r"((?:SVEN|TIPS|BKEVEN|ACM|THREEF)(?:1F|[A-Z]*))(\d\d?)()": "years",  # Federal Reserve
        r"(D?GS|D?FII|DSWP)(\d\d?)()": "years",  # FRED
        r"(.*RIF[A-Z]+Y)(\d\d)(_.*)": "years",  # Federal Reserve, H.15
        r"(.*RIF[A-Z]+M)(\d\d)(_.*)": "months",
        r"(BBSIS\..*\.R)(\d\d|0\.5)(XX\..*)": "years",  # Bundesbank
    }.items()
}


class MaturityOptions(Protocol):
    """The attributes of `CurveOptions` and `QVPCA` that determine the maturities."""

    @property
    def kind(self) -> str: ...
    @property
    def maturities(self) -> Any: ...
    @property
    def maturity_unit(self) -> str | None: ...
    @property
    def n_factors(self) -> int | None: ...


@dataclass(frozen=True)
class _Header:
    pattern: str
    """The header with * for its maturity, which the columns of one curve share."""
    terms: list[tuple[float, str | None]]
    """Numbers with their units, such as 1 year and 6 months."""

    @property
    def has_unit(self) -> bool:
        return self.terms[0][1] is not None

    def convert_to_years(self, default_unit: str = "years") -> float:
        years = sum(number * _UNITS[unit or default_unit] for number, unit in self.terms)
        return -years if self.pattern == "-*" else years


def resolve_maturities(
    headers: Sequence[Any], index_name: Any, options: MaturityOptions
) -> tuple[np.ndarray | None, str]:
    """Return the maturities of the columns, or None for a path, and a sentence on their source.

    Columns whose headers are not maturities are a path, unless `kind` is "curves" or
    `n_factors` differs from their number: their maturities are then 1, 2, 3, ...
    """
    require_choice("kind", options.kind, ("auto", "curves", "path"))
    if options.maturity_unit is not None:
        require_choice("maturity_unit", options.maturity_unit, _UNITS)
        if options.kind == "path" or options.maturities is not None:
            raise InputError(
                f"{format_option('maturity_unit')} applies to the headers: omit it with "
                f"{format_option('maturities')} and with {format_option('kind', 'path')}"
            )
    if options.kind == "path":
        if options.maturities is not None:
            option, remedy = format_option("maturities"), format_option("kind", "curves")
            raise InputError(f"a path has no maturities: omit {option}, or use {remedy}")
        return None, "The columns are treated as the coordinates of a path."
    if options.maturities is not None:
        return _validate_maturities(options.maturities, headers), "The maturities were given."
    years, source = _read_headers(headers, str(index_name), options.maturity_unit)
    if years is not None:
        return years, source
    if options.kind == "curves" or options.n_factors not in (None, len(headers)):
        return np.arange(1.0, len(headers) + 1), f"{source} The columns stand at 1, 2, 3, ..."
    return None, f"{source} The columns are treated as the coordinates of a path."


def _read_headers(
    names: Sequence[Any], index_name: str, unit: str | None
) -> tuple[np.ndarray | None, str]:
    """Return the maturities, or None if the headers are not those of one curve, and a sentence."""
    parsed = _parse_headers([str(name).strip() for name in names], unit)
    headers = [header for header in parsed if header]
    curves = Counter(header.pattern for header in headers)
    if unit is None and (2 * len(headers) <= len(names) or len(curves) == len(headers) > 1):
        return None, f"The headers are not maturities; {format_option('maturities')} sets them."
    has_units = any(header.has_unit for header in headers)
    default_unit = "years" if has_units or unit else _infer_unit(headers, index_name)
    years = [header.convert_to_years(default_unit) for header in headers]
    if len(set(years)) < len(years) and sum(count > 1 for count in curves.values()) > 1:
        patterns = [pattern for pattern, _ in curves.most_common()]
        return None, (
            f"The headers name several curves, {format_name_list(patterns, 4)}. To analyse one, "
            f"select its columns, as with {format_option('columns', patterns[0])}."
        )
    if others := [name for name, header in zip(names, parsed, strict=True) if not header]:
        raise InputError(
            f"found no maturity in {format_name_list(others)}: rename or exclude these columns, "
            f"set {format_option('maturities')}, or use {format_option('kind', 'path')}"
        )
    if has_units and unit is None and max(years) > _MAX_YEARS:
        raise InputError(
            f"the header {names[int(np.argmax(years))]!r} reads as {max(years):g} years: set "
            f"{format_option('maturity_unit')} to one of {', '.join(_UNITS)}, or give "
            f"{format_option('maturities')}"
        )
    source = f"The maturities were read from the headers: {min(years):g} to {max(years):g} years."
    if not has_units and unit is None:
        source += f" The numbers were taken for {default_unit}"
        source += f"; {format_option('maturity_unit')} sets another unit."
    return _validate_maturities(years, names), source


def _infer_unit(headers: list[_Header], index_name: str) -> str:
    """Return the unit of plain numbers: that of a label such as "months:", or of their grid."""
    if index_name.endswith(":") and (unit := _UNIT_BY_WORD.get(index_name[:-1].lower())):
        return unit
    numbers = [header.terms[0][0] for header in headers]
    is_quarterly = all(number % 3 == 0 for number in numbers if number > 12)
    return "months" if is_quarterly and 12 in numbers and max(numbers) >= 48 else "years"


def _parse_headers(texts: list[str], unit: str | None) -> list[_Header | None]:
    """Parse each header. A given `unit` replaces that of each header with a single number."""
    candidates = list(map(_find_candidates, texts))
    # A term in every header, as in "swap 10Y against 6M", is not the maturity.
    shared = set.intersection(*({h.convert_to_years() for h in found} for found in candidates))
    headers: list[_Header | None] = []
    for found in candidates:
        varying = [header for header in found if header.convert_to_years() not in shared] or found
        is_unique = len({header.convert_to_years() for header in varying}) == 1
        headers.append(varying[0] if is_unique else None)
    if unit is not None:
        return [
            replace(h, terms=[(h.terms[0][0], unit)]) if h and len(h.terms) == 1 else h
            for h in headers
        ]
    # A number in a name, as in x1 and x2, is a maturity only if the name also occurs with a unit.
    patterns = {"*", "-*"} | {header.pattern for header in headers if header and header.has_unit}
    for month_pattern in {h.pattern for h in headers if h and re.search(r"[mM]\*", h.pattern)}:
        headers = _apply_leading_units(headers, month_pattern)
    return [h if h and (h.has_unit or h.pattern in patterns) else None for h in headers]


def _apply_leading_units(headers: list[_Header | None], month_pattern: str) -> list[_Header | None]:
    """Read M3 and Y10 as 3 months and 10 years. Either letter alone may be part of a name."""
    year_pattern = month_pattern.replace("m*", "y*").replace("M*", "Y*")
    if not any(header and header.pattern == year_pattern for header in headers):
        return headers
    units = {month_pattern: "months", year_pattern: "years"}
    return [
        replace(h, terms=[(h.terms[0][0], units[h.pattern])])
        if h and not h.has_unit and h.pattern in units
        else h
        for h in headers
    ]


def _find_candidates(text: str) -> list[_Header]:
    """Return each maturity that `text` may state."""
    if re.fullmatch("o/?n|overnight", text, re.I):
        return [_Header("*", [(1, "days")])]
    text = re.sub(r"^(BBSIS\..*\.R)005X\.", r"\g<1>0.5XX.", text)  # its code for 6 months
    for code, unit in _SERIES_CODES.items():
        if match := code.fullmatch(text):
            return [_Header(f"{match[1]}*{match[3]}", [(float(match[2]), unit)])]
    if matches := list(_TERMS.finditer(text)):
        pattern = _TERMS.sub("*", text).removesuffix(".")
        return [_Header(pattern, _parse_terms(match[0])) for match in matches]
    if match := _ONLY_NUMBER.fullmatch(text):
        return [_Header(f"{match[1]}*{match[3]}", [(float(match[2].replace(",", ".")), None)])]
    return []


def _parse_terms(text: str) -> list[tuple[float, str | None]]:
    terms = _TERM.findall(text)
    return [(float(n.replace(",", ".")), _UNIT_BY_WORD.get(word.lower())) for n, word in terms]


def _validate_maturities(maturities: Any, headers: Sequence[Any]) -> np.ndarray:
    values = to_finite_array(format_option("maturities"), maturities, len(headers), "column")
    order = np.argsort(values, kind="stable")
    if len(ties := np.flatnonzero(np.diff(values[order]) == 0)):
        first, second = (headers[column] for column in order[ties[0] : ties[0] + 2])
        raise InputError(f"the columns {first!r} and {second!r} have the same maturity")
    return values
