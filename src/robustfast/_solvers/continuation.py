"""Minimization by continuation: stages of preconditioned L-BFGS, each with less smoothing."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np

from robustfast._kernels.core import Status
from robustfast._kernels.optimize import LbfgsInverseHessian
from robustfast._typing import Vector

# Each stage multiplies the smoothing level by this factor, until it is below the rounding error.
_SMOOTHING_DECAY = 0.2
_MIN_SMOOTHING_LEVEL = 1e-16
# A stage's estimate of the smoothing error is at most this, times the level and the objective.
_MAX_RELATIVE_GAP = 0.05
# A stage is solved to this fraction of its smoothing error, since more accuracy would be wasted.
_STAGE_TOLERANCE_FRACTION = 0.05
# The error that remains after a stage is estimated as this fraction of the stage's decrease.
_REMAINING_ERROR_FRACTION = 1 / 8

_HISTORY_SIZE = 20
# A stage ends when the decrease over a window of iterations is this fraction of its tolerance.
_MIN_PROGRESS_FRACTION = 0.05
_MIN_PROGRESS_WINDOW = 5

# The line search accepts this fraction of the predicted decrease (Armijo's condition).
_ARMIJO_FRACTION = 1e-4
# These bounds safeguard the quadratic interpolation of the step length.
_MIN_BACKTRACKING_FACTOR = 0.1
_MAX_BACKTRACKING_FACTOR = 0.5
# Rounding hides a smaller decrease, relative to the objective.
_MIN_RELATIVE_DECREASE = 1e-15


class Iterate(Protocol):
    parameters: Vector
    value: float
    gradient: Vector


class Objective[T: Iterate](Protocol):
    """A function, and smooth approximations that tend to it as their level goes from 1 to 0."""

    shape: tuple[int, int]  # of the parameters
    preconditioner_interval: int  # the number of iterations for which a preconditioner is reused

    def compute_exact_value(self, parameters: Vector) -> float: ...
    def set_smoothing(self, level: float) -> None: ...
    def evaluate(self, parameters: Vector) -> T: ...
    def build_preconditioner(self, evaluation: T) -> Callable[[Vector], Vector]: ...


class Solution(NamedTuple):
    parameters: Vector
    n_iter: int
    status: Status


def minimize_objective[T: Iterate](
    objective: Objective[T], start: Vector, tol: float, max_iter: int
) -> Solution:
    """Reduce the smoothing until the exact objective is within `tol` of the smoothed minimum."""
    parameters, level, n_iter = start, 1.0, 0
    exact_value = objective.compute_exact_value(parameters)
    while n_iter < max_iter and level > _MIN_SMOOTHING_LEVEL:
        objective.set_smoothing(level)
        current = objective.evaluate(parameters)
        gap = exact_value
        if n_iter:
            gap = min(abs(exact_value - current.value), _MAX_RELATIVE_GAP * level * exact_value)
        stage_tolerance = _STAGE_TOLERANCE_FRACTION * gap
        current, step_count = _run_lbfgs(
            objective, current, tol, stage_tolerance, max_iter=max_iter - n_iter
        )
        parameters, n_iter = current.parameters, n_iter + step_count
        previous_value, exact_value = exact_value, objective.compute_exact_value(parameters)
        error = max(
            abs(exact_value - current.value),
            stage_tolerance,
            _REMAINING_ERROR_FRACTION * (previous_value - exact_value),
        )
        if n_iter < max_iter and error <= tol * exact_value:
            return Solution(parameters, n_iter, Status.CONVERGED)
        level *= _SMOOTHING_DECAY
    status = Status.STALLED if n_iter < max_iter else Status.ITERATION_LIMIT
    return Solution(parameters, n_iter, status)


def _run_lbfgs[T: Iterate](
    objective: Objective[T],
    current: T,
    relative_tolerance: float,
    absolute_tolerance: float,
    max_iter: int,
) -> tuple[T, int]:
    """Run one stage from `current`. Return its last iterate and its iteration count."""
    inverse_hessian = LbfgsInverseHessian(current.parameters.size, capacity=_HISTORY_SIZE)
    values = [current.value]
    for iteration in range(max_iter):
        if iteration % objective.preconditioner_interval == 0:
            precondition = objective.build_preconditioner(current)
        direction = inverse_hessian.multiply(-current.gradient.ravel(), precondition)
        accepted = _search_line(objective, current, direction.reshape(objective.shape))
        if accepted is None:
            if not inverse_hessian.pair_count:
                return current, iteration + 1
            inverse_hessian.clear()
            continue
        inverse_hessian.append_pair(
            step=(accepted.parameters - current.parameters).ravel(),
            gradient_change=(accepted.gradient - current.gradient).ravel(),
        )
        current = accepted
        values.append(current.value)
        # The window grows, because at equal progress a slow stage is farther from its minimum.
        window = max(_MIN_PROGRESS_WINDOW, iteration // 4)
        tolerance = max(relative_tolerance * abs(current.value), absolute_tolerance)
        if (
            len(values) > window + 1
            and values[-1 - window] - current.value <= _MIN_PROGRESS_FRACTION * tolerance
        ):
            return current, iteration + 1
    return current, max_iter


def _search_line[T: Iterate](objective: Objective[T], start: T, step: Vector) -> T | None:
    """Backtrack by quadratic interpolation. Return None if rounding hides any decrease."""
    predicted_decrease = -float(np.vdot(step, start.gradient))
    while predicted_decrease > _MIN_RELATIVE_DECREASE * abs(start.value):
        trial = objective.evaluate(start.parameters + step)
        if trial.value <= start.value - _ARMIJO_FRACTION * predicted_decrease:
            return trial
        factor = predicted_decrease / 2 / (trial.value - start.value + predicted_decrease)
        factor = max(_MIN_BACKTRACKING_FACTOR, min(_MAX_BACKTRACKING_FACTOR, factor))
        step, predicted_decrease = factor * step, factor * predicted_decrease
    return None
