"""Simulation of one path, reduced in a single pass to the data of each horizon and filter."""

import copy
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple, cast

import numpy as np
from scipy.linalg import solve_continuous_lyapunov

from sbou_dist.engine.study import Arrays, Cell, Streams
from sbou_dist.inference.filters import JumpFilter, calibrate
from sbou_dist.inference.moments import MomentAccumulator
from sbou_dist.inference.residual_filter import calibrate_residual_filter
from sbou_dist.inference.step_sums import StepBlock
from sbou_dist.model.jump_laws import JUMP_LAWS
from sbou_dist.model.path_blocks import PathBlock, PathRecorder
from sbou_dist.model.process import CALIBRATION_STEPS, Process
from sbou_dist.studies.sbou.estimator import EstimatorData, ObservedPath
from sbou_dist.studies.sbou.parameter_checks import check_path_size
from sbou_dist.studies.sbou.precision import select_dtype
from sbou_dist.studies.sbou.truth import Truth, build_sampling


class _FilterSettings(NamedTuple):
    threshold: str
    beta: float | tuple[float, ...]


class MomentSettings(NamedTuple):
    """The values that determine the moments of a path. Cells with equal settings share moments."""

    fine_steps: int
    jump_filter: _FilterSettings
    intercept: bool


class PathSettings(NamedTuple):
    fine_steps: int


type DataSettings = MomentSettings | PathSettings


def get_moment_settings(cell: Cell) -> MomentSettings:
    beta = cell["beta"] if cell["threshold"] == "power" else 0.25
    mode = cell["intercept"]
    may_have_mean = bool(np.any(cell["levy_drift"])) or cell["jumps"] not in JUMP_LAWS
    intercept = mode == "always" or (mode == "auto" and may_have_mean)
    fine_steps = build_sampling(cell).count_fine_steps(cell["T"])
    return MomentSettings(fine_steps, _FilterSettings(cell["threshold"], beta), intercept)


def start_process(cell: Cell, truth: Truth, streams: Streams, with_jumps: bool = False) -> Process:
    rng = streams.create_generator("noise")
    ratio = cell["measurement_noise"]
    measurement_sd = ratio * _compute_stationary_sd(truth) if ratio else None
    return Process(truth.drift, truth.noise, build_sampling(cell), rng, with_jumps, measurement_sd)


def _compute_stationary_sd(truth: Truth) -> np.ndarray:
    noise = truth.noise
    jump_covariance = noise.jump_rate * noise.jump_scale**2 * np.eye(noise.dimension)
    covariance = noise.get_brownian_covariance() + jump_covariance
    return np.sqrt(np.abs(np.diag(solve_continuous_lyapunov(truth.drift, covariance))))


def simulate_data(
    cell: Cell,
    all_settings: Sequence[DataSettings],
    truth: Truth,
    streams: Streams,
    with_variation: bool = True,
) -> Iterator[tuple[DataSettings, Callable[[], EstimatorData]]]:
    """Yield each distinct settings, and a function that returns its data, at its horizon.

    Each call returns a new copy of a path, but moments whose arrays are shared.
    """
    pending = sorted(dict.fromkeys(all_settings), key=lambda settings: settings.fine_steps)
    filters = _list_filters(pending)
    has_oracle = any(jump_filter.threshold == "oracle" for jump_filter in filters)
    process = start_process(cell, truth, streams, with_jumps=has_oracle)
    dtype = select_dtype(truth, process.state)
    accumulators = {f: _create_accumulator(f, process, dtype, with_variation) for f in filters}
    recorder = PathRecorder(process.get_first_observation(), build_sampling(cell).fine_step)
    for block in process.generate_blocks():
        end_step = block.first_step + process.block_length
        step_count = end_step // cell["substeps"]
        if any(isinstance(settings, PathSettings) for settings in pending):
            recorder.add_block(block)
        while pending and pending[0].fine_steps <= end_step:
            if isinstance(settings := pending.pop(0), PathSettings):
                yield settings, partial(_copy_path, recorder, settings.fine_steps, truth.mean)
                continue
            # The final, partial block is added to a copy, so that longer horizons are unaffected.
            accumulator = accumulators[settings.jump_filter].copy()
            final_block = block.truncate_steps(settings.fine_steps)
            _add_block(accumulator, final_block, settings.jump_filter, step_count)
            moments = accumulator.to_moments()
            # The process has mean 0. Centring cancels a shift, and a large one would lose digits.
            if settings.intercept:
                moments = moments.centred()
            elif truth.mean.any():
                moments = moments.shift_series(truth.mean)
            yield settings, partial(copy.copy, moments)
        if not pending:
            return
        for jump_filter in _list_filters(pending):
            _add_block(accumulators[jump_filter], block, jump_filter, step_count)


def _list_filters(all_settings: Sequence[DataSettings]) -> set[_FilterSettings]:
    return {s.jump_filter for s in all_settings if isinstance(s, MomentSettings)}


def _copy_path(recorder: PathRecorder, fine_steps: int, mean: np.ndarray) -> ObservedPath:
    times, values = recorder.copy_path(fine_steps)
    if mean.any():
        values += mean
    return ObservedPath(times, values)


def _create_accumulator(
    settings: _FilterSettings, process: Process, dtype: type, with_variation: bool
) -> MomentAccumulator:
    sample = _convert_block(process.calibration_sample, len(process.state), np.float32)
    jump_filter: JumpFilter
    if settings.threshold == "adaptive":
        sample = sample.take_first_columns(CALIBRATION_STEPS)
        jump_filter = calibrate_residual_filter(sample, is_stream=True)
    else:
        kind = "none" if settings.threshold == "oracle" else settings.threshold
        increments = sample.increments[: sample.dimension].T
        jump_filter = calibrate(kind, increments, sample.spacings, settings.beta)
    return MomentAccumulator(jump_filter, process.block_length, dtype, with_variation)


def _convert_block(block: PathBlock, d: int, dtype: type, is_oracle: bool = False) -> StepBlock:
    increments = block.increments - block.jumps if is_oracle else block.increments
    arrays = block.states, increments, block.spacings
    states, increments, spacings = (np.asarray(array, dtype) for array in arrays)
    return StepBlock(d, states, increments, spacings, block.ends)


def _add_block(
    accumulator: MomentAccumulator, block: PathBlock, settings: _FilterSettings, step_count: int
) -> None:
    d, is_oracle = accumulator.dimension, settings.threshold == "oracle"
    # Residuals need no more precision than the path has.
    dtype = np.float32 if settings.threshold == "adaptive" else accumulator.dtype
    accumulator.add_block(_convert_block(block, d, dtype, is_oracle), step_count)


def simulate_path_arrays(cell: Cell, truth: Truth, streams: Streams) -> Arrays:
    """Return the complete observed path with its true labels, drift and adjacency."""
    check_path_size(cell)
    settings = PathSettings(build_sampling(cell).count_fine_steps(cell["T"]))
    _, get_path = next(simulate_data(cell, [settings], truth, streams))
    times, path = cast(ObservedPath, get_path())
    return {
        "time": (("time",), times),
        "path": (("time", "series"), path),
        "labels": (("series",), truth.labels),
        "drift": (("series", "source"), truth.drift),
        "adjacency": (("source", "series"), truth.adjacency),
    }
