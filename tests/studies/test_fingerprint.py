"""Tests of the identity of user code: each edit is detected, and unchanged code is accepted."""

import importlib
import linecache
import sys

import numpy as np
import pytest

from sbou_dist import Experiment, InputError, open_cube
from sbou_dist.api.study_loading import build_design
from sbou_dist.cube.code_changes import find_code_changes
from tests.engine.toy_study import run_quietly, snapshot_directory

# Each route defines the function NAME, which returns VALUE. MODULE has `get_value`, which does too.
ROUTES = {
    "constant": "NAME_c = VALUE\ndef NAME(): return NAME_c",
    "attribute": "import MODULE\ndef NAME(): return MODULE.get_value()",
    "getattr": "import MODULE\ndef NAME(): return getattr(MODULE, 'get_' + 'value')()",
    "module in dict": "import MODULE\nNAME_d = {'a': MODULE}\n"
    "def NAME(): return NAME_d['a'].get_value()",
    "slots": "import dataclasses\n@dataclasses.dataclass(slots=True)\n"
    "class NAME_C:\n    x: float = VALUE\ndef NAME(): return NAME_C().x",
    "default factory": "import dataclasses as d\n@d.dataclass\nclass NAME_C:\n"
    "    x: list = d.field(default_factory=lambda: [VALUE])\ndef NAME(): return NAME_C().x[0]",
    "vectorize": "import numpy as np\n@np.vectorize\ndef NAME_v(x): return x * VALUE\n"
    "def NAME(): return NAME_v(1.0)",
    "namespace": "import types\nNAME_n = types.SimpleNamespace(x=VALUE, f=lambda x: x)\n"
    "def NAME(): return NAME_n.x",
    "local import": "def NAME():\n    import MODULE\n    return MODULE.get_value()",
    "local package": "def NAME():\n    from MODULE_p import inner\n    return inner.get_value()",
    "relative import": "from MODULE_p.outer import get_value as NAME",
    "lazy import": "lazy import MODULE\ndef NAME(): return MODULE.get_value()",
    "lazy from": "lazy from MODULE import get_value as NAME_g\ndef NAME(): return NAME_g()",
    "star": "from MODULE import *\nNAME_g = get_value\ndef NAME(): return NAME_g()",
    "import_module": "import importlib\n"
    "def NAME(): return importlib.import_module('MODULE').get_value()",
    "path": "import pathlib\nNAME_p = pathlib.Path('VALUE/data.csv')\n"
    "def NAME(): return float(NAME_p.parent.name)",
    "frozendict": "NAME_d = frozendict(x=VALUE)\ndef NAME(): return NAME_d['x']",
    "item assignment": "NAME_d = {}\nNAME_d['x'] = VALUE\ndef NAME(): return NAME_d['x']",
    "setup call": "NAME_d = {}\ndef NAME_s(): NAME_d.update(x=VALUE)\nNAME_s()\n"
    "def NAME(): return NAME_d['x']",
    "registry": "NAME_r = []\ndef NAME_add(f): NAME_r.append(f)\n"
    "@NAME_add\ndef NAME_unnamed(): return VALUE\ndef NAME(): return NAME_r[0]()",
    "globals": "NAME_c = VALUE\ndef NAME(): return globals()['NAME_' + 'c']",
    "partial": "import functools\nNAME = functools.partial(float, VALUE)",
    "closure": "def NAME_m(x): return lambda: x\nNAME = NAME_m(VALUE)",
    "cache": "NAME_k = {}\ndef NAME(): return NAME_k.setdefault('x', VALUE)",
    "functools.cache": "import functools\n@functools.cache\ndef NAME(): return VALUE",
    "inheritance": "class NAME_B:\n    @property\n    def x(self): return VALUE\n"
    "class NAME_C(NAME_B): pass\ndef NAME(): return NAME_C().x",
}
# Only verification can detect an edit of these.
INPUT_ROUTES = {
    "file": "def NAME(): return float(open('MODULE.txt').read())",
    "environment": "import os\ndef NAME(): return float(os.environ['MODULE'])",
}


@pytest.fixture
def write_study(tmp_path, monkeypatch):
    """Return a function that writes a study of the sum of `values`, one for each of `routes`."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def unload_modules():
        for name in [name for name in sys.modules if name.startswith("route_module")]:
            del sys.modules[name]
        importlib.invalidate_caches()

    def write_files(routes, values):
        lines = ["import time"]
        for i, (route, value) in enumerate(zip(routes, map(str, values), strict=True)):
            module, helper = f"route_module{i}", f"def get_value(): return {value}\n"
            (package := tmp_path / f"{module}_p").mkdir(exist_ok=True)
            (package / "__init__.py").write_text("")
            (package / "inner.py").write_text(helper)
            (package / "outer.py").write_text("from .inner import get_value\n")
            (tmp_path / f"{module}.py").write_text(helper)
            (tmp_path / f"{module}.txt").write_text(value)
            monkeypatch.setenv(module, value)
            source = (ROUTES | INPUT_ROUTES)[route].replace("NAME", f"f{i}")
            lines.append(source.replace("MODULE", module).replace("VALUE", value))
        total = " + ".join(f"f{i}()" for i in range(len(routes)))
        result = f"{{'u': rng.random(), 'total': {total}, 'x': time.perf_counter()}}"
        (tmp_path / "study.py").write_text("\n".join([*lines, f"replicate = lambda rng: {result}"]))
        unload_modules()
        return Experiment("study.py:replicate", replications=2)

    yield write_files
    unload_modules()


def list_edited_keys(old, new):
    return [change.key for change in find_code_changes(old, new) if change.is_certain]


@pytest.mark.parametrize("route", ROUTES)
def test_source_hash_changes_only_with_value(write_study, route):
    first, same, edited = (
        build_design(write_study([route], [v])).definition for v in (2.0, 2.0, 3.0)
    )
    assert list_edited_keys(first, same) == []
    assert list_edited_keys(first, edited) == ["study"]


@pytest.mark.parametrize(
    "seed", [*range(6), *(pytest.param(s, marks=pytest.mark.slow) for s in range(6, 60))]
)
def test_extended_store_is_never_mixed_and_unchanged_code_is_never_refused(
    write_study, tmp_path, seed
):
    rng, store = np.random.default_rng(seed), tmp_path / "store"
    routes = [*rng.choice(list(ROUTES), 4), rng.choice(list(INPUT_ROUTES))]
    values = rng.integers(1, 9, len(routes)).astype(float)
    for count in (2, 3):
        assert run_quietly(write_study(routes, values), store, replications=count).failed == 0
    before = snapshot_directory(store)
    for index in range(len(routes)):
        edited = write_study(routes, values + (np.arange(len(routes)) == index))
        with pytest.raises(InputError, match="would mix different results"):
            run_quietly(edited, store, replications=5, accept_code_change=rng.random() < 0.5)
    assert snapshot_directory(store) == before
    assert run_quietly(write_study(routes, values), store, replications=5).computed == 2
    assert (open_cube(store)["total"] == values.sum()).all()


FITS = "def fit_a(x): return x\ndef fit_b(x): return 2 * x\ndef fit_c(x): return 3 * x\n"
TABLE = "{'a': fit_a, 'b': fit_b, 'c': fit_c}"
DISPATCH_FORMS = {
    "global table": (f"FITS = {TABLE}", "y = FITS[estimator](x)"),
    "frozendict": ("FITS = frozendict(a=fit_a, b=fit_b, c=fit_c)", "y = FITS[estimator](x)"),
    "inline table": ("", f"y = {TABLE}[estimator](x)"),
    "local table": ("", f"fits = {TABLE}\n    y = fits[estimator](x)"),
    "elif": (
        "",
        "if estimator == 'a': y = fit_a(x)\n    elif estimator in ('b',): y = fit_b(x)\n"
        "    else: y = fit_c(x)",
    ),
    "early return": (
        "",
        "if estimator == 'a': return {'y': fit_a(x)}\n"
        "    if estimator == 'c': return {'y': fit_c(x)}\n    y = fit_b(x)",
    ),
    "match": (
        "",
        "match estimator:\n        case 'a': y = fit_a(x)\n        case 'b': y = fit_b(x)\n"
        "        case _: y = fit_c(x)",
    ),
}


def make_dispatch_source(preamble, statement):
    body = f"    x = rng.random()\n    {statement}\n    return {{'y': y}}\n"
    return f"{FITS}{preamble}\ndef replicate(rng, estimator):\n{body}"


def execute_cell(source, namespace, has_source=True):
    """Run `source` as a notebook does, or without `has_source` as a program on standard input."""
    name = f"<cell-{len(linecache.cache)}-{hash(source)}>"
    if has_source:
        linecache.cache[name] = (len(source), None, source.splitlines(True), name)
    namespace.setdefault("__name__", "__main__")
    exec(compile(source, name, "exec"), namespace)
    return namespace["replicate"]


@pytest.mark.parametrize("origin", ["file", "notebook"])
@pytest.mark.parametrize("form", DISPATCH_FORMS)
def test_edit_of_one_estimator_changes_only_its_hash(tmp_path, form, origin):
    def build_definition(source):
        (tmp_path / "study.py").write_text(source)
        study = "study.py:replicate" if origin == "file" else execute_cell(source, {})
        return build_design(Experiment(study, estimators=list("abc"), folder=tmp_path)).definition

    old = build_definition(source := make_dispatch_source(*DISPATCH_FORMS[form]))
    assert list_edited_keys(old, build_definition(source.replace("2 * x", "4 * x"))) == [
        "estimator=b"
    ]
    assert len(list_edited_keys(old, build_definition(source.replace("random()", "normal()")))) == 3


@pytest.mark.parametrize(
    "statement",
    [
        f"y = {TABLE}[estimator.lower()](x)",
        f"estimator = 'b'\n    y = {TABLE}[estimator](x)",
        "y = {'a': fit_a(x), 'b': fit_b(x), 'c': fit_c(x)}[estimator]",
    ],
)
def test_undecidable_dispatch_changes_every_hash(statement):
    source = make_dispatch_source("", statement)
    old, new = (
        build_design(Experiment(execute_cell(text, {}), estimators=list("abc"))).definition
        for text in (source, source.replace("2 * x", "4 * x"))
    )
    assert len(list_edited_keys(old, new)) == 3


def test_getattr_dispatch_names_the_edited_estimator(write_study, tmp_path):
    experiment = write_study(["attribute"], [2.0]).replace(estimators=["get_value"])
    source = (
        "import route_module0\ndef replicate(rng, estimator):\n"
        "    return {'u': getattr(route_module0, estimator)()}"
    )
    (tmp_path / "study.py").write_text(source)
    run_quietly(experiment, "store")
    write_study(["attribute"], [3.0])
    (tmp_path / "study.py").write_text(source)
    with pytest.raises(InputError, match=r"\(in route_module0\.get_value\)"):
        run_quietly(experiment, "store")


NOTEBOOK = """
import time
from scipy.stats import norm
SCALE, WEIGHTS, CACHE, call_count = 2.0, [1.0], {}, 0
class Model:
    def transform(self, x):
        return x + 1
def replicate(rng):
    global call_count
    call_count += 1
    start = time.perf_counter()
    CACHE[call_count] = u = Model().transform(norm.sf(rng.normal())) * SCALE * WEIGHTS[0]
    return {"u": u, "t": time.perf_counter() - start}
"""


@pytest.mark.parametrize("has_source", [True, False], ids=["notebook", "standard input"])
@pytest.mark.parametrize("edit", [("2.0", "3.0"), ("[1.0]", "[5.0]"), ("x + 1", "x + 2")])
def test_interactive_function_is_refused_only_after_an_edit(tmp_path, has_source, edit):
    namespace = {}
    experiment = Experiment(execute_cell(NOTEBOOK, namespace, has_source), replications=3)
    for count in (3, 4):
        assert run_quietly(experiment, tmp_path, replications=count).failed == 0
    edited = execute_cell(NOTEBOOK.replace(*edit), namespace, has_source)
    with pytest.raises(InputError, match="would mix different results"):
        run_quietly(experiment.replace(study=edited), tmp_path)


def test_script_hash_ignores_the_code_that_runs_the_experiment(tmp_path, monkeypatch):
    script = tmp_path / "script.py"
    monkeypatch.setattr(sys.modules["__main__"], "__file__", str(script), raising=False)
    source = (
        "import numpy as np\nSCALE = 2.0\ndef replicate(rng): return {'u': SCALE * np.pi}\n"
        "for count in [5]:\n    np.zeros(count)\n"
    )

    def build_definition(text):
        script.write_text(text)
        linecache.checkcache(str(script))
        exec(compile(text, script, "exec"), namespace := {"__file__": str(script)})
        return build_design(Experiment(namespace["replicate"])).definition

    old = build_definition(source)
    assert list_edited_keys(old, build_definition(source.replace("[5]", "[50]"))) == []
    assert list_edited_keys(old, build_definition(source.replace("2.0", "3.25"))) == ["study"]


def test_module_that_was_edited_but_not_reloaded_is_refused(write_study, tmp_path):
    run_quietly(experiment := write_study(["attribute"], [2.0]), "store")
    (tmp_path / "route_module0.py").write_text("def get_value(): return 30.0\n")
    with pytest.raises(InputError, match=r"route_module0\.py was edited after it was imported"):
        run_quietly(experiment, "store", recompute="all")
    importlib.reload(sys.modules["route_module0"])
    run_quietly(experiment, "store", recompute="all")
    assert (open_cube("store")["total"] == 30).all()


def test_source_hash_is_pinned(tmp_path):
    """Stores record these hashes, so neither a release nor a Python version may change them."""
    source = "lazy import math\ndef replicate(rng, n=1):\n    return {'u': math.pi * [n][0]}\n"
    (tmp_path / "study.py").write_text(source)
    design = build_design(Experiment("study.py:replicate", folder=tmp_path))
    assert design.definition.code["study"].source == {
        "math": "f329650e2c61a07a",
        "replicate": "d2d706cf77f4d545",
    }


def test_chain_longer_than_recursion_limit_is_hashed(tmp_path):
    chain = "".join(f"def f{i}(): return f{i + 1}()\n" for i in range(sys.getrecursionlimit()))
    (tmp_path / "study.py").write_text(f"{chain}def replicate(rng): return f0()")
    design = build_design(Experiment("study.py:replicate", folder=tmp_path))
    assert len(design.definition.code["study"].source) == sys.getrecursionlimit() + 1
