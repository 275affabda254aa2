"""Combines the axis, the times and the seasons of a trend test's arguments."""

from typing import Any, Literal, NamedTuple

import numpy as np

from robustfast._series.dates import convert_times_to_ticks, convert_to_local_times
from robustfast._series.encoded_dates import decode_datetimes
from robustfast._series.inputs import Series, arrange_in_rows, check_axis, check_series
from robustfast._series.seasons import count_seasons, group_by_season
from robustfast._series.time_axis import find_time_axis, find_time_labels, rank_labels
from robustfast._typing import Axis, Data, Matrix
from robustfast._validation.scalars import check_scalar


class TimeSeries(NamedTuple):
    #: Two points are in the same season if their indices are equal modulo `season_count`.
    series: Series
    season_count: int
    #: The difference in `series.x` over which the slope is reported.
    slope_unit: float


def check_time_series(
    y: Data, x: Data, axis: Axis | Literal["auto"], period: int | None, per: Data
) -> TimeSeries:
    """Return the series with numeric x. If `x` is None, the time labels of `y` determine it."""
    if period is not None:
        check_scalar(period, "period", low=1, integer=True)
        period = int(period)
    axis = find_time_axis(y, x) if isinstance(axis, str) and axis == "auto" else check_axis(axis)
    labels = find_time_labels(y, axis) if x is None else None
    if per is not None and labels is not None:
        x = labels
    if x is not None or per is not None:
        ticks, slope_unit = convert_times_to_ticks(x, per)
    else:
        ticks, slope_unit = None if labels is None else _count_steps(labels, period), period or 1
    series = check_series(y, ticks, axis, keepdims=False)
    if period is None or period == 1:
        return TimeSeries(series, 1, slope_unit)
    if x is None:
        return TimeSeries(*group_by_season(series, series.x, period, is_counted=True), slope_unit)
    if per is not None:
        times = _arrange_local_times(y, x, axis, series.x)
    else:
        assert series.x is not None
        origins = 0 if series.x_origin is None else np.asarray(series.x_origin)[..., None]
        dates = decode_datetimes(series.x + origins)
        times = series.x if dates is None else dates
    return TimeSeries(*group_by_season(series, times, period), slope_unit)


def _count_steps(labels: Data, period: int | None) -> Any:
    if period is None or period == 1:
        return rank_labels(labels)
    times = convert_to_local_times(labels)
    dates = None if times.dtype.kind in "mM" else decode_datetimes(times.astype(float))
    return count_seasons(times if dates is None else dates, period)


def _arrange_local_times(y: Data, x: Data, axis: Axis, ticks: Matrix) -> Any:
    """Return the times of `x` in their own time zone, with the layout and gaps of `ticks`."""
    times = convert_to_local_times(x)
    if times.shape != ticks.shape or times.ndim > 1:
        times = arrange_in_rows(np.broadcast_to(0, np.shape(y)), times, axis, keepdims=False).x
    return np.where(np.isnan(ticks), np.array("NaT", times.dtype), times)
