"""The arrays that an SBOU experiment can store."""

from collections.abc import Collection

import numpy as np

from sbou_dist.engine.study import ArrayOutput
from sbou_dist.studies.sbou.estimator import Estimate
from sbou_dist.studies.sbou.truth import Truth

_VECTOR, _MATRIX = {"series": "d"}, {"series": "d", "source": "d"}
ARRAY_OUTPUTS = (
    ArrayOutput("labels", "estimated group of each series", _VECTOR),
    ArrayOutput("drift", "estimated drift", _MATRIX),
    ArrayOutput("support", "1 where the drift is estimated to be non-zero", _MATRIX),
    ArrayOutput("true_labels", "true group of each series", _VECTOR),
    ArrayOutput("true_drift", "true drift", _MATRIX),
)


def select_array_outputs(names: Collection[str]) -> list[ArrayOutput]:
    """Return the built-in arrays among `names`. The true labels accompany the estimated ones."""
    selected = {*names, *(["true_labels"] if "labels" in names else [])}
    return [array for array in ARRAY_OUTPUTS if array.name in selected]


def collect_arrays(
    arrays: Collection[ArrayOutput], estimate: Estimate, truth: Truth
) -> dict[str, np.ndarray]:
    if not arrays:
        return {}
    values = {
        "labels": _encode_text_labels(estimate.labels),
        "drift": estimate.drift,
        "support": estimate.support,
        "true_labels": truth.labels,
        "true_drift": truth.drift,
    }
    return {a.name: np.array(value, float) for a in arrays if (value := values[a.name]) is not None}


def _encode_text_labels(labels: np.ndarray | None) -> np.ndarray | None:
    if labels is None or labels.dtype.kind in "biuf":
        return labels
    return np.unique_inverse(labels).inverse_indices
