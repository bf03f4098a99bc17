"""The only module that uses private APIs of Zarr. tests/storage/test_adapters.py checks them."""

from zarr.abc.store import Store
from zarr.core.sync import sync
from zarr.storage import WrapperStore

# Runs a coroutine on Zarr's event loop, to which the S3 client is bound, and returns its result.
run_coroutine = sync


class AsyncOnlyStore(WrapperStore[Store]):
    """A wrapper that Zarr accesses only through its asynchronous methods."""

    _supports_sync_io = False  # otherwise the optional fused pipeline bypasses `set` and `delete`
