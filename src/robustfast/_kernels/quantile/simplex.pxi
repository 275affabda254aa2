"""The simplex method with long steps: crash basis, pricing, ratio test and pivot.

A vertex is optimal if the dual of each basis row lies in [(τ - 1) w, τ w], the subdifferential of
that row's loss at 0. Otherwise the objective decreases along the row's edge.
"""

from libc.float cimport DBL_EPSILON
from libc.math cimport fabs
from libc.stdlib cimport qsort

from robustfast._kernels.core cimport (
    BLOCK_SIZE, Chunk, Status, Workspace, allocate_bytes, allocate_indices, allocate_struct,
    allocate_zeros, parallel_reduce,
)
from robustfast._kernels.core.simd cimport (
    LANES, asum, axpy, broadcast, copy, fill, load_double, reduce_max, round_up, scal, store, vec,
    vec_max,
)
from robustfast._kernels.design cimport (
    DesignView, accumulate_indexed_rows, accumulate_rows, count_unmasked_columns, estimate_row_cost,
    predict_rows,
)

cdef enum:
    MAX_SIMPLEX_ROUNDS = 40  # A round is a recomputation of the state and a series of pivots.
    TOLERANCE_GROWTH_ROUND = 4  # From this round on, rounding errors may be causing the pivots.
    # The ratio test probes a few rows for a threshold that excludes most breakpoints, and probes
    # fewer if that excludes too many.
    MAX_PROBES = 32
    MIN_ROWS_PER_PROBE = 16
    PROBE_COUNT_DIVISOR = 6
    RATIO_TEST_GRAIN_SIZE = 32  # a multiple of the rows that `predict_rows` processes at once

cdef double OPTIMALITY_TOLERANCE = 16 * DBL_EPSILON  # the duals' rounding error per unit of weight
cdef double MIN_ORDINARY_TAIL = 1e-6  # A smaller slope of the loss needs a smaller tolerance.
cdef double TOLERANCE_GROWTH = 1.4  # per round
cdef double MIN_ABSOLUTE_RESIDUAL = 1e-150  # It keeps the inverse step lengths finite.
cdef double MIN_CRASH_COSINE = 1e-4  # It keeps the first basis well conditioned.
cdef double MIN_EDGE_COMPONENT = 1e-9  # Below this fraction of the norm, it is a rounding error.
cdef double UNBOUNDED_STEP_FACTOR = 100  # times 1 + ‖β‖₁, so that the step exposes violators
# If the unperturbed vertex violates a sign by more than this many rounding errors, the
# perturbation was too coarse for the data, and is reduced once.
cdef double MAX_SIGN_VIOLATION = 16
cdef double PERTURBATION_REDUCTION = 2.0 ** -14
cdef double ZERO_COEFFICIENT_TOLERANCE = 0.25  # in rounding errors, for penalized coefficients


# Ties between optimal vertices are broken lexicographically, from the last coefficient.
cdef struct Simplex:
    LinearProgram* program
    Basis* basis
    double* beta        # the vertex of the perturbed program
    double* exact_beta  # the vertex of the same basis without the perturbation
    double* edge        # the search direction
    double* residuals
    double* signs       # of the residuals: ±1, or 0 for a basis row
    double* rates       # z · edge
    double* inverse_step_lengths  # rate / residual, positive if the residual approaches 0
    Breakpoint* breakpoints
    double pending_step_length  # applied to `beta`, but not yet to `residuals`
    double perturbation, tolerance, rounding_error
    double max_violation  # the maximum of -sign · residual at `exact_beta`
    Py_ssize_t breakpoint_count, pivot_count, remaining_tie_pivots
    bint has_ties


cdef Simplex* create_simplex(LinearProgram* program) except NULL nogil:
    cdef Workspace* workspace = program.design.workspace
    simplex = <Simplex*>allocate_struct(workspace, sizeof(Simplex))
    cdef Py_ssize_t p = program.design.z.p, n = round_up(program.row_count, LANES)
    simplex.program, simplex.perturbation = program, program.perturbation
    simplex.basis = create_basis(program.design)
    simplex.residuals = allocate_zeros(workspace, 4 * n + 2 * p)
    simplex.signs, simplex.rates = simplex.residuals + n, simplex.residuals + 2 * n
    simplex.inverse_step_lengths = simplex.residuals + 3 * n
    simplex.exact_beta = simplex.residuals + 4 * n
    simplex.edge = simplex.exact_beta + p
    simplex.breakpoints = <Breakpoint*>allocate_bytes(workspace, n * sizeof(Breakpoint))
    simplex.remaining_tie_pivots = 4 * p + 10  # The limit prevents cycling.
    return simplex


cdef Status solve_perturbed(Simplex* simplex, double* beta) except <Status>-1 nogil:
    """Update `beta` to the perturbed optimum or, if UNBOUNDED, far along a descent ray."""
    simplex.beta = beta
    _build_crash_basis(simplex)
    return _pivot_to_optimum(simplex)


cdef Status solve_exactly(Simplex* simplex, double* beta) except <Status>-1 nogil:
    """Run `solve_perturbed`, and set `exact_beta`.

    The duals depend only on the signs, so the basis is also optimal without the perturbation
    if no residual changes sign when it is removed.
    """
    cdef LinearProgram* program = simplex.program
    cdef Py_ssize_t p = simplex.basis.p, data_row_count = program.design.z.data_row_count, j
    cdef Status status = solve_perturbed(simplex, beta)
    while status != Status.UNBOUNDED:
        copy(simplex.exact_beta, beta, p)
        move_to_vertex(simplex.basis, simplex.exact_beta, program.y, program.noise, perturbation=0)
        simplex.rounding_error = estimate_rounding_error(simplex.exact_beta, p)
        simplex.max_violation = parallel_reduce(
            program.design.workspace, _compute_max_violation, simplex, program.row_count,
            row_cost=5 + estimate_row_cost(&program.design.z), sum_count=1, scratch_size=0,
            maximum_count=1,
        )[0]
        if (
            simplex.max_violation <= MAX_SIGN_VIOLATION * simplex.rounding_error
            or simplex.perturbation < program.perturbation or status != Status.CONVERGED
        ):
            break
        simplex.perturbation *= PERTURBATION_REDUCTION
        status = _pivot_to_optimum(simplex)
    # A coefficient is exactly 0 if its penalty row is in the basis.
    for j in range(1, program.row_count - data_row_count + 1):
        if (
            simplex.signs[data_row_count + j - 1] == 0
            or fabs(simplex.exact_beta[j]) <= ZERO_COEFFICIENT_TOLERANCE * simplex.rounding_error
        ):
            simplex.exact_beta[j] = 0
    return status


cdef Py_ssize_t write_basis_rows(Simplex* simplex, Py_ssize_t* out) noexcept nogil:
    """Write the full program's indices of the data rows in the basis, and return their count."""
    cdef Py_ssize_t count = 0, k
    for k in range(simplex.basis.p):
        if 0 <= simplex.basis.row_indices[k] < simplex.program.design.z.data_row_count:
            out[count] = simplex.program.original_indices[simplex.basis.row_indices[k]]
            count += 1
    return count


cdef void write_duals(Simplex* simplex, double* out) noexcept nogil:
    """Write the dual of each data row, which outside the basis is w ρ'(r)."""
    cdef LinearProgram* program = simplex.program
    cdef Py_ssize_t data_row_count = program.design.z.data_row_count, i
    for i in range(data_row_count):
        out[i] = _get_loss_slope(program.quantile, simplex.signs[i]) * program.weights[i]
    for i in range(simplex.basis.p):
        if 0 <= simplex.basis.row_indices[i] < data_row_count:
            out[simplex.basis.row_indices[i]] = simplex.basis.duals[i]


cdef int _build_crash_basis(Simplex* simplex) except -1 nogil:
    """Fill the basis with independent rows, in ascending order of their absolute residuals."""
    cdef LinearProgram* program = simplex.program
    cdef Py_ssize_t candidate_count = 2 * count_unmasked_columns(program.design) + 2, i
    cdef double* keys = simplex.inverse_step_lengths
    compute_residuals(program, simplex.beta, keys)
    for i in range(program.row_count):
        keys[i] = 1 / max(fabs(keys[i]), MIN_ABSOLUTE_RESIDUAL)
    candidate_count = _select_breakpoint(simplex, candidate_count, use_unit_weights=True)
    qsort(simplex.breakpoints, candidate_count, sizeof(Breakpoint), compare_breakpoints)
    fill(simplex.signs, 1, program.row_count)
    cdef Py_ssize_t* candidates = allocate_indices(program.design.workspace, candidate_count)
    for i in range(candidate_count):
        candidates[i] = simplex.breakpoints[i].row
    return insert_rows(simplex.basis, candidates, candidate_count, MIN_CRASH_COSINE)


cdef int _recompute_state(Simplex* simplex) except -1 nogil:
    """Recompute `beta`, the residuals, the signs and the duals, which pivots only update."""
    cdef LinearProgram* program = simplex.program
    cdef Basis* basis = simplex.basis
    cdef Py_ssize_t max_update_count = 2 * basis.p + 50, k
    if basis.update_count > max_update_count:
        reinvert_basis(basis)
    # A reinversion can drop a dependent row from the basis, which then needs a nonzero sign.
    for k in range(program.row_count if basis.update_count == 0 else 0):
        simplex.signs[k] += simplex.signs[k] == 0
    for k in range(basis.p):
        if basis.row_indices[k] >= 0:
            simplex.signs[basis.row_indices[k]] = 0
    move_to_vertex(basis, simplex.beta, program.y, program.noise, simplex.perturbation)
    simplex.rounding_error = estimate_rounding_error(simplex.beta, basis.p)
    simplex.pending_step_length = 0
    cdef const double* sums = parallel_reduce(
        program.design.workspace, _sum_negative_gradient, simplex, program.row_count,
        row_cost=10 + 2 * estimate_row_cost(&program.design.z), sum_count=basis.p,
    )
    copy(basis.negative_gradient, sums, basis.p)
    axpy(basis.negative_gradient, 1, program.linear_term, basis.p)
    compute_duals(basis)
    return 0


cdef double _estimate_gradient_scale(Simplex* simplex) noexcept nogil:
    """Return the weight to which the rounding errors of `negative_gradient` are proportional.

    At an extreme quantile nearly all slopes are tiny, so it is far below the total weight.
    """
    cdef LinearProgram* program = simplex.program
    if MIN_ORDINARY_TAIL < program.quantile < 1 - MIN_ORDINARY_TAIL:
        return program.total_weight
    cdef double scale = asum(program.linear_term, simplex.basis.p)
    cdef Py_ssize_t i
    for i in range(program.row_count):
        scale += fabs(_get_loss_slope(program.quantile, simplex.signs[i])) * program.weights[i]
    return min(program.total_weight, scale + MIN_ORDINARY_TAIL * program.total_weight)


cdef Status _pivot_to_optimum(Simplex* simplex) except <Status>-1 nogil:
    """Pivot in rounds, until a recomputed state needs no pivot."""
    cdef Basis* basis = simplex.basis
    cdef Py_ssize_t max_pivots_per_round = 4 * basis.p + 100
    cdef Py_ssize_t basis_index, round_index, previous_pivot_count
    cdef double direction = 0, descent_rate = 0, margin
    cdef double relative_tolerance = OPTIMALITY_TOLERANCE
    for round_index in range(MAX_SIMPLEX_ROUNDS):
        _recompute_state(simplex)
        simplex.tolerance = relative_tolerance * _estimate_gradient_scale(simplex)
        previous_pivot_count = simplex.pivot_count
        while simplex.pivot_count < previous_pivot_count + max_pivots_per_round:
            basis_index = _select_edge(simplex, &direction, &descent_rate)
            if basis_index < 0:
                break
            # Stop at the first breakpoint that ends the descent, within the tolerance, but
            # never at one of negligible weight, whose row would make the basis singular.
            margin = simplex.tolerance * basis.edge_norms[basis_index]
            if _pivot_along_edge(
                simplex, basis_index, direction, max(descent_rate - margin / 2, margin / 2)
            ):
                continue
            if descent_rate > margin:
                axpy(
                    simplex.beta,
                    UNBOUNDED_STEP_FACTOR * (1 + asum(simplex.beta, basis.p))
                    / basis.edge_norms[basis_index],
                    simplex.edge, basis.p,
                )
                return Status.UNBOUNDED
            # The objective is constant along this ray.
            if basis.row_indices[basis_index] != UNASSIGNED:
                simplex.remaining_tie_pivots = 0
            elif not _pivot_along_edge(simplex, basis_index, -direction, slope_increase=2 * margin):
                basis.row_indices[basis_index] = FIXED
        if simplex.pivot_count == previous_pivot_count:
            return Status.CONVERGED
        if round_index >= TOLERANCE_GROWTH_ROUND:
            relative_tolerance *= TOLERANCE_GROWTH
    return Status.STALLED


cdef Py_ssize_t _select_edge(
    Simplex* simplex, double* direction, double* descent_rate
) noexcept nogil:
    """Pricing: return the basis index of the leaving row, or -1 at the optimum.

    That is the first unassigned index, else that of the steepest descent edge, else that of a
    zero-slope edge that lowers `beta` lexicographically. Write `direction` (±1) and
    `descent_rate`.
    """
    cdef Basis* basis = simplex.basis
    cdef Py_ssize_t best_index = -1, tie_index = -1, row, j, k
    cdef double best_rate = simplex.tolerance, tie_direction = 0
    cdef double weight, forward_rate, backward_rate, normalized_rate, sign
    cdef const double* edge
    for k in range(basis.p):
        row = basis.row_indices[k]
        if row == FIXED:
            continue
        weight = 0 if row == UNASSIGNED else simplex.program.weights[row]
        forward_rate = (simplex.program.quantile - 1) * weight - basis.duals[k]
        backward_rate = basis.duals[k] - simplex.program.quantile * weight
        sign = 1 if forward_rate > backward_rate else -1
        normalized_rate = max(forward_rate, backward_rate) / basis.edge_norms[k]
        if normalized_rate > best_rate or row == UNASSIGNED:
            best_index, best_rate = k, normalized_rate
            direction[0], descent_rate[0] = sign, max(forward_rate, backward_rate)
            if row == UNASSIGNED:
                return best_index
        elif normalized_rate >= -simplex.tolerance and best_index < 0 and tie_index < 0:
            simplex.has_ties = True
            edge, j = basis.edges + k * basis.stride, basis.p - 1
            while j > 0 and fabs(edge[j]) < MIN_EDGE_COMPONENT * basis.edge_norms[k]:
                j -= 1
            if sign * edge[j] < 0:
                tie_index, tie_direction = k, sign
    if best_index >= 0 or tie_index < 0 or simplex.remaining_tie_pivots == 0:
        return best_index
    simplex.remaining_tie_pivots -= 1
    direction[0], descent_rate[0] = tie_direction, 0
    return tie_index


cdef bint _pivot_along_edge(
    Simplex* simplex, Py_ssize_t basis_index, double direction, double slope_increase
) except -1 nogil:
    """Step along an edge until the slope has risen by `slope_increase`, and update the basis.

    Return False, with `beta` and the basis unchanged, if it never rises that much.
    """
    cdef Basis* basis = simplex.basis
    cdef DesignView* z = &simplex.program.design.z
    cdef const double* weights = simplex.program.weights
    cdef double quantile = simplex.program.quantile
    cdef Py_ssize_t[BLOCK_SIZE] row_indices
    cdef double[BLOCK_SIZE] dual_changes
    cdef Py_ssize_t entering_index, entering_row, leaving_row, start, count, row, k
    copy(simplex.edge, basis.edges + basis_index * basis.stride, z.p)
    scal(simplex.edge, direction, z.p)
    entering_index = _run_ratio_test(simplex, slope_increase)
    if entering_index == simplex.breakpoint_count:
        return False

    # The residuals of the breakpoints that the step passes change sign.
    for start from 0 <= start < entering_index by BLOCK_SIZE:
        count = min(BLOCK_SIZE, entering_index - start)
        for k in range(count):
            row = row_indices[k] = simplex.breakpoints[start + k].row
            simplex.signs[row] = -simplex.signs[row]
            dual_changes[k] = simplex.signs[row] * weights[row]
        accumulate_indexed_rows(z, row_indices, count, dual_changes, basis.negative_gradient)

    # Remove the entering row's term from the gradient, and add that of the leaving row.
    entering_row = row_indices[0] = simplex.breakpoints[entering_index].row
    leaving_row = row_indices[1] = basis.row_indices[basis_index]
    dual_changes[0] = (
        -_get_loss_slope(quantile, simplex.signs[entering_row]) * weights[entering_row]
    )
    simplex.signs[entering_row] = 0
    if leaving_row >= 0:
        simplex.signs[leaving_row] = -direction
        dual_changes[1] = _get_loss_slope(quantile, -direction) * weights[leaving_row]
    count = 1 + (leaving_row >= 0)
    accumulate_indexed_rows(z, row_indices, count, dual_changes, basis.negative_gradient)

    simplex.pending_step_length = 1 / simplex.breakpoints[entering_index].inverse_step_length
    axpy(simplex.beta, simplex.pending_step_length, simplex.edge, z.p)
    replace_row(basis, basis_index, entering_row)
    simplex.pivot_count += 1
    return True


cdef Py_ssize_t _run_ratio_test(Simplex* simplex, double slope_increase) except -1 nogil:
    """Return the entering row's index in `breakpoints`, or `breakpoint_count` if none."""
    cdef LinearProgram* program = simplex.program
    parallel_reduce(
        program.design.workspace, _compute_inverse_step_lengths, simplex, program.row_count,
        row_cost=5 + estimate_row_cost(&program.design.z) * get_pivot_cost_factor(simplex.basis.p),
        sum_count=0, scratch_size=0, maximum_count=0, grain_size=RATIO_TEST_GRAIN_SIZE,
    )
    simplex.pending_step_length = 0
    return _select_breakpoint(simplex, slope_increase, use_unit_weights=False)


cdef Py_ssize_t _select_breakpoint(
    Simplex* simplex, double target_weight, bint use_unit_weights
) noexcept nogil:
    """Fill `breakpoints`, and return the result of `select_weighted_breakpoint` on them.

    Most steps are short, so the first attempts collect only the nearest breakpoints.
    """
    cdef Py_ssize_t row_count = simplex.program.row_count, count, row, i
    cdef Py_ssize_t probe_count = min(MAX_PROBES, row_count // MIN_ROWS_PER_PROBE)
    cdef const double* inverse_step_lengths = simplex.inverse_step_lengths
    cdef double threshold
    while True:
        threshold = 0
        for i in range(probe_count):
            threshold = max(threshold, inverse_step_lengths[(i * row_count) // probe_count])
        count = simplex.breakpoint_count = collect_breakpoints(
            simplex.breakpoints, inverse_step_lengths, row_count, threshold
        )
        for i in range(count):
            row = simplex.breakpoints[i].row
            simplex.breakpoints[i].weight = (
                1 if use_unit_weights else simplex.program.weights[row] * fabs(simplex.rates[row])
            )
        i = select_weighted_breakpoint(simplex.breakpoints, count, target_weight)
        if i < count or threshold == 0:
            return i
        probe_count //= PROBE_COUNT_DIVISOR


cdef inline double _get_loss_slope(double quantile, double sign) noexcept nogil:
    """Return ρ'(r) for a residual of this sign, or 0 if `sign` is 0."""
    return (quantile if sign > 0 else 0.0) + (quantile - 1 if sign < 0 else 0.0)


cdef void _compute_inverse_step_lengths(void* raw_args, Chunk chunk) noexcept nogil:
    """Apply the pending step to `residuals`, and write `rates` and `inverse_step_lengths`."""
    cdef Simplex* simplex = <Simplex*>raw_args
    cdef const DesignView* z = &simplex.program.design.z
    cdef double* residuals = simplex.residuals
    cdef double* rates = simplex.rates
    cdef double* inverse_step_lengths = simplex.inverse_step_lengths
    cdef const double* signs = simplex.signs
    cdef double step_length = simplex.pending_step_length
    cdef Py_ssize_t start, count, i
    cdef vec sign
    for start from chunk.start <= start < chunk.stop by BLOCK_SIZE:
        count = min(BLOCK_SIZE, chunk.stop - start)
        axpy(residuals + start, -step_length, rates + start, count)
        predict_rows(z, start, count, simplex.edge, rates + start)
        for i from start <= i < start + count by LANES:
            sign = load_double(signs + i)
            store(inverse_step_lengths + i, sign * load_double(rates + i) / vec_max(
                sign * load_double(residuals + i), broadcast(MIN_ABSOLUTE_RESIDUAL)
            ))


cdef void _sum_negative_gradient(void* raw_args, Chunk chunk) noexcept nogil:
    """Write `residuals`, correct `signs`, and sum w ρ'(r) z over the rows outside the basis."""
    cdef Simplex* simplex = <Simplex*>raw_args
    cdef const DesignView* z = &simplex.program.design.z
    cdef const double* y = simplex.program.y
    cdef const double* noise = simplex.program.noise
    cdef const double* weights = simplex.program.weights
    cdef double* residuals = simplex.residuals
    cdef double* signs = simplex.signs
    cdef double quantile = simplex.program.quantile
    cdef double perturbation = simplex.perturbation
    cdef double tolerance = simplex.rounding_error
    cdef double[BLOCK_SIZE] values
    cdef Py_ssize_t start, count, i
    for start from chunk.start <= start < chunk.stop by BLOCK_SIZE:
        count = min(BLOCK_SIZE, chunk.stop - start)
        predict_rows(z, start, count, simplex.beta, values)
        for i in range(start, start + count):
            residuals[i] = y[i] + perturbation * noise[i] - values[i - start]
        for i in range(start, start + count):
            signs[i] *= -1.0 if is_sign_violated(-signs[i] * residuals[i], y[i], tolerance) else 1.0
            values[i - start] = _get_loss_slope(quantile, signs[i]) * weights[i]
        accumulate_rows(z, start, count, values, chunk.sums)


cdef void _compute_max_violation(void* raw_args, Chunk chunk) noexcept nogil:
    cdef Simplex* simplex = <Simplex*>raw_args
    cdef const DesignView* z = &simplex.program.design.z
    cdef const double* y = simplex.program.y
    cdef const double* signs = simplex.signs
    cdef double[BLOCK_SIZE] fitted_values
    cdef Py_ssize_t start, count, i
    cdef vec max_violation = broadcast(0)
    fill(fitted_values, 0, BLOCK_SIZE)
    for start from chunk.start <= start < chunk.stop by BLOCK_SIZE:
        count = min(BLOCK_SIZE, chunk.stop - start)
        predict_rows(z, start, count, simplex.exact_beta, fitted_values)
        for i from start <= i < start + count by LANES:
            max_violation = vec_max(max_violation, load_double(signs + i) * (
                load_double(&fitted_values[i - start]) - load_double(y + i)
            ))
    chunk.sums[0] = reduce_max(max_violation)
