"""Applies a slope estimator to each series, with threads across short ones or within long ones."""

cimport numpy as cnp
from libc.math cimport INFINITY, NAN, fabs, log2

from robustfast._kernels.core cimport Arena, Chunk, parallel_for, parallel_reduce
from robustfast._kernels.core.series_view cimport SeriesView, create_series_view, read_point
from robustfast._kernels.core.simd cimport fill

cdef enum:  # The indices along the first axis of the result.
    SLOPE, INTERCEPT, LOW_SLOPE, HIGH_SLOPE, POINT_COUNT, STATISTIC, VARIANCE, PAIR_COUNT
    FIELD_COUNT

cdef enum:
    SERIES_LENGTH_LIMIT = 1 << 30  # Point indices and their counts are 32-bit integers.
    # The slope buffer is linear in n, but holds all pairs of a series while listing them is
    # faster than the sweep.
    BASE_CAPACITY = 128
    CAPACITY_PER_POINT = 6
    MAX_QUADRATIC_CAPACITY = 16_000
    # Threads within one series are faster from the first length. Below the second, threads across
    # the series are faster still if each thread gets several series.
    MIN_PARALLEL_LENGTH = 20_000
    MAX_BATCHED_LENGTH = 200_000
    MIN_SERIES_PER_THREAD = 4

cdef struct SeriesBatchArgs:
    SeriesView x, y
    Py_ssize_t series_count, n, period, capacity, max_listed_pairs
    bint is_siegel, joint_intercept, use_scipy_variance
    Correction correction
    Py_ssize_t correction_offset  # The start of its workspace, after that of the sweep.
    double z
    double* out

cdef struct LoadArgs:
    const SeriesBatchArgs* batch
    const SweepLine* sweep
    Py_ssize_t series_index
    bint has_nonfinite  # Threads only set it, so the order of their writes does not matter.

cdef struct ResidualArgs:
    const SweepLine* sweep
    const double* values
    double slope


def fit_series_slopes(
    cnp.ndarray y, cnp.ndarray x, str estimator, *, bint joint_intercept, double z,
    Py_ssize_t period, int thread_count, str autocorrelation=None,
    Py_ssize_t max_listed_pairs=1 << 60,
):
    """Fit each series along the last axis of `y`, omitting the points that have a NaN.

    `y` and `x` are aligned float arrays with one or two axes; `x=None` means 0, 1, 2, ….
    `estimator` is "theil", "kendall" or "siegel"; the first two differ only in the variance behind
    the interval. A joint intercept is median(y - slope·x). Two points form a pair only if their
    indices are equal modulo `period`. `autocorrelation` is None or, for "kendall", "prewhiten" or
    "hamed_rao". `max_listed_pairs=0` forces the sweep, for tests.

    Return the fields of the enum above along the first axis. Infinity raises FloatingPointError.
    """
    cdef SeriesBatchArgs args
    cdef cnp.npy_intp[2] shape = [FIELD_COUNT, y.shape[0] if y.ndim == 2 else 1]
    cdef cnp.ndarray out = cnp.PyArray_EMPTY(y.ndim, shape, cnp.NPY_DOUBLE, 0)
    cdef Py_ssize_t n = y.shape[y.ndim - 1], k
    if n >= SERIES_LENGTH_LIMIT:
        raise MemoryError(f"A series must have fewer than 2**30 points, but y has {n}.")
    args.x, args.y = create_series_view(x), create_series_view(y)
    args.series_count, args.n = shape[1], n
    args.period, args.z, args.max_listed_pairs = max(1, min(period, n)), z, max_listed_pairs
    args.is_siegel, args.use_scipy_variance = estimator == "siegel", estimator == "theil"
    args.joint_intercept = joint_intercept
    args.correction = (
        NO_CORRECTION if autocorrelation is None
        else PREWHITEN if autocorrelation == "prewhiten" else HAMED_RAO
    )
    args.capacity = BASE_CAPACITY + max(
        CAPACITY_PER_POINT * n,
        0 if max_listed_pairs == 0 else min(n * n // 2, MAX_QUADRATIC_CAPACITY),
    )
    args.out = <double*>cnp.PyArray_DATA(out)

    args.correction_offset = get_workspace_size(n, args.period, args.capacity)
    cdef Py_ssize_t workspace_size = (
        args.correction_offset + get_correction_workspace_size(args.correction, n)
    )
    cdef Arena arena = Arena(thread_count)
    cdef SweepLine sweep
    if n < MIN_PARALLEL_LENGTH or (
        n < MAX_BATCHED_LENGTH
        and args.series_count >= MIN_SERIES_PER_THREAD * thread_count
        and not args.is_siegel
    ):
        parallel_reduce(
            &arena.workspace, _fit_chunk, &args, args.series_count,
            row_cost=500 + n * min(8 * n, 100 * log2(n + 2)), sum_count=1,
            scratch_size=workspace_size, maximum_count=0, grain_size=1,
        )
        return out
    cdef double* workspace = arena.allocate_doubles(workspace_size)
    sweep = create_sweep_line(workspace, n, args.period, args.capacity)
    sweep.thread_count, sweep.is_interruptible = thread_count, True
    with nogil:
        for k in range(args.series_count):
            if not _fit_series(&args, k, &sweep, workspace + args.correction_offset):
                raise FloatingPointError("x or y contains infinity.")
    return out


cdef void _fit_chunk(void* raw_args, Chunk chunk) noexcept nogil:
    cdef SeriesBatchArgs* args = <SeriesBatchArgs*>raw_args
    cdef SweepLine sweep = create_sweep_line(chunk.scratch, args.n, args.period, args.capacity)
    cdef Py_ssize_t k
    for k in range(chunk.start, chunk.stop):
        if not _fit_series(args, k, &sweep, chunk.scratch + args.correction_offset):
            chunk.sums[0] = INFINITY  # This makes `parallel_reduce` raise FloatingPointError.


cdef bint _load_series(
    const SeriesBatchArgs* args, Py_ssize_t series_index, SweepLine* sweep
) noexcept nogil:
    """Copy the points without NaN to `sweep`, one group per season. Return False on infinity."""
    cdef LoadArgs load_args = LoadArgs(args, sweep, series_index, has_nonfinite=False)
    cdef Py_ssize_t cycle_count = args.n // args.period, remainder = args.n % args.period, season
    for season in range(args.period + 1):
        sweep.group_starts[season] = season * cycle_count + min(season, remainder)
    sweep.n = args.n
    parallel_for(_load_chunk, &load_args, get_chunk_count(args.n), sweep.thread_count)
    if load_args.has_nonfinite and not remove_missing_points(sweep):
        return False
    # SIMD loads read past the end, where uninitialized values could be slow subnormal numbers.
    fill(sweep.x + sweep.n, 1, MAX_LANES)
    fill(sweep.y + sweep.n, 1, MAX_LANES)
    return True


cdef void _load_chunk(void* raw_args, Py_ssize_t chunk_index) noexcept nogil:
    cdef LoadArgs* args = <LoadArgs*>raw_args
    cdef SweepLine sweep = args.sweep[0]
    cdef SeriesView x_view = args.batch.x, y_view = args.batch.y
    cdef Py_ssize_t start = chunk_index * CHUNK_SIZE, stop = min(start + CHUNK_SIZE, sweep.n), k
    cdef Py_ssize_t season = find_group(&sweep, start), series_index = args.series_index, i
    cdef bint is_finite = True
    cdef double x, y
    while start < stop:
        i = season + (start - sweep.group_starts[season]) * sweep.group_count
        season += 1
        for k in range(start, min(stop, sweep.group_starts[season])):
            x = read_point(&x_view, series_index, i) if x_view.data else i
            y = read_point(&y_view, series_index, i)
            sweep.x[k], sweep.y[k] = x, y
            is_finite &= (fabs(x) < INFINITY) & (fabs(y) < INFINITY)
            i += sweep.group_count
        start = sweep.group_starts[season]
    if not is_finite:
        args.has_nonfinite = True


cdef bint remove_missing_points(SweepLine* sweep) noexcept nogil:
    """Remove the points that have a NaN. Return False on infinity."""
    cdef Py_ssize_t point_count = 0, start = 0, season, k
    cdef bint is_finite = True
    cdef double x, y
    for season in range(1, sweep.group_count + 1):
        for k in range(start, sweep.group_starts[season]):
            x, y = sweep.x[k], sweep.y[k]
            sweep.x[point_count], sweep.y[point_count] = x, y
            point_count += (x == x) & (y == y)
            is_finite &= (fabs(x) != INFINITY) & (fabs(y) != INFINITY)
        start, sweep.group_starts[season] = sweep.group_starts[season], point_count
    sweep.n = point_count
    return is_finite


cdef double _compute_residual_median(
    SweepLine* sweep, const double* values, double slope
) noexcept nogil:
    """Return the median of `values` - `slope` · x."""
    cdef ResidualArgs args = ResidualArgs(sweep, values, slope)
    parallel_for(_write_residuals, &args, get_chunk_count(sweep.n), sweep.thread_count)
    return select_median_of_lowest(sweep, sweep.n, sweep.n)


cdef void _write_residuals(void* raw_args, Py_ssize_t chunk_index) noexcept nogil:
    cdef ResidualArgs args = (<ResidualArgs*>raw_args)[0]
    cdef SweepLine sweep = args.sweep[0]
    cdef Py_ssize_t k
    for k in range(chunk_index * CHUNK_SIZE, min((chunk_index + 1) * CHUNK_SIZE, sweep.n)):
        sweep.values[k] = args.values[k] - args.slope * sweep.x[k]


cdef bint _fit_series(
    const SeriesBatchArgs* args, Py_ssize_t series_index, SweepLine* sweep,
    double* correction_workspace,
) except -1 nogil:
    """Write the fields of one series to `args.out`. Return False if it contains infinity."""
    cdef double[FIELD_COUNT] fields
    cdef Trend trend
    cdef Py_ssize_t k
    if not _load_series(args, series_index, sweep):
        return False
    fill(fields, NAN, FIELD_COUNT)
    if args.is_siegel:
        find_repeated_medians(
            sweep, args.max_listed_pairs, fields, with_intercept=not args.joint_intercept
        )
    else:
        # A correction finds the interval later. With z = 0, its ranks add no work here.
        find_trend(
            sweep, args.z if args.correction == NO_CORRECTION else 0, args.use_scipy_variance,
            args.max_listed_pairs, &trend, with_slope=True,
        )
        fields[SLOPE] = trend.slope
    fields[POINT_COUNT] = sweep.n
    if not fabs(fields[SLOPE]) < INFINITY:
        fields[INTERCEPT] = NAN
    elif args.joint_intercept:
        fields[INTERCEPT] = _compute_residual_median(sweep, sweep.y, fields[SLOPE])
    elif not args.is_siegel:
        fields[INTERCEPT] = (
            _compute_residual_median(sweep, sweep.y, slope=0)
            - fields[SLOPE] * _compute_residual_median(sweep, sweep.x, slope=0)
        )
    if args.correction != NO_CORRECTION and trend.pair_count:
        correct_trend(
            sweep, args.correction, args.z, args.max_listed_pairs, correction_workspace, &trend
        )
    if not args.is_siegel:
        fields[LOW_SLOPE], fields[HIGH_SLOPE] = trend.low_slope, trend.high_slope
        fields[STATISTIC], fields[VARIANCE] = trend.statistic, trend.variance
        fields[PAIR_COUNT] = trend.pair_count
    for k in range(FIELD_COUNT):
        args.out[k * args.series_count + series_index] = fields[k]
    return True
