"""Samples of the rows: in proportion to weights, or by leverage.

`draw_row_sample` returns one on which a fit approximates the fit to all rows. A uniform sample
misses the few rows that dominate a heavy-tailed column or make up a rare category. So each row is
drawn in proportion to its weight and its leverage, and weighted by the reciprocal of that
probability, as in Ma, Mahoney and Yu (2015), "A statistical perspective on algorithmic leveraging".
The dominant rows are all included, with their own weights.
"""

from typing import NamedTuple

import numpy as np

from robustfast._conditioning.problem import Problem
from robustfast._conditioning.whitening import Whitening, get_whitening_sample_size
from robustfast._kernels.design import Design, Target
from robustfast._kernels.subsets import draw_stratified_rows
from robustfast._typing import Indices, Vector

# A sample has one row in _SAMPLE_STRIDE, but enough for a Hessian with an error of a few percent.
_SAMPLE_STRIDE, _MIN_ROWS_PER_COLUMN = 40, 400
_MIN_REDUCTION = 6  # A sample that is not this many times smaller saves no time.
# Leverages are relative to their mean. One up to this does not increase a row's probability.
_MAX_ORDINARY_LEVERAGE = 2
# If no row of a uniform sample exceeds that bound by this factor, the others are not examined.
_MIN_HIGH_LEVERAGE = 10
_DIRECTION_COUNT = 4  # With these, 2% of the leverages are underestimated tenfold or more.
_MIN_HEAVY_LOG_RANGE = 7  # A column with this `log_ranges` entry also indicates high leverage.


class RowSample(NamedTuple):
    #: A copy of the rows, whose weights sum to the total weight of all rows.
    design: Design
    row_indices: Indices

    def create_target(self, target: Target) -> Target:
        """Return the sample's values of `target`, standardized again."""
        return Target(self.design, target.get_values()[self.row_indices], 0.5)


def restore_beta(beta: Vector, subset_target: Target) -> Vector:
    """Convert `beta` to the units of the values from which `subset_target` was created."""
    beta = subset_target.unit * beta
    beta[0] += subset_target.center
    return beta


def has_heavy_tailed_columns(problem: Problem, min_log_range: int = _MIN_HEAVY_LOG_RANGE) -> bool:
    """Return whether a few rows dominate a column, though no gap isolates them as extreme rows."""
    log_ranges = None if problem.has_extreme_rows else problem.original_design.log_ranges
    return log_ranges is not None and bool(log_ranges.max() >= min_log_range)


def draw_weighted_rows(weights: Vector, size: int, offset: float = 0.5) -> Indices:
    """Return the rows at `size` equally spaced positions of the cumulative weight.

    If `size` is the sum of integer weights, each row appears exactly as often as its weight.
    """
    cumulative_weights = np.cumsum(weights)
    positions = (np.arange(size) + offset) / size
    return np.searchsorted(cumulative_weights, positions * cumulative_weights[-1])


def draw_row_sample(problem: Problem, design: Design) -> RowSample | None:
    """Return a sample of `design`, or None if it has too few rows or too extreme values.

    `design` is `problem.design`, possibly with other weights.
    """
    row_count, rank = design.shape[0], problem.rank
    size = max(row_count // _SAMPLE_STRIDE, _MIN_ROWS_PER_COLUMN * rank)
    if _MIN_REDUCTION * size > row_count or problem.has_extreme_rows or not rank:
        return None
    rng = np.random.default_rng(0)
    rows = draw_stratified_rows(row_count, size, seed=0)
    uniform_sample, weights = design.copy_rows(rows), design.get_weights()
    whitening = Whitening(design, get_whitening_sample_size(design))
    has_high_leverage = has_heavy_tailed_columns(problem) or not whitening.has_full_rank
    if not whitening.has_full_rank:
        whitening = Whitening(design, row_count)
    # The mean squared projection on a few random unit vectors estimates a row's leverage.
    directions = rng.normal(size=(_DIRECTION_COUNT, whitening.inverse.shape[1]))
    directions /= np.linalg.norm(directions) * np.sqrt(_MAX_ORDINARY_LEVERAGE)
    directions = np.einsum("kj,ij->ki", directions, whitening.inverse, order="C")
    if has_high_leverage or (
        uniform_sample.compute_squared_projections(directions).max() > _MIN_HIGH_LEVERAGE
    ):
        probabilities = design.compute_squared_projections(directions)
        np.maximum(probabilities, 1, out=probabilities)
        if weights is not None:
            probabilities *= weights
    elif weights is not None:
        probabilities = weights.copy()
    else:
        return RowSample(uniform_sample.copy_with_weights(np.full(size, row_count / size)), rows)
    probabilities *= size / design.total_weight
    rows = np.flatnonzero(rng.random(row_count, dtype=np.float32) < probabilities)
    sample_weights = (1 if weights is None else weights[rows]) / np.minimum(probabilities[rows], 1)
    sample_weights *= design.total_weight / sample_weights.sum()
    return RowSample(design.copy_rows(rows).copy_with_weights(sample_weights), rows)
