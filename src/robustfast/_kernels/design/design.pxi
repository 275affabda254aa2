"""The matrix Z with row weights, its parallel products and its row samples."""

import numpy as np

from libc.string cimport memcpy

from robustfast._kernels.core cimport (
    BLOCK_SIZE, Arena, Chunk, Workspace, allocate_bytes, allocate_doubles, allocate_indices,
    allocate_struct, allocate_zeros, copy_to_array, create_vector, parallel_reduce, poll_interrupt,
)
from robustfast._kernels.core.random cimport hash_to_uniform
from robustfast._kernels.core.simd cimport copy, fill, sum_values
from robustfast._kernels.linalg.syrk cimport TILE_ROWS, get_leading_dimension

cdef enum:
    # A copy with at most this many columns is column-major, so that loops vectorize across rows.
    MAX_NARROW_COLUMN_COUNT = 8

cdef double[BLOCK_SIZE] ONES
fill(ONES, 1, BLOCK_SIZE)

cdef struct DesignArgs:
    Workspace* workspace
    const DesignView* z
    const double* vector  # coefficients, row factors or row weights
    double* out

cdef struct ProjectionArgs:
    const DesignView* z
    const double* directions
    Py_ssize_t direction_count
    double* out  # 0 on entry

cdef struct RowCopyArgs:
    const DesignView* source
    const Py_ssize_t* row_indices
    DesignView* destination


cdef class Design(Arena):
    """Z and its row weights, from `create_standardized_design` or `create_unscaled_design`."""

    @property
    def total_weight(self):
        return self.data.total_weight

    @property
    def weight_unit(self):
        return self.data.weight_unit

    @property
    def shape(self):
        return self.data.z.data_row_count, self.data.z.p

    @property
    def center(self):
        return copy_to_array(self.data.z.center, self.data.z.p)

    @property
    def inverse_scale(self):
        return copy_to_array(self.data.z.inverse_scale, self.data.z.p)

    def get_weights(self):
        """Return a view of the row weights, or None if all are 1."""
        if not self.data.weights:
            return None
        return self.create_view(self.data.weights, self.data.z.data_row_count)

    def mask_columns(self, columns):
        """Make the columns of Z with these indices read as 0."""
        cdef DesignView* z = &self.data.z
        cdef Py_ssize_t j, k
        for j in columns:
            z.inverse_scale[j] = 0
        for k in range(z.row_pointers[z.data_row_count] if z.row_pointers else 0):
            if z.inverse_scale[z.column_indices[k]] == 0:
                (<double*>z.values)[k] = 0

    def copy_with_weights(self, weights):
        """Return a design with other weights that shares this matrix, including its masks."""
        cdef Design reweighted = Design.__new__(Design)
        reweighted.references.append(self)
        reweighted.data = create_design(&reweighted.workspace, self.data.z)
        reweighted.data.z = self.data.z
        set_weights(reweighted.data, reweighted.borrow_doubles(weights, self.data.z.data_row_count))
        reweighted.data.workspace = self.data.workspace  # One reduction buffer serves both.
        return reweighted

    def predict(self, beta):
        """Return Z @ beta."""
        cdef Arena arena = Arena()
        cdef Py_ssize_t n = self.data.z.data_row_count
        out = create_vector(n)
        multiply_design(
            self.data, arena.borrow_doubles(beta, self.data.z.p), n, arena.borrow_doubles(out, n)
        )
        return out

    def compute_squared_projections(self, directions):
        """Return ‖directions @ z‖² for each row z of Z, in one pass."""
        cdef Arena arena = Arena()
        cdef Py_ssize_t n = self.data.z.data_row_count, count = len(directions)
        out = create_vector(n)
        cdef ProjectionArgs args = ProjectionArgs(
            &self.data.z, arena.borrow_doubles(directions, count * self.data.z.p), count,
            arena.borrow_doubles(out, n),
        )
        parallel_reduce(
            self.data.workspace, _project_chunk, &args, n, count * estimate_row_cost(args.z)
        )
        return out

    def read_rows(self, row_indices):
        """Return Z[row_indices] as a dense array."""
        cdef Arena arena = Arena()
        cdef Py_ssize_t count = len(row_indices), p = self.data.z.p, k
        rows = np.empty((count, p))
        cdef const Py_ssize_t* indices = arena.borrow_indices(row_indices, count)
        cdef double* out = arena.borrow_doubles(rows, count * p)
        for k in range(count):
            read_rows(&self.data.z, indices + k, count=1, out=out + k * p, leading_dimension=p)
        return rows

    def copy_rows(self, row_indices):
        """Return an unweighted design with a copy of these rows."""
        cdef Py_ssize_t count = len(row_indices)
        cdef Design subset = Design.__new__(Design)
        # A shallow copy on the subset's workspace allocates the rows there.
        cdef WeightedDesign source = self.data[0]
        subset.workspace.thread_count = source.workspace.thread_count
        source.workspace = &subset.workspace
        subset.data = take_rows(&source, subset.borrow_indices(row_indices, count), count)
        set_weights(subset.data, NULL)
        return subset

    def compute_transposed_product(self, values):
        """Return values @ Z."""
        cdef Arena arena = Arena()
        cdef Py_ssize_t n = self.data.z.data_row_count
        return copy_to_array(
            multiply_transposed(self.data, arena.borrow_doubles(values, n), n), self.data.z.p
        )

    def compute_weighted_gram(self, weights):
        """Return Zᵀ diag(weights) Z. `weights` replaces the design's own and may be negative."""
        cdef Py_ssize_t n = self.data.z.data_row_count, p = self.data.z.p
        cdef Py_ssize_t leading_dimension = get_leading_dimension(p)
        cdef Arena arena = Arena()
        cdef const double* gram = compute_gram(self.data, arena.borrow_doubles(weights, n), n)
        padded = copy_to_array(gram, leading_dimension * leading_dimension)
        upper = padded.reshape(leading_dimension, leading_dimension)[:p, :p]
        return np.triu(upper) + np.triu(upper, 1).T


cdef WeightedDesign* create_design(Workspace* workspace, DesignView z) except NULL nogil:
    """Return the design of the storage that `z` describes, with centers of 0 and scales of 1."""
    design = <WeightedDesign*>allocate_struct(workspace, sizeof(WeightedDesign))
    z.center = allocate_zeros(workspace, 2 * z.p)
    z.inverse_scale = z.center + z.p
    fill(z.inverse_scale, 1, z.p)
    design.z, design.workspace = z, workspace
    design.total_weight, design.weight_unit = z.data_row_count, 1
    return design


cdef int set_weights(WeightedDesign* design, double* weights) except -1 nogil:
    """Use `weights` without copying them. NULL stands for weights of 1."""
    cdef Workspace* workspace = design.workspace
    cdef Py_ssize_t n = design.z.data_row_count, k
    cdef Py_ssize_t block_count = (n + BLOCK_SIZE - 1) // BLOCK_SIZE
    design.weights = weights
    design.total_weight = n
    if weights:
        design.block_weights = allocate_doubles(workspace, block_count)
        for k in range(block_count):
            design.block_weights[k] = sum_values(
                weights + k * BLOCK_SIZE, min(BLOCK_SIZE, n - k * BLOCK_SIZE)
            )
        design.total_weight = sum_values(design.block_weights, block_count)
    return 0


cdef const double* get_weights_at(WeightedDesign* design, Py_ssize_t start) noexcept nogil:
    """Return the weights of up to BLOCK_SIZE rows from `start`."""
    return design.weights + start if design.weights else &ONES[0]


cdef Py_ssize_t count_unmasked_columns(WeightedDesign* design) noexcept nogil:
    """Return the number of columns that are not masked."""
    cdef Py_ssize_t j, count = 0
    for j in range(design.z.p):
        count += design.z.inverse_scale[j] != 0
    return count


cdef void draw_stratified_rows(
    WeightedDesign* design, Py_ssize_t count, Py_ssize_t* row_indices
) noexcept nogil:
    """Write one row index from each of `count` strata of equal weight to `row_indices`.

    The indices are deterministic and ascending, and may repeat.
    """
    cdef Py_ssize_t last_index = design.z.data_row_count - 1, i = 0, k
    cdef double stratum_weight = design.total_weight / count, cumulative_weight = 0, position
    for k in range(count):
        position = (k + hash_to_uniform(k)) * stratum_weight
        if not design.weights:
            i = min(<Py_ssize_t>position, last_index)
        while (
            design.weights and i < last_index
            and cumulative_weight + design.weights[i] <= position
        ):
            if (
                i % BLOCK_SIZE == 0 and i + BLOCK_SIZE <= last_index
                and cumulative_weight + design.block_weights[i // BLOCK_SIZE] <= position
            ):
                cumulative_weight += design.block_weights[i // BLOCK_SIZE]
                i += BLOCK_SIZE
            else:
                cumulative_weight += design.weights[i]
                i += 1
        row_indices[k] = i


cdef WeightedDesign* sample_rows(
    WeightedDesign* design, Py_ssize_t count, Py_ssize_t* row_indices
) except NULL nogil:
    """Return a stratified sample of up to `count` distinct rows, with the same total weight.

    Their indices are written to `row_indices`.
    """
    cdef Workspace* workspace = design.workspace
    cdef double* weights = allocate_zeros(workspace, count)
    cdef Py_ssize_t distinct_count = 0, k
    draw_stratified_rows(design, count, row_indices)
    for k in range(count):
        if k == 0 or row_indices[k] != row_indices[distinct_count - 1]:
            row_indices[distinct_count] = row_indices[k]
            distinct_count += 1
        weights[distinct_count - 1] += design.total_weight / count
    cdef WeightedDesign* subset = take_rows(design, row_indices, distinct_count)
    set_weights(subset, weights)
    return subset


cdef WeightedDesign* take_rows(
    WeightedDesign* design, const Py_ssize_t* row_indices, Py_ssize_t count
) except NULL nogil:
    """Return a compact copy of these standardized rows. The caller sets its weights."""
    cdef Workspace* workspace = design.workspace
    subset = <WeightedDesign*>allocate_struct(workspace, sizeof(WeightedDesign))
    cdef DesignView* z = &subset.z
    cdef Py_ssize_t p = design.z.p, j, k
    cdef RowCopyArgs args = RowCopyArgs(source=&design.z, row_indices=row_indices, destination=z)
    subset.workspace, subset.weight_unit = design.workspace, design.weight_unit
    z.data_row_count, z.p, z.row_stride = count, p, 1
    z.center = allocate_zeros(workspace, 2 * p)
    z.inverse_scale = z.center + p
    for j in range(p):
        z.inverse_scale[j] = design.z.inverse_scale[j] != 0
    if design.z.row_pointers:
        z.row_pointers = allocate_indices(workspace, count + 1)
        z.row_pointers[0] = 0
        for k in range(count):
            z.row_pointers[k + 1] = (
                z.row_pointers[k] + design.z.row_pointers[row_indices[k] + 1]
                - design.z.row_pointers[row_indices[k]]
            )
        z.values = allocate_doubles(workspace, z.row_pointers[count])
        z.column_indices = <int*>allocate_bytes(workspace, z.row_pointers[count] * sizeof(int))
        parallel_reduce(design.workspace, _copy_sparse_rows, &args, count, 4 * estimate_row_cost(z))
    else:
        z.row_stride = 1 if p <= MAX_NARROW_COLUMN_COUNT else p - 1
        z.column_stride = count if p <= MAX_NARROW_COLUMN_COUNT else 1
        z.values = allocate_doubles(workspace, count * (p - 1))
        parallel_reduce(
            design.workspace, _copy_dense_rows, &args, count, 4 * estimate_row_cost(z), sum_count=0,
            scratch_size=TILE_ROWS * get_leading_dimension(p),
        )
    return subset


cdef double* compute_gram(
    WeightedDesign* design, const double* weights, Py_ssize_t row_count
) except NULL nogil:
    """Return Zᵀ diag(weights) Z, stored as in syrk.pxd. NULL stands for weights of 1."""
    cdef DesignArgs args = DesignArgs(design.workspace, &design.z, weights, out=NULL)
    cdef Py_ssize_t leading_dimension = get_leading_dimension(design.z.p)
    return parallel_reduce(
        design.workspace, _sum_gram, &args, row_count, estimate_gram_cost(&design.z),
        sum_count=leading_dimension * leading_dimension, scratch_size=TILE_ROWS * leading_dimension,
    )


cdef double* compute_moments(WeightedDesign* design, const double* weights) except NULL nogil:
    """Return the p weighted column sums, followed by the p weighted sums of squares."""
    cdef DesignArgs args = DesignArgs(design.workspace, &design.z, weights, out=NULL)
    return parallel_reduce(
        design.workspace, _sum_moments, &args, design.z.data_row_count,
        3 * estimate_row_cost(&design.z), sum_count=2 * design.z.p, scratch_size=design.z.p,
    )


cdef double* multiply_transposed(
    WeightedDesign* design, const double* factors, Py_ssize_t row_count
) except NULL nogil:
    """Return factors @ Z[:row_count]."""
    cdef DesignArgs args = DesignArgs(design.workspace, &design.z, factors, out=NULL)
    return parallel_reduce(
        design.workspace, _sum_rows, &args, row_count, estimate_row_cost(&design.z),
        sum_count=design.z.p,
    )


cdef int multiply_design(
    WeightedDesign* design, const double* beta, Py_ssize_t row_count, double* out
) except -1 nogil:
    """Write Z[:row_count] @ beta to `out`."""
    cdef DesignArgs args = DesignArgs(design.workspace, &design.z, beta, out)
    parallel_reduce(
        design.workspace, _predict_chunk, &args, row_count, estimate_row_cost(&design.z)
    )
    return 0


cdef void _predict_chunk(void* raw_args, Chunk chunk) noexcept nogil:
    cdef DesignArgs* args = <DesignArgs*>raw_args
    evaluate_rows(
        args.z, chunk.start, chunk.stop - chunk.start, args.vector, args.out + chunk.start
    )


cdef void _project_chunk(void* raw_args, Chunk chunk) noexcept nogil:
    cdef ProjectionArgs* args = <ProjectionArgs*>raw_args
    cdef double[BLOCK_SIZE] projections
    cdef Py_ssize_t start, count, i, k
    for start from chunk.start <= start < chunk.stop by BLOCK_SIZE:
        count = min(BLOCK_SIZE, chunk.stop - start)
        for k in range(args.direction_count):
            predict_rows(args.z, start, count, args.directions + k * args.z.p, projections)
            for i in range(count):
                args.out[start + i] += projections[i] * projections[i]


cdef void _sum_rows(void* raw_args, Chunk chunk) noexcept nogil:
    cdef DesignArgs* args = <DesignArgs*>raw_args
    cdef Py_ssize_t start
    for start from chunk.start <= start < chunk.stop by BLOCK_SIZE:
        accumulate_rows(
            args.z, start, min(BLOCK_SIZE, chunk.stop - start), args.vector + start, chunk.sums
        )


cdef void _sum_gram(void* raw_args, Chunk chunk) noexcept nogil:
    cdef DesignArgs* args = <DesignArgs*>raw_args
    cdef GramQueue queue
    cdef Py_ssize_t start
    cdef double unchecked_cost = 0, block_cost = BLOCK_SIZE * estimate_gram_cost(args.z)
    queue.count = 0
    for start from chunk.start <= start < chunk.stop by BLOCK_SIZE:
        if poll_interrupt(args.workspace, &unchecked_cost, block_cost):
            return
        add_block_to_gram(
            &queue, args.z, start, min(BLOCK_SIZE, chunk.stop - start),
            args.vector + start if args.vector else &ONES[0], chunk.sums, chunk.scratch,
            is_last=start + BLOCK_SIZE >= chunk.stop,
        )


cdef void _sum_moments(void* raw_args, Chunk chunk) noexcept nogil:
    cdef DesignArgs* args = <DesignArgs*>raw_args
    cdef const DesignView* z = args.z
    cdef double* squares = chunk.sums + z.p
    cdef double weight, value
    cdef Py_ssize_t i, j
    for i in range(chunk.start, chunk.stop):
        weight = args.vector[i] if args.vector else 1
        if z.row_pointers:
            chunk.sums[0] += weight * z.inverse_scale[0]
            squares[0] += weight * z.inverse_scale[0]
            for j in range(z.row_pointers[i], z.row_pointers[i + 1]):
                value = (<const double*>z.values)[j]
                chunk.sums[z.column_indices[j]] += weight * value
                squares[z.column_indices[j]] += weight * value * value
        else:
            read_rows(z, &i, count=1, out=chunk.scratch, leading_dimension=0)
            for j in range(z.p):
                chunk.sums[j] += weight * chunk.scratch[j]
                squares[j] += weight * chunk.scratch[j] * chunk.scratch[j]


cdef void _copy_dense_rows(void* raw_args, Chunk chunk) noexcept nogil:
    cdef RowCopyArgs* args = <RowCopyArgs*>raw_args
    cdef DesignView* destination = args.destination
    cdef Py_ssize_t d = destination.p - 1, start, count, j, k
    cdef Py_ssize_t leading_dimension = get_leading_dimension(destination.p)
    cdef double* out
    for start from chunk.start <= start < chunk.stop by TILE_ROWS:
        count = min(TILE_ROWS, chunk.stop - start)
        out = <double*>destination.values + start * destination.row_stride
        read_rows(args.source, args.row_indices + start, count, chunk.scratch, leading_dimension)
        if destination.row_stride == 1:
            for j in range(d):
                for k in range(count):
                    out[j * destination.column_stride + k] = (
                        chunk.scratch[k * leading_dimension + 1 + j]
                    )
        else:
            for k in range(count):
                copy(out + k * d, chunk.scratch + k * leading_dimension + 1, d)


cdef void _copy_sparse_rows(void* raw_args, Chunk chunk) noexcept nogil:
    cdef RowCopyArgs* args = <RowCopyArgs*>raw_args
    cdef DesignView* destination = args.destination
    cdef Py_ssize_t source_start, start, count, k
    for k in range(chunk.start, chunk.stop):
        source_start = args.source.row_pointers[args.row_indices[k]]
        start = destination.row_pointers[k]
        count = destination.row_pointers[k + 1] - start
        copy(<double*>destination.values + start, <double*>args.source.values + source_start, count)
        memcpy(
            destination.column_indices + start, args.source.column_indices + source_start,
            count * sizeof(int),
        )
