import inspect
from dataclasses import fields

import pytest

from sbou_dist import InputError, read_panel
from sbou_dist.io import panel_reader
from sbou_dist.io.options import ReadKeywords, ReadOptions


def test_signature_dataclass_and_typed_dict_agree():
    _, *parameters = inspect.signature(read_panel).parameters.values()
    expected = [(field.name, field.type, field.default) for field in fields(ReadOptions)]
    assert [(p.name, p.annotation, p.default) for p in parameters] == expected
    assert all(p.kind is p.KEYWORD_ONLY for p in parameters)
    assert ReadKeywords.__annotations__ == ReadOptions.__annotations__
    assert not ReadKeywords.__required_keys__


def test_read_panel_passes_every_keyword_to_the_file_reader(monkeypatch):
    keywords = {field.name: field.name for field in fields(ReadOptions)}
    keywords |= {name: [name] for name in ("columns", "exclude", "missing")}
    keywords |= {"decimal": ",", "repeated": "mean", "table": 2, "header_row": 3, "day_first": True}
    received = []

    def record_options(path, options, splits_tables):
        received.append(options)
        raise InputError("recorded")

    monkeypatch.setattr(panel_reader, "read_table", record_options)
    with pytest.raises(InputError, match="recorded"):
        read_panel("panel.csv", **keywords)
    assert received == [ReadOptions(**keywords)]
