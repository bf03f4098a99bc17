"""Small studies and helpers for the engine's tests."""

import numpy as np
import xarray as xr

from sbou_dist import Experiment, open_cube
from sbou_dist.api.experiments import run_experiment
from sbou_dist.engine.scheduling.options import RunOptions


def draw_sample_statistics(rng, n=5, mu=0.0, sigma=1.0):
    sample = rng.normal(mu, sigma, int(n))
    return {"average": sample.mean(), "std": sample.std(), "zero": 0.0}


def make_experiment(study=draw_sample_statistics, **fields):
    return Experiment(study, **{"seed": 7, "replications": 12, "grid": {"n": [3, 8]}, **fields})


def run_quietly(experiment, store, **options):
    """Run without progress and return the report. Serial unless `workers` or `client` is passed."""
    serial = not {"workers", "client"} & options.keys()
    run_options = RunOptions(store=store, serial=serial, progress=False, **options)
    return run_experiment(experiment, run_options)


def compute_cube(experiment, store, **options):
    run_quietly(experiment, store, **options)
    return open_cube(store).load()


def assert_cubes_equal(first, second):
    """Assert exact equality, ignoring the order of dimensions and labels."""
    first, second = (c if isinstance(c, xr.Dataset) else open_cube(c) for c in (first, second))
    assert dict(first.sizes) == dict(second.sizes)
    xr.testing.assert_equal(first, second.transpose(*first["status"].dims, ...).reindex_like(first))


def assert_partial_cube_matches(store, expected):
    """Assert that done results equal `expected` and the others are NaN. Return the done count."""
    cube = open_cube(store).load()
    expected = expected.reindex_like(cube)
    done = cube["status"] == 1
    for name in expected.attrs["metrics"] if done.any() else ():
        np.testing.assert_array_equal(cube[name], expected[name].where(done))
    return int(done.sum())


def snapshot_directory(directory):
    files = (path for path in directory.rglob("*") if path.is_file())
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in files}
