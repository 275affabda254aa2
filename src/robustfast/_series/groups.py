"""`groups=`: applies a slope function to each series of a long table."""

from functools import partial
from typing import Any

import numpy as np

from robustfast._series.dates import convert_to_times
from robustfast._series.seasons import allows_short_series
from robustfast._series.time_axis import find_time_labels
from robustfast._typing import Data
from robustfast._validation.arrays import as_numbers
from robustfast._validation.containers import create_pandas_frame, take_rows
from robustfast._validation.labels import split_by_label
from robustfast._validation.scalars import check_unused_options
from robustfast._validation.times import has_calendar_unit


class GroupedResult:
    """Adds the labels to a named tuple whose fields have an entry for each group."""

    #: The sorted labels.
    groups: Any
    _fields: Any

    def to_frame(self) -> Any:
        """Return a pandas frame with one row for each group, indexed by label."""
        columns = [(name, getattr(self, name)) for name in self._fields]
        return create_pandas_frame(columns, [self.groups])


def fit_grouped_lines(
    function: partial[Any], result_type: Any, y: Data, x: Data, groups: Data, **unused_options: bool
) -> Any:
    """Return the results of `function` on each group's rows, which keep their order.

    Each of `unused_options` tells whether the caller has set it.
    """
    check_unused_options("groups", unused_options)
    values, mask = as_numbers(y, "y")
    if values.ndim != 1 or not len(values):
        raise ValueError(f"With groups, y must be one column of values; got shape {values.shape}.")
    if x is not None and np.shape(x) != values.shape:
        raise ValueError(f"x has shape {np.shape(x)}, but y has shape {values.shape}.")
    labels, order, stops = split_by_label(groups, len(values))
    starts, options = np.r_[0, stops[:-1]], function.keywords
    uses_index = x is None and (options["per"] is not None or "period" in options)
    has_time_index = uses_index and find_time_labels(y, axis=0) is not None
    times = None if x is None else _convert_for_stacking(x)

    def fit_series(y: Data, x: Data) -> Any:
        with allows_short_series.set(len(stops) > 1):
            return function(y, x, axis=-1)

    if has_time_index or (x is not None and (times is None or options.get("period"))):
        # Each group's own times determine its steps and its seasons.
        results = [
            fit_series(take_rows(y, rows), None if x is None else take_rows(x, rows))
            for rows in np.split(order, stops[:-1])
        ]
        fields = list(map(np.array, zip(*results, strict=True)))
    else:
        values = values if mask is None else np.ma.masked_array(values, mask)
        # The groups of one size form a stack, and n rows have fewer than √(2n) sizes.
        sizes, batches = stops - starts, []
        size_order = np.argsort(sizes, kind="stable")
        for members in np.split(size_order, 1 + np.flatnonzero(np.diff(sizes[size_order]))):
            rows = order[starts[members, None] + np.arange(sizes[members[0]])]
            stacked_x = None if times is None else times[rows]
            if stacked_x is not None and stacked_x.dtype.kind in "mM":
                stacked_x = stacked_x - np.fmin.reduce(stacked_x, axis=1, keepdims=True)
            batches.append(fit_series(values[rows], stacked_x))
        inverse_order = np.argsort(size_order)
        fields = [np.concatenate(parts)[inverse_order] for parts in zip(*batches, strict=True)]
    result = result_type(*fields)
    result.groups = labels
    return result


def _convert_for_stacking(x: Data) -> Any:
    """Return numbers, or times whose differences are exact time spans, and otherwise None."""
    if isinstance(x, np.ma.MaskedArray):
        return x if x.dtype.kind in "fiub" else None
    times = convert_to_times(x)
    is_time = times.dtype.kind in "mM" and not has_calendar_unit(times.dtype)
    return times if is_time or times.dtype.kind in "fiub" else None
