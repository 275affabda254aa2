"""Parallel elementwise functions of the residuals, for the per-row results of a fit."""

import numpy as np

from libc.math cimport fabs

from robustfast._kernels.core cimport Arena, Chunk, ChunkCallback, parallel_reduce

cdef struct RowwiseArgs:
    const double* residuals
    const LossParameters* loss
    double parameter
    void* out


def divide_residuals(residuals, double scale, int thread_count):
    """Return residuals / scale."""
    return _map_residuals(_divide_chunk, residuals, NULL, scale, np.float64, thread_count)


def flag_outliers(residuals, double cutoff, int thread_count):
    """Return the mask |residuals| > cutoff."""
    return _map_residuals(_flag_chunk, residuals, NULL, cutoff, np.bool, thread_count)


cdef object compute_loss_weights(const LossParameters* loss, scaled_residuals, int thread_count):
    return _map_residuals(_weigh_chunk, scaled_residuals, loss, 1, np.float64, thread_count)


cdef object _map_residuals(
    ChunkCallback callback, residuals, const LossParameters* loss, double parameter, dtype,
    int thread_count,
):
    cdef Py_ssize_t n = len(residuals)
    cdef Arena arena = Arena(thread_count)
    out = np.empty(n, dtype)
    cdef RowwiseArgs args = RowwiseArgs(
        arena.borrow_doubles(residuals, n), loss, parameter, arena.borrow(out, out.dtype.num, n)
    )
    parallel_reduce(&arena.workspace, callback, &args, n, row_cost=4)
    return out


cdef void _divide_chunk(void* raw_args, Chunk chunk) noexcept nogil:
    cdef RowwiseArgs args = (<RowwiseArgs*>raw_args)[0]
    cdef Py_ssize_t i
    for i in range(chunk.start, chunk.stop):
        (<double*>args.out)[i] = args.residuals[i] / args.parameter


cdef void _flag_chunk(void* raw_args, Chunk chunk) noexcept nogil:
    cdef RowwiseArgs args = (<RowwiseArgs*>raw_args)[0]
    cdef Py_ssize_t i
    for i in range(chunk.start, chunk.stop):
        (<unsigned char*>args.out)[i] = fabs(args.residuals[i]) > args.parameter


cdef void _weigh_chunk(void* raw_args, Chunk chunk) noexcept nogil:
    cdef RowwiseArgs args = (<RowwiseArgs*>raw_args)[0]
    fill_weights(
        args.loss[0], args.residuals + chunk.start, chunk.stop - chunk.start, args.parameter,
        <double*>args.out + chunk.start,
    )
