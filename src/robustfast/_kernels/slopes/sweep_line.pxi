"""Keeps the points sorted by the key y - θx while θ increases.

The keys are exact to about 106 bits, as a high and a low double. Rounded keys would disagree with
the slopes on nearly collinear points. A sort record packs the leading bits of a key above the index
of its point; the remaining bits are computed only for records that tie.
"""

from libc.math cimport INFINITY, fabs, fma
from libc.stdint cimport int32_t, int64_t, uint8_t, uint64_t
from libc.string cimport memchr, memcpy

from robustfast._kernels.core cimport check_signals, parallel_for
from robustfast._kernels.core.simd cimport prefetch, round_up
from robustfast._kernels.selection cimport (
    SELECTION_PADDING, midpoint, select_close_ranks, sort_distinct,
)
from robustfast._kernels.selection.scalar cimport median_of_three

cdef struct Point:
    double x, y
    # Only the repeated median uses these counts.
    int32_t passed_count  # The pairs of this point whose slopes the sweep has passed.
    int32_t pair_count    # All its pairs, or 0 once the point is inactive.

# One series and its workspace. Pairs are formed within each group of consecutive points.
cdef struct SweepLine:
    Py_ssize_t n, group_count
    Py_ssize_t* group_starts
    double* x
    double* y
    Point* points              # Sorted for the current position of the sweep.
    Point* spare_points        # Sorted for its previous position.
    Permutation permutation    # The indices into `points` in their next order.
    double* records
    double* values
    double* scratch
    Py_ssize_t capacity        # The size of `values`, and of `scratch`.
    int thread_count
    bint is_interruptible
    bint by_intercept          # θ runs over the intercepts of the pairs, not their slopes.
    bint has_equal_keys        # Whether the last sort met keys that are equal as doubles.
    double theta
    double key_offset          # A typical key. Subtracting it makes the leading bits differ.

# Two values of θ, and the numbers of slopes (or point medians) below them.
cdef struct Bracket:
    double low, high
    Py_ssize_t low_rank, high_rank

cdef extern from *:
    int count_leading_zeros "__builtin_clzll"(uint64_t bits) nogil

cdef enum:
    CHUNK_SIZE = 2048  # The points per `parallel_for` index.
    PREFETCH_DISTANCE = 32  # In points.
    MAX_LANES = 8  # The doubles in the widest SIMD vector.
    BUFFER_PADDING = 1024   # Extra space in `values` and `scratch`, which hold several such arrays.
    RECORD_BITS = 62  # With two more bits, a record could be negative or NaN as a double.
    # The bounds around one value are two rounding errors apart, and this leaves a margin.
    NARROW_BRACKET_ERROR_COUNT = 3

cdef double MIN_SUBNORMAL = 5e-324
# A computed slope has three roundings, each with a relative error of at most 2⁻⁵³.
cdef double MAX_RELATIVE_ERROR = 3.5e-16
# With this added, a record is a normal double, and records compare alike as doubles and integers.
cdef uint64_t RECORD_BIAS = <uint64_t>1 << 52


cdef inline Py_ssize_t get_padded_length(Py_ssize_t n) noexcept nogil:
    return round_up(n, MAX_LANES) + SELECTION_PADDING + MAX_LANES


cdef inline Py_ssize_t get_chunk_count(Py_ssize_t n) noexcept nogil:
    return round_up(n, CHUNK_SIZE) // CHUNK_SIZE


cdef Py_ssize_t get_workspace_size(
    Py_ssize_t n, Py_ssize_t group_count, Py_ssize_t capacity
) noexcept nogil:
    """Return the number of doubles that `create_sweep_line` needs."""
    n = get_padded_length(n)
    return (
        10 * n + round_up(group_count + MAX_PART_COUNT + 2, MAX_LANES) + get_tree_memory_size(n)
        + 2 * (capacity + BUFFER_PADDING)
    )


cdef SweepLine create_sweep_line(
    double* workspace, Py_ssize_t n, Py_ssize_t group_count, Py_ssize_t capacity
) noexcept nogil:
    """Partition `workspace` for up to n points. The caller sets `x`, `y`, `n`, `group_starts`."""
    cdef SweepLine sweep
    n = get_padded_length(n)
    sweep.x, sweep.y, sweep.records = workspace, workspace + n, workspace + 2 * n
    sweep.permutation.order = <int32_t*>(workspace + 3 * n)
    sweep.permutation.inversion_counts = sweep.permutation.order + n
    sweep.points, sweep.spare_points = <Point*>(workspace + 4 * n), <Point*>(workspace + 7 * n)
    sweep.permutation.tree_memory = workspace + 10 * n
    sweep.group_starts = <Py_ssize_t*>(workspace + 10 * n + get_tree_memory_size(n))
    sweep.permutation.part_offsets = sweep.group_starts + group_count + 1
    sweep.values = (
        <double*>sweep.group_starts + round_up(group_count + MAX_PART_COUNT + 2, MAX_LANES)
    )
    sweep.scratch = sweep.values + capacity + BUFFER_PADDING // 2 + MAX_LANES
    sweep.group_count, sweep.capacity, sweep.thread_count = group_count, capacity, 1
    sweep.is_interruptible = sweep.by_intercept = False
    return sweep


cdef int reset_sweep(SweepLine* sweep, double theta) except -1 nogil:
    """Sort the points at θ. For slopes, θ = -∞ sorts them by (x, y), and θ = 0 by (y, x)."""
    parallel_for(_write_points, sweep, get_chunk_count(sweep.n), sweep.thread_count)
    sort_keys(sweep, theta)
    advance_sweep(sweep)
    return 0


cdef Py_ssize_t compute_next_order(SweepLine* sweep, double theta) except -1 nogil:
    """Write `permutation` for θ, without moving the sweep.

    Return the number of pairs that swap on the way to θ. Points with equal keys do not swap.
    """
    sort_keys(sweep, theta)
    return count_inversions(&sweep.permutation, sweep.thread_count)


cdef int sort_keys(SweepLine* sweep, double theta) except -1 nogil:
    """Write `permutation.order` for θ. Its part count is 0 until the inversions are counted."""
    cdef Py_ssize_t n = sweep.n, start, k
    cdef double[3] keys
    if sweep.is_interruptible:
        check_signals()
    sweep.theta, sweep.has_equal_keys = theta, False
    for k in range(3):
        keys[k] = _compute_key(sweep, sweep.points + (k + 1) * n // 4, low_part=False)
    sweep.key_offset = median_of_three(keys[0], keys[1], keys[2])
    if not fabs(sweep.key_offset) < INFINITY:
        sweep.key_offset = 0
    parallel_for(_write_records, sweep, get_chunk_count(n), sweep.thread_count)
    for k in range(sweep.group_count):
        start = sweep.group_starts[k]
        sort_distinct(
            sweep.records + start, sweep.group_starts[k + 1] - start, sweep.scratch,
            sweep.thread_count,
        )
    parallel_for(_unpack_records, sweep, get_chunk_count(n), sweep.thread_count)
    _sort_flagged_runs(sweep)
    sweep.permutation.n, sweep.permutation.part_count = n, 0
    return 0


cdef void advance_sweep(SweepLine* sweep) noexcept nogil:
    """Move the sweep to the θ of the last `compute_next_order`."""
    parallel_for(_permute_points, sweep, get_chunk_count(sweep.n), sweep.thread_count)
    sweep.points, sweep.spare_points = sweep.spare_points, sweep.points


cdef Py_ssize_t find_group(const SweepLine* sweep, Py_ssize_t i) noexcept nogil:
    """Return the index of the group that contains point i."""
    cdef Py_ssize_t low = 0, high = sweep.group_count, middle
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if sweep.group_starts[middle] <= i else (low, middle)
    return low


cdef inline Py_ssize_t find_different_x(
    const Point* points, Py_ssize_t i, Py_ssize_t limit
) noexcept nogil:
    """Return the first index from i toward `limit` with a different x, or else `limit`.

    Equal x must be adjacent. `points[limit]` is not read.
    """
    cdef Py_ssize_t middle = i + 1 if limit > i else i - 1  # Most points have no tie.
    while middle != limit and middle != i:
        i, limit = (middle, limit) if points[middle].x == points[i].x else (i, middle)
        middle = (i + limit) // 2
    return limit


cdef inline void select_values(
    SweepLine* sweep, Py_ssize_t value_count, const Py_ssize_t* ranks, Py_ssize_t rank_count,
    double* out,
) noexcept nogil:
    """Write the elements of `sweep.values` at `ranks` to `out`, and overwrite `sweep.values`."""
    select_close_ranks(
        sweep.values, value_count, ranks, rank_count, out, sweep.scratch, sweep.thread_count
    )


cdef double select_median_of_lowest(
    SweepLine* sweep, Py_ssize_t value_count, Py_ssize_t lowest_count
) noexcept nogil:
    """Return the median of the `lowest_count` lowest of `values[:value_count]`, at most n."""
    cdef Py_ssize_t[2] ranks = [(lowest_count - 1) // 2, lowest_count // 2]
    cdef double[2] middle
    select_values(sweep, value_count, ranks, 2 - lowest_count % 2, middle)
    return middle[0] if lowest_count % 2 else midpoint(middle[0], middle[1])


cdef double get_lower_bound(double theta, double term_magnitude) noexcept nogil:
    """Return a bound on the exact value of a computed slope or intercept θ.

    `term_magnitude` is the size of the terms that cancel in θ, and 0 for a slope.
    """
    return theta - MAX_RELATIVE_ERROR * (fabs(theta) + term_magnitude)


cdef double get_upper_bound(double theta, double term_magnitude) noexcept nogil:
    return theta + max(MAX_RELATIVE_ERROR * (fabs(theta) + term_magnitude), MIN_SUBNORMAL)


cdef bint is_narrow_bracket(double low, double high, double term_magnitude) noexcept nogil:
    """Return whether the values between `low` and `high` differ only by rounding error."""
    return high - low < NARROW_BRACKET_ERROR_COUNT * max(
        MAX_RELATIVE_ERROR * (min(fabs(low), fabs(high)) + term_magnitude), MIN_SUBNORMAL
    )


cdef inline double _compute_sum_error(double a, double b, double rounded_sum) noexcept nogil:
    """Return a + b - `rounded_sum` exactly, by Knuth's TwoSum."""
    cdef double rounded_b = rounded_sum - a
    return (a - (rounded_sum - rounded_b)) + (b - rounded_b)


cdef inline double _compute_key(
    const SweepLine* sweep, const Point* point, bint low_part
) noexcept nogil:
    """Return the key rounded to a double or, with `low_part`, the remainder that breaks ties."""
    cdef double theta = sweep.theta, x = point.x, y = point.y
    cdef double high, product, quotient, difference, remainder = 0
    if sweep.by_intercept:  # (y - θ) / x orders the intercepts as y - θx orders the slopes.
        if x == 0:
            return y if low_part else -INFINITY if y < theta else INFINITY
        difference = 1
        if theta > -INFINITY:
            difference = y - theta
            remainder = _compute_sum_error(y, -theta, difference)
        quotient = difference / x
        remainder = (fma(-quotient, x, difference) + remainder) / x
        high = quotient + remainder
        return remainder - (high - quotient) if low_part else high
    if fabs(theta) == INFINITY:
        return y if low_part else x if theta < 0 else -x
    if theta == 0 or theta == MIN_SUBNORMAL:  # These stand for the left and right limits at 0.
        return y if not low_part else x if theta == 0 else -x
    high = fma(-theta, x, y)
    if not low_part:
        return high
    product = fma(theta, x, 0)  # The compiler could fuse a plain product into the sums below.
    difference = y - product
    return (
        ((difference - high) + _compute_sum_error(y, -product, difference))
        - fma(theta, x, -product)
    )


cdef inline uint64_t _to_ordered_integer(double value) noexcept nogil:
    """Return an integer that increases with `value`, and is the same for -0 and 0."""
    cdef int64_t bits
    value += 0.0
    memcpy(&bits, &value, 8)
    return bits ^ ((bits >> 63) | (<uint64_t>1 << 63))


cdef inline int _count_index_bits(const SweepLine* sweep) noexcept nogil:
    return 64 - count_leading_zeros(sweep.n)


cdef void _write_points(void* raw_args, Py_ssize_t chunk_index) noexcept nogil:
    cdef SweepLine sweep = (<SweepLine*>raw_args)[0]
    cdef Py_ssize_t i
    for i in range(chunk_index * CHUNK_SIZE, min((chunk_index + 1) * CHUNK_SIZE, sweep.n)):
        sweep.points[i] = Point(x=sweep.x[i], y=sweep.y[i], passed_count=0, pair_count=0)


cdef void _write_records(void* raw_args, Py_ssize_t chunk_index) noexcept nogil:
    cdef SweepLine sweep = (<SweepLine*>raw_args)[0]
    cdef uint64_t* records = <uint64_t*>sweep.records
    cdef int index_bits = _count_index_bits(&sweep)
    cdef Py_ssize_t i
    for i in range(chunk_index * CHUNK_SIZE, min((chunk_index + 1) * CHUNK_SIZE, sweep.n)):
        records[i] = RECORD_BIAS + i + (
            _to_ordered_integer(
                _compute_key(&sweep, sweep.points + i, low_part=False) - sweep.key_offset
            ) >> (64 - RECORD_BITS + index_bits) << index_bits
        )


cdef inline uint8_t* _get_tie_flags(const SweepLine* sweep) noexcept nogil:
    """Flag k is 1 if records k and k + 1 have equal truncated keys. The counts overwrite them."""
    return <uint8_t*>sweep.permutation.inversion_counts


cdef void _unpack_records(void* raw_args, Py_ssize_t chunk_index) noexcept nogil:
    cdef SweepLine sweep = (<SweepLine*>raw_args)[0]
    cdef const uint64_t* records = <uint64_t*>sweep.records
    cdef int index_bits = _count_index_bits(&sweep)
    cdef Py_ssize_t start = chunk_index * CHUNK_SIZE, k
    for k in range(start, min(start + CHUNK_SIZE, sweep.n)):
        sweep.permutation.order[k] = records[k] & ((<uint64_t>1 << index_bits) - 1)
    for k in range(start, min(start + CHUNK_SIZE, sweep.n - 1)):
        _get_tie_flags(&sweep)[k] = (records[k] ^ records[k + 1]) >> index_bits == 0


cdef void _sort_flagged_runs(SweepLine* sweep) noexcept nogil:
    """Correct `permutation.order` in each run of records whose truncated keys are equal."""
    cdef uint64_t* records = <uint64_t*>sweep.records
    cdef uint64_t index_mask = (<uint64_t>1 << _count_index_bits(sweep)) - 1
    cdef uint8_t* flags = _get_tie_flags(sweep)
    cdef Py_ssize_t start, stop, k
    for k in range(1, sweep.group_count + 1):  # A run ends with its group.
        if sweep.group_starts[k]:
            flags[sweep.group_starts[k] - 1] = 0
    cdef uint8_t* run = <uint8_t*>memchr(flags, 1, sweep.n)
    while run:
        start, stop = run - flags, <uint8_t*>memchr(run, 0, flags + sweep.n - run) - flags + 1
        _sort_tied_run(sweep, records + start, stop - start, low_part=False)
        for k in range(start, stop):
            sweep.permutation.order[k] = records[k] & index_mask
        run = <uint8_t*>memchr(flags + stop, 1, sweep.n - stop)


cdef void _sort_tied_run(
    SweepLine* sweep, uint64_t* records, Py_ssize_t n, bint low_part
) noexcept nogil:
    """Repack the records with the leading bits in which their keys differ, and sort them."""
    cdef int index_bits = _count_index_bits(sweep), shift
    cdef uint64_t index_mask = (<uint64_t>1 << index_bits) - 1, min_key = <uint64_t>-1, max_key = 0
    cdef uint64_t* keys = <uint64_t*>sweep.scratch
    cdef Py_ssize_t start = 0, stop, i
    for i in range(n):
        keys[i] = _to_ordered_integer(
            _compute_key(sweep, sweep.points + (records[i] & index_mask), low_part)
        )
        min_key, max_key = min(min_key, keys[i]), max(max_key, keys[i])
    if min_key == max_key:
        sweep.has_equal_keys = True
        if not low_part:
            _sort_tied_run(sweep, records, n, low_part=True)
        return
    shift = max(0, 64 - count_leading_zeros(max_key - min_key) - (RECORD_BITS - index_bits))
    for i in range(n):
        records[i] = (
            RECORD_BIAS + (records[i] & index_mask) + ((keys[i] - min_key) >> shift << index_bits)
        )
    sort_distinct(<double*>records, n, sweep.scratch, sweep.thread_count)
    while start + 1 < n:
        stop = start + 1
        while stop < n and records[stop] >> index_bits == records[start] >> index_bits:
            stop += 1
        if stop > start + 1:
            _sort_tied_run(sweep, records + start, stop - start, low_part)
        start = stop


cdef void _permute_points(void* raw_args, Py_ssize_t chunk_index) noexcept nogil:
    cdef SweepLine sweep = (<SweepLine*>raw_args)[0]
    cdef Py_ssize_t k
    for k in range(chunk_index * CHUNK_SIZE, min((chunk_index + 1) * CHUNK_SIZE, sweep.n)):
        sweep.spare_points[k] = get_next_point(&sweep, k)[0]
        if sweep.permutation.part_count:
            sweep.spare_points[k].passed_count += count_swaps(&sweep.permutation, k)


cdef inline const Point* get_next_point(const SweepLine* sweep, Py_ssize_t k) noexcept nogil:
    """Return the point that moves to index k, in a loop over increasing k."""
    cdef const Point* upcoming = (
        sweep.points + sweep.permutation.order[min(k + PREFETCH_DISTANCE, sweep.n - 1)]
    )
    prefetch(&upcoming.x)
    prefetch(&upcoming.pair_count)  # A point can span two cache lines.
    return sweep.points + sweep.permutation.order[k]


cdef inline int32_t count_swaps(const Permutation* permutation, Py_ssize_t k) noexcept nogil:
    """Return the number of swaps, in either direction, of the point that moves to index k."""
    # It moves inversion_counts[k] steps right, and its net move right is k - order[k].
    return 2 * <Py_ssize_t>permutation.inversion_counts[k] + permutation.order[k] - k
