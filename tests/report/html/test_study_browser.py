"""The study report in Chromium."""

import re
import shlex
import subprocess
from io import BytesIO, StringIO
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from matplotlib.image import imread
from typer.testing import CliRunner

import sbou_dist
from benchmarks.synthetic_store import write_store
from sbou_dist import write_report
from sbou_dist.cli.main import app
from sbou_dist.cube.schema import Status
from sbou_dist.io.escaping import escape_latex, unescape_spreadsheet_cell
from sbou_dist.query.statistics import STATISTICS
from sbou_dist.report.rounding import NumberFormat

pytestmark = pytest.mark.infrastructure

ENTRIES = "#results td span"
AVERAGE = "(average)"
ENTRY_PATTERN = r"(-?[\d.]+(?:e[+-]\d+)?) +\(([\d.]+(?:e[+-]\d+)?)\)"


@pytest.fixture(scope="module")
def paired_store(tmp_path_factory):
    """Cells share most of their noise, so a root sum of squares would understate the errors."""
    rng, shape = np.random.default_rng(0), (3, 3, 2, 2, 40)
    values = rng.normal(size=40) + 0.3 * rng.normal(size=shape)
    return write_store(
        tmp_path_factory.mktemp("stores") / "paired study.zarr",
        {"T": [10, 20, 1000], "d": [5, 6, 7], "dt": [1 / 24, 0.5], "estimator": ["a", "b"]},
        {"x": values, "tiny": values * 1e-9, "hit": 1.0 * (values > 0), "se": np.ones(shape)},
        rng.choice([Status.DONE, Status.FAILED], shape, p=[0.95, 0.05]),
        metric_attributes={"hit": {"share": 1}},
    )


@pytest.fixture
def open_study(open_report, tmp_path, monkeypatch):
    def write_and_open(cube, width=1280, **options):
        if isinstance(cube, str):
            monkeypatch.chdir(Path(cube).parent)  # where the report's command finds the store
        write_report(cube, tmp_path / "report.html", **options)
        return open_report(tmp_path / "report.html", width=width)

    return write_and_open


def run_command(report, *arguments):
    (command,) = report.read_texts("#command")
    assert str(Path.cwd()) not in command
    result = CliRunner().invoke(app, [*shlex.split(command)[1:], *arguments])
    assert result.exit_code == 0, result.output
    return result.stdout


def list_entries(text):
    return [
        f"{value} ({error})" for value, error in re.findall(ENTRY_PATTERN, text.replace("*", ""))
    ]


def read_view(report):
    values = report.wait_until_idle().evaluate(
        "[...document.querySelectorAll('select')].map((select) => select.value)"
    )
    return values, report.read_texts(f"#caption, {ENTRIES}")


def test_averages_match_sbou_table(open_study, paired_store):
    report = open_study(paired_store)
    report.select_options({"at-d": AVERAGE, "at-dt": "1/24"})
    expected = sbou_dist.table(paired_store, "x", rows="T", columns="estimator", where="dt=1/24")
    assert report.read_texts(ENTRIES) == list_entries(expected)
    assert report.read_texts("#caption") == ["Mean x at dt = 1/24, averaged over d (5, 6, 7)"]
    for options in (
        {"at-dt": AVERAGE, "statistic": "sd"},
        {"metric": "tiny", "statistic": "median", "rows": "d"},
        {"metric": "hit", "statistic": "mean", "columns": "", "at-estimator": AVERAGE},
        {"columns": "d", "at-T": "1000"},
    ):
        report.select_options(options)
        assert report.read_texts(ENTRIES) == list_entries(run_command(report))


def test_every_statistic_matches_its_command(open_study, paired_store):
    inputs = {"truth": 0.5, "se": "se", "df": 9, "null_value": 1, "baseline": "estimator=b"}
    report = open_study(paired_store, metric="x", statistic=list(STATISTICS), **inputs)
    report.select_options({"columns": "dt", "at-d": AVERAGE})
    for statistic in STATISTICS:
        report.select_options({"statistic": statistic})
        assert report.read_texts(ENTRIES) == list_entries(run_command(report)), statistic
        (caption,) = report.read_texts("#caption")
        assert ("baseline = estimator b" in caption) == (statistic == "relative_precision")
        assert ("null_value = 1" in caption) == (statistic in ("power", "rejection"))


def test_rounding_matches_python(open_study, make_dataset):
    rng, page = np.random.default_rng(0), open_study(make_dataset({}, x=[1, 5])).wait_until_idle()
    values = np.concatenate([np.arange(-50, 50) / 8, np.arange(100) / 200, rng.normal(size=100)])
    for decimals in range(4):
        texts = page.evaluate(
            "([values, decimals]) => values.map((value) => formatFixed(value, decimals))",
            [values.tolist(), decimals],
        )
        assert texts == list(map(NumberFormat(1, decimals, True).format_value, values))
    values = (values * 10.0 ** rng.integers(-9, 12, len(values)))[-100:].tolist()
    texts = page.evaluate("(values) => values.map((x) => formatSignificant(x, 3))", values)
    assert texts == [f"{value:.3g}" for value in values]


def test_view_survives_back_reload_and_copy(open_study, open_report, paired_store, tmp_path):
    report = open_study(paired_store)
    page, default_view = report.page, read_view(report)
    report.select_options({"at-d": AVERAGE})
    first_view = read_view(report)
    report.select_options({"metric": "hit"})
    second_view, fragment = read_view(report), "#" + page.url.partition("#")[2]
    assert default_view[1] != first_view[1] != second_view[1]
    page.goto("about:blank")
    page.go_back()
    assert read_view(report) == second_view
    page.reload()
    assert read_view(report) == second_view
    assert read_view(open_report(tmp_path / "report.html", fragment)) == second_view
    page.go_back()
    page.wait_for_selector("#caption:has-text('Mean x')")
    assert read_view(report) == first_view
    unknown_names = "#metric=other&rows=%zz&columns=z&at.d=99&average=z"
    assert read_view(open_report(tmp_path / "report.html", unknown_names)) == default_view


def test_keyboard_swaps_rows_and_columns(open_study, paired_store):
    page = open_study(paired_store).wait_until_idle()
    for _ in range(4):
        page.keyboard.press("Tab")
    axes = []
    for key in ["ArrowUp"] * 4 + ["ArrowDown"]:
        page.keyboard.press(key)
        axes.append((page.input_value("#rows"), page.input_value("#columns")))
    assert axes == [("T", "dt"), ("T", "d"), ("d", "T"), ("d", ""), ("d", "T")]
    page.focus("#download-csv")
    with page.expect_download():
        page.keyboard.press("Enter")


def test_downloads_state_selection_level_and_truth(open_study, paired_store):
    inputs = {"statistic": "coverage", "level": 0.9, "truth": 0, "se": "se"}
    report = open_study(paired_store, metric="x", where=["d=5,7", "replication<30"], **inputs)
    report.select_options({"at-d": AVERAGE, "at-dt": "0.5"})
    assert "d=5,7; replication=0..29" in report.read_texts("#selection")[0]
    (caption,) = report.read_texts("#caption")
    assert all(text in caption for text in ("dt = 0.5", "d (5, 7)", "truth = 0", "level = 0.9"))

    name, content = report.download_file("csv")
    assert name == "coverage_x_by-T_by-estimator_dt=0.5_avg-d.csv"
    table = pd.read_csv(BytesIO(content))
    expected = pd.read_csv(StringIO(run_command(report, "--format", "csv")))
    pd.testing.assert_frame_equal(table[expected.columns], expected, rtol=1e-12)
    assert table.loc[0, ["truth", "level", "averaged_over"]].tolist() == [0, 0.9, "d"]
    assert table["n"].max() <= 30

    latex = report.download_file("latex")[1].decode()
    assert escape_latex(caption) in latex
    assert list_entries(latex) == report.read_texts(ENTRIES)
    texts = list(ElementTree.fromstring(report.download_file("svg")[1]).itertext())
    assert {"a", "b"} <= set(texts)
    assert caption in " ".join(texts)
    assert imread(BytesIO(report.download_file("png")[1]))[..., :3].std() > 0.02
    assert report.download_file("command")[1].decode().strip() == report.read_texts("#command")[0]


def test_chart_has_gap_numeric_axis_and_bounded_proportion(open_study, tmp_path):
    values, status = np.tile([1.0, 1, 1, 0], (3, 2, 1)), np.full((3, 2, 4), Status.DONE)
    status[1, 0], status[:, 1] = Status.FAILED, Status.EXCLUDED
    axes, attributes = {"n": [10, 20, 1000], "estimator": ["a", "b"]}, {"hit": {"share": 1}}
    store = write_store(
        tmp_path / "s.zarr", axes, {"hit": values}, status, metric_attributes=attributes
    )
    report = open_study(store)
    (trace,) = report.read_traces("#chart")
    assert (trace["x"], trace["y"]) == ([10, 20, 1000], [75, None, 75])
    axis = report.page.locator("#chart").evaluate("(chart) => chart.layout.yaxis")
    assert axis["range"][1] == 100
    first, last = (
        point.bounding_box()["x"] for point in report.page.locator(".scatterlayer .point").all()
    )
    assert last - first > 500
    assert report.read_texts("#results td small")[2] == "n = 0, 4 failed"


def test_markup_stays_text(open_study, markup_store, markup_names):
    report = open_study(markup_store, title="<i>A & B</i>")
    assert report.read_texts("h1") == ["<i>A & B</i>"]
    assert report.read_texts("#results thead th") == ["n", *markup_names]
    assert report.read_texts("#results td small")[0] == "n = 27, 3 failed"
    assert "3 × ValueError: <b>boom</b>" in report.read_texts("summary")
    assert report.page.locator("img, b, i").count() == 0
    unspaced_names = [name.replace(" ", "") for name in markup_names]  # the legend wraps lines
    assert [text.replace(" ", "") for text in report.read_texts(".legendtext")] == unspaced_names
    texts = ElementTree.fromstring(report.download_file("svg")[1]).itertext()
    assert set(markup_names) <= set(texts)
    table = pd.read_csv(BytesIO(report.download_file("csv")[1]))
    assert "'=1+1" in set(table["estimator"])
    assert list(map(unescape_spreadsheet_cell, table["estimator"][:5])) == markup_names
    assert table["n_"].unique().tolist() == [20, 50, 200]
    report.select_options({"columns": ""})
    for name in markup_names:
        report.select_options({"at-estimator": name})
        report.page.reload()
        assert report.read_texts(ENTRIES) == list_entries(run_command(report))


def test_latex_download_compiles(open_study, markup_store, markup_names, find_program, tmp_path):
    latex = open_study(markup_store).download_file("latex")[1].decode()
    assert " & ".join(map(escape_latex, markup_names)) in latex
    document = f"\\documentclass{{article}}\\begin{{document}}\n{latex}\\end{{document}}\n"
    (tmp_path / "table.tex").write_text(document, encoding="utf-8")
    command = [find_program("pdflatex"), "-halt-on-error", "-interaction=batchmode", "table.tex"]
    subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)


def test_dataset_report_gives_python_call(open_study, make_dataset):
    cube = make_dataset({}, x=[1, 5])
    report = open_study(cube)
    assert report.read_texts(ENTRIES) == ["3.0 (2.0)"]
    text = eval(report.read_texts("#command")[0], {"sbou_dist": sbou_dist, "cube": cube})
    assert list_entries(text) == ["3.0 (2.0)"]


def test_report_fits_narrow_window(open_study, markup_store):
    report = open_study(markup_store, width=390)
    report.assert_fits_window()
    report.select_options({"rows": "estimator"})
    report.assert_fits_window()
