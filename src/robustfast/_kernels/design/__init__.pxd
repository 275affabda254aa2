from numpy cimport npy_intp

from robustfast._kernels.core cimport BLOCK_SIZE, Arena, Workspace
from robustfast._kernels.core.strides cimport StridedArray
from robustfast._kernels.linalg cimport Cholesky, RidgePenalty
from robustfast._kernels.linalg.syrk cimport TILE_ROWS

# rows.pxi

cdef enum:
    # `evaluate_rows` needs about this many rows for the full memory bandwidth.
    SPAN_SIZE = 9 * BLOCK_SIZE

# The standardized matrix Z, as defined in __init__.pyx.
cdef struct DesignView:
    Py_ssize_t data_row_count, p
    double* center
    double* inverse_scale
    void* values
    # Dense storage. Strides count elements. `active_row_indices` is NULL if all rows are in use.
    bint is_float32
    Py_ssize_t row_stride, column_stride
    Py_ssize_t* active_row_indices
    # CSR storage, if `row_pointers` is not NULL. Values are standardized; columns count from 1.
    Py_ssize_t* row_pointers
    int* column_indices

cdef void predict_rows(
    const DesignView* z, Py_ssize_t start, Py_ssize_t count, const double* beta, double* out
) noexcept nogil
cdef void compute_squared_norms(
    const DesignView* z, Py_ssize_t start, Py_ssize_t count, double* out
) noexcept nogil
cdef void evaluate_rows(
    const DesignView* z, Py_ssize_t start, Py_ssize_t count, const double* beta, double* out
) noexcept nogil
cdef Py_ssize_t get_span_size(const DesignView* z) noexcept nogil
cdef void prefetch_rows(
    const DesignView* z, const Py_ssize_t* row_indices, Py_ssize_t count
) noexcept nogil
cdef void read_rows(
    const DesignView* z, const Py_ssize_t* row_indices, Py_ssize_t count, double* out,
    Py_ssize_t leading_dimension,
) noexcept nogil


cdef inline double get_mean_stored_count(const DesignView* z) noexcept nogil:
    return z.row_pointers[z.data_row_count] / max(1.0, z.data_row_count)


cdef inline double estimate_row_cost(const DesignView* z) noexcept nogil:
    """Return the `row_cost` of `predict_rows` or `accumulate_rows`, for `parallel_reduce`."""
    return 4 + (6 * get_mean_stored_count(z) if z.row_pointers else z.p)


# sums.pxi

cdef void accumulate_rows(
    const DesignView* z, Py_ssize_t start, Py_ssize_t count, const double* factors, double* out
) noexcept nogil
cdef void accumulate_indexed_rows(
    const DesignView* z, const Py_ssize_t* row_indices, Py_ssize_t count, const double* factors,
    double* out,
) noexcept nogil


# gram.pxi

# Rows that are queued for a Gram matrix, since adding whole tiles of TILE_ROWS rows is faster.
cdef struct GramQueue:
    Py_ssize_t count
    Py_ssize_t[TILE_ROWS + BLOCK_SIZE] row_indices
    double[TILE_ROWS + BLOCK_SIZE] weights

cdef void add_block_to_gram(
    GramQueue* queue, const DesignView* z, Py_ssize_t start, Py_ssize_t count,
    const double* weights, double* gram, double* tile, bint is_last,
) noexcept nogil
cdef void enqueue_rows(
    GramQueue* queue, Py_ssize_t start, Py_ssize_t count, const double* weights
) noexcept nogil
cdef void flush_gram_queue(
    GramQueue* queue, const DesignView* z, double* gram, double* tile, bint flushes_partial_tile
) noexcept nogil
cdef double estimate_gram_cost(const DesignView* z) noexcept nogil


# design.pxi

# Z and its row weights. Its functions reduce on `workspace`, and allocate their results from it.
cdef struct WeightedDesign:
    DesignView z
    Workspace* workspace
    double* weights        # positive; NULL if all are 1
    double* block_weights  # their sum over each block of BLOCK_SIZE rows
    double total_weight
    double weight_unit     # the input's weights are `weights * weight_unit`

cdef WeightedDesign* create_design(Workspace* workspace, DesignView z) except NULL nogil
cdef int set_weights(WeightedDesign* design, double* weights) except -1 nogil
cdef const double* get_weights_at(WeightedDesign* design, Py_ssize_t start) noexcept nogil
cdef Py_ssize_t count_unmasked_columns(WeightedDesign* design) noexcept nogil
cdef void draw_stratified_rows(
    WeightedDesign* design, Py_ssize_t count, Py_ssize_t* row_indices
) noexcept nogil
cdef WeightedDesign* sample_rows(
    WeightedDesign* design, Py_ssize_t count, Py_ssize_t* row_indices
) except NULL nogil
cdef WeightedDesign* take_rows(
    WeightedDesign* design, const Py_ssize_t* row_indices, Py_ssize_t count
) except NULL nogil
# These three return pointers into the workspace's buffer, which the next reduction overwrites.
cdef double* compute_gram(
    WeightedDesign* design, const double* weights, Py_ssize_t row_count
) except NULL nogil
cdef double* compute_moments(WeightedDesign* design, const double* weights) except NULL nogil
cdef double* multiply_transposed(
    WeightedDesign* design, const double* factors, Py_ssize_t row_count
) except NULL nogil
cdef int multiply_design(
    WeightedDesign* design, const double* beta, Py_ssize_t row_count, double* out
) except -1 nogil


cdef class Design(Arena):
    cdef WeightedDesign* data
    cdef readonly object log_ranges  # see `create_standardized_design`


# standardize.pxi

cdef bint standardize_design(
    WeightedDesign* design, bint fit_intercept, const double* spreads, double* log_ranges
) except -1 nogil


# target.pxi

cdef struct StandardizedTarget:
    Py_ssize_t n
    double* values
    const double* raw_values
    double center, unit
    double location  # the requested quantile of the sample, standardized
    double spread    # the median nonzero deviation from it, standardized

cdef StandardizedTarget* create_target(
    Workspace* workspace, WeightedDesign* design, const double* y, double quantile,
    bint scale_by_range,
) except NULL nogil


cdef class Target(Arena):
    cdef StandardizedTarget* data


cdef class Targets(Arena):
    cdef readonly list items
    cdef Py_ssize_t count
    cdef const double** values


# normal_equations.pxi

# The system (Zᵀ diag(weights) Z + ridge_factor · P) x = b, on the first `row_count` rows.
cdef struct NormalEquations:
    WeightedDesign* design
    RidgePenalty* ridge  # P, or NULL if that is 0
    Py_ssize_t row_count
    Cholesky* cholesky   # NULL if matrix-free
    const double* weights
    double ridge_factor
    double* inverse_diagonal
    double* residual
    double* direction

cdef NormalEquations* create_normal_equations(
    WeightedDesign* design, Py_ssize_t row_count, RidgePenalty* ridge, bint matrix_free
) except NULL nogil
cdef bint prepare_normal_equations(
    NormalEquations* equations, const double* gram, const double* weights, double ridge_factor,
    double tolerance,
) except -1 nogil
cdef int solve_normal_equations(NormalEquations* equations, double* vector) except -1 nogil


# batch.pxi

# Write the standardized `beta`, which is 0 on entry, and optionally the scale. Return False to
# leave the data set to the caller of the loop.
ctypedef bint (*BatchSolver)(
    const void* options, WeightedDesign* design, StandardizedTarget* target, double* beta,
    double* scale,
) except -1 nogil

cdef struct BatchArgs:
    int axis_count  # The leading axes, which have the lengths in `shape`, index the data sets.
    const npy_intp* shape
    Py_ssize_t count, p
    bint fit_intercept, has_float32_precision
    StridedArray X, y, weights
    const Py_ssize_t* order
    const Py_ssize_t* stops
    BatchSolver solver
    const void* options
    double quantile
    double* fits
    double* scales
    Py_ssize_t* row_counts
    Py_ssize_t* outcomes


cdef class DataSets(Arena):
    cdef BatchArgs args
    # For each data set: [intercept, *coef], the scale, the rows in use, and the `Outcome`.
    cdef readonly object fits, scales, row_counts, outcomes

    # y is centered near `quantile`.
    cdef int solve(self, BatchSolver solver, const void* options, double quantile) except -1
