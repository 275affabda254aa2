"""A workspace and references to arrays, whose lifetime is tied to a Python object."""

cimport numpy as cnp
from libc.string cimport memcpy


cdef class Arena:
    def __cinit__(self):
        self.references, self.workspace.thread_count = [], 1

    def __init__(self, int thread_count=1):
        self.workspace.thread_count = thread_count

    def __dealloc__(self):
        release_blocks(&self.workspace, mark=NULL)
        _free_buffer(&self.workspace)

    cdef void* allocate_bytes(self, Py_ssize_t byte_count) except NULL:
        return allocate_bytes(&self.workspace, byte_count)

    cdef double* allocate_doubles(self, Py_ssize_t n) except NULL:
        return allocate_doubles(&self.workspace, n)

    cdef double* allocate_zeros(self, Py_ssize_t n) except NULL:
        return allocate_zeros(&self.workspace, n)

    cdef Py_ssize_t* allocate_indices(self, Py_ssize_t n) except NULL:
        return allocate_indices(&self.workspace, n)

    cdef void* borrow(self, array, int type_number, Py_ssize_t n) except NULL:
        self.references.append(array)
        return _get_checked_data(array, type_number, n)

    cdef double* borrow_doubles(self, array, Py_ssize_t n) except NULL:
        return <double*>self.borrow(array, cnp.NPY_DOUBLE, n)

    cdef Py_ssize_t* borrow_indices(self, array, Py_ssize_t n) except NULL:
        return <Py_ssize_t*>self.borrow(array, cnp.NPY_INTP, n)

    cdef cnp.ndarray create_view(self, double* values, Py_ssize_t n):
        cdef cnp.npy_intp size = n
        view = cnp.PyArray_SimpleNewFromData(1, &size, cnp.NPY_DOUBLE, values)
        cnp.set_array_base(view, self)
        return view


cdef cnp.ndarray create_vector(Py_ssize_t n):
    cdef cnp.npy_intp size = n
    return cnp.PyArray_ZEROS(1, &size, cnp.NPY_DOUBLE, 0)


cdef cnp.ndarray copy_to_array(const double* values, Py_ssize_t n):
    cdef cnp.ndarray array = create_vector(n)
    memcpy(cnp.PyArray_DATA(array), values, n * sizeof(double))
    return array


cdef int copy_from_array(double* out, array, Py_ssize_t n) except -1:
    memcpy(out, _get_checked_data(array, cnp.NPY_DOUBLE, n), n * sizeof(double))
    return 0


cdef void* _get_checked_data(cnp.ndarray array, int type_number, Py_ssize_t n) except NULL:
    if not (
        array is not None
        and cnp.PyArray_EquivTypenums(cnp.PyArray_TYPE(array), type_number)
        and cnp.PyArray_ISCARRAY_RO(array)
        and cnp.PyArray_SIZE(array) == n
    ):
        dtype = cnp.PyArray_DescrFromType(type_number)
        raise TypeError(f"Expected a C-contiguous array of {n} {dtype} values.")
    return cnp.PyArray_DATA(array)
