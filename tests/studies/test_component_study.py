"""Studies of a generator, estimators and scores, against loops that use no engine."""

import time
from collections import Counter

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from sbou_dist import Experiment, InputError, lazy_cube, merge, open_cube, plan, replay, status
from tests.engine.toy_study import assert_cubes_equal, compute_cube, run_quietly

SOURCE = """
import numpy as np

def generate(rng, n, mu=0.0):
    return {"x": rng.normal(mu, size=n), "mu": mu}

def fit_mean(data):
    return {"estimate": data["x"].mean()}

def fit_shrunk(data, penalty, scale=1.0):
    data["x"] *= scale / (1 + penalty)
    sign = "up" if data["x"].sum() > 0 else None
    return {"estimate": data["x"].mean(), "values": data["x"], "sign": sign, "model": object}

def compute_error(data, estimate, mu):
    return {"error": (estimate["estimate"] - mu) ** 2, "first": data["x"][0]}

def compute_size(data, estimate):
    return {"size": len(data["x"]) + 0.5}
"""
SHRUNK = "m.py:fit_shrunk"


@pytest.fixture
def experiment(tmp_path):
    (tmp_path / "m.py").write_text(SOURCE)
    return Experiment(
        "m.py:generate",
        estimators=[SHRUNK, "m.py:fit_mean"],
        scores="m.py:compute_error",
        options={"fit_shrunk": {"penalty": [0, 0.5]}},
        scenarios=[{"n": 3}, {"n": 11, "mu": 0.5}],
        arrays="values",
        replications=6,
        folder=tmp_path,
    )


def test_options_scores_arrays_and_texts_are_stored(experiment, tmp_path):
    cube = compute_cube(experiment, tmp_path / "s")
    labels = [f"{SHRUNK}(penalty=0)", f"{SHRUNK}(penalty=0.5)", "m.py:fit_mean"]
    assert cube["estimator"].values.tolist() == labels
    np.testing.assert_array_equal(cube["penalty"], [0, 0.5, np.nan])
    assert (cube["n"].dims, cube["mu"].values.tolist()) == (("scenario",), [0, 0.5])
    plain, shrunk, mean = (cube.isel(estimator=i, drop=True) for i in range(3))
    # The first estimator scales its data in place, which reaches no other estimator or score.
    xr.testing.assert_equal(plain["estimate"], mean["estimate"])
    xr.testing.assert_equal(shrunk["first"], mean["first"])
    xr.testing.assert_allclose(shrunk["estimate"], mean["estimate"] / 1.5)
    xr.testing.assert_allclose(cube["error"], (cube["estimate"] - cube["mu"]) ** 2)
    assert (shrunk["values"].count("values_dim_0") == cube["n"]).all()
    xr.testing.assert_allclose(shrunk["values"].mean("values_dim_0"), shrunk["estimate"])
    assert mean["values"].isnull().all() and (mean["sign"] == "").all()
    np.testing.assert_array_equal(shrunk["sign"], np.where(shrunk["estimate"] > 0, "up", ""))
    raw = xr.open_zarr(tmp_path / "s").load()
    assert set(raw.coords) == set(cube.coords)
    for name in cube.variables:
        np.testing.assert_array_equal(raw[name], cube[name])


def test_generator_runs_once_for_each_replication(tmp_path):
    calls = Counter()

    def generate(rng, n, replication):
        calls[n, replication] += 1
        return rng.normal(size=n)

    def fit_quantile(data, level, q):
        return {"value": np.quantile(data, q) * level}

    def fit_mean(data, rng):
        return {"value": data.mean() + rng.random()}

    experiment = Experiment(
        generate,
        estimators=[fit_quantile, fit_mean],
        options={"fit_quantile": {"q": [0.1, 0.5, 0.9]}},
        grid={"n": [5, 9], "level": [1, 2]},
        replications=10,
        timing=True,
    )
    cube = compute_cube(experiment, tmp_path)
    assert (cube["status"] == 1).all() and cube["status"].size == 160
    # One replication is computed twice, to check that the code is reproducible.
    assert Counter(calls.values()) == {1: 19, 2: 1}
    quantiles = cube["value"].isel(estimator=slice(3))
    np.testing.assert_array_equal(quantiles.sel(level=2), 2 * quantiles.sel(level=1))


def test_scenarios_equal_grid_cells_and_only_new_rows_run(experiment, tmp_path):
    grid = experiment.replace(scenarios=None, grid={"n": [3, 11, 30], "mu": [0, 0.5]})
    expected = compute_cube(grid, tmp_path / "grid")
    run_quietly(experiment.replace(scenarios=[{"n": 3}]), tmp_path / "s")
    rows = pd.DataFrame({"mu": [0.5, 0.0, 0.5], "n": [30, 3, 11]})
    assert run_quietly(experiment.replace(scenarios=rows), tmp_path / "s").computed == 2 * 18
    cube = open_cube(tmp_path / "s").load()
    assert cube["n"].values.tolist() == [3, 30, 11] and cube["scenario"].values.tolist() == [
        0,
        1,
        2,
    ]
    selected = expected.sel(n=cube["n"], mu=cube["mu"])
    for name in cube.data_vars:
        np.testing.assert_array_equal(cube[name], selected[name])
    assert run_quietly(tmp_path / "s", tmp_path / "s").computed == 0


def test_shards_equal_one_run(experiment, tmp_path):
    expected = compute_cube(experiment, tmp_path / "s")
    run_quietly(experiment, tmp_path / "a", shard="1/2")
    run_quietly(
        experiment.replace(scenarios=experiment.scenarios[::-1]), tmp_path / "b", shard="2/2"
    )
    assert merge(tmp_path / "merged", [tmp_path / name for name in "aba"]).complete
    assert_cubes_equal(expected, tmp_path / "merged")


@pytest.mark.slow
def test_workers_equal_a_serial_run(experiment, tmp_path):
    expected = compute_cube(experiment, tmp_path / "s")
    assert_cubes_equal(expected, compute_cube(experiment, tmp_path / "workers", workers=2))


@pytest.mark.slow
def test_lazy_cube_equals_the_store(experiment, tmp_path):
    expected = compute_cube(experiment, tmp_path / "s")
    xr.testing.assert_equal(lazy_cube(experiment, batch_size=4).compute(), expected)


@pytest.mark.parametrize(
    ("old", "new", "message", "selection", "count"),
    [
        (
            "(1 + penalty)",
            "(2 + penalty)",
            "code of m.py:fit_shrunk has",
            "estimator=fit_shrunk",
            24,
        ),
        pytest.param(
            "- mu) ** 2",
            "- mu) ** 4",
            "code of m.py:compute_error has",
            "all",
            36,
            marks=pytest.mark.slow,
        ),
        pytest.param(
            "size=n", "2, n", "code of m.py:generate has", "all", 36, marks=pytest.mark.slow
        ),
    ],
)
def test_edit_invalidates_only_its_component(
    experiment, tmp_path, old, new, message, selection, count
):
    run_quietly(experiment, tmp_path / "s")
    (tmp_path / "m.py").write_text(SOURCE.replace(old, new))
    with pytest.raises(InputError, match=message):
        run_quietly(experiment, tmp_path / "s")
    with pytest.raises(InputError, match="recomputed results differ"):
        run_quietly(experiment, tmp_path / "s", accept_code_change=True)
    assert run_quietly(experiment, tmp_path / "s", recompute=selection).computed == count
    assert_cubes_equal(compute_cube(experiment, tmp_path / "fresh"), tmp_path / "s")


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ('"values": data["x"]', '"values": data["x"][::-1]'),
        pytest.param('"up"', '"on"', marks=pytest.mark.slow),
    ],
)
def test_arrays_and_texts_are_verified(experiment, tmp_path, old, new):
    run_quietly(experiment, tmp_path / "s")
    (tmp_path / "m.py").write_text(SOURCE.replace(old, new))
    with pytest.raises(InputError, match=r"the checksum of (values|sign)"):
        run_quietly(experiment, tmp_path / "s", accept_code_change=True)
    run_quietly(experiment, tmp_path / "edited")
    with pytest.raises(InputError, match=r"the checksum of (values|sign)"):
        merge(tmp_path / "m", [tmp_path / "s", tmp_path / "edited"], accept_code_change=True)


def test_added_outputs_are_backfilled_and_removed_ones_are_retained(experiment, tmp_path):
    store, minimal = tmp_path / "s", experiment.replace(arrays=[])
    run_quietly(minimal, store)
    full = experiment.replace(scores=["m.py:compute_error", "m.py:compute_size"], timing=True)
    assert run_quietly(full, store).computed == 36
    cube, expected = open_cube(store).load(), compute_cube(full, tmp_path / "fresh")
    assert_cubes_equal(cube.drop_vars("cpu_seconds"), expected.drop_vars("cpu_seconds"))
    assert cube["cpu_seconds"].notnull().all()
    assert run_quietly(full, store, replications=7).computed == 6
    assert run_quietly(minimal, store, replications=8).computed == 6
    assert open_cube(store)["size"].count() == 42
    extended = full.replace(options={"fit_shrunk": {"penalty": [0.5, 2]}}, replications=8)
    run_quietly(extended, store)
    assert open_cube(store)["size"].isel(estimator=slice(1, None)).notnull().all()


def test_timing_covers_only_the_estimator_and_not_its_first_call(tmp_path):
    state = {"is_cold": True}

    def spin_cpu(seconds):
        start = time.process_time()
        while time.process_time() < start + seconds:
            pass

    def generate(rng):
        spin_cpu(0.02)
        return rng.random()

    def fit_slowly(data):
        spin_cpu(0.1 if state.pop("is_cold", False) else 0.005)
        return {"value": data}

    experiment = Experiment(generate, estimators=fit_slowly, replications=2, timing=True)
    seconds = compute_cube(experiment, tmp_path)["cpu_seconds"]
    assert 0.005 <= seconds.min() <= seconds.max() < 0.02 and seconds.attrs["best"] == "min"


@pytest.mark.slow
def test_damaged_array_chunk_is_reported_and_recomputed(experiment, tmp_path):
    expected = compute_cube(experiment, tmp_path / "s")
    chunk = next((tmp_path / "s" / "values").glob("0.*"))
    chunk.write_bytes(chunk.read_bytes()[:-9])
    assert [item.file for item in status(tmp_path / "s").damaged] == [f"values/{chunk.name}"]
    with pytest.raises(InputError, match="damaged or missing"):
        open_cube(tmp_path / "s").load()
    assert run_quietly(experiment, tmp_path / "s").computed == 36
    assert_cubes_equal(expected, tmp_path / "s")


@pytest.mark.slow
def test_arrays_of_many_chunks_grow_shrink_and_merge(tmp_path):
    def replicate(rng, rows, columns=70):
        return {"matrix": rng.random((rows, columns))}

    def create_experiment(*rows):
        return Experiment(replicate, grid={"rows": rows}, arrays="matrix", replications=40)

    run_quietly(create_experiment(2), tmp_path / "s")
    run_quietly(create_experiment(2, 30, 9), tmp_path / "s", replications=37)
    stale_view = open_cube(tmp_path / "s")
    run_quietly(create_experiment(30), tmp_path / "s", recompute=["rows=30", "replication=3..35"])
    with pytest.raises(InputError, match="discarded results"):
        stale_view.load()
    run_quietly(create_experiment(9), tmp_path / "s")
    merge(tmp_path / "merged", tmp_path / "s")
    expected = compute_cube(create_experiment(30, 9, 2), tmp_path / "fresh")
    assert (
        expected["matrix"].count(["matrix_dim_0", "matrix_dim_1"]) == 70 * expected["rows"]
    ).all()
    assert_cubes_equal(expected, tmp_path / "s")
    assert_cubes_equal(expected, tmp_path / "merged")


def test_replay_returns_the_data(experiment, tmp_path):
    cube = compute_cube(experiment, tmp_path / "s")
    result = replay(tmp_path / "s", {"n": 11, "penalty": 0.5}, 4, out=tmp_path / "replay.nc")
    stored = cube.isel(scenario=1, estimator=1, replication=4)
    np.testing.assert_allclose(result["x"], 1.5 * stored["values"])
    assert result["mu"] == 0.5 and result["error"] == result["error"].attrs["stored"]
    xr.testing.assert_equal(xr.load_dataset(tmp_path / "replay.nc"), result)


@pytest.mark.slow
def test_plan_counts_arrays_and_refuses_too_many(experiment, tmp_path):
    large = experiment.replace(scenarios=[{"n": 10_000}], replications=1000)
    assert plan(large, tmp_path / "s", pilot_seconds=0).disk > 2 * 1000 * 10_000 * 8
    with pytest.raises(InputError, match=r"values in arrays \(for each result, values: 10000"):
        run_quietly(large, tmp_path / "s", replications=100_000)


def test_declarations_and_exclusions(experiment, tmp_path):
    declared = experiment.replace(
        metrics={"error": {"description": "squared error", "best": "min", "proportion": True}},
        exclude=[{"penalty": 0.5, "n": 3}, {"scenario": 1, "estimator": "fit_mean"}],
    )
    cube = compute_cube(declared, tmp_path / "s")
    assert cube["error"].attrs == {"long_name": "squared error", "share": 1, "best": "min"}
    assert cube["status"].isel(replication=0).values.tolist() == [[1, 3, 1], [1, 1, 3]]
    run_quietly(declared.replace(metrics={"error": {"best": "zero"}}), tmp_path / "s")
    assert open_cube(tmp_path / "s")["error"].attrs["best"] == "zero"


def test_named_estimators_of_one_function_take_options(tmp_path):
    def replicate(rng, estimator, replication, fraction=0.0):
        return {"value": rng.random() + fraction, "index": replication}

    options = {"trimmed": {"fraction": [1, 2]}}
    experiment = Experiment(
        replicate, estimators=["mean", "trimmed"], options=options, replications=3
    )
    cube = compute_cube(experiment, tmp_path)
    np.testing.assert_allclose((cube["value"] - cube["value"][0]).T, [[0, 1, 2]] * 3)
    assert (cube["index"] == cube["replication"]).all()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"options": {}}, "m.py:fit_shrunk has the argument penalty, which nothing supplies"),
        ({"options": {"fit_shrunk": [{"penalty": 1}, {"scale": 2}]}}, "requires penalty"),
        ({"options": {"fit_shrunk": {"penalty": 1, "scal": 2}}}, "did you mean scale"),
        (
            {"options": {"fit_shrunk": {"penalty": 1}, "fit_maen": {"a": 1}}},
            "did you mean fit_mean",
        ),
        ({"options": {"penalty": [1, 2]}}, r"options.penalty = .* should be a table"),
        ({"grid": {"penalty": [1, 2]}}, "penalty is both an axis and an option"),
        ({"scores": "m.py:fit_mean"}, "the score m.py:fit_mean must take data, estimate first"),
        ({"estimators": [SHRUNK, "mean"]}, "mean is a plain name"),
        ({"scenarios": [{"n": 3}, {"mu": 1}]}, r"scenarios\[1\] has no value of n"),
        ({"scenarios": [{"n": 3, "nu": 1}]}, "scenarios.nu is not a parameter"),
        ({"scenarios": "design.csv"}, "no such file"),
        ({"fixed": {"n": 3}}, r"n is in both the scenarios and \[fixed\]"),
        ({"metrics": {"error": {"best": "low"}}}, "metrics.error.best = 'low' should be"),
        ({"metrics": {"values": {"shape": [10**5, 10**4]}}}, "values in arrays"),
    ],
)
def test_invalid_experiment_is_rejected_before_store_creation(
    experiment, tmp_path, changes, message
):
    with pytest.raises(InputError, match=message):
        run_quietly(experiment.replace(**changes), tmp_path / "s")
    assert not (tmp_path / "s").exists()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('{"estimate": data["x"].mean()}', "0.5", "m.py:fit_mean must return a dict"),
        ('"first"', '"estimate"', "m.py:compute_error returns estimate, which the result already"),
        ('"values": data["x"]', '"values": "x"', "m.py:fit_shrunk must return a rectangular array"),
        ('"mu": mu', '"mu": iter(x for x in [])', "the result of m.py:generate cannot be copied"),
    ],
)
def test_invalid_result_names_its_component(experiment, tmp_path, old, new, message):
    (tmp_path / "m.py").write_text(SOURCE.replace(old, new))
    run_quietly(experiment, tmp_path / "s")
    assert message in status(tmp_path / "s").failures[0].message


def test_unseeded_generator_is_named_and_no_result_is_retained(experiment, tmp_path):
    (tmp_path / "m.py").write_text(SOURCE.replace("rng.normal", "np.random.default_rng().normal"))
    with pytest.raises(InputError, match=r"m\.py:generate is not reproducible"):
        run_quietly(experiment, tmp_path / "s")
    assert status(tmp_path / "s").done == 0
