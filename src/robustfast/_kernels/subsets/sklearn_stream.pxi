"""The subsets of `sklearn.utils.random.sample_without_replacement`, from the same random bits.

NumPy guarantees the stream of `RandomState`. It draws a bounded integer by rejection sampling of
masked random words.
"""

import numpy as np

from cpython.exc cimport PyErr_CheckSignals
from cpython.pycapsule cimport PyCapsule_GetPointer
from libc.stdint cimport uint64_t
from libc.string cimport memset
from numpy.random cimport bitgen_t

from robustfast._kernels.core cimport Arena
from robustfast._kernels.core.random cimport get_hash_capacity, insert_into_hash_set

# scikit-learn permutes all n indices if size / n is strictly between these.
cdef double MIN_PERMUTATION_FRACTION = 0.01, MAX_PERMUTATION_FRACTION = 0.99


cdef class SubsetStream(Arena):
    """Draws subsets of range(n) in batches. Set `is_shared` if the generator is used afterward."""

    cdef object bit_generator, previous_state
    cdef bitgen_t* bitgen
    cdef Py_ssize_t n, subset_size, drawn_count, last_batch_start
    cdef Py_ssize_t* scratch
    cdef bint is_shared, uses_permutation

    def __init__(self, random_state, Py_ssize_t n, Py_ssize_t size, bint is_shared):
        self.bit_generator = random_state._bit_generator
        self.bitgen = <bitgen_t*>PyCapsule_GetPointer(self.bit_generator.capsule, "BitGenerator")
        self.n, self.subset_size, self.is_shared = n, size, is_shared
        self.uses_permutation = (
            MIN_PERMUTATION_FRACTION < <double>size / n < MAX_PERMUTATION_FRACTION
        )
        self.scratch = self.allocate_indices(
            n if self.uses_permutation else get_hash_capacity(size)
        )

    def draw(self, Py_ssize_t count):
        """Return the next `count` subsets."""
        subsets = np.empty((count, self.subset_size), dtype=np.intp)
        cdef Arena arena = Arena()
        cdef Py_ssize_t* out = arena.borrow_indices(subsets, count * self.subset_size)
        cdef Py_ssize_t k
        if self.is_shared:
            self.previous_state, self.last_batch_start = self.bit_generator.state, self.drawn_count
        self.drawn_count += count
        with self.bit_generator.lock:
            for k in range(count):
                if self.uses_permutation:
                    self._sample_by_permutation(out + k * self.subset_size)
                elif 2 * self.subset_size < self.n:
                    self._sample_by_rejection(out + k * self.subset_size)
                else:
                    self._sample_by_reservoir(out + k * self.subset_size)
                PyErr_CheckSignals()
        return subsets

    def return_unused_subsets(self, Py_ssize_t used_count):
        """Leave a shared generator as if the last batch had ended at subset number `used_count`."""
        if self.is_shared and used_count < self.drawn_count:
            self.bit_generator.state = self.previous_state
            self.draw(used_count - self.last_batch_start)

    cdef inline Py_ssize_t _draw_masked_word(self, uint64_t mask) noexcept:
        if mask >> 32:
            return self.bitgen.next_uint64(self.bitgen.state) & mask
        return self.bitgen.next_uint32(self.bitgen.state) & mask

    cdef inline Py_ssize_t _draw_bounded_integer(self, Py_ssize_t max_value) noexcept:
        """Return a uniform integer from 0 to `max_value`, inclusive."""
        cdef uint64_t mask = _compute_bit_mask(max_value)
        cdef Py_ssize_t value = self._draw_masked_word(mask) if max_value else 0
        while value > max_value:
            value = self._draw_masked_word(mask)
        return value

    cdef void _sample_by_permutation(self, Py_ssize_t* out) noexcept:
        """Write the first elements of a Fisher-Yates shuffle to `out`."""
        cdef Py_ssize_t* order = self.scratch
        cdef Py_ssize_t last = self.n - 1, word, i
        cdef uint64_t mask
        for i in range(self.n):
            order[i] = i
        while last > 0:
            mask = _compute_bit_mask(last)
            while last > <Py_ssize_t>(mask >> 1):
                # A rejected word swaps `last` with itself, which avoids an unpredictable branch.
                word = self._draw_masked_word(mask)
                i = min(word, last)
                order[i], order[last] = order[last], order[i]
                last -= word <= last
        for i in range(self.subset_size):
            out[i] = order[i]

    cdef void _sample_by_rejection(self, Py_ssize_t* out) noexcept:
        cdef Py_ssize_t hash_capacity = get_hash_capacity(self.subset_size), selected_count = 0
        memset(self.scratch, -1, hash_capacity * sizeof(Py_ssize_t))
        while selected_count < self.subset_size:
            out[selected_count] = self._draw_bounded_integer(self.n - 1)
            selected_count += insert_into_hash_set(self.scratch, hash_capacity, out[selected_count])

    cdef void _sample_by_reservoir(self, Py_ssize_t* out) noexcept:
        cdef Py_ssize_t i, index
        for i in range(self.n):
            index = i if i < self.subset_size else self._draw_bounded_integer(i)
            if index < self.subset_size:
                out[index] = i


cdef inline uint64_t _compute_bit_mask(uint64_t value) noexcept:
    """Return the least 2ᵏ - 1 that is at least `value`."""
    cdef int k
    for k in range(6):
        value |= value >> (1 << k)
    return value
