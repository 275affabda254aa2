"""Row-wise reads of Z: products with a vector, squared norms and copies of rows."""

from robustfast._kernels.core cimport BLOCK_SIZE, CACHE_LINE_SIZE
from robustfast._kernels.core.simd cimport (
    LANES, broadcast, dot, fill, load, load_double, prefetch, real, store, store_reduced_sums, vec,
)
from robustfast._kernels.linalg.syrk cimport TILE_ROWS

cdef enum:
    # One core reads this many distant streams about 1.5 times as fast as a single one.
    STREAM_COUNT = 4
    # Within a row of more columns than this, the hardware prefetcher suffices.
    MAX_PREFETCHED_COLUMN_COUNT = 64
    # Rows count as scattered if they are on average at least this many row lengths apart.
    MIN_SCATTERED_ROW_GAP = 4

# These type tags compile `_predict_dense` once for products and once for squared norms.
ctypedef char Linear
ctypedef int Square
ctypedef fused Power:
    Linear
    Square


cdef void predict_rows(
    const DesignView* z, Py_ssize_t start, Py_ssize_t count, const double* beta, double* out
) noexcept nogil:
    """Write Z[start:start + count] @ beta to `out`, for `count` <= BLOCK_SIZE."""
    cdef Py_ssize_t[BLOCK_SIZE + 4] offsets
    cdef Py_ssize_t data_row_count = max(0, min(count, z.data_row_count - start)), i
    for i in range(data_row_count, count):
        out[i] = beta[start + i - z.data_row_count + 1]
    if z.row_pointers:
        _predict_sparse(z, start, data_row_count, beta, out)
    elif data_row_count:
        compute_row_offsets(z, start, data_row_count, offsets)
        if z.is_float32:
            _predict_dense(
                z, <const float*>z.values, offsets, data_row_count, beta, out, <Linear*>NULL
            )
        else:
            _predict_dense(
                z, <const double*>z.values, offsets, data_row_count, beta, out, <Linear*>NULL
            )


cdef void compute_squared_norms(
    const DesignView* z, Py_ssize_t start, Py_ssize_t count, double* out
) noexcept nogil:
    """Write the squared norms of up to BLOCK_SIZE data rows, without column 0, to `out`."""
    cdef Py_ssize_t[BLOCK_SIZE + 4] offsets
    cdef const double* row
    cdef Py_ssize_t i
    compute_row_offsets(z, start, count, offsets)
    if z.row_pointers:
        for i in range(count):
            row = <const double*>z.values + z.row_pointers[start + i]
            out[i] = dot(row, row, z.row_pointers[start + i + 1] - z.row_pointers[start + i])
    elif z.is_float32:
        _predict_dense(z, <const float*>z.values, offsets, count, NULL, out, <Square*>NULL)
    else:
        _predict_dense(z, <const double*>z.values, offsets, count, NULL, out, <Square*>NULL)


cdef void evaluate_rows(
    const DesignView* z, Py_ssize_t start, Py_ssize_t count, const double* beta, double* out
) noexcept nogil:
    """Run `predict_rows` for any `count`, or `compute_squared_norms` if `beta` is NULL."""
    cdef Py_ssize_t[BLOCK_SIZE] row_indices
    cdef double[BLOCK_SIZE] values
    cdef Py_ssize_t block_count = max(0, min(count, z.data_row_count - start)) // BLOCK_SIZE
    block_count *= block_count > 1 and is_streamed(z)
    cdef Py_ssize_t segment_size = BLOCK_SIZE // STREAM_COUNT, first, i, k
    cdef Py_ssize_t stream_size = block_count * segment_size
    cdef DesignView interleaved = z[0]
    interleaved.active_row_indices = row_indices
    for first from 0 <= first < stream_size by segment_size:
        for i in range(segment_size):
            for k in range(STREAM_COUNT):
                row_indices[i * STREAM_COUNT + k] = start + k * stream_size + first + i
        _evaluate_block(&interleaved, 0, BLOCK_SIZE, beta, values)
        for i in range(segment_size):
            for k in range(STREAM_COUNT):
                out[k * stream_size + first + i] = values[i * STREAM_COUNT + k]
    for first from block_count * BLOCK_SIZE <= first < count by BLOCK_SIZE:
        _evaluate_block(z, start + first, min(BLOCK_SIZE, count - first), beta, out + first)


cdef Py_ssize_t get_span_size(const DesignView* z) noexcept nogil:
    """Return the best `count` for `evaluate_rows`, for a caller that then reads the rows again."""
    return SPAN_SIZE if is_streamed(z) else BLOCK_SIZE


cdef inline void _evaluate_block(
    const DesignView* z, Py_ssize_t start, Py_ssize_t count, const double* beta, double* out
) noexcept nogil:
    if beta:
        predict_rows(z, start, count, beta, out)
    else:
        compute_squared_norms(z, start, count, out)


cdef inline double _get_column_factor(
    const DesignView* z, const double* beta, Py_ssize_t j
) noexcept nogil:
    """Return the multiplier of centered column `j`. A NULL `beta` stands for all ones."""
    return beta[j] * z.inverse_scale[j] if beta else z.inverse_scale[j]


cdef inline vec _load_last_factors(const DesignView* z, const double* beta) noexcept nogil:
    """Return the factors of the last LANES columns, with 0 where the preceding vector overlaps."""
    cdef double[LANES] factors
    cdef Py_ssize_t j, first_uncovered = (z.p - 2) // LANES * LANES + 1
    for j in range(z.p - LANES, z.p):
        factors[j - z.p + LANES] = _get_column_factor(z, beta, j) if j >= first_uncovered else 0
    return load_double(factors)


cdef inline vec _compute_term(vec centered, vec factor, Power* power) noexcept nogil:
    if Power is Linear:
        return centered * factor
    else:
        return (centered * factor) * (centered * factor)


cdef void _predict_dense(
    const DesignView* z, const real* x, const Py_ssize_t* offsets, Py_ssize_t count,
    const double* beta, double* out, Power* power,
) noexcept nogil:
    """Write each row's product with `beta` (`Linear`) or its squared norm (`Square`) to `out`.

    A vector loop for the layout handles the first `done_count` rows, and a scalar loop the rest.
    """
    cdef Py_ssize_t d = z.p - 1, done_count = 0, first, i, j
    cdef const double* center = z.center + 1
    cdef const double* inverse_scale = z.inverse_scale + 1
    cdef double intercept = 0, column_center, column_factor, term
    cdef vec s0, s1, s2, s3  # sums
    cdef vec b, c, last_b, last_c  # column factors and centers
    cdef const real* x0
    cdef const real* x1
    cdef const real* x2
    cdef const real* x3
    cdef bint needs_prefetch = d > MAX_INTERLEAVED_COLUMN_COUNT
    cdef Py_ssize_t prefetch_offset = 4 * z.row_stride
    if Power is Linear:
        intercept = beta[0] * z.inverse_scale[0]
    if is_row_major(z):
        last_b, last_c = _load_last_factors(z, beta), load_double(center + d - LANES)
        done_count = count - count % 4
        for i in range(0, done_count, 4):
            x0, x1 = x + offsets[i], x + offsets[i + 1]
            x2, x3 = x + offsets[i + 2], x + offsets[i + 3]
            s0 = _compute_term(load(x0 + d - LANES) - last_c, last_b, power)
            s1 = _compute_term(load(x1 + d - LANES) - last_c, last_b, power)
            s2 = _compute_term(load(x2 + d - LANES) - last_c, last_b, power)
            s3 = _compute_term(load(x3 + d - LANES) - last_c, last_b, power)
            for j from 0 <= j < d - LANES by LANES:
                b, c = load_double(inverse_scale + j), load_double(center + j)
                if Power is Linear:
                    b *= load_double(beta + 1 + j)
                if needs_prefetch:
                    prefetch(x0 + prefetch_offset + 4 * j)
                    prefetch(x0 + prefetch_offset + 4 * j + 2 * LANES)
                s0 += _compute_term(load(x0 + j) - c, b, power)
                s1 += _compute_term(load(x1 + j) - c, b, power)
                s2 += _compute_term(load(x2 + j) - c, b, power)
                s3 += _compute_term(load(x3 + j) - c, b, power)
            store_reduced_sums(out + i, intercept, s0, s1, s2, s3)
    elif is_column_major(z):
        done_count = count if count >= 4 * LANES else 0
        for first from 0 <= first < done_count by 4 * LANES:
            i = min(first, count - 4 * LANES)  # The last group overlaps the preceding one.
            s0 = s1 = s2 = s3 = broadcast(intercept)
            x0 = x + offsets[i]
            for j in range(d):
                b, c = broadcast(_get_column_factor(z, beta, 1 + j)), broadcast(center[j])
                prefetch(x0 + BLOCK_SIZE)
                prefetch(x0 + BLOCK_SIZE + 2 * LANES)
                s0 += _compute_term(load(x0) - c, b, power)
                s1 += _compute_term(load(x0 + LANES) - c, b, power)
                s2 += _compute_term(load(x0 + 2 * LANES) - c, b, power)
                s3 += _compute_term(load(x0 + 3 * LANES) - c, b, power)
                x0 += z.column_stride
            store(out + i, s0)
            store(out + i + LANES, s1)
            store(out + i + 2 * LANES, s2)
            store(out + i + 3 * LANES, s3)
    elif is_packed(z):
        done_count = count_loadable_rows(z, offsets[0], count) // 4 * 4
        b, c = load_first_lanes(inverse_scale, d), load_first_lanes(center, d)
        if Power is Linear:
            b *= load_first_lanes(beta + 1, d)
        for i in range(0, done_count, 4):
            x0 = x + offsets[i]
            store_reduced_sums(
                out + i, intercept,
                _compute_term(load(x0) - c, b, power),
                _compute_term(load(x0 + d) - c, b, power),
                _compute_term(load(x0 + 2 * d) - c, b, power),
                _compute_term(load(x0 + 3 * d) - c, b, power),
            )
    fill(out + done_count, intercept, count - done_count)
    for j in range(d if done_count < count else 0):
        x0 = x + j * z.column_stride
        column_center, column_factor = center[j], _get_column_factor(z, beta, 1 + j)
        for i in range(done_count, count):
            term = (x0[offsets[i]] - column_center) * column_factor
            out[i] += term if Power is Linear else term * term


cdef void _predict_sparse(
    const DesignView* z, Py_ssize_t start, Py_ssize_t count, const double* beta, double* out
) noexcept nogil:
    cdef const double* values = <const double*>z.values
    cdef Py_ssize_t i, k
    cdef double fitted
    for i in range(count):
        fitted = beta[0] * z.inverse_scale[0]
        for k in range(z.row_pointers[start + i], z.row_pointers[start + i + 1]):
            fitted += values[k] * beta[z.column_indices[k]]
        out[i] = fitted


cdef void prefetch_rows(
    const DesignView* z, const Py_ssize_t* row_indices, Py_ssize_t count
) noexcept nogil:
    """Prefetch these rows of a row-major X, unless the hardware prefetcher covers them."""
    if not (count and is_row_major(z) and z.p - 1 <= MAX_PREFETCHED_COLUMN_COUNT):
        return
    cdef Py_ssize_t last_index = z.data_row_count - 1, item_size = get_item_size(z), j, k
    cdef Py_ssize_t row_size = (z.p - 1) * item_size
    cdef Py_ssize_t distance = (
        get_row_offset(z, min(row_indices[count - 1], last_index))
        - get_row_offset(z, min(row_indices[0], last_index))
    )
    cdef const char* row
    for k in range(0 if 0 <= distance < MIN_SCATTERED_ROW_GAP * count * (z.p - 1) else count):
        row = <const char*>z.values + get_row_offset(z, min(row_indices[k], last_index)) * item_size
        for j from 0 <= j < row_size by CACHE_LINE_SIZE:
            prefetch(row + j)
        prefetch(row + row_size - 1)


cdef void read_rows(
    const DesignView* z, const Py_ssize_t* row_indices, Py_ssize_t count, double* out,
    Py_ssize_t leading_dimension,
) noexcept nogil:
    """Write Z[row_indices] to out[:count, :p], for `count` <= TILE_ROWS."""
    cdef Py_ssize_t[TILE_ROWS] offsets
    cdef Py_ssize_t i, j, k
    cdef double* row
    if not z.row_pointers and z.data_row_count:
        # A penalty row is first read as the last data row, and overwritten below.
        for k in range(count):
            offsets[k] = get_row_offset(z, min(row_indices[k], z.data_row_count - 1))
        prefetch_rows(z, row_indices, count)
        if z.is_float32:
            _read_dense(z, <const float*>z.values, offsets, count, out, leading_dimension)
        else:
            _read_dense(z, <const double*>z.values, offsets, count, out, leading_dimension)
    for k in range(count):
        i, row = row_indices[k], out + k * leading_dimension
        if i >= z.data_row_count:
            fill(row, 0, z.p)
            row[i - z.data_row_count + 1] = 1
            continue
        if z.row_pointers:
            fill(row, 0, z.p)
            for j in range(z.row_pointers[i], z.row_pointers[i + 1]):
                row[z.column_indices[j]] = (<const double*>z.values)[j]
        row[0] = z.inverse_scale[0]


cdef void _read_dense(
    const DesignView* z, const real* x, const Py_ssize_t* offsets, Py_ssize_t count, double* out,
    Py_ssize_t leading_dimension,
) noexcept nogil:
    cdef Py_ssize_t d = z.p - 1, j, k
    cdef const real* column
    cdef double center, inverse_scale
    cdef vec centers, inverse_scales
    if not is_row_major(z):
        for j in range(d):
            column = x + j * z.column_stride
            center, inverse_scale = z.center[1 + j], z.inverse_scale[1 + j]
            for k in range(count):
                out[k * leading_dimension + 1 + j] = (column[offsets[k]] - center) * inverse_scale
        return
    for j from 0 <= j < z.p by LANES:
        # Stores are aligned, except at the two ends of a row.
        k = min(max(j, 1), z.p - LANES)
        centers, inverse_scales = load_double(z.center + k), load_double(z.inverse_scale + k)
        _read_vectors(
            x + k - 1, offsets, count, centers, inverse_scales, out + k, leading_dimension
        )


cdef inline void _read_vectors(
    const real* x, const Py_ssize_t* offsets, Py_ssize_t count, vec centers,
    vec inverse_scales, double* out, Py_ssize_t leading_dimension,
) noexcept nogil:
    cdef Py_ssize_t k
    for k in range(count):
        store(out + k * leading_dimension, (load(x + offsets[k]) - centers) * inverse_scales)
