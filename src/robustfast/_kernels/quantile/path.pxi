"""Several quantiles of one data set, each solved on a narrow band around an extrapolated fit.

The sampling errors of two quantiles differ like a Brownian bridge, with a variance proportional to
the gap between them. So an adjacent quantile's fit on all rows is a far better starting point than
a sample's fit. Where the extrapolation is visibly wrong on the sample, the sample is fitted with
its gradient at the adjacent fit subtracted. That control variate leaves only the error of the gap.
"""

from libc.math cimport INFINITY, fabs, sqrt

from robustfast._kernels.core cimport (
    MemoryBlock, Status, Workspace, allocate_doubles, allocate_indices, allocate_struct,
    release_blocks,
)
from robustfast._kernels.core.simd cimport asum, axpy, copy, dot, scal
from robustfast._kernels.design cimport (
    StandardizedTarget, WeightedDesign, compute_moments, multiply_transposed, sample_rows,
)
from robustfast._kernels.selection cimport SELECTION_PADDING, select_ranks
from robustfast._kernels.selection.scalar cimport median_of_three

cdef enum:
    MAX_PATH_FAILURES = 2  # in a row; extrapolation then stops, as for a y with few values
    MIN_PATH_SAMPLE_SIZE = 2000  # the rows that estimate quantiles of the residuals

cdef double MAX_EXTRAPOLATION = 2  # in multiples of the distance from the anchor
cdef double PATH_BAND_STANDARD_ERRORS = 6  # the band's width, in standard errors of the start
cdef double MAX_GRADIENT_STANDARD_ERRORS = 5  # A larger gradient rejects an extrapolation.
cdef double MAX_PATH_BAND_FRACTION = 0.4  # of the rows; a larger band saves no time


cdef struct QuantilePath:
    LinearProgram* sample
    PredictionVariance* variance
    double* residuals  # of the sample
    double* previous_slopes  # w ρ'(r) of the sample at the adjacent quantile's fit
    double* mean_squares     # of the sample's columns
    double* scratch


cdef QuantileFit* fit_quantiles(
    WeightedDesign* design, StandardizedTarget* target, const double* quantiles, Py_ssize_t count
) except NULL nogil:
    """Return an unpenalized fit for each of the ascending `quantiles`.

    The path starts at the quantile nearest 0.5, and runs first upward and then downward.
    """
    cdef Py_ssize_t p = design.z.p, middle = 0, failure_count = 0, step, k
    for k in range(count):
        if fabs(quantiles[k] - 0.5) < fabs(quantiles[middle] - 0.5):
            middle = k
    cdef QuantileFit* fits = allocate_fits(design, count)
    cdef MergedProgram merged
    merge_duplicates(create_linear_program(design, target.values, NULL, PERTURBATION), &merged)
    cdef LinearProgram* program = merged.program
    cdef QuantileSolver* solver = create_solver(program, target, quantiles[middle], fits + middle)
    run_solver(solver)
    cdef QuantilePath* path = create_path(solver)
    # Extrapolation uses the perturbed optima, which also locate a quantile within a group of ties.
    cdef double* betas = allocate_doubles(design.workspace, count * p)
    cdef MemoryBlock* mark = design.workspace.last_block
    copy(betas + middle * p, solver.beta, p)
    for step in range(1, -2, -2):
        # With an anchor above the middle, the first downward step can already extrapolate.
        anchor_beta = betas + p * (middle if step > 0 else min(middle + 2, count - 1))
        k = middle + step
        while 0 <= k < count:
            solver = create_solver(program, target, quantiles[k], fits + k)
            if failure_count < MAX_PATH_FAILURES and try_extrapolation(
                path, solver, anchor_beta, betas + (k - step) * p, quantiles[k - step]
            ):
                failure_count = 0
            else:
                failure_count += 1
                solver = create_solver(program, target, quantiles[k], fits + k)
                run_solver(solver)
            copy(betas + k * p, solver.beta, p)
            release_blocks(design.workspace, mark)
            k += step
    return fits


cdef QuantilePath* create_path(QuantileSolver* first_solver) except NULL nogil:
    cdef Workspace* workspace = first_solver.program.design.workspace
    path = <QuantilePath*>allocate_struct(workspace, sizeof(QuantilePath))
    cdef WeightedDesign* design = first_solver.program.design
    cdef Py_ssize_t n = design.z.data_row_count, p = design.z.p
    # A pass over the sample then costs O(n), whatever p is.
    cdef Py_ssize_t sample_size = min(n, max(MIN_PATH_SAMPLE_SIZE, 2 * n // (p + 20)))
    cdef Py_ssize_t* row_indices = allocate_indices(workspace, sample_size)
    path.sample = restrict_to_rows(
        first_solver.program, sample_rows(design, sample_size, row_indices), row_indices
    )
    path.residuals = allocate_doubles(workspace, sample_size)
    path.scratch = allocate_doubles(workspace, 2 * (sample_size + SELECTION_PADDING))
    path.previous_slopes = allocate_doubles(workspace, sample_size + p)
    path.mean_squares = path.previous_slopes + sample_size
    copy(path.mean_squares, compute_moments(path.sample.design, path.sample.weights) + p, p)
    scal(path.mean_squares, 1 / path.sample.design.total_weight, p)
    path.variance = &first_solver.variance
    if path.variance.draw_count == 0:
        compute_residuals(path.sample, first_solver.beta, path.residuals)
        estimate_prediction_variance(path.variance, path.sample, path.residuals)
    cache_variances(path.variance, design)
    cache_variances(path.variance, path.sample.design)
    return path


cdef bint try_extrapolation(
    QuantilePath* path, QuantileSolver* solver, const double* anchor_beta,
    const double* previous_beta, double previous_quantile,
) except -1 nogil:
    """Run `solver` from a point on the line through `anchor_beta` and `previous_beta`.

    Return False if the band around that point has too many violators.
    """
    cdef WeightedDesign* design = solver.program.design
    cdef Py_ssize_t n = design.z.data_row_count, p = design.z.p, i
    cdef Py_ssize_t sample_size = path.sample.design.z.data_row_count
    cdef double gap = solver.program.quantile - previous_quantile
    cdef double* beta = solver.beta
    cdef double* difference = allocate_doubles(design.workspace, p)
    # The new fit should leave this fraction of the sample's residuals negative.
    cdef double negative_fraction = _compute_negative_fraction(path, previous_beta) + gap
    _compute_slopes(path, previous_quantile, path.previous_slopes)
    # Extrapolate by the ratio of two shifts in y: previous to new, and anchor to previous.
    cdef double shift = _select_residual_quantile(path, negative_fraction)
    compute_residuals(path.sample, anchor_beta, path.residuals)
    cdef double anchor_shift = _select_residual_quantile(path, negative_fraction - gap)
    cdef double ratio = (
        median_of_three(-MAX_EXTRAPOLATION, shift / anchor_shift, MAX_EXTRAPOLATION)
        if anchor_beta != previous_beta and anchor_shift else 0
    )
    for i in range(p):
        beta[i], difference[i] = previous_beta[i], previous_beta[i] - anchor_beta[i]
    axpy(beta, ratio, difference, p)

    # Correct the intercept, if there is one, to attain `negative_fraction`.
    compute_residuals(path.sample, beta, path.residuals)
    shift = _select_residual_quantile(path, negative_fraction) * design.z.inverse_scale[0]
    beta[0] += shift
    for i in range(sample_size):
        path.residuals[i] -= shift

    solver.variance = path.variance[0]
    cdef double band_fraction = PATH_BAND_STANDARD_ERRORS * (
        sqrt(fabs(gap) * (1 + fabs(ratio)) * (p + 1.0 * n / sample_size) / n)
    )
    band_fraction += (4.0 * p + 20) / n  # Even for a tiny gap, the band must hold a basis.
    cdef double refit_band_fraction = (
        PATH_BAND_STANDARD_ERRORS * sqrt(fabs(gap) * p / sample_size) + 4.0 * p / sample_size
    )
    if refit_band_fraction < MAX_PATH_BAND_FRACTION and sample_size < n and _is_start_rejected(
        path, solver.program.quantile, total_row_count=n
    ):
        if not _try_refit_sample(path, solver, gap):
            return False
        band_fraction = refit_band_fraction
    if band_fraction < MAX_PATH_BAND_FRACTION:
        return try_widening_bands(
            solver, path.sample, path.residuals, band_fraction, max_band_fraction=2 * band_fraction,
            included_sign=0,
        )
    solve_program(
        solver, materialize_program(solver.program),
        active_fraction=min(MAX_ACTIVE_FRACTION, BAND_ACTIVE_FRACTION * band_fraction),
        min_initial_mu=0, max_l1_norm=INFINITY,
    )
    return True


cdef void _compute_slopes(QuantilePath* path, double quantile, double* out) noexcept nogil:
    """Write w ρ'(r) at the sample's `residuals`."""
    cdef const double* weights = path.sample.weights
    cdef const double* residuals = path.residuals
    cdef Py_ssize_t i
    for i in range(path.sample.row_count):
        out[i] = weights[i] * (quantile - 1 if residuals[i] < 0 else quantile)


cdef bint _is_start_rejected(
    QuantilePath* path, double quantile, Py_ssize_t total_row_count
) except -1 nogil:
    """Return whether the gradient at `residuals` differs significantly from the previous one."""
    cdef Py_ssize_t n = path.sample.row_count, j
    _compute_slopes(path, quantile, path.scratch)
    axpy(path.scratch, -1, path.previous_slopes, n)
    cdef double limit = MAX_GRADIENT_STANDARD_ERRORS ** 2 * dot(path.scratch, path.scratch, n)
    # The band tolerates an error of about √(p / total_row_count), which a large sample detects.
    limit *= max(1, <double>n * path.sample.design.z.p / total_row_count)
    cdef const double* difference = multiply_transposed(path.sample.design, path.scratch, n)
    for j in range(path.sample.design.z.p):
        if difference[j] * difference[j] > limit * path.mean_squares[j]:
            return True
    return False


cdef bint _try_refit_sample(QuantilePath* path, QuantileSolver* solver, double gap) except -1 nogil:
    """Update `beta` and `residuals` to where the sample's gradient equals the previous one."""
    cdef LinearProgram* sample = path.sample
    cdef Py_ssize_t n = sample.row_count, p = sample.design.z.p
    set_quantile(sample, solver.program.quantile)
    copy(sample.linear_term, multiply_transposed(sample.design, path.previous_slopes, n), p)
    scal(sample.linear_term, -1, p)
    if fit_sample(
        solver, sample, sign_variance=4 * fabs(gap), min_initial_mu=0,
        max_l1_norm=UNBOUNDED_NORM_FACTOR * (1 + asum(solver.beta, p)),
    ) != Status.CONVERGED:
        return False
    compute_residuals(sample, solver.beta, path.residuals)
    return True


cdef double _compute_negative_fraction(QuantilePath* path, const double* beta) except -1 nogil:
    """Set `residuals` to those of `beta`, and return the fraction that is negative."""
    cdef Py_ssize_t sample_size = path.sample.design.z.data_row_count, negative_count = 0, i
    compute_residuals(path.sample, beta, path.residuals)
    for i in range(sample_size):
        negative_count += path.residuals[i] < 0
    return <double>negative_count / sample_size


cdef double _select_residual_quantile(QuantilePath* path, double fraction) noexcept nogil:
    cdef Py_ssize_t n = path.sample.design.z.data_row_count
    cdef Py_ssize_t rank = <Py_ssize_t>median_of_three(0, fraction * n, n - 1)
    cdef double value
    copy(path.scratch, path.residuals, n)
    select_ranks(path.scratch, n, &rank, 1, &value, path.scratch + n + SELECTION_PADDING)
    return value
