"""Solves a batch of point sets, with threads across small sets or within large ones."""

cimport numpy as cnp
from libc.math cimport INFINITY, NAN
from libc.string cimport memset

from robustfast._kernels.core cimport Arena, Chunk, Status, Workspace, parallel_reduce
from robustfast._kernels.core.simd cimport copy, fill, real, round_to_power_of_two, round_up, scal
from robustfast._kernels.design cimport DesignView

cdef enum:  # The indices of the reductions over a batch. The first is a maximum.
    MAX_PASS_COUNT, UNCONVERGED_COUNT, BATCH_SUM_COUNT

cdef enum:
    MIN_PARALLEL_SIZE = 50_000  # From this n · d, threads within one point set are faster.

cdef struct MedianBatchArgs:
    DesignView z              # The first point set.
    Py_ssize_t batch_stride   # In bytes.
    const double* weights
    Py_ssize_t weight_batch_stride
    bint omit_non_finite
    double tol
    Py_ssize_t max_passes
    Workspace* workspace
    double* out


cdef class MedianResult:
    cdef readonly object medians  # Of shape (batch, d).
    cdef readonly Py_ssize_t pass_count  # The maximum over the point sets.
    cdef readonly Py_ssize_t unconverged_count

    def __init__(self, medians, Py_ssize_t pass_count, Py_ssize_t unconverged_count):
        self.medians, self.pass_count = medians, pass_count
        self.unconverged_count = unconverged_count


def find_geometric_medians(
    cnp.ndarray point_sets, cnp.ndarray weights, double tol, Py_ssize_t max_passes,
    int thread_count, *, bint omit_non_finite,
):
    """Return the MedianResult for an aligned float array of shape (batch, n, d).

    `weights` is None, or float64 of shape (batch, n) with contiguous rows. Points of weight 0 are
    ignored. A set whose points are all omitted gives NaN. Any other NaN or infinity raises
    FloatingPointError.
    """
    cdef cnp.npy_intp[2] shape = [point_sets.shape[0], point_sets.shape[2]]
    cdef cnp.ndarray out = cnp.PyArray_EMPTY(2, shape, cnp.NPY_DOUBLE, 0)
    cdef Py_ssize_t n = point_sets.shape[1], d = point_sets.shape[2]
    cdef Py_ssize_t item_size = cnp.PyArray_ITEMSIZE(point_sets)
    cdef MedianBatchArgs args
    memset(&args, 0, sizeof(MedianBatchArgs))
    args.z.data_row_count, args.z.p, args.z.is_float32 = n, d + 1, item_size == 4
    args.z.values, args.batch_stride = cnp.PyArray_DATA(point_sets), point_sets.strides[0]
    args.z.row_stride = point_sets.strides[1] // item_size
    args.z.column_stride = point_sets.strides[2] // item_size
    if weights is not None:
        args.weights = <const double*>cnp.PyArray_DATA(weights)
        args.weight_batch_stride = weights.strides[0] // 8
    args.omit_non_finite, args.tol, args.max_passes = omit_non_finite, tol, max_passes
    args.out = <double*>cnp.PyArray_DATA(out)

    # The weights and the indices of the active points follow the solver's workspace.
    cdef Py_ssize_t scratch_size = (
        get_workspace_size(d) + (2 * round_up(n, 8) if omit_non_finite or args.weights else 0)
    )
    cdef Arena arena = Arena(thread_count)
    cdef double* sums
    if n * d < MIN_PARALLEL_SIZE:
        sums = parallel_reduce(
            &arena.workspace, _solve_chunk, &args, shape[0], row_cost=5000 + 20.0 * n * (d + 4),
            sum_count=BATCH_SUM_COUNT, scratch_size=scratch_size, maximum_count=1, grain_size=1,
        )
    else:
        args.workspace, sums = &arena.workspace, arena.allocate_zeros(BATCH_SUM_COUNT)
        scratch = arena.allocate_doubles(scratch_size)
        with nogil:
            _solve_point_sets(&args, Chunk(start=0, stop=shape[0], sums=sums, scratch=scratch))
        if sums[UNCONVERGED_COUNT] == INFINITY:
            raise FloatingPointError("point_sets contains NaN or infinity.")
    return MedianResult(out, <Py_ssize_t>sums[MAX_PASS_COUNT], <Py_ssize_t>sums[UNCONVERGED_COUNT])


cdef void _solve_chunk(void* raw_args, Chunk chunk) noexcept nogil:
    """Without a workspace in `raw_args`, the solver cannot raise an exception."""
    _solve_point_sets(<MedianBatchArgs*>raw_args, chunk)


cdef int _solve_point_sets(const MedianBatchArgs* args, Chunk chunk) except -1 nogil:
    cdef Py_ssize_t n = args.z.data_row_count, d = args.z.p - 1, k
    cdef double* weights = chunk.scratch + get_workspace_size(d)
    cdef PointSet point_set
    point_set.workspace, point_set.weight_stride = args.workspace, 1
    for k in range(chunk.start, chunk.stop):
        point_set.z = args.z
        point_set.z.values = <char*>args.z.values + k * args.batch_stride
        point_set.weights = weights if args.weights else NULL
        if args.omit_non_finite or args.weights:
            _select_active_points(
                args, k, &point_set.z, weights, <Py_ssize_t*>(weights + round_up(n, 8))
            )
        if point_set.z.data_row_count == 0:
            fill(args.out + k * d, NAN, d)
            continue
        find_geometric_median(&point_set, chunk.scratch, args.tol, args.max_passes)
        if point_set.status != Status.CONVERGED:
            chunk.sums[UNCONVERGED_COUNT] += 1
        if point_set.inverse_distance_sum != point_set.inverse_distance_sum:
            chunk.sums[UNCONVERGED_COUNT] = INFINITY  # This leads to FloatingPointError.
        chunk.sums[MAX_PASS_COUNT] = max(chunk.sums[MAX_PASS_COUNT], point_set.pass_count)
        copy(args.out + k * d, point_set.z.center + 1, d)
    return 0


cdef inline bint _is_finite(const real* point, const DesignView* z) noexcept nogil:
    cdef Py_ssize_t finite_count = 0, j
    for j in range(z.p - 1):
        finite_count += point[j * z.column_stride] * 0 == 0  # Infinity times 0 is NaN.
    return finite_count == z.p - 1


cdef void _select_active_points(
    const MedianBatchArgs* args, Py_ssize_t set_index, DesignView* z, double* weights,
    Py_ssize_t* active_row_indices,
) noexcept nogil:
    """Restrict `z` to the points of positive weight, and with `omit_non_finite` to finite ones.

    Write their `weights`, rescaled so that sums cannot overflow, and `active_row_indices`.
    """
    cdef Py_ssize_t active_count = 0, i
    cdef double weight, max_weight = 0
    for i in range(z.data_row_count):
        weight = args.weights[set_index * args.weight_batch_stride + i] if args.weights else 1
        if args.omit_non_finite and not (
            _is_finite(<const float*>z.values + i * z.row_stride, z) if z.is_float32
            else _is_finite(<const double*>z.values + i * z.row_stride, z)
        ):
            weight = 0
        active_row_indices[active_count], weights[active_count] = i, weight
        max_weight = max(max_weight, weight)
        active_count += weight > 0
    scal(weights, 1 / round_to_power_of_two(max_weight), active_count)
    if active_count < z.data_row_count:
        z.data_row_count, z.active_row_indices = active_count, active_row_indices
