"""The matrix P of a quadratic penalty βᵀPβ."""

from robustfast._kernels.core cimport Arena
from robustfast._kernels.core.simd cimport axpy, dot


cdef RidgePenalty* borrow_ridge(Arena arena, array) except? NULL:
    if array is None:
        return NULL
    cdef RidgePenalty* ridge = <RidgePenalty*>arena.allocate_bytes(sizeof(RidgePenalty))
    ridge.p, ridge.is_diagonal = len(array), array.ndim == 1
    ridge.values = arena.borrow_doubles(array, ridge.p if ridge.is_diagonal else ridge.p * ridge.p)
    return ridge


cdef void apply_ridge(
    RidgePenalty* ridge, double factor, const double* beta, double* out
) noexcept nogil:
    cdef Py_ssize_t j
    for j in range(ridge.p):
        if ridge.is_diagonal:
            out[j] += factor * ridge.values[j] * beta[j]
        else:
            out[j] += factor * dot(ridge.values + j * ridge.p, beta, ridge.p)


cdef void add_ridge(
    RidgePenalty* ridge, double factor, double* matrix, Py_ssize_t leading_dimension
) noexcept nogil:
    cdef Py_ssize_t j
    for j in range(ridge.p):
        if ridge.is_diagonal:
            matrix[j * leading_dimension + j] += factor * ridge.values[j]
        elif leading_dimension == 0:
            matrix[j] += factor * ridge.values[j * ridge.p + j]
        else:
            axpy(matrix + j * leading_dimension, factor, ridge.values + j * ridge.p, ridge.p)
