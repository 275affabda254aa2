"""Quantile regression with an L1 penalty, by column generation."""

import numpy as np
from scipy import optimize

from robustfast._conditioning.problem import Fit, Problem, compute_l1_norm
from robustfast._conditioning.rank import reduce_rank
from robustfast._kernels.core import Status
from robustfast._kernels.quantile import solve_quantile
from robustfast._solvers.quantile.highs import fit_with_highs, should_use_highs
from robustfast._solvers.quantile.screening import estimate_active_columns
from robustfast._typing import Indices, Vector

# These bounds keep the penalties, and the quotients by them, finite and nonzero.
_MIN_PENALTY = 1e-200
_MAX_PENALTY = 1e200
_CORRELATION_TOLERANCE = 1e-9  # It allows for the rounding errors of the duals.
_MIN_COLUMN_BATCH_SIZE = 64  # Adding columns in batches keeps the number of solves small.
_MIN_ENTERING_CORRELATION = 1e-3  # A column below this is unlikely to become active.
# A small X with moderate penalties starts from all columns, since a second solve costs more.
_MAX_SMALL_PROBLEM_SIZE = 4000
# With more columns than rows, an interior-point method selects the working set of a denser fit.
_MAX_UNSCREENED_NONZEROS_PER_ROW = 0.25
_MIN_SCREENED_COLUMN_COUNT = 128
_CONSTRAINT_SLACK = 1e-15  # It keeps the sign constraints feasible despite rounding errors.
_ZERO_TOLERANCE = 1e-14  # A smaller entry of a normalized vector is a rounding error.


def fit_penalized(problem: Problem, alpha: float) -> Fit:
    """Solve on a growing working set of columns, until all others meet the optimality condition.

    That condition is |zⱼ · duals| ≤ penaltyⱼ, with equality for each nonzero coefficient.
    """
    (row_count, column_count), quantile = problem.samples.X.shape, problem.quantile
    with np.errstate(over="ignore", under="ignore"):
        penalty = alpha * problem.design.total_weight * problem.design.inverse_scale
        penalty = np.clip(penalty, _MIN_PENALTY, _MAX_PENALTY)
    duals = np.empty(len(problem.samples.y))
    working_set, coef, n_iter = np.zeros(0, dtype=np.intp), np.zeros(column_count), 0
    if (
        column_count <= _MIN_COLUMN_BATCH_SIZE
        and row_count * column_count <= _MAX_SMALL_PROBLEM_SIZE
        and penalty[1:].max() < problem.design.total_weight * min(quantile, 1 - quantile)
    ):
        working_set = np.arange(column_count)
    has_tried_highs, can_screen = False, column_count > max(row_count, _MIN_SCREENED_COLUMN_COUNT)
    while True:
        subproblem, column_indices = _restrict_to_columns(problem, working_set)
        is_unmasked = np.sign(subproblem.design.inverse_scale)
        result = solve_quantile(
            subproblem.design,
            subproblem.target,
            quantile,
            penalty=np.r_[0, penalty[1:][column_indices]] * is_unmasked,
            duals=duals,
        )
        n_iter += result.n_iter
        coef[column_indices], intercept = subproblem.restore_coefficients(result.beta)
        correlations = problem.design.compute_transposed_product(duals)[1:] / penalty[1:]
        scores = np.abs(correlations)
        scores[working_set] = 0
        if scores.max() <= 1 + _CORRELATION_TOLERANCE or result.status != Status.CONVERGED:
            break
        batch_size = max(_MIN_COLUMN_BATCH_SIZE, np.count_nonzero(coef))
        batch = np.argsort(-scores, kind="stable")[:batch_size]
        working_set = np.union1d(working_set, batch[scores[batch] > _MIN_ENTERING_CORRELATION])
        if not has_tried_highs and should_use_highs(problem.samples.X, len(working_set)):
            has_tried_highs = True
            if highs_fit := fit_with_highs(problem, np.r_[0, penalty[1:]]):
                return highs_fit
        if can_screen and np.count_nonzero(coef) > _MAX_UNSCREENED_NONZEROS_PER_ROW * row_count:
            can_screen = False
            working_set = estimate_active_columns(problem, penalty, correlations)
            coef[:] = 0
    fit = Fit(coef, intercept, n_iter, result.status, compute_l1_norm(result.beta))
    active_set = np.flatnonzero((np.abs(correlations) >= 1 - _CORRELATION_TOLERANCE) | (coef != 0))
    if coef.any() and (result.has_ties or len(active_set) > np.count_nonzero(coef)):
        signs = np.sign(np.where(coef, coef, correlations))[active_set]
        _move_to_minimum_norm(problem, fit, active_set, signs)
    return fit


def _restrict_to_columns(problem: Problem, columns: Indices) -> tuple[Problem, Indices]:
    """Return the problem on `columns` alone, and the index in X of each of its columns.

    Fewer than half of the columns are copied. Otherwise the remaining columns are masked.
    """
    all_columns = np.arange(problem.samples.X.shape[1])
    if 2 * len(columns) < len(all_columns):
        return problem.take_columns(columns), columns
    subproblem = problem.take_columns(None)
    subproblem.design.mask_columns((np.setdiff1d(all_columns, columns) + 1).tolist())
    return subproblem, all_columns


def _move_to_minimum_norm(problem: Problem, fit: Fit, active_set: Indices, signs: Vector) -> None:
    """Update `fit` to the minimum ‖coef‖₂ among the optima with the same predictions.

    Those differ by null vectors of the columns in `active_set`, and have signs · coef ≥ 0.
    """
    subproblem = problem.take_columns(active_set)
    samples = subproblem.samples
    reduction = reduce_rank(samples, subproblem.design, resists_leverage=False)
    if reduction is None or reduction.null_vectors.size == 0:
        return
    null_basis, coef_scale = reduction.null_space_qr[0], np.abs(fit.coef).max()
    coef = fit.coef[active_set] / coef_scale
    coef -= null_basis @ (null_basis.T @ coef)
    # The shortest null vector that restores the signs solves a least distance program, whose
    # dual is a nonnegative least squares problem.
    constraints = np.vstack([null_basis.T, -coef]) * signs
    rhs = np.r_[np.zeros(null_basis.shape[1]), 1]
    multipliers = optimize.nnls(constraints + _CONSTRAINT_SLACK * -rhs[:, None], rhs)[0]
    residual = constraints @ multipliers - rhs
    coef -= null_basis @ (residual[:-1] / residual[-1])
    coef = coef_scale * np.where(signs * coef > _ZERO_TOLERANCE, coef, 0)
    is_dependent = np.abs(null_basis).max(axis=1) > _ZERO_TOLERANCE
    coef = np.where(is_dependent, coef, fit.coef[active_set])
    # All predictions change by the same constant, so the first row determines it.
    shift = float((samples.get_rows(slice(1)) @ (fit.coef[active_set] - coef))[0])
    fit.intercept += shift * problem.fit_intercept
    fit.coef[active_set] = coef
