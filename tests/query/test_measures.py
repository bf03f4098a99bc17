"""The measures that need a baseline, a null value or degrees of freedom."""

import io

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from typer.testing import CliRunner

from sbou_dist import InputError, summarize
from sbou_dist.cli.main import app
from sbou_dist.cube.schema import Status


def test_two_commands_reproduce_rsimsum(real_data, tmp_path):
    expected = pd.read_csv(real_data / "misim" / "expected.csv")
    file, store = str(real_data / "misim" / "MIsim.csv"), str(tmp_path / "mi.zarr")
    statistics = ",".join(expected["statistic"].unique())
    for arguments in (
        ["import", file, "--out", store, *["--replication", "dataset", "--estimator", "method"]],
        [
            "table",
            store,
            "--statistic",
            statistics,
            *["--truth", "0.5", "--se", "se", "--format", "csv"],
        ],
    ):
        result = CliRunner().invoke(app, arguments, catch_exceptions=False)
    actual = pd.read_csv(io.StringIO(result.stdout)).round(4)
    both = expected.merge(actual, on=["statistic", "estimator"])
    assert len(both) == 30
    np.testing.assert_allclose(both["estimate_x"], both["estimate_y"], atol=1e-12)
    both = both[both["statistic"] != "sd"]
    np.testing.assert_allclose(both["mcse_x"], both["mcse_y"], atol=1e-12)


def test_measures_match_published_formulas(make_dataset):
    rng, n = np.random.default_rng(0), 150
    x = 0.8 + 0.3 * rng.normal(size=n) + [[0.4], [0.1]] * rng.normal(size=(2, n))
    se = rng.uniform(0.2, 0.5, (2, n))
    cube = make_dataset({"estimator": ["old", "new"]}, x=x, se=se)
    (old, new), se = x, se[1]
    ratio, rho = old.var() / new.var(), np.corrcoef(x)[0, 1]
    se_ratio = np.mean(se**2) ** 0.5 / new.std(ddof=1)
    log_variance = np.var(se**2, ddof=1) / 4 / n / np.mean(se**2) ** 2 + 1 / (2 * (n - 1))
    expected = {
        "relative_bias": (new.mean() / 0.5 - 1, stats.sem(new) / 0.5),
        "relative_precision": (100 * (ratio - 1), 200 * ratio * np.sqrt((1 - rho**2) / (n - 1))),
        "relative_se_error": (100 * (se_ratio - 1), 100 * se_ratio * log_variance**0.5),
    }
    for name, events in {
        "bias_eliminated_coverage": abs(new - new.mean()) <= stats.norm.ppf(0.975) * se,
        "coverage": abs(new - 0.5) <= stats.norm.ppf(0.975) * se,
        "power": abs(new - 0.1) > stats.norm.ppf(0.975) * se,
    }.items():
        expected[name] = events.mean(), events.std() / n**0.5
    options = {"truth": 0.5, "se": "se", "null_value": 0.1, "baseline": "old"}
    frame = summarize(cube, statistic=list(expected), where="estimator=new", **options)
    np.testing.assert_allclose(frame[["estimate", "mcse"]], list(expected.values()), rtol=1e-10)


@pytest.mark.parametrize("statistic", ["relative_precision", "relative_se_error"])
def test_average_of_relative_measure_has_calibrated_mcse(make_dataset, statistic):
    rng, shape = np.random.default_rng(1), (2000, 2, 2, 200)
    x = rng.normal(size=(2000, 1, 2, 200)) + 0.3 * rng.normal(size=shape)
    axes = {"study": range(2000), "a": [1, 2], "estimator": ["u", "v"]}
    cube = make_dataset(axes, x=x, se=rng.uniform(0.9, 1.1, shape))
    frame = summarize(cube, statistic=statistic, se="se", by="study", where="estimator=v")
    # The SD of 2,000 estimates has a relative error of 1.6%. Independent cells would give 0.74.
    ratio = np.mean(frame["mcse"] ** 2) ** 0.5 / frame["estimate"].std()
    assert ratio == pytest.approx(1, abs=0.085)


def test_relative_precision_uses_pairs_and_counts_baseline_failures(make_dataset):
    x = np.array([[9.0, 1, 2, 6], [5, 1, 2, 3]])
    cube = make_dataset({"estimator": ["u", "v"]}, [[Status.FAILED, 1, 1, 1], [1] * 4], x=x)
    frame = summarize(cube, statistic="relative_precision")
    np.testing.assert_allclose(frame[["estimate", "n", "failed"]], [[0, 3, 1], [600, 3, 1]])


@pytest.mark.parametrize("df", [4, "freedom"])
def test_t_intervals_match_t_test(make_dataset, df):
    samples = np.random.default_rng(2).normal(1, size=(5, 400))
    cube = make_dataset({}, x=samples.mean(0), se=stats.sem(samples), freedom=np.full(400, 4))
    frame = summarize(cube, statistic="coverage,power", truth=1, se="se", df=df)
    p_values = [stats.ttest_1samp(samples, value).pvalue for value in (1, 0)]
    assert list(frame["estimate"]) == [np.mean(p_values[0] >= 0.05), np.mean(p_values[1] < 0.05)]
    assert f"t with {df} degrees of freedom" in frame.attrs["notes"][1]


def test_relative_bias_is_nan_where_truth_is_zero(make_dataset):
    cube = make_dataset({"mu": [0, 2]}, x=[[1, 2], [2, 4]])
    frame = summarize(cube, statistic="relative_bias", truth="mu")
    np.testing.assert_equal(frame["estimate"].to_numpy(), [np.nan, 0.5])
    assert "undefined where the true value is 0" in frame.attrs["notes"][-1]


@pytest.mark.parametrize("statistic", ["rejection", "power"])
@pytest.mark.parametrize(("name", "se"), [("p_value", 0.2), ("p", 0.2), ("wald", 0.02)])
def test_p_value_with_interval_is_refused(make_dataset, statistic, name, se):
    p_values = 2 * stats.norm.sf(abs(np.random.default_rng(3).normal(2, size=100)))
    cube = make_dataset({}, **{name: p_values}, se=np.full(100, se))
    with pytest.raises(InputError, match=f"{name} appears to be a p-value"):
        summarize(cube, statistic=statistic, truth=2, se="se")
    assert summarize(cube, statistic="rejection")["estimate"].item() == np.mean(p_values <= 0.05)


@pytest.mark.parametrize(
    ("name", "options"), [("slope", {"truth": 0.4}), ("p", {"null_value": 0.4})]
)
def test_estimate_within_unit_interval_is_tested(make_dataset, name, options):
    x = np.random.default_rng(4).normal(0.5, 0.05, 100)
    cube = make_dataset({}, **{name: x}, se=np.full(100, 0.05))
    actual = summarize(cube, statistic="rejection", se="se", **options)["estimate"].item()
    assert actual == np.mean(abs(x - 0.4) > stats.norm.ppf(0.975) * 0.05)


def test_all_metrics_omits_those_that_cannot_be_tested(make_dataset):
    x = np.random.default_rng(5).normal(size=30)
    cube = make_dataset({}, x=x, p_value=2 * stats.norm.sf(abs(x)), se=np.full(30, 1.1))
    assert "p_value" not in set(summarize(cube, "all", statistic="mean,power", se="se")["metric"])
