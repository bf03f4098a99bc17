"""Selection of the floating-point type in which the moments of a path are summed.

Estimators subtract sums of the size of the squared states to find quantities of the size of the
noise variance. The relative error of the result is the rounding error times their ratio.
"""

import numpy as np

from sbou_dist.errors import InputError
from sbou_dist.model.transition import compute_norm_bound
from sbou_dist.studies.sbou.truth import Truth

# Up to the first, float32 sums move Q̂ and Σ̂ by under 1% of a standard error. Beyond the second,
# float32 states no longer resolve the noise, and float64 sums also lose it.
_MAX_FLOAT32_RANGE, _MAX_RANGE = 1e3, 1e12


def select_dtype(truth: Truth, state: np.ndarray) -> type:
    """Return the type for a path that starts at `state`, or raise InputError if none suffices."""
    jump_size = truth.noise.jump_scale if truth.noise.jump_rate else 0.0
    size = max(float(np.abs(state).max()), jump_size)
    variance = max(truth.noise.compute_min_variance(), 1e-300)
    dynamic_range = compute_norm_bound(truth.drift) * size**2 / variance
    if not dynamic_range <= _MAX_RANGE:
        raise InputError(
            f"states of size {size:.3g} would round away a noise variance of {variance:.3g}:"
            f" ‖Q‖ × size² / variance is {dynamic_range:.1e}, and must be at most {_MAX_RANGE:.0e}."
            " Lower jump_scale or the off-diagonal drift, or make Σ less nearly singular"
        )
    is_size_known = isinstance(truth.noise.jumps, str)  # a user's law may have any tails
    return np.float32 if is_size_known and dynamic_range <= _MAX_FLOAT32_RANGE else np.float64
