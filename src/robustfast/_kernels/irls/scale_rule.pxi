"""The criterion of a fit (a loss and a scale rule), and the scale estimates of the residuals."""

from libc.math cimport INFINITY, exp, fabs, sqrt

from robustfast._kernels.core cimport Chunk, ChunkCallback, Workspace, parallel_reduce
from robustfast._kernels.core.simd cimport (
    LANES, broadcast, clip, copy, fill, load_double, reduce_sum, vec, vec_abs, vec_min,
)
from robustfast._kernels.design cimport DesignView, evaluate_rows, get_span_size

cdef enum ScaleRule:
    FIXED, MAD, S_SCALE, TRIMMED

cdef enum:
    MAX_S_SCALE_ITERATIONS = 200

cdef double S_TUNING_CONSTANT = 1.54764  # Gives the bisquare S-estimate a 50% breakdown point.
cdef double MAX_RESIDUAL = 1e140         # Sums of squared residuals then do not overflow.
cdef double MAX_LOG_SCALE_STEP = 64
cdef double MIN_NEWTON_DENOMINATOR = 1e-300  # Prevents a division by zero where ρ is constant.


cdef class Criterion:
    """A loss, and a rule that computes the scale from the residuals."""

    cdef LossParameters loss
    cdef ScaleRule rule
    cdef double rule_parameter  # The last argument of the rule's factory method below.

    @staticmethod
    def create_fixed_scale(Loss loss, double scale):
        return _create_criterion(loss.parameters, FIXED, scale)

    @staticmethod
    def create_mad_scale(Loss loss, double min_initial_scale):
        """`min_initial_scale` is a lower bound on the scale in the first iteration only."""
        return _create_criterion(loss.parameters, MAD, min_initial_scale)

    @staticmethod
    def create_s_scale(double dof_fraction):
        """`dof_fraction` is (n - p) / n, the residual degrees of freedom per row."""
        return _create_criterion(
            LossParameters(BISQUARE, a=S_TUNING_CONSTANT, b=0, c=0), S_SCALE, dof_fraction
        )

    @staticmethod
    def create_trimmed_scale(double support_fraction):
        """`support_fraction` is h / n, the fraction of the rows that are not trimmed."""
        return _create_criterion(LossParameters(CUTOFF, a=1, b=0, c=0), TRIMMED, support_fraction)


cdef Criterion _create_criterion(LossParameters loss, ScaleRule rule, double rule_parameter):
    cdef Criterion criterion = Criterion.__new__(Criterion)
    criterion.loss, criterion.rule, criterion.rule_parameter = loss, rule, rule_parameter
    return criterion


cdef void fill_residuals(
    const DesignView* z, const double* y, const double* beta, Py_ssize_t start, Py_ssize_t stop,
    double* out,
) noexcept nogil:
    """Write y - Zβ to `out[start:stop]`, with MAX_RESIDUAL for NaN and for larger magnitudes."""
    cdef Py_ssize_t span_size = get_span_size(z), span_start, i
    cdef double residual
    for span_start from start <= span_start < stop by span_size:
        evaluate_rows(z, span_start, min(span_size, stop - span_start), beta, out + span_start)
        for i in range(span_start, min(span_start + span_size, stop)):
            residual = y[i] - out[i]
            out[i] = residual if fabs(residual) < MAX_RESIDUAL else MAX_RESIDUAL


cdef struct ScaleArgs:
    const double* residuals  # LANES zeros must follow them.
    const double* weights    # NULL stands for weights of 1.
    double cutoff


cdef inline int _reduce_residuals(
    Workspace* workspace, ChunkCallback callback, ScaleArgs args, Py_ssize_t n, double* sums
) except -1 nogil:
    """Write the two `sums` of `callback`. With a NULL `workspace` it is serial, and cannot fail."""
    if workspace:
        copy(sums, parallel_reduce(workspace, callback, &args, n, row_cost=4, sum_count=2), 2)
    else:
        callback(&args, Chunk(0, n, sums, scratch=NULL))
    return 0


cdef void _sum_bisquare_loss(void* raw_args, Chunk chunk) noexcept nogil:
    """Sum v ρ = v (1 - t³) and v u ρ′ / 6 = v t² (1 - t), with t = 1 - min(|r| / cutoff, 1)²."""
    cdef ScaleArgs args = (<ScaleArgs*>raw_args)[0]
    cdef vec factor = broadcast(1 / args.cutoff), one = broadcast(1), t, v = one
    cdef vec loss_sums = broadcast(0), derivative_sums = loss_sums
    cdef double[LANES] last_weights
    cdef Py_ssize_t i
    if args.weights:
        i = chunk.stop - (chunk.stop - chunk.start) % LANES
        fill(last_weights, 0, LANES)
        copy(last_weights, args.weights + i, chunk.stop - i)
    for i from chunk.start <= i < chunk.stop by LANES:
        t = vec_min(vec_abs(load_double(args.residuals + i)) * factor, one)
        t = one - t * t
        if args.weights:
            v = load_double(args.weights + i if i + LANES <= chunk.stop else &last_weights[0])
        loss_sums += v * (one - t * t * t)
        derivative_sums += v * t * t * (one - t)
    chunk.sums[0], chunk.sums[1] = reduce_sum(loss_sums), reduce_sum(derivative_sums)


cdef void _sum_clipped_squares(void* raw_args, Chunk chunk) noexcept nogil:
    cdef ScaleArgs args = (<ScaleArgs*>raw_args)[0]
    cdef vec squares = broadcast(0), clipped
    cdef Py_ssize_t i
    for i from chunk.start <= i < chunk.stop by LANES:
        clipped = vec_min(vec_abs(load_double(args.residuals + i)), broadcast(args.cutoff))
        squares += clipped * clipped
    chunk.sums[0] = reduce_sum(squares)


cdef double compute_s_scale(
    Workspace* workspace, const double* residuals, const double* sample_weights, Py_ssize_t n,
    double total_loss, double initial_scale, double min_scale, double tol,
) except -1 nogil:
    """Return the s >= `min_scale` that solves Σ v ρ(r/s) = `total_loss`. NULL weights v are 1.

    This is Newton's method on log s, safeguarded by bisection.
    """
    cdef double scale = max(initial_scale, min_scale), low = 0, high = INFINITY
    cdef double max_step = 1, excess, step
    cdef double[2] sums
    for _ in range(MAX_S_SCALE_ITERATIONS):
        _reduce_residuals(
            workspace, _sum_bisquare_loss,
            ScaleArgs(residuals, sample_weights, cutoff=S_TUNING_CONSTANT * scale), n, sums,
        )
        excess = sums[0] - total_loss
        if excess > 0:
            low = scale
        elif scale == min_scale:
            break
        else:
            high = scale
        step = clip(excess / (6 * sums[1] + MIN_NEWTON_DENOMINATOR), max_step)
        max_step = min(2 * max_step, MAX_LOG_SCALE_STEP)
        scale = max(scale * exp(step), min_scale)
        # Convergence is quadratic, so the remaining error is about step².
        if step * step < tol or high < low * (1 + tol):
            break
        if not low < scale < high:
            scale = sqrt(low) * sqrt(high)
    return scale


cdef double compute_trimmed_scale(
    Workspace* workspace, const double* residuals, Py_ssize_t n, Py_ssize_t support_size,
    double cutoff,
) except -1 nogil:
    """Return the root mean square of the `support_size` residuals of least magnitude.

    `cutoff` is the largest of those magnitudes. Each other residual is clipped to it, and cutoff²
    is subtracted afterward.
    """
    cdef double[2] sums
    _reduce_residuals(
        workspace, _sum_clipped_squares, ScaleArgs(residuals, weights=NULL, cutoff=cutoff), n, sums
    )
    return sqrt(max(0, sums[0] - (n - support_size) * cutoff * cutoff) / support_size)


cdef inline Py_ssize_t compute_support_size(double support_fraction, Py_ssize_t n) noexcept nogil:
    return max(1, <Py_ssize_t>(support_fraction * n + 0.5))
