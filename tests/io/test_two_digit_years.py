import pandas as pd
import pytest

from tests.io.panels import assert_panel_equal, make_panel


def make_monthly_panel(first_year, last_year):
    months = pd.date_range(str(first_year), f"{last_year}-12", freq="3MS", name="date", unit="us")
    return make_panel(months)


@pytest.mark.parametrize("years", [(1961, 1978), (1945, 1955), (1915, 2023)])
@pytest.mark.parametrize(
    ("date_format", "options"),
    [
        ("%m/%d/%y", {"day_first": False}),
        ("%d.%m.%y", {}),
        ("%d %b %y", {}),
        ("%b-%y", {}),
        ("%y%m%d", {}),
        ("%y/%m", {"date_format": "%y/%m"}),
    ],
)
def test_dates_keep_their_order_and_century(read_text, years, date_format, options):
    expected = make_monthly_panel(*years)
    panel = read_text(expected[::-1].to_csv(date_format=date_format), **options)
    assert_panel_equal(panel, expected)
    assert f"Read the two-digit years as {years[0]} to {years[1]}." in panel.attrs["notes"]


@pytest.mark.parametrize("years", [(1926, 2023), (1950, 2049), (2030, 2040)])
def test_shuffled_years_are_contiguous(read_text, years):
    expected = make_monthly_panel(*years)
    text = expected.sample(frac=1, random_state=0).to_csv(date_format="%d.%m.%y")
    assert_panel_equal(read_text(text), expected)


@pytest.mark.parametrize("header", ["year,month,day", "Yr,Mo,Dy", "#YY,MM,DD", "year,quarter"])
@pytest.mark.parametrize("years", [(1971, 1980), (1995, 2004)])
def test_calendar_columns_with_two_digit_year(read_text, header, years):
    expected = make_monthly_panel(*years)
    rows = [
        f"{t:%y},{t.quarter if 'quarter' in header else f'{t.month},1'},{a},{b},{c}\n"
        for t, a, b, c in expected.itertuples()
    ]
    panel = read_text(f"{header},a,b,c\n" + "".join(rows), start=f"{years[0]}-02")
    assert_panel_equal(panel, expected[1:])


@pytest.mark.parametrize("years", [range(1985, 2010), range(1905, 2020), range(1, 80), range(100)])
def test_year_column_is_expanded_only_if_it_wraps(read_text, years):
    expected = make_panel(pd.Index(years, dtype=float, name="year"))
    assert_panel_equal(read_text(expected.set_axis(expected.index % 100).to_csv()), expected)


@pytest.mark.parametrize(
    ("start", "frequency", "date_format"),
    [
        ("2020-10", "D", "%y/%m/%d"),
        ("1999-10", "D", "%y/%m/%d"),
        ("2020-10", "5D", "%d/%m/%y"),
        ("1999-10", "D", "%y%m%d"),
        ("1995", "MS", "%y%m"),
    ],
)
def test_leading_two_digit_year_does_not_reorder_rows(read_text, start, frequency, date_format):
    expected = make_panel(pd.date_range(start, periods=120, freq=frequency, unit="us"))
    assert_panel_equal(read_text(expected.to_csv(date_format=date_format)), expected)


@pytest.mark.parametrize("years", [(1950, 2020), (1926, 2023)])
def test_series_of_a_long_table_share_their_years(read_text, years):
    expected = make_monthly_panel(*years)
    text = expected.melt(ignore_index=False).to_csv(date_format="%d.%m.%y")
    assert_panel_equal(read_text(text), expected)


def test_series_named_like_a_calendar_field_is_kept(read_text):
    rows = "".join(f"{1990 + i},{500 + i * i},{i % 3}.5\n" for i in range(20))
    assert list(read_text("year,mm,t2\n" + rows).columns) == ["mm", "t2"]
