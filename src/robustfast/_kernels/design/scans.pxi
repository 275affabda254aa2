"""The passes over all rows with which `standardize_design` detects extreme values."""

from libc.math cimport INFINITY, fabs, ilogb

from robustfast._kernels.core cimport Chunk, atomic_bint, parallel_reduce
from robustfast._kernels.core.simd cimport (
    LANES, broadcast, dot, fill, load, load_double, mask_equal, real, round_up, store, sum_values,
    vec, vec_abs, vec_max, vec_min, vec_or,
)

cdef enum:
    # Unless X is row-major, the range scan copies this many rows at a time, or fewer if they would
    # not stay in the cache.
    MAX_RANGE_TILE_ROWS = 64
    RANGE_TILE_SIZE = 2048
    # An exponent plus or minus this offset is positive, so that 0 can stand for no deviation.
    EXPONENT_OFFSET = 2000
    NON_FINITE_EXPONENT = 1024

cdef struct NormArgs:
    WeightedDesign* design
    double max_sum
    # One chunk alone exceeds `max_sum`. That decides the result, whenever other threads see it.
    atomic_bint is_exceeded


cdef bint has_bounded_norm(WeightedDesign* design, double bound) except -1 nogil:
    """Return whether the weighted mean of the squared row norms is at most `bound`."""
    cdef NormArgs args = NormArgs(design, bound * design.total_weight, is_exceeded=False)
    cdef double total = parallel_reduce(
        design.workspace, _sum_squared_norms, &args, design.z.data_row_count,
        estimate_row_cost(&design.z), sum_count=1,
    )[0]
    return total <= args.max_sum and not args.is_exceeded


cdef void _sum_squared_norms(void* raw_args, Chunk chunk) noexcept nogil:
    cdef NormArgs* args = <NormArgs*>raw_args
    cdef const double* weights = args.design.weights
    cdef double[SPAN_SIZE] squares
    cdef double total = 0
    cdef Py_ssize_t start, count
    for start from chunk.start <= start < chunk.stop by SPAN_SIZE:
        if args.is_exceeded:
            return
        count = min(SPAN_SIZE, chunk.stop - start)
        evaluate_rows(&args.design.z, start, count, NULL, squares)
        total += dot(squares, weights + start, count) if weights else sum_values(squares, count)
        if total <= args.max_sum:
            chunk.sums[0] = total
        else:
            args.is_exceeded = True


cdef const double* find_extreme_exponents(WeightedDesign* design) except NULL nogil:
    """Return EXPONENT_OFFSET plus each column's largest exponent, then minus its smallest.

    All `inverse_scale` entries of X's columns must be 1.
    """
    cdef Py_ssize_t p = design.z.p
    return parallel_reduce(
        design.workspace, _find_chunk_exponents, &design.z, design.z.data_row_count,
        row_cost=2 * estimate_row_cost(&design.z), sum_count=2 * p,
        scratch_size=4 * round_up(p, LANES) + RANGE_TILE_SIZE, maximum_count=2 * p,
    )


cdef void _find_chunk_exponents(void* raw_args, Chunk chunk) noexcept nogil:
    cdef const DesignView* z = <DesignView*>raw_args
    cdef Py_ssize_t stride = round_up(z.p, LANES), j, k
    cdef double* maxima = chunk.scratch
    cdef double* minima = maxima + stride
    cdef double* scratch = minima + stride
    cdef double value
    fill(maxima, 0, stride)
    fill(minima, INFINITY, stride)
    if z.row_pointers:
        for k in range(z.row_pointers[chunk.start], z.row_pointers[chunk.stop]):
            j, value = z.column_indices[k], fabs((<const double*>z.values)[k])
            maxima[j] = max(maxima[j], value if value < INFINITY else INFINITY)
            minima[j] = min(minima[j], value if value > 0 else INFINITY)
    elif not is_row_major(z):
        _scan_tiles(z, chunk, maxima, minima, scratch)
    elif z.is_float32:
        _scan_rows(z, <const float*>z.values, chunk, maxima, minima, scratch)
    else:
        _scan_rows(z, <const double*>z.values, chunk, maxima, minima, scratch)
    for j in range(z.p):
        if maxima[j] > 0:
            chunk.sums[j] = EXPONENT_OFFSET + min(ilogb(maxima[j]), NON_FINITE_EXPONENT)
            chunk.sums[z.p + j] = EXPONENT_OFFSET - min(ilogb(minima[j]), NON_FINITE_EXPONENT)


cdef inline void _update_extrema(vec deviations, vec* largest, vec* smallest) noexcept nogil:
    cdef vec infinity = broadcast(INFINITY)
    cdef vec values = vec_min(vec_abs(deviations), infinity)  # This turns NaN into infinity.
    largest[0] = vec_max(largest[0], values)
    smallest[0] = vec_min(smallest[0], vec_or(values, mask_equal(values, broadcast(0), infinity)))


cdef void _scan_rows(
    const DesignView* z, const real* x, Chunk chunk, double* maxima, double* minima, double* scratch
) noexcept nogil:
    """Read a row-major X in place. The last vector of a row overlaps the previous one."""
    cdef Py_ssize_t d = z.p - 1, stride = round_up(d, LANES), column, i, j, k
    cdef Py_ssize_t stream_size = round_up(chunk.stop - chunk.start, STREAM_COUNT) // STREAM_COUNT
    cdef Py_ssize_t[STREAM_COUNT] offsets
    cdef const double* center = z.center + 1
    cdef vec largest, smallest, centers
    fill(scratch, 0, stride)
    fill(scratch + stride, INFINITY, stride)
    for i in range(chunk.start, chunk.start + stream_size):
        for k in range(STREAM_COUNT):
            offsets[k] = get_row_offset(z, min(i + k * stream_size, chunk.stop - 1))
        for j from 0 <= j < d by LANES:
            column = min(j, d - LANES)
            largest, smallest = load_double(scratch + j), load_double(scratch + stride + j)
            centers = load_double(center + column)
            for k in range(STREAM_COUNT):
                _update_extrema(load(x + offsets[k] + column) - centers, &largest, &smallest)
            store(scratch + j, largest)
            store(scratch + stride + j, smallest)
    for j from 0 <= j < d by LANES:
        store(maxima + 1 + min(j, d - LANES), load_double(scratch + j))
        store(minima + 1 + min(j, d - LANES), load_double(scratch + stride + j))


cdef void _scan_tiles(
    const DesignView* z, Chunk chunk, double* maxima, double* minima, double* tile
) noexcept nogil:
    cdef Py_ssize_t stride = round_up(z.p, LANES), start, count, j, k
    cdef Py_ssize_t tile_rows = max(1, min(MAX_RANGE_TILE_ROWS, RANGE_TILE_SIZE // stride))
    cdef Py_ssize_t[MAX_RANGE_TILE_ROWS] row_indices
    cdef vec largest, smallest
    fill(tile, 0, tile_rows * stride)
    for start from chunk.start <= start < chunk.stop by tile_rows:
        count = min(tile_rows, chunk.stop - start)
        for k in range(count):
            row_indices[k] = start + k
        read_rows(z, row_indices, count, tile, stride)
        for j from 0 <= j < stride by LANES:
            largest, smallest = load_double(maxima + j), load_double(minima + j)
            for k in range(count):
                _update_extrema(load_double(tile + k * stride + j), &largest, &smallest)
            store(maxima + j, largest)
            store(minima + j, smallest)
