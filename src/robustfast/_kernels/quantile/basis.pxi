"""The simplex basis: the rows that a vertex fits exactly, and the inverse of their matrix.

Edge k is column k of the inverse. A unit step along it raises the fitted value of basis row k by 1
and leaves those of the other basis rows unchanged.
"""

from libc.math cimport fabs, sqrt

from robustfast._kernels.core cimport (
    Chunk, Workspace, allocate_indices, allocate_struct, allocate_zeros, parallel_reduce,
)
from robustfast._kernels.core.simd cimport (
    LANES, axpy, broadcast, copy, dot, fill, load_double, reduce_sum, round_up, scal, store, vec,
)
from robustfast._kernels.design cimport WeightedDesign, read_rows

# These values of `row_indices[k]` mean that row k of the matrix is still the unit vector eₖ.
cdef enum:
    UNASSIGNED = -1
    FIXED = -2  # The column is masked, or the objective is constant along edge k.

cdef enum:
    EDGE_GRAIN_SIZE = 8  # The norms and duals of this many edges fill a cache line.
    MIN_PARALLEL_PIVOT_COLUMNS = 96

# With many columns, hundreds of pivots run back to back. The threads then need no wake-up and keep
# their rows in their caches, so this many times less work than usual amortizes a thread.
cdef double PIVOT_COST_FACTOR = 8


cdef struct Basis:
    WeightedDesign* design
    Py_ssize_t p, stride
    Py_ssize_t update_count    # since the last inversion
    Py_ssize_t pivot_index     # the argument of `_update_edges`
    Py_ssize_t* row_indices    # (p,), and as many for `reinvert_basis`
    double* matrix             # (p, stride)
    double* edges              # (p, stride)
    double* edge_norms
    double* negative_gradient  # of the objective without the basis rows; set by the caller
    double* duals              # -negative_gradient · edge
    double* scratch


cdef Basis* create_basis(WeightedDesign* design) except NULL nogil:
    cdef Workspace* workspace = design.workspace
    basis = <Basis*>allocate_struct(workspace, sizeof(Basis))
    cdef Py_ssize_t p = design.z.p, stride = round_up(p, LANES)
    basis.design, basis.p, basis.stride = design, p, stride
    basis.row_indices = allocate_indices(workspace, 2 * p)
    basis.matrix = allocate_zeros(workspace, (2 * p + 4) * stride)
    basis.edges = basis.matrix + p * stride
    basis.edge_norms = basis.edges + p * stride
    basis.negative_gradient = basis.edge_norms + stride
    basis.duals = basis.edge_norms + 2 * stride
    basis.scratch = basis.edge_norms + 3 * stride
    _reset_to_identity(basis)
    return basis


cdef void _reset_to_identity(Basis* basis) noexcept nogil:
    cdef Py_ssize_t k
    fill(basis.matrix, 0, 2 * basis.p * basis.stride)
    for k in range(basis.p):
        basis.row_indices[k] = UNASSIGNED if basis.design.z.inverse_scale[k] != 0 else FIXED
        basis.matrix[k * basis.stride + k] = basis.edges[k * basis.stride + k] = 1
        basis.edge_norms[k] = 1


cdef int insert_rows(
    Basis* basis, const Py_ssize_t* row_indices, Py_ssize_t count, double min_cosine
) except -1 nogil:
    """Insert rows in order, each at the unassigned index whose edge is most nearly parallel to it.

    A row is skipped if no cosine exceeds `min_cosine`, since it nearly depends on the basis rows.
    `negative_gradient` holds the next row, so that each update also leaves its products with the
    edges in `duals`.
    """
    cdef Py_ssize_t unassigned_count = 0, best_index = -1, i, k
    cdef double* row = basis.negative_gradient
    cdef double min_projection
    for k in range(basis.p):
        unassigned_count += basis.row_indices[k] == UNASSIGNED
    for i in range(count):
        read_rows(&basis.design.z, row_indices + i, count=1, out=row, leading_dimension=0)
        if best_index >= 0:
            replace_row(basis, best_index, row_indices[i - 1])
        else:
            for k in range(basis.p):
                if basis.row_indices[k] == UNASSIGNED:
                    basis.duals[k] = dot(row, basis.edges + k * basis.stride, basis.stride)
        best_index, min_projection = -1, min_cosine * sqrt(dot(row, row, basis.stride))
        for k in range(basis.p):
            if (
                basis.row_indices[k] == UNASSIGNED
                and fabs(basis.duals[k]) > min_projection * basis.edge_norms[k]
            ):
                best_index, min_projection = k, fabs(basis.duals[k]) / basis.edge_norms[k]
        unassigned_count -= best_index >= 0
        if best_index >= 0 and (unassigned_count == 0 or i == count - 1):
            replace_row(basis, best_index, row_indices[i])
            break
    basis.update_count = 0
    return 0


cdef inline double get_pivot_cost_factor(Py_ssize_t p) noexcept nogil:
    """Return the multiplier of `row_cost` for the two reductions of a pivot."""
    return PIVOT_COST_FACTOR if p >= MIN_PARALLEL_PIVOT_COLUMNS else 1


cdef int replace_row(Basis* basis, Py_ssize_t basis_index, Py_ssize_t row) except -1 nogil:
    """The basis update: put `row` at `basis_index`, and update the edges, norms and duals."""
    cdef double* values = basis.matrix + basis_index * basis.stride
    cdef double* edge = basis.edges + basis_index * basis.stride
    read_rows(&basis.design.z, &row, count=1, out=values, leading_dimension=0)
    scal(edge, 1 / dot(values, edge, basis.stride), basis.stride)
    copy(basis.scratch, edge, basis.stride)
    basis.row_indices[basis_index], basis.pivot_index = row, basis_index
    basis.update_count += 1
    parallel_reduce(
        basis.design.workspace, _update_edges, basis, basis.p,
        row_cost=3 * basis.stride * get_pivot_cost_factor(basis.p), sum_count=0, scratch_size=0,
        maximum_count=0, grain_size=EDGE_GRAIN_SIZE,
    )
    return 0


cdef int reinvert_basis(Basis* basis) except -1 nogil:
    """Recompute the inverse, which discards the rounding errors that the updates accumulate."""
    cdef Py_ssize_t* previous_rows = basis.row_indices + basis.p
    cdef Py_ssize_t count = 0, k
    for k in range(basis.p):
        previous_rows[count] = basis.row_indices[k]
        count += basis.row_indices[k] >= 0
    _reset_to_identity(basis)
    return insert_rows(basis, previous_rows, count, min_cosine=0)


cdef void move_to_vertex(
    Basis* basis, double* beta, const double* y, const double* noise, double perturbation
) noexcept nogil:
    """Update `beta` to fit the basis rows exactly. Where index k has no row, keep `beta[k]`."""
    cdef Py_ssize_t iteration, k, row
    for k in range(basis.p):
        basis.scratch[k] = 0 if basis.row_indices[k] >= 0 else beta[k]
    fill(beta, 0, basis.p)
    for iteration in range(2):  # The second is a step of iterative refinement.
        for k in range(basis.p):
            row = basis.row_indices[k]
            if row >= 0:
                basis.scratch[k] = y[row] + perturbation * noise[row]
                basis.scratch[k] -= dot(basis.matrix + k * basis.stride, beta, basis.p)
            elif iteration:
                basis.scratch[k] = 0
        for k in range(basis.p):
            axpy(beta, basis.scratch[k], basis.edges + k * basis.stride, basis.p)


cdef void compute_duals(Basis* basis) noexcept nogil:
    """Solve duals @ matrix = -negative_gradient, with one step of iterative refinement."""
    cdef Py_ssize_t k
    copy(basis.scratch, basis.negative_gradient, basis.stride)
    for k in range(basis.p):
        basis.duals[k] = -dot(basis.negative_gradient, basis.edges + k * basis.stride, basis.stride)
        axpy(basis.scratch, basis.duals[k], basis.matrix + k * basis.stride, basis.stride)
    for k in range(basis.p):
        basis.duals[k] -= dot(basis.scratch, basis.edges + k * basis.stride, basis.stride)


cdef void _update_edges(void* raw_args, Chunk chunk) noexcept nogil:
    """Make the other edges orthogonal to the entering row, and recompute the norms and duals."""
    cdef Basis* basis = <Basis*>raw_args
    cdef Py_ssize_t stride = basis.stride, pivot_index = basis.pivot_index
    cdef const double* entering_row = basis.matrix + pivot_index * stride
    cdef const double* pivot_edge = basis.scratch
    cdef const double* negative_gradient = basis.negative_gradient
    cdef double* edge
    cdef double multiplier
    cdef vec entries, squared_norm, descent_rate
    cdef Py_ssize_t j, k
    for k in range(chunk.start, chunk.stop):
        edge = basis.edges + k * stride
        multiplier = 0 if k == pivot_index else dot(entering_row, edge, stride)
        squared_norm = descent_rate = broadcast(0)
        for j from 0 <= j < stride by LANES:
            entries = load_double(edge + j) - multiplier * load_double(pivot_edge + j)
            store(edge + j, entries)
            squared_norm += entries * entries
            descent_rate += entries * load_double(negative_gradient + j)
        basis.edge_norms[k] = sqrt(reduce_sum(squared_norm))
        basis.duals[k] = -reduce_sum(descent_rate)
