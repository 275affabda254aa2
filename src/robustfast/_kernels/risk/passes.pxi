"""Vectorized passes over the losses that lie between two cutoffs."""

from libc.math cimport NAN
from libc.string cimport memcpy

from robustfast._kernels.core cimport Chunk, ChunkCallback, Workspace, parallel_reduce
from robustfast._kernels.core.simd cimport (
    LANES, broadcast, copy, fill, load_double, mask_between, mask_equal, reduce_max, reduce_sum,
    store, store_float, vec, vec_abs, vec_clip, vec_max, vec_or,
)
from robustfast._kernels.selection cimport VectorView, load_value_at, load_vector_at

# The largest scaled loss stays in this range, so that squares neither overflow nor underflow.
cdef double MAX_SCALED_LOSS = 2.0**400, MIN_SCALED_LOSS = 2.0**-400

# The losses strictly between the cutoffs `low` and `high`, scaled to loss · scale - shift.
cdef struct LossInterval:
    VectorView losses
    const double* weights  # NULL stands for weights of 1. LANES doubles of padding follow them.
    double low, high, scale, shift

# Sums over the scaled losses of a LossInterval. `total` and `sum_of_squares` are weighted.
cdef struct IntervalSums:
    double max_abs, total, sum_of_squares, total_weight, loss_count

# The gradient per unit of weight. Inside the interval, it is intercept + slope · (scaled loss).
cdef struct GradientArgs:
    LossInterval interval
    double at_low, at_high, intercept, slope
    void* out  # An array of the dtype of the losses, or NULL.


cdef inline int sum_interval(
    Workspace* workspace, LossInterval* interval, IntervalSums* sums
) except -1 nogil:
    return _run_pass(workspace, _sum_chunk, interval, interval.losses.n, <double*>sums, 5, 1)


cdef inline double write_gradient(Workspace* workspace, GradientArgs args) except? -1 nogil:
    """Write the gradient. If `args.slope` is 0, return the weighted sum of the interval."""
    cdef double total
    _run_pass(workspace, _dispatch_gradient_chunk, &args, args.interval.losses.n, &total, 1, 0)
    return total


cdef inline int _run_pass(
    Workspace* workspace, ChunkCallback callback, void* args, Py_ssize_t n, double* sums,
    Py_ssize_t sum_count, Py_ssize_t maximum_count,
) except -1 nogil:
    """With a NULL `workspace`, the pass is serial and cannot fail."""
    if workspace:
        copy(sums, parallel_reduce(
            workspace, callback, args, n, row_cost=2, sum_count=sum_count, scratch_size=0,
            maximum_count=maximum_count,
        ), sum_count)
    else:
        callback(args, Chunk(0, n, sums, scratch=NULL))
    return 0


cdef inline vec _load_padded(VectorView losses, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
    """Load one vector. Lanes from `stop` on hold NaN, which fails every comparison."""
    cdef double[LANES] remainder
    cdef Py_ssize_t i
    if start + LANES <= stop:
        return load_vector_at(losses, start)
    fill(remainder, NAN, LANES)
    for i in range(start, stop):
        remainder[i - start] = load_value_at(losses, i)
    return load_double(remainder)


cdef inline vec _mask_inside(LossInterval interval, vec losses, vec values) noexcept nogil:
    return mask_between(losses, broadcast(interval.low), broadcast(interval.high), values)


cdef void _sum_chunk(void* raw_args, Chunk chunk) noexcept nogil:
    cdef LossInterval interval = (<LossInterval*>raw_args)[0]
    cdef vec max_abs = broadcast(0), total = max_abs, sum_of_squares = max_abs
    cdef vec total_weight = max_abs, loss_count = max_abs, losses, scaled, weighted, weights
    cdef Py_ssize_t start
    for start from chunk.start <= start < chunk.stop by LANES:
        losses = _load_padded(interval.losses, start, chunk.stop)
        scaled = losses * broadcast(interval.scale) - broadcast(interval.shift)
        scaled = _mask_inside(interval, losses, vec_clip(scaled, broadcast(MAX_SCALED_LOSS)))
        weighted = scaled
        if interval.weights:
            weights = _mask_inside(interval, losses, load_double(interval.weights + start))
            weighted *= weights
            total_weight += weights
        loss_count += _mask_inside(interval, losses, broadcast(1))
        max_abs = vec_max(max_abs, vec_abs(scaled))
        total += weighted
        sum_of_squares += weighted * scaled
    (<IntervalSums*>chunk.sums)[0] = IntervalSums(
        reduce_max(max_abs), reduce_sum(total), reduce_sum(sum_of_squares),
        reduce_sum(total_weight if interval.weights else loss_count), reduce_sum(loss_count),
    )


cdef void _dispatch_gradient_chunk(void* raw_args, Chunk chunk) noexcept nogil:
    # Constant flags make the compiler specialize the inlined loop for each unweighted case.
    cdef GradientArgs* args = <GradientArgs*>raw_args
    cdef bint is_float32 = args.interval.losses.is_float32
    if args.interval.weights:
        _write_gradient_chunk(args[0], chunk, False, args.slope != 0, has_weights=True)
    elif not args.out:
        _write_gradient_chunk(args[0], chunk, is_float32, has_slope=False, has_weights=False)
    elif is_float32:
        if args.slope:
            _write_gradient_chunk(args[0], chunk, True, has_slope=True, has_weights=False)
        else:
            _write_gradient_chunk(args[0], chunk, True, has_slope=False, has_weights=False)
    elif args.slope:
        _write_gradient_chunk(args[0], chunk, False, has_slope=True, has_weights=False)
    else:
        _write_gradient_chunk(args[0], chunk, False, has_slope=False, has_weights=False)


cdef inline void _write_gradient_chunk(
    GradientArgs args, Chunk chunk, bint is_float32, bint has_slope, bint has_weights
) noexcept nogil:
    cdef Py_ssize_t vector_stop = chunk.stop // LANES * LANES, i
    cdef Py_ssize_t item_size = sizeof(float) if is_float32 else sizeof(double)
    cdef double[LANES] buffer
    cdef vec total = broadcast(0), losses
    args.interval.losses.is_float32 = is_float32
    for i from chunk.start <= i < vector_stop by LANES:
        losses = load_vector_at(args.interval.losses, i)
        total += _store_gradient(args, i, losses, has_slope, has_weights, args.out, i * item_size)
    losses = _load_padded(args.interval.losses, vector_stop, chunk.stop)
    total += _store_gradient(args, vector_stop, losses, has_slope, has_weights, buffer, offset=0)
    chunk.sums[0] = reduce_sum(total)
    if args.out:
        memcpy(
            <char*>args.out + vector_stop * item_size, buffer,
            (chunk.stop - vector_stop) * item_size,
        )


cdef inline vec _store_gradient(
    GradientArgs args, Py_ssize_t start, vec losses, bint has_slope, bint has_weights, void* out,
    Py_ssize_t offset,
) noexcept nogil:
    """Store one vector at a byte `offset`. Without a slope, return its terms of the sum."""
    cdef LossInterval interval = args.interval
    cdef vec scaled = losses * broadcast(interval.scale), gradient = broadcast(args.intercept)
    cdef vec weights = load_double(interval.weights + start) if has_weights else broadcast(1)
    if has_slope:
        gradient = vec_max(
            gradient + broadcast(args.slope) * (scaled - broadcast(interval.shift)), broadcast(0)
        )
    gradient = weights * vec_or(_mask_inside(interval, losses, gradient), vec_or(
        mask_equal(losses, broadcast(interval.low), broadcast(args.at_low)),
        mask_equal(losses, broadcast(interval.high), broadcast(args.at_high)),
    ))
    if out and interval.losses.is_float32:
        store_float(<float*>(<char*>out + offset), gradient)
    elif out:
        store(<double*>(<char*>out + offset), gradient)
    return broadcast(0) if has_slope else _mask_inside(interval, losses, weights * scaled)
