"""The solver for `DataSets`."""

from robustfast._kernels.design cimport DataSets

# In units of y. A smaller σ stands for 0, which the estimator examines for ties.
cdef double MIN_BATCHED_SIGMA = 1e-8


def solve_huber_batch(DataSets data_sets, double epsilon, double tol, Py_ssize_t max_iter):
    cdef HuberOptions options = HuberOptions(
        Method.NEWTON, NULL, epsilon, tol, max_iter, max_product_count=0, initial_beta=NULL,
        initial_sigma=0,
    )
    data_sets.solve(_solve_data_set, &options, quantile=0.5)


cdef bint _solve_data_set(
    const void* options, WeightedDesign* design, StandardizedTarget* target, double* beta,
    double* scale,
) except -1 nogil:
    cdef NewtonSolver* newton = fit_huber(design, target, (<HuberOptions*>options)[0])
    copy(beta, newton.beta, design.z.p)
    scale[0] = newton.sigma
    return newton.status == Status.CONVERGED and newton.sigma > MIN_BATCHED_SIGMA
