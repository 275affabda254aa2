from robustfast._kernels.core cimport Status
from robustfast._kernels.design cimport StandardizedTarget, WeightedDesign


cdef struct QuantileFit:
    double* beta            # (p,)
    Py_ssize_t* basis_rows  # the indices of the data rows that `beta` fits exactly
    Py_ssize_t basis_row_count
    Py_ssize_t n_iter       # smoothing iterations plus simplex pivots
    Status status
    bint has_ties           # whether other optima may exist

# Minimize Σ w ρ(r) + penalty · |β| in standardized units. `penalty` is NULL or has p values. Unless
# `duals` is NULL, it receives the dual of each data row. Only the result remains allocated from
# the design's workspace.
cdef QuantileFit* fit_quantile(
    WeightedDesign* design, StandardizedTarget* target, double quantile, const double* penalty,
    double* duals,
) except NULL nogil
