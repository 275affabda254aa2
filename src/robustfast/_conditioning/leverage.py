"""Detection of isolated values in X, such as the code -9999, that override a convex fit.

A convex loss does not bound the influence of X, so a few such rows force their column's
coefficient toward 0. That fit is the optimum, and the data cannot say whether the values are
codes, so the estimators issue a warning.
"""

from typing import NamedTuple

import numpy as np

from robustfast._conditioning.extreme_values import find_column_gaps
from robustfast._conditioning.problem import Problem
from robustfast._kernels.design import create_unscaled_design
from robustfast._kernels.univariate import find_overriding_rows
from robustfast._threads import get_thread_count
from robustfast._typing import Indices, Vector

_MAX_CANDIDATE_COUNT = 8  # Only this many suspect columns are examined, and as many with codes.
# Isolated values other than codes are separated from the others by at least this many octaves.
_MIN_ISOLATING_GAP = 3
_MIN_SCORE_OVER_PENALTY = 5  # A penalty also leaves a score in the other rows.


class LeveragePoints(NamedTuple):
    column_index: int
    #: Indices into the input's rows, including those of weight 0.
    row_indices: Indices


def find_leverage_points(
    problem: Problem, coef: Vector, intercept: float, penalty_slopes: Vector
) -> LeveragePoints | None:
    """Return isolated values of one column whose coefficient the remaining rows contradict.

    `penalty_slopes` bounds the score Σ w x sign(r) that a penalty causes in each column.
    """
    samples, design, intervals = problem.samples, problem.original_design, {}
    unscaled = create_unscaled_design(samples.X, samples.active_row_indices, get_thread_count())
    if columns := list(problem.suspect_columns[:_MAX_CANDIDATE_COUNT]):
        for j, exponent in find_column_gaps(unscaled, design, columns, _MIN_ISOLATING_GAP).items():
            half_center, radius = float(design.center[1 + j]) / 2, 2.0**exponent
            intervals[j] = (half_center - radius, half_center + radius)
    code_items = [item for item in problem.code_intervals.items() if item[0] not in intervals]
    if not (items := [*intervals.items(), *code_items[:_MAX_CANDIDATE_COUNT]]):
        return None
    predictions = unscaled.predict(np.concatenate(([intercept], coef)))
    for j, (low, high) in items:
        min_score = _MIN_SCORE_OVER_PENALTY * float(penalty_slopes[j])
        is_isolated = find_overriding_rows(
            unscaled, j, low, high, samples.y, predictions, samples.weights, coef[j], min_score
        )
        if is_isolated is not None:
            return LeveragePoints(j, samples.expand_rows(is_isolated).nonzero()[0])
    return None
