"""Sample weights as row counts, which the degrees of freedom and the support size need."""

from typing import NamedTuple

import numpy as np

from robustfast._conditioning.problem import Problem
from robustfast._typing import Vector
from robustfast._validation.arrays import MAX_EXACT_INTEGER

# A fit can interpolate the `rank` heaviest rows. As their fraction of the total weight approaches
# ½, that fit becomes optimal and the scale tends to 0, whatever the other rows are.
_MAX_INTERPOLATED_FRACTION = 1 / 3
_MAX_SMALL_COUNT = 10  # Integer weights up to this are counts, even above that fraction.


class RowCounts(NamedTuple):
    #: The number of copies of each row, which may be fractional. None stands for ones.
    counts: Vector | None
    total: int


def convert_weights_to_counts(problem: Problem) -> RowCounts:
    """Return integer weights unchanged. Rescale others, and cap those that dominate.

    Rescaling gives the `rank` heaviest rows a mean count of 1, so that a fit which interpolates
    them uses `rank` degrees of freedom.
    """
    weights, rank = problem.samples.weights, max(1, problem.rank)
    if weights is None:
        return RowCounts(None, problem.design.shape[0])
    max_weight = weights.max()
    relative_weights = weights / max_weight
    heaviest = np.sort(relative_weights)[::-1][: 2 * rank]
    is_dominated = heaviest[:rank].sum() > _MAX_INTERPOLATED_FRACTION * relative_weights.sum()
    max_count = _MAX_SMALL_COUNT if is_dominated else MAX_EXACT_INTEGER / len(weights)
    if max_weight <= max_count and not (weights % 1).any():
        return RowCounts(weights, int(weights.sum()))
    if is_dominated:
        counts = np.minimum(relative_weights, heaviest[-1]) / heaviest[-1]
    else:
        counts = relative_weights / heaviest[:rank].mean()
    return RowCounts(counts, round(counts.sum()))
