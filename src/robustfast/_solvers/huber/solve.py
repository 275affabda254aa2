"""Selection of the Huber method, and conversion of its result to the user's units."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import sparse

from robustfast._conditioning.problem import MAX_DENSE_FACTOR_SIZE, Fit, Problem, compute_l1_norm
from robustfast._conditioning.row_space import merge_private_columns, project_to_row_space
from robustfast._kernels.core import Status
from robustfast._kernels.design import create_unscaled_design
from robustfast._kernels.huber import Method, solve_huber
from robustfast._solvers.row_sample import draw_row_sample, has_heavy_tailed_columns, restore_beta
from robustfast._threads import get_thread_count
from robustfast._typing import Mask, Matrix, Vector

_MIN_ANDERSON_COLUMN_COUNT = 128  # With fewer columns, a Gram matrix is cheap.
_MIN_MATRIX_FREE_SIZE = 300  # With no more rows or columns than this, factoring is faster.
# With fewer rows for each column σ tends to 0, where Newton's method converges slowly.
_MIN_NEWTON_ROWS_PER_COLUMN = 2
# The LAD fit has n - p duals h of ±½, and p with a mean square of 1/12. So σ is likely to be 0 if
# n - n / ε² is below about 2/3 of p.
_ZERO_SIGMA_RATIO = 0.7
# Above this ratio of p³ to nnz + n, ten Cholesky factors cost more than 1000 products with X.
_MIN_MATRIX_FREE_COST_RATIO = 2e4
_MIN_LAD_LOG_RANGE = 11  # With lighter tails, a start from LAD costs more than it saves.
_MAX_WEIGHT_RATIO = 1e12  # Above this ratio, the normal equations lose the lightest rows.
_MAX_PRODUCT_COUNT = 50_000  # It limits the matrix-free interior-point method.
_MAX_WARM_START_NORM = 1e12  # A larger standardized start comes from data in other units.
_MAX_INTERPOLATING_SCALE = 1e-9  # In units of y. Residuals this small are rounding errors.


class WarmStart(NamedTuple):
    coef: Vector
    intercept: float
    scale: float


@dataclass(slots=True)
class HuberFit(Fit):
    scale: float
    outlier_mask: Mask


def _select_methods(
    problem: Problem, epsilon: float, alpha: float, *, is_warm: bool
) -> Iterator[Method]:
    """Yield the method for `problem`, and then its fallbacks."""
    X, has_extreme_rows = problem.samples.X, problem.has_extreme_rows
    n, p = len(problem.samples.y), X.shape[1]
    is_tall = n >= _MIN_NEWTON_ROWS_PER_COLUMN * p
    # A wide range of weights makes the normal equations singular, but not the row system.
    weights, has_row_system = problem.samples.weights, alpha and not (is_tall or has_extreme_rows)
    if has_row_system and weights is not None and weights.max() / _MAX_WEIGHT_RATIO > weights.min():
        yield Method.MATRIX_FREE_INTERIOR_POINT
    if not isinstance(X, np.ndarray):
        can_factor = min(n, p) <= MAX_DENSE_FACTOR_SIZE
        is_factor_slow = p**3 > _MIN_MATRIX_FREE_COST_RATIO * (X.nnz + n)
        if not has_extreme_rows and _is_large_and_wide(X, alpha):
            yield Method.MATRIX_FREE_INTERIOR_POINT
        if not can_factor or (is_tall and is_factor_slow and not has_extreme_rows):
            yield Method.MATRIX_FREE_NEWTON
        if not can_factor:
            return
    elif p >= _MIN_ANDERSON_COLUMN_COUNT and is_tall and not (has_extreme_rows or is_warm):
        yield Method.ANDERSON
    if has_extreme_rows or (is_tall and has_heavy_tailed_columns(problem, _MIN_LAD_LOG_RANGE)):
        yield Method.NEWTON_FROM_LAD
    elif p < n and not (is_tall or is_warm) and n - n / epsilon / epsilon < _ZERO_SIGMA_RATIO * p:
        yield Method.INTERIOR_POINT
    else:
        yield Method.NEWTON
    if has_row_system:
        yield Method.MATRIX_FREE_INTERIOR_POINT


def _is_large_and_wide(X: Matrix, alpha: float) -> bool:
    """Return whether a sparse X is large, and wide in terms of its nonempty rows and columns."""
    if min(X.shape) <= _MIN_MATRIX_FREE_SIZE or not X.data.any():
        return False
    row_count, column_count = map(np.count_nonzero, (np.diff(X.indptr), np.bincount(X.indices)))
    # Without a penalty, X Xᵀ is singular if there are more rows than columns.
    return bool(row_count < (_MIN_NEWTON_ROWS_PER_COLUMN if alpha else 1) * column_count)


def fit_huber(
    problem: Problem,
    epsilon: float,
    alpha: float,
    tol: float,
    max_iter: int,
    warm_start: WarmStart | None,
) -> HuberFit:
    """Return the fit of the first method that converges, if any does."""
    samples = problem.samples
    if not alpha and samples.weights is not None and len(samples.y) <= problem.design.shape[1]:
        # An interpolant is optimal for any weights, whose range would only worsen the conditioning.
        unweighted = Problem(replace(samples, weights=None), fit_intercept=problem.fit_intercept)
        interpolant = fit_huber(unweighted, epsilon, alpha, tol, max_iter, warm_start)
        if (
            interpolant.converged
            and interpolant.scale <= _MAX_INTERPOLATING_SCALE * unweighted.target.unit
            and not interpolant.outlier_mask.any()
        ):
            return interpolant
    fit = None
    for method in _select_methods(problem, epsilon, alpha, is_warm=warm_start is not None):
        if method != Method.MATRIX_FREE_INTERIOR_POINT:
            fit = _fit_standardized(problem, method, epsilon, alpha, tol, max_iter, warm_start)
        elif row_fit := _fit_in_row_space(problem, epsilon, alpha, max_iter):
            fit = row_fit if row_fit.converged else fit or row_fit
        if fit and fit.converged:
            break
    assert fit is not None
    return fit


def _fit_standardized(
    problem: Problem,
    method: Method,
    epsilon: float,
    alpha: float,
    tol: float,
    max_iter: int,
    warm_start: WarmStart | None,
) -> HuberFit:
    if method != Method.MATRIX_FREE_NEWTON:
        problem.reduce_to_full_rank()
    design, target = problem.design, problem.target
    beta, sigma = None, 0.0
    if warm_start is not None:
        warm_beta = problem.standardize_fit(warm_start.coef, warm_start.intercept)
        if compute_l1_norm(warm_beta) < _MAX_WARM_START_NORM:
            beta, sigma = warm_beta, min(warm_start.scale / target.unit, _MAX_WARM_START_NORM)
    penalty = problem.build_ridge_penalty(alpha) if alpha else None
    if (
        method == Method.NEWTON_FROM_LAD
        and beta is None
        and (sample := draw_row_sample(problem, design))
    ):
        sample_target = sample.create_target(target)
        sample_penalty = None if penalty is None else penalty * sample_target.unit
        start = solve_huber(
            sample.design, sample_target, method, sample_penalty, epsilon, max_iter, tol
        )
        beta, sigma = restore_beta(start.beta, sample_target), start.sigma * sample_target.unit
    solution = solve_huber(design, target, method, penalty, epsilon, max_iter, tol, beta, sigma)
    coef, intercept = problem.restore_coefficients(solution.beta)
    status, sigma = solution.status, solution.sigma
    if solution.method == Method.MATRIX_FREE_NEWTON and status == Status.CONVERGED:
        projected = project_to_row_space(problem.samples, problem.fit_intercept, coef, intercept)
        coef, intercept = projected or (coef, intercept)
        status = status if projected else Status.STALLED
    l1_norm, scale = max(solution.l1_norm, sigma), sigma * target.unit
    return HuberFit(coef, intercept, solution.n_iter, status, l1_norm, scale, solution.outlier_mask)


def _fit_in_row_space(
    problem: Problem, epsilon: float, alpha: float, max_iter: int
) -> HuberFit | None:
    """Run the matrix-free interior-point method, with one scale for all columns of X.

    If a Cholesky factor fits in memory, it stops after about the time that factoring would take.
    Return None if it overflows, which the other methods avoid by scaling each column.
    """
    samples, target, center = problem.samples, problem.target, problem.center[1:]
    if isinstance(samples.X, np.ndarray):
        X = sparse.csr_array(samples.get_rows() - center)
    else:
        X = samples.X.astype(np.float64)
        X.data -= center[X.indices]
    x_unit = float(np.abs(X.data).max(initial=0)) or 1.0
    X.data /= x_unit
    basis, weight_unit = merge_private_columns(X), problem.design.weight_unit
    design = create_unscaled_design(X @ basis, None, get_thread_count())
    if samples.weights is not None:
        design = design.copy_with_weights(samples.weights / weight_unit)
    if not problem.fit_intercept:
        design.mask_columns([0])
    penalty = np.full(design.shape[1], alpha * target.unit / weight_unit / x_unit / x_unit)
    penalty[0] = 0
    max_product_count = _MAX_PRODUCT_COUNT
    if _MIN_MATRIX_FREE_SIZE < min(X.shape) <= MAX_DENSE_FACTOR_SIZE:
        max_product_count = min(min(X.shape) ** 3 // (4 * X.nnz + 100_000), max_product_count)
    method = Method.MATRIX_FREE_INTERIOR_POINT
    try:
        solution = solve_huber(
            design, target, method, penalty, epsilon, max_iter, max_product_count=max_product_count
        )
    except FloatingPointError:
        return None
    coef = basis @ solution.beta[1:] * (target.unit / x_unit)
    intercept = float(target.center + solution.beta[0] * target.unit - (center * coef).sum())
    scale = solution.sigma * target.unit
    return HuberFit(
        coef, intercept, solution.n_iter, solution.status, 0, scale, solution.outlier_mask
    )
