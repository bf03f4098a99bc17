"""The sufficient statistics from which every estimator works, for simulations and panels.

Code hashes include pickles of the `Moments` that a user's code references. Its module, class name
and field names are therefore part of the store format.
"""

import copy
from dataclasses import dataclass, replace

import numpy as np

from sbou_dist.inference.filters import AdaptiveFilter, JumpFilter
from sbou_dist.inference.matrix_products import mirror_triangle
from sbou_dist.inference.residual_filter import calibrate_on_steps
from sbou_dist.inference.step_sums import StepBlock, StepSums, build_step_block
from sbou_dist.kernels.memory_layout import COLUMN_MULTIPLE

_MATRIX_FIELDS = ("gram", "cross", "variation")
_SUM_FIELDS = (*_MATRIX_FIELDS, "level", "change", "duration")
_PANEL_BLOCK_LENGTH = 2048


@dataclass(frozen=True)
class Moments:
    """Sums over the steps that a jump filter retains. The moments of disjoint steps add with `+`.

    Y is the state at the start of a step, Δ the time step and ΔỸ the filtered increment.

    Attributes
    ----------
    gram : ndarray of shape (d, d)
        Σ YYᵀΔ.
    cross : ndarray of shape (d, d)
        Σ ΔỸYᵀ.
    variation : ndarray of shape (d, d)
        Σ ΔỸΔỸᵀ/Δ, or NaN if it was not requested.
    level : ndarray of shape (d,)
        Σ YΔ.
    change : ndarray of shape (d,)
        Σ ΔỸ.
    steps : int
        The number of retained steps.
    duration : float
        Σ Δ.
    is_centred : bool
        Whether these are the result of `centred`.
    dimension : int
        The number d of series.
    """

    gram: np.ndarray
    cross: np.ndarray
    variation: np.ndarray
    level: np.ndarray
    change: np.ndarray
    steps: int
    duration: float
    is_centred: bool = False

    @property
    def dimension(self) -> int:
        return len(self.gram)

    def __add__(self, other: Moments) -> Moments:
        sums = {name: getattr(self, name) + getattr(other, name) for name in _SUM_FIELDS}
        return replace(self, **sums, steps=self.steps + other.steps)

    def weight_steps(self, weight: float) -> Moments:
        """Return the moments with each step counted `weight` times."""
        sums = {name: weight * getattr(self, name) for name in _SUM_FIELDS}
        return replace(self, **sums, steps=round(weight * self.steps))

    def compute_centred_gram(self) -> np.ndarray:
        """Return Σ (Y − Ȳ)(Y − Ȳ)ᵀΔ, where Ȳ is the time average."""
        return self.gram - np.outer(self.level, self.level / self.duration)

    def centred(self) -> Moments:
        """Profile out the intercept b of dY = (b − QY) dt + dL.

        Returns
        -------
        Moments
            Moments whose `level` and `change` are zero and whose `is_centred` is true.
        """
        return replace(
            self,
            gram=self.compute_centred_gram(),
            cross=self.cross - np.outer(self.change, self.level / self.duration),
            variation=self.variation - np.outer(self.change, self.change / self.duration),
            level=np.zeros_like(self.level),
            change=np.zeros_like(self.change),
            is_centred=True,
        )

    def shift_series(self, offset: np.ndarray) -> Moments:
        """Return the moments of Y + `offset`."""
        level = self.level + self.duration * offset
        gram = self.gram + np.outer(self.level, offset) + np.outer(offset, level)
        cross = self.cross + np.outer(self.change, offset)
        return replace(self, gram=gram, cross=cross, level=level)

    def select_series(self, indices: np.ndarray) -> Moments:
        """Return the moments of the series at `indices`, in that order."""
        matrices = {name: getattr(self, name)[np.ix_(indices, indices)] for name in _MATRIX_FIELDS}
        return replace(self, **matrices, level=self.level[indices], change=self.change[indices])

    def scale_series(self, factors: np.ndarray) -> Moments:
        """Return the moments with series i multiplied by `factors[i]`."""
        products = np.outer(factors, factors)
        matrices = {name: getattr(self, name) * products for name in _MATRIX_FIELDS}
        return replace(self, **matrices, level=self.level * factors, change=self.change * factors)

    def scale_increments(self, factors: np.ndarray) -> Moments:
        """Multiply the increments of series i by `factors[i]`, to compensate for zeroed ones."""
        cross = self.cross * factors[:, None]
        variation = self.variation * np.outer(factors, factors)
        return replace(self, cross=cross, variation=variation, change=self.change * factors)


class MomentAccumulator:
    """Filters blocks of at most `length` steps and accumulates their moments in float64."""

    def __init__(
        self, jump_filter: JumpFilter, length: int, dtype: type, with_variation: bool = True
    ) -> None:
        self._filter, self.dimension, self.dtype = jump_filter, jump_filter.dimension, dtype
        width = length + COLUMN_MULTIPLE
        self._sums = StepSums(self.dimension, width, dtype, with_variation)
        self._spacings = np.empty(0)
        self._steps: tuple[np.ndarray, ...] = ()

    def copy(self) -> MomentAccumulator:
        """Return an accumulator with independent sums, which shares the scratch buffers."""
        clone = copy.copy(self)
        clone._sums = self._sums.copy()
        return clone

    def add_block(self, block: StepBlock, total_steps: int) -> None:
        """Add the steps of `block`.

        `total_steps` is N in the adaptive threshold. A stream, whose length is unknown, passes the
        number of steps so far.
        """
        if len(block.ends) == 0:
            return
        if block.spacings is not self._spacings:
            self._spacings, self._steps = block.spacings, self._filter.prepare_steps(block)
        weights = self._filter.filter_block(block, self._steps, total_steps, self._sums)
        self._sums.add_steps(block.states, weights)
        self._filter = self._filter.refit_pilot(block, self._sums)

    def to_moments(self) -> Moments:
        d, sums = self.dimension, self._sums
        if sums.variation is None:
            variation = np.broadcast_to(np.nan, (d, d))
        else:
            variation = mirror_triangle(sums.variation[:d, :d])
        matrices = mirror_triangle(sums.gram[:d, :d]), sums.cross[:d, :d].copy(), variation
        return Moments(*matrices, sums.level.copy(), sums.change.copy(), sums.steps, sums.duration)


def moments_of(
    states: np.ndarray, increments: np.ndarray, spacings: np.ndarray, jump_filter: JumpFilter
) -> Moments:
    """Filter the increments and compute the moments in float64.

    Parameters
    ----------
    states : ndarray of shape (n, d)
        The state at the start of each step. The steps need not be consecutive.
    increments : ndarray of shape (n, d)
    spacings : ndarray of shape (n,)
        The time step Δ of each increment.
    jump_filter : JumpFilter
        The result of `calibrate`. An "adaptive" one is calibrated again on these steps, since it
        thresholds the increments less their drift, and `calibrate` does not see the states.

    Returns
    -------
    Moments
    """
    if isinstance(jump_filter, AdaptiveFilter) and len(spacings):
        jump_filter = calibrate_on_steps("adaptive", states, increments, spacings)
    accumulator = MomentAccumulator(jump_filter, _PANEL_BLOCK_LENGTH, np.float64)
    for start in range(0, len(spacings), _PANEL_BLOCK_LENGTH):
        rows = slice(start, start + _PANEL_BLOCK_LENGTH)
        block = build_step_block(states[rows], increments[rows], spacings[rows])
        accumulator.add_block(block, len(spacings))
    return accumulator.to_moments()
