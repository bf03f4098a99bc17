"""The series that remain in a fit, and the reasons for dropping the others."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from sbou_dist.errors import InputError
from sbou_dist.messages import format_name_list

MIN_SERIES = 4
_MAX_INDIVIDUAL_NOTES = 5


class TooFewSeriesError(InputError):
    """Fewer than MIN_SERIES series remain."""


@dataclass
class SeriesSelection:
    """`values` (n, d) and `names` hold the remaining series. `scope` names what drops them."""

    values: np.ndarray
    names: pd.Index
    notes: list[str] = field(default_factory=list)
    scope: str = ""
    dropped_series: dict[str, str] = field(default_factory=dict)
    duplicate_series: dict[str, str] = field(default_factory=dict)

    def drop_series(self, mask: Sequence[bool] | np.ndarray, reason: str) -> None:
        if len(names := self.names[np.asarray(mask, bool)]):
            self._add_note(names, reason)
            self._remove_columns(dict.fromkeys(names, reason))

    def drop_collinear(self, regressors: dict[int, np.ndarray]) -> None:
        """Drop the keys of `regressors`, whose values index the series that they depend on."""
        reasons = {}
        for index, indices in regressors.items():
            name, suffix = self.names[index], ""
            reasons[name] = f"collinear with {format_name_list(self.names[indices], 4)}"
            if len(indices) == 1:
                self.duplicate_series[name] = self.names[indices[0]]
                suffix = ", whose group it takes"
            if len(regressors) <= _MAX_INDIVIDUAL_NOTES:
                self._add_note([name], reasons[name] + suffix)
        if len(regressors) > _MAX_INDIVIDUAL_NOTES:
            self._add_note(list(reasons), "each is collinear with series that were kept")
        self._remove_columns(reasons)

    def _add_note(self, names: Sequence[str], reason: str) -> None:
        scope = f" of {self.scope}" if self.scope else ""
        self.notes.append(f"Left {format_name_list(names)} out{scope}: {reason}.")

    def _remove_columns(self, reasons: dict[str, str]) -> None:
        self.dropped_series |= reasons
        is_retained = ~self.names.isin(reasons)
        self.values, self.names = self.values.T[is_retained].T, self.names[is_retained]
        if len(self.names) < MIN_SERIES:
            raise TooFewSeriesError(
                f"a fit needs at least {MIN_SERIES} series, and {len(self.names)} remain. "
                + " ".join(self.notes[-4:])
            )
