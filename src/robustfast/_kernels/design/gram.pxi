"""Weighted Gram matrices of Z, accumulated from a queue of rows or from narrow columns."""

from robustfast._kernels.core.simd cimport (
    LANES, broadcast, copy, fill, load_double, prefetch, reduce_sum, round_up, store, vec,
)
from robustfast._kernels.linalg.syrk cimport (
    STRIP_ROWS, TILE_ROWS, add_outer_products, get_leading_dimension,
)

cdef enum:
    # Sparse outer products are faster than dense tiles below one stored value in this many.
    MIN_COLUMNS_PER_STORED_VALUE = 5
    # The queue lags behind its caller by up to one block, so prefetching starts one block later.
    PREFETCH_ROW_OFFSET = 2 * BLOCK_SIZE


cdef void add_block_to_gram(
    GramQueue* queue, const DesignView* z, Py_ssize_t start, Py_ssize_t count,
    const double* weights, double* gram, double* tile, bint is_last,
) noexcept nogil:
    """Add Σ weight · z zᵀ over `count` <= BLOCK_SIZE rows to `gram`, or queue some of them.

    The queue is empty after the block with `is_last`. `tile` is as for `flush_gram_queue`.
    """
    if (
        z.p <= MAX_NARROW_COLUMN_COUNT and is_column_major(z) and start + count <= z.data_row_count
        and not (z.is_float32 or z.row_pointers)
    ):
        _add_column_products(z, start, count, weights, gram)
    else:
        enqueue_rows(queue, start, count, weights)
        flush_gram_queue(queue, z, gram, tile, flushes_partial_tile=is_last)


cdef void _add_column_products(
    const DesignView* z, Py_ssize_t start, Py_ssize_t count, const double* weights, double* gram
) noexcept nogil:
    """Add the block of a narrow, column-major Z, for which a transposed tile would cost more."""
    cdef double[MAX_NARROW_COLUMN_COUNT * BLOCK_SIZE] columns
    cdef double[BLOCK_SIZE] padded_weights
    cdef Py_ssize_t p = z.p, padded_count = round_up(count, LANES), i, j
    cdef const double* x
    cdef double center, inverse_scale
    for j in range(p):
        store(&columns[j * BLOCK_SIZE + padded_count - LANES], broadcast(0))
    store(&padded_weights[padded_count - LANES], broadcast(0))
    copy(padded_weights, weights, count)
    fill(columns, z.inverse_scale[0], count)
    for j in range(1, p):
        x = <const double*>z.values + (j - 1) * z.column_stride + start
        center, inverse_scale = z.center[j], z.inverse_scale[j]
        for i in range(count):
            columns[j * BLOCK_SIZE + i] = (x[i] - center) * inverse_scale
    # A constant width lets the compiler keep the sums in registers.
    _add_gram_row(columns, padded_weights, padded_count, gram, p, width=1)
    _add_gram_row(columns, padded_weights, padded_count, gram, p, width=2)
    _add_gram_row(columns, padded_weights, padded_count, gram, p, width=3)
    _add_gram_row(columns, padded_weights, padded_count, gram, p, width=4)
    _add_gram_row(columns, padded_weights, padded_count, gram, p, width=5)
    _add_gram_row(columns, padded_weights, padded_count, gram, p, width=6)
    _add_gram_row(columns, padded_weights, padded_count, gram, p, width=7)
    _add_gram_row(columns, padded_weights, padded_count, gram, p, width=MAX_NARROW_COLUMN_COUNT)


cdef inline void _add_gram_row(
    const double* columns, const double* weights, Py_ssize_t count, double* gram, Py_ssize_t p,
    int width,
) noexcept nogil:
    """Add to the row of the upper triangle that has `width` entries, if there is one."""
    cdef vec[MAX_NARROW_COLUMN_COUNT] sums
    cdef vec factors
    cdef Py_ssize_t i
    cdef int k
    if width > p:
        return
    columns += (p - width) * BLOCK_SIZE
    gram += (p - width) * (get_leading_dimension(p) + 1)
    for k in range(width):
        sums[k] = broadcast(0)
    for i from 0 <= i < count by LANES:
        factors = load_double(weights + i) * load_double(columns + i)
        for k in range(width):
            sums[k] += factors * load_double(columns + k * BLOCK_SIZE + i)
    for k in range(width):
        gram[k] += reduce_sum(sums[k])


cdef void enqueue_rows(
    GramQueue* queue, Py_ssize_t start, Py_ssize_t count, const double* weights
) noexcept nogil:
    """Append the rows of nonzero weight among `count` <= BLOCK_SIZE. Flush the queue next."""
    cdef Py_ssize_t i, queued_count = queue.count
    for i in range(count):
        queue.row_indices[queued_count] = start + i
        queue.weights[queued_count] = weights[i]
        queued_count += weights[i] != 0
    queue.count = queued_count


cdef void flush_gram_queue(
    GramQueue* queue, const DesignView* z, double* gram, double* tile, bint flushes_partial_tile
) noexcept nogil:
    """Add Σ weight · z zᵀ over the queued rows to `gram`, and remove them from the queue.

    A last partial tile stays queued unless `flushes_partial_tile` is set. `tile` is scratch memory
    for TILE_ROWS rows of `get_leading_dimension(p)` values.
    """
    cdef Py_ssize_t leading_dimension = get_leading_dimension(z.p), done_count = 0, count, k
    while queue.count - done_count >= (1 if flushes_partial_tile else TILE_ROWS):
        count = min(TILE_ROWS, queue.count - done_count)
        if _uses_sparse_products(z):
            for k in range(done_count, done_count + count):
                _add_sparse_outer_product(
                    z, queue.row_indices[k], queue.weights[k], gram, leading_dimension
                )
        else:
            # `add_outer_products` reads whole vectors, so the padding of each row is zeroed.
            for k in range(count):
                store(tile + (k + 1) * leading_dimension - LANES, broadcast(0))
            read_rows(z, &queue.row_indices[done_count], count, tile, leading_dimension)
            if leading_dimension - z.p > LANES:
                for k in range(count):
                    fill(tile + k * leading_dimension + z.p, 0, leading_dimension - z.p)
            _add_tile(
                z, gram, tile, &queue.row_indices[done_count], &queue.weights[done_count], count
            )
        done_count += count
    queue.count -= done_count
    for k in range(queue.count if done_count else 0):
        queue.row_indices[k] = queue.row_indices[done_count + k]
        queue.weights[k] = queue.weights[done_count + k]


cdef void _add_tile(
    const DesignView* z, double* gram, const double* tile, const Py_ssize_t* row_indices,
    const double* weights, Py_ssize_t count,
) noexcept nogil:
    """Add the tile's outer products. In a pass over X, prefetch later rows between the strips."""
    cdef Py_ssize_t row_count = row_indices[count - 1] - row_indices[0] + 1, strip_start
    cdef Py_ssize_t row_size = z.row_stride * get_item_size(z), offset = 0
    cdef Py_ssize_t burst_size = 0, burst_stop, stop = row_count * row_size
    if is_streamed(z) and 0 < row_count <= MIN_SCATTERED_ROW_GAP * count:
        burst_size = stop * STRIP_ROWS // (z.p - 1)
    cdef Py_ssize_t strip_size = STRIP_ROWS if burst_size else z.p
    cdef size_t address = <size_t>z.values + (row_indices[0] + PREFETCH_ROW_OFFSET) * row_size
    for strip_start from 0 <= strip_start < z.p by strip_size:
        burst_stop = min(stop, offset + burst_size)
        while offset < burst_stop:
            prefetch(<void*>(address + offset))
            offset += CACHE_LINE_SIZE
        add_outer_products(gram, z.p, strip_start, strip_start + strip_size, tile, weights, count)


cdef double estimate_gram_cost(const DesignView* z) noexcept nogil:
    """Return the `row_cost` of a Gram matrix, for `parallel_reduce`."""
    if _uses_sparse_products(z):
        return 8 + 5 * get_mean_stored_count(z) * (get_mean_stored_count(z) + 3)
    return 8 + z.p * (1 + z.p / 8.0)


cdef inline bint _uses_sparse_products(const DesignView* z) noexcept nogil:
    return z.row_pointers != NULL and MIN_COLUMNS_PER_STORED_VALUE * get_mean_stored_count(z) < z.p


cdef inline void _add_sparse_outer_product(
    const DesignView* z, Py_ssize_t i, double weight, double* gram, Py_ssize_t leading_dimension
) noexcept nogil:
    cdef const double* values = <const double*>z.values
    cdef Py_ssize_t j, k
    cdef double factor
    cdef double* row
    if i >= z.data_row_count:
        gram[(i - z.data_row_count + 1) * (leading_dimension + 1)] += weight
        return
    gram[0] += weight * z.inverse_scale[0]
    for j in range(z.row_pointers[i], z.row_pointers[i + 1]):
        factor, row = weight * values[j], gram + z.column_indices[j] * leading_dimension
        gram[z.column_indices[j]] += factor * z.inverse_scale[0]
        for k in range(j, z.row_pointers[i + 1]):
            row[z.column_indices[k]] += factor * values[k]
