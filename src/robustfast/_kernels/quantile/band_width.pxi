"""The band's width at each row: the variance of the value that a sample's fit predicts there.

The error of the sample's β is about H⁻¹ Σ ±w z, where H is the sample's Hessian. A few random
draws of the signs estimate the variance of z·β, up to a common factor, in O(p) per row. If
it varies between the rows little more than the draws explain, a constant replaces it.
"""

from libc.float cimport DBL_EPSILON
from libc.math cimport fabs, sqrt

from robustfast._kernels.core cimport (
    BLOCK_SIZE, Chunk, MemoryBlock, allocate_doubles, allocate_zeros, parallel_reduce,
    release_blocks,
)
from robustfast._kernels.core.random cimport hash_to_uniform
from robustfast._kernels.core.simd cimport LANES, axpy, copy, dot, fill, sum_values
from robustfast._kernels.design cimport (
    DesignView, WeightedDesign, accumulate_rows, compute_gram, draw_stratified_rows,
    estimate_row_cost, predict_rows, read_rows,
)
from robustfast._kernels.linalg cimport (
    Cholesky, assign_cholesky, create_cholesky, factor_cholesky, solve_cholesky,
)
from robustfast._kernels.selection.scalar cimport select_deviation

cdef enum:
    MAX_DRAW_COUNT = 8
    CONCENTRATION_SAMPLE_SIZE = 256

# A direction that the sample does not span gets a huge variance: the right-hand side has jitter in
# it, and H only the ridge. Both are relative to the contribution of one row.
cdef double HESSIAN_RIDGE = 1e-8
cdef double DRAW_JITTER = 1e-3
cdef double DIAGONAL_INFLATION = 1e-12  # It keeps H positive definite despite rounding errors.
cdef double MAX_VARIANCE = 1e4  # A row with a larger variance is in every band.
cdef double MIN_VARIANCE = 1e-30  # It prevents a division by 0.
# A hat value is high if it exceeds both this multiple of the mean, p / n, and this fraction of
# the tail probability.
cdef double HIGH_LEVERAGE_MEAN_FACTOR = 6
cdef double HIGH_LEVERAGE_TAIL_FRACTION = 0.25
# The variance counts as constant if its squared coefficient of variation in the sample is lower.
# Eight draws alone cause up to 0.25.
cdef double MAX_CONSTANT_DISPERSION = 0.6
# A column is concentrated if one sampled row has this fraction of its sum of squared deviations.
# That fraction is about 0.04 for a normal column.
cdef double MIN_CONCENTRATED_FRACTION = 0.15


cdef struct PredictionVariance:
    Py_ssize_t draw_count  # 0 until `estimate_prediction_variance` runs
    double* errors  # (draw_count, p), random draws of the error of β
    bint is_constant
    int cached_count
    const DesignView* cached_designs[2]
    double* cached_variances[2]

cdef struct DrawArgs:
    const DesignView* z
    const double* scales
    Py_ssize_t draw_count

cdef struct VarianceArgs:
    PredictionVariance* variance
    const DesignView* z
    double* out


cdef int estimate_prediction_variance(
    PredictionVariance* variance, LinearProgram* sample, const double* residuals
) except -1 nogil:
    cdef DesignView* z = &sample.design.z
    cdef Py_ssize_t n = z.data_row_count, i
    cdef MemoryBlock* mark = sample.design.workspace.last_block
    cdef double* scratch = allocate_doubles(sample.design.workspace, 3 * n)
    cdef double* curvatures = scratch + n
    cdef double* sqrt_weights = scratch + 2 * n
    variance.draw_count = MAX_DRAW_COUNT // 2 if z.p <= 4 else MAX_DRAW_COUNT

    # A fitted value that depends on a few sampled rows, as in a rare category, is unreliable. Such
    # rows have high hat values, and get a curvature of 0. The first draws estimate the hat values:
    # they leave draw_count · hat value / weight in `curvatures`.
    for i in range(n):
        sqrt_weights[i] = sqrt(sample.weights[i])
    _draw_errors(variance, sample, curvatures=sample.weights, scales=sqrt_weights)
    compute_design_variances(variance, sample.design, curvatures)
    # Large errors reveal a direction that the sample does not span.
    variance.is_constant = (
        n * dot(curvatures, curvatures, n)
        < (1 + MAX_CONSTANT_DISPERSION) * sum_values(curvatures, n) ** 2
        and dot(variance.errors, variance.errors, variance.draw_count * z.p)
        < MAX_VARIANCE * sum_values(curvatures, n) / n
    )
    if variance.is_constant:
        release_blocks(sample.design.workspace, mark)
        return 0
    cdef double tail_probability = min(sample.quantile, 1 - sample.quantile)
    cdef double max_leverage = variance.draw_count * max(
        tail_probability * HIGH_LEVERAGE_TAIL_FRACTION, HIGH_LEVERAGE_MEAN_FACTOR * z.p / n
    )
    copy(scratch, residuals, n)
    cdef double residual_scale = select_deviation(scratch, n, center=0, fraction=0.5) or 1
    for i in range(n):
        curvatures[i] = (
            sample.weights[i] * residual_scale / max(fabs(residuals[i]), residual_scale)
            if sample.weights[i] * curvatures[i] < max_leverage else 0
        )
    _draw_errors(variance, sample, curvatures, scales=sample.weights)
    release_blocks(sample.design.workspace, mark)
    return 0


cdef int _draw_errors(
    PredictionVariance* variance, LinearProgram* sample, const double* curvatures,
    const double* scales,
) except -1 nogil:
    """Set each row of `errors` to (Zᵀ diag(curvatures) Z)⁻¹ Σ ±scale · z."""
    cdef WeightedDesign* design = sample.design
    cdef Py_ssize_t n = design.z.data_row_count, p = design.z.p, j, k
    cdef MemoryBlock* mark = design.workspace.last_block
    cdef Cholesky* cholesky = create_cholesky(design.workspace, p)
    cdef double ridge = HESSIAN_RIDGE * design.total_weight / n
    cdef double mean_scale = sum_values(scales, n) / n
    cdef double* error
    assign_cholesky(cholesky, compute_gram(design, curvatures, n))
    for j in range(p):
        cholesky.matrix[j * (cholesky.leading_dimension + 1)] *= 1 + DIAGONAL_INFLATION
        cholesky.matrix[j * (cholesky.leading_dimension + 1)] += ridge
    factor_cholesky(cholesky, tolerance=0)
    cdef DrawArgs args = DrawArgs(&design.z, scales, variance.draw_count)
    cdef const double* sums = parallel_reduce(
        design.workspace, _sum_signed_rows, &args, n,
        row_cost=variance.draw_count * estimate_row_cost(&design.z),
        sum_count=variance.draw_count * p,
    )
    copy(variance.errors, sums, variance.draw_count * p)
    for k in range(variance.draw_count):
        error = variance.errors + k * p
        for j in range(p):
            error[j] += (
                DRAW_JITTER * mean_scale * (hash_to_uniform(~(k * p + j)) - 0.5)
                * design.z.inverse_scale[j]
            )
        solve_cholesky(cholesky, error)
    release_blocks(design.workspace, mark)
    return 0


cdef void _sum_signed_rows(void* raw_args, Chunk chunk) noexcept nogil:
    """Sum ±scale · z for each draw. Bit k of a row's hash is its sign in draw k."""
    cdef DrawArgs* args = <DrawArgs*>raw_args
    cdef int[BLOCK_SIZE] hashes
    cdef double[BLOCK_SIZE] factors
    cdef Py_ssize_t start, count, i
    cdef int k
    for start from chunk.start <= start < chunk.stop by BLOCK_SIZE:
        count = min(BLOCK_SIZE, chunk.stop - start)
        for i in range(count):
            hashes[i] = <int>((1 << MAX_DRAW_COUNT) * hash_to_uniform(start + i))
        for k in range(args.draw_count):
            for i in range(count):
                factors[i] = (2 * (hashes[i] >> k & 1) - 1) * args.scales[start + i]
            accumulate_rows(args.z, start, count, factors, chunk.sums + k * args.z.p)


cdef bint has_concentrated_column(WeightedDesign* design) except -1 nogil:
    """Return whether few rows determine some coefficient, as for a rare category or a heavy tail.

    This costs far less than `estimate_prediction_variance`, but examines only single columns.
    """
    cdef MemoryBlock* mark = design.workspace.last_block
    cdef Py_ssize_t p = design.z.p, j, k
    cdef Py_ssize_t[CONCENTRATION_SAMPLE_SIZE] row_indices
    cdef double* row = allocate_zeros(design.workspace, 4 * p)
    cdef double* origin = row + p
    cdef double* sums = row + 2 * p
    cdef double* maxima = row + 3 * p
    cdef bint is_concentrated = False
    draw_stratified_rows(design, CONCENTRATION_SAMPLE_SIZE, row_indices)
    for k in range(CONCENTRATION_SAMPLE_SIZE):
        read_rows(&design.z, &row_indices[k], count=1, out=row, leading_dimension=0)
        axpy(origin, 1.0 / CONCENTRATION_SAMPLE_SIZE, row, p)
    for k in range(CONCENTRATION_SAMPLE_SIZE):
        read_rows(&design.z, &row_indices[k], count=1, out=row, leading_dimension=0)
        for j in range(p):
            row[j] = (row[j] - origin[j]) * (row[j] - origin[j])
            sums[j] += row[j]
            maxima[j] = max(maxima[j], row[j])
    for j in range(1, p):
        is_concentrated |= design.z.inverse_scale[j] != 0 and (
            maxima[j] >= MIN_CONCENTRATED_FRACTION * sums[j]
            or sums[j] <= DBL_EPSILON * origin[j] * origin[j]
        )
    release_blocks(design.workspace, mark)
    return is_concentrated


cdef int cache_variances(PredictionVariance* variance, WeightedDesign* design) except -1 nogil:
    """Store the variances of all rows of `design`. The cache holds at most two designs."""
    if variance.is_constant:
        return 0
    cdef double* variances = allocate_doubles(design.workspace, design.z.data_row_count + LANES)
    fill(variances + design.z.data_row_count, 0, LANES)  # `create_band` reads whole vectors.
    compute_design_variances(variance, design, variances)
    variance.cached_designs[variance.cached_count] = &design.z
    variance.cached_variances[variance.cached_count] = variances
    variance.cached_count += 1
    return 0


cdef int compute_design_variances(
    PredictionVariance* variance, WeightedDesign* design, double* out
) except -1 nogil:
    """Run `compute_variances` on all data rows."""
    cdef VarianceArgs args = VarianceArgs(variance, &design.z, out)
    parallel_reduce(
        design.workspace, _compute_chunk_variances, &args, design.z.data_row_count,
        row_cost=1 + count_variance_products(variance) * estimate_row_cost(&design.z),
    )
    return 0


cdef inline Py_ssize_t count_variance_products(PredictionVariance* variance) noexcept nogil:
    """Return the number of products per row that `compute_variances` needs."""
    return 0 if variance.is_constant or variance.cached_count else variance.draw_count


cdef const double* compute_variances(
    PredictionVariance* variance, const DesignView* z, Py_ssize_t start, Py_ssize_t count,
    double* out,
) noexcept nogil:
    """Return Σ (z·error)² over the draws for up to BLOCK_SIZE rows, in the cache or in `out`."""
    cdef double[BLOCK_SIZE] prediction_errors
    cdef Py_ssize_t i, k
    for k in range(variance.cached_count):
        if z == variance.cached_designs[k]:
            return variance.cached_variances[k] + start
    fill(out, variance.is_constant, count)
    for k in range(0 if variance.is_constant else variance.draw_count):
        predict_rows(z, start, count, variance.errors + k * z.p, prediction_errors)
        for i in range(count):
            out[i] += prediction_errors[i] * prediction_errors[i]
    return out


cdef void convert_to_scores(
    double* variances, const double* residuals, Py_ssize_t count
) noexcept nogil:
    """Overwrite `variances` with residual² / variance, which is low if a sign may change."""
    cdef Py_ssize_t i
    for i in range(count):
        variances[i] = (
            residuals[i] * residuals[i] / (variances[i] + MIN_VARIANCE)
            if variances[i] < MAX_VARIANCE else 0.0
        )


cdef void _compute_chunk_variances(void* raw_args, Chunk chunk) noexcept nogil:
    cdef VarianceArgs* args = <VarianceArgs*>raw_args
    cdef double[BLOCK_SIZE] buffer
    cdef Py_ssize_t start, count
    for start from chunk.start <= start < chunk.stop by BLOCK_SIZE:
        count = min(BLOCK_SIZE, chunk.stop - start)
        copy(
            args.out + start, compute_variances(args.variance, args.z, start, count, buffer), count
        )
