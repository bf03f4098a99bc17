import json
import pickle
import re

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from sklearn.base import clone
from sklearn.metrics import adjusted_rand_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sbou_dist import InputError, SBOUClustering
from sbou_dist.api.clustering import fit_panel
from sbou_dist.io.series_metadata import extract_coordinates, extract_labels, read_series_metadata
from tests.panel.panels import TRUE_GROUPS, make_block_drift, make_hourly_panel, to_partition

# The continuous-time rate of the Euler scheme with a rate of 2 and a step of 1/24.
EULER_RATE = -24 * np.log(1 - 2 / 24)


def test_fit_command_recovers_simulated_groups(sbou, tmp_path):
    settings = [f"--set={value}" for value in ("d=30", "T=1096", "k=3", "theta=1", "B=0.01")]
    assert sbou("simulate", *settings, "--out", "x.csv").returncode == 0
    result = sbou("fit", "x.csv", "--out", "out")
    assert result.returncode == 0, result.stderr
    assert "There is evidence of groups" in result.stdout
    actual, truth = (pd.read_csv(tmp_path / name) for name in ("out/labels.csv", "x.labels.csv"))
    assert list(actual.columns) == ["series", "group"]
    assert actual["series"].equals(truth["series"])
    assert adjusted_rand_score(truth["group"], actual["group"]) == 1
    assert json.loads((tmp_path / "out/summary.json").read_text())["k"] == 3

    failed_process = sbou("fit", "x.csv", "--end", "0.5")
    assert (failed_process.returncode, failed_process.stderr[:19]) == (2, "error: too few rows")


@pytest.mark.parametrize("estimator", ["bayes", "spectral", "correlation"])
@pytest.mark.parametrize("hours", [1200, 24_000], ids=["weak_signal", "strong_signal"])
def test_groups_are_invariant_to_units_and_column_order(estimator, hours):
    panel, rng = make_hourly_panel()[:hours], np.random.default_rng(0)
    transformed = panel * 10 ** rng.uniform(-6, 6, 18)
    transformed = (transformed + transformed.std() * rng.uniform(-1e3, 1e3, 18)).iloc[
        :, rng.permutation(18)
    ]
    k = None if estimator == "bayes" and hours > 1200 else 3
    expected, actual = (SBOUClustering(k, estimator=estimator).fit(x) for x in (panel, transformed))
    assert to_partition(expected.groups_) == to_partition(actual.groups_)
    assert expected.p_value_ == actual.p_value_
    if hours > 1200:
        assert to_partition(expected.groups_) == TRUE_GROUPS


def test_estimator_follows_scikit_learn_conventions():
    panel = make_hourly_panel()
    model = clone(SBOUClustering(2)).set_params(n_clusters=3)
    expected = make_block_drift()[1]
    array = xr.DataArray(panel, dims=("time", "site")).T
    for data in (panel.to_numpy(), panel.reset_index(), array, panel):
        model.set_params(dt=1 / 24 if isinstance(data, np.ndarray) else None)
        np.testing.assert_array_equal(model.fit_predict(data), expected)
        assert np.diag(model.drift_).mean() == pytest.approx(EULER_RATE, rel=0.05)
    assert (model.n_features_in_, list(model.feature_names_in_)) == (18, list(panel.columns))
    assert pickle.loads(pickle.dumps(model)).drift_.equals(model.drift_)
    np.testing.assert_array_equal(
        make_pipeline(StandardScaler(), model).fit_predict(panel), expected
    )


def test_labels_align_with_input_columns():
    panel = make_hourly_panel().set_axis(range(100, 118), axis=1)
    panel.insert(0, 7, np.nan)
    panel[8], panel[9] = 1.0, 3 * panel[117]
    model = SBOUClustering(3).fit(panel.reset_index(drop=True), times=panel.index)
    assert list(model.groups_.index) == list(panel.columns)
    assert list(model.labels_) == [-1, *make_block_drift()[1], -1, 2]
    assert model.drift_.loc[100, 100] == pytest.approx(EULER_RATE, rel=0.1)


@pytest.mark.parametrize(
    "options",
    [{"k": 0}, {"k": 2.5}, {"k": 19}, {"estimator": "x"}, {"seed": -1}, {"dt": 0}, {"max_k": 50}],
)
def test_fit_panel_rejects_invalid_options(options):
    with pytest.raises(InputError, match=next(iter(options))):
        fit_panel(make_hourly_panel(500), **options)


def test_series_names_are_escaped_in_every_output(tmp_path):
    names = ["<script>alert(1)</script>", "=1+1", r"\input{x} & 5%", "$^{$", "風", "@a"]
    panel = make_hourly_panel(3000).rename(columns={f"s{i}": name for i, name in enumerate(names)})
    user_labels = pd.DataFrame(
        {"group": np.repeat(["<b>", "=x", "_y"], 6), "lat": 50.0, "lon": range(18)}
    )
    fit_panel(panel, tmp_path, k=3, resamples=1, labels=user_labels.set_axis(panel.columns))

    html = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "&lt;script&gt;alert(1)" in html
    assert not re.search(r"<script>alert|<b>|(src|href)=\"(?!data:|#)", html)
    assert html.count('class="chart"') == 8
    assert r"\textbackslash{}input\{x\} \& 5\%" in (tmp_path / "groups.tex").read_text("utf-8")
    for file in tmp_path.glob("*.csv"):
        cells = pd.read_csv(file, header=None, dtype=str).stack().dropna()
        assert not cells.str.match("[=@]").any(), file
    metadata = read_series_metadata(tmp_path / "labels.csv", panel.columns)
    assert metadata["group"].notna().all()


def test_fit_panel_overwrites_only_previous_fit_outputs(tmp_path):
    panel = make_hourly_panel(500)
    (tmp_path / "labels.csv").write_text("user data")
    with pytest.raises(InputError, match="not from an earlier fit run"):
        fit_panel(panel, tmp_path)
    assert (tmp_path / "labels.csv").read_text() == "user data"
    for k in (1, 2):
        fit_panel(panel, tmp_path / "out", k=k, resamples=0)
    assert json.loads((tmp_path / "out/summary.json").read_text())["k"] == 2
    with pytest.raises(InputError, match="overwrite the input"):
        fit_panel(panel, tmp_path / "out", labels=tmp_path / "out/labels.csv")


@pytest.mark.parametrize(
    "text",
    [
        "series,group\n7,NA\n9,x\n3,x\n",
        "9,x\n3,x\n7,NA\n",
        "Sites\n\nname;Country;ID;lat;lon\na;x;3;1,5;2\nb;NA;7;2,5;3\nc;x;9;3,5;4\nd;y;4;0;0\n",
        ",series,group\n0,3,x\n1,7,NA\n2,9,x\n",
    ],
)
def test_metadata_is_joined_by_series_name(tmp_path, text):
    (tmp_path / "labels.csv").write_text(text)
    table = read_series_metadata(tmp_path / "labels.csv", pd.Index(["3", "7", "9", "11"]))
    assert list(extract_labels(table, None).fillna("none")) == ["x", "NA", "x", "none"]
    if "lat" in text:
        assert list(extract_coordinates(table)["latitude"][:3]) == [1.5, 2.5, 3.5]


def test_fit_panel_rejects_labels_of_unknown_series():
    with pytest.raises(InputError, match="no column holds the panel's series"):
        fit_panel(make_hourly_panel(500), labels={"a": 1, "b": 2})
