"""Quantile regression on a large sparse X, by SciPy's HiGHS.

The tolerances of HiGHS are absolute, and it drops small matrix entries. Its solution is therefore
checked against the optimality conditions with relative tolerances, and the remaining error is
scaled up and solved for again.

References
----------
Gleixner, Steffy and Wolter (2016), "Iterative refinement for linear programming".
"""

from typing import NamedTuple

import numpy as np
from scipy import optimize, sparse

from robustfast._conditioning.blocks import get_standardized_rows
from robustfast._conditioning.equilibration import Equilibration, equilibrate_sparse_matrix
from robustfast._conditioning.problem import MAX_DENSE_FACTOR_SIZE, Fit, Problem, compute_l1_norm
from robustfast._conditioning.row_space import project_to_row_space
from robustfast._kernels.core import Status
from robustfast._typing import Matrix, Vector

_MAX_DENSE_BASIS_COLUMNS = 1500  # Beyond this, HiGHS is faster than the kernel's dense inverse.
# With few nonzeros per row a basis stays sparse, and HiGHS is faster at smaller sizes. Its cost,
# in units in which the kernel's is p³, is then linear in the nonzero count, with a lower bound.
_MAX_NONZEROS_PER_ROW = 5
_HIGHS_COST_PER_NONZERO = 4000
_MIN_COST_NONZERO_COUNT = 2000

_FEASIBILITY_TOLERANCE = 1e-10  # HiGHS accepts no smaller value.
_MAX_MAGNITUDE = 1e6  # Larger costs and bounds have rounding errors above that tolerance.
_MAX_SOLVER_ERROR = 1e-6  # A larger error, in a solve's units, is not due to that tolerance.
_MAX_SOLVE_COUNT = 10
# Beyond these limits, presolve can report a feasible program as infeasible, or corrupt the heap.
_MAX_PRESOLVE_COST = 1e3
_MIN_PRESOLVE_BOUND_WIDTH = 1e-6

# A residual counts as 0 below the sum of its rounding error and a tolerance in spreads of y. That
# tolerance is lower for a row whose loss would exceed `_LOSS_TOLERANCE` times the typical loss.
_ROUNDING_TOLERANCE = 16 * np.finfo(np.float64).eps
_RESIDUAL_TOLERANCE = 1e-9
_LOSS_TOLERANCE = 1e-8
_ZERO_COEFFICIENT_TOLERANCE = 1e-11
# A gradient entry counts as 0 below this fraction of its terms and of its column's least weight.
_GRADIENT_TOLERANCE = 1e-10
_MIN_RESOLVED_WEIGHT = 1e-8  # That fraction of a smaller weight is below the largest one's ulp.


class _Program(NamedTuple):
    """Maximize y·u subject to Zᵀu = 0 and lower ≤ u ≤ upper. β is the constraint's multiplier."""

    Z: Matrix
    y: Vector
    lower: Vector
    upper: Vector
    #: The parts of the tolerances that apply even where all terms are 0.
    min_residual_tolerances: Vector
    min_gradient_tolerances: Vector


class _Solution(NamedTuple):
    beta: Vector
    n_iter: int
    status: Status


def should_use_highs(X: Matrix, column_count: int) -> bool:
    """Return whether HiGHS is likely to be faster than the kernel on `column_count` columns."""
    if not sparse.issparse(X):
        return False
    has_sparse_basis: bool = X.nnz <= _MAX_NONZEROS_PER_ROW * X.shape[0]
    return column_count > _MAX_DENSE_BASIS_COLUMNS or (
        has_sparse_basis
        and column_count**3 > _HIGHS_COST_PER_NONZERO * max(X.nnz, _MIN_COST_NONZERO_COUNT)
    )


def fit_with_highs(problem: Problem, penalty: Vector) -> Fit | None:
    """Return the optimal fit, which without a `penalty` has the minimum norm for its predictions.

    On failure, return None if the kernel can solve the problem, and otherwise a STALLED fit.
    """
    samples = problem.samples
    equilibration = equilibrate_sparse_matrix(get_standardized_rows(samples, problem.design))
    penalty = penalty / equilibration.column_scales
    beta, n_iter, status = _solve_with_refinement(_build_program(problem, equilibration, penalty))
    beta[(penalty > 0) & (np.abs(beta) <= _ZERO_COEFFICIENT_TOLERANCE)] = 0
    beta *= problem.target.spread / equilibration.column_scales
    coef, intercept = problem.restore_coefficients(beta)
    if status == Status.CONVERGED and not penalty.any():
        if projected := project_to_row_space(samples, problem.fit_intercept, coef, intercept):
            coef, intercept = projected
        else:
            status = Status.STALLED
    if status != Status.CONVERGED and min(samples.X.shape) <= MAX_DENSE_FACTOR_SIZE:
        return None
    return Fit(coef, intercept, n_iter, status, compute_l1_norm(beta))


def _build_program(problem: Problem, equilibration: Equilibration, penalty: Vector) -> _Program:
    """Return the dual program, with y in spreads and the smaller slope of the loss scaled to 1."""
    samples, target, quantile = problem.samples, problem.target, problem.quantile
    Z, row_scales, tail = (
        equilibration.matrix,
        equilibration.row_scales,
        min(quantile, 1 - quantile),
    )
    weights = np.ones(len(samples.y)) if samples.weights is None else samples.weights
    weights = weights / problem.design.weight_unit
    min_weights = np.ones(Z.shape[1])
    np.minimum.at(min_weights, Z.indices, np.repeat(weights, np.diff(Z.indptr)))
    relative_slopes = np.maximum(weights / np.median(weights) * (1 - tail) / tail, 1)
    tolerances = np.clip(
        _LOSS_TOLERANCE / relative_slopes, _ROUNDING_TOLERANCE, _RESIDUAL_TOLERANCE
    )
    # The penalty of a coefficient is the loss of a row of the identity matrix, with y = 0.
    penalized = np.flatnonzero(penalty)
    return _Program(
        sparse.vstack([Z, sparse.eye_array(Z.shape[1], format="csr")[penalized]], format="csr"),
        y=np.r_[target.get_values() / target.spread / row_scales, np.zeros(len(penalized))],
        lower=np.r_[(quantile - 1) * weights * row_scales, -penalty[penalized]] / tail,
        upper=np.r_[quantile * weights * row_scales, penalty[penalized]] / tail,
        min_residual_tolerances=np.r_[
            tolerances / row_scales, np.full(len(penalized), _ZERO_COEFFICIENT_TOLERANCE)
        ],
        min_gradient_tolerances=_GRADIENT_TOLERANCE * np.maximum(min_weights, _MIN_RESOLVED_WEIGHT),
    )


def _solve_with_refinement(program: _Program) -> _Solution:
    """Solve for corrections of β and of the duals u, each in units of its current error."""
    Z, y, lower, upper = program.Z, program.y, program.lower, program.upper
    magnitudes, beta, duals = abs(Z), np.zeros(Z.shape[1]), np.zeros(len(y))
    constraints, costs, bounds = Z.T, -y, np.c_[lower, upper]
    dual_unit, residual_unit, n_iter = 1.0, 1.0, 0
    for solve_index in range(_MAX_SOLVE_COUNT):
        costs, bounds = _scale_and_clip(costs, residual_unit), _scale_and_clip(bounds, dual_unit)
        result = optimize.linprog(
            costs,
            A_eq=constraints,
            b_eq=np.zeros(len(beta)),
            bounds=bounds,
            method="highs-ipm",
            options={
                "presolve": solve_index == 0 and _is_safe_to_presolve(costs, bounds),
                "primal_feasibility_tolerance": _FEASIBILITY_TOLERANCE,
                "dual_feasibility_tolerance": _FEASIBILITY_TOLERANCE,
            },
        )
        n_iter += result.nit
        if result.status != 0:
            break
        beta -= residual_unit * result.eqlin.marginals
        duals = np.clip(duals + dual_unit * result.x[: len(y)], lower, upper)
        residuals = y - Z @ beta
        rounding_errors = _ROUNDING_TOLERANCE * (np.abs(y) + magnitudes @ np.abs(beta))
        residuals[np.abs(residuals) <= program.min_residual_tolerances + rounding_errors] = 0

        # β is optimal if subgradients of the rows' losses sum to 0. Where a dual is far from the
        # subgradient and the residual is small, the residual is what needs a correction.
        subgradients = np.select([residuals > 0, residuals < 0], [upper, lower], duals)
        is_inconsistent = np.abs(subgradients - duals) > _MAX_SOLVER_ERROR * dual_unit
        is_error = is_inconsistent & (np.abs(residuals) < _MAX_SOLVER_ERROR * residual_unit)
        duals = np.where(is_error, duals, subgradients)
        gradient, tolerances = duals @ Z, _GRADIENT_TOLERANCE * (np.abs(duals) @ magnitudes)
        tolerances += program.min_gradient_tolerances
        is_violated = np.abs(gradient) > tolerances
        if not (is_violated.any() or is_error.any()):
            return _Solution(beta, n_iter, Status.CONVERGED)

        residual_unit = np.abs(residuals[is_inconsistent]).max(initial=0) or 1.0
        dual_unit = np.abs(gradient[is_violated]).max(initial=0) or dual_unit
        # Slack variables let the gradient keep its rounding errors, which no duals may cancel.
        slack = np.maximum(tolerances / 2, np.abs(gradient) * ~is_violated)
        constraints = sparse.hstack([Z.T, sparse.eye_array(len(beta))])
        costs = np.r_[-residuals, np.zeros(len(beta))]
        bounds = np.r_[
            np.c_[lower - duals, upper - duals], np.c_[gradient - slack, gradient + slack]
        ]
    return _Solution(beta, n_iter, Status.STALLED)


def _is_safe_to_presolve(costs: Vector, bounds: Vector) -> bool:
    return bool(
        np.abs(costs).max() < _MAX_PRESOLVE_COST
        and np.diff(bounds).min() > _MIN_PRESOLVE_BOUND_WIDTH
    )


def _scale_and_clip(values: Vector, unit: float) -> Vector:
    scaled: Vector = np.clip(values, -_MAX_MAGNITUDE * unit, _MAX_MAGNITUDE * unit) / unit
    return scaled
