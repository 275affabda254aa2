"""A few steps of plain reweighted least squares, which save most pivots of a narrow program.

With the weights w / (|r| + μ), each step decreases a quadratic bound on a smoothed objective. It
needs no line search, unlike a step of smoothed_irls.pxi, and costs about as much as a pivot.
"""

from libc.math cimport fabs

from robustfast._kernels.core cimport MemoryBlock, Workspace, allocate_doubles, release_blocks
from robustfast._kernels.core.simd cimport asum, axpy, copy, sum_values
from robustfast._kernels.design cimport WeightedDesign, compute_gram, multiply_transposed
from robustfast._kernels.linalg cimport (
    Cholesky, assign_cholesky, create_cholesky, factor_cholesky, solve_cholesky,
)

cdef int WARM_START_STEP_COUNT = 3
cdef double WARM_START_MU_FRACTION = 0.1  # of the harmonic mean of the smoothed |r|
cdef double WARM_START_STEP_LENGTH = 1.8  # after the first step; any below 2 decreases the bound
cdef double WARM_START_PIVOT_TOLERANCE = 1e-8
cdef double MAX_WARM_START_STEP = 1e3  # A longer step comes from extreme values.
# The steps save no time with fewer rows, a larger |2τ - 1|, or more ties at the start, which
# indicate a discrete y.
cdef Py_ssize_t MIN_WARM_START_ROW_COUNT = 32
cdef double MAX_WARM_START_ASYMMETRY = 0.25
cdef double MAX_WARM_START_TIE_FRACTION = 0.05


cdef int improve_start(LinearProgram* program, double* beta) except -1 nogil:
    """Update `beta`, for a materialized program with no penalty and no linear term."""
    cdef double asymmetry = 2 * program.quantile - 1, mu = 1
    if program.row_count < MIN_WARM_START_ROW_COUNT or fabs(asymmetry) > MAX_WARM_START_ASYMMETRY:
        return 0
    cdef WeightedDesign* design = program.design
    cdef Workspace* workspace = design.workspace
    cdef MemoryBlock* mark = workspace.last_block
    cdef Py_ssize_t n = program.row_count, p = design.z.p, i, k
    cdef Cholesky* cholesky = create_cholesky(workspace, p)
    cdef double* scores = allocate_doubles(workspace, 2 * n + p)
    cdef double* curvatures = scores + n
    cdef double* step = curvatures + n
    cdef const double* weights = program.weights
    for k in range(WARM_START_STEP_COUNT):
        compute_residuals(program, beta, scores)
        if k == 0 and _count_ties(program, scores) > MAX_WARM_START_TIE_FRACTION * n:
            break
        for i in range(n):
            curvatures[i] = weights[i] / (fabs(scores[i]) + mu)
            scores[i] = curvatures[i] * scores[i] + asymmetry * weights[i]
        assign_cholesky(cholesky, compute_gram(design, curvatures, n))
        factor_cholesky(cholesky, WARM_START_PIVOT_TOLERANCE)
        copy(step, multiply_transposed(design, scores, n), p)
        solve_cholesky(cholesky, step)
        if not asum(step, p) < MAX_WARM_START_STEP:
            break
        axpy(beta, WARM_START_STEP_LENGTH if k else 1, step, p)
        mu = WARM_START_MU_FRACTION * design.total_weight / sum_values(curvatures, n)
    release_blocks(workspace, mark)
    return 0


cdef Py_ssize_t _count_ties(const LinearProgram* program, const double* residuals) noexcept nogil:
    """Return the number of residuals that are 0 apart from the perturbation."""
    cdef double tolerance = TIE_PERTURBATIONS * program.perturbation
    cdef Py_ssize_t count = 0, i
    for i in range(program.row_count):
        count += fabs(residuals[i]) < tolerance
    return count
