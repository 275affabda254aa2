"""The whitening and the cost of a Gram matrix, from G = L D Lᵀ.

Row j of L⁻¹ gives the residual of column j from its regression on the earlier columns, and Dⱼ is
that residual's sum of squares. Unlike `factor_cholesky`, this forms L⁻¹ as it proceeds, so that
each pivot is compared with the rounding errors of all the columns that enter its residual.
"""

from libc.math cimport INFINITY, log, sqrt

from robustfast._kernels.core.simd cimport axpy, dot, fill

cdef double GRAM_TOLERANCE = 1e-13  # Bounds the relative rounding error of a Gram matrix.
# The residual of a dependent column is measured in this multiple of its rounding error, so that
# rounding does not affect the distances within the span.
cdef double DEPENDENT_SCALE_FACTOR = 30

# Variances of the p standardized columns.
cdef struct ColumnVariances:
    const double* rounding  # That of the rounding error of X. It is positive.
    const double* ridge     # Added to the diagonal of every covariance.


cdef inline Py_ssize_t get_whitening_scratch_size(Py_ssize_t order) noexcept nogil:
    return order * (2 * order + 3)


cdef double compute_whitening(
    const Rows* rows, ColumnVariances variances, const double* gram, double* whitening,
    double* scratch,
) noexcept nogil:
    """Write W and return the cost. `scratch[:order]` receives 1 / Dⱼ, or 0 if j is dependent."""
    cdef Py_ssize_t order = rows.order, width = rows.leading_dimension, j, k
    cdef double* inverse_pivots = scratch
    cdef double* errors = scratch + order
    cdef double* products = errors + order  # Row j of L D.
    cdef double* lower = products + order
    cdef double* inverse = lower + order * order
    cdef double* residual
    cdef double count = gram[0], cost = 0, pivot, threshold, factor
    fill(inverse, 0, order * order)
    inverse[0], inverse_pivots[0], errors[0] = 1, 1 / count, 0
    for j in range(1, order):
        residual = inverse + j * order
        pivot = gram[j * width + j] + count * variances.ridge[j - 1]
        errors[j] = GRAM_TOLERANCE * pivot + count * variances.rounding[j - 1]
        residual[j] = 1
        for k in range(j):
            products[k] = gram[k * width + j] - dot(products, lower + k * order, k)
            factor = lower[j * order + k] = products[k] * inverse_pivots[k]
            pivot -= factor * products[k]
            axpy(residual, -factor, inverse + k * order, k + 1)
        threshold = 0
        for k in range(1, j + 1):
            threshold += residual[k] * residual[k] * errors[k]
        if pivot > threshold:
            inverse_pivots[j], factor = 1 / pivot, sqrt(count / pivot)
        else:
            inverse_pivots[j], pivot = 0, threshold
            factor = sqrt(count / threshold) / DEPENDENT_SCALE_FACTOR
        cost += log(pivot * inverse_pivots[0])
        for k in range(order):
            whitening[(j - 1) * order + k] = factor * residual[k]
    return cost if cost < INFINITY else INFINITY  # A NaN could not be ranked.
