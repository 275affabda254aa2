"""Minimum-norm least squares for small systems of any rank, by modified Gram-Schmidt.

With column pivoting, A = QR, where R has one row per unit of rank. Once the rows of R x = QᵀB
are orthogonalized, the solution of minimum norm is a sum of one multiple of each row.
"""

import numpy as np

from libc.math cimport INFINITY, fabs

from robustfast._kernels.core cimport Arena
from robustfast._kernels.core.simd cimport (
    LANES, broadcast, copy, dot, fill, load_double, round_up, store, store_reduced_sums, vec,
)

cdef struct SmallSystem:
    Py_ssize_t row_count, column_count, target_count
    # These are multiples of LANES. The padding is 0, and includes 3 more columns and rows.
    Py_ssize_t column_stride, row_stride, target_offset
    double* columns    # [A B], column-major.
    double* rows       # [R QᵀB], row-major, with QᵀB from `target_offset` on.
    double* direction  # Scratch for one column.
    double* products   # Scratch for one number per column.


def solve_minimum_norm(A, B, double min_pivot_ratio):
    """Return the least-squares X of minimum norm for each system A X = B of a C-contiguous stack.

    Pivots below `min_pivot_ratio` times the first count as 0. X is 0 if A is not finite.
    """
    cdef Py_ssize_t count = A.shape[0], m = A.shape[1], p = A.shape[2], q = B.shape[2], k
    solutions = np.zeros((count, p, q))
    cdef Arena arena = Arena()
    cdef const double* a = arena.borrow_doubles(A, count * m * p)
    cdef const double* b = arena.borrow_doubles(B, count * m * q)
    cdef double* out = arena.borrow_doubles(solutions, count * p * q)
    cdef Py_ssize_t column_stride = round_up(m, LANES), target_offset = round_up(p, LANES)
    cdef Py_ssize_t row_stride = target_offset + round_up(q, LANES)
    cdef SmallSystem system = SmallSystem(
        m, p, q, column_stride, row_stride, target_offset,
        columns=arena.allocate_doubles(column_stride * (p + q + 3)),
        rows=arena.allocate_doubles(row_stride * (min(m, p) + 3)),
        direction=arena.allocate_doubles(column_stride), products=arena.allocate_doubles(p + q + 3),
    )
    with nogil:
        for k in range(count):
            if _load_system(system, a + k * m * p, b + k * m * q):
                _solve_rows(system, _factor_columns(system, min_pivot_ratio), out + k * p * q)
    return solutions


cdef bint _load_system(SmallSystem system, const double* a, const double* b) noexcept nogil:
    """Copy [A B] over the largest magnitude in A, and return whether that is finite and nonzero."""
    cdef Py_ssize_t p = system.column_count, q = system.target_count, i, j
    cdef double maximum = 0
    for i in range(system.row_count * p):
        maximum = max(maximum, fabs(a[i]))
    if maximum == 0 or not 0 < 1 / maximum < INFINITY:
        return False
    cdef double factor = 1 / maximum
    fill(system.columns, 0, system.column_stride * (p + q + 3))
    fill(system.rows, 0, system.row_stride * (min(system.row_count, p) + 3))
    for i in range(system.row_count):
        for j in range(p):
            system.columns[j * system.column_stride + i] = a[i * p + j] * factor
        for j in range(q):
            system.columns[(p + j) * system.column_stride + i] = b[i * q + j] * factor
    return True


cdef Py_ssize_t _factor_columns(SmallSystem system, double min_pivot_ratio) noexcept nogil:
    """Write [R QᵀB] to `rows`, and return the rank."""
    cdef Py_ssize_t p = system.column_count, stride = system.column_stride, rank, pivot, j
    cdef double min_squared_norm = 0, max_squared_norm
    cdef double* row
    for rank in range(min(p, system.row_count)):
        for j from 0 <= j < p by 4:
            _compute_four_products(
                system.columns + j * stride, stride, system.columns + j * stride, stride, stride,
                system.products + j,
            )
        pivot, max_squared_norm = -1, min_squared_norm
        for j in range(p):
            if system.products[j] > max_squared_norm:
                pivot, max_squared_norm = j, system.products[j]
        if pivot < 0:
            return rank
        if rank == 0:
            min_squared_norm = min_pivot_ratio * min_pivot_ratio * max_squared_norm
        copy(system.direction, system.columns + pivot * stride, stride)
        _orthogonalize_vectors(
            system.columns, p + system.target_count, stride, stride, system.direction,
            1 / max_squared_norm, system.products,
        )
        fill(system.columns + pivot * stride, 0, stride)
        # Each equation is scaled by the norm of its direction, which does not change the solution.
        row = system.rows + rank * system.row_stride
        copy(row, system.products, p)
        copy(row + system.target_offset, system.products + p, system.target_count)
    return min(p, system.row_count)


cdef void _solve_rows(SmallSystem system, Py_ssize_t rank, double* out) noexcept nogil:
    """Add the minimum-norm solution of the first `rank` equations in `rows` to `out`."""
    cdef Py_ssize_t p = system.column_count, q = system.target_count, i, j, k
    cdef double* row
    cdef double factor, multiple
    for i in range(rank):
        row = system.rows + i * system.row_stride
        factor = 1 / dot(row, row, system.target_offset)
        _orthogonalize_vectors(
            row + system.row_stride, rank - i - 1, system.row_stride, system.target_offset, row,
            factor, system.products,
        )
        for k in range(q):
            multiple = factor * row[system.target_offset + k]
            for j in range(p):
                out[j * q + k] += multiple * row[j]


cdef inline void _compute_four_products(
    const double* left, Py_ssize_t left_stride, const double* right, Py_ssize_t right_stride,
    Py_ssize_t length, double* out,
) noexcept nogil:
    cdef vec[4] sums
    cdef Py_ssize_t i, k
    for i in range(4):
        sums[i] = broadcast(0)
    for k from 0 <= k < length by LANES:
        for i in range(4):
            sums[i] += (
                load_double(left + i * left_stride + k) * load_double(right + i * right_stride + k)
            )
    store_reduced_sums(out, 0, sums[0], sums[1], sums[2], sums[3])


cdef inline void _orthogonalize_vectors(
    double* vectors, Py_ssize_t count, Py_ssize_t stride, Py_ssize_t product_length,
    const double* direction, double inverse_squared_norm, double* products,
) noexcept nogil:
    """Subtract from each vector the multiple of `direction` that leaves it orthogonal to that.

    Only the first `product_length` entries count in `products`, which are those before the update.
    """
    cdef Py_ssize_t i, j, k
    cdef vec[4] multiples
    cdef vec entries
    cdef double* group
    for j from 0 <= j < count by 4:
        _compute_four_products(
            vectors + j * stride, stride, direction, 0, product_length, products + j
        )
    for j from 0 <= j < count by 4:
        group = vectors + j * stride
        for i in range(4):
            multiples[i] = broadcast(products[j + i] * inverse_squared_norm)
        for k from 0 <= k < stride by LANES:
            entries = load_double(direction + k)
            for i in range(4):
                store(
                    group + i * stride + k,
                    load_double(group + i * stride + k) - entries * multiples[i],
                )
