"""The result of an M, MM or LTS fit."""

from dataclasses import dataclass

from robustfast._conditioning.problem import Fit, Problem, compute_l1_norm
from robustfast._kernels.core import Status
from robustfast._kernels.irls import ZERO_SCALE_FACTOR, IrlsSolver, divide_residuals
from robustfast._threads import get_thread_count
from robustfast._typing import Vector


@dataclass(slots=True)
class ReweightedFit(Fit):
    #: 0 for an exact fit.
    scale: float
    #: Divided by `residual_unit`.
    residuals: Vector
    #: Equal to `scale`, except for an exact fit, where it is at the level of rounding errors.
    residual_unit: float
    #: Set only by LTS, whose weights are not a function of the final residuals.
    weights: Vector | None = None


def is_exact_fit(solver: IrlsSolver, scale: float | None = None) -> bool:
    return (solver.scale if scale is None else scale) <= ZERO_SCALE_FACTOR * solver.rounding_error


def create_reweighted_fit(
    problem: Problem, solver: IrlsSolver, scale: float, status: Status
) -> ReweightedFit:
    """Convert the solver's last iterate and the standardized `scale` to the original units."""
    unit, min_scale = problem.target.unit, ZERO_SCALE_FACTOR * solver.rounding_error
    coef, intercept = problem.restore_coefficients(solver.beta)
    return ReweightedFit(
        coef,
        intercept,
        solver.iteration_count,
        status,
        compute_l1_norm(solver.beta),
        scale=scale * unit if scale > min_scale else 0.0,
        residuals=divide_residuals(solver.residuals, max(scale, min_scale), get_thread_count()),
        residual_unit=max(scale, min_scale) * unit,
    )
