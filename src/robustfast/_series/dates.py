"""Converts datetimes and timedeltas to numbers."""

from fractions import Fraction
from typing import Any

import numpy as np

from robustfast._series.model_calendars import (
    convert_to_gregorian,
    count_elapsed_time,
    get_year_ratio,
    has_model_dates,
)
from robustfast._typing import Data
from robustfast._validation.containers import convert_to_array, remove_time_zone
from robustfast._validation.times import SECONDS_PER_UNIT, get_tick_seconds, has_calendar_unit


def convert_to_times(x: Data) -> Any:
    """Return `x` as an array, with each pandas period replaced by its start."""
    times = convert_to_array(x, "x")
    if times.dtype.kind == "O" and any(hasattr(time, "start_time") for time in times.flat):
        starts = np.frompyfunc(lambda time: getattr(time, "start_time", time), 1, 1)(times)
        return convert_to_array(starts, "x")
    return times


def convert_to_local_times(x: Data) -> Any:
    """Return `convert_to_times` of the dates and clock times that `x` shows, for their seasons."""
    times = convert_to_times(remove_time_zone(x))
    return convert_to_gregorian(times) if has_model_dates(times) else times


def convert_times_to_ticks(x: Data, per: Data) -> tuple[Data, float]:
    """Return the ticks from the earliest time to each `x`, and the number of ticks in `per`.

    A tick is the resolution of the dtype of `x`. A numeric `x` is returned unchanged, with 1.
    """
    times, year_ratio = convert_to_times(x), Fraction(1)
    if has_model_dates(times):
        times, year_ratio = count_elapsed_time(times), get_year_ratio(times)
    if times.dtype.kind not in "mM":
        if per is not None:
            raise ValueError(f"per={per!r} requires a datetime x, but x has dtype {times.dtype}.")
        return x, 1.0
    per_time = convert_to_array(per, "per")
    if (
        per_time.dtype.kind != "m"
        or per_time.ndim
        or np.datetime_data(per_time.dtype)[0] not in SECONDS_PER_UNIT
        or per_time.astype(int) <= 0
    ):
        raise ValueError(
            "A datetime x requires per, the unit of the slope, to be a positive timedelta such as "
            f"np.timedelta64(365, 'D'), not {per!r}."
        )
    # Months and years have no fixed length, so count days unless `per` is in those units too.
    if (
        times.dtype.kind == "M"
        and has_calendar_unit(times.dtype)
        and not has_calendar_unit(per_time.dtype)
    ):
        times = times.astype("datetime64[D]")
    mask = np.ma.getmask(x) if isinstance(x, np.ma.MaskedArray) else False
    is_valid, timestamps = ~(np.isnat(times) | mask), times.astype(np.int64)
    # The difference of two int64 times can overflow int64, but not uint64.
    ticks = (timestamps - timestamps.min(initial=np.iinfo(np.int64).max, where=is_valid)).view(
        np.uint64
    )
    float_ticks = np.where(is_valid, ticks, np.nan)
    tick_ratio = get_tick_seconds(per_time.dtype) / get_tick_seconds(times.dtype)
    tick_ratio *= year_ratio if has_calendar_unit(per_time.dtype) else 1
    return (
        np.ma.masked_array(float_ticks, mask) if np.any(mask) else float_ticks,
        float(int(per_time.astype(int)) * tick_ratio),
    )


def count_common_ticks(x: Data, targets: Data, span: Any) -> tuple[Data, Data, Any]:
    """Return the `exog`, `xvals` and `delta` of `lowess` in ticks of `x`, if those are times.

    Datetimes count from 1970. The ticks of `x` are integers, with a mask for NaT.
    """
    times = _convert_to_numpy_times(x)
    if times.dtype.kind not in "mM":
        return x, targets, span
    if has_calendar_unit(times.dtype) and times.dtype.kind == "M":
        times = times.astype("datetime64[D]")  # Months and years have no fixed length.
    if targets is not None:
        if (target_times := _convert_to_numpy_times(targets)).dtype.kind != times.dtype.kind:
            raise ValueError(f"exog has dtype {times.dtype}, but xvals has {target_times.dtype}.")
        dtype = np.result_type(times, target_times)
        times, targets = (
            times.astype(dtype),
            _mask_missing_times(target_times.astype(dtype), targets),
        )
    if (span_time := convert_to_array(span, "delta")).dtype.kind == "m":
        span = float(
            int(span_time.astype(int))
            * get_tick_seconds(span_time.dtype)
            / get_tick_seconds(times.dtype)
        )
    return _mask_missing_times(times, x), targets, span


def _convert_to_numpy_times(x: Data) -> Any:
    times = convert_to_times(x)
    return count_elapsed_time(times) if has_model_dates(times) else times


def _mask_missing_times(times: Any, original: Data) -> Any:
    mask = np.ma.getmask(original) if isinstance(original, np.ma.MaskedArray) else False
    return np.ma.masked_array(times.astype(np.int64), np.isnat(times) | mask)
