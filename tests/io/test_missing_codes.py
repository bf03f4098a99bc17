import numpy as np
import pandas as pd
import pytest

from sbou_dist import read_panel
from tests.io.panels import assert_panel_equal, make_panel

EXPECTED = make_panel() * [1, 80, 1]  # the code is no outlier in "b"
EXPECTED.iloc[:2, 0] = EXPECTED.iloc[-1, 1] = np.nan


@pytest.mark.parametrize("code", [-99, -99.99, -99.999, -999.9, -999999])
@pytest.mark.parametrize("layout", ["wide", "long", "transposed"])
def test_code_of_one_series_is_missing_in_all(read_text, code, layout):
    coded = EXPECTED.assign(empty=np.nan).fillna(code)
    frame = {"wide": coded, "long": coded.melt(ignore_index=False), "transposed": coded.T}[layout]
    panel = read_text(frame.to_csv())
    assert_panel_equal(panel, EXPECTED)
    assert panel.attrs["notes"] == [
        f"Read {code} as a missing value in every series.",
        "Left out 'empty': no values.",
    ]


@pytest.mark.parametrize("options", [{"columns": "b"}, {"start": "2020-02-05"}])
def test_selection_does_not_hide_a_code(options):
    assert not read_panel(EXPECTED.fillna(-99.99), **options).eq(-99.99).any(axis=None)


def test_code_is_masked_before_repeated_times_are_averaged():
    frame = pd.concat([EXPECTED.fillna(-999), EXPECTED.fillna(1.0)])
    assert_panel_equal(read_panel(frame, repeated="mean"), EXPECTED.fillna(1.0))


@pytest.mark.parametrize("options", [{}, {"missing": -99.99}, {"missing": [-99.99]}])
def test_code_is_found_after_rounding_to_float32(options):
    panel = read_panel(EXPECTED.fillna(-99.99).astype("float32"), **options)
    assert_panel_equal(panel.isna(), EXPECTED.isna())


def test_two_codes_in_one_series_are_both_missing():
    frame = make_panel()
    frame.iloc[:2, 0] = [-999, -99.99]
    assert read_panel(frame)["a"].isna().sum() == 2


@pytest.mark.parametrize(("count", "missing_count"), [(1, 0), (5, 5)])
def test_minimum_near_the_data_is_a_code_only_if_repeated(count, missing_count):
    frame = 30 * make_panel()
    frame.iloc[:count, 0] = -99.99
    assert read_panel(frame)["a"].isna().sum() == missing_count
