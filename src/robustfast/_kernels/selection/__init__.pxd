from robustfast._kernels.core cimport Workspace
from robustfast._kernels.core.simd cimport load_double, load_float, vec

# Ranks count from 0. Padding is in doubles, and the caller must include it in its allocation.
cdef enum:
    # Selection and sorting end with five vector loads from the last partition, which can extend
    # up to 40 doubles past `values[n - 1]`. This padding is read, but never used or written, so
    # it may be uninitialized or belong to another array of the same allocation.
    SELECTION_PADDING = 64


# vectorized.pxi
#
# `values` has n + SELECTION_PADDING elements, of which the first n must not be NaN. `scratch` has
# n elements, needs no padding, and does not overlap `values[:n]`.

# Write the values at the nondecreasing `ranks` to `out[:rank_count]`. This overwrites `values[:n]`,
# which is not a permutation of the input afterward.
cdef void select_ranks(
    double* values, Py_ssize_t n, const Py_ssize_t* ranks, Py_ssize_t rank_count, double* out,
    double* scratch,
) noexcept nogil
# Return the median of n >= 1 values, and overwrite them as `select_ranks` does.
cdef double select_median(double* values, Py_ssize_t n, double* scratch) noexcept nogil
# Sort in ascending order. With equal values the result is wrong, or the call does not terminate.
cdef void sort_distinct(
    double* values, Py_ssize_t n, double* scratch, int thread_count
) noexcept nogil


# network.pxi

# Sort each column of a row-major (n, leading_dimension) matrix in ascending order.
# `leading_dimension` is a multiple of LANES. Ties are allowed, and no padding is needed.
cdef void sort_columns(double* matrix, Py_ssize_t n, Py_ssize_t leading_dimension) noexcept nogil


cdef inline double midpoint(double a, double b) noexcept nogil:
    """Return (a + b) / 2 without overflow."""
    return a if a == b else a / 2 + b / 2


# sampled.pxi
#
# The n >= 1 input values are only read, and need no padding. If `center` is not NULL, the
# distances |value - center[0]| are ranked instead. If any of them is NaN, so is the result.

cdef struct VectorView:
    const void* data
    Py_ssize_t n
    bint is_float32

cdef struct OrderStatistic:
    double value
    Py_ssize_t lower_count, equal_count  # The numbers of values below and equal to `value`.
    double next_value  # The value at the next rank. It is unspecified for rank n - 1.

# Three disjoint arrays of n + SELECTION_PADDING doubles, for inputs of up to n values. A long
# input normally touches only a small fraction of them.
cdef struct SelectionWorkspace:
    double* candidates
    double* candidates_copy  # A copy of the candidates, for `select_ranks` to overwrite.
    double* scratch
    int thread_count

cdef SelectionWorkspace* create_selection_workspace(
    Workspace* workspace, Py_ssize_t n
) except NULL nogil
cdef OrderStatistic find_order_statistic(
    SelectionWorkspace workspace, VectorView values, const double* center, Py_ssize_t rank
) noexcept nogil
# Like `select_ranks`, with its contract, but faster if n is large and the `ranks` are close to each
# other. `scratch` has n + SELECTION_PADDING elements.
cdef void select_close_ranks(
    double* values, Py_ssize_t n, const Py_ssize_t* ranks, Py_ssize_t rank_count, double* out,
    double* scratch, int thread_count,
) noexcept nogil
cdef double find_median(
    SelectionWorkspace workspace, const double* values, Py_ssize_t n, const double* center
) noexcept nogil


# tail.pxi

# Return a vector that starts its descending order with the same `count` values as `values`, and has
# all their ties and every NaN. If that saves time, it is a shorter one, in `out`. `out` has
# n + SELECTION_PADDING elements, and `scratch` has n.
cdef VectorView collect_largest(
    VectorView values, Py_ssize_t count, double* out, double* scratch
) noexcept nogil


# weighted.pxi

# The relative rounding error of a sum of weights. A `.pxd` file can define a float only in C.
cdef extern from *:
    const double WEIGHT_SUM_TOLERANCE "1e-13"

cdef struct WeightedOrderStatistic:
    double value
    double lower_weight, equal_weight  # The total weights of the values below and equal to `value`.
    double next_value  # The least value above `value`, or infinity.

# Return the least value at which the cumulative weight exceeds `target_weight`, or else the largest
# value. The n >= 1 values are not NaN, and their weights are positive. Both arrays are overwritten,
# and need no padding.
cdef WeightedOrderStatistic select_by_weight(
    double* values, double* weights, Py_ssize_t n, double target_weight
) noexcept nogil


cdef inline vec load_vector_at(VectorView values, Py_ssize_t i) noexcept nogil:
    if values.is_float32:
        return load_float(<const float*>values.data + i)
    return load_double(<const double*>values.data + i)


cdef inline double load_value_at(VectorView values, Py_ssize_t i) noexcept nogil:
    return (<const float*>values.data)[i] if values.is_float32 else (<const double*>values.data)[i]
