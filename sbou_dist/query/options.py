"""The options that choose cells, metrics and statistics, shared by functions and commands."""

from collections.abc import Sequence
from dataclasses import dataclass

from sbou_dist.errors import InputError, require_choice
from sbou_dist.messages import format_option
from sbou_dist.options import declare_option
from sbou_dist.query.selection import Where

Names = str | Sequence[str] | None
"""One name, a list of names, or comma-separated names."""


def split_names(names: Names) -> list[str]:
    texts = [names] if isinstance(names, str) else names or ()
    return [name.strip() for text in texts for name in text.split(",") if name.strip()]


@dataclass(frozen=True, kw_only=True)
class MeasureInputs:
    """The inputs of a statistic other than its metric."""

    truth: float | str | None = declare_option(
        None, "The true value: a number, parameter or metric.", cli_type=str | None, metavar="VALUE"
    )
    se: str | None = declare_option(None, "The estimate's standard error.", metavar="METRIC")
    lower: str | None = declare_option(None, "The estimate's lower bound.", metavar="METRIC")
    upper: str | None = declare_option(None, "The estimate's upper bound.", metavar="METRIC")
    df: float | str | None = declare_option(
        None,
        "Degrees of freedom, for a t interval from --se: a number, parameter or metric.",
        cli_type=str | None,
        metavar="VALUE",
    )
    null_value: float | str | None = declare_option(
        None,
        "The value that power tests: a number, parameter or metric. Default: 0.",
        cli_type=str | None,
        metavar="VALUE",
    )
    level: float = declare_option(0.95, "The confidence level; tests use 1 - level.")

    def __post_init__(self) -> None:
        if not 0 < self.level < 1:
            requirement = "must be between 0 and 1, such as 0.95"
            raise InputError(f"{format_option('level')} {requirement}; got {self.level:g}")

    @property
    def has_interval(self) -> bool:
        return bool(self.se or self.lower or self.upper)


@dataclass(frozen=True)
class Query:
    """The statistics that a caller requests, before names are resolved against a cube."""

    metric: Names
    where: Where
    statistic: Names
    inputs: MeasureInputs
    baseline: Where = None
    """The estimator, or other value of a dimension, that `relative_precision` refers to."""


SCALE_EXPONENTS = {"linear": 1.0, "sqrt": 0.5, "log": 0.0, "inverse_sqrt": -0.5, "inverse": -1.0}


@dataclass(frozen=True, kw_only=True)
class CrossingOptions:
    direction: str | None = declare_option(
        None, "rising or falling. Default: from the curve's ends.", metavar="NAME"
    )
    scale: str | None = declare_option(
        None,
        f"Interpolate on this scale of the axis: {', '.join(SCALE_EXPONENTS)}. "
        "Default: the one on which the curve is straightest.",
        metavar="NAME",
    )

    def __post_init__(self) -> None:
        if self.direction is not None:
            require_choice("direction", self.direction, ("rising", "falling"))
        if self.scale is not None:
            require_choice("scale", self.scale, SCALE_EXPONENTS)
