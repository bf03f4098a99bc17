import numpy as np
import pytest
from scipy import stats
from typer.testing import CliRunner

from benchmarks.crossing import GRIDS, measure_coverage, simulate_studies
from sbou_dist import InputError, find_crossing
from sbou_dist.cli.main import app
from sbou_dist.cube.schema import Status

SIZES = np.array([10, 20, 40, 80])


@pytest.fixture
def cross(make_dataset):
    """Return the crossing of the curve `y` over `SIZES`, with a standard error of 0.001."""

    def find_single_crossing(y, target, status=Status.DONE, **options):
        x = np.array(y)[:, None] + np.tile([-0.003, 0.003], 5)
        cube = make_dataset({"size": SIZES}, status, x=x)
        (row,) = find_crossing(cube, axis="size", target=target, **options).itertuples()
        return row

    return find_single_crossing


@pytest.mark.parametrize(("grid", "is_paired"), [("doubling", True), ("even", False)])
def test_interval_covers_sample_size_of_z_test(grid, is_paired):
    # With 1,500 studies, 93% and 97% are 3.5 standard errors from 95%.
    cube = simulate_studies(GRIDS[grid], 200, 1500, is_paired, seed=0)
    assert 0.93 <= measure_coverage(cube, 0.8) <= 0.97


@pytest.mark.parametrize("correlation", [0, 0.95])
def test_bounds_are_where_t_test_of_interpolated_replications_rejects(make_dataset, correlation):
    rng = np.random.default_rng(1)
    noise = correlation * rng.normal(size=40) + (1 - correlation) * rng.normal(size=(2, 3, 40))
    x = noise + np.array([0, 4, 8])[:, None]
    status = np.array([1, Status.EXCLUDED, 1])[:, None]
    cube = make_dataset({"a": [1, 2], "size": [0, 5, 10]}, status, x=x)
    (row,) = find_crossing(cube, axis="size", target=3, by=[]).itertuples()
    first, _, last = x.mean(axis=0)
    sizes = (row.crossing, row.lower, row.upper)
    p_values = [stats.ttest_1samp(first + s / 10 * (last - first), 3).pvalue for s in sizes]
    np.testing.assert_allclose(p_values, [1, 0.05, 0.05], rtol=1e-3)


@pytest.mark.parametrize(
    ("function", "scale", "direction"),
    [
        (lambda x: 2 * x, "linear", "rising"),
        (np.log, "log", "rising"),
        (lambda x: 9 / np.sqrt(x), "inverse_sqrt", "falling"),
    ],
)
def test_power_law_is_interpolated_exactly(cross, function, scale, direction):
    row = cross(function(SIZES), function(30))
    assert (row.outcome, row.scale, row.direction) == ("crossed", scale, direction)
    assert row.lower < row.crossing == pytest.approx(30)


def test_scale_overrides_automatic_choice(cross):
    assert cross([1, 2, 3, 4], 2.5, scale="linear").crossing == pytest.approx(30)


@pytest.mark.parametrize(
    ("y", "target", "options", "expected"),
    [
        ([1, 2, 3, 4], 5, {}, ("never_reached", 80, np.inf)),
        ([1, 2, 3, 4], 0.5, {}, ("reached_at_start", -np.inf, 10)),
        ([4, 3, 2, 1], 0.5, {}, ("never_reached", 80, np.inf)),
        ([4, 3, 2, 1], 0.5, {"direction": "rising"}, ("reached_at_start", -np.inf, 10)),
        ([1, np.nan, np.nan, np.nan], 2, {}, ("too_few_results", np.nan, np.nan)),
    ],
)
def test_curve_without_crossing_names_outcome(cross, y, target, options, expected):
    row = cross(y, target, **options)
    assert np.isnan(row.crossing)
    np.testing.assert_equal((row.outcome, row.lower, row.upper), expected)


def test_interval_is_open_if_last_point_is_within_error(cross):
    row = cross([1, 2, 3, 4], 3.9995)
    assert row.lower < row.crossing < 80 and row.upper == np.inf


def test_rates_of_zero_and_one_give_proper_interval(make_dataset):
    cube = make_dataset({"size": [10, 20]}, rejected=np.repeat([[0], [1]], 30, axis=1))
    for target in (0.5, 0.999):
        (row,) = find_crossing(cube, axis="size", target=target).itertuples()
        assert 10 < row.lower < row.crossing < min(row.upper, 20)


def test_command_reports_each_outcome(paper_store):
    options = "--axis T --target 0.6 --where d=50 --where theta=0.5 --where estimator=spectral"
    text = CliRunner().invoke(app, ["crossing", paper_store, *options.split()]).stdout
    for part in (
        "T at which mean accuracy (%) reaches 60",
        "reached at 274",
        "not reached by 4384",
    ):
        assert part in text


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"axis": "estimator"}, "all finite numbers"),
        ({"where": "T=274"}, "at least 2 values"),
        ({"target": 90}, "must be from 0 to 1"),
        ({"target": np.nan}, "must be a finite number"),
        ({"metric": "all"}, "one metric"),
        ({"scale": "cubic"}, "`scale` must be one of"),
    ],
)
def test_invalid_option_raises_input_error(paper_store, options, message):
    with pytest.raises(InputError, match=message):
        find_crossing(paper_store, **{"axis": "T", "target": 0.9} | options)
