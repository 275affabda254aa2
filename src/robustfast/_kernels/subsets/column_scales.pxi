"""Robust standardization of columns, by which central or distant rows are selected."""

import numpy as np

from libc.float cimport DBL_MAX
from libc.math cimport fabs

from robustfast._kernels.core cimport Arena, Chunk, create_vector, parallel_reduce
from robustfast._kernels.core.simd cimport clip
from robustfast._kernels.selection cimport SELECTION_PADDING, select_median, select_ranks

cdef double MAX_ABS_VALUE = 1e6  # In spreads. A fill value stays extreme, and its square finite.
cdef double MIN_LOCAL_TIE_FRACTION = 0.4, MIN_TAIL_SPREAD = 1e-100

cdef struct ColumnArgs:
    double* columns
    Py_ssize_t column_count, n
    bint is_centered
    double* statistics


def standardize_columns(columns, bint is_centered, int thread_count):
    """Standardize each row of `columns` in place, and return centers, spreads and tie counts.

    The center is the median, or 0. The spread is the median nonzero deviation from it, or 0 if
    there is none. A tie is a value at the center. NaN counts as the largest double.
    """
    cdef Py_ssize_t column_count = columns.shape[0], n = columns.shape[1]
    cdef Arena arena = Arena(thread_count)
    statistics = np.empty((3, column_count))
    cdef ColumnArgs args = ColumnArgs(
        arena.borrow_doubles(columns, column_count * n), column_count, n, is_centered,
        arena.borrow_doubles(statistics, 3 * column_count),
    )
    parallel_reduce(
        &arena.workspace, _standardize_chunk, &args, column_count, row_cost=60 * n, sum_count=0,
        scratch_size=2 * n + SELECTION_PADDING, maximum_count=0, grain_size=1,
    )
    return statistics


cdef inline double _replace_nan(double value) noexcept nogil:
    return value if value < DBL_MAX else DBL_MAX


cdef void _standardize_chunk(void* raw_args, Chunk chunk) noexcept nogil:
    cdef ColumnArgs args = (<ColumnArgs*>raw_args)[0]
    cdef double* candidates = chunk.scratch + args.n
    cdef double* values
    cdef double center, spread
    cdef Py_ssize_t nonzero_count, i, j
    for j in range(chunk.start, chunk.stop):
        values, nonzero_count = args.columns + j * args.n, 0
        for i in range(args.n):
            candidates[i] = values[i] = _replace_nan(values[i])
        center = select_median(candidates, args.n, chunk.scratch) if args.is_centered else 0
        for i in range(args.n):
            candidates[nonzero_count] = min(fabs(values[i] - center), DBL_MAX)
            nonzero_count += values[i] != center
        spread = select_median(candidates, nonzero_count, chunk.scratch) if nonzero_count else 0
        for i in range(args.n):
            values[i] = clip((values[i] - center) / (spread or 1), MAX_ABS_VALUE)
        args.statistics[j], args.statistics[args.column_count + j] = center, spread
        args.statistics[2 * args.column_count + j] = args.n - nonzero_count


def compute_tail_spreads(rows, *, bint is_centered):
    """Subtract each column's upper median from `rows` if `is_centered`, and return the spreads.

    The spread is the median magnitude. A column that is mostly constant, such as a local basis
    function, has no tail and takes its maximum magnitude, or 1 if that is larger.
    """
    cdef Py_ssize_t n = rows.shape[0], p = rows.shape[1], rank = n // 2, tie_count, i, j
    cdef Arena arena = Arena()
    spreads = create_vector(p)
    cdef double* values = arena.borrow_doubles(rows, n * p)
    cdef double* out = arena.borrow_doubles(spreads, p)
    cdef double* scratch = arena.allocate_doubles(2 * n + SELECTION_PADDING)
    cdef double* candidates = scratch + n
    cdef double center = 0, median, maximum
    for j in range(p):
        if is_centered:
            for i in range(n):
                candidates[i] = _replace_nan(values[i * p + j])
            select_ranks(candidates, n, &rank, 1, &center, scratch)
        for i in range(n):
            values[i * p + j] -= center
            candidates[i] = _replace_nan(fabs(values[i * p + j]))
        select_ranks(candidates, n, &rank, 1, &median, scratch)
        tie_count, maximum = 0, 1
        for i in range(n):
            tie_count += fabs(values[i * p + j]) == median
            maximum = max(maximum, fabs(values[i * p + j]))
        out[j] = maximum if tie_count > MIN_LOCAL_TIE_FRACTION * n else max(median, MIN_TAIL_SPREAD)
    return spreads
