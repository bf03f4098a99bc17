"""The transition y ← y + My + ε of one step: its powers, its stability and its burn-in."""

import math
from dataclasses import dataclass

import numpy as np
lazy from scipy.linalg import expm

from sbou_dist.errors import InputError
from sbou_dist.kernels.memory_layout import LANES

_MAX_BURN_IN_STEPS = 2**24
_BURN_IN_TOLERANCE = 1e-4
_MAX_CONTRACTION_NORM = 0.7
_MAX_EXACT_STEP_NORM = 8.0
_EXPANSION_MIN_DIMENSION = 300
_EXPANSION_TOLERANCE = 1e-7
_MAX_TERMS = 48
_MAX_EXPANSION_COST = 8  # in dense matrix-vector products; above this, dense powers are cheaper


class UnstableDriftError(InputError):
    """The recursion has no stationary law, or its burn-in exceeds the limit."""


@dataclass(frozen=True)
class BinomialExpansion:
    """Powers of I + M = aI + N by the binomial theorem, which avoids dense powers of a large M.

    With ν ≥ ‖N‖, n steps map a vector z to Σⱼ (N/ν)ʲ z C(n, j) aⁿ⁻ʲ νʲ. Horner's rule for such sums
    is a recursion whose M is `change`, N/ν − I. The scalar factors are in descending order of j.
    `within_segment[j, t]` propagates the noise of step t to the end of its lane.
    `across_segments[m, j, l]`, with its last two axes flattened, propagates an input at the start
    of lane m to the start of lane l.
    """

    change: np.ndarray
    within_segment: np.ndarray
    across_segments: np.ndarray


@dataclass(frozen=True)
class Transition:
    """M as `change`, and (I + M)^segment_length − I or its expansion as `powers`, in float32.

    Omitting I preserves the precision of very short steps.
    """

    change: np.ndarray
    segment_length: int
    powers: np.ndarray | BinomialExpansion
    burn_in_steps: int


def compute_norm_bound(matrix: np.ndarray, shift: float = 0.0) -> float:
    """Return √(‖A‖₁ ‖A‖∞), an upper bound on the spectral norm, for A = |matrix| + shift I."""
    magnitudes = np.abs(matrix)
    return math.sqrt(math.prod(float(magnitudes.sum(axis).max()) + shift for axis in (0, 1)))


def compute_transition(drift: np.ndarray, step: float, exact: bool, length: int) -> Transition:
    """Return the Euler or the `exact` transition, for segments of `length` steps (a power of 2)."""
    change = _compute_exact_change(drift, step) if exact else -step * drift
    change = change.astype(np.float32, order="C")
    with np.errstate(all="ignore"):
        transition = _build_by_expansion(change, length) or _build_by_squaring(change, length)
    if transition is None:
        raise UnstableDriftError(_describe_instability(drift, step, exact))
    return transition


def _count_burn_in(steps: int, norm: float) -> int:
    """Return the steps until the initial state decays to the tolerance, at `norm` per `steps`."""
    return steps * math.ceil(math.log(_BURN_IN_TOLERANCE) / math.log(max(norm, _BURN_IN_TOLERANCE)))


def _build_by_squaring(change: np.ndarray, segment_length: int) -> Transition | None:
    """Square I + M until it is a contraction, which proves stability without eigenvalues."""
    unit_matrix = np.eye(len(change), dtype=np.float32)
    power, steps, segment_change = change, 1, change
    while steps < _MAX_BURN_IN_STEPS:
        power, steps = power @ power + 2 * power, 2 * steps
        if steps < segment_length:
            continue
        if steps == segment_length:
            segment_change = power
        norm = compute_norm_bound(power + unit_matrix)
        if norm < _MAX_CONTRACTION_NORM and _count_burn_in(steps, norm) <= _MAX_BURN_IN_STEPS:
            return Transition(change, segment_length, segment_change, _count_burn_in(steps, norm))
        if not norm < 1e15:
            break
    return None


def _build_by_expansion(change: np.ndarray, segment_length: int) -> Transition | None:
    """Return None unless the expansion is short and the norm bound makes a segment a contraction.

    The burn-in is then at most one block, as it is by squaring, so both give the same path.
    """
    d = len(change)
    if d < _EXPANSION_MIN_DIMENSION:
        return None
    remainder, mean = change.copy(), np.diag(change).mean(dtype=float)
    remainder.flat[:: d + 1] -= mean
    scale = max(compute_norm_bound(remainder), 1e-30)
    norm = np.float64(compute_norm_bound(remainder, abs(1 + mean))) ** segment_length
    if not norm < _MAX_CONTRACTION_NORM:
        return None
    by_step = _compute_binomial_factors(np.arange(segment_length)[::-1], 1 + mean, scale)
    by_lag = _compute_binomial_factors(segment_length * np.arange(LANES), 1 + mean, scale)
    terms = max(len(by_step), len(by_lag))
    if terms > _MAX_TERMS or terms * np.count_nonzero(change) > _MAX_EXPANSION_COST * d * d:
        return None
    lags = np.arange(LANES) - np.arange(LANES)[:, None]
    by_lane = (by_lag[:, np.abs(lags)] * (lags >= 0)).transpose(1, 0, 2).reshape(LANES, -1)
    remainder /= scale
    remainder.flat[:: d + 1] -= 1
    expansion = BinomialExpansion(remainder, by_step, by_lane)
    return Transition(change, segment_length, expansion, _count_burn_in(segment_length, norm))


def _compute_binomial_factors(steps: np.ndarray, a: float, nu: float) -> np.ndarray:
    """Return C(n, j) aⁿ⁻ʲ νʲ: a column per n in `steps`, and an even number of descending j."""
    orders = np.arange(_MAX_TERMS + 2)[:, None]
    binomials = np.cumprod(np.where(orders > 0, (steps - orders + 1) / orders, 1), axis=0)
    factors = binomials * a ** np.maximum(steps - orders, 0) * nu**orders
    truncation_errors = np.sum((abs(a) + nu) ** steps) - np.cumsum(np.abs(factors).sum(axis=1))
    factors[np.abs(factors) < _EXPANSION_TOLERANCE**2] = 0  # subnormal numbers are slow
    count = np.count_nonzero(truncation_errors > _EXPANSION_TOLERANCE) // 2 * 2 + 2
    return factors[:count][::-1].astype(np.float32)


def _describe_instability(drift: np.ndarray, step: float, exact: bool) -> str:
    eigenvalues = np.linalg.eigvals(drift)
    min_rate = eigenvalues.real.min()
    if min_rate <= 0:
        return (
            f"the drift is unstable: it has an eigenvalue with real part {min_rate:.3g}, and all"
            " must be positive. Raise psi1 (above |psi2|/2 always suffices), or change drift_matrix"
        )
    max_step = (2 * eigenvalues.real / np.abs(eigenvalues) ** 2).min()
    if not exact and step >= max_step:
        return (
            f"Euler steps of {step:.3g} are unstable for this drift: dt/substeps must be below"
            f' {max_step:.3g}. Lower dt or psi1, raise substeps, or set scheme = "exact"'
        )
    return (
        f"the path would need over {_MAX_BURN_IN_STEPS:,} steps to become stationary: its slowest"
        f" decay rate is {min_rate:.3g} and dt/substeps is {step:.3g}. Raise psi1 or dt"
    )


def _compute_exact_change(drift: np.ndarray, step: float) -> np.ndarray:
    if (step_norm := step * compute_norm_bound(drift)) > _MAX_EXACT_STEP_NORM:
        raise InputError(
            f"an exact step of dt/substeps = {step:.3g} is too long to be accurate for this drift:"
            f" multiply substeps by {math.ceil(step_norm / _MAX_EXACT_STEP_NORM)} or more"
        )
    return expm(-step * drift) - np.eye(len(drift))
