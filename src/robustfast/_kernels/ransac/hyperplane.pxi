"""Hyperplanes by orthogonal distance. A fit β is the offset, followed by the unit normal."""

import numpy as np

cimport numpy as cnp
from libc.math cimport NAN, sqrt

from robustfast._kernels.core cimport BLOCK_SIZE, Arena, Chunk, parallel_reduce
from robustfast._kernels.core.simd cimport axpy, dot, fill, scal
from robustfast._kernels.design cimport (
    Design, DesignView, GramQueue, add_block_to_gram, estimate_gram_cost, read_rows,
)
from robustfast._kernels.linalg.syrk cimport TILE_ROWS, get_leading_dimension

# A subset is degenerate if an edge has a smaller squared sine with the span of the previous ones.
cdef double MIN_SQUARED_SINE = 1e-12

cdef struct HyperplaneArgs:
    const DesignView* z
    const Py_ssize_t* subsets
    double* fits

cdef struct ScatterArgs:
    const DesignView* z
    const unsigned char* mask


def standardize_isotropically(Design design, center, double unit):
    """Make a dense, unscaled design read as (X - center) / unit, which preserves angles."""
    cdef DesignView* z = &design.data.z
    cdef Py_ssize_t j
    for j in range(1, z.p):
        z.center[j], z.inverse_scale[j] = center[j - 1], 1 / unit


def fit_hyperplanes(Design design, subsets):
    """Return β for each subset of d points. It is NaN if they do not determine a hyperplane."""
    cdef Py_ssize_t count = len(subsets), p = design.data.z.p
    cdef Arena arena = Arena()
    fits = np.empty((count, p))
    cdef HyperplaneArgs args = HyperplaneArgs(
        &design.data.z, arena.borrow_indices(subsets, count * (p - 1)),
        arena.borrow_doubles(fits, count * p),
    )
    parallel_reduce(
        design.data.workspace, _fit_hyperplane_chunk, &args, count, row_cost=200 + 4.0 * p * p * p,
        sum_count=0, scratch_size=p * p, maximum_count=0, grain_size=1,
    )
    return fits


def compute_scatter(Design design, mask):
    """Return the mean of the points in a nonempty `mask`, and their centered scatter matrix."""
    cdef DesignView z = design.data.z
    cdef Py_ssize_t n = z.data_row_count, d = z.p - 1, first_index = mask.argmax(), i, j
    cdef Py_ssize_t leading_dimension = get_leading_dimension(z.p)
    cdef Arena arena = Arena()
    cdef ScatterArgs args = ScatterArgs(&z, <unsigned char*>arena.borrow(mask, cnp.NPY_BOOL, n))
    mean, scatter = np.empty(d), np.empty((d, d))
    cdef double* mean_data = arena.borrow_doubles(mean, d)
    cdef double* scatter_data = arena.borrow_doubles(scatter, d * d)
    # Centering on one of these points avoids cancellation if they are far from the others.
    cdef double* center = arena.allocate_doubles(z.p)
    read_rows(&z, &first_index, count=1, out=center, leading_dimension=0)
    center[0] = 0
    for j in range(1, z.p):
        center[j] = z.center[j] + center[j] / z.inverse_scale[j]
        mean_data[j - 1] = (center[j] - z.center[j]) * z.inverse_scale[j]
    z.center = center
    cdef const double* gram = parallel_reduce(
        design.data.workspace, _sum_scatter, &args, n, estimate_gram_cost(&z),
        sum_count=leading_dimension * leading_dimension, scratch_size=TILE_ROWS * leading_dimension,
    )
    for i in range(d):
        mean_data[i] += gram[1 + i] / gram[0]
        for j in range(i, d):
            scatter_data[i * d + j] = scatter_data[j * d + i] = (
                gram[(1 + i) * leading_dimension + 1 + j] - gram[1 + i] * (gram[1 + j] / gram[0])
            )
    return mean, scatter


cdef void _sum_scatter(void* raw_args, Chunk chunk) noexcept nogil:
    cdef ScatterArgs args = (<ScatterArgs*>raw_args)[0]
    cdef GramQueue queue
    cdef double[BLOCK_SIZE] weights
    cdef Py_ssize_t start, count, i
    queue.count = 0
    for start from chunk.start <= start < chunk.stop by BLOCK_SIZE:
        count = min(BLOCK_SIZE, chunk.stop - start)
        for i in range(count):
            weights[i] = args.mask[start + i]
        add_block_to_gram(
            &queue, args.z, start, count, weights, chunk.sums, chunk.scratch,
            is_last=start + BLOCK_SIZE >= chunk.stop,
        )


cdef void _fit_hyperplane_chunk(void* raw_args, Chunk chunk) noexcept nogil:
    cdef HyperplaneArgs args = (<HyperplaneArgs*>raw_args)[0]
    cdef Py_ssize_t p = args.z.p, d = p - 1, count, i, k
    for k in range(chunk.start, chunk.stop):
        for i from 0 <= i < d by TILE_ROWS:
            count = min(TILE_ROWS, d - i)
            read_rows(args.z, args.subsets + k * d + i, count, chunk.scratch + i * p, p)
        if not _fit_hyperplane(chunk.scratch + 1, d, args.fits + k * p):
            fill(args.fits + k * p, NAN, p)


cdef inline bint _fit_hyperplane(double* points, Py_ssize_t d, double* beta) noexcept nogil:
    """Write β for `points`, which have a stride of d + 1. Return False if they are degenerate."""
    cdef Py_ssize_t stride = d + 1, axis = 0, i, j
    cdef double* edges = points + stride
    cdef double* normal = beta + 1
    # `normal` first holds the squared length of each axis's projection on the edges' span.
    fill(normal, 0, d)
    for i in range(d - 1):
        axpy(edges + i * stride, -1, points, d)
        if not _orthonormalize(edges + i * stride, edges, i, d):
            return False
        for j in range(d):
            normal[j] += edges[i * stride + j] * edges[i * stride + j]
    # The axis with the shortest projection has a squared sine of at least 1 / d.
    for j in range(d):
        axis = j if normal[j] < normal[axis] else axis
    for j in range(d):
        normal[j] = j == axis
    _orthonormalize(normal, edges, d - 1, d)
    beta[0] = -dot(normal, points, d)
    return True


cdef inline bint _orthonormalize(
    double* vector, const double* basis, Py_ssize_t count, Py_ssize_t d
) noexcept nogil:
    """Apply a step of modified Gram-Schmidt. Return whether `vector` is independent of `basis`."""
    cdef double squared_length = dot(vector, vector, d), squared_remainder
    cdef Py_ssize_t i
    for i in range(count):
        axpy(vector, -dot(vector, basis + i * (d + 1), d), basis + i * (d + 1), d)
    squared_remainder = dot(vector, vector, d)
    scal(vector, 1 / sqrt(squared_remainder), d)
    return squared_remainder > MIN_SQUARED_SINE * squared_length
