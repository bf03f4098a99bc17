import subprocess
import sys
import textwrap

import numpy as np
import pytest
import xarray as xr

from sbou_dist import Experiment, InputError, open_cube, run
from sbou_dist.api.stores import status
from sbou_dist.api.study_loading import build_design
from tests.engine.toy_study import assert_cubes_equal, compute_cube, make_experiment, run_quietly

SOURCE = '''
import dataclasses, functools
import numpy as np

SCALE = 2.0
TABLE = np.arange(2000.0)

@dataclasses.dataclass
class Model:
    shift: float = 1.0

    def draw_value(self, rng):
        return rng.random() + self.shift

@functools.cache
def compute_scale(n):
    return n * SCALE + TABLE[1000]

def get_unreferenced_value():
    return 1

def replicate(rng, n):
    """A docstring."""
    return {"u": Model().draw_value(rng) * compute_scale(n)}  # a comment
'''


def make_file_experiment(directory, source, **fields):
    (directory / "user_code.py").write_text(source)
    return make_experiment("user_code.py:replicate", folder=directory, **fields)


@pytest.mark.parametrize(
    ("old", "new", "changed_name"),
    [
        ("# a comment", "", None),
        ("A docstring.", "Another.", None),
        ("return 1", "return 2", None),
        ('{"u": Model()', "{\n\n'u':   Model()", None),
        ("* compute_scale(n)", "+ compute_scale(n)", "replicate"),
        ("n * SCALE", "n / SCALE", "compute_scale"),
        ("SCALE = 2.0", "SCALE = 3.0", "SCALE"),
        ("arange(2000.0)", "arange(2000.0) + (np.arange(2000) == 1000)", "TABLE"),
        ("float = 1.0", "float = 2.0", "Model"),
        ("rng.random()", "rng.normal()", "Model"),
    ],
)
def test_only_semantic_code_edits_are_rejected(tmp_path, old, new, changed_name):
    run_quietly(make_file_experiment(tmp_path, SOURCE), tmp_path / "s")
    assert old in SOURCE
    edited = make_file_experiment(tmp_path, SOURCE.replace(old, new))
    if changed_name is None:
        assert run_quietly(edited, tmp_path / "s").computed == 0
    else:
        with pytest.raises(
            InputError, match=rf"user_code.py:replicate has changed \(in {changed_name}\)"
        ):
            run_quietly(edited, tmp_path / "s")


def test_accepted_code_change_is_recorded_and_backfills_metrics(tmp_path):
    run_quietly(make_file_experiment(tmp_path, SOURCE), tmp_path / "s")
    edited = make_file_experiment(tmp_path, SOURCE.replace('{"u"', '{"v": 1, "u"'))
    assert run_quietly(edited, tmp_path / "s", accept_code_change=True).computed == 24
    assert "replicate" in open_cube(tmp_path / "s").attrs["runs"][-1]["accepted_code_changes"][0]
    assert run_quietly(edited, tmp_path / "s").computed == 0
    assert_cubes_equal(compute_cube(edited, tmp_path / "fresh"), tmp_path / "s")


def test_closure_values_affect_code_hash(tmp_path):
    def make_scaled_study(factor):
        return lambda rng, n: {"u": factor * rng.random()}

    run_quietly(make_experiment(make_scaled_study(1)), tmp_path)
    assert run_quietly(make_experiment(make_scaled_study(1)), tmp_path).computed == 0
    with pytest.raises(InputError, match="in factor"):
        run_quietly(make_experiment(make_scaled_study(2)), tmp_path)


def test_payload_loads_without_user_files(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "sibling.py").write_text("def double_value(x):\n    return 2 * x\n")
    source = "import sibling\ndef replicate(rng, n):\n    return {'u': sibling.double_value(n)}\n"
    design = build_design(make_file_experiment(tmp_path, source))
    assert "sibling.double_value" in design.definition.code["study"].source
    script = "import pickle, sys; print(pickle.load(sys.stdin.buffer).function(None, 4))"
    process = subprocess.run(
        [sys.executable, "-c", script], input=design.payload, capture_output=True
    )
    assert process.stdout.strip() == b"{'u': 8}", process.stderr


@pytest.mark.parametrize("is_inline", [False, True], ids=["script", "prompt"])
def test_script_without_main_guard_runs_on_workers(tmp_path, is_inline):
    script = textwrap.dedent("""
        import numpy as np
        import sbou_dist
        DATA = np.arange(50_000.0)
        def replicate(rng, n):
            print("user output")
            return {"sample": rng.choice(DATA)}
        experiment = sbou_dist.Experiment(replicate, replications=5, grid={"n": np.arange(2)})
        for _ in range(2):
            print(int(sbou_dist.run(experiment, workers=2)["sample"].count()))
    """)
    (tmp_path / "script.py").write_text(script)
    arguments = ["-c", script] if is_inline else ["script.py"]
    process = subprocess.run(
        [sys.executable, *arguments], cwd=tmp_path, capture_output=True, text=True
    )
    assert process.stdout.split() == ["10", "10"], process.stderr
    # Up to two rounds of repeated replications check that the function is reproducible.
    assert 10 < process.stderr.count("user output") <= 16 and "Traceback" not in process.stderr
    assert len(open_cube(tmp_path / "replicate.zarr").attrs["runs"]) == 2


def test_compiled_and_decorated_functions_are_serialized_and_hashed(tmp_path):
    source = textwrap.dedent("""
        import enum, functools, typing
        import numba
        class Sign(enum.Enum):
            UP = 1
        class Pair(typing.NamedTuple):
            total: float
        @numba.njit
        def draw_step(rng):
            return rng.random()
        @numba.njit
        def draw_path(rng, n):
            return draw_step(rng) * n
        def wrap_function(function):
            return functools.wraps(function)(lambda *a, **k: function(*a, **k))
        @wrap_function
        def replicate(rng, n):
            return {"u": Pair(draw_path(rng, n)).total * Sign.UP.value}
    """)
    experiment = make_file_experiment(tmp_path, source)
    assert run_quietly(experiment, tmp_path / "s", workers=1).failed == 0
    assert run_quietly(make_file_experiment(tmp_path, source), tmp_path / "s").computed == 0
    for old, new, changed_name in [("* n", "+ n", "draw_path"), ("UP = 1", "UP = 2", "Sign")]:
        with pytest.raises(InputError, match=f"in {changed_name}"):
            run_quietly(make_file_experiment(tmp_path, source.replace(old, new)), tmp_path / "s")


def test_unpicklable_study_is_rejected_before_store_creation(tmp_path):
    source = "import threading\nLOCK = threading.Lock()\ndef replicate(rng, n): return LOCK"
    with pytest.raises(InputError, match="cannot be sent to workers"):
        run_quietly(make_file_experiment(tmp_path, source), tmp_path / "s", workers=1)
    assert not (tmp_path / "s").exists()


def test_user_estimator_receives_same_paths_as_builtin(tmp_path):
    source = """
        from sbou_dist.inference.drift import estimate_drift
        def estimate_labels(moments, k, rng):
            return {"drift": estimate_drift(moments), "labels": rng.integers(k, size=10)}
    """
    builtin = Experiment("sbou", replications=3, fixed={"d": 10, "T": 30}, folder=tmp_path)
    run_quietly(builtin, tmp_path / "s")
    combined = builtin.replace(estimators=["spectral", "user_code.py:estimate_labels"])
    (tmp_path / "user_code.py").write_text(
        "def estimate_labels(moments, k, rng): return undefined_name"
    )
    assert run_quietly(combined, tmp_path / "s").failed == 3
    (tmp_path / "user_code.py").write_text(textwrap.dedent(source))
    assert run_quietly(combined, tmp_path / "s", workers=1).computed == 3
    assert_cubes_equal(compute_cube(combined, tmp_path / "single_run"), tmp_path / "s")
    errors = open_cube(tmp_path / "s")["drift_error"].squeeze().values
    np.testing.assert_allclose(errors[0], errors[1], rtol=1e-5, equal_nan=False)
    (tmp_path / "user_code.py").write_text(textwrap.dedent(source).replace("(k,", "(1,"))
    with pytest.raises(InputError, match=r"user_code\.py:estimate_labels has changed"):
        run_quietly(combined, tmp_path / "s")


def test_arguments_are_coerced_to_signature_types(tmp_path):
    def check_arguments(rng, n: int, weights, scale=1.5, reduce_values=np.sum, **kwargs):
        weights *= 2
        is_exact = type(n) is int and type(scale) is float and kwargs == {"extra": "text"}
        return {"exact": is_exact, "total": reduce_values(weights), "missing": None}

    fixed = {"n": 1e3, "weights": [1, 2], "scale": 2, "extra": "text"}
    cube = run(make_experiment(check_arguments, grid={}, fixed=fixed), tmp_path, serial=True)
    assert cube["exact"].dims == ("replication",)
    assert (cube["exact"] == 1).all() and (cube["total"] == 6).all()
    assert cube["missing"].isnull().all()
    xr.testing.assert_equal(cube["total"], xr.open_zarr(tmp_path)["total"])


@pytest.mark.parametrize(
    ("result", "message"),
    [
        (0.5, "must return a dict"),
        ({"u": np.ones(2)}, "one real number"),
        ({"u": b"1"}, "one real number"),
        ({"u": 1j}, "one real number"),
        ({"status": 1}, "clashes with 'status'"),
        ({"n": 1}, "clashes with 'n'"),
        ({"../u": 1}, "letters, digits"),
    ],
)
def test_invalid_return_value_is_recorded_as_failure(tmp_path, result, message):
    experiment = make_experiment(lambda rng, n: result, replications=1)
    assert run_quietly(experiment, tmp_path).failed == 2
    assert message in status(tmp_path).failures[0].message


@pytest.mark.parametrize(
    ("source", "fields", "message"),
    [
        ("def replicat(rng, n): pass", {}, "did you mean replicat"),
        ("def replicate(rng, n: pass", {}, "SyntaxError"),
        ("def replicate(n): pass", {}, "generator first"),
        ("def replicate(rng, n, m): pass", {}, "m is missing"),
        ("def replicate(rng, method): pass", {"grid": {"method": ["a"]}}, "keyword of xarray"),
        ("def replicate(rng, n): pass", {"estimators": ["a"]}, "parameter called estimator"),
    ],
)
def test_invalid_study_function_is_rejected(tmp_path, source, fields, message):
    with pytest.raises(InputError, match=message):
        run_quietly(make_file_experiment(tmp_path, source, **fields), tmp_path / "s")
    assert not (tmp_path / "s").exists()


def test_lazy_import_in_user_code_is_hashed_and_reaches_workers(tmp_path, sbou):
    (tmp_path / "scaling.py").write_text("def scale(value):\n    return 2 * value\n")
    (tmp_path / "study.py").write_text(
        "lazy import math\nlazy from scaling import scale\n"
        "def replicate(rng):\n    return {'value': scale(math.sqrt(4))}\n"
    )
    (tmp_path / "study.toml").write_text('study = "study.py:replicate"\nreplications = 2\n')
    assert sbou("run", "study.toml", "--workers", 1).returncode == 0
    assert open_cube(tmp_path / "study.zarr")["value"].values.tolist() == [4, 4]
    (tmp_path / "scaling.py").write_text("def scale(value):\n    return 30 * value\n")
    assert "scale" in sbou("run", "study.toml", "--replications", 3).stderr
    assert open_cube(tmp_path / "study.zarr").sizes["replication"] == 2
