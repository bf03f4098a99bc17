"""The rule of Appendix F: the number of groups that is most stable across minimum group sizes."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import groupby, pairwise
from numbers import Integral

import numpy as np

from sbou_dist.errors import InputError
from sbou_dist.inference.adjacency import build_adjacency
from sbou_dist.inference.group_count import GroupCount, count_groups

DEFAULT_SIZES = (5, 6, 7, 8, 9, 10)


@dataclass(frozen=True)
class Plateau:
    """The result of `plateau_rule`.

    Attributes
    ----------
    k : int or None
        The value with the longest run in `path`, or None if every entry is None.
    switches : int
        The number of changes of value along `path`.
    share : float
        The length of that run as a proportion of `path`.
    path : tuple of int or None
        K̂₁ for each entry of `sizes`, or None where no partition satisfies it.
    sizes : tuple of int
        The minimum group sizes.
    """

    k: int | None
    switches: int
    share: float
    path: tuple[int | None, ...]
    sizes: tuple[int, ...]


def plateau_rule(
    support: np.ndarray,
    rng: np.random.Generator,
    sizes: Iterable[int] = DEFAULT_SIZES,
    max_groups: int | None = None,
) -> Plateau:
    """Select the number of groups, assuming that there are at least two.

    For each minimum size, K̂₁ is computed over the partitions whose groups all have at least that
    many non-isolated nodes. Ties between runs go to the smaller k.

    Parameters
    ----------
    support : ndarray of bool, shape (d, d)
        Non-zero pattern of Q.
    rng : numpy.random.Generator
        Source of the k-means initialisations.
    sizes : iterable of int, default 5 to 10
        The minimum group sizes, strictly increasing.
    max_groups : int, optional
        The candidates are 2 to `max_groups`, by default ⌊d/10⌋.

    Returns
    -------
    Plateau

    Raises
    ------
    InputError
        If `support` is not a square boolean matrix, or `sizes` or `max_groups` is invalid.
    """
    sizes = tuple(sizes)
    is_integral = all(isinstance(size, Integral) for size in sizes)
    if not sizes or not is_integral or any(a >= b for a, b in pairwise((0, *sizes))):
        raise InputError(f"sizes must be strictly increasing positive integers; got {sizes!r}")
    if max_groups is None:
        max_groups = get_default_max_groups(len(build_adjacency(support)))
    return find_longest_plateau(count_groups(support, rng, max_groups), max_groups, sizes)


def get_default_max_groups(d: int) -> int:
    """Return ⌊d/10⌋. With more groups, one would be smaller than the last of `DEFAULT_SIZES`."""
    return max(1, d // DEFAULT_SIZES[-1])


def find_longest_plateau(
    group_count: GroupCount, max_groups: int, sizes: tuple[int, ...] = DEFAULT_SIZES
) -> Plateau:
    """Apply the plateau rule to the ratios in `group_count`."""
    path = tuple(_select_group_count(group_count, max_groups, size) for size in sizes)
    runs = [(k, len(list(run))) for k, run in groupby(path)]
    candidates = [(k, length) for k, length in runs if k is not None]
    k, length = max(candidates, key=lambda run: (run[1], -run[0]), default=(None, 0))
    return Plateau(k, len(runs) - 1, length / len(path), path, sizes)


def _select_group_count(counts: GroupCount, max_groups: int, min_size: int) -> int | None:
    ratios = np.where(counts.smallest_group >= min_size, counts.ratios, np.inf)[1:max_groups]
    return int(np.argmin(ratios)) + 2 if np.isfinite(ratios).any() else None
