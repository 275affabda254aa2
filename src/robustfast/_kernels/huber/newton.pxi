"""Newton's method for Huber regression, on the coefficients and the scale together.

While no row crosses a breakpoint, the objective is

    σ (W - ε² W_out) + Σ_in w r² / σ + 2 ε Σ_out w |r| + βᵀPβ,

whose minimum has a closed form. Each step goes to that minimum, safeguarded by a line search.
A step's size is its root-mean-square change in the predictions and in σ, divided by σ.
"""

from libc.float cimport DBL_EPSILON
from libc.math cimport fabs, sqrt

from robustfast._kernels.core cimport (
    Status, Workspace, allocate_bytes, allocate_doubles, allocate_struct, allocate_zeros,
    parallel_reduce,
)
from robustfast._kernels.core.simd cimport asum, axpy, copy, dot, fill
from robustfast._kernels.design cimport (
    DesignView, NormalEquations, WeightedDesign, create_normal_equations, estimate_row_cost,
    prepare_normal_equations, solve_normal_equations,
)
from robustfast._kernels.linalg cimport Cholesky, RidgePenalty, apply_ridge, draw_null_vector
from robustfast._kernels.selection.scalar cimport median_of_three

cdef enum:
    MIN_SIGMA_ULPS = 1024  # Below this many ulps of 1 + ‖β‖₁, residuals are rounding errors.
    MIN_SIGMA_OVER_ROUNDING = 256  # The minimum σ, divided by a prediction's rounding error.

# The Hessian counts as singular if a pivot is below this fraction of its diagonal entry.
cdef double MIN_RELATIVE_PIVOT = 1e-12
# The Gram matrix is recomputed if removing rows shrinks a diagonal entry by more than this factor.
cdef double MAX_GRAM_CANCELLATION = 1e6
cdef double NEGLIGIBLE_STEP_SIZE = 1e-8  # The error after such a step is at rounding level.

# These bound the ratio of the next σ to the current one. Matrix-free steps are inexact, so they
# may only halve σ.
cdef double MIN_SQUARED_SIGMA_RATIO = 1e-8
cdef double MIN_SQUARED_SIGMA_RATIO_MATRIX_FREE = 0.25
cdef double INITIAL_SIGMA_GROWTH = 2
cdef double MAX_SIGMA_GROWTH = 1e10

cdef Py_ssize_t MIN_INCREMENTAL_ROW_COUNT = 1000  # With fewer rows, a full pass is as fast.

# The line search multiplies the length of a rejected step by a factor in this range.
cdef double MIN_BACKTRACK_FACTOR = 0.02
cdef double MAX_BACKTRACK_FACTOR = 0.6
# It attributes an increase in the objective to rounding only up to this multiple of σW.
cdef double MAX_RELATIVE_INCREASE = 1e-9
cdef enum:
    LINE_SEARCH_EXTRA_PASS_COUNT = 20  # It may exceed the pass limit by this much.


# The current point of a Huber problem, and Newton's method to improve it.
# The caller sets `y`, `tol`, `max_iter`, `beta` and `sigma` before `run_newton`.
cdef struct NewtonSolver:
    WeightedDesign* design
    RidgePenalty* ridge
    NormalEquations* equations
    InlierSums* inlier_sums
    const double* y
    double epsilon
    double tol      # In standard errors.
    bint is_sample  # If so, a singular Hessian is accepted. Its null directions do not change.
    Py_ssize_t max_iter, n_iter, pass_count
    Status status

    # The current point, and what `evaluate_objective` computes there.
    double* beta
    double sigma
    double* score  # The gradient in β times -σ/2, which is Σ w clip(r, εσ) z - σPβ.
    double objective, inlier_squares, outlier_weight, changed_row_count
    double sigma_coefficient     # W - ε² W_out, the coefficient of σ in the objective.
    double* loss_sums            # Those of loss.pxi.
    double* penalty_product      # Pβ
    bint fills_inlier_sums       # Whether the current pass also computes `inlier_sums`.

    # See breakpoints.pxi. The arrays are NULL if incremental steps are not used.
    double path_length
    bint is_incremental  # Whether the last step made no pass. If so, it is not an iteration.
    float* safe_path_lengths
    float* row_norms
    double* column_scales
    DesignView scaled_z  # Z divided by `column_scales`.

    # The step from that point.
    double* step
    double sigma_step
    double max_sigma_ratio    # It is squared after each step that reaches it.
    double* score_derivative  # The derivative of `score` in σ.
    double* step_derivative   # The derivative of `step` in `sigma_step`.
    double* previous_beta
    double* previous_loss_sums

    # If the Hessian is singular or not formed, `_compute_hessian_weights` approximates it.
    bint has_exact_hessian
    double* hessian_weights
    double* null_vector
    double damping


cdef NewtonSolver* create_newton_solver(
    WeightedDesign* design, RidgePenalty* ridge, double epsilon, bint matrix_free
) except NULL nogil:
    cdef Workspace* workspace = design.workspace
    cdef NewtonSolver* newton = <NewtonSolver*>allocate_struct(workspace, sizeof(NewtonSolver))
    cdef Py_ssize_t n = design.z.data_row_count, p = design.z.p
    newton.design, newton.ridge, newton.epsilon = design, ridge, epsilon
    newton.equations = create_normal_equations(design, n, ridge, matrix_free)
    newton.inlier_sums = create_inlier_sums(design, matrix_free)
    newton.beta = allocate_zeros(workspace, 10 * p + 2 * SCORE)
    newton.score, newton.score_derivative = newton.beta + p, newton.beta + 2 * p
    newton.step, newton.step_derivative = newton.beta + 3 * p, newton.beta + 4 * p
    newton.previous_beta, newton.null_vector = newton.beta + 5 * p, newton.beta + 6 * p
    newton.penalty_product, newton.loss_sums = newton.beta + 7 * p, newton.beta + 8 * p
    newton.previous_loss_sums = newton.loss_sums + SCORE + p
    newton.max_sigma_ratio, newton.damping = INITIAL_SIGMA_GROWTH, 1
    if not matrix_free and n >= MIN_INCREMENTAL_ROW_COUNT:
        newton.safe_path_lengths = <float*>allocate_bytes(workspace, 2 * n * sizeof(float))
        newton.row_norms = newton.safe_path_lengths + n  # A scan may read into this array.
        newton.column_scales, newton.scaled_z = allocate_doubles(workspace, 2 * p), design.z
        newton.scaled_z.inverse_scale = newton.column_scales + p
        fill(newton.column_scales, 1, p)
        copy(newton.scaled_z.inverse_scale, design.z.inverse_scale, p)
    return newton


cdef double compute_min_sigma(NewtonSolver* newton) noexcept nogil:
    return MIN_SIGMA_ULPS * DBL_EPSILON * (1 + asum(newton.beta, newton.design.z.p))


cdef int evaluate_objective(NewtonSolver* newton, bint needs_inlier_sums=True) except -1 nogil:
    """Make one pass. If `inlier_sums` is needed and empty, the same pass fills it."""
    cdef DesignView* z = &newton.design.z
    cdef InlierSums* inlier_sums = newton.inlier_sums
    cdef bint fills_sums = needs_inlier_sums and inlier_sums.is_empty
    newton.fills_inlier_sums = fills_sums
    cdef double* sums = parallel_reduce(
        newton.design.workspace, _sum_loss, newton, z.data_row_count,
        row_cost=2 * estimate_row_cost(z) + fills_sums * estimate_update_cost(inlier_sums),
        sum_count=_count_loss_sums(z) + fills_sums * inlier_sums.sum_count,
        scratch_size=fills_sums * inlier_sums.scratch_size, maximum_count=0,
        grain_size=get_grain_size(z.data_row_count),
    )
    if fills_sums:
        add_inlier_changes(inlier_sums, sums + _count_loss_sums(z))
    copy(newton.loss_sums, sums, SCORE + z.p)
    newton.path_length, newton.is_incremental = 0, False
    _combine_loss_sums(newton)
    return 0


cdef void _combine_loss_sums(NewtonSolver* newton) noexcept nogil:
    """Compute the objective and its derivatives from `loss_sums`."""
    cdef Py_ssize_t p = newton.design.z.p
    cdef const double* sums = newton.loss_sums
    newton.pass_count += 1
    newton.inlier_squares, newton.changed_row_count = sums[INLIER_SQUARES], sums[CHANGED_ROW_COUNT]
    newton.outlier_weight = sums[OUTLIER_WEIGHT]
    newton.sigma_coefficient = (
        newton.design.total_weight - newton.epsilon ** 2 * newton.outlier_weight
    )
    fill(newton.penalty_product, 0, p)
    if newton.ridge:
        apply_ridge(newton.ridge, 1, newton.beta, newton.penalty_product)
    newton.objective = (
        newton.sigma * newton.sigma_coefficient + newton.inlier_squares / newton.sigma
        + 2 * newton.epsilon * sums[OUTLIER_DISTANCES] + dot(newton.beta, newton.penalty_product, p)
    )
    copy(newton.score, sums + SCORE, p)
    axpy(newton.score, -newton.sigma, newton.penalty_product, p)


cdef Status run_newton(NewtonSolver* newton, Py_ssize_t max_pass_count) except <Status>-1 nogil:
    """Iterate until the next step is below `tol`, for at most `max_pass_count` passes."""
    cdef double tol = newton.tol
    cdef double step_size, rounding_size, standard_errors
    cdef bint is_regular, has_stable_signs
    cdef bint has_stepped = False, needs_final_step = not newton.is_sample
    cdef Py_ssize_t pass_limit = newton.pass_count + max_pass_count
    newton.sigma = max(newton.sigma, compute_min_sigma(newton))
    evaluate_objective(newton)
    while True:
        # With σ near rounding level, the step size is reliable only if no sign just changed.
        has_stable_signs = (
            newton.outlier_weight == 0 or (has_stepped and newton.changed_row_count == 0)
        )
        is_regular = _factor_hessian(newton)
        if not (is_regular or newton.is_sample):
            break
        step_size = _compute_step(newton)
        rounding_size = compute_min_sigma(newton) / (MIN_SIGMA_OVER_ROUNDING * newton.sigma)
        # This also bounds the change in any one inlier's prediction, in units of σ.
        standard_errors = step_size * sqrt(newton.design.z.data_row_count)
        if step_size <= min(NEGLIGIBLE_STEP_SIZE, tol):
            _apply_newton_step(newton)
            return Status.CONVERGED
        if step_size <= rounding_size and has_stable_signs:
            _apply_newton_step(newton)
            # An approximate Hessian can shrink a step below rounding level far from the
            # optimum, if the gradient is small.
            if newton.has_exact_hessian or rounding_size < tol or newton.outlier_weight == 0:
                return Status.CONVERGED
            break
        if standard_errors <= tol or (step_size <= rounding_size and not has_stepped):
            if not needs_final_step:
                return Status.CONVERGED
            needs_final_step = False  # One more step squares the error.
        elif newton.pass_count >= pass_limit or (
            newton.n_iter >= newton.max_iter and not newton.is_incremental
        ):
            break
        else:
            newton.n_iter += not newton.is_incremental
        newton.damping = min(1, step_size)
        _search_line(newton, pass_limit + LINE_SEARCH_EXTRA_PASS_COUNT)
        has_stepped = True
    return Status.STALLED if newton.n_iter < newton.max_iter else Status.ITERATION_LIMIT


cdef void _apply_newton_step(NewtonSolver* newton) noexcept nogil:
    axpy(newton.beta, 1, newton.step, newton.design.z.p)
    newton.sigma += newton.sigma_step


cdef bint _factor_hessian(NewtonSolver* newton) except -1 nogil:
    """Set up `equations` with the matrix A = Σ_in w z zᵀ + σP; return whether it is regular.

    A is the Hessian in β times σ/2. If it is singular, outliers are added with IRLS weights.
    """
    cdef DesignView* z = &newton.design.z
    cdef Cholesky* cholesky = newton.equations.cholesky
    cdef double* gram = newton.inlier_sums.gram
    cdef double total_weight = newton.design.total_weight
    cdef Py_ssize_t diagonal_stride = cholesky.leading_dimension + 1 if gram else 0, j
    update_inlier_sums(newton.inlier_sums, newton.changed_row_count)
    newton.changed_row_count = 0
    if cholesky:
        # Removing rows leaves rounding errors in proportion to the largest diagonal so far,
        # which `cholesky.reference_diagonal` holds.
        for j in range(z.p):
            if cholesky.reference_diagonal[j] > MAX_GRAM_CANCELLATION * max(
                gram[j * diagonal_stride], total_weight
            ):
                reset_inlier_sums(newton.inlier_sums)
                update_inlier_sums(newton.inlier_sums, z.data_row_count)
                fill(cholesky.reference_diagonal, 0, z.p)
        for j in range(z.p):
            cholesky.reference_diagonal[j] = max(
                cholesky.reference_diagonal[j], gram[j * diagonal_stride]
            )
        newton.has_exact_hessian = prepare_normal_equations(
            newton.equations, gram, weights=NULL, ridge_factor=newton.sigma,
            tolerance=MIN_RELATIVE_PIVOT,
        )
        if newton.has_exact_hessian:
            return True
        draw_null_vector(cholesky, newton.null_vector)
    if not newton.hessian_weights:
        newton.hessian_weights = allocate_doubles(newton.design.workspace, z.data_row_count)
    parallel_reduce(
        newton.design.workspace, _compute_hessian_weights, newton, z.data_row_count,
        row_cost=10 + estimate_row_cost(z),
    )
    return prepare_normal_equations(
        newton.equations, gram, newton.hessian_weights, ridge_factor=newton.sigma,
        tolerance=MIN_RELATIVE_PIVOT,
    )


cdef double _compute_step(NewtonSolver* newton) except -1 nogil:
    """Write `step` and `sigma_step`, and return the step's size."""
    cdef Py_ssize_t p = newton.design.z.p
    cdef double sigma = newton.sigma
    # For a new scale σ', the optimal step is A⁻¹(score + (σ' - σ) score_derivative).
    cdef Py_ssize_t j
    for j in range(p):
        newton.score_derivative[j] = (
            newton.epsilon * newton.inlier_sums.signed_sum[j] - newton.penalty_product[j]
        )
    copy(newton.step, newton.score, p)
    copy(newton.step_derivative, newton.score_derivative, p)
    solve_normal_equations(newton.equations, newton.step)
    solve_normal_equations(newton.equations, newton.step_derivative)
    cdef double squared_decrement = dot(newton.score, newton.step, p) / sigma / sigma
    cdef double cross_term = dot(newton.score, newton.step_derivative, p) / sigma
    cdef double quadratic_term = dot(newton.score_derivative, newton.step_derivative, p)

    # After that step, Σ_in w r² is σ² constant_term + σ'² quadratic_term. The derivative in σ'
    # is 0 if that equals σ'² sigma_coefficient.
    cdef double constant_term = (
        newton.inlier_squares / sigma / sigma
        - (squared_decrement - 2 * cross_term + quadratic_term)
    )
    cdef double denominator = newton.sigma_coefficient - quadratic_term
    cdef double sigma_ratio = newton.max_sigma_ratio
    if denominator > 0 and constant_term < denominator * sigma_ratio * sigma_ratio:
        sigma_ratio = sqrt(max(
            constant_term / denominator,
            MIN_SQUARED_SIGMA_RATIO if newton.inlier_sums.gram
            else MIN_SQUARED_SIGMA_RATIO_MATRIX_FREE,
        ))
        newton.max_sigma_ratio = INITIAL_SIGMA_GROWTH
    else:
        newton.max_sigma_ratio = min(sigma_ratio * sigma_ratio, MAX_SIGMA_GROWTH)
    newton.sigma_step = max(sigma_ratio * sigma, compute_min_sigma(newton)) - sigma
    axpy(newton.step, newton.sigma_step, newton.step_derivative, p)
    return sqrt(
        fabs(squared_decrement) / newton.design.total_weight + (newton.sigma_step / sigma) ** 2
    )


cdef double _compute_slope(NewtonSolver* newton) noexcept nogil:
    """Return the directional derivative of the objective along the step."""
    return (
        (newton.sigma_coefficient - newton.inlier_squares / newton.sigma / newton.sigma)
        * newton.sigma_step
        - 2 * dot(newton.score, newton.step, newton.design.z.p) / newton.sigma
    )


cdef int _search_line(NewtonSolver* newton, Py_ssize_t pass_limit) except -1 nogil:
    """Move along the step, and backtrack until the objective does not increase."""
    cdef Py_ssize_t p = newton.design.z.p
    cdef double previous_sigma = newton.sigma, previous_objective = newton.objective
    cdef double initial_slope = _compute_slope(newton)
    cdef double max_increase = min(
        compute_min_sigma(newton) / MIN_SIGMA_OVER_ROUNDING, MAX_RELATIVE_INCREASE * previous_sigma
    )
    max_increase *= newton.design.total_weight
    cdef double step_length = 1, slope, increase
    copy(newton.previous_beta, newton.beta, p)
    copy(newton.previous_loss_sums, newton.loss_sums, SCORE + p)
    if not try_incremental_step(newton):
        _apply_newton_step(newton)
        evaluate_objective(newton)
    while True:
        slope, increase = _compute_slope(newton), newton.objective - previous_objective
        if slope <= 0 or increase <= max_increase or step_length == 0:
            return 0
        newton.max_sigma_ratio = INITIAL_SIGMA_GROWTH
        if step_length == 1 and try_exact_line_search(newton, previous_sigma):
            return 0
        # Backtrack to the intersection of the tangents at the two ends.
        step_length *= median_of_three(
            MIN_BACKTRACK_FACTOR, (slope - increase / step_length) / (slope - initial_slope),
            MAX_BACKTRACK_FACTOR,
        )
        if newton.pass_count >= pass_limit:
            step_length = 0
        copy(newton.beta, newton.previous_beta, p)
        axpy(newton.beta, step_length, newton.step, p)
        newton.sigma = previous_sigma + step_length * newton.sigma_step
        evaluate_objective(newton)
