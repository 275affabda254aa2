"""The interior-point method's Newton system in the row variables, solved by conjugate gradients.

The unknown is u, the step in w h. With P / 2ε = ρ I, the step in β is (Zᵀ(w h + u) - ρβ) / ρ, and
the matrix is Z Zᵀ / ρ + diag(1 / w d) + (2κ / slack) h hᵀ. The step in the intercept is the
multiplier of Σ (w h + u) = 0. The Jacobi preconditioner cancels the barrier's diagonal, so the
iteration does not slow down as σ → 0. β stays in the row space of Z, so it has the minimum norm.
Z must be sparse.
"""

from libc.math cimport fabs

from robustfast._kernels.core cimport Status, Workspace, allocate_struct, allocate_zeros
from robustfast._kernels.core.simd cimport axpy, copy, dot, fill, scal, sum_values
from robustfast._kernels.design cimport (
    DesignView, WeightedDesign, multiply_design, multiply_transposed,
)
from robustfast._kernels.optimize.conjugate_gradient cimport (
    ConjugateGradientState, run_conjugate_gradient,
)
from robustfast._kernels.selection.scalar cimport select_deviation

# A proximal term, which does not move the optimum, raises the divisor ρ to this fraction of the
# median squared row norm.
cdef double MIN_RELATIVE_PENALTY = 1e-5
# A denser column adds one large eigenvalue to Z Zᵀ, which a diagonal preconditioner cannot model.
# It counts only in the rows that have no other column.
cdef double MAX_PRECONDITIONED_DENSITY = 0.125
# The tolerance on each column's gradient, relative to the sum of its absolute values.
cdef double GRADIENT_TOL = 1e-9
cdef double ROW_ROUNDING_ERROR = 1e-14  # That of a row's equation, relative to |y|.


cdef struct RowSystem:
    WeightedDesign* design
    RowVariables rows
    ConjugateGradientState state  # Its solution is u.
    Py_ssize_t remaining_product_count
    double penalty, proximal_penalty
    double kappa_factor  # 2κ / slack
    double tol           # It bounds the error of each row after `solve`.
    # These have one entry for each row, and the last two one for each column.
    double* h
    double* product
    double* squared_norms
    double* inverse_diagonal
    double* projection_weights
    double* column_values
    double* gradient_scales


cdef RowSystem* create_row_system(
    WeightedDesign* design, RowVariables rows, double penalty, Py_ssize_t max_product_count
) except NULL nogil:
    cdef Workspace* workspace = design.workspace
    cdef RowSystem* system = <RowSystem*>allocate_struct(workspace, sizeof(RowSystem))
    cdef const DesignView* z = &design.z
    cdef const double* values = <const double*>z.values
    cdef Py_ssize_t n = z.data_row_count, i, k
    cdef double dense_squares
    system.design, system.rows, system.penalty = design, rows, penalty
    system.remaining_product_count = max_product_count
    system.h, system.product = allocate_zeros(workspace, n), allocate_zeros(workspace, n)
    system.squared_norms, system.inverse_diagonal = allocate_zeros(workspace, n), allocate_zeros(
        workspace, n
    )
    system.projection_weights = allocate_zeros(workspace, n)
    system.column_values = allocate_zeros(workspace, z.p)
    system.gradient_scales = allocate_zeros(workspace, z.p)
    system.state = ConjugateGradientState(
        n=n, inverse_diagonal=system.inverse_diagonal, projection_weights=system.projection_weights,
        solution=allocate_zeros(workspace, n), residual=allocate_zeros(workspace, n),
        direction=allocate_zeros(workspace, n), multiplier=0,
    )
    for k in range(z.row_pointers[n]):
        system.column_values[z.column_indices[k]] += 1
    for i in range(n):
        dense_squares = 0
        for k in range(z.row_pointers[i], z.row_pointers[i + 1]):
            system.gradient_scales[z.column_indices[k]] += rows.weight[i] * fabs(values[k])
            if system.column_values[z.column_indices[k]] <= MAX_PRECONDITIONED_DENSITY * n:
                system.squared_norms[i] += values[k] * values[k]
            else:
                dense_squares += values[k] * values[k]
        system.squared_norms[i] = system.squared_norms[i] or dense_squares
        system.product[i] = rows.weight[i] * system.squared_norms[i]
    system.proximal_penalty = max(
        penalty, MIN_RELATIVE_PENALTY * select_deviation(system.product, n, center=0, fraction=0.5)
    )
    return system


cdef double measure_row_error(
    RowSystem* system, const double* y, const double* beta, double kappa
) except -1 nogil:
    """Recompute the residuals, and return the largest error of a row's equation."""
    cdef RowVariables rows = system.rows
    cdef double error = 0
    cdef Py_ssize_t i
    multiply_design(system.design, beta, system.state.n, system.product)
    for i in range(system.state.n):
        system.h[i], rows.residual[i] = rows.b[i] - 0.5, y[i] - system.product[i]
        rows.rhs[i] = rows.residual[i] - kappa * system.h[i]
        error = max(
            error,
            fabs(rows.rhs[i] - rows.above[i] + rows.below[i]) - ROW_ROUNDING_ERROR * fabs(y[i]),
        )
    return error


cdef bint is_stationary(RowSystem* system, const double* beta) except -1 nogil:
    """Return whether the dual equations Zᵀ(w h) = ρβ hold."""
    cdef Py_ssize_t j
    fill(system.state.solution, 0, system.state.n)
    _compute_beta_step(system, beta, system.column_values)
    for j in range(1, system.design.z.p):
        if (
            fabs(system.column_values[j]) * system.proximal_penalty
            > GRADIENT_TOL * system.gradient_scales[j]
        ):
            return False
    return True


cdef int _compute_beta_step(RowSystem* system, const double* beta, double* step) except -1 nogil:
    """Write the step in β that u implies to `step`, with 0 for the intercept."""
    cdef Py_ssize_t n = system.state.n, p = system.design.z.p, i
    for i in range(n):
        system.product[i] = system.rows.weight[i] * system.h[i] + system.state.solution[i]
    copy(step, multiply_transposed(system.design, system.product, n), p)
    axpy(step, -system.penalty, beta, p)
    scal(step, 1 / system.proximal_penalty, p)
    step[0] = 0
    return 0


cdef double solve_row_system(
    RowSystem* system, const double* beta, double* step, double kappa_factor, double constraint_rhs
) except? -1 nogil:
    """Return the step in κ, which is `kappa_factor` · (hᵀu + `constraint_rhs`).

    It writes the step in β to `step`, and that in h to `rows.solved_step`.
    """
    cdef RowVariables rows = system.rows
    cdef Py_ssize_t n = system.state.n, i
    cdef double* u = system.state.solution
    system.kappa_factor = kappa_factor
    for i in range(n):
        system.inverse_diagonal[i] = 1 / (
            1 / rows.equation_weight[i] + system.squared_norms[i] / system.proximal_penalty
        )
        # The equation of a row with a huge residual is diagonal, up to rounding.
        u[i] = 0
        if system.inverse_diagonal[i] > (1 - ROW_ROUNDING_ERROR) * rows.equation_weight[i]:
            u[i] = rows.rhs[i] * rows.equation_weight[i]
    copy(system.projection_weights, system.inverse_diagonal, n)
    scal(
        system.projection_weights,
        system.design.z.inverse_scale[0] / sum_values(system.inverse_diagonal, n), n,
    )
    # This restores Σ (w h + u) = 0, and the projection preserves that.
    axpy(u, -dot(rows.weight, system.h, n) - sum_values(u, n), system.projection_weights, n)
    _compute_beta_step(system, beta, step)
    _compute_left_side(system, u, step, constraint_rhs)
    for i in range(n):
        system.state.residual[i] = rows.rhs[i] - system.product[i]
        if fabs(system.state.residual[i]) < ROW_ROUNDING_ERROR * fabs(rows.rhs[i]):
            system.state.residual[i] = 0
    system.state.multiplier = 0
    if run_conjugate_gradient(
        &system.state, _multiply_row_matrix, system, system.remaining_product_count,
        relative_tolerance=0, absolute_tolerance=system.tol,
    ) != Status.CONVERGED:
        system.remaining_product_count = 0
    _compute_beta_step(system, beta, step)
    step[0] = system.state.multiplier
    for i in range(n):
        rows.solved_step[i] = u[i] / rows.weight[i]
    return system.kappa_factor * (dot(system.h, u, n) + constraint_rhs)


cdef int _compute_left_side(
    RowSystem* system, const double* u, const double* step, double constraint_rhs
) except -1 nogil:
    """Write Z step + u / w d + h · (the step in κ) to `product`."""
    cdef Py_ssize_t n = system.state.n, i
    cdef double kappa_step = system.kappa_factor * (dot(system.h, u, n) + constraint_rhs)
    multiply_design(system.design, step, n, system.product)
    for i in range(n):
        system.product[i] += u[i] / system.rows.equation_weight[i] + kappa_step * system.h[i]
    return 0


cdef const double* _multiply_row_matrix(void* raw_args, const double* direction) except NULL nogil:
    cdef RowSystem* system = <RowSystem*>raw_args
    cdef Py_ssize_t p = system.design.z.p
    system.remaining_product_count -= 1
    copy(system.column_values, multiply_transposed(system.design, direction, system.state.n), p)
    scal(system.column_values, 1 / system.proximal_penalty, p)
    system.column_values[0] = 0
    _compute_left_side(system, direction, system.column_values, constraint_rhs=0)
    return system.product
