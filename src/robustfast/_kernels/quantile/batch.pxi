"""The solver for `DataSets`."""

from robustfast._kernels.core.simd cimport copy
from robustfast._kernels.design cimport DataSets


def solve_quantile_batch(DataSets data_sets, double quantile):
    data_sets.solve(_solve_data_set, &quantile, quantile)


cdef bint _solve_data_set(
    const void* quantile, WeightedDesign* design, StandardizedTarget* target, double* beta,
    double* scale,
) except -1 nogil:
    fit = fit_quantile(design, target, (<double*>quantile)[0], penalty=NULL, duals=NULL)
    copy(beta, fit.beta, design.z.p)
    return fit.status == Status.CONVERGED
