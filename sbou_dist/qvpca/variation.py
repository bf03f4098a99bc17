"""Estimates of the quadratic-variation matrix [X]_T of a path whose rows are times."""

import math

import numpy as np
lazy from scipy.fft import next_fast_len, rfft

from sbou_dist.errors import InputError
from sbou_dist.qvpca.chunking import split_rows
lazy from sbou_dist.inference.filters import calibrate

# On a grid of at least 4M points a phase error is at most π/4, and (π/4)^17/17! < 1e-16.
_TAYLOR_TERM_COUNT = 17
_COLUMNS_PER_FFT = 4


def compute_realised_variation(path: np.ndarray) -> np.ndarray:
    """Return Σ ΔX ΔXᵀ."""
    total = np.zeros((path.shape[1], path.shape[1]))
    for rows in split_rows(path, overlap=1):
        increments = np.diff(path[rows], axis=0)
        total += increments.T @ increments
    return total


def find_continuous_steps(path: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Return the mask of the steps that the adaptive jump filter does not modify.

    A step is dropped in all coordinates or in none: zeroing a single coordinate would add
    variation to combinations of coordinates that have none.
    """
    increments, spacings = np.diff(path, axis=0), np.diff(times)
    filtered = calibrate("adaptive", increments, spacings).apply(increments, spacings)
    return filtered.step_mask & (filtered.increments == increments).all(axis=1)


def join_steps(
    path: np.ndarray, times: np.ndarray, step_mask: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """Return the path and the times that consist of the steps in `step_mask`, or of all if None."""
    if step_mask is None:
        return path, times
    increments = np.concatenate([path[:1], np.diff(path, axis=0)[step_mask]])
    spacings = np.concatenate([times[:1], np.diff(times)[step_mask]])
    return np.cumsum(increments, axis=0, out=increments), np.cumsum(spacings)


def compute_fourier_variation(
    path: np.ndarray, times: np.ndarray, frequencies: int | None = None
) -> np.ndarray:
    """Return Malliavin and Mancino's Σ F_s F_s* / (2M + 1) over |s| ≤ M.

    F_s = Σ exp(i s t_k) ΔX_k, with time scaled to [0, 2π]. M is `frequencies`, by default
    (n − 1)/2 for n steps; for an odd number of uniform steps the default gives the realised
    variation. A smaller M attenuates observation noise.
    """
    n = len(path) - 1
    max_frequency = (n - 1) // 2 if frequencies is None else frequencies
    if max_frequency > n // 2:
        raise InputError(f"frequencies is {max_frequency}, but {n} steps resolve at most {n // 2}")
    phases = (times[:-1] - times[0]) / (times[-1] - times[0])
    is_uniform = np.abs(phases * n - np.arange(n)).max() < 1e-8
    if is_uniform and max_frequency == (n - 1) // 2:
        return _compute_parseval_variation(path)
    # One row per coordinate, so that the real view interleaves real and imaginary parts.
    coefficients = np.empty((path.shape[1], max_frequency + 1), dtype=complex)
    for start in range(0, path.shape[1], _COLUMNS_PER_FFT):
        columns = slice(start, start + _COLUMNS_PER_FFT)
        increments = np.diff(np.ascontiguousarray(path[:, columns].T))
        if is_uniform:
            coefficients[columns] = np.fft.rfft(increments)[:, : max_frequency + 1]
        else:
            coefficients[columns] = _compute_nonuniform_fft(increments, phases, max_frequency)
    coefficients[:, 1:] *= math.sqrt(2)  # s and −s contribute equally
    real_view = coefficients.view(float)
    return real_view @ real_view.T / (2 * max_frequency + 1)


def _compute_parseval_variation(path: np.ndarray) -> np.ndarray:
    """Apply Parseval's identity: on uniform steps the default M omits only the frequency n/2."""
    n, total = len(path) - 1, compute_realised_variation(path)
    if n % 2:
        return total
    nyquist_term = np.sum(2 * path[1::2] - path[:-1:2] - path[2::2], axis=0)
    return (n * total - np.outer(nyquist_term, nyquist_term)) / (n - 1)


def _compute_nonuniform_fft(
    increments: np.ndarray, phases: np.ndarray, max_frequency: int
) -> np.ndarray:
    """Return Σ_k exp(−2πi s phases[k]) increments[:, k] for s = 0 to `max_frequency`.

    Each phase is rounded to a uniform grid, and a Taylor series corrects the offset to machine
    precision. This costs one FFT per term instead of one sum per frequency.
    """
    grid_size = next_fast_len(4 * max_frequency + 1, real=True)
    rounded = np.rint(phases * grid_size)
    offsets, indices = phases * grid_size - rounded, rounded.astype(np.intp) % grid_size
    rates = -2j * np.pi * np.arange(max_frequency + 1) / grid_size
    weights = np.ones(max_frequency + 1, dtype=complex)
    total = np.zeros((len(increments), max_frequency + 1), dtype=complex)
    for term in range(1, _TAYLOR_TERM_COUNT + 1):
        gridded = np.array([np.bincount(indices, row, grid_size) for row in increments])
        total += weights * rfft(gridded)[:, : max_frequency + 1]
        increments = increments * offsets
        weights *= rates / term
    return total
