"""The iteration for one point set: Weiszfeld's algorithm, accelerated by L-BFGS."""

from libc.float cimport DBL_EPSILON
from libc.math cimport fabs, sqrt

from robustfast._kernels.core cimport Status
from robustfast._kernels.core.random cimport hash_to_uniform
from robustfast._kernels.core.simd cimport (
    asum, axpy, copy, dot, fill, round_to_power_of_two, round_up, scal,
)
from robustfast._kernels.design cimport DesignView, read_rows
from robustfast._kernels.optimize.lbfgs cimport (
    LBFGS_HISTORY_SIZE, append_correction_pair, run_backward_recursion, run_forward_recursion,
)
from robustfast._kernels.selection.scalar cimport median_of_three, select_deviation, select_rank

cdef enum:
    START_SAMPLE_SIZE = 9  # The points that give the initial estimate and the scale.
    # A warm start solves on every 16th point, if that leaves enough of them to be representative.
    SUBSAMPLE_STRIDE = 16
    MIN_SUBSAMPLE_SIZE = 200
    MAX_SUBSAMPLE_PASSES = 20
    WORKSPACE_VECTOR_COUNT = 2 * LBFGS_HISTORY_SIZE + START_SAMPLE_SIZE + 9

# A quantile below the median keeps outliers in the start sample from setting the scale.
cdef double SCALE_QUANTILE = 0.4
# The tolerance on a subsample of m points, as a fraction of its sampling error 1 / √m.
cdef double SUBSAMPLE_TOLERANCE = 0.03
# The nearest point is tested for optimality if it is within this many step lengths, and if the
# gradient norm is within this multiple of its weight. Near an optimal point the ratio is at most 2.
cdef double POINT_TEST_RADIUS = 4, MAX_GRADIENT_TO_WEIGHT_RATIO = 2.5
# A curvature below this fraction of `inverse_distance_sum` is rounding error.
cdef double MIN_RELATIVE_CURVATURE = 1e-14

cdef enum:
    MAX_LINE_SEARCH_TRIALS = 12
    OVERSHOOT_PASS_LIMIT = SLOW_PASS_COUNT // 2

# The line search accepts a slope from -0.8 to 0.3 times the initial descent rate.
cdef double MAX_DESCENT_RATIO = 0.8, MAX_ASCENT_RATIO = 0.3
# It expands the step until it brackets the minimum, and then interpolates away from the ends.
cdef double STEP_EXPANSION = 5, MIN_SECANT_FRACTION = 0.1, MAX_SECANT_FRACTION = 0.7


cdef Py_ssize_t get_workspace_size(Py_ssize_t d) noexcept nogil:
    return WORKSPACE_VECTOR_COUNT * _get_vector_stride(d)


cdef inline Py_ssize_t _get_vector_stride(Py_ssize_t d) noexcept nogil:
    return round_up(NEGATIVE_GRADIENT + d + 1, 8)


cdef int find_geometric_median(
    PointSet* point_set, double* workspace, double tol, Py_ssize_t max_passes
) except -1 nogil:
    """Write the median to `z.center[1:]`, and `status` and `pass_count`.

    The caller sets the rows of `z`, the weights and the workspace. A point with NaN or infinity
    leaves NaN in `inverse_distance_sum`.
    """
    cdef DesignView* z = &point_set.z
    cdef Py_ssize_t p = z.p, stride = _get_vector_stride(p - 1)
    z.center, z.inverse_scale = workspace, workspace + stride
    point_set.ones, point_set.row_buffer = workspace + 2 * stride, workspace + 3 * stride
    point_set.sums, point_set.negative_gradient = workspace + 4 * stride, workspace + 5 * stride
    point_set.history.vectors = workspace + 6 * stride
    point_set.history.p, point_set.history.pair_count = p, 0
    cdef double* scratch = workspace + (6 + 2 * LBFGS_HISTORY_SIZE) * stride
    _initialize_estimate(point_set, scratch)
    _minimize_with_warm_start(point_set, scratch, tol, max_passes)
    if point_set.coincident_weight == 0 and point_set.inverse_distance_sum > 0:
        # A plain Weiszfeld step ends at a convex combination of the points. That corrects the
        # directions in which their spread is too small to affect the gradient norm.
        axpy(
            z.center, 1 / point_set.inverse_distance_sum / z.inverse_scale[1],
            point_set.negative_gradient, p,
        )
    return 0


cdef void _initialize_estimate(PointSet* point_set, double* sample) noexcept nogil:
    """Set `z.center` to the coordinate-wise median of a sample, and the scale to its spread."""
    cdef DesignView* z = &point_set.z
    cdef Py_ssize_t[START_SAMPLE_SIZE] row_indices
    cdef double[START_SAMPLE_SIZE] column, distances
    cdef Py_ssize_t n = z.data_row_count, sample_size = min(START_SAMPLE_SIZE, n), j, k
    fill(z.center, 0, z.p)
    fill(z.inverse_scale, 1, z.p)
    fill(point_set.ones, 1, z.p)
    fill(distances, 0, START_SAMPLE_SIZE)
    for k in range(sample_size):
        row_indices[k] = (
            k if sample_size == n else <Py_ssize_t>((k + hash_to_uniform(k)) * n / sample_size)
        )
    read_rows(z, row_indices, sample_size, sample, z.p)
    for j in range(1, z.p):
        for k in range(sample_size):
            column[k] = sample[k * z.p + j]
        z.center[j] = select_rank(column, sample_size, sample_size // 2)
        if sample_size % 2 == 0:
            z.center[j] = (
                z.center[j] / 2 + select_rank(column, sample_size, sample_size // 2 - 1) / 2
            )
        for k in range(sample_size):
            distances[k] = max(distances[k], fabs(sample[k * z.p + j] - z.center[j]))
    fill(z.inverse_scale, 1 / round_to_power_of_two(
        select_deviation(distances, sample_size, 0, SCALE_QUANTILE) or asum(z.center, z.p) or 1
    ), z.p)
    z.inverse_scale[0] = 0


cdef int _minimize_with_warm_start(
    PointSet* point_set, double* scratch, double tol, Py_ssize_t max_passes
) except -1 nogil:
    """Solve recursively on a subsample first, and keep its estimate and L-BFGS history."""
    cdef PointSet subsample = point_set[0]
    if (
        point_set.z.data_row_count >= MIN_SUBSAMPLE_SIZE * SUBSAMPLE_STRIDE
        and not point_set.z.active_row_indices
    ):
        subsample.z.data_row_count //= SUBSAMPLE_STRIDE
        subsample.z.row_stride *= SUBSAMPLE_STRIDE
        subsample.weight_stride *= SUBSAMPLE_STRIDE
        _minimize_with_warm_start(
            &subsample, scratch, tol=SUBSAMPLE_TOLERANCE / sqrt(subsample.z.data_row_count),
            max_passes=MAX_SUBSAMPLE_PASSES,
        )
        point_set.history = subsample.history
    point_set.pass_count = 0
    return _minimize_objective(point_set, scratch, tol, max_passes)


cdef int _minimize_objective(
    PointSet* point_set, double* scratch, double tol, Py_ssize_t max_passes
) except -1 nogil:
    cdef Py_ssize_t p = point_set.z.p, tested_index = -1
    cdef double* step = scratch
    cdef double* previous_estimate = scratch + p
    cdef double* previous_negative_gradient = scratch + 2 * p
    cdef double gradient_norm, step_norm, previous_step_norm = 0
    cdef bint started_at_point
    point_set.status = Status.CONVERGED
    evaluate_gradient(point_set)
    while True:
        gradient_norm = sqrt(dot(point_set.negative_gradient, point_set.negative_gradient, p))
        if not gradient_norm > point_set.coincident_weight + tol:  # NaN also ends the loop.
            return 0
        if point_set.pass_count > max_passes:
            point_set.status = Status.ITERATION_LIMIT
            return 0
        _compute_step(point_set, step)
        step_norm = sqrt(dot(step, step, p))
        copy(previous_estimate, point_set.z.center, p)
        if point_set.coincident_weight == 0 and (
            point_set.nearest_distance <= POINT_TEST_RADIUS * max(step_norm, previous_step_norm)
        ):
            find_nearest_point(point_set)
            if point_set.nearest_index != tested_index and (
                gradient_norm <= MAX_GRADIENT_TO_WEIGHT_RATIO * point_set.nearest_weight
            ):
                tested_index = point_set.nearest_index
                if not _try_nearest_point(point_set, previous_estimate, tol):
                    evaluate_gradient(point_set)
                continue

        copy(previous_negative_gradient, point_set.negative_gradient, p)
        started_at_point = point_set.coincident_weight > 0
        if _is_step_negligible(point_set, step):
            return 0
        previous_step_norm = step_norm * _search_line(
            point_set, previous_estimate, step, max_passes
        )
        if started_at_point or point_set.coincident_weight > 0:
            point_set.history.pair_count = 0  # The gradient is discontinuous at a point.
        else:
            _update_history(point_set, previous_estimate, previous_negative_gradient)


cdef double _search_line(
    PointSet* point_set, const double* start, const double* step, Py_ssize_t max_passes
) except -1 nogil:
    """Move the estimate to `start` + length · `step` where the slope is small. Return the length.

    Overshooting the minimum saves passes, but only a negative slope guarantees descent, so the
    later passes require that.
    """
    cdef Py_ssize_t p = point_set.z.p
    cdef double step_norm = sqrt(dot(step, step, p))
    cdef double descent_rate = (
        dot(point_set.negative_gradient, step, p) - point_set.coincident_weight * step_norm
    )
    cdef double max_slope = (
        MAX_ASCENT_RATIO * descent_rate if point_set.pass_count < OVERSHOOT_PASS_LIMIT else 0
    )
    cdef double length = 1, low = 0, high = 0, low_slope = -descent_rate, high_slope = 0
    cdef double slope, slope_jump  # At a point, the one-sided slopes are slope ± slope_jump.
    cdef int trial
    for trial in range(MAX_LINE_SEARCH_TRIALS + 1):
        copy(point_set.z.center, start, p)
        axpy(point_set.z.center, length / point_set.z.inverse_scale[1], step, p)
        evaluate_gradient(point_set)
        slope = -dot(point_set.negative_gradient, step, p)
        slope_jump = point_set.coincident_weight * step_norm
        if not (
            slope + slope_jump < -MAX_DESCENT_RATIO * descent_rate or slope - slope_jump > max_slope
        ) or point_set.pass_count > max_passes:
            break
        if slope < 0:
            low, low_slope = length, slope
        else:
            high, high_slope = length, slope
        length = STEP_EXPANSION * length if high == 0 else low + (high - low) * median_of_three(
            MIN_SECANT_FRACTION, low_slope / (low_slope - high_slope), MAX_SECANT_FRACTION
        )
        if trial == MAX_LINE_SEARCH_TRIALS - 1 and low:
            length = low
    return length


cdef bint _is_step_negligible(const PointSet* point_set, const double* step) noexcept nogil:
    """Return whether `step` is below the rounding error of the estimate and of the distances."""
    cdef Py_ssize_t j
    for j in range(1, point_set.z.p):
        if fabs(step[j]) > DBL_EPSILON * (
            fabs(point_set.z.center[j]) * point_set.z.inverse_scale[j]
            + (1 / point_set.inverse_distance_sum)
        ):
            return False
    return True


cdef bint _try_nearest_point(
    PointSet* point_set, const double* previous_estimate, double tol
) except -1 nogil:
    """Move the estimate to the nearest point if that is optimal or certainly no worse.

    Return whether it moved. If not, the caller must evaluate the gradient again.
    """
    cdef DesignView unscaled = point_set.z
    cdef Py_ssize_t p = unscaled.p
    cdef const double* negative_gradient = point_set.negative_gradient
    fill(point_set.z.center, 0, p)
    unscaled.inverse_scale = point_set.ones
    read_rows(
        &unscaled, &point_set.nearest_index, count=1, out=point_set.row_buffer, leading_dimension=0
    )
    copy(point_set.z.center + 1, point_set.row_buffer + 1, p - 1)
    evaluate_gradient(point_set)
    cdef double compute_optimality_gap = (
        sqrt(dot(negative_gradient, negative_gradient, p)) - point_set.coincident_weight
    )
    cdef double* reverse_step = point_set.row_buffer
    copy(reverse_step, previous_estimate, p)
    axpy(reverse_step, -1, point_set.z.center, p)
    scal(reverse_step, point_set.z.inverse_scale[1], p)
    # By convexity, the previous estimate is no better if the slope toward it is not negative.
    if compute_optimality_gap <= tol or (
        dot(negative_gradient, reverse_step, p)
        <= point_set.coincident_weight * sqrt(dot(reverse_step, reverse_step, p))
    ):
        return True
    copy(point_set.z.center, previous_estimate, p)
    return False


cdef void _compute_step(PointSet* point_set, double* step) noexcept nogil:
    """Write Vardi and Zhang's step if the estimate is at a point, and else the L-BFGS step."""
    cdef Py_ssize_t p = point_set.z.p
    copy(step, point_set.negative_gradient, p)
    if point_set.coincident_weight > 0:
        scal(step, (
            1 - point_set.coincident_weight / sqrt(dot(step, step, p))
        ) / point_set.inverse_distance_sum, p)
        return
    run_backward_recursion(&point_set.history, step)
    # The Hessian of an isotropic point set is (d - 1) / d times the inverse distance sum.
    scal(step, (p - 1.0) / max(1, p - 2) / point_set.inverse_distance_sum, p)
    run_forward_recursion(&point_set.history, step)


cdef void _update_history(
    PointSet* point_set, double* step, double* gradient_change
) noexcept nogil:
    """Append a correction pair. On entry, the arrays hold the previous estimate and -gradient."""
    cdef Py_ssize_t p = point_set.z.p
    axpy(step, -1, point_set.z.center, p)
    scal(step, -point_set.z.inverse_scale[1], p)
    axpy(gradient_change, -1, point_set.negative_gradient, p)
    append_correction_pair(
        &point_set.history, step, gradient_change,
        MIN_RELATIVE_CURVATURE * point_set.inverse_distance_sum * dot(step, step, p),
    )
