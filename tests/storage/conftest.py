from tests.engine.clusters.conftest import _reference_runs, blocking_run, reference_run  # noqa: F401
