"""Selects the calendar cycle that `period` and the spacing of datetimes imply, and divides it.

Durations are in days.
"""

import math
from typing import Any

import numpy as np

from robustfast._series.grid import (
    Grid,
    count_phases,
    estimate_spacing,
    find_grid,
    find_unit_intervals,
    snap_to_unit_grid,
)
from robustfast._typing import Indices, Vector
from robustfast._validation.times import SECONDS_PER_UNIT, get_tick_seconds, has_calendar_unit

_MINUTE, _HOUR, _DAY, _WEEK, _YEAR = (
    float(SECONDS_PER_UNIT[unit] / SECONDS_PER_UNIT["D"]) for unit in "mhDWY"
)
#: The cycle of each `period` that names a calendar unit, such as quarters, weekdays or hours.
NAMED_CYCLES = dict.fromkeys([4, 12, 52, 53, 365, 366], _YEAR) | {7: _WEEK, 168: _WEEK, 24: _DAY}
#: The relative difference up to which `period` times an uneven spacing matches a cycle.
CYCLE_TOLERANCE = 0.25
_FIRST_MONDAY = np.datetime64("1970-01-05")
_DAYS_BEFORE_MARCH = 59


def count_calendar_seasons(times: Any, period: int) -> Indices | None:
    """Return the running season count of sorted, distinct datetimes, or None if it is undefined."""
    if has_calendar_unit(times.dtype):
        times = times.astype("datetime64[D]")
    ticks = (times.view(np.int64) - times.view(np.int64)[0]).view(np.uint64).astype(float)
    tick_length = float(get_tick_seconds(times.dtype) / SECONDS_PER_UNIT["D"])
    spacing, span = estimate_spacing(ticks) * tick_length, ticks[-1] * tick_length
    month_grid = _find_month_grid(times) if spacing > _YEAR / 24 else None
    if (grid := month_grid) is None and (grid := find_grid(ticks)) is not None:
        grid = grid._replace(step=grid.step * tick_length)
    even_grid = grid if grid is not None and spacing < 1.5 * grid.step else None

    def is_resolved(cycle: float) -> bool:
        return spacing <= cycle / 2 and cycle < span

    # Data that cover a part of each cycle, such as business days, have a season for each phase.
    dates = times.astype("datetime64[D]")
    days, months = (dates - _FIRST_MONDAY).view(np.int64), _count_months(dates)
    phases = (times - dates).view(np.int64)
    if is_resolved(_DAY) and (counts := count_phases(days, phases, period)) is not None:
        return counts
    if even_grid and _divides_day(even_grid.step * period):
        return even_grid.indices
    for cycle, (cycles, phases) in (_WEEK, np.divmod(days, 7)), (_YEAR, np.divmod(months, 12)):
        if is_resolved(cycle) and (counts := count_phases(cycles, phases, period)) is not None:
            return counts

    if period in NAMED_CYCLES and is_resolved(NAMED_CYCLES[period]):
        return _divide_cycle(times, NAMED_CYCLES[period], period)
    if even_grid:
        # A year is no whole number of steps, so the grid's indices would drift through it.
        is_annual = not month_grid and (
            abs(_YEAR / even_grid.step - period) < 1 or math.isclose(even_grid.step * period, 365)
        )
        return _divide_cycle(times, _YEAR, period) if is_annual else even_grid.indices
    if 12 % period == 0 and is_resolved(_YEAR):
        return _divide_cycle(times, _YEAR, period)
    for cycle in _MINUTE, _HOUR, _DAY, _WEEK, _YEAR:
        if math.isclose(spacing * period, cycle, rel_tol=CYCLE_TOLERANCE):
            return _divide_cycle(times, cycle, period)
    if period in NAMED_CYCLES and _DAY < NAMED_CYCLES[period] < span:
        return _divide_cycle(times, NAMED_CYCLES[period], period)
    # Any datetimes lie on the grid of their resolution, which is a step only if some gap equals it.
    return grid.indices if grid and (month_grid or np.diff(grid.indices).min() == 1) else None


def _divides_day(duration: float) -> bool:
    return duration < 2 * _DAY and math.isclose(_DAY / duration, round(_DAY / duration))


def _count_months(times: Any) -> Any:
    return times.astype("datetime64[M]").view(np.int64)


def _count_days_since(times: Any, starts: Any) -> Any:
    return (times - starts.astype("datetime64[D]")) / np.timedelta64(1, "D")


def _count_fractional_months(times: Any) -> Any:
    starts = times.astype("datetime64[M]")
    lengths = _count_days_since(starts + np.timedelta64(1, "M"), starts)
    return starts.view(np.int64) + _count_days_since(times, starts) / lengths


def _find_month_grid(times: Any) -> Grid | None:
    if (months := snap_to_unit_grid(_count_fractional_months(times))) is None:
        return None
    month_step = int(np.gcd.reduce(np.diff(months)))
    return Grid((months - months[0]) // month_step, month_step * _YEAR / 12)


def _divide_cycle(times: Any, cycle: float, period: int) -> Indices:
    """Return the running count of the `period` equal parts of `cycle`."""
    cycles: Vector
    if cycle != _YEAR:
        monday = times[0] - (times[0] - _FIRST_MONDAY) % np.timedelta64(1, "W")
        cycles = _count_days_since(times, monday) / cycle
    elif 12 % period == 0 or period in (24, 36):
        cycles = _count_fractional_months(times) / 12
    else:
        years = times.astype("datetime64[Y]")
        days = _count_days_since(times, years)
        # A date has the same phase in all years. February 29 joins February 28, unless it has a
        # season of its own.
        year_length = 366 if period == 366 else 365
        excess_days = _count_days_since(years + np.timedelta64(1, "Y"), years) - year_length
        days -= excess_days * (days >= _DAYS_BEFORE_MARCH)
        cycles = years.view(np.int64) + days / year_length
    return find_unit_intervals(cycles * period)
