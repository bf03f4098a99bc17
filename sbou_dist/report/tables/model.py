"""The format-independent model of a table, whose entries are already formatted as text."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby

Key = tuple[str, ...]
"""The labels of a row or column, one for each of its dimensions."""

# The headings of these dimensions show only the value, without the dimension's name.
UNPREFIXED_DIMENSIONS = ("estimator", "metric", "statistic")


@dataclass(frozen=True)
class Entry:
    value: str = ""
    error: str = ""
    annotation: str = ""
    is_marked: bool = False


@dataclass(frozen=True)
class Panel:
    title: str
    rows: list[Key]
    entries: list[list[Entry]]

    @property
    def row_labels(self) -> list[Key]:
        """The row keys, with blanks for the outer labels that repeat those of the previous row."""
        counts = [0, *map(_count_common_prefix, self.rows, self.rows[1:], strict=False)]
        return [("",) * count + row[count:] for count, row in zip(counts, self.rows, strict=False)]


@dataclass(frozen=True)
class Table:
    title: str
    row_names: list[str]
    column_names: list[str]
    columns: list[Key]
    panels: list[Panel]
    caption: list[str]
    footer: Sequence[str] = ()
    """Results that apply to the entire table, each in a separate paragraph of text output."""
    label: str | None = None
    """The key by which a LaTeX document refers to the table."""

    def slice_columns(self, start: int, stop: int) -> Table:
        panels = [replace(p, entries=[row[start:stop] for row in p.entries]) for p in self.panels]
        return replace(self, columns=self.columns[start:stop], panels=panels)

    def list_spans(self, depth: int) -> list[tuple[str, int]]:
        """List the headings of column dimension `depth`, each with its number of columns."""
        groups = groupby(self.columns, key=lambda key: key[: depth + 1])
        return [(prefix[-1], len(list(columns))) for prefix, columns in groups]

    def split_columns(self, can_fit: Callable[[Table], bool]) -> Iterator[Table]:
        """Yield column ranges that satisfy `can_fit`, split between groups where possible."""
        start, keys = 0, self.columns
        while start < len(keys):
            stop = start + 1
            while stop < len(keys) and can_fit(self.slice_columns(start, stop + 1)):
                stop += 1
            if stop < len(keys):
                candidates = range(stop, start, -1)
                stop = min(candidates, key=lambda i: _count_common_prefix(keys[i - 1], keys[i]))
            yield self.slice_columns(start, stop)
            start = stop


def _count_common_prefix(first: Key, second: Key) -> int:
    """Return the index of the first label that differs, or 0 for equal keys."""
    return next((i for i, (a, b) in enumerate(zip(first, second, strict=True)) if a != b), 0)
