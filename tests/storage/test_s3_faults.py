"""The S3 lease and client against a loopback server that injects faults."""

import os
import threading

import pytest

from sbou_dist import InputError
from sbou_dist.storage.factory import resolve_location
from sbou_dist.storage.objects import list_keys, read_bytes, write_keys
from sbou_dist.storage.zarr_adapter import run_coroutine
from tests.engine.clusters.hosts import require_programs, wait_until
from tests.storage.fake_s3 import FakeS3, make_aws_environment
lazy from sbou_dist.storage import s3_client, s3_lease

pytestmark = pytest.mark.infrastructure  # s3fs is optional, and .ci/infrastructure installs it
LOCK_KEY = "cube/log/lock"


@pytest.fixture(scope="module")
def running_server():
    require_programs(modules=["s3fs"])
    with FakeS3() as server, pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith("AWS_") or name.lower().endswith("_proxy"):
                patch.delenv(name)
        for name, value in make_aws_environment(server.server_port).items():
            patch.setenv(name, value)
        file_system = s3_client.AsyncS3FileSystem(asynchronous=True, skip_instance_cache=True)
        file_system.retries = 2
        run_coroutine(file_system.set_session())
        patch.setattr(s3_client, "_get_file_system", lambda: file_system)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        file_system.close_client()
        server.shutdown()


@pytest.fixture
def server(running_server):
    running_server.reset()
    return running_server


@pytest.fixture
def location(server, monkeypatch):
    monkeypatch.setattr(s3_lease, "LEASE_SECONDS", 0)
    monkeypatch.setattr(s3_client, "CONFLICT_DELAYS_SECONDS", (0, 0, 0))
    return resolve_location("s3://bucket/cube")


def assert_lock_cycle_succeeds(server, location):
    with location.lock() as store:
        write_keys(store, {"kept": b"1", "deleted": b"1"})
        write_keys(store, {"kept": b"2", "deleted": None})
    assert server.objects == {"cube/kept": b"2", LOCK_KEY: b""}


def test_server_that_needs_unquoted_if_match_is_supported(server, location):
    server.format_if_match = lambda etag: etag.strip('"')
    assert_lock_cycle_succeeds(server, location)
    assert_lock_cycle_succeeds(server, resolve_location(location.name))


def test_server_that_rejects_every_if_match_is_reported_and_left_unlocked(server, location):
    server.format_if_match = lambda _: None
    with pytest.raises(InputError, match=r"server of s3://bucket/cube rejects"), location.lock():
        pass
    assert server.objects == {LOCK_KEY: b""}


@pytest.mark.parametrize("header", ["If-Match", "If-None-Match"])
@pytest.mark.parametrize("objects", [{}, {LOCK_KEY: b""}])
def test_server_that_ignores_a_precondition_is_rejected(server, location, header, objects):
    server.ignored_headers, server.objects = {header}, dict(objects)
    with pytest.raises(InputError, match="ignores conditional writes"), location.lock():
        pass


@pytest.mark.parametrize("fault", ["error_after_put", "conflict"])
@pytest.mark.parametrize("objects", [{}, {LOCK_KEY: b""}, {LOCK_KEY: b"crashed holder"}])
def test_lock_is_acquired_after_transient_put_error(server, location, fault, objects):
    server.objects, server.faults[fault] = dict(objects), 2
    assert_lock_cycle_succeeds(server, location)
    assert not server.faults[fault]


def test_persistent_conflict_is_reported_with_its_cause(server, location):
    server.faults["conflict"] = 100
    with pytest.raises(InputError, match=r"cannot write.*Conflict"), location.lock():
        pass


@pytest.mark.parametrize("new_content", [b"", b"renewed"])
def test_waiting_writer_acquires_lock_only_if_released(server, location, monkeypatch, new_content):
    server.objects[LOCK_KEY] = b"live holder"
    monkeypatch.setattr(s3_lease, "LEASE_SECONDS", 60)
    monkeypatch.setattr(
        s3_lease.logger, "warning", lambda *_: server.objects.update({LOCK_KEY: new_content})
    )
    if new_content:
        with pytest.raises(InputError, match="another run is writing"), location.lock():
            pass
        assert server.objects == {LOCK_KEY: new_content}
    else:
        assert_lock_cycle_succeeds(server, location)


def test_write_is_retried_after_truncated_response(server, location):
    server.faults["truncated_body"] = 1
    assert_lock_cycle_succeeds(server, location)
    assert not server.faults["truncated_body"]


def test_persistently_truncated_response_raises_os_error(server, location):
    with location.lock() as store:
        write_keys(store, {"key": b"content"})
        server.faults["truncated_body"] = 100
        with pytest.raises(OSError, match="payload"):
            write_keys(store, {"key": b"new content"})
        with pytest.raises(OSError, match="payload"):
            read_bytes(store, "key")
        server.faults.clear()


def test_lease_renewal_continues_after_truncated_responses(server, location, monkeypatch):
    monkeypatch.setattr(s3_lease, "RENEWAL_SECONDS", 0.05)
    monkeypatch.setattr("tests.engine.clusters.hosts.TIMEOUT_SECONDS", 20)
    with location.lock():
        server.faults["truncated_body"] = 5
        wait_until(lambda: not server.faults["truncated_body"], "the truncated responses")
        token = server.objects[LOCK_KEY]
        wait_until(lambda: server.objects[LOCK_KEY] != token, "a renewal")


def test_listing_follows_continuation_token(server, location):
    server.has_empty_first_page = True
    server.objects = {"cube/": b""}  # a console's directory marker
    assert location.is_empty()
    server.objects["cube/zarr.json"] = b"{}"
    assert not location.is_empty()
    server.objects["cube/log/note"] = b"{}"
    assert list_keys(location.open_store(), "log") == ["log/note"]
