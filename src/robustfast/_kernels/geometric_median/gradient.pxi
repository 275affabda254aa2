"""The passes over one point set: the gradient at the estimate, and the point nearest to it."""

from libc.float cimport DBL_EPSILON, DBL_MAX
from libc.math cimport INFINITY, NAN, fabs, isfinite, sqrt

from robustfast._kernels.core cimport (
    BLOCK_SIZE, Chunk, ChunkCallback, Status, Workspace, parallel_reduce,
)
from robustfast._kernels.core.simd cimport (
    LANES, asum, axpy, broadcast, copy, dot, fill, load_double, mask_greater, reduce_max,
    reduce_sum, round_to_power_of_two, scal, store, vec, vec_max, vec_sqrt,
)
from robustfast._kernels.design cimport (
    DesignView, accumulate_rows, compute_squared_norms, estimate_row_cost, read_rows,
)
from robustfast._kernels.optimize.lbfgs cimport LbfgsHistory

# Weighted points, and the state of the solver. The estimate is `z.center[1:]`, so the rows of `z`
# are the scaled offsets from it to the points. Vectors have p = d + 1 entries; entry 0 is unused.
cdef struct PointSet:
    DesignView z
    const double* weights  # NULL if all are 1.
    Py_ssize_t weight_stride
    Workspace* workspace   # For parallel passes, or NULL to run them serially.
    double* ones
    double* row_buffer
    double* sums
    Py_ssize_t pass_count
    Status status

    # The results of a pass. Lengths are scaled by `z.inverse_scale`, and the weights sum to 1.
    double* negative_gradient    # The weighted sum of the unit vectors to the points.
    double inverse_distance_sum  # Σ weight / distance
    double coincident_weight     # That of the points at the estimate, which those sums exclude.
    double nearest_distance

    # `find_nearest_point` sets the index, and multiplies the weight of 1 / Σ w that a pass leaves.
    Py_ssize_t nearest_index
    double nearest_weight

    LbfgsHistory history

cdef enum:  # The indices of the reductions in a pass. The first is a maximum, the last a vector.
    MAX_INVERSE_DISTANCE, TOTAL_WEIGHT, INVERSE_DISTANCE_SUM, COINCIDENT_WEIGHT
    NEGATIVE_GRADIENT = 8

cdef enum:  # The indices of the reductions in `find_nearest_point`. The first is a maximum.
    NEAREST_REVERSE_INDEX, TIED_WEIGHT, NEAREST_SUM_COUNT

cdef enum:
    SLOW_PASS_COUNT = 40  # Beyond this, rounding error is the likely obstacle to convergence.

# Squared distances outside this range may have underflowed or overflowed.
cdef double MIN_SQUARED_DISTANCE = 1e-280, MAX_SQUARED_DISTANCE = 1e280
cdef double INVERSE_DISTANCE_CAP = 1e200  # It keeps `inverse_distance_sum` finite.
cdef double NEAREST_TIE_RATIO = 1.001  # Squared distances within this ratio count as tied.
cdef double NEAREST_ROUNDING_RATIO = 1 + 1e-12  # Within this ratio, they differ only by rounding.


cdef int evaluate_gradient(PointSet* point_set) except -1 nogil:
    """Make one pass over the points, and write its results to `point_set`."""
    cdef const DesignView* z = &point_set.z
    cdef Py_ssize_t p = z.p, j
    cdef double* negative_gradient = point_set.negative_gradient
    cdef const double* sums = _reduce_points(point_set, _accumulate_gradient, NEGATIVE_GRADIENT + p)
    point_set.pass_count += 1
    copy(negative_gradient, sums + NEGATIVE_GRADIENT, p)
    scal(negative_gradient, 1 / sums[TOTAL_WEIGHT], p)
    point_set.inverse_distance_sum = sums[INVERSE_DISTANCE_SUM] / sums[TOTAL_WEIGHT]
    point_set.coincident_weight = sums[COINCIDENT_WEIGHT] / sums[TOTAL_WEIGHT]
    point_set.nearest_distance = 1 / sums[MAX_INVERSE_DISTANCE]
    point_set.nearest_weight = 1 / sums[TOTAL_WEIGHT]
    if not isfinite(asum(negative_gradient, p)):
        point_set.inverse_distance_sum = negative_gradient[0] = NAN
    # A gradient component cannot vanish if the points differ only by rounding in that coordinate.
    # Ignore the components whose Weiszfeld step is below the precision of the estimate.
    for j in range(1, p if point_set.pass_count > SLOW_PASS_COUNT else 0):
        if fabs(negative_gradient[j]) < (
            DBL_EPSILON * fabs(z.center[j]) * z.inverse_scale[j] * point_set.inverse_distance_sum
        ):
            negative_gradient[j] = 0
    return 0


cdef const double* _reduce_points(
    PointSet* point_set, ChunkCallback callback, Py_ssize_t sum_count
) except NULL nogil:
    """Return the reductions of `callback` over the points. The first is a maximum."""
    cdef const DesignView* z = &point_set.z
    if point_set.workspace:
        return parallel_reduce(
            point_set.workspace, callback, point_set, z.data_row_count,
            row_cost=5 + 2 * estimate_row_cost(z), sum_count=sum_count, scratch_size=z.p,
            maximum_count=1,
        )
    fill(point_set.sums, 0, sum_count)
    callback(point_set, Chunk(0, z.data_row_count, point_set.sums, point_set.row_buffer))
    return point_set.sums


cdef inline double _get_weight(const PointSet* point_set, Py_ssize_t i) noexcept nogil:
    return point_set.weights[i * point_set.weight_stride] if point_set.weights else 1


cdef int find_nearest_point(PointSet* point_set) except -1 nogil:
    """Write `nearest_index`, and `nearest_weight` for all the points tied with that one."""
    cdef const double* sums = _reduce_points(point_set, _accumulate_nearest, NEAREST_SUM_COUNT)
    cdef Py_ssize_t n = point_set.z.data_row_count
    point_set.nearest_index = (n - <Py_ssize_t>sums[NEAREST_REVERSE_INDEX]) % n
    point_set.nearest_weight *= sums[TIED_WEIGHT]
    return 0


cdef void _accumulate_nearest(void* raw_args, Chunk chunk) noexcept nogil:
    """The reverse index of point i is n - i, so the maximum belongs to the first nearest point."""
    cdef const PointSet* point_set = <PointSet*>raw_args
    cdef double[BLOCK_SIZE] squared_distances
    cdef double min_squared_distance = point_set.nearest_distance ** 2
    cdef Py_ssize_t start, row_count, i
    for start from chunk.start <= start < chunk.stop by BLOCK_SIZE:
        row_count = min(BLOCK_SIZE, chunk.stop - start)
        compute_squared_norms(&point_set.z, start, row_count, squared_distances)
        for i in range(row_count):
            if squared_distances[i] <= NEAREST_TIE_RATIO * min_squared_distance:
                chunk.sums[TIED_WEIGHT] += _get_weight(point_set, start + i)
                if chunk.sums[NEAREST_REVERSE_INDEX] == 0 and (
                    squared_distances[i] <= NEAREST_ROUNDING_RATIO * min_squared_distance
                ):
                    chunk.sums[NEAREST_REVERSE_INDEX] = point_set.z.data_row_count - (start + i)


cdef void _accumulate_gradient(void* raw_args, Chunk chunk) noexcept nogil:
    cdef const PointSet* point_set = <PointSet*>raw_args
    cdef double[BLOCK_SIZE + LANES] squared_distances
    cdef double[BLOCK_SIZE + LANES] factors  # The weights, and then weight / distance.
    cdef vec zero = broadcast(0), one = broadcast(1)
    cdef vec max_inverse_distance = zero, total_weight = zero, inverse_distance_sum = zero
    cdef vec squared_distance, inverse_distance, weight, is_in_range, in_range_count
    cdef Py_ssize_t start, row_count, i
    for start from chunk.start <= start < chunk.stop by BLOCK_SIZE:
        row_count = min(BLOCK_SIZE, chunk.stop - start)
        compute_squared_norms(&point_set.z, start, row_count, squared_distances)
        if point_set.weights:
            for i in range(row_count):
                factors[i] = point_set.weights[(start + i) * point_set.weight_stride]
        else:
            fill(factors, 1, row_count)
        store(&squared_distances[row_count], zero)
        store(&factors[row_count], zero)
        in_range_count = zero
        for i from 0 <= i < row_count by LANES:
            squared_distance, weight = load_double(&squared_distances[i]), load_double(&factors[i])
            is_in_range = mask_greater(
                squared_distance, broadcast(MIN_SQUARED_DISTANCE),
                mask_greater(broadcast(MAX_SQUARED_DISTANCE), squared_distance, one),
            )
            inverse_distance = mask_greater(is_in_range, zero, one / vec_sqrt(squared_distance))
            store(&factors[i], weight * inverse_distance)
            max_inverse_distance = vec_max(max_inverse_distance, inverse_distance)
            total_weight += weight
            inverse_distance_sum += weight * inverse_distance
            in_range_count += is_in_range
        accumulate_rows(&point_set.z, start, row_count, factors, chunk.sums + NEGATIVE_GRADIENT)
        for i in range(row_count if reduce_sum(in_range_count) < row_count else 0):
            if not MIN_SQUARED_DISTANCE < squared_distances[i] < MAX_SQUARED_DISTANCE:
                _accumulate_out_of_range_point(point_set, start + i, chunk)
    chunk.sums[MAX_INVERSE_DISTANCE] = max(
        chunk.sums[MAX_INVERSE_DISTANCE], reduce_max(max_inverse_distance)
    )
    chunk.sums[TOTAL_WEIGHT] = reduce_sum(total_weight)
    chunk.sums[INVERSE_DISTANCE_SUM] += reduce_sum(inverse_distance_sum)


cdef void _accumulate_out_of_range_point(
    const PointSet* point_set, Py_ssize_t i, Chunk chunk
) noexcept nogil:
    """Add a point at the estimate, or one whose offset must be rescaled before it is squared."""
    cdef DesignView unscaled = point_set.z
    cdef double* offset = chunk.scratch + 1
    cdef Py_ssize_t d = unscaled.p - 1
    unscaled.inverse_scale = point_set.ones
    read_rows(&unscaled, &i, count=1, out=chunk.scratch, leading_dimension=0)
    cdef double scale = asum(offset, d)
    if scale == 0:
        chunk.sums[COINCIDENT_WEIGHT] += _get_weight(point_set, i)
        return
    scale = round_to_power_of_two(DBL_MAX if scale > DBL_MAX else scale)
    scal(offset, 1 / scale, d)
    cdef double norm = sqrt(dot(offset, offset, d))
    cdef double inverse_distance = min(
        1 / (norm * scale * point_set.z.inverse_scale[1]), INVERSE_DISTANCE_CAP
    )
    axpy(chunk.sums + NEGATIVE_GRADIENT + 1, _get_weight(point_set, i) / norm, offset, d)
    chunk.sums[MAX_INVERSE_DISTANCE] = max(chunk.sums[MAX_INVERSE_DISTANCE], inverse_distance)
    chunk.sums[INVERSE_DISTANCE_SUM] += _get_weight(point_set, i) * inverse_distance
