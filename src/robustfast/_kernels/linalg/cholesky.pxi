"""A blocked Cholesky factorization that skips dependent columns."""

from libc.math cimport sqrt

from robustfast._kernels.core cimport (
    Chunk, Workspace, allocate_doubles, allocate_struct, allocate_zeros, parallel_reduce,
)
from robustfast._kernels.core.random cimport hash_to_uniform
from robustfast._kernels.core.simd cimport axpy, copy, dot, fill, scal
from robustfast._kernels.linalg.syrk cimport (
    STRIP_ROWS, TILE_ROWS, add_outer_products, get_leading_dimension,
)

# These weights make `add_outer_products` subtract.
cdef double[TILE_ROWS] MINUS_ONES
fill(MINUS_ONES, -1, TILE_ROWS)


cdef Cholesky* create_cholesky(Workspace* workspace, Py_ssize_t p) except NULL nogil:
    cholesky = <Cholesky*>allocate_struct(workspace, sizeof(Cholesky))
    cholesky.workspace, cholesky.p = workspace, p
    cholesky.leading_dimension = get_leading_dimension(p)
    cholesky.matrix = allocate_doubles(
        workspace, cholesky.leading_dimension * cholesky.leading_dimension
    )
    cholesky.reference_diagonal = allocate_zeros(workspace, p)
    cholesky.inverse_diagonal = allocate_doubles(workspace, p)
    return cholesky


cdef void assign_cholesky(Cholesky* cholesky, const double* gram) noexcept nogil:
    copy(cholesky.matrix, gram, cholesky.leading_dimension * cholesky.leading_dimension)


cdef Py_ssize_t factor_cholesky(Cholesky* cholesky, double tolerance) except -1 nogil:
    cdef Py_ssize_t p = cholesky.p, rank = 0, start, trailing_count, j
    for j in range(p):
        cholesky.inverse_diagonal[j] = tolerance * max(
            cholesky.matrix[j * cholesky.leading_dimension + j], cholesky.reference_diagonal[j]
        )
    for start from 0 <= start < p by TILE_ROWS:
        cholesky.panel_start, cholesky.panel_stop = start, min(start + TILE_ROWS, p)
        rank += _factor_panel(cholesky.matrix, p, start, cholesky.inverse_diagonal)
        if cholesky.panel_stop < p:
            trailing_count = p - cholesky.panel_stop
            parallel_reduce(
                cholesky.workspace, _update_trailing_rows, cholesky,
                row_count=(trailing_count + 1) // 2, row_cost=trailing_count * TILE_ROWS / 2.0,
            )
    return rank


cdef void solve_cholesky(Cholesky* cholesky, double* vector) noexcept nogil:
    _solve_factored(cholesky.matrix, cholesky.p, cholesky.inverse_diagonal, vector)


cdef double compute_cholesky_norm(Cholesky* cholesky, const double* vector) noexcept nogil:
    cdef double sum_of_squares = 0
    cdef Py_ssize_t j
    for j in range(cholesky.p):
        sum_of_squares += dot(
            cholesky.matrix + j * (cholesky.leading_dimension + 1), vector + j, cholesky.p - j
        ) ** 2
    return sqrt(sum_of_squares)


cdef void back_substitute(Cholesky* cholesky, double* vector) noexcept nogil:
    _back_substitute(cholesky.matrix, cholesky.p, cholesky.inverse_diagonal, vector)


cdef void draw_null_vector(Cholesky* cholesky, double* vector) noexcept nogil:
    cdef Py_ssize_t j
    for j in range(cholesky.p):
        vector[j] = 0 if cholesky.inverse_diagonal[j] > 0 else 1 + hash_to_uniform(j)
    back_substitute(cholesky, vector)


cdef void solve_in_place(
    double* matrix, Py_ssize_t p, double tolerance, double* inverse_diagonal, double* vector
) noexcept nogil:
    cdef Py_ssize_t leading_dimension = get_leading_dimension(p), start, j
    for j in range(p):
        inverse_diagonal[j] = tolerance * matrix[j * leading_dimension + j]
    for start from 0 <= start < p by TILE_ROWS:
        _factor_panel(matrix, p, start, inverse_diagonal)
        if start + TILE_ROWS < p:
            add_outer_products(
                matrix, p, start + TILE_ROWS, p, matrix + start * leading_dimension, MINUS_ONES,
                TILE_ROWS,
            )
    _solve_factored(matrix, p, inverse_diagonal, vector)


cdef Py_ssize_t _factor_panel(
    double* matrix, Py_ssize_t p, Py_ssize_t start, double* inverse_diagonal
) noexcept nogil:
    """Compute up to TILE_ROWS rows of U from row `start`, and return the number that are nonzero.

    For these rows, `inverse_diagonal` holds the pivot thresholds on entry and 1 / U[j, j] on exit.
    """
    cdef Py_ssize_t leading_dimension = get_leading_dimension(p), rank = 0, strip, i, j
    cdef double* row
    for strip from start <= strip < min(start + TILE_ROWS, p) by STRIP_ROWS:
        if strip > start:
            add_outer_products(
                matrix, p, strip, strip + STRIP_ROWS, matrix + start * leading_dimension,
                MINUS_ONES, strip - start,
            )
        for j in range(strip, min(strip + STRIP_ROWS, p)):
            row = matrix + j * leading_dimension + j
            inverse_diagonal[j] = 1 / sqrt(row[0]) if row[0] > inverse_diagonal[j] else 0
            rank += inverse_diagonal[j] > 0
            scal(row, inverse_diagonal[j], p - j)
            for i in range(1, min(strip + STRIP_ROWS, p) - j):
                axpy(row + i * leading_dimension + i, -row[i], row + i, p - j - i)
    return rank


cdef void _solve_factored(
    const double* matrix, Py_ssize_t p, const double* inverse_diagonal, double* vector
) noexcept nogil:
    cdef Py_ssize_t leading_dimension = get_leading_dimension(p), j
    for j in range(p):
        vector[j] *= inverse_diagonal[j]
        axpy(vector + j + 1, -vector[j], matrix + j * leading_dimension + j + 1, p - j - 1)
    _back_substitute(matrix, p, inverse_diagonal, vector)


cdef void _back_substitute(
    const double* matrix, Py_ssize_t p, const double* inverse_diagonal, double* vector
) noexcept nogil:
    cdef Py_ssize_t leading_dimension = get_leading_dimension(p), j
    for j in reversed(range(p)):
        if inverse_diagonal[j] > 0:
            vector[j] = inverse_diagonal[j] * (
                vector[j] - dot(matrix + j * leading_dimension + j + 1, vector + j + 1, p - j - 1)
            )


cdef void _update_trailing_rows(void* raw_args, Chunk chunk) noexcept nogil:
    """Subtract the outer products of the factored panel from the rows below it.

    The rows of a triangle decrease in length. For equal costs, a chunk therefore covers a range
    of strips in the upper half and its mirror image in the lower half.
    """
    cdef Cholesky* cholesky = <Cholesky*>raw_args
    cdef Py_ssize_t p = cholesky.p, offset = cholesky.panel_stop
    cdef Py_ssize_t strip_count = (p - offset + STRIP_ROWS - 1) // STRIP_ROWS
    cdef Py_ssize_t strip_start = chunk.start // STRIP_ROWS
    cdef Py_ssize_t strip_stop = (chunk.stop + STRIP_ROWS - 1) // STRIP_ROWS
    cdef double* matrix = cholesky.matrix
    cdef double* panel = matrix + cholesky.panel_start * cholesky.leading_dimension
    add_outer_products(
        matrix, p, offset + strip_start * STRIP_ROWS, offset + strip_stop * STRIP_ROWS, panel,
        MINUS_ONES, TILE_ROWS,
    )
    add_outer_products(
        matrix, p, offset + max(strip_count - strip_stop, strip_stop) * STRIP_ROWS,
        offset + (strip_count - strip_start) * STRIP_ROWS, panel, MINUS_ONES, TILE_ROWS,
    )
