import pytest

from sbou_dist import InputError
from sbou_dist.io.header_detection import build_metadata_table, detect_header
from sbou_dist.io.options import ReadOptions


def test_title_and_ragged_rows_are_handled_in_both_table_types():
    rows = [["Title"], [], ["id", "x", "y"], [1, 0.5, 2.5], [2, 1.5], [3, 2.5, 4.5]]
    assert detect_header(rows, ReadOptions(), []) == (["id", "x", "y"], 3)
    table = build_metadata_table(rows, str.isdigit)
    assert table.to_dict("list") == {
        "id": ["1", "2", "3"],
        "x": ["0.5", "1.5", "2.5"],
        "y": ["2.5", "", "4.5"],
    }


@pytest.mark.parametrize("rows", [[], [[]], [["", " "], [None]]])
def test_table_without_content_is_rejected(rows):
    with pytest.raises(InputError, match="the table is empty"):
        detect_header(rows, ReadOptions(), [])
    with pytest.raises(InputError, match="the table is empty"):
        build_metadata_table(rows, str.isdigit)
