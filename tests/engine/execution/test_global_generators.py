import functools
import random

import numba
import numpy as np
import pytest
from scipy import stats
from scipy.stats import norm

from sbou_dist import Experiment, InputError, lazy_cube, replay
from sbou_dist.api.study_loading import build_design
from sbou_dist.engine.execution.batch import Batch, run_slices
from sbou_dist.engine.execution.global_generators import GlobalSeeder
from tests.engine.execution.studies import (
    collect_values,
    create_batch,
    run_supervised,
    write_experiment,
)
from tests.engine.toy_study import assert_cubes_equal, compute_cube, make_experiment, run_quietly

FROZEN = stats.expon(2.0)
GENERATOR = np.random.default_rng(1)
SETTINGS = {"sampler": functools.partial(random.Random(1).gauss, 0)}
SEEDED_DISTRIBUTION = stats.norm()
SEEDED_DISTRIBUTION.random_state = 1


@numba.njit
def draw_compiled():
    return np.random.random(), random.random()  # noqa: NPY002


def draw_from_globals(rng, n, estimator="a"):
    values = (np.random.random(), random.random(), norm.rvs(), FROZEN.rvs(), rng.random())  # noqa: NPY002
    return {f"value_{index}": value for index, value in enumerate(values)}


def run_in_process(experiment):
    design = build_design(experiment)
    return run_slices(design.study, create_batch(design))


def test_global_draws_are_distinct_paired_and_equal_in_every_mode(tmp_path):
    experiment = make_experiment(draw_from_globals, replications=30, estimators=["a", "b"])
    cube = compute_cube(experiment, tmp_path / "serial")
    values = cube.drop_vars("status").to_dataarray()
    assert len(np.unique(values.sel(estimator="a"))) == 5 * 2 * 30
    np.testing.assert_array_equal(values.sel(estimator="a"), values.sel(estimator="b"))
    report = run_quietly(experiment, tmp_path / "workers", workers=1)
    assert report.warning_count == 0
    assert_cubes_equal(cube, tmp_path / "workers")
    lazy = lazy_cube(experiment, batch_size=7).compute(scheduler="threads", num_workers=2)
    assert_cubes_equal(cube, lazy)
    replayed = replay(tmp_path / "serial", {"n": 8, "estimator": "b"}, 17, experiment=experiment)
    for name in cube.attrs["metrics"]:
        assert replayed[name] == replayed[name].attrs["stored"]


@pytest.mark.parametrize("seed", range(3))
def test_rare_global_draws_do_not_depend_on_batch_boundaries(seed):
    def draw_rarely(rng):
        return {"value": random.random() if rng.random() < 0.05 else -1.0}

    experiment = Experiment(draw_rarely, seed=seed, replications=200)
    design = build_design(experiment)
    (slice_,) = create_batch(design).slices
    singles = [Batch([slice_.select_range(i, i + 1)]) for i in range(200)]
    expected = np.hstack([collect_values(run_slices(design.study, b), "value") for b in singles])
    assert (expected > 0).any()
    np.testing.assert_array_equal(collect_values(run_in_process(experiment), "value"), expected)


def test_fast_study_that_uses_only_rng_is_rarely_seeded(monkeypatch):
    seeds, seed_generators = [], GlobalSeeder.seed_generators
    monkeypatch.setattr(
        GlobalSeeder, "seed_generators", lambda s, seed: seeds.append(seed_generators(s, seed))
    )
    run_in_process(Experiment(lambda rng: {"value": rng.random()}, replications=5000))
    assert 0 < len(seeds) < 500


def test_numba_is_seeded_even_if_a_replication_imports_it(tmp_path):
    source = """
        import functools, random
        import numpy as np
        @functools.cache
        def compile_sampler():
            import numba
            return numba.njit(lambda: np.random.random() + random.random())
        def replicate(rng):
            return {"value": compile_sampler()()}
    """
    experiment = write_experiment(tmp_path, source, replications=20)
    expected = collect_values(run_in_process(experiment), "value")
    assert len(np.unique(expected)) == 20
    np.testing.assert_array_equal(collect_values(run_supervised(experiment), "value"), expected)


def test_serial_run_restores_global_states_of_caller(tmp_path):
    seed_compiled = numba.njit(lambda: (np.random.seed(3), random.seed(4)))  # noqa: NPY002
    source = "import random\nrandom.seed(0)\ndef replicate(rng): return {'u': random.random()}"
    draws = []
    for experiment in (None, write_experiment(tmp_path, source, replications=3)):
        np.random.seed(1)  # noqa: NPY002
        random.seed(2)
        seed_compiled()
        if experiment:
            run_quietly(experiment, tmp_path / "store")
        draws.append((np.random.random(), random.random(), draw_compiled()))  # noqa: NPY002
    assert draws[0] == draws[1]


def test_sbou_estimator_draws_do_not_depend_on_other_estimators():
    def draw_drift(moments, k, rng):
        return {"drift": norm.rvs(size=(6, 6))}

    def draw_other_drift(moments, k, rng):
        return {"drift": norm.rvs(size=(6, 6))}

    experiment = Experiment("sbou", replications=3, fixed={"d": 6, "T": 20, "k": 2})
    alone, together = (
        collect_values(run_in_process(experiment.replace(estimators=estimators)), "drift_error")
        for estimators in ([draw_drift], [draw_other_drift, draw_drift])
    )
    assert np.isfinite(alone).all()
    np.testing.assert_array_equal(alone[0], together[1])


@pytest.mark.parametrize(
    ("study", "name"),
    [
        (lambda rng, n: {"u": GENERATOR.random()}, "GENERATOR"),
        (lambda rng, n: {"u": GENERATOR.spawn(1)[0].random()}, "GENERATOR"),
        (lambda rng, n: {"u": SETTINGS["sampler"](1)}, r"SETTINGS\['sampler'\]"),
        (lambda rng, n: {"u": SEEDED_DISTRIBUTION.rvs()}, "SEEDED_DISTRIBUTION"),
    ],
)
def test_draw_from_module_generator_stops_run_by_name(study, name):
    with pytest.raises(InputError, match=f"draws from {name}"):
        run_in_process(make_experiment(study))


def test_module_generator_stops_study_process():
    with pytest.raises(InputError, match="draws from GENERATOR"):
        run_supervised(make_experiment(lambda rng, n: {"u": GENERATOR.random()}))


def test_module_generator_without_draws_is_accepted():
    experiment = make_experiment(lambda rng, n: {"u": SEEDED_DISTRIBUTION.rvs(random_state=rng)})
    assert (collect_values(run_in_process(experiment), "status") == 1).all()
