"""The risk of one contiguous vector of losses, and its gradient."""

from libc.float cimport DBL_EPSILON, DBL_MAX
from libc.math cimport INFINITY, ceil, fabs, floor, isinf, nextafter, rint, sqrt

from robustfast._kernels.core.random cimport hash_to_uniform
from robustfast._kernels.core.simd cimport round_to_power_of_two, sum_values
from robustfast._kernels.selection cimport (
    WEIGHT_SUM_TOLERANCE, OrderStatistic, SelectionWorkspace, WeightedOrderStatistic,
    collect_largest, find_order_statistic, select_by_weight,
)

cdef enum:
    # From this many losses on, it pays to estimate η from a sample.
    MIN_SAMPLED_INPUT_SIZE = 20_000
    # That sample has SAMPLE_SIZE_FACTOR · √n losses.
    SAMPLE_SIZE_FACTOR = 4
    # The initial active set needs over m / C² losses. This absolute margin on that count in the
    # sample, and the relative one below, allow for sampling error.
    ACTIVE_COUNT_MARGIN = 12

cdef double ACTIVE_COUNT_FACTOR = 1.1
# Below this ratio of the variance to the squared mean, cancellation costs two digits or more.
cdef double MIN_VARIANCE_RATIO = 1e-2
# The relative rounding error of a decimal fraction times an integer is at most this.
cdef double INTEGER_TOLERANCE = 2 * DBL_EPSILON

cdef struct Cutoff:
    double value
    double higher_weight, equal_weight  # The total weights of the losses above and equal to it.

cdef struct RiskSolver:
    Workspace* workspace  # NULL for serial passes.
    SelectionWorkspace selection
    double* sample        # Room for 2 · `get_sample_size(n)` losses, for nested samples.
    void* gradient        # An output of the dtype of the losses, or NULL.
    LossInterval interval
    VectorView tail       # The losses among which the cutoffs are selected.
    double* tail_buffer
    # These are set by `trim_losses`. The last two are those of the losses at `interval.high`.
    double dropped_weight, retained_weight, retained_tie_weight, tie_weight


cdef double solve_risk(RiskSolver* solver, double alpha, double eps, bint is_chi2) except? -1 nogil:
    """Return the risk of `solver.interval.losses`. If it is NaN, the gradient is not written."""
    cdef Py_ssize_t n = solver.interval.losses.n, dropped_count = count_dropped_losses(n, eps)
    solver.tail = solver.interval.losses
    if not (is_chi2 or solver.interval.weights):
        solver.tail = collect_largest(
            solver.tail, dropped_count + <Py_ssize_t>ceil(alpha * (n - dropped_count)),
            solver.tail_buffer, solver.selection.scratch,
        )
    if not trim_losses(solver, eps):
        return NAN
    if is_chi2 and alpha < 1:
        return _compute_chi2(solver, alpha, eps)
    return _compute_cvar(solver, alpha)


cdef inline Py_ssize_t get_sample_size(Py_ssize_t n) noexcept nogil:
    return <Py_ssize_t>(SAMPLE_SIZE_FACTOR * sqrt(n))


cdef inline Py_ssize_t count_dropped_losses(Py_ssize_t n, double eps) noexcept nogil:
    return min(n - 1, <Py_ssize_t>floor(_round_if_near_integer(eps * n)))


cdef bint trim_losses(RiskSolver* solver, double eps) noexcept nogil:
    """Set the upper cutoff and the weights. Return False if an unweighted loss is NaN."""
    cdef Py_ssize_t n = solver.interval.losses.n
    cdef const double* weights = solver.interval.weights
    cdef double total_weight = sum_values(weights, n) if weights else n
    solver.dropped_weight = count_dropped_losses(n, eps) * (total_weight / n)
    solver.retained_weight = total_weight - solver.dropped_weight
    cdef Cutoff high = _select_cutoff(solver, solver.dropped_weight, tolerance_sign=1)
    solver.interval.high, solver.tie_weight = high.value, high.equal_weight
    solver.retained_tie_weight = high.equal_weight - max(
        0, solver.dropped_weight - high.higher_weight
    )
    return high.value == high.value


cdef Cutoff _select_cutoff(RiskSolver* solver, double weight, int tolerance_sign) noexcept nogil:
    """Return the loss at this cumulative `weight` from the top.

    At the boundary of two losses, `tolerance_sign` selects the lower (1) or the higher (-1) one.
    """
    cdef VectorView losses = solver.tail
    cdef Py_ssize_t higher_count = <Py_ssize_t>(weight if tolerance_sign > 0 else ceil(weight) - 1)
    cdef Py_ssize_t i
    cdef OrderStatistic counted
    cdef WeightedOrderStatistic weighted
    if not solver.interval.weights:
        counted = find_order_statistic(solver.selection, losses, NULL, losses.n - 1 - higher_count)
        higher_count = losses.n - counted.lower_count - counted.equal_count
        return Cutoff(counted.value, higher_count, counted.equal_count)
    for i in range(losses.n):
        solver.selection.candidates[i] = -(<const double*>losses.data)[i]
    copy(solver.selection.scratch, solver.interval.weights, losses.n)
    weighted = select_by_weight(
        solver.selection.candidates, solver.selection.scratch, losses.n,
        weight * (1 + tolerance_sign * WEIGHT_SUM_TOLERANCE),
    )
    return Cutoff(-weighted.value, weighted.lower_weight, weighted.equal_weight)


cdef inline double _round_if_near_integer(double value) noexcept nogil:
    """Remove the rounding error of a product such as 0.29 × 100, which is just below 29."""
    return rint(value) if fabs(value - rint(value)) <= INTEGER_TOLERANCE * value else value


cdef inline double _add_rounding_down(double a, double b) noexcept nogil:
    """Return a + b rounded down, so that a cutoff does not exclude a loss just above it."""
    return nextafter(a + b, -INFINITY) if (a + b) - a > b else a + b


cdef double _use_maximum_loss(RiskSolver* solver) except? -1 nogil:
    """Put the whole gradient on the ties of the largest retained loss, and return that loss."""
    solver.interval.low = solver.interval.high
    if solver.gradient:
        write_gradient(solver.workspace, GradientArgs(
            solver.interval, at_low=0, at_high=1 / solver.tie_weight, intercept=0, slope=0,
            out=solver.gradient,
        ))
    return solver.interval.high


cdef double _compute_cvar(RiskSolver* solver, double alpha) except? -1 nogil:
    """Return the mean of the highest losses, up to the fraction `alpha` of the retained weight."""
    cdef double tail_weight = _round_if_near_integer(alpha * solver.retained_weight)
    cdef double high = solver.interval.high, weight_at_high = solver.retained_tie_weight
    if tail_weight <= weight_at_high:
        return _use_maximum_loss(solver)
    cdef Cutoff low = _select_cutoff(solver, solver.dropped_weight + tail_weight, tolerance_sign=-1)
    if low.value >= high:
        return _use_maximum_loss(solver)
    cdef double weight_at_low = tail_weight - (low.higher_weight - solver.dropped_weight)
    cdef double scale = 1 / round_to_power_of_two(min(max(fabs(low.value), fabs(high)), DBL_MAX))
    solver.interval.low, solver.interval.scale, solver.interval.shift = low.value, scale, 0
    if not solver.gradient:
        solver.interval.losses = solver.tail
    cdef double total = write_gradient(solver.workspace, GradientArgs(
        solver.interval, at_low=weight_at_low / tail_weight / low.equal_weight,
        at_high=weight_at_high / tail_weight / solver.tie_weight, intercept=1 / tail_weight,
        slope=0, out=solver.gradient,
    ))
    total += weight_at_high * (high * scale) + weight_at_low * (low.value * scale)
    return high if isinf(high) else total / tail_weight / scale


cdef double _compute_chi2(RiskSolver* solver, double alpha, double eps) except? -1 nogil:
    """Return the χ² risk, by an active-set iteration.

    Let the losses above η have the weight k, of m in all, and slack = C²k/m - 1. With their mean
    and variance, the solution is η = mean - √(variance / slack) and risk = mean + √(variance ·
    slack). Any active set with slack > 0 gives an η at or below the optimal one, so later sets
    shrink to the optimal set.
    """
    cdef LossInterval* interval = &solver.interval
    cdef double m = solver.retained_weight, high = interval.high
    cdef double weight_at_high = solver.retained_tie_weight
    cdef double max_divergence = ((1 - alpha) / alpha) ** 2  # C² - 1
    cdef double risk = NAN, previous_count = INFINITY, k, slack, mean, variance, slope
    cdef int iteration_count = 0
    cdef IntervalSums sums
    cdef GradientArgs gradient_args
    # The second test is whether the largest losses alone are inside the χ² ball.
    if isinf(high) or max_divergence * weight_at_high >= m - weight_at_high:
        return _use_maximum_loss(solver)
    interval.low = _estimate_cutoff(solver, alpha, eps, max_divergence)
    interval.scale = 1 / round_to_power_of_two(fabs(high) or 1)
    while True:
        _sum_with_rescaling(solver, &sums)
        k = weight_at_high + sums.total_weight
        # The rounding error of m - k would matter for alpha near 1, when all losses are active.
        slack = (max_divergence * k - (m - k) * (m - k > WEIGHT_SUM_TOLERANCE * m)) / m
        if not iteration_count and (slack <= 0 or not sums.loss_count):
            if interval.low > -INFINITY:
                interval.low = -INFINITY
                continue
            # Either so many losses are -inf that the risk is -inf too, or all are tied.
            return _compute_cvar(solver, alpha=1)
        # Only the initial η can be too high. After that, the set grows only through rounding error.
        if slack <= 0 or not sums.loss_count or sums.loss_count == previous_count or (
            sums.loss_count > previous_count and iteration_count > 1
        ):
            if solver.gradient:
                write_gradient(solver.workspace, gradient_args)
            return risk
        previous_count, iteration_count = sums.loss_count, iteration_count + 1
        mean = sums.total / k
        variance = sums.sum_of_squares / k - mean * mean
        if variance < MIN_VARIANCE_RATIO * mean * mean:
            _recenter_moments(solver, k, &mean, &variance)
        # An active loss has the gradient (1 + slope · (loss - mean)) / k per unit of weight.
        slope = sqrt(slack) / sqrt(variance)
        gradient_args = GradientArgs(
            interval[0], at_low=0, at_high=0, intercept=(1 - slope * mean) / k, slope=slope / k,
            out=solver.gradient,
        )
        gradient_args.at_high = weight_at_high / solver.tie_weight / k * (
            1 + slope * (high * interval.scale - interval.shift - mean)
        )
        risk = min(high, (interval.shift + (mean + sqrt(variance) * sqrt(slack))) / interval.scale)
        interval.low = _add_rounding_down(interval.shift, mean - 1 / slope) / interval.scale


cdef int _sum_with_rescaling(RiskSolver* solver, IntervalSums* sums) except -1 nogil:
    """Write sums centered on the upper cutoff, adjusting the scale until they are in range."""
    while True:
        solver.interval.shift = solver.interval.high * solver.interval.scale
        sum_interval(solver.workspace, &solver.interval, sums)
        if sums.max_abs >= MAX_SCALED_LOSS:
            solver.interval.scale *= MIN_SCALED_LOSS
        elif sums.loss_count and sums.max_abs < MIN_SCALED_LOSS:
            solver.interval.scale *= MAX_SCALED_LOSS
        else:
            return 0


cdef int _recenter_moments(
    RiskSolver* solver, double k, double* mean, double* variance
) except -1 nogil:
    """Add `mean` to the shift, and update the moments of the active losses, of weight `k`."""
    cdef IntervalSums sums
    solver.interval.shift += mean[0]
    sum_interval(solver.workspace, &solver.interval, &sums)
    cdef double high = solver.interval.high * solver.interval.scale - solver.interval.shift
    mean[0] = (sums.total + solver.retained_tie_weight * high) / k
    variance[0] = (
        (sums.sum_of_squares + solver.retained_tie_weight * high * high) / k - mean[0] * mean[0]
    )
    return 0


cdef double _estimate_cutoff(
    RiskSolver* solver, double alpha, double eps, double max_divergence
) noexcept nogil:
    """Return η for an unweighted sample, lowered if too few of its losses are above it."""
    cdef Py_ssize_t n = solver.interval.losses.n, sample_size = get_sample_size(n), rank, i
    if n < MIN_SAMPLED_INPUT_SIZE:
        return -INFINITY
    cdef RiskSolver sampled = solver[0]
    sampled.workspace, sampled.gradient, sampled.interval.weights = NULL, NULL, NULL
    sampled.sample = solver.sample + sample_size
    sampled.interval.losses = VectorView(solver.sample, sample_size, is_float32=False)
    sampled.tail = sampled.interval.losses
    for i in range(sample_size):
        solver.sample[i] = load_value_at(
            solver.interval.losses, <Py_ssize_t>((i + hash_to_uniform(i)) * n / sample_size)
        )
    trim_losses(&sampled, eps)
    _compute_chi2(&sampled, alpha, eps)
    rank = <Py_ssize_t>sampled.retained_weight - <Py_ssize_t>(
        ACTIVE_COUNT_FACTOR * sampled.retained_weight / (1 + max_divergence) + ACTIVE_COUNT_MARGIN
    )
    if rank <= 0:
        return -INFINITY
    return min(
        sampled.interval.low,
        find_order_statistic(solver.selection, sampled.interval.losses, NULL, rank).value,
    )
