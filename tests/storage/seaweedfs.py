"""Starts SeaweedFS with its S3 gateway on a test host."""

import shutil
import sys
from pathlib import Path

from tests.engine.clusters.hosts import PATH, require_programs, wait_until
from tests.storage.fake_s3 import make_aws_environment

PORT = 8333
# The server binds Unix sockets with fixed names in /tmp, so it gets a private one.
WITH_PRIVATE_TMP = (
    "unshare",
    "--mount",
    "sh",
    "-c",
    'mount -t tmpfs tmpfs /tmp && exec "$@"',
    "sh",
)
# The ports open before a volume can be assigned, so readiness is a successful write.
CREATE_BUCKET = (
    "import s3fs; file_system = s3fs.S3FileSystem(); "
    "file_system.makedirs('studies', exist_ok=True); file_system.pipe('studies/ready', b'1')"
)


def start_seaweedfs(host):
    """Start the server with the bucket "studies", and point the host's environment to it."""
    require_programs("weed", modules=["s3fs"])
    host.environment |= make_aws_environment(PORT)  # the server accepts these credentials only
    options = {
        "dir": "/tmp",
        "ip": "127.0.0.1",
        "ip.bind": "127.0.0.1",
        "master.telemetry": "false",
        "master.peers": "none",
        "master.volumeSizeLimitMB": 64,
        "volume.max": 32,
        "volume.minFreeSpace": 0,
        "s3": "true",
        "s3.port": PORT,
        "s3.port.iceberg": 0,
    }
    flags = [f"-{name}={value}" for name, value in options.items()]
    program_directory = Path(shutil.which("weed", path=PATH)).parent  # which may be under /tmp
    server = host.start(*WITH_PRIVATE_TMP, "./weed", "server", *flags, cwd=program_directory)
    host.wait_for_port(PORT, server)
    assert {address for address, _ in host.list_listeners()} == {"127.0.0.1"}
    wait_until(
        lambda: host.run(sys.executable, "-c", CREATE_BUCKET, check=False).returncode == 0,
        "the bucket",
        server,
    )
