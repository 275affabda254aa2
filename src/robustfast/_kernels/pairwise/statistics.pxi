"""Qn, the medcouple and the Hodges-Lehmann estimates of sorted samples."""

from libc.float cimport DBL_MAX
from libc.math cimport NAN, fabs, log, tanh

from robustfast._kernels.core cimport Arena, create_vector, run_parallel_tasks
from robustfast._kernels.core.simd cimport clip
from robustfast._kernels.selection cimport midpoint
from robustfast._kernels.selection.scalar cimport median_of_three

cpdef enum Statistic:
    QN  # Without its constant factor.
    MEDCOUPLE
    WALSH_MEDIAN
    DIFFERENCE_MEDIAN

cdef enum:
    MIN_TASK_SIZE = 4096  # The values of the samples that one task processes.

cdef struct SampleArgs:
    Statistic statistic
    const double* x
    const double* y
    Py_ssize_t sample_count, x_length, y_length, samples_per_task
    double* out


def compute_pairwise_statistics(Statistic statistic, x, y, int thread_count):
    """Return the statistic of each row of `x`, and of `y` for DIFFERENCE_MEDIAN.

    The rows are sorted, with their NaN last, which are omitted. An empty sample gives NaN.
    """
    cdef Arena arena = Arena(thread_count)
    cdef Py_ssize_t count = len(x), n = x.shape[1], m = 0 if y is None else y.shape[1]
    out = create_vector(count)
    cdef SampleArgs args = SampleArgs(
        statistic, arena.borrow_doubles(x, count * n), NULL, count, n, m,
        samples_per_task=1 + MIN_TASK_SIZE // (1 + n + m), out=arena.borrow_doubles(out, count),
    )
    if y is not None:
        args.y = arena.borrow_doubles(y, count * m)
    if count == 1:
        with nogil:
            _process_samples(&args, 0, &arena.workspace)
    else:
        task_count = (count + args.samples_per_task - 1) // args.samples_per_task
        run_parallel_tasks(_process_samples, &args, task_count, thread_count)
    return out


cdef int _process_samples(void* raw_args, Py_ssize_t index, Workspace* workspace) except -1 nogil:
    cdef const SampleArgs* args = <SampleArgs*>raw_args
    cdef Py_ssize_t first = index * args.samples_per_task, n, m, k
    cdef double* a = allocate_doubles(workspace, 2 * args.x_length + args.y_length)
    cdef double* b = a + args.x_length
    for k in range(first, min(first + args.samples_per_task, args.sample_count)):
        n = _load_sample(args.x + k * args.x_length, args.x_length, a)
        m = _load_sample(args.y + k * args.y_length, args.y_length, b) if args.y else n
        if n == 0 or m == 0:
            args.out[k] = NAN
        elif args.statistic == QN:
            args.out[k] = _compute_qn(workspace, a, n, b)
        elif args.statistic == MEDCOUPLE:
            args.out[k] = _compute_medcouple(workspace, a, n, b)
        elif args.statistic == WALSH_MEDIAN:
            args.out[k] = _find_median(workspace, SumMatrix(a, a, n, n, True), n * (n + 1) // 2)
        else:
            _negate(b, m)
            args.out[k] = 2 * _find_median(workspace, SumMatrix(a, b, n, m, False), n * m)
    return 0


cdef Py_ssize_t _load_sample(const double* values, Py_ssize_t n, double* out) noexcept nogil:
    """Write the halves of the values that are not NaN, whose sums then do not overflow."""
    cdef Py_ssize_t i
    while n and values[n - 1] != values[n - 1]:
        n -= 1
    for i in range(n):
        out[i] = clip(values[i], DBL_MAX) / 2
    return n


cdef void _negate(double* values, Py_ssize_t n) noexcept nogil:
    """Negate the values, and keep them ascending."""
    cdef Py_ssize_t i
    for i in range((n + 1) // 2):
        values[i], values[n - 1 - i] = -values[n - 1 - i], -values[i]


cdef double _find_median(Workspace* workspace, SumMatrix matrix, int64_t size) except? -1 nogil:
    cdef RankedPair pair = select_sums(workspace, matrix, (size - 1) // 2)
    return pair.value if size % 2 else midpoint(pair.value, pair.next_value)


cdef double _compute_qn(
    Workspace* workspace, const double* halves, Py_ssize_t n, double* negated
) except -1 nogil:
    cdef int64_t h = n // 2 + 1
    cdef Py_ssize_t i
    for i in range(n):
        negated[i] = -halves[n - 1 - i]
    # The n (n + 1) / 2 differences x[j] - x[i] with j <= i precede those with j > i.
    cdef int64_t rank = n * (n + 1) // 2 + h * (h - 1) // 2 - 1
    return 2 * fabs(select_sums(workspace, SumMatrix(negated, halves, n, n, False), rank).value)


cdef double _compute_medcouple(
    Workspace* workspace, const double* x, Py_ssize_t n, double* logs
) except? -1 nogil:
    """For distances u above and v below the median, (u - v) / (u + v) = tanh(log(u / v) / 2)."""
    cdef double median = midpoint(x[(n - 1) // 2], x[n // 2])
    cdef Py_ssize_t lower_count = 0, upper_count = 0, i
    for i in range(n):
        lower_count += x[i] < median
        upper_count += x[i] > median
    # With distances relative to a typical one, the rounding of the logarithms has no unit.
    cdef double unit = x[n - 1 - upper_count // 2] - median if upper_count else 1
    for i in range(lower_count):
        logs[i] = clip(-log((median - x[i]) / unit), DBL_MAX / 2)
    for i in range(n - upper_count, n):
        logs[i] = clip(log((x[i] - median) / unit), DBL_MAX / 2)
    _make_ascending(logs, lower_count)
    _make_ascending(logs + n - upper_count, upper_count)
    cdef SumMatrix matrix = SumMatrix(logs + n - upper_count, logs, upper_count, lower_count, False)
    # A value at the median forms -1 with each lower value and 1 with each upper one. The pairs of
    # two such values give one 0 for each of them, and otherwise -1 and 1 equally often.
    cdef int64_t tie_count = n - lower_count - upper_count
    cdef int64_t size = (upper_count + tie_count) * (lower_count + tie_count)
    cdef int64_t rank = (size - 1) // 2 - tie_count * lower_count - tie_count * (tie_count - 1) // 2
    # A rank among sorted values and k zeros is the median of 0 and their ranks r - k and r.
    cdef RankedPair high = _select_padded(workspace, matrix, rank), low = high
    if tie_count and high.next_value > 0:
        low = _select_padded(workspace, matrix, rank - tie_count)
    elif tie_count:
        low = RankedPair(-INFINITY, -INFINITY)
    cdef double result = tanh(median_of_three(low.value, 0, high.value) / 2)
    if size % 2 == 0:
        result = (result + tanh(median_of_three(low.next_value, 0, high.next_value) / 2)) / 2
    return result


cdef void _make_ascending(double* values, Py_ssize_t n) noexcept nogil:
    """The C library does not promise that `log` is monotonic in its last bit."""
    cdef Py_ssize_t i
    for i in range(1, n):
        values[i] = max(values[i], values[i - 1])


cdef RankedPair _select_padded(Workspace* workspace, SumMatrix matrix, int64_t rank) except * nogil:
    """Like `select_sums`, with -∞ before the first rank and ∞ after the last."""
    cdef int64_t size = matrix.row_count * matrix.column_count
    if rank >= size:
        return RankedPair(INFINITY, INFINITY)
    if rank >= 0:
        return select_sums(workspace, matrix, rank)
    if rank < -1:
        return RankedPair(-INFINITY, -INFINITY)
    return RankedPair(-INFINITY, matrix.a[0] + matrix.b[0] if size else INFINITY)
