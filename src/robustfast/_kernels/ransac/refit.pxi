"""The residuals of a weighted least-squares fit, in one call, since a search needs dozens."""

import numpy as np

from libc.math cimport fabs

from robustfast._kernels.core cimport Arena
from robustfast._kernels.core.simd cimport copy
from robustfast._kernels.design cimport (
    Design, Targets, WeightedDesign, compute_gram, multiply_design, multiply_transposed,
)
from robustfast._kernels.linalg cimport (
    Cholesky, add_ridge, assign_cholesky, borrow_ridge, create_cholesky, factor_cholesky,
    solve_cholesky,
)

cdef double MIN_PIVOT_RATIO = 1e-9  # A column with a lower one gets a coefficient of 0.


def compute_refit_residuals(Design design, Targets targets, factors, penalty):
    """Return the absolute residuals of all rows, in y's units, of shape (target_count, n).

    `factors` multiply the design's mean weight: the search counts rows, so its fits must not follow
    a few heavy ones. `penalty` is None, a ridge matrix or its diagonal. The normal equations are
    solved without refinement, which suffices to classify the rows.
    """
    cdef WeightedDesign* data = design.data
    cdef Py_ssize_t n = data.z.data_row_count, i, k
    cdef Arena arena = Arena(data.workspace.thread_count)
    cdef double* weights = arena.borrow_doubles(factors.astype(np.float64), n)
    cdef double* beta = arena.allocate_doubles(data.z.p)
    cdef Cholesky* cholesky = create_cholesky(&arena.workspace, data.z.p)
    residuals = np.empty((targets.count, n))
    cdef double* out = arena.borrow_doubles(residuals, targets.count * n)
    cdef const double* y
    cdef double unit
    for i in range(n if data.weights else 0):
        weights[i] *= data.total_weight / n
    assign_cholesky(cholesky, compute_gram(data, weights, n))
    if penalty is not None:
        add_ridge(borrow_ridge(arena, penalty), 1, cholesky.matrix, cholesky.leading_dimension)
    factor_cholesky(cholesky, MIN_PIVOT_RATIO)
    for k in range(targets.count):
        y, unit = targets.values[k], targets.items[k].unit
        for i in range(n):
            out[i] = weights[i] * y[i]
        copy(beta, multiply_transposed(data, out, n), data.z.p)
        solve_cholesky(cholesky, beta)
        multiply_design(data, beta, n, out)
        for i in range(n):
            out[i] = unit * fabs(y[i] - out[i])
        out += n
    return residuals
