"""Integration of one path of y ← y + My + ε, with `LANES` time segments advanced in parallel.

The recursion is linear, so a first pass from zero gives each segment's zero-state response.
Chaining the responses gives each segment's exact initial state, and a second pass runs from it.
"""

import numpy as np

from sbou_dist.kernels.memory_layout import LANES, allocate_aligned, pad_matrix
from sbou_dist.kernels.recursion import SparseRows, advance_lanes, chain_segments, compress_rows
from sbou_dist.model.transition import BinomialExpansion, Transition


class Integrator:
    """Advances the recursion block by block. `state`, initially 0, is the end of the last block."""

    def __init__(self, transition: Transition) -> None:
        d = len(transition.change)
        self.state = np.zeros(d, np.float32)
        self._segment_length, self._powers = transition.segment_length, transition.powers
        self._matrix = compress_rows(transition.change)
        if isinstance(self._powers, BinomialExpansion):
            self._horner_matrix = compress_rows(self._powers.change)
        else:
            self._powers = pad_matrix(self._powers)
        self._lanes, self._scratch = allocate_aligned(d, LANES), allocate_aligned(d, LANES)

    def advance_block(self, noise: np.ndarray, states: np.ndarray) -> None:
        """Overwrite `noise` with the increments, and `states` with the state before each step."""
        d, lanes, powers, steps = len(self.state), self._lanes, self._powers, self._segment_length
        if isinstance(powers, BinomialExpansion):
            by_step = noise[:d, : LANES * steps].reshape(d, steps, LANES)
            terms = (powers.within_segment @ by_step).reshape(d, -1)
            self._advance_from_zero(self._horner_matrix, terms, len(powers.within_segment))
            terms = np.column_stack([self.state, lanes[:, :-1]]) @ powers.across_segments
            self._advance_from_zero(self._horner_matrix, terms, terms.shape[1] // LANES)
        else:
            self._advance_from_zero(self._matrix, noise, steps)
            chain_segments(powers, self.state, lanes)
        advance_lanes(self._matrix, lanes, self._scratch, steps, noise, states, True)
        self.state[:] = lanes[:, -1]

    def _advance_from_zero(self, matrix: SparseRows, inputs: np.ndarray, steps: int) -> None:
        self._lanes.fill(0)
        advance_lanes(matrix, self._lanes, self._scratch, steps, inputs, inputs, False)
