"""Stacked tables, headers of several rows, and archives."""

import csv
import io
import zipfile

import pandas as pd
import pytest

from sbou_dist import InputError, read_panel
from tests.io.panels import assert_panel_equal, make_panel

FIRST = make_panel()
SECOND = make_panel(seed=1)
WIDER = make_panel(columns="uvwxyz", seed=2)
NUMBERED = make_panel(columns=["0.5", "1", "2"], seed=3)


@pytest.fixture(params=["csv", "xlsx"])
def read_sheet(request, read_text):
    def write_and_read(text, **options):
        if request.param == "csv":
            return read_text(text, **options)
        workbook = io.BytesIO()
        rows = pd.DataFrame(dict(enumerate(row)) for row in csv.reader(text.splitlines()))
        rows.to_excel(workbook, header=False, index=False, startcol=1)
        return read_text(workbook.getvalue(), "panel.xlsx", **options)

    return write_and_read


@pytest.mark.parametrize(
    ("between", "second", "date_format", "index_label"),
    [
        ("\n  Equal weighted\n", SECOND, "%Y%m%d", ""),
        ("Total,1,2,3\n\nEqual weighted\n\n", SECOND, None, "date"),
        ("", WIDER, None, "date"),
        ("\nForward rates\n", NUMBERED, None, ""),
    ],
)
def test_stacked_tables_are_listed_and_selectable(
    read_sheet, between, second, date_format, index_label
):
    first_text, second_text = (
        frame.to_csv(date_format=date_format, index_label=index_label) for frame in (FIRST, second)
    )
    text = f"Returns.\n\nValue weighted\n{first_text}{between}{second_text}\nCopyright\n"
    with pytest.raises(InputError, match=r"1 \('Value weighted', 40 rows\), 2 .*table=1"):
        read_sheet(text)
    assert_panel_equal(read_sheet(text, table=1), FIRST)
    assert_panel_equal(read_sheet(text, table=2), second)
    header_row = 45 + between.count("\n")
    assert_panel_equal(read_sheet(text, header_row=header_row), second)
    with pytest.raises(InputError, match="choose one of the tables"):
        read_sheet(text, table=3)


def test_comment_among_the_rows_is_not_a_header(read_text):
    text = FIRST.iloc[:, :2].to_csv().replace("2020-01-20", "moved, recalibrated\n2020-01-20")
    with pytest.raises(InputError, match="line 21, column 'date' holds 'moved'"):
        read_text(text)


def test_error_in_a_late_table_names_the_line_of_the_file(read_text):
    long_panel = make_panel(pd.date_range("2000", periods=300, name="date", unit="us"))
    text = f"{long_panel.to_csv()}\nNext\n{WIDER.to_csv()}".replace("2020-01-02", "2020-13-45")
    assert_panel_equal(read_text(text, table=1), long_panel)
    with pytest.raises(InputError, match="line 306,"):
        read_text(text, table=2)


LEVELS = FIRST.join(WIDER.iloc[:, :3]).set_axis(
    pd.MultiIndex.from_product([["DE", "FR", "IT"], ["wind", "load"]]), axis=1
)


@pytest.mark.parametrize(
    "header",
    [
        "region,DE,DE,FR,FR,IT,IT\nvariable,wind,load,wind,load,wind,load\ndate,,,,,,",
        "Title\n\n,DE,,FR,,IT,\ndate,wind,load,wind,load,wind,load",
        "date,DE,,FR,,IT,\n,wind,load,wind,load,wind,load\nUTC,MW,GW,MW,GW,MW,GW",
    ],
)
def test_header_rows_are_joined(read_sheet, header):
    panel = read_sheet(f"{header}\n{LEVELS.to_csv(header=False)}")
    assert_panel_equal(panel, LEVELS.set_axis(LEVELS.columns.map(" ".join), axis=1))
    assert panel.index.name == "date"


@pytest.mark.parametrize("header_row", [None, 1, 3])
def test_three_header_rows_are_joined(read_text, header_row):
    columns = pd.MultiIndex.from_product([["DE", "FR"], ["wind", "load"], ["min", "max"]])
    frame = make_panel(columns=range(8)).set_axis(columns, axis=1)
    expected = frame.set_axis(columns.map(" ".join), axis=1)
    assert_panel_equal(read_text(frame.to_csv(), header_row=header_row), expected)


def test_skipped_row_of_codes_is_noted(read_sheet):
    panel = read_sheet(f"date,a,b,c\nTransform:,5,5,2\n{FIRST.to_csv(header=False)}")
    assert_panel_equal(panel, FIRST)
    (note,) = panel.attrs["notes"]
    assert "row 2" in note and "'Transform:'" in note and "not applied" in note


def write_archive(path, names):
    with zipfile.ZipFile(path, "w") as archive:
        for name in names:
            archive.writestr(name, FIRST.to_csv() if name == "data/a.csv" else "other")
    return path


def test_archive_of_several_data_files_is_rejected(tmp_path):
    with pytest.raises(InputError, match=r"2 data files: 'data/a.csv', 'b.csv'. Extract"):
        read_panel(write_archive(tmp_path / "a.zip", ["data/a.csv", "b.csv"]))


def test_archive_metadata_is_ignored(tmp_path):
    names = ["data/", "README.txt", "__MACOSX/data/._a.csv", "data/.DS_Store", "data/a.csv"]
    assert_panel_equal(read_panel(write_archive(tmp_path / "a.ZIP", names)), FIRST)


def test_tar_archive_is_rejected(read_text):
    with pytest.raises(InputError, match="tar archive"):
        read_text(b"", "a.tar.gz")
