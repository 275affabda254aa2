"""The median of the pairwise slopes, Sen's interval for it, and Kendall's S."""

from libc.math cimport INFINITY, NAN, fabs, rint, sqrt
from libc.stdint cimport int32_t, uint64_t
from libc.string cimport memset

from robustfast._kernels.core.random cimport get_hash_capacity
from robustfast._kernels.core.simd cimport (
    LANES, broadcast, load_double, store, store_partitioned, vec, vec_abs,
)
from robustfast._kernels.selection cimport midpoint

cdef struct Trend:
    double slope, low_slope, high_slope
    double statistic, variance  # Kendall's S, and its variance with ties in x and in y.
    double pair_count           # The pairs with distinct x.
    double zero_count           # The slopes that are 0. Only the sweep counts them.

cdef enum:
    RANK_COUNT = 4  # The two ends of the interval and the two middle slopes.
    MAX_INTERPOLATION_COUNT = 12  # Twice the usual number, which is two for each of three targets.
    MAX_PIVOT_COUNT = 512  # The pivots from samples that the stack holds.
    NARROW_SAMPLE_SIZE = 1000  # A small sample suffices among slopes that differ only by rounding.
    TIE_SAMPLE_SIZE = 64  # These sampled slopes tell whether ties fill most of an interval.

# The standard deviations of a sample rank between a target and the pivot on either side of it.
cdef double PIVOT_MARGIN = 2.5
# The first bracket holds O(n^1.5) slopes, whose density varies by a relative O(1 / √n), so linear
# interpolation in it errs by O(n) ranks. It aims this multiple of n below a distant target.
cdef double DISTANT_TARGET_MARGIN = 1.5
# It aims past a target that is near enough to list, by this fraction of the distance.
cdef double NEAR_TARGET_MARGIN = 0.125
# An error beyond this fraction of the capacity shows ties or a jump in the density, and ends it.
cdef double MAX_INTERPOLATION_ERROR = 0.5

# 2⁶⁴ divided by the golden ratio, for multiplicative hashing.
cdef uint64_t HASH_MULTIPLIER = 0x9E3779B97F4A7C15ULL

# Sums over the sizes t of the sets of equal values in one group.
cdef struct TieSums:
    double pairs    # Σ t (t - 1)
    double triples  # Σ t (t - 1) (t - 2)


cdef int find_trend(
    SweepLine* sweep, double z, bint use_scipy_variance, Py_ssize_t max_listed_pairs, Trend* trend,
    bint with_slope,
) except -1 nogil:
    """Write `trend`, with an interval of `z` standard deviations of S on each side.

    SciPy's variance lacks the terms for ties in both x and y. With `use_scipy_variance` it sets
    the interval, unless it is negative. Without `with_slope`, `trend.slope` is unspecified.
    """
    cdef Py_ssize_t pair_count = 0, group_size, k
    cdef Py_ssize_t[RANK_COUNT] ranks
    cdef double[RANK_COUNT] selected
    cdef double scipy_variance = 0
    for k in range(sweep.group_count):
        group_size = sweep.group_starts[k + 1] - sweep.group_starts[k]
        pair_count += group_size * (group_size - 1) // 2
    cdef bint is_listed = pair_count <= min(max_listed_pairs, sweep.capacity)
    trend[0] = Trend(
        slope=NAN, low_slope=NAN, high_slope=NAN, statistic=0, variance=0, pair_count=0,
        zero_count=0,
    )
    if is_listed:
        pair_count = _list_all_slopes(sweep, trend, &scipy_variance)
    else:
        pair_count = _start_sweep(sweep, trend, &scipy_variance)
    trend.pair_count = pair_count
    if pair_count == 0:
        return 0

    cdef double half_width = z * sqrt(
        scipy_variance if use_scipy_variance and scipy_variance >= 0 else max(0, trend.variance)
    )
    ranks[0] = <Py_ssize_t>max(rint((pair_count - half_width) / 2) - 1, 0)
    ranks[1] = ranks[2] = ranks[0]
    if with_slope:
        ranks[1], ranks[2] = (pair_count - 1) // 2, pair_count // 2
    ranks[3] = <Py_ssize_t>min(rint((pair_count + half_width) / 2), pair_count - 1)
    if is_listed:
        select_values(sweep, pair_count, ranks, RANK_COUNT, selected)
    else:
        # Many ties in y imply many at other slopes, between which interpolation fails.
        _select_slopes_by_sweep(
            sweep, pair_count, ranks, selected, can_interpolate=trend.zero_count < sweep.n
        )
    # Adding 0 turns -0 into 0.
    trend.low_slope, trend.high_slope = selected[0] + 0.0, selected[3] + 0.0
    trend.slope = midpoint(selected[1], selected[2]) + 0.0
    return 0


cdef void _add_group_variance(
    double n, TieSums x_ties, TieSums y_ties, Trend* trend, double* scipy_variance
) noexcept nogil:
    # The usual term t (t - 1) (2t + 5) equals 2 t (t - 1) (t - 2) + 9 t (t - 1).
    cdef double pairs = n * (n - 1), triples = pairs * (n - 2)
    scipy_variance[0] += (
        2 * (triples - x_ties.triples - y_ties.triples) + 9 * (pairs - x_ties.pairs - y_ties.pairs)
    ) / 18
    # With the terms for ties in both x and y the variance factors, which avoids cancellation.
    if n > 1:
        trend.variance += (pairs - x_ties.pairs) * (pairs - y_ties.pairs) / (2 * pairs)
    if n > 2:
        trend.variance += (triples - x_ties.triples) * (triples - y_ties.triples) / (9 * triples)


cdef TieSums _count_unsorted_ties(
    const double* values, Py_ssize_t n, double* scratch
) noexcept nogil:
    """Count the ties in a hash table, which takes less than 5 n + 8 elements of `scratch`."""
    cdef Py_ssize_t slot_count = get_hash_capacity(n), pairs = 0, triples = 0, slot, i
    cdef int shift = count_leading_zeros(slot_count) + 1
    cdef int32_t* slots = <int32_t*>scratch  # 1 + the last index of a value, or 0 if empty.
    cdef int32_t* occurrence_counts = slots + slot_count  # The equal values up to each slot entry.
    cdef Py_ssize_t previous_count
    cdef uint64_t bits
    memset(slots, 0, (slot_count + 1) * sizeof(int32_t))
    for i in range(n):
        bits = _to_ordered_integer(values[i])
        slot = (bits ^ (bits >> 32)) * HASH_MULTIPLIER >> shift
        while slots[slot] and values[slots[slot] - 1] != values[i]:
            slot = (slot + 1) & (slot_count - 1)
        previous_count = occurrence_counts[slots[slot]]
        slots[slot], occurrence_counts[i + 1] = i + 1, previous_count + 1
        pairs += 2 * previous_count
        triples += 3 * previous_count * (previous_count - 1)
    return TieSums(pairs, triples)


cdef inline Py_ssize_t _list_point_slopes(
    double x0, double y0, const double* x, const double* y, Py_ssize_t n, double* out,
    bint has_x_ties,
) noexcept nogil:
    """Write the slopes from (x0, y0) to the points with x != x0, and return their number."""
    cdef Py_ssize_t slope_count = 0, i = 0
    cdef double[LANES] discarded
    cdef vec dx
    if not has_x_ties:
        for i from 0 <= i < n by LANES:
            store(out + i, (load_double(y + i) - y0) / (load_double(x + i) - x0))
        return n
    while i + LANES <= n:
        dx = load_double(x + i) - x0
        slope_count += store_partitioned(
            (load_double(y + i) - y0) / dx, -vec_abs(dx), broadcast(0), out + slope_count, discarded
        )
        i += LANES
    for i in range(i, n):
        out[slope_count] = (y[i] - y0) / (x[i] - x0)
        slope_count += x[i] != x0
    return slope_count


cdef Py_ssize_t _list_all_slopes(
    SweepLine* sweep, Trend* trend, double* scipy_variance
) noexcept nogil:
    """Write the slopes to `sweep.values`, and S and its variances. Return the slope count."""
    cdef Py_ssize_t slope_count = 0, first_slope, positive_count, negative_count, start, n, i, k
    cdef const double* x
    cdef const double* y
    cdef double* slopes = sweep.values
    cdef TieSums x_ties, y_ties
    for k in range(sweep.group_count):
        start, n = sweep.group_starts[k], sweep.group_starts[k + 1] - sweep.group_starts[k]
        x, y, first_slope = sweep.x + start, sweep.y + start, slope_count
        x_ties, y_ties = _count_unsorted_ties(x, n, sweep.scratch), TieSums(pairs=0, triples=0)
        for i in range(n - 1):
            slope_count += _list_point_slopes(
                x[i], y[i], x + i + 1, y + i + 1, n - i - 1, slopes + slope_count,
                has_x_ties=x_ties.pairs > 0,
            )
        positive_count = negative_count = 0
        for i in range(first_slope, slope_count):
            positive_count += slopes[i] > 0
            negative_count += slopes[i] < 0
        trend.statistic += positive_count - negative_count
        if positive_count + negative_count < n * (n - 1) // 2:  # Otherwise all y differ.
            y_ties = _count_unsorted_ties(y, n, sweep.scratch)
        _add_group_variance(n, x_ties, y_ties, trend, scipy_variance)
    return slope_count


cdef TieSums _count_sorted_ties(
    const Point* points, Py_ssize_t n, bint by_x, bint by_y
) noexcept nogil:
    """Count the runs of points that are equal in the chosen coordinates."""
    cdef TieSums ties = TieSums(pairs=0, triples=0)
    cdef Py_ssize_t start = 0, i
    cdef double tie_size
    for i in range(1, n + 1):
        if (
            i == n or (by_x and points[i].x != points[start].x)
            or (by_y and points[i].y != points[start].y)
        ):
            if i > start + 1:
                tie_size = i - start
                ties.pairs += tie_size * (tie_size - 1)
                ties.triples += tie_size * (tie_size - 1) * (tie_size - 2)
            start = i
    return ties


cdef Py_ssize_t _start_sweep(
    SweepLine* sweep, Trend* trend, double* scipy_variance
) except -1 nogil:
    """Reset the sweep, and write S and its variances. Return the slope count."""
    cdef Py_ssize_t pair_count = 0, zero_count = 0, start, n, k
    cdef TieSums x_ties = TieSums(pairs=0, triples=0), y_ties = x_ties, joint_ties
    reset_sweep(sweep, theta=0)
    cdef bint has_y_ties = sweep.has_equal_keys
    cdef Py_ssize_t negative_count = compute_next_order(sweep, theta=-INFINITY)
    advance_sweep(sweep)
    for k in range(sweep.group_count):
        start, n = sweep.group_starts[k], sweep.group_starts[k + 1] - sweep.group_starts[k]
        if sweep.has_equal_keys:
            x_ties = _count_sorted_ties(sweep.points + start, n, by_x=True, by_y=False)
        if has_y_ties:
            y_ties = _count_sorted_ties(sweep.spare_points + start, n, by_x=False, by_y=True)
        _add_group_variance(n, x_ties, y_ties, trend, scipy_variance)
        pair_count += (n * (n - 1) - <Py_ssize_t>x_ties.pairs) // 2
        zero_count += <Py_ssize_t>y_ties.pairs // 2
        if x_ties.pairs and y_ties.pairs:  # Two identical points have no slope, not a slope of 0.
            joint_ties = _count_sorted_ties(sweep.points + start, n, by_x=True, by_y=True)
            zero_count -= <Py_ssize_t>joint_ties.pairs // 2
    trend.statistic, trend.zero_count = pair_count - zero_count - 2 * negative_count, zero_count
    return pair_count


cdef int _select_slopes_by_sweep(
    SweepLine* sweep, Py_ssize_t pair_count, const Py_ssize_t* ranks, double* out,
    bint can_interpolate,
) except -1 nogil:
    """Write the slopes at the RANK_COUNT increasing `ranks` to `out`.

    The bracket runs from the position of the sweep to the top of a stack of pivots. If it contains
    a rank and too many slopes to list, new pivots split it. Otherwise the sweep moves past it.
    """
    cdef double[MAX_PIVOT_COUNT + MAX_INTERPOLATION_COUNT] pivots
    # The number of slopes below each pivot, or 0 until they are counted.
    cdef Py_ssize_t[MAX_PIVOT_COUNT + MAX_INTERPOLATION_COUNT] pivot_ranks
    cdef Py_ssize_t[RANK_COUNT] targets  # The ranks in the bracket, counted from its start.
    cdef Py_ssize_t pivot_count = 1, passed_count = 0, found_count = 0
    cdef Py_ssize_t interpolation_budget = MAX_INTERPOLATION_COUNT if can_interpolate else 0
    cdef Py_ssize_t target_count, bracket_count, sample_size, new_pivot_count, offset, k
    cdef double low = -INFINITY, high
    cdef Bracket bracket
    cdef bint samples_all_pairs, is_narrow
    pivots[0], pivot_ranks[0] = INFINITY, 0
    while found_count < RANK_COUNT:
        high = pivots[pivot_count - 1]
        bracket = Bracket(low, high, passed_count, pivot_ranks[pivot_count - 1])
        offset = (
            _choose_interpolation_offset(sweep, bracket, ranks[found_count])
            if interpolation_budget else 0
        )
        if offset:
            pivots[pivot_count] = high = min(
                high, low + (high - low) / (bracket.high_rank - passed_count) * offset
            )
            pivot_count, interpolation_budget = pivot_count + 1, interpolation_budget - 1
        samples_all_pairs = low == -INFINITY and high == INFINITY and pair_count > sweep.capacity
        bracket_count = pair_count if samples_all_pairs else compute_next_order(sweep, high)
        pivot_ranks[pivot_count - 1], target_count = passed_count + bracket_count, 0
        if offset and fabs(bracket_count - offset) > MAX_INTERPOLATION_ERROR * sweep.capacity:
            interpolation_budget = 0
        while found_count + target_count < RANK_COUNT and (
            ranks[found_count + target_count] < passed_count + bracket_count or pivot_count == 1
        ):
            targets[target_count] = max(
                0, min(ranks[found_count + target_count] - passed_count, bracket_count - 1)
            )
            target_count += 1
        if target_count and bracket_count <= sweep.capacity:
            _list_bracket_slopes(sweep)
            select_values(sweep, bracket_count, targets, target_count, out + found_count)
        elif target_count:
            bracket = Bracket(low, high, passed_count, pivot_ranks[pivot_count - 1])
            if interpolation_budget and _choose_interpolation_offset(
                sweep, bracket, ranks[found_count]
            ):
                continue
            is_narrow = is_narrow_bracket(low, high, term_magnitude=0)
            sample_size = min(sweep.n, NARROW_SAMPLE_SIZE) if is_narrow else sweep.n
            sample_size = (
                _sample_all_slopes(sweep, pair_count, sample_size) if samples_all_pairs
                else _sample_bracket_slopes(sweep, bracket_count, sample_size)
            )
            for k in range(target_count):
                targets[k] = min(
                    <Py_ssize_t>(<double>targets[k] / bracket_count * sample_size), sample_size - 1
                )
            if not is_narrow and pivot_count + 2 * RANK_COUNT <= MAX_PIVOT_COUNT:
                new_pivot_count = _choose_pivots(
                    sweep, sample_size, targets, target_count, low, high, pivots + pivot_count
                )
                memset(&pivot_ranks[pivot_count], 0, new_pivot_count * sizeof(Py_ssize_t))
                pivot_count += new_pivot_count
                if new_pivot_count:
                    continue
            # The remaining slopes differ only by rounding error, so the sample represents them.
            select_values(sweep, sample_size, targets, target_count, out + found_count)
        found_count += target_count
        if found_count < RANK_COUNT:
            advance_sweep(sweep)
            low, passed_count, pivot_count = high, passed_count + bracket_count, pivot_count - 1
    return 0


cdef Py_ssize_t _choose_interpolation_offset(
    const SweepLine* sweep, Bracket bracket, Py_ssize_t rank
) noexcept nogil:
    """Return the number of slopes to pass next on the way to `rank`, or 0 not to interpolate."""
    cdef Py_ssize_t slope_count = bracket.high_rank - bracket.low_rank
    cdef double distance = max(0, rank - bracket.low_rank) + 2  # The next rank may be a target too.
    cdef double offset = distance + NEAR_TARGET_MARGIN * max(distance, sweep.n)
    if slope_count <= sweep.capacity or rank >= bracket.high_rank:
        return 0
    if (1 + NEAR_TARGET_MARGIN) * offset > sweep.capacity:
        offset = distance - DISTANT_TARGET_MARGIN * sweep.n
    # Pivots cannot separate slopes that differ only by rounding error.
    cdef double width = (bracket.high - bracket.low) / slope_count * sweep.n
    if not width < INFINITY or is_narrow_bracket(bracket.low, bracket.low + width, 0):
        return 0
    return <Py_ssize_t>offset


cdef Py_ssize_t _choose_pivots(
    SweepLine* sweep, Py_ssize_t sample_size, const Py_ssize_t* targets, Py_ssize_t target_count,
    double low, double high, double* pivots,
) noexcept nogil:
    """Write pivots that enclose the ranks `targets` of the sample, and return their number.

    The sample is in `sweep.values`. The pivots decrease, and are strictly inside (low, high).
    """
    # Entry 0 is for the first target. The ends of the intervals follow it.
    cdef Py_ssize_t[1 + 2 * RANK_COUNT] ranks
    cdef double[1 + 2 * RANK_COUNT] selected
    cdef double[TIE_SAMPLE_SIZE] subsample
    cdef Py_ssize_t* end_ranks = &ranks[1]
    cdef double* ends = &selected[1]
    cdef Py_ssize_t end_count = 0, pivot_count = 0, inside_count = 0, margin, k
    cdef double pivot
    # A rank in the sample is binomial. Take an interval around each, and merge those that overlap.
    for k in range(target_count):
        margin = 1 + <Py_ssize_t>(
            PIVOT_MARGIN * sqrt(targets[k] * (1 - <double>targets[k] / sample_size))
        )
        if end_count == 0 or targets[k] - margin > end_ranks[end_count - 1]:
            end_ranks[end_count] = max(0, targets[k] - margin)
            end_ranks[end_count + 1] = 0
            end_count += 2
        end_ranks[end_count - 1] = max(
            end_ranks[end_count - 1], min(sample_size - 1, targets[k] + margin)
        )
    for k in range(TIE_SAMPLE_SIZE):
        subsample[k] = sweep.values[k * sample_size // TIE_SAMPLE_SIZE]
    ranks[0], ranks[1] = ranks[1], targets[0]  # The ranks must not decrease.
    select_values(sweep, sample_size, ranks, 1 + end_count, selected)
    pivot = selected[1]
    ends[0] = get_lower_bound(selected[0], term_magnitude=0)
    ends[1] = get_upper_bound(ends[1], term_magnitude=0)
    for k in range(TIE_SAMPLE_SIZE):
        inside_count += ends[0] <= subsample[k] <= ends[1]
    if 2 * inside_count > TIE_SAMPLE_SIZE:
        # Ties keep the first interval from shrinking, so isolate the value at the first target.
        ends[0] = get_lower_bound(pivot, term_magnitude=0)
        ends[1] = get_upper_bound(pivot, term_magnitude=0)
        end_count = 2
    for k in reversed(range(end_count)):
        pivot = ends[k]
        if k >= 2:
            pivot = (
                get_upper_bound(pivot, term_magnitude=0) if k % 2
                else get_lower_bound(pivot, term_magnitude=0)
            )
        if low < pivot < high:
            pivots[pivot_count] = high = pivot
            pivot_count += 1
    return pivot_count
