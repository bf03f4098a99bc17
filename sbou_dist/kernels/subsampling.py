"""Reduction of a block of fine-grid steps to the steps between observation times."""

import numpy as np

from sbou_dist.kernels.jit import Array, compile_kernel

_TILE_ROWS = 16  # a transposition reads this many rows at a time, which stay in cache


@compile_kernel
def sum_intervals(block: Array, order: Array, ends: Array, carry: Array, out: Array) -> None:
    """Sum each row, with columns in `order`, over the consecutive intervals that stop at `ends`.

    `carry` holds each row's sum after the last end, which belongs to the next block's first step.
    """
    cumulative = np.empty(len(order) + 1)
    for i in range(len(carry)):
        row, total, previous = block[i], carry[i], 0.0
        for n in range(len(order)):
            total += row[np.uint64(order[n])]
            cumulative[n + 1] = total
        for step in range(len(ends)):
            current = cumulative[np.uint64(ends[step])]
            out[i, step], previous = current - previous, current
        carry[i] = total - previous


@compile_kernel
def take_columns(block: Array, d: int, columns: Array, out: Array, offset: int) -> None:
    """Copy `block[:d, columns]` to `out`, starting at column `offset`."""
    for i in range(d):
        row, target = block[i], out[i, offset:]
        for n in range(len(columns)):
            target[n] = row[np.uint64(columns[n])]


@compile_kernel
def write_step_ends(states: Array, increments: Array, order: Array, out: Array) -> None:
    """Set `out[n]` to the state after the step in column `order[n]`."""
    d = out.shape[1]
    for start in range(0, d, _TILE_ROWS):
        for n in range(len(order)):
            column, target = np.uint64(order[n]), out[n]
            for i in range(np.uint64(start), np.uint64(min(start + _TILE_ROWS, d))):
                target[i] = states[i, column] + increments[i, column]
