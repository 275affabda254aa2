"""Finds the fill values of a series, such as -9999 or 9.97e36, independently of any fit."""

from libc.math cimport INFINITY

from robustfast._kernels.selection cimport SelectionWorkspace, find_median

# A fill value is this many median absolute deviations (MAD) from the median of the series, and
# from the median of a window on each side. A step or a steep trend fails the second condition.
cdef double MIN_FILL_DEVIATION = 100

cdef struct FillValueArgs:
    const Groups* groups
    const double* y
    const Py_ssize_t* group_indices
    double* residuals        # Output: infinity for each fill value, and 0 for the other points.
    Py_ssize_t window_size   # In groups.
    double median, mad


cdef int find_fill_values(
    FillValueArgs* args, Py_ssize_t point_count, SelectionWorkspace* selection, Workspace* workspace
) except -1 nogil:
    """Return whether the series has a fill value. Only then is `residuals` written in full."""
    args.median = find_median(selection[0], args.y, point_count, NULL)
    args.mad = find_median(selection[0], args.y, point_count, &args.median)
    return args.mad > 0 and parallel_reduce(
        workspace, _mark_fill_values, args, point_count, POINT_COST, sum_count=1
    )[0] > 0


cdef void _mark_fill_values(void* raw_args, Chunk chunk) noexcept nogil:
    cdef const FillValueArgs* args = <FillValueArgs*>raw_args
    cdef Py_ssize_t i
    for i in range(chunk.start, chunk.stop):
        args.residuals[i] = 0
        if _is_fill_value(args, i):
            args.residuals[i] = INFINITY
            chunk.sums[0] += 1


cdef inline bint _is_fill_value(const FillValueArgs* args, Py_ssize_t i) noexcept nogil:
    return (
        fabs(args.y[i] - args.median) > MIN_FILL_DEVIATION * args.mad
        and _is_beyond_window(args, args.y[i], args.group_indices[i] + 1 - args.window_size)
        and _is_beyond_window(args, args.y[i], args.group_indices[i])
    )


cdef bint _is_beyond_window(
    const FillValueArgs* args, double value, Py_ssize_t start
) noexcept nogil:
    """Compare `value` with the window from group `start`, which is moved into the series."""
    cdef double[MAX_SAMPLE_SIZE + SELECTION_PADDING] values
    cdef double[MAX_SAMPLE_SIZE] sample, scratch
    cdef int size = min(args.window_size, MAX_SAMPLE_SIZE), i
    start = max(min(start, args.groups.count - args.window_size), 0)
    for i in range(size):
        values[i] = sample[i] = args.groups.medians[start + get_sample_index(i, args.window_size)]
    cdef double median = select_median(values, size, scratch)
    for i in range(size):
        values[i] = fabs(sample[i] - median)
    cdef double mad = max(select_median(values, size, scratch), args.mad)
    return (value - median if value > args.median else median - value) > MIN_FILL_DEVIATION * mad
