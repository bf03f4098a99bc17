import os
import subprocess
import sys
from pathlib import Path

import pytest

# The matrices here are small: BLAS threads would only fight with parallel tests.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("OMP_NUM_THREADS", "1")

pytest_plugins = ["tests.cube_fixtures"]


def pytest_addoption(parser):
    parser.addoption("--slow", action="store_true", help="also run the tests marked slow")
    parser.addoption("--extended", action="store_true", help="also run the tests marked extended")


def pytest_collection_modifyitems(config, items):
    for marker in ("slow", "extended"):
        if not config.getoption(marker):
            for item in items:
                if item.get_closest_marker(marker):
                    item.add_marker(pytest.mark.skip(reason=f"{marker}: run with --{marker}"))


@pytest.fixture(autouse=True, scope="session")
def isolate_user_state(tmp_path_factory):
    """Keep the record of trusted code out of the developer's home directory."""
    os.environ["XDG_STATE_HOME"] = str(tmp_path_factory.mktemp("state"))


@pytest.fixture
def sbou(tmp_path):
    """Run the command in the test's own directory and return the finished process."""

    def run_command(*arguments, **options):
        command = [sys.executable, "-m", "sbou_dist", *map(str, arguments)]
        options = {"cwd": tmp_path, "timeout": 600, **options}
        return subprocess.run(command, capture_output=True, text=True, **options)

    return run_command


@pytest.fixture(scope="session")
def real_data():
    """The directory of public panels, which is not part of the project."""
    directory = Path(__file__).parents[2] / "shared" / "data"
    if not directory.is_dir():
        pytest.skip("the public panels are not at ../shared/data")
    return directory
