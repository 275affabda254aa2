"""The units of datetime64 and timedelta64, and conversions between them."""

from fractions import Fraction
from typing import Any

import numpy as np

from robustfast._typing import Vector

#: For the index or name of each datetime or timedelta column, its dtype.
type TimeDtypes = dict[Any, np.dtype[Any]]

_SECONDS_PER_YEAR = Fraction(31_556_952)  # The Gregorian average, as in NumPy.
SECONDS_PER_UNIT = {
    "Y": _SECONDS_PER_YEAR,
    "M": _SECONDS_PER_YEAR / 12,
    "W": Fraction(604_800),
    "D": Fraction(86_400),
    "h": Fraction(3600),
    "m": Fraction(60),
} | {f"{prefix}s": Fraction(1, 1000**k) for k, prefix in enumerate(["", *"munpfa"])}


def get_tick_seconds(dtype: Any) -> Fraction:
    """Return the duration of one tick, which is the resolution of `dtype`."""
    unit, unit_count = np.datetime_data(dtype)
    return unit_count * SECONDS_PER_UNIT.get(unit, Fraction(1))


def has_calendar_unit(dtype: Any) -> bool:
    """Return whether the unit is months or years, whose lengths vary."""
    return np.datetime_data(dtype)[0] in ("Y", "M")


def count_ticks(times: Any, dtype: Any, name: str) -> Vector:
    """Return `times` in ticks of `dtype`, with their fractions. Datetimes count from 1970.

    A cast to `dtype` would truncate to a coarser unit, and could overflow in a finer one.
    """
    if times.dtype.kind != dtype.kind:
        raise ValueError(f"{name} has dtype {times.dtype}, but had dtype {dtype} in fit.")
    if np.isnat(times).any():
        raise ValueError(f"{name} contains NaT.")
    if times.dtype == dtype:
        return np.asarray(times, np.float64)
    if dtype.kind == "M" and has_calendar_unit(times.dtype) != has_calendar_unit(dtype):
        if has_calendar_unit(dtype):
            start = times.astype(dtype)
            end = (start.astype(np.int64) + 1).astype(dtype)
            fraction = (times - start) / (end - start.astype("datetime64[D]"))
            return np.asarray(start.astype(np.int64) + fraction)
        times = times.astype("datetime64[D]")
    ratio = get_tick_seconds(times.dtype) / get_tick_seconds(dtype)
    # Integer division makes the result exact for an instant that `dtype` can represent.
    quotients, remainders = np.divmod(times.astype(np.int64), ratio.denominator)
    return np.asarray((quotients + remainders / ratio.denominator) * float(ratio.numerator))
