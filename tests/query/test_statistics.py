"""Estimates and Monte Carlo standard errors, checked against formulas and repeated studies."""

import numpy as np
import pytest
from scipy import stats

from benchmarks.synthetic_store import write_store
from sbou_dist import InputError, summarize
from sbou_dist.api.comparisons import compare
from sbou_dist.cube.schema import STALE, Status
from sbou_dist.cube.store import StoredCube
from sbou_dist.query import view
from sbou_dist.storage.factory import resolve_location

STUDY_COUNT = 2000


def summarize_cell(cube, **options):
    (row,) = summarize(cube, **options).itertuples()
    return row


def test_statistics_match_morris_white_crowther_formulas(make_dataset):
    rng, n = np.random.default_rng(0), 200
    x, se = rng.normal(1.1, 0.5, n), rng.uniform(0.3, 0.6, n)
    cube = make_dataset({}, x=x, se=se, p=2 * stats.norm.sf(abs(x - 1) / se))
    squares, coverage = (x - 1) ** 2, np.mean(abs(x - 1) <= stats.norm.ppf(0.95) * se)
    binomial_se = np.sqrt(coverage * (1 - coverage) / n)
    expected = {
        "bias": (x.mean() - 1, stats.sem(x)),
        "mse": (squares.mean(), stats.sem(squares)),
        "rmse": (squares.mean() ** 0.5, stats.sem(squares) / 2 / squares.mean() ** 0.5),
        "model_se": (
            np.mean(se**2) ** 0.5,
            np.sqrt(np.var(se**2, ddof=1) / 4 / n / np.mean(se**2)),
        ),
        "coverage": (coverage, binomial_se),
        "rejection": (1 - coverage, binomial_se),
    }
    for name, numbers in expected.items():
        row = summarize_cell(cube, statistic=name, truth=1, se="se", level=0.9)
        assert (row.estimate, row.mcse) == pytest.approx(numbers, rel=1e-12), name
    assert (summarize_cell(cube).mean, summarize_cell(cube).mcse) == pytest.approx(
        (x.mean(), stats.sem(x)), rel=1e-12
    )
    assert summarize_cell(
        cube, metric="p", statistic="rejection", level=0.9
    ).estimate == pytest.approx(1 - coverage)
    assert summarize_cell(cube, statistic="sd").estimate == pytest.approx(x.std(ddof=1))
    assert summarize_cell(cube, statistic="q97.5").estimate == pytest.approx(np.quantile(x, 0.975))


def test_large_normal_sample_matches_closed_form_errors(make_dataset):
    n = 400_000
    cube = make_dataset({}, x=np.random.default_rng(1).normal(0, 2, n))
    assert summarize_cell(cube, statistic="sd").mcse == pytest.approx(
        2 / np.sqrt(2 * (n - 1)), rel=0.02
    )
    # The slope is estimated from about 1,200 spacings, so its relative error is 3%.
    assert summarize_cell(cube, statistic="median").mcse == pytest.approx(
        2 * np.sqrt(np.pi / 2 / n), rel=0.1
    )


def simulate_studies(make_dataset, is_unbalanced):
    """Simulate many small studies, each with three skewed, strongly correlated cells."""
    rng = np.random.default_rng(2)
    noise = rng.gamma(3, size=(STUDY_COUNT, 1, 200)) + 0.5 * rng.gamma(
        3, size=(STUDY_COUNT, 3, 200)
    )
    x = noise * np.array([1, 1.2, 1.5])[:, None]
    is_done = np.arange(200) < np.array([200, 140, 80] if is_unbalanced else [200] * 3)[:, None]
    axes = {"study": np.arange(STUDY_COUNT), "cell": [0, 1, 2]}
    return make_dataset(
        axes, np.where(is_done, Status.DONE, Status.NOT_NEEDED), x=x, se=np.ones_like(x)
    )


def assert_calibrated(estimates, errors):
    # The SD of 2,000 estimates has a relative error of 1.6%. Allow 4 of those, plus 2% for bias.
    assert np.sqrt(np.mean(errors**2)) / estimates.std() == pytest.approx(1, abs=0.085)


@pytest.mark.parametrize("is_unbalanced", [False, True])
@pytest.mark.parametrize(
    "statistic", ["mean", "sd", "median", "q80", "rmse", "coverage", "relative_bias"]
)
def test_paired_average_mcse_matches_empirical_se(make_dataset, statistic, is_unbalanced):
    cube = simulate_studies(make_dataset, is_unbalanced)
    options = {"statistic": statistic, "truth": 5, "se": "se"}
    average, cells = summarize(cube, by="study", **options), summarize(cube, **options)
    estimates = average["mean" if statistic == "mean" else "estimate"]
    assert_calibrated(estimates, average["mcse"])
    independent_se = np.sqrt(np.mean(cells["mcse"] ** 2) / 3)
    assert independent_se / estimates.std() < 0.9


@pytest.mark.parametrize("statistic", ["mean", "sd", "rmse"])
def test_difference_mcse_and_interval_are_calibrated(make_dataset, statistic):
    cube = simulate_studies(make_dataset, is_unbalanced=True)
    actual = compare(cube, baseline={"cell": 0}, by="study", statistic=statistic, truth=5)
    assert_calibrated(actual["difference"], actual["mcse"])
    if statistic == "mean":
        truth = 4.5 * 0.35
        coverage = np.mean((actual["lower"] < truth) & (truth < actual["upper"]))
        assert coverage == pytest.approx(0.95, abs=4 * np.sqrt(0.05 * 0.95 / STUDY_COUNT))


def test_balanced_average_mcse_equals_sem_of_replication_means(make_dataset):
    x = np.random.default_rng(3).normal(size=(2, 3, 4, 25))
    actual = summarize(make_dataset({"a": [1, 2], "b": [1, 2, 3], "c": list("wxyz")}, x=x), by="b")
    np.testing.assert_allclose(actual["mcse"], stats.sem(x.mean(axis=(0, 2)), axis=-1))
    assert list(actual["n"]) == [25] * 3
    assert "a (1, 2); c (w, x, y, z)" in actual.attrs["notes"][0]


def test_average_uses_done_results_with_equal_cell_weights(make_dataset):
    x = [[1, 3, 99, 99, 99, np.nan], [10, 10, 10, 10, 10, 16]]
    status = [[1, 1, Status.FAILED, Status.PENDING, Status.NOT_NEEDED, 1], [1] * 6]
    cube = make_dataset({"a": [1, 2]}, status, x=x)
    assert summarize(cube)[["mean", "n", "failed"]].values.tolist() == [[2, 2, 1], [11, 6, 0]]
    average = summarize_cell(cube, by=[])
    assert (average.mean, average.n, average.failed) == (6.5, 2, 1)


@pytest.mark.parametrize(
    ("status", "value", "mean", "caption"),
    [
        (Status.PENDING, 9, np.nan, "left blank"),
        (Status.FAILED, 9, np.nan, "left blank"),
        (Status.EXCLUDED, 9, 2, "only 1 of these 2"),
        (Status.DONE, np.nan, 2, "only 1 of these 2"),
    ],
)
def test_average_over_empty_cell_depends_on_status(make_dataset, status, value, mean, caption):
    actual = summarize(make_dataset({"a": [1, 2]}, [[1], [status]], x=[[1, 3], [value] * 2]), by=[])
    np.testing.assert_equal(actual["mean"].item(), mean)
    assert caption in actual.attrs["notes"][-1]


def test_stale_result_without_metric_counts_as_pending(tmp_path):
    store = write_store(tmp_path / "s.zarr", {"a": [1, 2]}, {"x": np.array([[1, 3], [np.nan] * 2])})
    assert summarize_cell(store, by=[]).mean == 2
    with resolve_location(store).lock() as locked:
        cube = StoredCube(store, locked_store=locked)
        with cube.files.open_transaction():
            cube.open_array(STALE)[1] = True
    assert np.isnan(summarize_cell(store, by=[]).mean)


def test_empty_cell_without_status_makes_average_nan(make_dataset):
    cube = make_dataset({"a": [1, 2]}, x=[[1, 3], [np.nan] * 2])
    assert np.isnan(summarize_cell(cube["x"], by=[]).mean)
    assert summarize_cell(cube.where(cube["a"] == 1), by=[]).mean == 2


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("statistic", ["mean", "sd", "median", "rmse"])
def test_degenerate_cells_give_nan_or_zero_mcse(make_dataset, statistic):
    x = [[np.nan] * 3, [4, np.nan, np.nan], [4, 4, 4], [1, 2, np.inf]]
    actual = summarize(make_dataset({"a": [0, 1, 2, 3]}, x=x), statistic=statistic, truth=4)
    assert list(actual["n"]) == [0, 1, 3, 3]
    np.testing.assert_equal(actual["mcse"].to_numpy(), [np.nan, np.nan, 0, np.nan])


def test_truth_and_bounds_resolve_to_dimensions_or_metrics(make_dataset):
    x = np.array([[1.0, 2, 3], [11, 12, 16]])
    cube = make_dataset({"mu": [1, 10]}, x=x, true_value=x - 0.5, lower=x - 1, upper=x + 5)
    assert list(summarize(cube, statistic="bias", truth="mu")["estimate"]) == [1, 3]
    assert list(summarize(cube, statistic="bias", truth="true_value")["estimate"]) == [0.5, 0.5]
    actual = summarize(cube, statistic="coverage", truth="mu", lower="lower", upper="upper")
    assert list(actual["estimate"]) == pytest.approx([2 / 3, 1 / 3])


@pytest.mark.parametrize("block_elements", [1, 45, 130])
def test_summary_is_independent_of_block_size(make_dataset, monkeypatch, block_elements):
    rng = np.random.default_rng(block_elements)
    status = rng.choice([0, 1, 1, 1, 1, 2], (3, 5, 2, 20))
    cube = make_dataset(
        {"a": range(3), "b": range(5), "c": range(2)}, status, x=rng.random(status.shape)
    )

    def compute_frames():
        frames = [summarize(cube, by=by, statistic="mean,q25") for by in (None, "a", "b,c", [])]
        frames += [compare(cube, baseline="b=2", by="b"), compare(cube, cube.isel(a=1, drop=True))]
        return [frame.select_dtypes("number") for frame in frames]

    single_block_frames = compute_frames()
    monkeypatch.setattr(view, "BLOCK_ELEMENTS", block_elements)
    for expected, actual in zip(single_block_frames, compute_frames(), strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-12)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"statistic": "bias"}, "bias requires `truth`"),
        ({"statistic": "coverage", "truth": 0}, "requires an interval"),
        ({"statistic": "coverage", "truth": 0, "lower": "x"}, "requires `upper`"),
        ({"statistic": "rejection"}, "reads the metric as a p-value"),
        ({"statistic": "bias", "truth": "name"}, "`truth` must be numeric"),
        ({"statistic": "bias", "truth": "nope"}, "choose from name, x"),
        ({"statistic": "q5"}, "`statistic` must be one of mean.*q05.*got 'q5'"),
        ({"statistic": "relative_bias", "truth": 0}, "divides by `truth`, which is 0"),
        ({"statistic": "power"}, "power requires an interval.*use rejection"),
        ({"statistic": "power", "se": "x", "df": 0}, "`df` must be positive"),
        ({"statistic": "relative_precision"}, "one value of one dimension"),
        ({"baseline": "name=a"}, "applies only to relative_precision"),
        ({"level": 95}, "between 0 and 1"),
    ],
)
def test_invalid_statistic_input_raises_input_error(make_dataset, options, message):
    with pytest.raises(InputError, match=message):
        summarize(make_dataset({"name": ["a"]}, x=[[1, 2]]), **options)


def test_replication_with_missing_input_is_omitted(make_dataset):
    cube = make_dataset({}, [1, 1, 1, Status.FAILED], x=[1, 2, 4, 9], y=[0, np.nan, 1, 0])
    row = summarize_cell(cube, statistic="bias", truth="y")
    assert (row.estimate, row.n, row.failed) == (2, 2, 1)
