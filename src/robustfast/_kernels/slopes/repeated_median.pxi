"""Siegel's repeated median.

A point median is the median of the slopes from one point to the others. A sweep to θ counts each
point's slopes below θ, which tells on which side of θ its median lies. The medians of a few sampled
points supply the first pivots, as in quickselect. Interpolation in the bracket supplies the others
while it converges. If θ lies between the two middle slopes of many points, convex hulls give all
those slopes in O(n) time. The total is O(n log² n), and O(n log n log log n) for continuous data.
"""

from libc.math cimport INFINITY, NAN, sqrt
from libc.stdint cimport int8_t, int32_t

from robustfast._kernels.core cimport check_signals, parallel_for
from robustfast._kernels.core.random cimport hash_to_uniform
from robustfast._kernels.core.simd cimport copy
from robustfast._kernels.selection cimport midpoint, select_median, select_ranks
from robustfast._kernels.selection.scalar cimport select_deviation, select_rank

cdef enum:
    PIVOT_SAMPLE_SIZE = 10  # The point medians computed to choose one pivot.
    MAX_DIRECT_LENGTH = 70  # Up to this length, it is faster to compute every point median.
    MAX_FINAL_ACTIVE_COUNT = 24  # These point medians cost about as much as two more pivots.
    MAX_UNDECIDED_COUNT = 16  # These point medians cost about as much as the convex hulls.
    # The point medians computed at once. Each takes n of the 6 n `values`, as do the results.
    MAX_WORKER_COUNT = 5
    MIN_SINGLE_WORKER_LENGTH = 600_000  # From this length, one median can use more threads.
    # From this length, a subsample of 2√n points, up to a maximum, gives the first two pivots.
    MIN_SUBSAMPLED_LENGTH = 2000
    MAX_SUBSAMPLE_SIZE = 1024
    MAX_SPLIT_COUNT = 4  # After this many pivots between the two ranks, search for each separately.

# A target at quantile q gets a pivot at 0.1 + 0.8 q, so that the larger side is likely discarded.
cdef double MIN_PIVOT_QUANTILE = 0.1, PIVOT_QUANTILE_RANGE = 0.8
# Over d ranks, interpolation has a standard error of √d. It aims this many of them past the target.
cdef double INTERPOLATION_MARGIN = 1.5
# In a subsample of m points, the rank of the target is within about this multiple of √m of m / 2.
cdef double SUBSAMPLE_MARGIN = 1.5
cdef double ZERO_Y_MAGNITUDE = 1e-280  # It keeps the rounding error bound positive if all y are 0.

# A point is active until its median is computed, or is found to be outside the bracket.
cdef struct MedianSearch:
    SweepLine* sweep
    double* computed_medians
    Py_ssize_t computed_count, active_count
    Py_ssize_t lower_count  # The points discarded because their medians are below the bracket.
    Point* queue[PIVOT_SAMPLE_SIZE]  # The points that await `_resolve_queue`.
    Py_ssize_t queue_size
    double term_magnitude   # For intercepts, twice the typical |y|; for slopes, 0.
    bint has_tied_sample    # Whether the last sample had medians that differ only by rounding.
    Py_ssize_t below_count, above_count  # The active points on each side of the last pivot.
    int8_t discarded_side   # The argument of `_discard_chunk`.


cdef int find_repeated_medians(
    SweepLine* sweep, Py_ssize_t max_listed_pairs, double* out, bint with_intercept
) except -1 nogil:
    """Write the repeated median of the slopes to out[0], and that of the intercepts to out[1]."""
    cdef Py_ssize_t n = sweep.n, i
    cdef double* medians = sweep.records
    out[0] = out[1] = NAN
    if not has_distinct_x(sweep):
        return 0
    if n <= MAX_DIRECT_LENGTH and n * n <= max_listed_pairs:
        _compute_all_median_slopes(sweep, medians)
        out[0] = select_median(medians, n, sweep.scratch) + 0.0  # Adding 0 turns -0 into 0.
        if with_intercept:
            for i in range(n):
                medians[i] = _compute_median_intercept(sweep, sweep.x[i], sweep.y[i])
            out[1] = select_median(medians, n, sweep.scratch)
        return 0
    sweep.by_intercept = False
    out[0] = _select_point_medians(sweep, (n - 1) // 2, n // 2) + 0.0
    if with_intercept:
        sweep.by_intercept = True
        out[1] = _select_point_medians(sweep, (n - 1) // 2, n // 2)
    return 0


cdef inline bint has_distinct_x(const SweepLine* sweep) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(1, sweep.n):
        if sweep.x[i] != sweep.x[0]:
            return True
    return False


cdef inline SweepLine _create_worker_sweep(
    const SweepLine* sweep, Py_ssize_t worker
) noexcept nogil:
    """Return a single-threaded copy of `sweep` with its own range of `values` and `scratch`."""
    cdef SweepLine worker_sweep = sweep[0]
    worker_sweep.values += worker * get_padded_length(sweep.n)
    worker_sweep.scratch += worker * get_padded_length(sweep.n)
    worker_sweep.thread_count = 1
    return worker_sweep


cdef inline int _get_worker_count(const SweepLine* sweep) noexcept nogil:
    """Return the number of point medians to compute at once. A single worker gets all threads."""
    if sweep.thread_count > MAX_WORKER_COUNT and sweep.n >= MIN_SINGLE_WORKER_LENGTH:
        return MAX_WORKER_COUNT if sweep.by_intercept else 1
    return min(sweep.thread_count, MAX_WORKER_COUNT)


cdef int _enqueue_point(MedianSearch* search, Point* point) except -1 nogil:
    if search.queue_size == PIVOT_SAMPLE_SIZE:
        _resolve_queue(search)
    search.queue[search.queue_size] = point
    search.queue_size += 1
    return 0


cdef int _resolve_queue(MedianSearch* search) except -1 nogil:
    """Compute and store the median of each queued point, in O(n) time, and deactivate it."""
    cdef int worker_count = _get_worker_count(search.sweep)
    cdef Py_ssize_t k
    if search.sweep.is_interruptible:
        check_signals()
    parallel_for(_compute_queued_medians, search, worker_count, worker_count)
    for k in range(search.queue_size):
        _store_median(search, search.queue[k], search.computed_medians[search.computed_count])
    search.queue_size = 0
    return 0


cdef void _compute_queued_medians(void* raw_args, Py_ssize_t worker) noexcept nogil:
    cdef MedianSearch* search = <MedianSearch*>raw_args
    cdef Py_ssize_t worker_count = _get_worker_count(search.sweep), k
    cdef SweepLine sweep = (
        _create_worker_sweep(search.sweep, worker) if worker_count > 1 else search.sweep[0]
    )
    for k from worker <= k < search.queue_size by worker_count:
        search.computed_medians[search.computed_count + k] = (
            _compute_point_median(&sweep, search.queue[k])
        )


cdef inline void _store_median(MedianSearch* search, Point* point, double median) noexcept nogil:
    search.computed_medians[search.computed_count] = median
    search.computed_count += 1
    search.active_count -= 1
    point.pair_count = 0


cdef void _resolve_undecided_points(MedianSearch* search) noexcept nogil:
    """The two middle slopes of an undecided point are its nearest on either side of the pivot."""
    cdef SweepLine* sweep = search.sweep
    cdef double* lower_slopes = sweep.scratch
    cdef double* upper_slopes = sweep.scratch + sweep.n
    cdef int8_t* sides = _get_sides(sweep)
    cdef Py_ssize_t k
    _find_nearest_slopes(sweep, BELOW, lower_slopes)
    _find_nearest_slopes(sweep, ABOVE, upper_slopes)
    for k in range(sweep.n):
        if sides[k] == UNDECIDED:
            _store_median(search, sweep.points + k, midpoint(lower_slopes[k], upper_slopes[k]))
            sides[k] = INACTIVE


cdef int _activate_all_points(SweepLine* sweep) except -1 nogil:
    """Reset the sweep, and set each `pair_count` to the number of points with a different x."""
    if sweep.by_intercept:  # At θ = -∞, the intercept keys do not order the points with equal x.
        reset_sweep(sweep, theta=0)
        sort_keys(sweep, theta=-INFINITY)
        advance_sweep(sweep)
    else:
        reset_sweep(sweep, theta=-INFINITY)
    parallel_for(_write_pair_counts, sweep, get_chunk_count(sweep.n), sweep.thread_count)
    return 0


cdef void _write_pair_counts(void* raw_args, Py_ssize_t chunk_index) noexcept nogil:
    cdef SweepLine sweep = (<SweepLine*>raw_args)[0]
    cdef Py_ssize_t start = chunk_index * CHUNK_SIZE, run_start = 0, k
    cdef Py_ssize_t run_stop = find_different_x(sweep.points, start, limit=-1) + 1
    for k in range(start, min(start + CHUNK_SIZE, sweep.n)):
        if k >= run_stop:
            run_start, run_stop = run_stop, find_different_x(sweep.points, k, limit=sweep.n)
        sweep.points[k].pair_count = sweep.n - (run_stop - run_start)


cdef double _select_point_medians(
    SweepLine* sweep, Py_ssize_t first_rank, Py_ssize_t last_rank
) except? -1 nogil:
    """Return the mean of the point medians at two equal or adjacent ranks."""
    cdef MedianSearch search
    search.sweep, search.active_count = sweep, sweep.n
    search.computed_medians = sweep.values + MAX_WORKER_COUNT * get_padded_length(sweep.n)
    search.computed_count = search.lower_count = search.queue_size = 0
    search.term_magnitude, search.has_tied_sample = 0, False
    cdef Bracket bracket = Bracket(low=-INFINITY, high=INFINITY, low_rank=0, high_rank=sweep.n)
    cdef double sampled_median = NAN, pivot
    cdef bint can_interpolate = False
    cdef Py_ssize_t split_count = 0, lower_count, k
    cdef Py_ssize_t[2] ranks
    cdef double[2] selected
    cdef Point* point
    if sweep.by_intercept:
        copy(sweep.values, sweep.y, sweep.n)
        search.term_magnitude = (
            2 * select_deviation(sweep.values, sweep.n, center=0, fraction=0.5) or ZERO_Y_MAGNITUDE
        )
    cdef Bracket estimate = _estimate_bracket(&search, &sampled_median)
    _activate_all_points(sweep)
    while search.active_count > MAX_FINAL_ACTIVE_COUNT and not (
        is_narrow_bracket(bracket.low, bracket.high, search.term_magnitude)
        and bracket.low <= sampled_median <= bracket.high
    ):
        pivot = _interpolate_pivot(bracket, first_rank) if can_interpolate else NAN
        if bracket.low < estimate.low < bracket.high:
            pivot, estimate.low = estimate.low, NAN
        elif bracket.low < estimate.high < bracket.high:
            pivot, estimate.high = estimate.high, NAN
        if bracket.low < pivot < bracket.high:
            can_interpolate = False
        else:
            pivot = _sample_pivot(&search, first_rank)
            can_interpolate = not search.has_tied_sample
            if not bracket.low <= pivot <= bracket.high:
                continue
            sampled_median = pivot
            pivot = get_lower_bound(sampled_median, search.term_magnitude)
            if not bracket.low < pivot < bracket.high:
                pivot = get_upper_bound(sampled_median, search.term_magnitude)
            if not bracket.low < pivot < bracket.high:
                break
        _classify_points(&search, pivot)
        lower_count = _count_medians_below(&search, pivot, first_rank, last_rank)
        if first_rank < lower_count <= last_rank:
            # The pivot separates the two ranks. The next will not, unless there is a gap there.
            split_count += 1
            if split_count < MAX_SPLIT_COUNT:
                continue
            return midpoint(
                _select_point_medians(sweep, first_rank, first_rank),
                _select_point_medians(sweep, last_rank, last_rank),
            )
        _discard_points(&search, below_pivot=lower_count <= first_rank)
        if not search.has_tied_sample and _is_converging(bracket, lower_count, first_rank):
            can_interpolate = True
        if lower_count <= first_rank:
            advance_sweep(sweep)
            bracket.low, bracket.low_rank = pivot, lower_count
        else:
            bracket.high, bracket.high_rank = pivot, lower_count

    if search.active_count > MAX_FINAL_ACTIVE_COUNT and (
        bracket.low <= sampled_median <= bracket.high
    ):
        # The bracket is narrow, so a point with both middle slopes in it has the sampled median.
        if sweep.theta != bracket.high:  # Otherwise the sides are still valid.
            _classify_points(&search, bracket.high)
        for k in range(sweep.n):
            point = sweep.points + k
            if _get_sides(sweep)[k] == BELOW and 2 * point.passed_count < point.pair_count:
                _store_median(&search, point, sampled_median)
    _resolve_active_points(&search, search.active_count)
    ranks[0] = max(0, min(first_rank - search.lower_count, search.computed_count - 1))
    ranks[1] = max(0, min(last_rank - search.lower_count, search.computed_count - 1))
    select_ranks(search.computed_medians, search.computed_count, ranks, 2, selected, sweep.scratch)
    return midpoint(selected[0], selected[1])


cdef Bracket _estimate_bracket(MedianSearch* search, double* tied_median) noexcept nogil:
    """Return two likely bounds on the result, from a subsample, or NaN for a short series.

    If one tied value fills the interval, write it and enclose it. Lesser ties also give NaN.
    """
    cdef Bracket estimate = Bracket(low=NAN, high=NAN, low_rank=0, high_rank=0)
    if search.sweep.n < MIN_SUBSAMPLED_LENGTH:
        return estimate
    cdef SweepLine subsample = search.sweep[0]
    cdef Py_ssize_t m = min(<Py_ssize_t>(2 * sqrt(subsample.n)), MAX_SUBSAMPLE_SIZE), i, k
    cdef Py_ssize_t margin = <Py_ssize_t>(SUBSAMPLE_MARGIN * sqrt(m))
    cdef Py_ssize_t[5] ranks = [m // 2 - margin, m // 2 - 1, m // 2, m // 2 + 1, m // 2 + margin]
    cdef double[5] selected
    cdef double* medians = subsample.records
    subsample.n, subsample.thread_count = m, min(subsample.thread_count, MAX_PART_COUNT)
    subsample.x, subsample.y = medians + get_padded_length(m), medians + 2 * get_padded_length(m)
    for k in range(m + MAX_LANES):  # The last point also fills the padding of the SIMD loads.
        i = draw_from_stratum(min(k, m - 1), <double>search.sweep.n / m)
        subsample.x[k], subsample.y[k] = search.sweep.x[i], search.sweep.y[i]
    if not has_distinct_x(&subsample):
        return estimate
    parallel_for(_write_point_medians, &subsample, subsample.thread_count, subsample.thread_count)
    select_ranks(medians, m, ranks, 5, selected, subsample.scratch)
    # Two points can share their median, as the slope between them, so a tie takes three.
    search.has_tied_sample = is_narrow_bracket(selected[1], selected[3], search.term_magnitude)
    if not search.has_tied_sample:
        estimate.low, estimate.high = selected[0], selected[4]
    elif is_narrow_bracket(selected[0], selected[4], search.term_magnitude):
        tied_median[0] = selected[2]
        estimate.low = get_lower_bound(selected[2], search.term_magnitude)
        estimate.high = get_upper_bound(selected[2], search.term_magnitude)
    return estimate


cdef void _write_point_medians(void* raw_args, Py_ssize_t worker) noexcept nogil:
    """Write the medians of every `thread_count`th point of a subsample to `records`."""
    cdef SweepLine sweep = _create_worker_sweep(<SweepLine*>raw_args, worker)
    cdef Py_ssize_t worker_count = (<SweepLine*>raw_args).thread_count, i, k
    cdef Point point
    for k from worker <= k < sweep.n by worker_count:
        point = Point(x=sweep.x[k], y=sweep.y[k], passed_count=0, pair_count=0)
        for i in range(sweep.n):
            point.pair_count += sweep.x[i] != point.x
        sweep.records[k] = _compute_point_median(&sweep, &point)


cdef double _interpolate_pivot(Bracket bracket, Py_ssize_t rank) noexcept nogil:
    """Return a pivot just past `rank` from the nearer end. It is not finite if an end is not."""
    cdef double rank_count = bracket.high_rank - bracket.low_rank
    cdef double distance = min(rank + 1 - bracket.low_rank, bracket.high_rank - rank)
    cdef double fraction = min(0.5, (distance + INTERPOLATION_MARGIN * sqrt(distance)) / rank_count)
    if 2 * rank > bracket.low_rank + bracket.high_rank:
        return bracket.high - fraction * (bracket.high - bracket.low)
    return bracket.low + fraction * (bracket.high - bracket.low)


cdef bint _is_converging(Bracket bracket, Py_ssize_t pivot_rank, Py_ssize_t rank) noexcept nogil:
    """Return whether a pivot more than halves the distance from its end of `bracket` to `rank`."""
    if pivot_rank <= rank:
        return 2 * (rank - pivot_rank) < rank - bracket.low_rank
    return 2 * (pivot_rank - rank) < bracket.high_rank - rank


cdef int _resolve_active_points(MedianSearch* search, Py_ssize_t sample_size) except -1 nogil:
    """Compute the medians of a stratified sample of `sample_size` active points."""
    cdef SweepLine* sweep = search.sweep
    cdef Py_ssize_t active_count = search.active_count, seed = search.computed_count
    cdef Py_ssize_t stratum = 0, active_index = 0, target = 0, chunk_index, k
    cdef const int32_t* active_counts = sweep.permutation.inversion_counts
    parallel_for(_count_active_points, sweep, get_chunk_count(sweep.n), sweep.thread_count)
    for chunk_index in range(get_chunk_count(sweep.n)):
        if active_index + active_counts[chunk_index] <= target:
            active_index += active_counts[chunk_index]
            continue
        for k in range(chunk_index * CHUNK_SIZE, min((chunk_index + 1) * CHUNK_SIZE, sweep.n)):
            active_index += sweep.points[k].pair_count > 0
            if active_index > target and sweep.points[k].pair_count:
                _enqueue_point(search, sweep.points + k)
                stratum += 1
                target = sweep.n if stratum == sample_size else (
                    stratum * active_count + <Py_ssize_t>(
                        hash_to_uniform(seed + stratum) * (active_count - sample_size)
                    )
                ) // sample_size
    return _resolve_queue(search)


cdef double _sample_pivot(MedianSearch* search, Py_ssize_t rank) except? -1 nogil:
    """Resolve a sample of the active points, and return a median close to `rank`."""
    cdef double[PIVOT_SAMPLE_SIZE] sample
    cdef Py_ssize_t previous_count = search.computed_count, i, j
    _resolve_active_points(search, PIVOT_SAMPLE_SIZE)
    cdef Py_ssize_t sample_size = search.computed_count - previous_count
    copy(sample, search.computed_medians + previous_count, sample_size)
    search.has_tied_sample = False
    for i in range(sample_size):
        for j in range(i):
            search.has_tied_sample |= is_narrow_bracket(
                min(sample[i], sample[j]), max(sample[i], sample[j]), search.term_magnitude
            )
    return _choose_pivot(search, sample, sample_size, rank)


cdef double _choose_pivot(
    const MedianSearch* search, double* sample, Py_ssize_t sample_size, Py_ssize_t rank
) noexcept nogil:
    """Return a sampled median. Sample rank k stands for the kth stratum of the active medians."""
    cdef double quantile = 1, active_rank
    cdef Py_ssize_t k
    for k in range(sample_size):
        active_rank = rank - _count_inactive_below(search, select_rank(sample, sample_size, k))
        if active_rank * sample_size < (k + 1) * search.active_count:
            quantile = max(<double>k / sample_size, active_rank / search.active_count)
            break
    return select_rank(sample, sample_size, <Py_ssize_t>(
        (MIN_PIVOT_QUANTILE + PIVOT_QUANTILE_RANGE * quantile) * sample_size
    ))


cdef Py_ssize_t _count_inactive_below(const MedianSearch* search, double value) noexcept nogil:
    """Return the number of inactive points with a median below `value`, which is in the bracket."""
    cdef Py_ssize_t lower_count = search.lower_count, k
    for k in range(search.computed_count):
        lower_count += search.computed_medians[k] < value
    return lower_count


cdef void _count_active_points(void* raw_args, Py_ssize_t chunk_index) noexcept nogil:
    """The count of each chunk reuses the memory of the inversion counts."""
    cdef SweepLine* sweep = <SweepLine*>raw_args
    cdef Py_ssize_t active_count = 0, k
    for k in range(chunk_index * CHUNK_SIZE, min((chunk_index + 1) * CHUNK_SIZE, sweep.n)):
        active_count += sweep.points[k].pair_count > 0
    sweep.permutation.inversion_counts[chunk_index] = active_count


cdef inline int8_t* _get_sides(const SweepLine* sweep) noexcept nogil:
    """The sides reuse the memory of the sort records."""
    return <int8_t*>sweep.records


cdef int _classify_points(MedianSearch* search, double pivot) except -1 nogil:
    """Write the side of `pivot` on which the median of each point lies. Few remain undecided."""
    cdef SweepLine* sweep = search.sweep
    cdef Py_ssize_t k
    compute_next_order(sweep, pivot)
    parallel_for(_write_sides, sweep, get_chunk_count(sweep.n), sweep.thread_count)
    search.below_count = search.above_count = 0
    for k in range(get_chunk_count(sweep.n)):
        search.below_count += <Py_ssize_t>sweep.values[2 * k]
        search.above_count += <Py_ssize_t>sweep.values[2 * k + 1]
    if _count_undecided_points(search) > MAX_UNDECIDED_COUNT:
        _resolve_undecided_points(search)
    return 0


cdef inline Py_ssize_t _count_undecided_points(const MedianSearch* search) noexcept nogil:
    return search.active_count - search.below_count - search.above_count


cdef void _write_sides(void* raw_args, Py_ssize_t chunk_index) noexcept nogil:
    """Also write the chunk's numbers of points below and above the pivot to `values`."""
    cdef SweepLine sweep = (<SweepLine*>raw_args)[0]
    cdef const Point* point
    cdef Py_ssize_t below_count = 0, above_count = 0, k
    cdef Py_ssize_t excess  # The slopes below the pivot, minus the others.
    cdef int8_t side
    for k in range(chunk_index * CHUNK_SIZE, min((chunk_index + 1) * CHUNK_SIZE, sweep.n)):
        point = get_next_point(&sweep, k)
        excess = 2 * (point.passed_count + count_swaps(&sweep.permutation, k)) - point.pair_count
        side = (excess < 0) - (excess > 0) if point.pair_count else INACTIVE
        _get_sides(&sweep)[sweep.permutation.order[k]] = side
        below_count += side == BELOW
        above_count += side == ABOVE
    sweep.values[2 * chunk_index], sweep.values[2 * chunk_index + 1] = below_count, above_count


cdef Py_ssize_t _count_medians_below(
    MedianSearch* search, double pivot, Py_ssize_t first_rank, Py_ssize_t last_rank
) except -1 nogil:
    """Return the number of point medians below `pivot`, exact enough to compare with the ranks."""
    cdef SweepLine* sweep = search.sweep
    cdef Py_ssize_t lower_count = search.below_count + _count_inactive_below(search, pivot)
    cdef Py_ssize_t undecided_count = _count_undecided_points(search), k
    if undecided_count == 0 or not first_rank - undecided_count < lower_count <= last_rank:
        return lower_count
    for k in range(sweep.n):
        if _get_sides(sweep)[k] == UNDECIDED:
            _enqueue_point(search, sweep.points + k)
    _resolve_queue(search)
    return search.below_count + _count_inactive_below(search, pivot)


cdef void _discard_points(MedianSearch* search, bint below_pivot) noexcept nogil:
    """Deactivate the points on one side of the last pivot."""
    cdef SweepLine* sweep = search.sweep
    search.discarded_side = BELOW if below_pivot else ABOVE
    cdef Py_ssize_t discarded_count = search.below_count if below_pivot else search.above_count
    parallel_for(_discard_chunk, search, get_chunk_count(sweep.n), sweep.thread_count)
    search.active_count -= discarded_count
    search.lower_count += discarded_count * below_pivot


cdef void _discard_chunk(void* raw_args, Py_ssize_t chunk_index) noexcept nogil:
    cdef MedianSearch search = (<MedianSearch*>raw_args)[0]
    cdef SweepLine sweep = search.sweep[0]
    cdef Py_ssize_t k
    for k in range(chunk_index * CHUNK_SIZE, min((chunk_index + 1) * CHUNK_SIZE, sweep.n)):
        sweep.points[k].pair_count *= _get_sides(&sweep)[k] != search.discarded_side
