"""An exact line search after a rejected step, from the rows whose sign that step changed.

Each sign's region is convex in β and σ, so a row with the same sign at both ends of the step keeps
it in between. The objective is thus its form at constant signs, plus a term for each changed row.
The minimum is often where a row of high leverage is an inlier, which backtracking tends to miss.
"""

from libc.math cimport fabs
from libc.stdint cimport int8_t

from robustfast._kernels.core cimport (
    BLOCK_SIZE, Chunk, MemoryBlock, allocate_indices, allocate_zeros, release_blocks,
)
from robustfast._kernels.core.simd cimport (
    LANES, broadcast, copy, dot, fill, load_double, mask_equal, reduce_sum, round_up, scal, vec,
    vec_clip,
)
from robustfast._kernels.design cimport DesignView, get_weights_at
from robustfast._kernels.linalg cimport apply_ridge

cdef enum:
    BISECTION_COUNT = 12

# The search is serial, so with more changed rows a pass is faster.
cdef double MAX_CHANGED_ROW_FRACTION = 0.25
# A larger relative change in σ would cancel digits of the updated sums.
cdef double MAX_RELATIVE_SIGMA_STEP = 0.5

# The objective along the step, as a function of the step length t in [0, 1].
cdef struct LineModel:
    double sigma, sigma_step, epsilon, sigma_coefficient
    # At constant signs, Σ_in w r² = squares - 2 t cross_term + t² curvature. The outliers'
    # distances and the penalty have the derivative linear_slope + t penalty_curvature.
    double squares, cross_term, curvature, linear_slope, penalty_curvature
    # The changed rows at t = 0. The arrays of doubles are padded with rows of weight 0.
    Py_ssize_t count
    Py_ssize_t* row_indices
    double* weights
    double* signs
    double* residuals
    double* prediction_steps


cdef bint try_exact_line_search(NewtonSolver* newton, double previous_sigma) except -1 nogil:
    """From the end of a full step, try to move back to the minimum along it without a pass."""
    cdef const DesignView* z = &newton.design.z
    if not (
        newton.safe_path_lengths and newton.has_exact_hessian
        and newton.changed_row_count <= MAX_CHANGED_ROW_FRACTION * z.data_row_count
        and fabs(newton.sigma_step) <= MAX_RELATIVE_SIGMA_STEP * previous_sigma
    ):
        return False
    cdef MemoryBlock* mark = newton.design.workspace.last_block
    cdef LineModel model
    _init_constant_sign_terms(&model, newton, previous_sigma)
    _collect_changed_rows(&model, newton)
    cdef double step_length = 0, increment = 1
    for _ in range(BISECTION_COUNT):
        increment /= 2
        if _compute_line_slope(&model, step_length + increment) < 0:
            step_length += increment
    # Bisection does not resolve a much shorter step, and backtracking does.
    cdef bint is_resolved = step_length >= MIN_BACKTRACK_FACTOR
    if is_resolved:
        _shorten_step(newton, &model, step_length)
    release_blocks(newton.design.workspace, mark)
    return is_resolved


cdef void _init_constant_sign_terms(
    LineModel* model, NewtonSolver* newton, double sigma
) noexcept nogil:
    cdef Py_ssize_t p = newton.design.z.p
    cdef const double* sums = newton.previous_loss_sums
    cdef double* product = newton.step_derivative  # `_compute_step` overwrites it.
    cdef double epsilon = newton.epsilon
    cdef double signed_step = dot(newton.inlier_sums.signed_sum, newton.step, p)
    model.sigma, model.sigma_step, model.epsilon = sigma, newton.sigma_step, epsilon
    model.sigma_coefficient = newton.design.total_weight - epsilon ** 2 * sums[OUTLIER_WEIGHT]
    model.squares = sums[INLIER_SQUARES]
    model.cross_term = dot(sums + SCORE, newton.step, p) - epsilon * sigma * signed_step
    multiply_gram(newton.inlier_sums, newton.step, product)
    model.curvature = dot(product, newton.step, p)
    fill(product, 0, p)
    if newton.ridge:
        apply_ridge(newton.ridge, 2, newton.step, product)
    model.linear_slope = dot(product, newton.previous_beta, p) - 2 * epsilon * signed_step
    model.penalty_curvature = dot(product, newton.step, p)


cdef int _collect_changed_rows(LineModel* model, NewtonSolver* newton) except -1 nogil:
    cdef const DesignView* z = &newton.design.z
    cdef const int8_t* signs = newton.inlier_sums.signs
    cdef const int8_t* previous_signs = newton.inlier_sums.summed_signs
    cdef Py_ssize_t count = 0, stride, block_size, start, i, k
    cdef Py_ssize_t* rows = allocate_indices(
        newton.design.workspace, <Py_ssize_t>newton.changed_row_count + 1
    )
    for start from 0 <= start < z.data_row_count by WORD_SIZE:
        if _load_word(signs + start) != _load_word(previous_signs + start):
            for i in range(start, start + WORD_SIZE):  # Both arrays are padded with zeros.
                rows[count] = i
                count += signs[i] != previous_signs[i]
    model.count, model.row_indices, stride = count, rows, round_up(count, LANES)
    model.weights = allocate_zeros(newton.design.workspace, 4 * stride)
    model.signs, model.residuals = model.weights + stride, model.weights + 2 * stride
    model.prediction_steps = model.weights + 3 * stride
    for k from 0 <= k < count by BLOCK_SIZE:
        block_size = min(BLOCK_SIZE, count - k)
        _predict_indexed_rows(z, rows + k, block_size, newton.previous_beta, model.residuals + k)
        _predict_indexed_rows(z, rows + k, block_size, newton.step, model.prediction_steps + k)
    for k in range(count):
        model.weights[k] = get_weights_at(newton.design, rows[k])[0]
        model.signs[k] = previous_signs[rows[k]]
        model.residuals[k] = newton.y[rows[k]] - model.residuals[k]
    return 0


cdef double _compute_line_slope(const LineModel* model, double t) noexcept nogil:
    # A row's slope is w (σ' (1 - u²) - 2 u z·step) for u = clip(r / σ, ε). At a constant sign, u is
    # r / σ for an inlier and ±ε for an outlier.
    cdef double sigma = model.sigma + t * model.sigma_step, inverse_sigma = 1 / sigma
    cdef vec zero = broadcast(0), correction = zero, prediction_step, ratio, sign, u, constant_u
    cdef Py_ssize_t k
    for k from 0 <= k < model.count by LANES:
        prediction_step = load_double(model.prediction_steps + k)
        ratio = (load_double(model.residuals + k) - t * prediction_step) * inverse_sigma
        sign, u = load_double(model.signs + k), vec_clip(ratio, broadcast(model.epsilon))
        constant_u = model.epsilon * sign + mask_equal(sign, zero, ratio)
        correction += load_double(model.weights + k) * (constant_u - u) * (
            model.sigma_step * (constant_u + u) + 2 * prediction_step
        )
    cdef double squares = model.squares + t * (t * model.curvature - 2 * model.cross_term)
    return (
        model.sigma_step * (model.sigma_coefficient - squares * inverse_sigma * inverse_sigma)
        + 2 * (t * model.curvature - model.cross_term) * inverse_sigma
        + model.linear_slope + t * model.penalty_curvature + reduce_sum(correction)
    )


cdef void _shorten_step(NewtonSolver* newton, LineModel* model, double step_length) noexcept nogil:
    """Move to this fraction of the step, and update the objective from the changed rows."""
    cdef Py_ssize_t p = newton.design.z.p, k
    cdef Chunk chunk = Chunk(0, 0, newton.loss_sums, NULL)
    newton.path_length += (1 - step_length) * _measure_step(newton)
    copy(newton.beta, newton.previous_beta, p)
    copy(newton.loss_sums, newton.previous_loss_sums, SCORE + p)
    scal(newton.step, step_length, p)
    newton.sigma, newton.sigma_step = model.sigma, step_length * model.sigma_step
    _step_at_constant_signs(newton)
    for k in range(model.count):
        newton.inlier_sums.signs[model.row_indices[k]] = <int8_t>model.signs[k]
    for k from 0 <= k < model.count by BLOCK_SIZE:
        _update_signs(newton, model.row_indices + k, min(BLOCK_SIZE, model.count - k), chunk)
    _combine_loss_sums(newton)
