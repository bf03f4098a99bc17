import traceback

import pytest

from sbou_dist import replay, status
from sbou_dist.cube.redaction import redact_message
from tests.engine.execution.studies import write_experiment
from tests.engine.toy_study import run_quietly


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("No such file: '/home/a b/data/x.csv'", "No such file: 'x.csv'"),
        ("cannot read /home/alice/x.csv: denied", "cannot read x.csv: denied"),
        ("path=/srv/a/b.txt, PosixPath('/srv/c')", "path=b.txt, PosixPath('c')"),
        ("see file:///home/alice/x.html", "see x.html"),
        (
            'File "/a/s.py", line 5:\ndef f(x):\n    g(x)\n    ^\n\nEnd',
            'File "s.py", line 5:\n\nEnd',
        ),
        ("1/2/3, a / b / c, data/raw/x.csv, https://example.org/a/b", None),
    ],
)
def test_absolute_paths_are_shortened_and_other_text_is_kept(text, expected):
    assert redact_message(text) == (expected or text)


def test_source_lines_are_removed_from_chained_and_grouped_tracebacks():
    try:
        try:
            compile("SECRET = (", "/home/alice/generated.py", "exec")
        except SyntaxError as error:
            raise ExceptionGroup("outer", [error], *"SECRET"[:0]) from error
    except ExceptionGroup as group:
        text = "".join(traceback.format_exception(group))
    assert "SECRET" in text
    redacted = redact_message(text)
    assert "SECRET" not in redacted and "/" not in redacted
    assert "SyntaxError" in redacted and 'File "test_redaction.py", line' in redacted


def test_store_has_no_path_or_source_but_terminal_and_replay_do(tmp_path):
    directory = tmp_path / "unpublished project"
    directory.mkdir()
    source = """
        import warnings
        def replicate(rng):
            warnings.warn(f"reading {__file__}.csv")
            open(f"{__file__}.csv", encoding="utf-8" or "EXAMPLE-TOKEN")
    """
    experiment = write_experiment(directory, source, replications=2)
    report = run_quietly(experiment, directory / "store")
    for file in (directory / "store" / "log").rglob("*.json"):
        assert "project" not in file.read_text() and "EXAMPLE-TOKEN" not in file.read_text()
    store_status = status(directory / "store")
    assert 'File "study.py", line 5, in replicate' in store_status.failures[0].text
    assert "reading study.py.csv" in store_status.warnings[0].text
    replayed = replay(directory / "store", experiment=experiment)
    for text in (report.first_failure, replayed.attrs["failure"]):
        assert str(directory) in text and "EXAMPLE-TOKEN" in text
