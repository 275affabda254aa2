"""The passes over all rows that a least-squares fit to one large subset needs."""

import numpy as np

cimport numpy as cnp

from robustfast._kernels.core cimport BLOCK_SIZE, Arena, Chunk, copy_to_array, parallel_reduce
from robustfast._kernels.core.simd cimport asum, fill
from robustfast._kernels.design cimport (
    Design, WeightedDesign, accumulate_rows, estimate_row_cost, get_weights_at, predict_rows,
)

cdef struct MaskArgs:
    WeightedDesign* design
    const unsigned char* mask
    double* weights

cdef struct ResidualArgs:
    WeightedDesign* design
    const double* beta  # NULL stands for 0.
    const double* y


def apply_row_mask(Design design, mask, bint keep_weights=True):
    """Return a design that shares the matrix, and has a weight of 0 outside `mask`."""
    cdef Py_ssize_t n = design.data.z.data_row_count
    cdef Arena arena = Arena()
    cdef WeightedDesign source = design.data[0]
    source.weights = source.weights if keep_weights else NULL
    weights = np.empty(n)
    cdef MaskArgs args = MaskArgs(
        &source, <unsigned char*>arena.borrow(mask, cnp.NPY_BOOL, n),
        arena.borrow_doubles(weights, n),
    )
    parallel_reduce(source.workspace, _write_masked_weights, &args, n, row_cost=6)
    return design.copy_with_weights(weights)


def compute_negative_gradient(Design design, y, beta):
    """Return Zᵀ W (y - Z beta), where W holds the design's weights."""
    cdef Py_ssize_t n = design.data.z.data_row_count, p = design.data.z.p
    cdef Arena arena = Arena()
    cdef ResidualArgs args = ResidualArgs(
        design.data, arena.borrow_doubles(beta, p), arena.borrow_doubles(y, n)
    )
    if asum(args.beta, p) == 0:
        args.beta = NULL
    return copy_to_array(parallel_reduce(
        design.data.workspace, _sum_negative_gradient, &args, n,
        row_cost=2 * estimate_row_cost(&design.data.z), sum_count=p,
    ), p)


cdef void _write_masked_weights(void* raw_args, Chunk chunk) noexcept nogil:
    cdef MaskArgs args = (<MaskArgs*>raw_args)[0]
    cdef const double* weights
    cdef Py_ssize_t start, i
    for start from chunk.start <= start < chunk.stop by BLOCK_SIZE:
        weights = get_weights_at(args.design, start)
        for i in range(min(BLOCK_SIZE, chunk.stop - start)):
            args.weights[start + i] = weights[i] * (args.mask[start + i] != 0)


cdef void _sum_negative_gradient(void* raw_args, Chunk chunk) noexcept nogil:
    cdef ResidualArgs args = (<ResidualArgs*>raw_args)[0]
    cdef double[BLOCK_SIZE] values
    cdef const double* weights
    cdef Py_ssize_t start, count, i
    for start from chunk.start <= start < chunk.stop by BLOCK_SIZE:
        count = min(BLOCK_SIZE, chunk.stop - start)
        weights = get_weights_at(args.design, start)
        if args.beta:
            predict_rows(&args.design.z, start, count, args.beta, values)
        else:
            fill(values, 0, count)
        for i in range(count):
            values[i] = weights[i] * (args.y[start + i] - values[i])
        accumulate_rows(&args.design.z, start, count, values, chunk.sums)
