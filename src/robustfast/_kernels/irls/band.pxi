"""Quantiles of |r|, from the band of rows whose |r| is near an estimate, or from all rows."""

from libc.math cimport INFINITY, fabs
from libc.string cimport memmove

from robustfast._kernels.core cimport (
    Chunk, MemoryBlock, allocate_doubles, allocate_indices,
    parallel_reduce, release_blocks,
)
from robustfast._kernels.core.simd cimport fill, sum_values
from robustfast._kernels.design cimport WeightedDesign, get_weights_at
from robustfast._kernels.selection cimport WEIGHT_SUM_TOLERANCE, select_by_weight

cdef enum:
    MIN_BANDED_ROW_COUNT = 2000  # With fewer rows, selection among all of them is faster.
    BAND_SEGMENT_SIZE = 4096     # Each segment of rows collects its own indices.
    BAND_GROUP_SIZE = 32         # A vectorized test skips a group with no row in the band.

# The first half-width of a band relative to the estimate, and its growth if it misses the quantile.
cdef double MIN_BAND_WIDTH = 0.003, BAND_GROWTH_FACTOR = 7
cdef double MAX_BAND_WIDTH = 0.2

# The rows with low <= |r| <= high.
cdef struct ResidualBand:
    WeightedDesign* design
    const double* residuals
    double low, high
    Py_ssize_t* row_indices
    Py_ssize_t* segment_row_counts
    Py_ssize_t row_count
    double* weights
    double total_weight
    double weight_below  # The total weight of the rows with |r| < low.


cdef ResidualBand collect_band(
    WeightedDesign* design, const double* residuals, double center, double half_width
) except * nogil:
    """Return the rows whose |r| is within `half_width` of `center`. The caller releases them."""
    cdef Py_ssize_t n = design.z.data_row_count, k
    cdef Py_ssize_t segment_count = (n + BAND_SEGMENT_SIZE - 1) // BAND_SEGMENT_SIZE
    cdef ResidualBand band
    band.design, band.residuals, band.row_count = design, residuals, 0
    band.low, band.high = center - half_width, center + half_width
    band.row_indices = allocate_indices(design.workspace, n)
    band.segment_row_counts = allocate_indices(design.workspace, segment_count)
    band.weight_below = parallel_reduce(
        design.workspace, _collect_band_chunk, &band, n, row_cost=4, sum_count=1, scratch_size=0,
        maximum_count=0, grain_size=BAND_SEGMENT_SIZE,
    )[0]
    for k in range(segment_count):
        memmove(
            band.row_indices + band.row_count, band.row_indices + k * BAND_SEGMENT_SIZE,
            band.segment_row_counts[k] * sizeof(Py_ssize_t),
        )
        band.row_count += band.segment_row_counts[k]
    band.weights = allocate_doubles(design.workspace, band.row_count)
    for k in range(band.row_count):
        band.weights[k] = get_weights_at(design, band.row_indices[k])[0]
    band.total_weight = sum_values(band.weights, band.row_count)
    return band


cdef void _collect_band_chunk(void* raw_args, Chunk chunk) noexcept nogil:
    cdef ResidualBand* band = <ResidualBand*>raw_args
    cdef double low = band.low, high = band.high, magnitude, weight
    cdef double[BAND_GROUP_SIZE] weights_below
    cdef const double* weights
    cdef const double* residuals
    cdef Py_ssize_t* row_indices = NULL
    cdef Py_ssize_t start, group_size, match_count, row_count = 0, i
    fill(weights_below, 0, BAND_GROUP_SIZE)
    for start from chunk.start <= start < chunk.stop by BAND_GROUP_SIZE:
        if start % BAND_SEGMENT_SIZE == 0:
            row_indices, row_count = band.row_indices + start, 0
        group_size, match_count = min(BAND_GROUP_SIZE, chunk.stop - start), 0
        weights, residuals = get_weights_at(band.design, start), band.residuals + start
        for i in range(group_size):
            magnitude, weight = fabs(residuals[i]), weights[i]
            weights_below[i] += weight if magnitude < low else 0
            match_count += (magnitude >= low) & (magnitude <= high)
        for i in range(group_size if match_count else 0):
            row_indices[row_count] = start + i
            row_count += (fabs(residuals[i]) >= low) & (fabs(residuals[i]) <= high)
        band.segment_row_counts[start // BAND_SEGMENT_SIZE] = row_count
    for i in range(BAND_GROUP_SIZE):
        chunk.sums[0] += weights_below[i]


cdef double search_abs_quantile(
    WeightedDesign* design, const double* residuals, double level, double estimate
) except -1 nogil:
    """Return a quantile of |r| under the design's weights, or 0 if it is not near `estimate`."""
    cdef MemoryBlock* mark = design.workspace.last_block
    cdef double target_weight = level * design.total_weight, remaining_weight, quantile = 0
    cdef double tolerance = WEIGHT_SUM_TOLERANCE * target_weight, width = MIN_BAND_WIDTH
    cdef double* values
    cdef Py_ssize_t i
    if design.z.data_row_count < MIN_BANDED_ROW_COUNT or estimate == 0:
        return 0
    while quantile == 0 and width < MAX_BAND_WIDTH:
        band = collect_band(design, residuals, estimate, width * estimate)
        remaining_weight = target_weight - band.weight_below
        # At an end of the band, the result could be a midpoint with a row outside it.
        if 2 * tolerance < remaining_weight < band.total_weight - 2 * tolerance:
            values = allocate_doubles(design.workspace, band.row_count)
            for i in range(band.row_count):
                values[i] = fabs(residuals[band.row_indices[i]])
            quantile = select_weighted_value(
                values, band.weights, band.row_count, remaining_weight, tolerance
            )
        release_blocks(design.workspace, mark)
        width *= BAND_GROWTH_FACTOR
    return quantile


cdef double compute_weighted_abs_quantile(
    WeightedDesign* design, const double* residuals, double level, double* scratch
) noexcept nogil:
    """Return a quantile of |r| under frequency weights, from all rows. `scratch` has length 2n."""
    cdef Py_ssize_t n = design.z.data_row_count, i
    cdef double target_weight = level * design.total_weight
    for i in range(n):
        scratch[i], scratch[n + i] = fabs(residuals[i]), design.weights[i]
    return select_weighted_value(
        scratch, scratch + n, n, target_weight, WEIGHT_SUM_TOLERANCE * target_weight
    )


cdef double select_weighted_value(
    double* values, double* weights, Py_ssize_t n, double target_weight, double tolerance
) noexcept nogil:
    """Return the value at the cumulative weight `target_weight`. Both arrays are overwritten."""
    result = select_by_weight(values, weights, n, target_weight - tolerance)
    # If exactly the target weight is at or below that value, the result is a midpoint.
    if result.lower_weight + result.equal_weight > target_weight + tolerance:
        return result.value
    return (result.value + result.next_value) / 2 if result.next_value < INFINITY else result.value
