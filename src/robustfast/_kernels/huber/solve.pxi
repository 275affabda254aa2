"""The initial point of each method, and the fallbacks of those that use a Cholesky factor."""

from libc.math cimport INFINITY, fabs, sqrt

from robustfast._kernels.core cimport (
    Chunk, MemoryBlock, Status, allocate_doubles, allocate_indices, allocate_zeros, parallel_reduce,
    release_blocks,
)
from robustfast._kernels.core.simd cimport LANES, asum, axpy, copy, fill
from robustfast._kernels.design cimport (
    DesignView, StandardizedTarget, WeightedDesign, multiply_design, sample_rows,
)
from robustfast._kernels.linalg cimport RidgePenalty
from robustfast._kernels.quantile cimport QuantileFit, fit_quantile
from robustfast._kernels.selection.scalar cimport gather, select_deviation, select_rank

cdef enum:
    # Newton's method needs more passes only as σ → 0, where the problem becomes LAD regression.
    MAX_NEWTON_PASS_COUNT = 30
    MAX_REFINEMENT_PASS_COUNT = 10  # After the interior-point method, the optimum is close.
    MATRIX_FREE_PASSES_PER_ITERATION = 4  # A fallback is slow, so the limit follows `max_iter`.

    # A sample has one row in SAMPLE_STRIDE, but enough rows to determine the coefficients.
    SAMPLE_STRIDE = 16
    MIN_SAMPLE_ROWS_PER_COLUMN = 15
    MIN_SAMPLE_SIZE = 100
    MIN_SAMPLE_REDUCTION = 3  # A sample that is not this many times smaller saves no time.

    # With fewer rows for each column, any p rows hold a large share of the weight.
    MIN_DOMINATED_ROWS_PER_COLUMN = 8

    MAX_ANDERSON_SAMPLE_PASS_COUNT = 24
    MAX_ANDERSON_PASS_COUNT = 400

# A sample's optimum is itself about this far from the optimum on all rows.
cdef double NEWTON_SAMPLE_TOL = 2  # In standard errors.
cdef double ANDERSON_SAMPLE_TOL = 0.03  # In units of σ.

cdef double INITIAL_SIGMA_OVER_SPREAD = 1.5  # For normal errors, σ is about 1.5 times the MAD.
cdef double LAD_SIGMA_QUANTILE = 0.6  # This quantile of the LAD fit's nonzero |r| estimates σ.
cdef double MAX_EPSILON = 1e100  # It keeps ε² finite.
cdef double GATHER_COST = 30  # The `row_cost` of one cache miss.

cpdef enum Method:
    NEWTON
    NEWTON_FROM_LAD
    INTERIOR_POINT
    ANDERSON  # From here on, the methods form no Gram matrix.
    MATRIX_FREE_NEWTON
    MATRIX_FREE_INTERIOR_POINT

cdef struct HuberOptions:
    Method method
    RidgePenalty* ridge
    double epsilon
    double tol                    # In standard errors.
    Py_ssize_t max_iter
    Py_ssize_t max_product_count  # For MATRIX_FREE_INTERIOR_POINT.
    const double* initial_beta    # NULL for no warm start.
    double initial_sigma

cdef struct GatherArgs:
    double* out
    const double* values
    const Py_ssize_t* row_indices

cdef struct SavedPoint:
    double* beta
    double sigma, objective


cdef NewtonSolver* fit_huber(
    WeightedDesign* design, StandardizedTarget* target, HuberOptions options
) except NULL nogil:
    """Return a solver at the final point, which is allocated from the design's workspace."""
    cdef Method method = options.method
    cdef NewtonSolver* newton = create_newton_solver(
        design, options.ridge, min(options.epsilon, MAX_EPSILON), method >= Method.ANDERSON
    )
    newton.y, newton.tol, newton.max_iter = target.values, options.tol, options.max_iter
    _start_from_median(newton, target)
    if method <= Method.NEWTON_FROM_LAD and not options.initial_beta and _has_dominant_rows(newton):
        if _start_from_lad(newton, target, tests_optimality=not newton.ridge):
            newton.status, newton.n_iter = Status.CONVERGED, 1
            return newton
    elif options.initial_beta:
        copy(newton.beta, options.initial_beta, design.z.p)
        newton.sigma = options.initial_sigma
    elif method == Method.NEWTON_FROM_LAD:
        _start_from_lad(newton, target)
    elif method in (Method.NEWTON, Method.MATRIX_FREE_NEWTON) and options.max_iter > 1:
        _start_from_sample(newton)

    if method == Method.ANDERSON:
        newton.status, newton.n_iter = _solve_with_anderson(newton), 1
    elif method == Method.MATRIX_FREE_NEWTON:
        newton.status = run_newton(newton, MATRIX_FREE_PASSES_PER_ITERATION * options.max_iter)
    elif method == Method.MATRIX_FREE_INTERIOR_POINT:
        newton.status = run_interior_point(newton, target.spread, options.max_product_count)
    else:
        newton.status = _solve_with_cholesky(newton, target, method != Method.INTERIOR_POINT)
    return newton


cdef Status _solve_with_cholesky(
    NewtonSolver* newton, StandardizedTarget* target, bint starts_with_newton
) except <Status>-1 nogil:
    cdef Status status = Status.STALLED
    if starts_with_newton:
        status = run_newton(newton, MAX_NEWTON_PASS_COUNT)
    else:
        evaluate_objective(newton, needs_inlier_sums=False)
    if status != Status.STALLED:
        return status
    cdef double* beta = allocate_doubles(newton.design.workspace, newton.design.z.p)
    cdef SavedPoint saved_point = SavedPoint(beta, sigma=0, objective=INFINITY)
    _keep_better_point(newton, &saved_point)
    # A stall at a stable σ with a regular Hessian indicates rows of high leverage, not σ → 0.
    if fabs(newton.sigma_step) <= newton.sigma / 2 and newton.has_exact_hessian:
        _start_from_lad(newton, target)
        status = run_newton(newton, MAX_NEWTON_PASS_COUNT)
        if status == Status.CONVERGED:
            return status
        _keep_better_point(newton, &saved_point)
    cdef bint converged = run_interior_point(newton, target.spread, 0) == Status.CONVERGED
    if not converged or newton.sigma > compute_min_sigma(newton):
        status = run_newton(newton, MAX_REFINEMENT_PASS_COUNT)
    if converged or status == Status.CONVERGED:
        return Status.CONVERGED
    _keep_better_point(newton, &saved_point)
    if not newton.ridge:
        # The simplex method forms no Gram matrix, so it tolerates a wider range of weights.
        if _start_from_lad(newton, target, tests_optimality=True):
            return Status.CONVERGED
        newton.objective = INFINITY
        _keep_better_point(newton, &saved_point)
    return status


cdef bint _has_dominant_rows(NewtonSolver* newton) except -1 nogil:
    """Return whether p rows hold 1 - 1 / ε² of the weight, as the optimum σ = 0 requires."""
    cdef WeightedDesign* design = newton.design
    cdef Py_ssize_t n = design.z.data_row_count, p = design.z.p
    if not design.weights or n < MIN_DOMINATED_ROWS_PER_COLUMN * p:
        return False
    cdef double min_weight = design.total_weight * (1 - 1 / newton.epsilon ** 2)
    if min_weight > 2 * p:  # The scaled weights are below 2.
        return False
    cdef double* weights = allocate_doubles(design.workspace, n)
    copy(weights, design.weights, n)
    select_rank(weights, n, n - p)
    return asum(weights + n - p, p) >= min_weight


cdef void _start_from_median(NewtonSolver* newton, StandardizedTarget* target) noexcept nogil:
    """Start from the constant fit at the median of y."""
    newton.beta[0] = target.location * newton.design.z.inverse_scale[0]
    newton.sigma = INITIAL_SIGMA_OVER_SPREAD * target.spread


cdef void _copy_point(NewtonSolver* newton, NewtonSolver* source) noexcept nogil:
    copy(newton.beta, source.beta, newton.design.z.p)
    newton.sigma = source.sigma


cdef NewtonSolver* _create_sample_solver(NewtonSolver* newton) except? NULL nogil:
    """Return a solver at the same point on a row sample, or NULL if there are too few rows."""
    cdef WeightedDesign* design = newton.design
    cdef Py_ssize_t n = design.z.data_row_count
    cdef Py_ssize_t sample_size = max(
        n // SAMPLE_STRIDE, MIN_SAMPLE_ROWS_PER_COLUMN * design.z.p, MIN_SAMPLE_SIZE
    )
    if MIN_SAMPLE_REDUCTION * sample_size > n:
        return NULL
    cdef Py_ssize_t* row_indices = allocate_indices(design.workspace, sample_size)
    cdef WeightedDesign* sample = sample_rows(design, sample_size, row_indices)
    cdef NewtonSolver* solver = create_newton_solver(
        sample, newton.ridge, newton.epsilon, matrix_free=not newton.inlier_sums.gram
    )
    cdef double* y = allocate_doubles(design.workspace, sample.z.data_row_count + LANES)
    cdef GatherArgs args = GatherArgs(y, newton.y, row_indices)
    parallel_reduce(design.workspace, _gather_chunk, &args, sample.z.data_row_count, GATHER_COST)
    fill(y + sample.z.data_row_count, 0, LANES)
    solver.y = y
    solver.tol, solver.max_iter, solver.is_sample = NEWTON_SAMPLE_TOL, MAX_NEWTON_PASS_COUNT, True
    _copy_point(solver, newton)
    return solver


cdef void _gather_chunk(void* raw_args, Chunk chunk) noexcept nogil:
    cdef GatherArgs* args = <GatherArgs*>raw_args
    gather(
        args.out + chunk.start, args.values, args.row_indices + chunk.start,
        chunk.stop - chunk.start,
    )


cdef int _start_from_sample(NewtonSolver* newton) except -1 nogil:
    cdef MemoryBlock* mark = newton.design.workspace.last_block
    cdef NewtonSolver* sample_solver = _create_sample_solver(newton)
    if sample_solver:
        _start_from_sample(sample_solver)
        run_newton(sample_solver, MAX_NEWTON_PASS_COUNT)
        set_column_scales(newton, sample_solver)
        _copy_point(newton, sample_solver)
    release_blocks(newton.design.workspace, mark)
    return 0


cdef Status _solve_with_anderson(NewtonSolver* newton) except <Status>-1 nogil:
    """Run Anderson acceleration on a sample, and if that converges, on all rows."""
    cdef const DesignView* z = &newton.design.z
    cdef NewtonSolver* sample_solver = _create_sample_solver(newton)
    cdef AndersonSolver* anderson = create_anderson_solver(
        sample_solver.design if sample_solver else newton.design
    )
    if sample_solver:
        if run_anderson(
            anderson, sample_solver, ANDERSON_SAMPLE_TOL, MAX_ANDERSON_SAMPLE_PASS_COUNT
        ) != Status.CONVERGED:
            return Status.STALLED
        _copy_point(newton, sample_solver)
    # The pass limit estimates the cost of Newton's method, whose Gram matrix costs about one pass
    # for every 16 columns.
    return run_anderson(
        anderson, newton, tol=min(NEGLIGIBLE_STEP_SIZE, newton.tol / sqrt(z.data_row_count)),
        max_pass_count=min(12 + z.p // 12, MAX_ANDERSON_PASS_COUNT),
    )


cdef int _keep_better_point(NewtonSolver* newton, SavedPoint* saved_point) except -1 nogil:
    """Set both the current and the saved point to the one with the lower objective."""
    if newton.objective <= saved_point.objective:
        copy(saved_point.beta, newton.beta, newton.design.z.p)
        saved_point.sigma, saved_point.objective = newton.sigma, newton.objective
        return 0
    copy(newton.beta, saved_point.beta, newton.design.z.p)
    newton.sigma = saved_point.sigma
    return evaluate_objective(newton)


cdef bint _start_from_lad(
    NewtonSolver* newton, StandardizedTarget* target, bint tests_optimality=False
) except -1 nogil:
    """Start from the LAD fit, which interpolates the rows of extreme leverage or weight.

    Such a row is an inlier only in a thin slab of β, which Newton's method is slow to find. With
    `tests_optimality`, return whether the duals prove that fit optimal, with σ = 0.
    """
    cdef WeightedDesign* design = newton.design
    cdef Py_ssize_t n = design.z.data_row_count
    cdef double* duals = allocate_zeros(design.workspace, n) if tests_optimality else NULL
    cdef QuantileFit* fit = fit_quantile(design, target, 0.5, penalty=NULL, duals=duals)
    copy(newton.beta, fit.beta, design.z.p)
    if duals and fit.status == Status.CONVERGED and _is_zero_sigma_optimal(newton, duals):
        newton.sigma = compute_min_sigma(newton)
        evaluate_objective(newton, needs_inlier_sums=False)
        return True
    cdef double* residuals = allocate_doubles(design.workspace, n)
    multiply_design(design, newton.beta, n, residuals)
    axpy(residuals, -1, newton.y, n)
    newton.sigma = select_deviation(residuals, n, center=0, fraction=LAD_SIGMA_QUANTILE)
    return False


cdef bint _is_zero_sigma_optimal(NewtonSolver* newton, const double* duals) noexcept nogil:
    # Each dual is w h, in the terms of interior_point.pxi, where the bound on Σ w h² is derived.
    cdef WeightedDesign* design = newton.design
    cdef double squared_norm = 0, weight
    cdef Py_ssize_t i
    for i in range(design.z.data_row_count):
        weight = design.weights[i] if design.weights else 1
        squared_norm += fabs(duals[i]) * min(fabs(duals[i]) / weight, 0.5)
    return 4 * newton.epsilon ** 2 * squared_norm <= design.total_weight
