"""Tests of verification by recomputation and of `recompute`, in `run`, `plan` and `merge`."""

import os
import shutil
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from sbou_dist import Experiment, InputError, merge, open_cube, plan, status
from sbou_dist.cube.store import StoredCube
from sbou_dist.engine.scheduling import runner, store_update, verification
from sbou_dist.engine.scheduling.cost_estimation import Plan
from sbou_dist.engine.study import Metric
from sbou_dist.studies.sbou.registry import ESTIMATORS, FILTER_VERSIONS
from tests.engine.toy_study import (
    assert_cubes_equal,
    compute_cube,
    make_experiment,
    run_quietly,
    snapshot_directory,
)

SOURCE = """
def fit_a(x): return {"y": x}
def fit_b(x): return {"y": 2 * x}
def fit_c(x): return {"y": 3 * x}
FITS = {"a": fit_a, "b": fit_b, "c": fit_c}
def replicate(rng, n, estimator):
    return FITS[estimator](rng.random())
"""
SBOU = Experiment(
    "sbou",
    replications=4,
    estimators=["spectral", "mle"],
    grid={"threshold": ["adaptive", "none"]},
    fixed={"d": 6, "T": 20},
)


@pytest.fixture
def edit_study(tmp_path):
    """Return a function that writes SOURCE with a replacement, and returns its experiment."""

    def write_source(old="", new="", estimators="abc"):
        assert old in SOURCE
        (tmp_path / "study.py").write_text(SOURCE.replace(old, new))
        return make_experiment("study.py:replicate", folder=tmp_path, estimators=list(estimators))

    return write_source


def draw_with_offset(rng, n):
    start, u = time.perf_counter(), rng.random()
    offset = float(os.environ.get("OFFSET", 0)) * (u < float(os.environ.get("OFFSET_BELOW", 1)))
    return {"u": u + offset, "t": time.perf_counter() - start}


def test_changed_input_is_refused_by_run_plan_and_merge(tmp_path, monkeypatch):
    experiment, old, new = make_experiment(draw_with_offset), tmp_path / "old", tmp_path / "new"
    run_quietly(experiment, old)
    run_quietly(experiment, tmp_path / "same")
    assert merge(tmp_path / "merged", [old, tmp_path / "same"]).complete
    monkeypatch.setenv("OFFSET", "100")
    run_quietly(experiment, new)
    before = snapshot_directory(tmp_path)
    message = r"(?s)replication \d+ of n=\d has u = 0\.\d+ in the store, but 100\..*recompute='all'"
    with pytest.raises(InputError, match=message):
        run_quietly(experiment, old, replications=20, accept_code_change=True, workers=1)
    with pytest.raises(InputError, match=message):
        run_quietly(experiment.replace(grid={"n": [5]}), old)
    with pytest.raises(InputError, match=message):
        plan(experiment, old, replications=20, pilot_seconds=0)
    for target, sources in [(tmp_path / "out", [old, new]), (old, [new])]:
        with pytest.raises(
            InputError, match=r"u in replication 0 of n=3 is 0\.\d+ in .* and 100\."
        ):
            merge(target, sources, accept_code_change=True)
    assert snapshot_directory(tmp_path) == before


@pytest.mark.parametrize(
    ("offset", "below", "processor", "is_accepted"),
    [
        (1e-7, 1, None, True),
        (1e-3, 1, None, False),
        (1, 0.03, None, False),
        (1, 0.03, "other", True),
        (1, 1, "other", False),
    ],
)
def test_only_rounding_differences_are_accepted(
    tmp_path, monkeypatch, offset, below, processor, is_accepted
):
    experiment = make_experiment(draw_with_offset, replications=100)
    run_quietly(experiment, tmp_path)
    monkeypatch.setattr(verification, "_ROUTINE_LIMITS", (60.0, 200))
    monkeypatch.setenv("OFFSET", str(offset))
    monkeypatch.setenv("OFFSET_BELOW", str(below))
    if processor:
        monkeypatch.setattr(runner, "get_processor_id", lambda: processor)
    if is_accepted:
        assert run_quietly(experiment, tmp_path, replications=101).computed == 2
    else:
        with pytest.raises(InputError, match="recomputed results differ"):
            run_quietly(experiment, tmp_path, replications=101)


def test_slow_study_pays_one_replication_per_component(tmp_path, monkeypatch):
    calls = []

    def count_calls(rng, n, estimator):
        calls.append(estimator)
        return {"u": rng.random()}

    monkeypatch.setattr(verification, "_ROUTINE_LIMITS", (0.0, 200))
    experiment = make_experiment(count_calls, estimators=["a", "b"])
    for replications, expected_count in [(10, 40 + 2), (10, 0), (20, 40 + 2)]:
        calls.clear()
        run_quietly(experiment, tmp_path, replications=replications)
        assert len(calls) == expected_count


def test_fix_of_one_estimator_recomputes_only_that_one(tmp_path, edit_study, sbou):
    run_quietly(edit_study(), store := tmp_path / "e.zarr")
    fixed, before = edit_study("2 * x", "4 * x"), snapshot_directory(store)
    for options in [
        {},
        {"accept_code_change": True},
        {"recompute": "estimator=a"},
        {"recompute": ["estimator=b", "n=3"]},
    ]:
        with pytest.raises(InputError, match=r"recompute=\{'estimator': 'b'\}"):
            run_quietly(fixed, store, **options)
    assert snapshot_directory(store) == before
    assert plan(fixed, store, recompute={"estimator": "b"}, pilot_seconds=0).results_left == 24
    (tmp_path / "e.toml").write_text(
        'study = "study.py:replicate"\nseed = 7\nreplications = 12\n'
        'estimators = ["a", "b", "c"]\ngrid.n = [3, 8]'
    )
    assert (
        "24 new results" in sbou("run", "e.toml", "--serial", "--recompute", "estimator=b").stderr
    )
    assert_cubes_equal(compute_cube(fixed, tmp_path / "fresh"), store)


@pytest.mark.parametrize(
    ("selection", "expected"),
    [
        ("all", 24),
        (["n>3", "replication=0..4"], 5),
        ({"mu": 0}, 24),
        ("m=3", "not a dimension"),
        ({"n": 4}, "not a value of n"),
        ({}, "selection is empty"),
    ],
)
def test_recompute_takes_any_selection(tmp_path, selection, expected):
    cube = compute_cube(make_experiment(), tmp_path)
    if isinstance(expected, str):
        with pytest.raises(InputError, match=expected):
            run_quietly(make_experiment(), tmp_path, recompute=selection)
    else:
        assert run_quietly(make_experiment(), tmp_path, recompute=selection).computed == expected
    assert_cubes_equal(cube, tmp_path)


@pytest.mark.parametrize("step", ["discard_results", "reconcile_status"])
def test_interrupted_recompute_never_mixes_results(tmp_path, edit_study, monkeypatch, step):
    run_quietly(edit_study(), store := tmp_path / "store")
    fixed = edit_study("2 * x", "4 * x")

    def interrupt_run(*arguments):
        raise SystemExit

    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(store_update, step, interrupt_run)
        patch.setattr(runner._Run, "_verify_update", lambda self, update: update)
        run_quietly(fixed, store, recompute="estimator=b")
    if step == "discard_results":
        with pytest.raises(InputError, match="has changed"):
            run_quietly(fixed, store)
    else:
        assert run_quietly(fixed, store).computed == 24
        assert_cubes_equal(compute_cube(fixed, tmp_path / "fresh"), store)


@pytest.mark.parametrize(
    "result",
    ['{"y": 2 * x, "z": x}', '{"y": 2 * x} | ({"z": 1} if x > 0.9 else {})'],
    ids=["common", "rare"],
)
def test_new_metric_recomputes_only_its_estimator(tmp_path, edit_study, monkeypatch, result):
    monkeypatch.setattr(verification, "_CHANGE_LIMITS", (0.0, 0))
    run_quietly(edit_study(estimators="ab"), store := tmp_path / "store")
    assert run_quietly(edit_study(), store).computed == 24
    edited = edit_study('{"y": 2 * x}', result)
    assert run_quietly(edited, store, accept_code_change=True).computed == 24
    assert open_cube(store)["z"].notnull().any()
    assert_cubes_equal(compute_cube(edited, tmp_path / "fresh"), store)


def test_merge_accepts_edited_code_only_if_shared_results_verify_it(tmp_path, edit_study):
    old, disjoint, overlapping, out = (tmp_path / name for name in "abcd")
    run_quietly(edit_study(), old, shard="1/2")
    edited = edit_study("2 * x", "x + x")
    run_quietly(edited, disjoint, shard="2/2")
    run_quietly(edited, overlapping, replications=1)
    with pytest.raises(InputError, match=r"has changed \(in fit_b\)"):
        merge(out, [old, overlapping])
    with pytest.raises(InputError, match="share no result of n=3 estimator=b"):
        merge(out, [old, disjoint], accept_code_change=True)
    assert not out.exists()
    assert merge(out, [old, disjoint, overlapping], accept_code_change=True).complete
    assert run_quietly(edited, out).computed == 0


def test_built_in_version_invalidates_only_its_component(tmp_path, monkeypatch):
    expected = compute_cube(SBOU, store := tmp_path / "old")
    monkeypatch.setitem(ESTIMATORS, "mle", replace(ESTIMATORS["mle"], numerics_version=99))
    assert run_quietly(SBOU.replace(estimators=["spectral"]), store).computed == 0
    with pytest.raises(InputError, match=r"recompute=\{'estimator': 'mle'\}"):
        run_quietly(SBOU, store, accept_code_change=True)
    run_quietly(SBOU, tmp_path / "new", replications=1)
    with pytest.raises(InputError, match="for mle, the numerics version"):
        merge(tmp_path / "out", [store, tmp_path / "new"], accept_code_change=True)
    assert run_quietly(SBOU, store, recompute="estimator=mle").computed == 8
    monkeypatch.setitem(FILTER_VERSIONS, "none", 99)
    with pytest.raises(InputError, match=r"recompute=\{'threshold': 'none'\}"):
        run_quietly(SBOU, store)
    assert run_quietly(SBOU, store, recompute="threshold=none").computed == 8
    assert_cubes_equal(expected, store)


def test_built_in_metric_makes_only_its_estimator_stale(tmp_path, monkeypatch):
    run_quietly(SBOU, tmp_path)
    mle = ESTIMATORS["mle"]
    monkeypatch.setitem(ESTIMATORS, "added", replace(mle, metrics=(Metric("other", ""),)))
    assert run_quietly(SBOU, tmp_path).computed == 0
    extended = replace(
        mle,
        metrics=(*mle.metrics, Metric("other", "")),
        compute_scores=lambda *arguments: {**mle.compute_scores(*arguments), "other": 1.0},
    )
    monkeypatch.setitem(ESTIMATORS, "mle", extended)
    assert run_quietly(SBOU.replace(estimators=["spectral"]), tmp_path).computed == 0
    assert status(tmp_path).outdated == 8
    assert run_quietly(SBOU, tmp_path).computed == 8
    assert (open_cube(tmp_path)["other"].sel(estimator="mle") == 1).all()


@pytest.mark.parametrize("factor", [1, 2])
def test_built_in_results_are_verified(tmp_path, monkeypatch, factor):
    run_quietly(SBOU, tmp_path)
    mle = ESTIMATORS["mle"]

    def fit_scaled(*arguments):
        estimate = mle.fit(*arguments)
        return replace(estimate, drift=estimate.drift * np.float32(factor + 1e-6))

    monkeypatch.setitem(ESTIMATORS, "mle", replace(mle, fit=fit_scaled))
    if factor == 1:
        assert run_quietly(SBOU, tmp_path, replications=5).computed == 4
    else:
        with pytest.raises(InputError, match="estimator=mle has drift_error"):
            run_quietly(SBOU, tmp_path, replications=5)


@pytest.mark.parametrize("is_edited", [False, True])
def test_store_of_release_0_2_is_verified_once(tmp_path, monkeypatch, is_edited):
    shutil.copytree(Path(__file__).parents[2] / "cube" / "stores", tmp_path, dirs_exist_ok=True)
    store, file, study = tmp_path / "format-1", tmp_path / "experiment.toml", tmp_path / "study.py"
    if is_edited:
        study.write_text(study.read_text().replace('"u": u', '"u": -u'))
        before = snapshot_directory(store)
        with pytest.raises(InputError, match=r"(?s)has u = .*global generator"):
            run_quietly(file, store, shard="1/2")
        assert snapshot_directory(store) == before
    else:
        assert run_quietly(file, store, shard="1/2").computed == 0
        assert StoredCube(store).definition.code["estimator=a"].scheme == "syntax"
        monkeypatch.setattr(runner, "verify_store", None)
        assert run_quietly(file, store, shard="1/2").computed == 0


def test_plan_html_is_escaped():
    markup = Plan(1, 0, 1, 10, 10, 10, failure="ValueError: <script>")._repr_html_()
    assert "10 of 10 results" in markup and "&lt;script&gt;" in markup and "<script>" not in markup
