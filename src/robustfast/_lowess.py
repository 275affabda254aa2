"""LOWESS, with the interface of statsmodels. The method is described in `_kernels/smoothing`.

Cleveland (1979), "Robust locally weighted regression and smoothing scatterplots".
"""

import math
import sys
from functools import partial
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from robustfast._kernels.smoothing import fit_lowess
from robustfast._series.dates import count_common_ticks
from robustfast._series.inputs import check_axis, check_series
from robustfast._series.labeled import check_dims, smooth_labeled
from robustfast._threads import get_thread_count
from robustfast._typing import Data, Indices, Matrix, Vector
from robustfast._validation.arrays import as_floats_with_nan, as_numbers
from robustfast._validation.scalars import check_choice, check_scalar


class _Coordinates(NamedTuple):
    """`exog` and `xvals` as float64, with NaN for masked values, minus a common `origin`."""

    x: Vector
    targets: Vector | None
    origin: float


def lowess(
    endog: Data,
    exog: Data = None,
    frac: float = 2 / 3,
    it: int = 3,
    delta: float = 0.0,
    xvals: Data = None,
    is_sorted: bool = False,
    missing: str = "drop",
    return_sorted: bool = True,
    *,
    axis: int | None = None,
    dim: Any = None,
) -> Any:
    """Smooth a scatter plot by robust locally weighted linear regression.

    Parameters
    ----------
    endog : array-like
        The y values: one series, or any number of series along `axis`.
    exog : array-like of shape (n,)
        The x values, which may be uneven, unsorted or tied. Dates are counted in the unit of their
        dtype. With `dim`, it can be the name of a coordinate, and defaults to that of `dim`.
    frac : float, default=2/3
        The fraction of the points in the window of each local line, from 0 to 1.
    it : int, default=3
        The number of robustness passes after the first fit.
    delta : float, default=0.0
        Interpolate linearly between fits that are up to `delta` apart. 0 fits at every x. For
        dates, it can be a time span.
    xvals : array-like of shape (m,), optional
        Return the fits at these x values, in their order. It requires `delta=0`.
    is_sorted : bool, default=False
        Has no effect, because sorted input is detected.
    missing : {"drop", "raise", "none"}, default="drop"
        "drop" omits the points that have a NaN, an infinity or a masked value. The other choices
        raise ValueError for them. Only "raise" also does so for `xvals`.
    return_sorted : bool, default=True
        Selects the form of the result, if `xvals` and `axis` are None.
    axis : int, optional
        The axis of `endog` that corresponds to `exog`.
    dim : str, optional
        In place of `axis`, for an xarray `endog`. The result is then labeled, and lazy if it is.

    Returns
    -------
    ndarray of float64
        With `return_sorted`, two columns: the sorted x and the fits, without the omitted points.
        Otherwise the fits in the shape and order of `endog`, with NaN for the omitted points.
        With `xvals`, the axis of the series has length m.
    """
    if dim is not None:
        check_dims(endog, [dim], "endog", axis=axis is not None)
        function = partial(lowess, frac=frac, it=it, delta=delta, missing=missing, axis=-1)
        return smooth_labeled(function, endog, exog, xvals, dim)
    if exog is None:
        raise TypeError("lowess requires exog, unless dim is given.")
    if not (type(exog) is np.ndarray and exog.dtype.kind == "f"):
        exog, xvals, delta = count_common_ticks(exog, xvals, delta)
    _check_options(frac, it, delta, missing, has_xvals=xvals is not None)
    y = as_floats_with_nan(endog, "endog")
    x, targets, origin = _convert_coordinates(exog, xvals)
    series_axis = _check_series_axis(axis, y.shape, len(x))
    if missing != "drop":
        for name, values in ("endog", y), ("exog", x), ("xvals", targets):
            is_checked = name != "xvals" or missing == "raise"
            if values is not None and is_checked and not np.isfinite(values).all():
                raise ValueError(
                    f"{name} contains NaN, infinity or a masked value, but missing={missing!r}."
                )

    y = y.swapaxes(series_axis, -1)
    rows: Matrix = y.reshape(math.prod(y.shape[:-1]), len(x))
    order = _sort_finite_values(x)
    sorted_x, distinct_targets = x[order], None
    if targets is not None:
        is_finite = np.isfinite(targets)
        distinct_targets, columns = np.unique(targets[is_finite], return_inverse=True)
    fits = np.full((len(rows), len(x if distinct_targets is None else distinct_targets)), np.nan)
    is_result_sorted = bool(return_sorted) and axis is None and targets is None
    if is_result_sorted:
        rows, fits, order = rows.take(order, axis=1), fits[:, : len(order)], np.arange(len(order))
    if fits.size:
        fit_lowess(
            rows, sorted_x, order, distinct_targets, fits, fraction=frac,
            iteration_count=it, delta=delta, thread_count=get_thread_count(),
        )  # fmt: skip
    if is_result_sorted:
        result = np.empty((len(order), 2))
        result[:, 0], result[:, 1] = sorted_x + origin if origin else sorted_x, fits[0]
        is_used = np.isfinite(rows[0])
        return result if is_used.all() else result[is_used]
    if targets is not None:
        distinct_fits, fits = fits, np.full((len(rows), len(targets)), np.nan)
        fits[:, is_finite] = distinct_fits[:, columns]
    return fits.reshape(*y.shape[:-1], fits.shape[1]).swapaxes(series_axis, -1)


def _check_options(frac: float, it: int, delta: float, missing: str, *, has_xvals: bool) -> None:
    if not ((type(frac) is float or isinstance(frac, Real)) and 0 <= frac <= 1):
        raise ValueError(f"frac must be a number with 0 <= frac <= 1, not {frac!r}.")
    check_scalar(it, "it", 0, sys.maxsize, integer=True)
    check_scalar(delta, "delta", 0)
    check_choice(missing, "missing", ("drop", "raise", "none"))
    if has_xvals and delta:
        raise ValueError(f"xvals requires delta=0, but delta={delta!r}.")


def _check_series_axis(axis: int | None, shape: tuple[int, ...], length: int) -> int:
    if axis is None and len(shape) != 1:
        raise ValueError(f"endog must be 1-D unless axis is given, but has shape {shape}.")
    checked_axis = 0 if axis is None else check_axis(axis)
    if not isinstance(checked_axis, int):
        raise TypeError(f"axis must be an integer or None, not {axis!r}.")
    index = normalize_axis_index(checked_axis, len(shape))
    if shape[index] != length:
        raise ValueError(
            f"exog has {length} values, but endog has {shape[index]} along axis {index}."
        )
    return index


def _convert_coordinates(exog: Data, xvals: Data) -> _Coordinates:
    vectors = [_check_vector(exog, "exog")]
    if xvals is not None:
        vectors.append(_check_vector(xvals, "xvals"))
    # Converted together, integers that are too large for float64 get the same exact origin.
    joined = vectors[0] if xvals is None else np.ma.concatenate(vectors)
    series = check_series(joined, None, None, keepdims=False)
    values, length = series.y.astype(np.float64, copy=False), len(vectors[0])
    origin = 0.0 if series.y_origin is None else float(series.y_origin)
    return _Coordinates(values[:length], None if xvals is None else values[length:], origin)


def _check_vector(values: Data, name: str) -> Data:
    array, mask = as_numbers(values, name)
    if array.ndim != 1:
        raise ValueError(f"{name} must be 1-D, but has shape {array.shape}.")
    return array if mask is None else np.ma.array(array, mask=mask)


def _sort_finite_values(x: Vector) -> Indices:
    """Return the indices of the finite values of `x`, in ascending order of those."""
    order = np.arange(len(x)) if (x[1:] >= x[:-1]).all() else x.argsort()
    if len(x) and not (math.isfinite(x[order[0]]) and math.isfinite(x[order[-1]])):
        return order[np.isfinite(x)[order]]
    return order
