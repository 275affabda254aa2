"""The Gram matrix of a few high-dimensional points, from all of their columns or from a sample."""

import numpy as np

from robustfast._kernels.core cimport Chunk, copy_to_array, parallel_reduce
from robustfast._kernels.core.simd cimport fill
from robustfast._kernels.design cimport Design, DesignView, estimate_gram_cost, read_rows
from robustfast._kernels.linalg.syrk cimport TILE_ROWS, add_outer_products, get_leading_dimension

cdef enum:
    SAMPLE_BLOCK_WIDTH = 4 * TILE_ROWS  # A sample consists of blocks of this many adjacent columns.

cdef struct GramArgs:
    const DesignView* z
    Py_ssize_t origin_index, block_stride


def estimate_gram_matrix(Design columns, Py_ssize_t origin_index, Py_ssize_t block_stride):
    """Return the Gram matrix of `points - points[origin_index]`, exact if `block_stride` is 1.

    `columns` is the dense, unscaled transpose of the points. One of every `block_stride` blocks of
    its rows is read. A sum that is not finite raises FloatingPointError.
    """
    cdef GramArgs args = GramArgs(&columns.data.z, origin_index, block_stride)
    cdef Py_ssize_t p = args.z.p, d = args.z.data_row_count, order = get_leading_dimension(p)
    cdef Py_ssize_t period = SAMPLE_BLOCK_WIDTH * block_stride
    cdef Py_ssize_t sample_size = (
        d // period * SAMPLE_BLOCK_WIDTH + min(d % period, SAMPLE_BLOCK_WIDTH)
    )
    upper = np.triu(copy_to_array(parallel_reduce(
        columns.data.workspace, _accumulate_gram, &args, sample_size, estimate_gram_cost(args.z),
        sum_count=order * order, scratch_size=TILE_ROWS * order, maximum_count=0,
        grain_size=SAMPLE_BLOCK_WIDTH,
    ), order * order).reshape(order, order)[1:p, 1:p])
    with np.errstate(over="ignore"):
        return (upper + np.triu(upper, 1).T) * (<double>d / sample_size)


cdef void _accumulate_gram(void* raw_args, Chunk chunk) noexcept nogil:
    """The chunk is a range of the sampled columns. Each row of the tile holds one of them."""
    cdef const GramArgs* args = <GramArgs*>raw_args
    cdef Py_ssize_t p = args.z.p, order = get_leading_dimension(p), start, count, first, i, k
    cdef Py_ssize_t[TILE_ROWS] column_indices
    cdef double[TILE_ROWS] ones
    cdef double* row
    cdef double origin
    fill(ones, 1, TILE_ROWS)
    fill(chunk.scratch, 0, TILE_ROWS * order)
    for start from chunk.start <= start < chunk.stop by TILE_ROWS:
        count = min(TILE_ROWS, chunk.stop - start)
        first = start + (start - start % SAMPLE_BLOCK_WIDTH) * (args.block_stride - 1)
        for k in range(count):
            column_indices[k] = first + k
        read_rows(args.z, column_indices, count, chunk.scratch, order)
        for k in range(count):
            row = chunk.scratch + k * order
            origin = row[1 + args.origin_index]
            for i in range(1, p):
                row[i] -= origin
        add_outer_products(chunk.sums, p, 0, p, chunk.scratch, ones, count)
