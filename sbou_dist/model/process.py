"""A stationary SBOU process, generated in blocks so that memory does not depend on the horizon."""

import math
from collections.abc import Iterator
from functools import partial
from itertools import count, islice

import numpy as np

from sbou_dist.kernels.memory_layout import LANES, allocate_padded_block, map_columns_to_steps
from sbou_dist.kernels.subsampling import sum_intervals, take_columns
from sbou_dist.model.integrator import Integrator
from sbou_dist.model.levy import LevyNoise
from sbou_dist.model.noise import NoiseGenerator
from sbou_dist.model.observation import ObservationErrors
from sbou_dist.model.path_blocks import PathBlock, PathRecorder, concatenate_blocks, pad_spacings
from sbou_dist.model.random_variates import VariateGenerator
from sbou_dist.model.sampling import Sampling
from sbou_dist.model.schemes import EulerScheme, ExactScheme

CALIBRATION_STEPS = 1024


class Process:
    """dY = −QY dt + dL, started from its stationary law. Draws do not depend on the horizon.

    `calibration_sample` holds steps from before time 0, for jump filters. The path overwrites it.
    `measurement_sd`, of shape (d,), adds white noise to the observations.
    """

    def __init__(
        self,
        drift: np.ndarray,
        noise: LevyNoise,
        sampling: Sampling,
        rng: np.random.Generator,
        with_jumps: bool = False,
        measurement_sd: np.ndarray | None = None,
    ) -> None:
        d, step = len(drift), sampling.fine_step
        self._d, self._sampling, self._rng = d, sampling, rng
        transition = sampling.build_transition(drift)
        self.block_length = length = LANES * transition.segment_length
        self._integrator = Integrator(transition)
        scheme = ExactScheme(drift, step, length) if sampling.exact else EulerScheme()
        self._noise = NoiseGenerator(noise, scheme, step, length, rng)
        self.state = self._integrator.state
        self._states = allocate_padded_block(d, length)
        self._increments = allocate_padded_block(d, length)
        self._jumps = allocate_padded_block(d, length) if with_jumps else None
        self._measurement_noise = (
            None if measurement_sd is None else (measurement_sd, VariateGenerator(rng))
        )
        self._restart_errors()
        self.calibration_sample = self._run_burn_in(transition.burn_in_steps)
        self._restart_errors()

    def _restart_errors(self) -> None:
        """Make the current state an observation time, for the path and for its jump part."""
        window = self._sampling.substeps if self._sampling.averaged else 1
        self._errors = self._jump_errors = None
        create_errors = partial(ObservationErrors, self._d, self.block_length)
        if window > 1 or self._measurement_noise:
            self._errors = create_errors(self._increments, window, self._measurement_noise)
        if window > 1 and self._jumps is not None:
            self._jump_errors = create_errors(self._jumps, window)

    def get_first_observation(self) -> np.ndarray:
        """Return the observation at time 0. Call it before `generate_blocks`."""
        return self.state + (self._errors.last if self._errors else 0)

    def _run_burn_in(self, steps: int) -> PathBlock:
        """Advance by at least `steps`, and return the calibration sample from the last blocks."""
        block_count = math.ceil(CALIBRATION_STEPS * self._sampling.substeps / self.block_length)
        for _ in range(math.ceil(steps / self.block_length) - block_count):
            self._advance_block()
        blocks = islice(self.generate_blocks(), block_count)
        return next(blocks) if block_count == 1 else concatenate_blocks(blocks, self._d)

    def _advance_block(self) -> None:
        self._noise.fill_block(self._increments, self._jumps)
        self._integrator.advance_block(self._increments, self._states)

    def generate_blocks(self) -> Iterator[PathBlock]:
        """Return an infinite iterator over the path from the current state."""
        is_exactly_observed = self._sampling.substeps == 1 and not self._errors
        return self._generate_fine() if is_exactly_observed else self._generate_coarse()

    def _generate_fine(self) -> Iterator[PathBlock]:
        """Yield blocks in which every fine step is observed."""
        spacings = np.full(self.block_length, self._sampling.fine_step, np.float32)
        ends = map_columns_to_steps(self.block_length) + 1
        for first_step in count(0, self.block_length):
            self._advance_block()
            yield PathBlock(self._states, self._increments, self._jumps, spacings, ends, first_step)

    def _generate_coarse(self) -> Iterator[PathBlock]:
        """Yield blocks whose steps are the sums of the fine steps between observations."""
        d, length, sampling = self._d, self.block_length, self._sampling
        order = np.argsort(map_columns_to_steps(length))
        states, increments = allocate_padded_block(d, length), allocate_padded_block(d, length)
        jumps = None if self._jumps is None else allocate_padded_block(d, length)
        last_state, last_end, carry = self.state.copy(), 0, np.zeros((2, d))
        for first_step in count(0, length):
            self._advance_block()
            ends = sampling.select_observed_points(first_step, length, self._rng)
            sum_intervals(self._increments, order, ends, carry[0], increments)
            if jumps is not None:
                sum_intervals(self._jumps, order, ends, carry[1], jumps)
            spacings = np.diff(ends, prepend=last_end - first_step) * sampling.fine_step
            if len(ends):
                states[:d, 0] = last_state
                take_columns(self._states, d, order[ends[:-1]], states, 1)
                end_state = self.state if ends[-1] == length else self._states[:d, order[ends[-1]]]
                last_state, last_end = end_state.copy(), first_step + ends[-1]
            if self._errors:
                errors = self._errors.add_to_steps(self._increments, ends, increments)
                states[:d, : len(ends)] += errors
            if self._jump_errors and jumps is not None and self._jumps is not None:
                self._jump_errors.add_to_steps(self._jumps, ends, jumps)
            yield PathBlock(states, increments, jumps, pad_spacings(spacings), ends, first_step)

    def simulate_path(self, fine_steps: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the observed times (n + 1,) and values (n + 1, d) up to `fine_steps`."""
        recorder = PathRecorder(self.get_first_observation(), self._sampling.fine_step)
        for block in islice(self.generate_blocks(), math.ceil(fine_steps / self.block_length)):
            recorder.add_block(block)
        return recorder.copy_path(fine_steps)
