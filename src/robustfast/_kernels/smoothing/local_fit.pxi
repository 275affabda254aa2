"""The fitted values at the targets, for given robustness weights."""

from libc.float cimport DBL_MIN
from libc.math cimport isfinite

from robustfast._kernels.selection cimport SELECTION_PADDING, select_median, select_ranks

# A smaller product of the tricube and robustness weights does not count toward determining a line.
cdef double MIN_WEIGHT = 1e-12
# If centering leaves less than this fraction of the sum of z², the sums are repeated at the mean.
cdef double MIN_CENTERED_FRACTION = 1e-3
# A residual of this many median absolute residuals has robustness weight 0.
cdef double CUTOFF_FACTOR = 6

cdef enum:
    # The repeated median takes quadratic time, so it uses at most this many groups of a window.
    MAX_SAMPLE_SIZE = 15
    # A line through fewer points cannot identify an outlier among them.
    MIN_ROBUST_WINDOW_SIZE = 4
    TARGET_COST = 400
    POINT_COST = 20

cdef struct Targets:
    const Groups* groups
    Py_ssize_t count
    const double* x  # Strictly increasing.
    Window* windows
    double* fits

# The number of groups whose weight in a window exceeds MIN_WEIGHT, up to 2, and the last of them.
cdef struct Support:
    int count
    Py_ssize_t index


cdef int fit_targets(Targets* targets, Workspace* workspace) except -1 nogil:
    parallel_reduce(workspace, _fit_chunk, targets, targets.count, TARGET_COST)
    return 0


cdef void _fit_chunk(void* raw_args, Chunk chunk) noexcept nogil:
    cdef const Targets* targets = <Targets*>raw_args
    cdef TargetBatch batch
    cdef Py_ssize_t start, i
    cdef int lane
    batch.groups = targets.groups
    clear_merges(&batch)
    for start from chunk.start <= start < chunk.stop by BATCH_SIZE:
        batch.windows, batch.count = targets.windows + start, min(chunk.stop - start, BATCH_SIZE)
        for lane in range(BATCH_SIZE):
            i = start + min(lane, batch.count - 1)
            batch.x[lane] = batch.origin[lane] = targets.x[i]
            # At radius 0, the group at the target has tricube weight 1.
            batch.radius[lane] = max(targets.windows[i].radius, DBL_MIN)
        for lane in range(BATCH_SIZE):
            batch.inverse_radius[lane] = 1 / batch.radius[lane]
        _fit_batch(&batch, targets.fits + start)


cdef void _fit_batch(TargetBatch* batch, double* out) noexcept nogil:
    cdef double[BATCH_SIZE] fits, square_sums
    cdef bint[BATCH_SIZE] needs_centering
    cdef bint is_repeated = False
    cdef const Window* window
    cdef Support support
    cdef Py_ssize_t split
    cdef int lane
    _solve_lines(batch, fits, square_sums)
    for lane in range(batch.count):
        out[lane], window, needs_centering[lane] = fits[lane], batch.windows + lane, False
        # With |z| <= 1, a larger centered sum of squares proves that two groups have weight.
        if not square_sums[lane] > 4 * MIN_WEIGHT * (window.stop - window.start):
            # The groups next to the target are the most likely to have weight.
            support, split = Support(0, 0), min(window.split, window.stop)
            _find_support(batch, lane, max(split, window.start), window.stop, &support)
            _find_support(batch, lane, window.start, split, &support)
            if support.count < 2:
                out[lane] = _fit_degenerate_window(batch.groups, window[0], batch.x[lane], support)
                continue
        if not square_sums[lane] > MIN_CENTERED_FRACTION * batch.sums[SUM_ZZ][lane]:
            needs_centering[lane] = is_repeated = True
            batch.origin[lane] += (
                batch.sums[SUM_Z][lane] / batch.sums[SUM_W][lane] * batch.radius[lane]
            )
    if not is_repeated:
        return
    _solve_lines(batch, fits, square_sums)
    for lane in range(batch.count):
        if needs_centering[lane]:
            out[lane] = fits[lane] if square_sums[lane] > DBL_MIN else _fit_resistant_line(
                batch.groups, batch.windows[lane], batch.x[lane]
            )


cdef void _solve_lines(TargetBatch* batch, double* fits, double* square_sums) noexcept nogil:
    """Write each line's value at its target, and the centered sum of z²."""
    cdef double inverse_weight, mean_z, mean_y, slope
    cdef int lane
    sum_windows(batch)
    for lane in range(BATCH_SIZE):
        inverse_weight = 1 / batch.sums[SUM_W][lane]
        mean_z = batch.sums[SUM_Z][lane] * inverse_weight
        mean_y = batch.sums[SUM_Y][lane] * inverse_weight
        square_sums[lane] = batch.sums[SUM_ZZ][lane] - mean_z * batch.sums[SUM_Z][lane]
        slope = (batch.sums[SUM_ZY][lane] - mean_z * batch.sums[SUM_Y][lane]) / square_sums[lane]
        fits[lane] = mean_y + slope * (
            (batch.x[lane] - batch.origin[lane]) * batch.inverse_radius[lane] - mean_z
        )


cdef void _find_support(
    const TargetBatch* batch, int lane, Py_ssize_t start, Py_ssize_t stop, Support* support
) noexcept nogil:
    """Scan the groups from `start` to `stop`, and skip the nodes whose total weight is too low."""
    cdef const Groups* groups = batch.groups
    cdef const Moments* node
    cdef Py_ssize_t next_start
    cdef int level
    while start < stop and support.count < 2:
        next_start = start
        for level in range(groups.level_count):
            if start & ((<Py_ssize_t>LEAF_SIZE << level) - 1):
                break
            if start + (<Py_ssize_t>LEAF_SIZE << level) > stop:
                break
            node = groups.levels[level] + (start // LEAF_SIZE >> level)
            if get_weight(node) * _bound_tricube(batch, lane, start, node.stop) > MIN_WEIGHT:
                break
            next_start = node.stop
        if next_start == start:
            next_start += 1
            if get_element(groups.sums[start], 0) * _bound_tricube(
                batch, lane, start, next_start
            ) > MIN_WEIGHT:
                support[0] = Support(support.count + 1, start)
        start = next_start


cdef inline double _bound_tricube(
    const TargetBatch* batch, int lane, Py_ssize_t start, Py_ssize_t stop
) noexcept nogil:
    """Return the largest tricube weight in the range of x of the groups `start` to `stop`."""
    cdef double target = batch.x[lane]
    cdef double u = max(batch.groups.x[start] - target, target - batch.groups.x[stop - 1], 0.0)
    u *= batch.inverse_radius[lane]
    cdef double base = 1 - u * u * u
    return base * base * base


cdef double _fit_degenerate_window(
    const Groups* groups, Window window, double target, Support support
) noexcept nogil:
    """Return the fit for a window in which fewer than two groups have weight."""
    cdef const double* x = groups.x
    # The nearest points may omit a group that is as far as the farthest of them.
    window.stop += window.stop < groups.count and x[window.stop] - target <= window.radius
    cdef Py_ssize_t first = window.start, last = window.stop - 1
    cdef Py_ssize_t interior_count = last + 1 - first - (
        (target - x[first] >= window.radius) + (x[last] - target >= window.radius)
    )
    if support.count and (x[support.index] == target or interior_count == 1):
        return _compute_group_mean(groups, support.index)
    if interior_count <= 0:  # The one or two groups are equally far, so they have equal weights.
        return (_compute_group_mean(groups, first) + _compute_group_mean(groups, last)) / 2
    return _fit_resistant_line(groups, window, target)


cdef inline double _compute_group_mean(const Groups* groups, Py_ssize_t index) noexcept nogil:
    cdef double weight = get_element(groups.sums[index], 0)
    if weight > MIN_WEIGHT:
        return get_element(groups.sums[index], 1) / weight
    return groups.medians[index]


cdef inline Py_ssize_t get_sample_index(int i, Py_ssize_t count) noexcept nogil:
    """Return element `i` of up to MAX_SAMPLE_SIZE evenly spaced indices below `count`."""
    return i if count <= MAX_SAMPLE_SIZE else i * (count - 1) // (MAX_SAMPLE_SIZE - 1)


cdef double _select_median_slope(double* slopes, int count, double* scratch) noexcept nogil:
    """Of two middle slopes, return the one nearer to 0, since the other may be an outlier."""
    cdef Py_ssize_t[2] ranks = [(count - 1) // 2, count // 2]
    cdef double[2] middle
    select_ranks(slopes, count, ranks, 2, middle, scratch)
    return middle[0] if fabs(middle[0]) <= fabs(middle[1]) else middle[1]


cdef double _fit_resistant_line(const Groups* groups, Window window, double target) noexcept nogil:
    """Return the repeated-median line of the group medians at `target`, without any weights.

    If a group is at the target and is no outlier from that line, return its median instead: the
    weights have then rejected a step or a sharp bend, which the line cannot follow either.
    """
    cdef double[MAX_SAMPLE_SIZE] z, y, scratch
    cdef double[MAX_SAMPLE_SIZE + SELECTION_PADDING] slopes, values
    cdef Py_ssize_t group_count = window.stop - window.start, index
    cdef int size = min(group_count, MAX_SAMPLE_SIZE), i, j, slope_count, median_count = 0
    for i in range(size):
        index = window.start + get_sample_index(i, group_count)
        z[i] = (groups.x[index] - target) / max(window.radius, DBL_MIN)
        y[i] = groups.medians[index]
    for i in range(size):
        slope_count = 0
        for j in range(size):
            slopes[slope_count] = (y[j] - y[i]) / (z[j] - z[i])
            slope_count += isfinite(slopes[slope_count]) != 0
        if slope_count:
            values[median_count] = _select_median_slope(slopes, slope_count, scratch)
            median_count += 1
    cdef double slope = _select_median_slope(values, median_count, scratch) if median_count else 0
    for i in range(size):
        values[i] = y[i] = y[i] - slope * z[i]
    cdef double fit = select_median(values, size, scratch)
    if window.split == groups.count or groups.x[window.split] != target:
        return fit
    for i in range(size):
        values[i] = fabs(y[i] - fit)
    cdef double cutoff = max(CUTOFF_FACTOR * select_median(values, size, scratch), groups.cutoff)
    cdef double median = groups.medians[window.split]
    return median if size < MIN_ROBUST_WINDOW_SIZE or fabs(median - fit) <= cutoff else fit
