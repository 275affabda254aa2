"""The driver for one quantile: a sample's fit, the band around it, smoothing and the simplex."""

from libc.math cimport INFINITY, cbrt, fabs, sqrt

from robustfast._kernels.core cimport (
    MemoryBlock, Status, Workspace, allocate_doubles, allocate_indices, allocate_struct,
    allocate_zeros, release_blocks,
)
from robustfast._kernels.core.simd cimport asum, copy
from robustfast._kernels.design cimport StandardizedTarget, WeightedDesign, sample_rows
from robustfast._kernels.selection.scalar cimport select_rank

cdef enum:
    MAX_SIMPLEX_ONLY_COLUMNS = 6  # Up to this p, smoothing costs more than the pivots it saves.
    MAX_SIMPLEX_ONLY_VIOLATORS = 2  # The same holds after so few rows are added to a band.
    # These set the size of the band after smoothing, and the factor by which it must be smaller.
    FINAL_BAND_ROWS_PER_COLUMN = 4
    FINAL_BAND_EXTRA_ROWS = 100
    MIN_BAND_REDUCTION = 3
    INNER_BAND_FACTOR = 4  # The inner band is this much larger than that, and smaller than n.
    # The basis rows stay active, so the active count cannot tell when to stop near the vertex.
    # About p pivots remain at its target. With many columns, a smaller μ saves most of them.
    COLUMNS_PER_EXTRA_REDUCTION = 40
    MAX_EXTRA_REDUCTIONS = 2
    # A band is discarded if violators remain after this many solves or this growth factor.
    MAX_BAND_SOLVES = 12
    MAX_BAND_GROWTH = 3

# This is far above rounding errors, so that it separates ties, and far below gaps in real data.
cdef double PERTURBATION = 2.0 ** -30

# A sample of this factor times √p · n^(2/3) rows balances the costs of the sample and the band.
cdef double SAMPLE_SIZE_FACTOR = 0.7
# The sample is fitted at a less extreme quantile if its tail has too few rows per column.
cdef double MIN_TAIL_ROWS_PER_COLUMN = 30
cdef double MAX_SUBSTITUTE_TAIL = 0.25
cdef double MIN_ONE_SIDED_WIDTH = 0.3  # as a fraction of the width of a two-sided band

cdef double BAND_STANDARD_ERRORS = 2.75  # the band's width, in standard errors of the sample's fit
cdef double BAND_WIDENING_FACTOR = 2.5  # after each discarded band
cdef double MAX_BAND_FRACTION = 0.6  # of the rows; a larger band saves no time
cdef double UNBOUNDED_NORM_FACTOR = 1e3  # A band's program counts as unbounded if ‖β‖₁ grows so.
cdef double VIOLATION_TOLERANCE_FACTOR = 4  # the safety factor on the errors of the exact vertex

# These set the number of active rows (see smoothed_irls.pxi) at the start and end of smoothing.
cdef double MAX_ACTIVE_FRACTION = 0.5  # of the rows, without a good starting point
cdef double BAND_ACTIVE_FRACTION = 0.25  # of the rows of a new band
cdef double ACTIVE_ROWS_PER_VIOLATOR = 8  # after rows are added to a band
cdef double INNER_ACTIVE_ROWS_PER_COLUMN = 10  # before the inner band is selected
cdef double INNER_BAND_ACTIVE_FRACTION = 0.2  # of its rows
cdef double FINAL_ACTIVE_ROWS_PER_COLUMN = 1


cdef struct QuantileSolver:
    LinearProgram* program
    QuantileFit* fit      # the result of the last simplex run, and the total iteration count
    double* beta          # the current point, which is perturbed
    double* duals
    double max_violation  # of the last simplex run
    PredictionVariance variance


cdef QuantileFit* fit_quantile(
    WeightedDesign* design, StandardizedTarget* target, double quantile, const double* penalty,
    double* duals,
) except NULL nogil:
    cdef QuantileFit* fit = allocate_fits(design, count=1)
    cdef MemoryBlock* mark = design.workspace.last_block
    cdef MergedProgram merged
    merge_duplicates(create_linear_program(design, target.values, penalty, PERTURBATION), &merged)
    cdef QuantileSolver* solver = create_solver(merged.program, target, quantile, fit)
    solver.duals = duals
    run_solver(solver)
    if duals and merged.table:
        split_duals(merged.table, merged.program, duals)
    release_blocks(design.workspace, mark)
    return fit


cdef QuantileFit* allocate_fits(WeightedDesign* design, Py_ssize_t count) except NULL nogil:
    cdef Workspace* workspace = design.workspace
    fits = <QuantileFit*>allocate_struct(workspace, count * sizeof(QuantileFit))
    cdef Py_ssize_t k
    for k in range(count):
        fits[k].beta = allocate_zeros(workspace, design.z.p)
        fits[k].basis_rows = allocate_indices(workspace, design.z.p)
    return fits


cdef QuantileSolver* create_solver(
    LinearProgram* program, StandardizedTarget* target, double quantile, QuantileFit* fit
) except NULL nogil:
    """Return a solver of `program`, and set the quantile of `program`."""
    cdef WeightedDesign* design = program.design
    cdef Workspace* workspace = design.workspace
    solver = <QuantileSolver*>allocate_struct(workspace, sizeof(QuantileSolver))
    solver.program = program
    set_quantile(program, quantile)
    solver.beta = allocate_zeros(workspace, design.z.p)
    solver.beta[0] = target.location * design.z.inverse_scale[0]
    solver.variance.errors = allocate_doubles(workspace, MAX_DRAW_COUNT * design.z.p)
    solver.fit, fit.n_iter = fit, 0
    return solver


cdef int run_solver(QuantileSolver* solver) except -1 nogil:
    cdef MemoryBlock* mark = solver.program.design.workspace.last_block
    cdef bint is_solved = try_preprocessing(solver)
    release_blocks(solver.program.design.workspace, mark)
    if not is_solved:
        program = materialize_program(solver.program)
        if program.design.z.p <= MAX_SIMPLEX_ONLY_COLUMNS and not program.penalty:
            improve_start(program, solver.beta)
        solve_program(solver, program, MAX_ACTIVE_FRACTION, min_initial_mu=1, max_l1_norm=INFINITY)
        release_blocks(solver.program.design.workspace, mark)
    return 0


cdef bint try_preprocessing(QuantileSolver* solver) except -1 nogil:
    """Solve on a band around a sample's fit. Return False if the band would be too large."""
    cdef Workspace* workspace = solver.program.design.workspace
    cdef WeightedDesign* design = solver.program.design
    cdef Py_ssize_t n = design.z.data_row_count, p = design.z.p
    cdef double quantile = solver.program.quantile, tail = min(quantile, 1 - quantile)
    cdef Py_ssize_t sample_size = <Py_ssize_t>(SAMPLE_SIZE_FACTOR * sqrt(p) * cbrt(n) ** 2) + 1
    # If the sample is fitted at a less extreme quantile, the band includes that entire tail.
    cdef double sample_tail = max(
        tail, min(MAX_SUBSTITUTE_TAIL, MIN_TAIL_ROWS_PER_COLUMN * p / sample_size)
    )
    cdef double included_sign = 0 if sample_tail == tail else -1 if quantile < 0.5 else 1
    cdef double sign_variance = 4 * sample_tail * (1 - sample_tail)
    cdef double band_fraction = BAND_STANDARD_ERRORS * (
        sqrt(sign_variance * p / sample_size) + 2.0 * p / sample_size
    )
    if included_sign:
        band_fraction *= max(MIN_ONE_SIDED_WIDTH, tail / sample_tail)
    if (
        sample_size + (band_fraction + fabs(included_sign) * sample_tail) * n
        > MAX_BAND_FRACTION * n
    ):
        return False

    cdef Py_ssize_t* row_indices = allocate_indices(workspace, sample_size)
    cdef LinearProgram* sample = restrict_to_rows(
        solver.program, sample_rows(design, sample_size, row_indices), row_indices
    )
    sample_size = sample.design.z.data_row_count
    set_quantile(sample, sample_tail if quantile < 0.5 else 1 - sample_tail)
    fit_sample(solver, sample, sign_variance, min_initial_mu=1, max_l1_norm=INFINITY)
    cdef double* residuals = allocate_doubles(workspace, sample.row_count)
    compute_residuals(sample, solver.beta, residuals)
    estimate_prediction_variance(&solver.variance, sample, residuals)
    return try_widening_bands(
        solver, sample, residuals, band_fraction, MAX_BAND_FRACTION, included_sign
    )


cdef Status fit_sample(
    QuantileSolver* solver, LinearProgram* sample, double sign_variance, double min_initial_mu,
    double max_l1_norm,
) except <Status>-1 nogil:
    """Update `beta` to the fit of `sample`, within the sampling error that `sign_variance` sets."""
    cdef MemoryBlock* mark = sample.design.workspace.last_block
    cdef Py_ssize_t n = sample.design.z.data_row_count, p = sample.design.z.p
    cdef Status status
    if p <= MAX_SIMPLEX_ONLY_COLUMNS:
        status = solve_perturbed(create_simplex(sample), solver.beta)
    else:
        irls = create_smoothed_irls(sample)
        status = solve_smoothed_irls(
            irls, solver.beta, MAX_ACTIVE_FRACTION, min_initial_mu,
            target_active_count=sqrt(sign_variance * n * p) / 2, max_l1_norm=max_l1_norm,
        )
        solver.fit.n_iter += irls.n_iter
    release_blocks(sample.design.workspace, mark)
    return status


cdef bint try_widening_bands(
    QuantileSolver* solver, LinearProgram* sample, const double* residuals, double band_fraction,
    double max_band_fraction, double included_sign,
) except -1 nogil:
    """Try ever wider bands around `beta`, at which `sample` has these `residuals`.

    Return False if the fraction of the rows in the band reaches `max_band_fraction`.
    """
    cdef Workspace* workspace = solver.program.design.workspace
    cdef Py_ssize_t sample_size = sample.design.z.data_row_count, p = sample.design.z.p
    cdef double* scores = allocate_doubles(workspace, sample_size)
    cdef double* center = allocate_doubles(workspace, p)
    cdef MemoryBlock* mark = workspace.last_block
    cdef Band* band
    compute_design_variances(&solver.variance, sample.design, scores)
    convert_to_scores(scores, residuals, sample_size)
    copy(center, solver.beta, p)
    while band_fraction < max_band_fraction:
        threshold = select_rank(scores, sample_size, <Py_ssize_t>(band_fraction * sample_size))
        band = create_band(solver.program, center, threshold, &solver.variance, included_sign)
        if try_band(solver, band, BAND_ACTIVE_FRACTION):
            return True
        release_blocks(workspace, mark)
        copy(solver.beta, center, p)
        band_fraction *= BAND_WIDENING_FACTOR
    return False


cdef bint try_band(QuantileSolver* solver, Band* band, double active_fraction) except -1 nogil:
    """Solve on `band`, adding violators until none remain. Return False if too many appear.

    Smoothing starts with `active_fraction` of the band's rows, and is skipped if that is 0.
    """
    cdef Workspace* workspace = solver.program.design.workspace
    cdef Py_ssize_t p = solver.program.design.z.p, max_row_count = MAX_BAND_GROWTH * band.row_count
    cdef Py_ssize_t violator_count
    cdef double max_l1_norm = UNBOUNDED_NORM_FACTOR * (1 + asum(solver.beta, p))
    cdef double tolerance
    cdef bint use_smoothing = active_fraction > 0
    cdef double* initial_beta = allocate_doubles(workspace, p)
    cdef MemoryBlock* mark = workspace.last_block
    copy(initial_beta, solver.beta, p)
    for _ in range(MAX_BAND_SOLVES):
        if use_smoothing and active_fraction:
            solve_program(
                solver, create_restricted_program(band), active_fraction, min_initial_mu=0,
                max_l1_norm=max_l1_norm,
            )
        else:
            run_simplex(solver, create_restricted_program(band))
        release_blocks(workspace, mark)
        if solver.fit.status == Status.CONVERGED:
            tolerance = VIOLATION_TOLERANCE_FACTOR * max(
                solver.max_violation,
                VIOLATION_TOLERANCE_FACTOR * estimate_rounding_error(solver.fit.beta, p),
            )
            violator_count = add_violators(band, solver.fit.beta, tolerance)
            active_fraction = min(
                BAND_ACTIVE_FRACTION, ACTIVE_ROWS_PER_VIOLATOR * violator_count / band.row_count
            ) if violator_count > MAX_SIMPLEX_ONLY_VIOLATORS else 0
        else:
            # If the restricted program is unbounded, the violators along its ray bound it.
            violator_count = add_violators(band, solver.beta, tolerance=0)
            copy(solver.beta, initial_beta, p)
            active_fraction = BAND_ACTIVE_FRACTION
        if violator_count == 0 or band.row_count > max_row_count:
            break
    if violator_count or solver.fit.status != Status.CONVERGED:
        return False
    if solver.duals:
        expand_duals(band, solver.duals)
    return True


cdef int solve_program(
    QuantileSolver* solver, LinearProgram* program, double active_fraction, double min_initial_mu,
    double max_l1_norm,
) except -1 nogil:
    """Run smoothing and then the simplex method. See `solve_smoothed_irls` for the arguments."""
    cdef Workspace* workspace = program.design.workspace
    cdef Py_ssize_t n = program.design.z.data_row_count, p = program.design.z.p
    if p <= MAX_SIMPLEX_ONLY_COLUMNS:
        return run_simplex(solver, program)
    # The last iterations of smoothing cross only the rows of an inner band, and the pivots only
    # those of a final band. The inner band, like a sample, would miss the rows of a rare category.
    cdef Py_ssize_t final_row_count = FINAL_BAND_ROWS_PER_COLUMN * p + FINAL_BAND_EXTRA_ROWS
    cdef Py_ssize_t inner_row_count = INNER_BAND_FACTOR * final_row_count, band_row_count
    cdef bint has_inner_band = (
        n > INNER_BAND_FACTOR * inner_row_count and not has_concentrated_column(program.design)
    )
    cdef double* center = allocate_doubles(workspace, p)
    cdef MemoryBlock* mark = workspace.last_block
    while True:
        irls = create_smoothed_irls(program)
        irls.samples_initial_gram = has_inner_band
        if has_inner_band:
            target_active_count = INNER_ACTIVE_ROWS_PER_COLUMN * p
        else:
            target_active_count = FINAL_ACTIVE_ROWS_PER_COLUMN * p
            irls.max_extra_reductions = min(MAX_EXTRA_REDUCTIONS, p // COLUMNS_PER_EXTRA_REDUCTION)
        status = solve_smoothed_irls(
            irls, solver.beta, active_fraction, min_initial_mu, target_active_count, max_l1_norm
        )
        solver.fit.n_iter += irls.n_iter
        if status == Status.UNBOUNDED:
            solver.fit.status = Status.UNBOUNDED
            return 0
        band_row_count = inner_row_count if has_inner_band else final_row_count
        if n <= MIN_BAND_REDUCTION * band_row_count:
            break
        threshold = estimate_residual_threshold(irls, band_row_count)
        release_blocks(workspace, mark)
        copy(center, solver.beta, p)
        band = create_band(program, center, threshold * threshold, variance=NULL, included_sign=0)
        if try_band(solver, band, INNER_BAND_ACTIVE_FRACTION if has_inner_band else 0):
            return 0
        copy(solver.beta, center, p)
        if not has_inner_band:
            break
        has_inner_band, active_fraction, min_initial_mu = False, <double>inner_row_count / n, 0
    release_blocks(workspace, mark)
    return run_simplex(solver, program)


cdef int run_simplex(QuantileSolver* solver, LinearProgram* program) except -1 nogil:
    cdef MemoryBlock* mark = program.design.workspace.last_block
    cdef Simplex* simplex = create_simplex(program)
    solver.fit.status = solve_exactly(simplex, solver.beta)
    solver.fit.n_iter += simplex.pivot_count
    solver.fit.has_ties, solver.max_violation = simplex.has_ties, simplex.max_violation
    solver.fit.basis_row_count = write_basis_rows(simplex, solver.fit.basis_rows)
    copy(solver.fit.beta, simplex.exact_beta, program.design.z.p)
    if solver.duals:
        write_duals(simplex, solver.duals)
    release_blocks(program.design.workspace, mark)
    return 0
