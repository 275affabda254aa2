"""Converts the arguments of the slope functions to float arrays with one series per row."""

import math
import operator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from robustfast._typing import Axis, Data, Mask, Matrix, Vector
from robustfast._validation.arrays import (
    FLOAT64,
    MAX_EXACT_INTEGER,
    as_floats,
    as_numbers,
    center_large_integers,
)


@dataclass(slots=True)
class Series:
    """`y` is one series, or has one in each row. `x` is None, shared, or of the same shape."""

    y: Matrix
    x: Matrix | None
    result_shape: tuple[int, ...]
    #: The number of unmasked points in each series. Masked values have been replaced by NaN.
    unmasked_count: Any
    #: Subtracted from each series of integers that are too large for float64.
    x_origin: Vector | None = None
    y_origin: Vector | None = None


class _SeriesRows(NamedTuple):
    y: Any
    x: Any
    result_shape: tuple[int, ...]


def check_series(y: Data, x: Data, axis: Axis, *, keepdims: bool) -> Series:
    axis, keepdims = check_axis(axis), bool(keepdims)
    # One float64 series is the common case, and needs no rearrangement.
    if (
        type(y) is np.ndarray
        and y.dtype is FLOAT64
        and y.ndim == 1
        and y.flags.aligned
        and axis in (None, 0, -1)
        and (
            x is None
            or (
                type(x) is np.ndarray
                and x.dtype is FLOAT64
                and x.shape == y.shape
                and x.flags.aligned
            )
        )
    ):
        return Series(y, x, (1,) * keepdims, len(y))

    y, y_mask = as_numbers(y, "y")
    x, x_mask = (None, None) if x is None else as_numbers(x, "x")
    y_rows, x_rows, result_shape = arrange_in_rows(y, x, axis, keepdims=keepdims)
    unmasked_count = y_rows.shape[-1]
    if y_mask is not None or x_mask is not None:
        y_mask, x_mask, _ = arrange_in_rows(
            np.broadcast_to(y_mask is not None and y_mask, y.shape),
            None if x is None else np.broadcast_to(x_mask is not None and x_mask, x.shape),
            axis,
            keepdims=keepdims,
        )
        unmasked_count -= (y_mask if x_mask is None else y_mask | x_mask).sum(axis=-1)
    y_rows, y_origin = _convert_to_floats(y_rows, y_mask)
    x_rows, x_origin = (None, None) if x_rows is None else _convert_to_floats(x_rows, x_mask)
    return Series(y_rows, x_rows, result_shape, unmasked_count, x_origin, y_origin)


def check_axis(axis: Any) -> Axis:
    if axis is None or type(axis) is int:
        return axis
    try:
        return tuple(map(operator.index, axis)) if np.iterable(axis) else operator.index(axis)
    except TypeError:
        raise TypeError(
            f"axis must be an integer, a tuple of integers or None, not {axis!r}."
        ) from None


def _convert_to_floats(rows: Any, mask: Mask | None) -> tuple[Matrix, Vector | None]:
    """Return floats with NaN for masked values, and the origins subtracted from large integers."""
    origin = None
    if rows.dtype.kind in "iu" and rows.size:
        if mask is not None:  # A masked value must not become the origin.
            rows = np.where(
                mask, np.take_along_axis(rows, mask.argmin(-1, keepdims=True), -1), rows
            )
        if max(-int(rows.min()), int(rows.max())) >= MAX_EXACT_INTEGER:
            rows, origin = center_large_integers(rows)
    rows = as_floats(rows)
    return (rows if mask is None else np.where(mask, np.nan, rows)), origin


def arrange_in_rows(y: Any, x: Any, axis: Axis, *, keepdims: bool) -> _SeriesRows:
    """Flatten `axis` into the last axis and the other axes into the first, as views if possible."""
    if axis is None:
        result_shape = (1,) * max(y.ndim, 0 if x is None else x.ndim) * keepdims
        y, x = y.ravel(), None if x is None else x.ravel()
        if x is not None and len(x) != len(y):
            raise ValueError(f"x has {len(x)} values, but y has {len(y)}.")
        return _SeriesRows(y, x, result_shape)

    is_x_shared = x is None or (
        x.ndim == 1 and np.ndim(axis) == 0 and len(x) == y.shape[_normalize_axes(axis, y.ndim)[0]]
    )
    if not is_x_shared:
        mismatch_message = (
            f"x of shape {x.shape} does not match y of shape {y.shape} along axis {axis}."
        )
        original_shape = y.shape
        try:
            y, x = np.broadcast_arrays(y, x)
        except ValueError:
            raise ValueError(mismatch_message) from None
        # Broadcasting y along the series is an error, such as passing a column for a row.
        padded_shape = (1,) * (y.ndim - len(original_shape)) + original_shape
        if any(padded_shape[k] != y.shape[k] for k in _normalize_axes(axis, y.ndim)):
            raise ValueError(mismatch_message)
    axes = _normalize_axes(axis, y.ndim)
    batch_axes = [k for k in range(y.ndim) if k not in axes]
    matrix_shape = math.prod(y.shape[k] for k in batch_axes), math.prod(y.shape[k] for k in axes)
    result_shape = tuple(
        1 if k in axes else n for k, n in enumerate(y.shape) if keepdims or k in batch_axes
    )
    if not is_x_shared:
        x = x.transpose(*batch_axes, *axes).reshape(matrix_shape)
    return _SeriesRows(y.transpose(*batch_axes, *axes).reshape(matrix_shape), x, result_shape)


def _normalize_axes(axis: int | tuple[int, ...], ndim: int) -> list[int]:
    try:
        return list(normalize_axis_tuple(axis, ndim, "axis"))
    except OverflowError:
        raise np.exceptions.AxisError(f"axis={axis} is out of bounds for ndim={ndim}.") from None
