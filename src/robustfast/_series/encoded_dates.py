"""Recognizes numbers that encode datetimes: digit codes such as 20241231, and Unix times."""

from typing import Any

import numpy as np

from robustfast._series.grid import estimate_spacing
from robustfast._typing import Matrix, Vector

#: Numbers in this range can be years.
MIN_YEAR, MAX_YEAR = 1500, 2500
# The digits after the year: MM, DDD, MMDD, MMDDhh, MMDDhhmm or MMDDhhmmss.
_SUFFIX_LENGTHS = (2, 3, 4, 6, 8, 10)
_MIN_VALID_FRACTION = 0.9  # Above this, the invalid codes are errors in a column of codes.
# From 1973 to 2103. The ranges in seconds, milliseconds and finer units do not overlap.
_MIN_UNIX_SECONDS, _MAX_UNIX_SECONDS = 1e8, 4.2e9
_SECONDS_PER_DAY = 86_400
_MAX_DAYS_PER_STEP = 31


def decode_datetimes(x: Matrix) -> Any:
    """Return the datetimes that the floats in `x` encode, with NaT for NaN, or else None."""
    if not _SECONDS_PER_DAY < np.fmax.reduce(np.abs(x), axis=None, initial=0) < np.inf:
        return None
    if len(values := np.unique(x[~np.isnan(x)])) < 2:
        return None
    if (times := _decode_digits(values)) is None and (times := _decode_unix_times(values)) is None:
        return None
    # NaN sorts after all values.
    return np.append(times, np.array("NaT", times.dtype))[np.searchsorted(values, x)]


def _decode_digits(values: Vector) -> Any:
    median = values[len(values) // 2]
    length = next((n for n in _SUFFIX_LENGTHS if MIN_YEAR <= median / 10**n <= MAX_YEAR), None)
    if length is None or (values % 1).any() or np.abs(values).max() >= 2.0**53:
        return None
    years, suffixes = np.divmod(values.astype(np.int64), 10**length)
    if length == 3:
        starts, days, seconds = (years - 1970).astype("datetime64[Y]"), suffixes, 0 * suffixes
        is_valid = days >= 1
    else:
        months, days, *clock = (
            suffixes * 10 ** (10 - length) // 100**k % 100 for k in (4, 3, 2, 1, 0)
        )
        starts = (12 * (years - 1970) + months - 1).astype("datetime64[M]")
        seconds = np.dot([3600, 60, 1], clock)
        is_valid = (months >= 1) & (months <= 12) & (np.transpose(clock) < [25, 60, 60]).all(axis=1)
    dates = starts + np.maximum(days - 1, 0).astype("timedelta64[D]")
    is_valid &= (dates.astype(starts.dtype) == starts) & (years >= MIN_YEAR) & (years <= MAX_YEAR)
    if is_valid.all():
        return dates + seconds.astype("timedelta64[s]")
    # Two digits after the year can also number weeks or other seasons, and any counter can
    # pass through the codes of one month or year.
    if length > 2 and is_valid.mean() > _MIN_VALID_FRACTION and np.ptp(starts[is_valid]):
        raise ValueError(
            f"x or the time index holds date codes such as {values[is_valid][0]:.0f}, but "
            f"{values[~is_valid][0]:.0f} is not a valid date, so its season is undefined."
        )
    return None


def _decode_unix_times(values: Vector) -> Any:
    for ticks_per_second in 1, 1e3, 1e6, 1e9:
        if np.abs(values).max() > _MAX_UNIX_SECONDS * ticks_per_second:
            continue
        milliseconds = np.rint(values / ticks_per_second * 1000)
        if (spacing := estimate_spacing(milliseconds) / 1000) < 1:
            return None
        # A step of whole days identifies the unit for any origin. An even step that is not a
        # whole number of minutes indicates a quantity other than time.
        is_daily = (
            spacing % _SECONDS_PER_DAY == 0 and spacing <= _MAX_DAYS_PER_STEP * _SECONDS_PER_DAY
        )
        is_clock = spacing % 60 == 0 or (np.diff(milliseconds) / 1000 % spacing).any()
        if is_daily or (is_clock and abs(values[0]) >= _MIN_UNIX_SECONDS * ticks_per_second):
            return milliseconds.astype(np.int64).astype("datetime64[ms]")
    return None
