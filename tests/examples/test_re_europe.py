"""The RE-Europe script, on a simulated file in the layout of the download."""

import numpy as np
import pandas as pd
import pytest

from examples import re_europe
from sbou_dist import simulate

pytestmark = pytest.mark.slow


def write_wind_file(file, nodes, selected_nodes, hours):
    """Write one group per country for `selected_nodes`, and five unselected nodes, sorted by ID."""
    truth = simulate(seed=1, d=len(selected_nodes), T=hours / 24, k=5, theta=1.0, B=0.005)
    values = truth["path"].values[:hours, np.argsort(truth["labels"].values, kind="stable")]
    angles = 2 * np.pi * np.arange(hours)[:, None]
    values = 0.3 + 0.05 * (values + np.sin(angles / 24) + np.cos(angles / 8766))
    times = pd.date_range("2012-01-01", periods=hours, freq="h", name="Time")
    wind = pd.DataFrame(values, times, selected_nodes.index.astype(int))
    unselected_ids = nodes["ID"][~nodes["ID"].isin(wind.columns)][:5]
    wind.reindex(columns=sorted([*wind.columns, *unselected_ids]), fill_value=0.5).round(4).to_csv(
        file
    )


def run_study(tmp_path, table, count, hours, **options):
    selected_nodes = re_europe.select_central_nodes(table, count)
    write_wind_file(tmp_path / "wind.csv", pd.read_csv(table), selected_nodes, hours)
    result = re_europe.run_study(tmp_path / "wind.csv", table, tmp_path / "out", count, **options)
    assert len(result) == 20
    assert len(list((tmp_path / "out").glob("*.png"))) == 6
    return result


def test_study_joins_nodes_by_id(tmp_path):
    rng = np.random.default_rng(0)
    nodes = pd.DataFrame({"ID": rng.permutation(200)[:45], "country": re_europe.COUNTRIES * 9})
    nodes.assign(latitude=rng.uniform(40, 55, 45), longitude=rng.uniform(0, 20, 45)).to_csv(
        tmp_path / "nodes.csv", index=False
    )
    result = run_study(
        tmp_path, tmp_path / "nodes.csv", 8, 12_000, estimator="spectral", resamples=0
    )
    assert result["ari_benchmark_k"].mean() > 0.7


def test_study_recovers_countries_at_full_size_with_real_nodes(tmp_path, real_data):
    table = real_data / "re_europe" / "network_nodes.csv"
    result = run_study(tmp_path, table, 25, 26_304, estimator="bayes", periods="day,year")
    assert result["ari_benchmark_k"].mean() > 0.7
