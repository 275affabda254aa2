"""Gaps in the histograms of the binary exponents in columns of an unscaled `design`."""

from libc.math cimport fabs, ilogb
from libc.stdint cimport uint64_t
from libc.string cimport memcpy

from robustfast._kernels.core cimport Arena, Chunk, parallel_reduce
from robustfast._kernels.core.simd cimport sum_values
from robustfast._kernels.design cimport Design, DesignView, WeightedDesign

cdef enum:
    # Bin k counts the values from 2ᵉ⁻¹ up to 2ᵉ, for e = MIN_EXPONENT + k. Bin 0 counts zeros.
    MIN_EXPONENT = -1074
    BIN_COUNT = 2112
    BIN_GROUP_SIZE = 32  # It divides BIN_COUNT. Most groups are empty, and are skipped.
    MANTISSA_BIT_COUNT = 52
    # Ordinary values can reach this many octaves above their median, or half the gap.
    MAX_ORDINARY_OCTAVES = 8
    # A gap among about this many rows is confirmed on all of them.
    GAP_SAMPLE_SIZE = 4096
    # One pass counts this many columns, whose histograms stay in the cache.
    HISTOGRAM_BATCH_SIZE = 32

cdef struct HistogramArgs:
    const DesignView* z
    const Py_ssize_t* columns
    const double* centers  # One for each column of X.
    Py_ssize_t column_count, row_step
    double factor


def find_gaps(Design design, list columns, centers, ranges, double factor, int min_width):
    """Return {j: e} for the `columns` j in which a gap above 2ᵉ isolates some deviations.

    A deviation is factor · |X[i, j] - centers[j]|, and `ranges[j]` approximates the largest.
    The gap is the lowest that spans at least `min_width` octaves.
    """
    cdef Arena arena = Arena()
    cdef Py_ssize_t d = design.data.z.p - 1, start, bin_index, k
    cdef Py_ssize_t[HISTOGRAM_BATCH_SIZE] batch
    cdef const double* range_data = arena.borrow_doubles(ranges, d)
    cdef double* histograms
    cdef HistogramArgs args = HistogramArgs(
        &design.data.z, &batch[0], arena.borrow_doubles(centers, d), 0,
        1 + design.data.z.data_row_count // GAP_SAMPLE_SIZE, factor,
    )
    while True:
        exponents = {}
        for start from 0 <= start < len(columns) by HISTOGRAM_BATCH_SIZE:
            args.column_count = min(HISTOGRAM_BATCH_SIZE, len(columns) - start)
            for k in range(args.column_count):
                batch[k] = columns[start + k]
            histograms = _count_exponents(design.data, &args)
            for k in range(args.column_count):
                if args.row_step > 1:  # The sample may lack the largest deviation.
                    histograms[k * BIN_COUNT + _get_bin(range_data[batch[k]])] += 1
                bin_index = _find_gap_bin(histograms + k * BIN_COUNT, min_width)
                if bin_index:
                    exponents[batch[k]] = bin_index + MIN_EXPONENT
        if args.row_step == 1:
            return exponents
        columns, args.row_step = list(exponents), 1


cdef Py_ssize_t _find_gap_bin(const double* histogram, int min_width) noexcept nogil:
    """Return the occupied bin below the lowest gap that isolates deviations, or 0.

    The deviations above the gap must be a minority. They must also have one magnitude, as a code
    does, or lie above a compact majority of the nonzero ones. The tail of a radial basis function
    has wide gaps too, but is not compact.
    """
    cdef Py_ssize_t[BIN_COUNT] bins
    cdef double[BIN_COUNT] lower_counts
    cdef Py_ssize_t count = 0, median = 0, start, width, k
    cdef double total = 0, upper_count
    cdef bint is_compact
    for start from 0 <= start < BIN_COUNT by BIN_GROUP_SIZE:
        if sum_values(histogram + start, BIN_GROUP_SIZE) == 0:
            continue
        for k in range(max(start, 1), start + BIN_GROUP_SIZE):
            total += histogram[k]
            bins[count], lower_counts[count] = k, total
            count += histogram[k] > 0
    for k in range(count - 1):
        upper_count, width = total - lower_counts[k], bins[k + 1] - bins[k]
        while 2 * lower_counts[median] < lower_counts[k]:
            median += 1
        is_compact = 2 * (bins[k] - bins[median]) <= max(2 * MAX_ORDINARY_OCTAVES, width)
        if (
            width > min_width and 2 * upper_count < histogram[0] + total
            and (k == count - 2 or (is_compact and upper_count <= lower_counts[k]))
        ):
            return bins[k]
    return 0


cdef inline double read_value(const DesignView* z, Py_ssize_t i, Py_ssize_t j) noexcept nogil:
    """Return X[i, j], where i counts the rows in use."""
    cdef Py_ssize_t offset, count, half
    if z.row_pointers:
        offset, count = z.row_pointers[i], z.row_pointers[i + 1] - z.row_pointers[i]
        while count > 1:
            half = count >> 1
            offset += half * (z.column_indices[offset + half] <= j + 1)
            count -= half
        return (<double*>z.values)[offset] if count and z.column_indices[offset] == j + 1 else 0
    offset = z.active_row_indices[i] if z.active_row_indices else i
    offset = offset * z.row_stride + j * z.column_stride
    return (<float*>z.values)[offset] if z.is_float32 else (<double*>z.values)[offset]


cdef inline Py_ssize_t _get_bin(double magnitude) noexcept nogil:
    cdef uint64_t bits
    memcpy(&bits, &magnitude, sizeof(double))
    # There is one bin for each mantissa bit of a subnormal number.
    cdef Py_ssize_t bin_index = ((bits >> MANTISSA_BIT_COUNT) + MANTISSA_BIT_COUNT) * (bits != 0)
    return ilogb(magnitude) + 1 - MIN_EXPONENT if bin_index == MANTISSA_BIT_COUNT else bin_index


cdef double* _count_exponents(WeightedDesign* design, HistogramArgs* args) except NULL nogil:
    return parallel_reduce(
        design.workspace, _count_chunk_exponents, args,
        (design.z.data_row_count + args.row_step - 1) // args.row_step,
        row_cost=8.0 * args.column_count, sum_count=args.column_count * BIN_COUNT,
    )


cdef void _count_chunk_exponents(void* raw_args, Chunk chunk) noexcept nogil:
    cdef HistogramArgs args = (<HistogramArgs*>raw_args)[0]
    cdef DesignView z = args.z[0]
    cdef Py_ssize_t i, j, k
    cdef double value
    for i in range(chunk.start, chunk.stop):
        for k in range(args.column_count):
            j = args.columns[k]
            value = args.factor * read_value(&z, i * args.row_step, j)
            chunk.sums[k * BIN_COUNT + _get_bin(fabs(value - args.factor * args.centers[j]))] += 1
