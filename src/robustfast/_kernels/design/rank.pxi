"""Detection of the columns of Z that are linearly dependent, or nearly so, on earlier ones."""

import numpy as np

from libc.float cimport DBL_EPSILON, FLT_EPSILON
from libc.math cimport INFINITY, fabs, frexp, ldexp, sqrt
from libc.string cimport memcpy

from robustfast._kernels.core cimport (
    Arena, Chunk, MemoryBlock, create_vector, parallel_reduce, release_blocks,
)
from robustfast._kernels.core.random cimport hash_to_uniform
from robustfast._kernels.core.simd cimport axpy, copy, dot, scal
from robustfast._kernels.linalg cimport (
    Cholesky, add_ridge, assign_cholesky, back_substitute, borrow_ridge, create_cholesky,
    factor_cholesky, solve_cholesky,
)
from robustfast._kernels.linalg.syrk cimport TILE_ROWS
from robustfast._kernels.selection.scalar cimport median_of_three

# A column's pivot ratio is the fraction of its squared norm that is orthogonal to earlier columns.
# Below this ratio the normal equations lose too many digits, and the column counts as dependent.
cdef double MIN_INDEPENDENT_PIVOT_RATIO = 1e-7
# Below this ratio a pivot is rounding error.
cdef double MIN_NONZERO_PIVOT_RATIO = 1e-13
# A dependency among rounded values holds only to about this many units of their rounding error.
cdef double DEPENDENCY_ERROR_FACTOR = 8
# Above this ratio a column counts as independent, however coarsely X is rounded.
cdef double MAX_DEPENDENT_PIVOT_RATIO = 1e-2
# Below this ratio, the smallest eigenvalue can be far smaller than any pivot, and is estimated.
cdef double MAX_SUSPECT_PIVOT_RATIO = 1e-3
# Its tolerance is this fraction of the pivot tolerance.
cdef double EIGENVALUE_TOLERANCE_FACTOR = 1e-2
cdef int INVERSE_ITERATION_COUNT = 2
# In a rounded null vector, entries below this fraction of the largest are set to 0.
cdef double MIN_SAMPLED_ENTRY_RATIO = 1e-9

# The magnitudes of `count` <= TILE_ROWS rows of Z, at the indices start + i · step.
cdef struct MagnitudeTile:
    const DesignView* z
    Py_ssize_t start, step, count
    double* values  # Row-major, and unused if Z is sparse.


cdef class GramFactor(Arena):
    """The Cholesky factor of a weighted Gram matrix, which skips `dependent_columns`.

    The matrix sums a stratified sample of `row_count` rows, or all rows if the design has no more,
    and the rows with indices `extra_rows`. `penalty` is a ridge matrix to add, or its diagonal.
    """

    cdef Cholesky* cholesky
    cdef double* gram
    # The rows in the Gram matrix and their weights, if it is that of a sample.
    cdef Py_ssize_t sample_size
    cdef Design design
    cdef Py_ssize_t* row_indices
    cdef double* row_weights
    cdef readonly list dependent_columns
    #: The smallest pivot ratio of a column that is not skipped, at most 1.
    cdef readonly double min_pivot_ratio

    def __init__(self, Design design, Py_ssize_t row_count, extra_rows=(), penalty=None):
        cdef Py_ssize_t p = design.data.z.p, extra_row_count = len(extra_rows), j
        cdef Py_ssize_t* row_indices = self.allocate_indices(row_count + extra_row_count)
        self.row_indices, self.design = row_indices, design
        self.row_weights = self.allocate_doubles(row_count + extra_row_count)
        cdef WeightedDesign* sample = design.data
        cdef MemoryBlock* mark = sample.workspace.last_block
        if row_count < design.data.z.data_row_count:
            sample = sample_rows(design.data, row_count, row_indices)
            self.sample_size = sample.z.data_row_count
            copy(self.row_weights, sample.weights, self.sample_size)
        self.workspace.thread_count = sample.workspace.thread_count
        self.cholesky = create_cholesky(&self.workspace, p)
        cdef Py_ssize_t leading_dimension = self.cholesky.leading_dimension
        assign_cholesky(
            self.cholesky, compute_gram(sample, sample.weights, sample.z.data_row_count)
        )
        if extra_row_count:
            row_indices += self.sample_size
            for j in range(extra_row_count):
                row_indices[j] = extra_rows[j]
                # Each extra row gets the weight of one sampled row.
                self.row_weights[self.sample_size + j] = design.data.total_weight / row_count
            self.sample_size += extra_row_count
            sample = take_rows(design.data, row_indices, extra_row_count)
            axpy(
                self.cholesky.matrix, design.data.total_weight / row_count,
                compute_gram(sample, weights=NULL, row_count=extra_row_count),
                leading_dimension * leading_dimension,
            )
        release_blocks(design.data.workspace, mark)
        self.gram = self.allocate_doubles(leading_dimension * leading_dimension)
        copy(self.gram, self.cholesky.matrix, leading_dimension * leading_dimension)
        cdef double tolerance = _compute_pivot_tolerance(&design.data.z)
        self._factor(penalty, tolerance)
        while self.min_pivot_ratio < MAX_SUSPECT_PIVOT_RATIO and self._skip_hidden_dependency(
            EIGENVALUE_TOLERANCE_FACTOR * tolerance
        ):
            assign_cholesky(self.cholesky, self.gram)
            self._factor(penalty, tolerance)
        self.dependent_columns = [
            j for j in range(p)
            if self.cholesky.inverse_diagonal[j] == 0 and design.data.z.inverse_scale[j] != 0
        ]

    cdef int _factor(self, penalty, double tolerance) except -1:
        cdef Py_ssize_t leading_dimension = self.cholesky.leading_dimension, j
        if penalty is not None:
            add_ridge(borrow_ridge(self, penalty), 1, self.cholesky.matrix, leading_dimension)
        factor_cholesky(self.cholesky, tolerance)
        self.min_pivot_ratio = 1
        for j in range(self.cholesky.p):
            self.min_pivot_ratio /= max(
                1,
                self.min_pivot_ratio * self.gram[j * leading_dimension + j]
                * self.cholesky.inverse_diagonal[j] ** 2,
            )
        return 0

    cdef bint _skip_hidden_dependency(self, double tolerance) except -1:
        """Return whether the unit-norm columns in the factor have an eigenvalue below `tolerance`.

        No pivot reveals a dependency whose last columns have small coefficients, as at the end of
        a spline basis. Inverse iteration finds it, and marks its largest column to be skipped.
        """
        cdef Py_ssize_t p = self.cholesky.p, largest_index = 0, j
        cdef double* norms = self.allocate_doubles(2 * p)
        cdef double* vector = norms + p
        for j in range(p):
            norms[j] = sqrt(self.gram[j * (self.cholesky.leading_dimension + 1)])
            vector[j] = hash_to_uniform(j) - 0.5
        for _ in range(INVERSE_ITERATION_COUNT):
            scal(vector, 1 / sqrt(dot(vector, vector, p)), p)
            for j in range(p):
                vector[j] *= norms[j]
            solve_cholesky(self.cholesky, vector)
            for j in range(p):
                vector[j] *= norms[j]
        if not tolerance * sqrt(dot(vector, vector, p)) > 1:
            return False
        for j in range(p):
            if fabs(vector[j]) > fabs(vector[largest_index]):
                largest_index = j
        self.cholesky.reference_diagonal[largest_index] = INFINITY
        return True

    def compute_triangular_factor(self):
        """Return the upper factor without the penalty, skipping only pivots at rounding level."""
        cdef Py_ssize_t p = self.cholesky.p, j
        cdef Arena arena = Arena(self.workspace.thread_count)
        cdef Cholesky* cholesky = create_cholesky(&arena.workspace, p)
        upper = np.zeros((p, p))
        cdef double* out = arena.borrow_doubles(upper, p * p)
        assign_cholesky(cholesky, self.gram)
        factor_cholesky(cholesky, MIN_NONZERO_PIVOT_RATIO)
        for j in range(p):
            copy(out + j * p + j, cholesky.matrix + j * cholesky.leading_dimension + j, p - j)
        return upper

    def get_sample(self):
        """Return the indices and the weights of the sampled and the extra rows."""
        cdef Py_ssize_t n = self.design.data.z.data_row_count
        if self.sample_size == 0:
            weights = self.design.get_weights()
            return np.arange(n), np.ones(n) if weights is None else weights
        indices = np.empty(self.sample_size, np.intp)
        memcpy(
            self.borrow_indices(indices, self.sample_size), self.row_indices,
            self.sample_size * sizeof(Py_ssize_t),
        )
        return indices, self.create_view(self.row_weights, self.sample_size)

    def compute_null_vectors(self):
        """Return, for each dependent column j, a row v with v[j] = 1 and Z v ≈ 0."""
        vectors = np.zeros((len(self.dependent_columns), self.cholesky.p))
        cdef Arena arena = Arena()
        cdef Py_ssize_t j
        if not self.dependent_columns:
            return vectors
        cdef double* vector = arena.borrow_doubles(vectors, vectors.size)
        for j in self.dependent_columns:
            vector[j] = 1
            back_substitute(self.cholesky, vector)
            vector += self.cholesky.p
        return vectors

    def compute_rounded_null_vectors(self):
        """Round to a float32 mantissa, which is exact for dummies, copies and sums."""
        vectors = self.compute_null_vectors()
        cdef Arena arena = Arena()
        cdef Py_ssize_t p = self.cholesky.p, count = len(vectors), j, k
        cdef double* data = arena.borrow_doubles(vectors, count * p)
        cdef double mantissa
        cdef int exponent
        for k in range(count):
            prune_vector(data + k * p, p, MIN_SAMPLED_ENTRY_RATIO)
        for j in range(count * p):
            mantissa = <float>frexp(data[j], &exponent)
            data[j] = ldexp(mantissa, exponent)
        return vectors

    def solve(self, right_sides):
        """Return a solution for each row of `right_sides`, with 0 at the dependent columns."""
        vectors = np.array(right_sides, order="C", ndmin=2)
        cdef Arena arena = Arena()
        for vector in vectors:
            solve_cholesky(self.cholesky, arena.borrow_doubles(vector, self.cholesky.p))
        return vectors


cdef void prune_vector(double* vector, Py_ssize_t p, double min_ratio) noexcept nogil:
    """Set the entries below `min_ratio` times the largest magnitude to 0."""
    cdef double largest = 0
    cdef Py_ssize_t j
    for j in range(p):
        largest = max(largest, fabs(vector[j]))
    for j in range(p):
        vector[j] = 0 if fabs(vector[j]) < min_ratio * largest else vector[j]


def multiply_magnitudes(Design design, vector):
    """Return |Z| @ `vector`, for a nonnegative `vector`."""
    cdef Arena arena = Arena()
    cdef const DesignView* z = &design.data.z
    out = create_vector(z.data_row_count)
    cdef DesignArgs args = DesignArgs(
        design.data.workspace, z, arena.borrow_doubles(vector, z.p),
        arena.borrow_doubles(out, z.data_row_count),
    )
    parallel_reduce(
        args.workspace, _multiply_chunk_magnitudes, &args, z.data_row_count,
        3 * estimate_row_cost(z), sum_count=0, scratch_size=TILE_ROWS * z.p,
    )
    return out


cdef void _multiply_chunk_magnitudes(void* raw_args, Chunk chunk) noexcept nogil:
    cdef DesignArgs* args = <DesignArgs*>raw_args
    cdef MagnitudeTile tile
    cdef Py_ssize_t start
    for start from chunk.start <= start < chunk.stop by TILE_ROWS:
        tile = read_magnitudes(args.z, start, 1, min(TILE_ROWS, chunk.stop - start), chunk.scratch)
        multiply_tile(&tile, args.vector, args.out + start)


cdef MagnitudeTile read_magnitudes(
    const DesignView* z, Py_ssize_t start, Py_ssize_t step, Py_ssize_t count, double* buffer
) noexcept nogil:
    cdef Py_ssize_t[TILE_ROWS] row_indices
    cdef Py_ssize_t i
    if not z.row_pointers:
        for i in range(count):
            row_indices[i] = start + i * step
        read_rows(z, row_indices, count, buffer, z.p)
        for i in range(count * z.p):
            buffer[i] = fabs(buffer[i])
    return MagnitudeTile(z, start, step, count, buffer)


cdef void multiply_tile(MagnitudeTile* tile, const double* vector, double* out) noexcept nogil:
    cdef const DesignView* z = tile.z
    cdef Py_ssize_t row, i, j
    for i in range(tile.count):
        if not z.row_pointers:
            out[i] = dot(tile.values + i * z.p, vector, z.p)
            continue
        row, out[i] = tile.start + i * tile.step, z.inverse_scale[0] * vector[0]
        for j in range(z.row_pointers[row], z.row_pointers[row + 1]):
            out[i] += fabs((<double*>z.values)[j]) * vector[z.column_indices[j]]


cdef double _compute_pivot_tolerance(const DesignView* z) noexcept nogil:
    """Return the pivot ratio below which a column may be dependent.

    Centering removes the offset of a column, but not the rounding errors proportional to it.
    """
    cdef double max_offset = 0
    cdef Py_ssize_t j
    for j in range(1, z.p):
        max_offset = max(max_offset, fabs(z.center[j] * z.inverse_scale[j]))
    cdef double epsilon = FLT_EPSILON if z.is_float32 else DBL_EPSILON
    cdef double error = DEPENDENCY_ERROR_FACTOR * epsilon * max_offset
    return median_of_three(MIN_INDEPENDENT_PIVOT_RATIO, error * error, MAX_DEPENDENT_PIVOT_RATIO)
