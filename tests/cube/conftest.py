from tests.cube.store_helpers import small_chunks  # noqa: F401
