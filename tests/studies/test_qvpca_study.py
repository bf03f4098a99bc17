from pathlib import Path

import numpy as np
import pytest

from sbou_dist import Experiment, InputError, run
from sbou_dist.api.study_loading import build_design
from sbou_dist.studies.qvpca_study import QvpcaStudy
from tests.studies.sbou.replications import Streams

STUDY = QvpcaStudy()
EXPERIMENTS = sorted(Path(__file__).parents[2].glob("experiments/qvpca_*.toml"))

# Stores of one numerics version must stay comparable: if these change, increment the version.
PINNED_METRICS = ("share_1", "share_2", "volatility_error", "drift_error", "drift_correlation")
PINNED_CELLS = [
    {"example": "diffusion"},
    {"example": "fast_drift", "noise": 0.05, "estimator": "paper", "known_dimensions": True},
    {"example": "slow_drift", "noise": 0.05, "variation": "fourier", "frequencies": 100},
    {"example": "curves", "noise": 0.05},
    {"example": "curves", "variation": "filtered"},
    {"example": "hjm", "noise": 0.4, "noise_shape": "sine"},
]
PINNED = {
    1: [
        [0.9700871, 0.9883534, 0.0002991864, 0.000838512, 1],
        [0.5806861, 1, 0.8255848, 0.9983113, 0.003542757],
        [0.6374047, 1, 0.006246395, 0.006184766, 0.9999259],
        [0.6944899, 0.9982596, 0.1160237, 0.09611281, 0.9895087],
        [0.5922779, 0.9952764, 8.363463e-06, 2.740117e-05, 1],
        [0.002819846, 0.004521056, 0.02876947, 7.232953e-05, 1],
    ],
}


def make_cell(**overrides):
    defaults = {parameter.name: parameter.default for parameter in STUDY.parameters}
    return defaults | {"estimator": "two_frequency"} | overrides


def run_replications(replications, **overrides):
    rows = [
        STUDY.replicate([make_cell(**overrides)], Streams(seed))[0] for seed in range(replications)
    ]
    return {name: np.array([row[name] for row in rows]) for name in rows[0]}


def test_metrics_are_pinned_to_numerics_version():
    rows = [run_replications(1, **overrides) for overrides in PINNED_CELLS]
    actual = [[row[name].item() for name in PINNED_METRICS] for row in rows]
    np.testing.assert_allclose(actual, PINNED[STUDY.numerics_version], rtol=1e-5)


@pytest.mark.parametrize("replications", [60, pytest.param(1000, marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    ("example", "metrics"),
    [
        ("diffusion", ["volatile_correct"]),
        ("fast_drift", ["recovered"]),
        ("slow_drift", ["recovered"]),
        ("curves", ["factors_correct", "volatile_correct"]),
    ],
)
def test_default_rule_recovers_paper_examples(example, metrics, replications):
    actual = run_replications(replications, example=example)
    for metric in metrics:
        assert actual[metric].mean() >= 0.95


def test_paper_rule_misclassifies_fast_drift_as_volatile():
    actual = run_replications(40, example="fast_drift", estimator="paper", known_dimensions=True)
    assert actual["recovered"].mean() < 0.7


@pytest.mark.parametrize("estimator", STUDY.estimators)
@pytest.mark.parametrize(
    ("example", "metric"), [("diffusion", "drift_error"), ("curves", "volatility_error")]
)
def test_errors_decrease_with_sample_size(example, metric, estimator):
    overrides = {"example": example, "estimator": estimator, "known_dimensions": True}
    errors = [
        np.median(run_replications(15, times=n, **overrides)[metric]) for n in (125, 1000, 8000)
    ]
    assert errors[0] > 2 * errors[1] > 4 * errors[2]


def test_outcome_is_independent_of_failing_cell_in_batch():
    single = STUDY.replicate([make_cell(dynamic=True)], Streams(1))
    invalid_cell = make_cell(variation="fourier", frequencies=5000)
    batch = STUDY.replicate(
        [invalid_cell, make_cell(estimator="paper"), make_cell(dynamic=True)], Streams(1)
    )
    assert isinstance(batch[0], InputError)
    assert batch[2] == single[0]
    assert set(single[0]) == {metric.name for metric in STUDY.metrics}


@pytest.mark.parametrize("example", ["diffusion", "hjm"])
def test_replay_arrays_reproduce_outcome(example):
    arrays = STUDY.replay(make_cell(example=example), Streams(2))
    variation = np.sum(np.diff(arrays["estimated_factors"][1], axis=0) ** 2, axis=0)
    outcome = STUDY.replicate([make_cell(example=example)], Streams(2))[0]
    assert outcome["share_1"] == pytest.approx(variation[0] / variation.sum())


@pytest.mark.parametrize(
    ("fixed", "message"),
    [
        ({"example": "diffusion", "noise": 1, "noise_shape": "sine"}, "no maturities"),
        ({"times": 10_000_000}, "at most 100,000,000"),
        ({"frequencies": 1000}, "at most 999"),
    ],
)
def test_invalid_cells_are_rejected(fixed, message):
    with pytest.raises(InputError, match=message):
        build_design(Experiment("qvpca", fixed=fixed))


@pytest.mark.parametrize("path", EXPERIMENTS, ids=lambda path: path.stem)
def test_bundled_experiments_complete(path, tmp_path):
    cube = run(path, tmp_path / "store.zarr", replications=1, serial=True, progress=False)
    assert (cube["status"] == 1).all()
    assert cube["share_1"].notnull().all()
