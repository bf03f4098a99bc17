"""The fit and qvpca reports in Chromium."""

import numpy as np
import pandas as pd
import pytest

from sbou_dist import fit_curves, fit_panel
from tests.panel.panels import make_hourly_panel

pytestmark = pytest.mark.infrastructure

MARKUP_NAMES = {"s0": "<b>x</b>", "s2": "<a href='x'>&amp;%{x}</a></script>"}


@pytest.fixture(scope="module")
def fit_directory(tmp_path_factory):
    directory, panel = (
        tmp_path_factory.mktemp("fit"),
        make_hourly_panel().rename(columns=MARKUP_NAMES),
    )
    columns = {"group": np.repeat(["<i>y</i>", "b", "c"], 6), "x": [0, 9] * 9, "y": range(18)}
    fit_panel(panel, directory, resamples=1, labels=pd.DataFrame(columns, panel.columns))
    return directory


def read_edges(report):
    return np.reshape(report.read_texts("#edges td"), (-1, 5))


def test_every_edge_is_listed_and_searchable(open_report, fit_directory):
    report, edges = (
        open_report(fit_directory / "report.html"),
        pd.read_csv(fit_directory / "edges.csv"),
    )
    assert len(edges) > 20
    assert read_edges(report)[:, :2].tolist() == edges[["source", "target"]].values.tolist()
    np.testing.assert_allclose(read_edges(report)[:, 2].astype(float), edges["drift"], rtol=0.005)
    (heatmap,) = report.read_traces("#heatmap")
    cells = {text for row in heatmap["hovertext"] for text in row if text}
    assert len(cells) == np.isfinite(np.array(heatmap["z"], float)).sum() == len(edges)

    report.page.fill("#edge-search", "S1")  # the exact name, although s10 to s17 contain it
    for role, other_role, column in (("target", "source", 0), ("source", "target", 1)):
        report.select_options({"edge-role": role})
        expected = edges.loc[edges[role] == "s1", other_role].tolist()
        assert read_edges(report)[:, column].tolist() == expected
        traces = report.read_traces("#network")[:2]
        assert sum(trace["x"].count(None) for trace in traces) == len(expected) > 0
    report.page.fill("#edge-search", "absent")
    assert report.read_texts("#edge-count") == ["No fitted series has this name."]
    report.page.locator("#network .scatterlayer .trace").last.locator(".point").last.click(
        force=True
    )
    assert report.page.input_value("#edge-search") == "s17"


def test_fit_report_defines_columns_and_shows_certainty(open_report, fit_directory):
    report = open_report(fit_directory / "report.html")
    terms = {name for text in report.read_texts("dt") for name in text.split(", ")}
    assert set(report.read_texts("th")) - terms == {"series", "group 0", "group 1", "group 2"}
    series = pd.read_csv(fit_directory / "series.csv").iloc[0]
    expected = [series["series"], "0", f"{series['probability']:.2f}", f"{series['stability']:.2f}"]
    assert report.read_texts("td")[:4] == expected
    hover_texts = [text for trace in report.read_traces(".chart") for text in trace["hovertext"]]
    assert len(hover_texts) == 18
    assert hover_texts[1].startswith("s1<br>group 0<br>probability")


def test_fit_report_keeps_markup_as_text_in_narrow_window(open_report, fit_directory):
    report = open_report(fit_directory / "report.html", width=390)
    report.assert_fits_window()
    assert "<b>x</b>" in report.read_texts("#network .annotation-text")
    assert "<b>x</b>" in report.read_texts(".chart .textpoint")
    assert "<i>y</i>" in report.read_texts(".legendtext")
    assert set(MARKUP_NAMES.values()) <= set(read_edges(report)[:, 0])
    assert report.page.locator("b, i, svg a").count() == 0


@pytest.mark.parametrize("headers", [["1", "2", "5", "10"], ["<b>x</b>", "b", "c", "d"]])
def test_qvpca_report_names_proportions_in_narrow_window(open_report, tmp_path, headers):
    values = np.random.default_rng(0).normal(size=(3000, 4)).cumsum(axis=0).cumsum(axis=1)
    analysis = fit_curves(pd.DataFrame(values, columns=headers), tmp_path)
    report = open_report(tmp_path / "report.html", width=390)
    report.assert_fits_window()
    assert set(report.read_texts("th")) - set(report.read_texts("dt")) == {"factor"}
    variances = np.linalg.eigvalsh(np.cov(values.T))
    expected = f"{variances[-1] / variances.sum():.1%} of the data's variance"
    assert expected in " ".join(report.read_texts("p"))
    share = analysis.shares.get("share_in_data", analysis.shares["share"]).iloc[0]
    assert f"Z1, volatile: {share:.2%} of the data's QV" in report.read_texts("h3")
    assert headers[0] in report.read_texts(".xtick")
