"""The recursion y ← y + My + ε for a sparse M, on `LANES` state vectors in parallel."""

from typing import Any

import numpy as np

from sbou_dist.kernels.jit import Array, compile_kernel
from sbou_dist.kernels.memory_layout import LANES
from sbou_dist.kernels.simd import (
    WIDTH,
    add_totals,
    add_vectors,
    broadcast_scalar,
    load_vector,
    multiply_add,
    store_vector,
)

type SparseRows = tuple[Array, Array, Array]


@compile_kernel
def compress_rows(matrix: Array) -> SparseRows:
    """Return CSR row bounds, columns × `LANES` and values, with rows padded to even length."""
    d = len(matrix)
    bounds = np.zeros(d + 1, np.uint32)
    offsets, values = np.zeros(d * (d + 1), np.uint32), np.zeros(d * (d + 1), np.float32)
    count = 0
    for i in range(d):
        for j in range(d):
            offsets[count], values[count] = j * LANES, matrix[i, j]
            count += matrix[i, j] != 0
        count += count % 2
        bounds[i + 1] = count
    return bounds, offsets, values


@compile_kernel
def _multiply_row(matrix: SparseRows, i: int, lanes: Array) -> Any:
    bounds, offsets, values = matrix
    # Two accumulators make consecutive multiply-adds independent.
    even_sum = odd_sum = broadcast_scalar(0.0, LANES)
    entry, stop = np.uint64(bounds[i]), np.uint64(bounds[i + 1])
    while entry < stop:
        source = load_vector(lanes, offsets[entry], LANES)
        even_sum = multiply_add(broadcast_scalar(values[entry], LANES), source, even_sum)
        entry += np.uint64(1)
        source = load_vector(lanes, offsets[entry], LANES)
        odd_sum = multiply_add(broadcast_scalar(values[entry], LANES), source, odd_sum)
        entry += np.uint64(1)
    return add_vectors(even_sum, odd_sum)


@compile_kernel
def advance_lanes(
    matrix: SparseRows,
    lanes: Array,
    scratch: Array,
    steps: int,
    noise: Array,
    states: Array,
    record: bool,
) -> None:
    """Advance `lanes` (d, LANES) by an even number of `steps`. `scratch` has the same shape.

    If `record`, overwrite `noise` with the increments and `states` with the state before each.
    """
    stride = noise.shape[1]
    for t in range(steps):
        for i in range(len(lanes)):
            offset = i * stride + t * LANES
            state = load_vector(lanes, i * LANES, LANES)
            # The noise is added last, so that the product does not wait for its cache miss.
            change = add_vectors(_multiply_row(matrix, i, lanes), load_vector(noise, offset, LANES))
            store_vector(scratch, i * LANES, add_vectors(state, change))
            if record:
                store_vector(states, offset, state)
                store_vector(noise, offset, change)
        lanes, scratch = scratch, lanes


@compile_kernel
def _add_dense_product(matrix: Array, vector: Array, total: Array) -> None:
    """Add `matrix` × `vector` to `total`. At these sizes, BLAS takes up to twice as long."""
    stride = matrix.shape[1]
    for i in range(0, len(matrix), 4):
        s0 = s1 = s2 = s3 = broadcast_scalar(0.0, WIDTH)
        for n in range(stride // WIDTH):
            x, offset = load_vector(vector, n * WIDTH, WIDTH), i * stride + n * WIDTH
            s0 = multiply_add(load_vector(matrix, offset, WIDTH), x, s0)
            s1 = multiply_add(load_vector(matrix, offset + stride, WIDTH), x, s1)
            s2 = multiply_add(load_vector(matrix, offset + 2 * stride, WIDTH), x, s2)
            s3 = multiply_add(load_vector(matrix, offset + 3 * stride, WIDTH), x, s3)
        add_totals(total, i, 1.0, s0, s1, s2, s3)


@compile_kernel
def chain_segments(segment_change: Array, state: Array, lanes: Array) -> None:
    """Replace each lane's zero-state response by its initial state. Lane 0 starts at `state`.

    `segment_change` is (I + M)^segment_length − I, padded by `pad_matrix`.
    """
    start, end = np.zeros(segment_change.shape[1], np.float32), np.zeros(len(segment_change))
    end[: len(state)] = state
    for lane in range(LANES):
        for i in range(len(state)):
            start[i] = end[i]
            end[i] += lanes[i, lane]
            lanes[i, lane] = start[i]
        _add_dense_product(segment_change, start, end)


@compile_kernel
def accumulate_autoregression(block: Array, order: Array, persistence: float, state: Array) -> None:
    """Replace each row's shocks, with columns in `order`, by the AR(1) path from its `state`."""
    for column in order:
        for i in range(len(state)):
            state[i] = persistence * state[i] + block[i, column]
            block[i, column] = state[i]
