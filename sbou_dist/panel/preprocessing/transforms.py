"""The transforms of `FitOptions.transform`."""

import numpy as np
import pandas as pd

from sbou_dist.errors import InputError
from sbou_dist.messages import format_name_list, format_option

_DESCRIPTIONS = {
    "log": "the logarithms",
    "diff": "the differences between successive rows",
    "logdiff": "the differences of the logarithms between successive rows",
}


def apply_transform(panel: pd.DataFrame, transform: str) -> pd.DataFrame:
    """Return the transformed panel. A difference is dated by its later row."""
    if transform.startswith("log"):
        if len(names := panel.columns[(panel <= 0).any()]):
            raise InputError(
                f"{format_option('transform', transform)} needs positive values, but "
                f"{format_name_list(names, 4)} reach {panel.min().min():g}. Omit those series with "
                f"{format_option('exclude')}, or declare a code with {format_option('missing')}."
            )
        panel = np.log(panel)
    return panel.diff().iloc[1:] if transform.endswith("diff") else panel


def describe_transform(transform: str) -> list[str]:
    return [] if transform == "none" else [f"Fitted {_DESCRIPTIONS[transform]}."]
