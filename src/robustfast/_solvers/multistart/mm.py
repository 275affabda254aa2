"""The MM-estimate: an S-estimate, then an M-estimate with the S-scale held fixed."""

import numpy as np

from robustfast._conditioning.problem import Problem
from robustfast._kernels.core import Status
from robustfast._kernels.irls import Criterion, IrlsSolver, Loss, flag_outliers
from robustfast._solvers.irls.result import ReweightedFit, create_reweighted_fit, is_exact_fit
from robustfast._solvers.multistart.inlier_extension import extend_inliers
from robustfast._solvers.multistart.rounding import estimate_rounding_scale
from robustfast._solvers.multistart.search import (
    CANDIDATE_TOLERANCE,
    FINAL_TOLERANCE,
    MAX_ITER,
    MultistartSearch,
    refit_least_squares,
)
from robustfast._threads import get_thread_count

# The scale is stationary at the S-estimate, so its error is of the order of this value squared.
_S_ESTIMATE_TOLERANCE = 1e-5
_INLIER_CUTOFF = 3  # In scales. The rows beyond it have a low weight.
_SINGLE_STEP_MAX_ITER = 2  # The last iteration only evaluates the residuals.
_MIN_DEGREES_OF_FREEDOM = 0.5  # Keeps the S-scale defined if the rank equals the row count.
# With an even n - p, the S-scale is unbounded at (n - p) / 2 outliers, which LTS tolerates. One
# more degree of freedom bounds it, and is used in small samples if it reduces it by this ratio.
_MIN_BREAKDOWN_RATIO, _MAX_SMALL_DEGREES_OF_FREEDOM = 10, 60


def fit_mm(problem: Problem, loss: Loss, n_starts: int | None, seed: int) -> ReweightedFit:
    """Return the MM-estimate. `loss` is that of the M stage."""
    problem.reduce_to_full_rank()
    search = MultistartSearch(problem, n_starts, seed, allows_row_sample=True)
    solver, s_status = search.solver, _find_s_estimate(search, problem.rank)
    scale = solver.scale
    if is_exact_fit(solver):
        scale = estimate_rounding_scale(problem, solver, search.counts) or scale
    m_criterion = Criterion.create_fixed_scale(loss, scale)
    m_status = solver.solve(
        m_criterion, solver.beta, FINAL_TOLERANCE, MAX_ITER, starts_on_sample=True
    )
    is_inlier = ~flag_outliers(solver.residuals, _INLIER_CUTOFF * scale, get_thread_count())
    mask = extend_inliers(problem.design, problem.target, is_inlier, _INLIER_CUTOFF * scale)
    if mask is not None and not is_exact_fit(solver):
        beta, objective = solver.beta.copy(), _compute_objective(search, loss)
        refit_least_squares(problem, solver, mask)
        solver.solve(m_criterion, solver.beta, CANDIDATE_TOLERANCE, MAX_ITER)
        beta = solver.beta if _compute_objective(search, loss) < objective else beta
        m_status = solver.solve(m_criterion, beta, FINAL_TOLERANCE, MAX_ITER)
    if search.counts is not problem.samples.weights:
        # The counts may be capped. The weights then get a single step, since further ones would
        # interpolate the heaviest rows and reject the others.
        beta, solver = solver.beta, IrlsSolver(problem.design, problem.target)
        solver.solve(m_criterion, beta, FINAL_TOLERANCE, _SINGLE_STEP_MAX_ITER)
    status = m_status if s_status == Status.CONVERGED else s_status
    fit = create_reweighted_fit(problem, solver, scale, status)
    fit.n_iter = search.solver.iteration_count
    return fit


def _find_s_estimate(search: MultistartSearch, rank: int) -> Status:
    degrees_of_freedom = max(search.total_count - rank, _MIN_DEGREES_OF_FREEDOM)
    criterion = Criterion.create_s_scale(degrees_of_freedom / search.total_count)
    status = search.minimize(criterion, _S_ESTIMATE_TOLERANCE)
    if degrees_of_freedom % 2 == 0 and degrees_of_freedom <= _MAX_SMALL_DEGREES_OF_FREEDOM:
        criterion = Criterion.create_s_scale((degrees_of_freedom + 1) / search.total_count)
        if _MIN_BREAKDOWN_RATIO * search.compute_min_start_scale(criterion) < search.solver.scale:
            return search.minimize(criterion, _S_ESTIMATE_TOLERANCE)
    return status


def _compute_objective(search: MultistartSearch, loss: Loss) -> float:
    """Return the mean of ρ. The bisquare's ρ is 1 - (1 - u²)³, and its weight is (1 - u²)²."""
    losses = 1 - loss.compute_weights(search.solver.residuals / search.solver.scale) ** 1.5
    return float(np.average(losses, weights=search.counts))
