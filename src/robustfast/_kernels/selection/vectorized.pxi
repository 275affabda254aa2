"""Quickselect for several ranks and quicksort, on one SIMD partition."""

from libc.math cimport INFINITY, nextafter
from libc.string cimport memcpy

from robustfast._kernels.core cimport parallel_for
from robustfast._kernels.core.random cimport hash_to_uniform
from robustfast._kernels.core.simd cimport (
    LANES, broadcast, count_greater, create_zero_counts, get_lane_count, get_lane_indices,
    lane_mask, load_double, reduce_max, select_if_less, store, store_partitioned, vec, vec_max,
)
from robustfast._kernels.selection.scalar cimport median_of_three

cdef enum:
    # Up to this many vectors are ranked by comparing all pairs. SELECTION_PADDING depends on it.
    BASE_CASE_VECTOR_COUNT = 5
    # From this size on, a better pivot repays the cost of a median of three medians of three.
    MIN_NINTHER_SIZE = 100
    MAX_SORT_PARTITION_COUNT = 32
    # A smaller partition does not amortize the wake-up of a thread.
    MIN_SORT_PARTITION_SIZE = 1024
    # This many sampled values for each partition make their sizes even enough for the threads.
    SAMPLE_SIZE_PER_PARTITION = 24

# A sample sort. The input has `partition_count` segments, and each contributes to each partition.
cdef struct SortArgs:
    double* values
    double* scratch
    Py_ssize_t partition_count
    double[MAX_SORT_PARTITION_COUNT] splitters  # The lower bound of each partition.
    Py_ssize_t[MAX_SORT_PARTITION_COUNT + 1] offsets  # The boundaries of the partitions.
    # For each segment, the boundaries of its contributions, as indices into `values`.
    Py_ssize_t[MAX_SORT_PARTITION_COUNT][MAX_SORT_PARTITION_COUNT + 1] segment_offsets


cdef void select_ranks(
    double* values, Py_ssize_t n, const Py_ssize_t* ranks, Py_ssize_t rank_count, double* out,
    double* scratch,
) noexcept nogil:
    _quickselect(values, n, 0, ranks, rank_count, out, scratch)


cdef double select_median(double* values, Py_ssize_t n, double* scratch) noexcept nogil:
    cdef Py_ssize_t[2] ranks = [(n - 1) // 2, n // 2]
    cdef double[2] middle
    _quickselect(values, n, 0, ranks, 2 - n % 2, middle, scratch)
    return middle[0] if n % 2 else midpoint(middle[0], middle[1])


cdef void sort_distinct(
    double* values, Py_ssize_t n, double* scratch, int thread_count
) noexcept nogil:
    cdef SortArgs args
    cdef Py_ssize_t[MAX_SORT_PARTITION_COUNT] ranks
    cdef Py_ssize_t count = min(
        MAX_SORT_PARTITION_COUNT, 2 * thread_count, n // MIN_SORT_PARTITION_SIZE
    )
    if thread_count == 1 or count <= 1:
        _quicksort(values, n, scratch)
        return
    cdef Py_ssize_t sample_size = count * SAMPLE_SIZE_PER_PARTITION, segment, k
    for k in range(sample_size):
        scratch[k] = values[<Py_ssize_t>((k + hash_to_uniform(k)) * n / sample_size)]
    for k in range(count):
        ranks[k] = k * SAMPLE_SIZE_PER_PARTITION
        args.segment_offsets[k][0] = k * n // count
        args.segment_offsets[k][count] = (k + 1) * n // count
    select_ranks(scratch, sample_size, ranks, count, args.splitters, scratch + n // 2)
    args.values, args.scratch, args.partition_count = values, scratch, count
    parallel_for(_partition_segment, &args, count, thread_count)
    for k in range(count + 1):
        args.offsets[k] = 0
        for segment in range(count):
            args.offsets[k] += args.segment_offsets[segment][k] - args.segment_offsets[segment][0]
    parallel_for(_gather_partition, &args, count, thread_count)
    parallel_for(_sort_partition, &args, count, thread_count)


cdef void _partition_segment(void* raw_args, Py_ssize_t segment) noexcept nogil:
    cdef SortArgs* args = <SortArgs*>raw_args
    _bisect_segment(args, args.segment_offsets[segment], 0, args.partition_count)


cdef void _bisect_segment(
    SortArgs* args, Py_ssize_t* offsets, Py_ssize_t first, Py_ssize_t last
) noexcept nogil:
    """Partition `values[offsets[first]:offsets[last]]`, and write the offsets in between."""
    cdef Py_ssize_t middle = (first + last) // 2, start = offsets[first]
    if middle > first:
        offsets[middle] = start + _partition_in_place(
            args.values + start, offsets[last] - start, args.splitters[middle], args.scratch + start
        )
        _bisect_segment(args, offsets, first, middle)
        _bisect_segment(args, offsets, middle, last)


cdef void _gather_partition(void* raw_args, Py_ssize_t k) noexcept nogil:
    cdef SortArgs* args = <SortArgs*>raw_args
    cdef double* out = args.scratch + args.offsets[k]
    cdef Py_ssize_t segment, start, stop
    for segment in range(args.partition_count):
        start, stop = args.segment_offsets[segment][k], args.segment_offsets[segment][k + 1]
        memcpy(out, args.values + start, (stop - start) * sizeof(double))
        out += stop - start


cdef void _sort_partition(void* raw_args, Py_ssize_t k) noexcept nogil:
    cdef SortArgs* args = <SortArgs*>raw_args
    cdef Py_ssize_t start = args.offsets[k], n = args.offsets[k + 1] - start
    memcpy(args.values + start, args.scratch + start, n * sizeof(double))
    _quicksort(args.values + start, n, args.scratch + start)


cdef inline double _choose_pivot(const double* values, Py_ssize_t n) noexcept nogil:
    if n < MIN_NINTHER_SIZE:
        return median_of_three(values[n // 4], values[n // 2], values[n - 1 - n // 4])
    cdef Py_ssize_t step = n // 9
    values += <Py_ssize_t>(hash_to_uniform(n) * step)
    return median_of_three(
        median_of_three(values[0], values[3 * step], values[6 * step]),
        median_of_three(values[step], values[4 * step], values[7 * step]),
        median_of_three(values[2 * step], values[5 * step], values[8 * step]),
    )


cdef inline Py_ssize_t _partition_into(
    const double* values, Py_ssize_t n, double pivot, double* lower, double* upper
) noexcept nogil:
    """Write the values below `pivot` to `lower` and the others to `upper`. Count the former.

    All n elements of both outputs may be overwritten. Either output may be the input.
    """
    cdef Py_ssize_t lower_count = 0, i = 0
    cdef vec pivots = broadcast(pivot), vector
    cdef double value
    while i + LANES <= n:
        vector = load_double(values + i)
        lower_count += store_partitioned(
            vector, vector, pivots, lower + lower_count, upper + i - lower_count
        )
        i += LANES
    while i < n:
        value = values[i]
        lower[lower_count] = upper[i - lower_count] = value
        lower_count += value < pivot
        i += 1
    return lower_count


cdef inline Py_ssize_t _partition_in_place(
    double* values, Py_ssize_t n, double pivot, double* scratch
) noexcept nogil:
    """Move the values below `pivot` to the front, and return their count."""
    cdef Py_ssize_t lower_count = _partition_into(values, n, pivot, values, scratch)
    memcpy(values + lower_count, scratch, (n - lower_count) * sizeof(double))
    return lower_count


cdef inline void _rank_base_case(
    const double* values, Py_ssize_t n, vec* vectors, lane_mask* lower_counts
) noexcept nogil:
    """Load the values into `vectors`, and write the number of smaller values for each lane.

    The loads overrun `values[:n]`, and the lanes past the end are replaced by infinity.
    """
    cdef Py_ssize_t i
    cdef vec value
    cdef int k
    for k in range(BASE_CASE_VECTOR_COUNT):
        lower_counts[k] = create_zero_counts()
        vectors[k] = select_if_less(
            get_lane_indices(), n - k * LANES, load_double(values + k * LANES), broadcast(INFINITY)
        )
    for i in range(n):
        value = broadcast(values[i])
        for k in range(BASE_CASE_VECTOR_COUNT):
            lower_counts[k] = count_greater(lower_counts[k], vectors[k], value)


cdef void _quickselect(
    double* values, Py_ssize_t n, Py_ssize_t rank_offset, const Py_ssize_t* ranks,
    Py_ssize_t rank_count, double* out, double* scratch,
) noexcept nogil:
    """Run `select_ranks` on a partition whose minimum has the rank `rank_offset`."""
    cdef vec[BASE_CASE_VECTOR_COUNT] vectors
    cdef lane_mask[BASE_CASE_VECTOR_COUNT] lower_counts
    cdef Py_ssize_t lower_count, lower_rank_count, i
    cdef double pivot
    cdef bint is_pivot_minimum
    cdef vec maxima
    cdef int k
    while n > BASE_CASE_VECTOR_COUNT * LANES:
        pivot = _choose_pivot(values, n)
        lower_count = _partition_into(values, n, pivot, values, scratch)
        is_pivot_minimum = lower_count == 0
        if is_pivot_minimum:
            # The ties of the pivot become the lower partition, which needs no further selection.
            lower_count = n if pivot == INFINITY else _partition_into(
                scratch, n, nextafter(pivot, INFINITY), values, scratch
            )
        lower_rank_count = 0
        while lower_rank_count < rank_count and ranks[lower_rank_count] < rank_offset + lower_count:
            out[lower_rank_count] = pivot  # This is final only if the pivot is the minimum.
            lower_rank_count += 1
        if lower_rank_count == rank_count:
            if is_pivot_minimum:
                return
            n = lower_count
            continue
        memcpy(values + lower_count, scratch, (n - lower_count) * sizeof(double))
        if lower_rank_count and not is_pivot_minimum:
            _quickselect(values, lower_count, rank_offset, ranks, lower_rank_count, out, scratch)
        values, n, rank_offset = values + lower_count, n - lower_count, rank_offset + lower_count
        ranks, out = ranks + lower_rank_count, out + lower_rank_count
        rank_count -= lower_rank_count
    _rank_base_case(values, n, vectors, lower_counts)
    for i in range(rank_count):
        # The value at rank r is the largest one that has at most r smaller values.
        maxima = broadcast(-INFINITY)
        for k in range(BASE_CASE_VECTOR_COUNT):
            maxima = vec_max(maxima, select_if_less(
                lower_counts[k], ranks[i] - rank_offset + 1, vectors[k], maxima
            ))
        out[i] = reduce_max(maxima)


cdef void _quicksort(double* values, Py_ssize_t n, double* scratch) noexcept nogil:
    cdef vec[BASE_CASE_VECTOR_COUNT] vectors
    cdef lane_mask[BASE_CASE_VECTOR_COUNT] lower_counts
    cdef double[BASE_CASE_VECTOR_COUNT * LANES] unsorted
    cdef long long[BASE_CASE_VECTOR_COUNT * LANES] ranks
    cdef Py_ssize_t lower_count, i
    cdef int k
    while n > BASE_CASE_VECTOR_COUNT * LANES:
        lower_count = _partition_in_place(values, n, _choose_pivot(values, n), scratch)
        # Recursing into the smaller partition bounds the stack depth by log₂ n.
        if 2 * lower_count < n:
            _quicksort(values, lower_count, scratch)
            values, n = values + lower_count, n - lower_count
        else:
            _quicksort(values + lower_count, n - lower_count, scratch)
            n = lower_count
    _rank_base_case(values, n, vectors, lower_counts)
    for k in range(BASE_CASE_VECTOR_COUNT):
        store(&unsorted[k * LANES], vectors[k])
        for i in range(LANES):
            ranks[k * LANES + i] = get_lane_count(lower_counts[k], i)
    for i in range(n):
        values[ranks[i]] = unsorted[i]
