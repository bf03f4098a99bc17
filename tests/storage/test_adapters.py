"""Detects changes in the private APIs of Zarr and s3fs. No test opens a network connection."""

import asyncio
import os
import re
import socket
from pathlib import Path

import pytest
import zarr
from zarr.buffer import default_buffer_prototype
from zarr.storage import FsspecStore, MemoryStore, WrapperStore

import sbou_dist
from sbou_dist.cube.store import write_json
from sbou_dist.storage.objects import list_keys, write_keys
from sbou_dist.storage.zarr_adapter import AsyncOnlyStore, run_coroutine
from tests.engine.clusters.hosts import require_programs

FUSED_PIPELINE = {"codec_pipeline.path": "zarr.core.codec_pipeline.FusedCodecPipeline"}


@pytest.mark.parametrize(
    ("pattern", "adapter"),
    [
        (r"zarr\.core\b|_supports_sync_io", "zarr_adapter.py"),
        (r"_call_s3|_error_wrapper|\._s3\b", "s3fs_adapter.py"),
    ],
)
def test_private_api_is_used_only_in_its_adapter(pattern, adapter):
    paths = Path(sbou_dist.__file__).parent.rglob("*.py")
    assert [path.name for path in paths if re.search(pattern, path.read_text())] == [adapter]


def test_run_coroutine_uses_the_event_loop_of_zarr():
    zarr_loops = set()

    class LoopRecordingStore(MemoryStore):
        async def get(self, *arguments, **options):
            zarr_loops.add(asyncio.get_running_loop())
            return await super().get(*arguments, **options)

    async def get_loop():
        return asyncio.get_running_loop()

    zarr.open_group(LoopRecordingStore())
    assert zarr_loops == {run_coroutine(get_loop())}


def test_writing_none_removes_only_that_key():
    store = MemoryStore()
    write_json(store, "log/a", 1)
    write_json(store, "log/b", 2)
    write_keys(store, {"log/a": None})
    assert list_keys(store, "log") == ["log/b"]


@pytest.mark.parametrize(
    ("base_class", "is_intercepted"), [(AsyncOnlyStore, True), (WrapperStore, False)]
)
def test_fused_pipeline_calls_async_set_only_on_async_only_store(base_class, is_intercepted):
    written_keys = []

    class KeyRecordingStore(base_class):
        async def set(self, key, value):
            written_keys.append(key)
            await super().set(key, value)

    with zarr.config.set(FUSED_PIPELINE):
        zarr.create_array(KeyRecordingStore(MemoryStore()), shape=(2,), dtype="int8")[:] = 1
    assert ("c/0" in written_keys) == is_intercepted


@pytest.fixture
def file_system(monkeypatch):
    """The adapter with a real client whose requests are answered in memory."""
    require_programs(modules=["s3fs"])
    # These imports require the optional dependency.
    from aiobotocore.client import AioBaseClient
    from botocore.exceptions import NoCredentialsError

    from sbou_dist.storage.s3fs_adapter import AsyncS3FileSystem

    async def answer_request(client, operation, parameters):
        if parameters["Bucket"] == "private":
            raise NoCredentialsError
        return {"operation": operation, **parameters}

    def reject_network_access(*arguments, **options):
        pytest.fail("the request bypassed the mock")

    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", os.devnull)
    monkeypatch.setattr(AioBaseClient, "_make_api_call", answer_request)
    monkeypatch.setattr(socket, "getaddrinfo", reject_network_access)
    monkeypatch.setattr(socket.socket, "connect", reject_network_access)
    adapter = AsyncS3FileSystem(asynchronous=True, anon=True, skip_instance_cache=True)
    yield adapter
    adapter.close_client()


@pytest.mark.infrastructure
def test_call_api_passes_operation_and_parameters_to_botocore(file_system):
    parameters = {"Bucket": "public", "Key": "a", "IfMatch": "etag"}
    response = run_coroutine(file_system.call_api("put_object", **parameters))
    assert response == {"operation": "PutObject", **parameters}


@pytest.mark.infrastructure
def test_botocore_error_in_zarr_read_becomes_os_error(file_system):
    store = FsspecStore(file_system, path="private/cube.zarr", read_only=True)
    with pytest.raises(OSError, match="credentials"):
        run_coroutine(store.get("zarr.json", default_buffer_prototype()))


@pytest.mark.infrastructure
def test_close_client_closes_the_client_only_once_it_exists(file_system, monkeypatch):
    file_system.close_client()
    client = run_coroutine(file_system.set_session())
    closed_clients = []

    async def record_close(self):
        closed_clients.append(self)

    with monkeypatch.context() as patch:
        patch.setattr(type(client), "close", record_close)
        file_system.close_client()
    assert closed_clients == [client]
