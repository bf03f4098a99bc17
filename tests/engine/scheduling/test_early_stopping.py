import numpy as np
import pytest
from statsmodels.stats.proportion import proportion_confint

from sbou_dist import InputError
from sbou_dist.engine.scheduling.early_stopping import bound_standard_error
from tests.engine.toy_study import assert_cubes_equal, compute_cube, make_experiment, run_quietly


def draw_scaled_normal(rng, sigma, estimator):
    return {"x": sigma * len(estimator) * rng.normal()} if estimator != "no_metric" else {}


def make_target_experiment(value=0.1, **fields):
    target = {"metric": "x", "value": value, "minimum": 20}
    defaults = {"grid": {"sigma": [0.1, 0.5, 5]}, "estimators": ["a", "bb", "no_metric"]}
    return make_experiment(
        draw_scaled_normal, **{**defaults, "replications": 400, "target_mcse": target, **fields}
    )


def test_simulation_stops_at_first_checkpoint_that_meets_target(tmp_path):
    untruncated = compute_cube(make_target_experiment(target_mcse=None), tmp_path / "full")
    cube = compute_cube(make_target_experiment(), tmp_path / "s")
    checkpoints = [20, 25, 32, 40, 50, 63, 79, 99, 124, 155, 194, 243, 304, 380]
    counts = []
    for sigma in (0.1, 0.5, 5):
        x = untruncated["x"].sel(sigma=sigma, estimator="bb").values
        n = next((n for n in checkpoints if x[:n].std(ddof=1) / np.sqrt(n) <= 0.1), 400)
        assert (cube["status"].sel(sigma=sigma) == np.where(np.arange(400) < n, 1, 4)).all()
        counts.append(n)
    assert counts[0] == 20 < counts[1] < counts[2] == 400
    np.testing.assert_array_equal(cube["x"], untruncated["x"].where(cube["status"] == 1))
    assert run_quietly(make_target_experiment(), tmp_path / "s").computed == 0
    assert_cubes_equal(cube, tmp_path / "s")
    assert_cubes_equal(
        untruncated, compute_cube(make_target_experiment(target_mcse=None), tmp_path / "s")
    )


def test_stopping_point_is_independent_of_run_history(tmp_path):
    direct = compute_cube(make_target_experiment(), tmp_path / "direct", workers=2)
    run_quietly(make_target_experiment(estimators=["a"], replications=20), tmp_path / "steps")
    run_quietly(make_target_experiment(value=0.3), tmp_path / "steps")
    assert_cubes_equal(direct, compute_cube(make_target_experiment(), tmp_path / "steps"))


def test_target_rejects_shard_and_unknown_metric(tmp_path):
    with pytest.raises(InputError, match="cannot be used with `shard`"):
        run_quietly(make_target_experiment(), tmp_path / "s", shard="1/2")
    assert not (tmp_path / "s").exists()
    with pytest.raises(InputError, match="'y' is not among the results"):
        run_quietly(make_target_experiment(target_mcse={"metric": "y", "value": 1}), tmp_path / "s")


def draw_indicator(rng, probability, offset):
    return {"x": offset + (rng.random() < probability)}


@pytest.mark.parametrize("probability", [0.002, 0.998])
def test_rare_event_continues_until_true_error_meets_target(tmp_path, probability):
    target = {"metric": "x", "value": 0.0005}
    fields = {"grid": {}, "fixed": {"probability": probability, "offset": 0}}
    experiment = make_experiment(draw_indicator, replications=50_000, target_mcse=target, **fields)
    count = int(compute_cube(experiment, tmp_path / "s")["x"].count())
    assert probability * (1 - probability) / 0.0005**2 <= count < 50_000


@pytest.mark.parametrize(("constant", "expected_count"), [(2.5, 100), (0, 197), (1, 197)])
def test_constant_metric_stops(tmp_path, constant, expected_count):
    # Without events the bound is about 1.96 / n, and 197 is the first checkpoint above 196.
    fields = {"grid": {}, "fixed": {"probability": 0, "offset": constant}}
    target = {"metric": "x", "value": 0.01}
    experiment = make_experiment(draw_indicator, replications=1000, target_mcse=target, **fields)
    assert compute_cube(experiment, tmp_path / "s")["x"].count() == expected_count


@pytest.mark.parametrize("event_count", [0, 1, 7, 150])
def test_bound_matches_wilson_interval(event_count):
    upper = proportion_confint(event_count, 1000, method="wilson")[1]
    sample = (np.arange(1000) < event_count).astype(float)
    expected = np.sqrt(upper * (1 - upper) / 1000)
    assert bound_standard_error(sample) == pytest.approx(expected, rel=1e-3)
    if event_count:
        assert bound_standard_error(3 - 50 * sample) == pytest.approx(50 * expected, rel=1e-3)
