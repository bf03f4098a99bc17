"""What type checkers see of the package, and what its entry points import."""

import subprocess
import sys
from pathlib import Path

import sbou_dist

ROOT = Path(__file__).parents[1]


def test_mypy_rejects_misspelt_names_and_keywords(tmp_path):
    lines = [
        "import sbou_dist",
        "sbou_dist.rnu(1)",
        "sbou_dist.run('quickstart', wrokers=2)",
        "sbou_dist.run('quickstart', workers=2)",
        *(f"sbou_dist.{name}" for name in [*sbou_dist.__all__, "__version__"]),
    ]
    (script := tmp_path / "script.py").write_text("\n".join(lines))
    # Without site-packages the libraries count as Any, which keeps the check to a few seconds.
    options = ["--no-site-packages", "--follow-imports=silent", f"--cache-dir={tmp_path}"]
    command = [sys.executable, "-m", "mypy", *options, str(script)]
    output = subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout
    errors = [line.partition("script.py:")[2] for line in output.splitlines() if "error:" in line]
    assert len(errors) == 2, output
    assert errors[0].startswith('2: error: Module has no attribute "rnu"')
    assert errors[1].startswith('3: error: Unexpected keyword argument "wrokers"')


def list_imported_packages(*arguments, **options):
    command = [sys.executable, "-X", "importtime", *arguments]
    log = subprocess.run(command, capture_output=True, text=True, check=True, **options).stderr
    return {line.rpartition("|")[2].strip().partition(".")[0] for line in log.splitlines()}


def test_help_does_not_import_numpy():
    packages = list_imported_packages("-m", "sbou_dist", "--help")
    assert "typer" in packages
    assert "numpy" not in packages


def test_driver_does_not_import_numba(tmp_path):
    arguments = ["run", "quickstart", "--replications", "1", "--workers", "1"]
    packages = list_imported_packages("-m", "sbou_dist", *arguments, cwd=tmp_path)
    assert "distributed" in packages
    assert "numba" not in packages
