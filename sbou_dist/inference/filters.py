"""Jump filters of increments. `residual_filter` extends the adaptive one to paths with a drift.

Code hashes include pickles of the filters that a user's code references. Their module, class
names and field names are therefore part of the store format.
"""

import math
from dataclasses import dataclass

import numpy as np
import scipy.linalg

from sbou_dist.errors import InputError, require_choice
from sbou_dist.inference.matrix_products import add_row_products, mirror_triangle
from sbou_dist.inference.step_sums import StepBlock, StepSums
from sbou_dist.kernels.filtering import (
    compute_step_energies,
    estimate_truncated_scales,
    mask_common_jump_steps,
    threshold_increments,
)
from sbou_dist.kernels.memory_layout import COLUMN_MULTIPLE, allocate_padded_block

FILTERS = ("adaptive", "power", "none")
_GAMMA = 1.01
_MAX_FACTORS = 5
_MAD_TO_STD = 1.4826


@dataclass(frozen=True)
class FilteredSteps:
    """The result of `JumpFilter.apply`.

    Attributes
    ----------
    increments : ndarray of shape (n, d)
        Zero where thresholded, and in dropped steps.
    step_mask : ndarray of bool, shape (n,)
        False for dropped steps.
    cut_time : ndarray of shape (d,)
        For each coordinate, the duration whose drift thresholding removed from the retained steps.
    """

    increments: np.ndarray
    step_mask: np.ndarray
    cut_time: np.ndarray


@dataclass(frozen=True)
class JumpFilter:
    """The identity filter, and the base class of the others.

    A filter retains increment (i, n) if |ΔY| × inverse_scales[i] ≤ limits[i, n] and the weight of
    step n is positive. Blocks have steps as columns; a spacing of 0 marks an unused column.

    Attributes
    ----------
    dimension : int
        The number d of series.
    """

    dimension: int

    def compute_limits(self, spacings: np.ndarray) -> np.ndarray:
        """Return the limits, of shape (1, n) if all coordinates share them, else (d, n)."""
        return np.full((1, len(spacings)), np.inf, spacings.dtype)

    def screen_steps(
        self, block: np.ndarray, spacings: np.ndarray, limits: np.ndarray, total_steps: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the inverse scales, and the weights: `spacings` with 0 for dropped steps."""
        return np.ones(self.dimension, block.dtype), spacings

    def prepare_steps(self, block: StepBlock) -> tuple[np.ndarray, ...]:
        """Return the `steps` of `filter_block`, which blocks with the same times can share."""
        return (self.compute_limits(block.spacings),)

    def filter_block(
        self, block: StepBlock, steps: tuple[np.ndarray, ...], total_steps: int, sums: StepSums
    ) -> np.ndarray:
        """Write `sums.filtered`, add to `change` and `cut_time`, and return the weights."""
        increments, (limits,) = block.increments, steps
        scales, weights = self.screen_steps(increments, block.spacings, limits, total_steps)
        outputs = sums.filtered, sums.change, sums.cut_time
        threshold_increments(increments, scales, limits, weights, *outputs)
        return weights

    def refit_pilot(self, block: StepBlock, sums: StepSums) -> JumpFilter:
        """Return the filter for the rest of a stream, given the `sums` up to and with `block`."""
        return self

    def apply(self, increments: np.ndarray, spacings: np.ndarray) -> FilteredSteps:
        """Filter `increments` of shape (n, d) with the time steps `spacings` of shape (n,)."""
        block, spacings = np.array(increments.T, float, order="C"), np.array(spacings, float)
        limits = self.compute_limits(spacings)
        inverse_scales, weights = self.screen_steps(block, spacings, limits, len(spacings))
        change, cut_time = np.zeros(self.dimension), np.zeros(self.dimension)
        threshold_increments(block, inverse_scales, limits, weights, block, change, cut_time)
        return FilteredSteps(block.T, weights > 0, cut_time)


@dataclass(frozen=True)
class PowerFilter(JumpFilter):
    """The paper's filter, which zeroes increments above Δ^β. It depends on the data's units."""

    exponents: np.ndarray

    def compute_limits(self, spacings: np.ndarray) -> np.ndarray:
        with np.errstate(divide="ignore"):
            return np.exp(self.exponents.astype(spacings.dtype)[:, None] * np.log(spacings))


@dataclass(frozen=True)
class AdaptiveFilter(JumpFilter):
    """A scale-invariant filter: thresholds at √(2γ s² Δ ln N), and drops steps with a common jump.

    The energy of a step is its squared standardised norm per unit time, excluding thresholded
    coordinates and the common `factors`. Its cube root is approximately normal, with mean
    `energy_centre` and standard deviation `energy_spread`.
    """

    inverse_scales: np.ndarray
    factors: np.ndarray
    energy_centre: float
    energy_spread: float
    calibration_steps: int

    def compute_limits(self, spacings: np.ndarray) -> np.ndarray:
        return np.sqrt(spacings)[None]

    def compute_cutoffs(self, total_steps: int) -> tuple[float, float]:
        """Return the largest retained standardised increment, and the largest retained energy."""
        cutoff = _compute_cutoff(max(total_steps, self.calibration_steps))
        return cutoff, (self.energy_centre + cutoff * self.energy_spread) ** 3

    def screen_steps(
        self, block: np.ndarray, spacings: np.ndarray, limits: np.ndarray, total_steps: int
    ) -> tuple[np.ndarray, np.ndarray]:
        cutoff, max_energy = self.compute_cutoffs(total_steps)
        inverse_scales = np.divide(self.inverse_scales, cutoff, dtype=block.dtype)
        factors = self.factors.astype(block.dtype, copy=False)
        weights = mask_common_jump_steps(
            block, inverse_scales, limits[0], factors, spacings, max_energy / cutoff**2
        )
        return inverse_scales, weights


def _compute_cutoff(step_count: int) -> float:
    """Return the threshold √(2γ ln N) in standard deviations, with N at least 100."""
    return math.sqrt(2 * _GAMMA * math.log(max(step_count, 100)))


def _find_common_factors(standardised: np.ndarray, d: int, n: int) -> np.ndarray:
    """Return as rows the principal directions that would inflate the variance of the energy.

    `standardised` is a padded block of d series and n steps.
    """
    total, identity = np.zeros((len(standardised),) * 2), np.eye(d, dtype=standardised.dtype)
    add_row_products(standardised, standardised, d, n + -n % COLUMN_MULTIPLE, 1 / n, True, total)
    excess = mirror_triangle(total[:d, :d].astype(standardised.dtype)) - identity
    threshold = max(math.sqrt(d) / 2, 2 * (1 + math.sqrt(d / n)) ** 2 - 1)
    # Both bounds on the largest eigenvalue cost far less than computing it.
    if np.linalg.norm(excess) <= threshold or _is_positive_definite(threshold * identity - excess):
        return np.zeros((0, d))
    values, vectors = scipy.linalg.eigh(excess, subset_by_index=(max(d - _MAX_FACTORS, 0), d - 1))
    return np.ascontiguousarray(vectors.T[values > threshold])


def _is_positive_definite(matrix: np.ndarray) -> bool:
    potrf = scipy.linalg.get_lapack_funcs("potrf", [matrix])
    return not potrf(matrix.T, lower=True, overwrite_a=True, clean=False)[1]


def _compute_upper_median(values: np.ndarray) -> float:
    return float(np.partition(values, len(values) // 2)[len(values) // 2])


def calibrate_adaptive_filter(increments: np.ndarray, spacings: np.ndarray) -> AdaptiveFilter:
    n, d = increments.shape
    dtype = np.float32 if increments.dtype == np.float32 else np.float64
    block = np.multiply(increments.T, spacings**-0.5, dtype=dtype, order="C")
    cutoff = _compute_cutoff(n)
    scales = estimate_truncated_scales(block, cutoff)
    inverse_scales = (1 / np.where(scales > 0, scales, 1)).astype(dtype)
    limits, filtered = np.full(n, cutoff, dtype), allocate_padded_block(d, n, dtype)
    threshold_increments(block, inverse_scales, limits[None], limits, filtered, *np.zeros((2, d)))
    filtered[:d] *= inverse_scales[:, None]
    factors = _find_common_factors(filtered, d, n).astype(dtype)
    cube_roots = np.cbrt(compute_step_energies(block, inverse_scales, limits, factors))
    centre = _compute_upper_median(cube_roots)
    mad = _compute_upper_median(np.abs(cube_roots - centre))
    # The floor is the value for d independent normals. The MAD is 0 if most steps are equal.
    standard_deviation = max(_MAD_TO_STD * mad, centre * math.sqrt(2 / 9 / d))
    # Disable the test of steps if the factors explain all the energy, or most steps have none.
    centre = centre if centre > 0.1 else 1e6
    return AdaptiveFilter(d, inverse_scales, factors, centre, standard_deviation, n)


def calibrate(
    kind: str,
    increments: np.ndarray,
    spacings: np.ndarray,
    exponent: float | tuple[float, ...] | np.ndarray = 0.25,
) -> JumpFilter:
    """Calibrate a jump filter on a sample of increments.

    Parameters
    ----------
    kind : {"adaptive", "power", "none"}
        "adaptive" estimates its thresholds from the sample and is scale-invariant. "power" is the
        paper's threshold Δ^β. "none" retains every increment.
    increments : ndarray of shape (n, d)
    spacings : ndarray of shape (n,)
        The time step Δ of each increment.
    exponent : float or array of shape (d,), default 0.25
        β for "power", common to all coordinates or one for each.

    Returns
    -------
    JumpFilter
        The filter to pass to `moments_of`.

    Raises
    ------
    InputError
        If `kind` is unknown, or `exponent` is not positive or has the wrong length.
    """
    require_choice("kind", kind, FILTERS)
    d = increments.shape[1]
    if kind == "adaptive":
        return calibrate_adaptive_filter(increments, spacings)
    if kind == "none":
        return JumpFilter(d)
    exponents = np.atleast_1d(np.asarray(exponent, np.float64))
    if exponents.shape not in {(1,), (d,)} or not (exponents > 0).all():
        raise InputError(f"the threshold exponent must be 1 or {d} positive values; got {exponent}")
    return PowerFilter(d, exponents)
