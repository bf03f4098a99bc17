"""The options of `fit_curves` and of its command."""

from collections.abc import Sequence
from dataclasses import dataclass

from sbou_dist.options import declare_option
from sbou_dist.qvpca.options import DecompositionOptions


@dataclass(frozen=True, kw_only=True)
class CurveOptions(DecompositionOptions):
    """See `fit_curves` for the meaning of each field."""

    criterion: str = declare_option(
        "auto",
        "Bai and Ng's ic1 to ic3 or pc1 to pc3. auto: ic2, or by variance if ic2 has no minimum.",
    )
    kind: str = declare_option("auto", "curves, path (keep every column), or auto: by the headers.")
    maturities: Sequence[float] | None = declare_option(
        None, "One per column, such as 0.5,1,2. Default: from the headers.", cli_type=str | None
    )
    maturity_unit: str | None = declare_option(
        None, "Of the numbers in the headers: years, hundredths (of a year), months, weeks or days."
    )
    clock: str = declare_option("auto", "rows (equal steps), times, or auto: rows only for dates.")
    max_missing: float = declare_option(0.05, "Drop columns with a larger missing proportion.")
    interpolate: bool = declare_option(False, "Interpolate missing values across maturities.")
    lags: Sequence[int] | None = declare_option(
        None, "Lags of the dynamic distance. Default: 5,10,...,250.", cli_type=str | None
    )

    def get_keyword(self, field_name: str) -> str:
        # `fit_curves` and the command call n_factors and n_volatile `factors` and `volatile`.
        return field_name.removeprefix("n_")
