import inspect
from dataclasses import fields

import pytest

from sbou_dist import (
    InputError,
    compare,
    comparison_table,
    find_crossing,
    plot,
    summarize,
    table,
    write_report,
)
from sbou_dist.query.options import MeasureInputs


@pytest.mark.parametrize(
    "function", [summarize, table, compare, comparison_table, plot, write_report, find_crossing]
)
def test_signature_lists_every_measure_input(function):
    parameters = inspect.signature(function).parameters
    assert all(parameters[field.name].default == field.default for field in fields(MeasureInputs))
    assert all(parameter.kind != parameter.VAR_KEYWORD for parameter in parameters.values())


@pytest.mark.parametrize("function", [table, compare, comparison_table, plot, write_report])
def test_misspelt_keyword_raises_type_error(function, paper_store, tmp_path):
    arguments = {"out": tmp_path / "report.html"} if function is write_report else {}
    with pytest.raises(TypeError, match=rf"^{function.__name__}\(\) .*'truht'"):
        function(paper_store, truht=1, **arguments)


@pytest.mark.parametrize(
    ("function", "options", "message"),
    [
        (table, {"format": "xlsx"}, "`format` must be one of"),
        (table, {"label": "a}b"}, "`label` must consist of"),
        (plot, {"out": "a.docx"}, "must end in .png"),
        (plot, {"notes_out": "a.pdf"}, "`notes_out` must end in"),
        (plot, {"out": "a.svg", "notes_out": "a.tex"}, "requires a .pdf or .png"),
        (plot, {"label": "fig:a"}, "requires a .tex file"),
        (plot, {"contour": 0.5}, "requires kind='heatmap'"),
        (write_report, {"out": "x.pdf"}, "`out` must end in .html"),
    ],
)
def test_invalid_output_is_rejected_before_store_is_read(function, options, message, tmp_path):
    with pytest.raises(InputError, match=message):
        function(tmp_path / "absent.zarr", **options)


def test_missing_input_error_names_keyword_or_flag(sbou, paper_store):
    with pytest.raises(InputError, match="bias requires `truth`"):
        table(paper_store, statistic="bias")
    assert "bias requires --truth" in sbou("table", paper_store, "--statistic", "bias").stderr
