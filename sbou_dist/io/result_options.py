"""The options of `import_results`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from sbou_dist.io.options import ReadOptions
from sbou_dist.options import declare_option


def _reuse_option(name: str) -> Any:
    field = ReadOptions.__dataclass_fields__[name]
    return declare_option(field.default, **field.metadata)


@dataclass(frozen=True, kw_only=True)
class ImportOptions:
    estimator: str | None = declare_option(None, "The column that names methods.", metavar="COLUMN")
    dimensions: str | Sequence[str] | None = declare_option(
        None, "The columns that identify a scenario, comma-separated.", metavar="COLUMNS"
    )
    metrics: str | Sequence[str] | None = declare_option(
        None, "The columns of results. Default: every other numeric column.", metavar="COLUMNS"
    )
    sheet: str | int | None = _reuse_option("sheet")
    missing: str | Sequence[str] | None = _reuse_option("missing")
    header_row: int | None = _reuse_option("header_row")
    separator: str | None = _reuse_option("separator")
    decimal: str | None = _reuse_option("decimal")
    encoding: str = _reuse_option("encoding")
