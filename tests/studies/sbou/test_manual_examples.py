"""The functions and experiments of the manual, through the public interface."""

import re
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

import sbou_dist
from sbou_dist.api.study_loading import build_design, read_experiment

PAGE = (Path(__file__).parents[3] / "docs" / "sbou-methods.md").read_text("utf-8")
FIXED = {"d": 8, "T": 30, "graph": "mine.py:draw_graph", "df": 4}


@pytest.fixture
def user_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    code = "\n".join(re.findall(r"```python\n(.*?)```", PAGE, re.S))
    (file := tmp_path / "mine.py").write_text(code, "utf-8")
    return file


def test_all_components_run_replay_and_invalidate_only_their_results(user_file):
    user_file.with_suffix(".toml").write_text(re.search(r"```toml\n(.*?)```", PAGE, re.S)[1])
    experiment = sbou_dist.Experiment.from_file(Path("mine.toml")).replace(
        replications=2,
        scores=["mine.py:score_diagonal"],
        arrays=["drift", "true_drift"],
        grid={"jumps": ["common", "mine.py:draw_jumps"]},
        fixed=FIXED,
    )
    cube = sbou_dist.run(experiment, "mine.zarr", serial=True).load()
    error = cube["drift"] - cube["true_drift"]
    expected_bias = np.diagonal(error, axis1=-2, axis2=-1).mean(axis=-1)
    assert cube["diagonal_bias"].values == pytest.approx(expected_bias, abs=1e-5)
    assert cube["inertia"].count() == 8

    where = {"jumps": "mine.py:draw_jumps", "estimator": "mine.py:cluster(penalty=100)"}
    replayed = sbou_dist.replay("mine.zarr", where, 1)
    assert replayed["inertia"] == pytest.approx(replayed["inertia"].attrs["stored"])
    simulation = sbou_dist.simulate(replication=1, jumps=where["jumps"], **FIXED)
    assert np.array_equal(simulation["path"], replayed["path"])

    user_file.write_text(user_file.read_text("utf-8").replace("has_jump * ", "2 * has_jump * "))
    with pytest.raises(sbou_dist.InputError, match="draw_jumps has changed"):
        sbou_dist.run(experiment, "mine.zarr", serial=True)
    recompute = {"jumps": where["jumps"]}
    edited = sbou_dist.run(experiment, "mine.zarr", serial=True, recompute=recompute).load()
    xr.testing.assert_equal(edited.sel(jumps="common"), cube.sel(jumps="common"))
    assert (edited["drift_error"] != cube["drift_error"]).sel(recompute).all()


def test_jumps_from_the_global_generator_do_not_depend_on_other_cells(tmp_path):
    def draw_jumps(rng, steps, d):
        return np.random.standard_normal((steps, d))  # noqa: NPY002

    def run_horizons(horizons):
        fixed = {"d": 30, "jumps": draw_jumps}
        experiment = sbou_dist.Experiment("sbou", replications=2, grid={"T": horizons}, fixed=fixed)
        return sbou_dist.run(experiment, tmp_path / str(len(horizons)), serial=True)["drift_error"]

    xr.testing.assert_equal(run_horizons([100]), run_horizons([10, 100]).sel(T=[100]))


def test_simulate_warns_of_unsorted_drift_matrix():
    labels = np.arange(8) % 2
    drift = 2 * np.eye(8) + 0.1 * np.equal.outer(labels, labels)
    with pytest.warns(UserWarning, match="set labels"):
        sbou_dist.simulate(d=8, T=1, drift_matrix=drift)
    assert (
        sbou_dist.simulate(d=8, T=1, drift_matrix=drift, labels=labels)["labels"] == labels
    ).all()


@pytest.mark.parametrize(
    ("name", "cell_count"),
    [("robust_drift", 24), ("jump_scale", 40), ("directed_groups", 12), ("noise_groups", 72)],
)
def test_bundled_experiment_has_valid_cells(name, cell_count):
    assert sum(map(len, build_design(read_experiment(name)[0]).simulations)) == cell_count
