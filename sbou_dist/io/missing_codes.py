"""Detection of numeric codes, such as -999, that stand for missing values."""

from collections.abc import Iterable

import numpy as np

_CODES = [-float(f"{'9' * i}.{'9' * j}") for i in range(2, 10) for j in range(5)]  # -99, -99.9, ...
# Each code, and its value after storage as float32.
_CODE_BY_VALUE = {float(cast(code)): code for cast in (np.float32, float) for code in _CODES}
_MIN_REPEATS = 3


def find_missing_codes(series: Iterable[np.ndarray]) -> list[float]:
    """Return the codes that at least one of `series` shows to be no measurement."""
    return sorted({code for values in series for code in _find_series_codes(values)})


def mask_codes(values: np.ndarray, codes: Iterable[float]) -> None:
    """Set `codes` to NaN in place, also where they were rounded to float32."""
    for code in codes:
        with np.errstate(over="ignore"):
            values[(values == code) | (values == float(np.float32(code)))] = np.nan


def _find_series_codes(values: np.ndarray) -> list[float]:
    """Return the codes below all other values that are outliers, or the most frequent value."""
    candidates = []
    while (minimum := np.nanmin(values, initial=np.inf)) in _CODE_BY_VALUE:
        candidates.append((minimum, np.count_nonzero(values == minimum)))
        values = values[values > minimum]
    if not candidates:
        return []
    max_count = int(np.unique_counts(values).counts.max(initial=0))
    with np.errstate(over="ignore", invalid="ignore"):
        outlier_bound = minimum - 3 * values.std() if len(values) > 10 else -np.inf
    return [
        _CODE_BY_VALUE[value]
        for value, count in candidates
        if value < outlier_bound or count >= max(_MIN_REPEATS, 2 * max_count)
    ]
