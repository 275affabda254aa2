"""Least squares and ridge regression for one or several targets.

`fit_least_squares` solves the normal equations on a standardized design, with iterative
refinement. It falls back to LAPACK on a dense copy where the result depends on the input's units:
for a wide X with `tol` or `alpha`, and for singular values near the cutoff `tol`.
`fit_subset_stack` fits many small subsets of any rank.
"""

import copy
import statistics
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import linalg
from sklearn.linear_model import LinearRegression

from robustfast._conditioning.problem import Problem
from robustfast._conditioning.solve import OVERFLOW_MESSAGE
from robustfast._conditioning.transform import standardize_coefficients
from robustfast._kernels.design import Design, GramFactor, Target
from robustfast._kernels.subsets import (
    apply_row_mask,
    compute_negative_gradient,
    solve_minimum_norm,
)
from robustfast._typing import Mask, Vector
from robustfast._validation.arrays import as_dense
from robustfast._validation.samples import Samples

# On scaled columns, singular values below this fraction of the largest count as 0.
_MIN_SINGULAR_VALUE_RATIO = 1e-11
# Singular values from a Gram matrix are inexact, so LAPACK decides within this factor of `tol`.
_CUTOFF_SAFETY_FACTOR = 2
# A minimum pivot ratio below each of these adds one step of iterative refinement.
_FIRST_REFINEMENT_RATIO, _SECOND_REFINEMENT_RATIO = 0.25, 1e-4
# A change of basis only replaces nearly dependent columns, so it leaves small pivots. Down to this
# ratio, two steps of refinement recover all digits.
_MIN_NEW_BASIS_PIVOT_RATIO = 1e-7
# The columns of a subset are scaled by powers of 2 ** _SCALE_EXPONENT_STEP.
_SCALE_EXPONENT_STEP = 10
# The blocked algorithms of LAPACK solve a subset with more entries.
_MAX_SMALL_SYSTEM_SIZE = 4000
# Below this fraction of the largest entry of a Gram matrix, adding `alpha` loses too many digits.
_MIN_RELATIVE_ALPHA = 1e-7
# In a ridge fit, singular values below this fraction of the largest are rounding errors.
_MIN_RIDGE_SINGULAR_VALUE_RATIO = 1e-15


@dataclass(frozen=True, slots=True)
class LeastSquaresOptions:
    fit_intercept: bool = True
    alpha: float = 0.0
    #: Singular values below this fraction of the largest are dropped, in the input's units. With 0,
    #: the rank is determined on scaled columns.
    tol: float = 0.0


@dataclass(slots=True)
class LinearFit:
    coef: Vector  # of shape (target_count, n_features)
    intercept: Vector
    rank: int
    #: The singular values of the centered, weighted rows, or None if `alpha` is nonzero.
    singular_values: Vector | None
    #: If available, a matrix with the same Gram matrix as those rows.
    centered_factor: Vector | None = None


def fit_least_squares(samples: Samples, targets: Vector, options: LeastSquaresOptions) -> LinearFit:
    """Return the fit of each row of `targets`, the targets. `targets[0]` must be `samples.y`."""
    row_count, n_features = len(samples.y), samples.X.shape[1]
    if row_count <= n_features and (options.tol or options.alpha):
        return _fit_with_lapack(get_dense_rows(samples), targets, samples.weights, options)
    try:
        problem = Problem(samples, fit_intercept=options.fit_intercept)
        fit = _fit_normal_equations(problem, targets, options)
    except FloatingPointError as error:
        raise ValueError(OVERFLOW_MESSAGE) from error
    if _is_near_cutoff(fit, options):
        return _fit_with_lapack(get_dense_rows(samples), targets, samples.weights, options)
    return fit


def fit_selected_rows(
    problem: Problem, get_reduced_problem: Callable[[], Problem], targets: list[Target], mask: Mask,
    options: LeastSquaresOptions, betas: Vector,
) -> LinearFit | None:  # fmt: skip
    """Return the fit to the rows in `mask`, or None unless `problem` conditions them well.

    This spares the passes that would condition those rows again. Each target's standardized
    solution is written to a row of `betas`.
    """
    if options.alpha or problem.has_extreme_rows:
        return None
    design = apply_row_mask(problem.design, mask)
    factor = original_factor = GramFactor(design, len(mask))
    # If the rows have the null space of all rows, its reduction gives them the minimum norm too.
    reduced = get_reduced_problem() if factor.dependent_columns else problem
    if has_new_basis := reduced.design is not reduced.original_design:
        design = apply_row_mask(reduced.design, mask)
        factor = GramFactor(design, len(mask))
    rank = (reduced if has_new_basis else problem).rank - len(factor.dependent_columns)
    min_pivot_ratio = _MIN_NEW_BASIS_PIVOT_RATIO if has_new_basis else _SECOND_REFINEMENT_RATIO
    if factor.min_pivot_ratio < min_pivot_ratio or reduced.rank != rank:
        return None
    coef, intercept = np.empty((len(targets), betas.shape[1] - 1)), np.empty(len(targets))
    try:
        for k, target in enumerate(targets):
            beta = solve_least_squares(design, factor, target.get_values())
            if reduced.target is not target:
                reduced = copy.copy(reduced)
                reduced.target = target
            coef[k], intercept[k] = reduced.restore_coefficients(beta)
            if has_new_basis:
                scaled_fit = np.append(intercept[k] - target.center, coef[k]) / target.unit
                beta = standardize_coefficients(scaled_fit, problem.center, problem.inverse_scale)
            betas[k] = beta
        matrix = _compute_centered_factor(problem, original_factor)
    except FloatingPointError:
        return None
    fit = LinearFit(
        coef, intercept, rank - options.fit_intercept, compute_singular_values(matrix), matrix
    )
    return None if _is_near_cutoff(fit, options) else fit


def _is_near_cutoff(fit: LinearFit, options: LeastSquaresOptions) -> bool:
    if not options.tol or (values := fit.singular_values) is None or not fit.rank:
        return False
    return bool(values[fit.rank - 1] < _CUTOFF_SAFETY_FACTOR * options.tol * values[0])


def get_dense_rows(samples: Samples) -> Vector:
    return as_dense(samples.get_rows())


def _fit_normal_equations(
    problem: Problem, targets: Vector, options: LeastSquaresOptions
) -> LinearFit:
    def factor_gram_matrix() -> tuple[GramFactor, Vector | None]:
        alpha = options.alpha / problem.target.unit
        penalty = problem.build_ridge_penalty(alpha) if options.alpha else None
        return GramFactor(problem.design, row_count, penalty=penalty), penalty

    samples, matrix, singular_values = problem.samples, None, None
    row_count, n_features = len(samples.y), samples.X.shape[1]
    factor, penalty = factor_gram_matrix() if row_count > n_features else (None, None)
    if not options.alpha:
        matrix = _compute_centered_factor(problem, factor)
        singular_values = compute_singular_values(matrix)
    if factor is None or factor.dependent_columns:
        problem.reduce_to_full_rank()
        factor, penalty = factor_gram_matrix()
    design = problem.design
    fits: list[tuple[Vector, float]] = []
    for y in targets:
        if fits:  # `problem.target` already holds the first target.
            problem.target = Target(design, y, quantile=0.5, scale_by_range=True)
        beta = solve_least_squares(design, factor, problem.target.get_values(), penalty)
        fits.append(problem.restore_coefficients(beta))
    coef, intercept = np.array([fit[0] for fit in fits]), np.array([fit[1] for fit in fits])
    rank = problem.rank - options.fit_intercept
    return LinearFit(coef, intercept, rank, singular_values, matrix)


def solve_least_squares(
    design: Design, factor: GramFactor, y: Vector, penalty: Vector | None = None
) -> Vector:
    """Return the solution with the design's weights, which is 0 in the dependent columns.

    Each step after the first recovers digits that the normal equations lose by squaring the
    condition number.
    """
    ratio, beta = factor.min_pivot_ratio, np.zeros(design.shape[1])
    refinement_count = (ratio < _FIRST_REFINEMENT_RATIO) + (ratio < _SECOND_REFINEMENT_RATIO)
    for _ in range(1 + refinement_count):
        negative_gradient = compute_negative_gradient(design, y, beta)
        if penalty is not None:
            terms = penalty * beta
            negative_gradient -= terms if penalty.ndim == 1 else terms.sum(axis=1)
        beta = beta + factor.solve(negative_gradient)[0]
    return beta


def _compute_centered_factor(problem: Problem, factor: GramFactor | None) -> Vector:
    samples = problem.samples
    if factor is None:
        rows = get_dense_rows(samples)
        matrix = _center_rows(rows, samples.weights, fit_intercept=problem.fit_intercept)[0]
    else:
        # Without the intercept's row and column, the factor is that of the centered columns.
        inverse_scale = problem.inverse_scale[1:] / np.sqrt(problem.design.weight_unit)
        inverse_scale[inverse_scale == 0] = np.inf
        matrix = factor.compute_triangular_factor()[1:, 1:] / inverse_scale
    if not np.isfinite(matrix).all():
        raise FloatingPointError("The centered, weighted X is not finite.")
    return matrix


def compute_singular_values(matrix: Vector) -> Vector:
    values: Vector = linalg.lapack.dgesdd(matrix, compute_uv=0)[1]
    return values


def _center_rows(
    rows: Vector, weights: Vector | None, *, fit_intercept: bool
) -> tuple[Vector, Vector]:
    """Return √weights · (rows - mean) and the weighted mean, for a matrix or a stack of them."""
    mean = np.zeros_like(rows[..., :1, :])
    if fit_intercept:
        first_row = rows[..., :1, :]
        rows = rows - first_row  # This makes a constant column exactly 0.
        if weights is None:
            mean = np.einsum("...ij->...j", rows)[..., None, :] / rows.shape[-2]
        else:
            normalized_weights = weights / weights.sum(axis=-1, keepdims=True)
            mean = (rows * normalized_weights[..., None]).sum(axis=-2, keepdims=True)
        rows -= mean
        mean += first_row
    return rows if weights is None else rows * np.sqrt(weights)[..., None], mean[..., 0, :]


def _fit_with_lapack(
    X: Vector, targets: Vector, weights: Vector | None, options: LeastSquaresOptions
) -> LinearFit:
    """Return the fit of each row of `targets` to a dense X of any rank."""
    with np.errstate(all="ignore"):
        A, x_mean = _center_rows(X, weights, fit_intercept=options.fit_intercept)
        B, y_mean = _center_rows(targets.T, weights, fit_intercept=options.fit_intercept)
        _raise_if_overflowed(A, B)
        if options.alpha:
            coef, rank, singular_values = _solve_ridge(A, B, options.alpha), 0, None
        else:
            coef, _, rank, singular_values = linalg.lstsq(A, B, cond=options.tol)
        intercept = y_mean - x_mean @ coef
    _raise_if_overflowed(intercept)
    return LinearFit(coef.T, intercept, rank, singular_values)


def _raise_if_overflowed(*arrays: Vector) -> None:
    if not all(np.isfinite(array).all() for array in arrays):
        raise ValueError(OVERFLOW_MESSAGE)


def fit_subset_stack(
    X: Vector, Y: Vector, weights: Vector | None, options: LeastSquaresOptions, scale: Vector
) -> tuple[Vector, Vector]:
    """Return the coefficients and the intercepts for a stack of subsets of any rank.

    X is (subset_count, row_count, n_features) and Y is (subset_count, row_count, target_count).
    `scale` is the `inverse_scale` of the features.
    """
    A, x_mean = _center_rows(X, weights, fit_intercept=options.fit_intercept)
    B, y_mean = _center_rows(Y, weights, fit_intercept=options.fit_intercept)
    # LAPACK may not terminate on infinity, so a subset that overflows gets coefficients of 0.
    if not (np.isfinite(A).all() and np.isfinite(B).all()):
        is_finite = np.isfinite(np.concatenate([A, B], axis=2)).all(axis=(1, 2), keepdims=True)
        A, B = np.where(is_finite, A, 0), np.where(is_finite, B, 0)
    if options.alpha:
        coef = _solve_ridge(A, B, options.alpha)
    elif options.tol:
        coef = _solve_stack(A, B, cond=options.tol, driver="gelsd")
    else:
        # Only columns far from the median scale are rescaled, so that the minimum norm is
        # usually that in the input's units.
        exponents = np.frexp(scale)[1]
        steps = ((exponents - statistics.median(exponents.tolist())) / _SCALE_EXPONENT_STEP).astype(
            int
        )
        factors = np.ldexp(1.0, _SCALE_EXPONENT_STEP * np.where(scale, steps, 0))
        A = np.nan_to_num(A * factors) if steps.any() else A
        if A[0].size <= _MAX_SMALL_SYSTEM_SIZE:
            A, B = np.ascontiguousarray(A, np.float64), np.ascontiguousarray(B, np.float64)
            coef = solve_minimum_norm(A, B, _MIN_SINGULAR_VALUE_RATIO)
        else:
            coef = _solve_stack(A, B, cond=_MIN_SINGULAR_VALUE_RATIO, driver="gelsy")
        coef *= factors[:, None]
    return coef.swapaxes(1, 2), y_mean - np.einsum("kj,kjq->kq", x_mean, coef)


def _solve_stack(A: Vector, B: Vector, *, cond: float, driver: str) -> Vector:
    """Return `scipy.linalg.lstsq` of each system, without its overhead, which dominates here."""
    system_count, row_count, n_features = A.shape
    right_sides = np.zeros((system_count, max(row_count, n_features), B.shape[2]))
    right_sides[:, :row_count] = B
    solve, query_workspace = linalg.get_lapack_funcs((driver, driver + "_lwork"), dtype=np.float64)
    workspace_sizes = [*map(int, query_workspace(row_count, n_features, B.shape[2], cond)[:-1])]
    for a, b in zip(A, right_sides, strict=True):
        if driver == "gelsd":
            b[:] = solve(a, b, *workspace_sizes, cond)[0]
        else:
            b[:] = solve(a, b, np.zeros(n_features, np.int32), cond, *workspace_sizes)[1]
    return right_sides[:, :n_features]


def _solve_ridge(A: Vector, B: Vector, alpha: float) -> Vector:
    """Return the ridge solution from the smaller Gram matrix, or from the SVD for a tiny alpha."""
    is_wide, At = A.shape[-2] <= A.shape[-1], A.swapaxes(-1, -2)
    gram = A @ At if is_wide else At @ A
    if alpha > _MIN_RELATIVE_ALPHA * gram.max():
        gram += alpha * np.eye(gram.shape[-1])
        solution = np.linalg.solve(gram, B if is_wide else At @ B)
        return np.asarray(At @ solution if is_wide else solution)
    U, values, Vt = np.linalg.svd(A, full_matrices=False)
    is_nonzero = values > _MIN_RIDGE_SINGULAR_VALUE_RATIO * values[..., :1]
    filter_factors = np.where(is_nonzero, values / (values**2 + alpha), 0)
    coef: Vector = Vt.swapaxes(-1, -2) @ (filter_factors[..., None] * (U.swapaxes(-1, -2) @ B))
    return coef


def store_fit(estimator: Any, fit: LinearFit, samples: Samples, *, is_y_1d: bool) -> Any:
    """Return the `LinearRegression` or `Ridge`, with the attributes that its `fit` would set."""
    coef, intercept = fit.coef, fit.intercept + samples.compute_intercept_offset(fit.coef)
    estimator.n_features_in_ = coef.shape[1]
    if isinstance(estimator, LinearRegression):
        estimator.rank_, estimator.singular_ = fit.rank, fit.singular_values
        estimator.coef_ = coef[0] if is_y_1d else coef
    else:
        estimator.n_iter_ = None
        estimator.solver_ = "cholesky" if estimator.solver == "auto" else estimator.solver
        estimator.coef_ = coef[0] if len(coef) == 1 else coef
    if not estimator.fit_intercept:
        estimator.intercept_ = 0.0
    else:
        estimator.intercept_ = intercept[0] if is_y_1d else intercept
    return estimator
