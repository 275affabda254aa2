"""Values that a gap in magnitude separates from the rest of their column, such as fill values.

A row with such values acts as a linear constraint on the coefficients. Scaling them by one power of
two, including an extreme y, preserves the constraint. The row's other values are not scaled, since
they distinguish rows that have the same extreme values.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from robustfast._conditioning.blocks import get_spreads
from robustfast._kernels.design import (
    MAX_ORDINARY_LOG_RANGE,
    Design,
    Target,
    create_unscaled_design,
)
from robustfast._kernels.univariate import find_gaps
from robustfast._threads import get_thread_count
from robustfast._typing import Indices, Vector
from robustfast._validation.samples import Samples

# Extreme values are at least this many octaves above the ordinary ones.
_MIN_EXTREME_GAP = 15
# Up to this many ordinary ranges, squares and their sums stay finite.
_MAX_DEVIATION = 1e40
# Up to this many, two values that cancel leave some significant digits.
_MAX_CANCELING_DEVIATION = 1e11


def find_gap(deviations: Vector, min_width: int) -> int | None:
    """Return e such that 2ᵉ is the foot of the lowest gap that isolates deviations, or None."""
    design = create_unscaled_design(deviations[:, None], None, get_thread_count())
    ranges = np.abs(deviations).max(keepdims=True, initial=0.0)
    return find_gaps(design, [0], np.zeros(1), ranges, 1, min_width).get(0)


class ExtremeValues(NamedTuple):
    """Entries of X, sorted by row and then by decreasing `log_ratios`."""

    rows: Indices
    columns: Indices
    #: Half the difference from the column's center, which cannot overflow.
    half_deviations: Vector
    #: For each entry, a bound on the ordinary deviations of its column.
    ordinary_ranges: Vector
    #: log₂ of the deviation over that bound.
    log_ratios: Vector


def get_wide_columns(design: Design) -> Indices:
    """Return the columns of X that `design` scales by their range, for lack of a typical value."""
    log_ranges = np.zeros(1) if design.log_ranges is None else design.log_ranges
    return (log_ranges[1:] > MAX_ORDINARY_LOG_RANGE).nonzero()[0]


def find_column_gaps(
    unscaled_design: Design, design: Design, columns: list[int], min_width: int
) -> dict[int, int]:
    """Return `find_gap` of the half deviations, for each of these columns that has a gap."""
    assert design.log_ranges is not None
    log_ranges, half_ranges = design.log_ranges[1:], get_spreads(design.inverse_scale)[1:]
    half_ranges *= np.exp2(log_ranges * (log_ranges <= MAX_ORDINARY_LOG_RANGE) - 1)
    return find_gaps(unscaled_design, columns, design.center[1:], half_ranges, 0.5, min_width)


def find_extreme_values(samples: Samples, design: Design) -> ExtremeValues | None:
    if len(columns := get_wide_columns(design)) == 0:
        return None
    unscaled = create_unscaled_design(samples.X, samples.active_row_indices, get_thread_count())
    if not (exponents := find_column_gaps(unscaled, design, columns.tolist(), _MIN_EXTREME_GAP)):
        return None
    parts: list[Any] = []
    gap_columns = samples.iterate_columns(np.array(list(exponents)))
    for (j, exponent), column in zip(exponents.items(), gap_columns, strict=True):
        halves = column / 2 - design.center[1 + j] / 2
        rows = np.flatnonzero(np.abs(halves) >= 2.0**exponent)
        log_ratios = np.log2(np.abs(halves[rows])) - exponent
        parts.append(np.broadcast_arrays(rows, j, halves[rows], 2 * 2.0**exponent, log_ratios))
    values = ExtremeValues._make(map(np.concatenate, zip(*parts, strict=True)))
    order = np.lexsort((-values.log_ratios, values.rows))
    return ExtremeValues._make(field[order] for field in values)


def get_ordinary_spreads(design: Design, values: ExtremeValues) -> Vector:
    """Return the spreads of `design`, with those that come from extreme values replaced."""
    spreads = get_spreads(design.inverse_scale)
    spreads[1 + values.columns] = values.ordinary_ranges
    return spreads


def rescale_extreme_values(
    samples: Samples, design: Design, values: ExtremeValues, *, resists_leverage: bool
) -> Samples:
    """Return a copy with each row's extreme values in the range that a fit needs, or `samples`."""
    rows, is_largest = values.rows, np.diff(values.rows, prepend=-1) > 0
    if not (resists_leverage or _requires_cancellation(values, np.cumsum(is_largest) - 1)):
        return samples
    limits = np.where(is_largest | resists_leverage, _MAX_DEVIATION, _MAX_CANCELING_DEVIATION)
    exponents = np.zeros(len(samples.y), dtype=int)
    np.minimum.at(exponents, rows, np.floor(np.log2(limits) - values.log_ratios).astype(int))
    if not exponents.any():
        return samples
    X, target = samples.get_rows().astype(np.float64), Target(design, samples.y, quantile=0.5)
    deviations = np.ldexp(values.half_deviations, exponents[rows] + 1)
    X[rows, values.columns] = design.center[1:][values.columns] + deviations
    is_extreme = (exponents < 0) & (np.abs(target.get_values()) > 2**_MIN_EXTREME_GAP)
    y = samples.y.copy()
    y[is_extreme] = target.center + np.ldexp(y[is_extreme] - target.center, exponents[is_extreme])
    return replace(samples, X=X, y=y, active_row_indices=None)


def _requires_cancellation(values: ExtremeValues, rows: Indices) -> bool:
    """Return whether the matrix of the extreme values, in these `rows`, lacks full column rank.

    With full rank, it forces the coefficients of its columns to about 0. Otherwise they can be
    nonzero, and the extreme terms of a row have to cancel.
    """
    columns = np.unique_inverse(values.columns)[1]
    if rows[-1] < columns.max() or len(rows) == rows[-1] + 1:
        return bool(len(rows) > rows[-1] + 1)
    logs = np.full((rows[-1] + 1, columns.max() + 1), -np.inf)
    logs[rows, columns] = values.log_ratios
    logs -= logs.max(axis=1, keepdims=True)
    with np.errstate(under="ignore"):
        matrix = np.exp2(logs - logs.max(axis=0))
        matrix[rows, columns] *= np.sign(values.half_deviations)
        rank = np.linalg.matrix_rank(matrix, rtol=1 / _MAX_CANCELING_DEVIATION)
    return bool(rank < matrix.shape[1])
