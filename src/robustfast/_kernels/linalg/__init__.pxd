from robustfast._kernels.core cimport Arena, Workspace

# cholesky.pxi

# The factorization A = UᵀU of a positive semidefinite p × p matrix. All vectors have p elements.
cdef struct Cholesky:
    Workspace* workspace
    Py_ssize_t p, leading_dimension, panel_start, panel_stop
    double* matrix              # A before `factor_cholesky` and U after it, as in `syrk.pxd`.
    double* reference_diagonal  # Optional magnitudes for the pivot threshold, initially 0.
    double* inverse_diagonal    # 1 / U[j, j], or 0 for a skipped column.

cdef Cholesky* create_cholesky(Workspace* workspace, Py_ssize_t p) except NULL nogil
# Copy leading_dimension² values from `gram` to `matrix`.
cdef void assign_cholesky(Cholesky* cholesky, const double* gram) noexcept nogil
# Factor `matrix` in place, and return the numerical rank. Column j is skipped as dependent, and
# row j of U is 0, unless its pivot exceeds tolerance · max(A[j, j], reference_diagonal[j]).
cdef Py_ssize_t factor_cholesky(Cholesky* cholesky, double tolerance) except -1 nogil
# Overwrite `vector` with the solution of A x = vector, where x is 0 at skipped columns.
cdef void solve_cholesky(Cholesky* cholesky, double* vector) noexcept nogil
# Return ‖U vector‖₂.
cdef double compute_cholesky_norm(Cholesky* cholesky, const double* vector) noexcept nogil
# Overwrite `vector` with the solution of U x = vector. Entries at skipped columns are the free
# variables, and keep their values.
cdef void back_substitute(Cholesky* cholesky, double* vector) noexcept nogil
# Write a deterministic pseudorandom vector of the null space of U, or 0 at full rank.
cdef void draw_null_vector(Cholesky* cholesky, double* vector) noexcept nogil
# Run `factor_cholesky` and `solve_cholesky` serially, on the caller's arrays. `matrix` is stored as
# in `syrk.pxd`, and `inverse_diagonal[:p]` is an output.
cdef void solve_in_place(
    double* matrix, Py_ssize_t p, double tolerance, double* inverse_diagonal, double* vector
) noexcept nogil


# ridge.pxi

# The matrix P of the penalty βᵀPβ. `values` is P, of shape (p, p), or its diagonal.
cdef struct RidgePenalty:
    const double* values
    Py_ssize_t p
    bint is_diagonal

# Return the penalty that borrows `array`, or NULL if that is None.
cdef RidgePenalty* borrow_ridge(Arena arena, array) except? NULL
# Add factor · P β to `out`.
cdef void apply_ridge(
    RidgePenalty* ridge, double factor, const double* beta, double* out
) noexcept nogil
# Add factor · P to `matrix`. If `leading_dimension` is 0, `matrix` holds only a diagonal.
cdef void add_ridge(
    RidgePenalty* ridge, double factor, double* matrix, Py_ssize_t leading_dimension
) noexcept nogil
