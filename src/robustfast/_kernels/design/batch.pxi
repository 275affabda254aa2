"""One parallel loop over many small data sets, which runs a solver on each ordinary one.

A data set is ordinary if `_conditioning` would only standardize it: if it is finite, has no extreme
values, and has a well-conditioned Gram matrix. The loop leaves any other to the caller,
who can fit those in parallel too, with `map_pending`.
"""

cimport numpy as cnp
from cpython.object cimport PyObject
from libc.math cimport NAN, isfinite

from robustfast._kernels.core cimport run_parallel_tasks
from robustfast._kernels.core.simd cimport asum
from robustfast._kernels.core.strides cimport StridedArray, get_strided_array, select_subarray

cpdef enum Outcome:
    PENDING
    SOLVED
    UNDERDETERMINED  # It has fewer rows than parameters.

cdef enum:
    # From this `log_ranges` entry on, the solvers choose other starts.
    MIN_HEAVY_LOG_RANGE = 7
    # A larger data set is faster alone, with its own threads and row samples.
    MAX_BATCHED_SIZE = 1 << 19
    MAX_BATCHED_COLUMN_COUNT = 100

cdef double MAX_BATCHED_L1_NORM = 1e6  # A larger standardized β may need refinement.


cdef class DataSets(Arena):
    """Data sets in shared arrays, and the outputs of their fits.

    X, y and the float64 `weights`, which may be None, have any strides and the same leading axes.
    Data set k is `X[index][rows]`, for the kth index of those axes in C order. If `order` is not
    None, there are no such axes, and it has the rows `order[stops[k - 1]:stops[k]]`. Rows in which
    y is NaN or the weight is 0 are omitted.
    """

    def __init__(
        self, cnp.ndarray X, cnp.ndarray y, cnp.ndarray weights, order, stops, bint fit_intercept,
        bint has_float32_precision, int thread_count,
    ):
        cdef BatchArgs* args = &self.args
        self.references.append((X, y, weights))
        self.workspace.thread_count = thread_count
        args.axis_count, args.shape = cnp.PyArray_NDIM(y) - 1, cnp.PyArray_DIMS(y)
        args.p, args.fit_intercept = X.shape[args.axis_count + 1] + 1, fit_intercept
        args.has_float32_precision = has_float32_precision
        args.X, args.y = get_strided_array(X), get_strided_array(y)
        args.weights = get_strided_array(weights)
        args.count = cnp.PyArray_MultiplyList(<cnp.npy_intp*>args.shape, args.axis_count)
        if order is not None:
            args.count = len(stops)
            args.order = self.borrow_indices(order, len(order))
            args.stops = self.borrow_indices(stops, args.count)
        self.fits = np.full((args.count, args.p), NAN)
        self.scales = np.full(args.count, NAN)
        self.row_counts = np.zeros(args.count, np.intp)
        self.outcomes = np.full(args.count, PENDING, np.intp)
        args.fits = self.borrow_doubles(self.fits, args.count * args.p)
        args.scales = self.borrow_doubles(self.scales, args.count)
        args.row_counts = self.borrow_indices(self.row_counts, args.count)
        args.outcomes = self.borrow_indices(self.outcomes, args.count)

    cdef int solve(self, BatchSolver solver, const void* options, double quantile) except -1:
        self.args.solver, self.args.options, self.args.quantile = solver, options, quantile
        return run_parallel_tasks(
            _solve_data_set, &self.args, self.args.count, self.workspace.thread_count
        )

    def map_pending(self, function, int thread_count):
        """Call `function(k)` with the GIL, in parallel, for each pending data set k but the large.

        The calls start in the order of k, and an exception cancels those that have not started.
        """
        cdef CallArgs args = CallArgs(&self.args, <PyObject*>function)
        run_parallel_tasks(_call_if_pending, &args, self.args.count, thread_count)


cdef struct CallArgs:
    const BatchArgs* batch
    PyObject* function


cdef int _call_if_pending(void* raw_args, Py_ssize_t index, Workspace* workspace) except -1 nogil:
    cdef const CallArgs* args = <CallArgs*>raw_args
    if args.batch.outcomes[index] == PENDING and not _is_large(args.batch, index):
        with gil:
            (<object>args.function)(index)
    return 0


cdef inline Py_ssize_t _get_start(const BatchArgs* args, Py_ssize_t index) noexcept nogil:
    return args.stops[index - 1] if args.order and index else 0


cdef inline Py_ssize_t _get_stop(const BatchArgs* args, Py_ssize_t index) noexcept nogil:
    return args.stops[index] if args.order else args.shape[args.axis_count]


cdef inline bint _is_large(const BatchArgs* args, Py_ssize_t index) noexcept nogil:
    cdef Py_ssize_t size = (_get_stop(args, index) - _get_start(args, index)) * args.p
    return size > MAX_BATCHED_SIZE or args.p - 1 > MAX_BATCHED_COLUMN_COUNT


cdef int _solve_data_set(void* raw_args, Py_ssize_t index, Workspace* workspace) except -1 nogil:
    cdef const BatchArgs* args = <BatchArgs*>raw_args
    cdef Py_ssize_t p = args.p, j
    cdef double* y = NULL
    cdef WeightedDesign* design = _gather_data_set(args, index, workspace, &y)
    if not design:
        return 0
    cdef double* log_ranges = allocate_zeros(workspace, p)
    standardize_design(design, args.fit_intercept, spreads=NULL, log_ranges=log_ranges)
    for j in range(p):
        if log_ranges[j] >= MIN_HEAVY_LOG_RANGE:
            return 0
    if not _is_well_conditioned(design, args.has_float32_precision):
        return 0
    target = create_target(workspace, design, y, args.quantile, scale_by_range=False)
    cdef double* beta = allocate_zeros(workspace, p)
    cdef double scale = NAN
    if (
        args.solver(args.options, design, target, beta, &scale)
        and asum(beta, p) < MAX_BATCHED_L1_NORM
    ):
        args.fits[index * p] = unstandardize(
            target, beta, design.z.center, design.z.inverse_scale, p, args.fits + index * p + 1
        )
        args.scales[index] = scale * target.unit
        args.outcomes[index] = SOLVED if isfinite(asum(args.fits + index * p, p)) else PENDING
    return 0


cdef WeightedDesign* _gather_data_set(
    const BatchArgs* args, Py_ssize_t index, Workspace* workspace, double** y_out
) except? NULL nogil:
    """Return an unscaled copy of a data set, or NULL if it is not finite or of unsuited size."""
    cdef Py_ssize_t start = _get_start(args, index), stop = _get_stop(args, index)
    cdef Py_ssize_t d = args.p - 1, n = 0, axis = args.axis_count, i, j, k
    cdef StridedArray X = select_subarray(args.X, index, args.shape, axis)
    cdef StridedArray y = select_subarray(args.y, index, args.shape, axis)
    cdef StridedArray weights = select_subarray(args.weights, index, args.shape, axis)
    if _is_large(args, index):
        return NULL
    cdef Py_ssize_t* rows = allocate_indices(workspace, stop - start)
    cdef double* y_values = allocate_doubles(workspace, 2 * (stop - start))
    cdef double* weight_values = y_values + (stop - start)
    cdef double max_weight = 0, value, weight
    for k in range(start, stop):
        i = rows[n] = args.order[k] if args.order else k
        value = _load_entry(y, i * y.strides[axis])
        weight = _load_entry(weights, i * weights.strides[axis]) if weights.data else 1
        y_values[n], weight_values[n] = value, weight
        n += (value == value) & (weight > 0)
    args.row_counts[index] = n
    if n < d + args.fit_intercept:
        args.outcomes[index] = UNDERDETERMINED
    if n < 2 * args.p:  # The solvers have other methods for nearly square data.
        return NULL
    cdef DesignView z
    memset(&z, 0, sizeof(DesignView))
    z.data_row_count, z.p, z.values = n, args.p, allocate_doubles(workspace, n * d)
    z.row_stride = 1 if args.p <= MAX_NARROW_COLUMN_COUNT else d
    z.column_stride = n if args.p <= MAX_NARROW_COLUMN_COUNT else 1
    cdef Py_ssize_t row_stride = X.strides[axis], column_stride = X.strides[axis + 1]
    cdef double* values = <double*>z.values
    if z.row_stride == 1:  # In either layout, the stores are consecutive.
        for j in range(d):
            for k in range(n):
                values[j * n + k] = _load_entry(X, rows[k] * row_stride + j * column_stride)
    else:
        for k in range(n):
            for j in range(d):
                values[k * d + j] = _load_entry(X, rows[k] * row_stride + j * column_stride)
    if not isfinite(asum(values, n * d) + asum(y_values, n)):
        return NULL
    cdef WeightedDesign* design = create_design(workspace, z)
    if weights.data:
        for k in range(n):
            max_weight = max(max_weight, weight_values[k])
        set_scaled_weights(design, weight_values, max_weight)
    y_out[0] = y_values
    return design


cdef inline double _load_entry(StridedArray array, Py_ssize_t offset) noexcept nogil:
    if array.is_float32:
        return (<const float*>(array.data + offset))[0]
    return (<const double*>(array.data + offset))[0]


cdef bint _is_well_conditioned(WeightedDesign* design, bint has_float32_precision) except -1 nogil:
    """Return whether no pivot is small enough for `GramFactor` to suspect a dependency."""
    cdef DesignView z = design.z
    z.is_float32 = has_float32_precision
    cdef double tolerance = max(MAX_SUSPECT_PIVOT_RATIO, _compute_pivot_tolerance(&z))
    cdef Cholesky* cholesky = create_cholesky(design.workspace, z.p)
    assign_cholesky(cholesky, compute_gram(design, design.weights, z.data_row_count))
    return factor_cholesky(cholesky, tolerance) == count_unmasked_columns(design)
