import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import sbou_dist
from benchmarks.synthetic_store import PAPER_GRID, write_store
from sbou_dist.cube.log import LogRecord
from sbou_dist.cube.schema import Status
from tests.infrastructure import skip_missing_dependency

MARKUP_NAMES = [
    "<img src=x onerror=alert(1)></script>",
    r"$\frac{a_b}$ & 50% #1 ~^",
    "=1+1",
    "_hidden|*x*",
    '[θ]--"q"`',
]
TRACEBACK = """Traceback (most recent call last):
  File "study.py", line 2, in replicate
    raise ValueError(message)
ValueError: <b>boom</b>
on two lines"""


@pytest.fixture(scope="session")
def make_dataset():
    """Return a factory of in-memory cubes from arrays whose last axis is the replication."""

    def build_dataset(axes, status=Status.DONE, **metrics):
        dimensions = [*axes, "replication"]
        variables = {name: (dimensions, np.asarray(v, float)) for name, v in metrics.items()}
        shape = np.shape(next(iter(metrics.values())))
        variables["status"] = (dimensions, np.broadcast_to(status, shape).astype(np.uint8))
        return xr.Dataset(variables, coords=axes)

    return build_dataset


@pytest.fixture(scope="session")
def paper_store(tmp_path_factory):
    """The paper's grid. Each cell's mean is 0.01 below Table 2 (spectral) or 4 (correlation)."""
    directory = Path(sbou_dist.__file__).parent / "query" / "reference"
    tables = [pd.read_csv(directory / f"table{number}.csv") for number in (2, 4)]
    means = np.stack([table["accuracy"].to_numpy().reshape(3, 3, 3, 4, 3) for table in tables], -1)
    accuracy = means[..., None] - 0.01 + np.array([-0.006, -0.002, 0.002, 0.006])
    error = np.where([[True], [False]], 1 - accuracy, np.nan)
    return write_store(
        tmp_path_factory.mktemp("stores") / "paper.zarr",
        PAPER_GRID | {"estimator": ["spectral", "correlation"]},
        {"accuracy": accuracy, "drift_error": error},
        metric_attributes={"accuracy": {"share": 1, "best": "max"}},
        fixed={"threshold": "power", "noise_correlation": 0.0},
    )


@pytest.fixture(scope="session")
def markup_names():
    return MARKUP_NAMES


@pytest.fixture(scope="session")
def markup_store(tmp_path_factory):
    """A store with markup in its names, an unsorted axis called n, and failed and pending work."""
    se = np.ones((3, len(MARKUP_NAMES), 30)) / np.sqrt([50, 20, 200])[:, None, None]
    estimate = 2 + se * np.random.default_rng(1).normal(size=se.shape)
    status = np.full(se.shape, Status.DONE)
    status[1, 0, :3] = Status.FAILED
    status[2, :, 20:] = Status.PENDING
    return write_store(
        tmp_path_factory.mktemp("stores") / "markup.zarr",
        {"n": [50, 20, 200], "estimator": MARKUP_NAMES},
        {"a_b %": estimate, "se": se},
        status,
        records=[LogRecord("failure", TRACEBACK, [5], [0, 1, 2])],
        fixed={"mu": 2},
    )


@pytest.fixture(scope="session")
def find_program():
    return lambda name: shutil.which(name) or skip_missing_dependency(name)
