"""The start and the Hessian from a row sample, which spare the Gram matrices of all rows.

The sample's weights make its sums estimate those of all rows. It only determines the steps: the
gradient, the scale and the convergence test use all rows, so the result solves the same equations.
Near the result, each step also anticipates how it changes the MAD (`add_scale_response`).
If a step fails or the iterate drifts too far, `run_irls` continues with the Gram matrix.
"""

from libc.math cimport fabs, sqrt

from robustfast._kernels.core cimport (
    MemoryBlock, Workspace, allocate_doubles, allocate_struct, allocate_zeros, release_blocks,
)
from robustfast._kernels.core.simd cimport LANES, axpy, copy
from robustfast._kernels.design cimport (
    StandardizedTarget, WeightedDesign, compute_gram, count_unmasked_columns, multiply_design,
    multiply_transposed, take_rows,
)
from robustfast._kernels.linalg cimport assign_cholesky, factor_cholesky, solve_cholesky
from robustfast._kernels.selection.scalar cimport gather

# This bounds the last step in any one fitted value, in scales, even for a row of leverage 1.
cdef double SAMPLE_TOLERANCE = 1e-2
cdef Py_ssize_t MAX_SAMPLE_ITERATION_COUNT = 500

# After a longer step, in scales, the MAD is smooth enough for L-BFGS, and the band is too large.
cdef double MAX_PREDICTED_STEP = 4e-3
# The half-width of the band of rows that can become the median, in lengths of the step.
cdef double PREDICTION_BAND_WIDTH = 4
cdef Py_ssize_t PREDICTION_BISECTION_COUNT = 10
# A band has about this many rows at least, so that it includes both ends of a midpoint.
cdef double MIN_PREDICTION_BAND_ROWS = 32
# Repeated roots beyond the band indicate strong feedback from a heavy row, which L-BFGS can model.
cdef Py_ssize_t MAX_CLIPPED_RESPONSE_COUNT = 3


cdef int attach_sample(
    Workspace* workspace, IrlsState* state, WeightedDesign* design, const Py_ssize_t* row_indices
) except -1 nogil:
    """Set `state.sample`. `design` is a weighted copy of these rows of `state.design`."""
    cdef Py_ssize_t n = design.z.data_row_count, i
    target = <StandardizedTarget*>allocate_struct(workspace, sizeof(StandardizedTarget))
    target[0] = state.target[0]
    target.n, target.raw_values = n, NULL
    target.values = allocate_zeros(workspace, n + LANES)
    gather(target.values, state.target.values, row_indices, n)
    state.sample = create_irls_state(workspace, design, target)
    state.sample.has_unequal_weights = False
    for i in range(n):
        state.sample.has_unequal_weights |= design.weights[i] != design.weights[0]
    state.scale_derivative = allocate_doubles(workspace, design.z.p)
    return 0


cdef int solve_on_sample(
    IrlsState* state, CriterionParameters* criterion, double* beta
) except -1 nogil:
    """Move `beta` to the sample's solution, and drop the MAD's initial bound from `criterion`."""
    cdef double tol = SAMPLE_TOLERANCE / sqrt(state.design.z.data_row_count)
    run_irls(state.sample, criterion[0], beta, tol, MAX_SAMPLE_ITERATION_COUNT)
    if criterion.rule == MAD:
        criterion.rule_parameter = 0
    state.is_sample_solution = True
    state.last_quantile = state.sample.last_quantile if state.has_unequal_weights else 0
    return 0


cdef bint factor_sample_hessian(IrlsState* state) except -1 nogil:
    """Factor the sample's Σ v ψ′(u) z zᵀ at `state.beta`, and return whether it is regular.

    Unlike ZᵀWZ, it omits the outliers, whose leverage would shorten the steps.
    """
    cdef IrlsState* sample = state.sample
    if not sample or state.criterion.rule == TRIMMED:
        return False
    cdef WeightedDesign* design = sample.design
    cdef Py_ssize_t n = design.z.data_row_count, i
    cdef double* weights = sample.scratch
    cdef double u, derivative, row_weight
    sample.criterion, sample.beta, sample.scale = state.criterion, state.beta, 0
    update_residuals(sample)
    update_scale(sample, is_first=True)
    if sample.scale <= sample.rounding_error:
        return False
    # The derivative of s ψ(r/s) in log s is (ψ(u)/u - ψ′(u)) r. It overwrites the residuals.
    fill_weights(state.criterion.loss, sample.residuals, n, sample.scale, weights)
    for i in range(n):
        u = min(fabs(sample.residuals[i]) / sample.scale, MAX_DERIVATIVE_ARGUMENT)
        derivative, row_weight = _compute_psi_derivative(state.criterion.loss, u), design.weights[i]
        sample.residuals[i] *= row_weight * (weights[i] - derivative)
        weights[i] = row_weight * derivative
    copy(state.scale_derivative, multiply_transposed(design, sample.residuals, n), design.z.p)
    assign_cholesky(state.cholesky, compute_gram(design, weights, n))
    return factor_cholesky(state.cholesky, IRLS_PIVOT_TOLERANCE) >= count_unmasked_columns(design)


cdef bint add_scale_response(IrlsState* state, double* step, double step_norm) except -1 nogil:
    """Extend `step` by the effect of its own change of the MAD, or return False.

    A relative change t of the scale moves the solution by t v, with v = H⁻¹ `scale_derivative`.
    This finds the t for which the MAD at β + step + t v is (1 + t) s, and sets `weight_scale` to
    it. Few rows determine that MAD, so it is too rough for L-BFGS to model, but cheap to evaluate.
    """
    if not (
        step_norm < MAX_PREDICTED_STEP * state.scale
        and state.clipped_response_count < MAX_CLIPPED_RESPONSE_COUNT
    ):
        return False
    cdef WeightedDesign* design = state.design
    cdef MemoryBlock* mark = design.workspace.last_block
    cdef double median = NORMAL_MAD * state.scale, max_change = PREDICTION_BAND_WIDTH * step_norm
    cdef double half_width = max(
        max_change, MIN_PREDICTION_BAND_ROWS * state.scale / design.z.data_row_count
    )
    band = collect_band(design, state.residuals, median, half_width)
    cdef Py_ssize_t n = band.row_count, p = design.z.p, i
    cdef double target_weight = design.total_weight / 2 - band.weight_below
    # A band that is larger than the sample consists of ties, and would cost more than it saves.
    if n > state.sample.design.z.data_row_count or not 0 < target_weight < band.total_weight:
        release_blocks(design.workspace, mark)
        return False
    cdef WeightedDesign* rows = take_rows(design, band.row_indices, n)
    cdef double* response = allocate_doubles(design.workspace, p + 4 * n)
    cdef double* residuals = response + p
    cdef double* slopes = residuals + n
    cdef double* values = slopes + n
    cdef double* weights = values + n
    copy(response, state.scale_derivative, p)
    solve_cholesky(state.cholesky, response)
    multiply_design(rows, step, n, residuals)
    multiply_design(rows, response, n, slopes)
    for i in range(n):
        residuals[i] = state.residuals[band.row_indices[i]] - residuals[i]
    cdef double change = 0, increment = max_change / median / 2, predicted_median
    for _ in range(PREDICTION_BISECTION_COUNT):
        for i in range(n):
            values[i], weights[i] = fabs(residuals[i] - change * slopes[i]), band.weights[i]
        predicted_median = select_weighted_value(
            values, weights, n, target_weight, WEIGHT_SUM_TOLERANCE * design.total_weight / 2
        )
        change += increment if predicted_median > (1 + change) * median else -increment
        increment /= 2
    state.clipped_response_count += fabs(change) + 4 * increment > max_change / median
    axpy(step, change, response, p)
    state.weight_scale = (1 + change) * state.scale
    release_blocks(design.workspace, mark)
    return True
