import subprocess
import sys

import numpy as np
import pytest

from sbou_dist.errors import InputError
from sbou_dist.model.jump_laws import JUMP_LAWS
from sbou_dist.model.levy import LevyNoise
from sbou_dist.model.process import Process
from sbou_dist.model.sampling import Sampling


def test_registry_lists_laws_in_order_with_exact_scheme_support():
    actual = [(name, law.has_exact_scheme) for name, law in JUMP_LAWS.items()]
    assert actual == [("common", True), ("independent", True), ("gamma", False), ("nig", False)]


def test_unregistered_law_raises_input_error():
    with pytest.raises(InputError, match="one of common, independent, gamma, nig; got 'stable'"):
        LevyNoise(2, jumps="stable")


def test_registered_law_generates_the_jumps(monkeypatch):
    class ConstantJumps:
        has_exact_scheme = False

        def add_jumps(self, context, outputs):
            for _, block in outputs:
                block[: context.dimension, : context.length] += context.scale

    monkeypatch.setitem(JUMP_LAWS, "constant", ConstantJumps())
    levy = LevyNoise(2, jumps="constant", jump_scale=5.0)
    process = Process(np.eye(2), levy, Sampling(0.1), np.random.default_rng(0), with_jumps=True)
    block = next(process.generate_blocks())
    assert (block.jumps[:2, : process.block_length] == 5).all()
    # The stationary mean is 5 per step over a decay of 0.1 per step.
    assert block.states[:2, : process.block_length].mean() == pytest.approx(50, abs=0.5)


def test_registry_import_loads_neither_numba_nor_scipy():
    script = (
        "import sys; from sbou_dist.model.jump_laws import JUMP_LAWS;"
        "print([law.has_exact_scheme for law in JUMP_LAWS.values()].count(True),"
        " {'numba', 'scipy'} & {*sys.modules})"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "2 set()"
