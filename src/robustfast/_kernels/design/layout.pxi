"""The memory layout of a dense design, which selects the loop that reads it."""

from robustfast._kernels.core.simd cimport LANES, load_double, vec

cdef enum:
    # The hardware prefetcher does not detect four interleaved rows of more columns than this.
    MAX_INTERLEAVED_COLUMN_COUNT = 48
    MIN_UNCACHED_BYTE_COUNT = 1 << 24  # A larger X is read from main memory.


cdef inline Py_ssize_t get_item_size(const DesignView* z) noexcept nogil:
    return sizeof(float) if z.is_float32 else sizeof(double)


cdef inline bint is_column_major(const DesignView* z) noexcept nogil:
    """Return whether consecutive rows of one column are adjacent in memory."""
    return z.row_stride == 1 and z.active_row_indices == NULL


cdef inline bint is_row_major(const DesignView* z) noexcept nogil:
    """Return whether each row is contiguous and fills at least one SIMD vector."""
    return z.column_stride == 1 and z.p > LANES


cdef inline bint is_streamed(const DesignView* z) noexcept nogil:
    """Return whether the rows in use are short, adjacent and too many for the cache."""
    return (
        is_row_major(z) and z.row_stride == z.p - 1 <= MAX_INTERLEAVED_COLUMN_COUNT
        and z.data_row_count * z.row_stride * get_item_size(z) > MIN_UNCACHED_BYTE_COUNT
        and not z.active_row_indices
    )


cdef inline bint is_packed(const DesignView* z) noexcept nogil:
    """Return whether X is C-contiguous with short rows, so that a load overlaps the next row."""
    return (
        z.column_stride == 1 and z.row_stride == z.p - 1 and 2 < z.p <= LANES
        and not z.active_row_indices
    )


cdef inline Py_ssize_t count_loadable_rows(
    const DesignView* z, Py_ssize_t offset, Py_ssize_t count
) noexcept nogil:
    """Return how many of `count` packed rows from `offset` allow a vector load within bounds."""
    return max(0, min(count, z.data_row_count - LANES - offset // z.row_stride))


cdef inline vec load_first_lanes(const double* values, Py_ssize_t count) noexcept nogil:
    """Return a vector of the first `count` values, padded with zeros."""
    cdef double[LANES] lanes
    cdef Py_ssize_t j
    for j in range(LANES):
        lanes[j] = values[j] if j < count else 0
    return load_double(lanes)


cdef inline Py_ssize_t get_row_offset(const DesignView* z, Py_ssize_t i) noexcept nogil:
    """Return the element offset of row `i`. For CSR, whose `row_stride` is 1, that is `i`."""
    return (z.active_row_indices[i] if z.active_row_indices else i) * z.row_stride


cdef inline void compute_row_offsets(
    const DesignView* z, Py_ssize_t start, Py_ssize_t count, Py_ssize_t* offsets
) noexcept nogil:
    """Write `get_row_offset` of the `count` rows from `start` to `offsets`."""
    cdef Py_ssize_t i, stride = z.row_stride, offset = start * stride
    if z.active_row_indices:
        for i in range(count):
            offsets[i] = z.active_row_indices[start + i] * stride
    else:
        for i in range(count):
            offsets[i] = offset
            offset += stride
