"""Seeded mutations of valid files: each gives a valid panel or an InputError."""

import random
import re
from ast import literal_eval
from contextlib import suppress
from dataclasses import fields

import numpy as np
import pandas as pd
import pytest

from sbou_dist import InputError, read_panel
from sbou_dist.io.options import ReadOptions
from sbou_dist.io.series_metadata import extract_coordinates, extract_labels, read_series_metadata
from tests.io.panels import make_panel

pytestmark = pytest.mark.filterwarnings("error")

PANEL = make_panel(pd.date_range("1999-12-25", periods=14, freq="43h", name="date"))
CALENDAR = PANEL.assign(year=99, month=12, day=range(1, 15), hour=3)
TEXTS = [
    *(
        PANEL.to_csv(date_format=date_format)
        for date_format in (
            None, "%d/%m/%y %I:%M %p", "%d.%m.%Y", "%d %b %y %H:%M CET", "%Y%m%d%H", "%y%m%d",
            "%Y-%m-%dT%H:%M:%S+01:00", "%Y-%m-%d,%H:%M", "%H:%M", "%s", "%YQ1", "%b-%y",
        )
    ),
    PANEL.to_csv(sep=";", decimal=","),
    PANEL.to_csv(sep=" "),
    PANEL.to_csv(index=False, header=False),
    PANEL.T.to_csv(),
    PANEL.melt(ignore_index=False).to_csv(),
    CALENDAR.to_csv(index=False),
    CALENDAR.drop(columns=["month", "day"]).to_csv(index=False),
    CALENDAR.to_csv(date_format="%Y-%m-%d"),
    f"Title\n,DE,,FR\ndate,x,y,x\nunit,MW,MW,MW\n{PANEL.to_csv(header=False)}Total,1,2,3\n",
    f"First\n{PANEL.to_csv()}\nSecond\n{PANEL.to_csv()}",
]  # fmt: skip
FRAGMENTS = [
    *',;\t|"\' \n\r-+.:/#%$()TZeE0٣²½−İ\x00\ufeff\u2028',
    "NA", "inf", "-inf", "1e999", "1e308", "-99.99", "0000", "9999", "99", "61", "13", "24:00",
    "99:99", "+99:99", "PM", "Q5", "Feb", "Sept", "date", "time", "year", "month", "hour", "series",
    "True", "1,234", "1.234,5", "0001-01-01", "9999-12-31", "2020-02-30", "", "9" * 20, "9" * 400,
    "\n\n", "1.5.2020", "00:00:00.123456789",
]  # fmt: skip
OPTIONS = [
    *({"time": name} for name in ("none", "a", "date", "")),
    *({"header_row": row} for row in range(4)),
    {"table": 1}, {"table": 2}, {"repeated": "mean"}, {"day_first": True}, {"decimal": ","},
    {"time_zone": "Europe/Berlin"}, {"date_format": "%d/%m/%y"}, {"series": "a"},
    {"start": "2000"}, {"variable": "b"}, {"exclude": "*"}, {"separator": '"'},
]  # fmt: skip


def mutate_text(rng, text):
    for _ in range(rng.randint(1, 3)):
        tokens = re.split(rng.choice([r"([,; \n])", r"(\W)", r"(\n)"]), text)
        index, fragment = rng.randrange(len(tokens)), rng.choice(FRAGMENTS)
        token = tokens[index]
        match rng.randrange(5):
            case 0:
                tokens[index] = fragment
            case 1:
                tokens[index] = rng.choice([fragment + token, token + fragment])
            case 2:
                tokens[index] = rng.choice(tokens)
            case 3:
                tokens = [fragment if other == token else other for other in tokens]
            case 4:
                del tokens[index : index + rng.choice([1, 2, 10, 1000])]
        text = "".join(tokens)
    return text


def assert_valid_panel(panel):
    assert panel.size and (panel.dtypes == np.float64).all() and not np.isinf(panel).any(axis=None)
    assert panel.index.is_unique and panel.index.is_monotonic_increasing
    assert panel.columns.is_unique and all(isinstance(name, str) for name in panel.columns)


def generate_case(seed):
    rng = random.Random(seed)
    return mutate_text(rng, rng.choice(TEXTS)), rng.choice([{}, rng.choice(OPTIONS)])


@pytest.mark.parametrize("count", [60, pytest.param(10_000, marks=pytest.mark.slow)])
def test_mutated_panel_is_read_or_rejected(read_text, count):
    read_count = 0
    for seed in range(count):
        text, options = generate_case(seed)
        with suppress(InputError):
            assert_valid_panel(read_text(text, **options))
            read_count += 1
    assert 0.2 * count < read_count < 0.8 * count


@pytest.mark.parametrize("count", [40, pytest.param(5000, marks=pytest.mark.slow)])
def test_mutated_labels_are_read_or_rejected(tmp_path, count):
    text = "series,group,lat,lon\na,x,47d22'N,8.5\nb,y,46.1,7°2'E\nc,x,45,6\n"
    for seed in range(count):
        (tmp_path / "labels.csv").write_text(mutate_text(random.Random(seed), text), "utf-8")
        with suppress(InputError):
            table = read_series_metadata(tmp_path / "labels.csv", PANEL.columns)
            assert list(extract_labels(table, None).index) == ["a", "b", "c"]
            extract_coordinates(table)


@pytest.mark.parametrize("keyword", [field.name for field in fields(ReadOptions)])
def test_any_option_value_is_accepted_or_rejected(read_text, keyword):
    for value in ("", "%", "%d%d", "../x", "\n", "hex", -999, 1.5, True, [], ["a", 1], None):
        with suppress(InputError):
            assert_valid_panel(read_text(TEXTS[0], **{keyword: value}))


@pytest.mark.parametrize("has_time", [True, False])
def test_following_the_advice_on_invalid_cells_reads_the_table(has_time):
    invalid_cells = [" n.b. ", True, np.inf, "-inf", "1.2.3", pd.Timestamp("2020-01-01")]
    frame = (PANEL if has_time else PANEL.reset_index(drop=True)).astype(object)
    frame.iloc[: len(invalid_cells), 0] = invalid_cells
    markers = None
    for _ in invalid_cells:
        with pytest.raises(InputError) as error_info:
            read_panel(frame, missing=markers)
        markers = literal_eval(re.search("missing=(.*) to read", str(error_info.value))[1])
    assert read_panel(frame, missing=markers)["a"].isna().sum() == len(invalid_cells)


def test_text_in_numeric_time_column_gets_no_advice_on_missing_values(read_text):
    text = PANEL.to_csv(date_format="%Y%m%d%H").replace("1999122619", "break")
    with pytest.raises(InputError, match=r"line 3.*holds the time: correct the row\.$"):
        read_text(text)
