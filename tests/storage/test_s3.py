"""Stores on SeaweedFS, a real S3 server, in a network namespace that has only loopback."""

import signal
import sys
from pathlib import Path

import pytest

from sbou_dist import InputError, open_cube
from tests.engine.clusters.hosts import SBOU_COMMAND, Host
from tests.storage.seaweedfs import start_seaweedfs

S3FS_PREAMBLE = "import s3fs; file_system = s3fs.S3FileSystem(); "
# The `sbou` command with a shorter lease.
SHORT_LEASE_SBOU = (
    "from sbou_dist.storage import s3_lease as lease; lease.LEASE_SECONDS = 3; "
    "from sbou_dist.cli.main import main; main()"
)


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    with Host(tmp_path_factory.mktemp("s3")) as host:
        start_seaweedfs(host)
        yield host


def run_python(host, code):
    return host.run(sys.executable, "-c", code).stdout.strip()


def download_store(host, url, directory):
    target = directory / "copy.zarr"
    run_python(host, S3FS_PREAMBLE + f"file_system.get({url!r}, {str(target)!r}, recursive=True)")
    return target


@pytest.mark.infrastructure
def test_extended_s3_run_matches_local_cube(host, reference_run, tmp_path):
    url = "s3://studies/first/cube.zarr"
    runs = [
        host.run(*reference_run.command, "--workers", 1, "--store", url, *flags)
        for flags in (("--replications", 5), ())
    ]
    local_copy = download_store(host, url, tmp_path)
    reference_run.assert_same_cube(local_copy)
    tables = [
        host.run(*SBOU_COMMAND, "table", store, "--format", "csv").stdout
        for store in (url, local_copy)
    ]
    assert tables[0] == tables[1]
    script = f"import xarray; print(int((xarray.open_zarr({url!r})['status'] == 1).sum()))"
    assert run_python(host, script) == str(2 * 2 * 12)

    secret = host.environment["AWS_SECRET_ACCESS_KEY"]
    assert not any(secret in run.stdout + run.stderr for run in runs)
    assert not any(secret.encode() in f.read_bytes() for f in local_copy.rglob("*") if f.is_file())


@pytest.mark.infrastructure
def test_second_writer_is_rejected_until_lease_expires(host, blocking_run, tmp_path):
    url = "s3://studies/contested.zarr"
    arguments = ("run", blocking_run.file, "--workers", 1, "--store", url)
    first_writer = host.start(*SBOU_COMMAND, *arguments)
    blocking_run.wait_until_blocked(1, first_writer)
    assert "another run is writing" in host.start(*SBOU_COMMAND, *arguments).expect_exit(2)

    first_writer.send_signal(signal.SIGSTOP)
    blocking_run.unblock_workers()
    host.run(sys.executable, "-c", SHORT_LEASE_SBOU, *arguments)
    first_writer.send_signal(signal.SIGCONT)
    assert "has taken over" in first_writer.expect_exit(2)
    blocking_run.assert_same_cube(download_store(host, url, tmp_path))


@pytest.mark.infrastructure
def test_suspended_writer_is_fenced_after_takeover(host):
    root = Path(__file__).parents[2]
    process = host.run(sys.executable, "-m", "tests.storage.s3_takeover", cwd=root)
    assert int(process.stdout) > 10


@pytest.mark.infrastructure
def test_lease_holder_retries_after_delayed_write(host):
    code = """
from sbou_dist.cube.store import write_json
from sbou_dist.storage.factory import resolve_location
with resolve_location('s3://studies/late').lock() as store:
    write_json(store, 'count', 1)
    file_system.pipe('studies/late/count', b'2')
    write_json(store, 'count', 3)
print(file_system.cat('studies/late/count').decode())
"""
    assert run_python(host, S3FS_PREAMBLE + code) == "3"


@pytest.mark.infrastructure
def test_prefix_with_unrelated_objects_is_rejected_and_unchanged(host, reference_run):
    run_python(host, S3FS_PREAMBLE + "file_system.pipe('studies/thesis/draft.tex', b'text')")
    driver = host.start(*reference_run.command, "--store", "s3://studies/thesis")
    assert "not a store" in driver.expect_exit(2)
    keys = run_python(host, S3FS_PREAMBLE + "print(*file_system.find('studies/thesis'))")
    assert keys == "studies/thesis/draft.tex"


@pytest.mark.infrastructure
def test_interrupted_creation_is_repeated(host, reference_run, tmp_path):
    url = "s3://studies/interrupted.zarr"
    code = f"""
from sbou_dist.cube.store import write_json
from sbou_dist.storage.factory import resolve_location
resolve_location({url!r}).create(lambda store: write_json(store, 'd/zarr.json', 0))
"""
    run_python(host, code)
    host.run(*reference_run.command, "--workers", 1, "--store", url)
    reference_run.assert_same_cube(download_store(host, url, tmp_path))


@pytest.mark.infrastructure
@pytest.mark.parametrize(
    ("url", "variables", "cause"),
    [
        ("s3://absent/cube.zarr", {}, "bucket does not exist"),
        ("s3://studies/a", {"AWS_ACCESS_KEY_ID": "", "AWS_SECRET_ACCESS_KEY": ""}, "credentials"),
        ("s3://studies/a", {"AWS_SECRET_ACCESS_KEY": "wrong"}, "signature"),
    ],
)
def test_unreachable_bucket_error_names_url_and_cause(host, reference_run, url, variables, cause):
    output = host.start(*reference_run.command, "--store", url, **variables).expect_exit(2)
    assert f"cannot reach {url}" in output
    assert cause in output


@pytest.mark.parametrize(
    "url", ["s3://key:hunter2@bucket/a", "s3://bucket/a?token=hunter2", "s3://bucket", "gs://a/b"]
)
def test_malformed_url_is_rejected_and_omitted_from_error(url):
    with pytest.raises(InputError, match="s3://BUCKET/PATH") as error_info:
        open_cube(url)
    assert "hunter2" not in str(error_info.value)
