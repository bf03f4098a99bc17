"""Formatting of estimates at the precision that their Monte Carlo standard errors support."""

import math
from dataclasses import dataclass

import numpy as np

from sbou_dist.query.aggregation import Summary

_MAX_DECIMALS = 6


@dataclass(frozen=True)
class NumberFormat:
    """One number of decimal places for all entries of a summary, so that they align."""

    scale: float
    decimals: int
    force_fixed_point: bool

    @classmethod
    def from_summary(cls, summary: Summary, decimals: int | None = None) -> NumberFormat:
        scale = summary.display_scale
        if decimals is not None:
            return cls(scale, decimals, force_fixed_point=True)
        errors, magnitudes = (_get_magnitudes(scale * v) for v in (summary.mcse, summary.estimate))
        if summary.is_proportion:
            return cls(scale, 2 if errors.size and errors.max() < 0.15 else 1, True)
        if not magnitudes.size:
            return cls(scale, 0, force_fixed_point=False)
        # Show two significant digits of the median error, unless it is only rounding noise.
        magnitude = float(np.median(magnitudes))
        step = max(float(np.median(errors)), magnitude * 1e-5) if errors.size else magnitude / 100
        decimals = 1 - math.floor(math.log10(step))
        return cls(scale, min(max(decimals, 0), _MAX_DECIMALS), force_fixed_point=False)

    def format_pair(self, estimate: float, error: float) -> tuple[str, str]:
        """Format `estimate` and its standard `error`. A NaN error gives an empty string."""
        estimate, error = estimate * self.scale, error * self.scale
        size = max(abs(estimate), 0.0 if math.isnan(error) else error)
        if self.force_fixed_point or size == 0 or 10.0 ** (1 - self.decimals) <= size < 1e9:
            texts = f"{estimate:z.{self.decimals}f}", f"{error:.{self.decimals}f}"
        else:
            texts = f"{estimate:.3g}", f"{error:.2g}"
        return texts[0], "" if math.isnan(error) else texts[1]

    def format_value(self, value: float) -> str:
        return self.format_pair(value, math.nan)[0]


def _get_magnitudes(values: np.ndarray) -> np.ndarray:
    """Return the absolute values of the finite, non-zero `values`."""
    return np.abs(values[np.isfinite(values) & (values != 0)])
