"""The loops over all rows in Newton's method. Their `raw_args` is a `NewtonSolver`."""

from libc.math cimport fabs, sqrtf
from libc.stdint cimport int8_t

from robustfast._kernels.core cimport BLOCK_SIZE, Chunk
from robustfast._kernels.core.simd cimport (
    LANES, broadcast, copy, fill, load_double, mask_greater, reduce_sum, round_up, store, vec,
    vec_abs, vec_clip,
)
from robustfast._kernels.design cimport (
    SPAN_SIZE, DesignView, GramQueue, accumulate_rows, compute_squared_norms, evaluate_rows,
    get_span_size, get_weights_at, predict_rows,
)

# The indices of the sums that give the objective and its gradient.
cdef enum:
    INLIER_SQUARES     # Σ_in w r²
    OUTLIER_WEIGHT     # Σ_out w
    OUTLIER_DISTANCES  # Σ_out w |r| - Σ w |y|
    CHANGED_ROW_COUNT  # The number of rows whose sign differs from `InlierSums.summed_signs`.
    SCORE              # Σ w clip(r, εσ) z, which has p entries.

# A row whose product with the null vector is below this is orthogonal to it, up to rounding.
cdef double MIN_NULL_COMPONENT = 1e-7


cdef inline Py_ssize_t _count_loss_sums(const DesignView* z) noexcept nogil:
    """Return the number of loss sums, padded to whole cache lines."""
    return round_up(SCORE + z.p, 8)


cdef void _sum_loss(void* raw_args, Chunk chunk) noexcept nogil:
    """Compute the loss sums, and write each row's sign and safe path length.

    With `fills_inlier_sums`, the sums for `add_inlier_changes` follow the loss sums.
    """
    cdef NewtonSolver* newton = <NewtonSolver*>raw_args
    cdef const DesignView* z = &newton.design.z
    cdef vec bound = broadcast(newton.epsilon * newton.sigma)
    cdef vec one = broadcast(1), inlier_squares = broadcast(0)
    cdef vec outlier_weight = inlier_squares, outlier_distances = inlier_squares
    cdef vec target, prediction, weight, residual, sign, weighted_score, is_outlier
    cdef double[BLOCK_SIZE] weighted_scores, block_signs, padded_weights
    cdef double[SPAN_SIZE] span
    cdef double* buffer  # The block's part of `span`: the predictions, and then |r| - εσ.
    # A Gram matrix prefetches the next blocks, so it gains nothing from a longer span.
    cdef Py_ssize_t span_size = BLOCK_SIZE if newton.fills_inlier_sums else get_span_size(z)
    cdef const double* y
    cdef const double* weights
    cdef int8_t* signs
    cdef const int8_t* summed_signs
    cdef float* safe_path_lengths
    cdef float* row_norms
    cdef Py_ssize_t start, row_count, i
    cdef unsigned char changed_row_count  # One byte is enough for BLOCK_SIZE rows.
    cdef GramQueue queue
    cdef Chunk inlier_chunk = chunk
    inlier_chunk.sums += _count_loss_sums(z)
    queue.count = 0
    for start from chunk.start <= start < chunk.stop by BLOCK_SIZE:
        row_count = min(BLOCK_SIZE, chunk.stop - start)
        y = newton.y + start
        weights = get_weights_at(newton.design, start)
        if (start - chunk.start) % span_size == 0:
            evaluate_rows(z, start, min(span_size, chunk.stop - start), newton.beta, span)
        buffer = &span[(start - chunk.start) % span_size]
        if row_count % LANES:
            copy(padded_weights, weights, row_count)
            fill(&padded_weights[row_count], 0, -row_count & (LANES - 1))
            fill(&buffer[row_count], 0, -row_count & (LANES - 1))
            weights = padded_weights
        for i from 0 <= i < row_count by LANES:
            target, prediction = load_double(y + i), load_double(&buffer[i])
            weight, residual = load_double(weights + i), target - prediction
            sign = mask_greater(residual, bound, one) - mask_greater(-bound, residual, one)
            is_outlier = vec_abs(sign)
            weighted_score = weight * vec_clip(residual, bound)
            inlier_squares += (weighted_score - weighted_score * is_outlier) * residual
            outlier_weight += weight * is_outlier
            # The constant |y| is subtracted, or one huge y would absorb the other terms.
            outlier_distances += weight * ((sign * target - vec_abs(target)) - sign * prediction)
            store(&weighted_scores[i], weighted_score)
            store(&block_signs[i], sign)
            store(&buffer[i], vec_abs(residual) - bound)
        accumulate_rows(z, start, row_count, weighted_scores, chunk.sums + SCORE)
        if newton.row_norms:
            row_norms = newton.row_norms + start
            if newton.fills_inlier_sums:
                compute_squared_norms(&newton.scaled_z, start, row_count, weighted_scores)
                for i in range(row_count):
                    row_norms[i] = sqrtf(<float>weighted_scores[i] + 2)
            safe_path_lengths = newton.safe_path_lengths + start
            for i in range(row_count):
                safe_path_lengths[i] = <float>fabs(buffer[i]) / row_norms[i]
        signs = newton.inlier_sums.signs + start
        for i in range(row_count):
            signs[i] = <int8_t><int>block_signs[i]
        if newton.fills_inlier_sums:
            accumulate_block(newton.inlier_sums, start, inlier_chunk, &queue)
            continue
        summed_signs = newton.inlier_sums.summed_signs + start
        changed_row_count = 0
        for i in range(row_count):
            changed_row_count += signs[i] != summed_signs[i]
        chunk.sums[CHANGED_ROW_COUNT] += changed_row_count
    chunk.sums[INLIER_SQUARES] = reduce_sum(inlier_squares)
    chunk.sums[OUTLIER_WEIGHT] = reduce_sum(outlier_weight)
    chunk.sums[OUTLIER_DISTANCES] = reduce_sum(outlier_distances)


cdef void _compute_hessian_weights(void* raw_args, Chunk chunk) noexcept nogil:
    """Write `hessian_weights`, the row weights that make a singular Hessian regular.

    With a Gram matrix, the outliers that are not orthogonal to `null_vector` get their IRLS weight
    w εσ / |r|, and all other rows 0. Without one there is no null vector, so inliers get w and all
    outliers get `damping` times their IRLS weight.
    """
    cdef NewtonSolver* newton = <NewtonSolver*>raw_args
    cdef const DesignView* z = &newton.design.z
    cdef bint has_gram = newton.inlier_sums.gram != NULL
    cdef double bound = newton.epsilon * newton.sigma
    cdef double damping = 1 if has_gram else newton.damping, distance
    cdef double[BLOCK_SIZE] predictions, null_components
    cdef const double* weights
    cdef double* out
    cdef Py_ssize_t start, row_count, i
    fill(null_components, 1, BLOCK_SIZE)
    for start from chunk.start <= start < chunk.stop by BLOCK_SIZE:
        row_count = min(BLOCK_SIZE, chunk.stop - start)
        weights = get_weights_at(newton.design, start)
        out = newton.hessian_weights + start
        predict_rows(z, start, row_count, newton.beta, predictions)
        if has_gram:
            predict_rows(z, start, row_count, newton.null_vector, null_components)
        for i in range(row_count):
            distance = fabs(newton.y[start + i] - predictions[i])
            if distance <= bound:
                out[i] = 0 if has_gram else weights[i]
            elif fabs(null_components[i]) > MIN_NULL_COMPONENT:
                out[i] = damping * weights[i] * bound / distance
            else:
                out[i] = 0
