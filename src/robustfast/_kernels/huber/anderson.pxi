"""Huber regression without a Gram matrix, for many columns that are nearly uncorrelated.

The fixed-point map takes a Newton step as if the centered columns were orthogonal. Anderson
acceleration combines its last few images.
"""

from libc.math cimport log, sqrt

from robustfast._kernels.core cimport Status, Workspace, allocate_struct, allocate_zeros
from robustfast._kernels.core.simd cimport axpy, copy, dot, fill
from robustfast._kernels.design cimport WeightedDesign, compute_moments
from robustfast._kernels.linalg cimport (
    Cholesky, add_ridge, create_cholesky, factor_cholesky, solve_cholesky,
)
from robustfast._kernels.selection.scalar cimport median_of_three

cdef enum:
    ANDERSON_HISTORY_SIZE = 6
    RATE_WINDOW_SIZE = 4  # The convergence rate is measured over this many iterations.

# A variance below this multiple of the squared mean is too inaccurate to scale a step.
cdef double MIN_RELATIVE_VARIANCE = 1e-8
# These floors, as fractions of W, keep the steps in β and σ finite when most rows are outliers.
cdef double MIN_INLIER_WEIGHT_FRACTION = 0.25
cdef double MIN_SIGMA_COEFFICIENT_FRACTION = 1e-9
# The map multiplies σ by a factor in this range.
cdef double MIN_MAP_SIGMA_RATIO = 0.25
cdef double MAX_MAP_SIGMA_RATIO = 2
# An extrapolation is rejected if its σ differs from the last image's by this factor or more.
cdef double MAX_EXTRAPOLATION_SIGMA_RATIO = 2
# The steps become nearly dependent, so their Gram matrix gets this relative diagonal shift.
cdef double ANDERSON_REGULARIZATION = 1e-8


cdef struct AndersonSolver:
    Py_ssize_t p
    bint has_valid_variances
    double* means
    double* variances
    double* hessian_diagonal
    # These ring buffers have ANDERSON_HISTORY_SIZE rows of p + 1 entries, with σ last.
    double* steps
    double* images
    Cholesky* cholesky


cdef AndersonSolver* create_anderson_solver(WeightedDesign* design) except NULL nogil:
    """Compute the columns' means and variances from `design`, which may be a row sample."""
    cdef Workspace* workspace = design.workspace
    cdef AndersonSolver* anderson = <AndersonSolver*>allocate_struct(
        workspace, sizeof(AndersonSolver)
    )
    cdef Py_ssize_t p = design.z.p, j
    cdef double* sums = compute_moments(design, design.weights)
    anderson.p, anderson.has_valid_variances = p, True
    anderson.means, anderson.variances = allocate_zeros(workspace, p), allocate_zeros(workspace, p)
    anderson.hessian_diagonal = allocate_zeros(workspace, p)
    anderson.steps = allocate_zeros(workspace, ANDERSON_HISTORY_SIZE * (p + 1))
    anderson.images = allocate_zeros(workspace, ANDERSON_HISTORY_SIZE * (p + 1))
    anderson.cholesky = create_cholesky(design.workspace, ANDERSON_HISTORY_SIZE)
    for j in range(p):
        if j and design.z.inverse_scale[0] != 0:
            anderson.means[j] = sums[j] / design.total_weight
        anderson.variances[j] = sums[p + j] / design.total_weight - anderson.means[j] ** 2
        if (
            design.z.inverse_scale[j] != 0
            and anderson.variances[j] <= MIN_RELATIVE_VARIANCE * anderson.means[j] ** 2
        ):
            anderson.has_valid_variances = False
    return anderson


cdef Status run_anderson(
    AndersonSolver* anderson, NewtonSolver* newton, double tol, Py_ssize_t max_pass_count
) except <Status>-1 nogil:
    """Move the point in `newton` until the norm of a step is at most `tol` · σ.

    Return STALLED as soon as the convergence rate cannot reach that in `max_pass_count`.
    """
    cdef Py_ssize_t k, offset
    cdef double step_norm
    cdef double[RATE_WINDOW_SIZE] previous_norms
    if not anderson.has_valid_variances:
        return Status.STALLED
    for k in range(max_pass_count):
        evaluate_objective(newton, needs_inlier_sums=False)
        offset = k % ANDERSON_HISTORY_SIZE * (anderson.p + 1)
        step_norm = _apply_map(anderson, newton, anderson.steps + offset, anderson.images + offset)
        if step_norm <= tol * newton.sigma:
            return Status.CONVERGED
        if k >= RATE_WINDOW_SIZE and (
            (max_pass_count - k) * log(step_norm / previous_norms[k % RATE_WINDOW_SIZE])
            > RATE_WINDOW_SIZE * log(tol * newton.sigma / step_norm)
        ):
            return Status.STALLED
        previous_norms[k % RATE_WINDOW_SIZE] = step_norm
        _extrapolate_images(anderson, newton, step_count=k + 1)
    return Status.ITERATION_LIMIT


cdef double _apply_map(
    AndersonSolver* anderson, NewtonSolver* newton, double* step, double* image
) noexcept nogil:
    """Write the next point to `image` and the step, in units of y, to `step`; return ‖step‖."""
    cdef Py_ssize_t p = anderson.p, j
    cdef double total_weight = newton.design.total_weight, sigma = newton.sigma, change
    cdef double inlier_weight = max(
        total_weight - newton.outlier_weight, MIN_INLIER_WEIGHT_FRACTION * total_weight
    )
    for j in range(p):
        anderson.hessian_diagonal[j] = inlier_weight * anderson.variances[j]
    if newton.ridge:
        add_ridge(newton.ridge, sigma, anderson.hessian_diagonal, leading_dimension=0)
    copy(image, newton.beta, p)
    for j in range(p):
        change = newton.score[j] - anderson.means[j] * newton.score[0]
        change = change / anderson.hessian_diagonal[j] if anderson.hessian_diagonal[j] > 0 else 0
        step[j] = change * sqrt(anderson.variances[j]) if change else 0
        image[j] += change
        image[0] -= change * anderson.means[j]
    image[p] = sqrt(
        newton.inlier_squares
        / max(newton.sigma_coefficient, MIN_SIGMA_COEFFICIENT_FRACTION * total_weight)
    )
    image[p] = median_of_three(MIN_MAP_SIGMA_RATIO * sigma, image[p], MAX_MAP_SIGMA_RATIO * sigma)
    step[p] = image[p] - sigma
    return sqrt(dot(step, step, p + 1))


cdef int _extrapolate_images(
    AndersonSolver* anderson, NewtonSolver* newton, Py_ssize_t step_count
) except -1 nogil:
    """Move `newton` to the affine combination of images whose combined step is shortest."""
    cdef Cholesky* cholesky = anderson.cholesky
    cdef Py_ssize_t width = anderson.p + 1, leading_dimension = cholesky.leading_dimension, i, j
    cdef Py_ssize_t history_size = min(step_count, ANDERSON_HISTORY_SIZE)
    cdef Py_ssize_t last_index = (step_count - 1) % ANDERSON_HISTORY_SIZE
    cdef double[ANDERSON_HISTORY_SIZE] weights
    cdef double sigma = 0, weight_sum = 0
    fill(cholesky.matrix, 0, leading_dimension * leading_dimension)
    for i in range(history_size):
        for j in range(i, history_size):
            cholesky.matrix[i * leading_dimension + j] = (
                (1 + ANDERSON_REGULARIZATION * (i == j))
                * dot(anderson.steps + i * width, anderson.steps + j * width, width)
            )
    factor_cholesky(cholesky, tolerance=0)
    fill(weights, 1, ANDERSON_HISTORY_SIZE)
    solve_cholesky(cholesky, weights)
    for i in range(ANDERSON_HISTORY_SIZE):
        weight_sum += weights[i]
        sigma += weights[i] * anderson.images[i * width + anderson.p]
    cdef double last_sigma = anderson.images[last_index * width + anderson.p]
    cdef double sigma_ratio = sigma / weight_sum / last_sigma
    if not 1 / MAX_EXTRAPOLATION_SIGMA_RATIO < sigma_ratio < MAX_EXTRAPOLATION_SIGMA_RATIO:
        fill(weights, 0, ANDERSON_HISTORY_SIZE)
        weights[last_index] = weight_sum = 1
        sigma = last_sigma
    newton.sigma = sigma / weight_sum
    fill(newton.beta, 0, anderson.p)
    for i in range(ANDERSON_HISTORY_SIZE):
        axpy(newton.beta, weights[i] / weight_sum, anderson.images + i * width, anderson.p)
    newton.sigma = max(newton.sigma, compute_min_sigma(newton))
    return 0
