import json

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from sbou_dist import InputError, open_cube
from sbou_dist.api.outputs import export
from sbou_dist.io.atomic_write import open_atomic_path
from sbou_dist.query import view


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(view, "BLOCK_ELEMENTS", 250)


@pytest.mark.parametrize("name", ["raw.parquet", "raw.csv"])
def test_export_has_row_per_done_or_failed_replication(markup_store, tmp_path, name):
    export(markup_store, tmp_path / name)
    expected = open_cube(markup_store).to_dataframe().reset_index().query("status > 0")
    expected["status"] = expected["status"].map({1: "done", 2: "failed"})
    if name.endswith(".csv"):
        actual = pd.read_csv(tmp_path / name, engine="pyarrow")
        expected["estimator"] = expected["estimator"].replace("=1+1", "'=1+1")
    else:
        actual = pd.read_parquet(tmp_path / name)
    assert list(actual.columns) == ["n", "estimator", "replication", "status", "a_b %", "se"]
    assert len(actual) == 400
    for column in actual.columns:
        np.testing.assert_array_equal(actual[column], expected[column])


def test_netcdf_export_equals_cube(sbou, markup_store, tmp_path):
    sbou("export", markup_store, "--out", "raw.nc", "--where", "n=20,200", check=True)
    with xr.open_dataset(tmp_path / "raw.nc") as actual:
        xr.testing.assert_equal(actual, open_cube(markup_store).sel(n=[20, 200]))
        assert json.loads(actual.attrs["experiment"])["fixed"] == {"mu": 2}


def test_netcdf_export_preserves_boolean_coordinates(make_dataset, tmp_path):
    export(make_dataset({"flag": [False, True]}, x=np.eye(2)), tmp_path / "raw.nc")
    with xr.open_dataset(tmp_path / "raw.nc") as actual:
        assert actual["flag"].dtype == bool


def test_invalid_export_path_raises_input_error(markup_store, tmp_path):
    with pytest.raises(InputError, match=r"must end in one of \.parquet, \.csv, \.nc"):
        export(markup_store, tmp_path / "raw.xlsx")
    (tmp_path / "directory.csv").mkdir()
    with pytest.raises(InputError, match="cannot write"):
        export(markup_store, tmp_path / "directory.csv")


def test_interrupted_write_preserves_existing_file(tmp_path):
    path = tmp_path / "raw.csv"
    path.write_text("old")
    with pytest.raises(KeyboardInterrupt), open_atomic_path(path) as temporary_path:
        temporary_path.write_text("half")
        raise KeyboardInterrupt
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]
