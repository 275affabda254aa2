"""The inliers' Gram matrix and the outliers' signed sum, updated from the rows that change sign.

A row's sign is 0 if it is an inlier, and the sign of its residual otherwise.
"""

from libc.stdint cimport int8_t, uint64_t
from libc.string cimport memcmp, memcpy, memset

from robustfast._kernels.core cimport (
    BLOCK_SIZE, Chunk, Workspace, allocate_bytes, allocate_doubles, allocate_struct,
    parallel_reduce,
)
from robustfast._kernels.core.simd cimport axpy, dot, fill
from robustfast._kernels.design cimport (
    DesignView, GramQueue, WeightedDesign, accumulate_indexed_rows, estimate_gram_cost,
    estimate_row_cost, flush_gram_queue, get_weights_at,
)
from robustfast._kernels.linalg.syrk cimport TILE_ROWS, get_leading_dimension

cdef enum:
    WORD_SIZE = 8  # This many signs are compared as one uint64.
    # Merging the chunks' Gram matrices is serial. So a chunk is at least this fraction of the rows,
    # or has this many blocks.
    TARGET_CHUNK_COUNT = 256
    MAX_GRAIN_BLOCK_COUNT = 32


cdef struct InlierSums:
    WeightedDesign* design
    int8_t* signs         # The current signs, which the caller writes.
    int8_t* summed_signs  # The signs that the two sums reflect.
    double* signed_sum    # Σ w sign z, followed in memory by `gram`.
    double* gram          # The upper triangle of Σ_in w z zᵀ, or NULL if matrix-free.
    Py_ssize_t sum_count, scratch_size
    bint is_empty


cdef InlierSums* create_inlier_sums(WeightedDesign* design, bint matrix_free) except NULL nogil:
    cdef Workspace* workspace = design.workspace
    cdef InlierSums* inlier_sums = <InlierSums*>allocate_struct(workspace, sizeof(InlierSums))
    cdef Py_ssize_t n = design.z.data_row_count
    cdef Py_ssize_t leading_dimension = get_leading_dimension(design.z.p)
    cdef bint has_gram = not matrix_free
    inlier_sums.design = design
    inlier_sums.signs = <int8_t*>allocate_bytes(workspace, n + WORD_SIZE)
    inlier_sums.summed_signs = <int8_t*>allocate_bytes(workspace, n + WORD_SIZE)
    inlier_sums.sum_count = leading_dimension + has_gram * leading_dimension * leading_dimension
    inlier_sums.scratch_size = has_gram * TILE_ROWS * leading_dimension
    inlier_sums.signed_sum = allocate_doubles(workspace, inlier_sums.sum_count)
    inlier_sums.gram = inlier_sums.signed_sum + leading_dimension if has_gram else NULL
    memset(inlier_sums.signs + n, 0, WORD_SIZE)
    memset(inlier_sums.summed_signs, 0, n + WORD_SIZE)
    reset_inlier_sums(inlier_sums)
    return inlier_sums


cdef void reset_inlier_sums(InlierSums* inlier_sums) noexcept nogil:
    """Zero the sums, so that the next update recomputes them from all rows."""
    fill(inlier_sums.signed_sum, 0, inlier_sums.sum_count)
    inlier_sums.is_empty = True


cdef int update_inlier_sums(InlierSums* inlier_sums, double changed_row_count) except -1 nogil:
    """Make the sums reflect `signs`. A positive `changed_row_count` only sets the cost."""
    cdef Py_ssize_t n = inlier_sums.design.z.data_row_count
    if changed_row_count > 0:
        add_inlier_changes(inlier_sums, parallel_reduce(
            inlier_sums.design.workspace, _sum_sign_changes, inlier_sums, n,
            row_cost=0.5 + estimate_update_cost(inlier_sums) * changed_row_count / n,
            sum_count=inlier_sums.sum_count, scratch_size=inlier_sums.scratch_size,
            maximum_count=0, grain_size=get_grain_size(n),
        ))
    return 0


cdef inline Py_ssize_t get_grain_size(Py_ssize_t row_count) noexcept nogil:
    return BLOCK_SIZE * min(
        1 + row_count // (TARGET_CHUNK_COUNT * BLOCK_SIZE), MAX_GRAIN_BLOCK_COUNT
    )


cdef double estimate_update_cost(InlierSums* inlier_sums) noexcept nogil:
    """Return the cost of one changed row."""
    cdef const DesignView* z = &inlier_sums.design.z
    return estimate_row_cost(z) + (estimate_gram_cost(z) if inlier_sums.gram else 0)


cdef void accumulate_block(
    InlierSums* inlier_sums, Py_ssize_t start, Chunk chunk, GramQueue* queue
) noexcept nogil:
    """Add the changes in the block at row `start` to `chunk.sums`, for `add_changes`."""
    cdef const DesignView* z = &inlier_sums.design.z
    cdef const int8_t* signs = inlier_sums.signs
    cdef int8_t* summed_signs = inlier_sums.summed_signs
    cdef const double* weights = get_weights_at(inlier_sums.design, start)
    cdef Py_ssize_t[BLOCK_SIZE] row_indices
    cdef double[BLOCK_SIZE] factors
    cdef Py_ssize_t stop = min(start + BLOCK_SIZE, chunk.stop)
    cdef Py_ssize_t factor_count = 0, queued_count = queue.count, word_start, i
    cdef int inlier_change, sign_change
    # Each row is written to both lists, and a list grows only if it needs the row. This
    # avoids branches that cannot be predicted.
    if inlier_sums.is_empty:
        for i in range(start, stop):
            queue.row_indices[queued_count], queue.weights[queued_count] = i, weights[i - start]
            row_indices[factor_count] = i
            queued_count += signs[i] == 0
            factor_count += signs[i] != 0
        for i in range(factor_count):
            factors[i] = signs[row_indices[i]] * weights[row_indices[i] - start]
    elif memcmp(summed_signs + start, signs + start, stop - start):
        for word_start from start <= word_start < stop by WORD_SIZE:
            if _load_word(signs + word_start) == _load_word(summed_signs + word_start):
                continue
            for i in range(word_start, min(word_start + WORD_SIZE, stop)):
                inlier_change = (signs[i] == 0) - (summed_signs[i] == 0)
                sign_change = signs[i] - summed_signs[i]
                queue.row_indices[queued_count] = i
                queue.weights[queued_count] = inlier_change * weights[i - start]
                row_indices[factor_count] = i
                factors[factor_count] = sign_change * weights[i - start]
                queued_count += inlier_change != 0
                factor_count += sign_change != 0
    memcpy(summed_signs + start, signs + start, stop - start)
    accumulate_indexed_rows(z, row_indices, factor_count, factors, chunk.sums)
    if inlier_sums.gram:
        queue.count = queued_count
        flush_gram_queue(
            queue, z, chunk.sums + get_leading_dimension(z.p), chunk.scratch,
            flushes_partial_tile=stop == chunk.stop,
        )


cdef void add_inlier_changes(InlierSums* inlier_sums, const double* changes) noexcept nogil:
    axpy(inlier_sums.signed_sum, 1, changes, inlier_sums.sum_count)
    inlier_sums.is_empty = False


cdef void multiply_gram(InlierSums* inlier_sums, const double* vector, double* out) noexcept nogil:
    """Write `gram @ vector` to `out`."""
    cdef Py_ssize_t p = inlier_sums.design.z.p, j
    cdef const double* row
    fill(out, 0, p)
    for j in range(p):
        row = inlier_sums.gram + j * get_leading_dimension(p) + j
        out[j] += dot(row, vector + j, p - j)
        axpy(out + j + 1, vector[j], row + 1, p - j - 1)


cdef inline uint64_t _load_word(const int8_t* signs) noexcept nogil:
    cdef uint64_t word
    memcpy(&word, signs, WORD_SIZE)
    return word


cdef void _sum_sign_changes(void* raw_args, Chunk chunk) noexcept nogil:
    cdef InlierSums* inlier_sums = <InlierSums*>raw_args
    cdef GramQueue queue
    cdef Py_ssize_t start
    queue.count = 0
    for start from chunk.start <= start < chunk.stop by BLOCK_SIZE:
        accumulate_block(inlier_sums, start, chunk, &queue)
