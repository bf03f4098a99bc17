"""The content of the study report that needs no browser."""

import json
import re
from itertools import combinations

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.synthetic_store import PAPER_GRID
from sbou_dist import InputError, summarize
from sbou_dist.api.outputs import write_report
from sbou_dist.cube.schema import Status
from sbou_dist.query import view as view_module
from sbou_dist.query.aggregation import summarize_view
from sbou_dist.query.measures import Measure
from sbou_dist.query.options import MeasureInputs
from sbou_dist.query.sources import open_view
from sbou_dist.query.statistics import resolve_statistic
from sbou_dist.report.html import study_data
from sbou_dist.report.html.averages import compute_averages


def read_data(path):
    pattern = r'<script id="data" type="application/json">(.*?)</script>'
    return json.loads(re.search(pattern, path.read_text(encoding="utf-8"))[1])


@settings(max_examples=30, deadline=None, derandomize=True)
@given(
    seed=st.integers(0, 1000),
    statistic=st.sampled_from(["mean", "sd", "median", "rmse", "coverage"]),
    block_cells=st.sampled_from([1, 3, 9, 24]),
    averaged=st.lists(st.sampled_from("abc"), unique=True).map(sorted),
)
def test_averages_match_summarize_view(make_dataset, seed, statistic, block_cells, averaged):
    rng, shape = np.random.default_rng(seed), (2, 3, 4, 8)
    values = rng.normal(size=8) + rng.normal(size=shape)
    status = rng.choice([Status.DONE, Status.FAILED, Status.PENDING], shape, p=[0.8, 0.1, 0.1])
    for code in (Status.EXCLUDED, Status.FAILED):
        status[*rng.integers(shape[:3])] = code
    values[*rng.integers(shape[:3])] = np.nan
    axes = {name: list(range(size)) for name, size in zip("abc", shape, strict=False)}
    view = open_view(make_dataset(axes, status, x=values, se=np.ones(shape)))
    measure = Measure("x", resolve_statistic(statistic), MeasureInputs(truth=0, se="se"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(view_module, "BLOCK_ELEMENTS", 8 * block_cells)
        averages = compute_averages(view, measure, averaged)
    for subset in (names for size in range(4) for names in combinations(averaged, size)):
        expected = summarize_view(view, measure, [name for name in axes if name not in subset])
        key = tuple(-1 if name in subset else slice(len(axes[name])) for name in axes)
        for name in ("estimate", "mcse", "n", "failed_count", "cell_count"):
            actual = getattr(averages, name)[key]
            np.testing.assert_allclose(actual, getattr(expected, name), rtol=1e-12, atol=1e-14)


def test_average_error_is_that_of_replication_means(make_dataset):
    values = np.random.default_rng(0).normal(size=(4, 50)).cumsum(axis=0)
    view = open_view(make_dataset({"a": [1, 2, 3, 4]}, x=values))
    mcse = compute_averages(
        view, Measure("x", resolve_statistic("mean"), MeasureInputs()), "a"
    ).mcse
    assert mcse[-1] == pytest.approx(values.mean(axis=0).std(ddof=1) / 50**0.5)
    assert mcse[-1] > 1.3 * np.linalg.norm(mcse[:-1]) / 4


def test_large_report_omits_averages_and_then_refuses(make_dataset, tmp_path, monkeypatch):
    cube = make_dataset({"a": [1, 2], "b": list(range(10))}, x=np.ones((2, 10, 3)))
    path = tmp_path / "report.html"
    monkeypatch.setattr(study_data, "MAX_ENTRIES", 25)
    write_report(cube, path, statistic="mean")
    assert [dimension["hasAverage"] for dimension in read_data(path)["dimensions"]] == [False, True]
    assert "no averages over a." in path.read_text(encoding="utf-8")
    with pytest.raises(InputError, match=r"60 entries \(limit 25\)"):
        write_report(cube, path)


@pytest.mark.parametrize(
    "where",
    [{"replication": slice(2, 15)}, {"replication": range(0, 20, 2)}, {"m": ["a,b", "c"]}],
)
def test_selection_clauses_select_same_cells(make_dataset, tmp_path, where):
    cube = make_dataset({"m": ["a", "b", "a,b", "c"]}, x=np.arange(80).reshape(4, 20))
    write_report(cube, tmp_path / "report.html", where=where)
    (clauses,) = read_data(tmp_path / "report.html")["selection"].values()
    assert summarize(cube, where=clauses).equals(summarize(cube, where=where))


@pytest.mark.slow
def test_report_of_paper_grid_is_under_10_mb(make_dataset, tmp_path):
    # The size does not depend on the number of replications, and random values do not compress.
    rng, axes = np.random.default_rng(0), PAPER_GRID | {"estimator": ["spectral", "correlation"]}
    metrics = {f"m{i}": rng.random((3, 3, 3, 4, 3, 2, 20)) for i in range(24)}
    write_report(make_dataset(axes, **metrics), path := tmp_path / "report.html")
    assert all(dimension["hasAverage"] for dimension in read_data(path)["dimensions"])
    assert path.stat().st_size < 10_000_000


def test_report_shows_provenance_and_selected_failures(markup_store, tmp_path):
    path = tmp_path / "report.html"
    write_report(markup_store, path)
    text = path.read_text(encoding="utf-8")
    assert "50 pending, 397 done, 3 failed" in text
    assert "3 in n=20 estimator=&lt;img" in text
    assert "3 × ValueError: &lt;b&gt;boom&lt;/b&gt;" in text
    assert all(
        fragment in text for fragment in ("mu = 2", "<dt>Seed</dt><dd>1</dd>", "started 2027-01-01")
    )
    write_report(markup_store, path, where="n=50")
    text = path.read_text(encoding="utf-8")
    assert "boom" not in text
    assert "0 replications failed in the selection (n=50), and 3 outside it." in text
    assert "Copyright" in text and "Permission is hereby granted" in text


def test_report_renders_cube_without_results(make_dataset, tmp_path):
    write_report(make_dataset({}, Status.FAILED, x=[np.nan]), tmp_path / "report.html")
    assert "no results yet" in (tmp_path / "report.html").read_text(encoding="utf-8")
