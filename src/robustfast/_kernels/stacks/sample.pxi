"""Ranks, deviations and sums of a `Sample`. Each argument and result has one value per lane."""

# A sum of a long slice saturates here, since `parallel_reduce` rejects infinity.
cdef double MAX_CHUNK_SUM = 1e290
cdef double SUM_COST = 3

# LANES sorted short slices, or one long slice, for which all lanes hold the same results.
cdef struct Sample:
    Py_ssize_t n  # It includes the missing values.
    const double* rows  # The sorted columns of a tile, or NULL for a long slice.
    VectorView values  # This field and the following ones describe a long slice.
    SelectionWorkspace* selection
    Workspace* workspace

# The values from `low` to `high`, inclusive, which have `count` ranks from `start`.
cdef struct Interval:
    vec low, high, start, count

# With u = (value - center) * inverse_scale and w = 1 - u², the two sums are of these terms.
cdef enum TermKind:
    POWERS                   # u and u²
    BIWEIGHT_LOCATION_TERMS  # u w² and w²
    BIWEIGHT_SCALE_TERMS     # u² w⁴ and w (1 - 5 u²)

# POWERS includes the values from `low` to `high`. The others include |value - center| < high.
cdef struct Terms:
    vec low, high, center, inverse_scale

cdef struct Sums:
    vec lower_count  # The number of values below `low`, for POWERS.
    vec count, first, second

cdef struct SumArgs:
    Terms terms
    TermKind kind
    VectorView values


cdef inline vec _compute_midpoints(vec a, vec b) noexcept nogil:
    """Return (a + b) / 2 without overflow, for a <= b."""
    return select_at_most(b, a, a, 0.5 * a + 0.5 * b)


cdef inline OrderStatistic _select_in_slice(
    const Sample* sample, const double* center, vec rank
) noexcept nogil:
    return find_order_statistic(
        sample.selection[0], sample.values, center, <Py_ssize_t>get_first_lane(rank)
    )


cdef inline vec _find_value(const Sample* sample, vec rank) noexcept nogil:
    """Return the value at `rank`, which is clipped to the sample."""
    rank = vec_max(vec_min(rank, broadcast(sample.n - 1)), broadcast(0))
    if sample.rows:
        return load_ranked(sample.rows, TILE_WIDTH, rank)
    return broadcast(_select_in_slice(sample, NULL, rank).value)


cdef inline vec _find_median(const Sample* sample, const Interval* interval) noexcept nogil:
    """Return the median of the interval, or NaN if it is empty."""
    cdef vec half = vec_floor(0.5 * interval.count), lower, upper
    cdef vec lower_rank = interval.start + interval.count - half - 1
    cdef OrderStatistic middle
    if sample.rows:
        lower, upper = _find_value(sample, lower_rank), _find_value(sample, interval.start + half)
    elif get_first_lane(interval.count) == 0:
        return broadcast(NAN)
    else:
        middle = _select_in_slice(sample, NULL, lower_rank)
        lower = broadcast(middle.value)
        upper = select_at_most(interval.count, 2 * half, broadcast(middle.next_value), lower)
    return select_at_most(
        interval.count, broadcast(0), broadcast(NAN), _compute_midpoints(lower, upper)
    )


cdef int _find_mad(
    const Sample* sample, const Interval* interval, vec center, vec* mad
) except -1 nogil:
    """Write the median of |value - center| in the interval, or NaN if it has none."""
    cdef vec upper_rank = vec_floor(0.5 * interval.count)
    cdef vec lower_rank = interval.count - upper_rank - 1
    if sample.rows:
        mad[0] = _scan_deviations(sample, interval, center, lower_rank)
        if is_any_positive(upper_rank - lower_rank):
            mad[0] = _compute_midpoints(
                mad[0], _scan_deviations(sample, interval, center, upper_rank)
            )
    elif get_first_lane(interval.count) > 0:
        _select_mad(sample, interval, get_first_lane(center), mad)
    # The deviation of an infinite value from an infinite center is undefined.
    mad[0] = select_at_most(interval.count, broadcast(0), broadcast(NAN), mad[0] + 0 * center)
    return 0


cdef inline vec _scan_deviations(
    const Sample* sample, const Interval* interval, vec center, vec ranks
) noexcept nogil:
    """Return the |value - center| that has the given rank in each sorted lane's interval."""
    # The rank + 1 nearest values are consecutive, so the result is the least radius of such a
    # window. Lanes with the same rank share a scan.
    cdef vec infinities = broadcast(INFINITY), result = infinities, radius, first, last, radii
    cdef Py_ssize_t rank, i
    cdef bint is_clipped = get_first_lane(interval.high) < INFINITY  # Only clipping bounds it.
    while (rank := <Py_ssize_t>reduce_max(ranks)) >= 0:
        radii = infinities
        for i in range(sample.n - rank):
            first = load_double(sample.rows + i * TILE_WIDTH)
            last = load_double(sample.rows + (i + rank) * TILE_WIDTH)
            radius = vec_max(center - first, last - center)
            if is_clipped:
                radius = select_at_most(interval.low, first, radius, infinities)
                radius = select_at_most(last, interval.high, radius, infinities)
            radii = vec_min(radius, radii)
        result = select_at_most(broadcast(rank), ranks, radii, result)
        ranks = select_at_most(broadcast(rank), ranks, broadcast(-1), ranks)
    return result


cdef int _select_mad(
    const Sample* sample, const Interval* interval, double center, vec* mad
) except -1 nogil:
    cdef Py_ssize_t count = <Py_ssize_t>get_first_lane(interval.count), i
    cdef double low = get_first_lane(interval.low), high = get_first_lane(interval.high), value
    cdef OrderStatistic middle = _select_in_slice(sample, &center, broadcast((count - 1) // 2))
    cdef MemoryBlock* mark = sample.workspace.last_block
    cdef Sample clipped = sample[0]
    cdef double* values
    if (middle.value if count % 2 else middle.next_value) > min(center - low, high - center):
        # Values outside the interval may be among the nearest, so they must be removed.
        clipped.values.data = values = allocate_doubles(sample.workspace, sample.n)
        clipped.values.is_float32 = False
        for i in range(sample.n):
            value = load_value_at(sample.values, i)
            values[i] = value if low <= value <= high else INFINITY
        middle = _select_in_slice(&clipped, &center, broadcast((count - 1) // 2))
        release_blocks(sample.workspace, mark)
    mad[0] = broadcast(middle.value if count % 2 else midpoint(middle.value, middle.next_value))
    return 0


cdef inline void _add_terms(Sums* sums, TermKind kind, const Terms* terms, vec v) noexcept nogil:
    cdef vec ones = broadcast(1), deviation = v - terms.center, u, w
    if kind == POWERS:
        u = mask_within(v, terms.low, terms.high, deviation * terms.inverse_scale)
        sums.lower_count += mask_greater(terms.low, v, ones)
        sums.count += mask_within(v, terms.low, terms.high, ones)
        sums.first += u
        sums.second += u * u
        return
    u = mask_greater(terms.high, vec_abs(deviation), deviation * terms.inverse_scale)
    ones = mask_greater(terms.high, vec_abs(deviation), ones)
    w = ones - u * u
    if kind == BIWEIGHT_LOCATION_TERMS:
        sums.first += u * (w * w)
        sums.second += w * w
    else:
        sums.count += ones
        sums.first += (u * (w * w)) * (u * (w * w))
        sums.second += w * (5 * w - 4)


cdef inline Sums _sum_vectors(
    TermKind kind, Terms terms, VectorView values, Py_ssize_t start, Py_ssize_t stop,
    Py_ssize_t stride,
) noexcept nogil:
    cdef Sums sums = Sums(broadcast(0), broadcast(0), broadcast(0), broadcast(0))
    cdef Py_ssize_t i
    for i from start <= i < stop by stride:
        _add_terms(&sums, kind, &terms, load_vector_at(values, i))
    return sums


cdef inline double _saturate_sum(vec terms) noexcept nogil:
    cdef double total = reduce_sum(terms)
    return total if fabs(total) < MAX_CHUNK_SUM else MAX_CHUNK_SUM


cdef void _sum_slice_chunk(void* raw_args, Chunk chunk) noexcept nogil:
    cdef const SumArgs* args = <SumArgs*>raw_args
    cdef Py_ssize_t stop = chunk.stop - (chunk.stop - chunk.start) % LANES, i
    cdef double[LANES] remainder
    cdef Sums sums
    # A constant kind makes the compiler specialize the inlined loop.
    if args.kind == POWERS:
        sums = _sum_vectors(POWERS, args.terms, args.values, chunk.start, stop, LANES)
    else:
        sums = _sum_vectors(args.kind, args.terms, args.values, chunk.start, stop, LANES)
    for i in range(LANES):
        remainder[i] = load_value_at(args.values, stop + i) if stop + i < chunk.stop else NAN
    _add_terms(&sums, args.kind, &args.terms, load_double(remainder))
    chunk.sums[0], chunk.sums[1] = reduce_sum(sums.lower_count), reduce_sum(sums.count)
    chunk.sums[2], chunk.sums[3] = _saturate_sum(sums.first), _saturate_sum(sums.second)


cdef inline int _sum_terms(
    const Sample* sample, TermKind kind, Terms terms, Sums* sums
) except -1 nogil:
    cdef VectorView rows = VectorView(sample.rows, sample.n * TILE_WIDTH, is_float32=False)
    if sample.rows:
        sums[0] = _sum_vectors(kind, terms, rows, 0, rows.n, TILE_WIDTH)
        return 0
    cdef SumArgs args
    args.terms, args.kind, args.values = terms, kind, sample.values
    cdef const double* totals = parallel_reduce(
        sample.workspace, _sum_slice_chunk, &args, sample.n, SUM_COST, sum_count=4
    )
    sums[0] = Sums(
        broadcast(totals[0]), broadcast(totals[1]), broadcast(totals[2]), broadcast(totals[3])
    )
    return 0
