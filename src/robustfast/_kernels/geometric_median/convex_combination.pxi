"""A convex combination of a few high-dimensional points, and their distances to it, in one pass."""

from robustfast._kernels.core cimport (
    BLOCK_SIZE, Arena, Chunk, copy_to_array, create_vector, parallel_reduce,
)
from robustfast._kernels.core.simd cimport axpy, copy, fill
from robustfast._kernels.design cimport (
    Design, DesignView, accumulate_rows, compute_squared_norms, read_rows,
)

cdef enum:
    # A tile is a range of columns of all points. It stays in the cache between its two reads.
    TILE_SIZE = 200_000
    TILE_WIDTH_MULTIPLE = 64
    MIN_TILE_WIDTH = 256
    MAX_CONCURRENT_ROWS = 8  # The prefetcher follows only a few memory streams at once.

cdef struct CombinationArgs:
    const DesignView* z
    const double* coefficients
    double* combination
    Py_ssize_t origin_index, tile_width
    bint with_distances


def compute_convex_combination(
    Design points, Py_ssize_t origin_index, coefficients, *, bint with_distances
):
    """Return Σ coefficients[i] · points[i], and the squared distances of the points to it.

    `points` is dense and unscaled. Without `with_distances`, the second array is zero. The sum is
    over the offsets from `points[origin_index]`, so that a constant coordinate is exact.
    """
    cdef Py_ssize_t n = points.data.z.data_row_count, d = points.data.z.p - 1
    cdef Py_ssize_t tile_width = TILE_SIZE // n // TILE_WIDTH_MULTIPLE * TILE_WIDTH_MULTIPLE
    cdef Arena arena = Arena()
    combination = create_vector(d)
    cdef CombinationArgs args = CombinationArgs(
        z=&points.data.z, coefficients=arena.borrow_doubles(coefficients, n),
        combination=arena.borrow_doubles(combination, d), origin_index=origin_index,
        tile_width=min(max(tile_width, MIN_TILE_WIDTH), d), with_distances=with_distances,
    )
    squared_distances = copy_to_array(parallel_reduce(
        points.data.workspace, _combine_columns, &args, d, row_cost=2.0 * n, sum_count=n,
        scratch_size=3 * (args.tile_width + 1), maximum_count=0, grain_size=args.tile_width,
    ), n)
    return combination, squared_distances


cdef void _combine_columns(void* raw_args, Chunk chunk) noexcept nogil:
    """The chunk is a range of columns, and its sums are the squared distances."""
    cdef const CombinationArgs* args = <CombinationArgs*>raw_args
    cdef DesignView tile = args.z[0]
    cdef Py_ssize_t n = tile.data_row_count, i, j
    cdef Py_ssize_t column_byte_stride = tile.column_stride * (4 if tile.is_float32 else 8)
    cdef Py_ssize_t group_size = MAX_CONCURRENT_ROWS if tile.column_stride == 1 else BLOCK_SIZE
    cdef double* zeros = chunk.scratch
    cdef double* origin = zeros + args.tile_width + 1
    cdef double* combination = origin + args.tile_width + 1
    cdef double[BLOCK_SIZE] squared_distances
    fill(zeros, 0, args.tile_width + 1)
    for j from chunk.start <= j < chunk.stop by args.tile_width:
        tile.values = <char*>args.z.values + j * column_byte_stride
        tile.p = min(args.tile_width, chunk.stop - j) + 1
        fill(combination, 0, tile.p)
        tile.center = zeros
        read_rows(&tile, &args.origin_index, count=1, out=origin, leading_dimension=0)
        tile.center = origin
        for i from 0 <= i < n by group_size:
            accumulate_rows(&tile, i, min(group_size, n - i), args.coefficients + i, combination)
        axpy(combination, 1, origin, tile.p)
        tile.center = combination
        for i from 0 <= i < (n if args.with_distances else 0) by BLOCK_SIZE:
            compute_squared_norms(&tile, i, min(BLOCK_SIZE, n - i), squared_distances)
            axpy(chunk.sums + i, 1, squared_distances, min(BLOCK_SIZE, n - i))
        copy(args.combination + j, combination + 1, tile.p - 1)
