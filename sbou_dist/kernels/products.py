"""Dot products of long float32 rows, accumulated into float64.

BLAS spends a third of its time repacking matrices of this shape. Here the twelve accumulators of a
3 × 4 tile stay in registers and the rows are read in place.
"""

from sbou_dist.kernels.jit import Array, compile_kernel
from sbou_dist.kernels.simd import WIDTH, add_totals, broadcast_scalar, load_vector, multiply_add

_ROWS_IN_CACHE = 48


@compile_kernel
def _add_tile(
    left: Array, right: Array, i: int, j: int, length: int, weight: float, total: Array
) -> None:
    stride, zero = left.shape[1], broadcast_scalar(0.0, WIDTH)
    s00 = s01 = s02 = s03 = s10 = s11 = s12 = s13 = s20 = s21 = s22 = s23 = zero
    for n in range(length // WIDTH):
        a, b = i * stride + n * WIDTH, j * stride + n * WIDTH
        a0, a1 = load_vector(left, a, WIDTH), load_vector(left, a + stride, WIDTH)
        a2 = load_vector(left, a + 2 * stride, WIDTH)
        x = load_vector(right, b, WIDTH)
        s00, s10, s20 = multiply_add(a0, x, s00), multiply_add(a1, x, s10), multiply_add(a2, x, s20)
        x = load_vector(right, b + stride, WIDTH)
        s01, s11, s21 = multiply_add(a0, x, s01), multiply_add(a1, x, s11), multiply_add(a2, x, s21)
        x = load_vector(right, b + 2 * stride, WIDTH)
        s02, s12, s22 = multiply_add(a0, x, s02), multiply_add(a1, x, s12), multiply_add(a2, x, s22)
        x = load_vector(right, b + 3 * stride, WIDTH)
        s03, s13, s23 = multiply_add(a0, x, s03), multiply_add(a1, x, s13), multiply_add(a2, x, s23)
    columns = total.shape[1]
    add_totals(total, i * columns + j, weight, s00, s01, s02, s03)
    add_totals(total, (i + 1) * columns + j, weight, s10, s11, s12, s13)
    add_totals(total, (i + 2) * columns + j, weight, s20, s21, s22, s23)


@compile_kernel
def add_products(
    left: Array, right: Array, rows: int, length: int, weight: float, lower: bool, total: Array
) -> None:
    """Add weight × left[i, :length] · right[j, :length] to total[i, j], for i, j < `rows`.

    If `lower`, only j ≤ i is computed. Other entries of the same tiles change too, so `left` and
    `right` must come from `allocate_padded_block`, and `total` must be square with as many rows.
    """
    for panel_start in range(0, rows, _ROWS_IN_CACHE):
        for j in range(0, rows, 4):
            first_row = max(panel_start, j - j % 3) if lower else panel_start
            for i in range(first_row, min(rows, panel_start + _ROWS_IN_CACHE), 3):
                _add_tile(left, right, i, j, length, weight, total)
