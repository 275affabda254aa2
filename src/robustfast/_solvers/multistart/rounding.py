"""Exact fits that come from rounding y to a grid, as with ratings, and not from a lack of noise."""

import numpy as np

from robustfast._conditioning.problem import Problem
from robustfast._kernels.irls import ZERO_RESIDUAL_FACTOR, IrlsSolver
from robustfast._solvers.constants import NORMAL_MAD
from robustfast._typing import Mask, Vector

# Noise moves at least this fraction and this number of rows to the grid value on each side.
_MIN_NEIGHBOR_FRACTION, _MIN_NEIGHBOR_COUNT = 0.05, 3
_MAX_NEIGHBOR_DISTANCE = 1.5  # In grid steps.


def get_zero_residual_mask(solver: IrlsSolver) -> Mask:
    return np.abs(solver.residuals) <= ZERO_RESIDUAL_FACTOR * solver.rounding_error


def estimate_rounding_scale(problem: Problem, solver: IrlsSolver, counts: Vector | None) -> float:
    """Return the scale of the noise before rounding, or 0 if the exact fit is not due to rounding.

    A zero residual stands for any value within half a grid step. If a fraction f of the residuals
    is uniform on that interval, their median magnitude is step / (4 f).
    """
    step = np.diff(np.unique(problem.target.get_values())).min(initial=np.inf)
    is_zero = get_zero_residual_mask(solver)
    is_near = ~is_zero & (np.abs(solver.residuals) < _MAX_NEIGHBOR_DISTANCE * step)
    for side in (is_near & (solver.residuals < 0), is_near & (solver.residuals > 0)):
        if np.average(side, weights=counts) < _MIN_NEIGHBOR_FRACTION:
            return 0.0
        if np.count_nonzero(side) < _MIN_NEIGHBOR_COUNT:
            return 0.0
    return float(step / (4 * np.average(is_zero, weights=counts) * NORMAL_MAD))
