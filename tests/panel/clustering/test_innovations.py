import json

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import adjusted_rand_score

from benchmarks.innovations import NULL_GENERATORS
from sbou_dist import SBOUClustering, fit_panel
from sbou_dist.panel.clustering.innovations import fit_innovations
from sbou_dist.panel.fit_options import FitOptions
from sbou_dist.panel.preprocessing.pipeline import preprocess_panel
from tests.panel.panels import draw_block_noise, make_daily_panel, to_partition

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "error::RuntimeWarning")


def fit_only_innovations(panel, **keywords):
    options = FitOptions(**{"resamples": 0} | keywords)
    return fit_innovations(preprocess_panel(panel, options), options)


def read_summary(directory):
    return json.loads((directory / "summary.json").read_text(), parse_constant=pytest.fail)


def test_groups_in_noise_lead_summary_while_labels_stay_with_drift(tmp_path):
    noise, truth = draw_block_noise([4, 4, 4], 600, common=0, specific=1)
    result = fit_panel(make_daily_panel(noise), tmp_path, resamples=2)
    summary, text = read_summary(tmp_path), str(result)
    assert (summary["k"], summary["innovation_k"], summary["innovation_stability"]) == (1, 3, 1)
    assert set(pd.read_csv(tmp_path / "labels.csv")["group"]) == {0}
    assert list(pd.read_csv(tmp_path / "innovation_labels.csv")["group"]) == list(truth)
    assert text.index("Groups in the innovations") < text.index("Groups in the drift")


def test_given_k_applies_to_selected_estimator_only():
    noise, truth = draw_block_noise([4, 4, 4], 600)
    panel = make_daily_panel(noise)
    model = SBOUClustering(2).fit(panel)
    assert list(model.innovation_labels_) == list(truth)
    model = SBOUClustering(2, estimator="innovations").fit(panel)
    assert (model.n_clusters_, model.result_.drift_fit.k) == (2, 1)
    assert list(model.labels_) == list(model.innovation_labels_)
    assert model.p_value_ == model.innovation_p_value_


def test_wide_panel_gets_groups_and_replaces_earlier_drift_files(tmp_path):
    noise, truth = draw_block_noise([12, 12], 300, specific=1.2)
    panel = make_daily_panel(noise)
    fit_panel(panel, tmp_path, resamples=0)
    with pytest.warns(UserWarning, match="drift was not estimated.* 72 steps"):
        result = fit_panel(panel[:60], tmp_path, resamples=1)
    summary = read_summary(tmp_path)
    assert (summary["estimator"], summary["k"], summary["p_value"]) == ("innovations", 2, None)
    assert list(result.labels) == list(truth)
    assert not {"drift.csv", "edges.csv"} & {path.name for path in tmp_path.iterdir()}
    model = SBOUClustering(2, estimator="correlation").fit(panel[:60])
    assert (model.result_.selected_fit.estimator, model.n_clusters_) == ("correlation", 2)
    assert model.drift_ is None


def test_groups_are_invariant_to_units_and_column_order():
    rng, panel = np.random.default_rng(0), make_daily_panel(draw_block_noise([6] * 3, 80)[0])
    transformed = (panel + rng.uniform(-100, 100, 18)) * 10 ** rng.uniform(-6, 6, 18)
    transformed = transformed.iloc[:, rng.permutation(18)]
    expected, actual = (fit_only_innovations(x, k=4) for x in (panel, transformed))
    assert to_partition(actual.labels) == to_partition(expected.labels)
    assert actual.p_value == expected.p_value


def test_copies_are_no_group():
    panel = make_daily_panel(draw_block_noise([8], 500, specific=0)[0])
    panel = panel.assign(a=2 * panel["s0"], b=-panel["s5"])
    assert fit_only_innovations(panel).k == 1
    labels = fit_only_innovations(panel, k=4).labels
    assert list(labels[["a", "b"]]) == list(labels[["s0", "s5"]])


def test_gaps_late_starts_and_jumps_lose_no_series_or_increment():
    rng, (noise, truth) = np.random.default_rng(0), draw_block_noise([7, 7, 6], 1000)
    noise[rng.random(noise.shape) < 0.002] = 50
    panel = make_daily_panel(noise).mask(rng.random(noise.shape) < 0.08)
    panel.iloc[:700, ::5] = np.nan
    fit = fit_only_innovations(panel, resamples=2, keep_spikes=True)
    assert adjusted_rand_score(truth, fit.labels) == 1
    assert fit.increment_count == panel.count().sum() - 20
    assert fit.stability.mean_ari > 0.7


def test_stability_of_split_of_noise_is_near_zero():
    panel = make_daily_panel(np.random.default_rng(0).standard_normal((400, 30)))
    assert abs(fit_only_innovations(panel, k=3, resamples=4).stability.mean_ari) < 0.1


@pytest.mark.parametrize("replications", [5, pytest.param(100, marks=pytest.mark.slow)])
def test_k_is_one_without_groups(replications):
    rng = np.random.default_rng(0)
    counts = [
        fit_only_innovations(pd.DataFrame(generate(rng, 300, 12)).add_prefix("s")).k
        for generate in NULL_GENERATORS.values()
        for _ in range(replications)
    ]
    assert np.mean(np.equal(counts, 1)) >= 0.9


def test_residual_files_hold_noise_in_units_of_data(tmp_path):
    noise = draw_block_noise([3, 3], 3000)[0] * 10.0 ** np.arange(6)
    panel = make_daily_panel(noise, frequency="12h").rename(columns={"s0": 'a,"b"'})
    fit_panel(panel, tmp_path, resamples=0)
    residuals = pd.read_csv(tmp_path / "residuals.csv", index_col=0, parse_dates=True)
    assert list(residuals.index) == list(panel.index)
    assert ((residuals - noise).std() < 0.1 * noise.std(axis=0)).all()
    covariance = pd.read_csv(tmp_path / "noise_covariance.csv", index_col=0)
    assert list(covariance.index) == list(covariance.columns) == list(panel.columns)
    np.testing.assert_allclose(covariance, np.cov(noise.T) / 0.5, rtol=0.03)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "min_series"), [("oxford_man", 28), ("german_pm10", 60)])
def test_public_panels_with_gaps_use_their_increments(real_data, name, min_series):
    result = fit_panel(real_data / name / "panel.csv.gz", resamples=0)
    summary = result.to_record()
    for kind, labels in (("drift", result.labels), ("innovation", result.innovation_labels)):
        assert summary[f"{kind}_increments"] >= 0.9 * summary["observed_increments"]
        assert np.count_nonzero(labels >= 0) >= min_series
