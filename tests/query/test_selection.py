import pandas as pd
import pytest

from sbou_dist import InputError, open_cube, summarize
from sbou_dist.cube.labels import format_coordinate
from sbou_dist.query.selection import find_indices, parse_where

NUMBERS = [1 / 24, 0.3, 2.0, 274.0]


@pytest.mark.parametrize(
    ("values", "where", "expected"),
    [
        (NUMBERS, "a=274", [3]),
        (NUMBERS, " a = 2.0, 1/24 ", [2, 0]),
        (NUMBERS, "a=0.3..2", [1, 2]),
        (NUMBERS, "a=..0.3,274", [0, 1, 3]),
        (NUMBERS, ["a>0.3", "a!=274"], [2]),
        (NUMBERS, "a<=1/24", [0]),
        (NUMBERS, {"a": 3 * 0.1}, [1]),
        (NUMBERS, {"a": slice(2, None)}, [2, 3]),
        (NUMBERS, {"a": [274, 274, 2]}, [3, 2]),
        ([False, True], "a=True", [1]),
        (["0.1", "ring"], "a=.10", [0]),
        (["x,y", "x", "y"], "a=x,y", [0]),
        (["[0.5, 1]", "[1, 2]", "3"], "a=[1,2],3", [1, 2]),
    ],
)
def test_find_indices_matches_clause(values, where, expected):
    assert find_indices("a", values, parse_where(where)["a"]) == expected


def test_formatted_label_selects_its_value():
    values = [1e-7, 1 / 3, 0.1 + 1e-14, 0.1, 2**0.5, 1e22, float("inf")]
    for index, value in enumerate(values):
        condition = parse_where(f"a={format_coordinate(value)}")["a"]
        assert find_indices("a", values, condition) == [index]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (
            {"where": "t=274"},
            r"'t' is not a dimension: did you mean T\?.* d, T, theta, B, k, est",
        ),
        ({"by": "size"}, "'size' is not a dimension.* d, T, theta"),
        ({"where": "d=60"}, "'60' is not a value of d: choose from 50, 75, 100"),
        ({"where": {"estimator": "bayes"}}, "choose from spectral, correlation"),
        ({"where": "d>100"}, "nothing matches d>100.* 50, 75, 100"),
        ({"where": "d=50,k=2"}, "one `where` clause for each dimension"),
        ({"where": "d"}, "cannot parse the selection"),
        ({"where": "d>big"}, "bound on d must be a number"),
        ({"metric": "acuracy"}, "did you mean accuracy.*choose from accuracy, drift_error"),
    ],
)
def test_invalid_selection_error_lists_choices(paper_store, options, message):
    with pytest.raises(InputError, match=message):
        summarize(paper_store, **options)


def test_store_and_dataset_summaries_are_equal(markup_store):
    options = {"metric": "all", "where": {"n": [200, 20], "replication": slice(2, 24)}}
    expected = summarize(markup_store, **options)
    assert expected["n"].tolist()[:6] == [18] * 5 + [22]
    for cube in (open_cube(markup_store), open_cube(markup_store).transpose("replication", ...)):
        pd.testing.assert_frame_equal(summarize(cube, **options), expected)


def test_summarize_accepts_slices_and_derived_variables(paper_store):
    cube = open_cube(paper_store).sel(d=50, k=2)
    expected = summarize(paper_store, where={"d": 50, "k": 2})
    pd.testing.assert_frame_equal(summarize(cube), expected)
    errors = summarize((1 - cube["accuracy"]).rename("error"))
    assert errors["mean"].tolist() == pytest.approx((1 - expected["mean"]).tolist())
