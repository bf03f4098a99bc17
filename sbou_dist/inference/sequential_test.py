"""Besag and Clifford's sequential Monte Carlo p-value."""

from collections.abc import Callable

import numpy as np

_MAX_DRAWS = 199
MIN_P_VALUE = 1 / (_MAX_DRAWS + 1)
# Stop once this many draws reach the statistic.
_MAX_EXCEEDANCES = 20
# Stop if the statistic has this z-score among the first draws: no later one will reach it.
_PILOT_DRAWS, _STOPPING_Z_SCORE = 20, 10.0


def run_sequential_test(
    statistic: float, draw_null_statistic: Callable[[], float]
) -> tuple[float, list[float]]:
    """Return the upper-tail p-value of `statistic`, and the null statistics that were drawn."""
    draws, exceedance_count = [], 0
    for draw_count in range(1, _MAX_DRAWS + 1):
        draws.append(draw_null_statistic())
        exceedance_count += int(draws[-1] >= statistic)
        if exceedance_count == _MAX_EXCEEDANCES:
            return exceedance_count / draw_count, draws
        if draw_count == _PILOT_DRAWS and (
            statistic > np.mean(draws) + _STOPPING_Z_SCORE * np.std(draws)
        ):
            break
    return (exceedance_count + 1) * MIN_P_VALUE, draws
