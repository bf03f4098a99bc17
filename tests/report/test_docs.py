"""Execution of the examples in docs/queries.md and docs/xarray.md, in order."""

import re
import runpy
import shlex
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

import sbou_dist
from sbou_dist.cli.main import app

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def quickstart(tmp_path_factory):
    store = tmp_path_factory.mktemp("docs") / "quickstart.zarr"
    experiment = ROOT / "experiments" / "quickstart.toml"
    sbou_dist.run(experiment, store, replications=3, serial=True, progress=False)
    return store


@pytest.fixture
def run_page(quickstart, paper_store, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("quickstart.zarr").symlink_to(quickstart)
    Path("tables_2_4.zarr").symlink_to(paper_store)

    def run_examples(page):
        namespace = {}
        text = (ROOT / "docs" / page).read_text(encoding="utf-8")
        for number, (language, code) in enumerate(re.findall(r"```(\w+)\n(.*?)```", text, re.S)):
            if language == "python":
                script = tmp_path / f"example{number}.py"
                script.write_text(code, encoding="utf-8")
                namespace = runpy.run_path(str(script), namespace, "__main__")
                continue
            for line in code.replace("\\\n", "").splitlines():
                result = CliRunner().invoke(app, shlex.split(line)[1:], catch_exceptions=False)
                assert result.exit_code == 0, f"{line}\n{result.output}"
        return namespace

    return run_examples


def test_queries_page_examples_run(run_page, tmp_path):
    assert len(run_page("queries.md")["by_horizon"]) == 8
    for name in ("table2.tex", "quantiles.csv", "zip.png", "gain.pdf", "raw.parquet"):
        assert (tmp_path / name).stat().st_size > 500


def test_xarray_page_matches_summarize_and_compare(run_page, quickstart):
    namespace = run_page("xarray.md")
    summary = sbou_dist.summarize(quickstart)
    for column in ("mean", "mcse", "n", "failed"):
        np.testing.assert_allclose(namespace[column].values.ravel(), summary[column], atol=1e-12)
    differences = sbou_dist.compare(quickstart, baseline="estimator=correlation")
    np.testing.assert_allclose(
        namespace["gain_mcse"].values.ravel(), differences["mcse"], atol=1e-12
    )
    average = sbou_dist.summarize(quickstart, by="T,k,estimator")
    np.testing.assert_allclose(namespace["over_b"].values.ravel(), average["mean"])
