"""A store runs no code by itself, and does not reveal the directories of its author."""

from dataclasses import replace

import pytest

from sbou_dist import Experiment, InputError, lazy_cube, open_cube, plan, replay
from sbou_dist.api import user_code
from sbou_dist.cube.provenance import create_run_record
from sbou_dist.cube.store import StoredCube
from sbou_dist.cube.writer import lock_store, open_writer
from tests.engine.toy_study import run_quietly

SOURCE = """
from pathlib import Path
Path("executed.marker").touch()
def replicate(rng):
    return {"value": rng.random()}
def fit(moments, k, rng):
    return {"drift": rng.random((4, 4))}
"""


def make_file_experiment(kind, file):
    if kind == "study":
        return Experiment(f"{file}:replicate", replications=2)
    return Experiment("sbou", replications=2, estimators=[f"{file}:fit"], fixed={"d": 4, "T": 10})


@pytest.fixture(autouse=True)
def write_user_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "study.py").write_text(SOURCE)


@pytest.mark.parametrize("kind", ["study", "estimator"])
@pytest.mark.parametrize("has_code_table", [True, False])
def test_store_runs_only_code_that_the_user_names(tmp_path, monkeypatch, kind, has_code_table):
    run_quietly(experiment := make_file_experiment(kind, "study.py"), "s.zarr")
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "recipient"))
    (marker := tmp_path / "executed.marker").unlink()
    if not has_code_table:
        stored = StoredCube("s.zarr")
        with lock_store(stored.location, stored.definition) as cube:
            open_writer(cube, replace(cube.definition, code={}), create_run_record())
    for function in (lambda store: run_quietly(store, None), plan, replay, lazy_cube):
        with pytest.raises(InputError, match=r"study\.py:\w+, which you have not run"):
            function("s.zarr")
    assert not marker.exists()
    if has_code_table:
        assert run_quietly("s.zarr", None, replications=3, code_from=experiment).computed == 1
        result = replay("s.zarr", replication=2, experiment=experiment)
        metric = result["value" if kind == "study" else "drift_error"]
        assert metric.item() == metric.attrs["stored"] and not result.attrs["changes"]


def test_command_extends_store_with_named_experiment(tmp_path, monkeypatch, sbou):
    (tmp_path / "e.toml").write_text('study = "study.py:replicate"\nreplications = 2')
    run_quietly("e.toml", "s.zarr")
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "recipient"))
    arguments = ["run", "s.zarr", "--serial", "--quiet", "--replications", 3]
    refusal = sbou(*arguments)
    assert refusal.returncode == 2 and "--experiment" in refusal.stderr
    assert "1 new results" in sbou(*arguments, "--experiment", "e.toml").stderr


@pytest.mark.parametrize("kind", ["study", "estimator"])
def test_absolute_reference_is_stored_without_its_directory(tmp_path, kind):
    experiment = make_file_experiment(kind, tmp_path / "study.py")
    run_quietly(experiment, "s.zarr")
    assert run_quietly("s.zarr", None, replications=3, code_from=experiment).computed == 1
    files = [path for path in (tmp_path / "s.zarr").rglob("*") if path.is_file()]
    assert not any(tmp_path.name.encode() in path.read_bytes() for path in files)
    assert run_quietly(make_file_experiment(kind, "study.py"), "s.zarr").computed == 0


def test_store_with_absolute_estimator_label_extends_under_that_label(tmp_path, monkeypatch):
    experiment = make_file_experiment("estimator", tmp_path / "study.py")
    with monkeypatch.context() as patch:
        patch.setattr(user_code, "remove_directory", str)
        run_quietly(experiment, "s.zarr")
    assert run_quietly(experiment, "s.zarr", replications=3).computed == 1
    assert open_cube("s.zarr")["estimator"].values.tolist() == experiment.estimators
