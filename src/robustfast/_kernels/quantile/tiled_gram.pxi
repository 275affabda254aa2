"""The Gram matrix of a few selected rows with many columns, in parallel over its own rows.

A reduction over the rows of Z needs one p × p partial sum per chunk, and merging those costs more
than a sample of O(p) rows can amortize. Here the threads first copy a batch of tiles, and each then
adds all tiles to its own strips of the matrix. Each entry sums the tiles in order, so its bits do
not depend on the partition.
"""

from libc.math cimport sqrt

from robustfast._kernels.core cimport (
    MemoryBlock, Workspace, allocate_doubles, allocate_indices, parallel_for, poll_interrupt,
    release_blocks,
)
from robustfast._kernels.core.simd cimport fill
from robustfast._kernels.design cimport DesignView, WeightedDesign, estimate_gram_cost, read_rows
from robustfast._kernels.linalg.syrk cimport (
    STRIP_ROWS, TILE_ROWS, add_outer_products, get_leading_dimension,
)

cdef enum:
    MIN_TILED_GRAM_COLUMNS = 96  # With fewer columns, partial sums are cheap to merge.

cdef struct TiledGramArgs:
    const DesignView* z
    const Py_ssize_t* row_indices  # of the batch
    const double* weights
    Py_ssize_t row_count
    double* tiles
    double* gram
    int part_count


cdef inline bint uses_tiled_gram(const DesignView* z) noexcept nogil:
    return z.p >= MIN_TILED_GRAM_COLUMNS and not z.row_pointers


cdef int compute_tiled_gram(
    WeightedDesign* design, double* weights, Py_ssize_t row_count, double* gram
) except -1 nogil:
    """Write Zᵀ diag(weights) Z to `gram`, stored as in syrk.pxd. This overwrites `weights`."""
    cdef Workspace* workspace = design.workspace
    cdef MemoryBlock* mark = workspace.last_block
    cdef Py_ssize_t leading_dimension = get_leading_dimension(design.z.p), count = 0, start, i
    cdef Py_ssize_t* row_indices = allocate_indices(workspace, row_count)
    for i in range(row_count):
        row_indices[count], weights[count] = i, weights[i]
        count += weights[i] != 0
    cdef TiledGramArgs args
    args.z, args.gram = &design.z, gram
    args.part_count = min(workspace.thread_count, design.z.p // (2 * STRIP_ROWS))
    cdef Py_ssize_t batch_size = args.part_count * TILE_ROWS
    args.tiles = allocate_doubles(workspace, batch_size * leading_dimension)
    fill(gram, 0, leading_dimension * leading_dimension)
    for start from 0 <= start < count by batch_size:
        args.row_indices, args.weights = row_indices + start, weights + start
        args.row_count = min(batch_size, count - start)
        parallel_for(_read_tile, &args, (args.row_count - 1) // TILE_ROWS + 1, args.part_count)
        parallel_for(_add_tiles_to_part, &args, args.part_count, args.part_count)
        if poll_interrupt(
            workspace, &workspace.unchecked_cost, args.row_count * estimate_gram_cost(args.z)
        ):
            break  # The next reduction raises.
    release_blocks(workspace, mark)
    return 0


cdef void _read_tile(void* raw_args, Py_ssize_t tile_index) noexcept nogil:
    cdef const TiledGramArgs* args = <TiledGramArgs*>raw_args
    cdef Py_ssize_t p = args.z.p, leading_dimension = get_leading_dimension(p), k
    cdef Py_ssize_t start = tile_index * TILE_ROWS, count = min(TILE_ROWS, args.row_count - start)
    cdef double* tile = args.tiles + start * leading_dimension
    read_rows(args.z, args.row_indices + start, count, tile, leading_dimension)
    for k in range(count):
        fill(tile + k * leading_dimension + p, 0, leading_dimension - p)


cdef void _add_tiles_to_part(void* raw_args, Py_ssize_t part_index) noexcept nogil:
    cdef const TiledGramArgs* args = <TiledGramArgs*>raw_args
    cdef Py_ssize_t p = args.z.p, start
    for start from 0 <= start < args.row_count by TILE_ROWS:
        add_outer_products(
            args.gram, p, _get_part_start(args, part_index), _get_part_start(args, part_index + 1),
            args.tiles + start * get_leading_dimension(p), args.weights + start,
            min(TILE_ROWS, args.row_count - start),
        )


cdef inline Py_ssize_t _get_part_start(
    const TiledGramArgs* args, Py_ssize_t part_index
) noexcept nogil:
    """Return the first row of a part. The parts of the upper triangle have about equal areas."""
    cdef Py_ssize_t strip_count = (args.z.p + STRIP_ROWS - 1) // STRIP_ROWS
    cdef double remaining_fraction = sqrt(1 - <double>part_index / args.part_count)
    return STRIP_ROWS * <Py_ssize_t>(0.5 + strip_count * (1 - remaining_fraction))
