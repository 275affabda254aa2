"""The median of the slopes, or of the intercepts, of the lines from one point to the others."""

from libc.float cimport DBL_MAX
from libc.math cimport INFINITY, fabs

from robustfast._kernels.core cimport parallel_for
from robustfast._kernels.core.simd cimport (
    LANES, broadcast, clip, fill, load_double, mask_equal, mask_greater, round_up, store, vec,
    vec_abs, vec_min,
)
from robustfast._kernels.selection cimport midpoint, sort_columns

cdef enum:  # The side of a pivot on which a point median lies.
    BELOW = -1
    UNDECIDED = 0  # The two middle slopes straddle the pivot.
    ABOVE = 1
    INACTIVE = 2

cdef struct PointSlopeArgs:
    const double* x
    const double* y
    double* out
    Py_ssize_t n
    double x0, y0


cdef inline vec _divide_or_infinity(vec dy, vec dx) noexcept nogil:
    """Return dy / dx, or ∞, which sorts last, if dx is 0 or both differences overflowed."""
    return vec_min(
        mask_greater(vec_abs(dx), broadcast(0), dy / dx)
        + mask_equal(dx, broadcast(0), broadcast(INFINITY)),
        broadcast(INFINITY),
    )


cdef void _compute_all_median_slopes(SweepLine* sweep, double* out) noexcept nogil:
    """Write the n point medians, by sorting a matrix with the slopes of one point per column."""
    cdef Py_ssize_t n = sweep.n, leading_dimension = round_up(n, LANES), pair_count, i, j
    cdef double* slopes = sweep.values  # The matrix may extend into `scratch`.
    cdef vec x, y, dx, pair_counts, zero = broadcast(0)
    for j from 0 <= j < n by LANES:
        x, y, pair_counts = load_double(sweep.x + j), load_double(sweep.y + j), zero
        for i in range(n):
            dx = x - sweep.x[i]
            pair_counts += mask_greater(vec_abs(dx), zero, broadcast(1))
            store(slopes + i * leading_dimension + j, _divide_or_infinity(y - sweep.y[i], dx))
        store(out + j, pair_counts)
    sort_columns(slopes, n, leading_dimension)
    for j in range(n):
        pair_count = <Py_ssize_t>out[j]
        out[j] = midpoint(
            slopes[(pair_count - 1) // 2 * leading_dimension + j],
            slopes[pair_count // 2 * leading_dimension + j],
        )


cdef inline double _compute_intercept(double x0, double y0, double x1, double y1) noexcept nogil:
    cdef double slope = clip((y1 - y0) / (x1 - x0), DBL_MAX)
    # Extrapolating from the point nearer to x = 0 has the smaller rounding error.
    return y1 - x1 * slope if fabs(x1) < fabs(x0) else y0 - x0 * slope


cdef double _compute_median_intercept(SweepLine* sweep, double x0, double y0) noexcept nogil:
    """Return the median intercept of the lines from (x0, y0) to the other points."""
    cdef const double* x = sweep.x
    cdef const double* y = sweep.y
    cdef double* intercepts = sweep.values
    cdef Py_ssize_t pair_count = 0, i
    for i in range(sweep.n):
        intercepts[pair_count] = _compute_intercept(x0, y0, x[i], y[i])
        pair_count += x[i] != x0
    return select_median_of_lowest(sweep, pair_count, pair_count)


cdef double _compute_point_median(SweepLine* sweep, const Point* point) noexcept nogil:
    """Return the median slope (or intercept) from `point` to the other points."""
    if sweep.by_intercept:
        return _compute_median_intercept(sweep, point.x, point.y)
    cdef PointSlopeArgs args = PointSlopeArgs(
        sweep.x, sweep.y, sweep.values, sweep.n, point.x, point.y
    )
    parallel_for(_write_point_slopes, &args, get_chunk_count(sweep.n), sweep.thread_count)
    return select_median_of_lowest(sweep, sweep.n, point.pair_count)


cdef void _write_point_slopes(void* raw_args, Py_ssize_t chunk_index) noexcept nogil:
    cdef PointSlopeArgs args = (<PointSlopeArgs*>raw_args)[0]
    cdef Py_ssize_t start = chunk_index * CHUNK_SIZE, i
    for i from start <= i < min(start + CHUNK_SIZE, args.n) by LANES:
        store(args.out + i, _divide_or_infinity(
            load_double(args.y + i) - args.y0, load_double(args.x + i) - args.x0
        ))


cdef inline bint _is_initially_before(const SweepLine* sweep, double x0, double x1) noexcept nogil:
    """Compare two points at θ = -∞, where the key is x for slopes and 1 / x for intercepts."""
    return x0 > x1 if sweep.by_intercept and (x0 < 0) == (x1 < 0) else x0 < x1


cdef void _find_nearest_slopes(SweepLine* sweep, int side, double* out) noexcept nogil:
    """Write each point's slope (or intercept) that is nearest to the last pivot on one `side`.

    In the order at the pivot, that slope is a tangent from the point to the convex hull of the
    points before it, or of those after it. A monotone chain finds each in amortized O(1) time.
    """
    cdef Point* hull = sweep.spare_points
    cdef double* edge_values = sweep.values  # `side` times the slope from the previous vertex.
    cdef const Point* point
    cdef const Point* vertex
    cdef Py_ssize_t hull_size, index, k
    cdef double value
    cdef bint is_reversed
    fill(out, side * INFINITY, sweep.n)
    for is_reversed in range(2):
        hull_size = 0
        for k in range(sweep.n):
            index = sweep.permutation.order[sweep.n - 1 - k if is_reversed else k]
            point, value = sweep.points + index, INFINITY
            while hull_size:
                vertex = hull + hull_size - 1
                # A pair is above the pivot if it still has its initial order.
                if vertex.x != point.x and (side == ABOVE) == (
                    _is_initially_before(sweep, vertex.x, point.x) != is_reversed
                ):
                    value = side * (
                        _compute_intercept(point.x, point.y, vertex.x, vertex.y)
                        if sweep.by_intercept else _compute_slope(point, vertex)
                    )
                    if hull_size == 1 or value < edge_values[hull_size - 1]:
                        break
                hull_size -= 1
            hull[hull_size], edge_values[hull_size] = point[0], value
            hull_size += 1
            out[index] = side * min(side * out[index], value)
