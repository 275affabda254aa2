"""Python entry points for the tests of selection and sorting.

They allocate only the documented padding, so that AddressSanitizer checks the contracts.
"""

cimport numpy as cnp

from robustfast._kernels.core cimport Arena, copy_from_array, copy_to_array
from robustfast._kernels.selection.scalar cimport select_deviation, select_rank


def run_scalar_selection(values, Py_ssize_t rank, double center, double fraction):
    """Return the results of `select_rank` and `select_deviation`."""
    cdef Py_ssize_t n = len(values)
    cdef Arena arena = Arena()
    return (
        select_rank(_copy_with_padding(arena, values, padding=0), n, rank),
        select_deviation(_copy_with_padding(arena, values, padding=0), n, center, fraction),
    )


def run_vectorized_selection(values, ranks):
    """Return the results of `select_ranks` and `select_median`."""
    cdef Py_ssize_t n = len(values), rank_count = len(ranks)
    cdef Arena arena = Arena()
    cdef double* out = arena.allocate_doubles(rank_count)
    cdef double* scratch = arena.allocate_doubles(n)
    select_ranks(
        _copy_with_padding(arena, values, SELECTION_PADDING), n,
        arena.borrow_indices(ranks, rank_count), rank_count, out, scratch,
    )
    return (
        copy_to_array(out, rank_count),
        select_median(_copy_with_padding(arena, values, SELECTION_PADDING), n, scratch),
    )


def run_select_close_ranks(values, ranks, int thread_count):
    cdef Py_ssize_t n = len(values), rank_count = len(ranks)
    cdef Arena arena = Arena()
    cdef double* out = arena.allocate_doubles(rank_count)
    select_close_ranks(
        _copy_with_padding(arena, values, SELECTION_PADDING), n,
        arena.borrow_indices(ranks, rank_count), rank_count, out,
        arena.allocate_doubles(n + SELECTION_PADDING), thread_count,
    )
    return copy_to_array(out, rank_count)


def run_sort_distinct(values, int thread_count):
    """Return a sorted copy of `values`."""
    cdef Py_ssize_t n = len(values)
    cdef Arena arena = Arena()
    cdef double* out = _copy_with_padding(arena, values, SELECTION_PADDING)
    cdef double* scratch = arena.allocate_doubles(n)
    sort_distinct(out, n, scratch, thread_count)
    return copy_to_array(out, n)


def run_sort_columns(matrix):
    """Sort in place. The column count must be a multiple of LANES."""
    cdef Arena arena = Arena()
    sort_columns(arena.borrow_doubles(matrix, matrix.size), len(matrix), len(matrix.T))


def run_find_order_statistic(values, center, Py_ssize_t rank, int thread_count):
    """Return the fields of `OrderStatistic` as a dict. `center` may be None."""
    cdef Py_ssize_t n = len(values)
    cdef Arena arena = Arena(thread_count)
    cdef bint is_float32 = values.itemsize == sizeof(float)
    cdef void* data = arena.borrow(values, cnp.NPY_FLOAT if is_float32 else cnp.NPY_DOUBLE, n)
    cdef double center_value = center or 0
    return find_order_statistic(
        create_selection_workspace(&arena.workspace, n)[0], VectorView(data, n, is_float32),
        NULL if center is None else &center_value, rank,
    )


def run_collect_largest(values, Py_ssize_t count):
    cdef Py_ssize_t n = len(values)
    cdef Arena arena = Arena()
    cdef VectorView largest = collect_largest(
        VectorView(arena.borrow_doubles(values, n), n, is_float32=False), count,
        arena.allocate_doubles(n + SELECTION_PADDING), arena.allocate_doubles(n),
    )
    return copy_to_array(<const double*>largest.data, largest.n)


def run_select_by_weight(values, weights, double target_weight):
    """Return the fields of `WeightedOrderStatistic` as a dict."""
    cdef Arena arena = Arena()
    return select_by_weight(
        _copy_with_padding(arena, values, padding=0), _copy_with_padding(arena, weights, padding=0),
        len(values), target_weight,
    )


cdef double* _copy_with_padding(Arena arena, values, Py_ssize_t padding) except NULL:
    cdef double* out = arena.allocate_zeros(len(values) + padding)
    copy_from_array(out, values, len(values))
    return out
