"""The weighted sums over the windows of a batch of consecutive targets, one target per lane.

The leaves that lie on one side of every target and within every window enter through their
moments. The groups near the targets and near the ends of the windows are summed directly.
"""

from libc.float cimport DBL_EPSILON
from libc.math cimport fabs

from robustfast._kernels.core.simd cimport (
    LANES, broadcast, load_double, store, vec, vec_abs, vec_max,
)

cdef extern from * nogil:
    int count_leading_zeros "__builtin_clzll"(unsigned long long value)

cdef enum:
    BATCH_SIZE = 32
    # A range enters through its moments only if it is at most this many times as wide as its
    # distance from the end of each window. Its tricube weights then differ by a factor of at most
    # 32³, which bounds the cancellation in the polynomial for any distribution of x and y.
    MAX_WIDTH_RATIO = 31

cdef enum:  # The sums of t·w, times 1, z, z², y and z·y, for the tricube weights t.
    SUM_W, SUM_Z, SUM_ZZ, SUM_Y, SUM_ZY
    SUM_COUNT

# The groups `start` to `stop` hold the nearest points of a target, and `split` is the first group
# that is not below it. All three increase with the target.
cdef struct Window:
    Py_ssize_t start, split, stop
    double radius

cdef struct TargetBatch:
    const Groups* groups
    const Window* windows
    int count
    # The lanes past `count` repeat the last target. z = (x - origin) / radius.
    double[BATCH_SIZE] x, radius, inverse_radius, origin
    double[SUM_COUNT][BATCH_SIZE] sums
    # The latest merge for each side of the targets, direction and level. Few change per batch.
    Moments[2][2][MAX_LEVEL_COUNT] merges


cdef void clear_merges(TargetBatch* batch) noexcept nogil:
    cdef int i, level
    for i in range(4):
        for level in range(batch.groups.level_count):
            batch.merges[i // 2][i % 2][level].start = -1


cdef void sum_windows(TargetBatch* batch) noexcept nogil:
    cdef Window first = batch.windows[0], last = batch.windows[batch.count - 1]
    cdef Py_ssize_t index = first.start
    cdef int i, lane
    for i in range(SUM_COUNT):
        for lane in range(BATCH_SIZE):
            batch.sums[i][lane] = 0
    if batch.groups.level_count:
        index = _add_side(batch, index, last.start, min(first.split, first.stop), is_right=False)
        index = _add_side(batch, index, max(last.split, last.start), first.stop, is_right=True)
    _add_groups(batch, index, last.stop)


cdef Py_ssize_t _add_side(
    TargetBatch* batch, Py_ssize_t index, Py_ssize_t start, Py_ssize_t stop, bint is_right
) noexcept nogil:
    """Add the leaves from group `start` to `stop`, and the groups from `index` up to them.

    Return the index of the first group that remains.
    """
    cdef Py_ssize_t start_leaf = (start + LEAF_SIZE - 1) // LEAF_SIZE, stop_leaf = stop // LEAF_SIZE
    if start_leaf >= stop_leaf:
        return index
    _add_groups(batch, index, start_leaf * LEAF_SIZE)
    # From the boundary with the most trailing zeros, the nodes shrink in both directions.
    cdef int level = _get_highest_bit(start_leaf ^ stop_leaf)
    cdef Py_ssize_t boundary = stop_leaf >> level << level
    cdef const Moments* left = _merge_leaves(
        batch, boundary, boundary - start_leaf, is_right, is_forward=False
    )
    cdef const Moments* right = _merge_leaves(
        batch, boundary, stop_leaf - boundary, is_right, is_forward=True
    )
    cdef Moments merged
    if left and right and _is_accurate(batch, left.start, right.stop, is_right):
        merge_moments(batch.groups.x, left, right, &merged)
        left, right = &merged, NULL
    _add_range(batch, left, is_right)
    _add_range(batch, right, is_right)
    return stop_leaf * LEAF_SIZE


cdef inline int _get_highest_bit(Py_ssize_t value) noexcept nogil:
    return 63 - count_leading_zeros(value)


cdef const Moments* _merge_leaves(
    TargetBatch* batch, Py_ssize_t boundary, Py_ssize_t leaf_count, bint is_right, bint is_forward
) noexcept nogil:
    """Merge `leaf_count` leaves next to the leaf index `boundary` into few accurate ranges.

    Return the range at the boundary, or NULL if there are no leaves, and add the others.
    """
    cdef const Moments* first = NULL
    cdef const Moments* pending = NULL
    cdef const Moments* node
    cdef Moments* merged
    cdef Py_ssize_t start, stop, size
    cdef int level
    while leaf_count:
        level = _get_highest_bit(leaf_count)
        size = <Py_ssize_t>1 << level
        node = batch.groups.levels[level] + (boundary >> level) - (not is_forward)
        boundary += size if is_forward else -size
        leaf_count -= size
        if pending:
            start, stop = min(pending.start, node.start), max(pending.stop, node.stop)
            if _is_accurate(batch, start, stop, is_right):
                merged = &batch.merges[is_right][is_forward][level]
                if merged.start != start or merged.stop != stop:
                    merge_moments(batch.groups.x, pending, node, merged)
                pending = merged
                continue
            if first:
                _add_range(batch, pending, is_right)
            else:
                first = pending
        pending = node
    if not first:
        return pending
    _add_range(batch, pending, is_right)
    return first


cdef inline bint _is_accurate(
    const TargetBatch* batch, Py_ssize_t start, Py_ssize_t stop, bint is_right
) noexcept nogil:
    # The first window ends first on the right, and the last one on the left.
    cdef int lane = 0 if is_right else batch.count - 1
    cdef double low = batch.groups.x[start], high = batch.groups.x[stop - 1]
    cdef double margin = batch.radius[lane] - fabs((high if is_right else low) - batch.x[lane])
    # Splitting a range cannot improve on the rounding error of the distances.
    return high - low <= MAX_WIDTH_RATIO * max(margin, DBL_EPSILON * batch.radius[lane])


cdef void _add_range(TargetBatch* batch, const Moments* moments, bint is_right) noexcept nogil:
    """Add a range that is accurate or is a node of the tree, which is split until it is."""
    cdef const Moments* children
    cdef int level
    if not moments or not get_weight(moments):
        return
    if _is_accurate(batch, moments.start, moments.stop, is_right):
        _add_moments(batch, moments, is_right)
    elif moments.stop - moments.start == LEAF_SIZE:
        _add_groups(batch, moments.start, moments.stop)
    else:
        level = _get_highest_bit((moments.stop - moments.start) // LEAF_SIZE) - 1
        children = batch.groups.levels[level] + (moments.start // LEAF_SIZE >> level)
        _add_range(batch, children, is_right)
        _add_range(batch, children + 1, is_right)


cdef inline vec _compute_cube_complement(vec margin) noexcept nogil:
    """Return 1 - u³ for `margin` = 1 - u, without cancellation at the end of the window."""
    return margin * (3 + margin * (margin - 3))


cdef inline void _accumulate(TargetBatch* batch, int index, int lane, vec value) noexcept nogil:
    store(&batch.sums[index][lane], load_double(&batch.sums[index][lane]) + value)


cdef void _add_groups(TargetBatch* batch, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
    cdef const double* x = batch.groups.x
    cdef const double* values = <const double*>batch.groups.sums
    cdef vec target, radius, inverse_radius, origin, offset, term, zero = broadcast(0)
    cdef vec sum_w, sum_z, sum_zz, sum_y, sum_zy
    cdef Py_ssize_t i
    cdef int lane
    for lane from 0 <= lane < batch.count by LANES:
        target, radius = load_double(batch.x + lane), load_double(batch.radius + lane)
        inverse_radius = load_double(batch.inverse_radius + lane)
        origin = load_double(batch.origin + lane)
        sum_w = sum_z = sum_zz = sum_y = sum_zy = zero
        for i in range(
            max(start, batch.windows[lane].start),
            min(stop, batch.windows[min(lane + LANES, batch.count) - 1].stop),
        ):
            term = _compute_cube_complement(
                vec_max(radius - vec_abs(x[i] - target), zero) * inverse_radius
            )
            term *= term * term
            offset = x[i] - origin
            sum_w += term * values[2 * i]
            sum_y += term * values[2 * i + 1]
            # In this order, an offset far outside of the window cannot overflow.
            term = term * offset * inverse_radius
            sum_z += term * values[2 * i]
            sum_zy += term * values[2 * i + 1]
            sum_zz += term * offset * values[2 * i]
        _accumulate(batch, SUM_W, lane, sum_w)
        _accumulate(batch, SUM_Z, lane, sum_z)
        _accumulate(batch, SUM_ZZ, lane, sum_zz * inverse_radius)
        _accumulate(batch, SUM_Y, lane, sum_y)
        _accumulate(batch, SUM_ZY, lane, sum_zy)


cdef void _add_moments(TargetBatch* batch, const Moments* moments, bint is_right) noexcept nogil:
    cdef const double* values = <const double*>moments.sums
    # The coefficients of 1 - u³ and of its square, as polynomials in the z of `moments`.
    cdef vec[4] base
    cdef vec[7] square
    cdef vec inverse_radius, distance, scale, step, shift, coefficient
    cdef vec sum_w, sum_z, sum_zz, sum_y, sum_zy
    cdef int lane, p, i
    for lane from 0 <= lane < batch.count by LANES:
        inverse_radius = load_double(batch.inverse_radius + lane)
        distance = vec_abs(moments.center - load_double(batch.x + lane))
        base[0] = _compute_cube_complement(
            (load_double(batch.radius + lane) - distance) * inverse_radius
        )
        # u = distance - step·z.
        distance *= inverse_radius
        scale = moments.width * inverse_radius
        step = -scale if is_right else scale
        base[1] = 3 * distance * distance * step
        base[2] = -3 * distance * step * step
        base[3] = step * step * step
        square[0], square[6] = base[0] * base[0], base[3] * base[3]
        square[1], square[5] = 2 * base[0] * base[1], 2 * base[2] * base[3]
        square[2] = 2 * base[0] * base[2] + base[1] * base[1]
        square[3] = 2 * (base[0] * base[3] + base[1] * base[2])
        square[4] = 2 * base[1] * base[3] + base[2] * base[2]
        sum_w = sum_z = sum_zz = sum_y = sum_zy = broadcast(0)
        for p in range(WEIGHT_DEGREE + 1):
            coefficient = broadcast(-0.0)
            for i in range(4):
                if 0 <= p - i < 7:
                    coefficient += base[i] * square[p - i]
            sum_w += coefficient * values[2 * p]
            sum_y += coefficient * values[2 * p + 1]
            sum_z += coefficient * values[2 * p + 2]
            sum_zy += coefficient * values[2 * p + 3]
            sum_zz += coefficient * values[2 * p + 4]
        # The z of the batch is scale·z + shift.
        shift = (moments.center - load_double(batch.origin + lane)) * inverse_radius
        sum_z *= scale
        _accumulate(batch, SUM_W, lane, sum_w)
        _accumulate(batch, SUM_Z, lane, sum_z + shift * sum_w)
        _accumulate(
            batch, SUM_ZZ, lane, scale * scale * sum_zz + shift * (2 * sum_z + shift * sum_w)
        )
        _accumulate(batch, SUM_Y, lane, sum_y)
        _accumulate(batch, SUM_ZY, lane, scale * sum_zy + shift * sum_y)
