import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import sbou_dist


@pytest.fixture
def run_kernel(tmp_path):
    """A function that runs a kernel whose callee, in another file, returns `value`."""
    kernels = tmp_path / "sbou_dist" / "kernels"
    kernels.mkdir(parents=True)
    (kernels.parent / "__init__.py").touch()
    for name in ("jit.py", "numba_internals.py"):
        shutil.copy(Path(sbou_dist.__file__).parent / "kernels" / name, kernels)
    header = "from sbou_dist.kernels.jit import compile_kernel\n"
    script = (
        "from sbou_dist.kernels.outer import outer; print(outer(), len(outer.stats.cache_hits))"
    )

    def run_script(value, cache_directory, statement="from sbou_dist.kernels.inner import inner"):
        # numba cannot type a lazy import's proxy, so the module resolves it first.
        (kernels / "outer.py").write_text(
            f"{header}{statement}\ncallee = inner\n@compile_kernel\ndef outer(): return callee()\n"
        )
        (kernels / "inner.py").write_text(f"{header}@compile_kernel\ndef inner(): return {value}\n")
        environment = {**os.environ, "NUMBA_CACHE_DIR": str(cache_directory)}
        command = [sys.executable, "-B", "-c", script]
        return subprocess.check_output(command, cwd=tmp_path, env=environment, text=True).split()

    return run_script


@pytest.mark.parametrize(
    "statement",
    [
        "from sbou_dist.kernels.inner import inner",
        "lazy from sbou_dist.kernels.inner import inner",
        "from . import inner as module; inner = module.inner",
        "lazy import sbou_dist.kernels.inner as module; inner = module.inner",
    ],
)
@pytest.mark.extended
def test_cache_is_invalidated_by_callee_in_another_file(run_kernel, tmp_path, statement):
    results = [run_kernel(value, tmp_path / "numba_cache", statement) for value in (1, 1, 2)]
    assert results == [["1", "0"], ["1", "1"], ["2", "0"]]


def test_kernels_run_without_a_writable_cache(run_kernel, tmp_path):
    (tmp_path / "file").touch()
    assert run_kernel(3, tmp_path / "file" / "numba_cache") == ["3", "0"]


def test_disabled_jit_leaves_python_functions():
    script = "from sbou_dist.kernels.rng import fill_normal; print(type(fill_normal).__name__)"
    environment = {**os.environ, "NUMBA_DISABLE_JIT": "1"}
    output = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    assert output.strip() == "function"
