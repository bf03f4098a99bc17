"""Handling of a missing system dependency: the test is skipped, but fails under .ci/run."""

import os

import pytest


def skip_missing_dependency(dependency):
    reason = f"needs {dependency}; .ci/infrastructure and .ci/rendering install the dependencies"
    if os.environ.get("SBOU_REQUIRE_INFRASTRUCTURE") == "1":
        pytest.fail(reason)
    pytest.skip(reason)
