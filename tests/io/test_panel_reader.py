import gzip
import re

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from sbou_dist import InputError, read_panel
from sbou_dist.cli.syntax import CommandLineSyntax
from sbou_dist.io import raw_table
from sbou_dist.messages import use_call_syntax

NAMES = ["Zürich", "NA", "b, <i>"]
PANEL = pd.DataFrame(
    (900 * np.random.default_rng(0).standard_normal((60, 3)).cumsum(axis=0)).round(2),
    pd.date_range("2021-03-08", periods=60, freq="6h", name="time", unit="us"),
    NAMES,
)
TEXT = PANEL.to_csv(lineterminator="\n")
HEADER, *LINES = TEXT.splitlines(keepends=True)
BODY = "".join(LINES)
LONG_TABLE = PANEL.reset_index().melt("time", var_name="site")


def assert_panel_equal(panel, expected=PANEL):
    pd.testing.assert_frame_equal(panel, expected, check_freq=False, check_names=False, rtol=1e-12)


def format_with_times(times):
    return PANEL.set_axis(pd.Index(times, name="time")).to_csv()


def format_with_first_cell(text):
    frame = PANEL.astype(object)
    frame.iloc[0, 0] = text
    return frame.to_csv()


BERLIN_TIMES = PANEL.index.tz_localize("UTC").tz_convert("Europe/Berlin")
SPREADSHEET_DAYS = (PANEL.index - pd.Timestamp("1899-12-30")) / pd.Timedelta("1D")
VARIANTS = {
    "plain": TEXT,
    "windows": "\ufeff" + TEXT.replace("\n", "\r\n"),
    "old mac": TEXT.replace("\n", "\r"),
    "tabs": PANEL.to_csv(sep="\t"),
    "pipes": PANEL.to_csv(sep="|"),
    "spaces": PANEL.to_csv(sep=" ", date_format="%Y-%m-%dT%H:%M"),
    "decimal comma": PANEL.to_csv(sep=";", decimal=","),
    "quoted decimal comma": PANEL.to_csv(decimal=","),
    "thousands": PANEL.map("{:,.2f}".format).to_csv(),
    "german": PANEL.map(lambda x: f"{x:,.2f}".translate({44: 46, 46: 44})).to_csv(sep=";"),
    "accounting": PANEL.map(lambda x: f"(${-x})" if x < 0 else f"${x}").to_csv(),
    "true minus": PANEL.map(lambda x: str(x).replace("-", "−")).to_csv(),
    "titles": "Report; final\nExported,2024-01-31\n,,,\n" + TEXT,
    "groups above": ",west,west,east\n" + TEXT,
    "units below": HEADER + "UTC,MW,GW,kW\n" + BODY,
    "empty rows": HEADER + "\n,,,\n".join(LINES) + "\n  \n",
    "footer": TEXT + "Total,1,2,3\n\nSource: us\n",
    "joined files": HEADER + "".join(LINES[:30]) + HEADER + "".join(LINES[29:]),
    "trailing separator": TEXT.replace("\n", ",\n"),
    "newest first": PANEL[::-1].to_csv(),
    "shuffled": PANEL.sample(frac=1, random_state=0).to_csv(),
    "row numbers": PANEL.reset_index().to_csv(),
    "time last": PANEL.assign(when=PANEL.index).to_csv(index=False),
    "comment column": PANEL.assign(remark="ok").to_csv(),
    "date and time": PANEL.assign(day=PANEL.index.date, at=PANEL.index.time).to_csv(index=False),
    "date and hour": PANEL.assign(date=PANEL.index.date, hour=PANEL.index.hour).to_csv(index=False),
    "calendar columns": PANEL.assign(
        **{unit: getattr(PANEL.index, unit) for unit in ("year", "month", "day", "hour")}
    ).to_csv(index=False),
    "offsets": format_with_times(BERLIN_TIMES),
    "zone names": format_with_times(BERLIN_TIMES.strftime("%d.%m.%Y %H:%M %Z")),
    "spreadsheet days": format_with_times(SPREADSHEET_DAYS),
    "unix": format_with_times(PANEL.index.as_unit("s").asi8),
    "names left out of the header": TEXT.removeprefix("time,"),
    "commented header": "# " + TEXT,
    "date split by a space": PANEL.to_csv(sep=" ").replace('"2', "2").replace('0" ', "0 "),
    "intervals": format_with_times(PANEL.index.strftime("%d.%m.%Y %H:%M - %d.%m.%Y 23:59")),
    "long": LONG_TABLE.to_csv(index=False),
    "transposed": PANEL.T.to_csv(),
} | {
    date_format: PANEL.to_csv(date_format=date_format)
    for date_format in (
        "%d/%m/%Y %H:%M", "%m/%d/%y %I:%M %p", "%d.%m.%Y %H:%M:%S", "%Y/%m/%d %H:%M", "%Y%m%d%H",
        "%d %b %y %H:%M", "%B %d, %Y %H:%M", "%d-%b-%Y %H:%M", "%Y-%m-%dT%H:%M:%S.000Z",
        "%a, %d %b %Y %H:%M:%S GMT", "%Y%m%dT%H%M%S", "%Y%m%d %H:%M",
    )
}  # fmt: skip


@pytest.mark.parametrize("variant", VARIANTS)
def test_text_variant_reads_as_reference_panel(read_text, variant):
    assert_panel_equal(read_text(VARIANTS[variant]))


@pytest.mark.parametrize(
    "name", ["a.csv.gz", "a.zip", "a.csv.xz", "a.xlsx", "a.parquet", "a.nc", "a.zarr"]
)
def test_file_format_reads_as_reference_panel(tmp_path, name):
    file = tmp_path / name
    dataset = xr.DataArray(PANEL, dims=("time", "site")).T.to_dataset(name="y")
    dataset["site"] = dataset["site"].astype(object)
    writers = {
        ".xlsx": PANEL.to_excel,
        ".parquet": PANEL.to_parquet,
        ".nc": dataset.to_netcdf,
        ".zarr": lambda file: dataset.to_zarr(file, consolidated=False),
    }
    writers.get(file.suffix, PANEL.to_csv)(file)
    assert_panel_equal(read_panel(file))


def test_missing_array_row_leaves_gap_in_index(tmp_path):
    values = PANEL.to_numpy().copy()
    values[5] = np.nan
    np.save(tmp_path / "a.npy", values)
    panel = read_panel(tmp_path / "a.npy")
    assert list(panel.columns) == ["x0", "x1", "x2"]
    assert list(panel.index[4:6]) == [4, 6]


def test_missing_value_row_is_a_step_but_blank_line_is_not(read_text):
    assert list(read_text("a,b\n1.5,2\n\n3,1\nNA,NA\n2,7\n").index) == [0, 1, 3]


def test_numeric_first_row_is_header_only_if_it_is_an_outlier(read_text):
    unnamed = PANEL.set_axis(range(3), axis=1)
    assert list(read_text(unnamed.to_csv(index=False)).columns) == ["0", "1", "2"]
    assert len(read_text(unnamed.to_csv(index=False, header=False))) == 60
    assert list(read_text(unnamed.reset_index(drop=True).to_csv()).columns) == ["0", "1", "2"]
    assert len(read_text(unnamed.to_csv(index=False), header_row=0)) == 61


@pytest.mark.parametrize("marker", ["", "NA", "n/a", "NaN", "#N/A", "-", "null", "#DIV/0!", " . "])
def test_missing_value_marker_reads_as_nan(read_text, marker):
    assert_panel_equal(
        read_text(format_with_first_cell(marker)), PANEL.mask(PANEL.iloc[0, 0] == PANEL)
    )


def test_sentinel_is_missing_only_if_far_below_the_data(read_text):
    assert np.isnan(read_text(format_with_first_cell(-99999)).iloc[0, 0])
    assert read_text(format_with_first_cell(-999)).iloc[0, 0] == -999
    assert np.isnan(read_text(format_with_first_cell(-999), missing=["-999"]).iloc[0, 0])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "empty"),
        (HEADER, "no rows of numbers"),
        (format_with_first_cell("about 5"), "line 2, column 'Zürich' holds 'about 5'"),
        (format_with_first_cell("1,5"), "holds '1,5'"),
        (TEXT.replace("03-10 06:00:00,", "03-10 06:00:00,1,"), "line 11 has more fields"),
        (format_with_first_cell("inf"), "infinite"),
        (TEXT.replace("2021-03-10 06", "2021-13-45 06"), "line 11.*not a date"),
        (TEXT.replace("2021-03-10 06:00:00", ""), "line 11.*no valid time"),
        (TEXT.replace("NA", "Zürich"), "several columns are named 'Zürich'"),
        (TEXT + "2021-03-08 00:00:00,1,2,3\n", "lines 2 and 62.*`repeated`"),
        ("day;a\n1;1.234\n2;987\n3;2.345\n", r"decimal='\.' or decimal=','"),
        (TEXT.encode("cp1252"), "`encoding`"),
        (LONG_TABLE.assign(other=1.5).to_csv(index=False), "`variable`"),
    ],
    ids=lambda value: value[:20] if len(value) < 50 else "file",
)
def test_invalid_file_error_names_the_cause(read_text, text, message):
    with pytest.raises(InputError, match=message):
        read_text(text)


@pytest.mark.parametrize("suffix", ["csv.gz", "zip", "xlsx", "parquet", "nc", "npy"])
def test_corrupt_file_is_rejected(read_text, suffix):
    with pytest.raises(InputError, match="Cannot read"):
        read_text(gzip.compress(TEXT.encode())[:200], f"panel.{suffix}")


def test_ambiguous_date_order_requires_an_option(read_text):
    text = "date,a\n" + "".join(f"{i:02}/01/2024,{i**2}.5\n" for i in range(1, 13))
    with pytest.raises(InputError, match="day_first=True"):
        read_text(text)
    assert read_text(text, day_first=True).index[1] == pd.Timestamp("2024-01-02")
    assert read_text(text, day_first=False).index[1] == pd.Timestamp("2024-02-01")
    assert read_text(text, date_format="%m/%d/%Y").index[1] == pd.Timestamp("2024-02-01")


def test_ambiguous_date_error_names_keywords_in_python_and_flags_in_the_command(read_text):
    text = "date,a\n" + "".join(f"{i:02}/01/2024,{i**2}.5\n" for i in range(1, 13))
    keywords = "Pass day_first=True, day_first=False or `date_format`."
    with pytest.raises(InputError, match=re.escape(keywords)):
        read_text(text)
    flags = "Pass --day-first, --month-first or --date-format."
    with use_call_syntax(CommandLineSyntax()), pytest.raises(InputError, match=re.escape(flags)):
        read_text(text)


def test_index_column_note_names_keyword_in_python_and_flag_in_the_command(read_text):
    text = PANEL.set_axis(pd.Index(range(60), name="sample")).to_csv()
    assert read_text(text).attrs["notes"][0].endswith("pass time='none'.")
    with use_call_syntax(CommandLineSyntax()):
        assert read_text(text).attrs["notes"][0].endswith("pass --time none.")


@pytest.mark.parametrize("order", [1, -1])
def test_repeated_daylight_saving_hour_requires_an_option(read_text, order):
    utc = pd.date_range("2021-10-30", periods=60, freq="h", unit="us")
    local = utc.tz_localize("UTC").tz_convert("Europe/Berlin").tz_localize(None)
    text = PANEL.set_axis(local)[::order].to_csv()
    with pytest.raises(InputError, match="`time_zone`"):
        read_text(text)
    assert_panel_equal(read_text(text, time_zone="Europe/Berlin"), PANEL.set_axis(utc))
    assert read_text(text, repeated="mean").iloc[24, 0] == pytest.approx(
        PANEL.iloc[24:26, 0].mean()
    )


@pytest.mark.parametrize(
    "date_format", ["%Y-%m", "%b %Y", "%b-%y", "%m/%Y", "%YM%m", "%Y%m", "%d/%m/%Y"]
)
def test_month_formats_are_parsed(read_text, date_format):
    months = pd.date_range("1998-01", periods=60, freq="MS", name="date", unit="us")
    monthly = PANEL.set_axis(months)
    assert_panel_equal(read_text(monthly.to_csv(date_format=date_format)), monthly)


def test_options_select_series_and_date_range(read_text):
    panel = read_text(
        TEXT, columns=["Z*,NA", NAMES[2]], exclude="NA", start="2021-03-09", end="2021-03-10"
    )
    assert_panel_equal(panel, PANEL.iloc[4:12, [0, 2]])
    for options in ({"columns": ["Bern"]}, {"start": "9/3/21"}, {"start": "2030"}, {"time": "x"}):
        with pytest.raises(InputError, match=f"`{next(iter(options))}`"):
            read_text(TEXT, **options)


def test_sheet_is_selected_by_name_or_number(tmp_path):
    file = tmp_path / "book.xlsx"
    with pd.ExcelWriter(file) as workbook:
        pd.DataFrame({"About": ["these", "data"]}).to_excel(
            workbook, sheet_name="info", index=False
        )
        PANEL.to_excel(workbook, sheet_name="one", startrow=3, startcol=1)
        (2 * PANEL).to_excel(workbook, sheet_name="two")
    with pytest.raises(InputError, match=r"\['one', 'two'\] with `sheet`"):
        read_panel(file)
    assert_panel_equal(read_panel(file, sheet="one"))
    assert_panel_equal(read_panel(file, sheet=3), 2 * PANEL)


def test_oversized_file_is_rejected_before_parsing(read_text, monkeypatch):
    monkeypatch.setattr(raw_table, "MAX_VALUES", 100)
    monkeypatch.setattr(pd, "read_csv", None)
    with pytest.raises(InputError, match="limit is 100"):
        read_text(TEXT)


@pytest.mark.parametrize("name", ["T", "hour", "lead time", "year"])
def test_series_with_time_like_name_is_not_the_time_column(name):
    renamed = PANEL.rename(columns={"NA": name})
    assert name in read_panel(renamed.reset_index(drop=True))
    assert name in read_panel(renamed.set_axis(pd.date_range("2020", periods=60)))


def test_input_frame_is_not_modified():
    frame = PANEL.mask(PANEL.iloc[0, 0] == PANEL, -99999.0)
    original = frame.copy()
    assert np.isnan(read_panel(frame).iloc[0, 0])
    pd.testing.assert_frame_equal(frame, original)


def test_raw_bank_of_england_file_matches_reference_window(real_data):
    directory = real_data / "boe_spot"
    window = read_panel(directory / "uknom05_mdaily.csv", start="2005-05-27", end="2007-10-09")
    expected = pd.read_csv(directory / "panel_paper_window.csv", index_col=0, parse_dates=True)
    assert_panel_equal(window, expected.set_axis(expected.index.as_unit("us")))


@pytest.mark.parametrize("separator", ["Q", "-Q", " q"])
def test_quarters_parse_as_first_day_and_bounds_are_inclusive(read_text, separator):
    rows = [f"{2000 + i // 4}{separator}{i % 4 + 1},{i}.5,{i * i}.5\n" for i in range(12)]
    text = "date,a,b\n" + "".join(rows)
    assert list(read_text(text).index) == list(pd.date_range("2000", periods=12, freq="QS"))
    cropped = read_text(text, start="2000Q2", end="2001Q1")
    assert list(cropped.index) == list(pd.date_range("2000-04", periods=4, freq="QS"))
    daily = pd.DataFrame({"a": np.sin(np.arange(400))}, pd.date_range("2000", periods=400))
    assert read_panel(daily, end="2000Q2").index[-1] == pd.Timestamp("2000-06-30")
