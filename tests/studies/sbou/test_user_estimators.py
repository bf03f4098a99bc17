import numpy as np
import pytest

from sbou_dist import InputError
from sbou_dist.engine.study import OPTIONS
from sbou_dist.studies.components import ComponentRequest
from sbou_dist.studies.sbou.study import SbouStudy
from tests.studies.sbou.replications import Streams, make_cell

SMALL = {"d": 6, "T": 50}


def run_estimator(function, **request):
    study = SbouStudy(ComponentRequest({"mine": function}, **request))
    return study.replicate([make_cell("mine", study, **SMALL)], Streams(0))[0]


@pytest.mark.parametrize(
    "model",
    [
        {},
        {"substeps": 3, "sampling": "irregular", "levy_drift": 2},
        {"substeps": 4, "time_averaging": True, "measurement_noise": 0.2, "volatility": 0.5},
    ],
)
def test_path_and_moments_describe_the_same_data_at_each_horizon(model):
    def sum_path(path, times):
        cross = np.diff(path, axis=0).T @ path[:-1]
        result = {"drift": cross, "duration": times[-1], "rows": len(path)}
        path[:], times[:] = 0, 0
        return result

    def read_moments(moments, k, rng):
        return {"drift": moments.cross, "duration": moments.duration, "rows": moments.steps + 1}

    functions = {"first": sum_path, "second": sum_path, "moments": read_moments}
    study = SbouStudy(ComponentRequest(functions, arrays=["drift"]))
    model = {"d": 26, "threshold": "none", "intercept": "never", **model}
    cells = [make_cell(name, study, T=T, **model) for T in (30, 100) for name in functions]
    outcomes = study.replicate(cells, Streams(0))
    for *path_outcomes, expected in (outcomes[:3], outcomes[3:]):
        for actual in path_outcomes:
            assert actual["rows"] == expected["rows"]
            assert actual["duration"] == pytest.approx(expected["duration"])
            assert actual["drift"] == pytest.approx(expected["drift"], abs=2e-3)
    assert study.estimate_memory(cells) == 12 * 26 * 2400
    assert study.estimate_memory(cells[2::3]) == 0


def test_options_reach_only_their_estimator():
    def report(moments, k, rng, theta, replication, threshold=0.5, penalty=7):
        values = {"steps": moments.steps, "sum": theta + replication}
        return values | {"own_threshold": threshold, "own_penalty": penalty}

    study = SbouStudy(ComponentRequest({"report": report}))
    own, mle = (make_cell(name, study, theta=0.5, **SMALL) for name in ("report", "mle"))
    cells = [own, own | {OPTIONS: {"threshold": 2}}, mle, mle | {OPTIONS: {"threshold": "none"}}]
    default, with_option, filtered, unfiltered = study.replicate(cells, Streams(3))
    assert (default["sum"], default["own_threshold"], default["own_penalty"]) == (3.5, 0.5, 7)
    assert with_option == default | {"own_threshold": 2}
    assert [unfiltered] == study.replicate([mle | {"threshold": "none"}], Streams(3)) != [filtered]
    assert [p.name for p in study.list_options("robust_select")] == ["max_groups"]


def test_scores_apply_to_every_estimator_and_cannot_change_the_truth():
    def erase_truth(truth, estimate):
        truth.drift[:], estimate.drift[:] = 0, 0
        return {}

    def score_error(truth, estimate):
        error = np.linalg.norm(estimate.drift - truth.drift) / np.linalg.norm(truth.drift)
        return {"error": error, "has_model": "model" in estimate.details}

    estimators = {"mine": lambda path, d: {"drift": np.eye(d), "model": object()}}
    study = SbouStudy(ComponentRequest(estimators, {"erase": erase_truth, "error": score_error}))
    cells = [make_cell(name, study, **SMALL) for name in ("mine", "spectral")]
    outcomes = study.replicate(cells, Streams(0))
    assert [o["error"] for o in outcomes] == [o["drift_error"] for o in outcomes]
    assert [o["has_model"] for o in outcomes] == [1, 0]


def test_text_labels_are_stored_as_numbers_beside_the_true_ones():
    result = {"labels": list("bbbaab"), "unstored": np.ones(3)}
    outcome = run_estimator(lambda path: result, arrays=["labels", "drift"], timing=True)
    assert outcome["labels"].tolist() == [1, 1, 1, 0, 0, 1]
    assert outcome["true_labels"].tolist() == [0, 0, 0, 1, 1, 1]
    assert outcome.keys() == {"accuracy", "ari", "labels", "true_labels", "cpu_seconds"}


@pytest.mark.parametrize(
    ("result", "message"),
    [
        (None, "mine returned an invalid result: its labels must have shape (6,), not None"),
        ({"drift": np.ones(6)}, "drift must have shape (6, 6), not shape (6,)"),
        ({"label": np.ones(6)}, "the metric label of mine must be one real number"),
        ({"labels": np.ones(6), "accuracy": 1}, "mine returns accuracy, which the result already"),
    ],
)
def test_invalid_result_fails_with_the_function_name(result, message):
    assert message in str(run_estimator(lambda path: result))


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda data: {}, "mine must take moments, k, rng first"),
        (lambda path, bandwidth: {}, "mine has the argument bandwidth, which nothing supplies"),
    ],
)
def test_invalid_signature_is_refused(function, message):
    with pytest.raises(InputError, match=message):
        run_estimator(function)


def test_path_size_limit_applies_only_to_path_estimators():
    make_cell("spectral", T=1e6)
    with pytest.raises(InputError, match="1,200,000,000 values"):
        make_cell("robust", T=1e6)
