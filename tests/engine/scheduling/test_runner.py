import numpy as np
import pytest
import xarray as xr

from sbou_dist import Experiment, InputError, open_cube
from sbou_dist.api.stores import merge, status
from sbou_dist.api.study_loading import build_design
from sbou_dist.engine.scheduling import seeding
from sbou_dist.engine.scheduling.runner import RunReport
from sbou_dist.engine.study import Metric, Parameter, Study
from tests.engine.toy_study import (
    assert_cubes_equal,
    compute_cube,
    make_experiment,
    run_quietly,
    snapshot_directory,
)


def draw_by_estimator(rng, estimator, n=1, shape=0.5):
    return {"u": rng.random() + len(estimator), "total": np.sum(shape)}


class VersionedStudy(Study):
    name = "versioned"
    parameters = (Parameter("n", "a size", int, 1),)

    def __init__(self, metrics=("u",), numerics_version=1):
        self.metrics = [Metric(name, name) for name in metrics]
        self.numerics_version = numerics_version

    def replicate(self, cells, streams):
        return [{m.name: streams.create_generator(m.name).random() for m in self.metrics}]


def test_extended_run_computes_only_missing_results(tmp_path):
    store = tmp_path / "extended"
    steps = [
        ({"n": [1, 5]}, ["a"], 4, 8),
        ({"n": [1, 5]}, ["a"], 4, 0),
        ({"n": [1, 3, 5]}, ["a"], 4, 4),
        ({"n": [1, 3, 5]}, ["a"], 2, 0),
        ({"n": [5, 3, 1]}, ["bb", "a"], 4, 12),
        ({"n": [0.5, 1, 3, 5]}, ["a", "bb"], 1500, 8 * 1500 - 24),
    ]
    for grid, estimators, count, computed_count in steps:
        experiment = make_experiment(
            draw_by_estimator, grid=grid, estimators=estimators, replications=count
        )
        assert run_quietly(experiment, store).computed == computed_count
    assert open_cube(store)["n"].values.tolist() == [0.5, 1, 3, 5]
    assert_cubes_equal(compute_cube(experiment, tmp_path / "fresh"), store)


def test_grid_and_fixed_parameters_are_interchangeable(tmp_path):
    run_quietly(make_experiment(), tmp_path)
    assert run_quietly(make_experiment(grid={"sigma": [1.0], "n": [3]}), tmp_path).computed == 0
    assert run_quietly(make_experiment(grid={}, fixed={"n": 4}), tmp_path).computed == 12
    assert dict(open_cube(tmp_path).sizes) == {"n": 3, "replication": 12}


def test_merge_converts_fixed_parameter_to_axis(tmp_path):
    run_quietly(make_experiment(), tmp_path / "narrow")
    two_axes = make_experiment(grid={"mu": [2, 0], "n": [3, 8]})
    with pytest.raises(InputError, match=r"`sbou_dist.merge` and axes=\['mu'\]"):
        run_quietly(two_axes, tmp_path / "narrow")
    merge(tmp_path / "wide", tmp_path / "narrow", axes="mu")
    assert run_quietly(two_axes, tmp_path / "wide").computed == 24
    assert_cubes_equal(compute_cube(two_axes, tmp_path / "fresh"), tmp_path / "wide")


def test_named_matrix_is_labelled_by_name_and_seeded_by_value(tmp_path):
    def make_shape_experiment(grid, **matrices):
        return make_experiment(
            draw_by_estimator, grid={"shape": grid}, matrices=matrices, estimators=["a"]
        )

    run_quietly(make_shape_experiment([1]), tmp_path / "a")
    cube = compute_cube(make_shape_experiment([1, "eye", [2, 3]], eye=np.eye(2)), tmp_path / "a")
    assert cube["shape"].values.tolist() == ["1", "eye", "[2, 3]"]
    assert cube["total"].mean(["estimator", "replication"]).values.tolist() == [1, 2, 5]
    renamed = compute_cube(make_shape_experiment(["unit"], unit=[[1, 0], [0, 1]]), tmp_path / "b")
    np.testing.assert_array_equal(cube["u"].sel(shape="eye"), renamed["u"].sel(shape="unit"))
    with pytest.raises(InputError, match=r"matrices\.eye is"):
        run_quietly(make_shape_experiment(["eye"], eye=2 * np.eye(2)), tmp_path / "a")


def test_excluded_cells_are_marked_and_can_be_included_later(tmp_path):
    grid = {"n": [3, 8], "mu": [0, 1, 2]}
    cube = compute_cube(
        make_experiment(grid=grid, exclude=[{"n": 8, "mu": [1, 2]}]), tmp_path / "a"
    )
    assert cube["status"].max("replication").values.tolist() == [[1, 1, 1], [1, 3, 3]]
    run_quietly(make_experiment(grid={"n": [3], "mu": [0, 1, 2]}, replications=13), tmp_path / "a")
    assert status(tmp_path / "a").excluded == 26
    assert run_quietly(make_experiment(grid=grid, replications=13), tmp_path / "a").computed == 27
    assert_cubes_equal(
        compute_cube(make_experiment(grid=grid, replications=13), tmp_path / "b"), tmp_path / "a"
    )
    run_quietly(make_experiment(grid=grid, exclude=[{"n": 3}]), tmp_path / "a")
    assert_cubes_equal(tmp_path / "b", tmp_path / "a")


def test_new_metric_makes_done_results_stale(tmp_path):
    store = tmp_path / "old"
    before = compute_cube(make_experiment(VersionedStudy()), store)
    assert run_quietly(make_experiment(VersionedStudy("uv"), grid={"n": [3]}), store).computed == 12
    xr.testing.assert_equal(open_cube(store)["u"], before["u"])
    assert (status(store).outdated, status(store).complete) == (12, False)
    merge(tmp_path / "copy", store)
    for target_store in (store, tmp_path / "copy"):
        assert run_quietly(make_experiment(VersionedStudy("uv")), target_store).computed == 12
        assert_cubes_equal(
            compute_cube(make_experiment(VersionedStudy("uv")), tmp_path / "fresh"), target_store
        )


def test_store_extends_built_in_study_without_experiment_file(tmp_path):
    experiment = Experiment(
        "sbou",
        replications=2,
        grid={"B": [0.1, "ring"], "threshold": ["power", "none"]},
        fixed={"d": 10, "T": 20, "theta": [0.5, 0.8] * 5, "dt": "1/12"},
        matrices={"ring": [[0.5, 0.1], [0.2, 0.5]]},
    )
    run_quietly(experiment, tmp_path / "a.zarr")
    assert run_quietly(tmp_path / "a.zarr", None, replications=3).computed == 4
    assert_cubes_equal(
        compute_cube(experiment, tmp_path / "b", replications=3), tmp_path / "a.zarr"
    )
    before = snapshot_directory(tmp_path / "b")
    with pytest.raises(InputError, match=r"dt is 0\.083.* and 0\.05 in"):
        run_quietly(experiment.replace(fixed={**experiment.fixed, "dt": 0.05}), tmp_path / "b")
    assert snapshot_directory(tmp_path / "b") == before


@pytest.mark.parametrize(
    ("first", "second", "pattern"),
    [
        (make_experiment(), make_experiment(seed=8), "seed is 7 in .* and 8 in"),
        (make_experiment(), make_experiment(fixed={"mu": 2}), "mu is 0 in .* and 2 in"),
        (make_experiment(), make_experiment(shared=["n"]), "whether n is shared"),
        (make_experiment(), make_experiment(VersionedStudy()), "study is draw_sample_statistics"),
        (
            make_experiment(VersionedStudy()),
            make_experiment(VersionedStudy(numerics_version=2)),
            "numerics version is 1",
        ),
    ],
)
def test_incompatible_experiment_is_rejected_without_writes(tmp_path, first, second, pattern):
    run_quietly(first, tmp_path / "a")
    run_quietly(second, tmp_path / "b")
    before = snapshot_directory(tmp_path)
    with pytest.raises(InputError, match=pattern):
        run_quietly(second, tmp_path / "a", accept_code_change=True)
    with pytest.raises(InputError, match=pattern):
        merge(tmp_path / "out", [tmp_path / "a", tmp_path / "b"])
    assert snapshot_directory(tmp_path) == before


@pytest.mark.parametrize("kind", ["directory", "file", "other zarr", "broken json"])
def test_path_that_is_not_a_store_is_rejected_without_writes(tmp_path, kind):
    path = tmp_path / "existing"
    if kind == "other zarr":
        xr.Dataset({"a": 1}).to_zarr(path, consolidated=False)
    elif kind == "file":
        path.write_text("thesis")
    else:
        path.mkdir()
        (path / ("zarr.json" if kind == "broken json" else "thesis.tex")).write_text("thesis")
    before = snapshot_directory(tmp_path)
    with pytest.raises(InputError, match=r"existing (exists but is not a store|is a file)"):
        run_quietly(make_experiment(), path)
    assert snapshot_directory(tmp_path) == before


def test_report_names_keywords_for_python_callers():
    text = str(RunReport("s", 1, 2, 0, 0, 0.0, None))
    assert text.endswith("2 have failed: see `sbou_dist.status`, or pass retry_failed=True.")


def test_large_matrix_is_serialized_once_for_all_simulations(monkeypatch):
    grid = {"n": range(50), "shape": ["eye"]}
    fields = {"grid": grid, "matrices": {"eye": np.eye(3)}, "estimators": ["a"]}
    design = build_design(make_experiment(draw_by_estimator, **fields))
    values, serialize = [], seeding.serialize_canonical_value
    monkeypatch.setattr(
        seeding, "serialize_canonical_value", lambda value: values.append(value) or serialize(value)
    )
    keys = {design.create_slice(cells, np.arange(1)).key for cells in design.simulations}
    assert len(keys) == 50
    assert sum(isinstance(value, tuple) for value in values) == 1
