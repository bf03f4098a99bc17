import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from sbou_dist import Experiment
from sbou_dist.cube.parameter_values import canonicalize_value, serialize_canonical_value
from sbou_dist.engine.random_streams import ReplicationStreams, compute_simulation_key
from sbou_dist.engine.scheduling import work_queue
from tests.engine.toy_study import assert_cubes_equal, compute_cube, make_experiment, run_quietly


def test_extended_run_matches_single_run(tmp_path, monkeypatch):
    expected = compute_cube(make_experiment(replications=200), tmp_path / "single", workers=1)
    run_quietly(make_experiment(replications=120), tmp_path / "extended", workers=2)
    monkeypatch.setattr(work_queue, "_MAX_BATCH_RESULTS", 7)
    assert run_quietly(make_experiment(replications=200), tmp_path / "extended").computed == 2 * 80
    assert_cubes_equal(expected, tmp_path / "extended")
    assert len(np.unique(expected["average"])) == 400


def test_sbou_cube_is_independent_of_worker_count(tmp_path):
    experiment = Experiment(
        "sbou",
        replications=6,
        estimators=["spectral", "correlation"],
        grid={"d": [12, 20], "T": [30, 60]},
    )
    expected = compute_cube(experiment, tmp_path / "one", workers=1)
    assert (expected["status"] == 1).all()
    assert_cubes_equal(expected, compute_cube(experiment, tmp_path / "two", workers=2))
    assert_cubes_equal(expected, compute_cube(experiment, tmp_path / "serial"))


def test_seed_is_independent_of_cell_notation(tmp_path):
    fixed_cube = compute_cube(make_experiment(grid={}, fixed={"n": 8, "mu": 0.3}), tmp_path / "a")
    grid = {"mu": [1, 0.1 + 0.2, 0.3], "n": [8.0, 3]}
    grid_cube = compute_cube(make_experiment(grid=grid, fixed={"sigma": 1}), tmp_path / "b")
    assert grid_cube["mu"].values.tolist() == [0.3, 1]
    np.testing.assert_array_equal(fixed_cube["average"], grid_cube["average"].sel(n=8, mu=0.3))


def test_new_parameter_at_its_default_keeps_seeds(tmp_path):
    expected = compute_cube(make_experiment(lambda rng, n: {"u": rng.random()}), tmp_path / "old")
    assert_cubes_equal(
        expected,
        compute_cube(
            make_experiment(lambda rng, n, new_parameter=2: {"u": rng.random()}), tmp_path / "new"
        ),
    )


def test_shared_parameters_and_estimators_use_same_data(tmp_path):
    def draw_uniform(rng, n, threshold, estimator):
        return {"u": rng.random()}

    grid = {"n": [1, 2], "threshold": [1, 2]}
    u = compute_cube(
        make_experiment(draw_uniform, grid=grid, shared=["threshold"], estimators=["a", "b"]),
        tmp_path,
    )["u"]
    assert (u == u.isel(threshold=0, estimator=0)).all()
    assert (u.sel(n=1) != u.sel(n=2)).all()


def test_streams_are_uniform_and_uncorrelated():
    def draw_first_values(seed, value, name):
        key = compute_simulation_key(seed, {"n": value})
        return [ReplicationStreams(key, r).create_generator(name).random() for r in range(4000)]

    draws = np.array([draw_first_values(*case) for case in ["01a", "11a", "02a", "01b"]])
    draws = np.vstack([draws, np.roll(draws[0], 1)])
    assert min(stats.kstest(row, "uniform").pvalue for row in draws) > 1e-3
    assert np.abs(np.corrcoef(draws) - np.eye(5)).max() < 4 / np.sqrt(4000)


def test_generators_spawn_reproducibly():
    def draw_from_children():
        rng = ReplicationStreams(b"key", 0).create_generator("rng")
        return [child.random() for _ in range(2) for child in rng.spawn(2)]

    assert draw_from_children() == draw_from_children()
    assert len(set(draw_from_children())) == 4


@settings(derandomize=True, database=None, deadline=None)
@given(st.integers(-5000, 5000), st.integers(1, 5000), st.floats(allow_nan=False))
def test_canonicalization_removes_only_rounding_errors(a, b, x):
    assert canonicalize_value(a * 0.001) == a / 1000
    assert canonicalize_value(a * (1 / b)) == pytest.approx(a / b, rel=1e-14, abs=0)
    assert canonicalize_value(x) == pytest.approx(x, rel=1.1e-14, abs=0)
    assert canonicalize_value(canonicalize_value(x)) == canonicalize_value(x)
    assert (
        serialize_canonical_value(float(a))
        == serialize_canonical_value(a)
        != serialize_canonical_value(str(a))
    )


def test_true_and_one_serialize_differently():
    assert serialize_canonical_value(True) != serialize_canonical_value(1)
    assert canonicalize_value(1 - 2 / 3) == 1 / 3
