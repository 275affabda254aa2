"""The risks along the last axis of an array with any strides, with weights and groups."""

from robustfast._kernels.core cimport CACHE_LINE_SIZE, Arena, allocate_doubles
from robustfast._kernels.core.simd cimport prefetch
from robustfast._kernels.core.strides cimport StridedArray, get_strided_array, select_subarray
from robustfast._kernels.selection cimport SELECTION_PADDING

cdef enum:
    # Fewer vectors than this, if they are that long, share the threads one after another.
    MIN_PARALLEL_VECTOR_COUNT = 16
    MIN_LONG_VECTOR_SIZE = 150_000
    MIN_NOGIL_SIZE = 20_000  # On fewer losses, reacquiring the GIL could take longer than the work.
    COST_PER_LOSS = 15
    MAX_PREFETCH_SIZE = 4096  # Within a longer vector, the hardware prefetcher suffices.

cdef struct BatchArgs:
    int ndim
    const cnp.npy_intp* shape
    Py_ssize_t n, group_count
    bint is_float32, is_chi2, omit_nan
    bint needs_copy, needs_indices
    StridedArray losses, weights, gradient
    const Py_ssize_t* order  # The indices along the last axis, sorted by group, or NULL.
    const Py_ssize_t* group_stops
    double alpha, eps
    double* risks

# The losses that count, as a contiguous float64 copy.
cdef struct GatheredLosses:
    Py_ssize_t count
    double* values
    double* weights
    Py_ssize_t* indices  # Their indices along the last axis.


def solve_risks(
    cnp.ndarray losses, cnp.ndarray sample_weights, cnp.ndarray order, cnp.ndarray group_stops,
    double alpha, double eps, int thread_count, cnp.ndarray gradient, *, bint is_chi2,
    bint omit_nan,
):
    """Return the risks along the last axis of `losses`, as a float if that is the only axis.

    `losses` is aligned float32 or float64. The other arrays may be None. `sample_weights` is
    float64, at most 1, and of the same shape. Group k has the indices
    `order[group_stops[k - 1]:group_stops[k]]`. `gradient` is an output like `losses`.
    """
    cdef Arena arena = Arena.__new__(Arena)
    cdef BatchArgs args
    cdef double risk
    args.ndim, args.shape = cnp.PyArray_NDIM(losses), cnp.PyArray_DIMS(losses)
    args.n, args.is_float32 = args.shape[args.ndim - 1], cnp.PyArray_TYPE(losses) == cnp.NPY_FLOAT
    args.losses, args.weights = get_strided_array(losses), get_strided_array(sample_weights)
    args.gradient, args.order, args.group_count = get_strided_array(gradient), NULL, 1
    args.alpha, args.eps, args.is_chi2, args.omit_nan = alpha, eps, is_chi2, omit_nan
    args.group_stops = &args.n
    if order is not None:
        args.order, args.group_count = arena.borrow_indices(order, args.n), len(group_stops)
        args.group_stops = arena.borrow_indices(group_stops, args.group_count)
    args.needs_indices = omit_nan or sample_weights is not None or order is not None
    args.needs_copy = args.needs_indices or not (
        _is_contiguous(&args, args.losses) and _is_contiguous(&args, args.gradient)
    )
    cdef cnp.ndarray risks = None
    args.risks = &risk
    if args.ndim > 1:
        risks = cnp.PyArray_EMPTY(args.ndim - 1, <cnp.npy_intp*>args.shape, cnp.NPY_DOUBLE, 0)
        args.risks = <double*>cnp.PyArray_DATA(risks)
    arena.workspace.thread_count = thread_count
    cdef Py_ssize_t size = cnp.PyArray_SIZE(losses)
    if size < MIN_NOGIL_SIZE:
        _solve_batch(&arena.workspace, &args, size // args.n)
    else:
        with nogil:
            _solve_batch(&arena.workspace, &args, size // args.n)
    return risk if risks is None else risks


cdef inline bint _is_contiguous(const BatchArgs* args, StridedArray array) noexcept:
    cdef Py_ssize_t item_size = sizeof(float) if args.is_float32 else sizeof(double)
    return not array.data or array.strides[args.ndim - 1] == item_size


cdef int _solve_batch(Workspace* workspace, BatchArgs* args, Py_ssize_t count) except -1 nogil:
    cdef Py_ssize_t scratch_size = (
        (4 + 3 * args.needs_copy) * (args.n + SELECTION_PADDING) + 2 * get_sample_size(args.n)
    )
    cdef Py_ssize_t index
    cdef double* scratch
    if count >= MIN_PARALLEL_VECTOR_COUNT or (count > 1 and args.n < MIN_LONG_VECTOR_SIZE):
        parallel_reduce(
            workspace, _solve_chunk, args, count, row_cost=COST_PER_LOSS * args.n, sum_count=0,
            scratch_size=scratch_size, maximum_count=0, grain_size=1,
        )
        return 0
    scratch = allocate_doubles(workspace, scratch_size)
    for index in range(count):
        _solve_vector(workspace, args, index, scratch)
    return 0


cdef void _solve_chunk(void* raw_args, Chunk chunk) noexcept nogil:
    cdef const BatchArgs* args = <BatchArgs*>raw_args
    cdef Py_ssize_t byte_count = args.n * (sizeof(float) if args.is_float32 else sizeof(double))
    cdef Py_ssize_t index, offset
    cdef const char* next_losses
    for index in range(chunk.start, chunk.stop):
        if not args.needs_copy and index + 1 < chunk.stop:
            next_losses = _get_vector(args, args.losses, index + 1)
            for offset from 0 <= offset < min(byte_count, MAX_PREFETCH_SIZE) by CACHE_LINE_SIZE:
                prefetch(next_losses + offset)
        _solve_vector(NULL, args, index, chunk.scratch)


cdef inline char* _get_vector(
    const BatchArgs* args, StridedArray array, Py_ssize_t index
) noexcept nogil:
    """Return the start of the vector with this index in C order, or NULL for an absent array."""
    return select_subarray(array, index, args.shape, args.ndim - 1).data


cdef int _solve_vector(
    Workspace* workspace, const BatchArgs* args, Py_ssize_t index, double* scratch
) except -1 nogil:
    """Write one risk and its gradient. With a NULL `workspace` it is serial, and cannot fail."""
    cdef Py_ssize_t stride = args.n + SELECTION_PADDING, i
    cdef char* gradient = _get_vector(args, args.gradient, index)
    cdef double risk = NAN
    cdef RiskSolver solver
    cdef GatheredLosses gathered
    solver.workspace, solver.sample = workspace, scratch
    scratch += 2 * get_sample_size(args.n)
    solver.selection = SelectionWorkspace(
        scratch, scratch + stride, scratch + 2 * stride, workspace.thread_count if workspace else 1
    )
    solver.tail_buffer = scratch + 3 * stride
    if not args.needs_copy:
        solver.gradient, solver.interval.weights = gradient, NULL
        solver.interval.losses = VectorView(
            _get_vector(args, args.losses, index), args.n, args.is_float32
        )
        risk = solve_risk(&solver, args.alpha, args.eps, args.is_chi2)
    else:
        gathered = GatheredLosses(
            0, scratch + 4 * stride, scratch + 5 * stride, <Py_ssize_t*>(scratch + 6 * stride)
        )
        if _gather_losses(args, index, &solver, &gathered):
            # The gradient is written last, when the selection no longer needs its arrays.
            solver.gradient = solver.selection.candidates if gradient else NULL
            solver.interval.losses = VectorView(gathered.values, gathered.count, is_float32=False)
            solver.interval.weights = gathered.weights if args.weights.data or args.order else NULL
            risk = solve_risk(&solver, args.alpha, 0 if args.order else args.eps, args.is_chi2)
        if gradient and risk == risk:
            for i in range(args.n if gathered.count < args.n else 0):
                _store_gradient_entry(args, gradient, i, 0)
            for i in range(gathered.count):
                _store_gradient_entry(
                    args, gradient, gathered.indices[i] if args.needs_indices else i,
                    (<double*>solver.gradient)[i],
                )
    for i in range(args.n if gradient and risk != risk else 0):
        _store_gradient_entry(args, gradient, i, NAN)
    args.risks[index] = risk
    return 0


cdef inline void _store_gradient_entry(
    const BatchArgs* args, char* gradient, Py_ssize_t i, double value
) noexcept nogil:
    gradient += i * args.gradient.strides[args.ndim - 1]
    if args.is_float32:
        (<float*>gradient)[0] = value
    else:
        (<double*>gradient)[0] = value


cdef bint _gather_losses(
    const BatchArgs* args, Py_ssize_t index, RiskSolver* solver, GatheredLosses* out
) noexcept nogil:
    """Copy the losses that count, and trim each group. Return False if the risk is undefined."""
    cdef const char* losses = _get_vector(args, args.losses, index)
    cdef const char* weights = _get_vector(args, args.weights, index)
    cdef Py_ssize_t loss_stride = args.losses.strides[args.ndim - 1]
    cdef Py_ssize_t weight_stride = args.weights.strides[args.ndim - 1] if weights else 0
    cdef Py_ssize_t count = 0, nan_count = 0, start = 0, group, group_start, i, k
    cdef bint is_float32 = args.is_float32, keeps_nan = not args.omit_nan, is_kept
    cdef double value, weight
    if not args.needs_indices:
        for i in range(args.n):
            out.values[i] = load_value_at(VectorView(losses + i * loss_stride, 1, is_float32), 0)
        out.count = args.n
        return True
    for group in range(args.group_count):
        group_start = count
        for k in range(start, args.group_stops[group]):
            i = args.order[k] if args.order else k
            value = load_value_at(VectorView(losses + i * loss_stride, 1, is_float32), 0)
            weight = (<const double*>(weights + i * weight_stride))[0] if weights else 1
            out.values[count], out.weights[count], out.indices[count] = value, weight, i
            is_kept = (weight > 0) & (keeps_nan | (value == value))
            nan_count += is_kept & (value != value)
            count += is_kept
        if nan_count:
            return False
        start, out.count = args.group_stops[group], count
        if args.order and count > group_start:
            count = _trim_group(solver, out, group_start, args.eps, has_weights=weights != NULL)
    out.count = count
    fill(out.weights + count, 0, LANES)
    return count > 0


cdef Py_ssize_t _trim_group(
    RiskSolver* solver, GatheredLosses* losses, Py_ssize_t start, double eps, bint has_weights
) noexcept nogil:
    """Remove the dropped weight from the losses from `start` on, and return the new count."""
    solver.tail = VectorView(losses.values + start, losses.count - start, is_float32=False)
    solver.interval.losses = solver.tail
    solver.interval.weights = losses.weights + start if has_weights else NULL
    trim_losses(solver, eps)
    cdef double high = solver.interval.high, value
    cdef double tie_fraction = solver.retained_tie_weight / solver.tie_weight
    cdef Py_ssize_t count = start, i
    for i in range(start, losses.count):
        value = losses.values[count] = losses.values[i]
        losses.weights[count] = losses.weights[i] * (tie_fraction if value == high else 1)
        losses.indices[count] = losses.indices[i]
        count += (value <= high) & (losses.weights[count] > 0)
    return count
