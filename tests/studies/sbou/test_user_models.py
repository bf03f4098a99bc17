import numpy as np
import pytest
from scipy import sparse

from sbou_dist import InputError
from sbou_dist.studies.components import ComponentRequest
from sbou_dist.studies.sbou.study import SbouStudy
from tests.studies.sbou.replications import Streams, make_cell


def build_study(parameter, function, **values):
    request = ComponentRequest(
        parameter_functions={parameter: {"mine": function}}, parameter_names=list(values)
    )
    study = SbouStudy(request)
    return study, make_cell(study=study, **{"d": 4, "T": 50, parameter: "mine"} | values)


def test_graph_gives_the_drift_and_the_labels():
    def draw_graph(rng, d, weight):
        return sparse.csr_array(np.eye(d) + weight * np.eye(d, k=1)), ["y", "x", "x", "y"]

    study, cell = build_study("graph", draw_graph, weight=-3, psi2=1)
    arrays, root = study.replay(cell, Streams(0)), -np.sqrt(0.5)
    assert arrays["labels"][1].tolist() == [1, 0, 0, 1]
    assert arrays["drift"][1] == pytest.approx(2 * np.eye(4) + np.diag([root, -0.5, root], k=-1))
    assert not study.parameters[-1].shared


def test_jumps_enter_the_path_in_time_order_with_the_simulation_step():
    def draw_jumps(rng, steps, d, dt):
        increments = np.zeros((steps, d))
        increments[5::64, 1] = 1000 * dt
        return increments

    study, cell = build_study("jumps", draw_jumps, dt=0.02, substeps=2, psi2=0)
    increments = np.diff(study.replay(cell, Streams(0))["path"][1], axis=0)
    steps, series = np.nonzero(increments > 5)
    assert (steps.tolist(), set(series)) == (list(range(2, 2500, 32)), {1})
    previous_state = 10 * 0.98**62 / (1 - 0.98**64)
    expected = 10 - (1 - 0.98**2) * previous_state
    assert increments[steps, 1].mean() == pytest.approx(
        expected, abs=4 * np.sqrt(0.02 / len(steps))
    )


def test_filters_and_intercept_handle_heavy_tailed_jumps_with_a_mean():
    def draw_jumps(rng, steps, d, dt):
        return (rng.random((steps, d)) < dt) * (2 + rng.pareto(1.5, (steps, d)))

    study, cell = build_study("jumps", draw_jumps, d=10, T=1000)
    cells = [cell | {"estimator": "mle", "threshold": name} for name in ("oracle", "none")]
    oracle, unfiltered = study.replicate(cells, Streams(0))
    assert oracle["noise_error"] < 0.05
    assert max(oracle["drift_error"], unfiltered["drift_error"]) < 0.15


def test_jumps_that_fail_late_leave_shorter_horizons_done():
    calls = []

    def draw_jumps(rng, steps, d):
        calls.append(steps)
        return np.full((steps, d), 0 if len(calls) < 4 else np.nan)

    study, cell = build_study("jumps", draw_jumps)
    short, long = study.replicate([cell, cell | {"T": 1000}], Streams(0))
    assert "accuracy" in short
    assert "the jumps of mine must be finite" in str(long)


@pytest.mark.parametrize(
    ("parameter", "function", "values", "message"),
    [
        ("graph", lambda rng: np.eye(4), {}, r"mine must return \(adjacency, labels\)"),
        ("graph", lambda rng: (np.eye(3), [0] * 4), {}, r"\(4, 4\); got shape \(3, 3\)"),
        ("graph", lambda rng: (np.eye(4), [0]), {}, "labels of mine must have shape"),
        ("graph", lambda rng: (np.eye(4), [0, 1, 2, 0]), {}, "set k = 3"),
        ("graph", lambda rng: 1 / 0, {}, "ZeroDivisionError"),
        ("graph", lambda rng, T: None, {}, "mine cannot take T"),
        ("graph", lambda rng: None, {"b_within": 0.3}, "b_within would have no effect"),
        ("jumps", lambda rng, steps, d: np.zeros((d, steps)), {}, r"shape \(steps, d\)"),
        ("jumps", lambda rng, steps, d: np.full((steps, d), np.inf), {}, "must be finite"),
        ("jumps", lambda rng, n: None, {}, "has the argument n"),
        ("jumps", lambda rng: None, {"jump_scale": 3}, "jump_scale would have no effect"),
        ("jumps", lambda rng: None, {"scheme": "exact"}, "no exact scheme"),
    ],
)
def test_invalid_function_is_refused_before_the_run(parameter, function, values, message):
    with pytest.raises(InputError, match=message):
        study, cell = build_study(parameter, function, **values)
        study.check_draw(cell, Streams(0))
