"""The statistics of a `Sample`. An empty interval gives NaN."""

# The outputs of each statistic, in order.
cpdef enum Statistic:
    MAD                # The median absolute deviation from the given center, or from the median.
    TRIMMED_MEAN
    BIWEIGHT_LOCATION
    BIWEIGHT_SCALE
    CLIPPED_MOMENTS    # The mean, the median and the standard deviation.
    CLIP_BOUNDS        # The last lower and upper bounds, then the intersection of all bounds.

cdef enum:
    MAX_OUTPUT_COUNT = 4

# The standard deviation of a normal distribution in MADs.
cdef double SIGMA_PER_MAD = 1.482602218505602
# Outside this range, squares have overflowed or underflowed. They are then summed again, with the
# deviations multiplied or divided by RESCALING_FACTOR.
cdef double MIN_SQUARE_SUM = 1e-270, MAX_SQUARE_SUM = 1e280
cdef double RESCALING_FACTOR = 2.0 ** 600
# The variance loses at most two bits if the mean accounts for this fraction of the squares.
cdef double MAX_MEAN_SQUARE_FRACTION = 0.75

cdef struct Options:
    Statistic statistic
    double proportion  # TRIMMED_MEAN removes this fraction from each end.
    double tuning_constant  # The half-width of the biweight, in MADs.
    bint counts_only_inliers  # The sample size of BIWEIGHT_SCALE excludes values of weight 0.
    double sigma_lower, sigma_upper, ddof
    Py_ssize_t max_iterations
    bint uses_mean, uses_mad  # The center and the scale of clipping.
    # A clipped value stays clipped, even if it is within the last bounds.
    bint is_cumulative

cdef struct Moments:
    Interval interval
    vec origin  # The center of the sums: the median if `uses_ranks`, and otherwise near the mean.
    vec mean, std
    bint uses_ranks


cdef inline bint _uses_ranks(const Options* options) noexcept nogil:
    """Return False for bounds from the mean and the standard deviation, which need no sorting."""
    return options.statistic != CLIP_BOUNDS or options.uses_mad or not options.uses_mean


cdef inline Py_ssize_t _get_output_count(Statistic statistic) noexcept nogil:
    return 4 if statistic == CLIP_BOUNDS else 3 if statistic == CLIPPED_MOMENTS else 1


cdef int _compute_statistic(
    const Sample* sample, const Options* options, vec count, const vec* given_center, vec* out
) except -1 nogil:
    """Write the outputs for the `count` least values. `given_center` may be NULL."""
    cdef vec limit = broadcast(INFINITY)
    cdef Interval interval = Interval(-limit, limit, broadcast(0), count)
    cdef vec median, mad = broadcast(NAN)
    if options.statistic == TRIMMED_MEAN:
        return _compute_trimmed_mean(sample, options.proportion, count, out)
    if options.statistic == CLIPPED_MOMENTS or options.statistic == CLIP_BOUNDS:
        return _clip_sample(sample, options, count, out)
    if options.statistic == MAD:
        median = given_center[0] if given_center else _find_median(sample, &interval)
        _find_mad(sample, &interval, median, &mad)
        out[0] = mad
        return 0
    median = _find_median(sample, &interval)
    _find_mad(sample, &interval, median, &mad)
    return _compute_biweight(
        sample, options, count, given_center[0] if given_center else median, mad, out
    )


cdef inline int _compute_trimmed_mean(
    const Sample* sample, double proportion, vec count, vec* out
) except -1 nogil:
    cdef vec start = vec_floor(proportion * count), last = count - start - 1, total = broadcast(0)
    cdef vec kept_count = count - 2 * start, rank = broadcast(0), low, high
    cdef Py_ssize_t i
    if sample.rows:
        if is_any_positive(broadcast(sample.n) - count):
            for i in range(sample.n):
                total += mask_within(rank, start, last, load_double(sample.rows + i * TILE_WIDTH))
                rank += 1
        else:
            for i in range(<Py_ssize_t>get_first_lane(start), <Py_ssize_t>get_first_lane(last) + 1):
                total += load_double(sample.rows + i * TILE_WIDTH)
        out[0] = select_at_most(kept_count, broadcast(0), broadcast(NAN), total / kept_count)
        return 0
    if get_first_lane(kept_count) <= 0:
        out[0] = broadcast(NAN)
        return 0
    low, high = _find_value(sample, start), _find_value(sample, last)
    cdef double magnitude = get_first_lane(vec_max(-low, high))
    if magnitude == INFINITY:
        out[0] = low + high
        return 0
    cdef vec scale = broadcast(round_to_power_of_two(magnitude))
    cdef Sums sums
    _sum_terms(sample, POWERS, Terms(low, high, broadcast(0), 1 / scale), &sums)
    # The sum includes all ties of both ends, of which some are trimmed.
    total = sums.first - (start - sums.lower_count) * (low / scale)
    total -= (sums.lower_count + sums.count - last - 1) * (high / scale)
    out[0] = vec_min(vec_max(total / kept_count * scale, low), high)
    return 0


cdef inline int _compute_biweight(
    const Sample* sample, const Options* options, vec count, vec center, vec mad, vec* out
) except -1 nogil:
    cdef vec zero = broadcast(0), radius = options.tuning_constant * mad
    cdef Terms terms = Terms(zero, radius, center, 1 / radius)
    cdef Sums sums
    if options.statistic == BIWEIGHT_LOCATION:
        _sum_terms(sample, BIWEIGHT_LOCATION_TERMS, terms, &sums)
        out[0] = select_at_most(mad, zero, center, center + radius * (sums.first / sums.second))
    else:
        _sum_terms(sample, BIWEIGHT_SCALE_TERMS, terms, &sums)
        count = sums.count if options.counts_only_inliers else count
        out[0] = select_at_most(
            mad, zero, zero, radius * (vec_sqrt(count * sums.first) / vec_abs(sums.second))
        )
    return 0


cdef inline int _clip_sample(
    const Sample* sample, const Options* options, vec count, vec* out
) except -1 nogil:
    cdef vec zero = broadcast(0), limit = broadcast(DBL_MAX), lower = broadcast(NAN), upper = lower
    cdef vec center, scale, low, high
    cdef Moments moments
    cdef Interval* kept = &moments.interval
    cdef Py_ssize_t iteration
    kept[0], moments.uses_ranks = Interval(-limit, limit, zero, count), _uses_ranks(options)
    _compute_moments(sample, &moments)
    for iteration in range(options.max_iterations):
        center, scale = moments.mean if options.uses_mean else moments.origin, moments.std
        if options.uses_mad:
            _find_mad(sample, kept, moments.origin, &scale)
            scale *= SIGMA_PER_MAD
        # A lane that has no values left keeps its bounds. A NaN bound clips nothing.
        lower = select_at_most(kept.count, zero, lower, center - options.sigma_lower * scale)
        upper = select_at_most(kept.count, zero, upper, center + options.sigma_upper * scale)
        low, high = vec_max(lower, kept.low), vec_min(upper, kept.high)
        if options.statistic == CLIP_BOUNDS and iteration == options.max_iterations - 1:
            kept.low, kept.high = low, high
        elif not _move_interval(sample, &moments, low, high):
            break
    if options.statistic == CLIP_BOUNDS:
        out[0], out[1], out[2], out[3] = lower, upper, kept.low, kept.high
        return 0
    lower, upper = vec_max(lower, -limit), vec_min(upper, limit)
    if not options.is_cumulative and is_any_positive(vec_max(kept.low - lower, upper - kept.high)):
        _move_interval(sample, &moments, lower, upper)
    count = kept.count
    out[0], out[1], out[2] = moments.mean, moments.origin, moments.std
    if options.ddof:
        scale = moments.std * vec_sqrt(count / (count - options.ddof))
        out[2] = select_at_most(count, broadcast(options.ddof), broadcast(NAN), scale)
    return 0


cdef bint _move_interval(const Sample* sample, Moments* moments, vec low, vec high) except -1 nogil:
    """Set the bounds and update the moments. Return whether the values of any lane changed."""
    cdef Interval* kept = &moments.interval
    cdef Sums sums
    cdef bint is_narrowed = not is_any_positive(vec_max(kept.low - low, high - kept.high))
    kept.low, kept.high = low, high
    if sample.rows and moments.uses_ranks and is_narrowed and not is_any_positive(vec_max(
        low - _find_value(sample, kept.start),
        _find_value(sample, kept.start + kept.count - 1) - high,
    )):
        return False
    _sum_terms(sample, POWERS, Terms(low, high, moments.origin, broadcast(1)), &sums)
    if not is_any_positive(
        vec_abs(sums.count - kept.count) + vec_abs(sums.lower_count - kept.start)
    ):
        return False
    kept.start, kept.count = sums.lower_count, sums.count
    # A long slice saves a pass if the previous origin is near the new mean. A tile never does, so
    # that the bits of a lane do not depend on the iteration counts of its neighbors.
    if not sample.rows and MIN_SQUARE_SUM < get_first_lane(sums.second) < MAX_SQUARE_SUM and (
        get_first_lane(sums.first / sums.count * sums.first)
        <= MAX_MEAN_SQUARE_FRACTION * get_first_lane(sums.second)
    ):
        _set_moments(moments, &sums, broadcast(1))
        moments.origin = _find_median(sample, kept) if moments.uses_ranks else moments.mean
    else:
        _compute_moments(sample, moments)
    return True


cdef inline int _compute_moments(const Sample* sample, Moments* moments) except -1 nogil:
    # The median is within one standard deviation of the mean, so the variance loses one bit.
    if moments.uses_ranks:
        moments.origin = _find_median(sample, &moments.interval)
    else:
        moments.origin = broadcast(0)
        _sum_about_origin(sample, moments)
        moments.origin = moments.mean
    return _sum_about_origin(sample, moments)


cdef int _sum_about_origin(const Sample* sample, Moments* moments) except -1 nogil:
    """Set the mean and the standard deviation."""
    cdef vec ones = broadcast(1), factor = broadcast(RESCALING_FACTOR), scale
    cdef Terms terms = Terms(moments.interval.low, moments.interval.high, moments.origin, ones)
    cdef Sums sums
    _sum_terms(sample, POWERS, terms, &sums)
    scale = select_at_most(sums.second, broadcast(MAX_SQUARE_SUM), ones, factor)
    scale = select_at_most(sums.second, broadcast(MIN_SQUARE_SUM), 1 / factor, scale)
    if is_any_positive(vec_abs(scale - ones)):
        terms.inverse_scale = 1 / scale
        _sum_terms(sample, POWERS, terms, &sums)
    _set_moments(moments, &sums, scale)
    return 0


cdef inline void _set_moments(Moments* moments, const Sums* sums, vec scale) noexcept nogil:
    cdef vec count = sums.count
    cdef vec numerator = vec_max(count * sums.second - sums.first * sums.first, broadcast(0))
    moments.mean = moments.origin + sums.first / count * scale
    # With a single division, the variance of small integers is correctly rounded.
    moments.std = scale * vec_sqrt(numerator / (count * count))
