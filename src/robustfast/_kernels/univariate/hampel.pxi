"""The Hampel filter: each value is compared with the median and the MAD of its window.

Series are split into segments, which are independent. A short window is a sorted array, with one
segment in each SIMD lane, and a step rewrites it without branches. A long window is a tree of
counts over the sorted values of its segment, and a step takes O(log w) time. Both give the value
at a rank, from which `_filter_value` derives the exact result. The shortest windows take that
step in all lanes at once while they have no missing values.
"""

import numpy as np

cimport numpy as cnp
from libc.math cimport INFINITY, NAN, fabs, log2
from libc.stdint cimport uint8_t
from libc.string cimport memset

from robustfast._kernels.core cimport Arena, Chunk, Workspace, parallel_reduce, poll_interrupt
from robustfast._kernels.core.series_view cimport SeriesView, create_series_view, read_point
from robustfast._kernels.core.simd cimport (
    LANES, broadcast, fill, load_double, mask_equal, mask_greater, reduce_max, round_up, store, vec,
    vec_abs, vec_max, vec_min,
)
from robustfast._kernels.selection cimport SELECTION_PADDING, midpoint, select_ranks, sort_columns

cdef extern from * nogil:
    """
    #include "simd.h"
    static inline vec select_where_less(vec a, vec b, vec if_true, vec if_false) {
        lane_mask is_less = a < b;
        return (vec)((is_less & (lane_mask)if_true) | (~is_less & (lane_mask)if_false));
    }
    """
    # Return `if_true` in the lanes where a < b, and `if_false` in the others.
    vec select_where_less(vec a, vec b, vec if_true, vec if_false)

cdef enum:
    # Up to this width, the linear time of a sorted array is less than that of the tree.
    MAX_ARRAY_WIDTH = 200 * LANES
    # Up to this width, a linear scan for the MADs of all lanes is faster than a search in each.
    MAX_LANEWISE_MAD_WIDTH = 12 * LANES
    # A segment of this length, or of the window's width, amortizes its initial sort.
    MIN_SEGMENT_LENGTH = 1024

cdef struct HampelArgs:
    SeriesView y
    Py_ssize_t n, half_window
    Py_ssize_t segment_length, segments_per_series, segment_count
    Py_ssize_t span_length  # The most values that the windows of one segment cover.
    double threshold, point_cost
    void* filtered
    uint8_t* outliers
    Workspace* workspace

cdef struct Segment:
    Py_ssize_t series_index, start, stop

# One lane of a row-major matrix with LANES sorted columns.
cdef struct ArrayWindow:
    const double* values

# A complete binary tree with the root at index 1, whose leaves are the `sorted_values`.
cdef struct TreeWindow:
    const double* sorted_values
    Py_ssize_t* left_counts  # For each node, the number of window values under its left child.
    Py_ssize_t leaf_count

ctypedef fused Window:
    ArrayWindow
    TreeWindow


def apply_hampel_filter(cnp.ndarray y, Py_ssize_t half_window, double threshold, int thread_count):
    """Return the filtered values and the outlier mask of the series along the last axis of `y`.

    `y` is an aligned float array with one or two axes. `threshold` is in MADs.
    """
    shape = (<object>y).shape
    cdef cnp.ndarray filtered = np.empty(shape, y.dtype), outliers = np.empty(shape, bool)
    if y.size == 0:
        return filtered, outliers
    cdef Arena arena = Arena(thread_count)
    cdef HampelArgs args
    args.y, args.n, args.threshold = create_series_view(y), shape[y.ndim - 1], threshold
    args.half_window, args.workspace = min(half_window, args.n - 1), &arena.workspace
    args.filtered, args.outliers = cnp.PyArray_DATA(filtered), <uint8_t*>cnp.PyArray_DATA(outliers)
    cdef Py_ssize_t width = 2 * args.half_window + 1, series_count = y.size // args.n
    cdef bint is_array = width <= MAX_ARRAY_WIDTH
    args.segments_per_series = max(1, args.n // max(MIN_SEGMENT_LENGTH, width))
    if is_array and series_count < LANES:  # Otherwise a single short series would fill one lane.
        args.segments_per_series = round_up(args.segments_per_series, LANES)
    args.segment_length = (args.n - 1) // args.segments_per_series + 1
    args.segments_per_series = (args.n - 1) // args.segment_length + 1
    args.segment_count = series_count * args.segments_per_series
    args.span_length = args.segment_length + width
    if is_array:
        args.point_cost = 40 + 4.0 * width / LANES
        parallel_reduce(
            args.workspace, _filter_with_arrays, &args, args.segment_count,
            row_cost=args.segment_length * args.point_cost, sum_count=0,
            scratch_size=LANES * (args.span_length + width + 1), maximum_count=0, grain_size=LANES,
        )
    else:
        args.point_cost, args.span_length = 80 * log2(width), min(args.span_length, args.n)
        parallel_reduce(
            args.workspace, _filter_with_trees, &args, args.segment_count,
            row_cost=args.segment_length * args.point_cost, sum_count=0,
            scratch_size=4 * args.span_length + SELECTION_PADDING, maximum_count=0, grain_size=1,
        )
    return filtered, outliers


cdef inline Segment _get_segment(const HampelArgs* args, Py_ssize_t index) noexcept nogil:
    cdef Py_ssize_t start = index % args.segments_per_series * args.segment_length
    return Segment(
        index // args.segments_per_series, start, min(start + args.segment_length, args.n)
    )


cdef inline double _get_ranked_value(const Window* window, Py_ssize_t rank) noexcept nogil:
    cdef Py_ssize_t node = 1, is_right
    if Window is ArrayWindow:
        return window.values[rank * LANES]
    else:
        while node < window.leaf_count:
            is_right = rank >= window.left_counts[node]
            rank -= window.left_counts[node] & -is_right
            node = 2 * node + is_right
        return window.sorted_values[node - window.leaf_count]


cdef inline double _find_deviation(
    const Window* window, Py_ssize_t count, double median, Py_ssize_t rank
) noexcept nogil:
    """Return the absolute deviation from `median` that has `rank` among the `count` values."""
    # The rank + 1 nearest values are consecutive, so bisection finds the first of them.
    cdef Py_ssize_t first = 0, candidate_count = count - rank, half, is_later
    while candidate_count > 1:
        half = candidate_count >> 1
        is_later = (
            median - _get_ranked_value(window, first + half - 1)
            > _get_ranked_value(window, first + half + rank) - median
        )
        first += half & -is_later
        candidate_count -= half
    return max(
        median - _get_ranked_value(window, first), _get_ranked_value(window, first + rank) - median
    )


cdef inline bint _is_outlier(
    const Window* window, Py_ssize_t count, double value, double median, double threshold
) noexcept nogil:
    cdef Py_ssize_t rank = (count - 1) >> 1, quartile_rank = (count - rank - 2) >> 1
    cdef double deviation = fabs(value - median)
    if fabs(value) == INFINITY:
        return True
    if count == 1 or not fabs(median) < INFINITY:
        return False
    # There are `rank` values between these quartiles, so the MAD is between their deviations.
    cdef double lower = threshold * (median - _get_ranked_value(window, quartile_rank))
    cdef double upper = threshold * (_get_ranked_value(window, quartile_rank + rank + 1) - median)
    if deviation <= min(lower, upper):
        return False
    if deviation > lower and deviation > upper:
        return True
    cdef double mad = _find_deviation(window, count, median, rank)
    if not count & 1:
        mad = midpoint(mad, _find_deviation(window, count, median, rank + 1))
    return deviation > threshold * mad


cdef inline void _filter_value(
    const HampelArgs* args, const Window* window, Py_ssize_t count, double value, Py_ssize_t index
) noexcept nogil:
    """Write the results at the flat `index` for `value`, whose window has `count` values."""
    cdef bint is_outlier = False
    cdef double median
    if value == value:
        median = _get_ranked_value(window, (count - 1) >> 1)
        if not count & 1:
            median = midpoint(median, _get_ranked_value(window, count >> 1))
        is_outlier = _is_outlier(window, count, value, median, args.threshold)
        if is_outlier:  # Adding 0 turns -0 into 0, since the order of equal values is arbitrary.
            value = median + 0.0 if fabs(median) < INFINITY else NAN
    _write_result(args, index, value, is_outlier)


cdef inline bint _are_windows_finite(const double* windows, Py_ssize_t width) noexcept nogil:
    """Return whether no lane has a missing value or infinity."""
    cdef vec maxima = load_double(windows + (width - 1) * LANES)
    return reduce_max(vec_max(-load_double(windows), maxima)) < INFINITY


cdef inline void _filter_full_windows(
    const HampelArgs* args, const double* windows, vec values, double* filtered, double* flags
) noexcept nogil:
    """Write the results of `_filter_value` for all lanes, with a flag of 1 for an outlier."""
    cdef const double* upper_half = windows + args.half_window * LANES
    cdef vec medians = load_double(upper_half), mads = broadcast(INFINITY)
    cdef Py_ssize_t i
    for i from 0 <= i <= args.half_window * LANES by LANES:
        mads = vec_min(
            mads, vec_max(medians - load_double(windows + i), load_double(upper_half + i) - medians)
        )
    cdef vec deviations = vec_abs(values - medians), limits = args.threshold * mads
    store(filtered, select_where_less(limits, deviations, medians + 0.0, values))
    store(flags, mask_greater(deviations, limits, broadcast(1)))


cdef inline void _write_result(
    const HampelArgs* args, Py_ssize_t index, double value, bint is_outlier
) noexcept nogil:
    args.outliers[index] = is_outlier
    if args.y.is_float32:
        (<float*>args.filtered)[index] = <float>value
    else:
        (<double*>args.filtered)[index] = value


cdef void _filter_with_arrays(void* raw_args, Chunk chunk) noexcept nogil:
    cdef HampelArgs args = (<HampelArgs*>raw_args)[0]
    cdef Py_ssize_t width = 2 * args.half_window + 1, first_segment, step, offset, lane, i
    # Both matrices have one segment in each column. In `windows`, NaN sorts last as infinity.
    cdef double* spans = chunk.scratch
    cdef double* windows = spans + LANES * args.span_length
    cdef Py_ssize_t[LANES] lengths, output_offsets
    cdef double[LANES] lane_counts, replacements, flags
    cdef const double* values
    cdef vec ones = broadcast(1), infinities = broadcast(INFINITY), counts, removed, inserted
    cdef ArrayWindow window
    cdef Segment segment
    for first_segment from chunk.start <= first_segment < chunk.stop by LANES:
        fill(spans, NAN, LANES * args.span_length)
        for lane in range(LANES):
            segment = _get_segment(&args, min(first_segment + lane, chunk.stop - 1))
            lengths[lane] = segment.stop - segment.start if first_segment + lane < chunk.stop else 0
            output_offsets[lane] = segment.series_index * args.n + segment.start
            offset = segment.start - args.half_window
            for i in range(max(0, offset), min(args.n, segment.stop + args.half_window)):
                spans[(i - offset) * LANES + lane] = read_point(&args.y, segment.series_index, i)
        counts = broadcast(0)
        for i in range(width):
            inserted = load_double(spans + i * LANES)
            counts += mask_equal(inserted, inserted, ones)
            store(windows + i * LANES, vec_min(inserted, infinities))
        store(windows + width * LANES, infinities)
        sort_columns(windows, width, LANES)
        for step in range(args.segment_length):
            values = spans + (step + args.half_window) * LANES
            if width <= MAX_LANEWISE_MAD_WIDTH and _are_windows_finite(windows, width):
                _filter_full_windows(&args, windows, load_double(values), replacements, flags)
                for lane in range(LANES):
                    if step < lengths[lane]:
                        _write_result(
                            &args, output_offsets[lane] + step, replacements[lane], flags[lane] > 0
                        )
            else:
                store(lane_counts, counts)
                for lane in range(LANES):
                    if step < lengths[lane]:
                        window.values = windows + lane
                        _filter_value(
                            &args, &window, <Py_ssize_t>lane_counts[lane], values[lane],
                            output_offsets[lane] + step,
                        )
            removed = load_double(spans + step * LANES)
            inserted = load_double(spans + (step + width) * LANES)
            counts += mask_equal(inserted, inserted, ones) - mask_equal(removed, removed, ones)
            _replace_sorted_value(
                windows, width, vec_min(removed, infinities), vec_min(inserted, infinities)
            )


cdef inline void _replace_sorted_value(
    double* windows, Py_ssize_t width, vec removed, vec inserted
) noexcept nogil:
    """Replace one value in each sorted column. The row after the last holds infinity."""
    cdef vec previous = broadcast(-INFINITY), current = load_double(windows), following, kept
    cdef Py_ssize_t i
    for i in range(width):
        following = load_double(windows + (i + 1) * LANES)
        kept = select_where_less(current, removed, current, following)  # Row i after the removal.
        store(windows + i * LANES, vec_min(kept, vec_max(previous, inserted)))
        previous, current = kept, following


cdef void _filter_with_trees(void* raw_args, Chunk chunk) noexcept nogil:
    cdef HampelArgs args = (<HampelArgs*>raw_args)[0]
    cdef Py_ssize_t half_window = args.half_window, index, first, stop, count, value_count, i
    cdef Py_ssize_t* leaves = <Py_ssize_t*>(chunk.scratch + args.span_length)
    cdef double* buffer = chunk.scratch + 2 * args.span_length
    cdef double unchecked_cost = 0, value
    cdef TreeWindow window = TreeWindow(chunk.scratch, <Py_ssize_t*>buffer, leaf_count=0)
    cdef Segment segment
    for index in range(chunk.start, chunk.stop):
        segment = _get_segment(&args, index)
        first, stop = max(0, segment.start - half_window), min(args.n, segment.stop + half_window)
        value_count = count = 0
        for i in range(first, stop):
            value = read_point(&args.y, segment.series_index, i)
            buffer[value_count], leaves[value_count] = value, value_count
            value_count += value == value
        if value_count:  # Selecting every rank sorts values that may be tied.
            select_ranks(
                buffer, value_count, leaves, value_count, chunk.scratch, buffer + args.span_length
            )
        window.leaf_count = 1
        while window.leaf_count < value_count:
            window.leaf_count *= 2
        memset(window.left_counts, 0, window.leaf_count * sizeof(Py_ssize_t))
        # The value at i + half_window enters, and that at i - half_window leaves after step i.
        for i in range(first - half_window, segment.stop):
            if poll_interrupt(args.workspace, &unchecked_cost, args.point_cost):
                return
            if i + half_window < stop:
                value = read_point(&args.y, segment.series_index, i + half_window)
                leaves[i + half_window - first] = _find_leaf(&window, value_count, value)
                count += _update_counts(&window, leaves[i + half_window - first], 1)
            if i >= segment.start:
                value = read_point(&args.y, segment.series_index, i)
                _filter_value(&args, &window, count, value, segment.series_index * args.n + i)
            if i - half_window >= first:
                count += _update_counts(&window, leaves[i - half_window - first], -1)


cdef inline Py_ssize_t _find_leaf(
    const TreeWindow* window, Py_ssize_t value_count, double value
) noexcept nogil:
    """Return the node of the last sorted value that equals `value`, or 0 for NaN."""
    cdef Py_ssize_t index = 0, half
    while value_count > 1:
        half = value_count >> 1
        index += half & -<Py_ssize_t>(window.sorted_values[index + half] <= value)
        value_count -= half
    return window.leaf_count + index if value == value else 0


cdef inline Py_ssize_t _update_counts(
    TreeWindow* window, Py_ssize_t node, Py_ssize_t change
) noexcept nogil:
    """Add `change` to the count of the leaf `node`. Return the change of the window's count."""
    if node == 0:
        return 0
    while node > 1:
        window.left_counts[node >> 1] += change & ((node & 1) - 1)
        node >>= 1
    return change
