"""Detection of spikes and constant series, which would distort the fit."""

import numpy as np
from scipy import ndimage

_SPIKE_WINDOW = 9
_SPIKE_FACTOR = 10


def is_constant(series: np.ndarray) -> bool:
    return bool(np.nanmax(series) - np.nanmin(series) <= 1e-13 * np.nanmax(np.abs(series)))


def is_nearly_constant(series: np.ndarray) -> bool:
    values = series[~np.isnan(series)]
    return int(np.count_nonzero(np.diff(values))) < min(10, len(values) // 10)


def remove_spikes(series: np.ndarray) -> int:
    """Set isolated outliers in `series` to NaN in place and return their count.

    An outlier deviates from the 9-point running median by over 10 times the 95th percentile of the
    non-zero absolute increments. A jump of the process persists, so the median follows it. The
    jump filter would remove a spike's increments but not its level, which can dominate the moments.
    """
    observed_rows = np.flatnonzero(~np.isnan(series))
    values = series[observed_rows]
    magnitudes = np.abs(np.diff(values))
    if np.count_nonzero(magnitudes) < 50:
        return 0
    threshold = _SPIKE_FACTOR * np.quantile(magnitudes[magnitudes > 0], 0.95)
    deviations = np.abs(values - ndimage.median_filter(values, _SPIKE_WINDOW, mode="mirror"))
    # A series decays after a jump, so its peak also exceeds the median, by a fraction of the jump.
    local_maxima = ndimage.maximum_filter1d(np.append(magnitudes, 0), _SPIKE_WINDOW)
    spike_rows = observed_rows[(deviations > threshold) & (deviations > 0.7 * local_maxima)]
    series[spike_rows] = np.nan
    return len(spike_rows)
