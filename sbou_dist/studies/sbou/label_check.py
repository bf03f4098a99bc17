"""Check that a user's matrix agrees with the default true groups, which are consecutive series.

The default is compared with the best partition found, by the likelihood of a model in which each
block of off-diagonal entries has its own mean.
"""

import math
import warnings
from enum import Enum, auto
from functools import lru_cache

import numpy as np
lazy from scipy.linalg import eigh, qr
lazy from scipy.optimize import linear_sum_assignment

from sbou_dist.engine.study import Cell
from sbou_dist.errors import InputError
from sbou_dist.studies.sbou.graphs import get_labels

_REFINEMENT_COUNT = 20
# The Gaussian likelihood overstates the evidence of a perfect fit, and of the zeros of few edges.
_MIN_RESIDUAL_FRACTION, _MAX_ENTRIES_PER_EDGE = 0.01, 5
_DECISIVE_GAIN = math.log(1000)


class Agreement(Enum):
    CONFIRMED = auto()
    UNCERTAIN = auto()
    CONTRADICTED = auto()


def check_default_labels(cell: Cell) -> None:
    """Raise InputError if the matrix contradicts the default groups, and warn if it may."""
    if cell["labels"] is not None or cell["graph"] != "block" or cell["k"] == 1:
        return
    labels, name = tuple(get_labels(cell).tolist()), "drift_matrix"
    has_network = cell["psi2"] != 0 if cell[name] is None else _has_network(cell[name])
    if not has_network:
        name = "noise_covariance"
    if cell[name] is None:
        return
    agreement = _compare_with_labels(cell[name], labels)
    default = f"the default true groups (k = {cell['k']} runs of consecutive series)"
    remedy = "set labels to the true group of each series"
    if agreement is Agreement.CONTRADICTED:
        raise InputError(f"the blocks of {name} are not {default}: {remedy}, or k = 1 for none")
    if agreement is Agreement.UNCERTAIN:
        message = f"{name} does not confirm {default}: {remedy}"
        warnings.warn(message, stacklevel=2)


@lru_cache(maxsize=16)
def _has_network(drift: tuple[tuple[float, ...], ...]) -> bool:
    return bool(np.count_nonzero(drift) > np.count_nonzero(np.diag(drift)))


@lru_cache(maxsize=16)
def _compare_with_labels(
    matrix: tuple[tuple[float, ...], ...], default_labels: tuple[int, ...]
) -> Agreement:
    entries, default = np.array(matrix), np.array(default_labels)
    np.fill_diagonal(entries, 0)
    if not entries.any():
        return Agreement.CONFIRMED
    entries /= np.abs(entries).max()
    d, k = len(default), int(default.max()) + 1
    # Signed weights may have the same mean in every block, and differ only in magnitude.
    layers = [entries, np.abs(entries)] if entries.min() < 0 < entries.max() else [entries]
    default_fit = max(_compute_log_likelihood(layer, default, k) for layer in layers)
    is_confirmed = default_fit > k * k / 2 + _DECISIVE_GAIN  # arbitrary labels gain about k²/2
    for layer in layers:
        for start in (default, *_find_spectral_partitions(layer, k)):
            labels = _refine_partition(layer, start, k)
            confusion = np.bincount(default * k + labels, minlength=k * k).reshape(k, k)
            moved_count = d - confusion[linear_sum_assignment(-confusion)].sum()
            # The logarithm of the number of partitions at this distance from the default.
            chance_gain = min(moved_count * math.log(d * k), d * math.log(k))
            gain = _compute_log_likelihood(layer, labels, k) - default_fit
            if gain > chance_gain + _DECISIVE_GAIN:
                return Agreement.CONTRADICTED
            is_confirmed = is_confirmed and gain < 1e-6
    return Agreement.CONFIRMED if is_confirmed else Agreement.UNCERTAIN


def _compute_block_means(entries: np.ndarray, labels: np.ndarray, k: int) -> np.ndarray:
    indicator = np.eye(k)[labels]
    sizes = indicator.sum(axis=0)
    counts = np.outer(sizes, sizes) - np.diag(sizes)
    return indicator.T @ entries @ indicator / np.maximum(counts, 1)


def _compute_log_likelihood(entries: np.ndarray, labels: np.ndarray, k: int) -> float:
    """Return the Gaussian profile log-likelihood, less that of one group."""
    is_off_diagonal = ~np.eye(len(entries), dtype=bool)
    means = _compute_block_means(entries, labels, k)[labels][:, labels]
    values = entries[is_off_diagonal]
    if np.ptp(values) < 1e-9:
        return 0.0
    residual_fraction = np.mean((values - means[is_off_diagonal]) ** 2) / values.var()
    count: float = min(len(values), _MAX_ENTRIES_PER_EDGE * int(np.count_nonzero(values)))
    count /= 2 if np.array_equal(entries, entries.T) else 1
    return -count / 2 * math.log(max(residual_fraction, _MIN_RESIDUAL_FRACTION))


def _find_spectral_partitions(entries: np.ndarray, k: int) -> list[np.ndarray]:
    """Cluster two embeddings by pivoted QR (Damle, Minden and Ying, 2019), which needs no seed."""
    d, partitions = len(entries), []
    centred = entries - entries.mean(axis=0) - entries.mean(axis=1)[:, None] + entries.mean()
    for matrix in (centred + centred.T, centred):
        contrasts = eigh(matrix @ matrix.T, subset_by_index=(d - k + 1, d - 1))[1]
        vectors = np.column_stack([np.full(d, d**-0.5), contrasts])
        pivots = qr(vectors.T, mode="r", pivoting=True)[1][:k]
        left, _, right = np.linalg.svd(vectors[pivots].T)
        partitions.append(np.abs(vectors @ left @ right).argmax(axis=1))
    return partitions


def _refine_partition(entries: np.ndarray, labels: np.ndarray, k: int) -> np.ndarray:
    """Move each series to the group whose block means are nearest to its row and column."""
    for _ in range(_REFINEMENT_COUNT):
        means, indicator = _compute_block_means(entries, labels, k), np.eye(k)[labels]
        other_counts = indicator.sum(axis=0) - indicator
        products = entries @ indicator @ means.T + entries.T @ indicator @ means
        refined = (other_counts @ (means.T**2 + means**2) - 2 * products).argmin(axis=1)
        if np.array_equal(refined, labels):
            break
        labels = refined
    return labels
