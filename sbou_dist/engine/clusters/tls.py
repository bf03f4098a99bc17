"""Access control of the clusters that this package starts: mutual TLS, HTTP on loopback only."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path

lazy from cryptography import x509
lazy from cryptography.hazmat.primitives import hashes, serialization
lazy from cryptography.hazmat.primitives.asymmetric import ec
lazy from distributed import Security

# Dask's HTTP port cannot be disabled, and has neither TLS nor authentication.
LOOPBACK_HTTP_ADDRESS = "127.0.0.1:0"
DASK_MODULE = f"{__package__}.dask_main"
_VALIDITY = timedelta(days=365)


def create_security() -> Security:
    """Generate a key. Unlike `Security.temporary`'s, it is valid on a node whose clock is slow."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name.from_rfc4514_string("CN=sbou")
    builder = x509.CertificateBuilder(
        issuer_name=name,
        subject_name=name,
        public_key=key.public_key(),
        serial_number=x509.random_serial_number(),
        not_valid_before=now - _VALIDITY,
        not_valid_after=now + _VALIDITY,
    )
    encoding = serialization.Encoding.PEM
    certificate = builder.sign(key, hashes.SHA256()).public_bytes(encoding).decode()
    key_format = serialization.PrivateFormat.PKCS8
    key_text = key.private_bytes(encoding, key_format, serialization.NoEncryption()).decode()
    options = {"tls_ca_file": certificate}
    for role in ("client", "scheduler", "worker"):
        options |= {f"tls_{role}_cert": certificate, f"tls_{role}_key": key_text}
    return Security(require_encryption=True, **options)


def export_pem(security: Security) -> str:
    """Return the temporary key and its self-signed certificate, which is also the CA."""
    config = security.get_tls_config_for_role("worker")
    return config["key"] + config["cert"]


@contextmanager
def open_private_file(pem: str, directory: Path | None = None) -> Iterator[str]:
    """Write `pem` to a temporary file that only its owner can read, and yield its path."""
    with tempfile.NamedTemporaryFile("w", prefix=".sbou-", suffix=".pem", dir=directory) as file:
        file.write(pem)
        file.flush()
        yield file.name


def build_tls_arguments(pem_file: str) -> list[str]:
    """Return the security arguments of both `dask scheduler` and `dask worker`."""
    return [
        *("--protocol", "tls"),
        *("--tls-ca-file", pem_file, "--tls-cert", pem_file, "--tls-key", pem_file),
        *("--no-dashboard", "--dashboard-address", LOOPBACK_HTTP_ADDRESS),
    ]


def build_worker_arguments(address: str, pem_file: str, worker_count: int) -> list[str]:
    """Return arguments of `python` for single-threaded workers that exit without a scheduler."""
    return [
        *("-m", DASK_MODULE, "worker", address),
        *("--nworkers", str(worker_count), "--nthreads", "1", "--death-timeout", "60"),
        *build_tls_arguments(pem_file),
    ]
