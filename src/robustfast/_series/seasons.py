"""Assigns points to seasons by their x, and arranges them so that the kernel can group by index.

A point's season count is the number of seasons since some origin. Its season is that count modulo
`period`.
"""

import math
from contextvars import ContextVar
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from robustfast._series.calendar import CYCLE_TOLERANCE, NAMED_CYCLES, count_calendar_seasons
from robustfast._series.encoded_dates import MAX_YEAR, MIN_YEAR
from robustfast._series.grid import count_phases, estimate_spacing, find_grid, find_unit_intervals
from robustfast._series.inputs import Series
from robustfast._typing import Indices, Mask, Matrix, Vector
from robustfast._validation.times import SECONDS_PER_UNIT, get_tick_seconds

# For each base of a code, its highest suffix: a quarter, a week, a day of the year, or MMDD.
_MAX_SUFFIXES = {10: 4, 100: 53, 1000: 366, 10_000: 1231}
_MIN_CODE = 10_000
_PHASE_DECIMALS = 6
# Values of x that differ by at most this many units in the last place are one time.
_MAX_ROUNDING_ULPS = 4
# No grid has more steps, so a longer period gives the same seasons.
_MAX_PERIOD = 2**41

#: In a long table, a series without two points in any season gives NaN instead of an error.
allows_short_series = ContextVar("allows_short_series", default=False)


class SeasonalSeries(NamedTuple):
    #: Two points are in the same season if their indices are equal modulo `season_count`.
    series: Series
    season_count: int


def count_seasons(x: Any, period: int) -> Vector:
    """Return the season count of each number or time in a 1-D `x`, from 0. NaN if it is missing."""
    if np.isinf(x).any():
        raise ValueError("x contains infinity.")
    counts, is_valid = np.full(len(x), np.nan), ~np.isnan(x)
    values, inverse, tie_counts = np.unique(x[is_valid], return_inverse=True, return_counts=True)
    period = min(period, _MAX_PERIOD)
    if len(values) < 2:
        counts[is_valid] = 0
        return counts
    if _is_cycle_number(values, tie_counts, period):
        # Only the row order identifies the seasons, and only if no row is missing.
        if is_valid.all() and (np.diff(inverse) >= 0).all() and (tie_counts[1:-1] == period).all():
            return np.arange(float(len(x)))
        value_counts = None
    elif values.dtype.kind == "M":
        value_counts = count_calendar_seasons(values, period)
    elif values.dtype.kind == "m" and get_tick_seconds(values.dtype) >= SECONDS_PER_UNIT["ns"]:
        # Finer units cannot be converted to days. Any origin serves, since seasons need no names.
        value_counts = count_calendar_seasons(np.datetime64("1970") + values, period)
    else:
        value_counts = _count_numeric_seasons(values, period)
    if value_counts is None:
        raise ValueError(
            f"Cannot derive period={period} seasons from x or the time index, whose values from "
            f"{values[0]} to {values[-1]} identify no step of a grid or part of a calendar cycle. "
            "Pass x as datetimes, or as a count of seasons from 0, or pass y as an array without "
            "x to assign the seasons by index."
        )
    counts[is_valid] = (value_counts - value_counts.min())[inverse]
    return counts


def _is_cycle_number(values: Any, tie_counts: Indices, period: int) -> bool:
    """Return whether x is a year or another integer that the seasons of one cycle share."""
    if tie_counts.max() != period or np.median(tie_counts) <= (period + 1) / 2:
        return False
    if values.dtype.kind == "M":
        return bool(np.diff(values.astype("datetime64[Y]")).all())
    return values.dtype.kind != "m" and bool((values % 1 == 0).all())


def _count_numeric_seasons(values: Any, period: int) -> Indices | None:
    rounding_error = _MAX_ROUNDING_ULPS * np.spacing(np.abs(values.astype(float)).max())
    if values.dtype.kind == "m":
        values = (values - values[0]).view(np.int64)
    values = values.astype(float)
    is_distinct = np.r_[True, np.diff(values) > min(rounding_error, 0.5)]
    if is_distinct.sum() < 2:
        return np.zeros(len(values), np.intp)
    counts = _count_distinct_numeric_seasons(values[is_distinct], period)
    return None if counts is None else counts[np.cumsum(is_distinct) - 1]


def _count_distinct_numeric_seasons(values: Vector, period: int) -> Indices | None:
    spacing, grid = estimate_spacing(values), find_grid(values)
    if (values % 1 == 0).all():
        has_cycles = False
        for base, max_suffix in _MAX_SUFFIXES.items():  # A code such as 202452 ends in its season.
            cycles, phases = np.divmod(values, base)
            is_code = period < base and phases.min() == 1 and phases.max() == period
            if is_code and (counts := count_phases(cycles, phases, period)) is not None:
                return counts
            if 1 <= phases.min() < phases.max() <= max_suffix and cycles[0] < cycles[-1]:
                has_cycles = True
        # The gaps between the cycles of a code are not missing steps of a grid.
        if has_cycles and values[-1] > _MIN_CODE:
            return None
    elif spacing <= 0.5 and values[-1] - values[0] > 1:
        cycles, phases = np.divmod(values.round(_PHASE_DECIMALS), 1)
        if (counts := count_phases(cycles, phases.round(_PHASE_DECIMALS), period)) is not None:
            return counts
        is_year = values[0] >= MIN_YEAR and values[-1] <= MAX_YEAR
        if grid is None:
            has_unit_cycle = is_year or math.isclose(spacing * period, 1, rel_tol=CYCLE_TOLERANCE)
        else:
            has_unit_cycle = is_year and NAMED_CYCLES.get(period) == NAMED_CYCLES[12]
        if has_unit_cycle:
            return find_unit_intervals(values * period)
    return None if grid is None else grid.indices


def group_by_season(
    series: Series, times: Any, period: int, *, is_counted: bool = False
) -> SeasonalSeries:
    """Reorder the points by the seasons of `times`, which has the shape of `series.x`, or is None.

    With `is_counted`, `times` are season counts. The series are copied only if their indices do not
    already give the seasons.
    """
    length = series.y.shape[-1]
    if times is None or period == 1 or series.y.size == 0 or _has_constant_integer_step(times):
        grouped = SeasonalSeries(series, period)
    else:
        counts = times[None] if is_counted else _count_seasons_of_rows(times, period)
        grouped = _reorder_points(series, counts, period)
    has_no_pair = period >= length and grouped.season_count >= grouped.series.y.shape[-1]
    if has_no_pair and not allows_short_series.get():
        raise ValueError(
            f"period must be less than the length of the series, {length}, so that a season has "
            f"two points; got period={period}."
        )
    return grouped


def _has_constant_integer_step(times: Any) -> bool:
    if times.dtype.kind != "f" or not np.isfinite(times).all():
        return False
    gaps = np.diff(times)
    steps = gaps[..., :1]
    return bool((gaps == steps).all() and (steps % 1 == 0).all())


def _count_seasons_of_rows(times: Any, period: int) -> Vector:
    """Return the season counts, in one row if all series agree on the times that they have."""
    if times.ndim == 1:
        return count_seasons(times, period)[None]
    shared_times = np.fmax.reduce(times)
    if ((times == shared_times) | np.isnan(times)).all():
        return count_seasons(shared_times, period)[None]
    distinct_rows = {row.tobytes(): row for row in times}
    counts = {key: count_seasons(row, period) for key, row in distinct_rows.items()}
    return np.array([counts[row.tobytes()] for row in times])


def _reorder_points(series: Series, counts: Vector, period: int) -> SeasonalSeries:
    """Move the k-th point of season s to the index k · season_count + s, and pad x with NaN."""
    period, length = min(period, _MAX_PERIOD), counts.shape[1]
    offsets = (counts - np.arange(length)) % period
    if not (np.fmax.reduce(offsets, axis=1) > np.fmin.reduce(offsets, axis=1)).any():
        return SeasonalSeries(series, period)
    rows, columns = np.nonzero(~np.isnan(counts))
    labels, seasons = np.unique(counts[rows, columns] % period, return_inverse=True)
    groups = rows * len(labels) + seasons
    order = np.argsort(groups, kind="stable")
    ranks = np.arange(len(order)) - np.searchsorted(groups[order], groups[order])
    indices = np.full((len(counts), (ranks.max() + 1) * len(labels)), -1)
    indices[rows[order], ranks * len(labels) + seasons[order]] = columns[order]

    def take_points(values: Matrix) -> Matrix:
        return (
            values[..., indices[0]] if len(counts) == 1 else np.take_along_axis(values, indices, 1)
        )

    is_padding: Mask = (indices[0] if len(counts) == 1 else indices) < 0
    x = np.where(is_padding, np.nan, take_points(series.x))
    return SeasonalSeries(replace(series, y=take_points(series.y), x=x), len(labels))
