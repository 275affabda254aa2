"""Runs a solver, and refines its fit if extreme values of y give it huge coefficients."""

from collections.abc import Callable

import numpy as np

from robustfast._conditioning.blocks import get_spreads
from robustfast._conditioning.problem import Fit, Problem

OVERFLOW_MESSAGE = "X or y spans too wide a range for float64: the fit overflows."

# From this `Fit.l1_norm`, rounding errors of the largest coefficients affect the others.
_MIN_DEFLATION_NORM = 1e8
# From this `Fit.l1_norm`, the fit may depend on values of y that `Target` clipped.
_MAX_UNCLIPPED_NORM = 1e60
# Deflation subtracts the coefficients whose magnitude exceeds this fraction of the largest.
_MIN_DEFLATED_FRACTION = 1e-6
# Deflation stops unless each round reduces the largest magnitude below this fraction.
_MAX_REMAINING_FRACTION = 1e-3


def solve_conditioned[FitType: Fit](
    problem: Problem, method: Callable[[Problem], FitType], *, is_equivariant: bool = True
) -> FitType:
    """Return `method(problem)`, or raise ValueError if it overflows.

    If `method` is regression equivariant, which a penalty rules out, the result may be a sum of
    fits, each to the residuals of the previous ones.
    """
    try:
        fit = _solve_unclipped(problem, method)
        if is_equivariant and fit.l1_norm >= _MIN_DEFLATION_NORM:
            fit = _deflate(problem, method, fit)
    except FloatingPointError as error:
        raise ValueError(OVERFLOW_MESSAGE) from error
    return fit


def _solve_unclipped[FitType: Fit](
    problem: Problem, method: Callable[[Problem], FitType]
) -> FitType:
    fit = method(problem)
    if (l1_norm := fit.l1_norm) >= _MAX_UNCLIPPED_NORM:
        fit = method(problem.replace_target(problem.samples.y, scale_by_range=True))
        fit.l1_norm = l1_norm  # The larger unit of y hides the huge coefficients.
    return fit


def _deflate[FitType: Fit](
    problem: Problem, method: Callable[[Problem], FitType], fit: FitType
) -> FitType:
    """Subtract the predictions of the huge coefficients from y, and fit the remainder.

    They arise when a fill value is alone in its category.
    """
    total, previous_maximum = np.zeros(len(fit.coef) + 1), np.inf
    while fit.l1_norm >= _MIN_DEFLATION_NORM and fit.converged:
        large = np.r_[fit.intercept, fit.coef]
        magnitudes = np.abs(large) * get_spreads(problem.inverse_scale)
        if not magnitudes.max() < _MAX_REMAINING_FRACTION * previous_maximum:
            break
        previous_maximum = magnitudes.max()
        large *= magnitudes > _MIN_DEFLATED_FRACTION * previous_maximum
        total += large
        y = problem.samples.y - problem.samples.get_rows() @ large[1:] - large[0]
        problem = problem.replace_target(y)
        fit = _solve_unclipped(problem, method)
    fit.coef += total[1:]
    fit.intercept += total[0]
    return fit
