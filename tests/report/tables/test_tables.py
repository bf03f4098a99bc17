import csv
import io
import json
import pickle
import subprocess
import sys
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from markdown_it import MarkdownIt

from sbou_dist import InputError, summarize
from sbou_dist.api.queries import render_overview, table
from sbou_dist.cube.schema import Status
from sbou_dist.io.escaping import write_csv

TABLE_2_LAYOUT = {
    "where": "estimator=spectral",
    "rows": "theta,d",
    "columns": "k,T",
    "panels": "B",
}


def test_table_command_prints_full_precision_csv(sbou, paper_store):
    process = sbou("table", paper_store, "--where", "d=50", "--format", "csv")
    actual = pd.read_csv(io.StringIO(process.stdout), converters={"mean": float, "mcse": float})
    assert " ".join(actual.columns) == "d T theta B k estimator metric mean mcse n failed"
    pd.testing.assert_frame_equal(actual, summarize(paper_store, where="d=50"), check_exact=True)
    assert actual["mean"][0] == pytest.approx(0.665)


def test_table_command_reports_error_without_traceback(sbou, paper_store):
    process = sbou("table", paper_store, "--rows", "size")
    assert (process.returncode, process.stdout) == (2, "")
    assert process.stderr.startswith("error: 'size' is not a dimension: choose from d, T, theta")


def test_table_command_rejects_workbook_extension(sbou, paper_store, tmp_path):
    process = sbou("table", paper_store, "--out", "table.xlsx")
    assert process.returncode == 2 and ".csv" in process.stderr
    assert not (tmp_path / "table.xlsx").exists()


def test_table_imports_no_slow_library(paper_store):
    script = (
        "import sys, sbou_dist.cli.main; from sbou_dist.api.queries import table; "
        "table(sys.argv[1]); print({'xarray', 'pandas', 'scipy', 'dask', 'numba'} & {*sys.modules})"
    )
    assert subprocess.check_output([sys.executable, "-c", script, paper_store]).strip() == b"set()"


def test_json_is_strict_and_renames_dimension_n(markup_store, make_dataset):
    first_record = json.loads(table(markup_store, format="json"))[0]
    assert (first_record["n_"], first_record["n"], first_record["failed"]) == (20, 27, 3)
    (record,) = json.loads(table(make_dataset({}, x=[np.inf]), format="json"))
    assert (record["mean"], record["mcse"]) == ("inf", None)


def test_every_format_reports_averaging(paper_store, caplog):
    for format in ("text", "markdown", "latex"):
        assert "Averaged with equal weight" in " ".join(
            table(paper_store, rows="d", format=format).split()
        )
    assert table(paper_store, rows="d", format="csv").startswith("d,metric,mean")
    assert "over T (274, 1096, 4384)" in caplog.text


@pytest.mark.parametrize("width", [40, 80, 200])
def test_text_table_fits_width_with_all_entries(paper_store, monkeypatch, width):
    monkeypatch.setenv("COLUMNS", str(width))
    text = table(paper_store, **TABLE_2_LAYOUT)
    assert max(map(len, text.splitlines())) <= width
    assert text.count("(0.3)") == 324


def test_latex_entries_match_their_labels(paper_store):
    lines = table(paper_store, **TABLE_2_LAYOUT, format="latex", across=2, mcse=False).splitlines()
    rows = [line.removesuffix(r" \\").split(" & ") for line in lines if line.count("&") == 21][1:]
    assert len(rows) == 18
    # The first row of Table 2's panels A and B, and the last of C and D, minus 1 point.
    assert " ".join(rows[0]) == (
        "0.5 50 66.5 91.0 98.3 54.7 75.9 91.8 43.9 55.3 62.9 "
        "0.5 50 63.3 84.3 95.5 50.4 62.4 74.1 39.9 45.2 47.5"
    )
    assert rows[-1][1:4] + rows[-1][-2:] == ["100", "55.2", "75.5", "32.3", "38.4"]


def test_best_entry_is_marked_only_with_criterion(make_dataset):
    x = np.array([[-3, 1, 2], [5, 4, 5]])[..., None] + [-0.5, 0.5]
    cube = make_dataset({"a": [1, 2], "estimator": list("uvw")}, x=x)

    def list_marked(**options):
        return table(cube, format="markdown", decimals=0, **options).split("**")[3::2]

    assert list_marked() == []
    assert list_marked(best="max") == ["2", "5", "5"]
    assert list_marked(best="min", best_over="a") == ["-3", "1", "2"]
    assert list_marked(statistic="bias", truth=0) == ["1", "4"]


def test_table_shows_unequal_n_and_failures(markup_store):
    text = " ".join(table(markup_store).split())
    assert "n=27, 3 failed" in text
    assert text.count("n=20") == 5
    assert "n = 20 to 30 per cell; 3 failed in all; 50 pending in all." in text


def test_extreme_values_keep_significant_digits(make_dataset):
    x = np.array([1.5e-9, 1, 2, 3e12])[:, None] * [0.99, 1.01]
    text = table(make_dataset({"a": [1, 2, 3, 4]}, x=x))
    assert all(entry in text for entry in ("1.5e-09 (1.5e-11)", "2.000 (0.020)", "3e+12 (3e+10)"))


def test_table_omits_estimator_without_metric(paper_store):
    assert "correlation" not in table(paper_store, "drift_error", rows="d", columns="estimator")


def test_default_metric_is_first_with_results(make_dataset):
    cube = make_dataset({"estimator": ["u", "v"]}, x=[[1, 2], [np.nan] * 2], y=np.ones((2, 2)))
    assert set(summarize(cube)["metric"]) == {"x"}
    assert set(summarize(cube, where="estimator=v")["metric"]) == {"y"}


@pytest.mark.filterwarnings("error")
def test_table_omits_metric_without_results(make_dataset):
    cube = make_dataset(
        {"estimator": ["u", "v"]}, x=[[1, 2], [3, 4]], absent=np.full((2, 2), np.nan)
    )
    assert "absent" not in table(cube, "all", best="max")


def test_overview_fits_one_screen(paper_store):
    lines = render_overview(paper_store, width=70).splitlines()
    assert len(lines) <= 46
    assert max(map(len, lines)) <= 70
    assert "spectral" in "".join(lines[:6])


@pytest.mark.parametrize("status", [Status.PENDING, Status.FAILED, Status.EXCLUDED])
@pytest.mark.parametrize("axes", [{}, {"a": [1, 2]}])
def test_table_renders_cube_without_results(make_dataset, axes, status):
    cube = make_dataset(axes, status, x=np.full((2,) * (len(axes) + 1), np.nan))
    for text in (
        render_overview(cube),
        table(cube, format="latex"),
        table(cube, format="markdown"),
    ):
        assert ("No cell has a result" if status == Status.EXCLUDED else "n = 0") in text


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rows": "d", "columns": "d"}, "assigned twice"),
        ({"format": "xlsx"}, "`format` must be one of text, csv.*got 'xlsx'"),
        ({"best": "large"}, "`best` must be one of max, min.*got 'large'"),
        ({"rows": "d", "best_over": "T"}, "not a dimension of the table"),
        ({"display_names": {"thta": "x"}}, "did you mean theta"),
        ({"display_names": "theta"}, "must be NAME=TEXT"),
        ({"decimals": -1}, "from 0 to 17"),
    ],
)
def test_invalid_layout_raises_input_error(paper_store, options, message):
    with pytest.raises(InputError, match=message):
        table(paper_store, **options)


def test_markdown_and_csv_escape_names(markup_store, markup_names):
    text = table(markup_store, rows="estimator", format="markdown")
    tokens = MarkdownIt().enable("table").parse(text)
    plain_texts = [t.children[0].content for t in tokens if t.children and len(t.children) == 1]
    assert set(markup_names) <= set(plain_texts)
    rows = csv.DictReader(io.StringIO(table(markup_store, format="csv")))
    assert {row["estimator"] for row in rows} == {*markup_names, "'=1+1"} - {"=1+1"}


def test_caption_label_and_display_names(paper_store):
    names = ["T=Horizon", "k=2=two = 2", "spectral=Ours & co", "estimator=Method", "d=Size"]
    layout = {"rows": "estimator,k", "columns": "T", "where": "d=50", "display_names": names}
    text = table(paper_store, format="latex", caption="Up 5%", label="tab:a", **layout)
    for part in (
        r"\caption{Up 5\%}\label{tab:a}",
        "Method & $k$ & Horizon = 274",
        r"Ours \& co & two = 2",
    ):
        assert part in text
    assert r"Mean accuracy (\%) at Size = 50." in text
    assert "spectral" in table(paper_store, format="csv", **layout)
    assert table(paper_store, format="latex", label="tab:a").count(r"\label") == 1


@pytest.mark.parametrize("format", ["text", "markdown", "latex", "csv"])
def test_every_format_states_level_and_truth(markup_store, format, caplog):
    text = table(markup_store, statistic="coverage", se="se", truth=0, level=0.9, format=format)
    notes = " ".join(" ".join([text, *caplog.messages]).replace("\\", "").split())
    assert "The true value is 0. Each replication's 90% interval" in notes


def test_notebook_shows_html_with_literal_names(markup_store, markup_names):
    text = table(markup_store, rows="estimator", columns="n", decimals=2)
    assert isinstance(text, str) and pickle.loads(pickle.dumps(text)) == text
    rows = ElementTree.fromstring(text._repr_html_()).findall(".//tbody/tr")
    assert [row[0].text for row in rows] == markup_names
    means = summarize(markup_store, where="n=50")["mean"]
    assert [row[2].text.split()[0] for row in rows] == [f"{mean:.2f}" for mean in means]


def test_write_csv_escapes_formulas(tmp_path):
    frame = pd.DataFrame(
        {"=a": ["+b", "-2"], "c": [-1.5, 2]}, index=pd.Index(["@d", "e"], name="-f")
    )
    write_csv(frame, tmp_path / "out.csv", index=True)
    assert (tmp_path / "out.csv").read_text() == "'-f,'=a,c\n'@d,'+b,-1.5\ne,-2,2.0\n"


@pytest.fixture
def compile_latex(find_program, tmp_path):
    """Return a function that compiles LaTeX, rejects overfull boxes and extracts the text."""
    pdflatex, pdftotext = find_program("pdflatex"), find_program("pdftotext")

    def compile_source(source):
        (tmp_path / "table.tex").write_text(source, encoding="utf-8")
        command = [pdflatex, "-interaction=nonstopmode", "-halt-on-error", "table.tex"]
        process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert process.returncode == 0, process.stdout
        assert "Overfull" not in process.stdout
        assert "too large" not in process.stdout
        return subprocess.check_output([pdftotext, "-layout", tmp_path / "table.pdf", "-"]).decode()

    return compile_source


@pytest.mark.infrastructure
def test_table_2_latex_compiles(sbou, compile_latex, paper_store, tmp_path):
    options = [text for name, value in TABLE_2_LAYOUT.items() for text in (f"--{name}", value)]
    sbou(
        "table", paper_store, *options, "--across", 2, "--no-mcse", "--out", "part.tex", check=True
    )
    preamble = r"\documentclass{article}\usepackage{booktabs,graphicx}"
    text = " ".join(compile_latex(preamble + r"\begin{document}\input{part}\end{document}").split())
    assert "Panel A: B = 0.01 Panel B: B = 0.05 0.5 50 66.5 91.0 98.3" in text


@pytest.mark.infrastructure
def test_long_latex_table_spans_pages(compile_latex, paper_store):
    assert compile_latex(table(paper_store, format="latex", standalone=True)).count("(0.3)") == 648


@pytest.mark.infrastructure
@pytest.mark.parametrize("layout_axis", ["rows", "columns", "panels"])
def test_latex_escapes_names(compile_latex, markup_store, layout_axis):
    text = compile_latex(
        table(markup_store, format="latex", standalone=True, **{layout_axis: "estimator"})
    )
    for fragment in (
        "<img src=x onerror=alert(1)></script>",
        r"\frac{a",
        "& 50% #1",
        "|*x*",
        "[θ]--",
    ):
        assert fragment in text
