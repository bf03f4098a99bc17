import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy import stats

from sbou_dist import InputError, summarize
from sbou_dist.api.outputs import plot
from sbou_dist.cube.schema import Status
from sbou_dist.report.plots.style import encode_figure

SELECTION = {"d": 50, "theta": 0.5, "B": 0.01}


def test_line_plot_shows_estimates_and_intervals(paper_store):
    figure = plot(paper_store, where=SELECTION, x="T", columns="k")
    axes = figure.axes[1]
    assert (axes.get_title(), axes.get_xlabel(), axes.get_xscale()) == ("k = 3", "T", "log")
    assert figure.axes[0].get_ylabel() == "mean accuracy (%)"
    assert [text.get_text() for text in figure.legends[0].get_texts()] == [
        "spectral",
        "correlation",
    ]
    np.testing.assert_allclose(
        axes.lines[0].get_xydata(), [[274, 54.7], [1096, 75.9], [4384, 91.8]]
    )
    upper_bound = axes.collections[0].get_paths()[0].vertices[:, 1].max()
    assert upper_bound == pytest.approx(
        91.8 + stats.t.ppf(0.975, 3) * stats.sem([-0.6, -0.2, 0.2, 0.6])
    )


def test_heatmap_maps_x_to_columns_and_y_to_rows(paper_store):
    figure = plot(paper_store, kind="heatmap", x="T", y="k", where=SELECTION)
    grid = figure.axes[0].images[0].get_array()
    np.testing.assert_allclose(grid[[0, 2]], [[66.5, 91.0, 98.3], [43.9, 55.3, 62.9]])
    assert figure.axes[0].images[0].norm is figure.axes[1].images[0].norm


def test_nested_loop_follows_x_order_and_reports_averaging(paper_store):
    figure = plot(paper_store, kind="loop", x="k,T")
    means = summarize(paper_store, by="T,k", where="estimator=spectral").sort_values(["k", "T"])
    np.testing.assert_allclose(figure.axes[0].patches[0].get_data().values, 100 * means["mean"])
    assert "Averaged with equal weight over d" in figure.get_supxlabel()


def test_distribution_weights_cells_equally(make_dataset):
    status = np.where(np.arange(40) < [[40], [4]], Status.DONE, Status.PENDING)
    cube = make_dataset({"a": [1, 2], "b": [1]}, status[:, None], x=np.indices((2, 1, 40))[0])
    heights, edges, _ = plot(cube, kind="distribution", columns="b").axes[0].patches[0].get_data()
    np.testing.assert_allclose(heights[:2], [50, 50])
    np.testing.assert_allclose(edges[:3], [-0.5, 0.5, 1.5])


def test_zip_plot_ranks_noncovering_intervals_last(make_dataset):
    cube = make_dataset({}, x=[5, 1.5, -2, 1], se=[1, 1, 1, 1])
    (intervals,) = plot(cube, kind="zip", truth=1, se="se").axes[0].collections
    assert [segment[:, 0].mean() for segment in intervals.get_segments()] == pytest.approx(
        [0, 0.5, -3, 4]
    )
    colours = [tuple(colour) for colour in intervals.get_colors()]
    assert colours[0] == colours[1] != colours[2] == colours[3]


@pytest.mark.parametrize("kind", ["lines", "heatmap", "loop", "distribution", "zip"])
def test_plot_renders_markup_names_literally(markup_store, markup_names, kind):
    figure = plot(markup_store, kind=kind, where="n=20", truth="mu", se="se")
    # Draw outside the package's style, as a user's `savefig` does. Mathtext would raise here.
    figure.draw_without_rendering()
    texts = figure.findobj(lambda artist: hasattr(artist, "get_parse_math"))
    figure_text = " ".join(text.get_text().replace("\n", " ") for text in texts)
    assert markup_names[1] in figure_text
    assert markup_names[3] in figure_text


@pytest.mark.parametrize("kind", ["lines", "loop", "distribution"])
def test_legend_lists_only_drawn_curves(make_dataset, kind):
    status = np.array([Status.DONE, Status.EXCLUDED, Status.DONE])[:, None]
    x = np.random.default_rng(0).random((2, 3, 5))
    figure = plot(make_dataset({"a": [1, 2], "estimator": list("uvw")}, status, x=x), kind=kind)
    assert [text.get_text() for text in figure.legends[0].get_texts()] == ["u", "w"]


def test_isolated_point_gets_error_bar(make_dataset):
    status = np.array([1, 1, Status.EXCLUDED, 1])[:, None]
    figure = plot(make_dataset({"a": [1, 2, 3, 4]}, status, x=np.tile([1, 2, 3], (4, 1))))
    (segment,) = figure.axes[0].collections[1].get_segments()
    lower, upper = stats.t.interval(0.95, 2, 2, stats.sem([1, 2, 3]))
    np.testing.assert_allclose(segment, [[4, lower], [4, upper]])
    assert figure.get_supxlabel().startswith("Bands and bars are 95%")
    assert not figure.legends


def test_heatmap_contour_follows_target(make_dataset):
    x = np.add.outer([0, 1, 2], [0, 10, 20, 30])[..., None] + [-0.1, 0.1]
    cube = make_dataset({"a": [1, 2, 3], "b": [1, 2, 3, 4]}, x=x)
    (path,) = (
        plot(cube, kind="heatmap", x="b", y="a", contour=15).axes[0].collections[0].get_paths()
    )
    np.testing.assert_allclose(path.vertices @ [10, 1], 15)
    assert "No contour is drawn" in plot(cube, kind="heatmap", contour=99).get_supxlabel()


@pytest.mark.parametrize("kind", ["lines", "heatmap", "loop", "distribution", "zip"])
def test_plot_draws_only_in_given_axes(markup_store, markup_names, kind, caplog):
    figure = Figure()
    other_axes, axes = figure.subplots(1, 2)
    where = {"n": 20, "estimator": markup_names[1]} if kind in ("zip", "distribution") else None
    name = {"a_b %": r"$\nocommand$"}
    options = {"where": where, "truth": "mu", "se": "se", "display_names": name}
    assert plot(markup_store, kind=kind, ax=axes, **options) is figure
    figure.draw_without_rendering()
    assert axes.has_data() and not other_axes.has_data()
    assert not figure.legends and not figure.get_supxlabel()
    assert "per cell" in caplog.text


def test_notes_state_inputs_in_image_or_file(markup_store, tmp_path):
    options = {"statistic": "coverage", "truth": 0, "se": "se", "level": 0.9}
    notes = plot(markup_store, **options).get_supxlabel().replace("\n", " ")
    assert "The true value is 0. Each replication's 90% interval" in notes
    files = {"out": tmp_path / "images/a.pdf", "notes_out": tmp_path / "a.tex"}
    figure = plot(markup_store, caption="Up 5%.", label="fig:a", **files, **options)
    text = (tmp_path / "a.tex").read_text()
    assert not figure.get_supxlabel()
    for part in ("{images/a.pdf}", r"\caption{Up 5\%. Bands", "value is 0.", r"\label{fig:a}"):
        assert part in text


def test_display_names_replace_plot_labels(paper_store):
    names = {"T": "Horizon", "k": "Groups", "k=2": "two", "spectral": "Ours", "accuracy": "score"}
    figure = plot(paper_store, where=SELECTION, x="T", columns="k", display_names=names)
    axes = figure.axes[0]
    assert (axes.get_title(), axes.get_xlabel()) == ("Groups = two", "Horizon")
    assert axes.get_ylabel() == "mean score (%)"
    assert figure.legends[0].get_texts()[0].get_text() == "Ours"


def test_file_extension_selects_figure_format(sbou, paper_store, make_dataset, tmp_path):
    sbou("plot", paper_store, "--x", "T", "--out", "figures/a.pdf", check=True)
    assert (tmp_path / "figures/a.pdf").read_bytes().startswith(b"%PDF")
    figure = plot(make_dataset({"a": [1, 2]}, x=np.eye(2)), out=tmp_path / "a.SVG")
    assert b"<svg" in (tmp_path / "a.SVG").read_bytes()
    assert encode_figure(figure, "png", dpi=20).startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kind": "pie"}, "`kind` must be one of lines, heatmap, loop.*got 'pie'"),
        ({"x": "size"}, "choose from d, T"),
        ({"x": "T", "hue": "T"}, "assigned twice"),
        ({"x": "T", "y": "d"}, "does not accept `y`"),
        ({"x": "T", "rows": "d,theta,B,k"}, "108 panels are too many"),
        ({"x": "T", "metric": "all"}, "one metric"),
        ({"x": "T", "metric": "drift_error", "where": "estimator=correlation"}, "nothing to plot"),
        ({"kind": "heatmap", "y": "d,k"}, "got 2. Assign the others to `rows` or `columns`$"),
        ({"kind": "heatmap", "contour": 90}, "must be from 0 to 1"),
        ({"x": "T", "columns": "k", "ax": Figure().subplots()}, "3 panels .* `ax` has 1"),
        ({"x": "T", "out": "a.docx"}, "must end in .png"),
    ],
)
def test_invalid_plot_option_raises_input_error(paper_store, options, message):
    with pytest.raises(InputError, match=message):
        plot(paper_store, **options)
