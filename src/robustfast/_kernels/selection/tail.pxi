"""A small superset of the largest values of a short vector, from two branch-free passes.

The k-th largest of the maxima of m ≥ k disjoint groups is a lower bound on the k-th largest value.
In random order, about m · log(m / (m - k)) values reach it.
"""

from libc.math cimport INFINITY

from robustfast._kernels.core.simd cimport (
    LANES, broadcast, round_up, store, store_partitioned, vec, vec_max,
)

cdef enum:
    # With fewer values in each group, too many of them reach the bound.
    MIN_GROUP_SIZE = 3
    UNROLL_FACTOR = 2


cdef VectorView collect_largest(
    VectorView values, Py_ssize_t count, double* out, double* scratch
) noexcept nogil:
    cdef Py_ssize_t group_count = round_up(count + count // 2, LANES)
    if not MIN_GROUP_SIZE * max(group_count, 4 * LANES) <= values.n < MIN_BRACKETED_SIZE:
        return values
    # A constant flag makes the compiler specialize the inlined loops for each dtype.
    if values.is_float32:
        return _collect_above_bound(values, count, group_count, out, scratch, is_float32=True)
    return _collect_above_bound(values, count, group_count, out, scratch, is_float32=False)


cdef inline VectorView _collect_above_bound(
    VectorView values, Py_ssize_t count, Py_ssize_t group_count, double* out, double* scratch,
    bint is_float32,
) noexcept nogil:
    cdef Py_ssize_t rank = group_count - count, out_count = 0, group, i, k
    cdef double[LANES] discarded
    cdef double bound
    cdef vec vector
    values.is_float32 = is_float32
    for group from 0 <= group < group_count by LANES:
        vector = broadcast(-INFINITY)
        for i from group <= i <= values.n - LANES by group_count:
            vector = vec_max(load_vector_at(values, i), vector)  # This order skips NaN.
        store(out + group, vector)
    select_ranks(out, group_count, &rank, 1, &bound, scratch)
    cdef vec bounds = broadcast(bound)
    for i from 0 <= i <= values.n - UNROLL_FACTOR * LANES by UNROLL_FACTOR * LANES:
        for k in range(UNROLL_FACTOR):
            vector = load_vector_at(values, i + k * LANES)
            out_count += LANES - store_partitioned(
                vector, vector, bounds, discarded, out + out_count
            )
    for i in range(values.n - values.n % (UNROLL_FACTOR * LANES), values.n):
        out[out_count] = load_value_at(values, i)
        out_count += not out[out_count] < bound
    return VectorView(out, out_count, is_float32=False)
