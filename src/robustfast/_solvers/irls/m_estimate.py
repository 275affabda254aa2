"""M-estimates, with a fixed scale or the MAD scale."""

from dataclasses import replace

import numpy as np

from robustfast._conditioning.problem import Problem
from robustfast._kernels.core import Status
from robustfast._kernels.design import DataSets
from robustfast._kernels.irls import Criterion, IrlsSolver, Loss, solve_m_batch
from robustfast._kernels.quantile import solve_quantile
from robustfast._solvers.irls.result import ReweightedFit, create_reweighted_fit, is_exact_fit
from robustfast._solvers.row_sample import draw_row_sample, has_heavy_tailed_columns, restore_beta
from robustfast._typing import Vector

# In spreads of y. The first step for a convex loss is then least squares, except on extreme y.
_MIN_INITIAL_SCALE = 3
_MAX_FIXED_SCALE = 1e120  # Exceeds every standardized y, and its products do not overflow.

_EXACT_FIT_CHECK_INTERVAL = 200  # In iterations.
_MAX_EXACT_RESIDUAL = 16  # In rounding errors.
_EXACT_FIT_MAX_ITER = 5
# The check runs if the scale is below this many spreads of y. An unconverged scale may still fall.
_CONVERGED_CHECK_THRESHOLD = 1e-9
_UNCONVERGED_CHECK_THRESHOLD = 0.1


def create_constant_start(problem: Problem) -> Vector:
    """Return the β with zero slopes that predicts the sample median of y."""
    start = np.zeros(problem.design.shape[1])
    start[0] = problem.target.location * problem.design.inverse_scale[0]
    return start


def fit_m_estimate(
    problem: Problem, loss: Loss, *, is_convex: bool, scale: float | None, tol: float, max_iter: int
) -> ReweightedFit:
    """Return the M-estimate. `scale=None` selects the MAD. A non-convex loss starts from LAD."""
    problem.reduce_to_full_rank()
    design, target = problem.design, problem.target
    # Steps on a sample could lead a non-convex loss to another root than those on all rows.
    sample = draw_row_sample(problem, design) if is_convex else None
    # IRLS is slow to move the fit to rows of huge leverage, which LAD interpolates.
    starts_from_lad = not is_convex or has_heavy_tailed_columns(problem)
    if not starts_from_lad:
        start = create_constant_start(problem)
    elif sample:
        sample_target = sample.create_target(target)
        start = restore_beta(solve_quantile(sample.design, sample_target, 0.5).beta, sample_target)
    else:
        start = solve_quantile(design, target, 0.5).beta
    if scale is None:
        min_initial_scale = 0 if starts_from_lad else _MIN_INITIAL_SCALE * target.spread
        criterion = Criterion.create_mad_scale(loss, min_initial_scale)
    else:
        criterion = Criterion.create_fixed_scale(loss, min(scale / target.unit, _MAX_FIXED_SCALE))
    if sample and scale is None and _has_dominant_rows(problem):
        # The sample includes those rows, so it shows at a low cost whether the scale tends to 0.
        solver = IrlsSolver(design, target, sample)
        solver.solve(criterion, start, tol, max_iter=0, starts_on_sample=True)
        if is_exact_fit(solver) and (fit := _fit_zero_scale_limit(problem, loss)):
            return fit
    solver, status = IrlsSolver(design, target, sample), Status.ITERATION_LIMIT
    while status != Status.CONVERGED and solver.iteration_count < max_iter:
        iteration_limit = min(_EXACT_FIT_CHECK_INTERVAL, max_iter - solver.iteration_count)
        is_first = solver.iteration_count == 0
        status = solver.solve(criterion, start, tol, iteration_limit, starts_on_sample=is_first)
        if scale is None:
            criterion = Criterion.create_mad_scale(loss, min_initial_scale=0)
            converged = status == Status.CONVERGED
            threshold = _CONVERGED_CHECK_THRESHOLD if converged else _UNCONVERGED_CHECK_THRESHOLD
            may_be_exact = solver.rounding_error < solver.scale < threshold * target.spread
            if may_be_exact and (beta := _find_exact_fit(problem, solver.beta)) is not None:
                status = solver.solve(criterion, beta, tol, _EXACT_FIT_CHECK_INTERVAL)
            is_degenerate = is_convex and _is_underdetermined(solver, problem.rank)
            if is_degenerate and (fit := _fit_zero_scale_limit(problem, loss)):
                return replace(fit, n_iter=solver.iteration_count)
        start = solver.beta
    return create_reweighted_fit(problem, solver, solver.scale, status)


def fit_m_estimates(
    data_sets: DataSets,
    loss: Loss,
    *,
    is_convex: bool,
    scale: float | None,
    tol: float,
    max_iter: int,
) -> None:
    """Solve the data sets on which `fit_m_estimate` would need only one run of IRLS."""
    iteration_limit = min(_EXACT_FIT_CHECK_INTERVAL, max_iter)
    solve_m_batch(data_sets, loss, scale or 0, _MIN_INITIAL_SCALE * is_convex, tol, iteration_limit)


def _fit_zero_scale_limit(problem: Problem, loss: Loss) -> ReweightedFit | None:
    """Return the LAD fit if its MAD is 0. As the scale tends to 0, Huber's loss tends to |r|."""
    design, target = problem.design, problem.target
    solver, lad = IrlsSolver(design, target), solve_quantile(design, target, 0.5)
    solver.solve(Criterion.create_mad_scale(loss, min_initial_scale=0), lad.beta, tol=0, max_iter=0)
    if not is_exact_fit(solver):
        return None
    return create_reweighted_fit(problem, solver, solver.scale, lad.status)


def _has_dominant_rows(problem: Problem) -> bool:
    """Return whether `rank` rows, which a fit can interpolate, have over half the weight."""
    weights, rank = problem.design.get_weights(), problem.rank
    half_weight = problem.design.total_weight / 2
    if weights is None or rank * weights.max() <= half_weight:
        return False
    return bool(np.partition(weights, -rank)[-rank:].sum() > half_weight)


def _is_underdetermined(solver: IrlsSolver, rank: int) -> bool:
    """Return whether the scale is 0 because fewer than `rank` rows have most of the weight."""
    if not is_exact_fit(solver):
        return False
    is_fitted = np.abs(solver.residuals) <= _MAX_EXACT_RESIDUAL * solver.rounding_error
    return bool(np.count_nonzero(is_fitted) < rank)


def _find_exact_fit(problem: Problem, start: Vector) -> Vector | None:
    """Return a β near `start` that fits more than half the rows exactly, or None.

    On such data the MAD converges to 0 slowly, but concentration steps reach the hyperplane.
    """
    solver, row_count = IrlsSolver(problem.design, problem.target), problem.design.shape[0]
    criterion = Criterion.create_trimmed_scale((row_count // 2 + 1) / row_count)
    solver.solve(criterion, start, tol=0, max_iter=_EXACT_FIT_MAX_ITER)
    return solver.beta if is_exact_fit(solver) else None
