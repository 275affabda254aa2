"""Python entry points for the tests of the Cholesky factorization."""

from libc.math cimport NAN

from robustfast._kernels.core cimport Arena, copy_from_array
from robustfast._kernels.core.simd cimport copy, fill


def run_cholesky(
    matrix, reference_diagonal, solution, null_vector, double tolerance, int thread_count
):
    """Overwrite the upper triangle of `matrix` with U and `solution` with x. Fill `null_vector`.

    `solution` holds the right-hand side on entry. Return the rank and ‖U x‖.
    """
    cdef Arena arena = Arena(thread_count)
    cdef Cholesky* cholesky = _create_cholesky(arena, matrix)
    cdef Py_ssize_t p = cholesky.p, rank, j
    cdef double* factor = arena.borrow_doubles(matrix, p * p)
    cdef double* x = arena.borrow_doubles(solution, p)
    copy_from_array(cholesky.reference_diagonal, reference_diagonal, p)
    rank = factor_cholesky(cholesky, tolerance)
    solve_cholesky(cholesky, x)
    draw_null_vector(cholesky, arena.borrow_doubles(null_vector, p))
    for j in range(p):
        copy(factor + j * (p + 1), cholesky.matrix + j * (cholesky.leading_dimension + 1), p - j)
    return rank, compute_cholesky_norm(cholesky, x)


def run_solve_in_place(matrix, solution, double tolerance):
    """Overwrite the right-hand side in `solution` with x."""
    cdef Arena arena = Arena()
    cdef Cholesky* cholesky = _create_cholesky(arena, matrix)
    cdef double* x = arena.borrow_doubles(solution, cholesky.p)
    solve_in_place(cholesky.matrix, cholesky.p, tolerance, cholesky.inverse_diagonal, x)


cdef Cholesky* _create_cholesky(Arena arena, matrix) except NULL:
    """Copy the upper triangle. The other entries hold NaN, which exposes any use of them."""
    cdef Py_ssize_t p = len(matrix), j
    cdef Cholesky* cholesky = create_cholesky(&arena.workspace, p)
    cdef const double* values = arena.borrow_doubles(matrix, p * p)
    fill(cholesky.matrix, NAN, cholesky.leading_dimension * cholesky.leading_dimension)
    for j in range(p):
        copy(cholesky.matrix + j * (cholesky.leading_dimension + 1), values + j * (p + 1), p - j)
    return cholesky
