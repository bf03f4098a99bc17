"""The options of a decomposition, shared by `QVPCA`, `fit_curves`, the command and the study."""

from dataclasses import dataclass, fields
from typing import Any

lazy import numpy as np

from sbou_dist.errors import InputError, require_choice, require_integer
from sbou_dist.messages import format_option
from sbou_dist.options import declare_option

CRITERIA = ("auto", "ic1", "ic2", "ic3", "pc1", "pc2", "pc3")
RULES = ("two_frequency", "paper")
VARIATIONS = ("realised", "filtered", "fourier")


@dataclass(frozen=True, kw_only=True)
class DecompositionOptions:
    """See `QVPCA` for the meaning of each field. The field names are keys in summary.json."""

    n_factors: int | None = declare_option(None, "Number of factors, if known.", flag="--factors")
    n_volatile: int | None = declare_option(
        None, "Number of volatile factors, if known.", flag="--volatile"
    )
    max_factors: int = declare_option(8, "Maximum number of factors that the criterion may select.")
    criterion: str = "ic2"  # the paper's, for the study; `CurveOptions` has the default for data
    rule: str = declare_option("two_frequency", "Rule that detects drift: two_frequency or paper.")
    variation: str = declare_option("realised", "realised, filtered (without jumps) or fourier.")
    frequencies: int | None = declare_option(None, "Highest Fourier frequency. Default: all.")
    center: bool = declare_option(False, "Subtract the mean curve.")

    def __post_init__(self) -> None:
        for name, choices in (("criterion", CRITERIA), ("rule", RULES), ("variation", VARIATIONS)):
            require_choice(name, getattr(self, name), choices)
        require_integer("max_factors", self.max_factors, 1)
        for name, minimum in (("n_factors", 1), ("n_volatile", 0), ("frequencies", 1)):
            if (value := getattr(self, name)) is not None:
                require_integer(self.get_keyword(name), value, minimum)
        if not isinstance(self.center, bool | np.bool_):
            raise InputError(f"center must be True or False; got {self.center!r}")
        if self.frequencies is not None and self.variation != "fourier" and self.rule != "paper":
            raise InputError(
                f"{self.format_field('frequencies')} has no effect without "
                f"{format_option('variation', 'fourier')} or {format_option('rule', 'paper')}"
            )

    def get_keyword(self, field_name: str) -> str:
        """Return the keyword by which the caller sets a field."""
        return field_name

    def format_field(self, field_name: str) -> str:
        """Spell a field and its value for a message, as the caller wrote them."""
        return format_option(self.get_keyword(field_name), getattr(self, field_name))


def get_decomposition_fields(source: object) -> dict[str, Any]:
    """Return the attributes of `source` that are fields of `DecompositionOptions`."""
    return {field.name: getattr(source, field.name) for field in fields(DecompositionOptions)}
