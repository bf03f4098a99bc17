"""TOML parsing and validation messages that experiment files and cluster files share."""

import os
import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from sbou_dist.errors import InputError
from sbou_dist.messages import format_suggestion


def read_toml(path: str | os.PathLike[str], file_type: str) -> dict[str, Any]:
    """Parse a TOML file or raise InputError. `file_type` is "experiment" or "cluster"."""
    try:
        return tomllib.loads(Path(path).read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"cannot read the {file_type} file {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text; save it with that encoding") from None
    except tomllib.TOMLDecodeError as error:
        raise InputError(
            f'{path} is not valid TOML: {error}. Text and fractions need quotes, as in "1/24", '
            "and true and false are in lower case"
        ) from None


def select_field_error(error: ValidationError) -> dict[str, Any]:
    """Return the entry to report, preferring a misspelt key to the missing key that it causes."""
    return dict(min(error.errors(), key=lambda details: details["type"] != "extra_forbidden"))


def format_field_error(details: Mapping[str, Any], valid_keys: Iterable[str]) -> str:
    """Describe an entry of `ValidationError.errors()` in the terms of the TOML file."""
    field, value = ".".join(map(str, details["loc"])), details["input"]
    match details["type"]:
        case "extra_forbidden":
            return f"unknown key {field}: {format_suggestion(details['loc'][-1], valid_keys)}"
        case "missing":
            return f"{field} is missing: add it"
        case "too_short":
            return f"{field} is empty: give it at least one value"
    value_text = str(value).lower() if isinstance(value, bool) else f"{value!r:.60}"
    requirement = details["msg"].removeprefix("Input ").removeprefix("Value error, ")
    return f"{field} = {value_text} {requirement}"
