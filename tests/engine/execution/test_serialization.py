"""User code and its settings in a study process, which has neither its files nor its imports."""

import decimal
import os
import sys
import warnings
from contextlib import closing

import numpy as np
import pytest

from sbou_dist.api.study_loading import build_design
from sbou_dist.engine.execution.setting_statements import find_setting_statements
from sbou_dist.engine.execution.supervisor import Supervisor
from tests.engine.execution.studies import (
    collect_records,
    collect_values,
    create_batch,
    run_supervised,
    write_experiment,
)

SETTINGS_STUDY = """
    import decimal, os, pathlib, warnings
    import numpy as np
    lazy import xml.dom.minidom
    lazy import scaling

    class StudyWarning(Warning): pass

    def configure():
        os.environ["STUDY_SETTING"] = "7"
        decimal.getcontext().prec = 50
        np.seterr(over="raise")
        warnings.simplefilter("error", StudyWarning)

    configure()
    np.set_printoptions(precision=3)
    DATA = frozendict(value=float(pathlib.Path(__file__).with_name("data.txt").read_text()))

    def replicate(rng):
        try:
            warnings.warn("promoted", StudyWarning)
        except StudyWarning:
            return {
                "variable": int(os.environ["STUDY_SETTING"]),
                "digits": decimal.getcontext().prec,
                "raises": np.geterr()["over"] == "raise",
                "precision": np.get_printoptions()["precision"],
                "data": scaling.scale(DATA["value"]),
                "nodes": len(xml.dom.minidom.parseString("<a/>").childNodes),
            }
"""

POOL_STUDY = """
    import concurrent.futures, dataclasses, multiprocessing

    OFFSET = None

    @dataclasses.dataclass
    class Square:
        value: float

    def set_offset(value):
        global OFFSET
        OFFSET = value

    def square_value(value):
        return Square(value * value + OFFSET)

    def replicate(rng):
        with multiprocessing.Pool(1, set_offset, (1,)) as pool:
            first = pool.apply_async(square_value, (2,)).get(timeout=60)
        with concurrent.futures.ProcessPoolExecutor(1, None, set_offset, (2,)) as executor:
            second = executor.submit(square_value, 3).result(timeout=60)
        return {"value": first.value + second.value, "is_same_class": type(first) is Square}
"""


def test_module_settings_and_lazy_imports_reach_process_without_user_files(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "data.txt").write_text("1.5")
    (tmp_path / "scaling.py").write_text(
        "lazy import absent_library\nlazy from math import fsum\n"
        "def scale(value):\n    return fsum([value, value])\n"
    )
    with decimal.localcontext(), np.errstate(), np.printoptions(), warnings.catch_warnings():
        try:
            design = build_design(write_experiment(tmp_path, SETTINGS_STUDY, replications=1))
            payload = design.payload
        finally:
            os.environ.pop("STUDY_SETTING", None)
            sys.modules.pop("scaling", None)
    for name in ("data.txt", "scaling.py", "study.py"):
        (tmp_path / name).unlink()
    with closing(Supervisor(payload)) as supervisor:
        result = supervisor.run_batch(create_batch(design))
    assert collect_records(result) == []
    expected = {"variable": 7, "digits": 50, "raises": 1, "precision": 3, "data": 3, "nodes": 1}
    assert {name: collect_values(result, name).item() for name in expected} == expected


@pytest.mark.slow
def test_jax_precision_reaches_process_before_its_arrays(tmp_path, sbou):
    pytest.importorskip("jax")
    source = """
        import jax, jax.numpy as jnp
        if True:
            jax.config.update("jax_enable_x64", True)
        WEIGHTS = jnp.ones(2)
        def replicate(rng):
            assert WEIGHTS.dtype == jnp.asarray(rng.normal()).dtype == "float64"
            return {}
    """
    write_experiment(tmp_path, source)
    (tmp_path / "study.toml").write_text('study = "study.py:replicate"\nreplications = 2')
    process = sbou("run", "study.toml", "--workers", 1, "--quiet")
    assert process.returncode == 0, process.stderr


def test_only_library_settings_are_replayed(tmp_path):
    (tmp_path / "study.py").write_text(
        "import os, shutil\nimport numpy as np\nfrom decimal import DefaultContext\n"
        "np.save('data', 1)\nshutil.rmtree('output')\nos.environ['OMP_NUM_THREADS'] = '4'\n"
        "TABLE['key'] = 1\nDefaultContext.prec = DIGITS\nnp.set_printoptions(precision=3)\n"
    )
    statements = find_setting_statements([{"__file__": tmp_path / "study.py", "DIGITS": 9}])
    expected = ["DefaultContext.prec = DIGITS", "np.set_printoptions(precision=3)"]
    assert [statement.source for statement in statements] == expected


def test_process_pools_run_user_functions_in_study_process(tmp_path):
    result = run_supervised(write_experiment(tmp_path, POOL_STUDY, replications=1))
    assert collect_records(result) == []
    assert collect_values(result, "value") == 5 + 11
    assert collect_values(result, "is_same_class") == 1


@pytest.mark.slow
@pytest.mark.parametrize("options", [["--serial"], ["--workers", 1]])
def test_process_pools_run_user_functions_in_command(tmp_path, sbou, options):
    write_experiment(tmp_path, POOL_STUDY)
    (tmp_path / "study.toml").write_text('study = "study.py:replicate"\nreplications = 2')
    process = sbou("run", "study.toml", "--quiet", *options)
    assert (process.returncode, len(process.stderr.splitlines())) == (0, 1), process.stderr
