"""Queries by scenario columns and options, and of arrays and texts, against plain xarray."""

import re

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import sbou_dist
from sbou_dist import Experiment, InputError, compare, export, plot, summarize, table
from tests.engine.toy_study import compute_cube

ROWS = [{"size": 4, "mu": 1.0}, {"size": 16, "mu": 1.0}, {"size": 4, "mu": 3.0}]


def generate(rng, size, mu):
    return rng.normal(mu, size=size)


def mean(data):
    return {"value": data.mean()}


def shrink(data, penalty):
    value = data.mean() / (1 + penalty)
    return {"value": value, "ends": data[[0, -1]], "side": "high" if value > 1 else "low"}


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return tmp_path_factory.mktemp("splitting") / "s.zarr"


@pytest.fixture(scope="module")
def cube(store):
    options = {"shrink": {"penalty": [1, 0, 0.25]}}
    fields = {"scenarios": ROWS, "options": options, "arrays": "ends", "replications": 20}
    return compute_cube(Experiment(generate, estimators=[mean, shrink], **fields), store)


@pytest.fixture(params=["store", "dataset"])
def source(request, store, cube):
    return store if request.param == "store" else cube


def test_records_have_columns_and_options(source, cube):
    frame = summarize(source, "value", statistic="bias", truth="mu")
    expected = (cube["value"] - cube["mu"]).mean("replication").to_dataframe("bias").reset_index()
    for name in ("scenario", "size", "mu", "estimator", "penalty"):
        np.testing.assert_array_equal(frame[name], expected[name])
    np.testing.assert_allclose(frame["estimate"], expected["bias"])


@pytest.mark.parametrize(
    ("where", "scenarios", "estimators"),
    [
        (["size=4", "penalty>0"], [0, 2], [1, 3]),
        ({"mu": 3, "estimator": "shrink"}, [2], [1, 2, 3]),
        (["scenario=1", "estimator=mean,shrink(penalty = 0.25)"], [1], [0, 3]),
        ("estimator!=shrink", [0, 1, 2], [0]),
    ],
)
def test_where_selects_by_columns_and_options(source, cube, where, scenarios, estimators):
    expected = cube["value"][scenarios, estimators].mean("replication")
    np.testing.assert_allclose(summarize(source, where=where)["mean"], expected.values.ravel())


def test_columns_and_options_are_dimensions(source, cube):
    frame = summarize(source, "value", by="size,penalty,estimator").set_index(
        ["size", "penalty", "estimator"]
    )
    averages = cube["value"].groupby("size").mean()
    for (size, penalty, name), row in frame.iterrows():
        label = name if name == "mean" else f"shrink(penalty={penalty:g})"
        sample = averages.sel(size=size, estimator=label).values
        assert (row["mean"], row["mcse"]) == pytest.approx(
            (sample.mean(), sample.std(ddof=1) / 20**0.5)
        )
    assert len(frame) == 12
    crossed = summarize(source, "value", by="size,mu", where="estimator=mean")
    assert crossed[["size", "mu"]].values.tolist() == [[4, 1], [4, 3], [16, 1]]
    np.testing.assert_allclose(crossed["mean"], cube["value"][[0, 2, 1], 0].mean("replication"))


def test_table_shows_the_columns_of_scenarios(source):
    lines = table(source, format="markdown", display_names={"shrink": "Ridge"}).splitlines()
    header, _, *rows = (line.replace(" ", "").split("|")[1:5] for line in lines if line[:1] == "|")
    assert header == ["scenario", "size", "mu", "mean"]
    assert [row[:3] for row in rows] == [["0", "4", "1"], ["1", "16", "1"], ["2", "4", "3"]]
    assert any("Ridge (penalty=0.25)" in line for line in lines)
    text = table(source, rows="size,estimator", columns="penalty")
    assert "Each average covers the scenarios that have its values" in " ".join(text.split())
    assert table(source, where="size=4").startswith("Mean value at size = 4\n")


def test_comparisons_are_paired_and_match_scenarios_by_value(source, cube, tmp_path):
    frame = compare(
        source, baseline="penalty=0", by="mu,penalty,estimator", where="estimator=shrink"
    )
    differences = (cube["value"][:, [3, 1]] - cube["value"][:, 2]).groupby("mu").mean()
    np.testing.assert_allclose(frame["difference"], differences.mean("replication").values.ravel())
    options = {"statistic": "relative_precision", "baseline": "mean", "where": "scenario=0"}
    precision = summarize(source, by="penalty,estimator", **options).query("estimator == 'shrink'")
    np.testing.assert_allclose(precision["estimate"], [0, 56.25, 300], atol=1e-9)
    other = cube.isel(scenario=[2, 0]).assign_coords(scenario=[0, 1])
    frame = compare(source, other, by="mu,estimator")
    assert len(frame) == 8 and (frame["difference"] == 0).all()
    (tmp_path / "reference.csv").write_text("mu,size,value\n3,4,3\n1,16,1\n")
    frame = compare(source, reference=tmp_path / "reference.csv", where="estimator=mean", by="mu")
    expected = (cube["value"] - cube["mu"])[1:, 0].mean("replication")
    np.testing.assert_allclose(frame["difference"], expected)


def test_estimator_without_the_option_is_a_reference_line(source, cube):
    figure = plot(source, "value", x="penalty", where=["scenario=2", "penalty<1"])
    lines = {line.get_label(): line for line in figure.axes[0].lines}
    means = cube["value"][2].mean("replication").values
    np.testing.assert_allclose(lines["shrink"].get_xydata(), [[0, means[2]], [0.25, means[3]]])
    np.testing.assert_allclose(lines["mean"].get_xydata(), [[0, means[0]], [1, means[0]]])
    assert lines["mean"].get_transform() is figure.axes[0].get_yaxis_transform()


def test_scenarios_that_differ_in_other_columns_are_not_connected(cube):
    for where, style in (("scenario=1,2", "None"), ("mu=1", "-")):
        figure = plot(cube, "value", x="size", where=[where, "estimator=mean"])
        assert figure.axes[0].lines[0].get_linestyle() == style


def test_panel_of_a_scenario_is_titled_by_its_values(cube):
    figure = plot(cube, "value", x="penalty", columns="scenario", where="scenario=1,2")
    assert [axes.get_title() for axes in figure.axes] == ["size = 16, mu = 1", "size = 4, mu = 3"]


def test_report_lists_the_values_of_scenarios(store, cube, tmp_path):
    sbou_dist.write_report(store, tmp_path / "report.html", statistic="mean")
    cells = re.findall(r"<t[dh][^>]*>([^<]*)", (tmp_path / "report.html").read_text())
    assert "scenario size mu 0 4 1 1 16 1 2 4 3" in " ".join(cells)


def test_crossing_along_an_option(cube):
    where = ["scenario=2", "estimator=shrink"]
    frame = sbou_dist.find_crossing(cube, "value", axis="penalty", target=2, where=where)
    assert 0.25 < frame["crossing"].item() < 1


def test_elements_of_arrays_and_values_of_texts_are_metrics(source, cube):
    selection, where = cube.isel(scenario=0, estimator=3), {"scenario": 0, "penalty": 0.25}
    frame = summarize(source, "ends,side", where=where)
    assert frame["metric"].tolist() == ["ends[0]", "ends[1]", "side=high", "side=low"]
    high = (selection["value"] > 1).mean().item()
    np.testing.assert_allclose(
        frame["mean"], [*selection["ends"].mean("replication"), high, 1 - high]
    )
    assert (
        summarize(source, "ends", statistic="mse", truth="ends", where=where)["estimate"] == 0
    ).all()
    with pytest.raises(InputError, match="is not a metric"):
        summarize(source, "ends[2]")


def test_exports_hold_coordinates_arrays_and_texts(source, cube, tmp_path):
    for suffix in ("nc", "parquet", "csv"):
        export(source, tmp_path / f"out.{suffix}")
    xr.testing.assert_equal(xr.load_dataset(tmp_path / "out.nc"), cube)
    expected = cube.drop_vars("ends").to_dataframe().reset_index()
    parquet, text = pd.read_parquet(tmp_path / "out.parquet"), pd.read_csv(tmp_path / "out.csv")
    for frame, ends in ((parquet, np.stack(parquet["ends"])), (text, text[["ends[0]", "ends[1]"]])):
        np.testing.assert_allclose(ends, cube["ends"].values.reshape(-1, 2))
        np.testing.assert_array_equal(frame["side"].fillna(""), expected["side"])
        np.testing.assert_array_equal(frame[["size", "penalty"]], expected[["size", "penalty"]])
