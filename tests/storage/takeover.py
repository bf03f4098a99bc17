"""Lock takeover scenario: suspend a run before each write in turn, while a second run completes."""

import itertools
import threading
from concurrent.futures import ThreadPoolExecutor

import xarray as xr

from sbou_dist import InputError, open_cube
from sbou_dist.cube.store import write_json
from sbou_dist.storage.factory import resolve_location
from tests.engine.toy_study import assert_cubes_equal, compute_cube, make_experiment, run_quietly

TIMEOUT_SECONDS = 240  # reached only by a failing test


def draw_uniform(rng, n):
    return {"u": rng.random()}


class WriteBreakpoint:
    """Blocks one write. Call `intercept_write` immediately before each change to the store."""

    def __init__(self):
        self.remaining_writes = -1
        self.blocked_or_done, self.resumed = threading.Event(), threading.Event()

    def intercept_write(self):
        self.remaining_writes -= 1
        if self.remaining_writes == -1:
            self.blocked_or_done.set()
            assert self.resumed.wait(TIMEOUT_SECONDS)

    def start_run(self, executor, experiment, store, write_count):
        """Return the future of a run suspended after `write_count` writes, or None if it ends."""
        self.remaining_writes = write_count
        self.blocked_or_done.clear()
        self.resumed.clear()
        future = executor.submit(run_quietly, experiment, store)
        future.add_done_callback(lambda _: self.blocked_or_done.set())
        assert self.blocked_or_done.wait(TIMEOUT_SECONDS)
        if not future.done():
            return future
        self.remaining_writes = -1
        future.result()
        return None


def check_takeover_at_each_write(directory, write_breakpoint, break_lock):
    """Assert that the second run loses no result. Return the number of suspension points."""
    first_experiment = make_experiment(draw_uniform, replications=6)
    second_experiment = make_experiment(draw_uniform, grid={"n": [3, 8, 1]}, replications=9)
    expected = compute_cube(second_experiment, f"{directory}/expected")
    for write_count in itertools.count():
        store = f"{directory}/{write_count}"
        run_quietly(make_experiment(draw_uniform, replications=3), store)
        with resolve_location(store).lock() as locked_store:
            write_json(locked_store, "u/c.0.0", "corrupt, so that the next run deletes chunks")
        with ThreadPoolExecutor(1) as executor:
            first_run = write_breakpoint.start_run(executor, first_experiment, store, write_count)
            if first_run is None:
                break
            try:
                break_lock(store)
                run_quietly(second_experiment, store)
            finally:
                write_breakpoint.resumed.set()
            error = first_run.exception()
        assert isinstance(error, InputError), repr(error)
        assert "has taken over" in str(error)
        assert_cubes_equal(expected, open_cube(store).load())
        zarr_store = resolve_location(store).open_store()
        assert_cubes_equal(expected, xr.open_zarr(zarr_store, chunks=None).load())
    return write_count
