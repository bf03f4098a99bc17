import pytest

from sbou_dist import read_panel


@pytest.fixture
def read_text(tmp_path):
    def write_and_read(text, name="panel.csv", **options):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_panel(tmp_path / name, **options)

    return write_and_read
