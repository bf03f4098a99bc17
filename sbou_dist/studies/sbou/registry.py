"""The built-in estimators of studies and panels, and the versions of the jump filters, by name.

A name seeds the estimator's random stream, so it must not change. The order of the entries sets
the order of their metrics in a cube. Estimator modules import the numerical layer lazily, so that
the driver of a run never loads numba.
"""

from sbou_dist.studies.sbou import (
    bayes_estimators,
    classical_estimators,
    innovation_estimators,
    robust_estimators,
    sparse_estimators,
)

ESTIMATORS = {
    "spectral": classical_estimators.SPECTRAL,
    "correlation": classical_estimators.CORRELATION,
    "mle": classical_estimators.MLE,
    "support": sparse_estimators.SUPPORT,
    "lasso": sparse_estimators.LASSO,
    "bayes": bayes_estimators.BAYES,
    "bayes_select": bayes_estimators.BAYES_SELECT,
    "robust": robust_estimators.ROBUST,
    "robust_select": robust_estimators.ROBUST_SELECT,
    "innovations": innovation_estimators.INNOVATIONS,
}

# The numerics version of each value of `threshold`. Increment it when that filter's output changes.
FILTER_VERSIONS = {"adaptive": 2, "power": 1, "none": 1, "oracle": 1}
