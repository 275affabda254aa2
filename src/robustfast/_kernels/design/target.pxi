"""The standardized response, and the conversion of coefficients back to the input's units."""

from libc.math cimport fabs, isfinite

from robustfast._kernels.core cimport (
    BLOCK_SIZE, Arena, Chunk, Workspace, allocate_doubles, allocate_struct, create_vector,
    parallel_reduce,
)
from robustfast._kernels.core.simd cimport (
    LANES, asum, clip, fill, round_to_power_of_two, sum_values,
)
from robustfast._kernels.selection.scalar cimport median_of_three, select_deviation, select_rank

cdef enum:
    # The statistics of y only have to limit rounding errors, so a small sample suffices.
    TARGET_SAMPLE_SIZE = 31

# Standardized values are clipped here, where their squares are still finite. A robust fit depends
# only on the sign of so large an outlier.
cdef double MAX_STANDARDIZED_TARGET = 1e100
# `unit` is this quantile of the deviations. It is low, so that many outliers do not inflate it.
cdef double UNIT_QUANTILE = 0.2
# `center` lies between the sample quantiles at `quantile` ± this.
cdef double CENTER_QUANTILE_HALF_WIDTH = 0.25


cdef class Target(Arena):
    """The values (y - center) / unit, centered near the given `quantile` of a sample of y.

    `unit` is a power of two. With `scale_by_range` it comes from the largest deviation in all
    rows, so that no deviation is clipped. Raises FloatingPointError if y is not finite.
    """

    def __init__(self, Design design, y, double quantile, bint scale_by_range=False):
        cdef const double* values = self.borrow_doubles(y, design.data.z.data_row_count)
        self.data = create_target(&self.workspace, design.data, values, quantile, scale_by_range)

    @property
    def center(self):
        return self.data.center

    @property
    def unit(self):
        return self.data.unit

    @property
    def location(self):
        return self.data.location

    @property
    def spread(self):
        return self.data.spread

    def get_values(self):
        """Return the standardized values as an array view."""
        return self.create_view(self.data.values, self.data.n)

    def restore_coefficients(self, beta, center, scale):
        """Return `(coef, intercept)` in the input's units for the standardized solution `beta`.

        `center` and `scale` are the `center` and `inverse_scale` of its design. Raises
        FloatingPointError if the result is not finite.
        """
        cdef Py_ssize_t p = len(beta)
        cdef Arena arena = Arena()
        coef = create_vector(p - 1)
        cdef double* out = arena.borrow_doubles(coef, p - 1)
        cdef double intercept = unstandardize(
            self.data, arena.borrow_doubles(beta, p), arena.borrow_doubles(center, p),
            arena.borrow_doubles(scale, p), p, out,
        )
        if not isfinite(intercept * 0 + asum(out, p - 1)):
            raise FloatingPointError("coef or intercept is not finite in the units of X and y.")
        return coef, intercept


cdef double unstandardize(
    const StandardizedTarget* target, const double* beta, const double* centers,
    const double* inverse_scales, Py_ssize_t p, double* coef,
) noexcept nogil:
    """Write the p - 1 coefficients in the input's units, and return the intercept."""
    cdef double intercept = beta[0] * inverse_scales[0]
    cdef Py_ssize_t j
    for j in range(1, p):
        coef[j - 1] = beta[j] * inverse_scales[j] * target.unit + 0.0  # This turns -0.0 into 0.0.
    # This loop stores nothing. With a store, the compiler would choose between a fused and an
    # unfused sum by the distance between the arrays, so the last bit would vary between calls.
    for j in range(1, p):
        intercept -= beta[j] * (inverse_scales[j] * centers[j])
    return target.center + target.unit * intercept


cdef class Targets(Arena):
    """Several `Target` objects that share a design."""

    def __init__(self, list items):
        cdef Py_ssize_t k
        self.items, self.count = items, len(items)
        self.values = <const double**>self.allocate_bytes(self.count * sizeof(double*))
        for k in range(self.count):
            self.values[k] = (<Target?>items[k]).data.values


cdef StandardizedTarget* create_target(
    Workspace* workspace, WeightedDesign* design, const double* y, double quantile,
    bint scale_by_range,
) except NULL nogil:
    target = <StandardizedTarget*>allocate_struct(workspace, sizeof(StandardizedTarget))
    cdef Py_ssize_t n = design.z.data_row_count, k
    cdef Py_ssize_t[TARGET_SAMPLE_SIZE] row_indices
    cdef double[TARGET_SAMPLE_SIZE] sample
    cdef double location = 0, spread
    target.n, target.raw_values = n, y
    draw_stratified_rows(design, TARGET_SAMPLE_SIZE, row_indices)
    for k in range(TARGET_SAMPLE_SIZE):
        sample[k] = target.raw_values[row_indices[k]]
    if design.z.inverse_scale[0] != 0:
        location = _select_sample_quantile(sample, quantile)
        # Subtracting the typical value nearest 0 causes the least rounding error.
        target.center = median_of_three(
            0, _select_sample_quantile(sample, quantile - CENTER_QUANTILE_HALF_WIDTH),
            _select_sample_quantile(sample, quantile + CENTER_QUANTILE_HALF_WIDTH),
        )
    spread = select_deviation(sample, TARGET_SAMPLE_SIZE, location, 0.5)
    for k in range(TARGET_SAMPLE_SIZE):
        sample[k] = target.raw_values[row_indices[k]]
    target.unit = select_deviation(sample, TARGET_SAMPLE_SIZE, location, UNIT_QUANTILE)

    target.values = allocate_doubles(workspace, n + LANES)
    fill(target.values + n, 0, LANES)  # Kernels read whole vectors.
    if target.unit == 0 or scale_by_range:
        for k in range(n):
            target.values[k] = target.raw_values[k]
        # The quantile 1 - 0.5 / n is the maximum.
        target.unit = select_deviation(
            target.values, n, location, 1 - 0.5 / n if scale_by_range else UNIT_QUANTILE
        )
    target.unit = round_to_power_of_two(target.unit or fabs(location) or 1)
    target.location = clip((location - target.center) / target.unit, MAX_STANDARDIZED_TARGET)
    target.spread = min(spread / target.unit, MAX_STANDARDIZED_TARGET) or 1
    parallel_reduce(design.workspace, _standardize_target, target, n, row_cost=10, sum_count=1)
    return target


cdef inline double _select_sample_quantile(double* sample, double quantile) noexcept nogil:
    """Return this quantile, clipped to [0, 1], of the sample. Reorders `sample`."""
    cdef double rank = median_of_three(0, quantile * TARGET_SAMPLE_SIZE, TARGET_SAMPLE_SIZE - 1)
    return select_rank(sample, TARGET_SAMPLE_SIZE, <Py_ssize_t>rank)


cdef void _standardize_target(void* raw_args, Chunk chunk) noexcept nogil:
    """Write the standardized values. The sum is NaN if y is not finite, and 0 otherwise."""
    cdef StandardizedTarget* target = <StandardizedTarget*>raw_args
    cdef const double* raw_values = target.raw_values
    cdef double* values = target.values
    cdef double center = target.center, factor = 1 / target.unit
    cdef double[BLOCK_SIZE] zero_if_finite
    cdef Py_ssize_t start, count, i
    for start from chunk.start <= start < chunk.stop by BLOCK_SIZE:
        count = min(BLOCK_SIZE, chunk.stop - start)
        for i in range(count):
            zero_if_finite[i] = raw_values[start + i] * 0
            values[start + i] = clip(
                (raw_values[start + i] - center) * factor, MAX_STANDARDIZED_TARGET
            )
        chunk.sums[0] += sum_values(zero_if_finite, count)
