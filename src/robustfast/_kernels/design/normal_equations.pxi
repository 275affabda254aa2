"""Weighted least-squares steps, by Cholesky factorization or by matrix-free conjugate gradients."""

from robustfast._kernels.core cimport (
    BLOCK_SIZE, Chunk, Workspace, allocate_doubles, allocate_struct, parallel_reduce,
)
from robustfast._kernels.core.simd cimport axpy, copy, fill
from robustfast._kernels.linalg cimport (
    Cholesky, RidgePenalty, add_ridge, apply_ridge, assign_cholesky, create_cholesky,
    factor_cholesky, solve_cholesky,
)
from robustfast._kernels.optimize.conjugate_gradient cimport (
    ConjugateGradientState, run_conjugate_gradient,
)

# Conjugate gradients can stop early, because the outer iteration corrects an inexact step.
cdef double CG_RELATIVE_TOLERANCE = 1e-3
cdef Py_ssize_t MAX_CG_PRODUCT_COUNT = 100


cdef NormalEquations* create_normal_equations(
    WeightedDesign* design, Py_ssize_t row_count, RidgePenalty* ridge, bint matrix_free
) except NULL nogil:
    cdef Workspace* workspace = design.workspace
    equations = <NormalEquations*>allocate_struct(workspace, sizeof(NormalEquations))
    equations.design, equations.row_count, equations.ridge = design, row_count, ridge
    if matrix_free:
        equations.inverse_diagonal = allocate_doubles(workspace, design.z.p)
        equations.residual = allocate_doubles(workspace, design.z.p)
        equations.direction = allocate_doubles(workspace, design.z.p)
    else:
        equations.cholesky = create_cholesky(workspace, design.z.p)
    return equations


cdef bint prepare_normal_equations(
    NormalEquations* equations, const double* gram, const double* weights, double ridge_factor,
    double tolerance,
) except -1 nogil:
    """Factor the matrix plus `gram`. Return False if it is singular at the pivot `tolerance`.

    Either `gram` or `weights` may be NULL. A matrix-free system only computes its Jacobi
    preconditioner: it ignores `gram`, retains the pointer `weights`, and returns True.
    """
    cdef Py_ssize_t p = equations.design.z.p, k
    cdef Cholesky* cholesky = equations.cholesky
    cdef double* diagonal = equations.inverse_diagonal
    if not cholesky:
        equations.weights = weights
        equations.ridge_factor = ridge_factor
        copy(diagonal, compute_moments(equations.design, weights) + p, p)
        if equations.ridge:
            add_ridge(equations.ridge, ridge_factor, diagonal, leading_dimension=0)
        for k in range(p):
            diagonal[k] = 1 / diagonal[k] if diagonal[k] > 0 else 0
        return True
    cdef Py_ssize_t leading_dimension = cholesky.leading_dimension
    if weights:
        assign_cholesky(cholesky, compute_gram(equations.design, weights, equations.row_count))
        if gram:
            axpy(cholesky.matrix, 1, gram, leading_dimension * leading_dimension)
    else:
        assign_cholesky(cholesky, gram)
    if equations.ridge:
        add_ridge(equations.ridge, ridge_factor, cholesky.matrix, leading_dimension)
    return factor_cholesky(cholesky, tolerance) >= count_unmasked_columns(equations.design)


cdef int solve_normal_equations(NormalEquations* equations, double* vector) except -1 nogil:
    """Overwrite the right-hand side `vector` with the solution."""
    if equations.cholesky:
        solve_cholesky(equations.cholesky, vector)
        return 0
    cdef ConjugateGradientState state = ConjugateGradientState(
        n=equations.design.z.p, inverse_diagonal=equations.inverse_diagonal,
        projection_weights=NULL, solution=vector, residual=equations.residual,
        direction=equations.direction, multiplier=0,
    )
    copy(equations.residual, vector, state.n)
    fill(vector, 0, state.n)
    run_conjugate_gradient(
        &state, _multiply_normal_matrix, equations, MAX_CG_PRODUCT_COUNT, CG_RELATIVE_TOLERANCE,
        absolute_tolerance=0,
    )
    return 0


cdef const double* _multiply_normal_matrix(
    void* raw_args, const double* direction
) except NULL nogil:
    cdef NormalEquations* equations = <NormalEquations*>raw_args
    cdef const DesignView* z = &equations.design.z
    cdef double* product = parallel_reduce(
        equations.design.workspace, _accumulate_normal_product, raw_args, equations.row_count,
        row_cost=2 * estimate_row_cost(z), sum_count=z.p,
    )
    if equations.ridge:
        apply_ridge(equations.ridge, equations.ridge_factor, direction, product)
    return product


cdef void _accumulate_normal_product(void* raw_args, Chunk chunk) noexcept nogil:
    """Add the chunk's terms of Zᵀ diag(weights) Z · direction to `chunk.sums`."""
    cdef NormalEquations* equations = <NormalEquations*>raw_args
    cdef const DesignView* z = &equations.design.z
    cdef const double* weights = equations.weights
    cdef double[BLOCK_SIZE] values
    cdef Py_ssize_t start, row_count, i
    for start from chunk.start <= start < chunk.stop by BLOCK_SIZE:
        row_count = min(BLOCK_SIZE, chunk.stop - start)
        predict_rows(z, start, row_count, equations.direction, values)
        for i in range(row_count):
            values[i] *= weights[start + i]
        accumulate_rows(z, start, row_count, values, chunk.sums)
