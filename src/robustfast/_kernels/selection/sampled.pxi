"""Order statistics of a long, read-only vector: bracket them from a sample, then make one pass."""

from libc.math cimport INFINITY, NAN, fabs, sqrt
from libc.string cimport memmove

from robustfast._kernels.core cimport (
    Arena, Workspace, allocate_doubles, allocate_struct, parallel_for,
)
from robustfast._kernels.core.random cimport hash_to_uniform
from robustfast._kernels.core.simd cimport (
    LANES, broadcast, copy, count_at_most, count_equal, create_zero_counts, lane_mask, round_up,
    store_between, sum_lane_counts, vec, vec_abs,
)

cdef enum:
    # A shorter vector is faster to copy and select from directly.
    MIN_BRACKETED_SIZE = 3000
    # These extra sample ranks cover extreme quantiles, where the normal approximation fails.
    BRACKET_EXTRA_RANKS = 3
    # A shorter segment does not amortize the wake-up of a thread.
    MIN_SEGMENT_SIZE = 1 << 16
    MAX_SEGMENT_COUNT = 64
    MAX_CLOSE_RANK_COUNT = 16

cdef struct SamplingOptions:
    double size_factor  # The sample has this multiple of √n values.
    double z_score  # The bracket's half-width, in standard deviations of the rank in the sample.

# A miss costs `select_close_ranks` less, since it selects in place, so it accepts 1% of misses.
cdef SamplingOptions READ_ONLY_SAMPLING = SamplingOptions(size_factor=4, z_score=3.5)
cdef SamplingOptions IN_PLACE_SAMPLING = SamplingOptions(size_factor=2, z_score=2.5)

cdef struct BracketScanArgs:
    VectorView values
    const double* center
    double low, high
    double* candidates
    Py_ssize_t segment_count, segment_size
    Py_ssize_t[MAX_SEGMENT_COUNT] lower_counts, match_counts  # The outputs of `_scan_segment`.


def compute_median(values, int thread_count):
    """Return the median, or NaN if any value is NaN."""
    cdef Py_ssize_t n = values.size
    cdef Arena arena = Arena(thread_count)
    cdef const double* data = arena.borrow_doubles(values, n)
    return find_median(create_selection_workspace(&arena.workspace, n)[0], data, n, center=NULL)


def compute_median_and_mad(values, int thread_count):
    """Return the median and the unscaled median absolute deviation, or NaN if any value is NaN."""
    cdef Py_ssize_t n = values.size
    cdef Arena arena = Arena(thread_count)
    cdef SelectionWorkspace workspace = create_selection_workspace(&arena.workspace, n)[0]
    cdef const double* data = arena.borrow_doubles(values, n)
    cdef double median = find_median(workspace, data, n, center=NULL)
    return median, find_median(workspace, data, n, center=&median)


cdef SelectionWorkspace* create_selection_workspace(
    Workspace* workspace, Py_ssize_t n
) except NULL nogil:
    arrays = <SelectionWorkspace*>allocate_struct(workspace, sizeof(SelectionWorkspace))
    arrays.candidates = allocate_doubles(workspace, n + SELECTION_PADDING)
    arrays.candidates_copy = allocate_doubles(workspace, n + SELECTION_PADDING)
    arrays.scratch = allocate_doubles(workspace, n + SELECTION_PADDING)
    arrays.thread_count = workspace.thread_count
    return arrays


cdef OrderStatistic find_order_statistic(
    SelectionWorkspace workspace, VectorView values, const double* center, Py_ssize_t rank
) noexcept nogil:
    cdef Py_ssize_t n = values.n, rank_offset, candidate_count, tie_stop, i
    cdef OrderStatistic result
    cdef BracketScanArgs args
    args.values, args.center, args.candidates = values, center, workspace.candidates
    if n >= MIN_BRACKETED_SIZE and _estimate_bracket(
        &args, rank, rank, READ_ONLY_SAMPLING, workspace.scratch
    ):
        rank_offset, candidate_count = _collect_candidates(&args, workspace.thread_count)
        if _has_nan(workspace.candidates, candidate_count):
            return OrderStatistic(NAN, lower_count=0, equal_count=0, next_value=NAN)
        if rank_offset <= rank < rank_offset + candidate_count:
            # The upper endpoint is the `next_value` of the largest candidate.
            workspace.candidates[candidate_count] = args.high
            candidate_count += 1
            if MIN_SEGMENT_SIZE <= candidate_count <= n // 4:
                # Bracketing the candidates again, in the space behind them, uses the threads.
                values = VectorView(workspace.candidates, candidate_count, is_float32=False)
                workspace.candidates += candidate_count
                result = find_order_statistic(workspace, values, NULL, rank - rank_offset)
            else:
                result = _select_among_candidates(workspace, candidate_count, rank - rank_offset)
            result.lower_count += rank_offset
            return result
        # The rank may be among the ties of an endpoint, which were not collected.
        result = OrderStatistic(
            args.low if rank < rank_offset else args.high, lower_count=0, equal_count=0,
            next_value=args.high,
        )
        for i in range(candidate_count):
            result.next_value = min(result.next_value, workspace.candidates[i])
        args.low = result.value
        result.lower_count, result.equal_count = _count_ties(&args, workspace.thread_count)
        tie_stop = result.lower_count + result.equal_count
        if result.lower_count <= rank and min(rank + 1, n - 1) < tie_stop:
            result.next_value = result.value
            return result
        if rank + 1 == tie_stop == rank_offset and result.next_value > result.value:
            return result
    # The vector is short, the sample contains NaN, or the bracket missed the rank.
    for i in range(n):
        workspace.candidates[i] = _load_key(values, center, i)
    if _has_nan(workspace.candidates, n):
        return OrderStatistic(NAN, lower_count=0, equal_count=0, next_value=NAN)
    return _select_among_candidates(workspace, n, rank)


cdef OrderStatistic _select_among_candidates(
    SelectionWorkspace workspace, Py_ssize_t n, Py_ssize_t rank
) noexcept nogil:
    cdef Py_ssize_t[2] ranks = [rank, min(rank + 1, n - 1)]
    cdef Py_ssize_t lower_count = 0, equal_count = 0, i
    cdef double[2] selected
    copy(workspace.candidates_copy, workspace.candidates, n)
    select_ranks(workspace.candidates_copy, n, ranks, 2, selected, workspace.scratch)
    for i in range(n):
        lower_count += workspace.candidates[i] < selected[0]
        equal_count += workspace.candidates[i] == selected[0]
    return OrderStatistic(selected[0], lower_count, equal_count, selected[1])


cdef void select_close_ranks(
    double* values, Py_ssize_t n, const Py_ssize_t* ranks, Py_ssize_t rank_count, double* out,
    double* scratch, int thread_count,
) noexcept nogil:
    cdef Py_ssize_t last_rank = ranks[rank_count - 1], rank_offset, candidate_count, k
    cdef Py_ssize_t[MAX_CLOSE_RANK_COUNT] candidate_ranks
    cdef BracketScanArgs args
    args.values, args.center, args.candidates = VectorView(values, n, False), NULL, scratch
    if n >= MIN_BRACKETED_SIZE and rank_count <= MAX_CLOSE_RANK_COUNT:
        _estimate_bracket(&args, ranks[0], last_rank, IN_PLACE_SAMPLING, scratch + n // 2)
        rank_offset, candidate_count = _collect_candidates(&args, thread_count)
        if rank_offset <= ranks[0] and last_rank < rank_offset + candidate_count:
            for k in range(rank_count):
                candidate_ranks[k] = ranks[k] - rank_offset
            select_ranks(scratch, candidate_count, candidate_ranks, rank_count, out, values)
            return
    select_ranks(values, n, ranks, rank_count, out, scratch)


cdef double find_median(
    SelectionWorkspace workspace, const double* values, Py_ssize_t n, const double* center
) noexcept nogil:
    cdef OrderStatistic middle = find_order_statistic(
        workspace, VectorView(values, n, is_float32=False), center, rank=(n - 1) // 2
    )
    return middle.value if n % 2 else midpoint(middle.value, middle.next_value)


cdef inline double _load_key(VectorView values, const double* center, Py_ssize_t i) noexcept nogil:
    return fabs(load_value_at(values, i) - center[0]) if center else load_value_at(values, i)


cdef bint _estimate_bracket(
    BracketScanArgs* args, Py_ssize_t first_rank, Py_ssize_t last_rank, SamplingOptions options,
    double* scratch,
) noexcept nogil:
    """Set `args.low` and `args.high` from a stratified sample. Return False if it contains NaN."""
    cdef Py_ssize_t n = args.values.n, sample_size = <Py_ssize_t>(options.size_factor * sqrt(n)), i
    cdef Py_ssize_t[2] sample_ranks
    cdef double[2] endpoints
    cdef double quantile, offset, stride = <double>n / sample_size
    for i in range(sample_size):  # In a loop of their own, the indices are vectorized.
        args.candidates[i] = (<int>i + hash_to_uniform(i)) * stride
    for i in range(sample_size):
        args.candidates[i] = _load_key(args.values, args.center, <Py_ssize_t>args.candidates[i])
    if _has_nan(args.candidates, sample_size):
        return False
    for i in range(2):
        quantile = ((last_rank if i else first_rank) + 0.5) / n
        offset = (2 * i - 1) * (
            options.z_score * sqrt(sample_size * quantile * (1 - quantile)) + BRACKET_EXTRA_RANKS
        )
        sample_ranks[i] = <Py_ssize_t>max(0, min(quantile * sample_size + offset, sample_size - 1))
    select_ranks(args.candidates, sample_size, sample_ranks, 2, endpoints, scratch)
    args.low = endpoints[0] if sample_ranks[0] > 0 else -INFINITY
    args.high = endpoints[1] if sample_ranks[1] < sample_size - 1 else INFINITY
    return True


cdef inline bint _has_nan(const double* values, Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t nan_count = 0, i
    for i in range(n):
        nan_count += values[i] != values[i]
    return nan_count > 0


cdef (Py_ssize_t, Py_ssize_t) _collect_candidates(
    BracketScanArgs* args, int thread_count
) noexcept nogil:
    """Copy the values strictly inside the bracket, and any NaN, to the front of `candidates`.

    Return the number of values <= `args.low`, and the number of candidates.
    """
    cdef Py_ssize_t n = args.values.n, lower_count = 0, candidate_count = 0, k
    args.segment_count = max(1, min(thread_count, n // MIN_SEGMENT_SIZE, MAX_SEGMENT_COUNT))
    args.segment_size = round_up(n // args.segment_count + 1, LANES)
    parallel_for(_collect_segment_candidates, args, args.segment_count, thread_count)
    for k in range(args.segment_count):
        memmove(
            args.candidates + candidate_count, args.candidates + k * args.segment_size,
            args.match_counts[k] * sizeof(double),
        )
        lower_count += args.lower_counts[k]
        candidate_count += args.match_counts[k]
    return lower_count, candidate_count


cdef (Py_ssize_t, Py_ssize_t) _count_ties(BracketScanArgs* args, int thread_count) noexcept nogil:
    """Return the numbers of values below and equal to `args.low`. The segments must be set."""
    cdef Py_ssize_t lower_count = 0, equal_count = 0, k
    parallel_for(_count_segment_ties, args, args.segment_count, thread_count)
    for k in range(args.segment_count):
        lower_count += args.lower_counts[k]
        equal_count += args.match_counts[k]
    return lower_count, equal_count


cdef void _collect_segment_candidates(void* raw_args, Py_ssize_t k) noexcept nogil:
    # Constant flags make the compiler specialize the inlined loop for each case.
    cdef BracketScanArgs* args = <BracketScanArgs*>raw_args
    if args.center:
        _scan_segment(args, k, args.values.is_float32, has_center=True, count_ties=False)
    elif args.values.is_float32:
        _scan_segment(args, k, is_float32=True, has_center=False, count_ties=False)
    else:
        _scan_segment(args, k, is_float32=False, has_center=False, count_ties=False)


cdef void _count_segment_ties(void* raw_args, Py_ssize_t k) noexcept nogil:
    cdef BracketScanArgs* args = <BracketScanArgs*>raw_args
    _scan_segment(args, k, args.values.is_float32, has_center=args.center != NULL, count_ties=True)


cdef inline void _scan_segment(
    BracketScanArgs* args, Py_ssize_t k, bint is_float32, bint has_center, bint count_ties
) noexcept nogil:
    """Write the two counts of segment k, as defined by `_count_ties` or `_collect_candidates`.

    Without `count_ties`, also store the candidates at the segment's offset in `args.candidates`.
    """
    cdef VectorView values = VectorView(args.values.data, args.values.n, is_float32)
    cdef Py_ssize_t i = k * args.segment_size, stop = min(i + args.segment_size, values.n)
    cdef Py_ssize_t candidate_count = 0
    cdef double* out = args.candidates + i
    cdef vec low = broadcast(args.low), high = broadcast(args.high), keys
    cdef vec center = broadcast(args.center[0] if has_center else 0)
    cdef lane_mask at_most_counts = create_zero_counts(), tie_counts = at_most_counts
    cdef double key
    while i + LANES <= stop:
        keys = load_vector_at(values, i)
        if has_center:
            keys = vec_abs(keys - center)
        at_most_counts = count_at_most(at_most_counts, keys, low)
        if count_ties:
            tie_counts = count_equal(tie_counts, keys, low)
        else:
            candidate_count += store_between(keys, low, high, out + candidate_count)
        i += LANES
    args.lower_counts[k] = sum_lane_counts(at_most_counts)
    args.match_counts[k] = candidate_count + sum_lane_counts(tie_counts)
    for i in range(i, stop):
        key = _load_key(values, args.center, i)
        args.lower_counts[k] += key <= args.low
        if count_ties:
            args.match_counts[k] += key == args.low
        elif not (key <= args.low or key >= args.high):
            out[args.match_counts[k]] = key
            args.match_counts[k] += 1
    args.lower_counts[k] -= count_ties * args.match_counts[k]
