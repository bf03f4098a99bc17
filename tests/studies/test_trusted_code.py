import shutil

import pytest

from sbou_dist import Experiment, InputError, replay
from tests.engine.toy_study import run_quietly

SOURCE = """from pathlib import Path

Path(__file__).with_name("executed").touch()


def replicate(rng):
    return {"value": rng.random()}
"""


@pytest.fixture
def directory(tmp_path):
    (directory := tmp_path / "project").mkdir()
    (directory / "study.py").write_text(SOURCE)
    run_quietly(Experiment("study.py:replicate", replications=2, folder=directory), directory / "s")
    (directory / "executed").unlink()
    return directory


def test_store_loads_code_that_the_user_has_named(directory):
    assert run_quietly(directory / "s", None, replications=3).computed == 1
    value = replay(directory / "s")["value"]
    assert value == value.attrs["stored"]


@pytest.mark.parametrize("change", ["path", "content", "user"])
def test_store_does_not_load_other_code(directory, tmp_path, monkeypatch, change):
    if change == "path":
        directory = shutil.copytree(directory, tmp_path / "received")
    elif change == "content":
        (directory / "study.py").write_text(SOURCE + "# replaced\n")
    else:
        monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "other_user"))
    with pytest.raises(InputError, match="have not run as it is now"):
        replay(directory / "s")
    assert not (directory / "executed").exists()
