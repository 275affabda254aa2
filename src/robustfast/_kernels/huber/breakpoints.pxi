"""The evaluation of the objective after a short step, from the rows near a breakpoint alone.

A step changes a row's distance from a breakpoint by at most the product of ‖(z / s, 1)‖₂ and
‖(s step, ε sigma_step)‖₂. Any `column_scales` s are valid, and typical magnitudes make it tight.
`path_length` sums the second factor over the steps since the last pass. Each row stores the path
length up to which it cannot change its sign, and is not read before that. The result is exact.
"""

from libc.math cimport fabs, sqrt
from libc.stdint cimport int8_t

from robustfast._kernels.core cimport BLOCK_SIZE, Chunk, parallel_reduce
from robustfast._kernels.core.simd cimport axpy, clip, dot, prefetch
from robustfast._kernels.design cimport (
    DesignView, accumulate_indexed_rows, estimate_row_cost, get_weights_at, predict_rows,
    prefetch_rows,
)

cdef enum:
    SCAN_ROW_COUNT = 16  # A vector loop skips this many rows at once if all are safe.

# A longer path, times a typical row's norm and in units of σ, reads too many rows to save time.
cdef double MAX_RELATIVE_PATH_LENGTH = 0.5


cdef void set_column_scales(NewtonSolver* newton, NewtonSolver* sample_solver) noexcept nogil:
    """Before the first pass, scale each dense column by its root mean square in a sample."""
    cdef const DesignView* z = &newton.design.z
    cdef Py_ssize_t j
    for j in range(1, z.p if newton.row_norms and not z.row_pointers else 0):
        newton.column_scales[j] = sqrt(max(
            sample_solver.equations.cholesky.reference_diagonal[j] / newton.design.total_weight,
            1.0 / z.data_row_count,
        ))
        newton.scaled_z.inverse_scale[j] /= newton.column_scales[j]


cdef bint try_incremental_step(NewtonSolver* newton) except -1 nogil:
    """If the step is short enough, apply it, update the objective, and return True."""
    if not (newton.safe_path_lengths and newton.has_exact_hessian):
        return False
    cdef const DesignView* z = &newton.design.z
    cdef const double* diagonal = newton.equations.cholesky.reference_diagonal
    cdef double length = newton.path_length + _measure_step(newton), trace = 0
    cdef Py_ssize_t j
    for j in range(z.p):
        trace += diagonal[j] / newton.column_scales[j] ** 2
    cdef double typical_norm = sqrt(1 + trace / newton.design.total_weight)
    if length * typical_norm > MAX_RELATIVE_PATH_LENGTH * newton.sigma:
        return False
    _step_at_constant_signs(newton)
    newton.path_length, newton.is_incremental = length, True
    cdef double* changes = parallel_reduce(
        newton.design.workspace, _sum_crossings, newton, z.data_row_count,
        row_cost=1 + estimate_row_cost(z) / 4, sum_count=SCORE + z.p,
    )
    axpy(newton.loss_sums, 1, changes, SCORE + z.p)
    _combine_loss_sums(newton)
    return True


cdef double _measure_step(NewtonSolver* newton) noexcept nogil:
    """Return the step's contribution to `path_length`."""
    cdef double squared_length = (newton.epsilon * newton.sigma_step) ** 2
    cdef Py_ssize_t j
    for j in range(newton.design.z.p):
        squared_length += (newton.step[j] * newton.column_scales[j]) ** 2
    return sqrt(squared_length)


cdef void _step_at_constant_signs(NewtonSolver* newton) noexcept nogil:
    """Apply the step to the point and to `loss_sums`, which are linear or quadratic in it."""
    cdef Py_ssize_t p = newton.design.z.p
    cdef const double* signed_sum = newton.inlier_sums.signed_sum
    cdef double* sums = newton.loss_sums
    cdef double* gram_step = newton.step_derivative  # `_compute_step` overwrites it.
    cdef double signed_step = dot(signed_sum, newton.step, p)
    multiply_gram(newton.inlier_sums, newton.step, gram_step)
    sums[INLIER_SQUARES] += dot(gram_step, newton.step, p) - 2 * (
        dot(sums + SCORE, newton.step, p) - newton.epsilon * newton.sigma * signed_step
    )
    sums[OUTLIER_DISTANCES] -= signed_step
    sums[CHANGED_ROW_COUNT] = 0
    axpy(sums + SCORE, -1, gram_step, p)
    axpy(sums + SCORE, newton.epsilon * newton.sigma_step, signed_sum, p)
    _apply_newton_step(newton)


cdef void _predict_indexed_rows(
    const DesignView* z, const Py_ssize_t* row_indices, Py_ssize_t count, const double* beta,
    double* out,
) noexcept nogil:
    """Write Z[row_indices] @ beta to `out`, for `count` <= BLOCK_SIZE."""
    cdef DesignView selected = z[0]
    cdef Py_ssize_t[BLOCK_SIZE] stored_rows
    cdef Py_ssize_t row, k
    selected.active_row_indices = stored_rows
    for k in range(count):
        row = row_indices[k]
        stored_rows[k] = z.active_row_indices[row] if z.active_row_indices else row
        if z.row_pointers:
            predict_rows(z, row, 1, beta, out + k)
    if not z.row_pointers:
        prefetch_rows(z, row_indices, count)
        predict_rows(&selected, 0, count, beta, out)


cdef void _sum_crossings(void* raw_args, Chunk chunk) noexcept nogil:
    """Read the rows that may have crossed a breakpoint, and sum their changes in the loss sums."""
    cdef NewtonSolver* newton = <NewtonSolver*>raw_args
    cdef const float* safe_path_lengths = newton.safe_path_lengths
    cdef float path_length = newton.path_length
    cdef Py_ssize_t[BLOCK_SIZE] row_indices
    cdef Py_ssize_t count = 0, start, stop, i
    cdef int safe_count
    for start from chunk.start <= start < chunk.stop by SCAN_ROW_COUNT:
        stop, safe_count = min(start + SCAN_ROW_COUNT, chunk.stop), 0
        for i in range(SCAN_ROW_COUNT):
            safe_count += safe_path_lengths[start + i] > path_length
        for i in range(start, stop if safe_count < SCAN_ROW_COUNT else start):
            row_indices[count] = i
            count += not safe_path_lengths[i] > path_length
        if count > BLOCK_SIZE - SCAN_ROW_COUNT or stop == chunk.stop:
            _update_signs(newton, row_indices, count, chunk)
            count = 0


cdef void _update_signs(
    NewtonSolver* newton, Py_ssize_t* row_indices, Py_ssize_t count, Chunk chunk
) noexcept nogil:
    """Process up to BLOCK_SIZE rows for `_sum_crossings`. It overwrites `row_indices`."""
    cdef const DesignView* z = &newton.design.z
    cdef int8_t* signs = newton.inlier_sums.signs
    cdef double bound = newton.epsilon * newton.sigma, residual, weight
    cdef double[BLOCK_SIZE] residuals, score_changes
    cdef const double* y = newton.y
    cdef const float* row_norms = newton.row_norms
    cdef float* safe_path_lengths = newton.safe_path_lengths
    cdef float path_length = newton.path_length
    cdef float[BLOCK_SIZE] norms, lengths
    cdef int[BLOCK_SIZE] new_signs, changed_indices
    cdef Py_ssize_t changed_row_count = 0, row, k
    cdef int sign, inlier_change
    for k in range(count):
        prefetch(y + row_indices[k])
        prefetch(row_norms + row_indices[k])
    _predict_indexed_rows(z, row_indices, count, newton.beta, residuals)
    for k in range(count):
        row = row_indices[k]
        residuals[k], norms[k] = y[row] - residuals[k], row_norms[row]
    for k in range(count):
        lengths[k] = path_length + <float>fabs(fabs(residuals[k]) - bound) / norms[k]
        new_signs[k] = (residuals[k] > bound) - (residuals[k] < -bound)
    for k in range(count):
        row = row_indices[k]
        safe_path_lengths[row] = lengths[k]
        changed_indices[changed_row_count] = k
        changed_row_count += new_signs[k] != signs[row]
    for k in range(changed_row_count):
        row, residual = row_indices[changed_indices[k]], residuals[changed_indices[k]]
        row_indices[k] = row
        weight = get_weights_at(newton.design, row)[0]
        sign = (residual > bound) - (residual < -bound)
        inlier_change = (sign == 0) - (signs[row] == 0)
        chunk.sums[INLIER_SQUARES] += inlier_change * weight * residual * residual
        chunk.sums[OUTLIER_WEIGHT] -= inlier_change * weight
        chunk.sums[OUTLIER_DISTANCES] += (sign - signs[row]) * weight * residual
        score_changes[k] = weight * (
            clip(residual, bound) - (signs[row] * bound + (signs[row] == 0) * residual)
        )
        signs[row] = sign
    accumulate_indexed_rows(z, row_indices, changed_row_count, score_changes, chunk.sums + SCORE)
    chunk.sums[CHANGED_ROW_COUNT] += changed_row_count
