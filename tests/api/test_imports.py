import numpy as np
import pandas as pd
import pytest
import xarray as xr

import sbou_dist
from sbou_dist import InputError, import_results, summarize
from sbou_dist.cube.schema import Status
from sbou_dist.cube.writer import CubeWriter

ROLES = {"replication": "run", "estimator": "method", "dimensions": "size"}


@pytest.fixture
def frame():
    levels = {"size": [200, 50], "method": ["none", "007"], "run": range(1, 13)}
    frame = pd.MultiIndex.from_product(levels.values(), names=levels).to_frame(index=False)
    rng = np.random.default_rng(0)
    return frame.assign(b=rng.normal(size=48).round(4), converged=rng.random(48) < 0.7)


def test_shuffled_rows_match_pandas_and_store(frame, tmp_path):
    store = tmp_path / "a.zarr"
    cube = import_results(frame.sample(frac=1, random_state=0), out=store, **ROLES)
    xr.testing.assert_equal(cube, sbou_dist.open_cube(store))
    expected = frame.set_index(["size", "method", "run"])["b"].to_xarray()
    actual = cube["b"].sel(size=expected["size"].values, estimator=expected["method"].values)
    np.testing.assert_array_equal(actual, expected)
    assert "mean converged (%)" in sbou_dist.table(store, "converged").lower()


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("a.csv", lambda frame, path: frame.to_csv(path)),
        ("a.csv", lambda frame, path: frame.to_csv(path, sep=";", decimal=",", index=False)),
        ("a.tsv.gz", lambda frame, path: frame.to_csv(path, sep="\t", na_rep="NA", index=False)),
        ("a.xlsx", lambda frame, path: frame.to_excel(path, startrow=2, index=False)),
        ("a.parquet", lambda frame, path: frame.set_index(["size", "run"]).to_parquet(path)),
    ],
)
def test_file_gives_same_cube_as_frame(frame, tmp_path, name, save):
    frame.loc[[0, 5, 7], "b"] = np.nan, np.inf, -np.inf
    save(frame, tmp_path / name)
    xr.testing.assert_equal(
        import_results(tmp_path / name, **ROLES), import_results(frame, **ROLES)
    )


def test_labels_that_look_alike_keep_first_spelling():
    frame = pd.DataFrame({"run": [1, 2], "method": ["R² test", " R²\u00a0test"], "b": [1, 2]})
    cube = import_results(frame, replication="run", estimator="method")
    assert cube["estimator"].values.tolist() == ["R² test"]


def test_exported_csv_imports_unchanged(markup_store, tmp_path):
    sbou_dist.export(markup_store, tmp_path / "raw.csv")
    cube = import_results(tmp_path / "raw.csv", replication="replication", dimensions="n")
    pd.testing.assert_frame_equal(summarize(cube, "all"), summarize(markup_store, "all"))


def test_gaps_are_counted_and_described(frame, tmp_path):
    frame = frame.drop(columns="converged").drop(index=[1, *range(36, 48)])
    frame.loc[2, "b"] = np.nan
    cube = import_results(frame, out=tmp_path / "a.zarr", **ROLES)
    counts = summarize(tmp_path / "a.zarr")[["n", "failed"]].values.tolist()
    assert counts == [[12, 0], [0, 0], [10, 1], [12, 0]]
    assert (cube["status"].sel(size=50, estimator="007") == Status.EXCLUDED).all()
    failed, absent, excluded = cube.attrs["notes"]
    assert "run = 3 in size=200" in failed and "run = 2 in size=200" in absent
    assert "size=50 estimator=007" in excluded
    assert sbou_dist.status(tmp_path / "a.zarr").failures[0].count == 1


def test_text_is_left_out_and_invalid_names_are_replaced(frame):
    frame = frame.assign(remark="ok", **{"Pr(>|t|)": 0.5, "status": 1})
    cube = import_results(frame, replication="run", dimensions=["size", "method"])
    assert list(cube.variables) == [
        "b",
        "converged",
        "Pr_t",
        "status_",
        "status",
        "size",
        "method_",
        "replication",
    ]
    assert "Left out 'remark': not numbers" in cube.attrs["notes"][0]


@pytest.mark.parametrize(
    ("edit", "options", "message"),
    [
        (lambda f: f, {"dimensions": None}, "rows 1 and 25 both have .* If 'size' distinguishes"),
        (lambda f: pd.concat([f, f[3:4]]), {}, "rows 4 and 49 both have .* Remove the repeated"),
        (lambda f: f.assign(run=f["run"].where(f.index != 2)), {}, "row 3, column 'run' has no"),
        (lambda f: f.assign(b=[*f["b"][1:], "oops"]), {}, "row 48, column 'b' holds 'oops'"),
        (lambda f: f[["size", "method", "run"]], {}, "no column of numbers"),
        (lambda f: f[:0], {}, "no rows"),
        (lambda f: f, {"replication": "rep"}, "`replication` must name one of the columns"),
        (lambda f: f, {"metrics": "size"}, "two roles"),
    ],
)
def test_invalid_table_raises_and_writes_nothing(frame, tmp_path, edit, options, message):
    with pytest.raises(InputError, match=message):
        import_results(edit(frame), out=tmp_path / "a.zarr", **ROLES | options)
    assert not list(tmp_path.iterdir())


def test_imported_store_is_never_changed_or_mixed(frame, tmp_path):
    store, other = tmp_path / "a.zarr", tmp_path / "b.zarr"
    cube = import_results(frame, out=store, **ROLES)
    import_results(frame.assign(b=0.0), out=other, **ROLES)
    for call, message in (
        (lambda: import_results(frame, out=store, **ROLES), "already holds these results"),
        (lambda: import_results(frame[1:], out=store, **ROLES), "already holds other results"),
        (lambda: sbou_dist.run(store), "cannot be run or replayed"),
        (lambda: sbou_dist.replay(store, {"size": 50, "estimator": "none"}), "cannot be run"),
        (lambda: sbou_dist.merge(store, other), "would mix"),
    ):
        with pytest.raises(InputError, match=message):
            call()
    xr.testing.assert_equal(sbou_dist.open_cube(store), cube)
    assert "independent" in sbou_dist.compare(store, other).attrs["notes"][0]


def test_interrupted_import_resumes(frame, tmp_path, monkeypatch):
    def fail_flush(self):
        raise OSError("disk full")

    with monkeypatch.context() as patch, pytest.raises(InputError, match="disk full"):
        patch.setattr(CubeWriter, "flush", fail_flush)
        import_results(frame, out=tmp_path / "a.zarr", **ROLES)
    cube = import_results(frame, out=tmp_path / "a.zarr", **ROLES)
    xr.testing.assert_equal(sbou_dist.open_cube(tmp_path / "a.zarr"), cube)
