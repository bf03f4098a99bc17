import numpy as np
import pytest

import sbou_dist
from sbou_dist.errors import InputError
from sbou_dist.studies.components import ComponentRequest
from sbou_dist.studies.sbou.study import SbouStudy
from tests.studies.sbou.replications import Streams, compute_outcomes, make_cell


@pytest.mark.parametrize(
    "model",
    [{}, {"substeps": 3, "sampling": "irregular", "volatility": 0.5, "time_averaging": True}],
)
def test_outcome_is_independent_of_other_cells_in_batch(model):
    cells = [
        make_cell(estimator, d=30, T=horizon, threshold=threshold, **model)
        for horizon in (274, 500, 1024 / 24, 4384)
        for threshold in ("adaptive", "power", "none", "oracle")
        for estimator in ("spectral", "correlation", "mle")
    ]
    study = SbouStudy()
    batch_outcomes = study.replicate(cells, Streams(0))
    for cell, outcome in zip(cells[:36], batch_outcomes, strict=False):
        assert study.replicate([cell], Streams(0)) == [outcome]
    assert len({outcome["drift_error"] for outcome in batch_outcomes[::3]}) == 16


def test_cube_is_independent_of_worker_count_and_horizons(tmp_path):
    def run_experiment(name, horizons, workers):
        experiment = sbou_dist.Experiment(
            "sbou",
            seed=1,
            replications=6,
            estimators=["spectral", "correlation"],
            grid={"T": horizons, "k": [2, 3]},
            fixed={"d": 27},
        )
        return sbou_dist.run(experiment, tmp_path / name, workers=workers).load()

    expected = run_experiment("one_worker", [274, 500, 4384], 1)
    actual = run_experiment("two_workers", [274, 500, 4384], 2)
    assert expected["accuracy"].notnull().all()
    assert expected.equals(actual)
    assert run_experiment("one_horizon", [274], 2).equals(expected.sel(T=[274]))


@pytest.mark.parametrize(
    ("estimator", "parameters", "expected"),
    [
        ("spectral", {"T": 274, "theta": 0.8, "B": 0.01, "k": 3}, 0.645),
        ("spectral", {"T": 1096, "theta": 0.5, "B": 0.05, "k": 2}, 0.853),
        ("correlation", {"T": 1096, "theta": 0.5, "B": 0.01, "k": 3}, 0.682),
        ("correlation", {"T": 274, "theta": 1, "B": 0.01, "k": 5, "noise_correlation": 0.5}, 0.312),
        ("spectral", {"T": 274, "theta": 1, "B": 0.01, "k": 2, "noise_correlation": 0.5}, 0.561),
    ],
)
def test_accuracy_matches_published_tables(estimator, parameters, expected):
    """The tolerance is four standard errors, plus 0.02 for the error of the fitted settings."""
    settings = {"threshold": "power", "correlation_starts": 2}
    accuracies = compute_outcomes(range(60), estimator=estimator, **settings, **parameters)[
        "accuracy"
    ]
    assert accuracies.mean() == pytest.approx(
        expected, abs=0.02 + 4 * accuracies.std() / np.sqrt(60)
    )


def test_user_estimator_failure_or_mutation_does_not_affect_other_cells():
    def mutate_moments(moments, k, rng):
        moments.gram[:] = 0
        return {"labels": np.arange(moments.dimension) * k // moments.dimension, "k": 3}

    study = SbouStudy(
        ComponentRequest(
            {"mutate_moments": mutate_moments, "wrong_shape": lambda moments, k, rng: [0, 1]}
        )
    )
    cells = [
        make_cell(name, study, d=10, T=50) for name in ("mutate_moments", "wrong_shape", "spectral")
    ]
    scores, failure, spectral_scores = study.replicate(cells, Streams(0))
    assert scores == {"accuracy": 1, "ari": 1, "k_hat": 3, "k_correct": 0}
    assert "labels must have shape (10,), not shape (2,)" in str(failure)
    assert [spectral_scores] == study.replicate(cells[2:], Streams(0))


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"k": 3, "B": [[1, 0], [0, 1]]}, "B has size 2, but k = 3"),
        ({"B": [[1, 0], [0, 1]], "b_within": 0.3}, "b_within would have no effect"),
        ({"d": 3, "theta": [1, 1]}, "theta has size 2, but d = 3"),
        ({"median_entry": 0.3, "psi2": 1}, "psi2 would have no effect"),
        ({"weight_low": 2}, "above weight_high"),
        ({"d": 5, "group_shares": [1, 100]}, "would be empty"),
        ({"noise_correlation": -0.5}, "above -0.02041"),
        ({"d": 2, "noise_covariance": [[1, 2], [2, 1]]}, "positive definite"),
        ({"d": 2, "noise_covariance": [[1, 0.5], [0, 1]]}, "symmetric"),
        ({"scheme": "exact", "jumps": "gamma"}, "no exact scheme"),
        ({"sampling": "irregular"}, "substeps"),
        ({"time_averaging": True}, "substeps"),
        ({"d": 3, "labels": [0, 1]}, "labels has size 2, but d = 3"),
        ({"d": 3, "labels": ["a", "b", "c"]}, "labels has 3 groups, but k = 2"),
        ({"jump_rate": 1e4}, "jumps in a simulation step"),
        ({"T": 1e12}, "simulation steps"),
    ],
)
def test_inconsistent_parameters_are_rejected(parameters, message):
    with pytest.raises(InputError, match=message):
        make_cell(**parameters)


@pytest.mark.parametrize(
    ("lines", "expected_phrases"),
    [
        ("thetta = 0.5", ["thetta", "theta"]),
        ("theta = 1.5", ["theta", "at most 1"]),
        ("d = 4\nk = 5", ["k = 5", "lower k"]),
        ("d = 100\nT = 2", ["T = 2", "raise T"]),
        ("psi1 = 0.1\npsi2 = -3", ["unstable", "Raise psi1"]),
    ],
)
def test_invalid_experiment_prints_one_error_and_creates_no_store(
    sbou, tmp_path, lines, expected_phrases
):
    (tmp_path / "bad.toml").write_text(
        f'study = "sbou"\nseed = 1\nreplications = 2\n[fixed]\n{lines}\n'
    )
    process = sbou("run", "bad.toml")
    assert process.returncode == 2
    assert all(phrase in process.stderr for phrase in expected_phrases), process.stderr
    assert process.stderr.count("error:") == 1
    assert "Traceback" not in process.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["bad.toml"]
