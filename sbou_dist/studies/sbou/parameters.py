"""The parameters of the SBOU study."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

from sbou_dist.engine.study import Parameter
from sbou_dist.model.jump_laws import JUMP_LAWS
from sbou_dist.studies.parameter_parsers import (
    Parser,
    allow_array,
    allow_none,
    make_choice_parser,
    make_integer_parser,
    make_matrix_parser,
    make_number_parser,
    make_vector_parser,
    parse_boolean,
)
from sbou_dist.studies.sbou.estimator import EstimatorOptions
from sbou_dist.studies.sbou.graphs import GRAPH_MODELS
lazy from sbou_dist.engine.validation import NumericValueError

MAX_SERIES = 5000

_parse_probability = make_number_parser(0, 1)
_parse_positive = make_number_parser(0, open_min=True)
# These bounds keep every square within the range of float32.
_parse_real = make_number_parser(-1e6, 1e6)
_parse_scale = make_number_parser(1e-6, 1e6)
_parse_group_count = make_integer_parser(1, MAX_SERIES)
_parse_theta = allow_array(make_number_parser(0, 1, open_min=True), make_vector_parser)
_parse_connectivity = allow_array(_parse_probability, make_matrix_parser)
_parse_proportions = allow_none(make_vector_parser(_parse_positive))
_parse_margin = allow_none(make_number_parser(1, 1e6, open_min=True))
_parse_matrix = allow_none(make_matrix_parser(_parse_real))
_parse_correlation = make_number_parser(-1, 1)
_parse_levy_drift = allow_array(_parse_real, make_vector_parser)
_parse_sampling = make_choice_parser("regular", "irregular")
_parse_scheme = make_choice_parser("euler", "exact")
_parse_threshold = make_choice_parser("adaptive", "power", "none", "oracle")
_parse_beta = allow_array(make_number_parser(0, 0.5, open_min=True), make_vector_parser)


def _parse_penalty(raw_value: Any) -> str | float:
    if isinstance(raw_value, str) and raw_value in {"aic", "bic"}:
        return raw_value
    try:
        return make_number_parser(0)(raw_value)
    except ValueError:
        raise NumericValueError("must be aic, bic or a number of at least 0") from None


def _parse_labels(raw_value: Any) -> tuple[str | float, ...]:
    is_list = isinstance(raw_value, list | tuple)
    if not is_list or not any(all(isinstance(v, t) for v in raw_value) for t in (str, int | float)):
        raise ValueError("must be a list with the group of each series, as numbers or as strings")
    return tuple(raw_value)


def _make_model_parser(built_in_names: Collection[str]) -> Parser:
    def parse_name(raw_value: Any) -> str:
        if not isinstance(raw_value, str) or raw_value not in built_in_names:
            raise ValueError(f'must be one of {", ".join(built_in_names)}, or "file.py:function"')
        return raw_value

    return parse_name


def _make_estimator_option(name: str, description: str, parse_value: Parser) -> Parameter:
    return Parameter(name, description, parse_value, getattr(EstimatorOptions, name), shared=True)


MODEL_PARAMETERS = (
    Parameter("d", "number of series", make_integer_parser(2, MAX_SERIES), 50),
    Parameter("T", "length of time observed", _parse_positive, 1096.0, shared=True),
    Parameter("theta", "node probability θ, or one for each node", _parse_theta, 1.0),
    Parameter("B", "edge probability between groups, or a k × k matrix", _parse_connectivity, 0.05),
    Parameter("k", "number of groups", _parse_group_count, 2),
    Parameter(
        "b_within", "edge probability within a group, if B is a number", _parse_probability, 0.5
    ),
    Parameter(
        "theta_spread", "θ is multiplied by draws from U(1 − spread, 1)", _parse_probability, 0.0
    ),
    Parameter(
        "theta_scaling", "scale θ by (d ln d)^0.51/d, relative to d = 100", parse_boolean, False
    ),
    Parameter(
        "imbalance", "largest over smallest group, sizes falling evenly", make_number_parser(1), 1.0
    ),
    Parameter("group_shares", "relative size of each group", _parse_proportions),
    Parameter("weight_low", "edge weights are uniform from this", _parse_real, 1.0),
    Parameter("weight_high", "edge weights are uniform up to this", _parse_real, 1.0),
    Parameter("psi1", "momentum effect ψ₁", _parse_scale, 2.0),
    Parameter("psi2", "network effect ψ₂", _parse_real, 1.55),
    Parameter("median_entry", "sets ψ₂ to give this median non-zero |Ψ|", allow_none(_parse_scale)),
    Parameter("psi1_margin", "sets ψ₁ to this multiple of Theorem 2.1's bound", _parse_margin),
    Parameter("drift_matrix", "a d × d drift in place of the graph", _parse_matrix),
    Parameter(
        "noise_correlation", "correlation of every pair of Brownian parts", _parse_correlation, 0.0
    ),
    Parameter("noise_covariance", "the d × d Brownian covariance Σ", _parse_matrix),
    Parameter("jumps", "kind of jumps", _make_model_parser(JUMP_LAWS), "common"),
    Parameter("jump_rate", "jumps per unit time; 0 for none", make_number_parser(0), 1.0),
    Parameter("jump_scale", "standard deviation of a jump", _parse_scale, 1.0),
    Parameter("levy_drift", "drift b of the noise, or one for each series", _parse_levy_drift, 0.0),
    Parameter("dt", "time between observations", make_number_parser(1e-8, 1e6), 1 / 24),
    Parameter("substeps", "simulation steps in each dt", make_integer_parser(1, 10_000), 1),
    Parameter("sampling", "observation times", _parse_sampling, "regular"),
    Parameter("scheme", "transition over a simulation step", _parse_scheme, "euler"),
    Parameter("graph", "model of the graph", _make_model_parser(GRAPH_MODELS), "block"),
    Parameter("labels", "true group of each series", allow_none(_parse_labels)),
    Parameter(
        "noise_within", "correlation of Brownian parts in one group", allow_none(_parse_correlation)
    ),
    Parameter(
        "volatility", "standard deviation of the log volatility", make_number_parser(0, 2), 0.0
    ),
    Parameter("volatility_decay", "mean reversion rate of the log volatility", _parse_scale, 0.24),
    Parameter(
        "volatility_type",
        "one volatility for all series, or one for each",
        make_choice_parser("common", "independent"),
        "common",
    ),
    Parameter("time_averaging", "observe means between observation times", parse_boolean, False),
    Parameter(
        "measurement_noise",
        "standard deviation of the measurement noise, relative to each series'",
        make_number_parser(0, 100),
        0.0,
    ),
)

PARAMETERS: Sequence[Parameter] = (
    *MODEL_PARAMETERS,
    Parameter("threshold", "jump filter", _parse_threshold, "adaptive", shared=True),
    Parameter(
        "beta", "power threshold exponent, or one per series", _parse_beta, 0.25, shared=True
    ),
    Parameter(
        "intercept",
        "estimate a constant drift term; auto does so if the noise may have a mean",
        make_choice_parser("auto", "always", "never"),
        "auto",
        shared=True,
    ),
    _make_estimator_option(
        "correlation_starts", "k-means starts of the baseline", make_integer_parser(1, 1000)
    ),
    _make_estimator_option(
        "penalty", "penalty per entry for support and lasso: aic, bic or a number", _parse_penalty
    ),
    _make_estimator_option(
        "support_covariance",
        "part of the estimated Σ that support and lasso use",
        make_choice_parser("diagonal", "general"),
    ),
    _make_estimator_option("max_groups", "largest number of groups tried", _parse_group_count),
)

DEFAULTS = {parameter.name: parameter.default for parameter in MODEL_PARAMETERS}
BLOCK_GRAPH_NAMES = ("b_within", "theta_spread", "theta_scaling", "weight_low", "weight_high")


def allow_function_labels(
    parameters: Sequence[Parameter], labels: Mapping[str, Collection[str]]
) -> list[Parameter]:
    """Return `parameters` with parsers that also accept each one's `labels` of user functions."""

    def extend_parser(parameter: Parameter) -> Parameter:
        names, parse_value = list(labels[parameter.name]), parameter.parse
        return replace(parameter, parse=lambda v: v if v in names else parse_value(v))

    return [extend_parser(p) if p.name in labels else p for p in parameters]
