"""The active columns of a wide L1-penalized problem, estimated by an interior-point method.

The dual program maximizes y·u subject to (τ - 1) w ≤ u ≤ τ w and |zⱼ·u| ≤ penaltyⱼ. Its Newton
systems have order n, whereas the simplex basis has the order of the column count. The result only
initializes the working set of column generation, so its errors cannot affect optimality.

References
----------
Mehrotra (1992), "On the implementation of a primal-dual interior point method".
"""

from typing import NamedTuple

import numpy as np
from scipy import linalg

from robustfast._conditioning.blocks import get_standardized_rows
from robustfast._conditioning.problem import Problem
from robustfast._typing import Indices, Matrix, Vector

_CANDIDATES_PER_ROW = 5  # Each solve adds at most this many columns per row of X.
_MAX_SOLVE_COUNT = 6
_MAX_ITERATIONS = 40
_RELATIVE_GAP_TOLERANCE = 1e-5
_MAX_TARGET_SPREADS = 1e4  # y is clipped, so that a fill value does not dominate the duality gap.
_BOUNDARY_FRACTION = 0.99  # A step covers at most this fraction of the distance to a bound.
_MIN_ACTIVE_CORRELATION = 0.999  # in units of the column's penalty
_MIN_ENTERING_CORRELATION = 0.7


class _DualProgram(NamedTuple):
    """Maximize y·u subject to bounds[0] ≤ [u, u @ columns] ≤ bounds[1], and Σ u = 0 if centered."""

    columns: Matrix
    y: Vector
    bounds: Vector
    is_centered: bool


def estimate_active_columns(problem: Problem, penalty: Vector, correlations: Vector) -> Indices:
    """Return the columns of X whose dual constraints are nearly active at the optimum.

    `correlations` are zⱼ·u / penaltyⱼ at any estimate of u, and select the first candidates.
    """
    row_count, design, samples = len(problem.samples.y), problem.design, problem.samples
    weights = np.ones(row_count) if samples.weights is None else samples.weights
    row_bounds = np.outer([problem.quantile - 1, problem.quantile], weights / design.weight_unit)
    max_deviation = _MAX_TARGET_SPREADS * problem.target.spread
    y = np.clip(problem.target.get_values(), -max_deviation, max_deviation)
    scores, candidates = np.abs(correlations), np.zeros(0, dtype=np.intp)
    for _ in range(_MAX_SOLVE_COUNT):
        batch = np.argsort(-scores, kind="stable")[: _CANDIDATES_PER_ROW * row_count]
        if len(candidates):
            batch = batch[scores[batch] > _MIN_ENTERING_CORRELATION]
        candidates = np.union1d(candidates[scores[candidates] > _MIN_ENTERING_CORRELATION], batch)
        subproblem = problem.take_columns(candidates)
        columns = get_standardized_rows(subproblem.samples, subproblem.design)[:, 1:]
        bounds = np.c_[row_bounds, np.outer([-1, 1], penalty[1 + candidates])]
        with np.errstate(all="ignore"):
            duals = _solve_dual(_DualProgram(columns, y, bounds, problem.fit_intercept))
        scores = np.abs(design.compute_transposed_product(duals)[1:]) / penalty[1:]
        if np.delete(scores, candidates).max(initial=0) <= 1:
            break
    return np.flatnonzero(scores > _MIN_ACTIVE_CORRELATION)


def _solve_dual(program: _DualProgram) -> Vector:
    """Return the last finite iterate u of the predictor-corrector method, which starts at 0."""
    duals, slacks = np.zeros(len(program.y)), np.abs(program.bounds)
    # The products of the slacks and their multipliers start equal.
    initial_gap = np.abs(program.y) @ slacks[:, : len(duals)].sum(axis=0)
    multipliers = initial_gap / slacks.size / slacks
    for _ in range(_MAX_ITERATIONS):
        gap = np.vdot(slacks, multipliers)
        if not gap > _RELATIVE_GAP_TOLERANCE * abs(program.y @ duals):
            break
        try:
            system = _NewtonSystem(program, slacks, multipliers)
        except linalg.LinAlgError:
            break
        step = system.compute_step(products=np.zeros_like(slacks))
        predicted_gap = np.vdot(
            slacks + step.length * step.slacks,
            multipliers + step.multiplier_length * step.multipliers,
        )
        target_product = (predicted_gap / gap) ** 3 * gap / slacks.size
        step = system.compute_step(products=target_product - step.slacks * step.multipliers)
        if not np.isfinite(step.length * step.duals).all():
            break
        duals = duals + step.length * step.duals
        slacks = slacks + step.length * step.slacks
        multipliers = multipliers + step.multiplier_length * step.multipliers
    return duals


class _Step(NamedTuple):
    duals: Vector
    slacks: Vector
    multipliers: Vector
    length: float  # for `duals` and `slacks`
    multiplier_length: float


class _NewtonSystem:
    """The factored Newton equations. Row 0 of `slacks` is for the lower bounds."""

    def __init__(self, program: _DualProgram, slacks: Vector, multipliers: Vector) -> None:
        self.program, self.slacks, self.multipliers = program, slacks, multipliers
        row_count = len(program.y)
        curvatures = (multipliers / slacks).sum(axis=0)
        scaled_columns = program.columns * np.sqrt(curvatures[row_count:])
        hessian = scaled_columns @ scaled_columns.T + np.diag(curvatures[:row_count])
        # SciPy has a BLAS of its own, whose threads would compete with those of the product above.
        self.factor = (np.linalg.cholesky(hessian).T, False)
        self.centering_direction = self._solve(np.ones(row_count))

    def _solve(self, right_side: Vector) -> Vector:
        solution: Vector = linalg.cho_solve(self.factor, right_side, check_finite=False)
        return solution

    def compute_step(self, products: Vector) -> _Step:
        """Return the Newton step toward slacks · multipliers = `products`."""
        columns, y, _, is_centered = self.program
        barrier_gradient = np.subtract(*(products / self.slacks))
        duals = self._solve(y + barrier_gradient[: len(y)] + columns @ barrier_gradient[len(y) :])
        if is_centered:
            duals -= duals.sum() / self.centering_direction.sum() * self.centering_direction
        slacks = np.outer([1, -1], np.r_[duals, duals @ columns])
        multipliers = (products - self.multipliers * (self.slacks + slacks)) / self.slacks
        return _Step(
            duals,
            slacks,
            multipliers,
            _compute_step_length(self.slacks, slacks),
            _compute_step_length(self.multipliers, multipliers),
        )


def _compute_step_length(values: Vector, changes: Vector) -> float:
    """Return the step length, at most 1, that keeps `values` positive."""
    return _BOUNDARY_FRACTION / max(float((-changes / values).max()), _BOUNDARY_FRACTION)
