"""The M-estimator for `DataSets`."""

from robustfast._kernels.design cimport DataSets
from robustfast._kernels.quantile cimport fit_quantile

# In spreads of y. The estimator examines a smaller MAD for an exact fit.
cdef double MIN_BATCHED_SCALE = 1e-6

cdef struct MEstimateOptions:
    LossParameters loss
    double fixed_scale        # In the units of y, or 0 for the MAD.
    double min_initial_scale  # In spreads of y, or 0 to start from LAD.
    double tol
    Py_ssize_t max_iter


def solve_m_batch(
    DataSets data_sets, Loss loss, double fixed_scale, double min_initial_scale, double tol,
    Py_ssize_t max_iter,
):
    cdef MEstimateOptions options
    options.loss, options.tol, options.max_iter = loss.parameters, tol, max_iter
    options.fixed_scale, options.min_initial_scale = fixed_scale, min_initial_scale
    data_sets.solve(_solve_data_set, &options, quantile=0.5)


cdef bint _solve_data_set(
    const void* raw_options, WeightedDesign* design, StandardizedTarget* target, double* beta,
    double* scale,
) except -1 nogil:
    cdef const MEstimateOptions* options = <MEstimateOptions*>raw_options
    cdef CriterionParameters criterion = CriterionParameters(
        options.loss, MAD, rule_parameter=options.min_initial_scale * target.spread
    )
    if options.fixed_scale:
        criterion.rule, criterion.rule_parameter = FIXED, options.fixed_scale / target.unit
    if criterion.rule_parameter > MAX_RESIDUAL:
        return False
    if options.min_initial_scale:
        beta[0] = target.location * design.z.inverse_scale[0]
    else:
        copy(beta, fit_quantile(design, target, 0.5, penalty=NULL, duals=NULL).beta, design.z.p)
    cdef IrlsState* state = create_irls_state(design.workspace, design, target)
    cdef Status status = run_irls(state, criterion, beta, options.tol, options.max_iter)
    scale[0] = state.scale
    return status == Status.CONVERGED and state.scale > max(
        MIN_BATCHED_SCALE * target.spread, state.rounding_error / MIN_BATCHED_SCALE
    )
