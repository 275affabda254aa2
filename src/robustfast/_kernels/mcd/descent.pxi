"""Concentration steps, bands and exchanges, which decrease the cost from one start."""

from libc.math cimport INFINITY, sqrt

from robustfast._kernels.core cimport (
    MemoryBlock, Workspace, allocate_doubles, allocate_indices, allocate_struct, release_blocks,
)
from robustfast._kernels.core.random cimport hash_to_uniform
from robustfast._kernels.core.simd cimport axpy, copy, dot, fill
from robustfast._kernels.selection cimport SELECTION_PADDING, select_close_ranks

cdef enum:
    EXCHANGE_BAND_SIZE = 32  # The innermost band has at most this many rows.
    BAND_DIVISOR = 8         # Any other band has this fraction of the rows of the one around it.
    RESTART_WIDTH_FACTOR = 4  # The half-width of the band for restarts is this multiple of √n.
    MAX_ROUND_COUNT = 1000

cdef double MIN_GAIN = 1e-12  # A smaller decrease of the cost may be a rounding error.
# The rows outside a band limit its gain, so its rounds end with one below this fraction of the sum.
cdef double MIN_BAND_GAIN_FRACTION = 0.3

# The best subset so far. Its cost is infinite while `gram` is a start, of any number of rows.
cdef struct Descent:
    Workspace* workspace
    ColumnVariances variances
    double cost
    double* gram
    double* whitening
    double* trial_gram
    double* trial_whitening
    double* scratch

# The choice of `count` of the `rows`, which join the fixed rows whose Gram matrix is `base`.
cdef struct Selection:
    const Rows* rows
    const double* base
    Py_ssize_t count
    double* distances
    double* scratch
    Py_ssize_t* row_indices


cdef Descent* create_descent(
    Workspace* workspace, const Rows* rows, ColumnVariances variances
) except NULL nogil:
    cdef Py_ssize_t size = rows.leading_dimension * rows.leading_dimension
    descent = <Descent*>allocate_struct(workspace, sizeof(Descent))
    descent.workspace, descent.variances = workspace, variances
    descent.trial_gram = allocate_doubles(workspace, size)
    descent.whitening = allocate_doubles(workspace, size)
    descent.trial_whitening = allocate_doubles(workspace, size)
    descent.scratch = allocate_doubles(workspace, get_whitening_scratch_size(rows.order))
    return descent


cdef Selection* create_selection(
    Workspace* workspace, const Rows* rows, const double* base, Py_ssize_t count
) except NULL nogil:
    selection = <Selection*>allocate_struct(workspace, sizeof(Selection))
    selection.rows, selection.base, selection.count = rows, base, count
    selection.distances = allocate_doubles(workspace, rows.n)
    selection.scratch = allocate_doubles(workspace, 2 * (rows.n + SELECTION_PADDING))
    selection.row_indices = allocate_indices(workspace, rows.n)
    return selection


cdef void start_descent(Descent* descent, const Rows* rows, double* gram) noexcept nogil:
    """Start from `gram`, which the steps overwrite."""
    descent.gram, descent.cost = gram, INFINITY
    compute_whitening(rows, descent.variances, gram, descent.whitening, descent.scratch)


cdef void select_nearest(Selection* selection, Py_ssize_t count, int thread_count) noexcept nogil:
    """Write the indices of the `count` least distances to `row_indices`. The first ties win."""
    cdef const double* distances = selection.distances
    cdef Py_ssize_t* out = selection.row_indices
    cdef Py_ssize_t n = selection.rows.n, rank = count - 1, found_count = 0, tie_count = count, i
    cdef double selected
    if count == 0:
        return
    copy(selection.scratch, distances, n)
    select_close_ranks(
        selection.scratch, n, &rank, 1, &selected, selection.scratch + n + SELECTION_PADDING,
        thread_count,
    )
    cdef double cutoff = selected  # Its address is not taken, so it can stay in a register.
    for i in range(n):
        out[found_count] = i
        found_count += distances[i] <= cutoff
    if found_count > count:
        for i in range(n):
            tie_count -= distances[i] < cutoff
        found_count = 0
        for i in range(n):
            out[found_count] = i
            found_count += (distances[i] < cutoff) | ((distances[i] == cutoff) & (tie_count > 0))
            tie_count -= distances[i] == cutoff


cdef int concentrate(Descent* descent, Selection* selection) except -1 nogil:
    """Take a concentration step, and return whether it decreased the cost."""
    fill_distances(descent.workspace, selection.rows, descent.whitening, selection.distances)
    select_nearest(selection, selection.count, descent.workspace.thread_count)
    return _try_selection(descent, selection)


cdef int _try_selection(Descent* descent, const Selection* selection) except -1 nogil:
    """Adopt the subset in `row_indices` if it decreases the cost, and return whether it does."""
    cdef const Rows* rows = selection.rows
    add_rows_to_gram(
        descent.workspace, rows, selection.row_indices, selection.count, selection.base,
        descent.trial_gram,
    )
    cdef double cost = compute_whitening(
        rows, descent.variances, descent.trial_gram, descent.trial_whitening, descent.scratch
    )
    if not cost < descent.cost - MIN_GAIN:
        return False
    copy(descent.gram, descent.trial_gram, rows.leading_dimension * rows.leading_dimension)
    descent.whitening, descent.trial_whitening = descent.trial_whitening, descent.whitening
    descent.cost = cost
    return True


cdef int converge(Descent* descent, Selection* selection, double min_gain_fraction) except -1 nogil:
    """Descend until a round gains at most `min_gain_fraction` of the total gain."""
    cdef double total_gain = 0, previous_cost
    for _ in range(MAX_ROUND_COUNT):
        previous_cost = descent.cost
        if selection.rows.n > EXCHANGE_BAND_SIZE or not selection.rows.values:
            _descend_in_band(descent, selection)
        elif not concentrate(descent, selection) and _exchange_pair(descent, selection):
            _try_selection(descent, selection)
        if descent.cost == previous_cost:
            break
        if previous_cost < INFINITY:
            total_gain += previous_cost - descent.cost
            if previous_cost - descent.cost <= min_gain_fraction * total_gain:
                break
    return 0


cdef int _descend_in_band(Descent* descent, Selection* selection) except -1 nogil:
    cdef MemoryBlock* mark = descent.workspace.last_block
    cdef Py_ssize_t half_width = max(EXCHANGE_BAND_SIZE, selection.rows.n // BAND_DIVISOR) // 2
    converge(descent, _create_band(descent, selection, half_width), MIN_BAND_GAIN_FRACTION)
    release_blocks(descent.workspace, mark)
    return 0


cdef int restart_in_band(
    Descent* descent, Selection* selection, Py_ssize_t restart_count
) except -1 nogil:
    """Descend from pseudorandom selections within a band, and adopt the best local minimum."""
    cdef Workspace* workspace = descent.workspace
    cdef MemoryBlock* mark = workspace.last_block
    cdef Selection* band = _create_band(
        descent, selection, <Py_ssize_t>(RESTART_WIDTH_FACTOR * sqrt(selection.rows.n))
    )
    cdef const Rows* rows = band.rows
    cdef Py_ssize_t size = rows.leading_dimension * rows.leading_dimension, i, k
    cdef Descent* trial = create_descent(workspace, rows, descent.variances)
    cdef double* gram = allocate_doubles(workspace, size)
    for k in range(restart_count):
        for i in range(rows.n):
            band.distances[i] = hash_to_uniform(k * rows.n + i)
        select_nearest(band, band.count, workspace.thread_count)
        add_rows_to_gram(workspace, rows, band.row_indices, band.count, band.base, gram)
        start_descent(trial, rows, gram)
        converge(trial, band, min_gain_fraction=0)
        if trial.cost < descent.cost - MIN_GAIN:
            copy(descent.gram, gram, size)
            start_descent(descent, rows, descent.gram)
            descent.cost = trial.cost
    release_blocks(workspace, mark)
    return 0


cdef Selection* _create_band(
    Descent* descent, Selection* selection, Py_ssize_t half_width
) except NULL nogil:
    """Return the selection among the rows within `half_width` ranks of the cutoff."""
    cdef Workspace* workspace = descent.workspace
    cdef const Rows* rows = selection.rows
    cdef Py_ssize_t fixed_count = max(0, selection.count - half_width), k
    cdef Py_ssize_t band_size = min(rows.n, selection.count + half_width) - fixed_count
    cdef double* base = allocate_doubles(workspace, rows.leading_dimension * rows.leading_dimension)
    fill_distances(workspace, rows, descent.whitening, selection.distances)
    select_nearest(selection, fixed_count, workspace.thread_count)
    add_rows_to_gram(workspace, rows, selection.row_indices, fixed_count, selection.base, base)
    for k in range(fixed_count):
        selection.distances[selection.row_indices[k]] = INFINITY
    select_nearest(selection, band_size, workspace.thread_count)
    cdef const Rows* band = copy_rows(workspace, rows, selection.row_indices, band_size)
    return create_selection(workspace, band, base, selection.count - fixed_count)


cdef bint _exchange_pair(Descent* descent, Selection* selection) noexcept nogil:
    """Make the exchange in `row_indices` that decreases the determinant most, if there is one.

    With aᵢⱼ = zᵢᵀ G⁻¹ zⱼ = (1 + W zᵢ · W zⱼ) / h, replacing row i by row j multiplies the
    determinant by (1 - aᵢᵢ)(1 + aⱼⱼ) + aᵢⱼ².
    """
    cdef const Rows* rows = selection.rows
    cdef Py_ssize_t order = rows.order, width = rows.leading_dimension, i, j, k, m
    cdef Py_ssize_t best_index = -1, best_row = 0
    cdef double* direction = descent.scratch  # WᵀW zᵢ
    cdef double* growths = selection.scratch  # 1 + aⱼⱼ, or infinity for a selected row.
    cdef const double* w
    cdef double inverse_count = 1 / descent.gram[0], best_ratio = 1 - MIN_GAIN
    cdef double min_growth = INFINITY, shrinkage, ratio
    for j in range(rows.n):
        growths[j] = 1 + (1 + selection.distances[j]) * inverse_count
    for k in range(selection.count):
        growths[selection.row_indices[k]] = INFINITY
    for j in range(rows.n):
        min_growth = min(min_growth, growths[j])
    for k in reversed(range(selection.count)):
        i = selection.row_indices[k]
        shrinkage = 1 - (1 + selection.distances[i]) * inverse_count
        if not shrinkage * min_growth < best_ratio:
            continue
        fill(direction, 0, order)
        for m in range(order - 1):
            w = descent.whitening + m * order
            axpy(direction, dot(w, rows.values + i * width, m + 2), w, m + 2)
        for j in range(rows.n):
            ratio = shrinkage * growths[j]
            if growths[j] < INFINITY and ratio < best_ratio:
                ratio += ((1 + dot(direction, rows.values + j * width, order)) * inverse_count) ** 2
                if ratio < best_ratio:
                    best_ratio, best_index, best_row = ratio, k, j
    if best_index >= 0:
        selection.row_indices[best_index] = best_row
    return best_index >= 0
