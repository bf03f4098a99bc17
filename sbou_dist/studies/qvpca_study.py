"""The Monte Carlo study of quadratic-variation PCA on the examples of its paper."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from sbou_dist.cube.components import TIMING_METRIC
from sbou_dist.engine.study import (
    Arrays,
    BuiltInComponent,
    Cell,
    Metric,
    Outcome,
    Parameter,
    Streams,
    Study,
    get_options,
)
from sbou_dist.errors import InputError
from sbou_dist.qvpca.decomposition import Decomposition, decompose_values
from sbou_dist.qvpca.dynamics import compute_dynamic_distance, get_default_lags
from sbou_dist.qvpca.examples import (
    EXAMPLES,
    NOISE_SHAPES,
    Example,
    simulate_example,
    validate_example,
)
from sbou_dist.qvpca.options import CRITERIA, RULES, VARIATIONS, DecompositionOptions
from sbou_dist.qvpca.subspaces import subspace_distance
from sbou_dist.studies.components import ComponentRequest
from sbou_dist.studies.outputs import CallTimer
from sbou_dist.studies.parameter_parsers import (
    make_choice_parser,
    make_integer_parser,
    make_number_parser,
    parse_boolean,
)

_MAX_VALUES = 100_000_000
_SHARE_RANKS = (1, 2, 3)
_MIN_CORRELATION = 0.99

_SIMULATION_PARAMETERS = (
    Parameter("example", "the simulated process", make_choice_parser(*EXAMPLES), "curves"),
    Parameter("times", "number n of times on [0, 2π]", make_integer_parser(20, 10_000_000), 2000),
    Parameter("maturities", "number N of maturities on [0, 5]", make_integer_parser(6, 2000), 31),
    Parameter("noise", "size of the observation noise", make_number_parser(0, 1e6), 0.0),
    Parameter("noise_shape", "white, or u sin(πx)", make_choice_parser(*NOISE_SHAPES), "white"),
)
_DEFAULTS = DecompositionOptions()
_ESTIMATION_PARAMETERS = (
    ("known_phi", "whether φ is subtracted from the curves", parse_boolean, True),
    ("known_dimensions", "whether the true dimensions are given", parse_boolean, False),
    ("criterion", "Bai and Ng's criterion", make_choice_parser(*CRITERIA), _DEFAULTS.criterion),
    ("max_factors", "maximum factor count", make_integer_parser(1, 100), _DEFAULTS.max_factors),
    ("variation", "variation estimator", make_choice_parser(*VARIATIONS), _DEFAULTS.variation),
    ("frequencies", "Fourier estimate's M; 0 for all", make_integer_parser(0, 5_000_000), 0),
    ("dynamic", "whether the dynamic distance is computed", parse_boolean, False),
)


# The numerics version of each rule whose output has changed since version 1.
_RULE_VERSIONS: dict[str, int] = {}


class QvpcaStudy(Study):
    name = "qvpca"
    numerics_version = 1
    axes = ("example", "times")
    estimators = RULES
    default_estimators = RULES
    components = tuple(BuiltInComponent("estimator", r, _RULE_VERSIONS.get(r, 1)) for r in RULES)
    parameters = _SIMULATION_PARAMETERS + tuple(
        Parameter(name, description, parse, default, shared=True)
        for name, description, parse, default in _ESTIMATION_PARAMETERS
    )
    metrics = (
        Metric("volatile_correct", "the volatility space has the true dimension", True, "max"),
        Metric("factors_correct", "the number of factors is the true one", True, "max"),
        Metric("volatile", "estimated dimension of the volatility space"),
        Metric("factors", "estimated number of factors"),
        Metric("volatility_error", "distance from the true volatility space", best="min"),
        Metric("drift_error", "distance from the true drift space", best="min"),
        Metric("manifold_error", "distance from the true manifold", best="min"),
        Metric("drift_correlation", "correlation with the true drift factor", best="max"),
        Metric("increment_correlation", "correlation with true volatile increments", best="max"),
        Metric("recovered", f"both correlations exceed {_MIN_CORRELATION}", True, "max"),
        Metric("dynamic_distance", "largest dynamic distance over the lags"),
        *(
            Metric(f"{prefix}_{k}", f"variation in the first {k} {label}", is_proportion=True)
            for prefix, label in (("share", "factors"), ("variance_share", "by variance"))
            for k in _SHARE_RANKS
        ),
    )

    def __init__(self, request: ComponentRequest | None = None) -> None:
        request = request or ComponentRequest()
        request.reject_user_code(self.name)
        self._timer = CallTimer(request.timing)

    def check_cell(self, cell: Cell) -> None:
        cell = {**cell, **get_options(cell)}
        n, maturities, frequencies = cell["times"], cell["maturities"], cell["frequencies"]
        validate_example(cell["example"], n, maturities, cell["noise"], cell["noise_shape"])
        if (size := n * maturities) > _MAX_VALUES:
            raise InputError(f"times × maturities must be at most {_MAX_VALUES:,}; got {size:,}")
        if frequencies > (limit := (n - 1) // 2):
            raise InputError(f"frequencies is {frequencies}, but {n} times allow at most {limit}")

    def estimate_cost(self, cells: Sequence[Cell]) -> float:
        return sum(cell["times"] * cell["maturities"] for cell in cells)

    def replicate(self, cells: Sequence[Cell], streams: Streams) -> Sequence[Outcome]:
        example = _simulate_cell(cells[0], streams)
        outcomes: list[Outcome] = []
        for cell in cells:
            try:
                outcomes.append(self._run_cell(example, {**cell, **get_options(cell)}))
            except (InputError, np.linalg.LinAlgError) as error:
                outcomes.append(error)
        return outcomes

    def _run_cell(self, example: Example, cell: Cell) -> dict[str, float]:
        decompose = partial(_decompose_example, example, cell)
        (values, result), seconds = self._timer.time_call(cell["estimator"], lambda: decompose)
        metrics = _compute_metrics(example, cell, values, result)
        return metrics if seconds is None else metrics | {TIMING_METRIC: seconds}

    def replay(self, cell: Cell, streams: Streams) -> Arrays:
        example, cell = _simulate_cell(cell, streams), {**cell, **get_options(cell)}
        values, result = _decompose_example(example, cell)
        axis_name = "coordinate" if example.maturities is None else "maturity"
        arrays = {
            "time": (("time",), example.times),
            "observed": (("time", axis_name), example.values),
            "true_factors": (("time", "true_factor"), example.factors),
            "true_loadings": (("true_factor", axis_name), example.loadings),
            "estimated_factors": (("time", "factor"), result.basis.compute_factors(values)),
            "estimated_loadings": (("factor", axis_name), result.basis.loadings),
            "quadratic_variation": (("factor",), result.variation),
        }
        if example.maturities is not None:
            arrays[axis_name] = ((axis_name,), example.maturities)
        return arrays


def _simulate_cell(cell: Cell, streams: Streams) -> Example:
    name, n, maturities = cell["example"], cell["times"], cell["maturities"]
    noise, shape, rng = cell["noise"], cell["noise_shape"], streams.create_generator("path")
    return simulate_example(name, n, maturities, noise=noise, noise_shape=shape, seed=rng)


def _decompose_example(example: Example, cell: Cell) -> tuple[np.ndarray, Decomposition]:
    has_dimensions = cell["known_dimensions"]
    uses_fourier = cell["variation"] == "fourier" or cell["estimator"] == "paper"
    options = DecompositionOptions(
        n_factors=len(example.loadings) if has_dimensions else None,
        n_volatile=example.volatile if has_dimensions else None,
        max_factors=cell["max_factors"],
        criterion=cell["criterion"],
        rule=cell["estimator"],
        variation=cell["variation"],
        frequencies=cell["frequencies"] if cell["frequencies"] and uses_fourier else None,
    )
    values = example.values - example.phi if cell["known_phi"] else example.values
    return values, decompose_values(values, example.times, example.maturities, options)


def _compute_metrics(
    example: Example, cell: Cell, values: np.ndarray, result: Decomposition
) -> dict[str, float]:
    truth, maturities, volatile_count = example.loadings, example.maturities, result.volatile_count
    factors, true_factors = result.basis.compute_factors(values), example.factors
    drift_correlation = _compute_correlation(factors[:, result.drift_slice], true_factors[:, -1:])
    increment_correlation = _compute_correlation(
        np.diff(factors[:, :volatile_count], axis=0), np.diff(true_factors[:, :-1], axis=0)
    )
    # A drift's loading is not identified, but its linear combination of the true factors is.
    drift_weights = result.basis.weights[result.drift_slice] @ truth.T
    metrics = {
        "volatile_correct": volatile_count == example.volatile,
        "factors_correct": result.dimension == len(truth),
        "volatile": volatile_count,
        "factors": result.dimension,
        "volatility_error": subspace_distance(result.volatility_space, truth[:-1], maturities),
        "drift_error": subspace_distance(drift_weights, np.eye(len(truth))[-1]),
        "drift_correlation": drift_correlation,
        "increment_correlation": increment_correlation,
        "recovered": min(drift_correlation, increment_correlation) > _MIN_CORRELATION,
    }
    for k in _SHARE_RANKS:
        index = min(k, result.dimension) - 1
        metrics[f"share_{k}"] = result.cumulative_share[index]
        if maturities is not None:
            metrics[f"variance_share_{k}"] = result.cumulative_share_by_variance[index]
    if maturities is not None:
        metrics["manifold_error"] = subspace_distance(result.basis.loadings, truth, maturities)
        if cell["dynamic"] and (lags := get_default_lags(len(values), result.dimension)):
            distances = compute_dynamic_distance(values, maturities, result.dimension, lags, False)
            metrics["dynamic_distance"] = distances.max()
    return {name: float(value) for name, value in metrics.items()}


def _compute_correlation(estimated: np.ndarray, truth: np.ndarray) -> float:
    """Return the minimum canonical correlation of two sets of columns; 0 if their shapes differ."""
    if estimated.shape != truth.shape:
        return 0.0
    first, second = (np.linalg.qr(block - block.mean(axis=0)).Q for block in (estimated, truth))
    return float(np.linalg.svd(first.T @ second, compute_uv=False)[-1])
