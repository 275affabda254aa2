"""The Python interface, which releases the GIL for a whole solve."""

cimport numpy as cnp
from libc.stdint cimport int8_t

from robustfast._kernels.core cimport Arena, MemoryBlock, Status, copy_to_array, release_blocks
from robustfast._kernels.core.simd cimport asum
from robustfast._kernels.design cimport Design, Target
from robustfast._kernels.linalg cimport borrow_ridge


cdef class HuberSolution:
    cdef readonly object beta, outlier_mask
    cdef readonly double sigma
    cdef readonly double l1_norm  # That of `beta`.
    cdef readonly Py_ssize_t n_iter
    cdef readonly Status status
    cdef readonly Method method


def solve_huber(
    Design design, Target target, Method method, penalty, double epsilon, Py_ssize_t max_iter,
    double tol=0, initial_beta=None, double initial_sigma=0, Py_ssize_t max_product_count=0,
):
    """Return the `HuberSolution` of `fit_huber`. `penalty` is P, its diagonal or None."""
    cdef Arena arena = Arena()
    cdef HuberOptions options = HuberOptions(
        method, borrow_ridge(arena, penalty), epsilon, tol, max_iter, max_product_count,
        NULL, initial_sigma,
    )
    if initial_beta is not None:
        options.initial_beta = arena.borrow_doubles(initial_beta, design.data.z.p)
    cdef MemoryBlock* mark = design.data.workspace.last_block
    try:
        with nogil:
            newton = fit_huber(design.data, target.data, options)
        return _create_solution(newton, method)
    finally:
        release_blocks(design.data.workspace, mark)


cdef HuberSolution _create_solution(NewtonSolver* newton, Method method):
    cdef HuberSolution solution = HuberSolution.__new__(HuberSolution)
    cdef cnp.npy_intp n = newton.design.z.data_row_count, i
    solution.outlier_mask = cnp.PyArray_EMPTY(1, &n, cnp.NPY_BOOL, 0)
    cdef char* is_outlier = <char*>cnp.PyArray_DATA(solution.outlier_mask)
    cdef const int8_t* signs = newton.inlier_sums.signs
    for i in range(n):
        is_outlier[i] = signs[i] != 0
    solution.beta, solution.sigma = copy_to_array(newton.beta, newton.design.z.p), newton.sigma
    solution.l1_norm = asum(newton.beta, newton.design.z.p)
    solution.n_iter, solution.status, solution.method = newton.n_iter, newton.status, method
    return solution
