"""The passes over the rows that update the residuals, the scale and the gradient for a new β."""

from libc.float cimport DBL_EPSILON
from libc.math cimport fabs, sqrt

from robustfast._kernels.core cimport (
    BLOCK_SIZE, Chunk, MemoryBlock, allocate_doubles, parallel_reduce, release_blocks,
)
from robustfast._kernels.core.simd cimport axpy, copy, round_up, sum_values
from robustfast._kernels.design cimport (
    DesignView, GramQueue, WeightedDesign, accumulate_rows, add_block_to_gram, draw_stratified_rows,
    estimate_gram_cost, estimate_row_cost, get_span_size, get_weights_at, read_rows,
)
from robustfast._kernels.linalg cimport assign_cholesky
from robustfast._kernels.linalg.syrk cimport TILE_ROWS, get_leading_dimension
from robustfast._kernels.selection cimport (
    OrderStatistic, VectorView, find_median, find_order_statistic,
)
from robustfast._kernels.selection.scalar cimport select_rank

cdef double NORMAL_MAD = 0.6744897501960817  # Φ⁻¹(3/4)
cdef double S_SCALE_TOLERANCE = 1e-15        # Steps are compared by scale, so it must be exact.
cdef double SUPPORT_LEVEL_FACTOR = 1 - 1e-10  # The weighted cutoff is then never a midpoint.

# Rounding errors in units of DBL_EPSILON: of a residual, relative to 1 + ‖β‖₁, and of the centered
# y, relative to its center.
cdef double RESIDUAL_ULPS = 64, CENTER_ULPS = 4
# Above this 1 + ‖β‖₁, a high-breakdown fit takes its rounding error from a sample of the rows.
cdef double MAX_ORDINARY_MAGNITUDE = 1e6
cdef enum:
    MAGNITUDE_SAMPLE_SIZE = 31


cdef int update_iterate(IrlsState* state, bint is_first, bint needs_gram) except -1 nogil:
    """Update the residuals, the scale and the gradient for β, and assign ZᵀWZ to `cholesky`."""
    cdef ScaleRule rule = state.criterion.rule
    # The S-scale is stationary at the optimum, so near it the weights can use the previous one.
    # The MAD is not, so the gradient is corrected to first order.
    cdef bint corrects_gradient = rule == MAD and state.has_sample_hessian
    cdef bint has_scale_estimate = not is_first or (corrects_gradient and state.is_sample_solution)
    if is_first and has_scale_estimate:
        state.weight_scale = state.sample.scale
    cdef double previous_scale = state.weight_scale
    state.needs_gram, state.is_sample_solution = needs_gram, False
    state.is_fused = rule == FIXED or (
        has_scale_estimate and not needs_gram and (rule == S_SCALE or corrects_gradient)
    )
    if not state.is_fused:
        update_residuals(state)
        update_scale(state, is_first)
        return _update_weights(state)
    if rule == FIXED:
        update_scale(state, is_first)
        return _update_weights(state)
    _update_weights(state)
    update_scale(state, is_first)
    if corrects_gradient:
        axpy(
            state.negative_gradient, state.scale / previous_scale - 1, state.scale_derivative,
            state.design.z.p,
        )
    return 0


cdef int update_residuals(IrlsState* state) except -1 nogil:
    cdef DesignView* z = &state.design.z
    parallel_reduce(
        state.design.workspace, _fill_residual_chunk, state, z.data_row_count, estimate_row_cost(z)
    )
    return 0


cdef double _compute_median_magnitude(IrlsState* state) except -1 nogil:
    """Return 1 + the median of Σ |z β| over a few rows.

    A fit to half of the rows can have a huge coefficient for a column that is tiny in them, such
    as the tail of a radial basis function. That does not increase their rounding errors.
    """
    cdef const DesignView* z = &state.design.z
    cdef MemoryBlock* mark = state.design.workspace.last_block
    cdef double* row = allocate_doubles(state.design.workspace, z.p)
    cdef Py_ssize_t[MAGNITUDE_SAMPLE_SIZE] row_indices
    cdef double[MAGNITUDE_SAMPLE_SIZE] sums
    cdef Py_ssize_t j, k
    draw_stratified_rows(state.design, MAGNITUDE_SAMPLE_SIZE, row_indices)
    for k in range(MAGNITUDE_SAMPLE_SIZE):
        read_rows(z, &row_indices[k], count=1, out=row, leading_dimension=0)
        sums[k] = 1
        for j in range(z.p):
            sums[k] += fabs(row[j] * state.beta[j])
    release_blocks(state.design.workspace, mark)
    return select_rank(sums, MAGNITUDE_SAMPLE_SIZE, MAGNITUDE_SAMPLE_SIZE // 2)


cdef int update_scale(IrlsState* state, bint is_first) except -1 nogil:
    """Update `rounding_error`, `scale` and `weight_scale` from the residuals."""
    cdef WeightedDesign* design = state.design
    cdef ScaleRule rule = state.criterion.rule
    cdef Py_ssize_t n = design.z.data_row_count
    cdef double parameter = state.criterion.rule_parameter, scale
    cdef double magnitude = estimate_fit_magnitude(state)
    if magnitude > MAX_ORDINARY_MAGNITUDE and (rule == S_SCALE or rule == TRIMMED):
        magnitude = min(magnitude, _compute_median_magnitude(state))
    state.rounding_error = DBL_EPSILON * (
        RESIDUAL_ULPS * magnitude + CENTER_ULPS * fabs(state.target.center) / state.target.unit
    )
    if rule == TRIMMED:
        scale = (
            _trim_weighted_residuals(state) if state.has_unequal_weights else _trim_residuals(state)
        )
    elif rule == S_SCALE:
        scale = compute_s_scale(
            design.workspace, state.residuals, design.weights, n,
            total_loss=parameter * design.total_weight / 2,
            initial_scale=state.scale or _compute_abs_median(state) / NORMAL_MAD,
            min_scale=state.rounding_error, tol=S_SCALE_TOLERANCE,
        )
    elif rule == MAD:
        scale = max(parameter if is_first else 0, _update_abs_quantile(state, 0.5) / NORMAL_MAD)
    else:  # FIXED
        scale = parameter
    state.scale = max(scale, state.rounding_error)
    if rule != TRIMMED:
        state.weight_scale = state.scale
    return 0


cdef double _update_abs_quantile(IrlsState* state, double level) except -1 nogil:
    """Set and return `last_quantile`. With equal weights, `level` must be 0.5."""
    cdef WeightedDesign* design = state.design
    # `find_median` needs no estimate, but it has a longer serial stage than a narrow band has.
    cdef bint uses_band = state.has_unequal_weights or state.has_sample_hessian
    cdef double estimate = state.last_quantile if uses_band else 0
    state.last_quantile = search_abs_quantile(design, state.residuals, level, estimate) or (
        compute_weighted_abs_quantile(design, state.residuals, level, state.scratch)
        if state.has_unequal_weights else _compute_abs_median(state)
    )
    return state.last_quantile


cdef double _compute_abs_median(IrlsState* state) noexcept nogil:
    cdef double zero = 0
    return find_median(
        state.selection_workspace, state.residuals, state.design.z.data_row_count, center=&zero
    )


cdef int _update_weights(IrlsState* state) except -1 nogil:
    """Update `total_weight`, `negative_gradient` and, with `needs_gram`, `cholesky.matrix`."""
    cdef DesignView* z = &state.design.z
    cdef Py_ssize_t gram_width = state.needs_gram * get_leading_dimension(z.p)
    cdef double* sums = parallel_reduce(
        state.design.workspace, _fill_weight_chunk, state, z.data_row_count,
        row_cost=(
            4 + (1 + state.is_fused) * estimate_row_cost(z)
            + state.needs_gram * estimate_gram_cost(z)
        ),
        sum_count=_get_gram_offset(z) + gram_width * gram_width,
        scratch_size=TILE_ROWS * gram_width,
    )
    if state.needs_gram:
        assign_cholesky(state.cholesky, sums + _get_gram_offset(z))
    state.total_weight = sums[0]
    copy(state.negative_gradient, sums + 1, z.p)
    return 0


cdef inline Py_ssize_t _get_gram_offset(const DesignView* z) noexcept nogil:
    """Return the index of ZᵀWZ in the sums of `_fill_weight_chunk`. It starts a cache line."""
    return round_up(1 + z.p, 8)


cdef double _trim_residuals(IrlsState* state) except -1 nogil:
    """Set `weight_scale` to the h-th smallest |r|, and return the trimmed scale."""
    cdef Py_ssize_t n = state.design.z.data_row_count
    cdef Py_ssize_t support_size = compute_support_size(state.criterion.rule_parameter, n)
    cdef double zero = 0
    cdef OrderStatistic cutoff = find_order_statistic(
        state.selection_workspace, VectorView(state.residuals, n, is_float32=False), center=&zero,
        rank=support_size - 1,
    )
    state.weight_scale = max(cutoff.value, state.rounding_error)
    state.tie_fraction = <double>(support_size - cutoff.lower_count) / cutoff.equal_count
    return compute_trimmed_scale(
        state.design.workspace, state.residuals, n, support_size, cutoff.value
    )


cdef double _trim_weighted_residuals(IrlsState* state) except -1 nogil:
    cdef const double* weights = state.design.weights
    cdef Py_ssize_t n = state.design.z.data_row_count, i
    cdef double fraction = state.criterion.rule_parameter, squares = 0, tied_weight = 0
    cdef double support_weight = fraction * state.design.total_weight, lower_weight = 0
    cdef double cutoff = _update_abs_quantile(state, fraction * SUPPORT_LEVEL_FACTOR)
    for i in range(n):
        tied_weight += weights[i] * (fabs(state.residuals[i]) == cutoff)
        lower_weight += weights[i] * (fabs(state.residuals[i]) < cutoff)
        squares += weights[i] * (state.residuals[i] * (fabs(state.residuals[i]) < cutoff)) ** 2
    state.weight_scale = max(cutoff, state.rounding_error)
    state.tie_fraction = min(1, (support_weight - lower_weight) / (tied_weight or 1))
    return sqrt((squares + state.tie_fraction * tied_weight * cutoff * cutoff) / support_weight)


cdef void _fill_residual_chunk(void* raw_args, Chunk chunk) noexcept nogil:
    cdef IrlsState* state = <IrlsState*>raw_args
    fill_residuals(
        &state.design.z, state.target.values, state.beta, chunk.start, chunk.stop, state.residuals
    )


cdef void _fill_weight_chunk(void* raw_args, Chunk chunk) noexcept nogil:
    """Add Σw, ZᵀWr and optionally ZᵀWZ to `chunk.sums`, with w = ψ(u)/u · sample weight."""
    cdef IrlsState* state = <IrlsState*>raw_args
    cdef const DesignView* z = &state.design.z
    cdef double[BLOCK_SIZE] weights, weighted_residuals
    cdef const double* sample_weights
    cdef const double* residuals
    cdef GramQueue queue
    cdef Py_ssize_t start, row_count, i
    # A Gram matrix prefetches the next blocks, so it gains nothing from a longer span.
    cdef Py_ssize_t span_size = BLOCK_SIZE if state.needs_gram else get_span_size(z)
    queue.count = 0
    for start from chunk.start <= start < chunk.stop by BLOCK_SIZE:
        row_count = min(BLOCK_SIZE, chunk.stop - start)
        if state.is_fused and (start - chunk.start) % span_size == 0:
            fill_residuals(
                z, state.target.values, state.beta, start, min(start + span_size, chunk.stop),
                state.residuals,
            )
        sample_weights = get_weights_at(state.design, start)
        residuals = state.residuals + start
        fill_weights(state.criterion.loss, residuals, row_count, state.weight_scale, weights)
        if state.criterion.rule == TRIMMED and state.tie_fraction < 1:
            for i in range(row_count):
                weights[i] *= state.tie_fraction if fabs(residuals[i]) == state.weight_scale else 1
        for i in range(row_count):
            weights[i] *= sample_weights[i]
            weighted_residuals[i] = weights[i] * residuals[i]
        chunk.sums[0] += sum_values(weights, row_count)
        accumulate_rows(z, start, row_count, weighted_residuals, chunk.sums + 1)
        if state.needs_gram:
            add_block_to_gram(
                &queue, z, start, row_count, weights, chunk.sums + _get_gram_offset(z),
                chunk.scratch, is_last=start + BLOCK_SIZE >= chunk.stop,
            )
