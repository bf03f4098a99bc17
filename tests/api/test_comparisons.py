import numpy as np
import pytest
from scipy import stats

from benchmarks.synthetic_store import write_store
from sbou_dist import InputError
from sbou_dist.api.comparisons import compare, comparison_table
from sbou_dist.api.queries import table
from sbou_dist.cube.schema import Status

SINGLE_CELL = {"d": 50, "T": 274, "theta": 0.5, "B": 0.01, "k": 2, "estimator": "spectral"}


def test_estimator_comparison_uses_common_replications(make_dataset):
    x = np.random.default_rng(0).normal(size=(2, 12))
    status = np.ones(x.shape)
    status[0, 0], status[1, 9:] = Status.FAILED, Status.PENDING
    (row,) = compare(
        make_dataset({"estimator": ["old", "new"]}, status, x=x), level=0.9
    ).itertuples()
    new, old = x[1, 1:9], x[0, 1:9]
    assert (row.estimator, row.n, row.failed) == ("new", 8, 1)
    assert (row.estimate, row.baseline) == pytest.approx((new.mean(), old.mean()))
    assert (row.lower, row.upper) == pytest.approx(
        stats.ttest_rel(new, old).confidence_interval(0.9)
    )


def test_baseline_may_be_outside_selection(paper_store):
    actual = compare(paper_store, baseline="T=274", where=SINGLE_CELL | {"T": 4384})
    assert actual["difference"].item() == pytest.approx(0.993 - 0.675)


@pytest.mark.parametrize("seed", [1, 2])
def test_stores_are_paired_only_with_equal_seeds(tmp_path, seed):
    rng = np.random.default_rng(1)
    x, y = rng.normal(size=(3, 2, 20)), rng.normal(size=(2, 2, 30))
    first = write_store(tmp_path / "x.zarr", {"a": [1, 2, 3], "b": ["u", "v"]}, {"m": x}, seed=1)
    second = write_store(tmp_path / "y.zarr", {"b": ["v", "u"], "a": [3, 2]}, {"m": y}, seed=seed)
    actual = compare(first, second)
    x, y = x[1:], y[::-1, ::-1].transpose(1, 0, 2)
    assert actual[["a", "b"]].values.tolist() == [[2, "u"], [2, "v"], [3, "u"], [3, "v"]]
    if seed == 1:
        y, error = y[..., :20], stats.sem(x - y[..., :20], axis=-1)
    else:
        error = np.hypot(stats.sem(x, axis=-1), stats.sem(y, axis=-1))
    np.testing.assert_allclose(actual["difference"], (x.mean(-1) - y.mean(-1)).ravel())
    np.testing.assert_allclose(actual["mcse"], error.ravel())


def test_datasets_without_seed_are_independent(make_dataset):
    x, y = np.random.default_rng(2).normal(size=(2, 20))
    actual = compare(make_dataset({}, m=x), make_dataset({}, m=y))
    assert actual["mcse"].item() == pytest.approx(np.hypot(stats.sem(x), stats.sem(y)))
    assert "as independent samples" in actual.attrs["notes"][0]


def test_cells_that_baseline_lacks_are_reported(make_dataset):
    status = np.full((3, 2, 1), Status.DONE)
    status[1, 0] = Status.EXCLUDED
    axes = {"T": [1, 2, 3], "estimator": ["old", "new"]}
    cube = make_dataset(axes, status, x=np.arange(12).reshape(3, 2, 2))
    expected = "Left out 1 cell where the baseline has no x: T = 2."
    assert expected in compare(cube, baseline="old").attrs["notes"]
    assert expected in comparison_table(cube, format="markdown")
    assert "Left out 1 cell" in comparison_table(cube, rows="estimator", format="markdown")
    assert "Left out" not in comparison_table(cube, where="T=1,3", format="markdown")
    assert (
        "Left out T = 3, which the cube lacks." in compare(cube, cube.isel(T=[0, 1])).attrs["notes"]
    )


def test_fixed_parameter_selects_value_in_other_store(tmp_path):
    grid_store = write_store(
        tmp_path / "w.zarr", {"a": [1, 2]}, {"m": np.array([[1.0, 1], [5, 5]])}
    )
    fixed_store = write_store(tmp_path / "n.zarr", {}, {"m": np.array([7.0, 7])}, fixed={"a": 2})
    assert compare(fixed_store, grid_store)["difference"].tolist() == [2]
    assert compare(grid_store, fixed_store)["difference"].tolist() == [-6, -2]
    assert "n.zarr at a = 2, paired" in compare(grid_store, fixed_store).attrs["notes"][0]
    assert compare(fixed_store, grid_store, baseline="a=1")["difference"].tolist() == [6]


@pytest.mark.parametrize(("name", "estimator"), [("table2", "spectral"), ("table4", "correlation")])
def test_paper_table_selects_its_estimator(paper_store, name, estimator):
    actual = compare(paper_store, reference=name)
    assert (len(actual), set(actual["estimator"])) == (324, {estimator})
    np.testing.assert_allclose(actual["difference"], -0.01)
    assert actual.attrs["rms_difference"] == {"accuracy": pytest.approx(0.01)}


def test_compare_command_prints_rms_difference(sbou, paper_store):
    process = sbou("compare", paper_store, "--reference", "table2", check=True)
    assert "RMS difference in accuracy: 0.01 (1.00 points) over 324 of 324 cells" in process.stdout
    assert "-1.0* (-1.8, -0.2)" in process.stdout


def test_expected_rms_noise_requires_all_standard_errors(make_dataset):
    x = np.array([[[0, 0], [1, 7]], [[0, 0], [2, 10]]])
    axes = {"a": [1, 2], "estimator": ["u", "v"]}
    complete_text = comparison_table(make_dataset(axes, x=x), format="markdown")
    assert f"error alone would give {12.5**0.5:.3g}." in complete_text
    partial_text = comparison_table(
        make_dataset(axes, [[[1, 0]], [[1, 1]]], x=x), format="markdown"
    )
    assert "error alone" not in partial_text
    assert "no standard error where n = 1" in partial_text


def test_setting_that_differs_from_paper_is_reported(paper_store):
    text = comparison_table(paper_store, reference="table6", where="d=50", format="markdown")
    assert "for noise_correlation = 0.5, but these results are for noise_correlation = 0." in text


def test_reference_accepts_spreadsheet_csv(paper_store, tmp_path):
    path = tmp_path / "reference.csv"
    path.write_bytes("\ufeffk, accuracy\r\n2.0,66%\r\n3,\r\n5,0.4\r\n7,0.1\r\n,\r\n".encode())
    actual = compare(paper_store, reference=path, where=SINGLE_CELL | {"k": [2, 3, 5]})
    np.testing.assert_allclose(actual["difference"], [0.005, np.nan, 0.039])


def test_reference_accepts_table_csv_output(markup_store, tmp_path):
    path = tmp_path / "before.csv"
    path.write_text(table(markup_store, "all", format="csv"), encoding="utf-8")
    actual = compare(markup_store, reference=path)
    assert len(actual) == 30
    np.testing.assert_allclose(actual["difference"], 0, atol=1e-14)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "must have a header row"),
        ("k;accuracy\n2;0.5\n", "'k;accuracy' is not a parameter or metric"),
        ("k,accuracy\n2,0,5\n", "3 field"),
        ("k,accuracy\n2,67.5\n", "add a % sign"),
        ("k,accuracy\n2,high\n", "not a number"),
        ("k,accuracy\n2,0.5\n2,0.6\n", "more than one row for k=2"),
        ("k,accuracy\n9,0.5\n", "no value of k is in both"),
        ("d,accuracy\n50,0.5\n", "select one with where='k=VALUE'"),
        ("k\n2\n", "none of the metrics"),
    ],
)
def test_invalid_reference_table_raises_input_error(paper_store, tmp_path, content, message):
    (tmp_path / "reference.csv").write_text(content)
    with pytest.raises(InputError, match=message):
        compare(
            paper_store, reference=tmp_path / "reference.csv", where=SINGLE_CELL | {"k": [2, 3]}
        )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"reference": "table9"}, "choose from table2, table3"),
        ({"statistic": "relative_precision"}, "already compares"),
        ({"baseline": "T=274,1096"}, "one value of T"),
        ({"baseline": "T=274", "where": "T=274"}, "no other value of T"),
        ({"baseline": ["T=274", "d=50"]}, "one value of one dimension"),
        ({"baseline": "T=274", "reference": "table2"}, "cannot be combined"),
    ],
)
def test_invalid_comparison_raises_input_error(paper_store, options, message):
    with pytest.raises(InputError, match=message):
        compare(paper_store, **options)
