"""Regression test of the study's continuous outputs for its numerics version.

If a change is intended to alter them, increment the numerics version of the filter, estimator or
study, so that old and new results never mix, and write the new values with
`python -m tests.studies.sbou.test_numerics`.
"""

import json
from pathlib import Path

import pytest

from sbou_dist.studies.sbou.study import SbouStudy
from tests.studies.sbou.replications import Streams, make_cell

CASES = {
    "default": {"estimator": "mle"},
    "wide": {"estimator": "mle", "d": 26, "T": 60, "k": 3},
    "very wide": {"estimator": "spectral", "d": 410, "T": 50},
    "power": {"estimator": "mle", "threshold": "power", "noise_correlation": 0.5},
    "graph": {"estimator": "mle", "d": 9, "theta_spread": 0.3, "weight_low": -0.5, "imbalance": 2},
    "independent": {"estimator": "mle", "jumps": "independent", "scheme": "exact"},
    "gamma": {"estimator": "mle", "d": 2, "jumps": "gamma", "threshold": "oracle"},
    "nig": {"estimator": "mle", "jumps": "nig", "levy_drift": 1},
    "irregular": {"estimator": "mle", "substeps": 2, "sampling": "irregular"},
    "support": {"estimator": "support", "d": 12, "T": 400},
    "lasso": {"estimator": "lasso", "d": 12, "T": 400},
    "bayes": {"estimator": "bayes", "d": 20, "T": 2000},
    "volatility": {"estimator": "mle", "threshold": "none", "volatility": 0.6, "noise_within": 0.3},
    "observation": {
        "estimator": "mle",
        "threshold": "none",
        "substeps": 3,
        "time_averaging": True,
        "measurement_noise": 0.2,
    },
    "robust": {"estimator": "robust", "d": 8, "T": 400, "measurement_noise": 0.3},
}
PINNED_PATH = Path(__file__).with_name(f"numerics_{SbouStudy.numerics_version}.json")


def compute_errors(case):
    (outcome,) = SbouStudy().replicate([make_cell(**{"d": 4, "T": 100, **CASES[case]})], Streams(0))
    return {name: value for name, value in outcome.items() if name.endswith("_error")}


def get_defaults():
    return {parameter.name: parameter.default for parameter in SbouStudy.parameters}


@pytest.mark.parametrize("case", CASES)
def test_outputs_match_pinned_values(case):
    expected, actual = json.loads(PINNED_PATH.read_text())[case], compute_errors(case)
    assert "drift_error" in expected
    assert {name: actual[name] for name in expected} == pytest.approx(expected, rel=1e-4)


def test_defaults_match_pinned_values():
    assert json.loads(PINNED_PATH.read_text())["defaults"].items() <= get_defaults().items()


if __name__ == "__main__":
    values = {"defaults": get_defaults()} | {case: compute_errors(case) for case in CASES}
    PINNED_PATH.write_text(json.dumps(values, indent=1) + "\n")
