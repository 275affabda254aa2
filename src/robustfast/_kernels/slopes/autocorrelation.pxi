"""Corrects Kendall's S, its variance and Sen's interval for autocorrelated noise.

Both corrections estimate the correlation from the residuals of Sen's line, less the median of
their season. The lag between two points is the difference of their ranks in x, across all seasons.
"""

from libc.float cimport DBL_MAX
from libc.math cimport NAN, fabs, fma, sqrt
from libc.stdint cimport int32_t
from libc.string cimport memcpy

from robustfast._kernels.core.simd cimport (
    axpy, clip, copy, dot, fill, round_to_power_of_two, sum_values,
)
from robustfast._kernels.selection cimport select_median

cdef enum Correction:
    NO_CORRECTION, PREWHITEN, HAMED_RAO

cdef enum:
    MIN_PREWHITENING_LENGTH = 5  # The bias correction divides by n - 4.

# Differences of values within this bound do not overflow.
cdef double MAX_MAGNITUDE = DBL_MAX / 4
# A residual beyond this many MADs, four standard deviations, would bias the correlation toward 0.
cdef double MAX_RESIDUAL_MADS = 6
# The correlation is at most 1 - this / n. At 1, prewhitening would remove the trend itself.
cdef double MIN_UNIT_ROOT_DISTANCE = 2
# A negative estimate within this many standard errors of 0 is ignored. Removing it would add
# positive correlation to independent values, most of all to tied ones, and so false alarms.
cdef double MIN_NEGATIVE_STANDARD_ERRORS = 2
# Below this fraction of its sum of squares, the lagged residual is a linear function of x.
cdef double COLLINEARITY_TOLERANCE = 1e-12

cdef struct Residuals:
    int32_t* order   # The indices of the points, by increasing x.
    double* values   # In that order.
    double* levels   # For each point, the median that was subtracted from its residual.
    double* scratch  # For `sum_lagged_products`.


cdef Py_ssize_t get_correction_workspace_size(Correction correction, Py_ssize_t n) noexcept nogil:
    if correction == NO_CORRECTION:
        return 0
    return 3 * n + (get_lagged_product_workspace_size(n) if correction == HAMED_RAO else 0)


cdef int correct_trend(
    SweepLine* sweep, Correction correction, double z, Py_ssize_t max_listed_pairs,
    double* workspace, Trend* trend,
) except -1 nogil:
    """Update all of `trend` but its slope. The series has a pair. This may change the points."""
    cdef Py_ssize_t n = sweep.n
    cdef Residuals residuals = Residuals(
        <int32_t*>workspace, workspace + n, workspace + 2 * n, workspace + 3 * n
    )
    cdef double slope = trend.slope, variance_factor = 1, correlation = 0
    if fabs(slope) <= DBL_MAX:
        _compute_residuals(
            sweep, slope, &residuals,
            subtract_levels=correction == PREWHITEN or sweep.group_count > 1,
        )
        if correction == HAMED_RAO:
            variance_factor = _estimate_variance_factor(sweep, &residuals, z)
        else:
            correlation = _estimate_correlation(sweep, &residuals)
    if correlation:
        _prewhiten(sweep, &residuals, slope, correlation)
    find_trend(
        sweep, z * sqrt(variance_factor), use_scipy_variance=False,
        max_listed_pairs=max_listed_pairs, trend=trend, with_slope=False,
    )
    trend.slope, trend.variance = slope, trend.variance * variance_factor
    if trend.pair_count == 0:  # Only the first point, which prewhitening drops, was in a pair.
        trend.statistic = trend.pair_count = NAN
    elif correlation:
        # Prewhitening multiplies a slope by 1 - r. It can reverse the trend of a curved series,
        # which is no evidence for the slope that is reported.
        trend.low_slope = min(slope, trend.low_slope / (1 - correlation))
        trend.high_slope = max(slope, trend.high_slope / (1 - correlation))
        if trend.statistic * slope < 0:
            trend.statistic = 0
    return 0


cdef int32_t* _argsort(const SweepLine* sweep, const double* values) except NULL nogil:
    """Return the stable order of n values, in `permutation.order`. This overwrites `points`."""
    cdef SweepLine ungrouped = sweep[0]
    cdef Py_ssize_t[2] group_starts = [0, sweep.n]
    cdef Py_ssize_t i
    ungrouped.group_count, ungrouped.group_starts = 1, group_starts
    for i in range(sweep.n):
        ungrouped.points[i] = Point(x=i, y=values[i], passed_count=0, pair_count=0)
    sort_keys(&ungrouped, theta=0)
    return ungrouped.permutation.order


cdef int _compute_residuals(
    SweepLine* sweep, double slope, Residuals* residuals, bint subtract_levels
) except -1 nogil:
    cdef Py_ssize_t n = sweep.n, start, count, i, k
    cdef const double* x = sweep.x
    cdef double* unordered = sweep.records
    cdef bint is_sorted = True
    for i in range(n):
        residuals.order[i] = i
    for i in range(1, n):
        is_sorted &= x[i - 1] <= x[i]
    if not is_sorted:
        memcpy(residuals.order, _argsort(sweep, x), n * sizeof(int32_t))
    # Rounding decides the ranks of residuals that are tied in exact arithmetic. Counting x from one
    # step before its start, with a product that is not fused, rounds as pymannkendall does.
    cdef double origin = clip(2 * x[residuals.order[0]] - x[residuals.order[1]], MAX_MAGNITUDE)
    for i in range(n):
        unordered[i] = clip(
            sweep.y[i] - fma(slope, clip(x[i] - origin, DBL_MAX), 0), MAX_MAGNITUDE
        )
    fill(residuals.levels, 0, n)
    for k in range(sweep.group_count if subtract_levels else 0):
        start, count = sweep.group_starts[k], sweep.group_starts[k + 1] - sweep.group_starts[k]
        if count:
            copy(sweep.values, unordered + start, count)
            fill(residuals.levels + start, select_median(sweep.values, count, sweep.scratch), count)
    for i in range(n):
        k = residuals.order[i]
        residuals.values[i] = unordered[k] - residuals.levels[k]
    return 0


cdef double _estimate_variance_factor(
    SweepLine* sweep, Residuals* residuals, double z
) except -1 nogil:
    """Return Hamed and Rao's n / n*, from the rank autocorrelations that exceed z / √n."""
    cdef Py_ssize_t n = sweep.n, start = 0, stop, lag, i
    cdef const int32_t* order = _argsort(sweep, residuals.values)
    cdef double* centered_ranks = sweep.values
    cdef double* products = residuals.scratch
    for stop in range(1, n + 1):  # Tied values get their mean rank.
        if stop == n or residuals.values[order[stop]] != residuals.values[order[start]]:
            for i in range(start, stop):
                centered_ranks[order[i]] = 0.5 * (start + stop - n)
            start = stop
    sum_lagged_products(centered_ranks, n, products)
    cdef double min_product = products[0] * z / sqrt(n), total = 0, pair_count
    for lag in range(1, n - 2):
        pair_count = n - lag
        if fabs(products[lag]) > min_product:
            total += pair_count * (pair_count - 1) * (pair_count - 2) * products[lag]
    if total == 0:
        return 1
    cdef double factor = 1 + 2 * total / (products[0] * n * (n - 1) * (n - 2))
    # The sum over a subset of the lags can be negative, which is no estimate of a variance.
    return factor if factor > 0 else 1


cdef double _estimate_correlation(SweepLine* sweep, const Residuals* residuals) noexcept nogil:
    """Return the bias-corrected coefficient of the previous residual, in a regression with x."""
    cdef Py_ssize_t n = sweep.n, count = 0, i
    cdef const double* values = residuals.values
    cdef double max_magnitude = 0
    for i in range(n):
        sweep.values[i] = fabs(values[i])
        max_magnitude = max(max_magnitude, sweep.values[i])
    cdef double bound = MAX_RESIDUAL_MADS * select_median(sweep.values, n, sweep.scratch)
    bound = min(bound, max_magnitude) if bound else max_magnitude
    # The columns are scaled so that their squares neither overflow nor underflow.
    cdef double first_x = sweep.x[residuals.order[0]], scale = 1 / round_to_power_of_two(bound)
    cdef double x_scale = 1 / round_to_power_of_two(sweep.x[residuals.order[n - 1]] - first_x)
    cdef double* current = sweep.values
    cdef double* lagged = current + n
    cdef double* times = lagged + n
    for i in range(1, n):
        current[count], lagged[count] = scale * values[i], scale * values[i - 1]
        times[count] = x_scale * (sweep.x[residuals.order[i]] - first_x)
        count += max(fabs(values[i]), fabs(values[i - 1])) <= bound
    n = count + 1
    if n < MIN_PREWHITENING_LENGTH:
        return 0
    _subtract_mean(lagged, count)
    _subtract_mean(times, count)
    # By the Frisch–Waugh theorem, it suffices to remove the other columns from `lagged`.
    cdef double total_squares = dot(lagged, lagged, count), time_squares = dot(times, times, count)
    if time_squares > 0:
        axpy(lagged, -dot(lagged, times, count) / time_squares, times, count)
    cdef double squares = dot(lagged, lagged, count)
    if not squares > COLLINEARITY_TOLERANCE * total_squares:
        return 0
    cdef double correlation = (n * dot(lagged, current, count) / squares + 2) / (n - 4)
    if -MIN_NEGATIVE_STANDARD_ERRORS / sqrt(n) < correlation < 0:
        return 0
    return clip(correlation, 1 - MIN_UNIT_ROOT_DISTANCE / n)


cdef inline void _subtract_mean(double* values, Py_ssize_t n) noexcept nogil:
    cdef double mean = sum_values(values, n) / n
    cdef Py_ssize_t i
    for i in range(n):
        values[i] -= mean


cdef void _prewhiten(
    SweepLine* sweep, const Residuals* residuals, double slope, double correlation
) noexcept nogil:
    """Subtract `correlation` times the previous y from each y, and remove the first point."""
    cdef Py_ssize_t previous, i, k
    cdef double previous_y
    for i in reversed(range(1, sweep.n)):
        k, previous = residuals.order[i], residuals.order[i - 1]
        # Moving the previous y along the line to this x keeps the trend linear across gaps.
        previous_y = (
            sweep.y[previous] - residuals.levels[previous]
            + slope * (sweep.x[k] - sweep.x[previous])
        )
        sweep.y[k] = clip(sweep.y[k] - correlation * previous_y, DBL_MAX)
    sweep.y[residuals.order[0]] = NAN
    remove_missing_points(sweep)
