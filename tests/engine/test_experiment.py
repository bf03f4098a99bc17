import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.extended
def test_mypy_rejects_misspelt_keyword_and_accepts_converted_values(tmp_path):
    lines = [
        "from sbou_dist.engine.experiment import Experiment",
        "Experiment('sbou', replicatons=5)",
        "Experiment('sbou', estimators='spectral', grid={'d': range(3)}, folder='studies')",
        "Experiment(study='sbou', target_mcse={'metric': 'ari', 'value': 0.1}, shared='d')",
    ]
    (script := tmp_path / "script.py").write_text("\n".join(lines))
    options = ["--follow-imports=silent", f"--cache-dir={tmp_path}"]
    command, root = [sys.executable, "-m", "mypy", *options, script], Path(__file__).parents[2]
    output = subprocess.run(command, cwd=root, capture_output=True, text=True).stdout
    [error] = [line for line in output.splitlines() if "error:" in line]
    assert 'script.py:2: error: Unexpected keyword argument "replicatons"' in error
