"""MM and LTS on bootstrap weights, where two starts replace the multistart search."""

from robustfast._kernels.design cimport DataSets
from robustfast._kernels.quantile cimport fit_quantile

# The initial estimate only provides a scale and a start, as in the stages of fast-S.
cdef double S_START_TOLERANCE = 1e-2
cdef Py_ssize_t MAX_S_START_ITERATIONS = 6
# Concentration steps are shorter, so the LAD start needs more of them to compete with the fit.
cdef double TRIMMED_START_TOLERANCE = 1e-3
cdef Py_ssize_t MAX_TRIMMED_START_ITERATIONS = 20

# The trimmed scale has many nearly equal minima, and a new search would rarely end in that of the
# fit. The LAD start is therefore preferred unless its scale is larger by this ratio.
cdef double MAX_TRIMMED_SCALE_RATIO = 1.03

cdef struct TwoStageOptions:
    const double* start
    CriterionParameters criterion
    LossParameters loss
    double tol
    Py_ssize_t max_iter


def solve_two_stage_batch(
    DataSets resamples, start, Criterion criterion, Loss loss, double tol, Py_ssize_t max_iter
):
    """Minimize the scale of `criterion`, and then `loss` at that scale.

    `start` is the fit to the original weights, which resists leverage points. The other start is
    LAD, which reaches the other local minima nearby.
    """
    cdef TwoStageOptions options
    options.criterion, options.loss = _get_parameters(criterion), loss.parameters
    options.start = resamples.borrow_doubles(start, len(start))
    options.tol, options.max_iter = tol, max_iter
    resamples.solve(_solve_two_stages, &options, quantile=0.5)


cdef bint _solve_two_stages(
    const void* raw_options, WeightedDesign* design, StandardizedTarget* target, double* beta,
    double* scale,
) except -1 nogil:
    cdef const TwoStageOptions* options = <TwoStageOptions*>raw_options
    cdef IrlsState* state = create_irls_state(design.workspace, design, target)
    cdef bint is_trimmed = options.criterion.rule == TRIMMED
    cdef double* start
    cdef int k
    scale[0] = INFINITY
    for k in range(2):
        if k == 0:
            start = allocate_doubles(design.workspace, design.z.p)
            copy(start, options.start, design.z.p)
        else:
            start = fit_quantile(design, target, 0.5, penalty=NULL, duals=NULL).beta
        run_irls(
            state, options.criterion, start,
            TRIMMED_START_TOLERANCE if is_trimmed else S_START_TOLERANCE,
            MAX_TRIMMED_START_ITERATIONS if is_trimmed else MAX_S_START_ITERATIONS,
        )
        if state.scale < scale[0] * (MAX_TRIMMED_SCALE_RATIO if is_trimmed else 1):
            scale[0] = state.scale
            copy(beta, start, design.z.p)
    cdef CriterionParameters criterion = CriterionParameters(options.loss, FIXED, scale[0])
    return run_irls(state, criterion, beta, options.tol, options.max_iter) == Status.CONVERGED
