"""A read-only view of a float32 or float64 matrix with one series in each row."""

cimport numpy as cnp

cdef struct SeriesView:
    const char* data
    Py_ssize_t series_stride, point_stride  # In bytes.
    bint is_float32


cdef inline SeriesView create_series_view(cnp.ndarray array):
    """`array` is aligned and has one or two axes. None gives a view whose `data` is NULL."""
    if array is None:
        return SeriesView(data=NULL, series_stride=0, point_stride=0, is_float32=False)
    return SeriesView(
        data=<const char*>cnp.PyArray_DATA(array),
        series_stride=array.strides[0] if array.ndim == 2 else 0,
        point_stride=array.strides[array.ndim - 1],
        is_float32=cnp.PyArray_TYPE(array) == cnp.NPY_FLOAT,
    )


cdef inline double read_point(
    const SeriesView* view, Py_ssize_t series_index, Py_ssize_t i
) noexcept nogil:
    cdef const char* address = view.data + series_index * view.series_stride + i * view.point_stride
    return (<const float*>address)[0] if view.is_float32 else (<const double*>address)[0]
