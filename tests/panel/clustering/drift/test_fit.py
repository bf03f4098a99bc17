import numpy as np
import pandas as pd
import pytest
from scipy.linalg import logm

from benchmarks.drift_scenarios import Scenario, simulate_panel
from sbou_dist import SBOUClustering, fit_panel, read_panel
from sbou_dist.inference.plateau import plateau_rule
from sbou_dist.inference.support import recover_support
from sbou_dist.panel.clustering.drift.data import prepare_drift_data
from sbou_dist.panel.clustering.drift.partitions import fit_partition
from sbou_dist.panel.fit_options import FitOptions
from sbou_dist.panel.preprocessing.pipeline import preprocess_panel
from tests.panel.panels import STEP, TRUE_GROUPS, make_block_drift, make_hourly_panel, to_partition


@pytest.mark.parametrize("decimals", [1, 3])
def test_rounded_sum_is_dropped_and_groups_are_recovered(decimals):
    panel = make_hourly_panel()
    groups = SBOUClustering().fit(panel.assign(total=panel.sum(axis=1).round(decimals))).groups_
    assert groups["total"] == -1
    assert to_partition(groups.drop("total")) == TRUE_GROUPS


def test_drift_and_edges_use_input_units():
    scales = 10 ** np.linspace(-2, 2, 18)
    model = SBOUClustering(3).fit(make_hourly_panel() * scales)
    truth = -logm(np.eye(18) - STEP * make_block_drift()[0]) / STEP * scales[:, None] / scales
    assert np.abs((model.drift_ - truth) / model.standard_errors_).to_numpy().max() < 4.5
    endpoints = [model.edges_[column].str[1:].astype(int) for column in ("target", "source")]
    assert np.mean(make_block_drift()[0][tuple(endpoints)] != 0) > 0.9
    np.testing.assert_array_equal(model.edges_["drift"], model.drift_.to_numpy()[tuple(endpoints)])


def test_summary_distinguishes_groups_from_noise():
    grouped_result = fit_panel(make_hourly_panel(), resamples=2)
    assert "There is evidence" in grouped_result.describe_fit()[0]
    assert grouped_result.fit.stability.mean_ari > 0.9
    assert "much the same" in str(grouped_result)
    independent_panel = pd.DataFrame(
        {i: make_hourly_panel(3000, 1, seed=i)["s0"] for i in range(18)}
    )
    noise_result = fit_panel(independent_panel, k=3, resamples=4)
    assert "no clear evidence" in noise_result.describe_fit()[0]
    assert abs(noise_result.fit.stability.mean_ari) < 0.2


def test_spectral_selects_k_by_plateau_rule():
    fit = fit_panel(
        make_hourly_panel(group_count=5), estimator="spectral", resamples=0
    ).fit.drift_fit
    support = recover_support(fit.data.compute_moments()).support
    np.testing.assert_array_equal(fit.partition.edges, support)
    assert fit.k == fit.partition.plateau.k == plateau_rule(support, np.random.default_rng(0)).k
    small_result = fit_panel(make_hourly_panel().iloc[:, :8], estimator="spectral", resamples=0)
    assert "plain K̂₁" in small_result.describe_fit()[1]


@pytest.mark.parametrize(
    ("file", "expected_dropped"),
    [
        ("australia_wind/panel.csv", set()),
        ("europe_wind/TS_WIND_ONSHORE_AVG.csv", {"TR"}),
        ("us_treasury/yield-curve-rates-1990-2023.csv", {"4_MO"}),
        ("boe_spot/uknom05_mdaily.csv", set()),
        ("ecb_spot/panel.csv", {"4", "6", "7"}),
        pytest.param("us_load/panel_raw.csv.gz", set(), marks=pytest.mark.slow),
    ],
)
def test_fit_panel_accepts_unmodified_public_panels(real_data, file, expected_dropped):
    fit = fit_panel(real_data / file, resamples=0).fit.drift_fit
    assert set(fit.dropped_series) == expected_dropped
    assert np.isfinite(fit.standard_errors.to_numpy()).all()


def test_selected_k_of_real_panel_is_stable_across_seeds(real_data):
    panel = read_panel(real_data / "us_load/panel.csv.gz")
    moments = prepare_drift_data(
        preprocess_panel(panel, FitOptions()), FitOptions()
    ).compute_moments()
    fits = [fit_partition(moments, "bayes", None, None, seed) for seed in range(20)]
    assert np.bincount([fit.k for fit in fits]).max() >= 14


def simulate_values(structure, **settings):
    return simulate_panel(Scenario(**settings), structure, np.random.default_rng(0)).values


def test_summary_states_what_was_detected():
    values = simulate_values(
        "diagonal",
        row_count=3000,
        series_count=10,
        decay=0.3,
        is_averaged=True,
        volatility="common",
        loadings="positive",
        is_contaminated=True,
    )
    summary = str(fit_panel(values, resamples=0))
    phrases = ["as an instrument", "common volatility", "clipped", "coarse", "1 latent factor"]
    assert [phrase for phrase in [*phrases, "edges are withheld"] if phrase not in summary] == []
    clean_values = simulate_values("diagonal", row_count=3000, series_count=10)
    clean_summary = str(fit_panel(clean_values, resamples=0))
    assert [phrase for phrase in phrases if phrase in clean_summary] == []


def test_ring_has_one_group_or_no_sharp_blocks():
    scenario = Scenario(2000, decay=0.3)
    generators = np.random.default_rng(0).spawn(4)
    results = [fit_panel(simulate_panel(scenario, "ring", g)[0], resamples=0) for g in generators]
    assert all(result.to_record()["evidence_of_groups"] == (result.k > 1) for result in results)
    split_results = [result for result in results if result.k > 1]
    assert split_results
    for result in split_results:
        assert "not in sharp blocks" in str(result)
        assert result.build_series_table()["probability"].isna().all()


def test_scattered_gaps_and_late_starts_keep_all_series_and_increments():
    values = simulate_values("groups", row_count=1000, series_count=20, decay=0.3)
    values[np.random.default_rng(1).random(values.shape) < 0.08] = values[:700, :4] = np.nan
    fit = fit_panel(values, resamples=0).fit.drift_fit
    assert len(fit.names) == 20
    assert fit.increment_count == np.isfinite(np.diff(values, axis=0)).sum()


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_only_the_papers_estimate_warns_of_averaging_and_coarse_sampling():
    values = simulate_values("diagonal", row_count=3000, series_count=6, decay=1.5)
    averaged = simulate_values("diagonal", row_count=3000, series_count=6, is_averaged=True)
    for panel, phrase in ((values, "within one step"), (averaged, "autocorrelated")):
        assert fit_panel(panel, resamples=0).fit.drift_fit.warnings == []
        (warning,) = fit_panel(panel, estimator="spectral", resamples=0).fit.drift_fit.warnings
        assert phrase in warning
