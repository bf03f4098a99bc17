"""The options of `fit_panel`, `SBOUClustering` and `sbou fit`."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real

from sbou_dist.errors import InputError, require_choice, require_integer
from sbou_dist.messages import format_option
from sbou_dist.options import declare_option
lazy from sbou_dist.inference.filters import FILTERS
lazy from sbou_dist.studies.sbou.registry import ESTIMATORS

INNOVATIONS = "innovations"
BASELINE = "correlation"
_SEASONAL_METHODS = ("auto", "mstl", "harmonic")
_TRANSFORMS = ("none", "log", "diff", "logdiff")
_CLOCKS = ("auto", "calendar", "rows")


@dataclass(frozen=True, kw_only=True)
class FitOptions:
    """See `fit_panel` for each field. The field names and their order appear in summary.json."""

    k: int | None = declare_option(None, "The number of groups, if it is known.")
    # The help gives examples, because listing the registry would make `sbou --help` load NumPy.
    estimator: str = declare_option("bayes", "Such as bayes, innovations, spectral, correlation.")
    max_k: int | None = declare_option(None, "The largest number of groups to consider.")
    transform: str = declare_option("none", "Apply to each series: none, log, diff or logdiff.")
    clock: str = declare_option(
        "auto", "How time is counted: calendar, rows, or auto, which detects trading days."
    )
    periods: str | Sequence[str | float] = declare_option(
        "auto", "Periods to remove: auto, none, or a list: day,year or 24 (steps).", cli_type=str
    )
    seasonal: str = declare_option("auto", "The seasonal adjustment: auto, mstl or harmonic.")
    threshold: str = declare_option("adaptive", "The jump filter: adaptive, power or none.")
    scale: bool = declare_option(True, "Scale the series to equal noise variance.")
    keep_spikes: bool = declare_option(False, "Do not treat isolated spikes as missing values.")
    dt: float | None = declare_option(None, "The time between rows, if there are no dates.")
    resamples: int = declare_option(8, "The number of split-half resamples that measure stability.")
    seed: int = declare_option(0, "The seed of random starts and resamples.")

    def __post_init__(self) -> None:
        estimators = [name for name, estimator in ESTIMATORS.items() if estimator.cluster_panel]
        estimators.sort(key=lambda name: name != FitOptions.estimator)  # the default first
        require_choice("estimator", self.estimator, [*estimators, INNOVATIONS])
        require_choice("transform", self.transform, _TRANSFORMS)
        require_choice("clock", self.clock, _CLOCKS)
        require_choice("seasonal", self.seasonal, _SEASONAL_METHODS)
        require_choice("threshold", self.threshold, FILTERS)
        for keyword, value in (("k", self.k), ("max_k", self.max_k)):
            if value is not None:
                require_integer(keyword, value, 1)
        require_integer("resamples", self.resamples, 0)
        require_integer("seed", self.seed, 0)
        if self.dt is not None and not (isinstance(self.dt, Real) and 0 < self.dt < math.inf):
            raise InputError(f"{format_option('dt')} must be a positive number; got {self.dt!r}")
