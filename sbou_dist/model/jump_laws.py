"""The laws of the jump part of the noise. To add one, implement `JumpLaw` and extend `JUMP_LAWS`.

The driver reads the registry, so importing this module must not load numba.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from sbou_dist.model.random_variates import VariateGenerator
from sbou_dist.model.schemes import Scheme

_VARIATES_IN_CACHE = 16384

type Outputs = Sequence[tuple[Scheme, np.ndarray]]


@dataclass(frozen=True)
class JumpContext:
    """The shape of a block, the jump parameters and the source of randomness."""

    dimension: int
    length: int
    rate_per_step: float
    scale: float
    variates: VariateGenerator

    def draw_arrival_times(self, process_count: int) -> np.ndarray:
        """Draw the jump times of `process_count` Poisson processes, in steps from the start."""
        rng = self.variates.rng
        count = rng.poisson(self.rate_per_step * self.length * process_count)
        return rng.random(count) * self.length


class JumpLaw(Protocol):
    """A law of jumps, with the variance and fourth cumulant that `LevyNoise` specifies."""

    has_exact_scheme: bool
    """Whether `add_jumps` passes the time of each jump to the scheme, as `ExactScheme` requires."""

    def add_jumps(self, context: JumpContext, outputs: Outputs) -> None:
        """Draw the jumps of one block, and add them to each block of `outputs` by its scheme."""


class CommonJumps:
    """One Poisson process, at whose arrivals all coordinates jump by independent normal heights."""

    has_exact_scheme = True

    def add_jumps(self, context: JumpContext, outputs: Outputs) -> None:
        d, times = context.dimension, context.draw_arrival_times(1)
        heights = context.variates.draw_normal(d * len(times), context.scale).reshape(d, -1)
        for scheme, block in outputs:
            scheme.add_common_jumps(block, times, heights)


class IndependentJumps:
    """One Poisson process per coordinate, with normal heights."""

    has_exact_scheme = True

    def add_jumps(self, context: JumpContext, outputs: Outputs) -> None:
        times = context.draw_arrival_times(context.dimension)
        rows = (context.variates.rng.random(len(times)) * context.dimension).astype(np.intp)
        heights = context.variates.draw_normal(len(times), context.scale)
        for scheme, block in outputs:
            scheme.add_single_jumps(block, rows, times, heights)


@dataclass
class SubordinatedJumps:
    """Brownian motion time-changed by a subordinator whose variance equals its mean.

    `draw_sqrt_increments(variates, count, mean)` draws square roots of the subordinator's steps.
    """

    draw_sqrt_increments: Callable[[VariateGenerator, int, float], np.ndarray]
    has_exact_scheme = False

    def add_jumps(self, context: JumpContext, outputs: Outputs) -> None:
        d, length, variates = context.dimension, context.length, context.variates
        chunk_rows = max(_VARIATES_IN_CACHE // length, 1)
        for start in range(0, d, chunk_rows):
            stop = min(start + chunk_rows, d)
            count = (stop - start) * length
            increments = self.draw_sqrt_increments(variates, count, context.rate_per_step)
            increments *= variates.draw_normal(count, context.scale)
            for _, block in outputs:
                block[start:stop, :length] += increments.reshape(-1, length)


JUMP_LAWS: Mapping[str, JumpLaw] = {
    "common": CommonJumps(),
    "independent": IndependentJumps(),
    "gamma": SubordinatedJumps(VariateGenerator.draw_sqrt_gamma),
    "nig": SubordinatedJumps(VariateGenerator.draw_sqrt_inverse_gaussian),
}
