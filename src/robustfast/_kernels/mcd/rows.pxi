"""Standardized rows, and the two passes over them: distances and Gram matrices.

A row has `order` = p + 1 values, of which the first is 1. Distances read tiles of 4 * LANES rows,
which are stored by columns without the 1, so that each lane holds one row.
"""

from robustfast._kernels.core cimport (
    Chunk, Workspace, allocate_doubles, allocate_struct, parallel_reduce,
)
from robustfast._kernels.core.simd cimport (
    LANES, broadcast, copy, fill, load_double, real, round_up, store, vec, vec_clip, vec_min,
)
from robustfast._kernels.linalg.syrk cimport TILE_ROWS, add_outer_products

cdef double MAX_ABS_VALUE = 1e100  # In spreads. A fill value stays extreme, and its square finite.
cdef double MAX_DISTANCE = 1e300

cdef double[TILE_ROWS] UNIT_WEIGHTS
fill(UNIT_WEIGHTS, 1, TILE_ROWS)

cdef struct Rows:
    Py_ssize_t n, order, leading_dimension
    # X, with strides in bytes. It is read if `values` is NULL.
    const char* data
    Py_ssize_t row_stride, column_stride
    bint is_float32
    # Of length `leading_dimension`. They map a 0 to the leading 1, and keep the padding 0.
    const double* center
    const double* inverse_spread
    # A copy, in both layouts.
    double* values
    double* tiles

cdef struct PassArgs:
    const Rows* rows
    const Py_ssize_t* row_indices
    const double* whitening
    double* distances
    Rows* copied_rows


cdef inline void _gather_rows(
    const Rows* rows, const real* x, const Py_ssize_t* row_indices, Py_ssize_t count, double* out
) noexcept nogil:
    cdef Py_ssize_t width = rows.leading_dimension, row_stride = rows.row_stride, i, j
    cdef const char* column
    for j in range(rows.order - 1):
        column = <const char*>x + j * rows.column_stride
        for i in range(count):
            out[i * width + j + 1] = (<const real*>(column + row_indices[i] * row_stride))[0]


cdef inline void _read_rows(
    const Rows* rows, const Py_ssize_t* row_indices, Py_ssize_t count, double* out
) noexcept nogil:
    """Write `count` rows of `leading_dimension` values, which are padded with 0."""
    cdef Py_ssize_t width = rows.leading_dimension, i, j
    cdef const double* values = rows.values
    cdef vec center, factor, bound = broadcast(MAX_ABS_VALUE)
    if values:
        for j from 0 <= j < width by LANES:
            for i in range(count):
                store(out + i * width + j, load_double(values + row_indices[i] * width + j))
        return
    fill(out, 0, count * width)
    if rows.is_float32:
        _gather_rows(rows, <const float*>rows.data, row_indices, count, out)
    else:
        _gather_rows(rows, <const double*>rows.data, row_indices, count, out)
    for j from 0 <= j < width by LANES:
        center, factor = load_double(rows.center + j), load_double(rows.inverse_spread + j)
        for i from j <= i < count * width by width:
            store(out + i, vec_clip((load_double(out + i) - center) * factor, bound))


cdef inline void _transpose_tile(
    const real* x, Py_ssize_t row_stride, Py_ssize_t column_stride, Py_ssize_t count, Py_ssize_t p,
    double* tile,
) noexcept nogil:
    """Write `count` rows to `tile`, and 0 to its other rows. The strides are in bytes."""
    cdef Py_ssize_t i, j
    cdef const char* column
    if count < 4 * LANES:
        fill(tile, 0, 4 * LANES * p)
    for j in range(p):
        column = <const char*>x + j * column_stride
        if count == 4 * LANES:  # The compiler unrolls a loop of constant length.
            for i in range(4 * LANES):
                tile[j * 4 * LANES + i] = (<const real*>(column + i * row_stride))[0]
        else:
            for i in range(count):
                tile[j * 4 * LANES + i] = (<const real*>(column + i * row_stride))[0]


cdef inline void _read_tile(const Rows* rows, Py_ssize_t start, double* tile) noexcept nogil:
    cdef Py_ssize_t count = min(4 * LANES, rows.n - start), p = rows.order - 1, j, k
    cdef const char* x = rows.data + start * rows.row_stride
    cdef vec center, factor, bound = broadcast(MAX_ABS_VALUE)
    if rows.is_float32:
        _transpose_tile(<const float*>x, rows.row_stride, rows.column_stride, count, p, tile)
    else:
        _transpose_tile(<const double*>x, rows.row_stride, rows.column_stride, count, p, tile)
    for j in range(p):
        center, factor = broadcast(rows.center[j + 1]), broadcast(rows.inverse_spread[j + 1])
        for k in range(4):
            store(tile, vec_clip((load_double(tile) - center) * factor, bound))
            tile += LANES


cdef Rows* copy_rows(
    Workspace* workspace, const Rows* rows, const Py_ssize_t* row_indices, Py_ssize_t n
) except NULL nogil:
    result = <Rows*>allocate_struct(workspace, sizeof(Rows))
    result.n, result.order, result.leading_dimension = n, rows.order, rows.leading_dimension
    result.values = allocate_doubles(workspace, n * rows.leading_dimension)
    result.tiles = allocate_doubles(workspace, round_up(n, 4 * LANES) * (rows.order - 1))
    cdef PassArgs args = PassArgs(rows, row_indices, NULL, NULL, result)
    parallel_reduce(workspace, _copy_chunk, &args, n, row_cost=8 * rows.order)
    return result


cdef void _copy_chunk(void* raw_args, Chunk chunk) noexcept nogil:
    cdef const PassArgs* args = <PassArgs*>raw_args
    cdef Py_ssize_t width = args.rows.leading_dimension, p = args.rows.order - 1, start, count
    cdef double* values
    for start from chunk.start <= start < chunk.stop by 4 * LANES:
        values, count = args.copied_rows.values + start * width, min(4 * LANES, chunk.stop - start)
        _read_rows(args.rows, args.row_indices + start, count, values)
        _transpose_tile(
            <const double*>values + 1, width * sizeof(double), sizeof(double), count, p,
            args.copied_rows.tiles + start * p,
        )


cdef int add_rows_to_gram(
    Workspace* workspace, const Rows* rows, const Py_ssize_t* row_indices, Py_ssize_t count,
    const double* base, double* gram,
) except -1 nogil:
    """Write `base`, which may be NULL, plus Σ z zᵀ over the given rows to `gram`."""
    cdef Py_ssize_t width = rows.leading_dimension, k
    cdef PassArgs args = PassArgs(rows, row_indices, NULL, NULL, NULL)
    cdef const double* sums = parallel_reduce(
        workspace, _sum_gram_chunk, &args, count, row_cost=width * (4 + width / 4.0),
        sum_count=width * width, scratch_size=TILE_ROWS * width,
    )
    for k in range(width * width):
        gram[k] = sums[k] + base[k] if base else sums[k]
    return 0


cdef void _sum_gram_chunk(void* raw_args, Chunk chunk) noexcept nogil:
    cdef const PassArgs* args = <PassArgs*>raw_args
    cdef Py_ssize_t order = args.rows.order, start, count
    for start from chunk.start <= start < chunk.stop by TILE_ROWS:
        count = min(TILE_ROWS, chunk.stop - start)
        _read_rows(args.rows, args.row_indices + start, count, chunk.scratch)
        add_outer_products(chunk.sums, order, 0, order, chunk.scratch, UNIT_WEIGHTS, count)


cdef int fill_distances(
    Workspace* workspace, const Rows* rows, const double* whitening, double* distances
) except -1 nogil:
    """Write ‖W z‖² for each row. W has shape (p, order), and W[j, j + 2:] is 0."""
    cdef PassArgs args = PassArgs(rows, NULL, whitening, distances, NULL)
    parallel_reduce(
        workspace, _fill_distance_chunk, &args, rows.n,
        row_cost=rows.order * (2 + rows.order / 4.0), sum_count=0,
        scratch_size=4 * LANES * rows.order,
    )
    return 0


cdef void _fill_distance_chunk(void* raw_args, Chunk chunk) noexcept nogil:
    cdef const PassArgs* args = <PassArgs*>raw_args
    cdef const Rows* rows = args.rows
    cdef Py_ssize_t p = rows.order - 1, start
    cdef const double* tile = chunk.scratch
    cdef double[4 * LANES] last_distances
    for start from chunk.start <= start < chunk.stop by 4 * LANES:
        if rows.tiles:
            tile = rows.tiles + start * p
        else:
            _read_tile(rows, start, chunk.scratch)
        if start + 4 * LANES <= chunk.stop:
            _fill_tile_distances(tile, p, args.whitening, args.distances + start)
        else:
            _fill_tile_distances(tile, p, args.whitening, last_distances)
            copy(args.distances + start, last_distances, chunk.stop - start)


cdef inline void _fill_tile_distances(
    const double* tile, Py_ssize_t p, const double* whitening, double* out
) noexcept nogil:
    """Apply two rows of W at a time, after the first if p is odd, with eight accumulators."""
    cdef vec[4] sums, first, second
    cdef vec column
    cdef const double* w = whitening
    cdef Py_ssize_t i, j, k
    for k in range(4):
        column = broadcast(w[0]) + broadcast(w[1]) * load_double(tile + k * LANES)
        sums[k] = column * column if p % 2 else broadcast(0)
    for i from p % 2 <= i < p by 2:
        w = whitening + i * (p + 1)
        for k in range(4):
            first[k], second[k] = broadcast(w[0]), broadcast(w[p + 1])
        for j in range(i + 2):
            for k in range(4):
                column = load_double(tile + (4 * j + k) * LANES)
                first[k] += broadcast(w[j + 1]) * column
                second[k] += broadcast(w[p + j + 2]) * column
        for k in range(4):
            sums[k] += first[k] * first[k] + second[k] * second[k]
    for k in range(4):
        store(out + k * LANES, vec_min(sums[k], broadcast(MAX_DISTANCE)))  # NaN is replaced too.
