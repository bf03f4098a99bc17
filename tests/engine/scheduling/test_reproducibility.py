import random
import time

import numpy as np
import pytest

from sbou_dist import InputError, status
from tests.engine.toy_study import make_experiment, run_quietly


def draw_unseeded(rng, n):
    return {"value": np.random.default_rng().normal()}


def draw_unseeded_beside_constant(rng, n):
    return {"value": np.random.default_rng().normal(), "size": n}


def draw_from_system(rng, n):
    return {"value": random.SystemRandom().random()}


def draw_with_constant_seed(rng, n):
    return {"value": np.random.default_rng(1).normal()}


def draw_with_replaced_generator(rng, n):
    rng = np.random.default_rng(1)
    return {"covered": rng.normal() > 0, "seconds": time.perf_counter()}


@pytest.mark.parametrize(
    ("study", "cause", "options"),
    [
        (draw_unseeded, r"uses np\.random\.default_rng\(\)", {}),
        (draw_unseeded, r"uses np\.random\.default_rng\(\)", {"workers": 1}),
        (draw_unseeded_beside_constant, "without a seed", {}),
        (draw_from_system, "is not reproducible", {}),
        (draw_with_constant_seed, r"ignores its argument rng and uses .*default_rng\(1\)", {}),
        (draw_with_replaced_generator, "whose seed is constant", {}),
    ],
)
def test_function_that_bypasses_rng_stops_the_run(tmp_path, study, cause, options):
    with pytest.raises(InputError, match=cause):
        run_quietly(make_experiment(study), tmp_path, **options)
    assert status(tmp_path).done == 0
    assert (
        run_quietly(make_experiment(lambda rng, n: {"value": rng.normal()}), tmp_path).computed
        == 24
    )


def draw_with_unused_fallback(rng, n):
    start = time.perf_counter()
    return {"value": (rng or np.random.default_rng()).normal(), "t": time.perf_counter() - start}


def draw_with_rounding_noise(rng, n):
    return {"value": rng.normal() * (1 + 1e-7 * random.SystemRandom().random())}


def draw_with_fixed_design(rng, n):
    return {"design": np.random.default_rng(1).normal(), "rare": rng.random() < 1e-9}


@pytest.mark.parametrize(
    "study",
    [
        lambda rng, n: {"value": n / 7},
        lambda rng, n: {"value": rng.random(), "t": time.perf_counter()},
        lambda rng, n: {"seconds": time.perf_counter()},
        lambda rng, n: {"value": np.random.default_rng(rng.integers(2**32)).normal()},
        draw_with_fixed_design,
        draw_with_unused_fallback,
        draw_with_rounding_noise,
    ],
    ids=[
        "constant",
        "with timing",
        "only timing",
        "derived seed",
        "fixed design",
        "fallback",
        "noise",
    ],
)
def test_reproducible_study_runs_and_extends(tmp_path, study):
    assert run_quietly(make_experiment(study), tmp_path).computed == 24
    assert run_quietly(make_experiment(study), tmp_path, replications=13).computed == 2
