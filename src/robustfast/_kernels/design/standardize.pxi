"""Creation of a `Design`, with a center and a spread for each column of X.

A deviation is a nonzero |x - center|. A column's spread is the median deviation in a sample of the
rows. It is the largest deviation in all rows if the sample has too few, or if the column is wide:
if its deviations span so many orders of magnitude that no one value is typical of them.
"""

cimport numpy as cnp
from libc.float cimport DBL_MAX
from libc.math cimport INFINITY, fabs, ilogb, ldexp
from libc.string cimport memset

from robustfast._kernels.core cimport (
    Arena, MemoryBlock, allocate_doubles, allocate_zeros, copy_to_array, release_blocks,
)
from robustfast._kernels.core.simd cimport fill, round_to_power_of_two
from robustfast._kernels.selection.scalar cimport select_rank

cdef enum:
    # The solvers are affine invariant, so the statistics only have to limit rounding errors.
    COLUMN_SAMPLE_SIZE = 15
    # A spread needs this many deviations, since one of them may come from a fill value.
    MIN_DEVIATION_COUNT = 3
    # Columns with fewer get a second sample, of up to this many rows and elements.
    MAX_SAMPLE_SIZE = 255
    MAX_SAMPLE_ELEMENT_COUNT = 1 << 16
    # A sampled spread may come from fill values if some deviation is this many octaves below it.
    MIN_FILL_OCTAVES = 36

cpdef enum:
    # A column is wide if its `log_ranges` entry exceeds this.
    MAX_ORDINARY_LOG_RANGE = 17
    # Up to this mean square of Z, no few values can dominate a column.
    MAX_ORDINARY_MEAN_SQUARE = 50


def create_standardized_design(
    X, weights, active_row_indices, bint fit_intercept, int thread_count, spreads=None
):
    """Return the design of an aligned float array, or of a CSR matrix in canonical form.

    `active_row_indices` is None or lists the rows of a dense X to use. `weights` is None or has a
    positive value for each row in use. Columns of zeros are masked, and with `fit_intercept` all
    constant columns. Unless `spreads` is given for the p columns of Z, this reads all rows.

    `Design.log_ranges` is None if that finds X ordinary. Otherwise it has, for each column of Z,
    log₂ of the largest deviation over the typical one, which is infinite for NaN and infinity.
    """
    cdef Design design = create_unscaled_design(X, active_row_indices, thread_count)
    cdef Py_ssize_t p = design.data.z.p
    cdef const double* spread_data = NULL if spreads is None else design.borrow_doubles(spreads, p)
    cdef double* log_ranges = design.allocate_zeros(p)
    if weights is not None:
        _attach_weights(design, weights)
    with nogil:
        has_ranges = standardize_design(design.data, fit_intercept, spread_data, log_ranges)
    if has_ranges:
        design.log_ranges = copy_to_array(log_ranges, p)
    return design


cpdef Design create_unscaled_design(X, active_row_indices, int thread_count):
    """Return the design of X with centers of 0, and with scales and weights of 1."""
    cdef Design design = Design.__new__(Design)
    cdef DesignView z
    memset(&z, 0, sizeof(DesignView))
    design.workspace.thread_count, z.p = thread_count, X.shape[1] + 1
    if isinstance(X, cnp.ndarray):
        _attach_dense(design, &z, X, active_row_indices)
    else:
        _attach_sparse(design, &z, X)
    design.data = create_design(&design.workspace, z)
    return design


cdef _attach_dense(Design design, DesignView* z, cnp.ndarray X, cnp.ndarray active_row_indices):
    design.references.append((X, active_row_indices))
    z.values = cnp.PyArray_DATA(X)
    z.is_float32 = cnp.PyArray_TYPE(X) == cnp.NPY_FLOAT
    z.data_row_count = X.shape[0] if active_row_indices is None else active_row_indices.shape[0]
    z.row_stride = X.strides[0] // cnp.PyArray_ITEMSIZE(X)
    z.column_stride = X.strides[1] // cnp.PyArray_ITEMSIZE(X)
    if active_row_indices is not None:
        z.active_row_indices = <Py_ssize_t*>cnp.PyArray_DATA(active_row_indices)


cdef _attach_sparse(Design design, DesignView* z, X):
    values, row_pointers = X.data.astype("d"), X.indptr.astype("n")
    column_indices = X.indices.astype("i") + 1
    design.references.append((values, row_pointers, column_indices))
    z.values = cnp.PyArray_DATA(values)
    z.row_pointers = <Py_ssize_t*>cnp.PyArray_DATA(row_pointers)
    z.column_indices = <int*>cnp.PyArray_DATA(column_indices)
    z.data_row_count, z.row_stride = X.shape[0], 1


cdef _attach_weights(Design design, weights):
    cdef Py_ssize_t n = design.data.z.data_row_count
    cdef Arena arena = Arena()
    set_scaled_weights(design.data, arena.borrow_doubles(weights, n), weights.max())


cdef int set_scaled_weights(
    WeightedDesign* design, const double* weights, double max_weight
) except -1 nogil:
    """Store `weights / weight_unit`, where `weight_unit` is a power of two near the maximum."""
    cdef Py_ssize_t n = design.z.data_row_count, i
    cdef double* scaled_weights = allocate_doubles(design.workspace, n)
    design.weight_unit = round_to_power_of_two(max_weight)
    cdef double factor = 1 / design.weight_unit
    for i in range(n):
        scaled_weights[i] = weights[i] * factor
    return set_weights(design, scaled_weights)


cdef bint standardize_design(
    WeightedDesign* design, bint fit_intercept, const double* spreads, double* log_ranges
) except -1 nogil:
    """Set the centers and scales of a new design. Return whether this wrote `log_ranges`.

    `log_ranges` has p zeros on entry, and `spreads` may be NULL. CSR values are updated in place.
    """
    cdef DesignView* z = &design.z
    cdef double* spread = allocate_zeros(design.workspace, z.p)
    cdef Py_ssize_t sample_size = min(MAX_SAMPLE_SIZE, MAX_SAMPLE_ELEMENT_COUNT // z.p)
    cdef bint is_reliable = _estimate_spreads(design, COLUMN_SAMPLE_SIZE, fit_intercept, spread)
    z.inverse_scale[0] = fit_intercept
    if spreads:
        _apply_spreads(z, spreads)
        return False
    # With reliable spreads, one norm reveals any extreme value.
    if is_reliable and not z.row_pointers:
        _apply_spreads(z, spread)
        if has_bounded_norm(design, MAX_ORDINARY_MEAN_SQUARE * z.p):
            return False
        fill(z.inverse_scale + 1, 1, z.p - 1)
    elif min(sample_size, z.data_row_count) > COLUMN_SAMPLE_SIZE:
        _estimate_spreads(design, min(sample_size, z.data_row_count), False, spread)
    _scan_ranges(design, spread, log_ranges)
    _apply_spreads(z, spread)
    return True


cdef bint _estimate_spreads(
    WeightedDesign* design, Py_ssize_t sample_size, bint sets_centers, double* spread
) except -1 nogil:
    """Estimate each `spread` that is 0 from a sample. Return whether all are reliable.

    A spread is unreliable if it may come from fill values: if its column has so few deviations
    that all may be fill values, or has a far smaller one.
    """
    cdef DesignView* z = &design.z
    cdef Py_ssize_t[MAX_SAMPLE_SIZE] row_indices
    cdef double[MAX_SAMPLE_SIZE] column
    cdef Py_ssize_t stored_count = z.row_pointers[z.data_row_count] if z.row_pointers else 0
    cdef Py_ssize_t count, j, k
    cdef MemoryBlock* mark = design.workspace.last_block
    cdef double* stored_counts = allocate_zeros(design.workspace, z.p)
    cdef double* rows = allocate_doubles(design.workspace, sample_size * z.p)
    cdef double center = 0, smallest, fill_ratio = ldexp(1, MIN_FILL_OCTAVES)
    cdef bint is_reliable = True
    draw_stratified_rows(design, sample_size, row_indices)
    for k from 0 <= k < sample_size by COLUMN_SAMPLE_SIZE:
        read_rows(z, &row_indices[k], min(COLUMN_SAMPLE_SIZE, sample_size - k), rows + k * z.p, z.p)
    for k in range(stored_count * sets_centers):
        stored_counts[z.column_indices[k]] += 1
    for j in range(1, z.p):
        if spread[j]:
            continue
        for k in range(sample_size):
            column[k] = rows[k * z.p + j]
        center, count = 0, 0
        # Centering would fill in the zeros of a sparse column.
        if sets_centers and (not z.row_pointers or stored_counts[j] == z.data_row_count):
            center = select_rank(column, sample_size, sample_size // 2)
            # Fill values can be most of a sample, and would absorb the other values as a center.
            for k in range(sample_size):
                center = column[k] if 0 < fabs(column[k]) * fill_ratio < fabs(center) else center
            z.center[j] = center
        smallest = INFINITY
        for k in range(sample_size):
            column[count] = fabs(column[k] - center)
            smallest = min(smallest, column[count] if column[count] > 0 else INFINITY)
            count += column[count] > 0
        if count >= MIN_DEVIATION_COUNT:
            spread[j] = select_rank(column, count, (count - 1) // 2)
        is_reliable &= 2 * count > sample_size and spread[j] < fill_ratio * smallest
    for k in range(stored_count * sets_centers):
        (<double*>z.values)[k] -= z.center[z.column_indices[k]]
    release_blocks(design.workspace, mark)
    return is_reliable


cdef void _apply_spreads(DesignView* z, const double* spread) noexcept nogil:
    cdef Py_ssize_t j, k
    for j in range(1, z.p):
        z.inverse_scale[j] = 0 if spread[j] == 0 else 1 / round_to_power_of_two(spread[j])
    for k in range(z.row_pointers[z.data_row_count] if z.row_pointers else 0):
        (<double*>z.values)[k] *= z.inverse_scale[z.column_indices[k]]


cdef int _scan_ranges(WeightedDesign* design, double* spread, double* out) except -1 nogil:
    """Write the log ranges to `out`. Make each unknown or wide `spread` the largest deviation."""
    cdef Py_ssize_t p = design.z.p, j
    cdef int max_exponent, min_exponent, exponent, max_octaves
    cdef const double* extrema = find_extreme_exponents(design)
    for j in range(1, p):
        if extrema[j] == 0:
            continue
        max_exponent = <int>extrema[j] - EXPONENT_OFFSET
        min_exponent = EXPONENT_OFFSET - <int>extrema[p + j]
        exponent = ilogb(min(spread[j], DBL_MAX)) if spread[j] > 0 else max_exponent
        # Without a sampled spread, as in a mostly constant column, only the range reveals a code.
        max_octaves = <int>MIN_FILL_OCTAVES if spread[j] else <int>MAX_ORDINARY_LOG_RANGE
        if exponent - min_exponent > max_octaves:
            exponent = min_exponent
        out[j] = INFINITY if max_exponent == NON_FINITE_EXPONENT else max_exponent - exponent
        if spread[j] == 0 or out[j] > MAX_ORDINARY_LOG_RANGE:
            spread[j] = ldexp(1, min(max_exponent, NON_FINITE_EXPONENT - 1))
    return 0
