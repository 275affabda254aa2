"""Least-squares fits to many subsets of the rows, by Householder QR with one subset per SIMD lane.

The augmented matrix [Z y] of a subset is column-major, with `rank` columns of Z and then one column
per target. Each entry is a `vec` that holds this entry for LANES subsets.
"""

import numpy as np

from libc.math cimport NAN, sqrt

from robustfast._kernels.core cimport Arena, Chunk, Workspace, parallel_reduce, poll_interrupt
from robustfast._kernels.core.simd cimport (
    LANES, broadcast, fill, load_double, mask_greater, round_up, store, vec, vec_abs, vec_max,
    vec_sqrt,
)
from robustfast._kernels.design cimport Design, DesignView, Targets, read_rows
from robustfast._kernels.linalg.syrk cimport TILE_ROWS

cdef double QR_PIVOT_TOLERANCE = 1e-11  # Relative to the norm of the column.
cdef double MIN_ROW_NORM = 1e-100       # Prevents a division by zero for a zero row.

cdef Py_ssize_t MAX_UNPOLLED_RANK = 200  # A smaller factorization takes milliseconds.

cdef struct SubsetFitArgs:
    Workspace* workspace
    const DesignView* z
    const double** y
    const double* weights  # NULL for an unweighted fit.
    const Py_ssize_t* subsets
    Py_ssize_t subset_count, subset_size, target_count
    Py_ssize_t rank
    Py_ssize_t* column_indices  # The `rank` columns of Z that are not masked.
    Py_ssize_t row_count        # `subset_size`, plus `rank` penalty rows if there is a penalty.
    double sqrt_penalty, min_singular_value_ratio
    bint equilibrates_rows
    double* out


def fit_subsets(
    Design design, Targets targets, subsets, bint is_weighted=False,
    double alpha=0, double min_singular_value_ratio=0, bint equilibrate_rows=True,
):
    """Return the standardized coefficients, of shape (subset_count, target_count * p).

    `alpha` is the penalty on ‖coef‖². A row of the result is NaN if its subset has a lower rank
    than the design. It is also NaN if a bound cannot exclude a singular value below
    `min_singular_value_ratio` times the largest, for the centered subset in the original units.
    `equilibrate_rows` protects a square system from extreme rows, but relies on the column scales.
    """
    cdef Py_ssize_t subset_count = subsets.shape[0], subset_size = subsets.shape[1]
    cdef Py_ssize_t p = design.data.z.p, j
    fits = np.zeros((subset_count, targets.count * p))
    cdef Arena arena = Arena()
    cdef SubsetFitArgs args = SubsetFitArgs(
        workspace=design.data.workspace,
        z=&design.data.z, y=targets.values, weights=design.data.weights,
        subsets=arena.borrow_indices(subsets, subset_count * subset_size),
        subset_count=subset_count, subset_size=subset_size, target_count=targets.count, rank=0,
        column_indices=arena.allocate_indices(p), row_count=subset_size,
        sqrt_penalty=sqrt(alpha) / sqrt(design.data.weight_unit),
        min_singular_value_ratio=min_singular_value_ratio,
        equilibrates_rows=equilibrate_rows and not min_singular_value_ratio,
        out=arena.borrow_doubles(fits, fits.size),
    )
    for j in range(p):
        args.column_indices[args.rank] = j
        args.rank += design.data.z.inverse_scale[j] != 0
    args.row_count += args.rank if alpha else 0
    if args.rank > args.row_count:
        fits.fill(NAN)
        return fits
    # Weights do not change the solution of a square system, only its singular values.
    if not is_weighted or (args.rank == args.row_count and not min_singular_value_ratio):
        args.weights = NULL
    parallel_reduce(
        design.data.workspace, _fit_subset_chunk, &args, round_up(subset_count, LANES) // LANES,
        row_cost=2.0 * args.row_count * p * (p + 19 + targets.count), sum_count=0,
        scratch_size=(args.row_count + 2 + TILE_ROWS) * (p + targets.count) * LANES,
        maximum_count=0, grain_size=1,
    )
    return fits


cdef void _fit_subset_chunk(void* raw_args, Chunk chunk) noexcept nogil:
    """Fit the chunk's groups of LANES subsets. The last subset pads an incomplete group."""
    cdef SubsetFitArgs* args = <SubsetFitArgs*>raw_args
    cdef Py_ssize_t row_count = args.row_count, rank = args.rank
    cdef Py_ssize_t column_count = rank + args.target_count
    cdef Py_ssize_t p = args.z.p, first_subset, group, lane, j, k
    cdef vec* matrix = <vec*>chunk.scratch
    cdef vec* diagonal = matrix + row_count * column_count  # Followed by `rank` scratch entries.
    cdef double* tile = <double*>(diagonal + 2 * rank)
    cdef vec valid_mask
    cdef double* out
    cdef double[LANES] is_valid
    for group in range(chunk.start, chunk.stop):
        first_subset = group * LANES
        _gather_subsets(args, first_subset, matrix, tile)
        if row_count > args.subset_size:
            _fill_penalty_rows(args, matrix)
        elif row_count == rank and args.equilibrates_rows:
            _equilibrate_rows(matrix, row_count, column_count)
        valid_mask = _factor_qr(args.workspace, matrix, row_count, rank, column_count, diagonal)
        if args.min_singular_value_ratio:
            valid_mask = mask_greater(
                broadcast(1), _compute_condition_bound(args, matrix, diagonal), valid_mask
            )
        store(is_valid, valid_mask)
        for k in range(rank, column_count):
            _back_substitute(
                matrix, row_count, diagonal, start=0, stop=rank, solution=matrix + k * row_count
            )
        for lane in range(min(LANES, args.subset_count - first_subset)):
            out = args.out + (first_subset + lane) * args.target_count * p
            for k in range(args.target_count):
                for j in range(rank):
                    out[k * p + args.column_indices[j]] = (
                        chunk.scratch[((rank + k) * row_count + j) * LANES + lane]
                    )
            if not is_valid[lane]:
                fill(out, NAN, args.target_count * p)


cdef inline void _gather_subsets(
    const SubsetFitArgs* args, Py_ssize_t first_subset, vec* matrix, double* tile
) noexcept nogil:
    """Write √w · [Z y] for LANES subsets. `tile` is scratch for TILE_ROWS rows of each."""
    cdef Py_ssize_t p = args.z.p, rank = args.rank, row_count = args.row_count
    cdef Py_ssize_t width = p + args.target_count, start, count, lane, i, j
    cdef const Py_ssize_t* row_indices
    cdef const double* source
    cdef double* rows
    cdef double sqrt_weight
    cdef double[LANES] entries
    for start from 0 <= start < args.subset_size by TILE_ROWS:
        count = min(TILE_ROWS, args.subset_size - start)
        for lane in range(LANES):
            rows = tile + lane * width
            row_indices = args.subsets + start + args.subset_size * min(
                first_subset + lane, args.subset_count - 1
            )
            read_rows(args.z, row_indices, count, rows, leading_dimension=LANES * width)
            for j in range(args.target_count):
                for i in range(count):
                    rows[i * LANES * width + p + j] = args.y[j][row_indices[i]]
            for i in range(count if args.weights else 0):
                sqrt_weight = sqrt(args.weights[row_indices[i]])
                for j in range(width):
                    rows[i * LANES * width + j] *= sqrt_weight
        # One vector store per entry is several times faster than a scalar store per lane.
        for j in range(rank + args.target_count):
            source = tile + (args.column_indices[j] if j < rank else p + j - rank)
            for i in range(count):
                for lane in range(LANES):
                    entries[lane] = source[(i * LANES + lane) * width]
                matrix[j * row_count + start + i] = load_double(entries)


cdef inline void _fill_penalty_rows(const SubsetFitArgs* args, vec* matrix) noexcept nogil:
    """Write the diagonal ridge block below the subset's rows. The intercept is not penalized."""
    cdef Py_ssize_t j
    for j in range(args.rank + args.target_count):
        fill(<double*>(matrix + j * args.row_count + args.subset_size), 0, args.rank * LANES)
        if j < args.rank and args.column_indices[j]:
            matrix[j * args.row_count + args.subset_size + j] = broadcast(
                args.sqrt_penalty * args.z.inverse_scale[args.column_indices[j]]
            )


cdef inline void _equilibrate_rows(
    vec* matrix, Py_ssize_t row_count, Py_ssize_t column_count
) noexcept nogil:
    """Divide each row of a square system by its largest magnitude in Z.

    The solution is the same, but the rounding errors of a large row no longer affect the others.
    """
    cdef Py_ssize_t i, j
    cdef vec maximum, factor
    for i in range(row_count):
        maximum = broadcast(MIN_ROW_NORM)
        for j in range(row_count):
            maximum = vec_max(maximum, vec_abs(matrix[j * row_count + i]))
        factor = broadcast(1) / maximum
        for j in range(column_count):
            matrix[j * row_count + i] *= factor


cdef vec _compute_condition_bound(
    const SubsetFitArgs* args, const vec* matrix, vec* diagonal
) noexcept nogil:
    """Return (min_singular_value_ratio · ‖R‖ · ‖R⁻¹‖)², with R in the original units.

    The norms are Frobenius norms, whose product is an upper bound on the condition number. Dropping
    the intercept's row and column from R gives the factor of the centered subset.
    """
    cdef Py_ssize_t start = args.z.inverse_scale[0] != 0, i, j
    cdef vec* inverse_column = diagonal + args.rank
    cdef vec squared_norm = broadcast(0), inverse_squared_norm = broadcast(0), entry
    cdef double inverse_scale
    for j in range(start, args.rank):
        inverse_scale = args.z.inverse_scale[args.column_indices[j]]
        squared_norm += broadcast(1 / (inverse_scale * inverse_scale)) * (
            diagonal[j] * diagonal[j] + _sum_squares(matrix + j * args.row_count + start, j - start)
        )
        fill(<double*>inverse_column, 0, j * LANES)
        inverse_column[j] = broadcast(args.min_singular_value_ratio)
        _back_substitute(matrix, args.row_count, diagonal, start, j + 1, inverse_column)
        for i in range(start, j + 1):
            entry = inverse_column[i] * broadcast(args.z.inverse_scale[args.column_indices[i]])
            inverse_squared_norm += entry * entry
    return squared_norm * inverse_squared_norm


cdef inline vec _sum_squares(const vec* values, Py_ssize_t n) noexcept nogil:
    cdef vec total = broadcast(0)
    cdef Py_ssize_t i
    for i in range(n):
        total += values[i] * values[i]
    return total


cdef inline void _apply_reflector(
    const vec* reflector, vec factor, vec* columns, Py_ssize_t stride, Py_ssize_t n,
    int column_count,
) noexcept nogil:
    """Multiply up to four columns of length n by I + factor · v vᵀ, where v is `reflector`."""
    cdef vec[4] projections
    cdef vec entry
    cdef Py_ssize_t i
    cdef int k
    for k in range(column_count):
        projections[k] = broadcast(0)
    for i in reversed(range(n)):  # The first entry is ready last, since it needs a square root.
        for k in range(column_count):
            projections[k] += reflector[i] * columns[k * stride + i]
    for k in range(column_count):
        projections[k] *= factor
    for i in range(n):
        entry = reflector[i]
        for k in range(column_count):
            columns[k * stride + i] += projections[k] * entry


cdef vec _factor_qr(
    Workspace* workspace, vec* matrix, Py_ssize_t row_count, Py_ssize_t rank,
    Py_ssize_t column_count, vec* diagonal,
) noexcept nogil:
    """Overwrite [Z y] with [R Qᵀy], except that the diagonal of R is written to `diagonal`.

    Return 1 in the lanes that have full rank, and 0 in the others.
    """
    cdef vec is_full_rank = broadcast(1), zero = broadcast(0), squared_norm, norm, factor
    cdef vec* reflector
    cdef vec* row
    cdef Py_ssize_t length, j, k
    cdef double unchecked_cost = 0, step_cost = 2.0 * LANES * row_count * column_count
    for j in range(rank):
        if rank > MAX_UNPOLLED_RANK and poll_interrupt(workspace, &unchecked_cost, step_cost):
            break
        row, length = matrix + j, row_count - j
        reflector = row + j * row_count
        squared_norm = _sum_squares(reflector, length)
        is_full_rank = mask_greater(
            squared_norm,
            QR_PIVOT_TOLERANCE * QR_PIVOT_TOLERANCE * _sum_squares(reflector - j, j),
            is_full_rank,
        )
        norm = vec_sqrt(squared_norm)
        # Its sign is opposite to that of the leading entry, so the subtraction cannot cancel.
        diagonal[j] = mask_greater(zero, reflector[0], norm + norm) - norm
        reflector[0] -= diagonal[j]
        factor = mask_greater(is_full_rank, zero, broadcast(1) / (diagonal[j] * reflector[0]))
        # A constant `column_count` lets the compiler unroll the loops over the columns.
        k = j + 1
        while k + 4 <= column_count:
            _apply_reflector(
                reflector, factor, row + k * row_count, row_count, length, column_count=4
            )
            k += 4
        if k + 2 <= column_count:
            _apply_reflector(
                reflector, factor, row + k * row_count, row_count, length, column_count=2
            )
            k += 2
        if k < column_count:
            _apply_reflector(
                reflector, factor, row + k * row_count, row_count, length, column_count=1
            )
    return is_full_rank


cdef inline void _back_substitute(
    const vec* matrix, Py_ssize_t row_count, const vec* diagonal, Py_ssize_t start, Py_ssize_t stop,
    vec* solution,
) noexcept nogil:
    """Solve R[start:stop, start:stop] x = solution[start:stop] in place."""
    cdef vec value
    cdef Py_ssize_t i, j
    for j in reversed(range(start, stop)):
        # The reciprocal does not wait for the previous step, as a quotient would.
        value = solution[j] = solution[j] * (broadcast(1) / diagonal[j])
        for i in range(start, j):
            solution[i] -= value * matrix[j * row_count + i]
