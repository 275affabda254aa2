"""Addressing of the vectors or matrices along the leading axes of a NumPy array."""

from numpy cimport NPY_FLOAT, PyArray_BYTES, PyArray_STRIDES, PyArray_TYPE, ndarray, npy_intp

cdef struct StridedArray:
    char* data  # NULL for an absent array.
    const npy_intp* strides
    bint is_float32


cdef inline StridedArray get_strided_array(ndarray array) noexcept:
    """Describe a float32 or float64 `array`, which may be None. The caller keeps it alive."""
    if array is None:
        return StridedArray(NULL, NULL, is_float32=False)
    return StridedArray(
        PyArray_BYTES(array), PyArray_STRIDES(array), is_float32=PyArray_TYPE(array) == NPY_FLOAT
    )


cdef inline StridedArray select_subarray(
    StridedArray array, Py_ssize_t index, const npy_intp* shape, int axis_count
) noexcept nogil:
    """Return `array` with `data` at the item with this `index`, in C order, of the leading axes."""
    cdef int axis
    if array.data and axis_count:
        for axis in range(axis_count - 1, 0, -1):
            array.data += index % shape[axis] * array.strides[axis]
            index //= shape[axis]
        array.data += index * array.strides[0]
    return array
