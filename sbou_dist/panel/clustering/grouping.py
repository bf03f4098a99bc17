"""What every kind of groups has: labels, a refit at another k, and split-half stability."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from sbou_dist.errors import InputError
from sbou_dist.inference.scores import compute_adjusted_rand_index, compute_correct_label_mask
from sbou_dist.panel.fit_options import FitOptions
from sbou_dist.panel.preprocessing.pipeline import BLOCK_COUNT, PreprocessedPanel

NO_GROUP = -1


@dataclass(frozen=True)
class Stability:
    """Agreement between fits to complementary random halves of the time blocks."""

    mean_ari: float
    """The mean adjusted Rand index between the two halves: near 0 for spurious groups."""
    by_series: pd.Series
    """For each series, the proportion of the fits that assign it to its full-sample group."""
    split_count: int


@dataclass(frozen=True)
class Grouping(ABC):
    """The groups that one estimator finds in a panel.

    Attributes
    ----------
    estimator : str
        The estimator's name.
    labels : pandas.Series
        The group of every series of the input, from 0; NO_GROUP for a dropped series.
    stability : Stability or None
        The split-half stability, if it was measured.
    """

    estimator: str
    labels: pd.Series
    stability: Stability | None

    @property
    def k(self) -> int:
        """The number of non-empty groups."""
        return int(self.labels.max()) + 1

    @abstractmethod
    def fit_labels(self, k: int) -> pd.Series:
        """Return the labels of the fitted series for `k` groups, or one each if they are fewer."""

    def list_groups(self) -> dict[int, list[str]]:
        """Return the names of the series in each group."""
        return {group: list(self.labels.index[self.labels == group]) for group in range(self.k)}


def expand_labels(
    labels: pd.Series, panel: PreprocessedPanel, duplicate_series: Mapping[str, str]
) -> pd.Series:
    """Label every input series, a duplicate like its original; number groups by first member."""
    groups = labels.reindex(panel.input_names)
    for duplicate, original in reversed(list(duplicate_series.items())):
        groups[duplicate] = groups[original]
    return pd.Series(pd.factorize(groups)[0], panel.input_names.rename("series"), name="group")


def measure_stability(
    labels: pd.Series, fit_blocks: Callable[[np.ndarray], np.ndarray], options: FitOptions
) -> Stability | None:
    """Return None if there is one group, or if no split has two halves that can be fitted.

    `fit_blocks(block_indices)` labels the series of `labels` from those time blocks, with NO_GROUP
    for a series that they lack. Halves are disjoint: bootstrap samples overlap, and so would agree
    on spurious groups.
    """
    rng, scores, matches = np.random.default_rng(options.seed), [], []
    for _ in range(options.resamples if labels.nunique() > 1 else 0):
        try:
            halves = np.array(list(map(fit_blocks, np.split(rng.permutation(BLOCK_COUNT), 2))))
        except InputError:
            continue
        is_shared = (halves != NO_GROUP).all(axis=0)
        if is_shared.sum() < 2:
            continue
        scores.append(compute_adjusted_rand_index(*halves[:, is_shared]))
        for half in halves[:, is_shared]:
            is_match = compute_correct_label_mask(labels[is_shared].to_numpy(), half)
            matches.append(pd.Series(is_match, labels.index[is_shared], float))
    if not scores:
        return None
    by_series = pd.concat(matches, axis=1).mean(axis=1).reindex(labels.index)
    return Stability(float(np.mean(scores)), by_series, len(scores))
