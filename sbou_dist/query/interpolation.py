"""The point at which one noisy curve rises to a target, with its confidence interval.

The interval inverts the pointwise band of the interpolated curve, as Fieller's interval does. It is
therefore asymmetric where the curve flattens, and unbounded where the grid does not enclose it.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import boxcox, inv_boxcox, ndtr, ndtri

from sbou_dist.query.options import SCALE_EXPONENTS

_STEPS_PER_SEGMENT = 256


@dataclass(frozen=True)
class Curve:
    """Estimates `y` at ascending `x`. `covariance[i]` is that of `y[i]` and `y[i + 1]`."""

    x: np.ndarray
    y: np.ndarray
    variance: np.ndarray
    covariance: np.ndarray
    target: float
    is_probit: bool = False

    def negate_values(self) -> Curve:
        return replace(self, y=-self.y, target=-self.target)

    def to_probit(self, n: np.ndarray) -> Curve:
        """Transform rates from `n` replications each, by the delta method.

        A rate of 0 or 1 moves inwards by half an event, but never across the target.
        """
        is_extreme = (self.y <= 0) | (self.y >= 1)
        bounds = (
            np.minimum(0.5 / n, self.target / 2),
            1 - np.minimum(0.5 / n, (1 - self.target) / 2),
        )
        rate = np.where(is_extreme, np.clip(self.y, *bounds), self.y)
        variance = np.where(is_extreme & (n > 1), rate * (1 - rate) / n, self.variance)
        z = ndtri(rate)
        slope = _compute_probit_slope(z)
        covariance = self.covariance * slope[:-1] * slope[1:]
        return Curve(self.x, z, variance * slope**2, covariance, float(ndtri(self.target)), True)


def _compute_probit_slope(z: np.ndarray) -> np.ndarray:
    return np.sqrt(2 * np.pi) * np.exp(z**2 / 2)


def _compute_probit_sd(z: np.ndarray) -> np.ndarray:
    return np.sqrt(ndtr(z) * ndtr(-z)) * _compute_probit_slope(z)


def _transform_axis(x: np.ndarray, scale: str) -> np.ndarray:
    return x if scale == "linear" else boxcox(x / x[-1], SCALE_EXPONENTS[scale])


def choose_scale(curve: Curve, default: str) -> str:
    """Return the scale of x on which the 4 points around the crossing are closest to a line."""
    if curve.x[0] <= 0:
        return "linear"
    is_reached = curve.y >= curve.target
    index = int(is_reached.argmax()) if is_reached.any() else curve.x.size
    start = max(0, min(index - 2, curve.x.size - 3))
    window = slice(start, max(index + 2, 3))
    y, variance = curve.y[window], curve.variance[window]
    if y.size < 3:
        return default
    weights = variance**-0.5 if (variance > 0).all() else np.ones(y.size)

    def compute_misfit(scale: str) -> float:
        u = _transform_axis(curve.x, scale)[window]
        line = np.polynomial.Polynomial.fit(u, y, 1, w=weights)
        return float(np.sum((weights * (y - line(u))) ** 2))

    # The default is replaced only if the misfit exceeds Monte Carlo error, by a χ² test at 5%.
    best = min(SCALE_EXPONENTS, key=compute_misfit)
    tolerance = 3.84 if (variance > 0).all() else 0
    return best if compute_misfit(default) - compute_misfit(best) > tolerance else default


def _find_first_root(positions: np.ndarray, excess: np.ndarray) -> float:
    """Return the first position at which `excess` reaches 0: −∞ before the start, ∞ if never."""
    if not (excess >= 0).any():
        return np.inf
    if (index := int((excess >= 0).argmax())) == 0:
        return -np.inf
    pair = slice(index - 1, index + 1)
    return float(np.interp(0, excess[pair], positions[pair]))


def _test_positions(curve: Curve, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the score and its standard error for "the curve equals the target" at `positions`.

    A position is a fractional index into the curve's points.
    """
    segment = np.minimum(positions.astype(int), curve.x.size - 2)
    ends, fraction = np.stack([segment, segment + 1]), positions - segment
    weights, y = np.stack([1 - fraction, fraction]), curve.y[ends]
    score = np.sum(weights * y, axis=0) - curve.target
    if curve.is_probit:
        # As in Wilson's interval, a rate's variance is taken under the hypothesis. The estimated
        # variance is too large when few replications have the rarer outcome.
        null = y - score
        score = np.sum(weights * (ndtr(y) - ndtr(null)) * _compute_probit_slope(null), axis=0)
        weights = weights * _compute_probit_sd(null) / _compute_probit_sd(y)
    variance = np.sum(weights**2 * curve.variance[ends], axis=0)
    variance += 2 * weights.prod(axis=0) * curve.covariance[segment]
    return score, np.sqrt(np.maximum(variance, 0))


def interpolate_crossing(curve: Curve, scale: str, critical_value: float) -> list[float]:
    """Return the first x at which the curve, its upper band and its lower band reach the target.

    These are the estimate and its lower and upper bound. Each is −∞ or ∞ outside the grid.
    """
    nodes = np.arange(curve.x.size)
    positions = np.linspace(0, nodes[-1], _STEPS_PER_SEGMENT * nodes[-1] + 1)
    excess = np.interp(positions, nodes, curve.y - curve.target)
    score, se = _test_positions(curve, positions)

    def locate_root(values: np.ndarray) -> float:
        if np.isnan(values).any():
            return np.nan
        if np.isinf(position := _find_first_root(positions, values)):
            return position
        u = np.interp(position, nodes, _transform_axis(curve.x, scale))
        return float(
            u if scale == "linear" else curve.x[-1] * inv_boxcox(u, SCALE_EXPONENTS[scale])
        )

    half_width = critical_value * se
    return [locate_root(values) for values in (excess, score + half_width, score - half_width)]
