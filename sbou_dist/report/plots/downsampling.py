"""Selection of the points of a long series that a line plot needs."""

import math

import numpy as np


def downsample_indices(values: np.ndarray, max_bins: int) -> np.ndarray:
    """Return the indices of each bin's minimum and maximum, which preserve the line's envelope.

    The index of a NaN is returned only for a bin without other values, or at either end.
    """
    bin_width = math.ceil(len(values) / max_bins)
    padded = np.pad(values, (0, -len(values) % bin_width), constant_values=np.nan)
    bins = padded.reshape(-1, bin_width)
    extrema = [np.where(np.isnan(bins), np.inf, sign * bins).argmin(axis=1) for sign in (1, -1)]
    return np.union1d(np.array(extrema) + bin_width * np.arange(len(bins)), [0, len(values) - 1])
