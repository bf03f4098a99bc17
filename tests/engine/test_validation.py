import math
from datetime import date

import pytest

from sbou_dist import Experiment, InputError
from sbou_dist.api.study_loading import build_design, read_experiment
from sbou_dist.engine.scheduling.options import parse_time_limit
from tests.engine.toy_study import make_experiment, run_quietly

STUDY_LINE = 'study = "sbou"\n'


@pytest.mark.parametrize(
    ("text", "expected_phrases"),
    [
        (STUDY_LINE + "replicatons = 5", ["replicatons", "did you mean replications"]),
        (STUDY_LINE + "d = 5", ["unknown key d", "[grid] or [fixed]"]),
        (STUDY_LINE + "[grid]\nthetta = [0.5]", ["grid.thetta", "did you mean theta"]),
        (STUDY_LINE + "[grid]\nd = [5]\nseed = 1", ["grid.seed", "above the first"]),
        (STUDY_LINE + "[grid]\ntheta = [0.5, 1.5]", ["grid.theta = 1.5", "at most 1"]),
        (STUDY_LINE + "[grid]\ntheta = [nan]", ["grid.theta", "NaN"]),
        (STUDY_LINE + "[grid]\nd = []", ["grid.d is empty"]),
        (STUDY_LINE + "[fixed]\nd = [20, 30]", ["fixed.d", "move it to [grid]"]),
        (STUDY_LINE + "[fixed]\nd = 2020-01-01", ["fixed.d", "must be a number"]),
        (STUDY_LINE + "[fixed]\ndt = 1/24", ["not valid TOML", "line 3", "quotes"]),
        (STUDY_LINE + "[grid]\nd = [5]\n[fixed]\nd = 5", ["both [grid] and [fixed]"]),
        (STUDY_LINE + "[grid]\nd = [4, 50]\nk = [5]", ["k", "d=4"]),
        (STUDY_LINE + "[fixed]\nd = 100\nT = 1", ["T", "steps"]),
        (STUDY_LINE + '[fixed]\nB = "rign"\n[matrices]\nring = [[1]]', ["fixed.B", "has ring"]),
        (STUDY_LINE + 'estimators = ["spectrl"]', ["did you mean spectral"]),
        (STUDY_LINE + 'estimators = ["absent.py:f"]', ["no file", "absent.py"]),
        (STUDY_LINE + "replications = 0", ["replications = 0", "1"]),
        (STUDY_LINE + "replications = 1.5", ["replications = 1.5", "integer"]),
        (STUDY_LINE + "seed = true", ["seed = true"]),
        (
            STUDY_LINE + "replications = 10_000_000_000",
            ["replications", "more than one store holds"],
        ),
        (STUDY_LINE + "exclude = [{d = 49}]", ["exclude.d = 49", "matches no cell"]),
        (STUDY_LINE + "exclude = [{d = 50}]", ["leaves no cell"]),
        (STUDY_LINE + "target_mcse = 0.01", ["target_mcse", "metric ="]),
        (STUDY_LINE + 'target_mcse = {metric = "acuracy", value = 1}', ["did you mean accuracy"]),
        (STUDY_LINE + 'target_mcse = {metric = "ari"}', ["target_mcse.value is missing"]),
        (STUDY_LINE + 'shared = ["d"]', ["shared is for your own function"]),
        ('study = "sbuo"', ["did you mean sbou"]),
        ("seed = 1", ["study is missing"]),
    ],
)
def test_invalid_experiment_names_error_and_creates_no_store(tmp_path, text, expected_phrases):
    (tmp_path / "e.toml").write_text(text)
    with pytest.raises(InputError) as exc_info:
        run_quietly(tmp_path / "e.toml", tmp_path / "e.zarr")
    assert all(phrase in str(exc_info.value) for phrase in expected_phrases), exc_info.value
    assert [path.name for path in tmp_path.iterdir()] == ["e.toml"]


@pytest.mark.parametrize(
    ("text", "phrase"),
    [("[grid]\ntheta = [1.5]", "grid.theta"), ("[fixed]\npsi1 = 0.1\npsi2 = 5", "psi1")],
)
def test_run_command_prints_error_without_traceback(sbou, tmp_path, text, phrase):
    (tmp_path / "e.toml").write_text(STUDY_LINE + text)
    process = sbou("run", "e.toml", "--workers", 1)
    assert (process.returncode, process.stdout) == (2, "")
    assert process.stderr.startswith("error: ") and phrase in process.stderr
    assert "Traceback" not in process.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["e.toml"]


@pytest.mark.parametrize(
    ("name", "value", "has_hint"),
    [
        ("d", [20, 30], True),
        ("psi1", [1, 2], True),
        ("theta", [], True),
        ("theta", [0.5, 2], True),
        ("B", [0.1, 0.2], True),
        ("penalty", ["aic", "bic"], True),
        ("d", [date(2020, 1, 1), math.nan], True),
        ("d", [math.nan, date(2020, 1, 1)], False),
        ("d", (20, 30), False),
        ("scheme", ["euler", "exact"], False),
        ("theta_scaling", [True, False], False),
    ],
)
def test_grid_hint_follows_numeric_errors_of_fixed_lists(name, value, has_hint):
    with pytest.raises(InputError, match=rf"^fixed\.{name} = ") as exc_info:
        build_design(Experiment("sbou", fixed={name: value}))
    assert ("move it to [grid]" in str(exc_info.value)) == has_hint


def test_oversized_grid_is_rejected_before_expansion():
    with pytest.raises(InputError, match="cells are more than"):
        build_design(make_experiment(grid={"n": range(10**15), "mu": range(1000)}))
    with pytest.raises(InputError, match="results"):
        build_design(make_experiment(grid={"n": range(1000)}, replications=10**6))


def test_experiment_file_accepts_bom_and_crlf_but_not_utf16(tmp_path):
    path = tmp_path / "e.toml"
    path.write_bytes(b'\xef\xbb\xbfstudy = "sbou"\r\nseed = 3\r\n')
    assert Experiment.from_file(path).seed == 3
    path.write_text(STUDY_LINE, encoding="utf-16")
    with pytest.raises(InputError, match="UTF-8"):
        Experiment.from_file(path)


def test_name_without_suffix_resolves_to_bundled_experiment(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert read_experiment("quickstart")[1] == "quickstart.zarr"
    with pytest.raises(InputError, match="did you mean quickstart"):
        read_experiment("quikstart")
    with pytest.raises(InputError, match=r"no file quickstart\.toml; .* is quickstart"):
        read_experiment("quickstart.toml")


@pytest.mark.parametrize(
    ("raw_value", "seconds"),
    [(90, 90), ("0.5", 0.5), ("45m", 2700), ("1h30m", 5400), ("1:30:00", 5400)],
)
def test_time_limit_parses_to_seconds(raw_value, seconds):
    assert parse_time_limit(raw_value) == seconds


@pytest.mark.parametrize(
    "options",
    [
        {"time_limit": "soon"},
        {"time_limit": -1},
        {"time_limit": "10:00"},
        {"shard": "0/4"},
        {"shard": "5/4"},
        {"workers": 0},
        {"workers": 2, "client": object()},
    ],
)
def test_run_rejects_invalid_options(tmp_path, options):
    with pytest.raises(InputError, match=next(iter(options))):
        run_quietly(make_experiment(), tmp_path / "s", **options)
    assert not (tmp_path / "s").exists()
