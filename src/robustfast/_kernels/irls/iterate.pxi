"""IRLS to convergence from one start, accelerated by L-BFGS while the Gram matrix is reused."""

from libc.float cimport DBL_EPSILON
from libc.math cimport INFINITY, sqrt

from robustfast._kernels.core cimport (
    Arena, Status, Workspace, allocate_doubles, allocate_struct, allocate_zeros,
)
from robustfast._kernels.core.simd cimport LANES, asum, axpy, copy, dot, fill, scal
from robustfast._kernels.design cimport Design, StandardizedTarget, Target, WeightedDesign
from robustfast._kernels.linalg cimport (
    Cholesky, compute_cholesky_norm, create_cholesky, factor_cholesky, solve_cholesky,
)
from robustfast._kernels.optimize.lbfgs cimport (
    LBFGS_HISTORY_SIZE, LbfgsHistory, append_correction_pair, run_backward_recursion,
    run_forward_recursion,
)
from robustfast._kernels.selection cimport SelectionWorkspace, create_selection_workspace
from robustfast._kernels.selection.scalar cimport median_of_three

cdef double IRLS_PIVOT_TOLERANCE = 1e-12     # Relative to the diagonal entry of the Gram matrix.
cdef double SCALE_INCREASE_TOLERANCE = 1e-13  # A smaller relative increase is rounding error.

# The drift is how far the fitted values have moved, in scales, since the Gram matrix was computed.
# A non-convex loss with the MAD scale has no objective. Its result is defined as the limit of
# unaccelerated steps, so L-BFGS must not start until that limit is close.
cdef double MAX_DRIFT = 0.1, MAX_CONVEX_DRIFT = 1, MAX_NONCONVEX_MAD_DRIFT = 1e-3
# Until then, with this many rows per column, unaccelerated steps keep the Gram matrix up to this
# drift, provided that each is shorter than the previous one by this factor.
cdef Py_ssize_t MIN_STALE_GRAM_ROWS = 100
cdef double MAX_STALE_GRAM_DRIFT = 0.3, MAX_STALE_GRAM_RATE = 0.5
# With the Hessian of a sample, this exceeds the distance from the sample's solution to the result.
cdef double MAX_SAMPLE_HESSIAN_DRIFT = 0.4

# Bounds on the scaling of the initial inverse Hessian. The upper one also bounds the length of an
# L-BFGS step, relative to the IRLS step.
cdef double MIN_STEP_RATIO = 0.3, MAX_STEP_RATIO = 12

# Unaccelerated steps can cycle unless they decrease the scale. From this iteration on, the Gram
# matrix is recomputed only at intervals, so that the L-BFGS steps in between break the cycle.
cdef Py_ssize_t CYCLE_CHECK_ITERATION = 50
cdef enum:
    GRAM_REFRESH_INTERVAL = 8

# The rounding error of a step, in units of DBL_EPSILON relative to 1 + ‖β‖₁.
cdef double STEP_ULPS = 4


cdef struct CriterionParameters:
    LossParameters loss
    ScaleRule rule
    double rule_parameter


cdef CriterionParameters _get_parameters(Criterion criterion) noexcept:
    cdef CriterionParameters parameters
    parameters.loss, parameters.rule = criterion.loss, criterion.rule
    parameters.rule_parameter = criterion.rule_parameter
    return parameters


cdef class IrlsSolver(Arena):
    """After `solve`, the attributes describe the last iterate, in standardized units."""

    cdef IrlsState* state
    cdef readonly object beta

    def __init__(self, Design design, Target target, sample=None):
        """`sample` is None, or a weighted copy of some rows and their indices (sample.pxi)."""
        self.references.append((design, target))
        self.workspace.thread_count = design.data.workspace.thread_count
        self.state = create_irls_state(&self.workspace, design.data, target.data)
        if sample is not None:
            self.references.append(sample)
            sample_design, row_indices = sample
            attach_sample(
                &self.workspace, self.state, (<Design?>sample_design).data,
                self.borrow_indices(row_indices, sample_design.shape[0]),
            )

    @property
    def residuals(self):
        return self.create_view(self.state.residuals, self.state.design.z.data_row_count)

    @property
    def scale(self):
        return self.state.scale

    @property
    def rounding_error(self):
        return self.state.rounding_error

    @property
    def iteration_count(self):
        return self.state.iteration_count

    def solve(
        self, Criterion criterion, start, double tol, Py_ssize_t max_iter, *,
        bint starts_on_sample=False,
    ):
        """Iterate from a copy of `start`, and return Status.CONVERGED or ITERATION_LIMIT."""
        cdef CriterionParameters parameters = _get_parameters(criterion)
        self.beta = start.copy()
        cdef double* beta = self.borrow_doubles(self.beta, self.state.design.z.p)
        with nogil:
            if starts_on_sample and self.state.sample:
                solve_on_sample(self.state, &parameters, beta)
            status = run_irls(self.state, parameters, beta, tol, max_iter)
        return status


cdef struct IrlsState:
    WeightedDesign* design
    StandardizedTarget* target
    CriterionParameters criterion
    SelectionWorkspace selection_workspace
    Cholesky* cholesky
    LbfgsHistory history
    IrlsState* sample          # NULL, or the state of the same problem on a row sample.
    bint has_sample_hessian    # Whether `cholesky` comes from `factor_sample_hessian`.
    bint is_sample_solution    # Whether `beta` is still the result of `solve_on_sample`.
    double* scale_derivative   # With that Hessian, the derivative of ZᵀWr in log s.
    double* beta
    double* residuals
    double* negative_gradient  # ZᵀWr, followed by the four work vectors of `run_irls`.
    double* scratch            # For the scale under sample weights.
    bint has_unequal_weights   # False only if all sample weights are equal.
    Py_ssize_t clipped_response_count  # In this run, by `add_scale_response`.
    double total_weight
    double weight_scale  # The scale in the weights. For TRIMMED, it is the cutoff.
    double tie_fraction  # For TRIMMED, the rows at the cutoff have this fraction of their weight.
    bint needs_gram      # Whether the pass that computes the weights also sums ZᵀWZ.
    bint is_fused        # Whether one pass computes both the residuals and the weights.
    double scale
    double last_quantile        # The latest quantile of |r|, which estimates the next.
    double rounding_error       # Of a residual. It is a lower bound on `scale`.
    Py_ssize_t iteration_count  # The total over all calls to `run_irls`.


cdef IrlsState* create_irls_state(
    Workspace* workspace, WeightedDesign* design, StandardizedTarget* target
) except NULL nogil:
    state = <IrlsState*>allocate_struct(workspace, sizeof(IrlsState))
    cdef Py_ssize_t n = design.z.data_row_count, p = design.z.p
    state.design, state.target, state.has_unequal_weights = design, target, design.weights != NULL
    state.selection_workspace = create_selection_workspace(workspace, n)[0]
    state.cholesky = create_cholesky(workspace, p)
    state.residuals = allocate_doubles(workspace, n + LANES)
    fill(state.residuals + n, 0, LANES)
    state.negative_gradient = allocate_zeros(workspace, 5 * p)
    state.history.p = p
    state.history.vectors = allocate_doubles(workspace, 2 * LBFGS_HISTORY_SIZE * p)
    state.scratch = allocate_doubles(workspace, 2 * n + LANES) if design.weights else NULL
    return state


cdef Status run_irls(
    IrlsState* state, CriterionParameters criterion, double* beta, double tol, Py_ssize_t max_iter
) except <Status>-1 nogil:
    """Update `beta` in place, and return Status.CONVERGED or ITERATION_LIMIT."""
    cdef Py_ssize_t p = state.design.z.p, iteration = 0
    cdef double* previous_step = state.negative_gradient + p
    cdef double* previous_beta = previous_step + p
    cdef double* previous_negative_gradient = previous_beta + p
    cdef double* step = previous_negative_gradient + p
    cdef double step_norm, previous_step_norm = INFINITY, previous_scale = INFINITY
    cdef double drift = 0, gram_drift = 0, drift_limit, step_ratio
    cdef bint is_accelerated = False, needs_gram, keeps_gram = False, predicts_scale = False
    cdef bint minimizes_scale = criterion.rule == S_SCALE or criterion.rule == TRIMMED
    cdef double max_drift = MAX_CONVEX_DRIFT if criterion.loss.kind == HUBER else (
        MAX_NONCONVEX_MAD_DRIFT if criterion.rule == MAD else MAX_DRIFT
    )
    cdef bint allows_stale_gram = (
        max_drift < MAX_DRIFT and state.design.z.data_row_count >= MIN_STALE_GRAM_ROWS * p
    )
    # The first iteration under MAD may use `min_initial_scale`, so it cannot be the last.
    cdef Py_ssize_t min_iterations = 2 if criterion.rule == MAD else 1
    cdef Status status = Status.ITERATION_LIMIT
    state.criterion, state.beta, state.scale = criterion, beta, 0
    state.clipped_response_count = 0
    state.has_sample_hessian = max_iter > min_iterations and factor_sample_hessian(state)
    state.history.pair_count, needs_gram = 0, not state.has_sample_hessian
    while True:
        copy(previous_negative_gradient, state.negative_gradient, p)
        update_iterate(state, is_first=iteration == 0, needs_gram=needs_gram and not keeps_gram)
        if needs_gram and not keeps_gram:
            factor_cholesky(state.cholesky, IRLS_PIVOT_TOLERANCE)
            gram_drift = 0
        if needs_gram:
            state.history.pair_count, drift, state.has_sample_hessian = 0, 0, False
        drift_limit = MAX_SAMPLE_HESSIAN_DRIFT if state.has_sample_hessian else max_drift
        copy(step, state.negative_gradient, p)
        solve_cholesky(state.cholesky, step)
        # δᵀZᵀWZδ / Σw is the weighted mean square of the change in the fitted values.
        step_norm = sqrt(max(0, dot(step, state.negative_gradient, p)) / (state.total_weight or 1))
        iteration += 1
        state.iteration_count += 1
        # Revert an L-BFGS step that made the fit worse.
        if is_accelerated and (
            state.scale > previous_scale * (1 + SCALE_INCREASE_TOLERANCE) if minimizes_scale
            else step_norm > 2 * previous_step_norm
        ):
            copy(state.beta, previous_beta, p)
            is_accelerated, needs_gram, keeps_gram = False, True, False
            continue
        if iteration >= min_iterations and _is_step_negligible(state, step_norm, tol):
            if needs_gram or drift < drift_limit:
                status = Status.CONVERGED
                break
        if iteration >= max_iter:
            break
        if predicts_scale:  # L-BFGS then models the gradient at a fixed scale.
            axpy(
                previous_negative_gradient, state.scale / previous_scale - 1,
                state.scale_derivative, p,
            )
        keeps_gram = (
            allows_stale_gram and not state.has_sample_hessian
            and step_norm < MAX_STALE_GRAM_RATE * previous_step_norm
        )
        previous_step_norm, previous_scale = step_norm, state.scale
        is_accelerated, step_ratio = not needs_gram, 1
        if is_accelerated and iteration > 1:
            step_ratio = _accelerate_step(state, previous_step, previous_negative_gradient, step)
        predicts_scale = (
            criterion.rule == MAD and state.has_sample_hessian
            and add_scale_response(state, step, step_ratio * step_norm)
        )
        copy(previous_step, step, p)
        drift += step_ratio * step_norm / state.scale
        gram_drift += step_ratio * step_norm / state.scale
        keeps_gram = keeps_gram and gram_drift < MAX_STALE_GRAM_DRIFT
        copy(previous_beta, state.beta, p)
        axpy(state.beta, 1, previous_step, p)
        needs_gram = drift > drift_limit and (
            minimizes_scale
            or iteration < CYCLE_CHECK_ITERATION
            or iteration % GRAM_REFRESH_INTERVAL == 0
        )
    return status


cdef double _accelerate_step(
    IrlsState* state, double* previous_step, double* previous_negative_gradient, double* step
) noexcept nogil:
    """Replace the IRLS `step` by the L-BFGS step, and return the ratio of their lengths.

    The other two arguments are overwritten.
    """
    cdef Py_ssize_t p = state.design.z.p
    cdef double irls_norm = compute_cholesky_norm(state.cholesky, step), scaling, step_ratio
    cdef double* gradient_change = previous_negative_gradient
    axpy(gradient_change, -1, state.negative_gradient, p)
    if not append_correction_pair(&state.history, previous_step, gradient_change, 0):
        return 1
    # The scaling is one of the two Barzilai-Borwein step sizes, in the Gram matrix's metric.
    if state.criterion.rule == TRIMMED:
        scaling = (
            compute_cholesky_norm(state.cholesky, previous_step) ** 2
            / dot(previous_step, gradient_change, p)
        )
        # The gradient jumps where a row crosses the cutoff, so the pairs are unreliable.
        state.history.pair_count = 0
    else:
        scaling = dot(previous_step, gradient_change, p)
        copy(previous_step, gradient_change, p)
        solve_cholesky(state.cholesky, previous_step)
        scaling /= dot(previous_step, gradient_change, p) or scaling
    copy(step, state.negative_gradient, p)
    run_backward_recursion(&state.history, step)
    solve_cholesky(state.cholesky, step)
    scal(step, median_of_three(MIN_STEP_RATIO, scaling, MAX_STEP_RATIO), p)
    run_forward_recursion(&state.history, step)
    step_ratio = compute_cholesky_norm(state.cholesky, step) / irls_norm
    scal(step, min(1, MAX_STEP_RATIO / step_ratio), p)
    return min(step_ratio, MAX_STEP_RATIO)


cdef bint _is_step_negligible(IrlsState* state, double step_norm, double tol) noexcept nogil:
    """Return whether the step is within `tol` scales, or within rounding error."""
    cdef double ulps = STEP_ULPS if state.scale > state.rounding_error else 1
    return step_norm <= max(
        tol * min(state.scale, state.target.spread),
        ulps * DBL_EPSILON * estimate_fit_magnitude(state),
    )


cdef double estimate_fit_magnitude(IrlsState* state) noexcept nogil:
    return 1 + asum(state.beta, state.design.z.p)
