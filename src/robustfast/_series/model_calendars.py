"""The dates of the cftime package, whose calendars can have years of 360 or 365 days."""

import datetime
from fractions import Fraction
from typing import Any

import numpy as np

from robustfast._validation.times import SECONDS_PER_UNIT

_DAYS_PER_YEAR = {"360_day": 360, "noleap": 365, "all_leap": 366, "julian": 365.25}


def has_model_dates(times: Any) -> bool:
    """Return whether `times`, an array or an index, holds cftime dates."""
    return times.dtype.kind == "O" and any(hasattr(time, "calendar") for time in np.ravel(times))


def _get_first_date(times: Any) -> Any:
    return next(time for time in times.flat if hasattr(time, "calendar"))


def get_year_ratio(times: Any) -> Fraction:
    """Return the length of a year in the calendar of `times`, over that of a Gregorian year."""
    if (day_count := _DAYS_PER_YEAR.get(_get_first_date(times).calendar)) is None:
        return Fraction(1)
    return Fraction(day_count) * SECONDS_PER_UNIT["D"] / SECONDS_PER_UNIT["Y"]


def count_elapsed_time(times: Any) -> Any:
    """Return the timedelta64 since the start of 1970 in the calendar of `times`."""
    first = _get_first_date(times)
    origin = first.replace(year=1970, month=1, day=1, hour=0, minute=0, second=0, microsecond=0)
    spans = [time - origin if hasattr(time, "calendar") else "NaT" for time in times.flat]
    return np.array(spans, "timedelta64[us]").reshape(times.shape)


def convert_to_gregorian(times: Any) -> Any:
    """Return the datetime64 of the same name, for seasons. February 30 becomes its last day."""

    def convert_date(time: Any) -> Any:
        if not hasattr(time, "calendar"):
            return np.datetime64("NaT", "us")
        month = np.datetime64(12 * (time.year - 1970) + time.month - 1, "M")
        first_day, next_month = np.array([month, month + np.timedelta64(1, "M")], "datetime64[D]")
        day = min(
            first_day + np.timedelta64(time.day - 1, "D"), next_month - np.timedelta64(1, "D")
        )
        clock = datetime.timedelta(0, time.second, time.microsecond, 0, time.minute, time.hour)
        return day + np.timedelta64(clock)

    return np.array(list(map(convert_date, times.flat)), "datetime64[us]").reshape(times.shape)
