"""The weighted symmetric rank-k update, for Gram matrices and the Cholesky factorization.

A symmetric p × p matrix is stored as the upper triangle of a row-major square array of order
`get_leading_dimension(p)`. Entries below the diagonal or past index p - 1 are unspecified: the
update reads and writes them, but they do not affect the upper triangle.
"""

from robustfast._kernels.core.simd cimport (
    LANES, broadcast, load_double, round_up, scale_four, store, vec,
)

cdef enum:
    TILE_ROWS = 64      # This many outer products accumulate in registers between matrix updates.
    STRIP_ROWS = 4      # This many rows of the matrix are updated together.
    PANEL_COLUMNS = 48  # This many columns of a tile fit in the L1 cache.


cdef inline Py_ssize_t get_leading_dimension(Py_ssize_t p) noexcept nogil:
    cdef Py_ssize_t leading_dimension = round_up(round_up(p, STRIP_ROWS), LANES)
    # Rows a multiple of 512 bytes apart would map to only a few cache sets.
    return leading_dimension + 8 if leading_dimension % 64 == 0 else leading_dimension


cdef inline void _add_vectors(double* out, vec a, vec b, vec c, int width) noexcept nogil:
    store(out, load_double(out) + a)
    if width > 1:
        store(out + LANES, load_double(out + LANES) + b)
    if width > 2:
        store(out + 2 * LANES, load_double(out + 2 * LANES) + c)


cdef inline void _add_block(
    double* out, Py_ssize_t leading_dimension, const double* left, const double* right,
    Py_ssize_t row_count, int width,
) noexcept nogil:
    """Add leftᵀ right to out[:STRIP_ROWS, :width * LANES], with up to 12 vector accumulators.

    `left` is packed with shape (row_count, STRIP_ROWS). `right` has the row stride of `out`.
    """
    cdef vec a0 = broadcast(0), a1 = a0, a2 = a0, b0 = a0, b1 = a0, b2 = a0
    cdef vec c0 = a0, c1 = a0, c2 = a0, d0 = a0, d1 = a0, d2 = a0
    cdef vec x0, x1 = a0, x2 = a0, factor
    for _ in range(row_count):
        x0 = load_double(right)
        if width > 1:
            x1 = load_double(right + LANES)
        if width > 2:
            x2 = load_double(right + 2 * LANES)
        factor = broadcast(left[0])
        a0 += factor * x0
        a1 += factor * x1
        a2 += factor * x2
        factor = broadcast(left[1])
        b0 += factor * x0
        b1 += factor * x1
        b2 += factor * x2
        factor = broadcast(left[2])
        c0 += factor * x0
        c1 += factor * x1
        c2 += factor * x2
        factor = broadcast(left[3])
        d0 += factor * x0
        d1 += factor * x1
        d2 += factor * x2
        left += STRIP_ROWS
        right += leading_dimension
    _add_vectors(out, a0, a1, a2, width)
    _add_vectors(out + leading_dimension, b0, b1, b2, width)
    _add_vectors(out + 2 * leading_dimension, c0, c1, c2, width)
    _add_vectors(out + 3 * leading_dimension, d0, d1, d2, width)


cdef inline void add_outer_products(
    double* matrix, Py_ssize_t p, Py_ssize_t first, Py_ssize_t last,
    const double* tile, const double* weights, Py_ssize_t count,
) noexcept nogil:
    """Add the rows `first:last` of tileᵀ diag(weights) tile to those of `matrix`.

    `tile` has `count` <= TILE_ROWS rows and the leading dimension of `matrix`. `first` is a
    multiple of STRIP_ROWS, and so is `last` unless it is at least p.
    """
    cdef double[TILE_ROWS * STRIP_ROWS] left
    cdef Py_ssize_t leading_dimension = get_leading_dimension(p)
    cdef Py_ssize_t panel_start = first // LANES * LANES, panel_stop, vector_count, i, j, k
    cdef double* out
    while panel_start < p:
        panel_stop = min(panel_start + PANEL_COLUMNS, p)
        for i from first <= i < min(last, panel_stop) by STRIP_ROWS:
            for k in range(count):
                scale_four(&left[k * STRIP_ROWS], weights[k], tile + k * leading_dimension + i)
            j = max(panel_start, i // LANES * LANES)
            while j < panel_stop:
                out = matrix + i * leading_dimension + j
                vector_count = (panel_stop - j + LANES - 1) // LANES
                if vector_count == 1:
                    _add_block(out, leading_dimension, left, tile + j, count, width=1)
                    j += LANES
                elif vector_count == 2 or vector_count == 4:
                    _add_block(out, leading_dimension, left, tile + j, count, width=2)
                    j += 2 * LANES
                else:
                    _add_block(out, leading_dimension, left, tile + j, count, width=3)
                    j += 3 * LANES
        panel_start = panel_stop
