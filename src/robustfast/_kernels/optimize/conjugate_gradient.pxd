"""Conjugate gradients for A x = b with a diagonal preconditioner M, and an optional projection.

With the projection, the system is A x + λ 1 = b, and Σ x retains its initial value. Each iteration
moves the mean of the residual r, weighted by M⁻¹, into the multiplier λ. Then Σ M⁻¹r = 0, so every
search direction sums to 0.
"""

from libc.math cimport fabs

from robustfast._kernels.core cimport Status
from robustfast._kernels.core.simd cimport axpy, dot, fill

# Returns A times `direction`, in memory that stays valid until the next call.
ctypedef const double* (*ProductCallback)(void* raw_args, const double* direction) except NULL nogil

# Every vector has length n, and is owned by the caller.
cdef struct ConjugateGradientState:
    Py_ssize_t n
    const double* inverse_diagonal    # M⁻¹
    const double* projection_weights  # M⁻¹ divided by its sum; NULL for no projection
    double* solution                  # x, in and out
    double* residual                  # b - A x - λ 1, in and out
    double* direction                 # scratch
    double multiplier                 # λ, in and out


cdef inline Status run_conjugate_gradient(
    ConjugateGradientState* state, ProductCallback multiply, void* raw_args,
    Py_ssize_t max_product_count, double relative_tolerance, double absolute_tolerance,
) except <Status>-1 nogil:
    """Iterate until either tolerance is met. Return UNBOUNDED at a curvature <= 0.

    `relative_tolerance` bounds √(rᵀM⁻¹r) relative to its initial value, and `absolute_tolerance`
    bounds max |r|.
    """
    cdef Py_ssize_t n = state.n, product_count = 0, j
    cdef double* residual = state.residual
    cdef const double* product
    cdef double squared_norm = 0, previous_squared_norm, threshold = 0, beta, curvature
    fill(state.direction, 0, n)
    while True:
        if state.projection_weights:
            _project_residual(state)
        if _is_max_norm_at_most(residual, absolute_tolerance, n):
            return Status.CONVERGED
        previous_squared_norm, squared_norm = squared_norm, 0
        for j in range(n):
            squared_norm += residual[j] * residual[j] * state.inverse_diagonal[j]
        if squared_norm <= threshold:
            return Status.CONVERGED
        if product_count >= max_product_count:
            return Status.ITERATION_LIMIT
        threshold = threshold or relative_tolerance ** 2 * squared_norm
        beta = squared_norm / previous_squared_norm if previous_squared_norm else 0
        for j in range(n):
            state.direction[j] = residual[j] * state.inverse_diagonal[j] + beta * state.direction[j]
        product = multiply(raw_args, state.direction)
        product_count += 1
        curvature = dot(state.direction, product, n)
        if curvature <= 0:
            return Status.UNBOUNDED
        axpy(state.solution, squared_norm / curvature, state.direction, n)
        axpy(residual, -squared_norm / curvature, product, n)


cdef inline void _project_residual(ConjugateGradientState* state) noexcept nogil:
    cdef double* residual = state.residual
    cdef Py_ssize_t n = state.n, j
    cdef double mean = dot(state.projection_weights, residual, n)
    for j in range(n):
        residual[j] -= mean
    state.multiplier += mean


cdef inline bint _is_max_norm_at_most(
    const double* values, double bound, Py_ssize_t n
) noexcept nogil:
    cdef Py_ssize_t j
    for j in range(n):
        if not fabs(values[j]) <= bound:
            return False
    return True
