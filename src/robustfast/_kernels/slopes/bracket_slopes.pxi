"""Samples or lists the slopes between two positions of the sweep."""

from libc.stdint cimport int32_t

from robustfast._kernels.core cimport parallel_for
from robustfast._kernels.core.simd cimport prefetch

cdef struct PairSampleArgs:
    const SweepLine* sweep
    Py_ssize_t sample_size
    double stride
    Py_ssize_t* chunk_offsets  # For each chunk of points, the number of pairs in those before it.


cdef Py_ssize_t _sample_all_slopes(
    SweepLine* sweep, Py_ssize_t pair_count, Py_ssize_t sample_size
) noexcept nogil:
    """Write a stratified sample to `sweep.values`, and return its size. Requires θ = -∞."""
    cdef Py_ssize_t chunk_count = get_chunk_count(sweep.n), k
    cdef PairSampleArgs args = PairSampleArgs(
        sweep, sample_size, <double>pair_count / sample_size, <Py_ssize_t*>sweep.records
    )
    args.chunk_offsets[0] = 0
    parallel_for(_count_chunk_pairs, &args, chunk_count, sweep.thread_count)
    for k in range(chunk_count):
        args.chunk_offsets[k + 1] += args.chunk_offsets[k]
    parallel_for(_sample_chunk_pairs, &args, chunk_count, sweep.thread_count)
    return _compute_pair_slopes(
        sweep, min(sample_size, find_first_stratum(pair_count, args.stride))
    )


cdef void _count_chunk_pairs(void* raw_args, Py_ssize_t chunk_index) noexcept nogil:
    """Count each point's pairs with the last points of its group, which have a greater x."""
    cdef const PairSampleArgs* args = <PairSampleArgs*>raw_args
    cdef SweepLine sweep = args.sweep[0]
    cdef Py_ssize_t start = chunk_index * CHUNK_SIZE, group = find_group(&sweep, start)
    cdef Py_ssize_t run_stop = start, pair_count = 0, i
    for i in range(start, min(start + CHUNK_SIZE, sweep.n)):
        if i == run_stop:
            while sweep.group_starts[group + 1] <= i:
                group += 1
            run_stop = find_different_x(sweep.points, i, limit=sweep.group_starts[group + 1])
        sweep.permutation.order[i] = run_stop
        sweep.permutation.inversion_counts[i] = sweep.group_starts[group + 1] - run_stop
        pair_count += sweep.group_starts[group + 1] - run_stop
    args.chunk_offsets[chunk_index + 1] = pair_count


cdef void _sample_chunk_pairs(void* raw_args, Py_ssize_t chunk_index) noexcept nogil:
    """Point i pairs with the `inversion_counts[i]` points from index `order[i]` on."""
    cdef PairSampleArgs args = (<PairSampleArgs*>raw_args)[0]
    cdef Permutation permutation = args.sweep.permutation
    cdef int32_t* pairs = <int32_t*>args.sweep.scratch
    cdef Py_ssize_t previous_count = args.chunk_offsets[chunk_index], next_count, i
    cdef Py_ssize_t stratum = find_first_stratum(previous_count, args.stride)
    cdef Py_ssize_t target = draw_from_stratum(stratum, args.stride)
    for i in range(chunk_index * CHUNK_SIZE, min((chunk_index + 1) * CHUNK_SIZE, permutation.n)):
        next_count = previous_count + permutation.inversion_counts[i]
        while target < next_count and stratum < args.sample_size:
            pairs[2 * stratum] = i
            pairs[2 * stratum + 1] = permutation.order[i] + target - previous_count
            stratum += 1
            target = draw_from_stratum(stratum, args.stride)
        previous_count = next_count


cdef Py_ssize_t _sample_bracket_slopes(
    SweepLine* sweep, Py_ssize_t bracket_count, Py_ssize_t max_sample_size
) noexcept nogil:
    return _compute_pair_slopes(sweep, sample_inversions(
        &sweep.permutation, <double>bracket_count / max_sample_size, max_sample_size,
        <int32_t*>sweep.scratch,
    ))


cdef void _list_bracket_slopes(SweepLine* sweep) noexcept nogil:
    sweep.values[0] = 0  # The caller reads this if the bracket is empty.
    mark_preceding_values(&sweep.permutation)
    parallel_for(_list_part_slopes, sweep, sweep.permutation.part_count, sweep.thread_count)


cdef void _list_part_slopes(void* raw_args, Py_ssize_t part) noexcept nogil:
    """Write a slope for each inversion in `part`. They are the moves of an insertion sort."""
    cdef SweepLine sweep = (<SweepLine*>raw_args)[0]
    cdef const Permutation* permutation = &sweep.permutation
    cdef double* out = sweep.values + permutation.part_offsets[part]
    cdef Py_ssize_t destination, j, k
    cdef Point point
    # With this offset, the elements that different parts move do not overlap.
    cdef int32_t* sorted_prefix = <int32_t*>sweep.scratch + permutation.part_offsets[part + 1]
    resume_insertion_sort(permutation, part, sorted_prefix)
    for k in range(get_part_start(permutation, part), get_part_start(permutation, part + 1)):
        point, destination = sweep.points[permutation.order[k]], k - permutation.inversion_counts[k]
        for j in reversed(range(destination, k)):
            sorted_prefix[j + 1] = sorted_prefix[j]
            out[0] = _compute_slope(&point, sweep.points + sorted_prefix[j])
            out += 1
        sorted_prefix[destination] = permutation.order[k]


cdef Py_ssize_t _compute_pair_slopes(SweepLine* sweep, Py_ssize_t pair_count) noexcept nogil:
    """Write the slopes of the index pairs in `scratch` to `values`, and return `pair_count`."""
    cdef PairSampleArgs args = PairSampleArgs(sweep, pair_count, stride=0, chunk_offsets=NULL)
    parallel_for(_write_pair_slopes, &args, get_chunk_count(pair_count), sweep.thread_count)
    return pair_count


cdef void _write_pair_slopes(void* raw_args, Py_ssize_t chunk_index) noexcept nogil:
    cdef const PairSampleArgs* args = <PairSampleArgs*>raw_args
    cdef const SweepLine* sweep = args.sweep
    cdef const int32_t* pairs = <int32_t*>sweep.scratch
    cdef Py_ssize_t k
    for k in range(chunk_index * CHUNK_SIZE, min((chunk_index + 1) * CHUNK_SIZE, args.sample_size)):
        prefetch(sweep.points + pairs[2 * min(k + PREFETCH_DISTANCE, args.sample_size - 1) + 1])
        sweep.values[k] = _compute_slope(
            sweep.points + pairs[2 * k], sweep.points + pairs[2 * k + 1]
        )


cdef inline double _compute_slope(const Point* a, const Point* b) noexcept nogil:
    cdef double slope = (a.y - b.y) / (a.x - b.x)
    return slope if slope == slope else 0  # It is NaN if both differences overflow.
