from functools import partial
from pathlib import Path

import numpy as np
import xarray as xr

import sbou_dist
from examples import method_paper


def test_method_paper_is_short_and_ends_in_a_table_and_a_figure(tmp_path, monkeypatch):
    monkeypatch.setattr(sbou_dist, "run", partial(sbou_dist.run, serial=True))
    assert len(Path(method_paper.__file__).read_text("utf-8").splitlines()) < 80
    method_paper.main(tmp_path / "paper", scenario_count=2, replications=2)
    assert r"\begin{tabular}" in (table := (tmp_path / "paper" / "table.tex").read_text("utf-8"))
    assert table.count("cutoff") == 3
    assert (tmp_path / "paper" / "figure.pdf").read_bytes().startswith(b"%PDF")

    cube = xr.open_zarr(tmp_path / "paper" / "results.zarr").load()
    assert (cube["cpu_seconds"] > 0).all()
    clipped = cube["clipped"].dropna("estimator", how="all")
    assert clipped.sizes["estimator"] == 3
    assert (clipped.diff("estimator") < 0).all()
    # With two groups, the best matching is the identity or the swap.
    agreement = (cube["labels"] == cube["true_labels"]).mean("series")
    xr.testing.assert_allclose(np.maximum(agreement, 1 - agreement), cube["accuracy"])
