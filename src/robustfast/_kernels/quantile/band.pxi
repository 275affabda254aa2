"""The preprocessing band: the rows near a fit, with all others aggregated into a linear term.

The loss of a row is linear in β while its residual keeps its sign. The restricted objective is a
lower bound of the full one, and equal to it while all aggregated residuals keep their signs. So a
restricted optimum at which they do is an optimum of the full program.
"""

from libc.stdint cimport int8_t, uint64_t
from libc.string cimport memcpy

from robustfast._kernels.core cimport (
    BLOCK_SIZE, Chunk, Workspace, allocate_bytes, allocate_doubles, allocate_indices,
    allocate_struct, parallel_reduce,
)
from robustfast._kernels.core.simd cimport (
    LANES, axpy, broadcast, copy, fill, load_double, mask_greater, reduce_sum, store, sum_values,
    vec, vec_or,
)
from robustfast._kernels.design cimport (
    DesignView, WeightedDesign, accumulate_indexed_rows, accumulate_rows, estimate_row_cost,
    get_weights_at, predict_rows, set_weights, take_rows,
)
from robustfast._kernels.selection.scalar cimport gather

cdef uint64_t LOWEST_BITS = 0x0101010101010101  # All are set in eight `signs` of ±1.


cdef struct Band:
    LinearProgram* program
    PredictionVariance* variance
    int8_t* signs        # the residual's sign for an aggregated row, and 0 in the band
    double* linear_term  # Σ w ρ'(r) z over the aggregated rows
    Py_ssize_t row_count
    Py_ssize_t* block_row_counts  # the band's row count in each block of BLOCK_SIZE rows
    # These are the arguments of the chunk callbacks.
    const double* beta
    double threshold, included_sign, tolerance
    Py_ssize_t* block_offsets
    Py_ssize_t* row_indices


cdef Band* create_band(
    LinearProgram* program, const double* beta, double threshold, PredictionVariance* variance,
    double included_sign,
) except NULL nogil:
    """Select the rows whose score at `beta` is at most `threshold`.

    If `variance` is NULL, the score is the squared residual. If `included_sign` is ±1 rather
    than 0, the band also includes all rows whose residuals have that sign.
    """
    cdef Workspace* workspace = program.design.workspace
    band = <Band*>allocate_struct(workspace, sizeof(Band))
    cdef DesignView* z = &program.design.z
    band.program, band.variance, band.threshold = program, variance, threshold
    band.beta, band.included_sign = beta, included_sign
    cdef Py_ssize_t product_count = 2 + count_variance_products(variance) if variance else 2
    band.signs = <int8_t*>allocate_bytes(workspace, z.data_row_count)
    band.block_row_counts = allocate_indices(workspace, z.data_row_count // BLOCK_SIZE + 1)
    band.linear_term = allocate_doubles(workspace, z.p)
    cdef double* sums = parallel_reduce(
        program.design.workspace, _partition_rows, band, z.data_row_count,
        row_cost=20 + product_count * estimate_row_cost(z), sum_count=z.p + 1,
    )
    band.row_count = <Py_ssize_t>sums[z.p]
    copy(band.linear_term, sums, z.p)
    return band


cdef LinearProgram* create_restricted_program(Band* band) except NULL nogil:
    cdef Workspace* workspace = band.program.design.workspace
    cdef WeightedDesign* design = band.program.design
    cdef Py_ssize_t block_count = (design.z.data_row_count + BLOCK_SIZE - 1) // BLOCK_SIZE
    cdef Py_ssize_t count = 0, k
    cdef Py_ssize_t* row_indices = allocate_indices(workspace, band.row_count)
    cdef double* weights = NULL
    band.row_indices, band.block_offsets = row_indices, allocate_indices(workspace, block_count)
    for k in range(block_count):
        band.block_offsets[k] = count
        count += band.block_row_counts[k]
    parallel_reduce(workspace, _write_row_indices, band, design.z.data_row_count, row_cost=4)
    cdef WeightedDesign* band_design = take_rows(design, row_indices, count)
    if design.weights:
        weights = allocate_doubles(workspace, count)
        gather(weights, design.weights, row_indices, count)
    set_weights(band_design, weights)
    cdef LinearProgram* restricted = restrict_to_rows(band.program, band_design, row_indices)
    axpy(restricted.linear_term, 1, band.linear_term, design.z.p)
    return restricted


cdef Py_ssize_t add_violators(Band* band, const double* beta, double tolerance) except -1 nogil:
    """Add the aggregated rows whose residuals have changed sign, and return their count."""
    cdef DesignView* z = &band.program.design.z
    band.beta, band.tolerance = beta, tolerance
    cdef double* sums = parallel_reduce(
        band.program.design.workspace, _collect_violators, band, z.data_row_count,
        row_cost=5 + estimate_row_cost(z), sum_count=z.p + 1,
    )
    axpy(band.linear_term, -1, sums, z.p)
    band.row_count += <Py_ssize_t>sums[z.p]
    return <Py_ssize_t>sums[z.p]


cdef void expand_duals(Band* band, double* duals) noexcept nogil:
    """Expand the band's duals, at the front of `duals`, in place to those of all data rows."""
    cdef WeightedDesign* design = band.program.design
    cdef double quantile = band.program.quantile
    cdef Py_ssize_t i, k = band.row_count
    for i in reversed(range(design.z.data_row_count)):
        if band.signs[i] == 0:
            k -= 1
            duals[i] = duals[k]
        else:
            duals[i] = (quantile - (band.signs[i] < 0)) * get_weights_at(design, i)[0]


cdef void _partition_rows(void* raw_args, Chunk chunk) noexcept nogil:
    """Write `signs`. The sums are the linear term (p values) and the band's row count."""
    cdef Band* band = <Band*>raw_args
    cdef const DesignView* z = &band.program.design.z
    cdef const double* beta = band.beta
    cdef double quantile = band.program.quantile, threshold = band.threshold
    cdef double[BLOCK_SIZE] residuals, variance_buffer, slopes, block_signs
    cdef const double* variances = variance_buffer
    cdef const double* weights
    cdef int8_t* signs
    cdef Py_ssize_t start, count, i
    cdef bint has_variances = band.variance != NULL and not band.variance.is_constant
    cdef vec positive_sign = broadcast(band.included_sign != 1)
    cdef vec negative_sign = broadcast(-1.0 * (band.included_sign != -1))
    cdef vec zero = broadcast(0), residual, variance, sign, aggregated_count
    fill(variance_buffer, 1, BLOCK_SIZE)
    for start from chunk.start <= start < chunk.stop by BLOCK_SIZE:
        count = min(BLOCK_SIZE, chunk.stop - start)
        weights = get_weights_at(band.program.design, start)
        signs = band.signs + start
        fill(residuals + count, 0, BLOCK_SIZE - count)
        compute_block_residuals(band.program, beta, start, count, residuals)
        if has_variances:
            variances = compute_variances(band.variance, z, start, count, variance_buffer)
        aggregated_count = zero
        # The test is that of `convert_to_scores`, without its division.
        for i from 0 <= i < count by LANES:
            residual, variance = load_double(&residuals[i]), load_double(&variances[i])
            sign = vec_or(
                mask_greater(residual, zero, positive_sign),
                mask_greater(zero, residual, negative_sign),
            )
            sign = mask_greater(residual * residual, threshold * (variance + MIN_VARIANCE), sign)
            sign = mask_greater(broadcast(MAX_VARIANCE), variance, sign)
            aggregated_count += sign * sign
            store(&block_signs[i], sign)
            store(&slopes[i], vec_or(
                mask_greater(sign, zero, broadcast(quantile)),
                mask_greater(zero, sign, broadcast(quantile - 1)),
            ))
        for i in range(count if band.program.design.weights else 0):
            slopes[i] *= weights[i]
        for i in range(count):
            signs[i] = <int8_t><int>block_signs[i]
        accumulate_rows(z, start, count, slopes, chunk.sums)
        count -= <Py_ssize_t>reduce_sum(aggregated_count)
        band.block_row_counts[start // BLOCK_SIZE] = count
        chunk.sums[z.p] += count


cdef void _write_row_indices(void* raw_args, Chunk chunk) noexcept nogil:
    cdef Band* band = <Band*>raw_args
    cdef const int8_t* signs = band.signs
    cdef Py_ssize_t* row_indices = band.row_indices
    cdef Py_ssize_t last_block = (chunk.stop - 1) // BLOCK_SIZE, i = chunk.start, j
    cdef Py_ssize_t k = band.block_offsets[chunk.start // BLOCK_SIZE]
    cdef Py_ssize_t stop = band.block_offsets[last_block] + band.block_row_counts[last_block]
    cdef uint64_t word = 0
    while k + sizeof(word) <= <size_t>stop:
        memcpy(&word, signs + i, sizeof(word))
        if word & LOWEST_BITS != LOWEST_BITS:
            for j in range(<Py_ssize_t>sizeof(word)):
                row_indices[k] = i + j
                k += signs[i + j] == 0
        i += sizeof(word)
    while k < stop:
        row_indices[k] = i
        k += signs[i] == 0
        i += 1


cdef void _collect_violators(void* raw_args, Chunk chunk) noexcept nogil:
    """Zero the violators' `signs`. The sums are their linear term (p values) and their count."""
    cdef Band* band = <Band*>raw_args
    cdef const DesignView* z = &band.program.design.z
    cdef double quantile = band.program.quantile, tolerance = band.tolerance
    cdef double[BLOCK_SIZE] values
    cdef Py_ssize_t[BLOCK_SIZE] row_indices
    cdef const double* y
    cdef const double* weights
    cdef int8_t* signs
    cdef Py_ssize_t start, count, violator_count, i
    for start from chunk.start <= start < chunk.stop by BLOCK_SIZE:
        count = min(BLOCK_SIZE, chunk.stop - start)
        y, signs = band.program.y + start, band.signs + start
        predict_rows(z, start, count, band.beta, values)
        for i in range(count):
            values[i] = (
                1.0 if is_sign_violated(signs[i] * (values[i] - y[i]), y[i], tolerance) else 0.0
            )
        if sum_values(values, count) == 0:
            continue
        weights, violator_count = get_weights_at(band.program.design, start), 0
        for i in range(count):
            if values[i]:
                row_indices[violator_count] = start + i
                values[violator_count] = weights[i] * (quantile - (signs[i] < 0))
                signs[i] = 0
                violator_count += 1
        accumulate_indexed_rows(z, row_indices, violator_count, values, chunk.sums)
        band.block_row_counts[start // BLOCK_SIZE] += violator_count
        chunk.sums[z.p] += violator_count
