"""Runs the code blocks of the manual's pages on experiments verbatim."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
from typer.testing import CliRunner

from sbou_dist import Experiment
from sbou_dist.api.study_loading import build_design
from sbou_dist.cli.main import app
from tests.engine.toy_study import compute_cube

DOCS = Path(__file__).parents[2] / "docs"


def read_code_blocks(page, language):
    text = (DOCS / page).read_text(encoding="utf-8")
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.DOTALL | re.MULTILINE)


def test_documented_experiment_file_is_valid(tmp_path):
    (tmp_path / "e.toml").write_text(read_code_blocks("experiments.md", "toml")[0])
    design = build_design(Experiment.from_file(tmp_path / "e.toml"))
    assert [len(cells) for cells in design.simulations] == [4] * 5


def write_named_blocks(page, directory):
    """Write the blocks that start with a file's name, and return the other Python blocks."""
    script = []
    for block in read_code_blocks(page, "python") + read_code_blocks(page, "toml"):
        if file_comment := re.match(r"# (\w+\.\w+)\n", block):
            (directory / file_comment[1]).write_text(block)
        else:
            script.append(block)
    return script


def test_documented_components_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    script = write_named_blocks("components.md", tmp_path)
    cube = compute_cube("regression.toml", "regression.zarr")
    errors = cube["error"].isel(scenario=0, estimator=0)
    # The risk of least squares with a Gaussian design is p / (n - p - 1).
    assert abs(errors.mean() - 5 / 14) < 4 * errors.std() / np.sqrt(errors.size)
    exec("\n".join(script), {})
    for line in read_code_blocks("components.md", "sh")[0].splitlines()[1:]:
        assert CliRunner().invoke(app, line.split()[1:]).exit_code == 0, line
    assert (tmp_path / "penalty.pdf").exists()


def test_documented_user_studies_run(tmp_path):
    script = write_named_blocks("own-studies.md", tmp_path)
    errors = compute_cube(tmp_path / "location.toml", tmp_path / "a")["squared_error"]
    errors = errors.sel(size=100, df=30, estimator="mean")
    assert abs(errors.mean() - 30 / 28 / 100) < 4 * errors.std() / np.sqrt(errors.size)
    command = [sys.executable, "-c", "\n".join(script)]
    process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    assert 0.82 < float(process.stdout.split()[-1]) < 0.92
