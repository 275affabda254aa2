"""Mehrotra's interior-point method for Huber regression, which converges even as σ → 0.

The dual maximizes Σ w h y over |h| ≤ ½, subject to Zᵀ(w h) = Pβ / 2ε and Σ w h² ≤ W / 4ε². The last
constraint has the multiplier κ = 2εσ. The bounds on h have the slacks a = ½ - h and b = ½ + h, and
the multipliers `above` and `below`. At the optimum a row's residual is κ h + above - below, and on
the central path a · above = b · below = μ · mu_factor. A row's barrier thus has the weight
w · mu_factor. The factor is 1 unless w is so small that the row barely affects the Newton system.
Such a row would otherwise come close to its bounds, and limit the length of every step.

Eliminating each row's variables from the Newton system leaves the normal equations for the step in
β, with row weights w d, bordered by one row and column for the step in κ. Here
d = 1 / (κ + above / a + below / b). A Cholesky factor solves these. For a wide sparse Z, the
matrix-free solver in row_system.pxi eliminates the steps in β and κ instead.
"""

from libc.float cimport DBL_EPSILON
from libc.math cimport fabs, sqrt

from robustfast._kernels.core cimport (
    BLOCK_SIZE, Chunk, Status, Workspace, allocate_struct, allocate_zeros, parallel_reduce,
)
from robustfast._kernels.core.simd cimport (
    LANES, asum, axpy, broadcast, copy, dot, fill, load_double, reduce_max, reduce_sum, round_up,
    store, vec, vec_max,
)
from robustfast._kernels.design cimport (
    DesignView, NormalEquations, WeightedDesign, accumulate_rows, estimate_row_cost, get_weights_at,
    multiply_design, predict_rows, prepare_normal_equations, solve_normal_equations,
)
from robustfast._kernels.linalg cimport apply_ridge
from robustfast._kernels.selection.scalar cimport median_of_three, select_deviation, select_rank

# Each array has one entry for each row, and is padded with rows of weight 0.
cdef struct RowVariables:
    double* weight
    double* mu_factor
    double* residual
    double* above
    double* below
    double* a
    double* b
    double* d
    double* equation_weight  # w d
    double* rhs              # The step in h is d (rhs - prediction_step - h kappa_step).
    double* prediction_step
    double* above_step
    double* below_step
    double* b_step           # It equals the step in h, and minus the step in a.
    double* solved_step      # The step in h from `RowSystem`.

# The indices of the sums that set up the Newton system.
cdef enum:
    DUALITY_GAP        # Σ w (a above + b below)
    SQUARED_DUAL_NORM  # Σ w h²
    KAPPA_DIAGONAL     # Σ w d h²
    KAPPA_RHS          # Σ w d h rhs
    BETA_RHS           # Σ w (h + d rhs) z, which has p entries. The border Σ w d h z follows.

# The indices of the sums that describe a direction.
cdef enum:
    INVERSE_MAX_STEP_LENGTH  # This one is merged as a maximum.
    GAP_LINEAR_TERM          # The duality gap is quadratic in the step length.
    GAP_QUADRATIC_TERM
    DIRECTION_SUM_COUNT

cdef enum:
    MAX_INTERIOR_ITERATION_COUNT = 80
    # The Hessian is ill-conditioned by design, so only pivots at rounding level are skipped.
    MIN_INTERIOR_PIVOT_ULPS = 16
    # After a predictor shorter than the inverse of this, the second-order term is scaled down.
    CORRECTION_STEP_FACTOR = 10

cdef double MIN_BARRIER_WEIGHT_FRACTION = 0.25  # It is relative to the mean weight, at most.
# If no factor would exceed this, all stay 1. Among tied optima, a weight of k then selects the same
# one as k copies of its row.
cdef double MAX_ORDINARY_MU_FACTOR = 1e3
cdef double MAX_MU_FACTOR = 1e30  # It keeps the products of the multipliers finite.
cdef double FRACTION_TO_BOUNDARY = 0.995
cdef double MIN_MU_OVER_SPREAD = 0.125  # For the start, if Newton's method has reached σ = 0.
cdef double INITIAL_MU_QUANTILE = 0.75  # μ starts at or above this quantile of the nonzero |r|.
# A shorter step at a higher infeasibility means that μ is too small for the residuals.
cdef double MIN_STEP_LENGTH = 0.05
cdef double MIN_RESTART_INFEASIBILITY = 0.5
# The method stops at this μ / κ, and has converged if the infeasibility is below its tolerance.
cdef double RELATIVE_MU_TOL = 1e-10
cdef double INFEASIBILITY_TOL = 1e-6
# Matrix-free steps are inexact, so their tolerance on μ is relative to the larger of κ and the
# spread of y. The errors of the rows' equations, and the resolution of σ, are larger by the ratio.
cdef double MATRIX_FREE_MU_TOL = 1e-11
cdef double ROW_ERROR_OVER_MU = 10
# They skip the predictor, and multiply μ by (1 - previous step length)², or by this minimum.
cdef double MIN_CENTERING_FACTOR = 0.02
cdef double INITIAL_STEP_LENGTH = 0.7
cdef double MAX_UNCENTERED_RESIDUAL = 1e3  # In units of the initial μ.


cdef struct InteriorPointSolver:
    WeightedDesign* design
    NormalEquations* equations
    RowSystem* row_system  # NULL if `equations` has a Cholesky factor.
    RowVariables rows
    double* beta
    double* step
    double* border
    double* solved_border  # The solution of the normal equations for `border`.
    double mu, target_mu, step_length, ridge_factor
    double correction_weight  # The weight of the predictor's second-order term.
    double infeasibility      # The dual equations' residual, relative to its initial value.
    double barrier_weight     # The total weight of the complementarity products.
    # The multiplier κ belongs to the constraint Σ w h² + slack = norm_bound.
    double kappa, kappa_step, slack, slack_step, norm_bound
    double squared_dual_norm, kappa_diagonal


cdef InteriorPointSolver* _create_interior_point_solver(
    WeightedDesign* design, NormalEquations* equations
) except NULL nogil:
    cdef Workspace* workspace = design.workspace
    cdef InteriorPointSolver* solver = <InteriorPointSolver*>allocate_struct(
        workspace, sizeof(InteriorPointSolver)
    )
    cdef Py_ssize_t n = design.z.data_row_count, p = design.z.p, k
    # The arrays are an odd number of cache lines apart, so they do not compete for cache sets.
    cdef Py_ssize_t stride = round_up(n, 16) + 8
    cdef Py_ssize_t array_count = sizeof(RowVariables) // sizeof(double*)
    cdef double* memory = allocate_zeros(workspace, array_count * stride)
    for k in range(array_count):
        (<double**>&solver.rows)[k] = memory + k * stride
    solver.design, solver.equations = design, equations
    for k in range(n):
        solver.rows.weight[k] = solver.rows.mu_factor[k] = get_weights_at(design, k)[0]
    # The largest weights determine β. Raising their barriers would square their ratios in the
    # normal equations, so the threshold stays below them.
    cdef double min_barrier_weight = MIN_BARRIER_WEIGHT_FRACTION * min(
        design.total_weight / n, select_rank(solver.rows.mu_factor, n, max(0, n - p))
    )
    if MAX_ORDINARY_MU_FACTOR * select_rank(solver.rows.mu_factor, n, 0) > min_barrier_weight:
        min_barrier_weight = 0
    fill(solver.rows.mu_factor, 1, stride)
    for k in range(n):
        solver.rows.mu_factor[k] = median_of_three(
            1, min_barrier_weight / solver.rows.weight[k], MAX_MU_FACTOR
        )
    solver.step = allocate_zeros(workspace, 3 * p)
    solver.border, solver.solved_border = solver.step + p, solver.step + 2 * p
    return solver


cdef Status run_interior_point(
    NewtonSolver* newton, double spread, Py_ssize_t max_product_count
) except <Status>-1 nogil:
    """Move the point in `newton` to the optimum. If it is matrix-free, P must be ρ I or absent."""
    cdef WeightedDesign* design = newton.design
    cdef InteriorPointSolver* solver = _create_interior_point_solver(design, newton.equations)
    cdef RowVariables rows = solver.rows
    cdef Py_ssize_t n = design.z.data_row_count
    solver.beta, solver.ridge_factor = newton.beta, 1 / (2 * newton.epsilon)
    solver.norm_bound = design.total_weight * solver.ridge_factor ** 2
    solver.barrier_weight = 2 * dot(rows.weight, rows.mu_factor, n) + solver.norm_bound
    multiply_design(design, newton.beta, n, rows.prediction_step)
    copy(rows.residual, newton.y, n)
    axpy(rows.residual, -1, rows.prediction_step, n)
    copy(rows.rhs, rows.residual, n)  # `select_deviation` overwrites its input.
    cdef double mu = select_deviation(rows.rhs, n, center=0, fraction=INITIAL_MU_QUANTILE)
    if newton.equations.cholesky:
        fill(newton.equations.cholesky.reference_diagonal, 0, design.z.p)
    else:
        solver.row_system = create_row_system(
            design, rows, solver.ridge_factor * newton.ridge.values[1] if newton.ridge else 0,
            max_product_count,
        )
    cdef double* sums = _center_rows(solver, max(mu, newton.sigma, MIN_MU_OVER_SPREAD * spread))
    cdef Py_ssize_t max_iter = min(newton.max_iter, newton.n_iter + MAX_INTERIOR_ITERATION_COUNT)
    cdef Status status = Status.ITERATION_LIMIT
    cdef bint is_feasible
    while status == Status.ITERATION_LIMIT and newton.n_iter < max_iter:
        if solver.row_system:
            status = _prepare_matrix_free_step(solver, newton.y, spread)
            if status != Status.ITERATION_LIMIT:
                break
        else:
            _run_predictor(solver, sums)
        sums = _run_corrector(solver)
        newton.n_iter += 1
        if (
            solver.step_length < MIN_STEP_LENGTH
            and solver.infeasibility > MIN_RESTART_INFEASIBILITY
        ):
            # Some residuals must change by much more than μ, so restart with a larger μ.
            sums = _center_rows(solver, max(solver.mu, solver.kappa) * 2 / solver.step_length)
        if not solver.row_system and solver.mu <= max(
            RELATIVE_MU_TOL * solver.kappa, DBL_EPSILON * (1 + asum(newton.beta, design.z.p))
        ):
            is_feasible = solver.infeasibility < INFEASIBILITY_TOL
            status = Status.CONVERGED if is_feasible else Status.STALLED
    newton.sigma = max(solver.kappa * solver.ridge_factor, compute_min_sigma(newton))
    if solver.row_system:
        newton.sigma = max(newton.sigma, ROW_ERROR_OVER_MU * MATRIX_FREE_MU_TOL * spread)
    evaluate_objective(newton)
    return status


cdef Status _prepare_matrix_free_step(
    InteriorPointSolver* solver, const double* y, double spread
) except <Status>-1 nogil:
    """Return the status of the current point, and set the next step's target and tolerance."""
    cdef RowSystem* system = solver.row_system
    cdef double mu_tol = MATRIX_FREE_MU_TOL * max(spread, solver.kappa)
    cdef double row_error = measure_row_error(system, y, solver.beta, solver.kappa)
    cdef double error = max(solver.mu, row_error / ROW_ERROR_OVER_MU)
    if error < mu_tol and is_stationary(system, solver.beta):
        return Status.CONVERGED
    cdef double factor = (1 - (solver.step_length or INITIAL_STEP_LENGTH)) ** 2
    solver.target_mu = max(
        solver.mu * max(factor, MIN_CENTERING_FACTOR), mu_tol / ROW_ERROR_OVER_MU
    )
    system.tol = max(error, mu_tol) / 2
    return Status.ITERATION_LIMIT if system.remaining_product_count > 0 else Status.STALLED


cdef double* _center_rows(InteriorPointSolver* solver, double mu) except NULL nogil:
    """Put each row on its central path for `mu`, and return the sums of `_apply_interior_step`.

    Only the dual equations remain infeasible.
    """
    cdef RowVariables rows = solver.rows
    cdef Py_ssize_t i, n = round_up(solver.design.z.data_row_count, LANES)
    cdef double ratio, smaller_slack
    # The smaller slack s solves μ / s - μ / (1 - s) = |r|.
    for i in range(n):
        ratio = fabs(rows.residual[i]) / (mu * rows.mu_factor[i])
        rows.b[i] = 2 / (ratio + 2 + sqrt(ratio * ratio + 4))
    for i in range(n):
        smaller_slack = rows.b[i]
        rows.a[i] = smaller_slack if rows.residual[i] > 0 else 1 - smaller_slack
        rows.b[i] = 1 - smaller_slack if rows.residual[i] > 0 else smaller_slack
    for i in range(n):
        rows.above[i] = mu * rows.mu_factor[i] / rows.a[i]
        rows.below[i] = mu * rows.mu_factor[i] / rows.b[i]
    # `RowSystem` divides the error of the dual equations by a tiny ρ, so it starts from h = 0.
    for i in range(n if solver.row_system else 0):
        if fabs(rows.residual[i]) < MAX_UNCENTERED_RESIDUAL * mu:
            rows.a[i] = rows.b[i] = 0.5
            rows.above[i] = max(rows.residual[i], 0) + mu * rows.mu_factor[i]
            rows.below[i] = rows.above[i] - rows.residual[i]
    solver.infeasibility, solver.step_length = 1, 0
    solver.kappa, solver.slack = mu, solver.norm_bound
    return _apply_interior_step(solver)


cdef double* _apply_interior_step(InteriorPointSolver* solver) except NULL nogil:
    """Update all variables, and return the sums that set up the next predictor."""
    cdef DesignView* z = &solver.design.z
    axpy(solver.beta, solver.step_length, solver.step, z.p)
    solver.kappa += solver.step_length * solver.kappa_step
    solver.slack += solver.step_length * solver.slack_step
    solver.infeasibility *= 1 - solver.step_length
    solver.target_mu = solver.correction_weight = 0
    cdef double* sums = parallel_reduce(
        solver.design.workspace, _apply_row_steps, solver, z.data_row_count,
        row_cost=40 + estimate_row_cost(z), sum_count=BETA_RHS + 2 * z.p,
    )
    solver.mu = (sums[DUALITY_GAP] + solver.kappa * solver.slack) / solver.barrier_weight
    solver.squared_dual_norm, solver.kappa_diagonal = sums[SQUARED_DUAL_NORM], sums[KAPPA_DIAGONAL]
    return sums


cdef int _run_predictor(InteriorPointSolver* solver, double* sums) except -1 nogil:
    """Factor the normal equations, and set up the corrector from the current `sums`."""
    cdef DesignView* z = &solver.design.z
    cdef double kappa_rhs = sums[KAPPA_RHS]
    copy(solver.step, sums + BETA_RHS, z.p)
    copy(solver.border, sums + BETA_RHS + z.p, z.p)
    prepare_normal_equations(
        solver.equations, gram=NULL, weights=solver.rows.equation_weight,
        ridge_factor=solver.ridge_factor, tolerance=MIN_INTERIOR_PIVOT_ULPS * DBL_EPSILON,
    )
    copy(solver.solved_border, solver.border, z.p)
    solve_normal_equations(solver.equations, solver.solved_border)
    # Mehrotra's centering parameter is the cube of the predictor's reduction of μ.
    solver.target_mu = solver.mu * min(1, _compute_direction(solver, &kappa_rhs) / solver.mu) ** 3
    solver.correction_weight = min(1, CORRECTION_STEP_FACTOR * solver.step_length)
    return 0


cdef double* _run_corrector(InteriorPointSolver* solver) except NULL nogil:
    """Step toward the central path at `target_mu`, and return the new point's sums."""
    cdef DesignView* z = &solver.design.z
    cdef double* sums = parallel_reduce(
        solver.design.workspace, _sum_corrector_rhs, solver, z.data_row_count,
        row_cost=20 + estimate_row_cost(z), sum_count=BETA_RHS + z.p,
    )
    copy(solver.step, sums + BETA_RHS, z.p)
    _compute_direction(solver, sums + KAPPA_RHS)
    return _apply_interior_step(solver)


cdef double _compute_direction(InteriorPointSolver* solver, double* kappa_rhs) except -1 nogil:
    """Solve for the right-hand side in `step` and `kappa_rhs[0]`; return μ after that step.

    It writes the steps of all variables, and `step_length`.
    """
    cdef DesignView* z = &solver.design.z
    cdef double target_slack = solver.target_mu * solver.norm_bound
    target_slack = (
        target_slack - solver.correction_weight * solver.kappa_step * solver.slack_step
    ) / solver.kappa
    cdef double constraint_rhs = (solver.squared_dual_norm - solver.norm_bound + target_slack) / 2
    if solver.row_system:
        solver.kappa_step = solve_row_system(
            solver.row_system, solver.beta, solver.step, 2 * solver.kappa / solver.slack,
            constraint_rhs,
        )
    else:
        if solver.equations.ridge:
            apply_ridge(solver.equations.ridge, -solver.ridge_factor, solver.beta, solver.step)
        solve_normal_equations(solver.equations, solver.step)
        # The denominator is the Schur complement of the normal equations.
        solver.kappa_step = (
            kappa_rhs[0] + constraint_rhs - dot(solver.border, solver.step, z.p)
        ) / (
            max(0, solver.kappa_diagonal - dot(solver.border, solver.solved_border, z.p))
            + solver.slack / (2 * solver.kappa)
        )
        axpy(solver.step, -solver.kappa_step, solver.solved_border, z.p)
    solver.slack_step = target_slack - solver.slack * (1 + solver.kappa_step / solver.kappa)
    cdef double* sums = parallel_reduce(
        solver.design.workspace, _compute_row_steps, solver, z.data_row_count,
        row_cost=30 + estimate_row_cost(z), sum_count=DIRECTION_SUM_COUNT, scratch_size=0,
        maximum_count=1,
    )
    cdef double length = FRACTION_TO_BOUNDARY / max(
        FRACTION_TO_BOUNDARY, sums[INVERSE_MAX_STEP_LENGTH], -solver.kappa_step / solver.kappa,
        -solver.slack_step / solver.slack,
    )
    solver.step_length = length
    return max(0, solver.mu + (
        length * (sums[GAP_LINEAR_TERM] + length * sums[GAP_QUADRATIC_TERM])
        + (solver.kappa + length * solver.kappa_step) * (solver.slack + length * solver.slack_step)
        - solver.kappa * solver.slack
    ) / solver.barrier_weight)


cdef inline vec _add_step(double* values, const double* steps, double length) noexcept nogil:
    """Add `length * steps` to one vector of `values`, and return the result."""
    cdef vec result = load_double(values) + length * load_double(steps)
    store(values, result)
    return result


cdef void _apply_row_steps(void* raw_args, Chunk chunk) noexcept nogil:
    """Update each row's variables, and compute the sums that set up the next predictor."""
    cdef InteriorPointSolver* solver = <InteriorPointSolver*>raw_args
    cdef const DesignView* z = &solver.design.z
    cdef RowVariables rows = solver.rows
    cdef double length = solver.step_length
    cdef double kappa = solver.kappa
    cdef double[BLOCK_SIZE] rhs_factors, border_factors
    cdef vec gap = broadcast(0), squared_dual_norm = gap, kappa_diagonal = gap, kappa_rhs = gap
    cdef vec a, b, d, h, above, below, weight, equation_weight, rhs
    cdef Py_ssize_t start, row_count, i
    for start from chunk.start <= start < chunk.stop by BLOCK_SIZE:
        row_count = min(BLOCK_SIZE, chunk.stop - start)
        for i from start <= i < start + row_count by LANES:
            a = _add_step(rows.a + i, rows.b_step + i, -length)
            b = _add_step(rows.b + i, rows.b_step + i, length)
            above = _add_step(rows.above + i, rows.above_step + i, length)
            below = _add_step(rows.below + i, rows.below_step + i, length)
            weight, h = load_double(rows.weight + i), b - 0.5
            rhs = _add_step(rows.residual + i, rows.prediction_step + i, -length) - kappa * h
            d = a * b / (kappa * a * b + above * b + below * a)
            equation_weight = weight * d
            store(rows.d + i, d)
            store(rows.equation_weight + i, equation_weight)
            store(rows.rhs + i, rhs)
            store(&rhs_factors[i - start], weight * h + equation_weight * rhs)
            gap += weight * (a * above + b * below)
            store(&border_factors[i - start], equation_weight * h)
            squared_dual_norm += weight * h * h
            kappa_diagonal += equation_weight * h * h
            kappa_rhs += equation_weight * h * rhs
        accumulate_rows(z, start, row_count, rhs_factors, chunk.sums + BETA_RHS)
        accumulate_rows(z, start, row_count, border_factors, chunk.sums + BETA_RHS + z.p)
    chunk.sums[DUALITY_GAP] = reduce_sum(gap)
    chunk.sums[SQUARED_DUAL_NORM] = reduce_sum(squared_dual_norm)
    chunk.sums[KAPPA_DIAGONAL] = reduce_sum(kappa_diagonal)
    chunk.sums[KAPPA_RHS] = reduce_sum(kappa_rhs)


cdef void _sum_corrector_rhs(void* raw_args, Chunk chunk) noexcept nogil:
    """Add the centering and second-order terms to `rhs`, and sum BETA_RHS and KAPPA_RHS again."""
    cdef InteriorPointSolver* solver = <InteriorPointSolver*>raw_args
    cdef const DesignView* z = &solver.design.z
    cdef RowVariables rows = solver.rows
    cdef double target_mu = solver.target_mu
    cdef double correction_weight = solver.correction_weight
    cdef double[BLOCK_SIZE] rhs_factors
    cdef vec a, b, row_mu, predictor_step, rhs, weighted_rhs, kappa_rhs = broadcast(0)
    cdef Py_ssize_t start, row_count, i
    for start from chunk.start <= start < chunk.stop by BLOCK_SIZE:
        row_count = min(BLOCK_SIZE, chunk.stop - start)
        for i from start <= i < start + row_count by LANES:
            a, b = load_double(rows.a + i), load_double(rows.b + i)
            row_mu = target_mu * load_double(rows.mu_factor + i)
            predictor_step = correction_weight * load_double(rows.b_step + i)
            rhs = load_double(rows.rhs + i) + (
                (row_mu - predictor_step * load_double(rows.below_step + i)) * a
                - (row_mu + predictor_step * load_double(rows.above_step + i)) * b
            ) / (a * b)
            store(rows.rhs + i, rhs)
            weighted_rhs = load_double(rows.equation_weight + i) * rhs
            store(&rhs_factors[i - start], load_double(rows.weight + i) * (b - 0.5) + weighted_rhs)
            kappa_rhs += weighted_rhs * (b - 0.5)
        accumulate_rows(z, start, row_count, rhs_factors, chunk.sums + BETA_RHS)
    chunk.sums[KAPPA_RHS] = reduce_sum(kappa_rhs)


cdef void _compute_row_steps(void* raw_args, Chunk chunk) noexcept nogil:
    """Write each row's steps, and compute the sums that describe the direction."""
    cdef InteriorPointSolver* solver = <InteriorPointSolver*>raw_args
    cdef const DesignView* z = &solver.design.z
    cdef RowVariables rows = solver.rows
    cdef double target_mu = solver.target_mu
    cdef double correction_weight = solver.correction_weight
    cdef double kappa_step = solver.kappa_step
    cdef vec inverse_length = broadcast(0)
    cdef vec linear_term = inverse_length, quadratic_term = inverse_length, row_mu
    cdef vec a, b, above, below, weight, inverse_ab, predictor_step, b_step, above_step, below_step
    cdef Py_ssize_t start, row_count, i
    for start from chunk.start <= start < chunk.stop by BLOCK_SIZE:
        row_count = min(BLOCK_SIZE, chunk.stop - start)
        predict_rows(z, start, row_count, solver.step, rows.prediction_step + start)
        for i from start <= i < start + row_count by LANES:
            a, b = load_double(rows.a + i), load_double(rows.b + i)
            weight = load_double(rows.weight + i)
            above, below = load_double(rows.above + i), load_double(rows.below + i)
            inverse_ab = broadcast(1) / (a * b)
            row_mu = target_mu * load_double(rows.mu_factor + i)
            predictor_step = correction_weight * load_double(rows.b_step + i)
            b_step = load_double(rows.d + i) * (
                load_double(rows.rhs + i) - load_double(rows.prediction_step + i)
                - kappa_step * (b - 0.5)
            )
            if solver.row_system:
                b_step = load_double(rows.solved_step + i)  # d would amplify the error of `step`.
            above_step = (
                row_mu + predictor_step * load_double(rows.above_step + i) + above * b_step
            ) * (b * inverse_ab) - above
            below_step = (
                row_mu - predictor_step * load_double(rows.below_step + i) - below * b_step
            ) * (a * inverse_ab) - below
            store(rows.b_step + i, b_step)
            store(rows.above_step + i, above_step)
            store(rows.below_step + i, below_step)
            # The ratio test takes the maximum of -step / value over above, below, a and b.
            inverse_length = vec_max(
                inverse_length, vec_max(-above_step * below, -below_step * above) / (above * below)
            )
            inverse_length = vec_max(inverse_length, vec_max(b_step * b, -b_step * a) * inverse_ab)
            linear_term += weight * (a * above_step + b * below_step + b_step * (below - above))
            quadratic_term += weight * b_step * (below_step - above_step)
    chunk.sums[INVERSE_MAX_STEP_LENGTH] = reduce_max(inverse_length)
    chunk.sums[GAP_LINEAR_TERM] = reduce_sum(linear_term)
    chunk.sums[GAP_QUADRATIC_TERM] = reduce_sum(quadratic_term)
