"""A store of each format that was ever released must open completely and resume."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

from sbou_dist import InputError, open_cube
from sbou_dist.api.stores import status
from sbou_dist.cube.schema import FORMAT_VERSION
from tests.engine.toy_study import assert_cubes_equal, compute_cube, run_quietly, snapshot_directory

STORES = Path(__file__).with_name("stores")
VERSIONS = range(1, FORMAT_VERSION + 1)


@pytest.mark.parametrize("version", VERSIONS)
def test_store_of_each_format_opens(version):
    store = STORES / f"format-{version}"
    before = snapshot_directory(store)
    cube = open_cube(store)
    assert cube.attrs["format_version"] == version
    cell = cube.sel(size=10, shape="eye", estimator="b")
    assert cell["status"].values.tolist() == [1, 0, 2, 0, 1, 0]
    np.testing.assert_array_equal(cell["u"][::2], [0.9314894767778703, np.nan, 0.4856446076798365])
    assert_cubes_equal(cube, xr.open_zarr(store))
    store_status = status(store)
    assert (
        store_status.done,
        store_status.failed,
        store_status.pending,
        store_status.excluded,
    ) == (12, 6, 18, 12)
    assert (store_status.failures[0].message, store_status.warnings[0].count) == (
        "ValueError: unlucky",
        2,
    )
    assert not store_status.damaged
    assert snapshot_directory(store) == before


@pytest.mark.parametrize("version", VERSIONS)
def test_store_of_each_format_resumes_with_same_seeds_and_code_hashes(tmp_path, version):
    store = shutil.copytree(STORES, tmp_path / "copy") / f"format-{version}"
    assert run_quietly(store, None, code_from=STORES / "experiment.toml").computed == 18
    assert_cubes_equal(compute_cube(STORES / "experiment.toml", tmp_path / "fresh"), store)
    assert open_cube(store).attrs["format_version"] == FORMAT_VERSION
    assert not status(store).damaged


def test_newer_format_is_rejected_with_upgrade_hint(tmp_path):
    attributes = {"format_version": FORMAT_VERSION + 1}
    (tmp_path / "zarr.json").write_text(json.dumps({"attributes": attributes}))
    with pytest.raises(InputError, match="upgrade"):
        open_cube(tmp_path)


@pytest.mark.parametrize("edited", [False, True])
def test_store_from_python_3_14_extends_unless_code_changed(tmp_path, sbou, edited):
    shutil.copytree(STORES / "python-3.14", tmp_path, dirs_exist_ok=True)
    if edited:
        study = tmp_path / "study.py"
        study.write_text(study.read_text().replace("import math\n", "import cmath as math\n"))
    arguments = ["run", "experiment.toml", "--serial", "--replications", 4]
    assert sbou(*arguments, "--store", "store").returncode == (2 if edited else 0)
    if not edited:
        assert sbou(*arguments, "--store", "fresh").returncode == 0
        assert_cubes_equal(tmp_path / "fresh", tmp_path / "store")
