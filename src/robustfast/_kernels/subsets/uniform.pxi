"""Enumeration and uniform sampling of subsets of the rows."""

import numpy as np

from libc.stdint cimport uint64_t
from libc.string cimport memset

from robustfast._kernels.core cimport Arena, Chunk, parallel_reduce
from robustfast._kernels.core.random cimport (
    draw_index, get_hash_capacity, insert_into_hash_set, seed_stream,
)

cdef struct UniformDrawArgs:
    Py_ssize_t* out
    Py_ssize_t n, subset_size, hash_capacity
    uint64_t seed


def list_subsets(Py_ssize_t n, Py_ssize_t size, Py_ssize_t count):
    """Return the first `count` subsets of range(n) with `size` elements, in lexicographic order."""
    subsets = np.empty((count, size), dtype=np.intp)
    subsets[0] = np.arange(size)
    cdef Arena arena = Arena()
    cdef Py_ssize_t* previous = arena.borrow_indices(subsets, count * size)
    cdef Py_ssize_t pivot, j
    for _ in range(1, count):
        # Increment the last element that is below its maximum, and reset those after it.
        pivot = size - 1
        while pivot > 0 and previous[pivot] == n - size + pivot:
            pivot -= 1
        for j in range(size):
            previous[size + j] = previous[j] if j < pivot else previous[pivot] + 1 + j - pivot
        previous += size
    return subsets


def draw_subsets(Py_ssize_t n, Py_ssize_t size, Py_ssize_t count, uint64_t seed, int thread_count):
    """Return `count` uniform subsets of range(n), in O(size) each. Elements are not shuffled."""
    subsets = np.empty((count, size), dtype=np.intp)
    cdef Arena arena = Arena(thread_count)
    cdef Py_ssize_t* out = arena.borrow_indices(subsets, count * size)
    cdef UniformDrawArgs args = UniformDrawArgs(out, n, size, get_hash_capacity(size), seed)
    parallel_reduce(
        &arena.workspace, _draw_uniform_chunk, &args, count, row_cost=25 * size, sum_count=0,
        scratch_size=args.hash_capacity, maximum_count=0, grain_size=1,
    )
    return subsets


def draw_stratified_rows(Py_ssize_t n, Py_ssize_t size, uint64_t seed):
    """Return one index from each of `size` <= n equal parts of range(n), in ascending order."""
    row_indices = np.empty(size, dtype=np.intp)
    cdef Arena arena = Arena()
    cdef Py_ssize_t* out = arena.borrow_indices(row_indices, size)
    cdef Py_ssize_t start = 0, stop, k
    cdef uint64_t state = seed_stream(seed, 0)
    for k in range(size):
        stop = (k + 1) * n // size
        out[k], start = start + draw_index(&state, stop - start), stop
    return row_indices


cdef void _draw_uniform_chunk(void* raw_args, Chunk chunk) noexcept nogil:
    """Draw the chunk's subsets by Floyd's algorithm, which needs one random number per element."""
    cdef UniformDrawArgs args = (<UniformDrawArgs*>raw_args)[0]
    cdef Py_ssize_t* hash_set = <Py_ssize_t*>chunk.scratch
    cdef Py_ssize_t max_index, row_index, j, k
    cdef uint64_t state
    for k in range(chunk.start, chunk.stop):
        state = seed_stream(args.seed, k)
        memset(hash_set, -1, args.hash_capacity * sizeof(Py_ssize_t))
        for j in range(args.subset_size):
            max_index = args.n - args.subset_size + j
            row_index = draw_index(&state, max_index + 1)
            if not insert_into_hash_set(hash_set, args.hash_capacity, row_index):
                row_index = max_index
                insert_into_hash_set(hash_set, args.hash_capacity, row_index)
            args.out[k * args.subset_size + j] = row_index
