"""Smoothing: reweighted least squares that brings a fit within a few pivots of its optimum.

|r| is smoothed to s = √(r² + μ²), and μ decreases. Newton's weight μ²/s³ is far too small for a
residual that is about to change sign, and that of plain IRLS, 1/s, is too large for all others.
The curvature here is (1 - h r/s) / s, where the dual variable h in [-1, 1] lags behind r/s and so
interpolates between the two. Unlike in an interior-point method, no single row limits a step.

Gradients and slopes are those of twice the objective, in which a row's loss is s + (2τ - 1) r.
"""

from libc.float cimport DBL_EPSILON
from libc.math cimport fabs

from robustfast._kernels.core cimport (
    BLOCK_SIZE, Chunk, Status, Workspace, allocate_doubles, allocate_struct, parallel_reduce,
)
from robustfast._kernels.core.random cimport hash_to_uniform
from robustfast._kernels.core.simd cimport (
    LANES, asum, axpy, broadcast, copy, dot, fill, load_double, mask_greater, reduce_sum, round_up,
    store, sum_values, vec, vec_clip, vec_sqrt,
)
from robustfast._kernels.design cimport (
    DesignView, GramQueue, accumulate_rows, compute_squared_norms, enqueue_rows, estimate_gram_cost,
    estimate_row_cost, flush_gram_queue, predict_rows,
)
from robustfast._kernels.linalg cimport (
    Cholesky, assign_cholesky, create_cholesky, factor_cholesky, solve_cholesky,
)
from robustfast._kernels.linalg.syrk cimport TILE_ROWS, get_leading_dimension
from robustfast._kernels.selection.scalar cimport median_of_three, select_deviation

# These are offsets into the sums of `_sum_normal_equations`. A row is active if |r| is below about
# μ, and counts as (μ/s)³ of an active row. The Gram matrix follows the gradient.
cdef enum:
    ACTIVE_COUNT_OFFSET, ACTIVE_WEIGHT_OFFSET, GRAM_ROW_COUNT_OFFSET, GRADIENT_OFFSET = 8
cdef enum:
    MAX_IRLS_ITERATIONS = 60
    MAX_LINE_SEARCH_ITERATIONS = 20
    MU_SAMPLE_SIZE = 127  # the number of residuals from which the initial μ is selected
    MIN_THRESHOLD_SAMPLE_RANK = 100  # It sets the size of a band to within about 10%.

# A lower quantile of that sample could be the rounding error of a basis row, so μ is scaled down
# from this one.
cdef double MIN_MU_SAMPLE_FRACTION = 0.1
cdef double INITIAL_DUAL_FRACTION = 0.8  # of r/s
cdef double CHOLESKY_TOLERANCE = 64 * DBL_EPSILON  # A smaller relative pivot is a rounding error.

# Rows with a smaller 1 - h r/s are omitted from the Gram matrix. The first Gram matrix, times a
# damping factor, replaces them. The damping falls after a long step and rises after a short one.
cdef double MIN_CURVATURE_FACTOR = 0.04
cdef double INITIAL_DAMPING = 0.03
cdef double DAMPING_FACTOR = 4
cdef double SHORT_STEP_LENGTH = 0.4

# Gram matrices are estimated from a sample with this many rows per column, unless a larger
# one costs only this many passes over the rows.
cdef double GRAM_SAMPLE_ROWS_PER_COLUMN = 8
cdef double GRAM_SAMPLE_PASSES = 2
cdef double INITIAL_GRAM_SAMPLE_FACTOR = 2  # The first matrix also damps all later ones.
cdef double GRAM_SAMPLE_GROWTH = 2  # after a short step, as when a rare category is missed
cdef double MAX_GRAM_SAMPLE_FRACTION = 0.5  # A larger sample saves too little.

# μ is divided by a multiple of the ratio of the active count to its target, within bounds.
cdef double MU_DIVISOR_FACTOR = 1.5
cdef double MIN_MU_DIVISOR = 2
cdef double MAX_MU_DIVISOR = 3.5
# If this fraction of the rows stays active, they are ties, which only the perturbation separates.
cdef double TIED_ACTIVE_FRACTION = 0.7
cdef double TIED_MU_DIVISOR = 20

cdef double WOLFE_CURVATURE_TOLERANCE = 0.4  # The line search accepts this fraction of the slope.
# Until the minimum is bracketed, the step length grows by a factor that grows too.
cdef double INITIAL_STEP_GROWTH = 2.5
cdef double STEP_GROWTH_FACTOR = 1.5
# A secant step stays between these fractions of the bracket, so that the bracket always shrinks.
cdef double MIN_SECANT_FRACTION = 0.1
cdef double MAX_SECANT_FRACTION = 0.6


cdef struct SmoothedIrls:
    LinearProgram* program
    Cholesky* cholesky
    const double* beta
    double* residuals
    double* rates           # z · step
    double* smoothed_signs  # r/s, from which the next iteration's h is extrapolated
    double* curvatures
    double* gram_weights    # NULL unless `uses_tiled_gram`
    double* squared_norms   # of the data rows, if the Gram matrices are sampled
    double* negative_gradient
    double* step
    double* initial_gram
    double mu, step_length
    double gram_sample_fraction
    bint has_rates
    # The caller may set these options, which are initially 0.
    bint samples_initial_gram
    int max_extra_reductions  # of μ, after the active count has reached its target
    Py_ssize_t n_iter


cdef SmoothedIrls* create_smoothed_irls(LinearProgram* program) except NULL nogil:
    cdef Workspace* workspace = program.design.workspace
    irls = <SmoothedIrls*>allocate_struct(workspace, sizeof(SmoothedIrls))
    cdef Py_ssize_t p = program.design.z.p, leading_dimension = get_leading_dimension(p)
    # An odd number of cache lines per array avoids conflict misses between the arrays.
    cdef Py_ssize_t stride = round_up(program.row_count, 16) + 8
    irls.program, irls.cholesky = program, create_cholesky(workspace, p)
    # The first iteration initializes the rows, so that page faults occur in parallel.
    irls.residuals = allocate_doubles(workspace, 4 * stride + p)
    irls.rates, irls.smoothed_signs = irls.residuals + stride, irls.residuals + 2 * stride
    irls.curvatures, irls.step = irls.residuals + 3 * stride, irls.residuals + 4 * stride
    fill(irls.residuals + program.row_count, 0, stride - program.row_count)
    fill(irls.rates + program.row_count, 0, stride - program.row_count)
    irls.negative_gradient = allocate_doubles(workspace, p)
    irls.initial_gram = allocate_doubles(workspace, leading_dimension * leading_dimension)
    irls.gram_sample_fraction = max(
        GRAM_SAMPLE_ROWS_PER_COLUMN * p / program.row_count,
        GRAM_SAMPLE_PASSES * estimate_row_cost(&program.design.z)
        / estimate_gram_cost(&program.design.z),
    )
    if irls.gram_sample_fraction < MAX_GRAM_SAMPLE_FRACTION:
        irls.squared_norms = allocate_doubles(workspace, program.design.z.data_row_count)
    if uses_tiled_gram(&program.design.z):
        irls.gram_weights = allocate_doubles(workspace, program.row_count)
    return irls


cdef Status solve_smoothed_irls(
    SmoothedIrls* irls, double* beta, double active_fraction, double min_initial_mu,
    double target_active_count, double max_l1_norm,
) except <Status>-1 nogil:
    """Update `beta` and decrease μ, until about `target_active_count` rows are active.

    The initial μ is the `active_fraction` quantile of |r|, or `min_initial_mu` if that is
    larger. Return UNBOUNDED as soon as ‖β‖₁ exceeds `max_l1_norm`.
    """
    cdef LinearProgram* program = irls.program
    cdef DesignView* z = &program.design.z
    cdef Py_ssize_t leading_dimension = get_leading_dimension(z.p)
    cdef Py_ssize_t gram_size = leading_dimension * leading_dimension
    cdef double* sums
    cdef double active_count, active_weight, previous_active_count = 2 * program.row_count
    cdef double descent_rate, mu_divisor, gram_row_fraction = 1, damping = INITIAL_DAMPING
    cdef int extra_reduction_count = 0
    irls.beta = beta
    irls.mu = max(min_initial_mu, _estimate_initial_mu(irls, active_fraction)) or 1
    if irls.gram_weights:
        gram_row_fraction = 0
    while irls.n_iter < MAX_IRLS_ITERATIONS:
        sums = parallel_reduce(
            program.design.workspace, _sum_normal_equations, irls, program.row_count,
            row_cost=20 + estimate_row_cost(z) + gram_row_fraction * estimate_gram_cost(z),
            sum_count=GRADIENT_OFFSET + leading_dimension + (0 if irls.gram_weights else gram_size),
            scratch_size=0 if irls.gram_weights else TILE_ROWS * leading_dimension,
        )
        active_count, active_weight = sums[ACTIVE_COUNT_OFFSET], sums[ACTIVE_WEIGHT_OFFSET]
        gram_row_fraction = sums[GRAM_ROW_COUNT_OFFSET] / program.row_count
        copy(irls.negative_gradient, sums + GRADIENT_OFFSET, z.p)
        if irls.gram_weights:
            compute_tiled_gram(
                program.design, irls.gram_weights, program.row_count, irls.cholesky.matrix
            )
        else:
            assign_cholesky(irls.cholesky, sums + GRADIENT_OFFSET + leading_dimension)
        if irls.n_iter == 0:
            copy(irls.initial_gram, irls.cholesky.matrix, gram_size)
        axpy(irls.cholesky.matrix, damping, irls.initial_gram, gram_size)
        axpy(irls.negative_gradient, 2, program.linear_term, z.p)
        factor_cholesky(irls.cholesky, CHOLESKY_TOLERANCE)
        copy(irls.step, irls.negative_gradient, z.p)
        solve_cholesky(irls.cholesky, irls.step)
        descent_rate = dot(irls.negative_gradient, irls.step, z.p)
        _search_line(irls, descent_rate, max_step_length=2 * max_l1_norm / asum(irls.step, z.p))
        axpy(beta, irls.step_length, irls.step, z.p)
        irls.n_iter += 1
        if irls.step_length > 1:
            damping /= DAMPING_FACTOR
        elif irls.step_length < SHORT_STEP_LENGTH:
            damping *= DAMPING_FACTOR
            irls.gram_sample_fraction *= GRAM_SAMPLE_GROWTH
        if asum(beta, z.p) > max_l1_norm:
            return Status.UNBOUNDED
        # Keep μ while a step still gains more than the error that the smoothing introduces.
        if descent_rate * max(1, irls.step_length) > irls.mu * active_weight:
            continue
        if irls.mu < estimate_rounding_error(beta, z.p):
            return Status.CONVERGED
        if active_count <= target_active_count or extra_reduction_count:
            if extra_reduction_count == irls.max_extra_reductions:
                return Status.CONVERGED
            extra_reduction_count += 1
            irls.mu /= MAX_MU_DIVISOR
            continue
        mu_divisor = median_of_three(
            MIN_MU_DIVISOR, MU_DIVISOR_FACTOR * active_count / target_active_count, MAX_MU_DIVISOR
        )
        irls.mu /= (
            mu_divisor if active_count < TIED_ACTIVE_FRACTION * previous_active_count
            else TIED_MU_DIVISOR
        )
        previous_active_count = active_count
    return Status.ITERATION_LIMIT


cdef double estimate_residual_threshold(SmoothedIrls* irls, Py_ssize_t count) noexcept nogil:
    """Return about the `count`-th smallest |r| of the data rows. It overwrites `curvatures`."""
    cdef Py_ssize_t n = irls.program.design.z.data_row_count, i, k
    cdef Py_ssize_t stride = max(1, count // MIN_THRESHOLD_SAMPLE_RANK)
    for k in range(n // stride):
        i = k * stride + <Py_ssize_t>(stride * hash_to_uniform(k))
        irls.curvatures[k] = irls.residuals[i] - irls.step_length * irls.rates[i]
    return select_deviation(irls.curvatures, n // stride, center=0, fraction=<double>count / n)


cdef double _estimate_initial_mu(SmoothedIrls* irls, double fraction) noexcept nogil:
    """Return about the `fraction` quantile of |r|, from a sample of the data rows."""
    cdef Py_ssize_t n = irls.program.design.z.data_row_count, k
    cdef double[MU_SAMPLE_SIZE] sample
    cdef double sample_fraction = max(fraction, MIN_MU_SAMPLE_FRACTION)
    for k in range(MU_SAMPLE_SIZE):
        compute_perturbed_residuals(
            irls.program, irls.beta, k * n // MU_SAMPLE_SIZE, count=1, out=&sample[k]
        )
    return fraction / sample_fraction * select_deviation(
        sample, MU_SAMPLE_SIZE, center=0, fraction=sample_fraction
    )


cdef double _compute_slope(SmoothedIrls* irls) except? -1 nogil:
    """Return the directional derivative along `step`, at `step_length`."""
    cdef LinearProgram* program = irls.program
    cdef double slope = parallel_reduce(
        program.design.workspace, _sum_slope, irls, program.row_count,
        row_cost=9 + (0 if irls.has_rates else estimate_row_cost(&program.design.z)), sum_count=1,
    )[0]
    irls.has_rates = True
    return slope - 2 * dot(program.linear_term, irls.step, program.design.z.p)


cdef int _search_line(
    SmoothedIrls* irls, double descent_rate, double max_step_length
) except -1 nogil:
    """Set `step_length` to where the slope is small relative to its initial -`descent_rate`."""
    cdef double low = 0, high = 0, low_slope = -descent_rate, high_slope = 0, slope
    cdef double growth = INITIAL_STEP_GROWTH
    irls.step_length, irls.has_rates = min(1, max_step_length), False
    for _ in range(MAX_LINE_SEARCH_ITERATIONS):
        slope = _compute_slope(irls)
        if (
            fabs(slope) <= WOLFE_CURVATURE_TOLERANCE * descent_rate or descent_rate <= 0
            or (slope < 0 and irls.step_length >= max_step_length)
        ):
            return 0
        if slope < 0:
            low, low_slope = irls.step_length, slope
        else:
            high, high_slope = irls.step_length, slope
        if high:
            irls.step_length = low + (high - low) * median_of_three(
                MIN_SECANT_FRACTION, low_slope / (low_slope - high_slope), MAX_SECANT_FRACTION
            )
        else:
            irls.step_length = min(irls.step_length * growth, max_step_length)
            growth *= STEP_GROWTH_FACTOR
    irls.step_length = low
    return 0


cdef void _sum_normal_equations(void* raw_args, Chunk chunk) noexcept nogil:
    """Apply the last step to `residuals`, and sum the negative gradient and the Gram matrix."""
    cdef SmoothedIrls* irls = <SmoothedIrls*>raw_args
    cdef const DesignView* z = &irls.program.design.z
    cdef const double* weights = irls.program.weights
    cdef double* residuals = irls.residuals
    cdef const double* rates = irls.rates
    cdef double* smoothed_signs = irls.smoothed_signs
    cdef double* curvatures = irls.curvatures
    cdef bint is_first_iteration = irls.n_iter == 0
    cdef double mu = irls.mu, step_length = irls.step_length
    cdef double asymmetry = 2 * irls.program.quantile - 1
    cdef vec min_factor = broadcast(0 if is_first_iteration else MIN_CURVATURE_FACTOR)
    cdef vec one = broadcast(1), zero = broadcast(0)
    cdef vec active_count = zero, active_weight = zero
    cdef vec rate, residual, dual, inverse_s, sign, curvature_factor, curvature, weight, activity
    cdef double[BLOCK_SIZE] weighted_scores, gram_weights
    cdef GramQueue queue
    cdef Py_ssize_t start, count, i
    queue.count = 0
    for start from chunk.start <= start < chunk.stop by BLOCK_SIZE:
        count = min(BLOCK_SIZE, chunk.stop - start)
        if is_first_iteration:
            compute_perturbed_residuals(irls.program, irls.beta, start, count, residuals + start)
            fill(irls.rates + start, 0, count)
        for i from start <= i < start + count by LANES:
            rate, weight = load_double(rates + i), load_double(weights + i)
            residual = load_double(residuals + i) - step_length * rate
            inverse_s = one / vec_sqrt(residual * residual + mu * mu)
            sign = residual * inverse_s
            dual = INITIAL_DUAL_FRACTION * sign if is_first_iteration else vec_clip(
                load_double(smoothed_signs + i)
                - min(1, step_length) * load_double(curvatures + i) * rate,
                one,
            )
            curvature_factor = one - dual * sign
            curvature = curvature_factor * inverse_s
            store(residuals + i, residual)
            store(smoothed_signs + i, sign)
            store(curvatures + i, curvature)
            store(&weighted_scores[i - start], weight * (sign + asymmetry))
            store(
                &gram_weights[i - start],
                mask_greater(curvature_factor, min_factor, weight * curvature),
            )
            activity = (mu * inverse_s) * (mu * inverse_s) * (mu * inverse_s)
            active_count += mask_greater(weight, zero, activity)
            active_weight += weight * activity
        if irls.gram_sample_fraction < MAX_GRAM_SAMPLE_FRACTION and start < z.data_row_count:
            _sample_gram_weights(irls, start, min(count, z.data_row_count - start), gram_weights)
        accumulate_rows(z, start, count, weighted_scores, chunk.sums + GRADIENT_OFFSET)
        if irls.gram_weights:
            copy(irls.gram_weights + start, gram_weights, count)
            continue
        chunk.sums[GRAM_ROW_COUNT_OFFSET] -= queue.count
        enqueue_rows(&queue, start, count, gram_weights)
        chunk.sums[GRAM_ROW_COUNT_OFFSET] += queue.count
        flush_gram_queue(
            &queue, z, chunk.sums + GRADIENT_OFFSET + get_leading_dimension(z.p), chunk.scratch,
            flushes_partial_tile=start + count == chunk.stop,
        )
    chunk.sums[ACTIVE_COUNT_OFFSET] = reduce_sum(active_count)
    chunk.sums[ACTIVE_WEIGHT_OFFSET] = reduce_sum(active_weight)


cdef void _sample_gram_weights(
    SmoothedIrls* irls, Py_ssize_t start, Py_ssize_t count, double* weights
) noexcept nogil:
    """Set most `weights` of a block of data rows to 0, without biasing the Gram matrix.

    A row is kept with a probability proportional to its weight, or to its term's trace if that is
    relatively larger. Its weight is then divided by that probability.
    """
    cdef double* squared_norms = irls.squared_norms + start
    cdef double sample_size = irls.gram_sample_fraction * count, probability
    if irls.n_iter == 0:
        compute_squared_norms(&irls.program.design.z, start, count, squared_norms)
        sample_size *= INITIAL_GRAM_SAMPLE_FACTOR
        if not irls.samples_initial_gram or sample_size > MAX_GRAM_SAMPLE_FRACTION * count:
            return
    cdef double weight_factor = sample_size / (sum_values(weights, count) or 1)
    cdef double trace_factor = sample_size / (dot(weights, squared_norms, count) or 1)
    cdef Py_ssize_t seed = irls.n_iter * irls.program.row_count + start, i
    for i in range(count):
        probability = min(1, weights[i] * max(weight_factor, trace_factor * squared_norms[i]))
        weights[i] = weights[i] / probability if probability > hash_to_uniform(seed + i) else 0.0


cdef void _sum_slope(void* raw_args, Chunk chunk) noexcept nogil:
    cdef SmoothedIrls* irls = <SmoothedIrls*>raw_args
    cdef const DesignView* z = &irls.program.design.z
    cdef const double* weights = irls.program.weights
    cdef const double* residuals = irls.residuals
    cdef double* rates = irls.rates
    cdef double mu = irls.mu, step_length = irls.step_length
    cdef double asymmetry = 2 * irls.program.quantile - 1
    cdef vec slope = broadcast(0), rate, residual
    cdef Py_ssize_t start, count, i
    for start from chunk.start <= start < chunk.stop by BLOCK_SIZE:
        count = min(BLOCK_SIZE, chunk.stop - start)
        if not irls.has_rates:
            predict_rows(z, start, count, irls.step, rates + start)
        for i from start <= i < start + count by LANES:
            rate = load_double(rates + i)
            residual = load_double(residuals + i) - step_length * rate
            slope -= load_double(weights + i) * rate * (
                residual / vec_sqrt(residual * residual + mu * mu) + asymmetry
            )
    chunk.sums[0] = reduce_sum(slope)
