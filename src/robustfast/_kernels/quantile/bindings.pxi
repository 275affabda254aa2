"""The Python interface, which releases the GIL for a whole solve."""

import numpy as np

from robustfast._kernels.core cimport Arena, MemoryBlock, Status, copy_to_array, release_blocks
from robustfast._kernels.design cimport Design, Target


cdef class QuantileResult:
    """A copy of a `QuantileFit`."""

    cdef readonly object beta
    cdef readonly list basis_rows
    cdef readonly Py_ssize_t n_iter
    cdef readonly Status status
    cdef readonly bint has_ties


def solve_quantile(Design design, Target target, double quantile, penalty=None, duals=None):
    """Return the `QuantileResult` of `fit_quantile`. `penalty` and `duals` are arrays or None."""
    cdef Py_ssize_t n = design.data.z.data_row_count, p = design.data.z.p
    cdef Arena arena = Arena()
    cdef const double* penalty_data = NULL if penalty is None else arena.borrow_doubles(penalty, p)
    cdef double* dual_data = NULL if duals is None else arena.borrow_doubles(duals, n)
    cdef MemoryBlock* mark = design.data.workspace.last_block
    try:
        with nogil:
            fit = fit_quantile(design.data, target.data, quantile, penalty_data, dual_data)
        return _create_result(fit, p)
    finally:
        release_blocks(design.data.workspace, mark)


def solve_quantiles(Design design, Target target, list quantiles):
    """Return an unpenalized `QuantileResult` for each of the ascending `quantiles`."""
    cdef Py_ssize_t count = len(quantiles), k
    cdef Arena arena = Arena()
    cdef const double* values = arena.borrow_doubles(np.array(quantiles, dtype=float), count)
    cdef MemoryBlock* mark = design.data.workspace.last_block
    try:
        with nogil:
            fits = fit_quantiles(design.data, target.data, values, count)
        return [_create_result(fits + k, design.data.z.p) for k in range(count)]
    finally:
        release_blocks(design.data.workspace, mark)


cdef QuantileResult _create_result(const QuantileFit* fit, Py_ssize_t p):
    cdef QuantileResult result = QuantileResult.__new__(QuantileResult)
    result.beta = copy_to_array(fit.beta, p)
    result.basis_rows = [fit.basis_rows[k] for k in range(fit.basis_row_count)]
    result.n_iter, result.status, result.has_ties = fit.n_iter, fit.status, fit.has_ties
    return result
