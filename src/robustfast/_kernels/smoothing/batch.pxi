"""Smooths each series, with threads across short ones or within long ones."""

cimport numpy as cnp

from robustfast._kernels.core cimport Arena, MemoryBlock, release_blocks, run_parallel_tasks
from robustfast._kernels.core.simd cimport scal
from robustfast._kernels.core.strides cimport StridedArray, get_strided_array

# Values are multiplied by a power of two, which is exact, if their largest magnitude is above this
# or below its reciprocal. Sums and slopes then do not overflow, and differences are not subnormal.
cdef double MAX_UNSCALED_MAGNITUDE = 2.0 ** 800
cdef double RANGE_SCALE = 2.0 ** 224

cdef enum:
    POINTS_PER_TASK = 2048
    # From this length, threads within a series are faster unless each thread gets several series.
    MIN_PARALLEL_LENGTH = 20_000
    MIN_SERIES_PER_THREAD = 4

cdef struct LowessArgs:
    StridedArray y, out
    const double* x
    const Py_ssize_t* order
    const double* targets
    Py_ssize_t series_count, series_per_task, point_count, target_count, iteration_count
    double fraction, delta


def fit_lowess(
    cnp.ndarray y, cnp.ndarray x, cnp.ndarray order, cnp.ndarray targets, cnp.ndarray out, *,
    double fraction, Py_ssize_t iteration_count, double delta, int thread_count,
):
    """Smooth each row of the float matrix `y`, omitting the values that are not finite.

    `x` is finite and sorted, and `x[i]` belongs to column `order[i]`. The fits are written to the
    same elements of the float64 matrix `out`. If `targets`, which is finite and strictly
    increasing, is not None, then `delta` is 0 and `out` has one column per target. Elements
    without a fit are not written.
    """
    cdef Arena arena = Arena(thread_count)
    cdef LowessArgs args
    cdef Py_ssize_t n = len(x), index
    args.y, args.out = get_strided_array(y), get_strided_array(out)
    args.x, args.order = arena.borrow_doubles(x, n), arena.borrow_indices(order, n)
    args.targets, args.target_count = NULL, 0
    if targets is not None:
        args.targets, args.target_count = arena.borrow_doubles(targets, len(targets)), len(targets)
    args.series_count, args.point_count = y.shape[0], n
    args.series_per_task = 1 + POINTS_PER_TASK // (n + args.target_count + 1)
    args.fraction, args.iteration_count, args.delta = fraction, iteration_count, delta
    if args.series_count > args.series_per_task and (
        n < MIN_PARALLEL_LENGTH or args.series_count >= MIN_SERIES_PER_THREAD * thread_count
    ):
        run_parallel_tasks(
            _smooth_rows, &args, (args.series_count - 1) // args.series_per_task + 1, thread_count
        )
        return
    with nogil:
        for index in range(args.series_count):
            _smooth_row(&args, index, &arena.workspace)


cdef int _smooth_rows(void* raw_args, Py_ssize_t task_index, Workspace* workspace) except -1 nogil:
    cdef const LowessArgs* args = <LowessArgs*>raw_args
    cdef Py_ssize_t start = task_index * args.series_per_task, index
    for index in range(start, min(start + args.series_per_task, args.series_count)):
        _smooth_row(args, index, workspace)
    return 0


cdef inline char* _get_address(
    const StridedArray* matrix, Py_ssize_t row, Py_ssize_t column
) noexcept nogil:
    return matrix.data + row * matrix.strides[0] + column * matrix.strides[1]


cdef inline double _choose_scale(double magnitude) noexcept nogil:
    if magnitude > MAX_UNSCALED_MAGNITUDE:
        return 1 / RANGE_SCALE
    return RANGE_SCALE if magnitude < 1 / MAX_UNSCALED_MAGNITUDE else 1


cdef int _smooth_row(const LowessArgs* args, Py_ssize_t row, Workspace* workspace) except -1 nogil:
    cdef MemoryBlock* mark = workspace.last_block
    cdef double* x = allocate_doubles(workspace, args.point_count)
    cdef double* y = allocate_doubles(workspace, args.point_count)
    cdef Py_ssize_t* columns = allocate_indices(workspace, args.point_count)
    cdef Py_ssize_t count = 0, i
    cdef char* address
    # This loop has no dependence on the loaded values, so its cache misses overlap.
    for i in range(args.point_count):
        address = _get_address(&args.y, row, args.order[i])
        y[i] = (<float*>address)[0] if args.y.is_float32 else (<double*>address)[0]
    for i in range(args.point_count):
        x[count], y[count], columns[count] = args.x[i], y[i], args.order[i]
        count += isfinite(y[i]) != 0
    if count:
        _smooth_points(args, row, x, y, columns, count, workspace)
    release_blocks(workspace, mark)
    return 0


cdef int _smooth_points(
    const LowessArgs* args, Py_ssize_t row, double* x, double* y, const Py_ssize_t* columns,
    Py_ssize_t count, Workspace* workspace,
) except -1 nogil:
    cdef double x_magnitude = max(-x[0], x[count - 1]), y_magnitude = 0
    cdef double* targets = NULL
    cdef Smoother smoother
    cdef Py_ssize_t i
    for i in range(count):
        y_magnitude = max(y_magnitude, fabs(y[i]))
    if args.target_count:
        x_magnitude = max(x_magnitude, -args.targets[0], args.targets[args.target_count - 1])
    cdef double x_scale = _choose_scale(x_magnitude), y_scale = _choose_scale(y_magnitude)
    scal(x, x_scale, count)
    scal(y, y_scale, count)
    if args.targets:
        targets = allocate_doubles(workspace, args.target_count)
        copy(targets, args.targets, args.target_count)
        scal(targets, x_scale, args.target_count)
    smoother.x, smoother.y, smoother.point_count = x, y, count
    smooth_series(
        &smoother, args.fraction, args.iteration_count, args.delta * x_scale, targets,
        args.target_count, workspace,
    )
    for i in range(args.target_count):
        (<double*>_get_address(&args.out, row, i))[0] = smoother.targets.fits[i] / y_scale
    for i in range(0 if targets else count):
        (<double*>_get_address(&args.out, row, columns[i]))[0] = (
            smoother.group_fits[smoother.group_indices[i]] / y_scale
        )
    return 0
