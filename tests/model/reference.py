"""Reference implementation of the path recursion, and capture of the noise that drives it."""

import numpy as np

from sbou_dist.kernels.memory_layout import map_columns_to_steps
from sbou_dist.model.noise import NoiseGenerator


def record_noise(monkeypatch):
    """Return a list that receives each block's noise and jumps, as rows in time order."""
    blocks, fill_block = [], NoiseGenerator.fill_block

    def fill_and_record(self, noise, jumps):
        fill_block(self, noise, jumps)
        order = np.argsort(map_columns_to_steps(self._length))
        arrays = [noise] if jumps is None else [noise, jumps]
        blocks.append([array[: self._d, order].T.astype(float) for array in arrays])

    monkeypatch.setattr(NoiseGenerator, "fill_block", fill_and_record)
    return blocks


def simulate_reference_path(drift, step, start, noise):
    path = [start]
    for increment in noise:
        path.append(path[-1] - step * drift @ path[-1] + increment)
    return np.array(path)
