"""Reads the time axis of a data frame, a series or an xarray object, and orders its labels."""

import datetime
import re
from typing import Any

import numpy as np

from robustfast._series.dates import convert_to_times
from robustfast._series.model_calendars import count_elapsed_time, has_model_dates
from robustfast._typing import Axis, Data, Vector
from robustfast._validation.containers import convert_to_array, get_axis_labels, wrap_frame

_TIME_NAMES = frozenset(["time", "t", "date", "datetime", "year", "month", "day"])
# For each unit whose numbers can restart in the next year, its highest number.
_MAX_CYCLIC_LABELS = {"month": 12, "day": 366}
_MONTH_NAME = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DATE_PATTERN = re.compile(
    r"(1[5-9]|2[0-4])\d\d([-/]|-?[qwm])\d\d?\b"  # 2024-12-31, 2024Q4
    r"|\d\d?([-/.])\d\d?\3(\d\d){1,2}\b|\d\d?/\d{4}\b"  # 31.12.2024, 12/2024
    rf"|(\d+\W?)?{_MONTH_NAME}\W+\d\d?(\d\d)?\b",  # 31 Dec 2024
    re.IGNORECASE,
)


def find_time_axis(y: Data, x: Data) -> int:
    """Return the row axis of a data frame, the time axis of an xarray object, and otherwise -1."""
    if type(y) is np.ndarray:
        return -1
    if wrap_frame(y) is not None:
        return 0
    dims = _get_dimension_names(y)
    if len(dims) < 2:
        return -1
    if len(x_dims := _get_dimension_names(x)) == 1 and x_dims[0] in dims:
        return dims.index(x_dims[0])
    kinds = [_get_dtype_kind(get_axis_labels(y, k)) for k in range(len(dims))]
    # Datetimes are the strongest evidence, because timedeltas can be a forecast's lead times.
    scores = [
        (kind == "M", str(dim).lower() == "time", _is_time_name(dim), kind == "m")
        for dim, kind in zip(dims, kinds, strict=True)
    ]
    if scores.count(max(scores)) > 1:
        raise ValueError(f"y has no unique time dimension among {dims}. Pass its index as axis.")
    return scores.index(max(scores))


def _get_dtype_kind(labels: Any) -> str:
    return "O" if labels is None else "M" if has_model_dates(labels) else labels.dtype.kind


def find_time_labels(y: Data, axis: Axis) -> Data:
    """Return the labels of `y` along `axis` if they are times, and otherwise None."""
    if type(y) is np.ndarray:
        return None
    ndim = len(getattr(y, "shape", ()))
    if axis is None and ndim == 1:
        axis = 0
    if not isinstance(axis, int) or not -ndim <= axis < ndim:
        return None
    if (labels := get_axis_labels(y, axis)) is None:
        return None
    if getattr(labels, "nlevels", 1) > 1:
        _check_level_order(labels)
        return None
    return _convert_labels(labels)


def _convert_labels(labels: Any) -> Data:
    """Return an index of times as datetimes, timedeltas or numbers, and any other as None."""
    if labels.dtype.kind in "mM" or has_model_dates(labels):
        return labels
    name = getattr(labels, "name", None)
    if labels.dtype.kind not in "fiu":
        labels = convert_to_times(labels)
    if labels.dtype.kind not in "fiu":
        return labels if labels.dtype.kind in "mM" else _parse_dates(labels.tolist())
    # Numbers are times only if their index is named so, since it can hold any row IDs.
    if not _is_time_name(name):
        return None
    numbers = convert_to_array(labels, "The index of y")
    if (numbers <= _MAX_CYCLIC_LABELS.get(_normalize_name(name), -np.inf)).all():
        descent_count = (numbers[1:] < numbers[:-1]).sum()
        is_cyclic = descent_count == 1 or len(np.unique(numbers)) < len(numbers)
        if is_cyclic and descent_count and (numbers[1:] > numbers[:-1]).any():
            raise ValueError(
                f"The index {name!r} of y restarts, so it does not determine the time order. "
                "Pass the times as x, or y as an array to use the row order."
            )
    return numbers


def _parse_dates(labels: list[Any]) -> Any:
    """Return an array of datetime objects if most of `labels` are date strings, or else None."""
    texts = [label if isinstance(label, str) else "" for label in labels]
    if 2 * sum(bool(_DATE_PATTERN.match(text)) for text in texts) <= sum(map(bool, texts)):
        return None
    try:
        return np.array([_parse_date(text) if text else None for text in texts])
    except ValueError as error:
        raise ValueError(
            f"The index of y holds date strings that are not in ISO 8601 format: {error}. "
            "Convert it to datetimes, or pass y as an array to use the row order."
        ) from None


def _parse_date(text: str) -> datetime.datetime:
    is_month = re.fullmatch(r"\d{4}-\d\d", text)
    return datetime.datetime.fromisoformat(f"{text}-01" if is_month else text)


def _check_level_order(index: Any) -> None:
    """Raise unless the rows of a pandas MultiIndex are sorted by its time levels."""
    other_levels = [k for k, level in enumerate(index.levels) if _convert_labels(level) is None]
    if (
        len(other_levels) < index.nlevels
        and not index.droplevel(other_levels).is_monotonic_increasing
    ):
        raise ValueError(
            f"y is not sorted by the time levels of its MultiIndex {list(index.names)}. "
            "Sort it, pass the times as x, or pass y as an array to use the row order."
        )


def rank_labels(labels: Data) -> Vector | None:
    """Return each time's rank among the distinct times, or None if that is its index."""
    times = convert_to_array(labels, "The index of y")
    times = count_elapsed_time(times) if has_model_dates(times) else times
    if (times[1:] > times[:-1]).all():
        return None
    ranks: Vector = np.where(np.isnan(times), np.nan, np.unique(times, return_inverse=True)[1])
    return ranks


def _get_dimension_names(values: Data) -> tuple[Any, ...]:
    dims = getattr(values, "dims", ())
    return dims if isinstance(dims, tuple) else ()


def _is_time_name(dim: Any) -> bool:
    return _normalize_name(dim) in _TIME_NAMES


def _normalize_name(dim: Any) -> str:
    return str(dim).lower().removesuffix("s")
