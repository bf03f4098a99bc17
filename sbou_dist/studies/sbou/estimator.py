"""The estimator interface: the options that an estimator receives and the results it returns."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np

from sbou_dist.engine.study import Cell, Metric, Parameter, Streams
from sbou_dist.studies.sbou.truth import Truth, build_sampling
lazy from sbou_dist.inference.moments import Moments
lazy from sbou_dist.inference.plateau import Plateau

# Aliases, because a dataclass evaluates its annotations and the numerical layer loads numba.
type EstimatorData = Moments | ObservedPath
type FitFunction[T] = Callable[[Any, EstimatorOptions, np.random.Generator], T]
type PartitionFunction = Callable[[Moments, int | None, int | None, int], Partition]
type OptionalPlateau = Plateau | None

MOMENT_OPTION_NAMES = ("threshold", "beta", "intercept")


class ObservedPath(NamedTuple):
    """The observation times (n + 1,) and the observations (n + 1, d)."""

    times: np.ndarray
    values: np.ndarray


@dataclass(frozen=True, kw_only=True)
class EstimatorOptions:
    """The study parameters that an estimator may read. The others would reveal the truth."""

    k: int
    correlation_starts: int = 10
    penalty: Literal["aic", "bic"] | float = "aic"
    support_covariance: Literal["diagonal", "general"] = "diagonal"
    max_groups: int = 10
    euler_step: float = 0.0
    """The length of the Euler steps that generated the data, or 0 for a continuous process."""


@dataclass(frozen=True)
class Estimate:
    """An estimator's result in a study. Each field that is not None is scored against the truth."""

    labels: np.ndarray | None = None
    drift: np.ndarray | None = None
    support: np.ndarray | None = None
    k: int | None = None
    details: Mapping[str, Any] = field(default_factory=dict)
    """Additional values for the estimator's `compute_scores`, and for the user's scores."""


@dataclass(frozen=True)
class Partition:
    """An estimator's result for a panel: the groups, their number and the edges."""

    labels: np.ndarray
    k: int
    edges: np.ndarray
    """(d, d): the probability that each drift entry is non-zero, or a boolean support."""
    membership: np.ndarray | None = None
    """For each series, the probability of its assigned group."""
    evidence: dict[int, float] = field(default_factory=dict)
    """The score of each candidate k: the log Bayes factor, or R(k) if `plateau` is set."""
    plateau: OptionalPlateau = None
    p_value: float | None = None
    """That of the test of no groups, if the estimator has its own."""

    @property
    def has_edge_probabilities(self) -> bool:
        return self.edges.dtype != bool


class StudyEstimator(Protocol):
    """What the study calls, on a built-in `Estimator` and on a user's function alike."""

    @property
    def reads_path(self) -> bool: ...

    @property
    def needs_variation(self) -> bool: ...

    @property
    def returns_labels(self) -> bool: ...

    @property
    def private_options(self) -> Collection[str]:
        """The options that do not stand for the study parameter of the same name."""

    def list_options(self, parameters: Mapping[str, Parameter]) -> Sequence[Parameter]:
        """Return its options: its private ones, and those of the study's `parameters` it reads."""

    def prepare_fit(
        self, data: EstimatorData, cell: Cell, streams: Streams, rng: np.random.Generator
    ) -> Callable[[], Any]:
        """Return the call whose CPU time is measured. It must leave shared moments unchanged."""

    def parse_result(self, result: Any, d: int) -> Estimate: ...

    def compute_outputs(self, estimate: Estimate, truth: Truth) -> Mapping[str, Any]:
        """Return the outputs besides those that `metrics.py` computes for any estimate."""


@dataclass(frozen=True)
class Estimator:
    """An entry of the estimator registry.

    Attributes
    ----------
    fit : callable
        `fit(moments, options, rng)` returns the `Estimate` for one replication of a study.
    compute_scores : callable, optional
        `compute_scores(estimate, truth)` returns the values of `metrics`.
    metrics : tuple of Metric
        The estimator's metrics, in addition to those that `metrics.py` computes for any estimate.
    needs_variation : bool
        Whether `fit` reads `Moments.variation`, which the simulation can otherwise skip.
    cluster_panel : callable, optional
        `cluster_panel(moments, options, rng)` returns the labels of a panel's series for
        `options.k`. An estimator that defines it is a choice of `fit_panel` and `sbou fit`.
    partition_panel : callable, optional
        `partition_panel(moments, k, max_k, seed)` returns a `Partition`, and selects k if `k` is
        None. Without it, a panel fit takes k and the edges from the `bayes` estimator.
    numerics_version : int
        Incremented when the estimator's metrics change beyond rounding, so that a store refuses to
        mix its old and new results. Other estimators' results stay valid.
    reads_path : bool
        Whether `fit` takes an `ObservedPath` instead of the moments.
    returns_labels : bool
        Whether the `Estimate` has labels, which are scored against the true groups.
    option_names : tuple of str
        The study parameters that `fit` reads from its options, besides `k`.
    """

    fit: FitFunction[Estimate]
    compute_scores: Callable[[Estimate, Truth], Mapping[str, float]] | None = None
    metrics: tuple[Metric, ...] = ()
    needs_variation: bool = True
    cluster_panel: FitFunction[np.ndarray] | None = None
    partition_panel: PartitionFunction | None = None
    numerics_version: int = 1
    reads_path: bool = False
    returns_labels: bool = True
    option_names: tuple[str, ...] = ()
    private_options = ()

    def list_options(self, parameters: Mapping[str, Parameter]) -> Sequence[Parameter]:
        names = (*self.option_names, *(() if self.reads_path else MOMENT_OPTION_NAMES))
        return [parameters[name] for name in names]

    def prepare_fit(
        self, data: EstimatorData, cell: Cell, streams: Streams, rng: np.random.Generator
    ) -> Callable[[], Estimate]:
        sampling, names = build_sampling(cell), EstimatorOptions.__dataclass_fields__
        euler_step = 0.0 if sampling.exact else sampling.fine_step
        values = {name: cell[name] for name in names if name in cell}
        return partial(self.fit, data, EstimatorOptions(**values, euler_step=euler_step), rng)

    def parse_result(self, result: Estimate, d: int) -> Estimate:
        return result

    def compute_outputs(self, estimate: Estimate, truth: Truth) -> Mapping[str, float]:
        return self.compute_scores(estimate, truth) if self.compute_scores else {}
