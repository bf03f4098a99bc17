"""The provenance record that a store keeps for each run or merge."""

import hashlib
import platform
from datetime import UTC, datetime
from importlib import metadata
from typing import Any

import numpy as np

from sbou_dist.version import __version__

_LIBRARIES = ("numpy", "scipy", "numba", "dask", "distributed", "zarr", "xarray")


def get_processor_id() -> str:
    """Return a digest of the SIMD extensions, which select the kernels and so the rounding."""
    extensions = np.show_config("dicts").get("SIMD Extensions", {})
    features = [platform.machine(), *extensions.get("baseline", ()), *extensions.get("found", ())]
    return hashlib.sha256(" ".join(features).encode()).hexdigest()[:8]


def create_run_record(**fields: Any) -> dict[str, Any]:
    """Return the record. It holds no host name, address or path, because cubes are published."""
    return {
        "started": datetime.now(UTC).isoformat(timespec="milliseconds"),
        "versions": {
            "sbou_dist": __version__,
            "python": platform.python_version(),
            **{library: metadata.version(library) for library in _LIBRARIES},
        },
        "platform": f"{platform.system()} {platform.machine()}",
        **fields,
    }
