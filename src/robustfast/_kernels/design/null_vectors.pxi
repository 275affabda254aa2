"""Refinement of null vectors, and bounds on their products with the rows of Z.

The vectors are the rows of a C-contiguous matrix. `_conditioning/null_space.py` has the criterion.
"""

import numpy as np

from libc.math cimport fabs

from robustfast._kernels.core cimport BLOCK_SIZE, Arena, Chunk, parallel_reduce
from robustfast._kernels.core.simd cimport axpy, copy, fill
from robustfast._kernels.linalg cimport solve_cholesky
from robustfast._kernels.linalg.syrk cimport TILE_ROWS
from robustfast._kernels.selection.scalar cimport select_rank

cdef enum:
    REFINEMENT_STEP_COUNT = 2
    MEDIAN_SAMPLE_SIZE = 512

# Entries below this fraction of a vector's largest are set to 0, if it is null without them.
cdef double MIN_REFINED_ENTRY_RATIO = 1e-4

cdef struct NullVectorArgs:
    WeightedDesign* design
    Py_ssize_t count
    const double* vectors
    # Rounding errors can explain |z · v| ≤ |z| · slopes + offset, with slopes for each v.
    double* slopes
    double* offsets


def refine_null_vectors(GramFactor factor, Design rows):
    """Return the null vectors of `factor`, after iterative refinement on its weighted `rows`."""
    vectors = factor.compute_null_vectors()
    cdef Arena arena = Arena()
    cdef Py_ssize_t count = len(vectors), p = rows.data.z.p, k
    cdef double* data = arena.borrow_doubles(vectors, count * p)
    cdef double* products
    cdef NullVectorArgs args = NullVectorArgs(rows.data, count, data, NULL, NULL)
    for _ in range(REFINEMENT_STEP_COUNT):
        products = parallel_reduce(
            rows.data.workspace, _multiply_chunk_gram, &args, rows.data.z.data_row_count,
            2 * count * estimate_row_cost(&rows.data.z), sum_count=count * p,
        )
        for k in range(count):
            solve_cholesky(factor.cholesky, products + k * p)
        axpy(data, -1, products, count * p)
    return vectors


cdef void _multiply_chunk_gram(void* raw_args, Chunk chunk) noexcept nogil:
    cdef NullVectorArgs* args = <NullVectorArgs*>raw_args
    cdef const DesignView* z = &args.design.z
    cdef double[BLOCK_SIZE] products
    cdef const double* weights
    cdef Py_ssize_t start, count, i, k
    for start from chunk.start <= start < chunk.stop by BLOCK_SIZE:
        count, weights = min(BLOCK_SIZE, chunk.stop - start), get_weights_at(args.design, start)
        for k in range(args.count):
            predict_rows(z, start, count, args.vectors + k * z.p, products)
            for i in range(count):
                products[i] *= weights[i]
            accumulate_rows(z, start, count, products, chunk.sums + k * z.p)


def compute_error_bounds(Design design, Design rows, tolerances, vector):
    """Return, for each row z of `design`, the |z · vector| that rounding errors can explain.

    `rows` is a sample of `design`, and `tolerances` has the relative error of each column.
    """
    cdef Arena arena = Arena()
    cdef Py_ssize_t p = design.data.z.p
    cdef double offset
    slopes = np.empty(p)
    cdef NullVectorArgs args = NullVectorArgs(
        rows.data, 1, arena.borrow_doubles(vector, p), arena.borrow_doubles(slopes, p), &offset
    )
    _bound_errors(&args, &design.data.z, arena.borrow_doubles(tolerances, p))
    return multiply_magnitudes(design, slopes) + offset


def verify_null_vectors(Design design, Design rows, tolerances, vectors):
    """Return which `vectors` are null in `rows`, and set their spurious entries to 0.

    `rows` is `design` or a sample of it, and `tolerances` has the relative error of each column.
    """
    cdef Arena arena = Arena()
    cdef Py_ssize_t count = len(vectors), p = design.data.z.p, k
    cdef double* data = arena.borrow_doubles(vectors, count * p)
    cdef double* candidates = arena.allocate_doubles(2 * count * p)
    cdef double* pruned = candidates + count * p
    # The error of a computed vector spreads over all columns. If the dependency involves only a few
    # rows, that error is all that the other rows see, so the vector is also tested without it.
    copy(candidates, data, count * p)
    copy(pruned, data, count * p)
    for k in range(count):
        prune_vector(pruned + k * p, p, MIN_REFINED_ENTRY_RATIO)
    cdef NullVectorArgs args = NullVectorArgs(
        rows.data, 2 * count, candidates, arena.allocate_doubles(2 * count * p),
        arena.allocate_doubles(2 * count),
    )
    _bound_errors(&args, &design.data.z, arena.borrow_doubles(tolerances, p))
    cdef const double* violation_counts = parallel_reduce(
        rows.data.workspace, _count_chunk_violations, &args, rows.data.z.data_row_count,
        4 * count * estimate_row_cost(&rows.data.z), sum_count=2 * count,
        scratch_size=TILE_ROWS * p,
    )
    for k in range(count):
        if violation_counts[count + k] == 0:
            copy(data + k * p, pruned + k * p, p)
    return np.array(
        [not (violation_counts[k] and violation_counts[count + k]) for k in range(count)]
    )


cdef int _bound_errors(
    NullVectorArgs* args, const DesignView* source, const double* tolerances
) except -1:
    """Write `slopes` and `offsets`, for a design whose rows are rows of `source`."""
    cdef const DesignView* z = &args.design.z
    cdef Py_ssize_t p = z.p, step = 1 + z.data_row_count // MEDIAN_SAMPLE_SIZE, start, i, j, k
    cdef Py_ssize_t size = (z.data_row_count + step - 1) // step, count
    cdef Arena arena = Arena()
    cdef double* ratios = arena.allocate_doubles(args.count * size)
    cdef double* tile = arena.allocate_doubles(TILE_ROWS * p)
    cdef double* ones = arena.allocate_doubles(p)
    cdef double[TILE_ROWS] norms, products
    cdef double median
    fill(ones, 1, p)
    # Rounding errors are proportional to the values before centering.
    for k in range(args.count):
        args.offsets[k] = 0
        for j in range(p):
            args.slopes[k * p + j] = tolerances[j] * fabs(args.vectors[k * p + j])
            args.offsets[k] += (
                fabs(source.center[j] * source.inverse_scale[j]) * args.slopes[k * p + j]
            )
    # The median row's bound, per unit of norm, allows for the error of v, and for values that are
    # small because larger ones canceled. Unlike a mean, it ignores a minority of extreme rows.
    cdef MagnitudeTile magnitudes
    for start from 0 <= start < size by TILE_ROWS:
        count = min(TILE_ROWS, size - start)
        magnitudes = read_magnitudes(z, start * step, step, count, tile)
        multiply_tile(&magnitudes, ones, norms)
        for k in range(args.count):
            multiply_tile(&magnitudes, args.slopes + k * p, products)
            for i in range(count):
                ratios[k * size + start + i] = (products[i] + args.offsets[k]) / (1 + norms[i])
    for k in range(args.count):
        median = select_rank(ratios + k * size, size, size // 2)
        args.offsets[k] += median
        axpy(args.slopes + k * p, median, ones, p)
    return 0


cdef void _count_chunk_violations(void* raw_args, Chunk chunk) noexcept nogil:
    cdef NullVectorArgs* args = <NullVectorArgs*>raw_args
    cdef const DesignView* z = &args.design.z
    cdef double[BLOCK_SIZE] products
    cdef double[TILE_ROWS] bounds
    cdef MagnitudeTile magnitudes
    cdef Py_ssize_t start, count, violation_count, i, k
    for start from chunk.start <= start < chunk.stop by TILE_ROWS:
        count = min(TILE_ROWS, chunk.stop - start)
        magnitudes = read_magnitudes(z, start, 1, count, chunk.scratch)
        for k in range(args.count):
            if chunk.sums[k]:
                continue
            predict_rows(z, start, count, args.vectors + k * z.p, products)
            multiply_tile(&magnitudes, args.slopes + k * z.p, bounds)
            violation_count = 0
            for i in range(count):
                violation_count += not fabs(products[i]) <= bounds[i] + args.offsets[k]
            chunk.sums[k] = violation_count
