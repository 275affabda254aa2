"""Finds the evenly spaced grid on which sorted, distinct values lie, with gaps and jitter."""

from typing import NamedTuple

import numpy as np

from robustfast._typing import Indices, Vector

# In steps. It admits rounded fractional years, and months of 28 to 31 days.
_MAX_JITTER = 0.3
_ROUNDING_TOLERANCE = 1e-6  # In steps.
# Integers whose spacing is a smaller multiple of their common divisor have gaps, not jitter.
_MIN_JITTERED_INTEGER_STEP = 5
_MIN_POINTS_PER_PHASE = 1.5  # With fewer, a count of distinct phases can be a coincidence.
_MAX_STEP_COUNT = 2.0**40  # Beyond this, the quotient of a gap and the step is too inaccurate.


class Grid(NamedTuple):
    indices: Indices
    step: float


def estimate_spacing(values: Vector) -> float:
    """Return the lower quartile of the gaps, which is one step with up to 75% of a grid missing."""
    gaps = np.diff(values)
    return float(np.partition(gaps, len(gaps) // 4)[len(gaps) // 4])


def find_grid(values: Vector) -> Grid | None:
    """Return the coarsest grid that has at most one of the `values` at each index, or None."""
    gaps = np.diff(values)
    grid = _fit_grid(gaps, estimate_spacing(values)) or _fit_grid(gaps, gaps.min())
    if (gaps == np.rint(gaps)).all() and gaps.max() < 2.0**53:
        divisor = float(np.gcd.reduce(gaps.astype(np.int64)))
        if grid is None or grid.step < _MIN_JITTERED_INTEGER_STEP * divisor:
            return _fit_grid(gaps, divisor)
    return grid


def _fit_grid(gaps: Vector, step: float) -> Grid | None:
    if not gaps.sum() < _MAX_STEP_COUNT * step:
        return None
    # Short gaps refine the step first, because its error accumulates over a long gap.
    max_gap, is_used = 1.5 * step, np.zeros(len(gaps), dtype=bool)
    while not is_used.all():
        step_counts, is_used = np.rint(gaps / step), gaps <= max_gap
        if step_counts.min() == 0:
            return None
        if is_used.any():
            step = gaps[is_used].sum() / step_counts[is_used].sum()
        max_gap *= 4
    if np.abs(gaps / step - step_counts).max() > _MAX_JITTER:
        return None
    return Grid(np.cumulative_sum(step_counts, include_initial=True).astype(np.intp), step)


def snap_to_unit_grid(values: Vector) -> Indices | None:
    """Return distinct integers that equal `values` up to a common offset and jitter, or None."""
    # The circular mean of the fractional parts is not affected by their wrapping from 1 to 0.
    offset = np.angle(np.exp(2j * np.pi * values).sum()) / (2 * np.pi)
    indices = np.rint(values - offset)
    if np.abs(values - offset - indices).max() > _MAX_JITTER or not np.diff(indices).all():
        return None
    return indices.astype(np.intp)


def find_unit_intervals(values: Vector) -> Indices:
    """Return floor(values), unless they are a unit grid whose jitter may cross the integers."""
    indices = snap_to_unit_grid(values)
    return np.floor(values + _ROUNDING_TOLERANCE).astype(np.intp) if indices is None else indices


def count_phases(cycles: Vector, phases: Vector, period: int) -> Indices | None:
    """Return cycle · `period` + the phase's rank, if `period` distinct phases recur. Else None."""
    distinct_phases, ranks = np.unique(phases, return_inverse=True)
    if len(distinct_phases) != period or len(phases) < _MIN_POINTS_PER_PHASE * period:
        return None
    counts: Indices = (cycles - cycles[0]).astype(np.intp) * period + ranks
    return counts if np.ptp(counts) >= period else None
